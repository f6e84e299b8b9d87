"""Fills the tables behind the methods of arrays and behind NumPy's own functions."""

import copy
import functools
import importlib
import inspect
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from fissile.ir.array import Const, build
from fissile.ir.array.build import ONE, prim
from fissile.ir.errors import Lacking, Unsupported
from fissile.ir.types import BOOL, C128, F64, I64
from fissile.language.indices import checked_axis, is_sequence, known_number
from fissile.language.interop.data import element_type
from fissile.language.mutation.reinterpreting import reinterpreted
from fissile.language.mutation.views import alias, reshape_node
from fissile.language.notation import METHODS, NUMPY
from fissile.language.numbers.integers import integer
from fissile.language.operands import operand, rank_of
from fissile.language.ops import producers
from fissile.language.trace import scope
from fissile.language.trace.state import current
from fissile.language.values import Acc, Exp, Traced, may_be_pythons
from fissile.library import dispatch, inspection, memory, ufunc_methods
from fissile.library.argument_checks import demand
from fissile.library.arrays import as_array, as_node
from fissile.library.creation.constructors import asarray, zeros
from fissile.library.creation.index_tricks import index_trick
from fissile.library.elementwise.elements import where, wrapped_integers
from fissile.library.indexing import assignment, reads
from fissile.library.indexing.flat import Flat, set_flat
from fissile.library.orders import checked_order, laid_out
from fissile.library.selection import updates
from fissile.library.shape.manipulation import flatten, reshape, set_shape
from fissile.library.sorting.sorts import sort

#: The namespaces whose functions mean what NumPy's of the same name do. `random` is not one.
_LIKE_NUMPY = ("linalg", "fft")


def _reshape(x: Any, /, *shape: Any, **options: Any) -> Any:
    return reshape(x, shape[0] if len(shape) == 1 else shape, **options)


def _transpose(x: Any, /, *axes: Any) -> Any:
    is_packed = len(axes) == 1 and (axes[0] is None or is_sequence(axes[0]))
    return reads.transpose(x, axes[0] if is_packed else axes or None)


def _copy(x: Any, /, order: str | None = "C") -> Any:
    return laid_out(copy.copy(x), checked_order(order, "C"), x)


def _conjugate(x: Any, /, out: Any = None) -> Any:
    """Unlike the function, the method gives a real array, or NumPy's `bool`, itself."""
    is_real_array = isinstance(x, Acc) and not x.is_scalar and x.dtype.kind != "c"
    if out is not None:
        return METHODS["conjugate"](x, out)
    is_flag = isinstance(x, Traced) and not may_be_pythons(x) and x.dtype == BOOL
    return x if is_real_array or is_flag else METHODS["conjugate"](x)


def _partition(x: Any, /, kth: Any, axis: int = -1, *args: Any, **options: Any) -> None:
    target = assignment.destination(x)
    along = checked_axis(axis, target.ndim)
    assignment.replace(target, METHODS["partition"](target, kth, along, *args, **options).node)


def _sort(x: Any, /, axis: int = -1, *args: Any, **options: Any) -> None:
    target = assignment.destination(x)
    assignment.replace(target, sort(target, checked_axis(axis, target.ndim), *args, **options).node)


def _fill(x: Any, value: Any, /) -> None:
    if value is not None and not isinstance(value, str | bytes) and rank_of(operand(value)):
        raise scope.mistake(ValueError, "the value to fill with must be a scalar")
    assignment.setitem(x, ..., value)


_POWERS = {("b", int, 2): "square", ("c", int, -1): "reciprocal", ("c", float, 0.5): "sqrt"}


def _raised(x: Any, exponent: Any, /) -> Any:
    """`x ** exponent`. For three exponents NumPy has other functions, which some types can tell."""
    if isinstance(x, Acc) and not x.is_scalar:
        is_pythons = isinstance(exponent, Exp) and not exponent.is_union and exponent.weak
        if x.dtype == BOOL and is_pythons and exponent.dtype == I64:
            is_two = Exp(prim("equal", exponent.node, build.const(2)))
            exponent = 2 if known_number(is_two, "whether booleans are squared") else exponent
        if type(exponent) in (int, float):
            name = _POWERS.get((x.dtype.kind, type(exponent), exponent))
            if name is not None:
                return METHODS[name](x)
    return METHODS["power"](_for_pow(x, exponent), exponent)


