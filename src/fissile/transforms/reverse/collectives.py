"""The way back through each collective operation, as far as its element function."""

from collections.abc import Callable, Sequence

from fissile.analysis.operators import operators
from fissile.ir.array import (
    TRUE,
    Filter,
    Fold,
    For,
    Generate,
    Index,
    Lambda,
    Permute,
    Reshape,
    Scan,
    Sort,
    Stored,
    build,
)
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply
from fissile.ir.types import I64, DType, part_type
from fissile.transforms import ties
from fissile.transforms.activity import fields_of
from fissile.transforms.building import (
    array,
    items_of,
    lambda_like,
    only_if,
    operator,
    plus,
    variable,
    written,
    zero,
    zeros,
)
from fissile.transforms.reverse.accumulators import Contribution
from fissile.transforms.reverse.elements import through
from fissile.transforms.reverse.sweep import Sweep
from fissile.transforms.reverse.updates import is_partial
from fissile.transforms.tags import distinct

Collective = Generate | Fold | Scan | Filter | Permute


def _to_items(sweep: Sweep, op: Collective, seeds: dict[int, Node]) -> None:
    """Each seed is an array over the element function's indices, or a scalar in their terms."""
    at = op.element.params
    pairs = [(fields_of(op)[k], build.index(seed, at)) for k, seed in seeds.items()]
    if pairs := [(item, seed) for item, seed in pairs if item in sweep.activity]:
        through(sweep, op.element, pairs)


def generate(sweep: Sweep, op: Generate) -> None:
    _to_items(sweep, op, sweep.seeds(op))


def _running(
    anchor: Node,
    shape: Nodes,
    item: Callable[[Nodes], Sequence[Node]],
    combine: Lambda,
    axis: int,
    reverse: bool,
) -> Nodes:
    at = build.index_vars(shape)
    return Scan(anchor, (), (), build.function(at, item(at)), combine, axis, reverse).results


def _shifted(whole: Node, at: Nodes, axis: int, step: int, otherwise: Node) -> Node:
    """The item of `whole` that is one `step` along `axis` from `at`, if there is one."""
    position = prim("add", at[axis], build.const(step))
    test = (
        prim("less", position, whole.shape[axis])
        if step > 0
        else prim("less_equal", ZERO, position)
    )
    read = lambda token: build.pinned_read(token, whole, (*at[:axis], position, *at[axis + 1 :]))
    return only_if(prim("likely", test), read, otherwise)


def _in_a_row(anchor: Node, op: Fold | Permute, results: Sequence[Node]) -> Nodes:
    """The `results` of the element function of `op`, in row-major order."""
    arrays, size = items_of(anchor, op.element, results), build.size(op.element.extents)
    return tuple([Reshape(anchor, each, (size,)) if each.rank > 1 else each for each in arrays])


def _from_a_row(op: Fold | Permute, seeds: dict[int, Node]) -> dict[int, Node]:
    position = build.ravel(op.element.params, op.element.extents)
    return {k: Index(seed, (position,)) for k, seed in seeds.items()}


def fold(sweep: Sweep, op: Fold) -> None:
    seeds, kinds, anchor = sweep.seeds(op), operators(op.combine), sweep.anchor
    if not all(kinds[k] for k in seeds):
        _any_fold(sweep, op, seeds)
        return
    items: dict[int, Node] = {}
    for k, seed in seeds.items():
        first = items[k] = seed
        if kinds[k] == "multiply":
            first, items[k] = _product(anchor, op, k, seed)
        elif kinds[k] != "add":
            shares = ties.shares(op, k)
            first, items[k] = (
                prim("multiply", share, seed) for share in (shares.of_first(()), shares.of_item)
            )
        if op.init:
            sweep.add(op.init[k], first)
    _to_items(sweep, op, items)


