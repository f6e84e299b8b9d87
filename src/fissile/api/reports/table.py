"""A profile's totals, as text and as HTML."""

from collections.abc import Iterator

from fissile.api.reports.markup import Markup, joined, place, source, tag
from fissile.diagnostics import units
from fissile.diagnostics.recording import Recording, Row

_HEADS = ("what", "device", "calls", "time", "each", "bytes", "bandwidth", "source")
_NUMBERS = range(2, 7)
#: Of each group, in the terminal.
_MOST_LINES = 30
#: The kinds in each group. Those that are left make a last one.
_GROUPS = {
    "Kernels and copies": ("kernel", "copy"),
    "Whole calls, with their kernels": ("call",),
    "Tracing and compiling": ("trace", "compile"),
}
_SUMMED = {"kernel": "kernels", "copy": "copies", "trace": "tracing", "compile": "compiling"}


def title(kind: str, name: str) -> str:
    return name if kind in ("kernel", "copy", name) else f"{kind} {name}"


def totals(profile: Recording) -> dict[str, str]:
    """The time of each main kind that occurs, over all lanes."""
    rows = profile.rows
    times = {name: [r.seconds for r in rows if r.kind == kind] for kind, name in _SUMMED.items()}
    return {name: units.duration(sum(each)) for name, each in times.items() if each}


def remarks(profile: Recording) -> Iterator[str]:
    if not profile.rows:
        yield "Nothing was compiled or run inside `with fs.profile()`."
    if profile.dropped:
        yield (
            f"The timeline leaves out the last {units.several(profile.dropped, 'event')}, which "
            "the table counts. fs.profile(limit=...) keeps more."
        )


def _summary(profile: Recording) -> str:
    parts = ", ".join(f"{name} {time}" for name, time in totals(profile).items())
    return f"Profile of {units.duration(profile.seconds)}" + (f": {parts}" if parts else "")


def _grouped(rows: list[Row]) -> dict[str, list[tuple[int, Row]]]:
    """Each row with its place in `rows`."""
    heading = {kind: name for name, kinds in _GROUPS.items() for kind in kinds}
    groups: dict[str, list[tuple[int, Row]]] = {name: [] for name in (*_GROUPS, "Other events")}
    for number, row in enumerate(rows):
        groups[heading.get(row.kind, "Other events")].append((number, row))
    return {name: members for name, members in groups.items() if members}


def _figures(row: Row) -> list[str]:
    timed = row.seconds > 0
    return [
        f"{row.calls:,}",
        units.duration(row.seconds) if timed else "",
        units.duration(row.seconds / row.calls) if timed else "",
        units.size(row.bytes) if row.bytes else "",
        f"{units.size(row.bandwidth)}/s" if row.bytes and timed else "",
    ]


def _cells(row: Row) -> list[str]:
    quoted = f"{place(row.line)}  {row.line.text()}" if row.line else ""
    return [title(row.kind, row.name), row.device, *_figures(row), quoted]


def as_text(profile: Recording) -> str:
    groups = _grouped(profile.rows)
    cells = {name: [_cells(row) for _, row in rows[:_MOST_LINES]] for name, rows in groups.items()}
    every = [list(_HEADS), *[line for lines in cells.values() for line in lines]]
    widths = [max(map(len, column)) for column in zip(*every)]

    def aligned(line: list[str]) -> str:
        padded = [
            cell.rjust(width) if column in _NUMBERS else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(line, widths))
        ]
        return f"  {'  '.join(padded)}".rstrip()

    lines = [_summary(profile), *(["", aligned(every[0])] if groups else [])]
    for name, shown in cells.items():
        lines += [name, *map(aligned, shown)]
        if (more := len(groups[name]) - len(shown)) > 0:
            lines.append(f"  and {more:,} more in .rows")
    return "\n".join([*lines, *remarks(profile)])


def as_html(profile: Recording) -> Markup:
    notes = [tag("p", remark, class_="fs-dim") for remark in remarks(profile)]
    return joined(tag("p", tag("b", _summary(profile))), rows_as_html(profile.rows), *notes)


def rows_as_html(rows: list[Row]) -> Markup:
    if not rows:
        return Markup()
    heads = [
        tag("th", head, class_="fs-number" if column in _NUMBERS else "")
        for column, head in enumerate(_HEADS)
    ]
    body = []
    for name, members in _grouped(rows).items():
        longest = members[0][1].seconds
        body.append(tag("tr", tag("th", name, colspan=len(heads)), class_="fs-group"))
        body += [_html_row(number, row, longest) for number, row in members]
    return tag("table", tag("thead", tag("tr", *heads)), tag("tbody", *body))


def _html_row(number: int, row: Row, longest: float) -> Markup:
    share = row.seconds / longest if longest else 0
    bar = tag("div", class_="fs-bar", style=f"width: {share:.1%}")
    return tag(
        "tr",
        tag("td", title(row.kind, row.name), bar, class_="fs-what"),
        tag("td", row.device),
        *[tag("td", figure, class_="fs-number") for figure in _figures(row)],
        tag("td", source(row.line), tag("div", row.method, class_="fs-dim")),
        data_row=number,
    )
