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
from fissile.ir.array.node import Node, Nodes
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

    def sources(node: Node) -> Nodes:
        match node:
            case _ if node in known:
                return (known[node],)
            case After(_, value):
                return (value,)
            case Prim() | Affine() if node.free and node.dtype == ZERO.dtype:
                return node.operands
        return _by_branch(node)

    done: dict[Node, Node] = {}
    for node in postorder([extent], sources):
        values = {done[source] for source in sources(node)}
        if not values:
            done[node] = node
        elif isinstance(node, Prim | Affine) and node not in known:
            done[node] = build.remake(node, done.__getitem__)
        else:
            one = values.pop()
            is_agreed = not values and (
                not _by_branch(node) or node in known or one.free <= node.free
            )
            done[node] = one if is_agreed else node
    return done[extent]


def _by_branch(extent: Node) -> Nodes:
    """What each side gives, if `extent` is that of a result of a branch."""
    match extent:
        case Extent(Result(Cond() as op, position), axis):
            return tuple([side.results[position].shape[axis] for side in op.lambdas])
    return ()


def _choices(extent: Node, known: dict[Node, list[Node]]) -> list[Node]:
    """What `extent` may well equal, if nothing is stretched or empty."""
    if (extent := unclamped(extent)) in known:
        return known[extent]
    found: list[Node]
    match extent:
        case Prim("minimum", _, (Const(), _) | (_, Const())):  # a slice that may cut it short
            found = [extent]
        case Prim("broadcast" | "minimum", _, args):
            found = [choice for arg in args for choice in _choices(arg, known)]
        case Extent(Result(For() | While() as op, position), axis):
            first = steady_extents(op).get(state_of(op)[position].shape[axis])
            found = _choices(first, known) if first else [extent]
        case Extent(Result(Cond())):
            one, other = (_choices(side, known) for side in _by_branch(extent))
            found = [choice for choice in one if choice in other] or [extent]
        case Affine(terms, scales, offset):
            totals: list[forms.Form] = [({}, offset)]
            for term, scale in zip(terms, scales):
                parts = [forms.form(choice) for choice in _choices(term, known)]
                totals = [forms.plus(a, b, scale) for a in totals for b in parts][:_MOST_CHOICES]
            found = [forms.from_form(total) for total in totals]
        case _:
            found = [extent]
    return known.setdefault(extent, list(dict.fromkeys(found))[:_MOST_CHOICES])


def is_read(op: For | While, var: Var | IndexVar) -> bool:
    """Whether a step uses the state `var`, and does not just give a new value for it."""
    return any(var.id in root.free for root in op.body.roots)


def steady_extents(op: For | While) -> dict[Node, Node]:
    """The first values of those extents of the state of `op` that the steps seem not to change.

    Whoever relies on them checks them at each step.
    """
    state, inside = state_of(op), frozenset(op.body.ids)
    steady: dict[Node, Node] = {}
    outcomes: dict[Node, Node] = {}
    for var, first, new in zip(state, op.init, op.body.results, strict=True):
        for own, before, after in zip(var.shape, first.shape, new.shape, strict=True):
            if own.free & inside and is_read(op, var) and not _grows(before, after, own):
                steady[own], outcomes[own] = before, after
    known: dict[Node, list[Node]] = {}

    def sides(extent: Node) -> Nodes:
        first, *others = _choices(extent, known)
        return _by_branch(first) if first.free & inside and not others else ()

    def stays(extent: Node) -> bool:
        paths = [_choices(each, known) for each in postorder([extent], sides) if not sides(each)]
        return all(
            not steady.keys().isdisjoint(choices) or not any(each.free & inside for each in choices)
            for choices in paths
        )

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
