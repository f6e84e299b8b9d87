"""The module `math` on run-time values. It computes in `float64`, and raises what Python's does."""

import functools
import math
from collections.abc import Callable
from typing import Any

from fissile.ir.array import FALSE
from fissile.ir.array.build import ZERO, cast, const, prim
from fissile.ir.array.node import Node
from fissile.ir.types import I64
from fissile.language.derivatives import differentiated_as
from fissile.language.elementwise import apply
from fissile.language.notation import METHODS
from fissile.language.numbers import floats, number_theory
from fissile.language.numbers.conversions import real, to_int, whole
from fissile.language.numbers.floats import (
    fail_as,
    is_below,
    is_infinite,
    is_nan,
    is_zero,
    literal,
    number,
)
from fissile.language.numbers.integers import Integer, power_of_two
from fissile.language.operands import node_of, operand, type_of
from fissile.language.trace import checks, ranges
from fissile.language.trace.checks import both, either, negated
from fissile.language.trace.ranges import IntRange
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp

#: No function here overflows on a smaller operand.
_SAFE = 700.0


def _ufunc(name: str, *operands: Node) -> Node:
    return node_of(METHODS[name](*map(Exp, operands)))


def _size(x: Node) -> Node:
    return prim("absolute", x)


def _exceeds_one(x: Node, or_equal: bool = False) -> Node:
    return is_below(prim("negative", _size(x)), -1, or_equal)


#: Where each function is not defined, and one such operand.
_DOMAINS: dict[str, tuple[Callable[[Node], Node], float]] = {
    "sqrt": (lambda x: is_below(x, 0), -1.0),
    **dict.fromkeys(("log", "log2", "log10"), (lambda x: is_below(x, 0, or_equal=True), -1.0)),
    "log1p": (lambda x: is_below(x, -1, or_equal=True), -2.0),
    **dict.fromkeys(("sin", "cos", "tan"), (is_infinite, math.inf)),
    **dict.fromkeys(("asin", "acos"), (_exceeds_one, 2.0)),
    "acosh": (lambda x: is_below(x, 1), -1.0),
    "atanh": (lambda x: _exceeds_one(x, or_equal=True), 2.0),
}
_GROWING = ("exp", "exp2", "expm1", "sinh", "cosh")
_TOTAL = "cbrt tanh asinh atan erf erfc fabs degrees radians isnan isinf isfinite"


def _unary(name: str, value: Any) -> Exp:
    x = real(value)
    result = _ufunc(f"arc{name[1:]}" if name.startswith("a") else name, x)
    if name in _DOMAINS:
        is_outside, sample = _DOMAINS[name]
        is_whole = name in ("log", "log2", "log10") and type_of(operand(value)) == (I64, True)
        fail_as(is_outside(x), getattr(math, name), -1 if is_whole else sample, got=x)
    if name in _GROWING:
        low, high = ranges.interval_of(x)
        if high > _SAFE or (low < -_SAFE and not name.startswith("exp")):
            fail_as(floats.overflows(result, x), getattr(math, name), 1e9)
    return number(result)


def _gamma(name: str, ours: str, value: Any) -> Exp:
    x = real(value)
    is_pole = both(is_below(x, 0, or_equal=True), prim("equal", x, prim("floor", x)))
    result, theirs = _ufunc(ours, x), getattr(math, name)
    if name == "lgamma":  # which is infinite at both ends
        is_pole = both(is_pole, negated(is_infinite(x)))
        result = prim("select", is_infinite(x), literal(math.inf), result)
    fail_as(is_pole, theirs, -1.0, got=x)
    fail_as(floats.overflows(result, x), theirs, 1e308)
    return number(result)


def _binary(name: str, x: Any, y: Any) -> Exp:
    return number(_ufunc(name, real(x), real(y)))


def _log(x: Any, *base: Any) -> Any:
    return _unary("log", x) / _unary("log", *base) if base else _unary("log", x)


def _pow(base: Any, exponent: Any) -> Exp:
    x, y = real(base), real(exponent)
    result = floats.real_power(x, y)
    fail_as(either(floats.has_pole(x, y), floats.has_complex_power(x, y)), math.pow, 0.0, -1.0)
    fail_as(floats.power_overflows(result, x, y), math.pow, 1e200, 2.0)
    return number(result)


def _require_remainder(x: Node, y: Node) -> None:
    has_none = either(is_infinite(x), is_zero(y))
    if has_none is not FALSE:
        fail_as(both(has_none, negated(either(is_nan(x), is_nan(y)))), math.fmod, 1.0, 0.0)


def _fmod(dividend: Any, divisor: Any) -> Exp:
    x, y = real(dividend), real(divisor)
    _require_remainder(x, y)
    return number(apply("fmod", x, y))


def _remainder(dividend: Any, divisor: Any) -> Exp:
    """The distance to the nearest multiple; of two, to the even one. Every step is exact."""
    x, y = real(dividend), real(divisor)
    _require_remainder(x, y)
    step = _size(y)
    below = apply("fmod", _size(x), step)
    above = prim("subtract", step, below)
    is_odd = prim("less_equal", step, apply("fmod", _size(x), prim("add", step, step)))
    is_up = prim("select", is_odd, prim("less_equal", above, below), prim("less", above, below))
    rest = prim("select", is_up, prim("negative", above), below)
    return number(prim("multiply", rest, prim("copysign", literal(1), x)))


