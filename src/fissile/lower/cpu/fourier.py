"""A `Foreign` operation with a `Fourier`: one kernel, in which no Python runs.

A thread copies a few lines along the axis into planes of its own, transforms them there and copies
them out. A real line of even length is half as many complex items. The operation's function takes
all other lengths, and data that is not finite, so that infinities spread just as in NumPy.
"""

from collections.abc import Callable

from fissile.ir.array import Foreign, Fourier
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product, unravel
from fissile.ir.types import I64, POINTER, part_type
from fissile.lower import buffers
from fissile.lower.arguments import stored_shape
from fissile.lower.cpu.butterflies import Butterflies, Complex, Planes
from fissile.lower.cpu.state import Lowering
from fissile.lower.foreign import lower_foreign
from fissile.lower.state import Item
from fissile.schedule.base import Level
from fissile.schedule.cpu.fourier import RADICES, for_fourier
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
        result = buffers.allocate(lw, lines.dtype, lines.shape)
        items, *roots = shared = [buffers.share(lw, node) for node in op.args[:3]]
        lines.launch(items.data, Planes(*[part.data for part in roots]), result.data, is_left)
        for buffer in shared:
            lw.release(buffer)
        data.set(result.data)
        with k.when(k.load(I64, is_left).ne(0), expected=False):
            lw.release(result)
    with k.when(k.load(I64, is_left).ne(0)):
        data.set(lower_foreign(lw, op)[0].data)
    made = data.get()
    return [buffers.dense(lines.dtype, made, made, lines.shape)]


class _Lines:
    def __init__(self, lw: Lowering, op: Foreign) -> None:
        assert isinstance(op.native, Fourier)
        self.lw, self.op, self.name, axis = lw, op, op.native.name, op.native.axis
        [(dtype, rank)], (self.n, self.scale) = op.types, lw.values(op.args[3:])
        shape = lw.buffer(op.args[0]).shape[:rank]
        self.dtype, self.is_real = part_type(dtype), self.name in ("rfft", "irfft")
        self.schedule = for_fourier(lw.setting, self.dtype)
        self.butterflies = Butterflies(lw, self.dtype, self.schedule.lanes)
        #: The complex items that are transformed; and the items of a line, before and after.
        self.height = self.n // 2 if self.is_real else self.n
        self.given, self.made = shape[axis], self.height + 1 if self.name == "rfft" else self.n
        self.stride = product(lw.k, shape[axis + 1 :])
        self.count = product(lw.k, shape[:axis]) * self.stride
        #: So many neighbouring lines are evenly spaced.
        self.run = lw.k.select(self.stride.eq(1), self.count, self.stride)
        self.shape = stored_shape(dtype, [*shape[:axis], self.made, *shape[axis + 1 :]])

    def is_supported(self) -> Value:
        k = self.lw.k
        rest = k.cell(self.height.max(1))
        for radix in RADICES:
            with k.loop():
                k.stay_while((rest.get() % radix).eq(0))
                rest.set(rest.get() // radix)
        is_even = (self.n & int(self.is_real)).eq(0)
        return rest.get().eq(1) & is_even & (self.height > 0) & (self.given > 0) & (self.count > 0)

    def launch(self, items: Value, roots: Planes, result: Value, is_left: Value) -> None:
        lw, k, lanes = self.lw, self.lw.k, self.schedule.lanes
        self.items, self.roots, self.result = items, roots, result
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
                done = self.butterflies.transform(planes, spare, self.height, width, roots, self.n)
                with k.range(0, width) as column:  # its first item is the sum of all
                    total = self.butterflies.load(done, column)
                    with k.when((total.real * 0 + total.imag * 0).ne(0), expected=False):
                        k.atomic("store", I64, is_left, 1, ordering="monotonic")
                self._for_lines(block, width, lambda *at: self._copy_out(done, *at))
            k.do("fs_release", lw.call, room)
        sizes = (self.op.args[0].dtype.itemsize, self.op.types[0][0].itemsize)
        lw.account(self.count * (self.given * sizes[0] + self.made * sizes[1]))

    def _for_lines(self, block: Value, width: Value, visit: Callable[..., None]) -> None:
        """`visit(first, column, width)`. The last block of a run overlaps the one before it."""
        k, lanes = self.lw.k, self.schedule.lanes
        with k.when(width.eq(1)):
            visit(block, k.const(0), 1)
        with k.otherwise():
            run, number = unravel(block, (block, ceiling(self.run, lanes)))
            with k.lanes(lanes) as lane:
                visit(run * self.run + (number * lanes).min(self.run - lanes), lane, lanes)

    def _start(self, first: Value, column: Value, length: Value) -> Value:
        outer, inner = unravel(first, (first, self.stride))
        spacing = self.lw.k.select(self.stride.eq(1), length, 1)
        return outer * length * self.stride + inner + column * spacing

    def _read(self, start: Value, at: Value, parts: int) -> list[Value]:
        """An item of a line, which zeros continue."""
        k, position = self.lw.k, start + at.min(self.given - 1) * self.stride
        found = k.read(self.dtype, self.items, position * parts, parts)
        return [k.select(at < self.given, each, k.const(0, self.dtype)) for each in found]

    def _joined(self, own: Complex, mirrored: Complex, at: Value) -> Complex:
        """Between the spectrum of a real line and that of its pairs, in either direction."""
        root, other = self.butterflies.load(self.roots, at), mirrored.conjugate()
        return own.plus(other).plus(self.butterflies.times(own.minus(other), root).turned())

    def _copy_in(self, planes: Planes, first: Value, column: Value, width: int) -> None:
        """An inverse transform is the forward one between conjugations."""
        k, start = self.lw.k, self._start(first, column, self.given)
        with k.range(0, self.height) as at:
            if self.name == "rfft":
                item = Complex(*self._read(start, 2 * at, 1), *self._read(start, 2 * at + 1, 1))
            elif self.name == "irfft":
                ends = [self._read(start, each, 2) for each in (at, self.height - at)]
                zero = k.const(0, self.dtype)
                own, mirrored = (Complex(x, k.select(at.eq(0), zero, -y)) for x, y in ends)
                item = self._joined(own, mirrored, at)
            else:
                item = Complex(*self._read(start, at, 2))
                item = item.conjugate() if self.name == "ifft" else item
            self.butterflies.store(planes, at * width + column, item)

    def _copy_out(self, planes: Planes, first: Value, column: Value, width: int) -> None:
        k, start = self.lw.k, self._start(first, column, self.made)

        def load(at: Value) -> Complex:
            return self.butterflies.load(planes, at * width + column)

        with k.range(0, self.height + int(self.name == "rfft")) as at:
            if self.name == "rfft":
                own, mirrored = (k.select(x.eq(self.height), 0, x) for x in (at, self.height - at))
                item = self._joined(load(own), load(mirrored), at).scaled(self.scale * 0.5)
            else:
                item = load(at).scaled(self.scale)
            if self.name in ("ifft", "irfft"):
                item = Complex(item.real, 0.0 - item.imag)  # as in NumPy, a zero stays positive
            if self.name == "irfft":
                for number, part in enumerate(item):
                    k.store(self.result, start + (2 * at + number) * self.stride, part)
            else:
                k.store(self.result, 2 * (start + at * self.stride), *item)
