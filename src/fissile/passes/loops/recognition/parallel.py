"""A loop whose steps write anything at all, but nothing of each other's, as a `ParallelFor`.

Four rewrites make more loops so:

    a scalar          s += f(i)               ->  t[i] = f(i);  s += fold(t)
    an array of sums  h[g(i)] += f(i)         ->  each chunk of steps sums into an array of its own
    scratch space     t[j] = g(i, j); use(t)  ->  each step makes a `t` of its own
    one odd step      d[i] = f(d[i], d[k])    ->  the steps before k;  step k;  the steps after k
"""

from collections.abc import Callable, Mapping
from functools import partial, reduce

from fissile.analysis.dependence.steps import Step
from fissile.analysis.operators import identity
from fissile.ir.array import TRUE, Fold, For, Index, IndexVar, Lambda, ParallelFor, Permute, build
from fissile.ir.array.build import ONE, ZERO, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.passes.building import Code, call, loop, overwrite, write
from fissile.passes.loops.recognition.collectives import Inner, is_cheap
from fissile.passes.loops.recognition.reductions import Reductions

#: A chunk takes at least this many steps of its innermost loops for each item of its own arrays.
_STEPS_FOR_EACH_ITEM = 4
#: A guess for the length of an inner loop that is not known before the outer one starts.
_SOME_STEPS = 16


def in_parallel(op: For, reductions: Reductions, inner: Inner) -> Code:
    """`op`, whose steps are known to be independent. `reductions` are those of its own body."""
    step, [count], size = reductions.step, op.body.extents, len(op.init)

    def shares(token: Node, at: Nodes) -> Code:
        code = reductions.run_step(at, op.init, token)
        return Code(code.effects, code.results[size:])

    if not step.arrays and step.scalars:
        return reductions.fold(op, op.anchor, _recognised(shares, inner))
    is_stored = bool(step.scalars) and not (is_cheap(step) and _reads_only_old_items(step))
    fields = shares(build.token(), build.index_vars([count])).results if is_stored else ()
    blanks = [build.zeros(op.anchor, (count,), x.dtype) for x in fields]

    def body(token: Node, index: Node, arrays: Nodes) -> Code:
        given = dict(zip(step.arrays, arrays))
        state = [given.get(at, first) for at, first in enumerate(op.init)]
        effects, results = reductions.run_step((index,), state, token)
        kept = zip(arrays[len(given) :], results[size:])
        stores = [write(token, array, (index,), share) for array, share in kept]
        return Code(effects, (*[results[at] for at in given], *stores))

    init = (*[op.init[at] for at in step.arrays], *blanks)
    made = loop(op, op.anchor, count, init, body, ParallelFor)
    effects, arrays = Code.of(made.replace(body=inner(made.body)))
    stored = arrays[len(step.arrays) :]
    read = lambda _, at: Code((), tuple([Index(array, at) for array in stored]))
    totals = reductions.fold(op, op.anchor, read if is_stored else shares)
    results = dict(enumerate(totals.results)) | dict(zip(step.arrays, arrays))
    order = effects + totals.effects if is_stored else totals.effects + effects
    return Code(order, tuple(results.values()))


def _recognised(
    element: Callable[[Node, Nodes], Code], inner: Inner
) -> Callable[[Node, tuple[IndexVar, ...]], Code]:
    def recognised(token: Node, at: tuple[IndexVar, ...]) -> Code:
        function = inner(element(token, at).as_function(token, at))
        return Code(function.effects, function.results)

    return recognised


def _reads_only_old_items(step: Step) -> bool:
    return all(
        access.is_write or access.node.operands[0] is step.state[position]
        for position in step.arrays
        for access in step.accesses(position)
    )


def part_of(op: For, anchor: Node, start: Node, count: Node, init: Nodes) -> For:
    """The `count` steps of `op` from `start` on, which must all exist."""
    body = lambda token, i, state: call(op.body, (prim("add", start, i), *state), token)
    return loop(op, anchor, count, init, body)


def around(op: For, pivot: Node, run: Callable[[For], Code]) -> Code:
    """`op` in three parts, each of which `run` takes. One loop holds them, to share the code."""
    [count] = op.body.extents
    cuts = [prim("maximum", index, ZERO) for index in (pivot, prim("add", pivot, ONE))]
    edges = ZERO, *[prim("minimum", index, count) for index in cuts], count

    def part(token: Node, number: Node, state: Nodes) -> Code:
        def edge(first: int) -> Node:
            later = prim("select", prim("equal", number, ONE), *edges[first + 1 : first + 3])
            return prim("select", prim("equal", number, ZERO), edges[first], later)

        length = prim("maximum", prim("subtract", edge(1), edge(0)), ZERO)
        return run(part_of(op, token, edge(0), length, state))

    return Code.of(loop(op, op.anchor, const(3), op.init, part, For))


