"""Objects that offer an array but compute in their own way, such as by labels, masks or units.

To read one as its bare items would change the answer, so the user must unwrap it.
"""

import weakref
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language.notation import Notation
from fissile.language.trace.scope import mistake

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor"
_OPERATORS = frozenset(
    [f"__{side}{name}__" for name in _ARITHMETIC.split() for side in ("", "r", "i")]
    + [f"__{name}__" for name in ("neg", "abs", "lt", "gt", "array_ufunc", "array_function")]
)
#: A subclass of `ndarray` may replace these, and compute as before.
_HARMLESS = frozenset(
    f"__{name}__"
    for name in [
        "new",
        "init",
        "doc",
        "module",
        "repr",
        "str",
        "format",
        "reduce",
        "reduce_ex",
        "setstate",
        "hash",
        "array_finalize",
        "array_priority",
    ]
)
#: Their arrays mean what NumPy's do.
_LIKE_NUMPY = ("torch.", "jax.", "jaxlib.", "cupy.", "dask.array.")
_UNWRAPPING = {
    "pandas": "x.to_numpy()",
    "xarray": "x.to_numpy()",
    "polars": "x.to_numpy()",
    "dask": "x.to_dask_array(lengths=True)",
    "pint": "x.magnitude",
    "astropy": "x.value",
}

_verdicts: "weakref.WeakKeyDictionary[type, bool]" = weakref.WeakKeyDictionary()


def _has_own_arithmetic(cls: type) -> bool:
    if issubclass(cls, np.ndarray):
        own = [base for base in cls.__mro__ if base not in (np.ndarray, np.memmap, np.recarray)]
        names = {name for base in own if base is not object for name in vars(base)}
        return not (names - _HARMLESS).isdisjoint(vars(np.ndarray))
    if issubclass(cls, np.generic | Notation) or not hasattr(cls, "__array__"):
        return False
    if cls.__module__.startswith("fissile.language."):  # a run-time list, or an optional
        return False
    if any(f"{base.__module__}.".startswith(_LIKE_NUMPY) for base in cls.__mro__):
        return False
    return any(vars(base).get(name) for base in cls.__mro__[:-1] for name in _OPERATORS)


def is_wrapper(data: Any) -> bool:
    cls = type(data)
    if (found := _verdicts.get(cls)) is None:
        found = _verdicts[cls] = _has_own_arithmetic(cls)
    return found


def require_plain(data: Any) -> None:
    if not is_wrapper(data):
        return
    cls = type(data)
    what = f"{cls.__name__} has its own arithmetic, which compiled code would ignore"
    packages = [base.__module__.partition(".")[0] for base in cls.__mro__]
    call = next((_UNWRAPPING[name] for name in packages if name in _UNWRAPPING), "np.asarray(x)")
    if isinstance(data, np.matrix):
        what = "np.matrix is not supported"
    elif isinstance(data, np.ma.MaskedArray):
        what, call = "masked arrays are not supported", "x.filled(value), or x.data and x.mask"
    raise mistake(Unsupported, f"{what}: pass {call}")


def unwrapped(data: Any) -> Any:
    """For the functions whose whole job is to convert, as `np.asarray`'s is. A mask must not go."""
    is_kept = not is_wrapper(data)
    return data if is_kept or isinstance(data, np.ma.MaskedArray) else np.asarray(data)
