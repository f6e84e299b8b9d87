"""Python's `int` at run time: 64 bits, and a flag that says whether they are the whole number.

The flag is checked only when the whole number is needed. Sums, products and shifts keep the low
bits right whatever overflows, so a mask clears it:

    h = h * 1099511628211      bits = h * 1099511628211, wrapped;  fits = multiply_fits(h, ...)
    h % 2**32                  bits & 0xFFFFFFFF;                  fits = True
    h < 10                     check fits;  bits < 10
"""

import math
import operator
from collections.abc import Callable
from typing import Any, Self

from fissile.ir.array import FALSE, TRUE, For, Lambda, build
from fissile.ir.array.affine import wrap
from fissile.ir.array.build import ONE, ZERO, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Site
from fissile.ir.types import BOOL, F64, I64, U64, DType
from fissile.language.elementwise import apply
from fissile.language.operands import SelfConverting
from fissile.language.trace import checks, ranges, scope
from fissile.language.trace.checks import both, either, negated
from fissile.language.trace.ranges import INT64, LARGEST, SMALLEST, UINT64, IntRange
from fissile.language.values import Exp

#: Every integer of up to this magnitude is a `float64`.
EXACT_IN_FLOAT = 1 << 53
_ANY = IntRange(SMALLEST, UINT64.high)
_OVERFLOW = (
    "a Python int needs more than 64 bits here: mask it, as in `& 0xFFFFFFFFFFFFFFFF`, "
    "or compute with floats or with NumPy's integers"
)


class Integer(Exp, SelfConverting):
    """A Python `int` from -2**63 to 2**64 - 1; or, where `fits` is false, its low `valid` bits."""

    __module__ = "fissile"
    __slots__ = ("_site", "fits", "is_large", "span", "valid")

    def __init__(
        self,
        bits: Node,
        span: IntRange,
        fits: Node = TRUE,
        is_large: Node = FALSE,
        valid: int = 64,
        site: Site | None = None,
    ) -> None:
        super().__init__(bits, weak=True)
        #: It holds the number wherever that fits.
        self.span = span
        self.fits = fits if fits is TRUE else checks.unless_skipped(fits)
        #: Whether the number is `bits + 2**64`.
        self.is_large = is_large
        self.valid = 64 if self.fits is TRUE else valid
        self._site = site
        if site is None and (self.fits is not TRUE or is_large is not FALSE):
            self._site = scope.site(OverflowError, _OVERFLOW, catchable=False)

    @property
    def bits(self) -> Node:
        return super().node

    @property
    def node(self) -> Node:
        self.require_fitting()
        if self.is_large is not FALSE:
            assert self._site is not None
            scope.require(checks.unless_skipped(negated(self.is_large)), self._site)
        return self._checked(self.bits)

    def _checked(self, node: Node) -> Node:
        return node if self._site is None else scope.carry_checks(node)

    @property
    def pending(self) -> Node:
        """`fits`, unless it has been checked."""
        return TRUE if self._home is not None and self.fits in self._home.facts else self.fits

    def require_fitting(self) -> None:
        """The check goes where the number was made, so no loop that uses it repeats the check."""
        if (fits := self.pending) is TRUE:
            return
        assert self._site is not None
        self.bits  # noqa: B018  (an escape is refused)
        open_ = scope.scopes()
        if self._home is None or self._home not in open_ or fits is FALSE:
            scope.require(checks.unless_skipped(fits), self._site)
            return
        with scope.rewound(open_.index(self._home) + 1):
            scope.require(fits, self._site)
        self._home.facts.add(fits)

    def whole(self) -> "Integer":
        """The same number, checked to fit."""
        if self.fits is TRUE:
            return self
        self.require_fitting()
        return Integer(self._checked(self.bits), self.span, TRUE, self.is_large)

    def converted(self, dtype: DType) -> Node | None:
        if dtype.kind in "iu" and self.span.within(*ranges.span_of_type(dtype)[:2]):
            return build.cast(self.whole().bits, dtype)
        if self.is_large is FALSE or (dtype.kind in "iu" and dtype != U64):
            return None
        whole = self.whole()
        if dtype == BOOL:
            return build.cast(whole.bits, BOOL)
        if dtype == U64:
            message = "Python integer {} out of bounds for uint64"
            checks.require(negated(is_negative(whole)), OverflowError, message, whole.bits)
            return build.cast(scope.carry_checks(whole.bits), U64)
        return build.cast(to_float(whole), dtype)

    def __copy__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return "<Exp weak int64>"


