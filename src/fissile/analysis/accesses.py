"""How reads walk through memory, and so what they cost with the lanes along each loop."""

from collections.abc import Hashable, Iterable

from fissile.analysis.extents import short_extent, short_size
from fissile.analysis.layouts import Layout, Layouts, layout_of
from fissile.analysis.loop_nests import last_index, per_item
from fissile.ir.array import (
    Bounded,
    Const,
    Fold,
    Generate,
    Index,
    IndexVar,
    Lambda,
    Prim,
    Result,
    affine,
    build,
)
from fissile.ir.array.node import Node

#: The relative cost of one vector read.
UNIFORM, CONTIGUOUS, INTERLEAVED, GATHERED = 0.5, 1, 2, 10


def source_of(array: Node) -> Node:
    return array.op if isinstance(array, Result) else array


def producer_of(read: Node) -> Generate | None:
    """The `Generate` whose element `read` is."""
    match read:
        case Index(Result(Generate() as producer)):
            return producer
    return None


def is_likely(node: Node) -> bool:
    if isinstance(node, Prim) and node.op == "bitwise_and":
        return all(map(is_likely, node.args))
    return isinstance(node, Prim) and node.op == "likely"


def is_border_choice(node: Node) -> bool:
    """Whether `node` is `select(likely(...), inside, border)`."""
    return isinstance(node, Prim) and node.op == "select" and is_likely(node.args[0])


def plain_terms(index: Node) -> dict[Node, int]:
    """The terms of `index` away from borders, without stretching or checks."""
    terms: dict[Node, int] = {}
    for term, scale in affine.unpinned_form(index)[0].items():
        inner = None
        if is_border_choice(term):
            inner = term.operands[1]
        elif isinstance(term, Bounded) or (isinstance(term, Prim) and term.op == "stretch"):
            inner = term.operands[0]
        found = {term: 1} if inner is None else plain_terms(inner)
        terms.update({each: scale * factor for each, factor in found.items()})
    return terms


def record_axes(read: Index) -> int:
    """How many last axes make up a short record of which `read` takes a constant field."""
    shape, axes = read.array.shape, 0
    while axes < len(shape) and short_size(shape[~axes:]):
        field = read.indices[~axes]
        if not (isinstance(field, Const) and 0 <= field.value < (short_extent(shape[~axes]) or 0)):
            break
        axes += 1
    return axes


def reads_in(nodes: Iterable[Node]) -> list[Index]:
    return [node for node in nodes if isinstance(node, Index)]


def moving_axes(read: Index, index: IndexVar) -> list[int]:
    """A subscript that is only pinned under `index` does not move."""
    return [axis for axis, at in enumerate(read.indices) if slope(at, index) != 0]


def slope(position: Node, index: IndexVar) -> int | None:
    """How far `position` moves in a step along `index`, if that is constant."""
    terms = affine.unpinned_form(position)[0]
    scale = terms.pop(index, 0)
    return None if any(index.id in term.free for term in terms) else scale


def fixed_distance(subscript: Node, index: Node, moving: Iterable[int]) -> Hashable:
    """`subscript - index`, or None if that depends on the variables whose ids are `moving`."""
    (terms, offset), ids = affine.difference(subscript, index), frozenset(moving)
    is_fixed = all(ids.isdisjoint(term.free) for term in terms)
    return (frozenset(terms.items()), offset) if is_fixed else None


def read_cost(layouts: Layouts, read: Index, index: IndexVar) -> float:
    """What `read` costs when the lanes run along `index`."""
    moving = moving_axes(read, index)
    if not moving:
        return UNIFORM
    axis, terms = moving[0], plain_terms(read.indices[moving[0]])
    steps = [scale for term, scale in terms.items() if index.id in term.free]
    if len(moving) > 1 or len(steps) > 1 or index not in terms:
        return GATHERED
    layout, after = layout_of(read.array, layouts), read.array.shape[axis + 1 :]
    if layout == Layout.DENSE and after and short_size(after):
        whole = record_axes(read) == len(after) and abs(steps[0]) == 1
        return INTERLEAVED if whole else GATHERED
    if not (axis == 0 if layout == Layout.COLUMNS else layout != Layout.STRIDED and not after):
        return GATHERED
    return CONTIGUOUS if abs(steps[0]) == 1 else INTERLEAVED if 1 < steps[0] <= 4 else GATHERED


def items_apart(layouts: Layouts, read: Index, index: IndexVar) -> int | None:
    """How far apart the lanes read, if they read neighbouring items or records."""
    cost, axes = read_cost(layouts, read, index), record_axes(read)
    if cost == INTERLEAVED and axes:
        return short_size(read.array.shape[-axes:])
    return 1 if cost == CONTIGUOUS else None


def single_slope(read: Index, index: IndexVar) -> tuple[int, int] | None:
    """The one axis on which `index` moves `read`, and by how much."""
    axes = moving_axes(read, index)
    scale = slope(read.indices[axes[0]], index) if len(axes) == 1 else None
    return (axes[0], scale) if scale else None


def descent(layouts: Layouts, read: Index, row: IndexVar, column: IndexVar) -> int:
    """The signed size of the neighbouring items or records that `read` visits along `row`.

    It is 0 if they are not neighbours, or unless `read` takes even strides along `column`.
    """
    down, across = single_slope(read, row), single_slope(read, column)
    if down is None or across is None or not read.array.free.isdisjoint((row.id, column.id)):
        return 0
    if abs(down[1]) != 1 or read_cost(layouts, read, column) != GATHERED:
        return 0
    return down[1] * (items_apart(layouts, read, row) or 0)


def transposed_read(layouts: Layouts, node: Node, row: IndexVar, column: IndexVar) -> Index | None:
    """`node` as a read, if it is one that is contiguous along `row` and strided along `column`."""
    read = build.unpinned(node)
    return read if isinstance(read, Index) and descent(layouts, read, row, column) == 1 else None


def reads_cost(layouts: Layouts, nodes: Iterable[Node], index: IndexVar) -> float:
    return sum(read_cost(layouts, read, index) for read in reads_in(nodes))


def fold_costs(layouts: Layouts, element: Lambda) -> tuple[float, float]:
    """What a step of the innermost folds costs with the lanes across them, and along them."""
    index = last_index(element)
    across = along = 0.0
    for fold in per_item(element):
        if isinstance(fold, Fold) and not any(isinstance(n, Fold) for n in per_item(fold.element)):
            inner, steps = last_index(fold.element), per_item(fold.element)
            uneven = index.id in inner.extent.free
            across += (reads_cost(layouts, steps, index) + 1) * (2 if uneven else 1)
            along += (reads_cost(layouts, steps, inner) + 1) * (1 if fold.commutative else GATHERED)
    return across, along