def _modf(value: Any) -> tuple[Exp, Exp]:
    x = real(value)
    integral = prim("trunc", x)
    fraction = prim("select", is_infinite(x), literal(0), prim("subtract", x, integral))
    return number(prim("copysign", fraction, x)), number(integral)


def _parts(x: Node) -> tuple[Node, Node]:
    """`x` as a fraction from 0.5 to 1, and a power of two. Zeros and what is not finite have 0."""
    is_tiny = prim("less", _size(x), literal(2.0**-1022))
    normal = prim("select", is_tiny, prim("multiply", x, literal(2.0**64)), x)
    bits = prim("bitcast", normal, dtype=I64)
    biased = prim("bitwise_and", prim("right_shift", bits, const(52)), const(0x7FF))
    exponent = prim("subtract", biased, const(1022))
    fraction = prim("subtract", bits, prim("left_shift", exponent, const(52)))
    exponent = prim("subtract", exponent, prim("select", is_tiny, const(64), ZERO))
    is_usual = both(prim("less", ZERO, biased), prim("less", biased, const(0x7FF)))
    fraction = prim("select", is_usual, prim("bitcast", fraction, dtype=x.dtype), x)
    exponent = prim("select", is_usual, exponent, ZERO)
    scale = prim("exp2", cast(prim("negative", exponent), x.dtype))
    return differentiated_as(fraction, lambda: prim("multiply", x, scale)), exponent


def _frexp(value: Any) -> tuple[Exp, Integer]:
    fraction, exponent = _parts(real(value))
    return number(fraction), Integer(exponent, IntRange(-1073, 1024))


def _clamped(x: Node, most: int) -> Node:
    return prim("minimum", prim("maximum", x, const(-most)), const(most))


def _ldexp(value: Any, exponent: Any) -> Exp:
    """Of its two products, only the second can round."""
    if type_of(operand(exponent)) not in ((I64, True), (bool, True)):
        raise mistake(TypeError, "Expected an int as second argument to ldexp.")
    x = real(value)
    fraction, own = _parts(x)
    total = _clamped(prim("add", own, _clamped(whole(exponent).node, 4000)), 2000)
    half = prim("right_shift", total, const(1))
    factors = map(power_of_two, (half, prim("subtract", total, half)))
    result = functools.reduce(functools.partial(prim, "multiply"), factors, fraction)
    fail_as(floats.overflows(result, x), math.ldexp, 1.0, 9999)
    return number(result)


def _ulp(value: Any) -> Exp:
    x = _size(real(value))
    above = prim("subtract", _ufunc("nextafter", x, literal(math.inf)), x)
    gap = prim("select", is_infinite(above), literal(2.0**971), above)
    return number(prim("select", is_infinite(x), x, gap))


def _hypot(*coordinates: Any) -> Exp:
    first, *others = map(real, coordinates)
    return number(functools.reduce(functools.partial(apply, "hypot"), others, _size(first)))


def _dist(p: Any, q: Any) -> Any:
    p, q = list(p), list(q)
    if len(p) != len(q) or not p:
        return math.dist([0.0] * len(p), [0.0] * len(q))
    return _hypot(*[Exp(prim("subtract", real(a), real(b))) for a, b in zip(p, q, strict=True)])


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Exp:
    x, y, relative, absolute = map(real, (a, b, rel_tol, abs_tol))
    is_negative = either(is_below(relative, 0), is_below(absolute, 0))
    checks.require(negated(is_negative), ValueError, "tolerances must be non-negative")
    bounds = [_size(prim("multiply", relative, each)) for each in (x, y)]
    gap = _size(prim("subtract", x, y))
    is_near = either(*[prim("less_equal", gap, bound) for bound in (*bounds, absolute)])
    are_finite = negated(either(is_infinite(x), is_infinite(y)))
    return number(either(prim("equal", x, y), both(are_finite, is_near)))


#: By name. Those that take floats convert a union as a whole.
ON_FLOATS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_unary, name) for name in (*_DOMAINS, *_GROWING, *_TOTAL.split())},
    "atan2": functools.partial(_binary, "arctan2"),
    "copysign": functools.partial(_binary, "copysign"),
    "nextafter": functools.partial(_binary, "nextafter"),
    "dist": _dist,
    "fmod": _fmod,
    "frexp": _frexp,
    "gamma": functools.partial(_gamma, "gamma", "gamma"),
    "lgamma": functools.partial(_gamma, "lgamma", "gammaln"),
    "hypot": _hypot,
    "isclose": _isclose,
    "log": _log,
    "modf": _modf,
    "pow": _pow,
    "remainder": _remainder,
    "ulp": _ulp,
}
#: These tell an `int` from a `float`.
ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(to_int, rounding=name) for name in ("floor", "ceil", "trunc")},
    "comb": number_theory.comb,
    "factorial": number_theory.factorial,
    "gcd": number_theory.gcd,
    "isqrt": number_theory.isqrt,
    "lcm": number_theory.lcm,
    "ldexp": _ldexp,
    "perm": number_theory.perm,
}
