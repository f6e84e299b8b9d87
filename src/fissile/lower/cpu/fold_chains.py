"""A fold along each row, then one down the columns, as in `f(x @ w) @ x` or `x @ p, r @ x`.

Each few rows are folded along just before they are folded down, so they come from memory once.
Where the rows are too long for one tile, the two run as kernels of their own.
"""

from collections.abc import Sequence

from fissile.analysis.loop_nests import only, own_loops
from fissile.ir.array import Fold, FoldChain, Generate
from fissile.ir.kernel.builder import Value
from fissile.ir.types import BOOL
from fissile.lower import buffers
from fissile.lower.cpu.generate import fill
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.tiles.folds import Block, Direct, Rest, keep_totals, lower_blocked_fold
from fissile.lower.cpu.traversal import Traversal
from fissile.lower.cpu.writer import Writer
from fissile.lower.state import Buffer
from fissile.schedule.cpu.folds import NARROW_ROWS, AlongThenDown, Sizes, schedule_fold_chain


def _fold_of(op: Generate) -> Fold:
    [fold] = own_loops(op.element)
    assert isinstance(fold, Fold)
    return fold


class _AlongThenDown(Direct):
    def __init__(self, lw: Lowering, along: Generate, schedule: AlongThenDown) -> None:
        super().__init__(lw, schedule)
        self.element, self.first = along.element, _fold_of(along)
        writer = Writer(lw, [lw.buffer(result) for result in along.results])
        self.rest = Rest(lw, along.element, self.first, [], None, writer)
        self.fits = schedule.fits(
            *lw.values((*schedule.fold.element.extents, *schedule.element.extents))
        )

    def run(self, block: Block, size: Sizes, totals: Sequence[Buffer], memory: Value) -> None:
        lw, k, tiles = self.lw, self.lw.k, []
        with k.when(self.fits), lw.scope():
            for result in self.first.results:
                itemsize = result.dtype.itemsize
                data = k.scratch(NARROW_ROWS * itemsize) + block.steps[0] * -itemsize
                tiles.append(buffers.window(result.dtype, data, (k.const(0), k.const(1))))
            keep_totals(Traversal.of(lw, only(self.element, self.first)), block.steps, tiles)
            self.rest.run([], block._replace(columns=block.steps), tiles)
        super().run(block, size, totals, memory)


def lower_fold_chain(lw: Lowering, op: FoldChain) -> list[Buffer]:
    along, down = own_loops(op.body)  # in the order of the results
    assert isinstance(along, Generate) and isinstance(down, Generate)

    def allocated(each: Generate) -> list[Buffer]:
        shape = lw.values(each.element.extents)
        return [buffers.allocate(lw, result.dtype, shape) for result in each.results]

    with lw.scope([(op.body.ids[0], None)]):
        lw.evaluate(along.operands)
        between = allocated(along)
        lw.wanted.update(along.results)
        lw.adopt(along, between)
        lw.evaluate(down.operands)
        schedule = schedule_fold_chain(lw.setting, down, _fold_of(down))
        method, outputs = _AlongThenDown(lw, along, schedule), allocated(down)
        with lw.k.when(~method.fits), lw.scope():
            fill(lw, along, between, lw.k.const(True, BOOL))
        lower_blocked_fold(lw, down, schedule, method, Writer(lw, outputs))
        if along.results[0] in op.body.results:
            for result in along.results:
                lw.disown(result)
            outputs = between + outputs
    return outputs
