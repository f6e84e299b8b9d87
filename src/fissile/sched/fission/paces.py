"""How fast each device has been at each stage, and the shares of the work that follow from that."""

from collections.abc import Hashable, Sequence

from fissile.sched.fission.places import Place

#: A device with a smaller share costs about as much as it gives.
_LEAST_SHARE = 0.08
#: The share that a device gets at least, until it has been timed.
_TRIAL_SHARE = 1 / 256
#: Shares stay until one is off by this much, so that copies on the devices stay useful.
_SLACK = 0.06
#: A time this many times the usual may include a compile or a pause, and counts as no more.
_OUTLIER = 3
#: Where items take uneven times, a device may seem this much slower only for the items it got.
_LUCK = 4


class Paces:
    """In seconds for each unit of work. Racing threads may lose a measurement, nothing else."""

    def __init__(self, general: "Paces | None" = None, is_uneven: bool = False) -> None:
        """`general` has those of all stages together."""
        self._general, self._is_uneven = general, is_uneven
        self._paces: dict[Place, float] = {}
        self._has_run: set[Hashable] = set()
        self._shares: dict[Place, float] = {}

    def record(self, place: Place, code: Hashable, work: float, seconds: float) -> None:
        """The first run of some `code` compiles it, and a brief one is mostly overhead."""
        if (place, code) not in self._has_run:
            self._has_run.add((place, code))
        elif work and (seconds > place.overhead / 2 or seconds / work < self.of(place)):
            for paces in (self, self._general or self):
                usual = paces._paces.get(place, seconds / work)
                paces._paces[place] = (usual + min(seconds / work, _OUTLIER * usual)) / 2

    def of(self, place: Place) -> float:
        pace = self._paces.get(place) or place.pace
        best = min([pace, *self._paces.values()]) if self._is_uneven else pace
        return best if pace < _LUCK * best else pace

    def _comparable(self, places: Sequence[Place]) -> list[float]:
        for paces in (self, self._general or self):
            if all(place in paces._paces for place in places):
                return [paces.of(place) for place in places]
        timed = [self._paces[place] / place.pace for place in places if place in self._paces]
        return [self._paces.get(p) or p.pace * min(timed, default=1) for p in places]

    def shares(self, places: Sequence[Place], probing: bool = False) -> dict[Place, float]:
        """Of the places that get any. When `probing` all do, so that a slow one can recover."""
        speeds = {place: 1 / pace for place, pace in zip(places, self._comparable(places))}
        total, timed = sum(speeds.values()), (self._general or self)._paces
        wanted = {}
        for place, speed in speeds.items():
            if place not in timed:
                wanted[place] = max(speed / total, _TRIAL_SHARE)
            elif probing or speed >= min(_LEAST_SHARE, 0.5 / len(places)) * total:
                wanted[place] = speed / total
        old, total = self._shares, sum(wanted.values())
        wanted = {place: share / total for place, share in wanted.items()}
        if wanted.keys() != old.keys() or any(
            abs(share - old[place]) > min(_SLACK, share / 4) for place, share in wanted.items()
        ):
            self._shares = wanted
        return self._shares
