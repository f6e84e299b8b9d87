"""Answers NumPy's own functions when they are called on run-time values."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language.notation import NUMPY
from fissile.language.trace.scope import mistake
from fissile.language.trace.union_dispatch import (
    computed_for_each,
    for_each_alternative,
    merged_if_alike,
)
from fissile.language.unions import UnionScalar
from fissile.language.values import Exp, Traced, new_array
from fissile.library.elementwise.ufuncs import UFUNCS

_signature = cache(inspect.signature)
#: These give a 0-d array where others give a scalar.
_NEVER_SCALAR = frozenset([np.where, np.select, np.tensordot, np.tile, np.roll, np.pad])
#: These give Python's numbers, at least for Python's numbers.
_GIVING_PYTHONS = frozenset([np.shape, np.size, np.ndim, np.real, np.imag])


def _name(function: Any) -> str:
    return f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}"


def _lacking(name: str, advice: str) -> Exception:
    message = f"{name} is not supported on run-time values: {advice}"
    return mistake(Unsupported, f"{message}, or call it outside the compiled code, on a result")


def _by_position(theirs: Any, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, ...]:
    """`args`, and then the required arguments that were given by NumPy's names for them."""
    try:
        parameters = list(_signature(theirs).parameters.values())
    except ValueError:  # some are written in C
        return args
    for parameter in parameters[len(args) :]:
        if parameter.default is not parameter.empty or parameter.name not in options:
            break
        args += (options.pop(parameter.name),)
    return args


def _call(theirs: Any, ours: Callable[..., Any], args: tuple[Any, ...], given: Any) -> Any:
    options = dict(given)
    args = _by_position(theirs, args, options) if options else args
    try:
        _signature(ours).bind(*args, **options)
    except TypeError as error:
        message = f"{_name(theirs)} cannot take these arguments with run-time values: {error}"
        raise mistake(Unsupported, message) from None
    return ours(*args, **options)


def _strong(result: Any) -> Any:
    """NumPy's functions give NumPy's scalars, even for Python's: `np.sqrt(n)` is a `float64`."""
    if isinstance(result, UnionScalar):
        return computed_for_each(_strong, result)
    if type(result) is tuple:
        return tuple(map(_strong, result))
    return Exp(result.node) if isinstance(result, Exp) and result.weak else result


def array_function(self: Any, function: Any, types: Any, args: Any, options: Any) -> Any:
    """`np.sum(x)` and the like."""
    if function not in NUMPY:
        raise _lacking(_name(function), "write it with fissile's functions")

    def call(*args: Any, **options: Any) -> Any:
        result = _call(function, NUMPY[function], args, options)
        if function in _NEVER_SCALAR and isinstance(result, Traced) and not result.ndim:
            return new_array(result.node)
        return result if function in _GIVING_PYTHONS else _strong(result)

    args, options = merged_if_alike(tuple(args), options)
    return for_each_alternative(call, *args, **options)


def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """`np.exp(x)`, and operators with a NumPy array or scalar on the left."""
    name = ufunc.__name__
    if name in UFUNCS and hasattr(UFUNCS[name], method):  # by name, which serves SciPy's too
        return _strong(getattr(UFUNCS[name], method)(*inputs, **options))
    if ufunc not in NUMPY or method != "__call__":
        called = name if method == "__call__" else f"{name}.{method}"
        raise _lacking(f"the ufunc {called}", "write it with fs.map or fs.fold")
    return _strong(_call(ufunc, NUMPY[ufunc], inputs, options))
