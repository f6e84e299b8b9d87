"""Stencils: a thread computes a column of items in registers, and loads each neighbour once.

    (i, j) -> x[i - 1, j] + x[i, j] + x[i + 1, j]        24 loads for 8 items
    ->  the same for i + 0 to i + 7, with equal reads shared:  10 loads

Neighbouring threads take neighbouring columns, so each load is coalesced at any alignment, and
what they share comes from the first-level cache. Only tiles that touch a border test for it.
"""

from collections import defaultdict
from collections.abc import Sequence

from fissile.analysis.accesses import CONTIGUOUS, plain_terms, read_cost, reads_in
from fissile.analysis.cost import work
from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import indices_of, last_index, own_loops
from fissile.ir.array import TRUE, Cond, Generate, Index, IndexVar, Lambda, Prim, affine, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, postorder, rewrite_inside, substitute
from fissile.ir.kernel.extents import ceiling, product, unravel
from fissile.lower import buffers
from fissile.lower.gpu.groups import Records
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.gpu.vector_access import steady_reads
from fissile.lower.state import Buffer
from fissile.passes.simplify.algebraic import simpler

_FEWEST_TAPS, _HEIGHTS, _MOST_WORK = 3, (8, 4, 2), 1200
#: Along the only axis, a thread's items lie a warp apart.
_GAP = 32


def stencil(lw: GpuLowering, op: Generate, outputs: Sequence[Buffer]) -> bool:
    element, k, taps = op.element, lw.k, _taps(lw, op.element)
    if len(taps) < _FEWEST_TAPS or own_loops(element) or any(n.rank for n in body_of(element)):
        return False
    if taps[0].dtype.itemsize < 4 and _are_vectors(element, taps):
        return False
    indices = indices_of(element)
    row = max(
        [index for index in indices[-2::-1] if short_extent(index.extent) is None] or indices[-1:],
        key=lambda index: len({at for tap in taps for at in tap.indices if index.id in at.free}),
    )
    inner, tests = _interior(lw, element, row)
    axis, gap = indices.index(row), _GAP if row is indices[-1] else 1
    rows = [build.prim("add", row, build.const(n * gap)) for n in range(_HEIGHTS[0])]
    copies = _copies(inner, row, rows)
    if not (height := len(copies)) or short_extent(row.extent) is not None:
        return False
    del rows[height:]
    extents = lw.values(element.extents)
    grid = [*extents[:axis], ceiling(extents[axis], height * gap) * gap, *extents[axis + 1 :]]
    arrays = Records([each.dtype for each in outputs], [each.data for each in outputs])
    method = f"a tile of {height} items for each thread, which shares their neighbours"
    with lw.threads(op, method, product(k, grid)) as number:
        at = unravel(number, grid)
        at[axis] = at[axis] // gap * (gap * height) + (at[axis] & (gap - 1))
        first, pitch = buffers.flat_index(outputs[0], at), outputs[0].strides[axis]
        with lw.scope(zip(element.ids[1:], at)):
            whole = build.conjunction(
                [build.prim("less", rows[-1], row.extent)]
                + [substitute([t], {row.id: end})[0] for t in tests for end in (rows[0], rows[-1])]
            )
            is_whole = lw.value(whole)
            with k.when(is_whole, expected=True), lw.scope([(element.ids[0], None)]):
                lw.evaluate(sum(copies, ()))
                for n, copy in enumerate(copies):
                    arrays[first + n * gap * pitch] = lw.values(copy[len(inner.effects) :])
        with k.otherwise(), k.range(0, (extents[axis] - at[axis]).min(height * gap), gap) as step:
            moved = [index + step if place == axis else index for place, index in enumerate(at)]
            with lw.scope(zip(element.ids, [None, *moved])):
                lw.evaluate(element.roots)
                arrays[first + step * pitch] = lw.values(element.results)
    return True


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


def _taps(lw: GpuLowering, element: Lambda) -> list[Index]:
    """The most reads of one array that lie a constant distance apart, away from its borders."""
    groups = defaultdict(list)
    for read in reads_in(body_of(element)):
        if read_cost(lw.layouts, read, last_index(element)) == CONTIGUOUS:
            places = [frozenset(plain_terms(index).items()) or index for index in read.indices]
            groups[read.array, *places].append(read)
    return max(groups.values(), key=len, default=[])


def _are_vectors(element: Lambda, taps: Sequence[Index]) -> bool:
    """Whether the general method loads many narrow items of each tap at once."""
    return len({tap.indices[-1] for tap in taps}) == 1 and set(taps) <= set(steady_reads(element))


def _interior(lw: GpuLowering, element: Lambda, row: IndexVar) -> tuple[Lambda, list[Node]]:
    """The element without the borders that keep rows from sharing reads, and the tests for them.

    A border of another axis that only moves an index stays: it is worked out once for the tile.
    """
    conditions = [node.condition for node in body_of(element) if isinstance(node, Cond)]
    guards = set(postorder(conditions, lambda n: n.operands if isinstance(n, Prim) else ()))
    tests: list[Node] = []
    taken: dict[Lambda, Nodes] = {}

    def assumed(node: Node, made: Node) -> Node | None:
        match made:
            case Prim("likely", _, (Prim("less" | "less_equal", _, (low, high)) as test,)):
                terms = affine.difference(high, low)[0]
                is_even = all(term in element.params or lw.knows(term) for term in terms)
                is_known = test.free <= lw.bound | set(element.ids[1:])
                if is_even and is_known and (row.id in test.free or node in guards):
                    tests.append(test)
                    return TRUE
        return None if made is node else simpler(made, taken)

    return rewrite_inside(element, assumed), tests
