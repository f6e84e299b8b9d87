"""Views: handles that write through to another array, and see its later writes.

A library function is a view if it returns `view_of`, or `reshaping.reshaped`:

    def flipud(x):
        shape = node_of(x).shape
        last = prim("subtract", shape[0], ONE)
        return view_of(x, shape, lambda at: [prim("subtract", last, at[0]), *at[1:]])
"""

from typing import Any

from fissile.ir.array import Reshape
from fissile.ir.array.build import ZERO
from fissile.ir.array.node import Node, Nodes
from fissile.language.memory.places import IndexMap, View, Window, remap
from fissile.language.operands import use
from fissile.language.trace import scope
from fissile.language.values import Acc, wrap


def through(x: Any, window: Window) -> Any:
    """`x` seen through `window`. A scalar has no memory to share, so that gives a new value."""
    array = use(x)
    view = View(array.place, window)
    return wrap(view.node) if array.is_scalar else Acc.of(view)


def alias(x: Any) -> Any:
    """A view of all of `x`, as it is."""
    array = use(x)
    if array.is_scalar:
        return wrap(array.node)
    made = Acc.of(array.place)
    made.is_alias = True
    return made


def view_of(x: Any, shape: Nodes, source: IndexMap, writable: bool = True) -> Any:
    """The view of `shape` that shows `x` at `source(indices)`, which must be in range.

    Unless `source` gives each position at most once, the view must not be `writable`.
    """
    return through(x, Window(shape, source, writable))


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
