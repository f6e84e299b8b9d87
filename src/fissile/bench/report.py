"""Results as tables for the terminal, and as JSON."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path

from rich import box
from rich.console import Console
from rich.measure import Measurement as Width
from rich.table import Table

from fissile.bench.results import Measurement, Results, Row
from fissile.bench.systems import FAST, OURS, STRICT

_ABSENT = "-"


def _figure(value: float | None, unit: float = 1, suffix: str = "") -> str:
    if value is None:
        return _ABSENT
    value /= unit
    return (
        f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}{suffix}"
    )


def _table(title: str, columns: Iterable[str]) -> Table:
    table = Table("", title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for column in columns:
        table.add_column(column, justify="right")
    return table


def _by_system(results: Results, title: str, figure: Callable[[Measurement], str]) -> Table:
    def cell(row: Row, system: str) -> str:
        if system not in row.systems:
            return _ABSENT
        return "failed" if row.systems[system].error else figure(row.systems[system])

    systems = [*OURS, *results.settings.peers]
    table = _table(title, systems)
    for name, row in results.rows.items():
        table.add_row(name, *(cell(row, system) for system in systems))
    return table


def _summary(results: Results) -> Table:
    columns = ("ms", "fastest peer", "its ms", "ratio", "strict", "of limit")
    table = _table("fissile with fast_math; a ratio is the peer's time over ours", columns)
    for name, row in results.rows.items():
        share = row.share(results.limits)
        table.add_row(
            name,
            _figure(row.time(FAST), 1e-3) if row.time(FAST) else "failed",
            row.fastest_peer or _ABSENT,
            _figure(row.time(row.fastest_peer), 1e-3),
            *(_figure(row.ratio(ours), suffix="x") for ours in (FAST, STRICT)),
            f"{share[0]:.0%} {share[1]}" if share else _ABSENT,
        )
    return table


def print_report(results: Results) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    first_calls = _by_system(results, "First call, ms", lambda m: _figure(m.first_call, 1e-3))
    start_up = (results.start_up.get(system) for system in (*OURS, *results.settings.peers))
    first_calls.add_row("(start-up)", *(_figure(seconds, 1e-3) for seconds in start_up))
    for table in (
        first_calls,
        _by_system(results, "Peak beyond the inputs, MB", lambda m: _figure(m.peak_bytes, 1e6)),
        _by_system(results, "Median time, ms", lambda m: _figure(m.median, 1e-3)),
        _summary(results),
    ):
        # On a narrow terminal, long lines are better than figures cut short.
        needed = Width.get(console, console.options.update_width(1000), table).maximum
        console.width = max(console.width, needed)
        console.print(table)

    for ours in OURS:
        if ratios := results.ratios(ours):
            print(
                f"{ours}: geometric mean {results.mean_ratio(ours):.2f}x over {len(ratios)} of "
                f"{len(results.rows)} workloads; lowest {min(ratios.values()):.2f}x"
            )
    if limits := results.limits:
        print(
            f"{limits.cores} {limits.cpu} {limits.unit}: "
            f"copy {limits.bytes_per_second / 1e9:.1f} GB/s, "
            f"FMA peak {limits.flops / 1e9:.0f} GFLOP/s"
        )
    for name, row in results.rows.items():
        for system, measurement in row.systems.items():
            if measurement.error:
                print(f"{name} failed in {system}: {measurement.error}")


def write_json(results: Results, path: Path) -> None:
    """Everything measured, in seconds and bytes, with the figures derived from it."""
    record = asdict(results)
    for name, row in results.rows.items():
        share = row.share(results.limits)
        record["rows"][name] |= {
            "fastest_peer": row.fastest_peer,
            "ratio": {ours: row.ratio(ours) for ours in OURS},
            "share": {share[1]: share[0]} if share else None,
        }
    record["geometric_mean"] = {ours: results.mean_ratio(ours) for ours in OURS}
    path.write_text(json.dumps(record, indent=2) + "\n")
