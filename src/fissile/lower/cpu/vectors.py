"""Chooses which loop gets the lanes, and how many lanes."""

from collections.abc import Iterable

from fissile.ir.array import (
    Const,
    Fold,
    For,
    Foreign,
    Index,
    IndexVar,
    Lambda,
    Prim,
    While,
)
from fissile.ir.node import Node
from fissile.ir.walk import inside
from fissile.lower.cpu.state import Lowering
from fissile.passes.cost import hot_body, plain_terms, short_extent, work
from fissile.passes.flatten import layout_of
from fissile.passes.variants import Layout

#: The relative cost of one vector read.
_UNIFORM, _CONTIGUOUS, _INTERLEAVED, GATHERED = 0.5, 1, 2, 10


def last_index(element: Lambda) -> IndexVar:
    index = element.params[-1]
    assert isinstance(index, IndexVar)
    return index


def per_item(element: Lambda) -> list[Node]:
    """The nodes that run for each value of the last index."""
    return inside(element.effects + element.results, (element.ids[0], element.ids[-1]))


def read_cost(lw: Lowering, read: Index, index: IndexVar) -> float:
    """What `read` costs when the lanes run along `index`."""
    moving = [axis for axis, at in enumerate(read.indices) if index.id in at.free]
    if not moving:
        return _UNIFORM
    axis, terms = moving[0], plain_terms(read.indices[moving[0]])
    steps = [scale for term, scale in terms.items() if index.id in term.free]
    if len(moving) > 1 or len(steps) > 1 or index not in terms:
        return GATHERED
    layout, after = layout_of(read.array, lw.layouts), read.array.shape[axis + 1 :]
    if layout == Layout.DENSE and len(after) == 1 and short_extent(after[0]):
        whole = isinstance(read.indices[-1], Const) and steps[0] == 1
        return _INTERLEAVED if whole else GATHERED
    if not (axis == 0 if layout == Layout.COLUMNS else layout != Layout.STRIDED and not after):
        return GATHERED
    return _CONTIGUOUS if abs(steps[0]) == 1 else _INTERLEAVED if 1 < steps[0] <= 4 else GATHERED


def reads_cost(lw: Lowering, nodes: Iterable[Node], index: IndexVar) -> float:
    return sum(read_cost(lw, node, index) for node in nodes if isinstance(node, Index))


def fits_lanes(nodes: Iterable[Node]) -> bool:
    """Whether `nodes` can run in lanes, which have no arrays of their own."""
    return not any(node.rank or isinstance(node, Foreign) for node in nodes)


def wants_lanes(lw: Lowering, element: Lambda) -> bool:
    """Whether the lanes should run along the last index of `element`, and not inside its folds."""
    index, body = last_index(element), per_item(element)
    if not fits_lanes(body):
        return False
    across = along = 0.0
    for fold in body:
        if isinstance(fold, Fold) and not any(isinstance(n, Fold) for n in per_item(fold.element)):
            inner, steps = last_index(fold.element), per_item(fold.element)
            uneven = index.id in inner.extent.free
            across += (reads_cost(lw, steps, index) + 1) * (2 if uneven else 1)
            along += (reads_cost(lw, steps, inner) + 1) * (1 if fold.commutative else GATHERED)
    few = short_extent(index.extent)
    return (
        across * (1 if few is None else max(1, native_lanes(lw, element) / max(1, few))) <= along
        or not along
    )


def native_lanes(lw: Lowering, element: Lambda) -> int:
    """How many of the items that `element` mostly works on fit one register."""
    nodes = [
        n
        for n in per_item(element)
        if isinstance(n, Index) or (isinstance(n, Prim) and n.dtype.kind == "f")
    ]
    sizes = {
        node.dtype.itemsize for node in (*nodes, *element.results) if not isinstance(node, Const)
    }
    return lw.target.vector_bits // 8 // (4 if 4 in sizes else max(sizes, default=4))


def item_work(element: Lambda) -> int:
    """The work for each value of the last index, counting each loop's body once."""
    inner = set(per_item(element))
    return sum(work(node) for node in hot_body(element) if node in inner)


def registers_for(lw: Lowering, nodes: Iterable[Node], lanes: int) -> int:
    return sum(-(-node.dtype.itemsize * lanes * 8 // lw.target.vector_bits) for node in nodes)


def interleaved(lw: Lowering, element: Lambda, carried: Iterable[Node] = ()) -> int:
    """How many lanes to run at once. Several registers' worth hides the latency of each step."""
    lanes, cost = native_lanes(lw, element), item_work(element)
    loops = [node for node in per_item(element) if isinstance(node, Fold | For | While)]
    state = registers_for(lw, (*carried, *[r for loop in loops for r in loop.results]), lanes)
    times = 4 if cost <= (48 if state else 12) else 2 if cost <= 128 else 1
    while times > 1 and (times * state > lw.target.registers * 2 // 3 or times * lanes > 64):
        times //= 2
    few = short_extent(last_index(element).extent)
    return times * lanes if few is None else min(lanes, 1 << max(1, few - 1).bit_length())
