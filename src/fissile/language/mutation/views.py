"""Views: handles that write through to another array, and see its later writes.

A library function is a view if it returns `view_of` or `reshaped`:

    def flipud(x):
        shape = node_of(x).shape
        last = prim("subtract", shape[0], ONE)
        return view_of(x, shape, lambda at: [prim("subtract", last, at[0]), *at[1:]])
"""

from collections.abc import Callable
from typing import Any

from fissile.ir.array import Reshape
from fissile.ir.array.build import ONE, ZERO, prim, ravel
from fissile.ir.array.node import Node, Nodes
from fissile.language.mutation.places import IndexMap, View, Window, is_contiguous, remap, root_of
from fissile.language.mutation.tiles import RegisterArray
from fissile.language.operands import node_of
from fissile.language.trace import scope
from fissile.language.values import Acc, wrap


def through(x: Any, window: Window) -> Any:
    """`x` seen through `window`. Only an `Acc` is ever written: anything else is lifted first."""
    if not window.shape and not isinstance(x, Acc):
        return wrap(remap(node_of(x), (), window.source))
    return Acc.of(View((x if isinstance(x, Acc) else Acc(node_of(x))).place, window))


def alias(x: Any) -> Any:
    """A view of all of `x`, as it is."""
    return Acc.of(x.place) if isinstance(x, Acc) else wrap(node_of(x))


def view_of(x: Any, shape: Nodes, source: IndexMap, writable: bool = True) -> Any:
    """The view of `shape` that shows `x` at `source(indices)`, which must be in range.

    Unless `source` gives each position at most once, the view must not be `writable`.
    """
    return through(x, Window(shape, source, writable))


def converted_view(x: Acc, convert: Callable[[Node], Node]) -> Any:
    """The read-only view that shows the elementwise `convert` of `x`."""
    # The items of an `fs.local` are read straight from their cells, which keep their type.
    source = Acc(x.node) if isinstance(root_of(x.place), RegisterArray) else x
    return through(source, Window(x.extents, lambda at: at, writable=False, read=convert))


def reshaped(x: Any, shape: Nodes) -> Any:
    """The items of `x` under `shape`, whose size has been checked.

    It is a view of a whole array or of a run of its rows, and a copy of any other view.
    """
    node = node_of(x)
    own = node.shape
    if shape == own:
        return alias(x)
    if not isinstance(x, Acc) or not is_contiguous(x.place):
        return wrap(reshape_node(node, shape))
    window = Window(
        shape,
        lambda at: unravel(ravel(at, shape), own),
        contiguous=True,
        read=lambda shown: reshape_node(shown, shape),
        inverse=lambda value: reshape_node(value, own),
    )
    return through(x, window)


def reshape_node(node: Node, shape: Nodes) -> Node:
    if not (node.rank and shape):
        return remap(node, shape, lambda at: [scope.pin(ZERO)] * node.rank)
    if isinstance(node, Reshape):
        node = node.array
    if node.shape == shape:
        return node
    made = Reshape(scope.anchor(), node, shape)
    made.mark(scope.user_line())
    return made


def unravel(position: Node, shape: Nodes) -> Nodes:
    """The indices of the item at `position` in row-major order."""
    indices = []
    for extent in reversed(shape[1:]):
        indices.append(ZERO if extent is ONE else prim("remainder", position, extent))
        position = prim("floor_divide", position, extent)
    return (position, *reversed(indices))[: len(shape)]
