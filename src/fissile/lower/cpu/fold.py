"""`Fold`: across threads on the host, across lanes in a task, and step by step in each lane.

Floats are summed in short blocks whose totals are joined pairwise, so the error grows with the
logarithm of the length. Blocks and tasks follow from the length alone: the bits do not depend on
the threads.
"""

from collections.abc import Callable, Sequence

from fissile.ir import build
from fissile.ir.array import TRUE, Fold, Lambda, Prim
from fissile.ir.builder import Cell, Value
from fissile.ir.types import BOOL
from fissile.ir.walk import apply, body_of
from fissile.lower.cpu.state import Lowering, Place
from fissile.lower.cpu.sweep import Sweep, at_index
from fissile.lower.cpu.vectors import fits_lanes, interleaved, item_work, native_lanes, wants_lanes
from fissile.lower.cpu.workload import SHORTEST_TASK, ceiling, estimate
from fissile.passes.accesses import GATHERED, last_index, per_item, read_cost, reads_in
from fissile.passes.fast_math import contracted

#: Steps in a block: of a fold that rounds, and of an exact one, which only polls between blocks.
_ROUNDED_BLOCK, _EXACT_BLOCK = 32, 4096
#: A fold of 2 ** `_LEVELS` blocks would take days.
_LEVELS = 40
_MOST_TASKS = 512
#: With no more work than this for each item, one long fold keeps memory busy without prefetching.
_LIGHT = 8
_EXACT_OPS = frozenset(("minimum", "maximum", "select", "negative", "absolute"))


def rounds(combine: Lambda) -> bool:
    """Whether the result depends on how the operands are grouped."""
    return any(
        isinstance(node, Prim) and node.dtype.kind == "f" and node.op not in _EXACT_OPS
        for node in body_of(combine)
    )


def get(cells: Sequence[Cell]) -> list[Value]:
    return [cell.get() for cell in cells]


def put(cells: Sequence[Cell], values: Sequence[Value]) -> None:
    for cell, value in zip(cells, values, strict=True):
        cell.set(value)


class Accumulator:
    """The running total of `op`, in each lane if there are lanes."""

    def __init__(self, lw: Lowering, op: Fold) -> None:
        self.lw, self.op, self.element = lw, op, op.element
        self.neutral = lw.values(op.neutral)
        self._add = op.combine
        if lw.maths.fast and lw.maths.fma:
            self._fuse_products()

    def _fuse_products(self) -> None:
        """Has the element give the factors of a product that is then added, for one fused step."""
        element, combine = self.op.element, self.op.combine
        totals = tuple(build.var(item.dtype) for item in element.results)
        factors = [
            x.args if isinstance(x, Prim) and x.op == "multiply" else (x,) for x in element.results
        ]
        params = [tuple(build.var(factor.dtype) for factor in each) for each in factors]
        items = [build.prim("multiply", *each) if len(each) == 2 else each[0] for each in params]
        if combine.effects or all(len(each) == 1 for each in factors):
            return
        results = [contracted(total) or total for total in apply(combine, (*totals, *items), TRUE)]
        self._add = build.function(totals + sum(params, ()), results)
        self.element = Lambda(element.token, element.params, element.effects, sum(factors, ()))

    def start(self) -> None:
        self.cells = [self.lw.k.cell(value) for value in self.neutral]

    def add(self, values: list[Value], *_: object) -> None:
        """Adds the results of `self.element`."""
        put(self.cells, self.lw.apply(self._add, get(self.cells) + values))

    def in_blocks(
        self,
        start: Value,
        stop: Value,
        stride: int,
        run: Callable[[Value, Value], None],
        steps: int | None = _ROUNDED_BLOCK,
    ) -> list[Value]:
        """The total of `run(first, last)` over blocks of `steps`, or None for a single block.

        A step adds `stride` items."""
        lw, k = self.lw, self.lw.k
        pairwise = rounds(self.op.combine)
        length = stride * (steps if steps and pairwise else _EXACT_BLOCK)
        self.start()
        if steps is None or (
            start.constant is not None
            and stop.constant is not None
            and stop.constant - start.constant <= length
        ):
            run(start, stop)
            return get(self.cells)
        width = max(1, lw.width)
        stack = (
            [k.scratch(_LEVELS * width * cell.dtype.itemsize) for cell in self.cells]
            if pairwise
            else []
        )
        block, depth = k.cell(0), k.cell(0)
        with k.loop():
            number = block.get()
            first = start + number * length
            run(first, (first + length).min(stop))
            more = k.special("any", BOOL, first + length < stop)
            if pairwise:  # like a binary counter: totals of equal size join, and at the end all do
                carries = k.cell(k.select(more, number, -1))
                with k.loop():
                    k.stay_while((carries.get() & 1).ne(0) & (depth.get() > 0))
                    carries.set(carries.get() >> 1)
                    depth.set(depth.get() - 1)
                    slot = depth.get() * width + lw.lane
                    earlier = [k.load(c.dtype, level, slot) for c, level in zip(self.cells, stack)]
                    put(self.cells, lw.apply(self.op.combine, earlier + get(self.cells)))
            k.stay_while(more)
            if pairwise:
                slot = depth.get() * width + lw.lane
                for cell, level in zip(self.cells, stack):
                    k.store(level, slot, cell.get())
                put(self.cells, self.neutral)
                depth.set(depth.get() + 1)
            block.set(number + 1)
            lw.poll()
        return get(self.cells)

    def stepwise(
        self, start: Value, stop: Value, steps: int | None = _ROUNDED_BLOCK
    ) -> list[Value]:
        lw, element = self.lw, self.element
        # As one function, each field is finished before the next begins, which saves registers.
        totals = tuple([build.var(value.dtype) for value in self.neutral])
        sums = apply(self._add, totals + element.results, element.token)
        step = Lambda(element.token, element.params, element.effects, sums)

        def run(first: Value, last: Value) -> None:
            with lw.k.range(first, last) as index:
                with lw.scope(zip([total.id for total in totals], get(self.cells))):
                    with at_index(lw, step, index) as values:
                        put(self.cells, values)

        return self.in_blocks(start, stop, 1, run, steps)


