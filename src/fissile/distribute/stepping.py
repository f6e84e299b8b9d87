"""Runs a loop of stencils in rounds: an exchange of halos, then several steps on each piece."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from fissile.distribute.arrays import Pieced
from fissile.distribute.collecting import Assembly
from fissile.distribute.launching import Given, Launcher, Task
from fissile.distribute.members import Member
from fissile.distribute.placement import Cut, Setting, by_weight, finer, following, weighed
from fissile.ir.array.node import Node
from fissile.ir.contents import Contents
from fissile.passes.fission.ghosts import STEP, STEPS, Ghosted
from fissile.passes.fission.host_program import Stage
from fissile.passes.fission.scalars import Values
from fissile.passes.fission.windows import COUNT, FIRST

#: Putting a window together takes about as long as so many steps.
_STEPS_FOR_A_COPY = 4
#: A piece holds its state thrice: as it came, and before and after a step.
_COPIES = 3


class Rounds(NamedTuple):
    cuts: list[Cut]
    #: In each round.
    steps: int
    streams: bool
    #: The bytes of one row of the state.
    row: int


def rounds(
    loop: Ghosted, values: Values, state: Sequence[Any], steps: int, setting: Setting
) -> Rounds:
    """`setting` has the time of one step."""
    extent, arrays = values[loop.extent], [each for each in state if isinstance(each, Contents)]
    row = sum(array.nbytes for array in arrays) // extent
    outside = sum(values[window.array].nbytes for window, _ in loop.windows) // extent
    pieced = [
        each for each in arrays if isinstance(each, Pieced) and not each.axis and each.parts[1:]
    ]
    cuts = following(pieced[0], extent, setting.places) if pieced else None
    cuts = cuts or by_weight(extent, weighed(setting, stealable=False))
    pieces, streams = finer(
        cuts, lambda cut: (cut.stop - cut.first) * (_COPIES * row + outside), setting.tight
    )
    if setting.ways:
        return Rounds(pieces, 2, streams, row)
    # A round costs a copy and a launch; each further step in it widens the ghost zone of all.
    rows = extent / len(pieces) / max(loop.growth, 1e-9)
    fixed = _STEPS_FOR_A_COPY + max(cut.home.overhead for cut in cuts) / setting.seconds
    most = max(1, int(min(math.sqrt(rows * fixed), rows / 4)))
    return Rounds(pieces, math.ceil(steps / math.ceil(steps / most)), streams, row)


def _window(loop: Ghosted, extent: int, cut: Cut, steps: int) -> tuple[int, int]:
    start, stop = cut.first - steps * loop.growth, cut.stop + steps * loop.growth
    if loop.periodic:
        return start, max(stop, start + loop.shortest)
    start = max(0, min(start, extent - loop.shortest))
    return start, min(extent, max(stop, start + loop.shortest))


def advance(
    launcher: Launcher,
    stage: Stage,
    values: Values,
    state: Sequence[Any],
    plan: Rounds,
    steps: range,
    work: float,
) -> list[Any]:
    """The state after one round. `work` is that of one step."""
    loop, mover = stage.ghosted, launcher.mover
    assert loop is not None
    extent = values[loop.extent]
    assembly = Assembly(launcher, stage, values, 0, plan.streams)

    def given(start: int, stop: int, place: Member) -> Given:
        found: dict[Node, Any] = {
            FIRST: start,
            COUNT: stop - start,
            STEP: steps.start,
            STEPS: len(steps),
        }
        for slot, value in zip(loop.state, state):
            found[slot] = mover.window(value, 0, start, stop, place) if slot.rank else value
        for window, longer in loop.windows:
            found[window.part] = mover.window(values[window.array], 0, start, stop + longer, place)
        return found

    def finish(cut: Cut, start: int, results: list[Any]) -> list[Any]:
        assembly.put(cut.first, cut.stop, start, [r for r in results if isinstance(r, Contents)])
        return [None if isinstance(result, Contents) else result for result in results]

    tasks = []
    for cut in plan.cuts:
        start, stop = _window(loop, extent, cut, len(steps))
        effort, size = work * len(steps) * (stop - start) / extent, plan.row * (stop - start)
        tasks.append(
            Task(cut.home, partial(given, start, stop), effort, size, partial(finish, cut, start))
        )
    scalars, *_ = launcher.batch(stage, loop.piece, values, tasks)
    arrays = iter(assembly.finished())
    return [next(arrays) if value is None else value for value in scalars]
