"""Turning what users pass into nodes, with NumPy 2's promotion and its weak Python scalars."""

import functools
import itertools
import struct
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.array import Const, build
from fissile.ir.array.node import Node
from fissile.ir.types import BOOL, C128, F32, F64, I64, DType
from fissile.language import demand
from fissile.language.borrowing import SequenceHandle, borrowed
from fissile.language.elementwise import cast
from fissile.language.interop.data import element_type
from fissile.language.notation import METHODS
from fissile.language.recording import recorded_array
from fissile.language.trace import checks, ranges, scope
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.values import Acc, Exp, Traced

#: Python's numbers stay as they are until their type is known: 2**63 fits no weak node.
Operand: TypeAlias = Traced | bool | int | float | complex

WEAK_TYPES: dict[type, DType] = {bool: BOOL, int: I64, float: F64, complex: C128}
PYTHON_TYPES = {dtype: cls for cls, dtype in WEAK_TYPES.items()}
_WEAK_ZEROS = {dtype: cls() for cls, dtype in WEAK_TYPES.items()}
_PACK = {F32: struct.Struct("f").pack, F64: struct.Struct("d").pack}
_OUT_OF_BOUNDS = "Python integer {} out of bounds for "


class Type(NamedTuple):
    """What promotion looks at."""

    dtype: DType
    weak: bool = False


class Deferred:
    """Something that stands for an operand, once a check has been made."""

    def _payload(self) -> Any:
        raise NotImplementedError


class SelfConverting:
    """A scalar that is more than its node, and so knows best how to become another type."""

    __slots__ = ()

    def converted(self, dtype: DType) -> Node | None:
        """None leaves it to the conversion of `node`."""
        raise NotImplementedError


class Lazy:
    """The base of generators, whose items have no positions."""


class Sized:
    """A sequence whose length may be known only when the program runs."""

    length: Any
    #: Python's class that it stands for.
    cls: type


def holds_values(items: Any) -> bool:
    """Whether `items` is a list or a tuple with a run-time value in it, at any depth."""
    level, seen = [items], set[int]()
    while rows := {id(x): x for x in level if isinstance(x, list | tuple) and id(x) not in seen}:
        seen.update(rows)
        level = list(itertools.chain.from_iterable(rows.values()))
        classes = set(map(type, level))
        if any(issubclass(cls, Traced) for cls in classes):
            return True
        if not any(issubclass(cls, list | tuple) for cls in classes):
            break
    return False


def operand(value: Any) -> Operand:
    """`value` as a number or a handle. A list is an array, and may hold run-time values."""
    if isinstance(value, Traced) or type(value) in WEAK_TYPES:
        if isinstance(value, Acc) and value._home is None and not current.scopes:
            demand.bound(value)
        return value  # type: ignore[no-any-return]
    if isinstance(value, np.generic):
        return Exp(build.const(value, element_type(value.dtype)))
    for cls in (int, float, complex):
        if isinstance(value, cls):
            return cls(value)  # type: ignore[arg-type]
    if isinstance(value, Deferred):
        return operand(value._payload())
    if holds_values(value):
        return operand(METHODS["asarray"](value))
    if current.world is not None and (found := METHODS["object_as_array"](value)) is not value:
        return operand(found)
    return borrowed(demand.entered(value))


def strong_if_subclass(value: Any) -> Any:
    """To NumPy only Python's own numbers are weak: a member of an `IntEnum` is an `int64`."""
    if type(value) in WEAK_TYPES or not isinstance(value, int | float | complex):
        return value
    return value if isinstance(value, np.generic) else np.asarray(operand(value))[()]


def promotable(value: Any) -> Operand:
    """`operand`, for a function that follows NumPy's promotion."""
    return operand(value if type(value) is Acc else strong_if_subclass(value))


def type_of(value: Operand) -> Type:
    if isinstance(value, Traced):
        return Type(value.dtype, value.weak)
    return Type(WEAK_TYPES[type(value)], weak=True)


def rank_of(value: Operand) -> int:
    return value.ndim if isinstance(value, Traced) else 0


