"""What this process has done so far."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields

from fissile.backends import cpu
from fissile.backends.counts import count, totals

__all__ = ["Stats", "count", "stats"]


@dataclass(frozen=True)
class Stats(Mapping[str, int]):
    """The counters at one moment. Read them as attributes, or as a mapping."""

    #: Times that a jitted function's Python code was run.
    traces: int = 0
    #: Programs compiled to machine code.
    compiles: int = 0
    #: Programs whose machine code was found in the kernel cache.
    cache_hits: int = 0
    #: Kernels run.
    launches: int = 0
    #: Bytes copied to and from devices with memory of their own.
    bytes_uploaded: int = 0
    bytes_downloaded: int = 0
    #: Bytes copied straight from one such device to another.
    bytes_exchanged: int = 0

    def __getitem__(self, name: str) -> int:
        value: int = self.__dict__[name]
        return value

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))

    def __len__(self) -> int:
        return len(fields(self))

    def __sub__(self, earlier: "Stats") -> "Stats":
        if not isinstance(earlier, Stats):
            return NotImplemented
        return Stats(**{name: self[name] - earlier[name] for name in self})


def stats() -> Stats:
    """The counters since the process began. To measure something, subtract two readings."""
    total = totals()
    if f"{cpu.__name__}.linkage" in sys.modules:
        total.update(cpu.counters())
    return Stats(**total)
