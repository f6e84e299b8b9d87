"""Emits `RegisterTiles`, for contractions such as `a @ b`, min-plus or a table of distances.

What a step needs of the columns is computed once and packed into panels, each as wide as a tile of
registers, which stay in the second-level cache. A few rows at a time then pass over the panels, so
that each vector that is loaded serves all of those rows.
"""

from collections.abc import Callable, Sequence

from fissile.analysis.accesses import reads_in, transposed_read
from fissile.analysis.cost import record_bytes
from fissile.analysis.loop_nests import last_index, only
from fissile.ir.array import Bounded, Cond, Fold, Index, Lambda, Op, Result, Var, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import inside, replace_inside
from fissile.ir.kernel.builder import Value
from fissile.lower import buffers
from fissile.lower.accumulator import Accumulator, get, put
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.tiles.folds import Block
from fissile.lower.cpu.tiles.transposes import transpose
from fissile.lower.cpu.traversal import Traversal
from fissile.lower.state import Buffer, at_index
from fissile.passes.loops.unroll_and_jam import jam
from fissile.schedule.cpu.contraction import RegisterTiles
from fissile.schedule.cpu.folds import Sizes
from fissile.schedule.cpu.memory import CACHE_LINE


class Contraction:
    def __init__(self, lw: Lowering, schedule: RegisterTiles) -> None:
        self.lw, self.schedule, self.row = lw, schedule, schedule.row
        self.element, self.fold = schedule.element, schedule.fold
        self.column, self.step = last_index(self.element), last_index(self.fold.element)
        self.height, self.width = schedule.height, schedule.multiple
        self.left, self.right = schedule.left, schedule.right
        self.panels: dict[Node, Var] = {n: build.var(n.dtype, 2) for n in self.right + self.left}
        self.rows = [build.var(self.row.dtype) for _ in range(self.height)]
        self.tile = self._jammed()

    def _jammed(self) -> Nodes:
        """The totals of each row of a register tile in turn, from the panels."""
        reads = {node: Index(self.panels[node], (self.row, self.step)) for node in self.left}
        reads |= {node: Index(self.panels[node], (self.step, self.column)) for node in self.right}
        totals = replace_inside(only(self.element, self.fold), reads).results
        return sum(jam(totals, self.row, self.rows), ())

    @staticmethod
    def _depth(size: Sizes) -> Value:
        """The steps that a panel has room for: a transposed one is written in squares."""
        return ((size.steps + 63) & -64) + 2  # so that panels start in different cache sets

    def memory(self, size: Sizes) -> Value:
        items = size.columns * record_bytes(self.right) + self.height * record_bytes(self.left)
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
                corner = (first - block.columns[0]) * depth - block.steps[0] * self.width - first
                strides = k.const(self.width), k.const(1)
            else:
                corner, strides = -(first * depth) - block.steps[0], (depth, k.const(1))
            return buffers.window(node.dtype, places[node] + corner * node.dtype.itemsize, strides)

        with lw.scope([(self.element.ids[0], None)]):
            self._pack_columns(block, panel)
            is_flat = self.schedule.is_flat(*lw.values((self.row.extent, self.column.extent)))
            with k.range(*block.rows, self.height) as top:
                left = [panel(node, top) for node in self.left]
                self._pack_rows(block, top, left)
                rows = [(top + r).min(block.rows[1] - 1) for r in range(self.height)]
                with (
                    lw.scope(zip([var.id for var in self.rows], rows)),
                    k.range(*block.columns, self.width) as first,
                ):
                    panels = [panel(node, first) for node in self.right] + left
                    with lw.scope(zip([var.id for var in self.panels.values()], panels)):
                        self._run_tile(block, top, first, totals)
                    with k.when(is_flat & top.eq(block.rows[0])), lw.scope():
                        self._prefetch(block.steps[1], size.steps, first)
                lw.poll()

    def _pack_columns(self, block: Block, panel: Callable[[Node, Value], Buffer]) -> None:
        """Step by step, so as to read along rows. Lanes past the last column get zeros."""
        lw, k, computed = self.lw, self.lw.k, []
        for node in self.right:
            if (read := transposed_read(lw.layouts, node, self.step, self.column)) is None:
                computed.append(node)
                continue
            with k.range(*block.columns, self.width) as first:
                columns = first, (first + self.width).min(block.columns[1])
                ranges = {self.step: block.steps, self.column: columns}
                transpose(lw, read, ranges, panel(node, first), k.const(self.width), self.width)
        if not computed:
            return
        element = Lambda(self.fold.element.token, (self.column,), (), tuple(computed))
        with k.range(*block.steps) as step, lw.scope([(self.step.id, step)]):
            lw.evaluate(element.results)
            with k.range(*block.columns, self.width) as first:
                panels, count = [panel(node, first) for node in computed], block.columns[1] - first
                with lw.lanes(self.width) as lane:
                    cells = [k.cell(0, node.dtype) for node in computed]
                    with k.when(count >= self.width):
                        with at_index(lw, element, first + lane) as values:
                            put(cells, values)
                    with k.otherwise(), k.when(lane < count):
                        with at_index(lw, element, first + lane) as values:
                            put(cells, values)
                    for each, value in zip(panels, get(cells)):
                        k.store(*buffers.address(lw, each, [step, first + lane]), value)

    def _prefetch(self, start: Value, count: Value, first: Value) -> None:
        """What the panel at `first` will hold for `count` steps from `start`, where they exist."""
        lw, k = self.lw, self.lw.k
        reads = [x for x in self.right if isinstance(x, Index) and self.schedule.packs_along_rows]
        with k.range(start, (start + count).min(lw.value(self.step.extent))) as step:
            with lw.scope([(self.step.id, step), (self.column.id, first)]):
                for read in reads:
                    pointer, at = buffers.address(
                        lw, lw.buffer(read.array), lw.values(read.indices)
                    )
                    for line in range(0, self.width * read.dtype.itemsize, CACHE_LINE):
                        k.do("prefetch", pointer + at * read.dtype.itemsize + line)

    def _pack_rows(self, block: Block, top: Value, panels: Sequence[Buffer]) -> None:
        if panels:
            token, rows = self.fold.element.token, (top, (top + self.height).min(block.rows[1]))
            element = Lambda(token, (self.row, self.step), (), tuple(self.left))
            Traversal.of(self.lw, element).fill([rows, block.steps], panels)

    def _run_tile(self, block: Block, top: Value, first: Value, totals: Sequence[Buffer]) -> None:
        lw, k = self.lw, self.lw.k
        [fold] = {total.op for total in self.tile if isinstance(total, Result)}
        assert isinstance(fold, Fold)
        lw.evaluate(fold.operands)
        start, stop = block.steps
        if region := self.schedule.region:
            row = top + (self.height - 1) * region.last_row
            corner = (
                (self.row.id, row),
                (self.column.id, first + (self.width - 1) * region.last_column),
            )
            with lw.scope(corner):
                stop = k.select(lw.value(region.test), stop, start)

        def run(column: Value) -> None:
            with lw.scope([(self.column.id, column)]):
                lw.evaluate(fold.operands)
                values = Accumulator(lw, fold).stepwise(start, stop, self.schedule.serial_steps)
            for place, total in enumerate(self.tile):
                assert isinstance(total, Result)
                row, tile = top + place // len(totals), totals[place % len(totals)]
                k.store(*buffers.address(lw, tile, [row, column]), values[total.position])

        with lw.lanes(self.width) as lane:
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