def is_huge(value: Any) -> bool:
    """Whether `value` is a constant that needs more than 64 bits."""
    return isinstance(value, int) and not _ANY.low <= value <= _ANY.high


def integer(value: Any) -> Integer:
    """`int(value)`, for an integer or a boolean of Python's or of NumPy's."""
    if isinstance(value, int):
        value = int(value)
        fits = not is_huge(value)
        span = IntRange(value, value).clipped(_ANY.low, _ANY.high)
        is_large = const(fits and value > LARGEST, BOOL)
        return Integer(const(wrap(value)), span, const(fits, BOOL), is_large)
    if isinstance(value, Integer):
        if value.is_large is not FALSE or value.pending is not TRUE:
            return value
        bits, span = value.bits, value.span
    else:
        node = value.node
        bits, span = build.cast(node, I64), ranges.span_of(node)
        if node.dtype == U64:
            return natural(bits, span)
    return Integer(bits, ranges.tested(build.unpinned(bits), span))


def natural(bits: Node, span: IntRange, fits: Node = TRUE, valid: int = 64) -> Integer:
    """The number, never negative, that has these bits."""
    is_large = FALSE if span.most <= LARGEST else prim("less", bits, ZERO)
    return Integer(bits, span, fits, is_large, valid)


def counted(start: Node, stop: Node, step: Node, position: Node) -> Integer:
    """The item at `position` of a `range`. It lies between the bounds, so it needs no check."""
    first, last, by = map(ranges.span_of, (start, stop, step))
    moved = first.plus(by.times(ranges.span_of(position).clipped(0, LARGEST)))
    low = first.least if by.least > 0 else min(first.least, last.least + 1)
    high = first.most if by.most < 0 else max(first.most, last.most - 1)
    high = last.most - 1 if by.least > 0 else high
    bits = prim("add", start, prim("multiply", position, step))
    return Integer(bits, moved.clipped(min(low, high), high))


def known(x: Integer) -> int | None:
    """The number, if it is a constant that fits."""
    return x.span.least if x.pending is TRUE and x.span.least == x.span.most else None


def is_negative(x: Integer) -> Node:
    if x.span.least >= 0 or x.span.most < 0:
        return const(x.span.most < 0, BOOL)
    return both(prim("less", x.bits, ZERO), negated(x.is_large))


def is_zero(x: Integer) -> Node:
    if x.span.least > 0 or x.span.most < 0 or ranges.is_nonzero(x.bits):
        return FALSE
    return prim("equal", x.bits, ZERO)


def to_float(x: Integer) -> Node:
    """`x`, rounded. This does not check that it fits."""
    if x.is_large is FALSE:
        return build.cast(x.bits, F64)
    unsigned = build.cast(build.cast(x.bits, U64), F64)
    if x.span.least >= 0:
        return unsigned
    return prim("select", x.is_large, unsigned, build.cast(x.bits, F64))


def is_exact_in_float(x: Integer) -> Node:
    if x.span.magnitude <= EXACT_IN_FLOAT:
        return TRUE
    return both(negated(x.is_large), prim("multiply_fits", x.bits, const(1 << 10)))


def _result(bits: Node, span: IntRange, fits: Node, is_large: Node, *operands: Integer) -> Integer:
    """The result of an operation whose low bits follow from the low bits of its `operands`."""
    pending = [x for x in operands if x.pending is not TRUE]
    valid = min([x.valid for x in pending], default=64)
    site = pending[0]._site if pending and fits is TRUE else None
    fits = both(*[x.pending for x in pending], fits)
    span = span.clipped(SMALLEST, LARGEST if is_large is FALSE else UINT64.high)
    return Integer(bits, span, fits, is_large, valid, site)


