"""The innermost loop of every algorithm: whole vectors in the interior, masked ones elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fissile.analysis.accesses import items_apart, reads_in
from fissile.analysis.cost import item_work
from fissile.analysis.extents import constant_extent
from fissile.analysis.loop_nests import last_index, per_item
from fissile.ir.array import Lambda
from fissile.ir.kernel.builder import Value
from fissile.ir.types import BOOL
from fissile.lower import buffers
from fissile.lower.cpu.index_splitting import is_padded, pieces
from fissile.lower.cpu.partitioning import everywhere, interior
from fissile.lower.cpu.state import Level, Lowering
from fissile.lower.state import at_index as at_index

#: Beside this much work for each result, a mask costs nothing, and one copy of the code is enough.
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
    """If `wanted`, whole steps start only where `offset + index` is a multiple of `multiple`.

    If `loose`, they may overlap and start anywhere, which saves masked steps at the ends.
    """

    wanted: Value
    offset: Value
    multiple: int
    loose: Value


class Sweep:
    """Runs `element` along its last index. The others must be bound."""

    def __init__(
        self, lw: Lowering, element: Lambda, width: int, narrow: int | None = None
    ) -> None:
        """Masked steps take `narrow` lanes. Inside `Lowering.lanes`, all steps take those lanes."""
        self.lw, self.element, self.width = lw, element, width
        self.prefetches = lw.level is not Level.HOST
        self.narrow = min(narrow or width, width)
        lw.evaluate(element.roots)
        inner = interior(lw, element)
        if not inner.thin and is_padded(lw, element):
            inner = everywhere(element)
        cut = pieces(lw, inner.element)
        self.inner: Lambda | None = cut.element
        self.tests = list(zip(cut.tests, lw.values([test.edge for test in cut.tests])))
        self.start, stop, holds = lw.values((inner.start, inner.stop, inner.holds))
        self.stop = lw.k.select(holds & lw.value(cut.holds), stop, 0)
        heavy = cut.element is element and item_work(element) > _HEAVY * len(element.results)
        too_short = (constant_extent(element.extents[-1]) or width) < width
        if lw.target.mask_registers and (heavy or too_short):
            self.inner, self.narrow = None, self.width
        elif too_short:
            self.inner = None

    @contextmanager
    def _lanes(self, width: int) -> Iterator[Value]:
        if self.lw.level is Level.LANES:
            yield self.lw.lane
        else:
            with self.lw.lanes(width) as lane:
                yield lane

    def _prefetch(self, element: Lambda) -> None:
        """The processor's own prefetching stops at each page, and while other work goes on."""
        if not self.prefetches:
            return
        lw, index = self.lw, last_index(element)
        streams = {
            read.array: (read, step)
            for read in reads_in(per_item(element))
            if read in lw.items
            and read.array.free <= lw.host_ids
            and (step := items_apart(lw.layouts, read, index))
        }
        for array, (read, step) in streams.items():
            buffer = lw.buffer(array)
            pointer, position = buffers.address(lw, buffer, lw.values(read.indices))
            start = pointer + lw.k.lane(position, 0) * buffer.dtype.itemsize
            for line in range(0, self.width * step * buffer.dtype.itemsize, 64):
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
            here = position.get()
            k.stay_while(here < stop)
            if self.inner is None:
                position.set(self._masked(here, stop, use, None))
                return
            last, outcomes = stop.min(self.stop), []
            for test, edge in self.tests:
                last = k.select(here < edge, last.min(edge), last)
                outcomes.append((test.var.id, here >= edge if test.rising else here < edge))
            first, end, onward = self._whole_steps(start, here, last, alignment)
            with k.when((first >= self.start) & (first < end)), lw.scope(outcomes):
                lw.evaluate(self.inner.roots)
                with k.range(first, end, self.width) as index, self._lanes(self.width) as lane:
                    with at_index(lw, self.inner, index + lane) as values:
                        self._prefetch(self.inner)
                        use(values, Step(index, index + lane, True))
                position.set(onward)
            with k.otherwise():
                position.set(self._masked(here, stop, use, alignment))

    def _whole_steps(
        self, start: Value, here: Value, last: Value, alignment: Alignment | None
    ) -> tuple[Value, Value, Value]:
        """The range of the next whole steps, which may be empty, and where to go on from."""
        k, width = self.lw.k, self.width
        end = here + ((last - here) & -width)
        if alignment is None:
            return here, end, end
        gap = -(alignment.offset + here) & (alignment.multiple - 1)
        early = alignment.wanted & gap.ne(0)
        loose = k.const(False, BOOL) if self.tests else alignment.loose
        head = loose & early & (here < end)
        tail = loose & end.eq(here) & (here < last) & (last - width >= start)
        first = k.select(tail, last - width, here)
        return (
            first,
            k.select(head | tail, first + width, k.select(early, here, end)),
            k.select(tail, last, k.select(head, here + gap, end)),
        )

    def _masked(
        self,
        here: Value,
        stop: Value,
        use: Callable[[list[Value], Step], None],
        alignment: Alignment | None,
    ) -> Value:
        """Takes one masked step, and gives the index after it."""
        lw, k = self.lw, self.lw.k
        count = (stop - here).min(self.narrow)
        if alignment:
            gap = alignment.multiple - ((alignment.offset + here) & (alignment.multiple - 1))
            count = k.select(alignment.wanted, count.min(gap), count)
        folding = lw.level is Level.LANES  # a short row may have no other kind of step
        with self._lanes(self.narrow) as lane, k.when(lane < count, expected=True):
            with at_index(lw, self.element, here + lane) as values:
                if folding or self.inner is None:
                    self._prefetch(self.element)
                use(values, Step(here, here + lane, False))
        return here + count
