"""The way back through branches and loops."""

from functools import partial

from fissile.analysis.versions import state_of
from fissile.ir.array import (
    After,
    Cond,
    For,
    IndexVar,
    Lambda,
    Prim,
    Result,
    Var,
    While,
    build,
)
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import I64
from fissile.transforms.activity import closure
from fissile.transforms.building import (
    array,
    calls_host,
    lambda_like,
    only_if,
    transplant,
    variable,
    zeros,
)
from fissile.transforms.reverse.checkpoints import Steps
from fissile.transforms.reverse.elements import hand_over
from fissile.transforms.reverse.lifting import guarded, lift
from fissile.transforms.reverse.residuals import residuals
from fissile.transforms.reverse.sequences import Backward
from fissile.transforms.reverse.sweep import Irregular, Sweep
from fissile.transforms.reverse.updates import is_patched
from fissile.transforms.shapes import is_read, resolved, steady_extents
from fissile.transforms.tags import superseding


def branch(sweep: Sweep, op: Cond) -> None:
    """The same branch is taken again, and gives the cotangents of all that either side reads."""
    seeds, activity = sweep.seeds(op), sweep.activity
    # As variables, so that what depends on them is told from what the way forward can compute.
    stand_ins = {k: variable(seed) for k, seed in seeds.items()}
    values = {stand_ins[k].id: seed for k, seed in seeds.items()}
    sides = [
        Sweep(sweep.shared, activity.level(f.token), f.token, sweep, "branch") for f in op.lambdas
    ]
    for side, function in zip(sides, op.lambdas):
        for k, var in stand_ins.items():
            side.add(function.results[k], var)
        side.run()
    nodes = list(dict.fromkeys(node for side in sides for node in side.adjoints))
    shared = [node for node in nodes if node.rank and not sweep.is_local(node)]
    for side, condition in zip(sides, (op.condition, prim("invert", op.condition))):
        for node in [node for node in shared if node in side.adjoints]:
            for part in side.adjoints.pop(node).as_parts(node):
                part = guarded(part, side.anchor, condition)
                sweep.contribute(node, part.with_loops(part.loops, values))
    own = [node for node in nodes if node not in shared]
    totals = [tuple([side.lend(node) for node in own]) for side in sides]
    lent = {node: sweep.lend(node) for node in own if node in sides[0].accumulators}
    targets = _kept_by_branch(sweep, op, [(*side.effects, *t) for side, t in zip(sides, totals)])
    functions = []
    for side, results in zip(sides, totals):
        token = build.token()
        accumulators = {var.id: lent[node] for node, var in side.accumulators.items()}
        bound = values | accumulators | {min(side.anchor.free): token}
        roots = transplant((*side.effects, *results), bound, targets)
        effects = len(side.effects)
        functions.append(Lambda(token, (), build.live_effects(roots[:effects]), roots[effects:]))
    made = Cond(build.anchor(sweep.anchor, op.anchor), op.condition, *functions).mark(op.line)
    if any(function.effects for function in functions):
        sweep.effects.append(made)
    for node, result in zip(own, made.results, strict=True):
        sweep.add(node, result)


def _kept_by_branch(sweep: Sweep, op: Cond, roots: list[Nodes]) -> dict[Node, Node]:
    """Lets the way forward give what each side has read from arrays that are then overwritten."""
    outside = op.free | sweep.anchor.free
    kept = [
        residuals(own, op, side, frozenset(side.ids), outside, sweep.shared, sweep.shared.extents)
        for side, own in zip(op.lambdas, roots)
    ]
    everything = [*kept[0], *kept[1]]
    if not everything:
        return {}

    def absent(node: Node, side: Lambda, other: Lambda) -> Node:
        shape = tuple([resolved(extent, sweep.shared.extents) for extent in node.shape])
        if all(extent.free.isdisjoint(other.ids) for extent in shape):
            return zeros(side.token, node, shape)
        return build.blank(node.dtype, node.rank)

    then, otherwise = (
        lambda_like(
            side, (*side.results, *[n if n in own else absent(n, side, other) for n in everything])
        )
        for side, other, own in zip(op.lambdas, op.lambdas[::-1], kept)
    )
    made = op.replace(then=then, otherwise=otherwise)
    given = iter(made.results[len(op.outputs) :] if calls_host(op) else superseding(op, made))
    targets: dict[Node, Node] = {}
    for side, own in zip(op.lambdas, kept):
        for node, value in zip(own, given):
            read = lambda at, v=value, token=side.token: build.pinned_read(token, v, at)
            targets[node] = (
                array(side.token, value.shape, read) if node.rank else build.pin(side.token, value)
            )
    return targets


