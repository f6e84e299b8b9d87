"""Loops that read the same strided items again and again: those are packed, a strip at a time.

    generate(n, i -> fold(m, c -> fold(d, k -> (x[i, k] - centre[c, k]) ** 2)))
    ->  for each strip of i:  panel[k, i] = x[i, k];  then lanes along i, which read panel[k, i]

The repeats come from the loops around the one that reads, or from the rows of the result. Each lane
runs its loops in order, so they need not be folds.
"""

from collections.abc import Iterator, Sequence

from fissile.analysis.accesses import CONTIGUOUS, read_cost, reads_in
from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import last_index, own_loops
from fissile.analysis.tiled_folds import tiled_fold
from fissile.ir.array import Fold, For, Generate, Index, Lambda, Op, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import inside, postorder, replace_inside
from fissile.ir.kernel.builder import Value
from fissile.ir.types import F64
from fissile.lower import buffers
from fissile.lower.cpu.grain_size import TaskRange, ceiling, estimate, task_count, threads, units
from fissile.lower.cpu.state import Buffer, Lowering
from fissile.lower.cpu.tiles.transposes import is_transposed, transpose
from fissile.lower.cpu.traversal import Range, Traversal
from fissile.lower.cpu.writer import Writer

#: Packing an item costs about as much as this many strided reads of it save.
_FEWEST_REPEATS = 3
#: The most that a thread packs at once.
_MOST_BYTES = 4 << 20
#: Each task packs for itself, so a thread gets few of them, if the strips are few.
_TASKS_FOR_EACH_THREAD = 8


class Strips:
    def __init__(
        self, lw: Lowering, element: Lambda, nest: Sequence[Lambda], operands: Sequence[Node]
    ) -> None:
        """`nest` holds the bodies of loops, outermost first. The last computes `operands`."""
        self.lw, self.element, self.nest = lw, element, nest
        self.column, self.step = last_index(element), last_index(nest[-1])
        self.panels = {node: build.var(node.dtype, 2) for node in operands}
        reads = {node: Index(var, (self.step, self.column)) for node, var in self.panels.items()}
        self.traversal = Traversal(lw, replace_inside(element, reads))
        self.width = self.traversal.width
        self.step_bytes = self.width * sum(node.dtype.itemsize for node in operands)

    def pay(self) -> Value:
        """Whether to use strips. If so no loop is empty, so what is packed would be read anyway."""
        lw, repeats = self.lw, self.lw.k.const(1, F64)
        *rows, columns = self.traversal.extents
        *around, steps = lw.values([body.extents[0] for body in self.nest])
        for extent in (*rows, *around):
            repeats = repeats * extent.max(0).to(F64)
        fits = (steps > 0) & (steps <= _MOST_BYTES // self.step_bytes)
        return fits & (repeats >= _FEWEST_REPEATS) & (columns >= self.traversal.narrow)

    def lower(self, op: Generate, outputs: Sequence[Buffer]) -> None:
        lw, k, time = self.lw, self.lw.k, estimate(self.lw, op)
        *leading, columns = self.traversal.extents
        rows, strips = buffers.product(k, leading), ceiling(columns, self.width)
        tasks = task_count(lw, time).min(threads(lw) * _TASKS_FOR_EACH_THREAD)
        height = ceiling(rows, ceiling(tasks, strips))
        depth = (lw.value(self.step.extent) + 63) & -64  # a transposed panel is written in squares
        memory = buffers.allocate_bytes(lw, threads(lw) * depth * self.step_bytes)
        method = f"packed strips, {self.traversal.method}"
        with units(lw, op, method, [strips, ceiling(rows, height)], time) as (at, _, worker):
            first, top = at[0] * self.width, at[1] * height
            span = first, (first + self.width).min(columns)
            place, panels = memory + worker * depth * self.step_bytes, []
            for node in self.panels:
                data = place + first * -node.dtype.itemsize
                panels.append(buffers.window(node.dtype, data, (k.const(self.width), k.const(1))))
                place += depth * (self.width * node.dtype.itemsize)
            with lw.scope([(body.ids[0], None) for body in (self.element, *self.nest[:-1])]):
                for node, panel in zip(self.panels, panels):
                    self._pack(node, span, panel)
            with lw.scope(zip([var.id for var in self.panels.values()], panels)):
                share = TaskRange(top, (top + height).min(rows), *span)
                self.traversal.run(share, Writer(lw, outputs).write)
        k.do("fs_release", lw.call, memory)

    def _pack(self, node: Node, span: Range, panel: Buffer) -> None:
        lw, read = self.lw, build.unpinned(node)
        steps = lw.k.const(0), lw.value(self.step.extent)
        if isinstance(read, Index) and is_transposed(lw, read, self.step, self.column):
            ranges = {self.step: steps, self.column: span}
            transpose(lw, read, ranges, panel, span[1] - span[0], self.width)
            return
        traversal = Traversal(
            lw, Lambda(self.nest[-1].token, (self.step, self.column), (), (node,))
        )
        traversal.width = min(traversal.width, self.width)
        traversal.fill([steps, span], [panel])


def strips_for(lw: Lowering, element: Lambda) -> Strips | None:
    if element.effects or short_extent(element.extents[-1]) is not None:
        return None
    for nest in _nests(lw, element):
        if len(element.params) + len(nest) > 2 and (operands := _operands(lw, element, nest)):
            strips = Strips(lw, element, nest, operands)
            if strips.width and not strips.traversal.whole_rows:
                return None if tiled_fold(element, lw.layouts) else strips
    return None


def _nests(lw: Lowering, function: Lambda) -> Iterator[list[Lambda]]:
    """The nests of loops in `function` whose steps are all taken, and are known beforehand."""
    for loop in own_loops(function):
        if not isinstance(loop, Fold | For):
            continue
        body = loop.lambdas[0]
        if len(body.extents) == 1 and not body.effects and lw.knows(body.extents[0]):
            yield from ([body, *inner] for inner in _nests(lw, body))
            yield [body]


def _operands(lw: Lowering, element: Lambda, nest: Sequence[Lambda]) -> list[Node]:
    """The largest parts of the innermost step that make strided reads, and that are repeated."""
    column, step = last_index(element), last_index(nest[-1])
    own = {column.id, step.id}
    known = lw.bound | own | {body.ids[0] for body in (element, *nest)}
    parts = postorder(nest[-1].results, lambda node: () if node.free <= known else node.operands)
    return [
        node
        for node in parts
        if own <= node.free <= known
        and not (node.rank or isinstance(node, Op | Lambda))
        and any(
            read_cost(lw.layouts, read, column) > CONTIGUOUS
            for read in reads_in(inside([node], own))
        )
    ]
