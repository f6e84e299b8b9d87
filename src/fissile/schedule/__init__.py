"""Chooses how each fused operation runs on a target. Lowering then emits what was chosen.

    operation + Setting  ->  Schedule        which loop gets the lanes, the tiles, what is packed

A schedule is plain data, which `fs.explain` prints and tests read. Extents are mostly unknown until
the call, so a choice that needs one, such as the size of a task, is a formula in the kernel IR.

Each tuning constant stands beside the heuristic that uses it, with its reason.
"""
