"""Emits `StencilColumns`: a thread computes a whole column at once, or item by item at a border."""

from collections.abc import Sequence

from fissile.ir.array import Generate
from fissile.ir.kernel.extents import ceiling, product, unravel
from fissile.lower import buffers
from fissile.lower.gpu.groups import Records
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.state import Buffer
from fissile.schedule.gpu.stencils import StencilColumns


def lower_stencil(
    lw: GpuLowering, op: Generate, schedule: StencilColumns, outputs: Sequence[Buffer]
) -> None:
    element, k, copies, gap = op.element, lw.k, schedule.copies, schedule.gap
    axis, height = element.params.index(schedule.row), len(copies)
    extents = lw.values(element.extents)
    grid = [*extents[:axis], ceiling(extents[axis], height * gap) * gap, *extents[axis + 1 :]]
    arrays = Records([each.dtype for each in outputs], [each.data for each in outputs])
    with lw.threads(op, schedule, product(k, grid)) as number:
        at = unravel(number, grid)
        at[axis] = at[axis] // gap * (gap * height) + (at[axis] & (gap - 1))
        first, pitch = buffers.flat_index(outputs[0], at), outputs[0].strides[axis]
        with lw.scope(zip(element.ids[1:], at)):
            is_whole = lw.value(schedule.whole)
            with k.when(is_whole, expected=True), lw.scope([(element.ids[0], None)]):
                lw.evaluate(sum(copies, ()))
                for n, copy in enumerate(copies):
                    arrays[first + n * gap * pitch] = lw.values(copy[-len(outputs) :])
        with k.otherwise(), k.range(0, (extents[axis] - at[axis]).min(height * gap), gap) as step:
            moved = [index + step if place == axis else index for place, index in enumerate(at)]
            with lw.scope(zip(element.ids, [None, *moved])):
                lw.evaluate(element.roots)
                arrays[first + step * pitch] = lw.values(element.results)
