"""A profile with known times, whose names are awkward in HTML and JSON."""

import gc
import sys

import fissile as fs
from fissile.diagnostics import timeline
from fissile.diagnostics.timeline import Activity, Lane
from fissile.ir.errors import Line

MS = 1_000_000
SOURCE = 'page = "</script><b>bold</b><!--" if a < b & c else "\\\\ é"'
THREAD = '<i>"reader" & co</i>'


def made_up(folder):
    """On the CPU, a call from 0 to 100 ms with a kernel in its second half."""
    path = folder / "<u>a & 'b'.py"
    path.write_text(SOURCE, encoding="utf-8")
    line, cpu = Line(str(path), 1), Lane("cpu", THREAD)
    with fs.profile() as profile:
        zero = timeline.now()

        def span(lane, activity, start, end, *args, **details):
            timeline.span(lane, activity, zero + start * MS, zero + end * MS, *args, **details)

        span(cpu, Activity("kernel", "fold #1", line, "in <lanes>"), 50, 100, 10**9, tasks=8)
        span(cpu, Activity("call", "call", line), 0, 100)
        span(Lane("gpu:0", "stream 1"), Activity("copy", "upload"), 10, 30, 10**6)
        span(Lane("gpu:0", "stream 1"), Activity("copy", "upload"), 20, 40, 10**6)
        timeline.instant(Lane("tasks", "worker 2"), Activity("steal", "steal"), victim=3)
    return profile


def python_calls(function):
    """The Python functions that run inside `function`."""
    seen = []
    gc.collect()
    sys.setprofile(lambda frame, event, _: event == "call" and seen.append(frame.f_code.co_name))
    try:
        function()
    finally:
        sys.setprofile(None)
    return seen[1:]
