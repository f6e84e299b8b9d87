"""Fuses the consumers of a filter into it, so that the items kept are never stored.

a = filter(n, i -> (p[i], x[i]))
fold(len(a), k -> a[k])            ->   fold(n, i -> x[i] if p[i] else neutral)
len(a)                             ->   fold(n, i -> 1 if p[i] else 0)
generate(len(a), k -> 2 * a[k])    ->   filter(n, i -> (p[i], 2 * x[i]))
y[p] = 2 * a                       ->   generate(n, i -> 2 * x[i] if p[i] else y[i])
"""

from collections import defaultdict

from fissile.analysis.accesses import source_of
from fissile.analysis.cost import work
from fissile.analysis.dependence.scalars import is_overwrite
from fissile.analysis.loop_nests import nests_of, own_loops
from fissile.ir.array import (
    FALSE,
    TRUE,
    Check,
    Extent,
    Filter,
    Fold,
    Generate,
    Index,
    Lambda,
    Op,
    Params,
    Permute,
    Prim,
    Program,
    Reshape,
    Result,
    build,
)
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import (
    apply_if,
    body_of,
    instantiate,
    nodes_of,
    postorder,
    redirect_program,
    rewrite_inside,
)
from fissile.ir.types import I64
from fissile.passes.fusion.horizontal import condition_of, join_reductions

#: A consumer's work is done for the dropped items too, so only this much of it moves.
_MOST_WORK = 32

Consumer = Generate | Fold | Permute


def drop_count_checks(program: Program) -> Program:
    """Filters with one condition keep as many items, so `x[p] + y[p]` needs no check of shapes."""
    order = nodes_of(program)
    filters = [op for op in order if isinstance(op, Filter)]
    if len(filters) < 2:
        return program
    indices: dict[Nodes, Params] = {}
    conditions = {op.results[0].shape[0]: condition_of(op, indices) for op in filters}

    def is_sure(test: Node) -> bool:
        match test:
            case Prim("equal" | "broadcastable" | "stretchable", _, (a, b)):
                return a in conditions and conditions[a] == conditions.get(b)
        return False

    sure = [node for node in order if isinstance(node, Check) and is_sure(node.condition)]
    return redirect_program(program, dict.fromkeys(sure, TRUE))


def fuse_filters(program: Program) -> Program:
    while (targets := _fusions(program)) is not None:
        program = join_reductions(redirect_program(program, targets))
    return program


def _fusions(program: Program) -> dict[Node, Node] | None:
    """What replaces the last filter that can go."""
    order = nodes_of(program)
    filters = [node for node in order if isinstance(node, Filter)]
    if not filters:
        return None
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in order:
        for operand in () if isinstance(node, Result) else node.operands:
            users[source_of(operand)].append(node)
    owners = {op.element.ids[-1]: op for op in order if isinstance(op, Consumer)}
    whole, nests = set(map(source_of, program.roots)), nests_of(program)
    for op in reversed(filters):
        consumers = None if op in whole else _consumers(op, users[op], owners)
        if consumers is None or any(nests.of(each) != nests.of(op) for each in consumers):
            continue
        if (targets := _fused(op, consumers)) is not None:
            return targets
    return None


def _consumers(op: Filter, users: list[Node], owners: dict[int, Consumer]) -> list[Consumer] | None:
    """The operations that take each item of `op` in turn, if nothing else reads any."""
    found: dict[Consumer, None] = {}
    for user in users:
        if isinstance(user, Extent):
            continue
        owner = owners.get(getattr(user.operands[-1], "id", -1))
        if not isinstance(user, Index) or owner is None or user.indices != owner.element.params:
            return None
        if owner.element.extents != op.results[0].shape:
            return None
        found[owner] = None
    return list(found)


def _on_fields(op: Filter, consumer: Consumer) -> Lambda | None:
    """The element of `consumer` as a function of the fields of `op`, if it needs no position."""
    fields = tuple(build.var(result.dtype) for result in op.results)

    def field(node: Node, _: Node) -> Node | None:
        match node:
            case Index(Result(source, position)) if source is op:
                return fields[position]
        return None

    element = rewrite_inside(consumer.element, field)
    function = Lambda(element.token, fields, element.effects, element.results)
    return None if element.ids[1] in function.free else function