def _for_pow(x: Any, exponent: Any) -> Any:
    """`x ** 0.5` is compiled as `sqrt`. But a scalar's is C's `pow`, which drops the signs of -0.0
    and -inf."""
    given = exponent.node if isinstance(exponent, Exp) and not exponent.is_union else exponent
    given = given.value if isinstance(given, Const) else given
    is_root = isinstance(given, float | np.floating) and given == 0.5 and not current.fast_math
    is_scalar = isinstance(x, Exp) or (isinstance(x, Acc) and x.is_scalar)
    if is_root and is_scalar and not x.is_union and x.dtype.kind == "f":
        return where(x == -np.inf, np.inf, x + 0.0)
    return x


def _view(x: Any, /, dtype: Any = None, type: Any = None) -> Any:
    if inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
        dtype, type = None, dtype
    if type not in (None, np.ndarray):
        message = f"an array cannot be viewed as a {type.__name__} here: view the result instead"
        raise scope.mistake(Unsupported, message)
    if dtype is not None and not np.dtype(dtype).isnative:
        message = "an array cannot be viewed in another byte order here: swap bytes with shifts"
        raise scope.mistake(Unsupported, message)
    array = as_array(x)
    wanted = array.dtype if dtype is None else element_type(dtype)
    return alias(array) if wanted == array.dtype else reinterpreted(array, wanted)


def _set_part(name: str, x: Any, value: Any) -> None:
    """`x.real = value` and `x.imag = value`."""
    if x.dtype.kind != "c" and name == "imag":
        raise scope.mistake(TypeError, f"an array of {x.dtype} has no imaginary part to set")
    getattr(x, name)[...] = value


def _item(x: Any, /, *indices: Any) -> Exp:
    key = indices[0] if len(indices) == 1 else indices
    node = as_node(x if not indices else x[key] if isinstance(key, tuple) else Flat(x)[key])
    size = build.size(node.shape)
    site = scope.site(ValueError, "only an array of one item has an item(), not one of {}")
    scope.require(prim("equal", size, ONE), site, size)
    python = {"b": BOOL, "f": F64, "c": C128}.get(node.dtype.kind, I64)
    item = reshape_node(node, ())
    return integer(Exp(item)) if python == I64 else Exp(build.cast(item, python), weak=True)


