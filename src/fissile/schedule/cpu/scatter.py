"""The schedule of a `Permute`: how writes that may collide are kept apart."""

from dataclasses import dataclass

from fissile.analysis.accesses import slope
from fissile.analysis.loop_nests import last_index
from fissile.analysis.operators import neutral_of
from fissile.ir.array import Permute
from fissile.ir.array.walk import body_of
from fissile.ir.kernel.builder import Value
from fissile.schedule.base import Schedule
from fissile.schedule.cpu.loops import Loops, loops_for
from fissile.schedule.cpu.target import CpuSetting
from fissile.schedule.cpu.vectorisation import fits_lanes

#: Private copies pay when there are this many items for each item of each copy.
_ITEMS_FOR_EACH_COPY = 4
#: A smaller target stays in cache, so a second thread would only repeat the first one's work.
_SMALLEST_RANGE = 1 << 15
#: One write after another takes about this much longer than a vector of them.
SCALAR_SLOWDOWN = 3
#: Writes that may collide wait in a queue until there are this many, and leave it a few at a time.
QUEUED, UNROLLED = 256, 4
#: The most lanes that join the queue at once.
QUEUE_LANES = 32
#: The lanes that clear and join the private copies.
COPY_LANES = 16


@dataclass(frozen=True)
class Scatter(Schedule):
    loops: Loops
    #: Whether lanes may collide, and so are written one after another.
    queued: bool
    #: Whether each thread may get a copy of the target. Otherwise each gets a range of it.
    private: bool

    def copies_pay(self, items: Value, size: Value, threads: Value, tasks: Value) -> Value:
        return (size * threads * _ITEMS_FOR_EACH_COPY <= items) & (tasks > 1) & (threads > 1)

    def ranges(self, size: Value, threads: Value, tasks: Value) -> Value:
        return threads.min(tasks).min(size // _SMALLEST_RANGE).max(1)

    def __str__(self) -> str:
        return f"{'a private copy or ' * self.private}a range for each thread, {self.loops}"


def copy_pitch(size: Value) -> Value:
    """In items. Threads share no cache line, nor a prefetched one."""
    return (size + 191) & -64


def schedule_permute(setting: CpuSetting, op: Permute) -> Scatter:
    loops = loops_for(setting, op.element)
    collide = op.collisions == "any" and not _lanes_differ(op)
    if not fits_lanes(body_of(op.combine)):
        loops = loops.within(0)
    elif collide:
        loops = loops.within(QUEUE_LANES)
    private = op.collisions == "any" and bool(neutral_of(op.combine))
    return Scatter(loops, queued=collide and loops.lanes > 0, private=private)


def _lanes_differ(op: Permute) -> bool:
    index = last_index(op.element)
    target = op.element.results[1 : 1 + op.defaults[0].rank]
    return any(slope(position, index) in (1, -1) for position in target)
