"""The native runtime that `fissile.lower.plan` describes, written in the kernel IR.

Users have no C compiler, so it goes through the same emitter as their programs. Nothing here runs
in a process that finds the runtime in the disk cache, apart from `abi` and `layouts`.
"""
