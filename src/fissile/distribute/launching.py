"""One call of a group: runs its pieces as jobs, times them, and decides who may steal them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fissile.diagnostics import timeline
from fissile.distribute.members import Member
from fissile.distribute.moving import Mover
from fissile.distribute.throughput import Throughput
from fissile.ir.array import Program
from fissile.ir.array.node import Node
from fissile.ir.contents import Contents
from fissile.ir.errors import is_shortage
from fissile.passes.fission.host_program import Stage
from fissile.passes.fission.outlining import Piece
from fissile.passes.fission.scalars import Values, scalar
from fissile.runtime.contexts import Context
from fissile.tasks.batches import Batches
from fissile.tasks.jobs import DeviceWork, Job
from fissile.tasks.workers import Worker

#: The values of slots.
Given: TypeAlias = Mapping[Node, Any]
#: Runs a piece that is too large for its device, by splitting it further.
Overflow: TypeAlias = Callable[[Member, "Memory", Program, list[Any]], list[Any]]


_UNCUT = (
    "Cutting the work into pieces did not help. A device must hold all of one segment, of an array "
    "that a loop searches, and of a row that is reduced several times (store each reduction with "
    "fs.compute). Raise the memory limit, or add a device that is large enough to `on`."
)


def uncut(error: MemoryError) -> MemoryError:
    """`error`, with a note on why streaming has not avoided it."""
    if _UNCUT not in getattr(error, "__notes__", ()):
        error.add_note(_UNCUT)
    return error


class Forced(NamedTuple):
    """Splits whatever can be split, however small it is. It serves to test the pieces."""

    ways: int
    #: After so many steps, the rest of a loop runs whole.
    steps: int = 5


class Memory:
    """What the calls of one program share: its pieces as each context has loaded them, and more."""

    def __init__(self, fast_math: bool, paces: Throughput) -> None:
        self.fast_math, self._general = fast_math, paces
        self._loaded: dict[tuple[Context, int], tuple[Program, Any]] = {}
        self._paces: dict[Stage, Throughput] = {}
        #: For each stage: the data and the speeds that its last layout was chosen for, and that.
        self.layouts: dict[Stage, tuple[Any, Any, Any]] = {}
        #: For each stage, and None for the program: all that its last verdict rests on, and that.
        self.verdicts: dict[Stage | None, tuple[Any, Any]] = {}

    @property
    def revision(self) -> int:
        """Rises with that of any of its paces."""
        return sum([paces.revision for paces in list(self._paces.values())])

    def loaded(self, context: Context, program: Program) -> Any:
        key = context, id(program)
        if key not in self._loaded:
            self._loaded.setdefault(key, (program, context.load(program, self.fast_math)))
        return self._loaded[key][1]

    def paces(self, stage: Stage) -> Throughput:
        if stage not in self._paces:
            self._paces.setdefault(stage, Throughput(self._general, stage.is_uneven))
        return self._paces[stage]


class Task(NamedTuple):
    """One run of a piece."""

    home: Member
    #: Brings what it needs to whichever place has taken it.
    given: Callable[[Member], Given]
    work: float = 0
    #: The bytes that another place would have to fetch.
    size: int = 0
    #: Takes its results, on its own thread.
    finish: Callable[[list[Any]], Any] = list


class Launcher:
    """Serves any number of calls of one program at once."""

    def __init__(
        self,
        places: Sequence[Member],
        memory: Memory,
        batches: Batches,
        overflow: Overflow | None,
        forced: Forced | None,
    ) -> None:
        self.places, self.memory, self.forced = places, memory, forced
        self.mover, self._batches, self._overflow = Mover(places), batches, overflow
        self.place_of = {place.context: place for place in places}
        self.on_host = all(place.is_host for place in places)
        self.is_limited = any(place.limit < math.inf for place in places)
        #: Larger arrays lie in files, so that a limit on the host's memory holds.
        self.room = min([place.limit for place in places if place.is_host], default=math.inf) / 4

    def arguments(self, piece: Piece, values: Values, given: Given, place: Member) -> list[Any]:
        args = [given[node] if node in given else values[node] for node in piece.sources]
        if place.is_host:
            return args
        return [self.mover.whole(a, place) if isinstance(a, Contents) else a for a in args]

    def call(
        self, piece: Piece, args: list[Any], place: Member, divisible: bool = True
    ) -> list[Any]:
        """Results are `Contents` and scalars."""
        context, program = place.context, piece.program
        try:
            results = context.call(self.memory.loaded(context, program), args)
        except MemoryError as error:
            if not divisible or place.limit == math.inf or not is_shortage(error):
                raise
            if self._overflow is None:
                raise uncut(error) from None
            try:
                results = self._overflow(place, self.memory, program, args)
            except MemoryError:
                roomiest = max(self.places, key=lambda each: each.limit)
                if roomiest.limit <= place.limit:
                    raise
                return self.call(piece, args, roomiest)
        return list(map(_held, results, program.results))

    def run(self, piece: Piece, values: Values, given: Given, place: Member) -> list[Any]:
        return self.call(piece, self.arguments(piece, values, given, place), place)

    def batch(self, stage: Stage, piece: Piece, values: Values, tasks: list[Task]) -> list[Any]:
        """What `finish` makes of each task's results. An error is that of the first task."""
        if not tasks:
            return []
        batch = _Batch(self, stage, piece, values)
        numbers: dict[Context, int] = {}
        jobs, homes = [], []
        for task in tasks:
            jobs.append(_PieceJob(batch, task))
            homes.append(numbers.setdefault(task.home.context, len(numbers)))
        results = self._batches.run(jobs, list(numbers), homes)
        for place, (work, seconds) in batch.spent.items():
            batch.paces.record(place, piece, work, seconds)
        return results


