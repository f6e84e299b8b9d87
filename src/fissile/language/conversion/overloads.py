"""Python's built-in functions and `math`, on run-time values. They give what Python's give."""

import builtins
import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.ir.array import TRUE
from fissile.ir.array.build import ZERO, prim
from fissile.ir.errors import Lacking, Unsupported
from fissile.ir.types import ELEMENT_TYPES, I64, DType
from fissile.language import compressed
from fissile.language.borrowing import SequenceHandle, class_of
from fissile.language.control.branching import choose, negation, test
from fissile.language.control.sequences import range_
from fissile.language.conversion import protocols
from fissile.language.elementwise import cast
from fissile.language.joins.type_join import merged
from fissile.language.memory.storage import Cell
from fissile.language.notation import METHODS, NUMPY
from fissile.language.numbers import conversions, integers, math_functions, number_theory
from fissile.language.numbers.cmath_functions import ON_COMPLEX
from fissile.language.numbers.unions import Alternative, UnionArray
from fissile.language.operands import PYTHON_TYPES, Sized, node_of, type_of
from fissile.language.trace import checks, scope
from fissile.language.trace.scope import mistake
from fissile.language.union_dispatch import computed_for_each, for_each_alternative
from fissile.language.values import Acc, Exp, Traced

#: By the function that each stands for. It is called only if some argument is a run-time value.
SUBSTITUTES: dict[Any, Callable[..., Any]] = {range: range_}


def _len(value: Any) -> Any:
    if isinstance(value, Sized):
        return value.length
    return value.shape[0] if isinstance(value, Traced) and value.ndim else len(value)


def _is_python_int(value: Any) -> bool:
    if isinstance(value, Traced):
        return type_of(value) == (I64, True) and not value.is_union
    return type(value) is int and not integers.is_huge(value)


def extreme(name: str, best: Any, item: Any) -> Any:
    """Python's choice: `best`, unless `item` beats it."""
    is_run_time = isinstance(best, Traced) or isinstance(item, Traced)
    if is_run_time and _is_python_int(best) and _is_python_int(item):
        return integers.extreme(f"{name}imum", integers.integer(best), integers.integer(item))
    return choose(_beats(name, item, best), lambda: item, lambda: best)


def _beats(name: str, item: Any, best: Any) -> Any:
    return test(protocols.compare("lt" if name == "min" else "gt", item, best))


def _extreme_by(name: str, items: list[Any], key: Callable[[Any], Any]) -> Any:
    """`key` is called once for each item, in their order, since it may count or draw."""

    def better(best: tuple[Any, Any], item: Any) -> Any:
        rank = key(item)
        return choose(_beats(name, rank, best[0]), lambda: (rank, item), lambda: best)

    return functools.reduce(better, items[1:], (key(items[0]), items[0]))[1]


def _extreme_item(name: str, items: Acc) -> Any:
    """Nothing beats a NaN that comes first, and a later one beats nothing."""
    if isinstance(items, SequenceHandle):
        return _extreme_item(name, items.as_array()).item()
    checks.fail_as(prim("equal", items.extents[0], ZERO), getattr(builtins, name), ())
    if items.dtype.kind != "f":
        return METHODS[name](items)
    worst, first = math.inf if name == "min" else -math.inf, items[0]
    best = METHODS[name](METHODS["where"](items == items, items, worst))
    return METHODS["where"](first == first, best, first)


def _extreme(name: str, *args: Any, key: Any = None, **options: Any) -> Any:
    if len(args) == 1 and isinstance(args[0], Acc) and args[0].ndim == 1 and not key:
        items = args[0]
        if options.keys() == {"default"}:
            is_full = test(items.shape[0] > 0)
            return choose(is_full, lambda: _extreme_item(name, items), lambda: options["default"])
        if not options:
            return _extreme_item(name, items)
    given = list(args[0] if len(args) == 1 else args)
    if not given:
        return getattr(builtins, name)(given, **options)
    if key is not None:
        return _extreme_by(name, given, key)
    return functools.reduce(functools.partial(extreme, name), given)


def _total(name: str, combine: Callable[[Any, Any], Any], items: Acc, start: Any) -> Any:
    """Python's sum has the type of its first step, and is `start` itself if there is none."""
    if isinstance(items, SequenceHandle):
        return combine(start, METHODS[name](items.widened()).item())
    dtype = combine(start, Exp(node_of(items.dtype.type(1)))).dtype
    total = combine(start, METHODS[name](items, axis=0, dtype=dtype))
    if total.ndim:
        return total
    is_empty = prim("equal", items.extents[0], ZERO)
    cases = [Alternative(checks.negated(is_empty), total), Alternative(is_empty, start)]
    return merged(cases, [total, start])


