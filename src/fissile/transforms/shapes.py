"""What the transforms ask about extents, which no pass has unified yet."""

from collections.abc import Mapping

from fissile.analysis.extents import excess
from fissile.ir.array import Affine, After, Cond, Const, Extent, For, Prim, Result, While, build
from fissile.ir.array import affine as forms
from fissile.ir.array.build import ONE, ZERO
from fissile.ir.array.node import Node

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
    """What `extent` may well equal, if nothing is stretched or empty and inner loops are steady."""
    found: list[Node]
    match extent := unclamped(extent):
        case Prim("broadcast" | "minimum", _, args):
            found = [choice for arg in args for choice in _choices(arg)]
        case Extent(Result(For() | While() as op, position), axis):
            found = _choices(op.init[position].shape[axis])
        case Extent(Result(Cond() as op, position), axis):
            one, other = (_choices(side.results[position].shape[axis]) for side in op.lambdas)
            is_plain = all(isinstance(choice, Extent | Const) for choice in one + other)
            found = one + other if is_plain else [choice for choice in one if choice in other]
        case Affine(terms, scales, offset):
            totals: list[forms.Form] = [({}, offset)]
            for term, scale in zip(terms, scales):
                parts = [forms.form(choice) for choice in _choices(term)]
                totals = [forms.plus(a, b, scale) for a in totals for b in parts][:_MOST_CHOICES]
            found = [forms.from_form(total) for total in totals]
        case _:
            found = [extent]
    return list(dict.fromkeys(found))[:_MOST_CHOICES]


def steady_extents(op: For | While) -> dict[Node, Node]:
    """The first values of those extents of the state of `op` that the steps seem not to change.

    Whoever relies on them checks them at each step.
    """
    state, inside = op.body.params[-len(op.init) :], frozenset(op.body.ids)
    steady: dict[Node, Node] = {}
    outcomes: dict[Node, list[Node]] = {}
    for var, first, new in zip(state, op.init, op.body.results, strict=True):
        for own, before, after in zip(var.shape, first.shape, new.shape, strict=True):
            if own.free & inside and not _grows(before, after, own):
                steady[own], outcomes[own] = before, _choices(after)

    def stays(choices: list[Node]) -> bool:
        is_invariant = bool(choices) and all(inside.isdisjoint(each.free) for each in choices)
        return is_invariant or any(choice in steady for choice in choices)

    while changing := [own for own in steady if not stays(outcomes[own])]:
        for own in changing:
            del steady[own]
    return steady


def _grows(before: Node, after: Node, own: Node) -> bool:
    """Whether a state starts as a blank, as an axis to stretch, or at some other constant."""
    if after is own or after is before:
        return False
    return before in (ZERO, ONE) or (isinstance(before, Const) and isinstance(after, Const))
