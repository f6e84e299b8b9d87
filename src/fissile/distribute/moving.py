"""Brings a window of an array to a device. Only the items that the device lacks are moved."""

import math
import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fissile.distribute.arrays import Pieced, along, resized
from fissile.distribute.members import Member
from fissile.distribute.spilling import host_array
from fissile.ir.contents import Contents
from fissile.passes.fission import joins

#: For each array: the windows that devices may have copies of. None refers back to its array.
_kept: "weakref.WeakKeyDictionary[Contents, dict[Hashable, Contents]]" = weakref.WeakKeyDictionary()
#: When the cuts have shifted so often that an array is kept this many times over, it starts anew.
_MOST_COPIES = 3


class _Run(NamedTuple):
    data: Contents
    start: int
    length: int


def _keep(array: Contents, key: Hashable, made: Contents) -> Contents:
    kept = _kept.setdefault(array, {})
    if sum(each.nbytes for each in list(kept.values())) > _MOST_COPIES * array.nbytes:
        kept.clear()
    return kept.setdefault(key, made)


def _is_apart(array: Contents, place: Member) -> bool:
    return isinstance(array, Pieced) and not place.holds(array)


def _runs(array: Contents, axis: int, start: int, stop: int, place: Member) -> Iterator[_Run]:
    extent = array.shape[axis]
    while start < stop:
        low = start % extent
        high = min(extent, low + stop - start)
        start += high - low
        if not (isinstance(array, Pieced) and array.axis == axis and _is_apart(array, place)):
            yield _Run(array, low, high - low)
            continue
        for first, last, origin, data in array.parts:
            if (length := min(high, last) - max(low, first)) > 0:
                yield _Run(data, max(low, first) - origin, length)


def lacking(array: Contents, axis: int, start: int, stop: int, place: Member) -> int:
    """The bytes of a window that `place` does not hold."""
    if not array.nbytes:
        return 0
    missing = 0
    for data, first, length in _runs(array, axis, start, stop, place):
        view = _kept.get(data, {}).get((axis, first, length))
        if isinstance(data, Pieced) and _is_apart(data, place):
            away = sum(p.stop - p.first for p in data.parts if not place.holds(p.data))
            missing += data.nbytes // data.shape[axis] * length * away // data.shape[data.axis]
        elif not (place.holds(data) or (view is not None and place.holds(view))):
            missing += data.nbytes // data.shape[axis] * length
    return missing


class Mover:
    def __init__(self, places: Sequence[Member]) -> None:
        self._places = places

    def holder(self, array: Contents) -> Member | None:
        return next((place for place in self._places if place.holds(array)), None)

    def whole(self, array: Contents, place: Member) -> Contents:
        """What to pass to `place` for all of `array`."""
        if place.is_host or not isinstance(array, Pieced) or not array.nbytes:
            return array
        found = _kept.get(array, {}).get(place)
        extent = array.shape[array.axis]
        return found or _keep(array, place, self._joined(array, array.axis, 0, extent, place))

    def window(
        self, array: Contents, axis: int, start: int, stop: int, place: Member
    ) -> Contents | NDArray[Any]:
        """The items from `start` to `stop`, which go round the axis if they lie outside it."""
        if (start, stop) == (0, array.shape[axis]):
            return self.whole(array, place)
        if place.is_host and array.host is not None and 0 <= start <= stop <= array.shape[axis]:
            return array.host[along(axis, start, stop)]
        if not array.nbytes:
            return Contents.of(np.empty(resized(array.shape, axis, stop - start), array.dtype))
        return self._joined(array, axis, start, stop, place)

    def _joined(self, array: Contents, axis: int, start: int, stop: int, place: Member) -> Contents:
        runs = [self._near(run, axis, place) for run in _runs(array, axis, start, stop, place)]
        return self._join(runs, axis, place)

    def _near(self, run: _Run, axis: int, place: Member) -> _Run:
        """`run` in an array that `place` holds, or that has no other items."""
        data, start, length = run
        if isinstance(data, Pieced) and _is_apart(data, place):  # along another axis
            runs = []
            for first, stop, origin, part in data.parts:
                strip = self._join(
                    [self._near(_Run(part, start, length), axis, place)], axis, place
                )
                runs.append(_Run(strip, first - origin, stop - first))
            return _Run(self._join(runs, data.axis, place), 0, length)
        if length == data.shape[axis] or (place.holds(data) and not place.is_host):
            return run
        if data.host is None and (holder := self.holder(data)) is not None:
            return _Run(self._join([run], axis, holder), 0, length)
        view = Contents.of(data.read()[along(axis, start, start + length)])
        return _Run(view if place.is_host else _keep(data, (axis, start, length), view), 0, length)

    def _join(self, runs: list[_Run], axis: int, place: Member) -> Contents:
        like = runs[0].data
        shape = resized(like.shape, axis, sum(run.length for run in runs))
        if len(runs) == 1 and shape == like.shape:
            return like
        if place.is_host or all(r.data.host is not None and not r.data.copies for r in runs):
            views = [data.read()[along(axis, start, start + n)] for data, start, n in runs]
            return Contents.of(np.concatenate(views, axis, host_array(shape, like.dtype)))
        if len(runs) > joins.MOST_RUNS:
            size = math.ceil(len(runs) / joins.MOST_RUNS)
            groups = [runs[k : k + size] for k in range(0, len(runs), size)]
            joined = [self._join(group, axis, place) for group in groups]
            runs = [_Run(data, 0, data.shape[axis]) for data in joined]
        program = joins.joined(like.dtype, like.ndim, axis, len(runs))
        return place.copied(program, [each for run in runs for each in run], shape)

    def item(self, array: Contents, at: tuple[int, ...]) -> np.generic:
        if isinstance(array, Pieced) and array.host is None:
            axis = array.axis
            part = next(part for part in array.parts if at[axis] < part.stop)
            return self.item(part.data, resized(at, axis, at[axis] - part.origin))
        for axis, position in enumerate(at):
            if array.host is None and (holder := self.holder(array)) is not None:
                array, at = (
                    self._join([_Run(array, position, 1)], axis, holder),
                    resized(at, axis, 0),
                )
        found: np.generic = array.read()[at]
        return found

    def reshaped(self, array: Contents, shape: tuple[int, ...]) -> Contents | None:
        """None unless each piece can be reshaped where it lies."""
        if array.host is not None:
            return Contents.of(array.host.reshape(shape))
        if not isinstance(array, Pieced):
            holder = self.holder(array)
            program = joins.reshaped(array.dtype, array.ndim, len(shape))
            return holder.copied(program, [array, *shape], shape) if holder else None
        old, new = math.prod(array.shape[1:]), math.prod(shape[1:])
        if array.axis or not array.nbytes or new * len(array.parts) > old * array.shape[0]:
            return None
        # A new row belongs to the piece in which it begins.
        cuts = sorted({-(-part.first * old // new) for part in array.parts} | {shape[0]})
        if any(cut * new % old for cut in cuts):
            return None
        made = []
        for first, stop in zip(cuts, cuts[1:]):  # noqa: RUF007
            start = first * new // old
            data = next(part.data for part in array.parts if start < part.stop)
            place = self.holder(data) or self._places[0]
            rows = self._joined(array, 0, start, stop * new // old, place)
            made.append(self.reshaped(rows, (stop - first, *shape[1:])))
        return None if None in made else Pieced.joining(0, [each for each in made if each])
