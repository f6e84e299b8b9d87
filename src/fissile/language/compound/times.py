"""`datetime64` and `timedelta64`, as `int64` ticks of their unit. The least one is `NaT`.

b - a     ->  where((a == NAT) | (b == NAT), NAT, b * 1000 - a)      seconds less milliseconds
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fissile.ir.errors import Lacking
from fissile.ir.types import F64, I64
from fissile.language.compound.base import Compound, require_plain
from fissile.language.interop.proxies import Reference
from fissile.language.notation import METHODS
from fissile.language.operands import convert, operand, type_of, use
from fissile.language.pytrees import Builder, Custom
from fissile.language.values import Acc, Exp, Traced, wrap

NAT = np.int64(np.iinfo(np.int64).min)
_SCALARS = (np.datetime64, np.timedelta64)
_COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
#: By the names of the operators.
_UFUNCS: dict[str, np.ufunc] = {
    **_COMPARISONS,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "neg": np.negative,
}


def ticks_of(real: Any) -> Any:
    return real.view(I64)


def _from_ticks(ticks: Any, dtype: np.dtype[Any]) -> Any:
    return (ticks if isinstance(ticks, np.generic) else np.asarray(ticks)).view(dtype)


class Times(Compound):
    def __init__(self, ticks: Any, dtype: np.dtype[Any], origin: Reference | None = None) -> None:
        """`origin` is the outside array that it stands for."""
        self.ticks: Any = operand(ticks)
        self.skeleton, self.dtype, self._origin = self.ticks, dtype, origin
        is_array = isinstance(self.ticks, Acc) and not self.ticks.is_scalar
        self.cls = np.ndarray if is_array or self.skeleton.ndim else dtype.type

    def item(self, key: Any) -> "Times":
        require_plain(key)
        return Times(self.ticks[key], self.dtype)

    def assign(self, key: Any, value: Any) -> None:
        require_plain(key)
        if self.cls is not np.ndarray or not is_time(value) or value.dtype.kind != self.dtype.kind:
            raise Lacking
        self.ticks[key] = _in_unit(value, self.dtype)

    def copied(self) -> "Times":
        return Times(self.ticks.copy(), self.dtype) if self.cls is np.ndarray else self

    def call(self, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if name not in ("astype", "view"):
            return super().call(name, args, options)
        if options or len(args) != 1 or not isinstance(args[0], str | type | np.dtype):
            raise Lacking
        wanted: np.dtype[Any] = np.dtype(args[0])
        if wanted == I64:
            is_view = name == "view" and self.cls is np.ndarray
            return self.ticks[...] if is_view else self.copied().ticks
        is_generic = wanted.kind in "Mm" and np.datetime_data(wanted)[0] == "generic"
        if name == "view" or wanted.kind != self.dtype.kind or is_generic or not wanted.isnative:
            raise Lacking
        if not self.ticks.ndim and self.cls is np.ndarray:
            raise Lacking
        return Times(_in_unit(self.copied(), wanted), wanted)

    def expression(self, recipe: Any) -> str:
        if self._origin is not None and not recipe.is_by_value:
            return str(recipe.of(self._origin))
        return str(recipe.call(_from_ticks, recipe.of(self.ticks), recipe.constant(self.dtype)))


def is_time(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.dtype.kind in "Mm" and value.dtype.isnative
    return type(value) is Times or type(value) in _SCALARS


def lifted(array: np.ndarray) -> Times:
    """For a new array of constants, which the function may go on to assign into."""
    return Times(use(ticks_of(array)).copy(), array.dtype)


def _in_unit(value: Any, dtype: np.dtype[Any]) -> Any:
    """The ticks of `value` in the unit of `dtype`, where that takes at most a multiplication."""
    if type(value) is not Times:
        return operand(ticks_of(value.astype(dtype)))
    own, wanted = np.datetime_data(value.dtype), np.datetime_data(dtype)
    if own == wanted or own[0] == "generic":
        return value.ticks
    if {own[0], wanted[0]} & {"Y", "M", "generic"}:
        raise Lacking
    units = [np.dtype(f"m8[{count}{name}]") for name, count in (own, wanted)]
    if not np.can_cast(units[0], units[1]):
        raise Lacking
    factor = ticks_of(np.ones((), units[0]).astype(units[1])[()])
    return _unless_nat(value.ticks == NAT, NAT, value.ticks * factor)


def _unless_nat(is_nat: Any, instead: Any, value: Any) -> Any:
    return wrap(METHODS["where"](is_nat, instead, value).node)


def _dtype(value: Any) -> np.dtype[Any]:
    """That of a time, or `int64` for an integer."""
    if is_time(value):
        own: np.dtype[Any] = value.dtype
        return own
    is_number = type(value) is int or isinstance(value, Traced | np.ndarray | np.integer)
    if not is_number or getattr(value, "is_union", False) or isinstance(value, np.timedelta64):
        raise Lacking
    if type_of(operand(value)).dtype.kind != "i":
        raise Lacking
    return I64


def operate(name: str, *operands: Any) -> Any:
    """The operator `name`, where an operand is a time."""
    if name not in _UFUNCS or (name == "truediv" and not all(map(is_time, operands))):
        raise Lacking
    try:
        *inputs, output = _UFUNCS[name].resolve_dtypes((*map(_dtype, operands), None))
    except (TypeError, OverflowError):
        raise Lacking from None
    if any(is_time(x) and x.dtype.kind != dtype.kind for x, dtype in zip(operands, inputs)):
        raise Lacking
    ticks = [
        _in_unit(x, dtype) if is_time(x) else wrap(convert(operand(x), I64))
        for x, dtype in zip(operands, inputs, strict=True)
    ]
    flags = [x == NAT for x, dtype in zip(ticks, inputs) if dtype.kind in "Mm"]
    is_nat, function = flags[0] | flags[-1], getattr(operator, name)
    if name in _COMPARISONS:
        return function(*ticks) | is_nat if name == "ne" else function(*ticks) & ~is_nat
    if name == "truediv":
        return _unless_nat(is_nat, np.nan, ticks[0].astype(F64) / ticks[1].astype(F64))
    return Times(_unless_nat(is_nat, NAT, function(*ticks)), output)


def update(name: str, target: Times, other: Any) -> None:
    """`target += other` and the like, for an array."""
    result = operate(name, target, other)
    is_broadcast = getattr(result, "skeleton", result).ndim > target.ticks.ndim
    if type(result) is not Times or result.dtype != target.dtype or is_broadcast:
        raise Lacking
    target.ticks[...] = result.ticks


def duration(count: Any, unit: Any) -> Times:
    """`np.timedelta64(count, unit)`, for a run-time integer."""
    if not isinstance(count, Traced) or count.ndim or type(unit) is not str or _dtype(count) != I64:
        raise Lacking
    return Times(Exp(convert(count, I64)), np.timedelta64(0, unit).dtype)  # type: ignore[call-overload]


def is_nat(value: Any) -> Any:
    if type(value) is not Times:
        raise Lacking
    return value.ticks == NAT


@dataclass(frozen=True)
class _Unit(Builder):
    dtype: np.dtype[Any]

    def build(self, parts: Sequence[Any]) -> Any:
        return Times(parts[0], self.dtype)

    def __str__(self) -> str:
        return str(self.dtype)


def carried(value: Any) -> Any:
    """`value` as a branch or a loop takes it apart."""
    if type(value) is Times:
        return Custom(_Unit(value.dtype), [value.ticks])
    is_constant = type(value) in _SCALARS
    return Custom(_Unit(value.dtype), [ticks_of(value)]) if is_constant else value
