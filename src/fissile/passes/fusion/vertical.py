"""Fuses producers into their consumers: each `Generate` is inlined, staged by row, or stored.

    p = generate(n, i -> x[i] * y[i])
    fold(n, i -> p[i])                      ->      fold(n, i -> x[i] * y[i])

Producers are decided from the last consumer back, so every place that would compute an element is
known first. What counts is how often each element would be computed, and what that costs.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable

from fissile.analysis.accesses import plain_terms, producer_of
from fissile.analysis.cost import READ, costs_of
from fissile.analysis.extents import long_axes
from fissile.analysis.layouts import Layouts
from fissile.analysis.loop_nests import Loop, Nests, in_kernel
from fissile.analysis.operators import operators
from fissile.analysis.tiled_folds import tiled_fold
from fissile.ir.array import (
    Const,
    Fold,
    Generate,
    Index,
    IndexVar,
    Op,
    Prim,
    Program,
    Result,
    Stored,
    affine,
    build,
)
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply, beside, redirect_program
from fissile.ir.errors import Line
from fissile.ir.types import F16

#: Storing an element and reading it back costs about this much.
_ROUND_TRIP = 8
#: An array far larger than its sources is computed up to this many times, to keep it out of memory.
_MOST_REPEATS = 8
#: So many, if an item costs no more than to fetch it. A gradient reads `x[:, None] - x` that often.
_MOST_CHEAP_REPEATS = 64
#: A row that cannot be staged is computed up to this many times.
_MOST_PASSES = 4
#: On a GPU, arithmetic on up to 32 bits is so cheap that a round trip costs this much. A thread
#: computes so many rows of a stencil there, which share what they read.
_GPU_ROUND_TRIP, _GPU_ROWS = 100, 8

Reasons = list[tuple[Line | None, str]]


def fuse_freely(program: Program) -> Program:
    """Inlines only what is never worth storing, and leaves the other choices open."""
    return _Fusion(program, None).run([])


def fuse(program: Program, layouts: Layouts, reasons: Reasons, staging: bool) -> Program:
    """Adds to `reasons` why each array that stays between kernels is stored.

    `staging` is `Machine.private_cache`: whether a row can be kept for its several readers.
    """
    return _Fusion(program, layouts, staging).run(reasons)


class _Fusion:
    def __init__(self, program: Program, layouts: Layouts | None, staging: bool = True) -> None:
        """Only with `layouts` are the choices final."""
        self.program, self.layouts, self.final = program, layouts, layouts is not None
        self.staging = staging
        #: The indices of each array that is stored outside the kernels.
        self.stored: list[set[int]] = []
        self.cost = costs_of(program)
        self.nests = Nests()
        self.seen: set[Node] = set()
        self.reads: dict[Generate, dict[Nodes, list[Index]]] = {}
        self.whole: dict[Generate, str] = {}
        self.waiting: list[tuple[int, int, Generate]] = []
        self.targets: dict[Node, Node] = {}

    def run(self, reasons: Reasons) -> Program:
        for root in self.program.roots:
            self._used_whole(root, "")
        self._scan(self.program.roots)
        while self.waiting:
            producer = heapq.heappop(self.waiting)[2]
            reason = self.whole.get(producer)
            if reason is None:
                reason = self._decide(producer)
            if reason is not None:
                if not in_kernel(self.nests.of(producer)):
                    self.stored.append(set(producer.element.ids))
                self._scan_inside(producer)
                if reason:
                    reasons.append((producer.line, reason))
        return redirect_program(self.program, self.targets)

    def _meet(self, producer: Generate) -> dict[Nodes, list[Index]]:
        if producer not in self.reads:
            self.reads[producer] = defaultdict(list)
            heapq.heappush(self.waiting, (-producer.depth, -producer.serial, producer))
        return self.reads[producer]

    def _used_whole(self, node: Node, reason: str) -> None:
        if isinstance(node, Result) and isinstance(node.op, Generate):
            self._meet(node.op)
            self.whole.setdefault(node.op, reason)

    def _scan_inside(self, op: Op) -> None:
        self.nests.enter(op)
        self._scan(op.operands)

    def _scan(self, roots: Iterable[Node]) -> None:
        """Notes how `roots` use producers. A producer is entered only once it is decided."""
        pending = list(roots)
        while pending:
            node = pending.pop()
            if node in self.seen or isinstance(node, Generate):
                continue
            self.seen.add(node)
            if isinstance(node, Op):
                self.nests.enter(node)
            if isinstance(node, Index) and (producer := producer_of(node)):
                self._meet(producer)[node.indices].append(node)
                pending += node.indices
                continue
            for operand in node.operands:
                if operand.rank:
                    self._used_whole(operand, _why_whole(node))
            pending += node.operands

    def _decide(self, producer: Generate) -> str | None:
        """Inlines or stages `producer`, or else gives the reason to store it."""
        cost, places = self.cost(producer), list(self.reads[producer])
        extents = producer.element.extents
        if cost.looping and self._needs_tiles(producer, places):
            return "each item is a fold, which runs fastest in tiles of its own"
        repeats = sum(self._repeats(producer, at, cost.looping) for at in places)
        row = self._common_row(producer, places) if self.final and repeats < math.inf else 0
        free = cost.is_view or (repeats <= 1 and (self.final or not cost.looping))
        most = _MOST_CHEAP_REPEATS if cost.own <= _ROUND_TRIP else _MOST_REPEATS
        affordable = (
            (repeats - 1) * max(1, cost.own - READ) <= _ROUND_TRIP
            or (0 < cost.source_rank < long_axes(extents) and repeats <= most)
            # A short row is unrolled, and its equal items are then shared.
            or (row and not long_axes(extents[row:]))
            or (row and not self.staging and repeats <= _MOST_PASSES)
            or (not self.staging and self._suits_a_tile(producer, places))
            or (not self.staging and _widens_halves(producer))
        )
        if free or (self.final and affordable and not cost.looping):
            self._inline(producer)
        elif not self.final:
            return ""
        elif (
            self.staging
            and row
            and long_axes(extents[row:])
            and len({self.nests.of(*at) for at in places}) > 1
        ):
            self._stage(producer, places[0][:row])
        elif repeats == math.inf:
            return "each item is read many times"
        else:
            return f"each item is read {math.ceil(repeats)} times, and is costly to compute again"
        return None

    def _suits_a_tile(self, producer: Generate, places: list[Nodes]) -> bool:
        """Whether a GPU's stencil had better compute `producer` again than read it at `places`."""
        axes = [[affine.unpinned_form(index) for index in axis] for axis in zip(*places)]
        used = {id_ for at in places for index in at for id_ in index.free}
        if (
            len(axes) < 2
            or not any(used <= ids for ids in self.stored)
            or any(result.dtype.itemsize > 4 for result in producer.element.results)
            or any(terms != axis[0][0] for axis in axes for terms, _ in axis)
            or any(self._repeats(producer, at, False) > 1 for at in places)
        ):
            return False
        offsets = [[offset for _, offset in axis] for axis in axes]
        rows = offsets.pop(-2)
        repeats = len(set(zip(*offsets))) * (1 + (max(rows) - min(rows)) / _GPU_ROWS)
        return (repeats - 1) * max(1, self.cost(producer).own - READ) <= _GPU_ROUND_TRIP

    def _needs_tiles(self, producer: Generate, places: list[Nodes]) -> bool:
        """Whether `producer` is a tiled fold that would lose its tiles at `places`.

        Other contractions than a matrix product may be far larger than the user means to store.
        """
        if self.layouts is None or in_kernel(self.nests.of(producer)):
            return False
        tiled = tiled_fold(producer.element, self.layouts)
        if tiled is None or (tiled.row is not None and not _is_product(tiled.fold)):
            return False
        plain = all(isinstance(index, IndexVar) for index in places[0])
        used = {id_ for index in places[0] for id_ in index.free}
        return not (len(places) == 1 and plain and any(used <= ids for ids in self.stored))

    def _repeats(self, producer: Generate, at: Nodes, looping: bool) -> float:
        """How often inlining at the indices `at` would compute each element."""
        outside = self.nests.of(producer)
        levels = self.nests.of(producer, *at)[len(outside) :]
        if not in_kernel(outside) and any(
            lv.extent is not build.ONE and not lv.parallel for lv in levels
        ):
            return math.inf  # a sequential loop, where the producer alone would run in parallel
        covered: set[int] = set()
        repeats = 1.0
        for index, extent in zip(at, producer.element.extents):
            own = [lv.id for lv in levels if lv.id in index.free and lv.extent is not build.ONE]
            if not own:
                repeats /= max(1, extent.value) if isinstance(extent, Const) else 1
                continue
            terms = plain_terms(index)
            if not any(isinstance(term, IndexVar) and term.id == own[-1] for term in terms):
                repeats *= math.inf if looping else 2  # computed indices may well repeat
            sliding = [t.id for t, s in terms.items() if isinstance(t, IndexVar) and abs(s) == 1]
            covered.update(set(own).difference(sorted(set(own) & set(sliding), key=own.index)[1:]))
        return repeats * _trips(level for level in levels if level.id not in covered)

    def _common_row(self, producer: Generate, places: list[Nodes]) -> int:
        """How many leading indices all `places` share, if each such row is visited once."""
        length = 0
        while length < len(places[0]) - 1 and len({at[length] for at in places}) == 1:
            length += 1
        row = places[0][:length]
        here = self.nests.of(producer, *row)
        inner = len(here) > len(self.nests.of(producer))
        return length if inner and self._repeats(producer, row, True) <= 1 else 0

    def _inline(self, producer: Generate) -> None:
        for at, reads in self.reads[producer].items():
            values = apply(producer.element, at, producer.anchor)
            for read in reads:
                assert isinstance(read.array, Result)
                value = self.targets[read] = values[read.array.position]
                value.mark(producer.line)
                self._scan([value])

    def _stage(self, producer: Generate, row: Nodes) -> None:
        anchor = beside(row, producer.anchor)
        stage = build.generate(
            anchor,
            producer.element.extents[len(row) :],
            lambda at: apply(producer.element, row + at, anchor),
        )
        stage.mark(producer.line)
        for at, reads in self.reads[producer].items():
            for read in reads:
                assert isinstance(read.array, Result)
                self.targets[read] = Index(Result(stage, read.array.position), at[len(row) :])
        self._scan_inside(stage)


def _is_product(fold: Fold) -> bool:
    factors = [x.args for x in fold.element.results if isinstance(x, Prim) and x.op == "multiply"]
    return set(operators(fold.combine)) == {"add"} and (
        len(fold.outputs) > 1  # complex
        or any(left.free != right.free for left, right in factors)
    )


def _trips(levels: Iterable[Loop]) -> float:
    return math.prod(
        max(1, lv.extent.value) if isinstance(lv.extent, Const) else math.inf for lv in levels
    )


def _why_whole(user: Node) -> str:
    if isinstance(user, Stored):
        return "fs.compute asks for it"
    kind = user.noun
    return "it leaves a branch or a loop step" if kind == "lambda" else f"a {kind} takes it whole"


def _widens_halves(producer: Generate) -> bool:
    """A GPU had better read the `float16`s: they take half the bytes, and suit its tensor cores."""
    match producer.element.results:
        case (Prim("cast", _, (Index() as read,)),):
            return read.dtype == F16
    return False
