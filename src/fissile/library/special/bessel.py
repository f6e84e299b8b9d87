"""Bessel functions of the orders 0 and 1, on `float64` scalars. `n` is the order.

Near zero each is a polynomial in `x^2`, beside a logarithm for the second kind. Far from it, each
is an exponential or a wave over `sqrt(x)`, times a polynomial in `1 / x`.
"""

import math
from typing import Any

from fissile.language.ops.control import cond
from fissile.library.elementwise.elements import where
from fissile.library.elementwise.ufuncs import cos, exp, log, minimum, sin, sqrt
from fissile.library.special.elementwise import polynomial


def _near(name: str, n: int, x: Any) -> Any:
    found = polynomial(f"{name}{n}_near", x * x)
    return x * found if n else found


def _size(x: Any) -> Any:
    return where(x < 0, -x, x)


def _with_sign(n: int, x: Any, value: Any) -> Any:
    return where(x < 0, -value, value) if n else value


def _modified_first(n: int, x: Any, is_scaled: bool) -> Any:
    size = _size(x)

    def near() -> Any:
        return _near("i", n, size) * exp(-size) if is_scaled else _near("i", n, size)

    def beyond() -> Any:
        far = polynomial(f"i{n}_far", 1 / where(size < 8, 8.0, size)) / sqrt(size)
        scaled = where(size < 8, polynomial(f"i{n}_middle", minimum(size, 8.0)), far)
        return scaled if is_scaled else scaled * exp(size)

    return _with_sign(n, x, cond(size < 2, near, beyond))


def _modified_second(n: int, x: Any, is_scaled: bool) -> Any:
    def near() -> Any:
        logarithm = log(x) * _near("i", n, x)
        found = _near("k", n, x) + (logarithm + 1 / x if n else -logarithm)
        return where(x == 0, math.inf, found * exp(x) if is_scaled else found)

    def far() -> Any:
        scaled = polynomial(f"k{n}_far", 1 / x) / sqrt(x)
        return scaled if is_scaled else scaled * exp(-x)

    return cond(x < 2, near, far)


def _wave(n: int, x: Any, is_second: bool) -> Any:
    inverse = 1 / x
    p, q = polynomial(f"p{n}", inverse * inverse), inverse * polynomial(f"q{n}", inverse * inverse)
    # The phase is shifted by sums of these, since `x - pi / 4` would be rounded.
    s, c = sin(x), cos(x)
    along, across = (s - c, -(s + c)) if n else (c + s, s - c)
    return (p * across + q * along if is_second else p * along - q * across) * sqrt(
        inverse / math.pi
    )


def _first(n: int, x: Any) -> Any:
    size = _size(x)
    return _with_sign(
        n, x, cond(size < 5, lambda: _near("j", n, size), lambda: _wave(n, size, False))
    )


def _second(n: int, x: Any) -> Any:
    def near() -> Any:
        singular = log(x) * _near("j", n, x)
        found = _near("y", n, x) + 2 / math.pi * (singular - 1 / x if n else singular)
        return where(x == 0, -math.inf, found)

    return cond(x < 5, near, lambda: _wave(n, x, True))


def j0(x: Any) -> Any:
    """The Bessel function of the first kind and order 0."""
    return _first(0, x)


def y0(x: Any) -> Any:
    """The Bessel function of the second kind and order 0."""
    return _second(0, x)


def i0(x: Any) -> Any:
    """The modified Bessel function of the first kind and order 0."""
    return _modified_first(0, x, is_scaled=False)


def i0e(x: Any) -> Any:
    """`i0(x) * exp(-abs(x))`."""
    return _modified_first(0, x, is_scaled=True)


def k0(x: Any) -> Any:
    """The modified Bessel function of the second kind and order 0."""
    return _modified_second(0, x, is_scaled=False)


def k0e(x: Any) -> Any:
    """`k0(x) * exp(x)`."""
    return _modified_second(0, x, is_scaled=True)


def j1(x: Any) -> Any:
    """The Bessel function of the first kind and order 1."""
    return _first(1, x)


def y1(x: Any) -> Any:
    """The Bessel function of the second kind and order 1."""
    return _second(1, x)


def i1(x: Any) -> Any:
    """The modified Bessel function of the first kind and order 1."""
    return _modified_first(1, x, is_scaled=False)


def i1e(x: Any) -> Any:
    """`i1(x) * exp(-abs(x))`."""
    return _modified_first(1, x, is_scaled=True)


def k1(x: Any) -> Any:
    """The modified Bessel function of the second kind and order 1."""
    return _modified_second(1, x, is_scaled=False)


def k1e(x: Any) -> Any:
    """`k1(x) * exp(x)`."""
    return _modified_second(1, x, is_scaled=True)