def _estimated(bits: Node, estimate: Node, span: IntRange, *operands: Integer) -> Integer:
    """A wrapped result is at least 2**64 off, which a float's `estimate` of it shows."""
    is_large: Node = FALSE
    if span.most > LARGEST:
        is_large = both(prim("less", bits, ZERO), prim("less", const(2.0**62, F64), estimate))
    error = prim("subtract", estimate, to_float(Integer(bits, _ANY, TRUE, is_large)))
    fits = prim("less", prim("absolute", error), const(2.0**62, F64))
    return _result(bits, span, TRUE if _ANY.holds(span) else fits, is_large, *operands)


def _arithmetic(op: str, a: Integer, b: Integer, span: IntRange) -> Integer:
    bits = prim(op, a.bits, b.bits)
    if INT64.holds(span):
        return _result(bits, span, TRUE, FALSE, a, b)
    if a.is_large is not FALSE or b.is_large is not FALSE:
        return _estimated(bits, prim(op, to_float(a), to_float(b)), span, a, b)
    fits = prim(f"{op}_fits", a.bits, b.bits)
    if UINT64.holds(span):
        return _result(bits, span, TRUE, negated(fits), a, b)
    return _result(bits, span, fits, FALSE, a, b)


def add(a: Integer, b: Integer) -> Integer:
    return _arithmetic("add", a, b, a.span.plus(b.span))


def subtract(a: Integer, b: Integer) -> Integer:
    return _arithmetic("subtract", a, b, a.span.plus(b.span.negated()))


def multiply(a: Integer, b: Integer) -> Integer:
    span = a.span.times(b.span)
    return _arithmetic("multiply", a, b, span._replace(low=0) if a.bits is b.bits else span)


def negative(a: Integer) -> Integer:
    return subtract(integer(0), a)


def invert(a: Integer) -> Integer:
    return subtract(integer(-1), a)


def absolute(a: Integer) -> Integer:
    a = a.whole()
    if a.span.least >= 0:
        return a
    bits = prim("select", is_negative(a), prim("negative", a.bits), a.bits)
    span = IntRange(0, max(-a.span.low, a.span.high), 0, max(a.span.down, a.span.up))
    if a.is_large is not FALSE:
        return natural(bits, span)
    fits = TRUE if a.span.least > SMALLEST else prim("subtract_fits", ZERO, a.bits)
    return _result(prim("absolute", a.bits), span, fits, FALSE)


def extreme(op: str, a: Integer, b: Integer) -> Integer:
    """The `minimum` or the `maximum`."""
    a, b = a.whole(), b.whole()
    span = ranges.span_of_binary(op, a.span, b.span)
    if a.is_large is FALSE and b.is_large is FALSE:
        return Integer(prim(op, a.bits, b.bits), span)
    is_first = compare("less", *((a, b) if op == "minimum" else (b, a)))
    is_large = FALSE if span.most <= LARGEST else prim("select", is_first, a.is_large, b.is_large)
    return Integer(prim("select", is_first, a.bits, b.bits), span, TRUE, is_large)


def _masks(mask: Integer, x: Integer) -> Node:
    """Where `x & mask` needs no more than the valid bits of `x`."""
    if mask.span.most >> x.valid > 0:
        return FALSE
    return both(mask.pending, negated(is_negative(mask)))


def bitwise(op: str, a: Integer, b: Integer) -> Integer:
    bits = prim(op, a.bits, b.bits)
    span = ranges.span_of_binary(op, a.span, b.span)
    is_large: Node = FALSE
    fits: Node = TRUE
    if span.least >= 0:
        is_large = FALSE if span.most <= LARGEST else prim("less", bits, ZERO)
    elif a.is_large is not FALSE or b.is_large is not FALSE:
        sign, top = prim(op, is_negative(a), is_negative(b)), prim("less", bits, ZERO)
        is_large, fits = both(top, negated(sign)), either(top, negated(sign))
    if op != "bitwise_and" or (a.pending is TRUE and b.pending is TRUE):
        return _result(bits, span, fits, is_large, a, b)
    # The span and the sign of an operand that may not fit say nothing.
    masked = either(_masks(b, a), _masks(a, b))
    spans = [x.span for x in (a, b) if x.pending is TRUE and x.span.least >= 0]
    if masked is TRUE:
        return natural(bits, IntRange(0, min(span.most for span in spans)))
    plain = _result(bits, span, fits, is_large, a, b)
    high = max(a.span.most, b.span.most)
    if high > LARGEST:
        is_large = prim("select", masked, prim("less", bits, ZERO), is_large)
    span = plain.span.hull(IntRange(0, max(high, 0)))
    return Integer(bits, span, either(masked, plain.fits), is_large, plain.valid, plain._site)


