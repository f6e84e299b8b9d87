"""`reduce`, `accumulate`, `reduceat`, `outer` and `at` of the elementwise functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.errors import Lacking, Unsupported
from fissile.ir.types import DType
from fissile.language.operands import node_of, operand, scalar, use
from fissile.language.ops.folds import fold
from fissile.language.ops.producers import generate
from fissile.language.ops.scans import scan
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp, wrap
from fissile.library.argument_checks import demand, with_kind, with_rank
from fissile.library.arrays import ABSENT, as_array
from fissile.library.elementwise import elements, ufuncs
from fissile.library.elementwise.ufuncs import Ufunc
from fissile.library.indexing.assignment import (
    deliver,
    deliver_unchanged,
    destination,
    stored_as_item,
)
from fissile.library.reductions import basic
from fissile.library.reductions.cumulative import cumprod
from fissile.library.selection.updates import combine_at
from fissile.library.shape.manipulation import moveaxis

_REDUCTIONS: dict[Ufunc, Callable[..., Any]] = {
    ufuncs.add: basic.sum,
    ufuncs.multiply: basic.prod,
    ufuncs.minimum: basic.min,
    ufuncs.maximum: basic.max,
}
#: Those that are associative and commutative, and so can run in parallel.
_REORDERABLE = {
    *_REDUCTIONS,
    *(ufuncs.fmin, ufuncs.fmax, ufuncs.hypot, ufuncs.logaddexp, ufuncs.logaddexp2),
    *(ufuncs.bitwise_and, ufuncs.bitwise_or, ufuncs.bitwise_xor),
    *(ufuncs.logical_and, ufuncs.logical_or, ufuncs.logical_xor),
}


def _require_reorderable(function: Ufunc, method: str) -> None:
    if function not in _REORDERABLE:
        message = f"{function.__name__}.{method} is not supported, as it cannot run in parallel"
        raise mistake(Lacking, f"{message}: write a loop, or use fs.fold, fs.scan or x.at[i]")


def _accumulator(function: Ufunc, x: Any, dtype: DTypeLike | None, out: Any) -> DType:
    """The type in which NumPy reduces `x`."""
    sample = np.ones(1, node_of(x).dtype)
    if function in (ufuncs.add, ufuncs.multiply):
        return basic.total_type(sample.dtype, dtype, out[0] if type(out) is tuple else out)
    try:
        found: DType = getattr(np, function.__name__).reduce(sample, dtype=dtype).dtype
    except TypeError:
        message = f"{function.__name__} cannot reduce an array of {sample.dtype}"
        raise mistake(TypeError, f"{message}: convert with astype") from None
    return found


def _start(function: Ufunc, dtype: DType, otherwise: Any) -> Any:
    """What leaves the items of a sum as they are. Its identity would turn -0.0 into 0.0."""
    return Exp(basic.monoid("add", dtype)[1][0]) if function is ufuncs.add else otherwise


def reduce(
    function: Ufunc,
    x: Any,
    /,
    axis: Any = 0,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = ABSENT,
    where: Any = True,
) -> Any:
    """The reduction of `x` along `axis` with `function`."""
    _require_reorderable(function, "reduce")
    wanted = _accumulator(function, x, dtype, out)
    items = elements.astype(x, wanted)
    identity = None if initial is None else getattr(np, function.__name__).identity
    initial = None if initial is ABSENT else initial
    seed = None if identity is None else np.array(identity).astype(wanted)[()]
    first = seed if initial is None else wrap(stored_as_item(scalar(initial, "`initial`"), wanted))
    if where is not True:
        if first is None:
            message = f"{function.__name__} has no identity, so `where` needs `initial`"
            raise mistake(ValueError, message)
        mask = wrap(basic.mask_for(node_of(items), where))
        skipped = _start(function, wanted, first if seed is None else seed)
        items = elements.where(mask, items, skipped)
    axes = basic.reduced_axes(axis, items.ndim)
    if function in _REDUCTIONS and seed is not None:
        result = _REDUCTIONS[function](items, axes, wanted, initial=first)
    elif function in (ufuncs.minimum, ufuncs.maximum) and initial is None:
        result = _REDUCTIONS[function](items, axes)
    else:
        result = fold(function, first, items, axes, commutative=True)
    if keepdims:
        result = result[tuple([None if k in axes else slice(None) for k in range(items.ndim)])]
    if function in (ufuncs.add, ufuncs.multiply):
        return deliver(result, out, "unsafe")
    return deliver_unchanged(result, out)


def accumulate(
    function: Ufunc, x: Any, /, axis: int = 0, dtype: DTypeLike | None = None, out: Any = None
) -> Any:
    """The running reductions of `x` along `axis` with `function`."""
    _require_reorderable(function, "accumulate")
    items = elements.astype(x, _accumulator(function, x, dtype, out))
    if function is ufuncs.multiply and items.ndim and items.dtype.kind in "fc":
        return deliver(cumprod(items, axis), out, "unsafe")
    return deliver(scan(function, None, items, axis), out, "unsafe")


@scope.one_operation()
def reduceat(
    function: Ufunc,
    x: Any,
    /,
    indices: Any,
    axis: int = 0,
    dtype: DTypeLike | None = None,
    out: Any = None,
) -> Any:
    """The reduction from each of `indices` up to the next; or one item, where they do not rise."""
    _require_reorderable(function, "reduceat")
    if function is ufuncs.hypot:  # whose identity would drop the sign of a lone item
        raise mistake(Lacking, "hypot.reduceat is not supported: use add.reduceat of the squares")
    starts = with_rank(with_kind(indices, "iu", "`indices`"), (1,), "`indices`").astype(int)
    array = elements.astype(as_array(x), _accumulator(function, x, dtype, out))
    rows = moveaxis(array, axis, -1)
    length, last = rows.shape[-1], starts.shape[0] - 1
    message = "an index of reduceat is out of bounds for an axis with size {}"
    demand(basic.sum((starts < 0) | (starts >= length)) == 0, message, length, error=IndexError)

    def segment(*at: Any) -> Any:
        k = at[-1]
        stop = elements.where(k < last, starts[ufuncs.minimum(k + 1, last)], length)
        return reduce(
            function,
            rows[at[:-1]][starts[k] : ufuncs.maximum(stop, starts[k] + 1)],
            dtype=rows.dtype,
            initial=_start(function, rows.dtype, ABSENT),
        )

    found = generate((*rows.shape[:-1], starts.shape[0]), segment)
    return deliver(moveaxis(found, -1, axis).copy(), out, "unsafe")


def outer(function: Ufunc, x: Any, y: Any, /, **options: Any) -> Any:
    """`function` on each pair of an item of `x` and one of `y`."""
    right = use(y)
    return function(use(x)[..., *[None] * right.ndim], right, **options)


@scope.one_operation()
def at(function: Ufunc, x: Any, key: Any, values: Any = None, /) -> None:
    """`x[key] = function(x[key], values)`, once for each time that `key` names an item."""
    if function is ufuncs.subtract:
        dtype = np.promote_types(destination(x).dtype, node_of(values).dtype)
        same_kind = dtype.kind in "iu" or x.dtype.kind in "fc"
        negated = -elements.astype(operand(values), x.dtype if same_kind else dtype)
        function, values = ufuncs.add, negated
    _require_reorderable(function, "at")
    if (type(values) is int and values < 1 << 63) or isinstance(values, Exp):
        values = use(values)  # NumPy makes an array of it, so that a Python integer may wrap
    _require_order_free(function, destination(x), values)
    combine_at(x, key, values, function)


def _require_order_free(function: Ufunc, x: Any, values: Any) -> None:
    """NumPy computes each step of `at` in the common type, and casts the result to that of `x`."""
    if type(values) is int and values >= 1 << 63:  # which is stored as it is, or is an error
        return
    given = as_array(values)
    if x.dtype.kind not in "iu" or given.dtype.kind not in "iu":
        return
    if given.ndim and np.promote_types(x.dtype, given.dtype).kind == "f":
        raise mistake(Lacking, "NumPy combines signed integers with uint64 as floats: use astype")
    limits, own = np.iinfo(x.dtype), np.iinfo(given.dtype)
    if function in (ufuncs.minimum, ufuncs.fmin) and own.min < limits.min:
        wraps = given < limits.min
    elif function in (ufuncs.maximum, ufuncs.fmax) and own.max > limits.max:
        wraps = given > limits.max
    else:
        return
    message = f"{function.__name__}.at picks a value that wraps round in {x.dtype}: use astype"
    demand(~basic.any(wraps), message, error=Unsupported)
