"""Contractions: folds over broadcast operands, such as `a @ b`, min-plus or a table of distances.

What a step needs of the columns is computed once and packed into panels, each as wide as a tile of
registers, which stay in the second-level cache. A few rows at a time then pass over the panels, so
that each vector that is loaded serves all of those rows.
"""

from collections.abc import Callable, Sequence

from fissile.analysis.accesses import reads_in
from fissile.analysis.cost import item_work
from fissile.analysis.loop_nests import last_index, only
from fissile.analysis.tiled_folds import operands_of
from fissile.ir.array import Bounded, Cond, Fold, Index, IndexVar, Lambda, Op, Result, Var, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import inside, replace_inside
from fissile.ir.kernel.builder import Value
from fissile.lower import buffers
from fissile.lower.accumulator import Accumulator, get, put
from fissile.lower.cpu.grain_size import ceiling, evenly, threads
from fissile.lower.cpu.state import Buffer, Lowering
from fissile.lower.cpu.tiles.folds import ENOUGH_TASKS, Block, Sizes
from fissile.lower.cpu.tiles.transposes import is_transposed, transpose
from fissile.lower.cpu.traversal import Traversal
from fissile.lower.cpu.vector_loop import at_index
from fissile.lower.cpu.vectors import at_most, native_lanes, registers_for
from fissile.passes.loops.unroll_and_jam import jam

_MOST_ROWS, _MOST_LANES = 8, 64
#: The most work in one step of a register tile.
_MOST_WORK = 400
#: A run's steps take this many bytes of one row, so that a tile's rows stay in the nearest cache.
_RUN_BYTES = 4096
_WIDEST = 512
#: Steps that are summed one after another, between joins of a pairwise sum.
_STRICT_STEPS, _FAST_STEPS = 64, 256
#: Each task packs for itself, so a thread gets few of them.
_TASKS_FOR_EACH_THREAD = 4
#: For the split of steps, a block counts as this high.
_USUAL_HEIGHT = 128


