"""Elementwise functions that are a few primitives, or one with a condition.

Each takes nodes that already have the types of NumPy's loop, scalars and arrays alike.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from fissile.ir.array import Const, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import BOOL, F16, F32, U64, signed
from fissile.language.broadcasting import common_shape, expand, read
from fissile.language.derivatives import differentiated_as, with_derivative
from fissile.language.elementwise import apply, cast
from fissile.language.operands import node_of
from fissile.language.staging.tabulate import tabulate
from fissile.language.trace import checks, scope
from fissile.language.values import Acc, Exp, wrap

Formula = Callable[..., Node]


def _like(x: Node, value: complex) -> Node:
    return build.const(value, x.dtype)


def full_like(x: Node, value: Node) -> Node:
    return expand(value, x.shape, scope.anchor()) if x.rank else value


def identity(x: Node) -> Node:
    return x


def primitive(op: str) -> Formula:
    return partial(apply, op)


def comparison(op: str, swapped: bool = False) -> Formula:
    def compare(x: Node, y: Node) -> Node:
        if swapped:
            x, y = y, x
        if x.dtype == y.dtype:
            return apply(op, x, y)
        # int64 against uint64: a negative one is the smaller, and otherwise both are uint64.
        left = x.dtype.kind == "i"
        negative = apply("less", x if left else y, build.ZERO)
        unsigned = apply(op, cast(x, U64), cast(y, U64))
        holds = op == "not_equal" or (left and op != "equal")
        return apply("select", negative, build.const(holds, BOOL), unsigned)

    return compare


def real(x: Node) -> Node:
    return apply("real", x) if x.dtype.kind == "c" else x


def imag(x: Node) -> Node:
    return apply("imag", x) if x.dtype.kind == "c" else full_like(x, _like(x, 0))


def conjugate(x: Node) -> Node:
    return apply("complex", real(x), apply("negative", imag(x))) if x.dtype.kind == "c" else x


def rint_parts(x: Node) -> Node:
    return apply("complex", apply("rint", real(x)), apply("rint", imag(x)))


def square(x: Node) -> Node:
    return apply("multiply", x, x)


def reciprocal(x: Node) -> Node:
    if x.dtype.kind == "c":
        is_zero, undefined = apply("equal", x, _like(x, 0)), _like(x, complex(math.nan, math.nan))
        return apply("select", is_zero, undefined, apply("divide", _like(x, 1), x))
    if x.dtype.kind == "f":
        return apply("divide", _like(x, 1), x)
    return apply("select", apply("equal", apply("absolute", x), _like(x, 1)), x, _like(x, 0))


def power(x: Node, y: Node) -> Node:
    if isinstance(y, Const):
        if y.value == 2:
            return square(x)
        if y.value == 1:
            return x
        if x.dtype.kind == "f" and y.value in (0.5, -1):
            return apply("sqrt", x) if y.value == 0.5 else reciprocal(x)
    if y.dtype.kind != "i":
        return apply("power", x, y)
    shape = common_shape((x, y))
    is_empty = build.prim("equal", build.size(shape), build.ZERO)
    message = "integers to negative integer powers are not allowed"

    def checked(exponent: Node) -> Node:
        is_valid = build.prim("less_equal", _like(y, 0), exponent)
        checks.require(
            is_valid if y.rank else checks.either(is_valid, is_empty), ValueError, message
        )
        return scope.carry_checks(exponent)

    def element(indices: Nodes) -> Exp:
        return Exp(apply("power", read(x, shape, indices), checked(read(y, shape, indices))))

    if not y.rank:
        return apply("power", x, checked(y))
    if scope.scopes() and not scope.in_scalar_function():
        # The error comes here, also for an item that no result needs.
        has_negative = node_of(Acc(apply("less", y, _like(y, 0))).any())
        checks.require(checks.either(checks.negated(has_negative), is_empty), ValueError, message)
        return apply("power", x, y)
    result: Node = tabulate(shape, element).node
    return result


def sign(x: Node) -> Node:
    zero = _like(x, 0)
    if x.dtype.kind == "c":
        length, parts = apply("absolute", x), (real(x), imag(x))
        unit = apply("complex", *[apply("divide", part, length) for part in parts])
        axis = [apply("select", isinf(part), sign(part), _like(part, 0)) for part in parts]
        is_on_axis = apply("not_equal", *map(isinf, parts))
        unit = apply("select", is_on_axis, apply("complex", *axis), unit)
        return apply("select", apply("equal", x, zero), zero, unit)
    above, below = (cast(apply("less", *pair), x.dtype) for pair in ((zero, x), (x, zero)))
    unit = apply("subtract", above, below)
    return apply("select", isnan(x), x, unit) if x.dtype.kind == "f" else unit


def signbit(x: Node) -> Node:
    bits = apply("bitcast", x, dtype=signed(x.dtype.itemsize))
    return apply("less", bits, _like(bits, 0))


def isnan(x: Node) -> Node:
    return apply("not_equal", x, x)


def isinf(x: Node) -> Node:
    if x.dtype.kind == "c":
        return apply("bitwise_or", isinf(real(x)), isinf(imag(x)))
    if x.dtype.kind != "f":
        return full_like(x, build.const(False, BOOL))
    return apply("equal", apply("absolute", x), _like(x, math.inf))


def isfinite(x: Node) -> Node:
    if x.dtype.kind == "c":
        return apply("bitwise_and", isfinite(real(x)), isfinite(imag(x)))
    if x.dtype.kind != "f":
        return full_like(x, build.const(True, BOOL))
    return apply("less", apply("absolute", x), _like(x, math.inf))


def ignoring_nan(op: str) -> Formula:
    def formula(x: Node, y: Node) -> Node:
        return apply("select", isnan(y), x, apply("select", isnan(x), y, apply(op, x, y)))

    return formula


def scaled(factor: float) -> Formula:
    def formula(x: Node) -> Node:
        wide = cast(x, F32) if x.dtype == F16 else x
        return cast(apply("multiply", wide, _like(wide, factor)), x.dtype)

    return formula


def nextafter(x: Node, y: Node) -> Node:
    """Floats of one sign are in the order of their bits, so the neighbours are one away."""
    bits = apply("bitcast", x, dtype=signed(x.dtype.itemsize))
    zero, one = _like(x, 0), _like(bits, 1)
    inwards = apply("bitwise_xor", apply("less", x, y), apply("less", zero, x))
    moved = apply("add", bits, apply("select", inwards, _like(bits, -1), one))
    smallest = apply("copysign", apply("bitcast", one, dtype=x.dtype), y)
    near = apply(
        "select", apply("equal", x, zero), smallest, apply("bitcast", moved, dtype=x.dtype)
    )
    near = apply("select", apply("equal", x, y), y, near)
    near = apply("select", apply("bitwise_or", isnan(x), isnan(y)), apply("add", x, y), near)
    return differentiated_as(near, lambda: expand(x, near.shape, scope.anchor()))


def log_of_sum(exponential: str, scale: float) -> Formula:
    """The logarithm of a sum of two exponentials. `scale` turns a natural one to their base."""

    def formula(x: Node, y: Node) -> Node:
        a, b = (cast(node, F32) if node.dtype == F16 else node for node in (x, y))
        high, low = apply("maximum", a, b), apply("minimum", a, b)
        # Equal infinities have no difference.
        gap = apply("select", apply("equal", a, b), _like(a, 0), apply("subtract", low, high))
        extra = apply("multiply", apply("log1p", apply(exponential, gap)), _like(a, scale))
        return cast(apply("add", high, extra), x.dtype)

    def jvp(total: Any, x: Any, y: Any, dx: Any, dy: Any) -> Any:
        """The formula is smooth at a tie, but its parts are not."""
        terms = []
        for own, change in ((x.node, dx.node), (y.node, dy.node)):
            is_all = apply("bitwise_and", isinf(own), apply("equal", own, total.node))
            gap = apply("select", is_all, _like(own, 0), apply("subtract", own, total.node))
            terms.append(apply("multiply", change, apply(exponential, gap)))
        return wrap(apply("add", *terms))

    def with_rule(x: Node, y: Node) -> Node:
        function = lambda x, y: wrap(formula(x.node, y.node))
        result: Node = with_derivative("logaddexp", function, (wrap(x), wrap(y)), jvp=jvp).node
        return result

    return with_rule
