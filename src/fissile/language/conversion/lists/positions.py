"""Indices and slices of a list, by Python's rules, which are not quite NumPy's."""

from typing import Any

from fissile.ir.array import build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node
from fissile.ir.types import BOOL, I64
from fissile.language.conversion.lists.vectors import minus, plus
from fissile.language.indices import checked_index, integer
from fissile.language.notation import METHODS
from fissile.language.objects import unconverted
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp, Traced

_LAST = build.const(-1)
_SLICE = "slice indices must be integers or None"


def whole(value: Any, problem: str) -> Node:
    """`value.__index__()`. Python's bool has one, and NumPy's has not."""
    if isinstance(value, Traced):
        if value.is_union:
            return integer(value, "an index")
        if value.weak and value.dtype == BOOL:
            return build.cast(value.node, I64)
        if not value.ndim and value.dtype.kind in "iu":
            return integer(value, "an index")
    elif hasattr(value, "__index__") and not getattr(value, "ndim", 0):
        with unconverted.running_methods([value], "index"):
            return integer(int(value.__index__()), "an index")
    name = value.dtype if isinstance(value, Traced) else type(value).__name__
    raise mistake(TypeError, f"{problem}, not {name}")


def position_in(index: Node, length: Node, message: str, is_eager: bool = False) -> Node:
    """`index`, checked and counted from the start. If `is_eager`, even where nothing reads it."""
    if not is_eager:
        return checked_index(Exp(index, weak=True), length, 0, message)
    position = _from_start(index, length)
    fits = prim("less_equal", ZERO, position), prim("less", position, length)
    scope.require(build.conjunction(fits), scope.site(IndexError, message))
    return scope.pin(position)


def _from_start(index: Node, length: Node) -> Node:
    return prim("select", prim("less", index, ZERO), plus(index, length), index)


def _clipped(value: Any, length: Node, low: Node, high: Node) -> Node:
    position = _from_start(whole(value, _SLICE), length)
    return prim("minimum", prim("maximum", position, low), high)


def bound(value: Any, length: Node) -> Node:
    """Where `insert` puts an item."""
    return _clipped(value, length, ZERO, length)


def indices(key: slice, length: Node) -> tuple[Node, Node, Node]:
    """`key.indices(length)`."""
    step = ONE if key.step is None else whole(key.step, _SLICE)
    site = scope.site(ValueError, "slice step cannot be zero")
    scope.require(prim("not_equal", step, ZERO), site)
    falls = prim("less", step, ZERO)
    low = prim("select", falls, _LAST, ZERO)
    high = plus(length, low)
    start, stop = [
        prim("select", falls, *ends) if given is None else _clipped(given, length, low, high)
        for given, ends in ((key.start, (high, low)), (key.stop, (low, high)))
    ]
    return start, stop, step


METHODS["slice indices"] = indices


def span(key: slice, length: Node) -> tuple[Node, Node, Node]:
    """The first position that `key` names, its step, and how many it names."""
    start, stop, step = indices(key, length)
    distance = prim("select", prim("less", step, ZERO), minus(start, stop), minus(stop, start))
    if (stride := prim("absolute", step)) is not ONE:
        distance = build.ceiling(distance, stride)
    return start, step, prim("maximum", distance, ZERO)
