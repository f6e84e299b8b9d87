"""The innermost loop of every algorithm: whole vectors in the interior, masked ones elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fissile.ir.array import Lambda
from fissile.ir.builder import Value
from fissile.lower import buffers
from fissile.lower.cpu.interior import interior
from fissile.lower.cpu.pieces import pieces
from fissile.lower.cpu.state import Lowering, Place
from fissile.lower.cpu.vectors import item_work
from fissile.lower.state import at_index as at_index
from fissile.passes.accesses import CONTIGUOUS, last_index, per_item, read_cost, reads_in

#: Beside this much work for each item, a mask costs nothing, and one copy of the code is enough.
_HEAVY = 64
#: How many bytes ahead to prefetch. Not a multiple of a page, so as to use other cache sets.
_AHEAD = 6656


class Step(NamedTuple):
    """One vector of items."""

    #: The index in the first lane, and in each lane.
    first: Value
    position: Value
    #: Whether all lanes are active, and aligned if that was asked for.
    whole: bool


class Alignment(NamedTuple):
    """If `wanted`, whole steps start only where `offset + index` is a multiple of `multiple`."""

    wanted: Value
    offset: Value
    multiple: int


class Sweep:
    """Runs `element` along its last index. The others must be bound."""

    def __init__(
        self, lw: Lowering, element: Lambda, width: int, narrow: int | None = None
    ) -> None:
        """Masked steps take `narrow` lanes. Inside `Lowering.lanes`, all steps take those lanes."""
        self.lw, self.element, self.width = lw, element, width
        self.prefetches = lw.place is not Place.HOST
        self.narrow = min(narrow or width, width)
        lw.evaluate(element.effects + element.results)
        inner = interior(lw, element)
        cut = pieces(lw, inner.element)
        self.inner: Lambda | None = cut.element
        self.tests = list(zip(cut.tests, lw.values([test.edge for test in cut.tests])))
        self.start, stop, holds = lw.values((inner.start, inner.stop, inner.holds))
        self.stop = lw.k.select(holds & lw.value(cut.holds), stop, 0)
        if cut.element is element and lw.target.has("avx512f") and item_work(element) > _HEAVY:
            self.masked_only()

    def masked_only(self) -> None:
        self.inner, self.narrow = None, self.width

    @contextmanager
    def _lanes(self, width: int) -> Iterator[Value]:
        if self.lw.place is Place.LANES:
            yield self.lw.lane
        else:
            with self.lw.lanes(width) as lane:
                yield lane

    def _prefetch(self, element: Lambda) -> None:
        """The processor's own prefetching stops at each page, and while other work goes on."""
        lw, index = self.lw, last_index(element)
        streams = {
            read.array: read
            for read in reads_in(per_item(element))
            if read in lw.items
            and read.array.free <= lw.host_ids
            and read_cost(lw.layouts, read, index) == CONTIGUOUS
        }
        for array, read in streams.items() if self.prefetches else ():
            buffer = lw.buffer(array)
            pointer, position = buffers.address(lw, buffer, lw.values(read.indices))
            start = pointer + lw.k.lane(position, 0) * buffer.dtype.itemsize
            for line in range(0, self.width * buffer.dtype.itemsize, 64):
                lw.k.do("prefetch", start + (_AHEAD + line))

    def run(
        self,
        start: Value,
        stop: Value,
        use: Callable[[list[Value], Step], None],
        alignment: Alignment | None = None,
    ) -> None:
        lw, k = self.lw, self.lw.k
        position = k.cell(start)
        with k.loop():
            if self.inner is not None:
                here, last, outcomes = position.get(), stop.min(self.stop), []
                for test, edge in self.tests:
                    last = k.select(here < edge, last.min(edge), last)
                    outcomes.append((test.var.id, here >= edge if test.rising else here < edge))
                end = here + ((last - here) & -self.width)
                ready = (here >= self.start) & (here < end)
                if alignment:
                    ready &= ~alignment.wanted | (
                        (alignment.offset + here) & (alignment.multiple - 1)
                    ).eq(0)
                with k.when(ready), lw.scope(outcomes):
                    lw.evaluate(self.inner.effects + self.inner.results)
                    with k.range(here, end, self.width) as first, self._lanes(self.width) as lane:
                        with at_index(lw, self.inner, first + lane) as values:
                            self._prefetch(self.inner)
                            use(values, Step(first, first + lane, True))
                    position.set(end)
            here = position.get()
            k.stay_while(here < stop)
            count = (stop - here).min(self.narrow)
            if alignment and self.inner is not None:
                gap = alignment.multiple - ((alignment.offset + here) & (alignment.multiple - 1))
                count = k.select(alignment.wanted, count.min(gap), count)
            folding = lw.place is Place.LANES  # a short row may have no other kind of step
            with self._lanes(self.narrow) as lane, k.when(lane < count, expected=True):
                with at_index(lw, self.element, here + lane) as values:
                    if folding or self.inner is None:
                        self._prefetch(self.element)
                    use(values, Step(here, here + lane, False))
            position.set(here + count)
