"""Normal numbers from random bits, by the transform of Box and Muller.

The logarithm and the sine are series in plain arithmetic, which every device rounds alike. They
need none of the range reduction and special cases that the general functions pay for.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fissile.ir.types import F32, F64, DType
from fissile.library.elementwise.elements import astype
from fissile.library.elementwise.ufuncs import sqrt

#: The terms of each series that leave a remainder below the type's rounding.
_LOG_TERMS = {F32: 5, F64: 10}
_SINE_TERMS = {F32: 6, F64: 11}


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """By Estrin's scheme, whose chains of dependent operations are short."""
    terms: Sequence[Any] = coefficients
    while len(terms) > 1:
        pairs = [terms[k] + terms[k + 1] * x for k in range(0, len(terms) - 1, 2)]
        terms, x = [*pairs, *terms[2 * len(pairs) :]], x * x
    return terms[0]


def squared_radius(u: Any) -> Any:
    """-2 log(u) for a normal, positive `u`, as 2**exponent times a number within sqrt(2) of 1."""
    dtype, digits = u.dtype, np.finfo(u.dtype).nmant
    signed = np.dtype(f"i{dtype.itemsize}")
    bits = u.view(signed)
    exponent = (bits - dtype.type(math.sqrt(0.5)).view(signed)) >> digits
    near_one = (bits - (exponent << digits)).view(dtype)
    s = (1 - near_one) / (1 + near_one)
    series = _polynomial(s * s, [4 / (2 * k + 1) for k in range(_LOG_TERMS[dtype])])
    return s * series - astype(exponent, dtype) * (2 * math.log(2))


def _sine(half_turns: Any) -> Any:
    """sin(pi x) for `x` within a half of 0, which is distributed as the sine of any angle is."""
    powers = range(1, 2 * _SINE_TERMS[half_turns.dtype], 2)
    series = [(-1) ** (k // 2) * math.pi**k / math.factorial(k) for k in powers]
    return half_turns * _polynomial(half_turns * half_turns, series)


def gaussian(low: Any, high: Any, dtype: DType) -> Any:
    """A standard normal number, `float32` or `float64`, from two random `uint64`."""
    width = 8 * dtype.itemsize
    signed, unsigned = np.dtype(f"i{dtype.itemsize}"), np.dtype(f"u{dtype.itemsize}")
    odd = astype((astype(low, unsigned) >> 1) | 1, signed)  # never 0, which has no logarithm
    radius = sqrt(squared_radius(astype(odd, dtype) * 2.0 ** (1 - width)))
    return radius * _sine(astype(astype(high, signed), dtype) * 2.0**-width)
