"""The cores, the memory and the cache that this process may use."""

import ctypes
import functools
import math
import os
import platform
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_USUAL_CACHE_BYTES = 1 << 20


def threads() -> int:
    """The size of the pool, counting the calling thread."""
    limits = [_cores(), *_quotas()]
    if setting := os.environ.get("FISSILE_THREADS"):
        if not setting.strip().isdecimal() or int(setting) < 1:
            raise ValueError(f"FISSILE_THREADS must be a positive whole number, not {setting!r}")
        limits.append(int(setting))
    return min(limits)


def memory() -> int:
    """In bytes."""
    limits = [_installed_memory()]
    for group in _groups("memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limits)


@functools.cache
def cache_bytes() -> int:
    """One core's share of the second-level cache."""
    if sys.platform == "win32":
        size = _windows_cache_bytes()
    elif sys.platform == "darwin":  # Apple's cores share one in each cluster
        shared = _sysctl("hw.perflevel0.l2cachesize") or _sysctl("hw.l2cachesize")
        size = shared // (_sysctl("hw.perflevel0.cpusperl2") or 1)
    else:
        text = _read(Path("/sys/devices/system/cpu/cpu0/cache/index2/size")).strip()
        size = int(text[:-1]) << 10 if text[:-1].isdecimal() else 0
    return size or _USUAL_CACHE_BYTES


def processor() -> str:
    """Its name, for people."""
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, f"{platform.machine()} processor")


def _cores() -> int:
    # A kernel ends with its slowest task, so Apple's efficiency cores are left out.
    if sys.platform == "darwin" and (fast := _sysctl("hw.perflevel0.logicalcpu")):
        return fast
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def _installed_memory() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a `MEMORYSTATUSEX`, which begins with its size
        ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _sysctl(name: str) -> int:
    """One of macOS's numbers, or 0."""
    value, size = ctypes.c_uint64(), ctypes.c_size_t(8)
    read = ctypes.CDLL(None).sysctlbyname
    read(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value


if sys.platform == "win32":

    def _windows_cache_bytes() -> int:
        # A `SYSTEM_LOGICAL_PROCESSOR_INFORMATION`: the relationship, a cache's level and its size.
        record, is_cache = struct.Struct("8xI4xB3xI8x"), 2
        records = ctypes.create_string_buffer(record.size * 1024)
        length = ctypes.c_uint32(len(records))
        ctypes.WinDLL("kernel32").GetLogicalProcessorInformation(records, ctypes.byref(length))
        found = record.iter_unpack(records.raw)
        return next((size for kind, level, size in found if (kind, level) == (is_cache, 2)), 0)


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
