"""The functions of `math` on integers, and `pow` with a modulus."""

import functools
import math
from collections.abc import Callable
from typing import Any

from fissile.ir.array import FALSE, TRUE, Lambda, Lookup, While, build
from fissile.ir.array.affine import wrap
from fissile.ir.array.build import ONE, ZERO, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import BOOL, I64, U64
from fissile.language.elementwise import apply
from fissile.language.numbers import integers
from fissile.language.numbers.conversions import whole
from fissile.language.numbers.integers import Integer, integer, is_negative
from fissile.language.operands import operand, type_of
from fissile.language.trace import checks, scope
from fissile.language.trace.checks import both, either, negated
from fissile.language.trace.ranges import LARGEST, IntRange
from fissile.language.trace.scope import mistake

#: From 66 on, a factorial is a multiple of 2**64.
_FACTORIALS = b"".join([const(wrap(math.factorial(k))).bits for k in range(128)])
_NATURAL = IntRange(0, LARGEST)
_NONE, _ONE = const(0, U64), const(1, U64)


def _while(
    test: Callable[..., Node], step: Callable[..., Nodes], *init: Node, anchor: Node | None = None
) -> Nodes:
    """The state when `test` fails, which it must do for any operands."""
    before, state = [tuple([build.var(x.dtype) for x in init]) for _ in range(2)]
    head, body = build.function(before, [test(*before)]), build.function(state, step(*state))
    assert isinstance(body, Lambda)
    return scope.results(While(anchor or scope.anchor(), init, head, body))


def _size(x: Integer) -> Node:
    return build.cast(integers.magnitude(x.whole()), U64)


def _euclid(a: Node, b: Node) -> Node:
    goes_on = lambda a, b: prim("not_equal", b, _NONE)
    return _while(goes_on, lambda a, b: (b, prim("remainder", a, b)), a, b)[0]


def gcd(*numbers: Any) -> Integer:
    given = [whole(x) for x in numbers]
    divisor = functools.reduce(_euclid, map(_size, given))
    return integers.natural(
        build.cast(divisor, I64), IntRange(0, max(x.span.magnitude for x in given))
    )


def lcm(*numbers: Any) -> Integer:
    def of_two(a: Integer, b: Integer) -> Integer:
        divisor = integers.extreme("maximum", gcd(a, b), integer(1))
        return integers.multiply(integers.floor_divide(a, divisor), b)

    return functools.reduce(of_two, [integers.absolute(whole(x)) for x in numbers])


def isqrt(number: Any) -> Integer:
    n = whole(number).whole()
    checks.fail_as(is_negative(n), math.isqrt, -1)
    # It is one too high at most, where `n` was rounded up.
    root = prim("minimum", build.cast(prim("sqrt", integers.to_float(n)), I64), const(2**32 - 1))
    is_high = prim("less", build.cast(n.bits, U64), build.cast(prim("multiply", root, root), U64))
    bits = prim("subtract", root, build.cast(is_high, I64))
    return Integer(scope.carry_checks(bits), IntRange(0, math.isqrt(max(n.span.most, 0))))


def factorial(number: Any) -> Integer:
    n = whole(number).whole()
    checks.fail_as(is_negative(n), math.factorial, -1)
    bits = Lookup(I64, _FACTORIALS, prim("minimum", scope.carry_checks(n.node), const(127)))
    fits = TRUE if n.span.most <= 20 else prim("less_equal", n.bits, const(20))
    return Integer(bits, IntRange(1, math.factorial(min(max(n.span.most, 0), 20))), fits)


def _counts(function: Callable[[int, int], int], n: Any, k: Any) -> tuple[Node, Node]:
    total, chosen = whole(n).whole(), whole(k).whole()
    checks.fail_as(is_negative(total), function, -1, 1)
    checks.fail_as(is_negative(chosen), function, 1, -1)
    return total.node, chosen.node


def _product(n: Node, k: Node, count: Node, divides: bool) -> Integer:
    """`n * (n - 1) * ...` with `count` factors, over `count!` if it `divides`; 0 if `k > n`."""

    def step(i: Node, product: Node, fits: Node) -> Nodes:
        factor, i = prim("subtract", n, i), prim("add", i, ONE)
        if divides:  # what `i` shares with the product leaves a divisor of the factor
            common = build.cast(_euclid(build.cast(product, U64), build.cast(i, U64)), I64)
            product = prim("floor_divide", product, common)
            factor = prim("floor_divide", factor, prim("floor_divide", i, common))
        return i, prim("multiply", product, factor), prim("multiply_fits", product, factor)

    is_possible = prim("less_equal", k, n)
    goes_on = lambda i, product, fits: both(is_possible, fits, prim("less", i, count))
    _, product, fits = _while(goes_on, step, ZERO, ONE, TRUE)
    return Integer(prim("select", is_possible, product, ZERO), _NATURAL, fits, valid=0)


