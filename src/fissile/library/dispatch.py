"""Answers NumPy's own functions when they are called on run-time values.

Whatever NumPy has and fissile does not is `Lacking`, so that NumPy's own function can run instead.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from fissile.ir.errors import Lacking
from fissile.ir.types import BOOL
from fissile.language.interop.data import Array
from fissile.language.notation import NUMPY
from fissile.language.numbers.unions import UnionScalar
from fissile.language.operands import PYTHON_TYPES, node_of, promotable, type_of
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.union_dispatch import computed_for_each, first_union, for_each_type
from fissile.language.values import Acc, Exp, Traced, may_be_pythons, new_array, weak_scalar
from fissile.library.arrays import known
from fissile.library.elementwise.elements import astype
from fissile.library.elementwise.ufuncs import Ufunc
from fissile.library.stand_ins import miniature, numpys_error, stand_in

_signature = cache(inspect.signature)
#: These give a 0-d array where others give a scalar.
_NEVER_SCALAR = {
    *(np.where, np.tensordot, np.tile, np.roll, np.pad, np.isin, np.cov, np.select, np.i0),
    *(np.apply_along_axis, np.expand_dims, np.linalg.tensordot),
}
#: These call a method of their first argument, which they make an array if it is Python's number.
_WRAPPING = {np.squeeze, np.reshape, np.transpose, np.moveaxis}
#: These give Python's numbers, at least for some arguments.
_GIVING_PYTHONS = {
    *(np.shape, np.size, np.ndim, np.real, np.imag, np.isreal, np.isfortran),
    *(np.shares_memory, np.may_share_memory, np.linalg.matrix_rank),
}
#: These give Python's `bool`, which adds as an integer does.
_GIVING_BOOL = {np.allclose, np.array_equal}
#: These assign into their first argument.
_WRITING = {"at", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}


def _name(function: Any) -> str:
    return f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}"


def _lacking(name: str, advice: str) -> Exception:
    message = f"{name} is not supported on run-time values: {advice}"
    return mistake(Lacking, f"{message}, or call it outside the compiled code, on a result")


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
    signature = _signature(ours)
    try:
        bound = signature.bind(*args, **options)
    except TypeError as error:
        message = f"{_name(theirs)} cannot take these arguments with run-time values: {error}"
        raise mistake(Lacking, message) from None
    for name, value in bound.arguments.items():
        is_switch = type(signature.parameters[name].default) is bool and name != "where"
        if is_switch and isinstance(value, Traced):
            bound.arguments[name] = known(value, f"`{name}`")
    return ours(*bound.args, **bound.kwargs)


def _raises_alike(error: Exception, theirs: Any, args: Any, options: Any) -> bool:
    """NumPy's private classes bear the name of their public base."""
    try:
        found = numpys_error(theirs, args, options, stand_in)
    except LookupError:
        return True
    return type(found).__name__ == type(error).__name__


def _rejected_types(theirs: Any, args: Any, options: Any) -> TypeError | None:
    """NumPy's complaint, if it has one, about the types of the arguments or their names."""
    if isinstance(theirs, np.ufunc) and not options:  # `resolve_dtypes` has been asked
        return None
    if theirs is np.average:  # whose `TypeError` is about extents
        return None
    try:
        found = numpys_error(theirs, args, options, miniature)
    except LookupError:
        return None
    return found if isinstance(found, TypeError) else None


def _answer(ours: Callable[[], Any], theirs: Any, args: Any, options: Any) -> Any:
    """`ours()`. It lacks where NumPy, tried on stand-ins, finds another mistake or none."""
    if not scope.scopes():
        return ours()
    try:
        result = ours()
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        if _raises_alike(error, theirs, args, options):
            raise
        reason = str(error).partition("\n  at ")[0]
    else:
        if (rejection := _rejected_types(theirs, args, options)) is None:
            return result
        reason = str(rejection)
    message = f"{_name(theirs)} cannot take these arguments with run-time values: {reason}"
    raise mistake(Lacking, message)


def _strong(result: Any) -> Any:
    """NumPy's functions give NumPy's scalars, even for Python's: `np.sqrt(n)` is a `float64`."""
    if isinstance(result, UnionScalar):
        return computed_for_each(_strong, result)
    if type(result) is tuple:
        return tuple(map(_strong, result))
    return Exp(result.node) if isinstance(result, Exp) and result.weak else result


def _as_array(result: Any) -> Any:
    """`result`, but a 0-d array for a scalar."""
    is_scalar = isinstance(result, Exp) or (isinstance(result, Acc) and result.is_scalar)
    return new_array(result.node) if is_scalar else result


