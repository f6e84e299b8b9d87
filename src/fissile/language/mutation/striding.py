"""Views that are given by an offset and strides: NumPy's own, of an array that has been lifted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fissile.ir.array import FALSE, build
from fissile.ir.array.build import unravel
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.language.interop.data import element_type
from fissile.language.memory.places import Place, View, Window
from fissile.language.mutation.aliases import offset
from fissile.language.mutation.reinterpreting import reinterpreted
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc


def memory_order(array: NDArray[Any]) -> list[int]:
    """The axes from the outermost."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def _constants(values: Any) -> Nodes:
    return tuple([build.const(int(value)) for value in values])


def mirror_view(root: Place, whole: NDArray[Any], view: NDArray[Any]) -> View:
    """The view of `root` that `view` is of `whole`, which owns its memory."""
    start, size = view.ctypes.data - whole.ctypes.data, view.itemsize
    if any(step % size for step in (start, whole.nbytes, *view.strides)) or not view.dtype.isnative:
        message = "this view of a NumPy array cannot follow assignments into it: make a copy of it"
        raise mistake(Unsupported, message)
    axes = memory_order(whole)
    back = [axes.index(axis) for axis in range(whole.ndim)]
    stored = _constants([whole.shape[axis] for axis in axes])

    def from_memory(position: Node) -> list[Node]:
        return [unravel(position, stored)[k] for k in back]

    steps = _constants([step // size for step in (start, *view.strides)])
    window = Window(
        _constants(view.shape),
        lambda at: from_memory(offset(steps, at)),
        writable=view.flags.writeable and not may_overlap_itself(view),
        is_affine=None if axes == sorted(axes) else lambda _: FALSE,
        strides=lambda _: _constants(view.strides),
        is_refused=view.flags.writeable and may_overlap_itself(view),
    )
    if view.dtype != whole.dtype:
        along = Window(_constants([whole.size]), lambda at: from_memory(at[0]))
        root = reinterpreted(Acc.of(View(root, along)), element_type(view.dtype)).place
        window = window._replace(source=lambda at: [offset(steps, at)])
    elif not view.size:  # its strides may be 0, and a read at a constant would run anyway
        window = window._replace(source=lambda at: [at[view.shape.index(0)]] * whole.ndim)
    elif (rows := _index_map(whole, axes, view, start)) is not None:
        window = window._replace(
            source=lambda at: [offset(row, at) for row in rows], is_affine=None
        )
    return View(root, window)


def _index_map(
    whole: NDArray[Any], axes: list[int], view: NDArray[Any], start: int
) -> list[Nodes] | None:
    """For each axis of `whole`, its index as an `offset` of those of `view`, if it is one."""
    if not view.size or not whole.ndim:
        return None
    shape = [whole.shape[axis] for axis in axes]
    neighbours = [start + step * (n > 1) for n, step in zip(view.shape, view.strides, strict=True)]
    found = np.array(np.unravel_index(np.array([start, *neighbours]) // whole.itemsize, shape))
    first, steps = found[:, 0], found[:, 1:] - found[:, :1]
    reach = steps * (np.array(view.shape, int) - 1)
    if (first + reach.clip(max=0).sum(1) < 0).any() or (
        first + reach.clip(min=0).sum(1) >= shape
    ).any():
        return None
    return [_constants([first[k], *steps[k]]) for k in map(axes.index, range(whole.ndim))]


def may_overlap_itself(array: NDArray[Any]) -> bool:
    """Whether two indices may name one item: unless each stride clears all the smaller ones."""
    span = array.itemsize
    for step, extent in sorted((abs(s), n) for s, n in zip(array.strides, array.shape) if n > 1):
        if step < span and array.size:
            return True
        span += step * (extent - 1)
    return False
