"""Python's `float` and `complex` at run time, where they differ from NumPy's."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.ir.array import FALSE, TRUE, Const, Lookup, Prim, build
from fissile.ir.array.build import ZERO, const, prim
from fissile.ir.array.node import Node
from fissile.ir.errors import Unsupported
from fissile.ir.types import C128, F64, I64, DType
from fissile.language.elementwise import apply
from fissile.language.numbers import integers
from fissile.language.numbers.integers import Integer
from fissile.language.numbers.unions import Alternative, union
from fissile.language.trace import checks, ranges, scope
from fissile.language.trace.checks import both, either, negated
from fissile.language.trace.state import current
from fissile.language.values import Exp

#: The largest power of ten that is a `float64`.
MOST_DECIMALS = 22
_TENS = b"".join([const(10.0 ** min(k, MOST_DECIMALS), F64).bits for k in range(32)])


def number(node: Node) -> Exp:
    """A Python number, which bears the checks just made."""
    return Exp(scope.carry_checks(node), weak=True)


def literal(value: float) -> Node:
    return const(value, F64)


def fail_as(condition: Node, function: Callable[..., Any], *sample: Any, got: Any = None) -> None:
    if not current.fast_math:
        checks.fail_as(condition, function, *sample, got=got)


def is_below(x: Node, bound: float, or_equal: bool = False) -> Node:
    least = ranges.interval_of(x)[0]
    if least > bound or (least == bound and not or_equal):
        return FALSE
    return prim("less_equal" if or_equal else "less", x, literal(bound))


def is_zero(x: Node) -> Node:
    if x.dtype == C128:
        return prim("equal", x, const(0, C128))
    if ranges.is_nonzero(x):
        return FALSE
    match x:
        case Prim("cast", _, (whole,)) if whole.dtype == I64:
            return prim("equal", whole, ZERO)
    return prim("equal", x, literal(0))


def _is_bounded(x: Node) -> bool:
    return all(map(math.isfinite, ranges.interval_of(x)))


def is_infinite(x: Node) -> Node:
    if x.dtype == C128:
        return either(*[is_infinite(prim(part, x)) for part in ("real", "imag")])
    return FALSE if _is_bounded(x) else prim("equal", prim("absolute", x), literal(math.inf))


def is_nan(x: Node) -> Node:
    match x:
        case Prim("cast", _, (whole,)) if whole.dtype.kind in "biu":
            return FALSE
    return prim("not_equal", x, x)


def overflows(result: Node, *operands: Node) -> Node:
    """Whether `result` is infinite though no operand is."""
    return both(is_infinite(result), *[negated(is_infinite(x)) for x in operands])


def divide(op: str, name: str, x: Node, y: Node) -> Node:
    """The primitive `op`, which Python's `operator` calls `name`."""
    if not current.fast_math:
        checks.fail_if_zero(is_zero(y), name, *((1j, 0j) if x.dtype == C128 else (1.0, 0.0)))
    return apply(op, x, y)


def real_power(x: Node, y: Node) -> Node:
    """C's `pow`."""
    if y is literal(2):
        return prim("multiply", x, x)
    if y is literal(0.5):  # unlike `sqrt`, it takes -0.0 to 0.0 and -inf to inf
        size = prim("select", is_infinite(x), literal(math.inf), prim("add", x, literal(0)))
        return apply("sqrt", size)
    return x if y is literal(1) else apply("power", x, y)


def has_pole(x: Node, y: Node) -> Node:
    """Whether `x ** y` divides by zero."""
    return both(is_below(y, 0), is_zero(x), negated(is_infinite(y)))


def has_complex_power(x: Node, y: Node) -> Node:
    match y:
        case Prim("cast", _, (whole,)) if whole.dtype.kind in "biu":
            return FALSE
    is_fraction = prim("less", prim("floor", y), y)
    return both(is_fraction, is_below(x, 0), negated(is_infinite(x)))


def power_overflows(result: Node, x: Node, y: Node) -> Node:
    size, exponent = max(map(abs, ranges.interval_of(x))), ranges.interval_of(y)
    if exponent[0] >= 0 and (exponent[1] <= 1 or exponent[1] * math.log2(max(size, 1)) < 1000):
        return FALSE
    return overflows(result, x, y)


def power(x: Node, y: Node) -> Any:
    """`x ** y`. A negative number to a fractional power is complex."""
    result = real_power(x, y)
    if current.fast_math:
        return number(result)
    checks.fail_as(has_pole(x, y), operator.pow, 0.0, -1.0)
    checks.fail_as(power_overflows(result, x, y), operator.pow, 1e200, 2.0)
    if (is_complex := has_complex_power(x, y)) is FALSE:
        return number(result)
    size, angle = real_power(prim("negative", x), y), prim("multiply", y, literal(math.pi))
    checks.fail_as(both(is_complex, is_infinite(size)), operator.pow, -1e200, 2.5)
    turned = prim("complex", *[prim("multiply", size, apply(f, angle)) for f in ("cos", "sin")])
    return union(
        [
            Alternative(negated(is_complex), number(result)),
            Alternative(is_complex, number(turned), True),
        ]
    )


def complex_power(x: Node, y: Node) -> Node:
    is_pole = either(is_below(prim("real", y), 0), negated(is_zero(prim("imag", y))))
    fail_as(both(is_pole, is_zero(x)), operator.pow, 0j, -1.0)
    result = prim("multiply", x, x) if y is const(2, C128) else apply("power", x, y)
    fail_as(is_infinite(result), operator.pow, 1e200 + 0j, 2.5)
    return result


