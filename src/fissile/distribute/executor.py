"""Takes the host's steps of one call: scalars, stages whole or in pieces, loops and branches."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from fissile.backends import cancellation
from fissile.diagnostics import debug
from fissile.distribute import stepping
from fissile.distribute.collecting import Collector
from fissile.distribute.cost_model import CostModel, is_in_pieces
from fissile.distribute.launching import Given, Launcher, uncut
from fissile.distribute.oversize.fetching import fetched
from fissile.ir.array import Bounded, Check, Cond, For, Index, Lambda, Reshape, Stored, While
from fissile.ir.contents import Contents
from fissile.ir.errors import is_shortage
from fissile.passes.fission.ghosts import STEP, STEPS
from fissile.passes.fission.host_program import Block, Stage
from fissile.passes.fission.outlining import Piece
from fissile.passes.fission.scalars import Values, scalar

_NEVER = cancellation.Cancellation()


class Executor:
    def __init__(self, launcher: Launcher, judge: CostModel) -> None:
        self.launcher, self.judge, self.outline = launcher, judge, judge.outline
        self._cancellation = cancellation.current() or _NEVER

    def run(self, values: Values) -> Sequence[Any]:
        """`values` holds the arguments."""
        self._walk(self.outline.block(), values)
        return values.each(self.outline.program.results)

    def _walk(self, block: Block, values: Values) -> None:
        for node in block.steps:
            if isinstance(node, Check | Bounded):
                if node not in values:
                    values.check(node)
            elif isinstance(node, Index):
                item = self.launcher.mover.item(values[node.array], values.each(node.indices))
                values[node] = scalar(item, node.dtype)
            else:
                self._cancellation.check()
                stage = block.stages[node]
                values.update(zip(stage.results, self._stage(stage, values)))
            for array in block.dead.get(node, ()):
                values[array] = Contents(array.dtype, values[array].shape)

    def _stage(self, stage: Stage, values: Values) -> Sequence[Any]:
        match stage.node:
            case Stored(array):
                return [values[array]]
            case Reshape(_, array, extents):
                made = self.launcher.mover.reshaped(values[array], values.each(extents))
                return [made] if made else self._whole(stage, values)
            case Cond(_, condition, then, otherwise) if stage.is_control:
                if not self.judge.is_worth_walking(stage, values):
                    return self._whole(stage, values)
                return self._call(stage, then if values[condition] else otherwise, values, ())
            case For() | While() as loop:
                return self._loop(stage, loop, values)
        return self._operation(stage, values)

    def _call(
        self, stage: Stage, function: Lambda, values: Values, args: Sequence[Any]
    ) -> Sequence[Any]:
        inner = Values(values)
        inner.update(zip((function.token, *function.params), (True, *args)))
        self._walk(self.outline.block(function, stage), inner)
        return inner.each(function.results)

    def _operation(self, stage: Stage, values: Values) -> Sequence[Any]:
        judge = self.judge
        work, layout, detour = judge.verdict(stage, values)
        if detour is not None:
            if detour.lifted is not None:
                return fetched(self.launcher, detour.lifted, values, detour.place)
            return self.launcher.run(stage.whole, values, {}, detour.place)
        if layout is None:
            try:
                return self._whole(stage, values)
            except MemoryError as error:
                if not (judge.is_limited and is_shortage(error)):
                    raise
                if not (layout := judge.layout(stage, values, work, True)):
                    raise uncut(error) from None
        if debug.sched:
            cuts = ", ".join(f"{s.first}:{s.stop} on {s.home.name}" for s in layout.shares)
            debug.sched("%s %s: %s", type(stage.node).__name__, layout.split.method, cuts)
        return Collector(self.launcher, stage, layout, values, work).results()

    def _whole(
        self, stage: Stage, values: Values, piece: Piece | None = None, given: Given | None = None
    ) -> Sequence[Any]:
        launcher, piece, given = self.launcher, piece or stage.whole, given or {}
        arrays = [given.get(node) or values[node] for node in piece.sources if node.rank]
        work = self.judge.work(stage, values)
        place = self.judge.home([stage], work, arrays)
        start = place.clock()
        args = launcher.arguments(piece, values, given, place)
        results = launcher.call(piece, args, place, divisible=False)
        if not stage.is_control:
            launcher.memory.paces(stage).record(place, piece, work, place.clock() - start)
        return results

    def _loop(self, stage: Stage, loop: For | While, values: Values) -> Sequence[Any]:
        judge, forced = self.judge, self.launcher.forced
        state: Sequence[Any] = values.each(loop.init)
        steps = values[loop.body.extents[0]] if isinstance(loop, For) else None
        if not judge.is_worth_stepping(stage, values):
            return self._whole(stage, values)
        done = 0
        if steps and stage.ghosted:
            done, state = self._in_rounds(stage, values, state, steps)
        for step in count(done):
            if step == steps:
                break
            if (forced and step >= forced.steps) or not self._is_still_worth(stage, values, state):
                piece, slots = stage.rest
                given = {STEP: step, STEPS: (steps or 0) - step, **dict(zip(slots, state))}
                return self._whole(stage, values, piece, given)
            if isinstance(loop, While) and not self._call(stage, loop.test, values, state)[0]:
                break
            self._cancellation.check()
            state = self._call(stage, loop.body, values, state if steps is None else (step, *state))
        return state

    def _is_still_worth(self, stage: Stage, values: Values, state: Sequence[Any]) -> bool:
        """A loop's arrays may shrink, and its steps turn out quicker than was guessed."""
        if self.launcher.forced or any(map(is_in_pieces, state)):
            return True
        assert isinstance(stage.node, For | While)
        own = Values(values)
        own.update(zip(stage.node.body.params[::-1], state[::-1]))
        return self.judge.is_worth_walking(stage, own)

    def _in_rounds(
        self, stage: Stage, values: Values, state: Sequence[Any], steps: int
    ) -> tuple[int, Sequence[Any]]:
        """The number of steps taken, and the state after them."""
        loop, judge, forced = stage.ghosted, self.judge, self.launcher.forced
        assert loop is not None
        work, done = judge.work(stage, values), 0
        if not work or values[loop.extent] < max(2, loop.shortest):
            return done, state
        steps = min(steps, forced.steps) if forced else steps
        while done < steps:
            self._cancellation.check()
            setting = judge.setting(stage, work)
            plan = stepping.rounds(loop, values, state, steps - done, setting)
            taken = range(done, min(steps, done + plan.steps))
            debug.sched("steps %s to %s in %s pieces", done, taken.stop, len(plan.cuts))
            state = stepping.advance(self.launcher, stage, values, state, plan, taken, work)
            done = taken.stop
        return done, state