def _shift_count(count: Integer, function: Callable[[int, int], int]) -> Integer:
    count = count.whole()
    checks.fail_as(is_negative(count), function, 1, -1)
    return Integer(scope.carry_checks(count.node), count.span.clipped(0, LARGEST))


def left_shift(a: Integer, count: Integer) -> Integer:
    count = _shift_count(count, operator.lshift)
    if (places := known(count)) is not None and places < 63:
        return multiply(a, integer(1 << places))
    bits = prim("left_shift", a.bits, count.bits)
    span = a.span.times(IntRange(1 << min(count.span.least, 65), 1 << min(count.span.most, 65)))
    if INT64.holds(span):
        return _result(bits, span, TRUE, FALSE, a)
    if a.is_large is not FALSE or UINT64.holds(span):
        scale = power_of_two(prim("minimum", count.bits, const(65)))
        return _estimated(bits, prim("multiply", to_float(a), scale), span, a)
    fits = prim("equal", prim("right_shift", bits, count.bits), a.bits)
    return _result(bits, span, fits, FALSE, a)


def power_of_two(exponent: Node) -> Node:
    """`2.0 ** exponent`, from -1022 to 1023."""
    biased = prim("left_shift", prim("add", exponent, const(1023)), const(52))
    return prim("bitcast", biased, dtype=F64)


def _unsigned(op: str, *operands: Node) -> Node:
    return build.cast(apply(op, *[build.cast(x, U64) for x in operands]), I64)


def right_shift(a: Integer, count: Integer) -> Integer:
    count = _shift_count(count, operator.rshift)
    bits = prim("right_shift", a.bits, count.bits)
    if a.is_large is not FALSE:
        logical = _unsigned("right_shift", a.bits, count.bits)
        bits = logical if a.span.least >= 0 else prim("select", a.is_large, logical, bits)
    span = a.span.over(IntRange(1 << min(count.span.least, 64), 1 << min(count.span.most, 64)))
    is_large = FALSE if span.most <= LARGEST else both(a.is_large, prim("less", bits, ZERO))
    return Integer(bits, span, a.pending, is_large, max(a.valid - count.span.most, 0), a._site)


def _places(x: Integer) -> int | None:
    """`k`, if `x` is the constant `2 ** k`."""
    value = known(x)
    return value.bit_length() - 1 if value and value > 0 and value.bit_count() == 1 else None


def _divisor(b: Integer, name: str) -> Integer:
    b = b.whole()
    if (zero := is_zero(b)) is FALSE:
        return b
    checks.fail_if_zero(zero, name, 1, 0)
    return Integer(scope.carry_checks(b.bits), b.span, TRUE, b.is_large)


def magnitude(x: Integer) -> Node:
    """The bits of `abs(x)`."""
    return prim("select", is_negative(x), prim("negative", x.bits), x.bits)


def _wide_divmod(a: Integer, b: Integer) -> tuple[Integer, Integer]:
    """For operands that may be 2**63 or more: divides their magnitudes, and rounds down."""
    x, y = magnitude(a), magnitude(b)
    quotient, rest = _unsigned("floor_divide", x, y), _unsigned("remainder", x, y)
    differ = prim("bitwise_xor", is_negative(a), is_negative(b))
    is_rounded = both(differ, prim("not_equal", rest, ZERO))
    quotient = prim("add", quotient, build.cast(is_rounded, I64))
    rest = prim("select", is_rounded, prim("subtract", y, rest), rest)

    def signed(size: Node, is_below: Node, op: str) -> Integer:
        bits = prim("select", is_below, prim("negative", size), size)
        span = ranges.span_of_binary(op, a.span, b.span).clipped(_ANY.low, _ANY.high)
        is_large = both(negated(is_below), prim("less", bits, ZERO))
        fits = either(negated(is_below), prim("less_equal", bits, ZERO))
        return Integer(bits, span, fits, is_large if span.most > LARGEST else FALSE)

    return signed(quotient, differ, "floor_divide"), signed(rest, is_negative(b), "remainder")


