"""A `Foreign` operation with a `Fourier`: one kernel, in which no Python runs.

A thread copies a few lines along the axis into planes of its own, transforms them there and copies
them out. The operation's function takes all other lengths, and data that is not finite, so that
infinities spread just as in NumPy.
"""

from collections.abc import Callable

from fissile.ir.array import Foreign, Fourier
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, unravel
from fissile.ir.types import I64, POINTER
from fissile.lower import buffers
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.stockham import Passes
from fissile.lower.foreign import lower_foreign
from fissile.lower.fourier.butterflies import Planes
from fissile.lower.fourier.lines import Lines
from fissile.lower.state import Item
from fissile.schedule.base import Level
from fissile.schedule.cpu.fourier import for_fourier
from fissile.schedule.cpu.grain_size import task_count

#: Each plane starts this far past a multiple of a page, so that their rows share no cache sets.
_PAGE, _STAGGER = 4096, 5 * 64


def lower_fourier(lw: Lowering, op: Foreign) -> list[Item]:
    if lw.level is not Level.HOST:
        return lower_foreign(lw, op)
    k, lines = lw.k, _Lines(lw, op)
    data, is_left = k.cell(0, POINTER), k.scratch(8)
    k.store(is_left, 0, 1)
    with k.when(lines.is_supported()):
        k.store(is_left, 0, 0)
        with lines.arrays() as result:
            lines.launch(is_left)
        data.set(result.data)
        with k.when(k.load(I64, is_left).ne(0), expected=False):
            lw.release(result)
    with k.when(k.load(I64, is_left).ne(0)):
        data.set(lower_foreign(lw, op)[0].data)
    made = data.get()
    return [buffers.dense(lines.dtype, made, made, lines.shape)]


class _Lines(Lines):
    lw: Lowering

    def __init__(self, lw: Lowering, op: Foreign) -> None:
        super().__init__(lw, op)
        self.schedule = for_fourier(lw.setting, self.dtype)
        self.passes = Passes(lw, self.dtype, self.schedule.lanes)

    def is_supported(self) -> Value:
        k = self.lw.k
        rest = k.cell(self.height.max(1))
        for radix in Fourier.RADICES:
            with k.loop():
                k.stay_while((rest.get() % radix).eq(0))
                rest.set(rest.get() // radix)
        is_even = (self.n & int(self.is_real)).eq(0)
        return rest.get().eq(1) & is_even & (self.height > 0) & (self.given > 0) & (self.count > 0)

    def launch(self, is_left: Value) -> None:
        lw, k, lanes = self.lw, self.lw.k, self.schedule.lanes
        width = k.select(self.schedule.is_across(self.run, self.height, self.stride), lanes, 1)
        blocks = self.count // self.run * ceiling(self.run, width)
        time = self.schedule.duration(self.count, self.height)
        each = ceiling(blocks, task_count(lw, time))
        size = ceiling(self.height * width * self.dtype.itemsize, _PAGE) * _PAGE + _STAGGER
        with lw.kernel(self.op, self.schedule, ceiling(blocks, each), time, False) as (task, _):
            room = buffers.allocate_bytes(lw, 4 * size)
            planes, spare = Planes(room, room + size), Planes(room + 2 * size, room + 3 * size)
            with k.range(task * each, (task * each + each).min(blocks)) as block:
                self._for_lines(block, width, lambda *at: self._copy_in(planes, *at))
                done = self.passes.transform(planes, spare, self.height, width, self.roots, self.n)
                with k.range(0, width) as column:  # its first item is the sum of all
                    total = self.passes.load(done, column)
                    with k.when((total.real * 0 + total.imag * 0).ne(0), expected=False):
                        k.atomic("store", I64, is_left, 1, ordering="monotonic")
                self._for_lines(block, width, lambda *at: self._copy_out(done, *at))
            k.do("fs_release", lw.call, room)

    def _for_lines(self, block: Value, width: Value, visit: Callable[..., None]) -> None:
        """`visit(first, column, width)`. The last block of a run overlaps the one before it."""
        k, lanes = self.lw.k, self.schedule.lanes
        with k.when(width.eq(1)):
            visit(block, k.const(0), 1)
        with k.otherwise():
            run, number = unravel(block, (block, ceiling(self.run, lanes)))
            with k.lanes(lanes) as lane:
                visit(run * self.run + (number * lanes).min(self.run - lanes), lane, lanes)

    def _copy_in(self, planes: Planes, first: Value, column: Value, width: int) -> None:
        start, spacing = self.starts(first, self.given)
        start += column * spacing
        with self.lw.k.range(0, self.height) as at:
            self.passes.store(planes, at * width + column, self.read(start, at))

    def _copy_out(self, planes: Planes, first: Value, column: Value, width: int) -> None:
        start, spacing = self.starts(first, self.made)
        start += column * spacing
        with self.lw.k.range(0, self.written) as at:
            self.write(start, at, lambda row: self.passes.load(planes, row * width + column))
