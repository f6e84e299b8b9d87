"""The counts behind `fs.stats`. The CPU's native code keeps its own."""

import ctypes
from collections import Counter, defaultdict
from threading import get_ident

#: By name and thread. Adding to an item runs no Python code, so no count is lost.
_counts: defaultdict[tuple[str, int], int] = defaultdict(int)
#: Native code adds to it, with the GIL.
native_launches = ctypes.c_int64()


def count(name: str, amount: int = 1) -> None:
    _counts[name, get_ident()] += amount


def totals() -> Counter[str]:
    total = Counter(launches=native_launches.value)
    for (name, _), amount in _counts.copy().items():
        total[name] += amount
    return total