def promote(left: Type, right: Type) -> Type:
    if left == right:
        return left
    if left.weak and right.weak:
        return Type(np.promote_types(left.dtype, right.dtype), weak=True)
    both = [_WEAK_ZEROS[dtype] if weak else dtype for dtype, weak in (left, right)]
    return Type(element_type(np.result_type(*both)))


def node_of(value: Any) -> Node:
    """`value` in its own type. Python's numbers are `int64`, `float64` and so on."""
    found = operand(value)
    return found.node if isinstance(found, Traced) else _literal(found, WEAK_TYPES[type(found)])


def convert(value: Operand, dtype: DType) -> Node:
    """`value` as `dtype`. A weak integer must fit an integer type."""
    if not isinstance(value, Traced):
        return _literal(value, dtype)
    if isinstance(value, SelfConverting) and (own := value.converted(dtype)) is not None:
        return own
    node = value.node
    if node.dtype == dtype:
        return node
    if value.weak and node.dtype == I64 and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        fits = build.prim("less_equal", build.const(limits.min), node)
        if dtype.itemsize < 8:
            below = build.prim("less_equal", node, build.const(limits.max))
            fits = build.conjunction((fits, below))
        if not ranges.span_of_type(dtype).holds(ranges.span_of(node)):
            checks.require(fits, OverflowError, f"{_OUT_OF_BOUNDS}{dtype}", node)
        node = scope.carry_checks(node)
    return cast(node, dtype)


def _literal(value: complex, dtype: DType) -> Node:
    # Equal numbers of one type have equal bits, but for zeros and the parts of complex ones.
    is_plain = value and type(value) is not complex
    return (_recent_literal if is_plain else _new_literal)(value, dtype)


def _new_literal(value: complex, dtype: DType) -> Node:
    if isinstance(value, int) and dtype.kind in "iu":
        try:
            return Const(dtype, value.to_bytes(dtype.itemsize, "little", signed=dtype.kind == "i"))
        except OverflowError:
            raise mistake(OverflowError, f"{_OUT_OF_BOUNDS.format(value)}{dtype}") from None
    if dtype.kind == "b":
        return build.const(bool(value), dtype)
    if dtype in _PACK and not isinstance(value, complex) and abs(value) < 1e38:
        return Const(dtype, _PACK[dtype](value))
    if isinstance(value, int):
        try:
            value = float(value)
        except OverflowError as error:
            raise mistake(OverflowError, str(error)) from None
    return build.cast(build.const(value, WEAK_TYPES[type(value)]), dtype)


_recent_literal = functools.lru_cache(maxsize=256, typed=True)(_new_literal)


def scalar(value: Any, what: str) -> Operand:
    """`value`, which must have no axes. `what` names it in the error."""
    found = operand(value)
    if rank_of(found):
        raise mistake(TypeError, f"{what} must be a scalar, not {found!r}")
    return found


def use(data: Any) -> Acc:
    """`data` as an array expression. It is borrowed, and read when the program runs."""
    if type(data) is np.ndarray:
        if data.ndim and demand.is_asked_by_user():
            return recorded_array(data)
        return METHODS["viewable"](data) if scope.scopes() else borrowed(demand.entered(data))
    found = data.as_array() if type(data) is SequenceHandle else operand(data)
    return found if isinstance(found, Acc) else Acc(node_of(found))


def unit(e: Any) -> Acc:
    """The 0-d array that holds the scalar `e`."""
    return Acc(node_of(scalar(e, "the argument of fs.unit")))


def the(a: Any) -> Exp:
    """The one item of the 0-d array `a`."""
    found = scalar(a, "the argument of fs.the")
    return Exp(node_of(found), type_of(found).weak)


def constant(v: Any, dtype: DTypeLike | None = None) -> Exp:
    """The number `v` as an `Exp`. Without `dtype`, a Python number stays weak."""
    found = scalar(v, "the argument of fs.constant")
    return the(found) if dtype is None else Exp(convert(found, element_type(dtype)))
