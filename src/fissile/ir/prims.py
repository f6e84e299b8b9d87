"""The scalar primitives: one row each, with its type rule, meaning and cost.

Operands of one primitive share one type, except where the row's `result` says otherwise: the
language inserts every cast. No primitive traps or is undefined for any operand, so any of them may
be computed early.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from fissile.ir.types import BOOL, F64, DType, complex_type, part_type


class Primitive(NamedTuple):
    #: The number of operands; 0 stands for two or more.
    arity: int
    #: The `dtype.kind` letters of the operand types that it takes.
    kinds: str
    #: `chosen`: the first operand is a boolean. `given`: the result type is an argument.
    result: Literal["same", "bool", "part", "complex", "chosen", "given"]
    #: The value, on NumPy arrays. A `given` primitive gets the result type as its last argument.
    meaning: Callable[..., Any]
    #: Rough time for one vector, in additions.
    cost: int = 1
    #: For each operand: `t` times the partial derivative, from `t`, the result and the operands.
    #: They are `transforms.scalars.Term`s, which have each primitive as a method.
    derivative: tuple[Callable[..., Any], ...] = ()


def _cast(x: Any, dtype: DType) -> Any:
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    wide = x.astype(F64)
    high, low = wide >= float(limits.max + 1), wide <= float(limits.min)
    inside = np.where(high | low | np.isnan(wide), 0, wide).astype(dtype)
    return np.where(high, dtype.type(limits.max), np.where(low, dtype.type(limits.min), inside))


def _power(x: Any, y: Any) -> Any:
    if x.dtype.kind != "i":
        return np.power(x, y)
    return np.power(x, np.maximum(y, 0))  # the language refuses negative integer exponents


def _fma_exactly(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    from fractions import Fraction  # it is slow to import

    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact) if exact else a * b + c
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _fma(a: Any, b: Any, c: Any) -> Any:
    if a.dtype == F64:
        return np.vectorize(_fma_exactly, otypes=[F64])(a, b, c)
    return (a.astype(F64) * b + c).astype(a.dtype)


def _complex(real: Any, imag: Any) -> Any:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), complex_type(real.dtype))
    result.real, result.imag = real, imag
    return result


def _broadcast(*extents: Any) -> Any:
    result = extents[0]
    for extent in extents[1:]:
        result = np.where(result == 1, extent, result)
    return result


def _from_math(function: Callable[[float], float]) -> Callable[[Any], Any]:
    return lambda x: np.vectorize(function, otypes=[F64])(x).astype(x.dtype)


def _quotient(x: Any, y: Any) -> Any:
    return (x - np.fmod(x, y)) // y


def _leading_zeros(x: Any) -> Any:
    bits = x.dtype.itemsize * 8
    return np.vectorize(lambda v: bits - int(v).bit_length(), otypes=[x.dtype])(x)


def _fits(op: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda x, y: np.equal(op(x.astype(object), y.astype(object)), op(x, y).astype(object))


_ANY, _NUMBER, _INEXACT = "biufc", "iufc", "fc"

PRIMITIVES: dict[str, Primitive] = {
    "add": Primitive(2, _NUMBER, "same", np.add),
    "subtract": Primitive(2, _NUMBER, "same", np.subtract),
    "multiply": Primitive(2, _NUMBER, "same", np.multiply),
    "divide": Primitive(2, _INEXACT, "same", np.divide, 8),
    "floor_divide": Primitive(2, "iuf", "same", np.floor_divide, 24),
    "remainder": Primitive(2, "iuf", "same", np.remainder, 24),
    "fmod": Primitive(2, "iuf", "same", np.fmod, 24),
    "power": Primitive(2, _NUMBER, "same", _power, 50),
    "negative": Primitive(1, _NUMBER, "same", np.negative),
    "absolute": Primitive(1, _NUMBER, "part", np.absolute),
    "minimum": Primitive(2, "iufc", "same", np.minimum),
    "maximum": Primitive(2, "iufc", "same", np.maximum),
    "bitwise_and": Primitive(2, "biu", "same", np.bitwise_and),
    "bitwise_or": Primitive(2, "biu", "same", np.bitwise_or),
    "bitwise_xor": Primitive(2, "biu", "same", np.bitwise_xor),
    "invert": Primitive(1, "biu", "same", np.invert),
    "left_shift": Primitive(2, "iu", "same", np.left_shift),
    "right_shift": Primitive(2, "iu", "same", np.right_shift),
    "equal": Primitive(2, _ANY, "bool", np.equal),
    "not_equal": Primitive(2, _ANY, "bool", np.not_equal),
    "less": Primitive(2, _ANY, "bool", np.less),
    "less_equal": Primitive(2, _ANY, "bool", np.less_equal),
    "select": Primitive(3, _ANY, "chosen", np.where),
    "cast": Primitive(1, _ANY, "given", _cast),
    "bitcast": Primitive(1, "iuf", "given", lambda x, dtype: x.view(dtype), 0),
    "sqrt": Primitive(1, _INEXACT, "same", np.sqrt, 10),
    "floor": Primitive(1, "f", "same", np.floor),
    "ceil": Primitive(1, "f", "same", np.ceil),
    "trunc": Primitive(1, "f", "same", np.trunc),
    "rint": Primitive(1, "f", "same", np.rint),
    "copysign": Primitive(2, "f", "same", np.copysign),
    "real": Primitive(1, "c", "part", np.real, 0),
    "imag": Primitive(1, "c", "part", np.imag, 0),
    "complex": Primitive(2, "f", "complex", _complex, 0),
    # Elementary functions. A pass writes them out in the primitives above and below.
    **{
        name: Primitive(1, _INEXACT, "same", getattr(np, name), cost)
        for cost, names in (
            (16, "exp exp2 expm1"),
            (24, "log log2 log10 log1p sin cos tanh"),
            (36, "tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh"),
        )
        for name in names.split()
    },
    "arctan2": Primitive(2, "f", "same", np.arctan2, 40),
    "hypot": Primitive(2, "f", "same", np.hypot, 24),
    "cbrt": Primitive(1, "f", "same", np.cbrt, 36),
    "erf": Primitive(1, "f", "same", _from_math(math.erf), 30),
    "erfc": Primitive(1, "f", "same", _from_math(math.erfc), 40),
    # Broadcasting between extents that are known only at run time.
    # `stretch(index, own, full)` is where an axis of extent `own` is read for `index < full`.
    "broadcast": Primitive(0, "i", "same", _broadcast, 0),
    "broadcastable": Primitive(2, "i", "bool", lambda a, b: (a == b) | (a == 1) | (b == 1), 0),
    "stretchable": Primitive(2, "i", "bool", lambda own, full: (own == full) | (own == 1), 0),
    "stretch": Primitive(3, "i", "same", lambda i, own, full: np.where(own == 1, 0, i), 0),
    # Whether the operation does not wrap. `passes.simplify.check_hoisting` proves or expands them.
    **{
        f"{name}_fits": Primitive(2, "i", "bool", _fits(getattr(np, name)), 3)
        for name in ("add", "subtract", "multiply")
    },
    # A condition on indices that holds everywhere but near a border: lowering splits loops on it.
    "likely": Primitive(1, "b", "same", lambda x: x, 0),
    # What machines offer. Only passes make these. `quotient` truncates, and gives 0 for `x / 0`.
    "fma": Primitive(3, "f", "same", _fma),
    "rough_rsqrt": Primitive(1, "f", "same", lambda x: 1 / np.sqrt(x), 3),  # to 14 bits
    "quotient": Primitive(2, "iu", "same", _quotient, 20),
    "leading_zeros": Primitive(1, "u", "same", _leading_zeros),
    # A cast from float to integer whose result is arbitrary when the value does not fit.
    "convert": Primitive(1, "f", "given", _cast),
}

#: The derivative of a function that is constant between its steps.
STEPWISE: tuple[Callable[..., Any], ...] = (lambda t, *_: t * 0,) * 2

_LN2, _LN10, _ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)


def _share(t: Any, r: Any, x: Any, y: Any) -> Any:
    """That of `x` in a minimum or a maximum. Operands that tie have half each."""
    return t * r.constant(0.5).where(y.equal(r), 1).where(x.equal(r), 0)


def _sign(x: Any) -> Any:
    return x.constant(1).copysign(x)


#: At kinks and at zero these follow JAX. What moves or picks values is in `transforms.scalars`.
#: Reciprocals are written alike, so that the slopes of `a / sqrt(b)` share one division.
_DERIVATIVES: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (lambda t, r, x, y: t, lambda t, r, x, y: t),
    "subtract": (lambda t, r, x, y: t, lambda t, r, x, y: -t),
    "multiply": (lambda t, r, x, y: t * y, lambda t, r, x, y: t * x),
    "divide": (lambda t, r, x, y: t * (1 / y), lambda t, r, x, y: -(t * (1 / y)) * r),
    "remainder": (lambda t, r, x, y: t, lambda t, r, x, y: -t * x.floor_divide(y)),
    "fmod": (lambda t, r, x, y: t, lambda t, r, x, y: -t * ((x - r) / y).rint()),
    "power": (
        lambda t, r, x, y: t * (y * x.raised((y - 1).where(y.not_equal(0) | x.not_equal(0), 1))),
        lambda t, r, x, y: t * (r * x.where(x.not_equal(0), 1).log()),
    ),
    "negative": (lambda t, r, x: -t,),
    "absolute": (lambda t, r, x: (-t).where(x.less(0), t),),
    "minimum": (_share, lambda t, r, x, y: _share(t, r, y, x)),
    "maximum": (_share, lambda t, r, x, y: _share(t, r, y, x)),
    "copysign": (lambda t, r, x, y: t * (_sign(x) * _sign(y)), lambda t, r, x, y: t.constant(0)),
    **dict.fromkeys(("floor_divide", "floor", "ceil", "trunc", "rint"), STEPWISE),
    "sqrt": (lambda t, r, x: t * (0.5 * (1 / r)),),
    "exp": (lambda t, r, x: t * r,),
    "exp2": (lambda t, r, x: t * (r * _LN2),),
    "expm1": (lambda t, r, x: t * (r + 1),),
    "log": (lambda t, r, x: t / x,),
    "log2": (lambda t, r, x: t / (x * _LN2),),
    "log10": (lambda t, r, x: t / (x * _LN10),),
    "log1p": (lambda t, r, x: t / (x + 1),),
    "sin": (lambda t, r, x: t * x.cos(),),
    "cos": (lambda t, r, x: t * -x.sin(),),
    "tan": (lambda t, r, x: t * (1 + r * r),),
    "sinh": (lambda t, r, x: t * x.cosh(),),
    "cosh": (lambda t, r, x: t * x.sinh(),),
    "tanh": (lambda t, r, x: t * ((1 - r) * (1 + r)),),
    "arcsin": (lambda t, r, x: t / ((1 - x) * (1 + x)).sqrt(),),
    "arccos": (lambda t, r, x: -t / ((1 - x) * (1 + x)).sqrt(),),
    "arctan": (lambda t, r, x: t / (1 + x * x),),
    "arcsinh": (lambda t, r, x: t / (1 + x * x).sqrt(),),
    "arccosh": (lambda t, r, x: t / ((x - 1).sqrt() * (x + 1).sqrt()),),
    "arctanh": (lambda t, r, x: t / ((1 - x) * (1 + x)),),
    "arctan2": (
        lambda t, r, y, x: t * (x / (x * x + y * y)),
        lambda t, r, y, x: t * (-y / (x * x + y * y)),
    ),
    "hypot": (
        lambda t, r, x, y: t * (x / r.where(r.not_equal(0), 1)),
        lambda t, r, x, y: t * (y / r.where(r.not_equal(0), 1)),
    ),
    "cbrt": (lambda t, r, x: t / (3 * r * r),),
    "erf": (lambda t, r, x: t * (_ERF_SLOPE * (-x * x).exp()),),
    "erfc": (lambda t, r, x: t * (-_ERF_SLOPE * (-x * x).exp()),),
    "fma": (lambda t, r, x, y, z: t * y, lambda t, r, x, y, z: t * x, lambda t, r, x, y, z: t),
}
PRIMITIVES |= {op: PRIMITIVES[op]._replace(derivative=rule) for op, rule in _DERIVATIVES.items()}


@functools.cache
def result_type(op: str, operands: tuple[DType, ...], given: DType | None) -> DType | None:
    """The type of `op` on `operands`, or None if it does not take them."""
    row = PRIMITIVES[op]
    if len(operands) != row.arity and (row.arity or len(operands) < 2):
        return None
    if row.result == "chosen":
        if operands[0] != BOOL:
            return None
        operands = operands[1:]
    dtype = operands[0]
    if dtype.kind not in row.kinds or any(other != dtype for other in operands[1:]):
        return None
    match row.result:
        case "bool":
            return BOOL
        case "part":
            return part_type(dtype)
        case "complex":
            return complex_type(dtype)
        case "given":
            return given
        case _:
            return dtype


def evaluate(op: str, dtype: DType, *operands: Any) -> Any:
    """`op` on NumPy arrays or scalars, with result type `dtype` and without warnings."""
    row = PRIMITIVES[op]
    arrays = [np.asarray(operand) for operand in operands]
    with np.errstate(all="ignore"):
        value = row.meaning(*arrays, dtype) if row.result == "given" else row.meaning(*arrays)
    return np.asarray(value, dtype)
