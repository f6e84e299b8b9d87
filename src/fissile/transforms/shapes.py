"""What the transforms ask about extents, which no pass has unified yet."""

from collections.abc import Iterable, Mapping

from fissile.analysis.extents import excess
from fissile.analysis.versions import state_of
from fissile.ir.array import (
    Affine,
    After,
    Cond,
    Const,
    Extent,
    Fold,
    For,
    Generate,
    Index,
    IndexVar,
    Lambda,
    Map,
    Prim,
    Result,
    Var,
    While,
    build,
)
from fissile.ir.array import affine as forms
from fissile.ir.array.build import ONE, ZERO
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of, postorder

#: A region that leaves out no more than this on an axis is as good as the whole axis.
WIDEST_BORDER = 16
#: How many values of one extent are followed through broadcasts and branches.
_MOST_CHOICES = 32


def unclamped(extent: Node) -> Node:
    """`extent`, where it is not zero."""
    match extent:
        case Prim("maximum", _, (inner, floor)) if floor is ZERO:
            return unclamped(inner)
        case After(_, value):
            return unclamped(value)
    return extent


def covers(extent: Node, whole: Node) -> bool:
    """Whether `extent` differs from `whole` by no more than a border."""
    border = excess(whole, extent)
    if border is None or (isinstance(whole, Const) and 2 * border > whole.value):
        return False
    return abs(border) <= WIDEST_BORDER


def resolved(extent: Node, known: Mapping[Node, Node]) -> Node:
    """`extent` without pins, and with the `known` values of the extents of arrays."""
    if extent in known:
        return resolved(known[extent], known)
    match extent:
        case After(_, value):
            return resolved(value, known)
        case Prim() | Affine() if extent.free and extent.dtype == ZERO.dtype:
            operands = {operand: resolved(operand, known) for operand in extent.operands}
            return build.remake(extent, operands.__getitem__)
        case Extent(Result(Cond() as op, position), axis):
            one, other = (resolved(f.results[position].shape[axis], known) for f in op.lambdas)
            return one if one is other and one.free <= extent.free else extent
    return extent


def _choices(extent: Node) -> list[Node]:
    """What `extent` may well equal, if nothing is stretched or empty."""
    found: list[Node]
    match extent := unclamped(extent):
        case Prim("broadcast" | "minimum", _, args):
            found = [choice for arg in args for choice in _choices(arg)]
        case Extent(Result(For() | While() as op, position), axis):
            first = steady_extents(op).get(state_of(op)[position].shape[axis])
            found = _choices(first) if first else [extent]
        case Extent(Result(Cond() as op, position), axis):
            one, other = (_choices(side.results[position].shape[axis]) for side in op.lambdas)
            found = [choice for choice in one if choice in other] or [extent]
        case Affine(terms, scales, offset):
            totals: list[forms.Form] = [({}, offset)]
            for term, scale in zip(terms, scales):
                parts = [forms.form(choice) for choice in _choices(term)]
                totals = [forms.plus(a, b, scale) for a in totals for b in parts][:_MOST_CHOICES]
            found = [forms.from_form(total) for total in totals]
        case _:
            found = [extent]
    return list(dict.fromkeys(found))[:_MOST_CHOICES]


def is_read(op: For | While, var: Var | IndexVar) -> bool:
    """Whether a step uses the state `var`, and does not just give a new value for it."""
    return any(var.id in root.free for root in op.body.roots)


def steady_extents(op: For | While) -> dict[Node, Node]:
    """The first values of those extents of the state of `op` that the steps seem not to change.

    Whoever relies on them checks them at each step.
    """
    state, inside = state_of(op), frozenset(op.body.ids)
    steady: dict[Node, Node] = {}
    outcomes: dict[Node, list[Node]] = {}
    for var, first, new in zip(state, op.init, op.body.results, strict=True):
        for own, before, after in zip(var.shape, first.shape, new.shape, strict=True):
            if own.free & inside and is_read(op, var) and not _grows(before, after, own):
                steady[own], outcomes[own] = before, _choices(after)

    def stays(choices: list[Node]) -> bool:
        match choices:
            case [Extent(Result(Cond() as choice, position), axis)] if choice.free & inside:
                return all(stays(_choices(f.results[position].shape[axis])) for f in choice.lambdas)
        is_invariant = all(inside.isdisjoint(each.free) for each in choices)
        return is_invariant or any(each in steady for each in choices)

    while changing := [own for own in steady if not stays(outcomes[own])]:
        for own in changing:
            del steady[own]
    return steady


def _grows(before: Node, after: Node, own: Node) -> bool:
    """Whether a state starts as a blank, as an axis to stretch, or at some other constant."""
    if after is own or after is before:
        return False
    return before in (ZERO, ONE) or (isinstance(before, Const) and isinstance(after, Const))


def is_broadcast(array: Node, ids: frozenset[int]) -> bool:
    """Whether `array` pairs the items of smaller arrays, as `x[:, None] - x` does.

    What does not depend on the variables `ids` counts as stored, and so does a matrix product.
    """
    #: For each array: the sets of its axes along which one stored array gives all the items.
    spans: dict[Node, set[frozenset[int]]] = {}

    def of(node: Node) -> set[frozenset[int]]:
        return spans.get(node) or {frozenset(range(node.rank))}

    def varying(node: Node) -> Iterable[Node]:
        return [each for each in node.operands if not ids.isdisjoint(each.free)]

    for node in postorder([array], varying):
        match node:
            case Map():
                spans[node] = {span for arg in node.args if arg.rank for span in of(arg)}
            case Result(Generate(_, element), position) if not _is_product(
                element.results[position]
            ):
                reads = [read for read in body_of(element) if isinstance(read, Index)]
                spans[node] = {
                    frozenset(
                        k
                        for k, i in enumerate(element.params)
                        for a in span
                        if i.id in read.indices[a].free
                    )
                    for read in reads
                    for span in of(read.array)
                }
    long = {axis for axis, extent in enumerate(array.shape) if extent is not ONE}
    return not any(long <= span for span in of(array))


def _is_product(item: Node) -> bool:
    match item:
        case Result(Fold(element=Lambda(results=[Prim("multiply", _, (Index(), Index()))]))):
            return True
    return False