def _on_values(theirs: Any, args: Any, options: Any) -> Any:
    """Outside `jit`, NumPy's own function takes over where there is no kernel."""

    def value(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(value, x))
        if isinstance(x, Array):
            return np.asarray(x)
        return x._computed() if isinstance(x, Traced) else x

    return theirs(*map(value, args), **{key: value(x) for key, x in options.items()})


def _or_numpys(ours: Callable[[], Any], theirs: Any, args: Any, options: Any) -> Any:
    if scope.scopes():
        return ours()
    out = options.get("out")
    targets = out if type(out) is tuple else (out,)
    if getattr(theirs, "__name__", "") in _WRITING:
        targets = args[:1]
    if not any(isinstance(x, np.ndarray) for x in targets):
        try:
            return ours()
        except Lacking:
            if any(isinstance(x, Traced) for x in targets):
                raise
    return _on_values(theirs, args, options)


def array_function(self: Any, function: Any, types: Any, args: Any, options: Any) -> Any:
    """`np.sum(x)` and the like."""
    return _or_numpys(partial(_function, function, args, options), function, args, options)


def _function(function: Any, args: Any, options: Any) -> Any:
    if function not in NUMPY:
        raise _lacking(_name(function), "write it with fissile's functions")

    def call(*args: Any, **options: Any) -> Any:
        result = _answer(
            lambda: _call(function, NUMPY[function], args, options), function, args, options
        )
        wraps = function in _WRAPPING and any(map(may_be_pythons, args[:1]))
        if wraps or function in _NEVER_SCALAR:
            return _as_array(result)
        if function in _GIVING_BOOL and scope.scopes():
            return weak_scalar(node_of(result))
        return result if function in _GIVING_PYTHONS else _strong(result)

    return for_each_type(call, *args, **options)


def _on_scalars(ufunc: Callable[..., Any], *inputs: Any) -> Any:
    """Python's numbers alone have NumPy's default types: `np.add(True, True)` is true."""
    if all(map(may_be_pythons, inputs)):
        inputs = tuple([Exp(node_of(x)) for x in inputs])
    return _strong(ufunc(*inputs))


def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """`np.exp(x)`, and operators with a NumPy array or scalar on the left."""
    ours = partial(_ufunc, ufunc, method, inputs, options)
    return _or_numpys(ours, getattr(ufunc, method), inputs, options)


def _ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: Any) -> Any:
    name, theirs = ufunc.__name__, ufunc if method == "__call__" else getattr(ufunc, method)
    own = NUMPY[ufunc] if ufunc in NUMPY else None  # noqa: SIM401  (`in` completes the table)
    is_scipys = getattr(np, name, None) is not ufunc
    if (
        own is not None
        and (is_scipys or not isinstance(own, Ufunc))
        and first_union(inputs) is not None
    ):
        return for_each_type(lambda *given: _ufunc(ufunc, method, given, options), *inputs)
    if own is not None and is_scipys and method == "__call__":
        inputs = _typed_by(ufunc, inputs)
    are_numbers = method == "__call__" and all(map(may_be_pythons, inputs))
    if isinstance(own, Ufunc) and are_numbers and not options:
        ours = lambda: computed_for_each(partial(_on_scalars, own), *inputs)
    elif own is not None and are_numbers and not is_scipys and options.get("dtype") is None:
        typed = lambda *given: _call(ufunc, own, given, options)
        ours = lambda: for_each_type(partial(_on_scalars, typed), *inputs)
    elif isinstance(own, Ufunc) and hasattr(own, method):
        ours = lambda: getattr(own, method)(*inputs, **options)
    elif own is not None and method == "__call__":
        ours = lambda: _call(ufunc, own, inputs, options)
    else:
        called = name if method == "__call__" else f"{name}.{method}"
        raise _lacking(f"the ufunc {called}", "write it with fs.map or fs.fold")
    return _strong(_answer(ours, theirs, inputs, options))


def _typed_by(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """`inputs` in the types in which SciPy's `ufunc` computes. Each has loops of its own."""
    types = [type_of(promotable(x)) for x in inputs]
    given = [PYTHON_TYPES[dtype] if weak and dtype != BOOL else dtype for dtype, weak in types]
    loop = ufunc.resolve_dtypes((*given, None))
    if loop[-1].kind != "f":
        raise _lacking(f"the ufunc {ufunc.__name__} of complex numbers", "pass real ones")
    return tuple([astype(x, dtype) for x, dtype in zip(inputs, loop, strict=False)])
