"""Reading by index, and transposes. Basic indices give views; arrays and masks give copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fissile.ir.array import build
from fissile.ir.array.node import Node, Nodes
from fissile.language.indices import checked_axes
from fissile.language.memory.places import Window, item_at, remap
from fissile.language.mutation.views import alias, through
from fissile.language.operands import node_of, use
from fissile.language.staging.tabulate import tabulate
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Exp, new_array, wrap
from fissile.library.indexing import parsing


def getitem(x: Any, key: Any) -> Any:
    """`x[key]`, as in NumPy."""
    items = parsing.items_in(key)
    if isinstance(x, Exp) and all(item is ... for item in items):
        parsing.spare_axes(items, 0)
        return Exp(x.node, x.weak)
    array = use(x)
    if parsing.is_whole_mask(items) and items[0].rank == array.ndim:
        parsing.require_fitting(items[0], array.extents)
        return Acc(parsing.kept(items[0], array.node))
    picked = parsing.select(items, array.extents)
    if not picked.basic:
        node = array.node
        return tabulate(picked.shape, lambda at: Exp(build.index(node, picked.source(at))))
    if not picked.shape and not any(item is ... for item in items):
        return wrap(item_at(array.place, picked.source(())))
    if array.is_scalar or any(map(_is_0d_array, items)):  # NumPy copies for such an index
        return new_array(remap(array.node, picked.shape, picked.source))
    if picked.whole:
        return alias(array)
    window = Window(picked.shape, picked.source, contiguous=picked.contiguous, is_box=True)
    return through(array, window)


def _is_0d_array(item: Any) -> bool:
    return isinstance(item, np.ndarray) or (isinstance(item, Acc) and not item.is_scalar)


def transpose(x: Any, /, axes: Sequence[int] | None = None) -> Any:
    """A view of `x` with its axes in the order `axes`: by default, reversed."""
    extents = node_of(x).shape
    rank = len(extents)
    order = checked_axes(axes, rank)[:: -1 if axes is None else 1]
    if len(order) != rank:
        raise mistake(ValueError, f"`axes` must name each of the {rank} axes, not {axes}")
    if order == tuple(range(rank)):
        return x if isinstance(x, Exp) else alias(x)

    def forward(at: Nodes) -> Nodes:
        return tuple([at[axis] for axis in order])

    def backward(at: Nodes) -> Nodes:
        return tuple([at[order.index(axis)] for axis in range(rank)])

    def inverse(value: Node) -> Node:
        return remap(value, extents, forward)

    return through(x, Window(forward(extents), backward, inverse=inverse, is_box=True))
