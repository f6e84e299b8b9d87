"""The ratios as a bar chart."""

from pathlib import Path

from fissile.bench.results import Results
from fissile.bench.systems import FAST, STRICT
from fissile.diagnostics.usage import CommandError, require

_FORMATS = (".png", ".svg", ".pdf")
_BARS = ((FAST, "fast_math", "#1f6fb2", -0.2), (STRICT, "strict", "#9cc3e4", 0.2))


def check_chart(path: Path) -> None:
    require("--chart", "bench", "matplotlib")
    if path.suffix.lower() not in _FORMATS:
        raise CommandError(f"a chart's name must end in one of {', '.join(_FORMATS)}: {path}")


def draw_chart(results: Results, path: Path) -> None:
    """Bars grow from 1 on a logarithmic axis, so a loss shows as plainly as a gain."""
    from matplotlib.figure import Figure

    rows = results.rows
    figure = Figure(figsize=(8, 1.6 + 0.42 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log", base=2)
    ratios = [1.0]
    for ours, label, colour, offset in _BARS:
        shown = {k: ratio for k, row in enumerate(rows.values()) if (ratio := row.ratio(ours))}
        if not shown:
            continue
        ratios += shown.values()
        bars = axes.barh(
            [k + offset for k in shown],
            [ratio - 1 for ratio in shown.values()],
            height=0.38,
            left=1,
            color=colour,
            label=f"{label}: geometric mean {results.mean_ratio(ours):.2f}x",
        )
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in shown.values()], padding=3, fontsize=8)
    labels = [
        f"{name} ({(row.fastest_peer or 'no peer') if row.time(FAST) else 'failed'})"
        for name, row in rows.items()
    ]
    axes.set_yticks(range(len(rows)), labels)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlim(min(ratios) / 1.5, max(ratios) * 1.5)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("The fastest peer's time over fissile's")
    axes.spines[["top", "right"]].set_visible(False)
    if len(ratios) > 1:
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=150)
