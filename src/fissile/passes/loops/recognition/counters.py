"""Takes a counter out of a loop's state, by computing its value at each step beforehand.

k += 2                      k = k0 + 2 * i                          an induction variable
if p(i): (a[k] = i; k += 1) a loop over filter(p), where k = k0 + j a compaction
k += length[i]              k = k0 + scan(length)[i - 1]            a running sum
"""

from collections.abc import Callable
from typing import TypeAlias

from fissile.analysis.dependence.invariants import guarded_read
from fissile.analysis.dependence.scalars import Recurrences, choice
from fissile.analysis.dependence.steps import Step
from fissile.analysis.operators import identity
from fissile.ir.array import (
    FALSE,
    TRUE,
    Check,
    Cond,
    Filter,
    For,
    Index,
    Lambda,
    Prim,
    Scan,
    affine,
    build,
)
from fissile.ir.array.build import ONE, ZERO, const, prim, unpinned
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import inside
from fissile.ir.types import I64
from fissile.passes.building import Code, assuming, call, loop, overwrite
from fissile.passes.loops.recognition.reductions import is_exact

#: A simpler loop, and what makes its code stand for the first one.
Simpler: TypeAlias = tuple[For, Callable[[Code], Code]]


def _without(
    op: For, known: dict[int, Callable[[Node, Node], Node]], effects: Nodes = ()
) -> Simpler:
    """`known` gives some of the state from an anchor and the number of steps that have run."""
    kept, [count] = [at for at in range(len(op.init)) if at not in known], op.body.extents

    def whole(anchor: Node, steps: Node, rest: Nodes) -> Nodes:
        values = {at: value(anchor, steps) for at, value in known.items()} | dict(zip(kept, rest))
        return tuple([values[at] for at in range(len(op.init))])

    def step(token: Node, index: Node, state: Nodes) -> Code:
        code = call(op.body, (index, *whole(token, index, state)), token)
        return Code(code.effects, tuple([code.results[at] for at in kept]))

    made = loop(op, op.anchor, count, tuple([op.init[at] for at in kept]), step)
    return made, lambda code: Code(effects + code.effects, whole(op.anchor, count, code.results))


def without_inductions(op: For, step: Step) -> Simpler | None:
    known: dict[int, Callable[[Node, Node], Node]] = {}
    for at in step.scalars:
        old, new = step.state[at], op.body.results[at]
        if old.dtype != I64 or affine.unpinned_form(new)[0].get(old) != 1:
            continue
        stride = affine.from_form(affine.difference(new, old))
        # Only arithmetic may leave the loop, since a read may be checked there.
        if stride.free <= op.free and new is prim("add", old, stride):
            known[at] = _linear(op.init[at], stride)
    is_steady = all(x.shape == op.init[at].shape for at, x in enumerate(step.state))
    return _without(op, known) if known and is_steady else None


def then_without_inductions(found: Simpler) -> Simpler:
    op, finish = found
    if (simpler := without_inductions(op, Step(op.body))) is None:
        return found
    return simpler[0], lambda code: finish(simpler[1](code))


def _linear(first: Node, stride: Node) -> Callable[[Node, Node], Node]:
    def value(anchor: Node, steps: Node) -> Node:
        found = prim("add", first, prim("multiply", stride, steps))
        return found if steps.free <= found.free else build.after((anchor,), found)

    return value


def _share(op: For, position: int, seed: Node, effects: Nodes) -> Lambda:
    """What a step makes of `seed`, as an element function. It must need no other state."""
    token, at = build.token(), build.index_vars(op.body.extents)
    state = [seed if k == position else first for k, first in enumerate(op.init)]
    own = op.body.replace(effects=effects, results=(op.body.results[position],))
    return call(own, (*at, *state), token).as_function(token, at)


def _free_effects(recurrences: Recurrences) -> Nodes:
    return tuple([e for e in recurrences.step.function.effects if not recurrences.sources(e)])


def as_running_total(op: For, recurrences: Recurrences, position: int) -> Simpler | None:
    step, first = recurrences.step, op.init[position]
    total = recurrences.accumulation(position)
    if total is None or not is_exact(total, first) or _is_guarded(recurrences, position):
        return None
    if recurrences.sources(step.function.results[position]) != 1 << position:
        return None
    neutral, pair = const(identity(total.op, first.dtype), first.dtype), overwrite(first).params
    element = _share(op, position, neutral, _free_effects(recurrences))
    combine = build.function(pair, [prim(total.op, *pair)])
    scan = Scan(op.anchor, (), (neutral,), element, combine, 0, False).mark(op.line)

    def total_before(at: Nodes) -> Nodes:
        earlier = guarded_read(scan.results[0], (prim("subtract", at[0], ONE),))
        return (prim(total.op, first, prim("select", prim("less", ZERO, at[0]), earlier, neutral)),)

    [totals] = build.generate(
        op.anchor, (prim("add", *op.body.extents, ONE),), total_before
    ).results
    value = lambda anchor, steps: build.pinned_read(anchor, totals, (steps,))
    return _without(op, {position: value}, Code.of(scan).effects)


def _is_guarded(recurrences: Recurrences, position: int) -> bool:
    """Whether a check is bound up with the state, so that a step's share cannot run without."""
    step = recurrences.step
    checks = [n for n in step.body if isinstance(n, Check) and not recurrences.sources(n)]
    free = set(inside(_free_effects(recurrences), step.function.ids))
    return not free.issuperset(checks) and step.has_loops


def as_compaction(op: For, recurrences: Recurrences, position: int) -> Simpler | None:
    """A loop over just the steps that change anything, if each of those adds 1 to a counter."""
    step, conditions = recurrences.step, dict[Node, Node]()
    olds, news = tuple(step.state), op.body.results
    while all(choices := [choice(new) for new in news]):
        tests, thens, otherwises = zip(*filter(None, choices))
        is_kept = tuple(map(unpinned, otherwises)) == olds
        if len(set(tests)) > 1 or recurrences.sources(tests[0]):
            break
        if not is_kept and tuple(map(unpinned, thens)) != olds:
            break
        conditions[tests[0]], news = (TRUE, thens) if is_kept else (FALSE, otherwises)
    counter = olds[position]
    if not conditions or counter.dtype != I64 or news[position] is not prim("add", counter, ONE):
        return None
    effects, (last, taken) = _free_effects(recurrences), [*conditions.items()][-1]

    def runs_later(check: Node) -> bool:
        return any(
            isinstance(around, Cond)
            and around.condition is last
            and (side is around.then) == (taken is TRUE)
            for around, side in step.around(step.home(check))
        )

    covered = set(inside(effects, step.function.ids))
    if not all(runs_later(n) or n in covered for n in step.body if isinstance(n, Check)):
        return None
    share = _share(op, position, ZERO, effects)
    element = share.replace(results=(_is_one(share.results[0]), *share.params))
    before, [kept] = Code.of(Filter(op.anchor, element).mark(op.line))
    body = assuming(op.body, conditions)
    visit = lambda token, j, state: call(body, (Index(kept, (j,)), *state), token)
    return loop(op, op.anchor, kept.shape[0], op.init, visit), lambda code: code.after(before)


def _is_one(share: Node) -> Node:
    match share:
        case Prim("select", _, (condition, then, otherwise)):
            return prim("select", condition, _is_one(then), _is_one(otherwise))
    return prim("equal", share, ONE)
