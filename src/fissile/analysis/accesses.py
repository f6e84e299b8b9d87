"""How an element function walks through memory, and so which of its loops should get the lanes."""

from collections.abc import Callable, Iterable

from fissile.analysis.cost import plain_terms, record_axes, short_size
from fissile.analysis.layouts import Layout
from fissile.ir.array import Fold, Index, IndexVar, Input, Lambda, Reinterpret
from fissile.ir.array.node import Node
from fissile.ir.array.walk import inside

Layouts = Callable[[Input], Layout]

#: The relative cost of one vector read.
UNIFORM, CONTIGUOUS, INTERLEAVED, GATHERED = 0.5, 1, 2, 10


def layout_of(array: Node, layouts: Layouts) -> Layout:
    """Only arguments are ever not dense."""
    if isinstance(array, Reinterpret):
        dense = layout_of(array.array, layouts) == Layout.DENSE
        return Layout.DENSE if dense else Layout.STRIDED
    return layouts(array) if isinstance(array, Input) else Layout.DENSE


def indices_of(element: Lambda) -> list[IndexVar]:
    return [param for param in element.params if isinstance(param, IndexVar)]


def last_index(element: Lambda) -> IndexVar:
    return indices_of(element)[-1]


def per_item(element: Lambda) -> list[Node]:
    """The nodes that run for each value of the last index."""
    return inside(element.effects + element.results, (element.ids[0], element.ids[-1]))


def reads_in(nodes: Iterable[Node]) -> list[Index]:
    return [node for node in nodes if isinstance(node, Index)]


def moving_axes(read: Index, index: IndexVar) -> list[int]:
    return [axis for axis, at in enumerate(read.indices) if index.id in at.free]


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
