"""The context that a list of devices stands for, and that streams what does not fit one device."""

from __future__ import annotations

import bisect
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from fissile.backends.driver import Device
from fissile.distribute.arrays import Part, Pieced, along
from fissile.distribute.cost_model import CostModel, is_in_pieces
from fissile.distribute.delivering import delivered
from fissile.distribute.executor import Executor
from fissile.distribute.launching import Forced, Launcher, Memory
from fissile.distribute.members import Member
from fissile.distribute.placement import by_weight
from fissile.distribute.racing import Race
from fissile.distribute.throughput import Throughput
from fissile.ir.array import BACKENDS, Check, Program, RunsOn
from fissile.ir.array.node import Node
from fissile.ir.contents import Contents, Deferred, Lent
from fissile.ir.errors import is_shortage, located
from fissile.lower.plan import line_of
from fissile.passes.fission.host_program import MISFIT, HostProgram, Misfit
from fissile.passes.fission.scalars import Values, scalar
from fissile.passes.simplify.variants import Variant, candidates
from fissile.runtime.bounded_cache import BoundedCache
from fissile.runtime.contexts import Context, Strategy
from fissile.runtime.in_flight import sharing
from fissile.tasks.batches import Batches

#: One call in so many gives a share also to the devices that have been too slow.
_CALLS_FOR_A_PROBE = 32
#: A piece that does not fit is split in turn, perhaps along another axis, so many times over.
_DEEPEST = 4
#: Planning takes a twentieth of a call that is this brief.
_BRIEF_SECONDS = 4e-3
#: For an array that `fs.array` has put on a group: the same items, in pieces.
_twins: weakref.WeakKeyDictionary[Contents, Pieced] = weakref.WeakKeyDictionary()


class _Members(Device):
    description, memory = "several devices", 0

    def __init__(self, name: str) -> None:
        self.name = name


class Brief(NamedTuple):
    """Calls of one size that run whole, and so quickly that to plan them would slow them."""

    context: Context
    loaded: Any
    size: Hashable

    def fits(self, args: Sequence[Any]) -> bool:
        return _size(args) == self.size


class Loaded:
    def __init__(self, program: Program, memory: Memory) -> None:
        self.program, self.memory, self.calls = program, memory, 0
        #: The dispatcher hands such calls straight to their device.
        self.brief: Brief | None = None
        self._last_brief: Brief | None = None
        self._outlines: list[tuple[Variant, HostProgram]] = []
        self._lock = threading.Lock()
        self.launcher: Launcher | None = None
        #: The last shapes that were split, their outline, and the values that they decide.
        self.last: tuple[list[Any], HostProgram | None, dict[Node, Any]] = [], None, {}
        self._races: BoundedCache[Race] = BoundedCache(16)

    def race(self, judge: CostModel, args: Sequence[Any]) -> Race | None:
        """None unless any device could take the call as it is, and a split could lose by much."""
        if judge.forced or judge.is_limited or any(map(is_in_pieces, args)):
            return None
        if not all(place.is_host for place in judge.places):
            return None
        if not self.program.written and len(list(islice(judge.outline.stages(), 2))) < 2:
            return None
        return self._races.find(_size(args), Race)

    def note_brief(self, context: Context, args: Sequence[Any]) -> None:
        """Sizes that change from call to call would teach the dispatcher at each."""
        brief = Brief(context, self.memory.loaded(context, self.program), _size(args))
        if brief == self._last_brief != self.brief:
            self.brief = brief
        self._last_brief = brief

    def remember(self, args: Sequence[Any], outline: HostProgram, values: Values) -> None:
        if self.last[:2] != (shapes := _shapes(args), outline):
            known = [*outline.of_shapes, *_BACKENDS.values()]
            self.last = shapes, outline, {node: values[node] for node in known if node in values}

    def outlines(self, args: Sequence[Any]) -> Iterator[HostProgram]:
        """Each is tried when those before it have not fitted `args`."""
        tried: list[Variant] = []
        while True:
            with self._lock:
                untried = [each for each in self._outlines if each[0] not in tried]
                if not untried:
                    variant = next(candidates(self.program, args, tried))
                    untried = [(variant, HostProgram(self.program, variant))]
                    bisect.insort(self._outlines, untried[0], key=lambda each: each[0].rank)
            tried.append(untried[0][0])
            yield untried[0][1]


