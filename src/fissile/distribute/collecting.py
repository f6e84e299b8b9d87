"""Runs the pieces of one stage, and makes its results from theirs."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fissile.distribute.arrays import Part, Pieced, along
from fissile.distribute.launching import Given, Launcher, Task
from fissile.distribute.members import Member
from fissile.distribute.oversize.external_sort import sorted_in_runs
from fissile.distribute.placement import Placement, Share
from fissile.distribute.spilling import host_array
from fissile.ir.array import Filter
from fissile.ir.array.node import Node
from fissile.ir.contents import Contents
from fissile.ir.errors import at_line
from fissile.passes.fission.host_program import Stage
from fissile.passes.fission.outlining import Piece
from fissile.passes.fission.scalars import Values
from fissile.passes.fission.sorts import Bucketed, Runs
from fissile.passes.fission.splits import Apart, Carried, Merged, Reduced
from fissile.passes.fission.windows import COUNT, FIRST

#: For each piece of a sort: how many keys help to choose the buckets.
_SAMPLES = 256


class Assembly:
    """Arrays of known shapes that pieces fill: on the host, or else where each piece has run."""

    def __init__(
        self, launcher: Launcher, stage: Stage, values: Values, axis: int, streams: bool
    ) -> None:
        self.axis, self._parts = axis, list[list[Part]]()
        self.wholes: list[NDArray[Any]] = []
        try:
            for dtype, extents in stage.made if streams or launcher.on_host else ():
                self.wholes.append(host_array(values.each(extents), dtype, launcher.room))
        except MemoryError as error:
            raise MemoryError(at_line(str(error), stage.node.line)) from None

    def put(self, first: int, stop: int, origin: int, results: Sequence[Contents]) -> None:
        parts = [Part(first, stop, origin, data) for data in results]
        for part, whole in zip(parts, self.wholes):
            part.copy_into(whole, self.axis)
        if not self.wholes:
            self._parts.append(parts)

    def finished(self) -> list[Contents]:
        if self.wholes:
            return [Contents.of(whole) for whole in self.wholes]
        rows = sorted(self._parts, key=lambda parts: parts[0][:2])
        return [Pieced(self.axis, parts) for parts in zip(*rows)]


class Collector:
    def __init__(
        self, launcher: Launcher, stage: Stage, layout: Placement, values: Values, work: float
    ) -> None:
        self.launcher, self.stage, self.values, self.work = launcher, stage, values, work
        self.split, self.shares, _, self.streams = layout

    def results(self) -> Sequence[Any]:
        match self.split:
            case Apart() as split if isinstance(self.stage.node, Filter):
                return self._in_a_row(self._each(split.piece, self.shares, finish=self._kept))
            case Apart() as split if split.in_place and self.launcher.on_host:
                return self._in_place(split, split.in_place)
            case Reduced() as split:
                partials = zip(*self._each(split.piece, self.shares))
                return self._run(split.merge, _stacks(split.stacked, list(partials)))
            case Merged() as split:
                return self._merged(split)
            case Carried() as split:
                return self._carried(split)
            case Bucketed() as split:
                return self._bucketed(split)
            case Runs() as split:
                return [sorted_in_runs(self.launcher, self.stage, split, self.shares, self.values)]
        return self._apart(lambda share: {})

    def _run(self, piece: Piece, given: Given) -> list[Any]:
        return self.launcher.run(piece, self.values, given, self.shares[0].home)

    def _given(self, share: Share, more: Callable[[Share], Given], place: Member) -> Given:
        given = {FIRST: share.first, COUNT: share.stop - share.first, **more(share)}
        for window, (start, stop) in zip(self.split.footprint.windows, share.bounds):
            array = self.values[window.array]
            given[window.part] = self.launcher.mover.window(array, window.axis, start, stop, place)
            given[window.start], given[window.length] = start, stop - start
        return given

    def _each(
        self,
        piece: Piece,
        shares: Sequence[Share],
        more: Callable[[Share], Given] = lambda share: {},
        finish: Callable[[Share, list[Any]], Any] = lambda share, results: results,
    ) -> list[Any]:
        extent, work = self.values[self.split.extent], self.work if piece in self._timed else 0
        size, tasks = sum([self.values[array].nbytes for array in self.stage.arrays]), []
        for share in shares:
            given, length = partial(self._given, share, more), share.stop - share.first
            cost = work * length / extent, size * length // extent
            tasks.append(Task(share.home, given, *cost, partial(finish, share)))
        return self.launcher.batch(self.stage, piece, self.values, tasks)

    @property
    def _timed(self) -> tuple[Piece | None, ...]:
        split = self.split
        if isinstance(split, Bucketed):
            return ()
        return split.piece, split.in_place if isinstance(split, Apart) else None

    def _assembly(self) -> Assembly:
        return Assembly(self.launcher, self.stage, self.values, self.split.axis, self.streams)

    def _apart(self, more: Callable[[Share], Given]) -> list[Contents]:
        assembly = self._assembly()

        def put(share: Share, results: list[Any]) -> None:
            assembly.put(share.first, share.stop, share.first, results)

        self._each(self.split.piece, self.shares, more, put)
        return assembly.finished()

    def _in_place(self, split: Apart, piece: Piece) -> list[Contents]:
        assembly = self._assembly()

        def targets(share: Share) -> Given:
            own = along(split.axis, share.first, share.stop)
            return {slot: whole[own] for slot, whole in zip(split.targets, assembly.wholes)}

        self._each(piece, self.shares, targets)
        return assembly.finished()

    def _kept(self, share: Share, results: list[Any]) -> list[Any]:
        """Arrays that are needed later, out of the way of the pieces that follow."""
        if not self.streams:
            return results
        room = self.launcher.room / len(self.shares)
        copies = [host_array(each.shape, each.dtype, room) for each in results]
        for data, copy in zip(results, copies):
            Part(0, len(copy), 0, data).copy_into(copy, 0)
        return [Contents.of(copy) for copy in copies]

    def _in_a_row(self, rows: list[list[Contents]]) -> list[Contents]:
        arrays = [Pieced.joining(0, column) for column in zip(*rows)]
        for array in arrays if self.streams or self.launcher.on_host else ():
            array.assemble(self.launcher.room)
        return [each if each.host is None else Contents.of(each.host) for each in arrays]

    def _merged(self, split: Merged) -> list[Any]:
        # As a binary counter carries: sums stay pairwise, and few partial results are alive.
        levels: list[tuple[int, list[Any]]] = []
        width = 2 * len(self.launcher.places) if self.streams else len(self.shares)
        for first in range(0, len(self.shares), width):
            shares = self.shares[first : first + width]
            for number, partial_ in enumerate(self._each(split.piece, shares), first + 1):
                levels.append((1, partial_))
                is_last = number == len(self.shares)
                while len(levels) > 1 and (is_last or levels[-2][0] == levels[-1][0]):
                    (count, right), (_, left) = levels.pop(), levels.pop()
                    given = dict(zip(split.left + split.right, left + right))
                    place = self.launcher.mover.holder(left[0]) or shares[0].home
                    levels.append(
                        (2 * count, self.launcher.run(split.merge, self.values, given, place))
                    )
        return self._run(split.finish, dict(zip(split.left, levels[0][1])))

    def _carried(self, split: Carried) -> list[Contents]:
        shares, seed = self.shares, self.values.each(split.seed)
        totals = self._each(split.total, shares[1:] if split.reverse else shares[:-1])
        others = self.values.each(split.carry[0].shape)
        start = [np.full(others, value, slot.dtype) for value, slot in zip(seed, split.carry)]
        columns = list(zip(*([*totals, start] if split.reverse else [start, *totals])))
        carries = [
            each.read() for each in self._run(split.carries, _stacks(split.stacked, columns))
        ]
        numbers = {share.first: number for number, share in enumerate(shares)}

        def carry(share: Share) -> Given:
            own = [each[numbers[share.first]] for each in carries]
            return dict(zip(split.carry, map(Contents.of, own) if others else own))

        return self._apart(carry)

    def _bucketed(self, split: Bucketed) -> list[Contents]:
        shares, extent = self.shares, self.values[split.extent]

        def count(share: Share) -> Given:
            length = share.stop - share.first
            return {split.samples: min(length, 1 + _SAMPLES * len(shares) * length // extent)}

        columns = zip(*self._each(split.sample, shares, count))
        keys, positions = (np.concatenate([each.read() for each in column]) for column in columns)
        order = np.argsort(keys, kind="stable")
        picks = [order[share.first * len(order) // extent] for share in shares[1:]]
        open_end = (keys[0], 0, True)
        bounds = [open_end, *[(keys[k], int(positions[k]), False) for k in picks], open_end]

        def bucket(number: int) -> list[Pieced]:
            given = dict(zip(split.lower + split.upper, bounds[number] + bounds[number + 1]))
            dealt = self._each(split.piece, shares, lambda share: given)
            return [Pieced.joining(0, column) for column in zip(*dealt)]

        def sorting(home: Member, first: int, arrays: list[Pieced]) -> Task:
            given, size = dict(zip(split.bucket, arrays)), arrays[0].shape[0]
            put = partial(assembly.put, first, first + size, first)
            return Task(home, lambda _: given, self.work * size / extent, finish=put)

        assembly, buckets = self._assembly(), list(map(bucket, range(len(shares))))
        firsts = accumulate([arrays[0].shape[0] for arrays in buckets], initial=0)
        tasks = list(map(sorting, [share.home for share in shares], firsts, buckets))
        self.launcher.batch(self.stage, split.order, self.values, tasks)
        return assembly.finished()


def _stacks(slots: Sequence[Node], columns: Sequence[Sequence[Any]]) -> Given:
    return {
        slot: Contents.of(np.array([np.asarray(item, slot.dtype) for item in column]))
        for slot, column in zip(slots, columns)
    }
