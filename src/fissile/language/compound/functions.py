"""The functions of Python's and NumPy's that are compiled for compound arrays."""

from typing import Any

import numpy as np

from fissile.ir.errors import Lacking
from fissile.language.compound import records, times
from fissile.language.compound.base import Compound, is_compound
from fissile.language.interop.proxies import Proxy
from fissile.language.trace.state import current

_BLANK, _BLANK_LIKE = (np.zeros, np.empty), (np.zeros_like, np.empty_like)
_OPERATORS = {np.add: "add", np.subtract: "sub"}


def called(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """`function(*args, **options)`. It raises `Lacking` for any other call."""
    if any(function is each for each in _BLANK) and current.world is not None:
        return _blank(*args, **options)
    if function is np.timedelta64 and len(args) == 2 and not options:
        return times.duration(*args)
    if options or not args or not isinstance(first := args[0], Compound):
        raise Lacking
    if type(function) is np.ufunc and function in _OPERATORS and len(args) == 2:
        return times.operate(_OPERATORS[function], *args)
    if len(args) == 1 and function is np.isnat:
        return times.is_nat(first)
    if len(args) > 1 or not first.skeleton.ndim:
        raise Lacking
    if function is np.asarray and first.cls is np.ndarray:
        return first
    if function is len:
        return first.skeleton.shape[0]
    if any(function is each for each in _BLANK_LIKE) and first.cls is np.ndarray:
        return records.zeros(first.skeleton.shape, first.dtype)
    if function is np.diff and type(first) is times.Times:
        return times.operate("sub", first.item(np.s_[..., 1:]), first.item(np.s_[..., :-1]))
    raise Lacking


def _blank(shape: Any = None, dtype: Any = None, *others: Any, **options: Any) -> Any:
    if shape is None or dtype is None or others or options or isinstance(shape, Proxy):
        raise Lacking
    try:
        wanted = np.dtype(dtype)
    except (TypeError, ValueError):  # NumPy's own call says so
        raise Lacking from None
    if not is_compound(wanted):
        raise Lacking
    return records.zeros(shape, wanted)
