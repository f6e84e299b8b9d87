"""Schedules for a `Permute`, by how its writes may collide."""

from dataclasses import dataclass

from fissile.analysis.extents import short_size
from fissile.analysis.operators import neutral_of, operators
from fissile.ir.array import Const, Lambda, Permute
from fissile.ir.kernel.builder import Value
from fissile.ir.types import I32, I64, DType
from fissile.schedule.base import Schedule
from fissile.schedule.gpu.runs import Runs, run_width
from fissile.schedule.gpu.target import GpuTarget

#: The shared memory of a block's copy. More would leave too few blocks on a processor.
_COPY_BYTES = 16 << 10
#: A copy pays when a block has this many items for each of its places, and of its threads.
_ITEMS_FOR_EACH_PLACE, _FEWEST_ITEMS = 4, 16
#: So few writes take less time in one thread than more launches would.
_FEW_WRITES = 32


@dataclass(frozen=True)
class OneThread(Schedule):
    def __str__(self) -> str:
        return "one thread"


@dataclass(frozen=True)
class LastWins(Runs):
    """Each place first learns which of its writes is the last."""

    def pays(self, count: Value) -> Value:
        return count > _FEW_WRITES

    def __str__(self) -> str:
        return f"{super().__str__()}, which clear, claim and then write their places"


@dataclass(frozen=True)
class LinkedRecords(Runs):
    """Records are linked into a list for each place, which one thread then combines."""

    link: DType

    def __str__(self) -> str:
        return f"{super().__str__()}, which store their records"


@dataclass(frozen=True)
class AtomicWrites(Runs):
    def __str__(self) -> str:
        return f"{super().__str__()}, written atomically"


@dataclass(frozen=True)
class SharedCopies(Schedule):
    """Each block has a copy of a small target, which takes most of the collisions."""

    target: GpuTarget
    #: For a call at which the copies do not pay.
    otherwise: AtomicWrites
    #: The fields of a copy, and its places.
    dtypes: tuple[DType, ...]
    room: int

    def share(self, size: Value) -> Value:
        """The fewest items for a block, if the target has `size` places."""
        return (size * _ITEMS_FOR_EACH_PLACE).max(_FEWEST_ITEMS * self.target.threads)

    def pays(self, count: Value, size: Value) -> Value:
        fits = (size <= self.room) & (count < self.target.processors << 30)
        return fits & (count >= self.share(size))

    def __str__(self) -> str:
        return "a copy in each block's shared memory"


def schedule_permute(target: GpuTarget, op: Permute) -> Schedule:
    width = run_width(op.element)
    if short_size(op.element.extents) is not None:
        return OneThread()
    if op.collisions == "none":
        return Runs(width)
    if op.collisions == "last":
        return LastWins(width)
    if _is_joint(op.combine):  # a device that lacks 64-bit atomics has no room for 2**31 records
        return LinkedRecords(width, I64 if target.atomics64 else I32)
    if not neutral_of(op.combine):
        return AtomicWrites(width)
    # Shared memory has no 64-bit atomic sum, and a block's counts fit 32 bits.
    dtypes = [
        I32
        if name == "add" and isinstance(item, Const) and item.dtype == I64 and abs(item.value) <= 1
        else item.dtype
        for item, name in zip(op.element.results[1 + op.defaults[0].rank :], operators(op.combine))
    ]
    room = min(_COPY_BYTES, target.shared_bytes) // sum(dtype.itemsize for dtype in dtypes) & -4
    return SharedCopies(target, AtomicWrites(width), tuple(dtypes), room)


def _is_joint(combine: Lambda) -> bool:
    """Whether the fields must change together, which no atomic operation can do."""
    return len(combine.results) > 1 and (None in operators(combine) or bool(combine.effects))
