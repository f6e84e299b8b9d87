"""Builds loops and branches whose bodies have effects as well as results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from fissile.ir.array import (
    TRUE,
    Cond,
    Const,
    For,
    IndexVar,
    Lambda,
    Op,
    Permute,
    Result,
    Var,
    affine,
    build,
)
from fissile.ir.array.build import ONE
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, instantiate


class Code(NamedTuple):
    effects: Nodes
    results: Nodes

    @classmethod
    def of(cls, op: Op) -> "Code":
        """`op`, which is an effect if it holds any."""
        return cls((op,) if any(function.effects for function in op.lambdas) else (), op.results)

    def after(self, effects: Nodes) -> "Code":
        return Code(effects + self.effects, self.results)

    def as_function(self, token: Node, params: Iterable[Var | IndexVar] = ()) -> Lambda:
        return Lambda(token, tuple(params), build.live_effects(self.effects), self.results)


def call(function: Lambda, args: Sequence[Node], anchor: Node) -> Code:
    return Code(*instantiate(function, args, anchor))


def copied(element: Lambda) -> Lambda:
    """`element`, with variables of its own."""
    token, at = build.token(), build.index_vars(element.extents)
    return call(element, at, token).as_function(token, at)


def loop(
    like: For,
    anchor: Node,
    count: Node,
    init: Nodes,
    step: Callable[[Node, Node, Nodes], Code],
    kind: type[For] | None = None,
) -> For:
    """A loop with the line of `like`. `step` takes the token, the index and the state.

    Its arrays keep their shapes, unless it starts as `like` does.
    """
    shapes = [first.shape for first in init]
    if init == like.init:
        shapes = [var.extents for var in like.body.params if isinstance(var, Var)]
    token, [index] = build.token(), build.index_vars([count])
    state = tuple([Var(build.fresh_id(), x.dtype, shape) for x, shape in zip(init, shapes)])
    body = step(token, index, state).as_function(token, (index, *state))
    return (kind or type(like))(anchor, init, body).mark(like.line)


def moved(op: For, anchor: Node, body: Lambda | None = None) -> For:
    """A copy of `op` with variables of its own, and perhaps another `body`."""
    step = lambda token, index, state: call(body or op.body, (index, *state), token)
    return loop(op, anchor, op.body.extents[0], op.init, step)


def versioned(
    op: Op, test: Node, fast: Callable[[Node], Code], slow: Callable[[Node], Code]
) -> Code:
    """Code to stand for `op`: `fast` if `test` holds, or else `slow`. Each takes its anchor."""
    anchor = op.operands[0]
    if isinstance(test, Const):
        return (fast if test.value else slow)(anchor)
    tokens = build.token(), build.token()
    sides = [side(token).as_function(token) for side, token in zip((fast, slow), tokens)]
    return Code.of(Cond(anchor, test, *sides).mark(op.line))


def assuming(function: Lambda, conditions: Mapping[Node, Node]) -> Lambda:
    """`function`, with constants for `conditions`, and only the branches that these take."""
    done: dict[Node, Node] = dict(conditions)
    for node in (*body_of(function), function):
        if node in done:
            continue
        made = done[node] = build.remake(node, lambda operand: done.get(operand, operand))
        if isinstance(node, Cond) and isinstance(made, Cond) and isinstance(made.condition, Const):
            side = made.then if made.condition.value else made.otherwise
            taken = call(side, (), build.anchor(made.anchor, function.token))
            done[node] = build.anchor(*taken.effects)
            done.update(zip(node.results, taken.results))
    assert isinstance(made, Lambda)
    return made


def chosen(shape: Sequence[int], items: Sequence[Node], indices: Nodes) -> Node:
    """One of `items`, which lie in row-major order, by a balanced tree of selections."""
    if not indices:
        return items[0]
    size, (terms, known) = len(items) // shape[0], affine.unpinned_form(indices[0])

    def between(low: int, high: int) -> Node:
        if high - low == 1:
            return chosen(shape[1:], items[low * size : high * size], indices[1:])
        middle = (low + high) // 2
        if not terms:
            return between(low, middle) if known < middle else between(middle, high)
        below = build.prim("less", indices[0], build.const(middle))
        return build.prim("select", below, between(low, middle), between(middle, high))

    return between(0, shape[0])


def overwrite(*items: Node) -> Lambda:
    """The combining function of a plain assignment."""
    new, old = ([build.var(item.dtype) for item in items] for _ in range(2))
    return build.function((*new, *old), new)


def write(anchor: Node, array: Node, target: Nodes, item: Node, keep: Node = TRUE) -> Node:
    """`array`, after `array[target] = item` if `keep` holds."""
    element = build.function(build.index_vars([ONE]), (keep, *target, item))
    return Result(Permute(anchor, (array,), element, overwrite(item), "none"), 0)
