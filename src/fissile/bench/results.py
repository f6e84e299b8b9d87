"""What a run was asked for, what it measured, and the figures that follow."""

from dataclasses import dataclass
from statistics import geometric_mean

from fissile.bench.limits import Limits
from fissile.bench.systems import FAST, OURS, PEERS


@dataclass(frozen=True)
class Settings:
    workloads: tuple[str, ...]
    peers: tuple[str, ...]
    on: str
    scale: float
    seconds: float
    isolate: bool


@dataclass(frozen=True)
class Measurement:
    """One system on one workload: either an error, or times in seconds."""

    error: str | None = None
    median: float | None = None
    first_call: float | None = None
    calls: int = 0
    # The rise in resident memory over all the calls: results and compilation, but not inputs.
    peak_bytes: int | None = None


@dataclass(frozen=True)
class Row:
    """Every system on one workload."""

    input_bytes: int
    output_bytes: int
    flops: float | None
    systems: dict[str, Measurement]

    def time(self, system: str | None) -> float | None:
        return self.systems[system].median if system in self.systems else None

    @property
    def fastest_peer(self) -> str | None:
        times = {peer: time for peer in PEERS if (time := self.time(peer))}
        return min(times, key=times.__getitem__, default=None)

    def ratio(self, ours: str) -> float | None:
        """The fastest peer's time over ours: above 1, we lead."""
        theirs, time = self.time(self.fastest_peer), self.time(ours)
        return theirs / time if theirs and time else None

    def share(self, limits: Limits | None) -> tuple[float, str] | None:
        """The share that we reach of whichever limit is nearer, and that limit's name."""
        time = self.time(FAST)
        if limits is None or not time:
            return None
        copy = (self.input_bytes + self.output_bytes) / limits.bytes_per_second
        return max((copy / time, "copy"), ((self.flops or 0) / limits.flops / time, "FMA"))


@dataclass(frozen=True)
class Results:
    settings: Settings
    versions: dict[str, str]
    limits: Limits | None  # None unless fissile ran on the CPU or a CUDA card
    # For each system, the seconds to import it and run a trivial program; no first call has them.
    start_up: dict[str, float]
    rows: dict[str, Row]

    def ratios(self, ours: str) -> dict[str, float]:
        return {name: ratio for name, row in self.rows.items() if (ratio := row.ratio(ours))}

    def mean_ratio(self, ours: str) -> float | None:
        ratios = self.ratios(ours)
        return geometric_mean(ratios.values()) if ratios else None

    @property
    def passed(self) -> bool:
        """Whether fissile got every answer right."""
        return all(row.time(ours) for row in self.rows.values() for ours in OURS)