class Group(Context):
    """It owns none of its members, and closing it closes none."""

    def __init__(
        self, places: Sequence[Member], forced: Forced | None = None, depth: int = 0, name: str = ""
    ) -> None:
        """With a `depth`, each of its programs has run out of memory on its only place."""
        self._places, self._forced, self._depth = list(places), forced, depth
        self._paces, self._batches = Throughput(), Batches()
        self._deeper: dict[Member, Group] = {}
        self._programs: BoundedCache[Loaded] = BoundedCache(64)
        super().__init__(_Members(name or f"[{', '.join(place.name for place in places)}]"))

    def places(self) -> Sequence[Member]:
        return self._places

    def load(self, program: Program, fast_math: bool = False) -> Loaded:
        return Loaded(program, Memory(fast_math, self._paces))

    def _start(self) -> None:
        """Its members have started."""

    def _release(self) -> None:
        self._deeper.clear()

    def _setting(self) -> Hashable:
        return tuple([place.context._setting() for place in self._places])

    def _overflow(self, place: Member, memory: Memory, program: Program, args: list[Any]) -> Any:
        if place not in self._deeper:
            self._deeper[place] = Group([place], depth=self._depth + 1)
        deeper = self._deeper[place]
        return deeper.call(memory.loaded(deeper, program), args)

    def taken(self, arg: Any, places: Sequence[Member]) -> Any:
        """An argument as the host's steps hold it."""
        if isinstance(arg, np.ndarray):
            return Contents.of(arg) if arg.ndim else arg
        if isinstance(arg, Lent):
            for context in (place.context for place in places):
                if hasattr(context, "driver") and context.driver.borrow(arg.data) is not None:
                    return context.duplicate(arg)
        if isinstance(arg, Lent | Deferred):
            arg = arg.read()
        if isinstance(arg, Contents):
            return arg if all(place.is_host for place in places) else _twins.get(arg, arg)
        return Contents.of(arg) if isinstance(arg, np.ndarray) and arg.ndim else arg

    def _attempts(
        self, loaded: Loaded, args: list[Any], places: Sequence[Member]
    ) -> Iterator[tuple[Launcher, CostModel, Values]]:
        """One for each outline that may fit `args`, which have been `taken`."""
        launcher = loaded.launcher
        if launcher is None or launcher.places != places:
            overflow = self._overflow if self._depth < _DEEPEST else None
            launcher = Launcher(places, loaded.memory, self._batches, overflow, self._forced)
            loaded.launcher = launcher
        probing = loaded.calls % _CALLS_FOR_A_PROBE == _CALLS_FOR_A_PROBE - 1
        shapes, last, known = loaded.last
        if last is not None and shapes == _shapes(args):
            values = _with_arguments(last, known, args)
            if _fits(last, values):
                yield launcher, CostModel(launcher, last, probing, self._depth > 0), values
        backend = places[0].name.partition(":")[0]
        for outline in loaded.outlines(args):
            known = {node: name == backend for name, node in _BACKENDS.items()}
            for node, shape in zip(outline.program.inputs, _shapes(args)):
                known.update(zip(outline.measures[node.source], shape))
            values = _with_arguments(outline, known, args)
            if _fits(outline, values):
                yield launcher, CostModel(launcher, outline, probing, self._depth > 0), values

    def _execute(self, loaded: Loaded, args: list[Any]) -> list[Any]:
        places = self.places()
        with sharing(place.context.admit() for place in places):
            try:
                return self._split(loaded, args, places)
            except MemoryError as error:
                if not is_shortage(error):
                    raise
                raise located(error, line_of(loaded.program)) from None

    def call_once(self, program: Program, fast_math: bool, args: list[Any]) -> list[Any]:
        """For a program that another context has loaded."""
        key = id(program), fast_math
        return self.call(self._programs.find(key, lambda: self.load(program, fast_math)), args)

    def _split(self, loaded: Loaded, args: list[Any], places: Sequence[Member]) -> list[Any]:
        held = [self.taken(arg, places) for arg in args]
        loaded.calls += 1
        for launcher, judge, values in self._attempts(loaded, held, places):
            if not self._depth and not judge.is_worth_splitting(values):
                try:
                    loaded.remember(held, judge.outline, values)
                    return _whole(loaded, launcher, judge, values, args, held, is_settled=True)
                except MemoryError as error:
                    if not judge.is_limited or loaded.program.written or not is_shortage(error):
                        raise
                    judge.tight = True
            race, start = loaded.race(judge, held), places[0].clock()
            if race and race.runs_whole():
                results = _whole(loaded, launcher, judge, values, args, held, race.whole_leads)
                race.record(True, places[0].clock() - start)
                return results
            try:
                parts = Executor(launcher, judge).run(values)
            except Misfit:
                continue
            loaded.remember(held, judge.outline, values)
            results = delivered(judge.outline, parts, args, held, launcher.room)
            if race:
                race.record(False, places[0].clock() - start)
            return results
        raise AssertionError("the last outline fits every call")

    def strategy(self, program: Program, loaded: Loaded, args: list[Any]) -> Strategy:
        from fissile.distribute.describing import described

        places = self.places()
        held = [self.taken(arg, places) for arg in args]
        _, judge, values = next(self._attempts(loaded, held, places))
        context = judge.home([], 0, [a for a in held if isinstance(a, Contents)]).context
        shown = context.strategy(program, loaded.memory.loaded(context, program), args)
        race = loaded.race(judge, held)
        text = described(judge, values, has_lost=bool(race and race.whole_leads))
        return shown._replace(sections=(*shown.sections, ("Fission", text)))

    def settle(self, contents: Contents) -> None:
        places = self.places()
        is_cut = isinstance(contents, Pieced) or not (contents.nbytes and contents.shape)
        if is_cut or all(place.is_host for place in places):
            return
        parts = []
        for cut in by_weight(contents.shape[0], list(self._paces.shares(places).items())):
            data = Contents.of(contents.read()[along(0, cut.first, cut.stop)])
            if data.nbytes > cut.home.limit:
                return
            parts.append(Part(cut.first, cut.stop, cut.first, cut.home.context.stage(data)))
        _twins[contents] = twin = Pieced(0, parts)
        twin.offer(contents.read())