class Contraction:
    def __init__(self, lw: Lowering, element: Lambda, fold: Fold, row: IndexVar) -> None:
        self.lw, self.element, self.fold, self.row = lw, element, fold, row
        self.column, self.step = last_index(element), last_index(fold.element)
        self.height, self.multiple = self._register_tile()
        self.description = f"packed panels, tiles of {self.height} by {self.multiple} in registers"
        self.right = [n for n in operands_of(element, fold, row) if self.column.id in n.free]
        self.left = [
            node
            for node in operands_of(element, fold, self.column)
            if row.id in node.free and not isinstance(build.unpinned(node), Index)
        ]
        self.panels: dict[Node, Var] = {n: build.var(n.dtype, 2) for n in self.right + self.left}
        self.rows = [build.var(row.dtype) for _ in range(self.height)]
        self.tile = self._jammed()

    def _register_tile(self) -> tuple[int, int]:
        lw, steps = self.lw, self.fold.element
        lanes = native_lanes(lw, only(self.element, self.fold))
        room = lw.target.registers * 3 // 4 // registers_for(lw, self.fold.neutral, lanes)
        room = max(1, min(room, _MOST_WORK // max(1, item_work(steps))))
        vectors = 4 if room >= 20 else 2 if room >= 8 else 1
        width = min(vectors * lanes, max(lanes, at_most(_MOST_LANES, self.column.extent)))
        return min(_MOST_ROWS, room * lanes // width), width

    def _jammed(self) -> Nodes:
        """The totals of each row of a register tile in turn, from the panels."""
        reads = {node: Index(self.panels[node], (self.row, self.step)) for node in self.left}
        reads |= {node: Index(self.panels[node], (self.step, self.column)) for node in self.right}
        totals = replace_inside(only(self.element, self.fold), reads).results
        return sum(jam(totals, self.row, self.rows), ())

    def cut(self, whole: Sizes, copies: Value, tasks: Value) -> tuple[Sizes, Value, Value]:
        lw, k = self.lw, self.lw.k
        operands = max(1, _record(self.right))
        steps = evenly(
            whole.steps.max(1), _RUN_BYTES // max(4, self.fold.neutral[0].dtype.itemsize)
        )
        fitting = k.const(lw.target.cache_bytes * 7 // 16 // operands) // steps & -self.multiple
        width = evenly(whole.columns, fitting.min(_WIDEST).max(self.multiple), self.multiple)
        across = ceiling(whole.columns, width) * copies
        natural = across * ceiling(whole.rows, _USUAL_HEIGHT)
        splits = (whole.steps // steps).min(ENOUGH_TASKS // natural.max(1)).max(1)
        bands = ceiling(tasks.min(threads(lw) * _TASKS_FOR_EACH_THREAD), across * splits)
        fitting = lw.target.cache_bytes // 4 // _record(self.fold.neutral) // width
        height = evenly(whole.rows, ceiling(whole.rows, bands).min(fitting).max(1), self.height)
        return Sizes(height, width, steps), natural, steps

    @staticmethod
    def _depth(size: Sizes) -> Value:
        """The steps that a panel has room for: a transposed one is written in squares."""
        return ((size.steps + 63) & -64) + 2  # so that panels start in different cache sets

    def memory(self, size: Sizes) -> Value:
        items = size.columns * _record(self.right) + self.height * _record(self.left)
        return self._depth(size) * items

    def run(self, block: Block, size: Sizes, totals: Sequence[Buffer], memory: Value) -> None:
        lw, k, depth = self.lw, self.lw.k, self._depth(size)
        places = {}
        for node in self.panels:
            places[node] = memory
            count = size.columns if node in self.right else self.height
            memory += depth * count * node.dtype.itemsize

        def panel(node: Node, first: Value) -> Buffer:
            """The panel whose columns, or rows, start at `first`."""
            if node in self.right:
                corner = (first - block.columns[0]) * depth - block.steps[0] * self.multiple - first
                strides = k.const(self.multiple), k.const(1)
            else:
                corner, strides = -(first * depth) - block.steps[0], (depth, k.const(1))
            return buffers.window(node.dtype, places[node] + corner * node.dtype.itemsize, strides)

        with lw.scope([(self.element.ids[0], None)]):
            self._pack_columns(block, panel)
            with k.range(*block.rows, self.height) as top:
                left = [panel(node, top) for node in self.left]
                self._pack_rows(block, top, left)
                rows = [(top + r).min(block.rows[1] - 1) for r in range(self.height)]
                with (
                    lw.scope(zip([var.id for var in self.rows], rows)),
                    k.range(*block.columns, self.multiple) as first,
                ):
                    panels = [panel(node, first) for node in self.right] + left
                    with lw.scope(zip([var.id for var in self.panels.values()], panels)):
                        self._run_tile(block, top, first, totals)
                lw.poll()

    def _pack_columns(self, block: Block, panel: Callable[[Node, Value], Buffer]) -> None:
        """Step by step, so as to read along rows. Lanes past the last column get zeros."""
        lw, k, computed = self.lw, self.lw.k, []
        for node in self.right:
            read = build.unpinned(node)
            if not (isinstance(read, Index) and is_transposed(lw, read, self.step, self.column)):
                computed.append(node)
                continue
            with k.range(*block.columns, self.multiple) as first:
                columns = first, (first + self.multiple).min(block.columns[1])
                ranges = {self.step: block.steps, self.column: columns}
                width = self.multiple
                transpose(lw, read, ranges, panel(node, first), k.const(width), width)
        if not computed:
            return
        element = Lambda(self.fold.element.token, (self.column,), (), tuple(computed))
        with k.range(*block.steps) as step, lw.scope([(self.step.id, step)]):
            lw.evaluate(element.results)
            with k.range(*block.columns, self.multiple) as first:
                panels, count = [panel(node, first) for node in computed], block.columns[1] - first
                with lw.lanes(self.multiple) as lane:
                    cells = [k.cell(0, node.dtype) for node in computed]
                    with k.when(count >= self.multiple):
                        with at_index(lw, element, first + lane) as values:
                            put(cells, values)
                    with k.otherwise(), k.when(lane < count):
                        with at_index(lw, element, first + lane) as values:
                            put(cells, values)
                    for each, value in zip(panels, get(cells)):
                        k.store(*buffers.address(lw, each, [step, first + lane]), value)

    def _pack_rows(self, block: Block, top: Value, panels: Sequence[Buffer]) -> None:
        if panels:
            token, rows = self.fold.element.token, (top, (top + self.height).min(block.rows[1]))
            element = Lambda(token, (self.row, self.step), (), tuple(self.left))
            Traversal(self.lw, element).fill([rows, block.steps], panels)

    def _run_tile(self, block: Block, top: Value, first: Value, totals: Sequence[Buffer]) -> None:
        lw, k = self.lw, self.lw.k
        [fold] = {total.op for total in self.tile if isinstance(total, Result)}
        assert isinstance(fold, Fold)
        lw.evaluate(fold.operands)

        def run(column: Value) -> None:
            with lw.scope([(self.column.id, column)]):
                lw.evaluate(fold.operands)
                steps = _FAST_STEPS if lw.maths.fast else _STRICT_STEPS
                values = Accumulator(lw, fold).stepwise(*block.steps, steps)
            for place, total in enumerate(self.tile):
                assert isinstance(total, Result)
                row, tile = top + place // len(totals), totals[place % len(totals)]
                k.store(*buffers.address(lw, tile, [row, column]), values[total.position])

        with lw.lanes(self.multiple) as lane:
            if self._is_safe_past_the_end():
                run(first + lane)
            else:
                with k.when(lane < block.columns[1] - first, expected=True):
                    run(first + lane)

    def _is_safe_past_the_end(self) -> bool:
        """Whether lanes past the last column read only the panels, and cannot fail or loop."""
        nodes = [n for n in inside(self.tile, [self.column.id]) if self.column.id in n.free]
        return (
            all(read.array in self.panels.values() for read in reads_in(nodes))
            and not any(
                isinstance(n, Bounded) or (isinstance(n, Lambda) and n.effects) for n in nodes
            )
            and all(isinstance(n, Fold | Cond) for n in nodes if isinstance(n, Op))
        )


def _record(fields: Sequence[Node]) -> int:
    return sum(field.dtype.itemsize for field in fields)