def _held(result: Any, node: Node) -> Any:
    if not node.rank:
        return scalar(result, node.dtype)
    return Contents.of(result) if isinstance(result, np.ndarray) else result


class _Batch:
    """What the jobs of one batch share."""

    def __init__(self, launcher: Launcher, stage: Stage, piece: Piece, values: Values) -> None:
        self.launcher, self._piece, self._values = launcher, piece, values
        self.paces = launcher.memory.paces(stage)
        self.activity = timeline.Activity("task", "piece", stage.node.line)
        #: For each place: the work that it has done, and how long its copies and kernels took.
        self.spent: dict[Member, tuple[float, float]] = {}

    def launch(self, task: Task, context: Context) -> DeviceWork:
        place = self.launcher.place_of[context]
        start = place.clock()
        args = self.launcher.arguments(self._piece, self._values, task.given(place), place)
        if not place.is_host:
            with suppress(MemoryError):  # the call will find a way, or say so
                for arg in args:
                    if isinstance(arg, Contents):
                        context.stage(arg)
        compute = partial(self._compute, place, task.work, args, place.clock() - start)
        return DeviceWork((), compute, task.finish)

    def _compute(
        self, place: Member, work: float, args: list[Any], loading: float, _: list[Any]
    ) -> list[Any]:
        start = place.clock()
        results = self.launcher.call(self._piece, args, place)
        args.clear()
        done, seconds = self.spent.get(place, (0, 0))
        self.spent[place] = done + work, seconds + loading + place.clock() - start
        return results


class _PieceJob(Job):
    def __init__(self, batch: _Batch, task: Task) -> None:
        super().__init__(device=partial(batch.launch, task), activity=batch.activity)
        self._batch, self._task = batch, task

    def suits(self, thief: Worker, owner: Worker) -> bool:
        """Only if the thief would be done before the owner, whose other pieces are no smaller."""
        task, paces, launcher = self._task, self._batch.paces, self._batch.launcher
        if launcher.forced is not None or thief.context is None:
            return False
        place = launcher.place_of[thief.context]
        fetching = 0 if place.is_host and task.home.is_host else task.size / place.bandwidth
        fits = task.size <= place.limit and place.limit >= min(task.home.limit, 4 * task.size)
        waiting = task.work * paces.of(task.home) * (owner.backlog.count + 0.5)
        return fits and task.work * paces.of(place) + fetching <= waiting