def comb(n: Any, k: Any) -> Integer:
    n, k = _counts(math.comb, n, k)
    return _product(n, k, prim("minimum", k, prim("subtract", n, k)), divides=True)


def perm(n: Any, k: Any = None) -> Integer:
    if k is None:
        return factorial(n)
    n, k = _counts(math.perm, n, k)
    return _product(n, k, k, divides=False)


def _add_modulo(a: Node, b: Node, modulus: Node) -> Node:
    room = prim("subtract", modulus, b)
    return prim("select", prim("less", a, room), prim("add", a, b), prim("subtract", a, room))


def _by_bits(combine: Callable[[Node, Node], Node], unit: Node, x: Node, count: Node) -> Node:
    """`count` copies of `x` under the associative `combine`, by doubling."""

    def step(total: Node, x: Node, count: Node) -> Nodes:
        is_odd = build.cast(prim("bitwise_and", count, _ONE), BOOL)
        total = prim("select", is_odd, combine(total, x), total)
        return total, combine(x, x), prim("right_shift", count, _ONE)

    goes_on = lambda total, x, count: prim("not_equal", count, _NONE)
    return _while(goes_on, step, unit, x, count)[0]


def _multiply_modulo(modulus: Node, is_narrow: Node, a: Node, b: Node) -> Node:
    def narrow(_: Node) -> Nodes:
        return (prim("remainder", prim("multiply", a, b), modulus),)

    def wide(token: Node) -> Nodes:
        add = functools.partial(_add_modulo, modulus=modulus)
        return (_by_bits(add, _NONE, build.pin(token, a), b),)

    return narrow(TRUE)[0] if is_narrow is TRUE else build.branch(is_narrow, narrow, wide)[0]


def _inverse(a: Node, modulus: Node) -> tuple[Node, Node]:
    """The inverse of `a`, and whether it has one. The coefficients alternate in sign."""

    def step(r: Node, s: Node, t: Node, u: Node, is_below: Node) -> Nodes:
        quotient = prim("floor_divide", r, s)
        rest = prim("subtract", r, prim("multiply", quotient, s))
        return s, rest, u, prim("add", t, prim("multiply", quotient, u)), negated(is_below)

    goes_on = lambda r, s, *_: prim("not_equal", s, _NONE)
    divisor, _, size, _, is_below = _while(goes_on, step, modulus, a, _NONE, _ONE, TRUE)
    inverse = prim("select", is_below, prim("subtract", modulus, size), size)
    return apply("remainder", inverse, modulus), prim("equal", divisor, _ONE)


def modular_power(base: Any, exponent: Any, modulus: Any) -> Integer:
    given = [operand(x) for x in (base, exponent, modulus)]
    if not all(weak and dtype.kind in "bi" for dtype, weak in map(type_of, given)):
        message = "pow() 3rd argument not allowed unless all arguments are integers"
        raise mistake(TypeError, message)
    a, k, m = [integer(x).whole() for x in given]
    checks.fail_as(integers.is_zero(m), pow, 1, 1, 0)
    size = _size(m)
    x = apply("remainder", _size(a), size)
    x = prim("select", is_negative(a), apply("remainder", prim("subtract", size, x), size), x)
    if (inverts := is_negative(k)) is not FALSE:
        inverse, exists = _inverse(prim("select", inverts, x, _NONE), size)
        checks.fail_as(both(inverts, negated(exists)), pow, 2, -1, 4)
        x = prim("select", inverts, inverse, x)
    is_narrow = TRUE if m.span.magnitude <= 2**32 else prim("less_equal", size, const(2**32, U64))
    multiply = functools.partial(_multiply_modulo, size, is_narrow)
    bits = build.cast(_by_bits(multiply, apply("remainder", _ONE, size), x, _size(k)), I64)
    is_kept = either(negated(is_negative(m)), prim("equal", bits, ZERO))
    bits = prim("select", is_kept, bits, prim("add", bits, m.bits))
    span = IntRange(min(m.span.least + 1, 0), max(m.span.most - 1, 0))
    return Integer(bits, span, TRUE, both(m.is_large, prim("less", bits, ZERO)))
