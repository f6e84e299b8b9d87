"""The module `cmath` on run-time values: NumPy's functions of `complex128`, with Python's errors.

Python raises where C99's Annex G signals: a `ValueError` for a NaN that the operand did not bring,
or at a pole, and an `OverflowError` for any other infinity from a finite operand.
"""

import cmath
import functools
import math
from collections.abc import Callable
from typing import Any

from fissile.ir.errors import Lacking
from fissile.ir.types import C128
from fissile.language.notation import METHODS
from fissile.language.numbers.conversions import to_complex
from fissile.language.numbers.floats import fail_as
from fissile.language.numbers.math_functions import ON_FLOATS
from fissile.language.operands import convert, node_of, operand
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp

_NAN = complex(math.nan, math.nan)
_WITH_POLES = ("log", "log10", "atan", "atanh")
_OTHERS = "exp sqrt sin cos tan sinh cosh tanh asin acos asinh acosh"


def _complex(value: Any) -> Exp:
    return Exp(convert(operand(to_complex(value)), C128))


def _weak(value: Any) -> Exp:
    return Exp(node_of(value), weak=True)


def _unary(name: str, value: Any, /) -> Exp:
    z, is_nan = _complex(value), METHODS["isnan"]
    result = METHODS[name](z)
    if name in ("tan", "tanh", "acosh"):  # beside a NaN, C17 keeps a part that C99 does not
        zero, other = (z.imag, z.real) if name == "tan" else (z.real, z.imag)
        if math.isnan(cmath.tanh(complex(0, math.nan)).real):
            result = METHODS["where"]((zero == 0) & is_nan(other), _NAN, result)
    fail_as(node_of(is_nan(result) & ~is_nan(z)), cmath.log, 0)
    is_unbounded = node_of(METHODS["isinf"](result) & METHODS["isfinite"](z))
    fail_as(is_unbounded, *((cmath.log, 0) if name in _WITH_POLES else (cmath.exp, 1000)))
    return _weak(result)


def _log(value: Any, /, *base: Any) -> Any:
    if base:
        raise mistake(Lacking, "cmath.log has no kernel with a base: divide by its logarithm")
    return _unary("log", value)


def _test(name: str, value: Any, /) -> Exp:
    return _weak(METHODS[name](_complex(value)))


def _phase(value: Any, /) -> Any:
    z = _complex(value)
    return ON_FLOATS["atan2"](z.imag, z.real)


def _polar(value: Any, /) -> tuple[Any, Any]:
    z = _complex(value)
    size = METHODS["absolute"](z)
    fail_as(node_of(METHODS["isinf"](size) & METHODS["isfinite"](z)), math.exp, 1000)
    return _weak(size), _phase(value)


#: By name.
ON_COMPLEX: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_unary, name) for name in (*_WITH_POLES, *_OTHERS.split())},
    **{name: functools.partial(_test, name) for name in ("isnan", "isinf", "isfinite")},
    "log": _log,
    "phase": _phase,
    "polar": _polar,
}
