"""Lays events out so that none hides another."""

from collections.abc import Iterable
from typing import NamedTuple

from fissile.diagnostics.timeline import Event, Lane


class Track(NamedTuple):
    """Events that nest properly, each with how many are around it."""

    lane: Lane
    events: list[tuple[Event, int]]


def tracks(events: Iterable[Event]) -> list[Track]:
    """`events` are in the order of `Recording.events`. A lane has several tracks only if its spans
    overlap without nesting, as those of two threads with one name do."""
    lanes: dict[Lane, list[tuple[Track, list[int]]]] = {}
    for event in events:
        end = event.start if event.end is None else event.end
        own = lanes.setdefault(event.lane, [])
        for track, open_ends in own:  # noqa: B007
            while open_ends and open_ends[-1] <= event.start:
                open_ends.pop()
            if not open_ends or end <= open_ends[-1]:
                break
        else:
            name = f"{event.lane.name} ({len(own) + 1})" if own else event.lane.name
            track, open_ends = Track(event.lane._replace(name=name), []), []
            own.append((track, open_ends))
        track.events.append((event, len(open_ends)))
        open_ends.append(end)
    return [track for lane in sorted(lanes, key=_order) for track, _ in lanes[lane]]


def _order(lane: Lane) -> tuple[bool, int, str, int, str]:
    """The host first, and "worker 2" before "worker 10"."""
    return lane.device != "host", len(lane.device), lane.device, len(lane.name), lane.name
