"""The modes of `pad` that compute their values. As in NumPy, axes are padded one after another."""

from collections.abc import Callable, Sequence
from typing import Any

from fissile.ir.errors import Unsupported
from fissile.language.ops.control import while_loop
from fissile.language.trace import scope
from fissile.library.argument_checks import demand
from fissile.library.creation.ranges import arange, linspace
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.rounding import clip
from fissile.library.elementwise.ufuncs import maximum, minimum, rint, sign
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
        option = astype(rint(option), int)
        demand(option >= (mode in ("maximum", "minimum")), "`stat_length` cannot be {}", option)
        rows = rows[maximum(rows.shape[0] - option, 0) :] if is_late else rows[:option]
    value = _STATISTICS[mode](rows, 0)
    value = astype(
        rint(value) if rows.dtype.kind in "iu" and value.dtype.kind == "f" else value, rows.dtype
    )
    return broadcast_to(value, (width, *rows.shape[1:]))


def _oddly_reflected(rows: Any, mode: str, before: Any, after: Any) -> Any:
    """As in NumPy, each step turns the whole periods that it has about both of their ends."""
    count, repeats = rows.shape[0], int(mode == "symmetric")
    period, total = maximum(count - 1 + repeats, 1), before + count + after
    at = arange(total)

    def reflected(read: Callable[[Any], Any], first: Any, last: Any) -> tuple[Any, Any, Any]:
        edge = clip(at, first, last)
        source = clip(2 * edge - at + repeats * sign(at - edge), first, last)
        is_kept = ((at == edge) | (count == 1))[:, *[None] * (rows.ndim - 1)]
        made = astype(where(is_kept, read(edge), 2 * read(edge) - read(source)), rows.dtype)
        gain = where(count == 1, total, (last - first + repeats) // period * period)
        return made, maximum(first - gain, 0), minimum(last + gain, total - 1)

    start = reflected(lambda k: rows[k - before], before, before + count - 1)
    is_short = lambda state: (state[1] > 0) | (state[2] < total - 1)
    return while_loop(is_short, lambda state: reflected(state[0].__getitem__, *state[1:]), start)[0]


@scope.one_operation()
def padded(array: Any, mode: str, widths: Sequence[Any], options: Sequence[Any]) -> Any:
    """`widths` and `options` have a pair for each axis."""
    for axis, ((before, after), (early, late)) in enumerate(zip(widths, options, strict=True)):
        if isinstance(before + after, int) and not before + after:
            continue
        rows = moveaxis(array, axis, 0)
        message = f"axis {axis} is empty, so it can be padded only in the mode 'constant'"
        demand((rows.shape[0] > 0) | (before + after == 0), message)
        demand(rows.shape[0] > 0, message, error=Unsupported)
        if mode in OPTIONS:
            parts = (
                _border(rows, mode, before, early, False),
                _border(rows, mode, after, late, True),
            )
            rows = concat([parts[0], rows, parts[1]])
        else:
            rows = _oddly_reflected(rows, mode, before, after)
        array = moveaxis(rows, 0, axis)
    return array.copy()
