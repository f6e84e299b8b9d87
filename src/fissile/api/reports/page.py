"""A profile as one HTML file: a timeline above the table. `page.js` draws it."""

import base64
import hashlib
import json
from typing import Any

from fissile.api.reports import table
from fissile.api.reports.markup import Markup, asset, joined, place, tag
from fissile.api.reports.tracks import tracks
from fissile.diagnostics import units
from fissile.diagnostics.recording import Recording, Row
from fissile.diagnostics.timeline import Event

_HELP = "Scroll to zoom, drag to move, double-click to fit a span. Click a row to find its spans."


def write(profile: Recording) -> str:
    # In this order, every event has a row even if the profile is still open.
    events, rows, script = profile.events, profile.rows, asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    # With no "<" in it, nothing in the data can end its element.
    data = json.dumps(_data(events, rows), separators=(",", ":")).replace("<", "\\u003c")
    figures = {"elapsed": units.duration(profile.seconds), **table.totals(profile)}
    head = joined(
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        tag("title", "fissile profile"),
        tag("style", asset("report.css"), asset("page.css")),
    )
    body = joined(
        tag(
            "header",
            tag("h1", "fissile profile"),
            tag("dl", *[tag("div", tag("dt", k), tag("dd", v)) for k, v in figures.items()]),
        ),
        *[tag("p", remark, class_="remark") for remark in table.remarks(profile)],
        tag(
            "section",
            tag(
                "nav",
                tag("span", _HELP, class_="fs-dim"),
                tag("output", id="view"),
                tag("button", "\N{MINUS SIGN}", id="out", aria_label="Zoom out"),
                tag("button", "+", id="in", aria_label="Zoom in"),
                tag("button", "All", id="all"),
            ),
            tag("div", id="lanes", tabindex=0, role="group", aria_label="Timeline"),
        ),
        tag("section", table.rows_as_html(rows), id="totals"),
        tag("div", id="tip", role="tooltip", hidden=""),
        tag("script", Markup(data), type="application/json", id="data"),
        tag("script", script),
    )
    page = tag("html", tag("head", head), tag("body", body, class_="fissile"), lang="en")
    return f"<!doctype html>\n{page}\n"


def _data(events: list[Event], rows: list[Row]) -> dict[str, Any]:
    numbers = {tuple(row[:5]): number for number, row in enumerate(rows)}

    def packed(event: Event, depth: int) -> list[Any]:
        length = None if event.end is None else int(event.end - event.start)
        details = {
            name.replace("_", " "): units.size(int(value)) if "bytes" in name else str(value)
            for name, value in event.details.items()
        }
        row = numbers[event.lane.device, *event.activity]
        return [row, int(event.start), length, depth, int(event.bytes), details]

    return {
        "rows": [
            {
                "kind": row.kind,
                "title": table.title(row.kind, row.name),
                "place": place(row.line),
                "source": row.line.text() if row.line else "",
                "method": row.method,
            }
            for row in rows
        ],
        "lanes": [
            {"device": lane.device, "name": lane.name, "events": [packed(*each) for each in placed]}
            for lane, placed in tracks(events)
        ],
    }
