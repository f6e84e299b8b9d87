"""What this process has done so far."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields

from fissile.runtime.contexts import NAMED

#: What is counted above the back ends, which keep their own counts.
_counts: Counter[str] = Counter()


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

    def __getitem__(self, name: str) -> int:
        value: int = self.__dict__[name]
        return value

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))

    def __len__(self) -> int:
        return len(fields(self))


def count(name: str, amount: int = 1) -> None:
    _counts[name] += amount


def stats() -> Stats:
    """The counters since the process began. To measure something, subtract two readings' fields."""
    total = _counts.copy()
    for context in NAMED.values():
        total.update(context.counters())
    return Stats(**total)
