"""Distributes a serial loop: the statements that only follow its recurrence run afterwards.

    for i, s, out:  s = a * s + x[i];  out[i] = exp(s)
    ->  for block:  for j, s, t:  s = a * s + x[j];  t[j] = s
                    for j, out:   out[j] = exp(t[j])              which is then recognised

Each scalar that passes from the one loop to the other is expanded into an array of one block.
"""

from collections.abc import Callable, Iterable

from fissile.analysis.dependence.steps import Step
from fissile.ir.array import Check, For, Index, Lambda, Op, Params, Result, Stored, Var, build
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import inside, postorder
from fissile.passes.building import Code, call, loop, write
from fissile.passes.loops.recognition.lookahead import (
    WORTH_STORING,
    after_the_fact,
    in_blocks,
    own_work,
)


class Followers:
    def __init__(self, step: Step, candidates: Iterable[int]) -> None:
        """`candidates` are the positions of the state that would not keep a loop serial."""
        self._step, body = step, step.function
        self._behind = _needed_by_no_other(step, set(candidates))
        self._ahead = [at for at in range(len(step.state)) if at not in self._behind]
        own, leading = ({step.state[at].id for at in x} for x in (self._behind, self._ahead))
        first = tuple([effect for effect in body.effects if own.isdisjoint(effect.free)])
        self._lead = self._part(first, self._ahead)
        rest = self._part(tuple([x for x in body.effects if x not in first]), self._behind)
        known, held = set(inside(self._lead.roots, body.ids)), set(step.body)

        def is_passed(node: Node) -> bool:
            is_scalar = not (node.rank or isinstance(node, Op | Lambda))
            is_ready = node in known or isinstance(node, Var | Index | Result)
            is_leading = own.isdisjoint(node.free) and not leading.isdisjoint(node.free)
            return is_scalar and is_ready and is_leading and step.home(node) is body

        def operands(node: Node) -> Nodes:
            return () if node in first or node not in held or is_passed(node) else node.operands

        reached = postorder(rest.roots, operands)
        done = {node for node in reached if node in first or isinstance(node, Check)} & known
        self._values = [node for node in reached if node not in done and is_passed(node)]
        holes = tuple([build.var(value.dtype) for value in self._values])
        whole = rest.replace(params=body.params)
        rest = after_the_fact(whole, done, dict(zip(self._values, holes)))
        self._rest = rest.replace(params=self._params(self._behind) + holes)
        work = sum(own_work(x) for x in reached if x not in known and x in held)
        self.is_useful = (
            bool(self._behind and self._ahead)
            and leading.isdisjoint(self._rest.free)
            and work >= WORTH_STORING
        )

    def _params(self, positions: list[int]) -> Params:
        return self._step.function.params[:1] + tuple([self._step.state[at] for at in positions])

    def _part(self, effects: Nodes, positions: list[int]) -> Lambda:
        body = self._step.function
        results = tuple([body.results[at] for at in positions])
        return Lambda(body.token, self._params(positions), effects, results)

    def code(
        self, op: For, block: int, in_turn: Callable[[For], Code], spread: Callable[[For], Code]
    ) -> Code:
        """`in_turn` takes the loop of the recurrence, and `spread` that of its followers."""
        count = len(self._ahead)
        lead = self._lead.replace(results=self._lead.results + tuple(self._values))

        def run_block(token: Node, start: Node, length: Node, state: Nodes) -> Code:
            def first(anchor: Node, j: Node, now: Nodes) -> Code:
                effects, new = call(lead, (prim("add", start, j), *now[:count]), anchor)
                kept = [write(anchor, t, (j,), x) for t, x in zip(now[count:], new[count:])]
                return Code(effects, (*new[:count], *kept))

            blanks = [build.zeros(token, (length,), value.dtype) for value in self._values]
            init = (*[state[at] for at in self._ahead], *blanks)
            effects, led = in_turn(loop(op, token, length, init, first))

            def second(anchor: Node, j: Node, now: Nodes) -> Code:
                values = [Index(Stored(array), (j,)) for array in led[count:]]
                return call(self._rest, (prim("add", start, j), *now, *values), anchor)

            init = tuple([state[at] for at in self._behind])
            later = spread(loop(op, build.anchor(token, *effects), length, init, second))
            results = dict(zip(self._ahead, led)) | dict(zip(self._behind, later.results))
            return Code(effects + later.effects, tuple([results[at] for at in sorted(results)]))

        return in_blocks(op, op.anchor, block, run_block)


def _needed_by_no_other(step: Step, positions: set[int]) -> list[int]:
    while True:
        others = [new for at, new in enumerate(step.function.results) if at not in positions]
        needed = {at for at in positions if any(step.state[at].id in new.free for new in others)}
        if not needed:
            return sorted(positions)
        positions -= needed
