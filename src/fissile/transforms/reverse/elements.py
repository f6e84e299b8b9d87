"""The way back through scalars, and through the element function of a collective operation."""

from collections.abc import Sequence

from fissile.ir.array import (
    TRUE,
    After,
    Fold,
    Generate,
    Index,
    IndexVar,
    Lambda,
    Map,
    Prim,
    Reshape,
    Result,
    Stored,
    build,
)
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of
from fissile.ir.types import BOOL
from fissile.transforms import scalars
from fissile.transforms.building import lambda_like, operator, transplant
from fissile.transforms.reverse.accumulators import Contribution
from fissile.transforms.reverse.lifting import lift
from fissile.transforms.reverse.sequences import Backward
from fissile.transforms.reverse.sweep import Irregular, Sweep

Seeds = Sequence[tuple[Node, Node]]


def _seed(sweep: Sweep, node: Node) -> Node:
    seed = sweep.take(node)
    assert seed is not None
    return seed


def primitive(sweep: Sweep, node: Prim) -> None:
    seed, is_masked = _seed(sweep, node), node in sweep.activity.masked
    for k, arg in enumerate(node.args):
        if arg in sweep.activity:
            sweep.add(arg, scalars.cotangent(node, node.args, node, seed, k, is_masked))


def pinned(sweep: Sweep, node: After) -> None:
    sweep.add(node.value, _seed(sweep, node))


def read(sweep: Sweep, node: Index) -> None:
    array, at = node.array, node.indices
    # One item of a view goes straight to what it shows, and does not cost the view's size.
    while sweep.kind != "parallel" and (shown := _shown(sweep, array, at)) is not None:
        array, at = shown.array, shown.indices
    sweep.contribute(array, Contribution((), at, _seed(sweep, node)))


def _shown(sweep: Sweep, array: Node, at: Nodes) -> Index | None:
    if not (isinstance(array, Result) and isinstance(view := array.op, Generate)):
        return None
    element = view.element
    item = element.results[array.position]
    if view not in sweep.activity or element.effects or not isinstance(item, Index):
        return None
    if not item.array.free.isdisjoint(element.ids) or not sweep.is_local(item.array):
        return None
    found = transplant(item.indices, dict(zip(element.ids, (sweep.anchor, *at), strict=True)))
    return Index(item.array, found)


def mapped(sweep: Sweep, node: Map) -> None:
    at = build.index_vars(node.shape)
    args, seed = tuple([build.index(arg, at) for arg in node.args]), Index(_seed(sweep, node), at)
    for k, arg in enumerate(node.args):
        if arg in sweep.activity:
            value = scalars.cotangent(
                node, args, Index(node, at), seed, k, node in sweep.activity.masked
            )
            sweep.contribute(arg, Contribution(at, at[: arg.rank], value))


def reshaped(sweep: Sweep, node: Reshape | Stored) -> None:
    seed = _seed(sweep, node)
    is_barrier = isinstance(node, Stored)
    sweep.add(
        node.array, Stored(seed) if is_barrier else Reshape(sweep.anchor, seed, node.array.shape)
    )


def through(sweep: Sweep, element: Lambda, seeds: Seeds) -> None:
    """Passes on the cotangents of results of `element`, which are in terms of its variables."""
    if not sweep.is_checked:
        _check_first(sweep, element)
    indices = [param for param in element.params if isinstance(param, IndexVar)]
    try:
        _in_parallel(sweep, element, indices, seeds)
    except Irregular:
        _in_sequence(sweep, element, indices, seeds)


def _check_first(sweep: Sweep, element: Lambda) -> None:
    """The adjoint runs in pieces and in another order, so all checks of `element` come first."""
    is_deep = any(isinstance(node, Lambda) and node.effects for node in body_of(element))
    if is_deep or element.effects:
        waits = (*element.effects, *(element.results if is_deep else ()))
        checked = lambda_like(element, [TRUE], build.live_effects(waits))
        sweep.effects.append(
            Fold(sweep.anchor, (TRUE,), (TRUE,), checked, operator("bitwise_and", [BOOL]), True)
        )


def _in_parallel(sweep: Sweep, element: Lambda, indices: list[IndexVar], seeds: Seeds) -> None:
    levels = [sweep.activity.level(index) for index in indices]
    inner = Sweep(sweep.shared, levels[-1], sweep.anchor, sweep, "parallel")
    inner.is_checked = True
    for result, seed in seeds:
        inner.add(result, seed)
    stop = len(indices)
    for position in reversed(range(len(indices))):
        inner.level = levels[position]
        if any(map(inner.is_due, sweep.activity.at_level[inner.level])):
            lift(inner, element.token, indices, position + 1, stop)
            stop = position + 1
            inner.run()
    lift(inner, element.token, indices, 0, stop)
    hand_over(inner, sweep)


def hand_over(inner: Sweep, outer: Sweep) -> None:
    outer.effects += inner.effects
    for node, adjoint in inner.adjoints.items():
        for part in adjoint.as_parts(node):
            outer.contribute(node, part)


def _in_sequence(sweep: Sweep, element: Lambda, indices: list[IndexVar], seeds: Seeds) -> None:
    index, *rest = indices
    token = build.token() if rest else element.token
    inner = Sweep(sweep.shared, sweep.activity.level(index), token, sweep)
    inner.is_checked = True
    if rest:
        _in_sequence(inner, element, rest, seeds)
    else:
        for result, seed in seeds:
            inner.add(result, seed)
    inner.run()
    backward = Backward(inner, index, frozenset([index.id, *token.free]))
    backward.deliver(
        backward.loop(sweep.anchor, index.extent, backward.init, lambda at, _: ({index.id: at}, {}))
    )
