"""`profile`: where the time goes, for everything that runs while it is open."""

from __future__ import annotations

import operator
import os

from fissile.diagnostics.recording import Recording

#: About 40 MB, and a trace that opens at once.
_EVENTS = 100_000


class Profile(Recording):
    """Print it for a table, or `save` its timeline."""

    def __repr__(self) -> str:
        from fissile.api.reports import table

        return table.as_text(self)

    def _repr_html_(self) -> str:
        from fissile.api.reports import markup, table

        return markup.fragment(table.as_html(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the timeline: a page that needs nothing else if `path` ends in `.html`, or else
        a JSON trace for https://ui.perfetto.dev."""
        from fissile.api.reports import page, perfetto

        is_page = os.fsdecode(path).lower().endswith((".html", ".htm"))
        text = (page if is_page else perfetto).write(self)
        # A file's name need not be valid Unicode.
        with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)


def profile(limit: int = _EVENTS) -> Profile:
    """A context manager that times each kernel, copy, trace and compile, on every thread.

    Its totals count every event. Its timeline keeps the first `limit` of them.
    """
    if not hasattr(limit, "__index__"):
        raise TypeError(
            f"profile takes a number of events, not a {type(limit).__name__}; "
            "write `with fs.profile() as profile:` around the calls"
        )
    if limit < 0:
        raise ValueError(f"a profile's limit must not be negative, but it is {limit}")
    return Profile(operator.index(limit))
