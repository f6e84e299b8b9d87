"""Index arithmetic as sums of scaled terms, and proofs about their ranges."""

from typing import TypeAlias

from fissile.ir.array import (
    Affine,
    After,
    Bounded,
    Const,
    Extent,
    IndexVar,
    Measure,
    Prim,
)
from fissile.ir.array.node import Node
from fissile.ir.types import I64

#: A scale for each term, and an offset.
Form: TypeAlias = tuple[dict[Node, int], int]

#: Proofs assume that no array has more items on an axis, and no loop more steps, than this.
LARGEST_EXTENT = 1 << 48
#: A few values below this can be added without wrapping.
_SMALL = 1 << 61
_ANY = 1 << 63
#: How many levels of an expression are examined for its magnitude.
_LEVELS = 8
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


def slack(test: Node) -> Form | None:
    """For a comparison of indices: a form that is not negative just where it holds.

    That is true only while the form does not wrap.
    """
    match test:
        case Prim("less" | "less_equal" as op, _, (low, high)) if low.dtype == I64:
            return plus(difference(high, low), ({}, -(op == "less")))
    return None


def _bounds(term: Node, upper: bool) -> tuple[list[tuple[Node, int]], bool]:
    """Bounds on one side of `term`, and whether only the weakest of them is sure to hold.

    A bound is a node plus a number, added without wrapping.
    """
    zero = index_const(0)
    match term:
        case IndexVar(_, extent) | Bounded(_, extent) if upper:
            match extent:  # there is an index under it, so a clamp at zero has no effect
                case Prim("maximum", _, (inner, floor)) if floor is zero:
                    return [(inner, -1), (extent, -1)], False
            return [(extent, -1)], False
        case IndexVar() | Bounded() | Extent() | Measure() if not upper:
            return [(zero, 0)], False
        case Prim("minimum" | "maximum" as op, _, args):
            return [(arg, 0) for arg in args], upper == (op == "maximum")
        case Prim("select", _, (_, *args)) | Prim("broadcast", _, args):
            return [(arg, 0) for arg in args], True
    top = _top(term)
    return [] if top is None else [(zero, top if upper else 0)], False


def _top(term: Node) -> int | None:
    """The largest value of `term`, if its last operation alone keeps it between 0 and that."""
    match term:
        case Prim("cast", _, (arg,)) if arg.dtype.kind in "bu" and arg.dtype.itemsize < 8:
            return 1 if arg.dtype.kind == "b" else (1 << 8 * arg.dtype.itemsize) - 1
        case Prim("bitwise_and", _, (_, Const() as mask)) if mask.value >= 0:
            return int(mask.value)
        case Prim("remainder", _, (_, Const() as divisor)) if divisor.value > 0:
            return int(divisor.value) - 1
    return None


def _form_magnitude(total: Form, levels: int) -> int:
    terms, offset = total
    return abs(offset) + sum([abs(s) * _magnitude(term, levels) for term, s in terms.items()])


def _magnitude(node: Node, levels: int) -> int:
    """A bound on the absolute value of `node`. If it is under `_ANY`, `node` has not wrapped."""
    while isinstance(node, After):
        node = node.value
    if not levels:
        return _ANY
    match node:
        case Const():
            return int(abs(node.value))
        case IndexVar(_, Const() as extent):
            return min(int(abs(extent.value)), LARGEST_EXTENT)
        case Bounded(_, Const() as extent):
            return int(abs(extent.value))
        case IndexVar() | Bounded() | Extent() | Measure():
            return LARGEST_EXTENT
        case Affine():
            return min(_form_magnitude(form(node), levels - 1), _ANY)
        case Prim("minimum", _, (Prim("maximum", _, (_, Const() as low)), high)) | Prim(
            "minimum", _, (high, Prim("maximum", _, (_, Const() as low)))
        ):
            return max(_magnitude(low, levels), _magnitude(high, levels - 1))
        case Prim("minimum" | "maximum" | "broadcast", _, args) | Prim("select", _, (_, *args)):
            return max([_magnitude(arg, levels - 1) for arg in args])
    top = _top(node)
    return _ANY if top is None else top


def magnitude(node: Node) -> int:
    """A bound on the absolute value of `node`."""
    return _magnitude(node, _LEVELS)


def is_small(node: Node) -> bool:
    """Whether `node` is known to be about the size of an extent, so that sums of it never wrap."""
    return magnitude(node) < _SMALL


def _exact_form(node: Node) -> Form | None:
    """A form that equals `node` in unbounded integers, unless the sum may have wrapped."""
    total = terms, offset = unpinned_form(node)
    single = not terms or (not offset and list(terms.values()) == [1])
    return total if single or _form_magnitude(total, _LEVELS) < _ANY else None


def _exact_plus(left: Form, right: Form, scale: int, margin: int) -> Form:
    """`left + scale * (right + margin)`, in unbounded integers."""
    terms = dict(left[0])
    for term, factor in right[0].items():
        terms[term] = terms.get(term, 0) + scale * factor
    return {t: s for t, s in terms.items() if s}, left[1] + scale * (right[1] + margin)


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
    proofs = (
        (bound := _exact_form(node)) is not None
        and _never_negative(_exact_plus(rest, bound, scale, margin), effort)
        for node, margin in bounds
    )
    return all(proofs) if weakest else any(proofs)


def at_most(left: Node, right: Node, margin: int = 0) -> bool:
    """Whether `left + margin <= right` can be proved."""
    low, high = _exact_form(left), _exact_form(right)
    if low is None or high is None:
        return False
    return _never_negative(_exact_plus(high, low, -1, margin), [_EFFORT])
