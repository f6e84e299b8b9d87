"""The lines that a `Fourier` transforms, and their way into and out of complex items.

A real line of even length is half as many complex items, and an inverse transform is the forward
one between conjugations.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fissile.ir.array import Foreign, Fourier
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import product, unravel
from fissile.ir.types import part_type
from fissile.lower import buffers
from fissile.lower.arguments import stored_shape
from fissile.lower.fourier.butterflies import Butterflies, Complex, Planes
from fissile.lower.state import Buffer, Lowering


class Lines:
    def __init__(self, lw: Lowering, op: Foreign) -> None:
        assert isinstance(op.native, Fourier)
        self.lw, self.op, self.name, axis = lw, op, op.native.name, op.native.axis
        [(dtype, rank)], (self.n, self.scale) = op.types, lw.values(op.args[3:])
        shape = lw.buffer(op.args[0]).shape[:rank]
        self.dtype, self.is_real = part_type(dtype), self.name in ("rfft", "irfft")
        self.butterflies = Butterflies(lw, self.dtype)
        #: The complex items that are transformed; and the items of a line, before and after.
        self.height = self.n // 2 if self.is_real else self.n
        self.given, self.made = shape[axis], self.height + 1 if self.name == "rfft" else self.n
        #: The places at which `write` must be called for each line.
        self.written = self.height + int(self.name == "rfft")
        self.stride = product(lw.k, shape[axis + 1 :])
        self.count = product(lw.k, shape[:axis]) * self.stride
        #: So many neighbouring lines are evenly spaced.
        self.run = lw.k.select(self.stride.eq(1), self.count, self.stride)
        self.shape = stored_shape(dtype, [*shape[:axis], self.made, *shape[axis + 1 :]])

    @contextmanager
    def arrays(self) -> Iterator[Buffer]:
        """Around the launch of the kernel. Gives the result."""
        lw = self.lw
        result = buffers.allocate(lw, self.dtype, self.shape)
        items, *roots = shared = [buffers.share(lw, node) for node in self.op.args[:3]]
        self.items, self.result = items.data, result.data
        self.roots = Planes(*[part.data for part in roots])
        yield result
        sizes = (self.op.args[0].dtype.itemsize, self.op.types[0][0].itemsize)
        lw.account(self.count * (self.given * sizes[0] + self.made * sizes[1]))
        for buffer in shared:
            lw.release(buffer)

    def starts(self, first: Value, length: Value) -> tuple[Value, Value]:
        """That of the line `first`, and the spacing of its run, if lines have that `length`."""
        outer, inner = unravel(first, (first, self.stride))
        return outer * length * self.stride + inner, self.lw.k.select(self.stride.eq(1), length, 1)

    def _parts(self, start: Value, at: Value, parts: int) -> list[Value]:
        """An item of a line, which zeros continue."""
        k, position = self.lw.k, start + at.min(self.given - 1) * self.stride
        found = k.read(self.dtype, self.items, position * parts, parts)
        return [k.select(at < self.given, each, k.const(0, self.dtype)) for each in found]

    def _joined(self, own: Complex, mirrored: Complex, at: Value) -> Complex:
        """Between the spectrum of a real line and that of its pairs, in either direction."""
        root, other = self.butterflies.load(self.roots, at), mirrored.conjugate()
        return own.plus(other).plus(self.butterflies.times(own.minus(other), root).turned())

    def read(self, start: Value, at: Value) -> Complex:
        """One of the items that are transformed."""
        if self.name == "rfft":
            return Complex(*self._parts(start, 2 * at, 1), *self._parts(start, 2 * at + 1, 1))
        if self.name == "irfft":
            k, ends = self.lw.k, [self._parts(start, each, 2) for each in (at, self.height - at)]
            zero = k.const(0, self.dtype)
            own, mirrored = (Complex(x, k.select(at.eq(0), zero, -y)) for x, y in ends)
            return self._joined(own, mirrored, at)
        item = Complex(*self._parts(start, at, 2))
        return item.conjugate() if self.name == "ifft" else item

    def write(self, start: Value, at: Value, load: Callable[[Value], Complex]) -> None:
        """`load` gives the items of the line once they are transformed."""
        k = self.lw.k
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
