"""Fills the tables behind the methods of arrays and behind NumPy's own functions."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir import build
from fissile.ir.build import ONE, prim
from fissile.ir.errors import Unsupported
from fissile.ir.types import BOOL, C128, F64, I64
from fissile.language import scope
from fissile.language.data import element_type
from fissile.language.elementwise import apply
from fissile.language.notation import METHODS, NUMPY
from fissile.language.places import Window, root_of
from fissile.language.tiles import Tile
from fissile.language.values import Acc, Exp, wrap
from fissile.language.views import alias, reshape_node, through
from fissile.library import assignment, dispatch, indexing, inspection, ufunc_methods, updates
from fissile.library.arrays import as_array, as_node
from fissile.library.creation import asarray
from fissile.library.manipulation import reshape
from fissile.library.sorting import sort

#: The namespaces whose functions mean what NumPy's of the same name do. `random` is not one.
_LIKE_NUMPY = ("linalg", "fft")


def _reshape(x: Any, /, *shape: Any, **options: Any) -> Any:
    return reshape(x, shape[0] if len(shape) == 1 else shape, **options)


def _transpose(x: Any, /, *axes: Any) -> Any:
    is_packed = len(axes) == 1 and (axes[0] is None or isinstance(axes[0], tuple | list))
    return indexing.transpose(x, axes[0] if is_packed else axes or None)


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
    # The items of an `fs.local` are read straight from their cells, which keep their type.
    source = Acc(array.node) if isinstance(root_of(array.place), Tile) else array
    window = Window(
        array.extents,
        lambda at: at,
        writable=False,
        read=lambda node: apply("bitcast", node, dtype=wanted),
    )
    return through(source, window)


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
        if name in _LIKE_NUMPY and isinstance(ours, ModuleType):
            _mirror(getattr(theirs, name), {key: getattr(ours, key) for key in ours.__all__})
        elif callable(function) and callable(ours) and function is not ours:
            NUMPY[function] = ours


def install(exports: Mapping[str, Any]) -> None:
    """Makes each of the library's `exports` the meaning of the method and the function so named."""
    _mirror(np, exports)
    NUMPY[np.array] = _array
    _mirror(np.lib.stride_tricks, {"sliding_window_view": exports["sliding_window_view"]})
    METHODS.update({name: value for name, value in exports.items() if callable(value)})
    for name in ("reduce", "accumulate", "outer", "at"):
        METHODS[f"ufunc.{name}"] = getattr(ufunc_methods, name)
    # These methods differ from the functions of their names, or have none.
    METHODS.update(reshape=_reshape, transpose=_transpose, sort=_sort, at=updates.At)
    METHODS.update(flatten=_flatten, fill=_fill, view=_view, item=_item)
    for function in (
        assignment.setitem,
        assignment.update,
        dispatch.array_function,
        dispatch.array_ufunc,
        indexing.getitem,
        inspection.array_namespace,
        inspection.to_device,
    ):
        METHODS[function.__name__] = function
