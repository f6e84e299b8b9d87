"""Fills the tables behind the methods of arrays and behind NumPy's own functions."""

import functools
import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.array import build
from fissile.ir.array.build import ONE, prim
from fissile.ir.errors import Unsupported
from fissile.ir.types import BOOL, C128, F64, I64
from fissile.language.indices import is_sequence
from fissile.language.interop.data import element_type
from fissile.language.mutation.views import alias, converted_view, reshape_node
from fissile.language.notation import METHODS, NUMPY
from fissile.language.ops import producers
from fissile.language.ops.elementwise import apply
from fissile.language.trace import scope
from fissile.language.values import Exp, wrap
from fissile.library import dispatch, inspection
from fissile.library.arrays import as_array, as_node
from fissile.library.creation.constructors import asarray
from fissile.library.creation.index_tricks import index_trick
from fissile.library.elementwise import ufunc_methods
from fissile.library.indexing import assignment, reads, updates
from fissile.library.shape.manipulation import reshape
from fissile.library.sorting.sorts import sort

#: The namespaces whose functions mean what NumPy's of the same name do. `random` is not one.
_LIKE_NUMPY = ("linalg", "fft")


def _reshape(x: Any, /, *shape: Any, **options: Any) -> Any:
    return reshape(x, shape[0] if len(shape) == 1 else shape, **options)


def _transpose(x: Any, /, *axes: Any) -> Any:
    is_packed = len(axes) == 1 and (axes[0] is None or is_sequence(axes[0]))
    return reads.transpose(x, axes[0] if is_packed else axes or None)


def _flatten(x: Any, /, order: str = "C") -> Any:
    return reshape(x, -1, order, copy=True)


def _sort(x: Any, /, axis: int = -1, *args: Any, **options: Any) -> None:
    target = assignment.destination(x)
    assignment.replace(target, sort(target, axis, *args, **options).node)


def _fill(x: Any, value: Any, /) -> None:
    assignment.setitem(x, ..., value)


def _view(x: Any, /, dtype: DTypeLike | None = None) -> Any:
    array = as_array(x)
    wanted = array.dtype if dtype is None else element_type(dtype)
    if wanted == array.dtype:
        return alias(x)
    if wanted.itemsize != array.dtype.itemsize or {wanted.kind, array.dtype.kind} & set("bc"):
        message = f"{array.dtype} cannot be viewed as {wanted}, only as a real type of its own size"
        raise scope.mistake(Unsupported, f"{message}: use astype, shifts, or .real and .imag")
    if not array.ndim:
        return wrap(apply("bitcast", array.node, dtype=wanted))
    return converted_view(array, lambda node: apply("bitcast", node, dtype=wanted))


def _set_part(name: str, x: Any, value: Any) -> None:
    """`x.real = value` and `x.imag = value`."""
    if x.dtype.kind != "c":
        if name == "imag":
            raise scope.mistake(TypeError, f"an array of {x.dtype} has no imaginary part to set")
        return _fill(x, value)
    parts = {"real": x.real.copy(), "imag": x.imag.copy()}
    parts[name][...] = value
    whole = apply("complex", parts["real"].node, parts["imag"].node)
    assignment.replace(assignment.destination(x), whole)


def _item(x: Any, /) -> Exp:
    node = as_node(x)
    size = build.size(node.shape)
    site = scope.site(ValueError, "only an array of one item has an item(), not one of {}")
    scope.require(prim("equal", size, ONE), site, size)
    python = {"b": BOOL, "f": F64, "c": C128}.get(node.dtype.kind, I64)
    return Exp(build.cast(reshape_node(node, ()), python), weak=True)


def _array(
    obj: Any, dtype: Any = None, *, copy: Any = True, order: str = "K", ndmin: int = 0
) -> Any:
    made = asarray(obj, dtype, copy=copy)
    return made[(None,) * (ndmin - made.ndim)] if ndmin > made.ndim else made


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
            return name in (*_LIKE_NUMPY, "random", "sparse")
        return not name.startswith("_") or name.startswith("__array")

    return {name: value for name, value in names.items() if is_exported(name, value)}


def extras() -> dict[str, Any]:
    """The exports of the module of that name, which this imports."""
    found: dict[str, Any] = importlib.import_module("fissile.library.extras")._exports
    return found


def answer(exports: Mapping[str, Any], numpy_only: Mapping[str, Any]) -> None:
    """Makes each of the library's `exports` the meaning of the method and the function so named."""
    _mirror(np, {**exports, **numpy_only})
    _mirror(np.lib.stride_tricks, exports)
    METHODS.update({name: value for name, value in exports.items() if callable(value)})


def install(exports: Mapping[str, Any]) -> None:
    answer(exports, {})
    METHODS.complete = NUMPY.complete = extras
    NUMPY[np.array] = _array
    for name in ("reduce", "accumulate", "outer", "at"):
        METHODS[f"ufunc.{name}"] = getattr(ufunc_methods, name)
    # These methods differ from the functions of their names, or have none.
    METHODS.update(reshape=_reshape, transpose=_transpose, sort=_sort, at=updates.At)
    METHODS.update(flatten=_flatten, fill=_fill, view=_view, item=_item)
    for part in ("real", "imag"):
        METHODS[f"set_{part}"] = functools.partial(_set_part, part)
    for function in (
        assignment.setitem,
        assignment.update,
        dispatch.array_function,
        dispatch.array_ufunc,
        index_trick,
        producers.map,
        reads.getitem,
        inspection.array_namespace,
        inspection.to_device,
    ):
        METHODS[function.__name__] = function