def _product(anchor: Node, op: Fold, k: int, seed: Node) -> tuple[Node, Node]:
    """The cotangents of the first factor and of each item. It does not divide, for zeros."""
    (row,) = _in_a_row(anchor, op, [fields_of(op)[k]])
    one, at = build.const(1, row.dtype), build.index_vars(row.shape)

    def products(step: int) -> Node:
        combine = operator("multiply", [row.dtype])
        item = lambda at: [_shifted(row, at, 0, step, one)]
        return _running(anchor, row.shape, item, combine, 0, step > 0)[0]

    before, after = products(-1), products(1)
    total = Fold(
        anchor,
        (seed,),
        (),
        build.function(at, [Index(row, at)]),
        operator("multiply", [row.dtype]),
        True,
    )
    others = prim("multiply", *_from_a_row(op, {0: before, 1: after}).values())
    return total.results[0], prim(
        "multiply", others, prim("multiply", seed, op.init[k]) if op.init else seed
    )


def _any_fold(sweep: Sweep, op: Fold, seeds: dict[int, Node]) -> None:
    """A fold is the last item of a scan."""
    anchor, rows = sweep.anchor, _in_a_row(sweep.anchor, op, fields_of(op))
    (size,) = shape = rows[0].shape
    at = build.index_vars(shape)
    element = build.function(at, [Index(row, at) for row in rows])
    combine = lambda_like(op.combine, op.combine.results)
    prefixes = Scan(anchor, op.init, op.neutral, element, combine, 0, False)

    def at_end(seed: Node) -> Node:
        last = prim("subtract", size, ONE)
        return array(
            anchor, shape, lambda at: prim("select", prim("equal", at[0], last), seed, zero(seed))
        )

    found = _any_scan(sweep, op, prefixes, rows, {k: at_end(seed) for k, seed in seeds.items()})
    for k, seed in seeds.items() if op.init else ():
        sweep.add(op.init[k], prim("select", prim("equal", size, ZERO), seed, zero(seed)))
    _to_items(sweep, op, _from_a_row(op, found))


def scan(sweep: Sweep, op: Scan) -> None:
    seeds, kinds, anchor = sweep.seeds(op), operators(op.combine), sweep.anchor
    if any(kinds[k] != "add" for k in seeds):
        items = items_of(anchor, op.element, fields_of(op))
        _to_items(sweep, op, _any_scan(sweep, op, op, items, seeds))
        return
    shape, combine = op.element.extents, operator("add", [seed.dtype for seed in seeds.values()])
    read = lambda at: [Index(seed, at) for seed in seeds.values()]
    totals = _running(anchor, shape, read, combine, op.axis, not op.reverse)
    for k, seed in seeds.items() if op.init else ():
        at = build.index_vars(shape)
        sweep.contribute(op.init[k], Contribution(at, (), Index(seed, at)))
    _to_items(sweep, op, dict(zip(seeds, totals)))


