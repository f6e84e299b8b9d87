"""`Generate`: finds memory for the results, and emits the schedule that fills it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fissile.ir.array import Const, Generate
from fissile.ir.errors import CompilerError
from fissile.ir.kernel.builder import Value
from fissile.ir.types import I64, POINTER, U64, DType
from fissile.lower import buffers
from fissile.lower.cpu.segments import lower_segments
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.tiles.contraction import Contraction
from fissile.lower.cpu.tiles.folds import Direct, lower_blocked_fold
from fissile.lower.cpu.tiles.packing import lower_packed
from fissile.lower.cpu.tiles.transposes import lower_transposed
from fissile.lower.cpu.traversal import Traversal
from fissile.lower.cpu.writer import Writer, streams
from fissile.lower.outputs import outputs_of
from fissile.lower.state import Buffer
from fissile.schedule.base import Level, Schedule
from fissile.schedule.cpu.contraction import RegisterTiles
from fissile.schedule.cpu.folds import DirectFold, Segments
from fissile.schedule.cpu.generate import schedule_generate
from fissile.schedule.cpu.loops import Loops
from fissile.schedule.cpu.memory import may_stay_blank
from fissile.schedule.cpu.packing import Packed
from fissile.schedule.cpu.transposes import Transposed


def _allocate(lw: Lowering, dtype: DType, shape: Sequence[Value]) -> Buffer:
    if lw.level is not Level.TASK or not lw.stack_places:
        return buffers.allocate(lw, dtype, shape)
    k, size = lw.k, buffers.size_of(lw.k, dtype, shape)
    room = lw.stack_places.pop()
    data, owner = k.cell(k.scratch(room + 64)), k.cell(0, POINTER)
    with k.when(size.to(U64) > room):
        owner.set(buffers.allocate_bytes(lw, size))
        data.set(owner.get())
    buffer = buffers.dense(dtype, data.get(), owner.get(), shape)
    lw.unique.add(buffer.owner)  # which the runtime could not say of the stack
    return buffer


def lower_generate(lw: Lowering, op: Generate) -> list[Buffer]:
    outputs, fresh = outputs_of(lw, op, _allocate)
    with _unless_blank(lw, op, outputs, fresh):
        fill(lw, op, outputs, fresh)
    return outputs


@contextmanager
def _unless_blank(
    lw: Lowering, op: Generate, outputs: list[Buffer], fresh: Value
) -> Iterator[None]:
    """New pages are zeros already, and those that stay untouched cost neither time nor memory."""
    [item, *others], k = op.element.results, lw.k
    is_zero = isinstance(item, Const) and not any(item.bits) and not op.element.effects
    if lw.level is not Level.HOST or others or not is_zero or not fresh.constant:
        yield
        return
    is_large = may_stay_blank(buffers.size_of(k, item.dtype, outputs[0].shape))
    with k.when(~is_large | k.call("fs_is_blank", I64, outputs[0].owner).eq(0)), lw.scope():
        yield


def fill(lw: Lowering, op: Generate, outputs: list[Buffer], fresh: Value) -> None:
    schedule = schedule_generate(lw.setting, op)
    if isinstance(schedule, Loops) and schedule.unrolled == "planes":
        count = len(schedule.element.results) // len(outputs)
        _emit(lw, op, schedule, Writer(lw, buffers.planes(outputs, 0, count), fresh=fresh))
        return
    large = streams(lw, outputs)
    if large is not None:
        for output in outputs:  # an argument's memory may not be aligned
            large &= fresh & output.data.eq(output.owner)
    _emit(lw, op, schedule, Writer(lw, outputs, large, fresh=fresh))


def _emit(lw: Lowering, op: Generate, schedule: Schedule, writer: Writer) -> None:
    match schedule:
        case Loops():
            traversal = Traversal(lw, schedule)
            with traversal.tasks(op, schedule) as share:
                traversal.run(share, writer.write, writer.align)
                writer.finish()
        case RegisterTiles():
            lower_blocked_fold(lw, op, schedule, Contraction(lw, schedule), writer)
        case DirectFold():
            lower_blocked_fold(lw, op, schedule, Direct(lw, schedule), writer)
        case Segments():
            lower_segments(lw, op, schedule, writer)
        case Transposed():
            lower_transposed(lw, op, schedule, writer)
        case Packed():
            with lw.k.when(schedule.pays(lw)), lw.scope():
                lower_packed(lw, op, schedule, writer.outputs)
            with lw.k.otherwise(), lw.scope():
                _emit(lw, op, schedule.otherwise, writer)
        case _:
            raise CompilerError(f"lower: no rule for the schedule {type(schedule).__name__}")