def _over_all(op: Filter, function: Lambda, dropped: Nodes) -> tuple[Node, Lambda]:
    """Whether an item is kept; and for each item, `function` of it, or else `dropped`."""
    token, at = build.token(), build.index_vars(op.element.extents)
    effects, (keep, *fields) = instantiate(op.element, at, token)
    return keep, Lambda(token, at, effects, apply_if(keep, function, tuple(fields), dropped))


def _fused(op: Filter, consumers: list[Consumer]) -> dict[Node, Node] | None:
    functions = [function for each in consumers if (function := _on_fields(op, each)) is not None]
    if len(functions) < len(consumers) or (len(consumers) > 1 and own_loops(op.element)):
        return None
    made: dict[Node, Node] = {}
    for consumer, function in zip(consumers, functions):
        anchor = build.anchor(op.anchor, consumer.anchor)
        blanks = tuple(build.const(0, result.dtype) for result in function.results)
        if isinstance(consumer, Generate):
            return _into_filter(op, consumer, function, blanks) if len(consumers) == 1 else None
        if isinstance(consumer, Permute) and (whole := _in_its_place(op, consumer, function)):
            made.update(zip(consumer.results, whole))
            continue
        dropped = consumer.neutral if isinstance(consumer, Fold) else (FALSE, *blanks[1:])
        element = _over_all(op, function, dropped)[1]
        made[consumer] = consumer.replace(anchor=anchor, element=element)
    made[op.results[0].shape[0]] = _count(op)
    return made


def _in_its_place(op: Filter, consumer: Permute, function: Lambda) -> Nodes | None:
    """The results of `consumer`, if it overwrites each item that is kept at its own position."""
    shape, [length] = consumer.defaults[0].shape, op.element.extents
    if consumer.collisions != "none" or not is_overwrite(consumer.combine):
        return None
    if length is not build.size(shape) or function.effects or op.element.effects:
        return None
    token, at = build.token(), build.index_vars([length])
    keep, *fields = instantiate(op.element, at, token)[1]
    place = instantiate(function, fields, token)[1][: 1 + len(shape)]
    if place != (TRUE, *build.unravel(at[0], shape)):
        return None
    anchor = build.anchor(op.anchor, consumer.anchor)
    flat = [x if x.rank == 1 else Reshape(anchor, x, (length,)) for x in consumer.defaults]
    values = function.replace(results=function.results[len(place) :])
    items = apply_if(keep, values, tuple(fields), tuple([Index(x, at) for x in flat]))
    made = Generate(anchor, Lambda(token, at, (), items)).mark(consumer.line)
    return tuple([x if len(shape) == 1 else Reshape(anchor, x, shape) for x in made.results])


def _count(op: Filter) -> Node:
    one = build.function(tuple(build.var(result.dtype) for result in op.results), [build.ONE])
    left, right = build.var(I64), build.var(I64)
    add = build.function((left, right), [build.prim("add", left, right)])
    count = Fold(
        op.anchor, (), (build.ZERO,), _over_all(op, one, (build.ZERO,))[1], add, True
    ).mark(op.line)
    return count.results[0]


def _into_filter(
    op: Filter, consumer: Generate, function: Lambda, blanks: Nodes
) -> dict[Node, Node] | None:
    count = op.results[0].shape[0]
    if own_loops(function) or sum(map(work, body_of(function))) > _MOST_WORK:
        return None
    if consumer.anchor is not op.anchor or count in postorder(function.operands):
        return None
    # Only arithmetic may move: a read may rely on a check of the count.
    if function.effects or any(
        isinstance(node, Op | Index) for node in postorder(function.results)
    ):
        return None
    keep, element = _over_all(op, function, blanks)
    made = op.replace(element=element.replace(results=(keep, *element.results)))
    return {**dict(zip(consumer.results, made.results)), count: made.results[0].shape[0]}
