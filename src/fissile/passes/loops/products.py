"""Matrix products that a program writes row by row, or computes twice.

    for(n, i -> ... generate(n - i, j -> fold(k -> a[k, i] * b[k, i + j])))
    ->  t = generate((n, n), (i, j) -> fold(k -> a[k, i] * b[k, j]) if i <= j else 0)
        for(n, i -> ... generate(n - i, j -> t[i, i + j]))

    generate((n, n), (i, j) -> fold(k -> a[k, i] * a[k, j]))
    ->  t = generate((n, n), (i, j) -> fold(k -> a[k, i] * a[k, j]) if i <= j else 0)
        generate((n, n), (i, j) -> t[i, j] if i <= j else t[j, i])

Each table is a contraction, whose schedule leaves out the tiles that no item needs. The original
stays for the sizes at which a table would not pay.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping

from fissile.analysis.accesses import reads_in
from fissile.analysis.extents import constant_extent
from fissile.analysis.layouts import Layouts
from fissile.analysis.loop_nests import can_fail, in_kernel, indices_of, nests_of, own_loops
from fissile.analysis.tiled_folds import tiled_fold
from fissile.ir.array import (
    TRUE,
    Bounded,
    Cond,
    Const,
    Fold,
    For,
    Generate,
    Index,
    Lambda,
    Program,
    build,
)
from fissile.ir.array.build import ONE, ZERO, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import (
    body_of,
    inside,
    nodes_of,
    redirect_program,
    replace_inside,
    substitute,
)
from fissile.ir.types import I64
from fissile.passes.building import Code, call, versioned

#: With fewer rows, columns or steps, tiles of registers gain less than a table costs.
_FEWEST_FOR_ROWS = 32
#: Likewise for half of the tiles, against a pass that mirrors the table.
_FEWEST_FOR_SYMMETRY = 192
#: A table for a loop has at most this many times the items of its operands.
_MOST_GROWTH = 4


def tabulate_products(program: Program, layouts: Layouts) -> Program:
    order = nodes_of(program)
    if not any(isinstance(node, Fold) and node.products for node in order):
        return program
    nests, targets = nests_of(program), dict[Node, Node]()
    tables = _Tables(order)
    for node in order:
        if isinstance(node, For) and not in_kernel(nests.of(node)):
            found = [(op, _from_rows(node, op, fold, tables)) for op, fold in _row_products(node)]
        elif isinstance(node, Generate) and not in_kernel(nests.of(node)):
            found = [(node, _from_half(node, layouts))]
        else:
            continue
        for op, code in found:
            targets.update(zip(op.results, code.results) if code else ())
    return redirect_program(program, targets)


class _Tables:
    """The versions of one loop stand on the two sides of a branch, and share their tables."""

    def __init__(self, order: Nodes) -> None:
        self._known: dict[Hashable, Generate] = {}
        self._places = tuple([build.var(I64) for _ in range(3)])
        self._anchors: dict[Node, Node] = {}
        for node in order:
            if isinstance(node, Cond):
                loops = [own_loops(side) for side in node.lambdas]
                if all(
                    any(isinstance(op, For) and op.line == node.line for op in side)
                    for side in loops
                ):
                    self._anchors |= {op: node.anchor for side in loops for op in side}

    def shared(self, loop: For, element: Lambda, fold: Fold, is_needed: Node) -> Generate:
        """The array of `element`, which holds the totals of `fold` where `is_needed`."""
        anchor = self._anchors.get(loop, loop.anchor)
        ids = (*element.ids[1:], fold.element.ids[1])
        form = substitute((is_needed, *fold.element.results), dict(zip(ids, self._places)))
        key = anchor, element.extents, fold.element.extents, form
        return self._known.setdefault(key, Generate(anchor, element))


def _is_product(fold: Node) -> bool:
    """Whether `fold` is one of `@` and its kin, whose steps cannot fail."""
    return (
        isinstance(fold, Fold)
        and bool(fold.products)
        and len(fold.element.params) == 1
        and not (fold.element.effects or can_fail(body_of(fold.element)))
    )


def _row_products(loop: For) -> Iterator[tuple[Generate, Fold]]:
    for op in own_loops(loop.body):
        if isinstance(op, Generate) and len(op.element.params) == 1 and not op.element.effects:
            match own_loops(op.element):
                case [Fold() as fold] if _is_product(fold):
                    yield op, fold


def _at_least(least: int, *extents: Node) -> Node:
    return build.conjunction(prim("less_equal", const(least), extent) for extent in extents)


def _copy(op: Generate, element: Lambda, anchor: Node) -> Code:
    """An array like `op`, with variables of its own."""
    token, at = build.token(), build.index_vars(element.extents)
    return Code.of(Generate(anchor, call(element, at, token).as_function(token, at)).mark(op.line))


def _either(op: Generate, pays: Node, reading: Callable[[Node], Mapping[Node, Node]]) -> Code:
    """`op`, with the reads in place of its totals if that `pays`."""
    fast = lambda anchor: _copy(op, replace_inside(op.element, reading(anchor)), anchor)
    return versioned(op, pays, fast, functools.partial(_copy, op, op.element))


def _where(is_needed: Node, totals: Nodes) -> list[Node]:
    return [prim("select", is_needed, total, const(0, total.dtype)) for total in totals]


def _from_half(op: Generate, layouts: Layouts) -> Code | None:
    element = op.element
    if len(element.params) != 2 or element.effects or len(set(element.extents)) != 1:
        return None
    if (tiled := tiled_fold(element, layouts)) is None or not _is_product(fold := tiled.fold):
        return None
    i, j = indices_of(element)
    sizes = i.extent, *fold.element.extents
    if substitute(fold.element.results, {i.id: j, j.id: i}) != fold.element.results or any(
        (constant_extent(size) or _FEWEST_FOR_SYMMETRY) < _FEWEST_FOR_SYMMETRY for size in sizes
    ):
        return None

    def reading(anchor: Node) -> dict[Node, Node]:
        upper = element.replace(results=tuple(_where(prim("less_equal", i, j), fold.results)))
        return {
            total: prim("select", prim("less_equal", i, j), Index(t, (i, j)), Index(t, (j, i)))
            for total, t in zip(fold.results, _copy(op, upper, anchor).results)
        }

    return _either(op, _at_least(_FEWEST_FOR_SYMMETRY, *sizes), reading)


def _from_rows(loop: For, op: Generate, fold: Fold, tables: _Tables) -> Code | None:
    body, [step], [j], [k] = loop.body, loop.body.params[:1], op.element.params, fold.element.params
    inner = {*body.ids, *op.element.ids, *fold.element.ids}
    reads = reads_in(body_of(fold.element))
    # For each index other than the fold's own: the extents of the axes that it reads.
    axes: dict[Node, list[Node]] = {}
    depths: list[Node] = []
    for read in reads:
        for index, extent in zip(read.indices, read.array.shape):
            if build.unpinned(index) is not k:
                axes.setdefault(index, []).append(extent)
            else:
                depths.append(extent)
    if len(axes) != 2 or not all(inner.isdisjoint(read.array.free) for read in reads):
        return None
    row, column = sorted(axes, key=lambda index: j.id in index.free)
    if j.id in row.free or step.id not in row.free or j.id not in column.free:
        return None
    if not (row.free | column.free).isdisjoint(fold.element.ids):
        return None

    def at_step(value: Node, number: Node) -> Node | None:
        """`value` in another step, if arithmetic alone gives it."""
        if any(isinstance(n, Index | Bounded) or n.rank for n in inside([value], body.ids)):
            return None
        [made] = substitute([value], {step.id: number})
        return made if inner.isdisjoint(made.free) else None

    [count], [depth] = body.extents, fold.element.extents
    if (typical := at_step(op.element.extents[0], prim("floor_divide", count, const(2)))) is None:
        return None
    height, width = (
        functools.reduce(functools.partial(prim, "minimum"), axes[index]) for index in (row, column)
    )
    room = prim(
        "multiply", const(_MOST_GROWTH), prim("multiply", depth, prim("add", height, width))
    )
    pays = build.conjunction(
        [
            _at_least(_FEWEST_FOR_ROWS, height, width, depth),
            # The table is made before the loop has checked that the shapes agree.
            *[prim("less_equal", depth, extent) for extent in depths],
            prim("less_equal", prim("floor_divide", height, const(2)), count),
            prim("less_equal", prim("floor_divide", width, const(3)), typical),
            prim("less_equal", height, prim("floor_divide", room, prim("maximum", width, ONE))),
        ]
    )
    if isinstance(pays, Const) and not pays.value:
        return None

    token, at = build.token(), build.index_vars([prim("select", pays, height, ZERO), width])
    places = {row: at[0], column: at[1]}
    steps = replace_inside(
        fold.element,
        {r: Index(r.array, tuple([places.get(x, k) for x in r.indices])) for r in reads},
    )
    own = build.index_vars([depth])
    steps = call(steps, own, inside_token := build.token()).as_function(inside_token, own)
    whole = fold.replace(anchor=build.anchor(token), element=steps)
    if not inner.isdisjoint(whole.free | pays.free):
        return None
    position = build.unpinned(row.index if isinstance(row, Bounded) else row)
    first = at_step(prim("subtract", build.unpinned(column), j), at[0])
    is_needed: Node = TRUE
    if position is step and first is not None and at[0].id in first.free:
        is_needed = prim("less_equal", first, at[1])
    element = Lambda(token, at, (), tuple(_where(is_needed, whole.results)))
    table = tables.shared(loop, element, whole, is_needed).mark(op.line)

    def reading(anchor: Node) -> dict[Node, Node]:
        found = [build.pinned_read(anchor, array, (row, column)) for array in table.results]
        return dict(zip(fold.results, found))

    return _either(op, pays, reading)
