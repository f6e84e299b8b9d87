"""`filter`: an array whose size depends on the data."""

from collections.abc import Callable, Sequence
from typing import Any

from fissile.ir.array import Filter, Reshape, build
from fissile.ir.array.build import ONE
from fissile.ir.array.node import Node, Nodes
from fissile.language import broadcasting
from fissile.language.broadcasting import common_shape
from fissile.language.calls import invoke
from fissile.language.records import array_record
from fissile.language.staging.branches import truth
from fissile.language.trace import scope
from fissile.language.trace.scope import Scope


def filter(pred: Callable[[Any], Any], x: Any) -> Any:
    """The items of `x` for which `pred` holds, in row-major order, along one axis."""
    items = array_record(x)
    length, nodes = in_a_row(items.nodes)

    def element(position: Node) -> tuple[Node, list[Node]]:
        fields = [build.index(node, (position,)) for node in nodes]
        return truth(invoke(pred, items.element(fields))), fields

    return items.holding(compress(length, element))


def compress(length: Node, element: Callable[[Node], tuple[Node, Sequence[Node]]]) -> Nodes:
    """The fields that are kept, of those that `element` gives for each position below `length`.

    `element` is traced as a scalar function, and returns (keep, fields).
    """
    indices = build.index_vars((length,))
    with Scope("element", indices) as body:
        keep, fields = element(indices[0])
    return scope.results(Filter(scope.anchor(), body.function((keep, *fields))))


def in_a_row(nodes: Nodes) -> tuple[Node, Nodes]:
    """The size of `nodes` broadcast together, and each of them along one axis of that size."""
    shape = common_shape(nodes) or (ONE,)
    anchor, length = scope.anchor(), build.size(shape)
    whole = tuple([broadcasting.expand(node, shape, anchor) for node in nodes])
    if len(shape) == 1:
        return length, whole
    return length, tuple([Reshape(anchor, node, (length,)) for node in whole])
