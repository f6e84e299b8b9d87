"""Which folds are worth tiling. Fusion, distribution and the schedules all ask `tiled_fold`.

A fold is a *contraction* if a block of its results shares operands along two axes, whatever its
operators are. It runs *down columns* if neighbouring results read neighbouring items.

The *operands* of a contraction are what a block computes once and shares:

    fold(n, k -> exp(a[i, k]) * b[k, j])     exp(a[i, k]) for all j, and b[k, j] for all i
"""

from typing import NamedTuple

from fissile.analysis.accesses import (
    CONTIGUOUS,
    INTERLEAVED,
    fold_costs,
    moving_axes,
    read_cost,
    reads_in,
)
from fissile.analysis.extents import short_extent
from fissile.analysis.layouts import Layouts
from fissile.analysis.loop_nests import (
    can_share_loops,
    indices_of,
    is_even,
    last_index,
    only,
    own_loops,
)
from fissile.ir.array import (
    Bounded,
    Fold,
    Index,
    IndexVar,
    Lambda,
    Op,
    Prim,
)
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of

#: Fewer columns than this leave too many lanes idle.
_FEWEST_COLUMNS = 4


class TiledFold(NamedTuple):
    fold: Fold
    #: Of a contraction: the index that its rows run along. The last index gives its columns.
    row: IndexVar | None = None


def _row_of(element: Lambda, fold: Fold, layouts: Layouts) -> IndexVar | None:
    *leading, column = indices_of(element)
    steps = body_of(fold.element)
    reads = [read for read in reads_in(steps) if column.id in read.free]
    if (short_extent(column.extent) or _FEWEST_COLUMNS) < _FEWEST_COLUMNS:
        return None
    for row in reversed(leading):
        shared = [read for read in reads if row.id not in read.free]
        if not shared or row.id not in fold.free or short_extent(row.extent) is not None:
            continue
        own = [n for n in steps if column.id in n.free and not is_operand(n, element, fold, row)]
        if can_share_loops(fold.results, row) and all(
            _is_cheap_in_lanes(node, column, layouts) for node in own
        ):
            return row
    return None


def is_operand(node: Node, element: Lambda, fold: Fold, without: IndexVar) -> bool:
    """Whether the scalar `node` can be computed ahead of `fold`, for all values of `without`."""
    function = fold.element
    known = (fold.free | {function.ids[1]}) - {without.id}
    return (
        node.free <= (known if function.effects else known | {function.ids[0]})
        and function.ids[1] in node.free
        and not isinstance(node, Op | Lambda)
        and not node.rank
    )


def _is_cheap_in_lanes(node: Node, column: IndexVar, layouts: Layouts) -> bool:
    if isinstance(node, Index):
        return read_cost(layouts, node, column) <= INTERLEAVED
    border = isinstance(node, Bounded) or (isinstance(node, Prim) and node.op == "likely")
    return not (border or node.rank)


def _runs_down_columns(element: Lambda, fold: Fold, layouts: Layouts) -> bool:
    column, step = last_index(element), fold.element.params[0]
    assert isinstance(step, IndexVar)
    across, along = fold_costs(layouts, only(element, fold))
    return across <= along and any(
        read_cost(layouts, read, column) in (CONTIGUOUS, INTERLEAVED)
        and set(moving_axes(read, step)) - set(moving_axes(read, column))
        for read in reads_in(body_of(fold.element))
    )


def tiled_fold(element: Lambda, layouts: Layouts) -> TiledFold | None:
    """The last fold of `element` that is a contraction or runs down columns."""
    for fold in reversed(own_loops(element)):
        if not (isinstance(fold, Fold) and is_even(element, fold)):
            continue
        if any(node.rank for node in body_of(only(element, fold))):
            continue
        row = _row_of(element, fold, layouts)
        if row is not None or _runs_down_columns(element, fold, layouts):
            return TiledFold(fold, row)
    return None


def operands_of(element: Lambda, fold: Fold, without: IndexVar) -> list[Node]:
    """The largest parts of a step that read memory, and are the same for all values of an index."""
    steps, reading = body_of(fold.element), set[Node]()
    for node in steps:
        if isinstance(node, Index) or not reading.isdisjoint(node.operands):
            reading.add(node)
    ahead = {node for node in steps if is_operand(node, element, fold, without)}
    users = [node for node in steps if node not in ahead and not _is_part(node, without, ahead)]
    used = [operand for user in users for operand in user.operands] + [*fold.element.results]
    return [node for node in dict.fromkeys(used) if node in ahead and node in reading]


def _is_part(node: Node, without: IndexVar, ahead: set[Node]) -> bool:
    """Whether `node` is in a branch or a loop that is itself computed ahead."""
    return without.id not in node.free and isinstance(node, Op | Lambda) and bool(ahead)
