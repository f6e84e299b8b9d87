"""How many cores and how much memory this process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def threads() -> int:
    """The size of the pool, counting the calling thread."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1, *_quotas()]
    if setting := os.environ.get("FISSILE_THREADS"):
        if not setting.strip().isdecimal() or int(setting) < 1:
            raise ValueError(f"FISSILE_THREADS must be a positive whole number, not {setting!r}")
        limits.append(int(setting))
    return min(limits)


def memory() -> int:
    """In bytes."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _groups("memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limits)


def _quotas() -> Iterator[int]:
    for group in _groups("cpu"):
        older = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        for numbers in (_numbers(group / "cpu.max"), older):
            if len(numbers) == 2:
                yield math.ceil(numbers[0] / numbers[1])


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, in either version."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (_CGROUPS / controllers / each for each in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    """The positive numbers in a file. No limit is spelt "max" or "-1"."""
    return [int(word) for word in _read(path).split() if word.isdecimal() and int(word)]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except (OSError, ValueError):
        return ""
