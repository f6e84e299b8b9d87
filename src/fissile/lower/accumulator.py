"""The running total of a fold. Floats are summed in short blocks that are joined pairwise."""

from collections.abc import Callable, Sequence

from fissile.analysis.operators import operators, rounds
from fissile.ir.array import TRUE, Fold, Lambda, Prim, build
from fissile.ir.array.build import prim
from fissile.ir.array.extremes import extreme_of, first_extreme
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply
from fissile.ir.kernel.builder import Cell, Value
from fissile.ir.types import BOOL, F32, F64
from fissile.lower.state import Lowering, at_index
from fissile.passes.simplify.fast_math import contracted

#: Steps in a block: of a fold that rounds, and of an exact one, which only polls between blocks.
ROUNDED_BLOCK, _EXACT_BLOCK = 32, 4096
#: A fold of 2 ** `_LEVELS` blocks would take days.
_LEVELS = 40


def get(cells: Sequence[Cell]) -> list[Value]:
    return [cell.get() for cell in cells]


def put(cells: Sequence[Cell], values: Sequence[Value]) -> None:
    for cell, value in zip(cells, values, strict=True):
        cell.set(value)


def _factors(item: Node, most: int) -> Nodes:
    """The factors of the products that `item` is a sum of, two for each; or else `item` alone."""
    match item:
        case Prim("multiply", _, factors):
            return factors
        case Prim(
            "add" | "subtract" as op, dtype, (Prim("multiply", _, left), Prim("multiply", _, right))
        ) if most > 1 and dtype in (F32, F64):
            return *left, right[0] if op == "add" else prim("negative", right[0]), right[1]
    return (item,)


class Accumulator:
    """The running total of `op`, in each lane if there are lanes."""

    def __init__(self, lw: Lowering, op: Fold, in_order: bool = False) -> None:
        """If `in_order`, each lane meets its items in rising order, from the start of a run."""
        self.lw, self.op, self.element = lw, op, op.element
        self.neutral = lw.values(op.neutral)
        self._add = op.combine
        counts = in_order and op.element.results[1:] == op.element.params[-1:]
        self._extreme = extreme_of(op.combine) if counts else None
        if self._extreme:
            self._add = first_extreme(self._extreme, op.results[0].dtype, in_order=True)
        elif lw.maths.fma and (lw.maths.fast or op.products):
            self._fuse_products(2 if lw.maths.fast else op.products)

    def _fuse_products(self, most: int) -> None:
        """Has the element give the factors of the products that are then added, for fused steps."""
        element, combine = self.op.element, self.op.combine
        are_sums = set(operators(combine)) == {"add"}
        factors = [_factors(item, most if are_sums else 1) for item in element.results]
        if combine.effects or all(len(each) == 1 for each in factors):
            return
        totals = tuple(build.var(item.dtype) for item in element.results)
        params = [tuple(build.var(factor.dtype) for factor in each) for each in factors]
        items = [prim("multiply", *each) if len(each) == 2 else each[0] for each in params]
        results = [contracted(total) or total for total in apply(combine, (*totals, *items), TRUE)]
        for field, each in enumerate(params):
            if len(each) == 4:
                results[field] = prim("fma", *each[2:], prim("fma", *each[:2], totals[field]))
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
        steps: int | None = ROUNDED_BLOCK,
    ) -> list[Value]:
        """The total of `run(first, last)` over blocks of `steps`, or None for a single block.

        A step adds `stride` items."""
        lw, k = self.lw, self.lw.k
        pairwise = rounds(self.op.combine)
        length = stride * (steps if steps and pairwise else _EXACT_BLOCK)
        self.start()
        if self._extreme:  # should no item beat the neutral value, all tie, and the first wins
            self.cells[1].set(start)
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

    def stepwise(self, start: Value, stop: Value, steps: int | None = ROUNDED_BLOCK) -> list[Value]:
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
