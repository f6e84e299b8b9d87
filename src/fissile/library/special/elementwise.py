"""What makes a formula on `float64` scalars into a function on arrays, as SciPy's ufuncs are."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.ir.errors import Lacking
from fissile.ir.types import F32, F64
from fissile.language.derivatives import with_derivative
from fissile.language.operands import promotable, type_of
from fissile.language.ops import producers
from fissile.language.trace.scope import mistake
from fissile.library.data_types import result_type
from fissile.library.elementwise.elements import astype
from fissile.library.indexing.assignment import into
from fissile.library.orders import laid_out
from fissile.library.special.fits import FITS


def polynomial(name: str, x: Any) -> Any:
    """The fit of that `name`, at an `x` in its interval."""
    low, high, coefficients = FITS[name]
    t = (x - (low + high) / 2) * (2 / (high - low))
    # The even and the odd terms make two chains, which a core runs side by side.
    square = t * t
    even, odd = (
        functools.reduce(lambda total, c: total * square + c, coefficients[k::2][::-1])
        for k in (0, 1)
    )
    return even + odd * t


def _applied(formula: Callable[..., Any], operands: list[Any]) -> Any:
    from fissile.library.special.slopes import SLOPES  # which are made of these functions

    if (slopes := SLOPES.get(formula.__name__)) is None:
        return formula(*operands)

    def vjp(y: Any, *rest: Any) -> tuple[Any, ...]:
        return tuple([rest[-1] * slope(y, *rest[:-1]) for slope in slopes])

    return with_derivative(formula.__name__, formula, operands, vjp=vjp)


def elementwise(formula: Callable[..., Any]) -> Callable[..., Any]:
    """`formula` on each element. A `float32` result is computed in `float64`, and rounded once."""
    count = formula.__code__.co_argcount

    @functools.wraps(formula)
    def call(*args: Any, out: Any = None) -> Any:
        if len(args) == count + 1 and out is None:
            args, out = args[:count], args[count]
        if len(args) != count:
            raise mistake(TypeError, f"{formula.__name__} takes {count} operands, not {len(args)}")
        if out is not None:
            return into(out, call, args)
        operands = [promotable(x) for x in args]
        if any(type_of(x).dtype.kind == "c" for x in operands):
            raise mistake(Lacking, f"{formula.__name__} takes real numbers: use SciPy's function")
        common = result_type(*operands)
        dtype = F32 if common.kind == "f" and np.can_cast(common, F32) else F64
        item = lambda *xs: astype(_applied(formula, [astype(x, F64) for x in xs]), dtype)
        return laid_out(producers.map(item, *operands), "K", *operands, is_iterated=True)

    parameters = inspect.signature(formula).parameters.values()
    out = inspect.Parameter("out", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None)
    given = [each.replace(kind=inspect.Parameter.POSITIONAL_ONLY) for each in parameters]
    call.__signature__ = inspect.Signature([*given, out])  # type: ignore[attr-defined]
    return call
