"""The CPU back end: plans become native code through LLVM, and run on a native thread pool."""


def counters() -> dict[str, int]:
    """`compiles`, `cache_hits` and `launches`, since the process began."""
    from fissile.backends.cpu import linkage

    return linkage.counters()
