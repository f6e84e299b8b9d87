"""The innermost loop of every algorithm: whole vectors in the interior, masked ones elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fissile.ir.array import Lambda
from fissile.ir.kernel.builder import Value
from fissile.ir.types import BOOL
from fissile.lower import buffers
from fissile.lower.cpu.state import Lowering
from fissile.lower.state import at_index
from fissile.passes.loops.strip_mining import BAND_ROWS
from fissile.schedule.base import Level
from fissile.schedule.cpu.loops import STEPS_THAT_REPAY_ALIGNMENT, left_to_masks, vector_loop_for
from fissile.schedule.cpu.memory import CACHE_LINE, PREFETCH_BYTES, prefetched, prefetched_rows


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
        self, lw: Lowering, element: Lambda, width: int, narrow: int, prefetches: bool
    ) -> None:
        """Masked steps take `narrow` lanes. Inside `Lowering.lanes`, all steps take those lanes."""
        self.lw, self.element, self.width, self.prefetches = lw, element, width, prefetches
        lw.evaluate(element.roots)
        inner, cut, has_whole_steps, self.narrow = vector_loop_for(
            lw.setting, element, width, narrow
        )
        self.inner = cut.element if has_whole_steps else None
        self.tests = list(zip(cut.tests, lw.values([test.edge for test in cut.tests])))
        self.start, stop, holds = lw.values((inner.start, inner.stop, inner.holds))
        self.stop = lw.k.select(holds & lw.value(cut.holds), stop, 0)

    @contextmanager
    def _lanes(self, width: int) -> Iterator[Value]:
        if self.lw.level is Level.LANES:
            yield self.lw.lane
        else:
            with self.lw.lanes(width) as lane:
                yield lane

    def _prefetch(self, element: Lambda) -> None:
        lw = self.lw
        reads = prefetched(lw.setting, element) if self.prefetches else []
        streams = {read.array: (read, step) for read, step in reads if read in lw.items}
        for array, (read, step) in streams.items():
            buffer = lw.buffer(array)
            pointer, position = buffers.address(lw, buffer, lw.values(read.indices))
            start = pointer + lw.k.lane(position, 0) * buffer.dtype.itemsize
            for line in range(0, self.width * step * buffer.dtype.itemsize, CACHE_LINE):
                lw.k.do("prefetch", start + (PREFETCH_BYTES + line))
        if self.prefetches:
            self._prefetch_next_band(element)

    def _prefetch_next_band(self, element: Lambda) -> None:
        """Each step asks for one of its rows, in turn."""
        lw, k = self.lw, self.lw.k
        reads = {read.array: read for read in prefetched_rows(element) if read in lw.items}
        for array, read in reads.items():
            buffer, (*outer, row, column) = lw.buffer(array), lw.values(read.indices)
            ahead = k.lane(row, 0) + BAND_ROWS + (column & BAND_ROWS - 1)
            position = buffers.flat_index(buffer, [*outer, ahead, column])
            k.do("prefetch", buffer.data + position * buffer.dtype.itemsize)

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
        loose = k.const(False, BOOL) if self.tests else alignment.loose
        is_short = loose & (last - start < STEPS_THAT_REPAY_ALIGNMENT * width)
        early = alignment.wanted & gap.ne(0) & ~is_short
        head = loose & early & (here < end)
        masked = left_to_masks(self.lw.setting, width, self.narrow)
        tail = loose & end.eq(here) & (here + masked < last) & (last - width >= start)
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
