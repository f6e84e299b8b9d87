"""Evenly spaced values, and grids of coordinates."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.array import FALSE, build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node
from fissile.ir.errors import Lacking, Unsupported
from fissile.ir.types import F16, F32, F64, I32, I64, DType
from fissile.language.indices import checked_extent
from fissile.language.interop.data import element_type
from fissile.language.numbers import floats
from fissile.language.operands import (
    Operand,
    convert,
    node_of,
    operand,
    promotable,
    promote,
    scalar,
    type_of,
)
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Exp, weak_scalar
from fissile.library.arrays import one_of, require_no_device
from fissile.library.data_types import result_type
from fissile.library.elementwise import ufuncs
from fissile.library.elementwise.elements import astype, where
from fissile.library.shape.manipulation import broadcast_arrays, expand_dims, moveaxis, reshape

__all__ = ["arange", "linspace", "meshgrid"]

_MOST_ITEMS = 2**62


def _along(length: Node, item: Callable[[Node], Node]) -> Acc:
    op = build.generate(scope.anchor(), (length,), lambda at: [item(at[0])])
    return Acc(scope.results(op)[0])


def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: DTypeLike | None = None,
    *,
    device: Any = None,
) -> Any:
    """The values from `start` up to but not including `stop`; or from 0, given one bound."""
    require_no_device(device)
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise mistake(TypeError, "arange needs a bound")
    given = 0 if start is None else start, stop, 1 if step is None else step
    operands = [scalar(value, "an argument of arange") for value in given]
    nodes = list(map(node_of, operands))
    natural = element_type(np.result_type(I64, *[node.dtype for node in nodes]))
    if natural.kind == "c":
        raise mistake(TypeError, "arange needs real bounds: use fs.linspace for complex ones")
    first, end, stride = [build.cast(node, natural) for node in nodes]
    # NumPy divides by it, which is an error only among Python's numbers.
    are_pythons = all(type_of(x).weak for x in operands)
    kind = ZeroDivisionError if are_pythons else ValueError
    site = scope.site(kind, "the step of arange cannot be zero")
    scope.require(prim("not_equal", stride, build.const(0, natural)), site)
    wanted = natural if dtype is None else element_type(dtype)
    if wanted.kind == "b":
        raise mistake(Lacking, "arange makes no booleans: convert its result with astype")
    if natural == I64:
        if first is not ZERO or stride is not ONE:
            _require_unwrapped(operands)
        return _integers(first, end, stride, wanted)
    # NumPy computes with the arguments as they are, so that a `float32` rounds both of these.
    is_narrow = any(node.dtype in (F16, F32) for node in nodes)
    low, high, gap = operands if is_narrow else map(Exp, (first, end, stride))
    span, second = ufuncs.subtract(high, low), ufuncs.add(low, gap)
    steps = ufuncs.divide(span, gap)
    has_underflowed = (steps == 0) & (span != 0) & ~ufuncs.signbit(steps)
    steps = where(has_underflowed, 1, steps)
    return _floats(first, build.cast(second.node, F64), build.cast(steps.node, F64), wanted)


def _require_unwrapped(operands: list[Operand]) -> None:
    """NumPy takes `stop - start` and `start + step` in the arguments' own types, which may wrap."""
    start, stop, step = (Exp(build.cast(node_of(x), I64)) for x in operands)
    message = "arange's bounds wrap round in {}: convert them with int"
    for other, values, is_used in (
        (operands[1], (start, stop, stop - start), True),
        (operands[2], (start, step, start + step), (stop - start) * ufuncs.sign(step) > 0),
    ):
        dtype = promote(type_of(operands[0]), type_of(other)).dtype
        # It would take 2 ** 31 single steps to wrap an `int32`.
        if dtype.kind == "b" or dtype == I64 or (dtype == I32 and step.node is ONE):
            continue
        limits = np.iinfo(dtype)
        for value in values:
            wraps = ((value < limits.min) | (value > limits.max)) & is_used
            scope.require((~wraps).node, scope.site(Unsupported, message.format(dtype)))