def _any_scan(
    sweep: Sweep, op: Fold | Scan, prefixes: Scan, items: Nodes, seeds: dict[int, Node]
) -> dict[int, Node]:
    """The cotangents of the `items` of `prefixes`, which scans with the function of `op`.

    With `y[i] = f(y[i - 1], x[i])`, the cotangent of `y` is `g[i] = dy[i] + J[i + 1] g[i + 1]`.
    That recurrence is linear, and so is a scan over affine maps.
    """
    anchor, axis, shape = sweep.anchor, prefixes.axis, prefixes.element.extents
    active, step = sweep.activity.positions(op), 1 if prefixes.reverse else -1

    def is_first(at: Nodes) -> Node:
        return prim(
            "equal", at[axis], prim("subtract", shape[axis], ONE) if prefixes.reverse else ZERO
        )

    def before(k: int) -> Node:
        def item(at: Nodes) -> Node:
            start = op.init[k] if op.init else Index(items[k], at)
            return _shifted(prefixes.results[k], at, axis, step, start)

        return array(anchor, shape, item)

    earlier, own = distinct([before(k) for k in range(len(items))]), distinct(items)

    def joined(at: Nodes) -> Sequence[Node]:
        left, right = (tuple([Index(each, at) for each in side]) for side in (earlier, own))
        made = apply(op.combine, right + left if prefixes.reverse else left + right, anchor)
        return made if op.init else [prim("select", is_first(at), *p) for p in zip(right, made)]

    results = build.generate(anchor, shape, joined).results
    outputs = [results[k] for k in active]

    def pulled(given: Sequence[Node], sources: Sequence[Node]) -> Nodes:
        effects, found = sweep.shared.pullback(outputs, given, sources, anchor)
        sweep.effects += effects
        return found

    # The state as real coordinates: a complex field has two.
    parts = [
        (j, part)
        for j, out in enumerate(outputs)
        for part in ("real", "imag")[: 1 + (out.dtype.kind == "c")]
    ]
    real = max([part_type(out.dtype) for out in outputs], key=lambda dtype: dtype.itemsize)

    def coordinates(values: Sequence[Node]) -> list[Node]:
        return [
            build.cast(prim(p, values[j]) if values[j].dtype.kind == "c" else values[j], real)
            for j, p in parts
        ]

    def field(j: int, values: Sequence[Node]) -> Node:
        own = [value for value, (owner, _) in zip(values, parts) if owner == j]
        wide = prim("complex", *own) if len(own) > 1 else own[0]
        return build.cast(wide, outputs[j].dtype)

    def fields(values: Callable[[Nodes], Sequence[Node]]) -> Nodes:
        item = lambda at: [field(j, values(at)) for j in range(len(outputs))]
        return build.generate(anchor, shape, item).results

    def column(c: int) -> Nodes:
        unit = [build.const(int(r == c), real) for r in range(size)]
        return pulled(fields(lambda _: unit), [earlier[k] for k in active])

    size = len(parts)
    columns = list(map(column, range(size)))

    def affine_map(at: Nodes) -> list[Node]:
        offset = coordinates(
            [Index(seeds[k], at) if k in seeds else zero(results[k]) for k in active]
        )
        later = [
            coordinates([_shifted(c, at, axis, -step, zero(c)) for c in column])
            for column in columns
        ]
        return [*offset, *[entry for column in later for entry in column]]

    totals = _running(
        anchor,
        shape,
        affine_map,
        _composition(real, size, prefixes.reverse),
        axis,
        not prefixes.reverse,
    )
    captured = sweep.activity.captured(op.combine)
    sources = [*[own[k] for k in active], *[earlier[k] for k in active], *captured]
    found = iter(pulled(fields(lambda at: [Index(total, at) for total in totals[:size]]), sources))
    of_items = {k: next(found) for k in active}
    for k, seed in zip(active, found):
        at = build.index_vars(shape)
        if op.init:
            value = prim("select", is_first(at), Index(seed, at), zero(seed))
            sweep.contribute(op.init[k], Contribution(at, (), value))
    for node, seed in zip(captured, found, strict=True):
        sweep.add(node, seed)
    return of_items


def _composition(real: DType, size: int, right_is_outer: bool) -> Lambda:
    """Joins affine maps, each an offset and then the columns of a matrix."""
    left, right = (tuple([build.var(real) for _ in range(size + size * size)]) for _ in range(2))
    outer, inner = (right, left) if right_is_outer else (left, right)

    def times(vector: Nodes) -> list[Node]:
        rows = [outer[size + r :: size] for r in range(size)]
        return [plus(prim("multiply", *pair) for pair in zip(row, vector)) for row in rows]

    offset = [prim("add", *pair) for pair in zip(outer, times(inner))]
    matrix = [entry for c in range(size) for entry in times(inner[size * (1 + c) :])]
    return build.function(left + right, offset + matrix)


def filter_(sweep: Sweep, op: Filter) -> None:
    """Each item that was kept reads its seed at the count of those kept before it."""
    element, keep = op.element, op.element.results[0]
    flags = lambda_like(element, [build.cast(keep, I64)])
    counts = Scan(sweep.anchor, (), (ZERO,), flags, operator("add", [I64]), 0, False).results[0]
    place = prim("subtract", Index(counts, element.params), ONE)
    is_kept = prim("less_equal", _shifted(counts, element.params, 0, -1, ZERO), place)
    _to_items(
        sweep, op, {k: _read_if(is_kept, seed, (place,)) for k, seed in sweep.seeds(op).items()}
    )


def _read_if(condition: Node, whole: Node, at: Nodes) -> Node:
    return only_if(condition, lambda token: build.pinned_read(token, whole, at), zero(whole))