def _sum(items: Any, /, start: Any = 0) -> Any:
    is_array = isinstance(items, Acc) and items.ndim
    return _total("sum", operator.add, items, start) if is_array else sum(items, start)


def _prod(items: Any, /, start: Any = 1) -> Any:
    is_array = isinstance(items, Acc) and items.ndim
    return _total("prod", operator.mul, items, start) if is_array else math.prod(items, start=start)


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    return for_each_alternative(number_theory.modular_power, base, exp, mod)


def _any(items: Any, wanted: bool = True) -> Any:
    """Whether the truth of some item is `wanted`."""
    if isinstance(items, Acc) and items.ndim == 1:
        return test(METHODS["sum"]((items != 0) == wanted))
    found: Any = False
    for item in items:
        found = found | (test(item) if wanted else negation(test(item)))
        if found is True:
            break
    return found


def stands_for(value: Any) -> type:
    """The class that `value` would have without `jit`."""
    if not isinstance(value, Traced):
        own = compressed.shown_class(value) or type(value)
        return value.cls if isinstance(value, Sized) else own
    if isinstance(value, UnionArray):
        return np.ndarray
    if value.weak:
        return PYTHON_TYPES[value.dtype]
    if not isinstance(value, Acc) or value.is_scalar:
        return value.dtype.type
    if isinstance(value.place, Cell) and value.place.is_array is not TRUE:
        message = "this is a scalar on some paths and a 0-d array on others, so it has no one class"
        scope.require(prim("invert", value.place.is_array), scope.site(Unsupported, message))
        return value.dtype.type
    return np.flatiter if value.is_iterator else class_of(value)


def _is_scalar(value: Any) -> bool:
    return np.isscalar(value) or (isinstance(value, Traced) and not value.ndim)


def _lacking(name: str) -> Callable[..., Any]:
    def refuse(*args: Any, **options: Any) -> Any:
        raise mistake(Lacking, f"math.{name} has no kernel: write it with other functions")

    return refuse


def _as_type(dtype: DType, value: Any) -> Any:
    if isinstance(value, Exp):
        return computed_for_each(lambda x: conversions.to_numpy(dtype, x), value)
    if isinstance(value, Acc) and not value.ndim:
        return Acc(cast(value.node, dtype))
    return NUMPY[np.asarray](value, dtype)


def _for_each_type(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, applied to each type that an argument may have."""
    return functools.partial(for_each_alternative, function)


def _for_each_array(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same, for a `function` that takes unions of scalars as they are."""

    def call(*args: Any, **options: Any) -> Any:
        if args and isinstance(args[0], UnionArray):
            return for_each_alternative(function, *args, **options)
        return function(*args, **options)

    return call


def _on_scalars(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same, without a branch, for a `function` that is only arithmetic."""
    return lambda *args, **options: computed_for_each(functools.partial(function, **options), *args)


_MATH: dict[str, Callable[..., Any]] = {
    **{name: _lacking(name) for name, f in vars(math).items() if type(f) is type(len)},
    **math_functions.ON_FLOATS,
    **{name: _on_scalars(function) for name, function in math_functions.ON_INTEGERS.items()},
    "prod": _for_each_array(_prod),
}

METHODS["modular_power"] = number_theory.modular_power
SUBSTITUTES.update({getattr(math, name): function for name, function in _MATH.items()})
SUBSTITUTES.update({getattr(cmath, name): function for name, function in ON_COMPLEX.items()})
SUBSTITUTES.update(
    {dtype.type: _for_each_array(functools.partial(_as_type, dtype)) for dtype in ELEMENT_TYPES}
)
SUBSTITUTES.update(
    {
        int: _on_scalars(conversions.to_int),
        float: conversions.to_float,
        complex: _on_scalars(conversions.to_complex),
        operator.index: _on_scalars(conversions.whole),
        pow: _pow,
        len: _for_each_array(_len),
        round: _for_each_type(conversions.round_),
        min: _for_each_array(functools.partial(_extreme, "min")),
        max: _for_each_array(functools.partial(_extreme, "max")),
        sum: _for_each_array(_sum),
        any: _for_each_array(_any),
        all: _for_each_array(lambda items: negation(_any(items, False))),
        np.isscalar: _for_each_type(lambda value: issubclass(stands_for(value), np.ScalarType)),
        np.iterable: _for_each_array(lambda value: not _is_scalar(value)),
    }
)