def _integers(first: Node, end: Node, stride: Node, dtype: DType) -> Acc:
    if first is ZERO and stride is ONE:
        count = end
    else:
        rising = prim("less", ZERO, stride)
        low, high = (prim("select", rising, *pair) for pair in ((first, end), (end, first)))
        # The bounds are ordered first, or their difference could wrap to a positive count.
        span = prim("subtract", prim("maximum", low, high), low)
        site = scope.site(ValueError, "the bounds of arange are too far apart")
        scope.require(prim("less_equal", ZERO, span), site)
        count = build.ceiling(span, prim("absolute", stride))

    if dtype.kind in "iu" and dtype != I64:  # NumPy stores the first two items as Python's `int`
        for k, value in enumerate((first, prim("add", first, stride))):
            stored = prim("select", prim("less", build.const(k), count), value, ZERO)
            convert(weak_scalar(value if value in (ZERO, ONE) else stored), dtype)

    def item(index: Node) -> Node:
        return build.cast(prim("add", first, prim("multiply", index, stride)), dtype)

    return _along(prim("maximum", count, ZERO), item)


def _floats(first: Node, following: Node, steps: Node, dtype: DType) -> Acc:
    count = prim("ceil", steps)
    site = scope.site(ValueError, "arange cannot make {} items")
    fits = prim("less", prim("absolute", count), build.const(_MOST_ITEMS, F64))
    scope.require(fits, site, count)
    if fits is FALSE:  # a branch's other side would make a blank array of this length
        count = build.const(0, F64)
    # NumPy steps by the difference of the first two items, once they have been rounded.
    working = F32 if dtype == F16 else dtype
    pair = first, following
    for k, value in enumerate(pair if dtype.kind in "iu" else ()):  # as in `_integers`
        is_stored = prim("less", build.const(k, F64), count)
        floats.require_within(prim("select", is_stored, value, build.const(0, F64)), dtype)
    origin, second = (build.cast(build.cast(value, dtype), working) for value in pair)
    delta = prim("subtract", second, origin)

    def item(index: Node) -> Node:
        distance = prim("multiply", build.cast(index, working), delta)
        value = prim("add", origin, distance)
        if prim("add", origin, prim("multiply", build.const(0, working), delta)) is not origin:
            # The sum would lose -0.0, or turn an infinite step into a NaN.
            value = prim("select", prim("equal", index, ZERO), origin, value)
        return build.cast(value, dtype)

    return _along(prim("maximum", build.cast(count, I64), ZERO), item)


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, which may be arrays."""
    require_no_device(device)
    working = result_type(promotable(start), promotable(stop), 1.0)
    first, last = (astype(operand(bound), working) for bound in (start, stop))
    span = last - first
    count = checked_extent(num, "the number of samples")
    gaps = Exp(prim("subtract", count, ONE) if endpoint else count, weak=True)
    index = expand_dims(_along(count, lambda i: i), tuple(range(1, span.ndim + 1)))
    divisor, position = ufuncs.maximum(gaps, 1), astype(index, working)
    step = span / divisor
    # A step that underflows would lose the whole span.
    values = first + where(step == 0, position / divisor * span, position * step)
    if endpoint:
        values = where(index == divisor, last, values)
    wanted = working if dtype is None else element_type(dtype)
    values = astype(ufuncs.floor(values) if wanted.kind in "iu" else values, wanted)
    values = moveaxis(values, 0, axis)
    if retstep and span.ndim:
        message = "with no gaps the step of arrays is one NaN: leave out `retstep`"
        scope.require((gaps > 0).node, scope.site(Unsupported, message))
    return (values, where(gaps > 0, step, np.nan)) if retstep else values


def meshgrid(
    *arrays: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Any, ...]:
    """For each vector, its values along one axis of a grid. "xy" swaps the first two axes."""
    axes = list(range(len(arrays)))
    if one_of(indexing, "indexing", "xy", "ij") == "xy":
        axes[:2] = axes[1::-1]
    lines = [
        expand_dims(reshape(vector, -1), [other for other in axes if other != axis])
        for vector, axis in zip(arrays, axes, strict=True)
    ]
    grids = lines if sparse else broadcast_arrays(*lines)
    return tuple([grid.copy() if copy else grid for grid in grids])