def complex_absolute(z: Node) -> Node:
    size = apply("absolute", z)
    fail_as(overflows(size, z), abs, complex(1.7e308, 1.7e308))
    return size


def compare_with_int(op: str, x: Node, whole: Any, is_swapped: bool) -> Node:
    """`x op whole`, or `whole op x`, with no rounding. `op` is `less`, `less_equal` or `equal`."""
    rounded: Node
    excess: Node
    if isinstance(whole, int):
        near = float(whole) if abs(whole) < 2**1023 else math.copysign(math.inf, (whole > 0) - 0.5)
        rounded, excess = literal(near), const((whole > near) - (whole < near))
    else:
        exact = integers.integer(whole).whole()
        rounded = integers.to_float(exact)
        is_small = isinstance(x, Const) and not abs(x.value) >= integers.EXACT_IN_FLOAT
        excess = ZERO if is_small else _rounding_error(exact, rounded)
    pair, tie = ((rounded, x), (excess, ZERO)) if is_swapped else ((x, rounded), (ZERO, excess))
    if excess is ZERO:
        return prim(op, *pair)
    return prim("select", prim("equal", *pair), prim(op, *tie), prim(op, *pair))


def _rounding_error(exact: Integer, rounded: Node) -> Node:
    is_high = prim("less_equal", literal(2.0**63), rounded)
    wrapped = prim("select", is_high, prim("subtract", rounded, literal(2.0**64)), rounded)
    error = prim("subtract", exact.bits, build.cast(wrapped, I64))
    return prim("select", integers.is_exact_in_float(exact), ZERO, error)


def to_integer(x: Node, rounding: str = "trunc") -> Integer:
    """`int(x)`, after the primitive `rounding`."""
    fail_as(is_nan(x), int, math.nan)
    fail_as(is_infinite(x), int, math.inf)
    x = scope.carry_checks(x)
    if current.fast_math:
        return integers.integer(Exp(build.cast(prim(rounding, x), I64)))
    return integers.truncated(x, rounding)


def require_within(x: Node, dtype: DType) -> None:
    """Raises what NumPy does, where `int(x)` is no value of the integer type `dtype`."""
    if current.fast_math:
        return
    x, limits = build.cast(x, F64), np.iinfo(dtype)
    fail_as(is_nan(x), int, math.nan)
    below = min(float(limits.min - 1), math.nextafter(limits.min, -math.inf))
    fits = both(prim("less", literal(below), x), prim("less", x, literal(float(limits.max + 1))))
    checks.require(fits, OverflowError, f"the float {{}} is out of bounds for {dtype}", x)


def _exact_product(a: Node, b: Node) -> tuple[Node, Node]:
    """`a * b` and its rounding error, by Dekker's method, which needs no fused multiply-add."""

    def halves(x: Node) -> tuple[Node, Node]:
        scaled = prim("multiply", x, literal(2.0**27 + 1))
        high = prim("subtract", scaled, prim("subtract", scaled, x))
        return high, prim("subtract", x, high)

    product = prim("multiply", a, b)
    error = prim("negative", product)
    for left in halves(a):
        for right in halves(b):
            error = prim("add", error, prim("multiply", left, right))
    return product, error


def _nearest(rounded: Node, excess: Node) -> Node:
    """The whole number nearest to `rounded + excess`. Only a tie of `rounded` can hide it."""
    even = prim("rint", rounded)
    is_tie = prim("equal", prim("absolute", prim("subtract", rounded, even)), literal(0.5))
    beyond = prim("add", rounded, prim("copysign", literal(0.5), excess))
    is_moved = both(is_tie, prim("not_equal", excess, literal(0)))
    return prim("copysign", prim("select", is_moved, beyond, even), rounded)


def round_to(x: Node, decimals: Node) -> Node:
    """`round(x, decimals)`: the float nearest to the decimal nearest to `x`."""
    most = const(MOST_DECIMALS)
    places = prim("minimum", prim("absolute", prim("maximum", decimals, const(-99))), most)
    scale = literal(10.0**places.value) if isinstance(places, Const) else Lookup(F64, _TENS, places)
    finer, excess = _exact_product(x, scale)
    coarser = prim("divide", x, scale)
    back, error = _exact_product(coarser, scale)
    rest = prim("subtract", prim("subtract", x, back), error)
    is_finer = prim("less_equal", ZERO, decimals)
    scaled = prim("select", is_finer, finer, coarser)
    whole = _nearest(scaled, prim("select", is_finer, excess, rest))
    result = prim("select", is_finer, prim("divide", whole, scale), prim("multiply", whole, scale))
    has_fraction = prim("less", prim("absolute", scaled), literal(2.0**53))
    # With more places than powers of ten are exact, only the cases that need none are decided.
    is_decided = prim(
        "select",
        prim("less", most, decimals),
        either(negated(has_fraction), prim("equal", x, literal(0))),
        either(prim("less_equal", prim("negative", most), decimals), _is_under_one(scaled)),
    )
    if is_decided is not TRUE:
        message = f"round keeps at most {MOST_DECIMALS} places of this float: make them `static`"
        checks.require(is_decided, Unsupported, message)
    vanishes = prim("less", decimals, prim("negative", most))
    result = prim("select", vanishes, prim("multiply", x, literal(0)), result)
    return prim("select", has_fraction, result, x)


def _is_under_one(x: Node) -> Node:
    is_finite = prim("less", prim("absolute", x), literal(math.inf))
    return either(prim("less", prim("absolute", x), literal(1)), negated(is_finite))
