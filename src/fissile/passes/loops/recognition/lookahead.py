"""Distributes a serial loop: what its steps compute without the state is done first, in parallel.

for i, s:  s + exp(f(i))
->  for block, s:  t = generate(4096, j -> exp(f(4096 * block + j)));  for j, s:  s + t[j]

The sum keeps its order. Blocks keep the values in cache, whatever the length of the loop.
"""

from collections.abc import Callable, Collection

from fissile.analysis.cost import work
from fissile.analysis.dependence.steps import Step, is_loop
from fissile.ir.array import (
    After,
    Cond,
    For,
    Generate,
    Index,
    Lambda,
    Op,
    Result,
    Stored,
    Var,
    build,
)
from fissile.ir.array.build import ZERO, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, rewrite_inside
from fissile.passes.building import Code, call, loop
from fissile.passes.loops.recognition.collectives import Inner

#: A value of less work than this is cheaper to compute in turn than to store and read back.
WORTH_STORING = 20


class Lookahead:
    def __init__(self, step: Step) -> None:
        self._step, state = step, {var.id for var in step.state}
        costs: dict[Node, int] = {}
        for node in step.body:
            is_free = state.isdisjoint(node.free) and not isinstance(node, Lambda)
            if is_free and step.home(node) is step.function:
                costs[node] = min(
                    WORTH_STORING, own_work(node) + sum(costs.get(x, 0) for x in node.operands)
                )
        inner = {
            n for op in costs if isinstance(op, Op) for f in op.lambdas for n in (f, *body_of(f))
        }
        rest = [node for node in step.body if node not in costs and node not in inner]
        used = dict.fromkeys(
            x for node in (*rest, step.function) for x in node.operands if x in costs
        )
        #: What the rest of a step takes from the part that needs no state, if that is costly.
        self.values = [x for x in used if costs[x] == WORTH_STORING and not isinstance(x, Op)]
        self._effects = tuple([effect for effect in step.function.effects if effect in costs])
        self.values = [x for x in self.values if x not in self._effects]
        #: Whole arrays are computed in parallel as it is.
        self.is_useful = bool(self.values) and not any(node.rank for node in (*costs, *inner))

    def code(
        self, op: For, anchor: Node, block: int, inner: Inner, rest: Callable[[For], Code]
    ) -> Code:
        """`inner` takes the part that runs in parallel, and `rest` the loop that is left."""
        function = op.body
        ahead = Lambda(function.token, function.params[:1], self._effects, tuple(self.values))
        holes = tuple([build.var(value.dtype) for value in self.values])
        behind = after_the_fact(function, self._effects, dict(zip(self.values, holes)))
        behind = behind.replace(params=function.params + holes)

        def run_block(token: Node, start: Node, length: Node, state: Nodes) -> Code:
            own, [at] = build.token(), build.index_vars([length])
            element = call(ahead, [prim("add", start, at)], own).as_function(own, [at])
            effects, arrays = Code.of(Generate(token, inner(element)).mark(op.line))

            def visit(inside: Node, j: Node, now: Nodes) -> Code:
                values = [Index(Stored(array), (j,)) for array in arrays]
                return call(behind, (prim("add", start, j), *now, *values), inside)

            return rest(loop(op, token, length, state, visit)).after(effects)

        return in_blocks(op, anchor, block, run_block)


def after_the_fact(function: Lambda, effects: Collection[Node], values: dict[Node, Var]) -> Lambda:
    """`function`, once another loop has had its `effects` and has computed the keys of `values`."""

    def rule(old: Node, node: Node) -> Node | None:
        if isinstance(old, After) and isinstance(node, After) and old not in values:
            waits = [made.get(wait, wait) for wait in old.waits if wait not in effects]
            node = build.after(waits, made.get(old.value, old.value))
        made[old] = values.get(old, node)
        return made[old]

    made: dict[Node, Node] = {}
    own = tuple([effect for effect in function.effects if effect not in effects])
    return rewrite_inside(function.replace(effects=own), rule)


def in_blocks(
    op: For, anchor: Node, block: int, run: Callable[[Node, Node, Node, Nodes], Code]
) -> Code:
    """A loop over the blocks of `op`. `run` takes a token, a start, a length and the state."""
    [count] = op.body.extents

    def step(token: Node, number: Node, state: Nodes) -> Code:
        start = prim("multiply", number, const(block))
        length = prim("minimum", prim("subtract", count, start), const(block))
        return run(token, start, prim("maximum", length, ZERO), state)

    blocks = build.ceiling(count, const(block))
    return Code.of(loop(op, anchor, prim("maximum", blocks, ZERO), op.init, step, For))


def own_work(node: Node) -> int:
    if isinstance(node, Cond):
        return sum(
            own_work(n) for side in node.lambdas for n in body_of(side) if not isinstance(n, Cond)
        )
    return WORTH_STORING if is_loop(node) else 0 if isinstance(node, Result) else work(node)
