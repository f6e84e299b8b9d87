"""Batching: a loop inside a function of one item becomes an operation on the whole batch.

    generate((b, m), (n, j) -> h = generate(p, i -> fold(k -> v[i, k] * x[n, k]));
                               fold(i -> w[j, i] * h[i]))
    ->  h = generate((b, p), (n, i) -> fold(k -> v[i, k] * x[n, k]))
        generate((b, m), (n, j) -> fold(i -> w[j, i] * h[n, i]))

Products of a matrix and a vector so become matrix products, which are tiled.
"""

from collections.abc import Sequence

from fissile.ir.array import Generate, IndexVar, Lambda, Map, Op, Result, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of
from fissile.transforms.building import over, transplant
from fissile.transforms.distribution import Tables, is_looping


def distributed(arrays: Sequence[Node]) -> Nodes:
    """`arrays`, which are results of `Generate`s whose first index runs over the batch."""
    made: dict[Node, Node] = {}
    for op in dict.fromkeys(array.op for array in arrays if isinstance(array, Result)):
        assert isinstance(op, Generate)
        if _is_regular(op.element):
            made.update(zip(op.results, _distributed(op).results))
    return tuple([made.get(array, array) for array in arrays])


def _is_regular(element: Lambda) -> bool:
    """Checks keep their order only if each item runs from start to end.

    An operation that is no table would run again for each table that reads it.
    """
    for node in (element, *body_of(element)):
        if isinstance(node, Lambda) and node.effects:
            return False
        if isinstance(node, Op):
            shapes = {result.shape for result in node.results}
            if len(shapes) > 1 or any(element.ids[1] in e.free for shape in shapes for e in shape):
                return False
    return True


def _distributed(op: Generate) -> Generate:
    element = op.element
    batch, *trailing = (index for index in element.params if isinstance(index, IndexVar))
    results = transplant(element.results, {element.ids[0]: build.anchor(op.anchor, batch)})
    tables = Tables(
        op.anchor, {}, lambda node, _: isinstance(node, Generate | Map) or is_looping(node)
    )
    loops, results = tables.distribute(results, [batch], [index.id for index in trailing])
    return Generate(op.anchor, over((*loops, *trailing), results)).mark(op.line)
