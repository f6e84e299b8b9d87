"""The modes of `pad` that compute their values. As in NumPy, axes are padded one after another."""

from collections.abc import Callable, Sequence
from typing import Any

from fissile.language.trace import scope
from fissile.library.argument_checks import demand
from fissile.library.creation.ranges import arange, linspace
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.ufuncs import maximum, rint
from fissile.library.reductions import basic, moments
from fissile.library.shape.joining import concat
from fissile.library.shape.manipulation import broadcast_to, moveaxis
from fissile.library.statistics.quantiles import median

_STATISTICS: dict[str, Callable[..., Any]] = {
    "maximum": basic.max,
    "mean": moments.mean,
    "median": median,
    "minimum": basic.min,
}
#: The option that each mode takes.
OPTIONS = {"linear_ramp": "end_values", **dict.fromkeys(_STATISTICS, "stat_length")}


def _border(rows: Any, mode: str, width: Any, option: Any, is_late: bool) -> Any:
    """What goes before or after `rows`, along their first axis."""
    if mode == "linear_ramp":
        edge = rows[-1 if is_late else 0]
        ramp = linspace(0 if option is None else option, edge, width, False, dtype=rows.dtype)
        return ramp[::-1] if is_late else ramp
    if option is not None:
        demand(option >= (mode in ("maximum", "minimum")), "`stat_length` cannot be {}", option)
        rows = rows[maximum(rows.shape[0] - option, 0) :] if is_late else rows[:option]
    value = _STATISTICS[mode](rows, 0)
    value = astype(
        rint(value) if rows.dtype.kind in "iu" and value.dtype.kind == "f" else value, rows.dtype
    )
    return broadcast_to(value, (width, *rows.shape[1:]))


def _oddly_reflected(rows: Any, mode: str, before: Any, after: Any) -> Any:
    """Each reflection turns the items about an edge, so two of them add twice the whole rise."""
    count, repeats = rows.shape[0], int(mode == "symmetric")
    span = maximum(count - 1 + repeats, 1)
    at = arange(-before, count + after)
    turns = (at + span) // (2 * span) - ((at >= 0) & (at < count) & (at >= span))
    offset = at - turns * 2 * span
    is_mirrored = (offset < 0) & (count + repeats > 1)
    items = rows[where(count == 1, 0, where(offset < 0, -offset - repeats, offset))]
    turns, is_mirrored = (x[:, *[None] * (rows.ndim - 1)] for x in (turns, is_mirrored))
    first, last = rows[0], rows[-1]
    # The first reflection about the far edge is written as NumPy rounds it.
    mirrored = where(turns == 1, 2 * last - items, 2 * first - items)
    left = where(is_mirrored & (turns == 1), 0, turns)
    found = where(is_mirrored, mirrored, items)
    return where(left == 0, found, found + astype(2 * left, found.dtype) * (last - first))


@scope.one_operation()
def padded(array: Any, mode: str, widths: Sequence[Any], options: Sequence[Any]) -> Any:
    """`widths` and `options` have a pair for each axis."""
    dtype = array.dtype
    for axis, ((before, after), (early, late)) in enumerate(zip(widths, options, strict=True)):
        if isinstance(before + after, int) and not before + after:
            continue
        rows = moveaxis(array, axis, 0)
        message = f"axis {axis} is empty, so it can be padded only in the mode 'constant'"
        demand(rows.shape[0] > 0, message)
        if mode in OPTIONS:
            parts = (
                _border(rows, mode, before, early, False),
                _border(rows, mode, after, late, True),
            )
            rows = concat([parts[0], rows, parts[1]])
        else:
            rows = astype(_oddly_reflected(rows, mode, before, after), dtype)
        array = moveaxis(rows, 0, axis)
    return array.copy()
