"""`einsum`: operands are contracted two at a time, each pair as a `Generate` of a `Fold`.

einsum("ij,jk,k->i", a, b, x)  ->  t = generate(j -> fold(k -> b[j, k] * x[k]))
                                   generate(i -> fold(j -> a[i, j] * t[j]))
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.array import Const, Fold, build
from fissile.ir.array.build import ONE, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Lacking
from fissile.ir.types import F64, DType
from fissile.language.elementwise import apply, cast
from fissile.language.interop.data import element_type
from fissile.language.mutation.views import view_of
from fissile.language.operands import node_of, promotable
from fissile.language.ops.control import cond
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.values import Exp, wrap
from fissile.library.argument_checks import demand_equal
from fissile.library.arrays import common_type
from fissile.library.elementwise.ufuncs import isfinite
from fissile.library.indexing.assignment import deliver
from fissile.library.orders import checked_order, laid_out
from fissile.library.products.matmul import fused_products
from fissile.library.products.subscripts import Label, Labels, from_sublists, parse
from fissile.library.reductions import basic
from fissile.library.reductions.basic import monoid, on_type, working_type

__all__ = ["einsum"]

#: Orders of contraction are compared as if each run-time extent were one of these.
_TYPICAL_EXTENTS = 1000, 4
#: At most so many orders are compiled, for the run-time extents to choose between.
_MOST_PATHS = 3
#: The most run-time extents that are tried both long and short.
_MOST_VARIED = 6

#: Each step names terms, and its result goes last.
_Path: TypeAlias = tuple[tuple[int, ...], ...]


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

    Operands are always contracted in pairs, in the order that is cheapest for their sizes; or in
    that of `optimize`, if it is a path from `np.einsum_path`. Without `optimize`, a result that is
    not finite is computed again term by term. With one operand and no sum, the result is a view.
    """
    is_spelt = operands and isinstance(operands[0], str)
    subscripts, given = (operands[0], operands[1:]) if is_spelt else from_sublists(operands)
    arrays = [promotable(x) for x in given]
    nodes = [node_of(x) for x in arrays]
    inputs, result = parse(subscripts, [node.rank for node in nodes])
    outputs = [] if out is None else [node_of(out)]
    wanted = common_type(*nodes, *outputs) if dtype is None else element_type(dtype)
    extents = _extents(map(_Term, nodes, inputs))
    is_view = len(nodes) == 1 and len(result) == len(extents)
    wanted = nodes[0].dtype if is_view and out is None else wanted  # NumPy ignores `dtype` then
    for node in nodes:
        if not np.can_cast(node.dtype, wanted, casting):
            message = f"einsum cannot cast {node.dtype} to {wanted} under the rule {casting!r}"
            raise mistake(TypeError, f"{message}: convert with astype")
    if is_view and wanted == nodes[0].dtype:
        shape = tuple([extents[label] for label in result])
        source = lambda at: [at[result.index(label)] for label in inputs[0]]
        shown = view_of(arrays[0], shape, source) if shape else wrap(nodes[0])
        return deliver(shown, out, casting)
    if optimize is not False and dtype is None and _may_wrap_early(nodes, inputs, result, wanted):
        message = f"with `optimize`, NumPy sums narrow integers before it converts them to {wanted}"
        raise mistake(Lacking, f"{message}: convert them with astype")
    terms = [_Term(cast(node, wanted), labels) for node, labels in zip(nodes, inputs)]
    working = working_type(wanted)
    total = _reduce([*terms], result, extents, working, _path(optimize, len(terms)))
    if optimize is False and _may_tell_factoring(terms, result, working):
        factored = wrap(total)
        whole = lambda: wrap(_contract(terms, result, extents, working).node)
        total = node_of(cond(basic.all(isfinite(factored)), lambda: factored, whole))
    if working.kind in "fc" and not current.fast_math and _ends_in_product(inputs, result):
        total = apply("add", total, build.const(0, working))  # NumPy's sum is never -0.0
    return deliver(laid_out(wrap(cast(total, wanted)), checked_order(order, "K")), out, casting)


def _may_wrap_early(
    nodes: Sequence[Node], inputs: Sequence[Labels], result: Labels, dtype: DType
) -> bool:
    """Whether a step of some path could have only integers or booleans that are not of `dtype`."""
    narrow = [k for k, node in enumerate(nodes) if node.dtype.kind in "biu" and node.dtype != dtype]
    if len(narrow) > 1:
        return len(nodes) > 2 or common_type(*nodes) != dtype or _have_own(inputs, narrow, result)
    return _have_own(inputs, narrow, result)


def _have_own(terms: Sequence[Labels], chosen: Iterable[int], result: Labels) -> bool:
    """Whether one of the chosen terms has a label that is summed over it alone."""
    return any(len(_needed(terms, [k], result)) < len(set(terms[k])) for k in chosen)


def _ends_in_product(terms: Sequence[Labels], result: Labels) -> bool:
    """Whether the last step may have nothing left to sum."""
    is_summed = any(label not in result for labels in terms for label in labels)
    return len(terms) > 1 and (not is_summed or _have_own(terms, range(len(terms)), result))


def _may_tell_factoring(terms: Sequence[_Term], result: Labels, dtype: DType) -> bool:
    """Whether pairs take a factor out of a sum: `inf * (2 - 1)` is not `inf * 2 - inf * 1`."""
    if dtype.kind not in "fc" or current.fast_math or current.derivatives:
        return False
    return len(terms) > 2 and not set(_labels(terms)).issubset(result)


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


