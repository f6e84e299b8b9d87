"""How fast each device has been at each stage, and the shares of the work that follow from that."""

from collections.abc import Hashable, Sequence

from fissile.distribute.members import Member

#: A device with a smaller share costs about as much as it gives.
_LEAST_SHARE = 0.08
#: The share that a device gets at least, until it has been timed.
_TRIAL_SHARE = 1 / 256
#: Shares stay until one is off by this much, so that copies on the devices stay useful.
_SLACK = 0.06
#: Choices that rest on a pace are made again when that has moved by this part of itself.
_DRIFT = 0.12
#: A time this many times the usual may include a compile or a pause, and counts as no more.
_OUTLIER = 3
#: Where items take uneven times, a device may seem this much slower only for the items it got.
_LUCK = 4


class Throughput:
    """In seconds for each unit of work. Racing threads may lose a measurement, nothing else."""

    def __init__(self, general: "Throughput | None" = None, is_uneven: bool = False) -> None:
        """`general` has those of all stages together."""
        self._general, self._is_uneven = general, is_uneven
        self._paces: dict[Member, float] = {}
        self._has_run: set[Hashable] = set()
        self._shares: dict[Member, float] = {}
        #: Rises when a pace has drifted from what it was at the last rise, which is `_noted`.
        self.revision = 0
        self._noted: dict[Member, float] = {}

    def record(self, place: Member, code: Hashable, work: float, seconds: float) -> None:
        """The first run of some `code` compiles it, and a brief one is mostly overhead."""
        if (place, code) not in self._has_run:
            self._has_run.add((place, code))
        elif work and (seconds > place.overhead / 2 or seconds / work < self.of(place)):
            for paces in (self, self._general or self):
                usual = paces._paces.get(place, seconds / work)
                paces._paces[place] = (usual + min(seconds / work, _OUTLIER * usual)) / 2
            noted = self._noted.get(place, 0)
            if abs(self._paces[place] - noted) > _DRIFT * noted:
                self._noted[place] = self._paces[place]
                self.revision += 1

    def of(self, place: Member) -> float:
        pace = self._paces.get(place) or place.pace
        best = min([pace, *self._paces.values()]) if self._is_uneven else pace
        return best if pace < _LUCK * best else pace

    def _comparable(self, places: Sequence[Member]) -> list[float]:
        for paces in (self, self._general or self):
            if all(place in paces._paces for place in places):
                return [paces.of(place) for place in places]
        timed = [self._paces[place] / place.pace for place in places if place in self._paces]
        return [self._paces.get(p) or p.pace * min(timed, default=1) for p in places]

    def shares(self, places: Sequence[Member], probing: bool = False) -> dict[Member, float]:
        """Of the places that get any. When `probing` all do, so that a slow one can recover."""
        speeds = {place: 1 / pace for place, pace in zip(places, self._comparable(places))}
        total, timed = sum(speeds.values()), (self._general or self)._paces
        wanted = {}
        for place, speed in speeds.items():
            if place not in timed:
                wanted[place] = max(speed / total, _TRIAL_SHARE)
            elif probing or speed >= min(_LEAST_SHARE, 0.5 / len(places)) * total:
                wanted[place] = speed / total
        wanted, guessed = _parts(wanted), _parts({place: 1 / place.pace for place in wanted})
        if _is_near(wanted, guessed, _SLACK / 2):  # noise does not tell like devices apart
            self._shares = guessed
        elif not _is_near(wanted, self._shares, _SLACK):
            self._shares = wanted
        return self._shares


def _parts(weights: dict[Member, float]) -> dict[Member, float]:
    total = sum(weights.values())
    return {place: weight / total for place, weight in weights.items()}


def _is_near(shares: dict[Member, float], others: dict[Member, float], slack: float) -> bool:
    return shares.keys() == others.keys() and all(
        abs(share - others[place]) <= min(slack, share / 4) for place, share in shares.items()
    )
