"""Python's built-in functions and `math`, on run-time values. They give weak scalars as it does."""

import builtins
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.ir.array import TRUE
from fissile.ir.array.build import prim
from fissile.ir.errors import Unsupported
from fissile.ir.types import C128, ELEMENT_TYPES, F64, I64, DType
from fissile.language.conversion.branching import choose, negation, test
from fissile.language.conversion.comprehensions import Rows
from fissile.language.conversion.sequences import Indexed, range_
from fissile.language.conversion.tuples import in_order
from fissile.language.indices import integer
from fissile.language.mutation.storage import Cell
from fissile.language.notation import METHODS, NUMPY
from fissile.language.operands import (
    PYTHON_TYPES,
    convert,
    node_of,
    operand,
    scalar,
    type_of,
)
from fissile.language.ops.elementwise import apply, cast
from fissile.language.trace import scope
from fissile.language.trace.loops import Loop
from fissile.language.trace.scope import mistake
from fissile.language.trace.type_join import capture
from fissile.language.values import Acc, Exp, Traced

#: By the function that each stands for. It is called only if some argument is a run-time value.
SUBSTITUTES: dict[Any, Callable[..., Any]] = {range: range_, bool: test}


def _number(dtype: DType, value: Any) -> Any:
    found = scalar(value, "the argument of this function of Python's")
    if type_of(found).dtype.kind == "c" and dtype != C128:
        raise mistake(TypeError, "expected a real number, not a complex one: take .real or abs()")
    return Exp(convert(found, dtype), weak=True)


_int, _float = functools.partial(_number, I64), functools.partial(_number, F64)


def _complex(real: Any = 0, imag: Any = 0) -> Any:
    if any(type_of(scalar(x, "a part")).dtype.kind == "c" for x in (real, imag)):
        return _number(C128, real) + _number(C128, imag) * 1j
    return Exp(apply("complex", _float(real).node, _float(imag).node), weak=True)


def _len(value: Any) -> Any:
    if isinstance(value, Indexed):
        return value.length
    return value.shape[0] if isinstance(value, Traced) and value.ndim else len(value)


def _rounded(name: str, value: Any) -> Any:
    is_whole = type_of(scalar(value, "the number to round")).dtype.kind in "biu"
    return _int(value if is_whole else METHODS[name](value))


def _round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _rounded("rint", number)
    rounded = NUMPY[np.round](number, ndigits)
    return Exp(rounded.node, weak=True) if type_of(operand(number)).weak else rounded


def extreme(name: str, best: Any, item: Any, key: Callable[[Any], Any] | None = None) -> Any:
    """Python's choice: `best`, unless `item` beats it."""
    pair = (item, best) if name == "min" else (best, item)
    beats = in_order(operator.lt, *(map(key, pair) if key else pair))
    return choose(test(beats), lambda: item, lambda: best)


def _extreme(name: str, *args: Any, key: Any = None, **options: Any) -> Any:
    if len(args) == 1 and isinstance(args[0], Acc) and args[0].ndim == 1 and not (key or options):
        return METHODS[name](args[0])
    items = list(args[0] if len(args) == 1 else args)
    if not items:
        return getattr(builtins, name)(items, **options)
    return functools.reduce(lambda best, item: extreme(name, best, item, key), items)


def _sum(items: Any, /, start: Any = 0) -> Any:
    is_array = isinstance(items, Acc) and items.ndim
    return start + METHODS["sum"](items, axis=0) if is_array else sum(items, start)


def _prod(items: Any, /, start: Any = 1) -> Any:
    is_array = isinstance(items, Acc) and items.ndim
    return start * METHODS["prod"](items, axis=0) if is_array else math.prod(items, start=start)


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
        return list if isinstance(value, Rows) else type(value)
    if value.weak:
        return PYTHON_TYPES[value.dtype]
    if not isinstance(value, Acc) or value.is_scalar:
        return value.dtype.type
    if isinstance(value.place, Cell) and value.place.is_array is not TRUE:
        message = "this is a scalar on some paths and a 0-d array on others, so it has no one class"
        scope.require(prim("invert", value.place.is_array), scope.site(Unsupported, message))
        return value.dtype.type
    return np.flatiter if value.is_iterator else np.ndarray


def _isinstance(value: Any, classes: Any) -> bool:
    """A run-time value is also an instance of the class that it stands for."""
    return isinstance(value, classes) or issubclass(stands_for(value), classes)


