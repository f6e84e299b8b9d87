"""The passes of a Fourier transform, from one pair of planes to another, with lanes along rows."""

from fissile.ir.array import Fourier
from fissile.ir.kernel.builder import Value
from fissile.ir.types import DType
from fissile.lower.cpu.routines import call
from fissile.lower.cpu.state import Lowering
from fissile.lower.fourier.butterflies import Butterflies, Planes


class Passes(Butterflies):
    lw: Lowering

    def __init__(self, lw: Lowering, dtype: DType, lanes: int) -> None:
        super().__init__(lw, dtype)
        self.lanes = lanes

    def transform(
        self, items: Planes, spare: Planes, height: Value, width: Value, roots: Planes, order: Value
    ) -> Planes:
        """Transforms the columns, and gives whichever planes then hold them.

        `roots` are all those of an `order` that `height` divides.
        """
        args = (*items, *spare, *roots, height, width, order)
        has_moved = call(self.lw, f"fourier.{self.dtype}", self._passes, args).ne(0)
        return Planes(*[self.lw.k.select(has_moved, *pair) for pair in zip(spare, items)])

    def _passes(self, *params: Value) -> Value:
        k, (*pointers, height, width, order) = self.lw.k, params
        cells, roots = [k.cell(each) for each in pointers[:4]], Planes(*pointers[4:])
        rows, rest, steps = k.cell(1), k.cell(height), k.cell(order)
        for radix in Fourier.RADICES:
            with k.loop():
                k.stay_while((rest.get() % radix).eq(0))
                now, done = [cell.get() for cell in cells], rows.get()
                rest.set(rest.get() // radix)
                steps.set(steps.get() // radix)
                planes, columns = (Planes(*now[:2]), Planes(*now[2:])), rest.get() * width
                self._pass(radix, *planes, done, columns, roots, steps.get())
                rows.set(done * radix)
                for cell, pointer in zip(cells, (*now[2:], *now[:2])):
                    cell.set(pointer)
                self.lw.poll()
        return cells[0].get().ne(pointers[0])

    def _pass(
        self,
        radix: int,
        x: Planes,
        y: Planes,
        done: Value,
        width: Value,
        roots: Planes,
        step: Value,
    ) -> None:
        k, whole = self.lw.k, width & -self.lanes
        with k.range(0, done) as row:
            twiddles = [self.load(roots, row * step * j) for j in range(1, radix)]

            def butterfly(column: Value) -> None:
                items = [self.load(x, (row * radix + j) * width + column) for j in range(radix)]
                for number, item in enumerate(self.of(items, twiddles)):
                    self.store(y, (number * done + row) * width + column, item)

            with k.lanes(self.lanes) as lane, k.range(0, whole, self.lanes) as first:
                butterfly(first + lane)
            with k.range(whole, width) as column:
                butterfly(column)
