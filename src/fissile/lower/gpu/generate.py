"""`Generate`, and the `Fold`s that hold one in all but name: emits their schedules."""

from collections.abc import Sequence

from fissile.ir.array import Fold, Generate, Index, Op
from fissile.ir.errors import CompilerError
from fissile.ir.kernel.builder import Value
from fissile.lower import buffers
from fissile.lower.gpu import fold
from fissile.lower.gpu.elementwise import in_order, write_plainly
from fissile.lower.gpu.rows import Rows
from fissile.lower.gpu.segments import SegmentedFolds
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.gpu.tiles.contraction import Contraction
from fissile.lower.gpu.tiles.held_rows import lower_held_rows
from fissile.lower.gpu.tiles.stencils import lower_stencil
from fissile.lower.gpu.tiles.transposes import TransposedTiles
from fissile.lower.outputs import outputs_of
from fissile.lower.state import Buffer
from fissile.schedule.base import Level, Schedule
from fissile.schedule.gpu.contraction import SharedPanels
from fissile.schedule.gpu.folds import Segments
from fissile.schedule.gpu.generate import general_schedule, schedule_generate
from fissile.schedule.gpu.held_rows import held_rows
from fissile.schedule.gpu.rows import RowGroups, row_groups
from fissile.schedule.gpu.runs import Runs
from fissile.schedule.gpu.stencils import StencilColumns
from fissile.schedule.gpu.transposes import Transposed


def lower_generate(lw: GpuLowering, op: Generate) -> list[Buffer]:
    outputs, _ = outputs_of(lw, op)
    if lw.level is not Level.HOST:
        with in_order(lw, op.element) as (indices, values):
            for output, value in zip(outputs, values, strict=True):
                lw.k.store(output.data, buffers.flat_index(output, indices), value)
    else:
        _emit(lw, op, schedule_generate(lw.setting, op), outputs)
    return outputs


def _emit(lw: GpuLowering, op: Generate, schedule: Schedule, outputs: Sequence[Buffer]) -> None:
    """An output may be the buffer of a dying operand that is read only at the item's own place."""
    match schedule:
        case Runs():
            write_plainly(lw, op, op.element, outputs)
        case RowGroups():
            _write_rows(lw, op, schedule, outputs)
        case Segments():
            SegmentedFolds(lw, op, schedule, outputs).write()
        case StencilColumns():
            lower_stencil(lw, op, schedule, outputs)
        case SharedPanels() | Transposed():
            views, rank = outputs, len(schedule.element.params)
            if rank < len(op.element.params):
                views = buffers.planes(outputs, rank, len(schedule.element.results) // len(outputs))
            with lw.k.when(schedule.pays(lw)), lw.large(), lw.scope():
                if isinstance(schedule, Transposed):
                    TransposedTiles(lw, schedule).write(op, views)
                else:
                    Contraction(lw, op, schedule).write(views)
            with lw.k.otherwise(), lw.scope():
                _emit(lw, op, general_schedule(lw.setting, op), outputs)
        case _:
            raise CompilerError(f"lower: no rule for the schedule {type(schedule).__name__}")


def _write_rows(lw: GpuLowering, op: Op, rows: RowGroups, outputs: Sequence[Buffer]) -> None:
    if (held := held_rows(rows)) is None:
        Rows(lw, op, rows).write(outputs)
        return
    with lw.k.when(held.pays(lw)), lw.large(), lw.scope():
        lower_held_rows(lw, op, held, outputs)
    with lw.k.otherwise(), lw.scope():
        Rows(lw, op, rows).write(outputs)


def lower_fold(lw: GpuLowering, op: Fold) -> list[Value]:
    if lw.level is not Level.HOST:
        return fold.in_thread(lw, op)
    rows = row_groups(lw.setting, op.element)
    if not rows.is_worthwhile:
        return fold.across_blocks(lw, op)
    shape = lw.values(op.element.extents)
    totals = [buffers.allocate(lw, result.dtype, shape) for result in op.results]
    _write_rows(lw, op, rows, totals)
    arrays = fold.stand_ins(op.element, 1)
    rest = fold.over(op, op.element.extents[0], lambda row: [Index(a, (row,)) for a in arrays])
    with lw.scope(zip([array.id for array in arrays], totals)):
        lw.evaluate(rest.operands)
        for array in arrays:
            lw.own(array)
        return fold.across_blocks(lw, rest, listed=op)
