"""How a length is factored. It is scalar code that runs with the program."""

from typing import Any

from fissile.ir.types import I64
from fissile.language.ops.control import while_loop
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.ufuncs import minimum, sqrt

#: A pass costs its radix in products for each item. Up to this one, memory is what takes the time.
_RADIX = 16
#: For a larger prime, a pass would spend more on its roots than a convolution costs.
_LARGEST_PRIME = 97


def _divisor_up_to(n: Any, limit: Any) -> Any:
    return while_loop(lambda d: n % d != 0, lambda d: d - 1, limit)


def radix(n: Any) -> Any:
    """The factor of `n`, which is above 1, that the next pass takes."""
    small = where(n % 16 == 0, 4, _divisor_up_to(n, minimum(n, _RADIX)))
    return while_loop(lambda d: (d == 1) | (n % d != 0), lambda d: d + 1, small)


def near_root(n: Any) -> Any:
    """The largest divisor of `n` that is at most its square root."""
    return _divisor_up_to(n, astype(sqrt(n), I64))


def is_smooth(n: Any) -> Any:
    """Whether `n` has only small prime factors."""

    def step(state: Any) -> Any:
        rest, factor = state
        return where(rest % factor == 0, (rest // factor, factor), (rest, factor + 1))

    return while_loop(lambda s: (s[0] > 1) & (s[1] <= _LARGEST_PRIME), step, (n, 2))[0] == 1


def smooth_from(n: Any) -> Any:
    """A smooth length that is at most an eighth above `n`."""
    unit = while_loop(lambda unit: unit * _RADIX < n, lambda unit: 2 * unit, 1)
    return (n + unit - 1) // unit * unit
