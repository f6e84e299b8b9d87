import threading

import pytest

import fissile as fs
from fissile.diagnostics import timeline, units
from fissile.diagnostics.timeline import Activity, Lane

STREAM, UPLOAD = Lane("gpu:0", "stream 1"), Activity("copy", "upload")


def test_spans_and_instants_land_on_their_lanes():
    with fs.profile() as profile:
        start = timeline.now()
        timeline.span(STREAM, UPLOAD, start, start + 2000, 8000, pinned=1)
        with pytest.raises(KeyError), timeline.timed(timeline.here("tasks"), Activity("task", "f")):
            timeline.instant(timeline.here("tasks"), Activity("steal", "steal"), victim=3)
            raise KeyError
    copy, task, steal = profile.events
    assert (copy.lane, copy.end - copy.start, copy.details) == (STREAM, 2000, {"pinned": 1})
    assert task.lane == steal.lane == ("tasks", threading.current_thread().name)
    assert task.start <= steal.start <= task.end and steal.end is None
    assert [(row.device, row.bandwidth) for row in profile.copies] == [("gpu:0", 4e9)]


def test_a_source_hands_over_late_events_before_each_profile_ends():
    held, wishes = [], []

    def source(wanted):
        wishes.append(wanted)
        while held:
            timeline.span(STREAM, UPLOAD, held.pop(), timeline.now())

    timeline.follow(source)
    with fs.profile() as outer:
        held.append(timeline.now())
        with fs.profile() as inner:
            held.append(timeline.now())
        held.append(timeline.now())
    timeline.unfollow(source)
    with fs.profile():
        pass
    assert (len(outer.events), len(inner.events)) == (3, 1)
    assert wishes == [False, True, True, True, False, False]
    assert not timeline.listeners


def test_quantities_have_three_figures():
    times = [units.duration(each) for each in (0, 999.4e-9, 999.6e-9, 0.01234, 4000)]
    assert times == ["0 ns", "999 ns", "1.00 µs", "12.3 ms", "4000 s"]
    assert [units.size(each) for each in (7, 99_990, 2.5e9)] == ["7 B", "100 kB", "2.50 GB"]
