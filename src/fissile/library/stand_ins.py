"""Tries NumPy's own function on plain data, to learn what it makes of a call's arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.diagnostics.quiet import unwarned
from fissile.ir.array import Const
from fissile.language.values import Acc, Traced

#: A stand-in has this extent where the real one is not known, and is given up at this many items.
_EXTENT, _MOST_ITEMS = 3, 1 << 16
#: A miniature keeps integers up to this, which may be axes, and so many items of a list.
_SMALL = 8


def _ones(value: Traced, shape: list[int]) -> Any:
    made = np.ones(shape, value.dtype)
    is_array = isinstance(value, Acc) and not value.is_scalar
    return made if is_array else made.item() if value.weak else made[()]


def stand_in(value: Any) -> Any:
    """Plain data of the kind that `value` is. Raises `LookupError` if there is none."""
    if isinstance(value, Traced):
        shape = [e.value if isinstance(e, Const) else _EXTENT for e in value.extents]
        if np.prod(shape, dtype=float) > _MOST_ITEMS:
            raise LookupError
        return _ones(value, shape)
    if type(value) in (list, tuple):
        return type(value)(map(stand_in, value))
    if callable(value) and not isinstance(value, type):  # the user's code must not run for a trial
        raise LookupError
    return value.copy() if isinstance(value, np.ndarray) else value


def miniature(value: Any) -> Any:
    """A stand-in with the types and ranks of `value`, but so small that any call on it is quick."""
    if type(value) is np.ndarray:
        return np.ones([1] * value.ndim, value.dtype)
    if isinstance(value, Traced) and not value.is_union:
        return _ones(value, [1] * value.ndim)
    if type(value) in (list, tuple):
        return type(value)(map(miniature, value[:_SMALL]))
    if type(value) in (int, float, complex) or isinstance(value, np.number):
        is_kept = isinstance(value, int | np.integer) and -_SMALL <= value <= _SMALL
        return value if is_kept else type(value)(1)
    if type(value) is range:
        return range(1)
    if value is None or value is ... or isinstance(value, bool | np.bool | str | np.dtype):
        return value
    if isinstance(value, type) and value.__module__ in ("builtins", "numpy"):
        return value
    raise LookupError


def numpys_error(
    theirs: Any, args: Any, options: Any, model: Callable[[Any], Any]
) -> Exception | None:
    """What `theirs` raises for the `model` of each argument. `LookupError` if one has none."""
    given, named = [*map(model, args)], {key: model(x) for key, x in options.items()}
    try:
        with unwarned(), np.errstate(all="ignore"):
            theirs(*given, **named)
    except Exception as error:
        return error
    return None
