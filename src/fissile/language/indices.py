"""The integers that users give: indices, extents and axes, each with its check."""

import operator
from typing import Any

import numpy as np

from fissile.ir.array import Bounded, Const, build
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.ir.types import I64, U64
from fissile.language.elementwise import cast
from fissile.language.interop.data import is_data
from fissile.language.interop.facts import decide
from fissile.language.notation import METHODS
from fissile.language.operands import Sized, node_of
from fissile.language.trace import limits, scope
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.values import Acc, Exp, Traced

_LARGEST = (1 << 63) - 1


def integer(value: Any, what: str, error: type[Exception] = TypeError) -> Node:
    """`value` as an `int64` scalar. It saturates, so that what is out of range stays so."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return build.const(max(-_LARGEST - 1, min(int(value), _LARGEST)))
    if isinstance(value, Traced) and value.is_union:
        value = METHODS["computed_for_each"](lambda x: Exp(integer(x, what, error)), value)
    node = node_of(value) if is_data(value) else None
    if node is None or node.rank or node.dtype.kind not in "iu":
        error = Unsupported if node is None and hasattr(type(value), "__index__") else error
        raise mistake(error, f"{what} must be an integer, not {value!r}")
    if node.dtype == U64:
        node = prim("minimum", node, build.const(_LARGEST, U64))
    return build.cast(node, I64)


def known_number(value: Traced, what: str) -> Any:
    """The scalar `value` as a Python number. Each that it takes gets a trace of its own."""
    found = decide(value.node) if not value.ndim else None
    if not isinstance(found, Const):
        message = f"{what} must be known while tracing, but it depends on the data or on a loop"
        raise mistake(Unsupported, f"{message}: write a branch for each of its values")
    return found.value


def items_in(value: Any, what: str) -> tuple[Any, ...]:
    """The items of a sequence or an array, whose number decides what is traced."""
    if isinstance(value, Acc) and value.ndim and not isinstance(value.shape[0], int):
        count = known_number(value.shape[0], f"the length of {what}")
        return tuple([value[k] for k in limits.positions(count)])
    return tuple(value)


def several(value: Any) -> tuple[Any, ...]:
    """The items of an argument that is one integer or a sequence of them."""
    if isinstance(value, Sized):
        message = "the length of this sequence must be known while tracing"
        raise mistake(Unsupported, f"{message}: write out its items, as in (p[0], p[1])")
    return items_in(value, "this array") if is_sequence(value) else (value,)


def is_sequence(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray | Traced) and value.ndim > 0
    return is_array or isinstance(value, tuple | list | range)


def is_empty_list(items: Any) -> bool:
    return isinstance(items, list | tuple | range) and all(map(is_empty_list, items))


def as_integers(given: Any) -> Node:
    """`given`, where integers are expected. An empty list has them, though NumPy makes floats."""
    node = node_of(given)
    return cast(node, I64) if is_empty_list(given) else node


def checked_positions(given: Any) -> Node:
    """The user's array of indices, whose range is still to be checked."""
    positions = as_integers(given)
    if positions.dtype.kind not in "iu":
        raise mistake(IndexError, f"indices must be integers, not {positions.dtype}")
    return positions


def checked_index(value: Any, extent: Node, axis: int, message: str | None = None) -> Node:
    """The user's index into an axis. A negative one counts from the end."""
    position = integer(value, "an index", IndexError)
    message = message or f"index {{}} is out of bounds for axis {axis} with size {{}}"
    site = scope.site(IndexError, message)
    if isinstance(position, Const) and isinstance(extent, Const):
        if -extent.value <= position.value < extent.value:
            return build.const(position.value % extent.value)
        if not scope.scopes():
            raise site.error([position.value, extent.value])
    checked = build.bounded(scope.pin(position), extent, site)
    if not isinstance(checked, Bounded) or current.failures is None:
        return checked
    if current.failures.is_ordered():
        above = prim("less_equal", prim("negative", extent), position)
        fits = build.conjunction((above, prim("less", position, extent)))
        scope.require(fits, site, position, extent)
        return build.bounded(scope.pin(position), extent, site)
    current.failures.watch_index(checked)
    return checked


def checked_extent(value: Any, what: str = "an extent") -> Node:
    extent = integer(value, what)
    site = scope.site(ValueError, f"{what} must not be negative, but it is {{}}")
    scope.require(prim("less_equal", ZERO, extent), site, extent)
    # Under a guard, a constant that is sure to fail the check is still traced.
    return prim("maximum", extent, ZERO) if isinstance(extent, Const) else extent


def checked_shape(shape: Any) -> Nodes:
    """The user's shape: one extent, or a sequence of them."""
    return tuple([checked_extent(extent) for extent in several(shape)])


def checked_axis(axis: Any, rank: int) -> int:
    axis = known_number(axis, "an axis") if isinstance(axis, Traced) else axis
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise mistake(TypeError, f"an axis must be an integer, not {axis!r}")
    position = operator.index(axis)
    if not -rank <= position < rank:
        message = f"axis {position} is out of bounds for an array of dimension {rank}"
        raise mistake(np.exceptions.AxisError, message)
    return position % rank


def checked_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis, a sequence of distinct ones, or None for all; in the order given."""
    if axes is None:
        return tuple(range(rank))
    found = tuple([checked_axis(axis, rank) for axis in several(axes)])
    if len(set(found)) < len(found):
        raise mistake(ValueError, f"an axis is repeated in {axes}")
    return found
