"""The butterflies of a Fourier transform, in Stockham's order, which reverses no digits.

The items are the columns of a matrix, with real and imaginary parts in planes of their own. Before
a pass of some radix, `done` rows of transforms exist, and it makes `radix` times as many:

    y[k, row, column] = sum over j of x[row, j, column] * root((k * done + row) * j, done * radix)
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from fissile.ir.kernel.builder import Operand, Value
from fissile.ir.types import DType
from fissile.lower.state import Lowering


class Complex(NamedTuple):
    real: Value
    imag: Value

    def plus(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def scaled(self, factor: Operand) -> Complex:
        return Complex(self.real * factor, self.imag * factor)

    def turned(self) -> Complex:
        """Times -i."""
        return Complex(self.imag, -self.real)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)


def _rotated(item: Complex, eighths: int) -> Complex:
    """Clockwise, by less than half a turn."""
    item = item.plus(item.turned()).scaled(math.sqrt(0.5)) if eighths & 1 else item
    return item.turned() if eighths & 2 else item


class Planes(NamedTuple):
    real: Value
    imag: Value


class Butterflies:
    def __init__(self, lw: Lowering, dtype: DType) -> None:
        self.lw, self.dtype = lw, dtype

    def load(self, planes: Planes, at: Operand) -> Complex:
        return Complex(*[self.lw.k.load(self.dtype, plane, at) for plane in planes])

    def store(self, planes: Planes, at: Operand, item: Complex) -> None:
        for plane, part in zip(planes, item):
            self.lw.k.store(plane, at, part)

    def times(self, a: Complex, b: Complex) -> Complex:
        real = self._fused(a.real, b.real, -(a.imag * b.imag))
        return Complex(real, self._fused(a.real, b.imag, a.imag * b.real))

    def _fused(self, a: Value, b: Operand, c: Value) -> Value:
        return self.lw.k.op("fma", a, b, c) if self.lw.maths.fma else a * b + c

    def of(self, items: Sequence[Complex], twiddles: Sequence[Complex]) -> list[Complex]:
        """One butterfly. Its first item has no twiddle."""
        return self._dft([items[0], *map(self.times, items[1:], twiddles)])

    def _dft(self, x: Sequence[Complex]) -> list[Complex]:
        if len(x) == 1:
            return list(x)
        if len(x) % 2 == 0:
            evens, odds = self._dft(x[::2]), self._dft(x[1::2])
            odds = [_rotated(item, 8 * number // len(x)) for number, item in enumerate(odds)]
            return [*map(Complex.plus, evens, odds), *map(Complex.minus, evens, odds)]
        # For an odd prime, results k and -k share the sums and differences of items j and -j.
        half = range(1, len(x) // 2 + 1)
        sums, differences = [x[j].plus(x[-j]) for j in half], [x[j].minus(x[-j]) for j in half]
        y = list(x)
        for total in sums:
            y[0] = y[0].plus(total)
        for number in half:
            angles = [2 * math.pi * (number * j % len(x)) / len(x) for j in half]
            even = self._combined(x[0], sums, [*map(math.cos, angles)])
            sine, *sines = map(math.sin, angles)
            odd = self._combined(differences[0].scaled(sine), differences[1:], sines).turned()
            y[number], y[-number] = even.plus(odd), even.minus(odd)
        return y

    def _combined(self, total: Complex, items: Sequence[Complex], weights: list[float]) -> Complex:
        for item, weight in zip(items, weights, strict=True):
            total = Complex(*[self._fused(part, weight, own) for part, own in zip(item, total)])
        return total
