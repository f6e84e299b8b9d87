"""The ratios as a bar chart."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from fissile.bench.results import Results
from fissile.bench.systems import FAST, STRICT
from fissile.diagnostics.usage import CommandError, require

_FORMATS = (".png", ".svg", ".pdf")
_COLOURS = ("#1f6fb2", "#9cc3e4")


def check_chart(path: Path) -> None:
    require("--chart", "bench", "matplotlib")
    if path.suffix.lower() not in _FORMATS:
        raise CommandError(f"a chart's name must end in one of {', '.join(_FORMATS)}: {path}")


def draw_chart(results: Results, path: Path) -> None:
    rows = results.rows
    labels = [
        f"{name} ({(row.fastest_peer or 'no peer') if row.time(FAST) else 'failed'})"
        for name, row in rows.items()
    ]
    modes = {"fast_math": FAST, "strict": STRICT}
    draw_bars(labels, {k: [row.ratio(x) for row in rows.values()] for k, x in modes.items()}, path)


def draw_bars(
    labels: Sequence[str], series: Mapping[str, Sequence[float | None]], path: Path
) -> None:
    """Bars grow from 1 on a logarithmic axis, so a loss shows as plainly as a gain."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.6 + 0.21 * len(series) * len(labels)), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log", base=2)
    ratios, pitch = [1.0], 0.8 / len(series)
    for number, (name, values) in enumerate(series.items()):
        if not (shown := {k: ratio for k, ratio in enumerate(values) if ratio}):
            continue
        ratios += shown.values()
        bars = axes.barh(
            [k - 0.4 + (number + 0.5) * pitch for k in shown],
            [ratio - 1 for ratio in shown.values()],
            height=0.95 * pitch,
            left=1,
            color=_COLOURS[number],
            label=f"{name}: geometric mean {statistics.geometric_mean(shown.values()):.2f}x",
        )
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in shown.values()], padding=3, fontsize=8)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xlim(min(ratios) / 1.5, max(ratios) * 1.5)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("The fastest peer's time over fissile's")
    axes.spines[["top", "right"]].set_visible(False)
    if len(ratios) > 1:
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=150)
