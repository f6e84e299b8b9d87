"""Joins independent loops that read the same data in the same order, so that it is read once.

a = fold(n, i -> x[i]);  b = fold(n, i -> x[i] * x[i])
->  a, b = fold(n, i -> (x[i], x[i] * x[i]))
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

from fissile.analysis.accesses import producer_of
from fissile.analysis.loop_nests import nests_of
from fissile.analysis.operators import operators
from fissile.ir.array import (
    TRUE,
    After,
    Check,
    Filter,
    Fold,
    Generate,
    Index,
    Lambda,
    Op,
    Params,
    Program,
    Result,
    build,
)
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, instantiate, nodes_of, postorder, redirect_program

#: More results than this in one loop would not fit the registers, or the prefetcher's streams.
_MOST_RESULTS = 16

Sibling: TypeAlias = Generate | Fold | Filter


def join_reductions(program: Program) -> Program:
    """Joins folds, and arrays that hold a loop or are results: none of those is computed twice."""
    return _join(program, final=False)


def join_siblings(program: Program) -> Program:
    """Joins all stored arrays too, also where one reads the other item by item."""
    return _join(program, final=True)


def _join(program: Program, final: bool) -> Program:
    while True:  # joined arrays bring their folds together
        targets: dict[Node, Node] = {}
        groups = list(_groups(program, final))
        # Filters have levels of their own, so to join others with them could make a cycle.
        groups = [group for group in groups if isinstance(group[0], Filter)] or groups
        outer = [group for group in groups if isinstance(group[0], Generate)]
        nested = {node for group in outer for op in group for node in body_of(op.element)}
        for group in groups:
            if group[0] not in nested:
                targets.update(_JOINS[type(group[0])](group))
        if not targets:
            return program
        program = redirect_program(program, targets)


def _reads_in_step(read: Node, element: Lambda) -> bool:
    """Whether `read` is the item of a `Generate` of the same shape at `element`'s own indices."""
    producer = producer_of(read)
    return (
        producer is not None
        and read.operands[1:] == element.params
        and producer.element.extents == element.extents
    )


def _groups(program: Program, final: bool) -> Iterator[list[Sibling]]:
    order = nodes_of(program)
    if sum(isinstance(node, Sibling) for node in order) < 2:
        return
    nests = nests_of(program)
    effects = set(program.effects).union(*[n.effects for n in order if isinstance(n, Lambda)])
    effects.update(
        w for n in order if isinstance(n, After) for w in n.waits if isinstance(w, Op | Check)
    )
    whole = set(program.results).union(*[n.results for n in order if isinstance(n, Lambda)])
    results = {node.op for node in whole if isinstance(node, Result)}
    in_step = {
        read
        for op in order
        if final and isinstance(op, Generate)
        for read in body_of(op.element)
        if _reads_in_step(read, op.element)
    }
    # Operations on one level cannot depend on each other, except through reads in step.
    levels: dict[Node, int] = {}
    filter_levels: dict[Node, int] = {}
    checks_passed: dict[Hashable, int] = defaultdict(int)
    alike: dict[Hashable, list[Sibling]] = defaultdict(list)
    indices: dict[Nodes, Params] = {}
    for node in order:
        level = max([levels[operand] for operand in node.operands], default=0)
        levels[node] = level + isinstance(node, Op) - (node in in_step)
        filtered = max([filter_levels[operand] for operand in node.operands], default=0)
        filter_levels[node] = filtered + isinstance(node, Filter)
        if node in effects:
            checks_passed[nests.of(node)] += 1
        if isinstance(node, Fold | Filter) or (
            isinstance(node, Generate) and (final or node in results or _holds_fold(node))
        ):
            nest = nests.of(node)
            kind, level = _kind(node, indices), filtered if isinstance(node, Filter) else level
            alike[kind, node.element.extents, level, nest, checks_passed[nest]].append(node)
    for ops in alike.values():
        if len(ops) > 1:
            yield from _sharing(ops)


def _kind(op: Sibling, indices: dict[Nodes, Params]) -> Hashable:
    """What siblings must share. For filters that is their condition, on one set of `indices`."""
    if isinstance(op, Filter):
        return condition_of(op, indices)
    return op.commutative if isinstance(op, Fold) else None


def condition_of(op: Filter, indices: dict[Nodes, Params]) -> Hashable:
    """Equal for filters that keep the same positions. `indices` has one index for each extent."""
    at = indices.setdefault(op.element.extents, build.index_vars(op.element.extents))
    return at, instantiate(op.element, at, TRUE)[1][0]


def _holds_fold(op: Generate) -> bool:
    return any(isinstance(node, Fold) for node in body_of(op.element))


def _pattern(array: Node, at: Nodes, element: Lambda) -> Hashable:
    axes = tuple(tuple(k for k, p in enumerate(element.params) if p.id in i.free) for i in at)
    return array.op if isinstance(array, Result) else array, axes