def floor_divide(a: Integer, b: Integer, name: str = "floordiv") -> Integer:
    places = _places(b)
    if places is not None and (a.pending is not TRUE or a.is_large is not FALSE):
        return right_shift(a, integer(places))
    a, b = a.whole(), _divisor(b, name)
    if a.is_large is not FALSE or b.is_large is not FALSE:
        return _wide_divmod(a, b)[0]
    fits: Node = TRUE
    if a.span.least == SMALLEST and b.span.least <= -1 <= b.span.most:
        fits = either(prim("subtract_fits", ZERO, a.bits), prim("not_equal", b.bits, const(-1)))
    return _result(apply("floor_divide", a.bits, b.bits), a.span.over(b.span), fits, FALSE)


def remainder(a: Integer, b: Integer, name: str = "mod") -> Integer:
    places = _places(b)
    if places is not None and (a.pending is not TRUE or a.is_large is not FALSE):
        return bitwise("bitwise_and", a, integer((1 << places) - 1))
    b = _divisor(b, name)
    fits: Node = TRUE
    span = ranges.span_of_binary("remainder", a.span, b.span)
    if known(b) is None and a.pending is not TRUE and a.valid == 64:
        lower = prim("bitwise_and", b.bits, prim("subtract", b.bits, ONE))
        fits = either(a.pending, both(prim("equal", lower, ZERO), negated(is_negative(b))))
        span = ranges.span_of_binary("remainder", _ANY, b.span)
        a = Integer(a.bits, _ANY if a.is_large is not FALSE else INT64, TRUE, a.is_large)
    a = a.whole()
    if a.is_large is not FALSE or b.is_large is not FALSE:
        rest = _wide_divmod(a, b)[1]
        return Integer(rest.bits, rest.span, both(fits, rest.fits), rest.is_large, 0)
    return Integer(apply("remainder", a.bits, b.bits), span, fits, FALSE, 0)


def power(a: Integer, b: Integer) -> Integer:
    """`a ** b`, where `b` is not negative."""
    b = b.whole()
    if (count := known(b)) is not None and count <= 64:
        result = integer(1)
        for digit in f"{max(count, 0):b}":
            result = multiply(result, result)
            result = multiply(result, a) if digit == "1" else result
        return result
    exponent = Integer(b.node, b.span.clipped(0, LARGEST))
    if known(a) == 2:
        return left_shift(integer(1), exponent)
    bits = apply("power", a.bits, exponent.bits)
    top = max(a.span.magnitude, 1) ** min(exponent.span.most, 65)
    span = IntRange(0 if a.span.least >= 0 else -top, top)
    if INT64.holds(span):
        return _result(bits, span, TRUE, FALSE, a)
    size = apply("power", prim("absolute", to_float(a)), to_float(exponent))
    is_odd = build.cast(prim("bitwise_and", exponent.bits, ONE), BOOL)
    estimate = prim("select", both(is_negative(a), is_odd), prim("negative", size), size)
    error = prim("absolute", prim("subtract", estimate, build.cast(bits, F64)))
    return _result(bits, span, prim("less", error, const(2.0**62, F64)), FALSE, a)


def compare(op: str, a: Integer, b: Integer) -> Node:
    """`op` is `less`, `less_equal` or `equal`."""
    a, b = a.whole(), b.whole()
    if a.span.most < b.span.least or b.span.most < a.span.least:
        return const(op != "equal" and a.span.most < b.span.least, BOOL)
    plain = prim(op, a.bits, b.bits)
    if a.is_large is FALSE and b.is_large is FALSE:
        return plain
    differ = prim("bitwise_xor", a.is_large, b.is_large)
    return prim("select", differ, FALSE if op == "equal" else b.is_large, plain)


