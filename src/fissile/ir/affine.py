"""Index arithmetic as sums of scaled terms, and proofs about their ranges."""

from typing import TypeAlias

from fissile.ir.array import (
    Affine,
    After,
    Bounded,
    Const,
    Extent,
    IndexVar,
    Prim,
)
from fissile.ir.node import Node
from fissile.ir.types import I64

#: A scale for each term, and an offset.
Form: TypeAlias = tuple[dict[Node, int], int]

#: Proofs ignore wrapping, so they take only scales and offsets that keep extents far from it.
_SMALL_SCALE = 1 << 12
_SMALL_OFFSET = 1 << 56
#: How many substitutions one proof may try.
_EFFORT = 48

_indices: dict[int, Const] = {}


def wrap(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


def index_const(value: int) -> Const:
    known = _indices.get(value)
    if known is None:
        known = Const(I64, wrap(value).to_bytes(8, "little", signed=True))
        if -64 <= value <= 64:
            _indices[value] = known
    return known


def form(node: Node) -> Form:
    if isinstance(node, Const):
        return {}, node.value
    if isinstance(node, Affine):
        return dict(zip(node.terms, node.scales, strict=True)), node.offset
    return {node: 1}, 0


def plus(left: Form, right: Form, scale: int = 1) -> Form:
    """`left + scale * right`."""
    terms = dict(left[0])
    for term, factor in right[0].items():
        total = wrap(terms.get(term, 0) + scale * factor)
        if total:
            terms[term] = total
        else:
            terms.pop(term, None)
    return terms, wrap(left[1] + scale * right[1])


def unpinned_form(node: Node) -> Form:
    """The form of `node`, seen through every `After`."""
    while isinstance(node, After):
        node = node.value
    terms, offset = form(node)
    total: Form = ({}, offset)
    for term, scale in terms.items():
        inner = unpinned_form(term) if isinstance(term, After) else ({term: 1}, 0)
        total = plus(total, inner, scale)
    return total


def from_form(total: Form) -> Node:
    terms, offset = total
    if not terms:
        return index_const(offset)
    ordered = sorted(terms, key=lambda term: term.serial)
    scales = tuple([terms[term] for term in ordered])
    if scales == (1,) and not offset:
        return ordered[0]
    return Affine(tuple(ordered), scales, offset)


def difference(left: Node, right: Node) -> Form:
    return plus(unpinned_form(left), unpinned_form(right), -1)


def _last_below(extent: Node) -> Form:
    """The largest index under `extent`. There is one, so a clamp at zero has no effect."""
    match extent:
        case Prim("maximum", _, (inner, Const() as floor)) if floor.value == 0:
            extent = inner
    return plus(unpinned_form(extent), ({}, -1))


def _bounds(term: Node, upper: bool) -> tuple[list[Form], bool]:
    """Bounds on one side of `term`, and whether only the weakest of them is sure to hold."""
    zero: Form = ({}, 0)
    match term:
        case IndexVar(_, extent) | Bounded(_, extent):
            if not upper:
                return [zero], False
            return [_last_below(extent), plus(unpinned_form(extent), ({}, -1))], False
        case Extent():
            return [] if upper else [zero], False
        case Prim("minimum" | "maximum" as op, _, args):
            return [unpinned_form(arg) for arg in args], upper == (op == "maximum")
        case Prim("select", _, (_, *args)) | Prim("broadcast", _, args):
            return [unpinned_form(arg) for arg in args], True
        case Prim("cast", _, (arg,)) if arg.dtype.kind in "bu" and arg.dtype.itemsize < 8:
            top = 1 if arg.dtype.kind == "b" else (1 << 8 * arg.dtype.itemsize) - 1
            return [({}, top) if upper else zero], False
        case Prim("bitwise_and", _, (_, Const() as mask)) if mask.value >= 0:
            return [({}, mask.value) if upper else zero], False
        case Prim("remainder", _, (_, Const() as divisor)) if divisor.value > 0:
            return [({}, divisor.value - 1) if upper else zero], False
    return [], False


def is_small(node: Node, effort: int = 8) -> bool:
    """Whether `node` is known to be about the size of an extent, so that sums of it never wrap."""
    if not effort:
        return False
    match node:
        case Const():
            return bool(abs(node.value) < _SMALL_OFFSET)
        case IndexVar() | Bounded() | Extent():
            return True
        case After(_, value):
            return is_small(value, effort)
        case Affine(terms, scales, offset):
            fits = abs(offset) < _SMALL_OFFSET and max(map(abs, scales)) < _SMALL_SCALE
            return fits and all(is_small(term, effort - 1) for term in terms)
        case Prim("minimum", _, (Prim("maximum", _, (_, Const() as low)), high)) | Prim(
            "minimum", _, (high, Prim("maximum", _, (_, Const() as low)))
        ):
            return is_small(low) and is_small(high, effort - 1)
        case Prim("minimum" | "maximum" | "broadcast", _, args) | Prim("select", _, (_, *args)):
            return all(is_small(arg, effort - 1) for arg in args)
        case Prim():
            bounds, _ = _bounds(node, upper=True)
            return bool(bounds) and abs(bounds[0][1]) < _SMALL_OFFSET
    return False


def _never_negative(total: Form, effort: list[int]) -> bool:
    terms, offset = total
    if not terms:
        return offset >= 0
    if effort[0] <= 0:
        return False
    effort[0] -= 1
    term = max(terms, key=lambda term: term.depth)  # its bounds mention only shallower terms
    scale = terms[term]
    rest: Form = ({other: s for other, s in terms.items() if other is not term}, offset)
    bounds, weakest = _bounds(term, upper=scale < 0)
    # A bound that may itself have wrapped says nothing.
    proofs = (
        all(is_small(t) for t in bound[0]) and _never_negative(plus(rest, bound, scale), effort)
        for bound in bounds
    )
    return all(proofs) if weakest else any(proofs)


def at_most(left: Node, right: Node, margin: int = 0) -> bool:
    """Whether `left + margin <= right` can be proved."""
    if not (is_small(left) and is_small(right)):
        return False
    return _never_negative(plus(difference(right, left), ({}, -margin)), [_EFFORT])