def _path(optimize: Any, count: int) -> _Path:
    """The steps that the user has chosen, if any."""
    if not (isinstance(optimize, list | tuple) and optimize and optimize[0] == "einsum_path"):
        return ()
    for step in optimize[1:]:
        if not step or len(set(step)) < len(step) or not all(0 <= k < count for k in step):
            raise mistake(ValueError, f"the step {step} of einsum's path does not fit its operands")
        count -= len(step) - 1
    return tuple(map(tuple, optimize[1:]))


def _needed(terms: Sequence[Labels], chosen: Sequence[int], result: Labels) -> Labels:
    """The labels of the chosen terms that outlive their contraction."""
    others = {label for k, labels in enumerate(terms) if k not in chosen for label in labels}
    own = dict.fromkeys(label for k in chosen for label in terms[k])
    return tuple([label for label in own if label in others or label in result])


def _after(terms: Sequence[Labels], chosen: Sequence[int], result: Labels) -> list[Labels]:
    return [*[x for k, x in enumerate(terms) if k not in chosen], _needed(terms, chosen, result)]


def _greedy(terms: Sequence[Labels], result: Labels, sizes: dict[Label, int]) -> _Path:
    if len(terms) <= 2:
        return ()

    def cost(pair: Sequence[int]) -> tuple[bool, int, int]:
        first, second = ({*terms[k]} for k in pair)
        spaces = first | second, _needed(terms, pair, result)
        work, size = (math.prod(map(sizes.__getitem__, labels)) for labels in spaces)
        return first.isdisjoint(second), work, size

    chosen = min(itertools.combinations(range(len(terms)), 2), key=cost)
    return chosen, *_greedy(_after(terms, chosen, result), result, sizes)


def _spaces(terms: Sequence[Labels], result: Labels, path: _Path) -> Iterator[Labels]:
    """The labels that each contraction runs over."""
    for chosen in (*path, (0, 1)):
        yield tuple(dict.fromkeys(label for k in chosen for label in terms[k]))
        terms = _after(terms, chosen, result)


def _paths(terms: Sequence[Labels], result: Labels, extents: dict[Label, Node]) -> list[_Path]:
    """A few paths, of which one is not far from the best whichever extents are long."""
    unknown = [*dict.fromkeys(e for e in extents.values() if not isinstance(e, Const))]
    cases = []
    for choice in itertools.product(_TYPICAL_EXTENTS, repeat=min(len(unknown), _MOST_VARIED)):
        guess = dict(zip(unknown, itertools.chain(choice, itertools.repeat(_TYPICAL_EXTENTS[0]))))
        cases.append({k: e.value if isinstance(e, Const) else guess[e] for k, e in extents.items()})

    def works(path: _Path) -> list[int]:
        spaces = [*_spaces(terms, result, path)]
        return [1 + sum(math.prod(case[k] for k in space) for space in spaces) for case in cases]

    found = {path: works(path) for path in dict.fromkeys(_greedy(terms, result, x) for x in cases)}
    kept = [next(iter(found))]

    def gain(path: _Path) -> float:
        return float(
            max(min(rest) / own for own, *rest in zip(*map(found.__getitem__, (path, *kept))))
        )

    while len(kept) < _MOST_PATHS and gain(best := max(found, key=gain)) > _TYPICAL_EXTENTS[1]:
        kept.append(best)
    return kept


def _reduce(
    terms: list[_Term], result: Labels, extents: dict[Label, Node], dtype: DType, given: _Path
) -> Node:
    def labels(of: Sequence[_Term]) -> list[Labels]:
        return [term.labels for term in of]

    for k, term in enumerate(terms if len(terms) > 1 else ()):
        kept = _needed(labels(terms), [k], result)
        if len(kept) < len(set(term.labels)):  # what no other term has goes first
            terms[k] = _contract([term], kept, extents, dtype)

    def along(path: _Path) -> Any:
        rest = terms
        for chosen in path:
            if len(chosen) < len(rest):
                kept = _needed(labels(rest), chosen, result)
                made = _contract([rest[k] for k in chosen], kept, extents, dtype)
                rest = [*[term for k, term in enumerate(rest) if k not in chosen], made]
        return wrap(_contract(rest, result, extents, dtype).node)

    def work(path: _Path) -> Node:
        sizes = [
            [build.cast(extents[k], F64) for k in x] for x in _spaces(labels(terms), result, path)
        ]
        one = build.const(1, F64)
        volumes = [functools.reduce(functools.partial(prim, "multiply"), [one, *x]) for x in sizes]
        return functools.reduce(functools.partial(prim, "add"), volumes)

    def cheapest(first: _Path, *others: _Path) -> Any:
        if not others:
            return along(first)
        wins = build.conjunction(prim("less_equal", work(first), work(other)) for other in others)
        return cond(Exp(wins), lambda: along(first), lambda: cheapest(*others))

    paths = [given] if given or len(terms) <= 2 else _paths(labels(terms), result, extents)
    return node_of(cheapest(*paths))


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
        products = fused_products(dtype, kept) if len(terms) > 1 else 0
        return scope.results(Fold(anchor, zero, neutral, items, plus, True, products))

    shape = tuple([extents[label] for label in kept])
    made = scope.results(build.generate(anchor, shape, element)) if shape else element(())
    return _Term(made[0], kept)