def chunk_count(op: For, step: Step, sums: Mapping[int, str], most: int) -> Node:
    """It follows from sizes alone, so the bits of a sum do not depend on the threads."""

    def repeats(home: Lambda) -> Node:
        extents = [extent for _, function in step.around(home) for extent in function.extents]
        return build.size(step.invariants.hoisted(x) or const(_SOME_STEPS) for x in extents)

    add, [count] = partial(prim, "add"), op.body.extents
    writes = reduce(add, [repeats(x.home) for at in sums for x in step.accesses(at) if x.is_write])
    items = reduce(add, [build.size(op.init[at].shape) for at in sums] + [ONE])
    worth = build.size((count, writes)), build.size((items, const(_STEPS_FOR_EACH_ITEM)))
    return prim("minimum", prim("minimum", prim("floor_divide", *worth), count), const(most))


def in_chunks(op: For, sums: Mapping[int, str], chunks: Node, run: Callable[[For], Code]) -> Code:
    """`op` as a loop over `chunks`, which `run` takes. `sums` has the operator of each array."""
    [count], chunks = op.body.extents, prim("maximum", chunks, ONE)
    length = build.ceiling(count, chunks)

    def neutral(anchor: Node, at: int, *leading: Node) -> Node:
        array = op.init[at]
        item = const(identity(sums[at], array.dtype), array.dtype)
        return build.filled(anchor, (*leading, *array.shape), item)

    def chunk(token: Node, number: Node, state: Nodes) -> Code:
        start = prim("multiply", number, length)
        steps = prim("maximum", prim("minimum", length, prim("subtract", count, start)), ZERO)
        own = [neutral(token, at) if at in sums else x for at, x in enumerate(state)]
        effects, last = Code.of(part_of(op, token, start, steps, tuple(own)))
        kept = [
            _as_row(token, x, number, last[at]) if at in sums else last[at]
            for at, x in enumerate(state)
        ]
        return Code(effects, tuple(kept))

    init = [neutral(op.anchor, at, chunks) if at in sums else x for at, x in enumerate(op.init)]
    effects, last = run(loop(op, op.anchor, chunks, tuple(init), chunk))
    joined = [_joined(op, at, sums[at], x) if at in sums else x for at, x in enumerate(last)]
    return Code(effects, tuple(joined))


def _as_row(anchor: Node, rows: Node, number: Node, row: Node) -> Node:
    at = build.index_vars(row.shape)
    element = build.function(at, (TRUE, number, *at, Index(row, at)))
    return Permute(anchor, (rows,), element, overwrite(row), "none").results[0]


def _joined(op: For, position: int, operator: str, rows: Node) -> Node:
    array = op.init[position]

    def item(at: Nodes) -> Nodes:
        chunk, pair = build.index_vars(rows.shape[:1]), overwrite(array).params
        element = build.function(chunk, [Index(rows, (*chunk, *at))])
        neutral = const(identity(operator, array.dtype), array.dtype)
        combine = build.function(pair, [prim(operator, *pair)])
        total = Fold(build.anchor(op.anchor, *at), (), (neutral,), element, combine, True)
        return (prim(operator, Index(array, at), total.results[0]),)

    return build.generate(op.anchor, array.shape, item).mark(op.line).results[0]


def with_own_scratch(op: For, anchor: Node, position: int, run: Callable[[For], Code]) -> Code:
    """`op`, with a new array for each step in place of the one at `position`.

    What that holds at the end comes from the last step, run again. Mostly nothing needs it.
    """
    array, [count] = op.init[position], op.body.extents

    def step(token: Node, index: Node, state: Nodes) -> Code:
        blank = build.zeros(token, array.shape, array.dtype)
        effects, new = call(op.body, (index, *state[:position], blank, *state[position:]), token)
        return Code(effects, new[:position] + new[position + 1 :])

    def again(token: Node) -> Nodes:
        only = op.body.replace(effects=(), results=op.body.results[position : position + 1])
        index, inside = build.pin(token, prim("subtract", count, ONE)), build.anchor(anchor, token)
        return call(only, (index, *op.init), inside).results

    others = op.init[:position] + op.init[position + 1 :]
    effects, results = run(loop(op, anchor, count, others, step))
    last = build.branch(prim("less", ZERO, count), again, lambda _: [array])
    return Code(effects, results[:position] + last + results[position:])