def _sharing(ops: list[Sibling]) -> Iterator[list[Sibling]]:
    """Splits `ops` into groups that are connected by reading one array along the same axes."""
    group_of: dict[Hashable, int] = {}
    leaders = list(range(len(ops)))

    def leader(k: int) -> int:
        while leaders[k] != k:
            leaders[k] = k = leaders[leaders[k]]
        return k

    for k, op in enumerate(ops):
        reads = [node for node in body_of(op.element) if isinstance(node, Index)]
        patterns = [_pattern(read.array, read.indices, op.element) for read in reads]
        for pattern in (*patterns, _pattern(op, op.element.params, op.element)):
            leaders[leader(k)] = leader(group_of.setdefault(pattern, k))
    groups: dict[int, list[list[Sibling]]] = defaultdict(lambda: [[]])
    for k, op in enumerate(ops):  # in order, so that a part reads only from earlier parts
        parts = groups[leader(k)]
        if sum(len(member.outputs) for member in (*parts[-1], op)) > _MOST_RESULTS:
            parts.append([])
        parts[-1].append(op)
    yield from (part for parts in groups.values() for part in parts if len(part) > 1)


def _shared_element(ops: Sequence[Sibling]) -> tuple[Node, Lambda]:
    """The anchor of `ops`, and one function that gives the elements of all."""
    token, indices = build.token(), build.index_vars(ops[0].element.extents)
    effects: Nodes = ()
    results: Nodes = ()
    in_step: dict[Node, Node] = {}
    for op in ops:
        more_effects, more_results = instantiate(op.element, indices, token)
        effects, results = effects + more_effects, results + more_results
        if isinstance(op, Generate):
            in_step.update({Index(a, indices): value for a, value in zip(op.results, more_results)})
    element = Lambda(token, indices, build.live_effects(effects), results)
    if any(node in in_step for node in body_of(element)):
        element = _redirected_inside(element, in_step)
    return build.anchor(*[op.anchor for op in ops]), element


def _redirected_inside(element: Lambda, targets: dict[Node, Node]) -> Lambda:
    done: dict[Node, Node] = {}
    inside = set(body_of(element))

    def operands(node: Node) -> Nodes:
        return (targets[node],) if node in targets else node.operands if node in inside else ()

    for node in postorder(element.operands, operands):
        if node in targets:
            done[node] = done[targets[node]]
        else:
            done[node] = build.remake(node, done.__getitem__) if node in inside else node
    made = build.remake(element, done.__getitem__)
    assert isinstance(made, Lambda)
    return made


def _join_generates(ops: list[Generate]) -> dict[Node, Node]:
    joined = Generate(*_shared_element(ops)).mark(ops[0].line)
    return dict(zip([result for op in ops for result in op.results], joined.results))


def _join_filters(ops: list[Filter]) -> dict[Node, Node]:
    anchor, element = _shared_element(ops)
    values, fields = iter(element.results), []
    for op in ops:
        fields += [next(values) for _ in op.element.results][1:]
    results = (element.results[0], *fields)
    joined = Filter(anchor, Lambda(element.token, element.params, element.effects, results)).mark(
        ops[0].line
    )
    return dict(zip([result for op in ops for result in op.results], joined.results))


def _join_folds(ops: list[Fold]) -> dict[Node, Node]:
    anchor, element = _shared_element(ops)
    joined, positions = join_folds(anchor, element, ops)
    old = [result for op in ops for result in op.results]
    return {result: Result(joined, position) for result, position in zip(old, positions)}


def join_folds(anchor: Node, element: Lambda, ops: Sequence[Fold]) -> tuple[Fold, list[int]]:
    """One fold of `element`, which gives the elements of all `ops` in turn.

    Also gives where each of their results is. A fold that repeats another is left out.
    """
    token = build.token()
    left: Params = ()
    right: Params = ()
    effects = results = neutral = items = tuple[Node, ...]()
    positions: list[int] = []
    known: dict[Hashable, int] = {}
    values = iter(element.results)
    for op in ops:
        own = tuple(next(values) for _ in op.outputs)
        key = own, op.neutral, op if None in operators(op.combine) else tuple(operators(op.combine))
        if key not in known:
            known[key] = len(items)
            a, b = (tuple(build.var(value.dtype) for value in own) for _ in range(2))
            more_effects, more_results = instantiate(op.combine, a + b, token)
            left += a
            right += b
            effects += more_effects
            results += more_results
            neutral += op.neutral
            items += own
        positions += range(known[key], known[key] + len(own))
    element = Lambda(element.token, element.params, element.effects, items)
    combine = Lambda(token, left + right, effects, results)
    products = min(op.products for op in ops)
    joined = Fold(anchor, (), neutral, element, combine, ops[0].commutative, products)
    return joined.mark(ops[0].line), positions


_JOINS: dict[type, Callable[[Any], dict[Node, Node]]] = {
    Generate: _join_generates,
    Fold: _join_folds,
    Filter: _join_filters,
}
