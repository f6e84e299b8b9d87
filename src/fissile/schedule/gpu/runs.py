"""The plain kernel: each thread takes a run of consecutive items, which it loads as vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

from fissile.analysis.cost import work
from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import last_index, per_item
from fissile.ir.array import Cond, Index, IndexVar, Lambda, Op, affine
from fissile.ir.array.node import Node
from fissile.schedule.base import Schedule
from fissile.schedule.gpu.target import VECTOR_BYTES

#: What a thread may load ahead, in bytes and in reads, before registers limit the occupancy.
_MOST_AHEAD, _MOST_READS = 128, 8
#: The most work that unrolling a run may leave as straight code.
_MOST_UNROLLED = 1200


@dataclass(frozen=True)
class Runs(Schedule):
    width: int

    def __str__(self) -> str:
        return f"{self.width} items for each thread" if self.width > 1 else "a thread for each item"


def runs_for(element: Lambda) -> Runs:
    """For a kernel that stores the results of `element`."""
    return Runs(run_width(element, element.results))


def run_width(element: Lambda, written: Sequence[Node] = (), vectors: int = 1) -> int:
    """The items in a run: enough for `vectors` of the narrowest type that it reads or writes."""
    nodes = per_item(element)
    if any(isinstance(node, Op) and not isinstance(node, Cond) for node in nodes):
        return 1
    sizes = [node.dtype.itemsize for node in (*steady_reads(element), *written)]
    width = max(4, vectors * VECTOR_BYTES // min(sizes, default=VECTOR_BYTES))
    cost, extent = sum(map(work, nodes)), short_extent(last_index(element).extent)
    while width > 1 and (
        width * sum(sizes) > _MOST_AHEAD * vectors
        or width * cost > _MOST_UNROLLED
        or (extent is not None and extent % width)
    ):
        width //= 2
    return width


def steady_reads(element: Lambda) -> dict[Index, list[int]]:
    """The reads that each item makes, at places that move evenly along the last index."""
    index, nodes = last_index(element), per_item(element)
    later = {id_ for node in nodes if isinstance(node, Lambda) for id_ in node.ids}
    later.add(element.ids[0])
    found: dict[Index, list[int]] = {}
    for node in nodes:
        if isinstance(node, Index) and later.isdisjoint(node.free):
            slopes = None if index.id in node.array.free else _slopes(node, index)
            if slopes is not None and len(found) < _MOST_READS:
                found[node] = slopes
    return found


def _slopes(read: Index, index: IndexVar) -> list[int] | None:
    """How far each index of `read` moves in a step. A pinned one is not read ahead of its pin."""
    slopes = []
    for position in read.indices:
        terms = dict(affine.form(position)[0])
        slopes.append(terms.pop(index, 0))
        if any(index.id in term.free for term in terms):
            return None
    return slopes