def _array(
    obj: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: str = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    made = asarray(obj, dtype, order, copy=copy)
    return made[(None,) * (ndmin - made.ndim)] if ndmin > made.ndim else made


def _ndarray(
    shape: Any,
    dtype: Any = float,
    buffer: Any = None,
    offset: Any = 0,
    strides: Any = None,
    order: Any = None,
) -> Any:
    if buffer is not None or strides is not None:
        message = "np.ndarray takes no buffer or strides with run-time values"
        raise scope.mistake(Unsupported, f"{message}: use slices, reshape and view")
    return zeros(shape, dtype, order)


def _frombuffer(buffer: Any, dtype: Any = float, count: Any = -1, offset: Any = 0) -> Any:
    array, wanted = as_array(buffer), element_type(dtype)
    demand(array.flags.c_contiguous, "the array is not C-contiguous")
    size = array.nbytes - offset
    demand((offset >= 0) & (size >= 0), "`offset` must lie in the buffer")
    used = where(count < 0, size, count * wanted.itemsize)
    demand(used <= size, "the buffer is smaller than the size asked for")
    return _view(_view(reshape(array, -1), np.uint8)[offset : offset + used], wanted)


def _nditer(op: Any, flags: Any = None, op_flags: Any = None, *args: Any, **options: Any) -> Any:
    kind = Unsupported if "write" in str(op_flags) else Lacking
    message = "np.nditer is not supported on run-time arrays"
    raise scope.mistake(kind, f"{message}: loop over np.ndindex(a.shape) or a.flat")


def _where(condition: Any, /, *choices: Any) -> Any:
    """To NumPy a tuple is an array, and no record."""
    sides = [asarray(x) if isinstance(x, list | tuple) else x for x in choices]
    sides = [x._unwrapped() if isinstance(x, Traced) else x for x in sides]
    if len(sides) == 2 and _where_wraps():
        sides = wrapped_integers(sides)
    return where(condition, *sides)


@functools.cache
def _where_wraps() -> bool:
    """Whether this version of NumPy's `where` casts a Python integer that does not fit."""
    try:
        np.where(True, np.uint8(0), -1)
    except OverflowError:
        return False
    return True


def _mirror(theirs: ModuleType, exports: Mapping[str, Any]) -> None:
    for name, ours in exports.items():
        function = vars(theirs).get(name)
        if name in _LIKE_NUMPY and isinstance(ours, ModuleType) and hasattr(theirs, name):
            _mirror(getattr(theirs, name), {key: getattr(ours, key) for key in ours.__all__})
        elif callable(function) and callable(ours) and function is not ours:
            NUMPY[function] = ours


def exported(names: Mapping[str, Any]) -> dict[str, Any]:
    def is_exported(name: str, value: object) -> bool:
        if isinstance(value, ModuleType):
            return name in (*_LIKE_NUMPY, "random", "sparse", "special")
        return not name.startswith("_") or name.startswith("__array")

    return {name: value for name, value in names.items() if is_exported(name, value)}


def extras() -> dict[str, Any]:
    """The exports of the module of that name, which this imports."""
    found: dict[str, Any] = importlib.import_module("fissile.library.extras")._exports
    return found


def _complete() -> None:
    """SciPy is never imported here: its functions can be called only once the user has done so."""
    ours, theirs = extras()["special"], sys.modules.get("scipy.special")
    if theirs is not None and NUMPY.get(getattr(theirs, "softmax", None)) is None:
        _mirror(theirs, {name: getattr(ours, name) for name in ours.__all__})
        _mirror(theirs, {name: METHODS[name] for name in ("cbrt", "exp2", "expm1", "log1p")})


def answer(exports: Mapping[str, Any], numpy_only: Mapping[str, Any]) -> None:
    """Makes each of the library's `exports` the meaning of the method and the function so named."""
    _mirror(np, {**exports, **numpy_only})
    _mirror(np.lib.stride_tricks, {**exports, **numpy_only})
    METHODS.update(
        {name: value for name, value in {**numpy_only, **exports}.items() if callable(value)}
    )


def install(exports: Mapping[str, Any]) -> None:
    answer(exports, {})
    METHODS.complete = NUMPY.complete = _complete
    NUMPY.update({np.array: _array, np.ndarray: _ndarray, np.where: _where})
    NUMPY.update({np.frombuffer: _frombuffer, np.nditer: _nditer})
    NUMPY.update(
        {np.shares_memory: memory.shares_memory, np.may_share_memory: memory.may_share_memory}
    )
    for name in ("reduce", "accumulate", "reduceat", "outer", "at"):
        METHODS[f"ufunc.{name}"] = getattr(ufunc_methods, name)
    # These methods differ from the functions of their names, or have none.
    METHODS.update(reshape=_reshape, transpose=_transpose, sort=_sort, at=updates.At)
    METHODS.update(
        flatten=flatten, fill=_fill, view=_view, item=_item, flat=Flat, flags=memory.Flags
    )
    METHODS.update(raised=_raised, stored_as_item=assignment.stored_as_item)
    METHODS.update(copied=_copy, conjugated=_conjugate, partition_in_place=_partition)
    METHODS["compressed"] = lambda x, condition, *rest, **options: METHODS["compress"](
        condition, x, *rest, **options
    )
    for part in ("real", "imag"):
        METHODS[f"set_{part}"] = functools.partial(_set_part, part)
    for function in (
        assignment.setitem,
        assignment.update,
        dispatch.array_function,
        dispatch.array_ufunc,
        index_trick,
        memory.base,
        memory.strides,
        set_flat,
        set_shape,
        producers.map,
        reads.getitem,
        inspection.array_namespace,
        inspection.to_device,
    ):
        METHODS[function.__name__] = function
