"""Stencils: a thread computes a column of items in registers, and loads each neighbour once.

    (i, j) -> x[i - 1, j] + x[i, j] + x[i + 1, j]        24 loads for 8 items
    ->  the same for i + 0 to i + 7, with equal reads shared:  10 loads

Neighbouring threads take neighbouring columns, so each load is coalesced at any alignment, and
what they share comes from the first-level cache. Only tiles that touch a border test for it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fissile.analysis.accesses import CONTIGUOUS, plain_terms, read_cost, reads_in
from fissile.analysis.cost import work
from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import indices_of, last_index, own_loops
from fissile.ir.array import TRUE, Cond, Index, IndexVar, Lambda, Prim, affine, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, postorder, rewrite_inside, substitute
from fissile.passes.simplify.algebraic import simpler
from fissile.schedule.base import Schedule
from fissile.schedule.gpu.runs import steady_reads
from fissile.schedule.gpu.target import GpuSetting

#: With fewer reads of one array than this, too little is shared.
_FEWEST_TAPS = 3
#: The items of a column, best first, and the most work that they may leave as straight code.
_HEIGHTS, _MOST_WORK = (8, 4, 2), 1200
#: Along the only axis, a thread's items lie a warp apart.
_GAP = 32


@dataclass(frozen=True)
class StencilColumns(Schedule):
    #: The index that a column runs along, and how far apart its items lie.
    row: IndexVar
    gap: int
    #: The effects and results of each item of a column, if it is `whole`: away from borders.
    copies: tuple[Nodes, ...]
    whole: Node

    def __str__(self) -> str:
        return f"a tile of {len(self.copies)} items for each thread, which shares their neighbours"


def stencil_columns(setting: GpuSetting, element: Lambda) -> StencilColumns | None:
    taps, indices = _taps(setting, element), indices_of(element)
    if len(taps) < _FEWEST_TAPS or own_loops(element) or any(n.rank for n in body_of(element)):
        return None
    if taps[0].dtype.itemsize < 4 and _are_vectors(element, taps):
        return None
    row = max(
        [index for index in indices[-2::-1] if short_extent(index.extent) is None] or indices[-1:],
        key=lambda index: len({at for tap in taps for at in tap.indices if index.id in at.free}),
    )
    inner, tests = _interior(setting, element, row)
    gap = _GAP if row is indices[-1] else 1
    rows = [build.prim("add", row, build.const(n * gap)) for n in range(_HEIGHTS[0])]
    if not (copies := _copies(inner, row, rows)) or short_extent(row.extent) is not None:
        return None
    ends = rows[0], rows[len(copies) - 1]
    inside = [substitute([test], {row.id: end})[0] for test in tests for end in ends]
    whole = build.conjunction([build.prim("less", ends[1], row.extent), *inside])
    return StencilColumns(row, gap, tuple(copies), whole)


def _copies(element: Lambda, row: IndexVar, rows: Sequence[Node]) -> list[Nodes]:
    """The effects and results of `element` at as many of `rows` as a thread should take."""
    own = set(element.ids)
    copies: list[Nodes] = []
    for height in reversed(_HEIGHTS):
        more = copies + [
            substitute(element.roots, {row.id: each}) for each in rows[len(copies) : height]
        ]
        shared = postorder(sum(more, ()), lambda node: node.operands if own & node.free else ())
        if sum(work(node) for node in shared if own & node.free) > _MOST_WORK:
            break
        copies = more
    return copies


def _taps(setting: GpuSetting, element: Lambda) -> list[Index]:
    """The most reads of one array that lie a constant distance apart, away from its borders."""
    groups = defaultdict(list)
    for read in reads_in(body_of(element)):
        if read_cost(setting.layouts, read, last_index(element)) == CONTIGUOUS:
            places = [frozenset(plain_terms(index).items()) or index for index in read.indices]
            groups[read.array, *places].append(read)
    return max(groups.values(), key=len, default=[])


def _are_vectors(element: Lambda, taps: Sequence[Index]) -> bool:
    """Whether the general method loads many narrow items of each tap at once."""
    return len({tap.indices[-1] for tap in taps}) == 1 and set(taps) <= set(steady_reads(element))


def _interior(setting: GpuSetting, element: Lambda, row: IndexVar) -> tuple[Lambda, list[Node]]:
    """The element without the borders that keep rows from sharing reads, and the tests for them.

    A border of another axis that only moves an index stays: it is worked out once for the tile.
    """
    conditions = [node.condition for node in body_of(element) if isinstance(node, Cond)]
    guards = set(postorder(conditions, lambda n: n.operands if isinstance(n, Prim) else ()))
    tests: list[Node] = []
    taken: dict[Lambda, Nodes] = {}

    def assumed(node: Node, made: Node) -> Node | None:
        match made:
            case Prim("likely", _, (test,)) if (gap := affine.slack(test)) is not None:
                is_even = all(term in element.params or setting.knows(term) for term in gap[0])
                is_known = test.free <= setting.bound | set(element.ids[1:])
                if is_even and is_known and (row.id in test.free or node in guards):
                    tests.append(test)
                    return TRUE
        return None if made is node else simpler(made, taken)

    return rewrite_inside(element, assumed), tests
