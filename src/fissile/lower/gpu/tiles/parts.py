"""A short last axis, such as the two parts of a complex number, as several results.

generate((m, n, 2), (i, j, p) -> f(i, j, p))   ->   generate((m, n), (i, j) -> (f(i, j, 0), ...))
"""

from collections.abc import Sequence

from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import last_index, own_loops
from fissile.ir.array import Lambda, build
from fissile.ir.array.walk import substitute
from fissile.lower.state import Buffer

_MOST_PARTS = 4


def unstacked(element: Lambda, outputs: Sequence[Buffer]) -> tuple[Lambda, Sequence[Buffer]]:
    """The element and its outputs without such an axis, if they have one."""
    part = last_index(element)
    count = short_extent(part.extent) or 0
    if (
        not 0 < count <= _MOST_PARTS
        or len(element.params) < 3
        or element.effects
        or any(part.id in loop.free for loop in own_loops(element))
    ):
        return element, outputs
    results = [substitute(element.results, {part.id: build.const(p)}) for p in range(count)]
    views = [
        Buffer(dtype, data + p * dtype.itemsize, owner, shape[:-1], strides[:-1], dense=False)
        for p in range(count)
        for dtype, data, owner, shape, strides, _ in outputs
    ]
    return Lambda(element.token, element.params[:-1], (), sum(results, ())), views
