"""`einsum`: operands are contracted two at a time, each pair as a `Generate` of a `Fold`.

einsum("ij,jk,k->i", a, b, x)  ->  t = generate(j -> fold(k -> b[j, k] * x[k]))
                                   generate(i -> fold(j -> a[i, j] * t[j]))
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.array import Const, Fold, build
from fissile.ir.array.build import ONE, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import DType
from fissile.language.interop.data import element_type
from fissile.language.mutation.views import view_of
from fissile.language.operands import node_of, operand
from fissile.language.ops.elementwise import cast
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import wrap
from fissile.library.argument_checks import demand_equal
from fissile.library.arrays import common_type
from fissile.library.indexing.assignment import deliver
from fissile.library.products.subscripts import Label, Labels, from_sublists, parse
from fissile.library.reductions.basic import monoid, on_type, working_type
from fissile.library.shape.orders import checked_order, laid_out

__all__ = ["einsum"]

#: The order of contraction is chosen while tracing, as if each run-time extent were this.
_TYPICAL_EXTENT = 1000


class _Term(NamedTuple):
    node: Node
    labels: Labels


@scope.one_operation()
def einsum(
    *operands: Any,
    out: Any = None,
    dtype: DTypeLike | None = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    """Sums of products in Einstein's notation, such as `einsum("ij,jk->ik", a, b)`.

    Operands are always contracted in pairs, the cheapest first; or in the order of `optimize`, if
    that is a path from `np.einsum_path`. With one operand and no sum, the result is a view.
    """
    is_spelt = operands and isinstance(operands[0], str)
    subscripts, given = (operands[0], operands[1:]) if is_spelt else from_sublists(operands)
    arrays = [operand(x) for x in given]
    nodes = [node_of(x) for x in arrays]
    inputs, result = parse(subscripts, [node.rank for node in nodes])
    wanted = common_type(*nodes) if dtype is None else element_type(dtype)
    for node in nodes:
        if not np.can_cast(node.dtype, wanted, casting):
            message = f"einsum cannot cast {node.dtype} to {wanted} under the rule {casting!r}"
            raise mistake(TypeError, f"{message}: convert with astype")
    extents = _extents(map(_Term, nodes, inputs))
    if len(nodes) == 1 and len(result) == len(extents) and wanted == nodes[0].dtype:
        shape = tuple([extents[label] for label in result])
        source = lambda at: [at[result.index(label)] for label in inputs[0]]
        return deliver(view_of(arrays[0], shape, source), out, casting)
    terms = [_Term(cast(node, wanted), labels) for node, labels in zip(nodes, inputs)]
    path = _path(optimize, len(terms))
    total = _reduce(terms, result, extents, working_type(wanted), path)
    return deliver(laid_out(wrap(cast(total, wanted)), checked_order(order, "K")), out, casting)


def _extents(terms: Iterable[_Term]) -> dict[Label, Node]:
    """The extent of each label. An axis of extent 1 stretches, but not within one operand."""
    extents: dict[Label, Node] = {}
    for node, labels in terms:
        for axis, (label, own) in enumerate(zip(labels, node.shape)):
            name = repr(label) if isinstance(label, str) else "'...'"
            template = f"einsum's subscript {name} stands for axes of extents {{}} and {{}}"
            other = extents.setdefault(label, ONE)
            if labels.index(label) < axis:
                demand_equal(node.shape[labels.index(label)], own, template)
            elif own is not ONE:
                fits = prim("broadcastable", other, own)
                scope.require(fits, scope.site(ValueError, template), other, own)
                extents[label] = prim("broadcast", other, own)
    return extents


def _path(optimize: Any, count: int) -> list[Sequence[int]]:
    """The steps that the user has chosen, if any. Each names terms, and its result goes last."""
    if not (isinstance(optimize, list | tuple) and optimize and optimize[0] == "einsum_path"):
        return []
    for step in optimize[1:]:
        if not step or len(set(step)) < len(step) or not all(0 <= k < count for k in step):
            raise mistake(ValueError, f"the step {step} of einsum's path does not fit its operands")
        count -= len(step) - 1
    return list(optimize[1:])


def _reduce(
    terms: list[_Term],
    result: Labels,
    extents: dict[Label, Node],
    dtype: DType,
    path: list[Sequence[int]],
) -> Node:
    def needed(chosen: Sequence[int]) -> Labels:
        """The labels of the chosen terms that outlive their contraction."""
        others = {label for k, term in enumerate(terms) if k not in chosen for label in term.labels}
        own = _labels([terms[k] for k in chosen])
        return tuple([label for label in own if label in others or label in result])

    def volume(labels: Labels) -> int:
        sizes = [extents[label] for label in labels]
        return math.prod([e.value if isinstance(e, Const) else _TYPICAL_EXTENT for e in sizes])

    def cost(pair: Sequence[int]) -> tuple[bool, int, int]:
        first, second = chosen = [terms[k] for k in pair]
        is_outer = set(first.labels).isdisjoint(second.labels)
        return is_outer, volume(_labels(chosen)), volume(needed(pair))

    for k, term in enumerate(terms if len(terms) > 1 else ()):
        if len(kept := needed([k])) < len(set(term.labels)):  # what no other term has goes first
            terms[k] = _contract([term], kept, extents, dtype)
    while len(terms) > 2:
        chosen = (
            path.pop(0) if path else min(itertools.combinations(range(len(terms)), 2), key=cost)
        )
        if len(chosen) == len(terms):
            break
        made = _contract([terms[k] for k in chosen], needed(chosen), extents, dtype)
        terms = [*[term for k, term in enumerate(terms) if k not in chosen], made]
    return _contract(terms, result, extents, dtype).node


def _labels(terms: Iterable[_Term]) -> Labels:
    return tuple(dict.fromkeys(label for term in terms for label in term.labels))


def _contract(
    terms: Sequence[_Term], kept: Labels, extents: dict[Label, Node], dtype: DType
) -> _Term:
    """The product of `terms` in `dtype`, summed over every label but those `kept`."""
    (plus, neutral), times = monoid("add", dtype), on_type("multiply", dtype)
    summed = tuple([label for label in _labels(terms) if label not in kept])
    anchor = scope.anchor()

    def product(indices: Nodes) -> Node:
        at = dict(zip(kept + summed, indices))
        factors = []
        for node, labels in terms:
            own = [prim("stretch", at[k], n, extents[k]) for k, n in zip(labels, node.shape)]
            factors.append(build.cast(build.index(node, own), dtype))
        return functools.reduce(functools.partial(prim, times), factors)

    def element(outer: Nodes) -> Nodes:
        if not summed:
            return (product(outer),)
        inner = build.index_vars([extents[label] for label in summed])
        items, zero = build.function(inner, [product(outer + inner)]), (build.const(0, dtype),)
        return scope.results(Fold(anchor, zero, neutral, items, plus, True))

    shape = tuple([extents[label] for label in kept])
    made = scope.results(build.generate(anchor, shape, element)) if shape else element(())
    return _Term(made[0], kept)
