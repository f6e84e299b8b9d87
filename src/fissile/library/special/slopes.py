"""The derivatives of the special functions, in closed form.

Those of their fits would cost more, and would lose digits with each order.
"""

import math
from collections.abc import Callable
from typing import Any

from fissile.library import special as sp
from fissile.library.elementwise.elements import where
from fissile.library.elementwise.ufuncs import exp, sign

_ROOT_PI, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(math.tau)


def _over(y: Any, x: Any, limit: Any) -> Any:
    """`y / x`, which tends to `limit` at zero."""
    return where(x == 0, limit, y / x)


#: For each operand: the partial derivative, from the result and the operands.
SLOPES: dict[str, tuple[Callable[..., Any], ...]] = {
    "gammaln": (lambda y, x: sp.digamma(x),),
    "gamma": (lambda y, x: y * sp.digamma(x),),
    "expit": (lambda y, x: y * sp.expit(-x),),
    "log_expit": (lambda y, x: sp.expit(-x),),
    "logit": (lambda y, p: 1 / (p * (1 - p)),),
    "ndtr": (lambda y, x: exp(-x * x / 2) / _ROOT_TAU,),
    "log_ndtr": (lambda y, x: 2 / _ROOT_TAU / sp.erfcx(-x / math.sqrt(2)),),
    "ndtri": (lambda y, p: _ROOT_TAU * exp(y * y / 2),),
    "erfinv": (lambda y, x: _ROOT_PI / 2 * exp(y * y),),
    "erfcinv": (lambda y, x: -_ROOT_PI / 2 * exp(y * y),),
    "j0": (lambda y, x: -sp.j1(x),),
    "j1": (lambda y, x: sp.j0(x) - _over(y, x, 0.5),),
    "y0": (lambda y, x: -sp.y1(x),),
    "y1": (lambda y, x: sp.y0(x) - y / x,),
    "i0": (lambda y, x: sp.i1(x),),
    "i1": (lambda y, x: sp.i0(x) - _over(y, x, 0.5),),
    "i0e": (lambda y, x: sp.i1e(x) - sign(x) * y,),
    "i1e": (lambda y, x: sp.i0e(x) - _over(y, x, 0.5) - sign(x) * y,),
    "k0": (lambda y, x: -sp.k1(x),),
    "k1": (lambda y, x: -sp.k0(x) - y / x,),
    "k0e": (lambda y, x: y - sp.k1e(x),),
    "k1e": (lambda y, x: y - sp.k0e(x) - y / x,),
}