def loop(sweep: Sweep, op: For | While) -> None:
    seeds = sweep.seeds(op)
    if isinstance(op, For) and _as_sums(sweep, op, seeds):
        return
    shared, body = sweep.shared, op.body
    state = state_of(op)
    index = body.params[0] if isinstance(op, For) else build.index_vars((_count(op),))[0]
    assert isinstance(index, IndexVar)
    steady = steady_extents(op)
    for var, result in zip(state, op.results):
        pairs = zip(var.shape, result.shape)
        shared.extents.update({last: steady[own] for own, last in pairs if own in steady})
    updated = {var for k, var in enumerate(state) if is_patched(op, k)}
    shared.updated |= updated

    inner = Sweep(shared, sweep.activity.level(body.token), body.token, sweep)
    cotangents = {}
    for k in sweep.activity.positions(op):
        extents = tuple(
            [steady.get(own, given) for own, given in zip(state[k].shape, state[k].operands)]
        )
        cotangents[k] = Var(build.fresh_id(), state[k].dtype, extents)
        inner.add(body.results[k], cotangents[k])
    inner.run()
    ids, known = frozenset([*body.ids, index.id]), shared.extents | steady
    backward = Backward(inner, index, ids, known)
    for k, var in cotangents.items():
        last = seeds.get(k) or zeros(sweep.anchor, op.results[k])
        shape = tuple([resolved(extent, known) for extent in body.results[k].shape])
        if is_read(op, state[k]) or any(extent.free & ids for extent in shape):
            new = inner.take(state[k]) or zeros(body.token, state[k])
            backward.carry(var, last, new, partial(sweep.add, op.init[k]))
        else:  # only the last step's value counts; or the first value, if there is no step
            backward.carry(var, last, zeros(body.token, last, shape))
            sweep.add(op.init[k], _unless_run(sweep.anchor, index.extent, last, op.init[k]))
    outside = op.free | sweep.anchor.free | index.extent.free
    kept = residuals(backward.roots, op, body, ids, outside, shared, known)
    shared.updated -= updated
    Steps(sweep, op, index, steady, known, kept).reverse(backward)


def _unless_run(anchor: Node, steps: Node, seed: Node, first: Node) -> Node:
    return only_if(
        prim("less", ZERO, steps), lambda token: zeros(build.anchor(anchor, token), first), seed
    )


def _count(op: While) -> Node:
    """The number of steps of `op`."""
    counter = build.var(I64)
    test = lambda_like(op.test, op.test.results, params=(*op.test.params, counter))
    results = (*op.body.results, prim("add", counter, ONE))
    body = lambda_like(op.body, results, params=(*op.body.params, counter))
    counted = op.replace(init=(*op.init, ZERO), test=test, body=body)
    return prim(
        "maximum", counted.results[-1] if calls_host(op) else superseding(op, counted)[0], ZERO
    )


def _as_sums(sweep: Sweep, op: For, seeds: dict[int, Node]) -> bool:
    """If the active state is only added to, every step gets the same seeds, and none need wait.

    for i, s = a: s + f(x[i])   ->  da = ds;  for all i at once: dx[i] += f'(x[i]) * ds
    """
    body, active = op.body, sweep.activity.positions(op)
    index, *state = body.params
    assert isinstance(index, IndexVar)
    if not all(_is_sum(sweep, op, k) for k in active):
        return False
    inner = Sweep(sweep.shared, sweep.activity.level(index), sweep.anchor, sweep, "parallel")
    try:
        for k, seed in seeds.items():
            inner.add(body.results[k], seed)
        inner.run()
        for var in state:
            inner.adjoints.pop(var, None)
        parts = [part for node, each in inner.adjoints.items() for part in each.as_parts(node)]
        used = [*inner.effects, *[n for p in parts for n in (*p.loops, *p.target, p.value)]]
        if any(var.id in node.free for node in used for var in state):
            return False
        lift(inner, body.token, [index], 0, 1)
    except Irregular:
        return False
    hand_over(inner, sweep)
    for k, seed in seeds.items():
        sweep.add(op.init[k], seed)
    return True


def _is_sum(sweep: Sweep, op: For, position: int) -> bool:
    """Whether each step adds something to the scalar at `position`, which no state affects."""
    activity, inside = sweep.activity, frozenset(op.body.ids)
    state = set(op.body.params[1:])

    def varies(node: Node) -> bool:
        within = lambda n: activity.inputs(n) if n.free & inside and n not in state else ()
        return not state.isdisjoint(closure([node], within))

    pending = [(op.body.results[position], op.body.params[1 + position])]
    seen = set(pending)
    while pending:
        node, var = pending.pop()
        more: list[tuple[Node, Node]]
        match node:
            case _ if node.rank:
                return False
            case _ if node is var:
                more = []
            case After(_, value):
                more = [(value, var)]
            case Prim("add" | "subtract", _, (left, right)) if not varies(right):
                more = [(left, var)]
            case Prim("add", _, (left, right)) if not varies(left):
                more = [(right, var)]
            case Prim("select", _, (_, *sides)):
                more = [(side, var) for side in sides]
            case Result(Cond() as choice, k):
                more = [(side.results[k], var) for side in choice.lambdas]
            case Result(For() as nested, k):
                state.update(nested.body.params[1:])
                inside |= frozenset(nested.body.ids)
                more = [(nested.init[k], var), (nested.body.results[k], nested.body.params[1 + k])]
            case _:
                return False
        pending += [pair for pair in more if pair not in seen]  # type: ignore[misc]
        seen.update(more)  # type: ignore[arg-type]
    return True