def truncated(x: Node, rounding: str) -> Integer:
    """`int(x)` after the primitive `rounding`, for a `float64` that is finite."""
    low, high = [min(max(end, -(2.0**64)), 2.0**64) for end in ranges.interval_of(x)]
    span = IntRange(math.floor(low), math.ceil(high))
    above = TRUE if low >= -(2.0**63) else prim("less_equal", const(-(2.0**63), F64), x)
    below = TRUE if high < 2.0**63 else prim("less", x, const(2.0**63, F64))
    bits = build.cast(x if rounding == "trunc" else prim(rounding, x), I64)
    return Integer(bits, span.clipped(SMALLEST, LARGEST), both(above, below), valid=0)


def repeated(count: int, init: Nodes, step: Callable[[Node, Nodes], Nodes], anchor: Node) -> Nodes:
    """The state after `step` has run for each index below `count`."""
    [index], state = build.index_vars([const(count)]), tuple([build.var(x.dtype) for x in init])
    return For(anchor, init, Lambda(build.token(), (index, *state), (), step(index, state))).results


def true_divide(a: Integer, b: Integer) -> Node:
    """`a / b`, rounded once."""
    a, b = a.whole(), _divisor(b, "truediv")
    plain = prim("divide", to_float(a), to_float(b))
    is_plain = TRUE if _places(b) is not None else both(is_exact_in_float(a), is_exact_in_float(b))
    if is_plain is TRUE:
        return plain

    def long_division(token: Node) -> list[Node]:
        x, y = [build.cast(magnitude(each), U64) for each in (a, b)]
        return [prim("copysign", _rounded_quotient(x, y, token), plain)]

    return build.branch(is_plain, lambda _: [plain], long_division)[0]


def _rounded_quotient(x: Node, y: Node, anchor: Node) -> Node:
    """At least 55 bits of `x / y`, and one more for any remainder, decide its rounding."""
    zero, one, digits = const(0, U64), const(1, U64), 57
    shifts = [prim("leading_zeros", each) for each in (x, y)]
    x, y = prim("left_shift", x, shifts[0]), prim("left_shift", y, shifts[1])

    def step(_: Node, state: Nodes) -> Nodes:
        rest, carry, quotient = state
        digit = either(carry, prim("less_equal", y, rest))
        rest = prim("select", digit, prim("subtract", rest, y), rest)
        quotient = prim("bitwise_or", prim("left_shift", quotient, one), build.cast(digit, U64))
        return prim("left_shift", rest, one), prim("less", build.cast(rest, I64), ZERO), quotient

    rest, carry, quotient = repeated(digits, (x, FALSE, zero), step, anchor)
    sticky = build.cast(either(carry, prim("not_equal", rest, zero)), U64)
    places = build.cast(prim("subtract", shifts[1], shifts[0]), I64)
    scale = power_of_two(prim("subtract", places, const(digits - 1)))
    rounded = build.cast(build.cast(prim("bitwise_or", quotient, sticky), I64), F64)
    return prim("multiply", rounded, scale)


def bit_length(x: Integer) -> Integer:
    zeros = prim("leading_zeros", build.cast(magnitude(x.whole()), U64))
    return Integer(prim("subtract", const(64), build.cast(zeros, I64)), IntRange(0, 64))


def bit_count(x: Integer) -> Integer:
    """Adds neighbouring fields of 1, 2 and 4 bits, and then all the bytes by a product."""
    bits = magnitude(x.whole())
    for width, mask in ((1, 0x55), (2, 0x33), (4, 0x0F)):
        fields = const(mask * 0x0101010101010101)
        pair = bits, _unsigned("right_shift", bits, const(width))
        bits = prim("add", *[prim("bitwise_and", each, fields) for each in pair])
    total = prim("multiply", bits, const(0x0101010101010101))
    return Integer(_unsigned("right_shift", total, const(56)), IntRange(0, 64))
