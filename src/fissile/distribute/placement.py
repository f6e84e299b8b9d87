"""Chooses how a stage is split, where it is cut, and which device each piece waits for."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from fissile.distribute.arrays import Pieced
from fissile.distribute.members import Member
from fissile.distribute.moving import lacking
from fissile.ir.array import Permute
from fissile.ir.array.node import Node
from fissile.ir.contents import Contents
from fissile.passes.fission.host_program import Stage
from fissile.passes.fission.outlining import Piece
from fissile.passes.fission.scalars import Values
from fissile.passes.fission.sorts import Bucketed, Runs
from fissile.passes.fission.splits import Apart, Carried, Merged, Split

#: Three pieces pass through a device at once, and each needs some room to work in.
PIECES_IN_MEMORY = 4
#: The part of a device's memory that may go to what each piece needs whole.
WHOLES_IN_MEMORY = 0.75
#: Of one share. Those that are still too large are cut again when their turn comes.
MOST_PIECES = 4096
#: Under this many bytes, a device is not worth cutting pieces again for.
_LEAST_LIMIT = 1 << 16
#: A long share is cut by halves into so many pieces at most, for others to steal.
_MOST_TO_STEAL = 4
#: Where items take unknown times, it is dealt out in so many pieces at most.
_MOST_UNEVEN = 16
#: A piece takes at least this many times a device's overhead.
_WORTH_A_PIECE = 12
#: Long axes are cut at multiples of this, so that pieces of a result stay aligned.
_GRAIN = 64
#: A window along a later axis has gaps, and each costs as much as so many bytes.
_GAP = 64


class Cut(NamedTuple):
    first: int
    stop: int
    home: Member


class Share(NamedTuple):
    first: int
    stop: int
    home: Member
    #: The start and stop of each window.
    bounds: list[tuple[int, int]]


class Placement(NamedTuple):
    split: Split
    shares: list[Share]
    #: The bytes that must go to another device.
    moved: int
    #: Whether the pieces do not fit their devices together, and so pass through them.
    streams: bool


class Setting(NamedTuple):
    """What decides the cuts of one stage."""

    places: Sequence[Member]
    weights: dict[Member, float]
    #: What each place would take for its share.
    seconds: float
    #: If given: so many pieces, whatever they cost.
    ways: int | None
    #: Whether it has run out of memory in one piece.
    tight: bool


def size_of(values: Values, arrays: Sequence[Node]) -> int:
    """In bytes, of those that have not been computed. A filter may keep all of its items."""
    return sum(a.dtype.itemsize * math.prod(shape_of(values, a)) for a in arrays if a.rank)


def shape_of(values: Values, array: Node) -> tuple[int, ...]:
    try:
        return values.each(array.shape)
    except KeyError:
        op: Any = array.operands[0]
        return values.each(op.element.extents) if hasattr(op, "element") else (0,)


def by_weight(
    extent: int, weights: Sequence[tuple[Member, float]], cost: Callable[[int], float] = float
) -> list[Cut]:
    """`cost` gives the work that comes before an index."""
    grain = _GRAIN if extent > _GRAIN**2 * len(weights) else 1
    low, high = cost(0), cost(extent)
    *marks, total = accumulate(weight for _, weight in weights)
    ends = [0]
    for mark in marks:
        goal = low + (high - low) * mark / total
        end = round(goal) if cost is float else bisect.bisect_left(range(extent), goal, key=cost)
        ends.append(max(ends[-1], end // grain * grain))
    cuts = zip(pairwise([*ends, extent]), weights)
    return [Cut(first, stop, place) for (first, stop), (place, _) in cuts if stop > first]


def weighed(
    setting: Setting, stealable: bool, is_uneven: bool = False
) -> list[tuple[Member, float]]:
    if setting.ways:
        return [(setting.places[k % len(setting.places)], 2 + k % 3) for k in range(setting.ways)]
    weights = setting.weights.items()
    count = int(setting.seconds / _WORTH_A_PIECE / max(place.overhead for place, _ in weights))
    if not stealable or len(weights) == 1 or not count:
        return list(weights)
    if is_uneven:  # each device gets a sample of the whole range, and ends on its smallest pieces
        turns = range(min(count + 3, _MOST_UNEVEN), 0, -1)
        return [(place, weight * size) for size in turns for place, weight in weights]
    halves = [0.5**k for k in range(1, min(count // 2, _MOST_TO_STEAL))]
    return [(place, weight * h) for place, weight in weights for h in (*halves, 1 - sum(halves))]


def following(array: Pieced, extent: int, places: Sequence[Member]) -> list[Cut] | None:
    """Cuts where `array` has them, unless a part of it lies on none of `places`."""
    own, cuts, used = array.shape[array.axis], [], dict.fromkeys(places, 0)
    for part in array.parts:
        holders = [place for place in places if place.holds(part.data)]
        if not holders:
            return None
        home = min(holders, key=lambda place: (place.is_host, used[place]))
        used[home] += 1
        first, stop = (
            extent if end == own else min(end, extent) if abs(own - extent) < _GRAIN
            else end * extent // own
            for end in (part.first, part.stop)
        )  # fmt: skip
        cuts.append(Cut(first, stop, home))
    return [cut for cut in cuts if cut.stop > cut.first]


def finer(cuts: list[Cut], need: Callable[[Cut], float], tight: bool) -> tuple[list[Cut], bool]:
    """`cuts`, with more of them where they `need` too much memory; and whether they stream."""
    needs = [need(cut) if min(cut.home.limit, cut.home.largest) < math.inf else 0 for cut in cuts]
    totals: Counter[Member] = Counter()
    for cut, size in zip(cuts, needs):
        totals[cut.home] += math.ceil(size)
    pieces, streams = [], False
    for (first, stop, home), size in zip(cuts, needs):
        count = math.ceil(size / home.largest)
        if tight or totals[home] > home.limit:
            count = max(math.ceil(size * PIECES_IN_MEMORY / home.limit), PIECES_IN_MEMORY)
            streams = True
            if count > MOST_PIECES and home.limit < _LEAST_LIMIT:
                raise MemoryError(
                    f"a memory_limit of {home.limit} bytes would cut {math.ceil(size)} bytes into "
                    f"{count} pieces: raise it to at least {_LEAST_LIMIT}"
                )
        count = max(1, min(stop - first, count, MOST_PIECES))
        ends = [first + (stop - first) * k // count for k in range(count + 1)]
        pieces += [Cut(*bounds, home) for bounds in pairwise(ends)]
    return pieces, streams


class Chooser:
    def __init__(self, stage: Stage, values: Values, setting: Setting) -> None:
        self.stage, self.values, self.setting = stage, values, setting
        self.results = size_of(values, stage.results)

    def best(self, splits: Sequence[Split]) -> Placement | None:
        """The layout that moves least; None if there is too little to cut."""
        rated = [self._rated(s) for s in splits if self.values[s.extent] > 1]
        rated = [each for each in rated if self._serves(each[1])]
        return min(rated, key=lambda each: each[0])[1] if rated else None

    def _serves(self, layout: Placement) -> bool:
        if isinstance(split := layout.split, Runs):
            return layout.streams and math.prod(self.values[split.keys].shape[:-1]) == 1
        return not (layout.streams and isinstance(split, Bucketed))

    def _items(self, array: Node) -> Any:
        return self.values[array].read()

    def _wholes(self, piece: Piece) -> list[Contents]:
        return [self.values[node] for node in piece.sources if node.rank and node in self.values]

    def _cuts(self, split: Split, extent: int) -> list[Cut]:
        values, setting, footprint = self.values, self.setting, split.footprint
        for offsets in footprint.tables:
            if values[offsets].shape == (extent + 1,):
                ends = self._items(offsets)
                return by_weight(extent, weighed(setting, True), lambda i: int(ends[i]) + i)  # noqa: B023
        for window in sorted(footprint.windows, key=lambda each: -values[each.array].nbytes):
            array = values[window.array]
            moves = any(not at.free <= footprint.ids for at in window.positions)
            if isinstance(array, Pieced) and array.axis == window.axis and len(array.parts) > 1:
                cuts = following(array, extent, setting.places) if array.nbytes else None
                if cuts and (moves or not window.positions):
                    return cuts
        stealable = not isinstance(split, Merged | Carried | Bucketed | Runs)
        return by_weight(extent, weighed(setting, stealable, self.stage.is_uneven))

    def _windows(self, split: Split, bounds: list[tuple[int, int]]) -> int:
        arrays = [(self.values[each.array], each.axis) for each in split.footprint.windows]
        return sum(
            array.nbytes // max(1, array.shape[axis]) * (stop - start)
            for (array, axis), (start, stop) in zip(arrays, bounds)
        )

    def _rated(self, split: Split) -> tuple[tuple[bool, float], Placement]:
        values, footprint, extent = self.values, split.footprint, self.values[split.extent]
        wholes = self._wholes(split.piece)
        partial = size_of(values, split.left) if isinstance(split, Merged) else 0
        fixed = partial + sum(array.nbytes for array in wholes)

        def bounds(cut: Cut) -> list[tuple[int, int]]:
            return footprint.bounds(values, cut.first, cut.stop, self._items)

        def need(cut: Cut) -> float:
            made = 0 if partial else self.results * (cut.stop - cut.first) / extent
            made *= 1 if isinstance(split, Apart) else 3
            return made + (0 if cut.home.is_host else self._windows(split, bounds(cut)))

        cuts = self._cuts(split, extent)
        pieces, streams = finer(cuts, need, self.setting.tight)
        shares = [Share(*cut, bounds(cut)) for cut in pieces]
        homes = {cut.home for cut in cuts}
        moved = partial * (len(shares) - 1) + sum(_lacks(a, home) for a in wholes for home in homes)
        if isinstance(split, Merged):
            moved += sum(_lacks(array, shares[0].home) for array in self._wholes(split.finish))
        # Where nothing moves, as between CPU contexts, what each device must touch decides.
        touched = fixed * len(homes) + 2 * partial * len(shares) + self.results
        for share in shares:
            for window, (start, stop) in zip(footprint.windows, share.bounds):
                array = values[window.array]
                moved += lacking(array, window.axis, start, stop, share.home)
                touched += _touched(array.shape, array.dtype.itemsize, window.axis, stop - start)
            for array in self.stage.results if split.axis and not partial else ():
                shape, length = shape_of(values, array), share.stop - share.first
                touched += _touched(shape, 1, split.axis, length) if shape else 0
        if isinstance(self.stage.node, Permute) and footprint.index is None:
            touched += math.prod(values.each(self.stage.node.element.extents)) * len(shares)
        cost = moved + touched / 8
        cost *= max(1, len(self.setting.weights) / len(shares)) ** 2
        limits = [home.limit for home in homes if partial or not home.is_host]
        misfits = fixed > WHOLES_IN_MEMORY * min(limits, default=math.inf)
        return (misfits, cost), Placement(split, shares, moved, streams)


def _lacks(array: Contents, place: Member) -> int:
    return lacking(array, 0, 0, array.shape[0], place)


def _touched(shape: tuple[int, ...], itemsize: int, axis: int, length: int) -> int:
    """The bytes of a window, and something for each gap in it."""
    return math.prod(shape[:axis]) * (length * math.prod(shape[axis + 1 :]) * itemsize + _GAP)
