"""`Generate`, and the `Fold`s that hold one in all but name: picks the kernels."""

from collections.abc import Callable, Sequence

from fissile.ir.array import Fold, Generate, Index
from fissile.ir.kernel.builder import Value
from fissile.lower import buffers
from fissile.lower.gpu import fold
from fissile.lower.gpu.elementwise import in_order
from fissile.lower.gpu.rows import Rows, write_generally
from fissile.lower.gpu.segments import fold_unevenly
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.gpu.tiles.contraction import contract
from fissile.lower.gpu.tiles.stencils import stencil
from fissile.lower.gpu.tiles.transposes import transpose
from fissile.lower.outputs import outputs_of
from fissile.lower.state import Buffer
from fissile.schedule.base import Level

#: Methods for a `Generate` of a particular structure, best first. Each fills the outputs and gives
#: True, or builds nothing and gives False. An output may be the buffer of a dying operand that is
#: read only at the item's own place.
METHODS: list[Callable[[GpuLowering, Generate, Sequence[Buffer]], bool]] = [
    contract,
    fold_unevenly,
    transpose,
    stencil,
]


def lower_generate(lw: GpuLowering, op: Generate) -> list[Buffer]:
    outputs, _ = outputs_of(lw, op)
    if lw.level is not Level.HOST:
        with in_order(lw, op.element) as (indices, values):
            for output, value in zip(outputs, values, strict=True):
                lw.k.store(output.data, buffers.flat_index(output, indices), value)
    elif not any(method(lw, op, outputs) for method in METHODS):
        write_generally(lw, op, outputs)
    return outputs


def lower_fold(lw: GpuLowering, op: Fold) -> list[Value]:
    if lw.level is not Level.HOST:
        return fold.in_thread(lw, op)
    rows = Rows(lw, op, op.element)
    if not rows:
        return fold.across_blocks(lw, op)
    shape = lw.values(op.element.extents)
    totals = [buffers.allocate(lw, result.dtype, shape) for result in op.results]
    rows.write(totals)
    arrays = fold.stand_ins(op.element, 1)
    rest = fold.over(op, op.element.extents[0], lambda row: [Index(a, (row,)) for a in arrays])
    with lw.scope(zip([array.id for array in arrays], totals)):
        lw.evaluate(rest.operands)
        for array in arrays:
            lw.own(array)
        return fold.across_blocks(lw, rest, listed=op)
