"""A profile in the Trace Event Format: a process for each device, and a thread for each lane."""

import json
import math
from typing import Any

from fissile.api.reports.table import title
from fissile.api.reports.tracks import tracks
from fissile.diagnostics.recording import Recording
from fissile.diagnostics.timeline import Event


def write(profile: Recording) -> str:
    entries: list[dict[str, Any]] = []
    devices: dict[str, int] = {}
    # Perfetto takes a thread whose id is that of a process for that process's main thread.
    found = tracks(profile.events)
    for thread, (lane, events) in enumerate(found, len(found) + 1):
        if lane.device not in devices:
            devices[lane.device] = len(devices) + 1
            entries.append(_naming("process_name", lane.device) | {"pid": devices[lane.device]})
        ids = {"pid": devices[lane.device], "tid": thread}
        entries.append(_naming("thread_name", lane.name) | ids)
        entries += [_entry(event) | ids for event, _ in events]
    other = {"dropped_events": profile.dropped}
    return json.dumps({"traceEvents": entries, "displayTimeUnit": "ns", "otherData": other})


def _naming(what: str, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": what, "args": {"name": name}}


def _entry(event: Event) -> dict[str, Any]:
    """Times are in microseconds."""
    kind, name, line, method = event.activity
    args = {key: _plain(value) for key, value in event.details.items()}
    if line:
        args |= {"line": str(line), "source": line.text()}
    if method:
        args["method"] = method
    if event.bytes:
        args["bytes"] = int(event.bytes)
    entry = {"name": title(kind, name), "cat": kind, "ts": event.start / 1e3, "args": args}
    if event.end is None:
        return entry | {"ph": "i", "s": "t"}
    if event.bytes and event.end > event.start:
        args["GB/s"] = round(event.bytes / (event.end - event.start), 3)
    return entry | {"ph": "X", "dur": (event.end - event.start) / 1e3}


def _plain(detail: object) -> object:
    is_number = isinstance(detail, int) or (isinstance(detail, float) and math.isfinite(detail))
    return detail if is_number else str(detail)