def across_lanes(lw: Lowering, combine: Lambda, totals: list[Value], ordered: bool) -> list[Value]:
    """Joins the lanes' totals. Each lane joins neighbours in order: none makes up an operand."""
    k, width = lw.k, lw.width
    gaps = [1 << level for level in range(width.bit_length() - 1)]
    for gap in gaps if ordered else reversed(gaps):
        if ordered:
            left = [k.shuffle([lane & ~gap for lane in range(width)], total) for total in totals]
            right = [k.shuffle([lane | gap for lane in range(width)], total) for total in totals]
        else:
            left, right = (
                totals,
                [k.shuffle([lane ^ gap for lane in range(width)], t) for t in totals],
            )
        totals = lw.apply(combine, left + right)
    return [k.lane(total, 0) for total in totals]


def _width(lw: Lowering, op: Fold) -> int:
    if not (wants_lanes(lw, op.element) and fits_lanes(body_of(op.combine))):
        return 0
    if not op.commutative or (
        lw.place is Place.TASK and last_index(op.element).extent.free - lw.host_ids
    ):
        return native_lanes(lw, op.element)  # gathered, or likely to be short
    return interleaved(lw, op.element, op.neutral)


def gathers(lw: Lowering, op: Fold) -> bool:
    index, reads = last_index(op.element), reads_in(per_item(op.element))
    return any(read_cost(lw.layouts, read, index) == GATHERED for read in reads)


def _in_task(lw: Lowering, op: Fold, start: Value, stop: Value, width: int) -> list[Value]:
    k, total = lw.k, Accumulator(lw, op)
    lw.evaluate(total.element.effects + total.element.results)
    if not width:
        return total.stepwise(start, stop)
    results = [k.cell(value) for value in total.neutral]
    if op.commutative:
        sweep = Sweep(lw, total.element, width)
        sweep.prefetches = not op.free <= lw.host_ids or item_work(op.element) > _LIGHT
        with lw.lanes(width):
            totals = total.in_blocks(start, stop, width, lambda a, b: sweep.run(a, b, total.add))
            put(results, across_lanes(lw, op.combine, totals, ordered=False))
    else:
        share = ceiling(stop - start, width) | 1  # odd, so that the lanes use different cache sets
        with lw.lanes(width) as lane:
            first = start + lane * share
            totals = total.stepwise(first, (first + share).min(stop))
            put(results, across_lanes(lw, op.combine, totals, ordered=True))
    return get(results)


def lower_fold(lw: Lowering, op: Fold) -> list[Value]:
    k, length = lw.k, lw.value(last_index(op.element).extent)
    start, stop, short = lw.spans.get(op.element.ids[-1], (k.const(0), length, False))
    if lw.place is Place.LANES:
        return Accumulator(lw, op).stepwise(start, stop, None if short else _ROUNDED_BLOCK)
    width = _width(lw, op)
    if lw.place is Place.TASK:
        if short and gathers(lw, op):  # a few gathers take longer than as many loads
            lw.evaluate(op.operands)
            return Accumulator(lw, op).stepwise(start, stop, None)
        return _in_task(lw, op, start, stop, width)

    time = estimate(lw, op)
    multiple = max(1, width)
    share = (
        ceiling(length, (time // (2 * SHORTEST_TASK)).min(_MOST_TASKS).max(1)) + multiple - 1
    ) & -multiple
    count = ceiling(length, share)
    neutral = lw.values(op.neutral)
    partials = [k.scratch(_MOST_TASKS * value.dtype.itemsize) for value in neutral]
    for slots, value in zip(partials, neutral):
        k.store(slots, 0, value)
    method = f"{width} lanes along the folded axis" if width else "lanes inside each item"
    with lw.kernel(op, method, count, time) as (task, _):
        totals = _in_task(lw, op, task * share, (task * share + share).min(length), width)
        for slots, value in zip(partials, totals):
            k.store(slots, task, value)
    gap = k.cell(1)
    with k.loop():
        step = gap.get()
        k.stay_while(step < count)
        with k.range(0, count - step, 2 * step) as left:
            pair = [
                k.load(v.dtype, slots, at)
                for at in (left, left + step)
                for slots, v in zip(partials, neutral)
            ]
            for slots, value in zip(partials, lw.apply(op.combine, pair)):
                k.store(slots, left, value)
        gap.set(2 * step)
    return [k.load(value.dtype, slots) for slots, value in zip(partials, neutral)]
