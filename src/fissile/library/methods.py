"""Fills the method table of `Acc` and `Exp`, and answers NumPy's ufuncs on them."""

from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language.notation import METHODS
from fissile.language.scope import mistake
from fissile.library import assignment, elements, indexing, reductions, ufunc_methods, updates
from fissile.library.ufuncs import UFUNCS

_ELEMENTWISE: dict[str, Any] = {**UFUNCS, "divmod": elements.divmod}


def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """`np.exp(x)`, and operators with a NumPy array or scalar on the left."""
    name = ufunc.__name__
    if name in UFUNCS and hasattr(UFUNCS[name], method):
        return getattr(UFUNCS[name], method)(*inputs, **options)
    if name not in _ELEMENTWISE or method != "__call__":
        called = name if method == "__call__" else f"{name}.{method}"
        message = f"the ufunc {called} is not supported: write it with fs.map or fs.fold"
        raise mistake(Unsupported, message)
    if options:
        message = f"{name} does not take {', '.join(options)} here: use astype or fs.where"
        raise mistake(Unsupported, message)
    return _ELEMENTWISE[name](*inputs)


def install() -> None:
    METHODS.update(_ELEMENTWISE, at=updates.At)
    for name in ("reduce", "accumulate", "outer", "at"):
        METHODS[f"ufunc.{name}"] = getattr(ufunc_methods, name)
    for function in (
        array_ufunc,
        assignment.setitem,
        assignment.update,
        elements.astype,
        elements.real,
        elements.imag,
        indexing.getitem,
        indexing.transpose,
        reductions.sum,
        reductions.prod,
        reductions.min,
        reductions.max,
        reductions.mean,
    ):
        METHODS[function.__name__] = function