def sort(sweep: Sweep, op: Sort) -> None:
    seed, order = sweep.seeds(op)[0], Sort(op.anchor, op.keys, True).results[0]
    at = build.index_vars(op.keys.shape)
    element = build.function(at, (TRUE, *at[:-1], Index(order, at), Index(seed, at)))
    sweep.add(op.keys, written(sweep.anchor, zeros(sweep.anchor, op.keys), element, "left", "none"))


def permute(sweep: Sweep, op: Permute) -> None:
    seeds, anchor, element = sweep.seeds(op), sweep.anchor, op.element
    kinds = [
        "left" if new is old else kind
        for kind, new, old in zip(operators(op.combine), op.combine.results, op.combine.params)
    ]
    if not {kinds[k] for k in seeds} <= {"left", "add", "minimum", "maximum"}:
        _any_permute(sweep, op, seeds)
        return
    places = element.results[: -len(op.outputs)]
    # A write is kept under its guard by its anchor, but a read only by its indices.
    guard = build.anchor(anchor, op.anchor)
    keep, target = places[0], tuple([build.pin(guard, index) for index in places[1:]])
    items: dict[int, Node] = {}
    for k, seed in seeds.items():
        item, rest = _read_if(keep, seed, target), seed
        if kinds[k] == "left":
            cleared = lambda_like(element, (*places, zero(seed)))
            rest = written(anchor, seed, cleared, "left", op.collisions)
            if op.collisions != "none":
                item = prim("select", _is_last_write(anchor, op), item, zero(item))
        elif kinds[k] != "add":
            shares = ties.shares(op, k)
            item = prim("multiply", shares.of_item, item)
            rest = shares.of_defaults(anchor, seed)
        if is_partial(op) and op.defaults[k] in sweep.activity and set(element.extents) != {ONE}:
            # Read before the seed is updated in place, or that would take a copy of it.
            item = Stored(items_of(anchor, element, [item])[0])
        sweep.add(op.defaults[k], rest)
        items[k] = item
    _to_items(sweep, op, items)


def _is_last_write(anchor: Node, op: Permute) -> Node:
    element = op.element
    keep, *target = places = element.results[: -len(op.outputs)]
    number = build.ravel(element.params, element.extents)
    nobody = array(anchor, op.defaults[0].shape, lambda _: ZERO)
    winners = written(anchor, nobody, lambda_like(element, (*places, number)), "left", "last")
    return prim("equal", _read_if(keep, winners, tuple(target)), number)


def _any_permute(sweep: Sweep, op: Permute, seeds: dict[int, Node]) -> None:
    """With any other function, the writes are differentiated as a loop that makes them in turn."""
    anchor, count = sweep.anchor, len(op.outputs)
    rows = _in_a_row(anchor, op, op.element.results)
    first, items = distinct(op.defaults), distinct(rows[-count:])
    token, at, state = build.token(), build.index_vars(rows[0].shape), tuple(map(variable, first))
    keep, *target = [Index(row, at) for row in rows[:-count]]

    def write(inner: Node) -> Nodes:
        place = [build.pin(inner, index) for index in target]
        operands = [*[Index(row, at) for row in items], *[build.index(old, place) for old in state]]
        element = build.function(
            build.index_vars((ONE,)), (TRUE, *place, *apply(op.combine, operands, inner))
        )
        return Permute(
            inner, state, element, operator("left", [old.dtype for old in state]), "none"
        ).results

    body = Lambda(token, (*at, *state), (), build.branch(keep, write, lambda _: state))
    results, captured = For(anchor, first, body).results, sweep.activity.captured(op.combine)
    active = sweep.activity.positions(op)
    sources = [*[first[k] for k in active], *captured, *[items[k] for k in active]]
    effects, found = sweep.shared.pullback(
        [results[k] for k in seeds], list(seeds.values()), sources, anchor
    )
    sweep.effects += effects
    for node, seed in zip([*[op.defaults[k] for k in active], *captured], found):
        sweep.add(node, seed)
    _to_items(sweep, op, _from_a_row(op, dict(zip(active, found[-len(active) :]))))