_COUNTS = (int, np.integer, np.bool_)
_BACKENDS = {name: RunsOn(name) for name in BACKENDS}


def _shapes(args: Sequence[Any]) -> list[Any]:
    return [getattr(arg, "shape", ()) for arg in args]


def _size(args: Sequence[Any]) -> Hashable:
    """What decides the work of a call. An integer may count the steps of a loop."""
    return tuple([int(x) if isinstance(x, _COUNTS) else getattr(x, "shape", ()) for x in args])


def _with_arguments(outline: HostProgram, known: dict[Node, Any], args: Sequence[Any]) -> Values:
    values = Values(known)
    for node, arg in zip(outline.program.inputs, args):
        values[node] = arg if node.rank else scalar(arg, node.dtype)
    return values


def _fits(outline: HostProgram, values: Values) -> bool:
    """Whether the arguments pass the guards that come before all else."""
    for effect in outline.program.effects[:1]:
        if isinstance(effect, Check) and effect.site is MISFIT:
            return bool(values[effect.condition])
    return True


def _whole(
    loaded: Loaded,
    launcher: Launcher,
    judge: CostModel,
    values: Values,
    args: list[Any],
    held: list[Any],
    is_settled: bool,
) -> list[Any]:
    """`is_settled` unless this is a trial."""
    stages = list(judge.outline.block().stages.values())
    works = [judge.work(stage, values) for stage in stages]
    heaviest = [stage for stage, work in zip(stages, works) if work == max(works)]
    place = judge.home(heaviest, sum(works), [a for a in held if isinstance(a, Contents)])
    args = [
        arg if isinstance(arg, np.ndarray) or not isinstance(own, Contents)
        else launcher.mover.whole(own, place)
        for arg, own in zip(args, held)
    ]  # fmt: skip
    start = place.clock()
    results = place.context.call(loaded.memory.loaded(place.context, loaded.program), args)
    seconds = place.clock() - start
    if stages and not any(stage.is_control for stage in stages):
        loaded.memory.paces(heaviest[0]).record(place, None, sum(works), seconds)
    if is_settled and seconds < _BRIEF_SECONDS and launcher.on_host and not judge.is_limited:
        loaded.note_brief(place.context, held)
    return results