def _sorted(items: Any, *, key: Any = None, reverse: bool = False) -> Any:
    if key or not (items.ndim == 1 if isinstance(items, Acc) else all(map(_is_scalar, items))):
        return sorted(items, key=key, reverse=reverse)
    found = METHODS["asarray"](items, copy=True)
    found.sort()
    found = found[::-1] if reverse else found
    return Rows(found) if isinstance(items, Acc) else list(found)


def _is_scalar(value: Any) -> bool:
    return np.isscalar(value) or (isinstance(value, Traced) and not value.ndim)


def _real(name: str) -> Callable[..., Any]:
    return lambda *args: METHODS[name](*map(_float, args))


def _log(x: Any, base: Any = None) -> Any:
    return _real("log")(x) if base is None else _real("log")(x) / _real("log")(base)


def _hypot(*coordinates: Any) -> Any:
    return functools.reduce(_real("hypot"), coordinates[1:], abs(_float(coordinates[0])))


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = _float(a), _float(b)
    allowed = _real("maximum")(rel_tol * _real("maximum")(abs(a), abs(b)), abs_tol)
    return (a == b) | (_real("isfinite")(a) & _real("isfinite")(b) & (abs(a - b) <= allowed))


def _gcd(*integers: Any) -> Any:
    def of_two(a: Any, b: Any) -> Any:
        loop = Loop(lambda _: capture((a, b)))
        loop.vary(0)
        body = loop.settle((), lambda _, s: {0: capture((s[0][1], s[0][0] % s[0][1]))})
        return loop.repeat(lambda s: s[0][1] != 0, body)[0][0]

    return functools.reduce(of_two, [abs(_whole(x)) for x in integers])


def _whole(value: Any) -> Any:
    return Exp(integer(value, "the argument"), weak=True)


def _isqrt(value: Any) -> Any:
    n = _whole(value)
    scope.require(node_of(n >= 0), scope.site(ValueError, "isqrt() argument must be nonnegative"))
    root = _int(_real("sqrt")(n))  # at most one too high, where `n` was rounded up
    return root - (root * root > n)


def _lacking(name: str) -> Callable[..., Any]:
    def refuse(*args: Any, **options: Any) -> Any:
        message = f"math.{name} does not take run-time values: write it with other functions"
        raise mistake(Unsupported, message)

    return refuse


def _as_type(dtype: DType) -> Callable[[Any], Any]:
    def converted(value: Any) -> Any:
        if isinstance(value, Exp):
            return Exp(convert(value, dtype))
        array = value if isinstance(value, Acc) else NUMPY[np.asarray](value)
        return Acc(cast(node_of(array), dtype))

    return converted


_SAME_NAME = (
    "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh erf erfc fabs fmod "
    "copysign degrees radians isnan isinf isfinite"
)
_ARCS = "sin cos tan tan2 sinh cosh tanh"

SUBSTITUTES.update({f: _lacking(name) for name, f in vars(math).items() if type(f) is type(len)})
SUBSTITUTES.update({getattr(math, name): _real(name) for name in _SAME_NAME.split()})
SUBSTITUTES.update({getattr(math, f"a{name}"): _real(f"arc{name}") for name in _ARCS.split()})
SUBSTITUTES.update({dtype.type: _as_type(dtype) for dtype in ELEMENT_TYPES})
SUBSTITUTES.update(
    {
        int: _int,
        float: _float,
        complex: _complex,
        len: _len,
        round: _round,
        min: functools.partial(_extreme, "min"),
        max: functools.partial(_extreme, "max"),
        sum: _sum,
        any: _any,
        all: lambda items: negation(_any(items, False)),
        isinstance: _isinstance,
        type: lambda *args: stands_for(*args) if len(args) == 1 else type(*args),
        sorted: _sorted,
        np.isscalar: lambda value: issubclass(stands_for(value), np.ScalarType),
        np.iterable: lambda value: not _is_scalar(value),
        math.floor: functools.partial(_rounded, "floor"),
        math.ceil: functools.partial(_rounded, "ceil"),
        math.trunc: functools.partial(_rounded, "trunc"),
        math.pow: _real("power"),
        math.log: _log,
        math.hypot: _hypot,
        math.dist: lambda p, q: _hypot(*[a - b for a, b in zip(p, q, strict=True)]),
        math.isclose: _isclose,
        math.prod: _prod,
        math.gcd: _gcd,
        math.isqrt: _isqrt,
    }
)
