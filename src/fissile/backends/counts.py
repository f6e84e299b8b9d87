"""The counts behind `fs.stats`. The CPU's native code keeps its own."""

import ctypes
from collections import defaultdict

#: Adding to an item runs no Python code, so threads lose no counts.
counts: defaultdict[str, int] = defaultdict(int)
#: Native code adds to it, with the GIL.
native_launches = ctypes.c_int64()


def count(name: str, amount: int = 1) -> None:
    counts[name] += amount
