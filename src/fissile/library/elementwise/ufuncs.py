"""Elementwise functions, one row each, typed by NumPy's own promotion."""

import contextlib
import itertools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.array import Const, build
from fissile.ir.array.node import Node
from fissile.ir.errors import Lacking
from fissile.ir.types import BOOL, I64, U64, DType
from fissile.language.interop.data import element_type
from fissile.language.notation import METHODS, method, typed_method
from fissile.language.numbers.integers import integer
from fissile.language.numbers.unions import Union, UnionArray, types_of
from fissile.language.operands import (
    PYTHON_TYPES,
    WEAK_TYPES,
    Operand,
    Type,
    convert,
    node_of,
    promotable,
    rank_of,
    type_of,
)
from fissile.language.recording import Recorded, recorded
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.union_dispatch import computed_for_each, for_each_alternative, items_in
from fissile.language.values import Acc, Exp, Traced, wrap
from fissile.library.arrays import UFuncTypeError
from fissile.library.elementwise import formulas
from fissile.library.elementwise.formulas import Formula, comparison, identity, primitive
from fissile.library.indexing import assignment
from fissile.library.orders import checked_order, laid_out

#: Every function, by the name of NumPy's ufunc.
UFUNCS: dict[str, "Ufunc"] = {}


class _Loop(NamedTuple):
    """How a function is computed for operands of certain types."""

    dtypes: tuple[DType, ...]
    formula: Formula
    #: Whether the result is weak.
    weak: bool


class Ufunc:
    """An elementwise function, on arrays and scalars, with broadcasting.

    Its `formula` is by default the primitive of the same name. `by_kind` gives another for some
    `dtype.kind` letters. Its `style` says what becomes of operands. `arithmetic` counts booleans
    as integers when all operands are weak, as Python does, and `plain` does not. `logical` takes
    truth values. `comparison` is exact for any two integers.
    """

    def __init__(
        self,
        name: str,
        formula: Formula | None = None,
        style: Literal["arithmetic", "plain", "logical", "comparison"] = "arithmetic",
        typed_as: np.ufunc | None = None,
        **by_kind: Formula,
    ) -> None:
        self.__name__ = name
        self.__doc__ = f"`{name}` of each element, with NumPy's promotion and broadcasting."
        self._formula = formula or primitive(name)
        self._by_kind = {kind: other for kinds, other in by_kind.items() for kind in kinds}
        self._style = style
        self._numpy: np.ufunc = typed_as or getattr(np, name)
        self._loops: dict[tuple[Any, ...], _Loop] = {}
        UFUNCS[name] = self

    def __repr__(self) -> str:
        return f"<fissile function {self.__name__}>"

    reduce = typed_method("ufunc.reduce")
    accumulate = typed_method("ufunc.accumulate")
    reduceat = typed_method("ufunc.reduceat")
    outer = typed_method("ufunc.outer")
    at = method("ufunc.at")

    def __call__(self, *args: Any, **options: Any) -> Any:
        if options or len(args) == self._numpy.nin + 1:
            if any(isinstance(x, UnionArray) for x in items_in((args, options))):
                return for_each_alternative(self, *args, **options)
            return self._with_options(args, **options)
        if Recorded in map(type, args) and (made := recorded(self, args)) is not None:
            return made
        operands: list[Operand] = []
        key: tuple[Any, ...] = ()
        for arg in args:
            x = arg if isinstance(arg, Traced) and current.scopes else promotable(arg)
            if isinstance(x, Traced) and x.is_union:
                return self._on_unions([promotable(each) for each in args])
            operands.append(x)
            key += (x.dtype, x.weak) if isinstance(x, Traced) else (WEAK_TYPES[type(x)], True)
        dtypes, formula, weak = self._loops.get(key) or self._resolve(key)
        if self._style == "comparison" and True in key[1::2]:
            node = self._compare(operands, dtypes)
        else:
            if weak and self.__name__ == "power" and _is_negative(operands[1]):
                dtypes = (np.promote_types(dtypes[0], float),) * 2  # Python's 2 ** -1 is 0.5
            node = formula(*map(convert, operands, dtypes))
        if node.rank:
            return (
                laid_out(Acc(node), "K", *operands, is_iterated=True)
                if node.rank > 1
                else Acc(node)
            )
        return wrap(node) if any(isinstance(x, Acc) for x in operands) else Exp(node, weak)

    def _on_unions(self, operands: list[Operand]) -> Any:
        """Arrays need no branch if each alternative of a scalar is converted to the same type."""
        operands = [x._unwrapped() if isinstance(x, Traced) else x for x in operands]
        if any(map(rank_of, operands)) and not any(isinstance(x, UnionArray) for x in operands):
            cases = itertools.product(*map(types_of, operands))
            with contextlib.suppress(TypeError):
                loops = {self._loop_for(case).dtypes for case in cases}
                is_exact = self._style != "comparison" or all(x[0].kind in "fc" for x in loops)
                if len(loops) == 1 and is_exact:
                    pairs = zip(operands, loops.pop(), strict=True)
                    return self(
                        *[Exp(convert(x, d)) if isinstance(x, Union) else x for x, d in pairs]
                    )
        return computed_for_each(self, *operands)

    def _loop_for(self, types: Iterable[Type]) -> _Loop:
        key = tuple(itertools.chain.from_iterable(types))
        return self._loops.get(key) or self._resolve(key)

    def _with_options(
        self,
        args: tuple[Any, ...],
        out: Any = None,
        where: Any = True,
        dtype: DTypeLike | None = None,
        casting: Any = "same_kind",
        order: str | None = None,
        subok: bool = True,
        **others: Any,
    ) -> Any:
        name, count = self.__name__, self._numpy.nin
        if others:
            raise mistake(Lacking, f"{name} does not take {', '.join(others)}: leave it out")
        if len(args) == count + 1 and out is None:
            args, out = args[:count], args[count]
        if where is not True and name == "power" and len(args) == count:
            exponent = promotable(args[1])
            if type_of(exponent).dtype.kind == "i" and not type_of(exponent).weak:
                args = args[0], METHODS["where"](where, exponent, 0)  # the rest may be negative
        if dtype is not None:
            args = self._converted(args, element_type(dtype), casting)
        elif casting != "same_kind" and casting != "unsafe":
            self._converted(args, None, casting)
        if out is not None and not (isinstance(out, tuple) and out[0] is None):
            return assignment.into(out, self, args, where, casting)
        result = self(*args)
        if where is not True:  # NumPy leaves the other items open
            result = METHODS["where"](where, result, result)
        return laid_out(result, checked_order(order, "K"), *args, is_iterated=True)

    def _converted(
        self, args: tuple[Any, ...], result: DType | None, casting: Any
    ) -> tuple[Any, ...]:
        """`args` in the types from which NumPy computes a result of the type `result`."""
        operands = [promotable(arg) for arg in args]
        types = map(type_of, operands)
        given = [PYTHON_TYPES[d] if weak and d != BOOL else d for d, weak in types]
        try:
            signature = (*[None] * len(args), result)
            loop = self._numpy.resolve_dtypes((*given, None), signature=signature, casting=casting)
        except TypeError as error:
            raise mistake(_public_class(error), str(error)) from None
        if self._style == "comparison":  # it converts them itself, and exactly
            return args
        pairs = zip(operands, loop, strict=False)
        return tuple([wrap(convert(x, element_type(dtype))) for x, dtype in pairs])

    def _resolve(self, key: tuple[Any, ...]) -> _Loop:
        """`key` holds each operand's dtype, followed by whether it is weak."""
        name, count = self.__name__, self._numpy.nin
        dtypes, flags = key[::2], key[1::2]
        if len(dtypes) != count:
            raise mistake(TypeError, f"{name} got {len(dtypes)} operands, but takes {count}")
        weak = all(flags)
        given: list[Any] = list(dtypes)
        if not weak:
            pairs = zip(dtypes, flags, strict=True)
            given = [PYTHON_TYPES[d] if is_weak and d != BOOL else d for d, is_weak in pairs]
        elif self._style == "arithmetic":
            given = [I64 if dtype == BOOL else dtype for dtype in dtypes]
        if self._style == "logical":
            given = [BOOL] * count
        try:
            loop = self._numpy.resolve_dtypes((*given, None))[:count]
        except TypeError as error:
            advice = "use ~, ^, & and | on booleans, or " if BOOL in dtypes else ""
            message = f"{name} is not defined for {' and '.join(map(str, dtypes))}"
            raise mistake(_public_class(error), f"{message}: {advice}convert with astype") from None
        formula = self._by_kind.get(loop[0].kind, self._formula)
        found = self._loops[key] = _Loop(tuple(map(element_type, loop)), formula, weak)
        return found

    def _compare(self, operands: list[Operand], dtypes: tuple[DType, ...]) -> Node:
        """A weak integer that is merely compared need not fit the other operand's type."""
        bounds = [_known(x) in (math.inf, -math.inf) for x in operands]
        other = operands[bounds[0]]
        if any(bounds) and not rank_of(other) and type_of(other).dtype.kind in "iu":
            # So a search of integers from infinity is known to take its first item.
            return build.const(self._numpy(*[_known(x) or 0 for x in operands]), BOOL)
        if dtypes[0].kind in "iu":
            limits = np.iinfo(dtypes[0])
            for side, x in enumerate(operands):
                known, other = _known(x), operands[1 - side]
                if isinstance(known, int) and not limits.min <= known <= limits.max:
                    pair = [known, _known(other) or 0][:: -1 if side else 1]
                    result = build.const(self._numpy(*np.array(pair, object)), BOOL)
                    is_traced = isinstance(other, Traced)
                    return formulas.full_like(node_of(other), result) if is_traced else result
                if known is None and isinstance(x, Exp) and x.weak and x.dtype == I64:
                    wide = dtypes[0] if dtypes[0] == U64 else I64
                    own = U64 if integer(x).span.least >= 0 and wide == U64 else I64
                    dtypes = (wide, own) if side else (own, wide)
        return self._formula(*map(convert, operands, dtypes))


def _public_class(error: TypeError) -> type[Exception]:
    return UFuncTypeError if isinstance(error, UFuncTypeError) else TypeError


def _known(x: Operand) -> Any:
    """The Python number that a weak operand holds, or None."""
    if not isinstance(x, Traced):
        return x
    return x.node.value if x.weak and isinstance(x.node, Const) else None


def _is_negative(x: Operand) -> bool:
    known = _known(x)
    return isinstance(known, int) and known < 0


_and, _or = primitive("bitwise_and"), primitive("bitwise_or")
_maximum, _minimum = primitive("maximum"), primitive("minimum")

add = Ufunc("add", b=_or)
subtract = Ufunc("subtract")
multiply = Ufunc("multiply", b=_and)
divide = true_divide = Ufunc("divide")
floor_divide = Ufunc("floor_divide")
remainder = mod = Ufunc("remainder")
fmod = Ufunc("fmod")
power = pow = Ufunc("power", formulas.power)
negative = Ufunc("negative")
positive = Ufunc("positive", identity)
absolute = abs = Ufunc("absolute", bu=identity)
fabs = Ufunc("fabs", primitive("absolute"))
sign = Ufunc("sign", formulas.sign)
square = Ufunc("square", formulas.square)
reciprocal = Ufunc("reciprocal", formulas.reciprocal)
conjugate = conj = Ufunc("conjugate", formulas.conjugate)
maximum = Ufunc("maximum", style="plain", b=_or)
minimum = Ufunc("minimum", style="plain", b=_and)
fmax = Ufunc("fmax", _maximum, "plain", b=_or, fc=formulas.ignoring_nan("maximum"))
fmin = Ufunc("fmin", _minimum, "plain", b=_and, fc=formulas.ignoring_nan("minimum"))

bitwise_and = Ufunc("bitwise_and", style="plain")
bitwise_or = Ufunc("bitwise_or", style="plain")
bitwise_xor = Ufunc("bitwise_xor", style="plain")
invert = bitwise_invert = bitwise_not = Ufunc("invert", style="plain")
left_shift = bitwise_left_shift = Ufunc("left_shift")
right_shift = bitwise_right_shift = Ufunc("right_shift")
logical_and = Ufunc("logical_and", _and, "logical")
logical_or = Ufunc("logical_or", _or, "logical")
logical_xor = Ufunc("logical_xor", primitive("bitwise_xor"), "logical")
logical_not = Ufunc("logical_not", primitive("invert"), "logical")

equal = Ufunc("equal", comparison("equal"), "comparison")
not_equal = Ufunc("not_equal", comparison("not_equal"), "comparison")
less = Ufunc("less", comparison("less"), "comparison")
less_equal = Ufunc("less_equal", comparison("less_equal"), "comparison")
greater = Ufunc("greater", comparison("less", swapped=True), "comparison")
greater_equal = Ufunc("greater_equal", comparison("less_equal", swapped=True), "comparison")

isnan = Ufunc("isnan", formulas.isnan)
isinf = Ufunc("isinf", formulas.isinf)
isfinite = Ufunc("isfinite", formulas.isfinite)
signbit = Ufunc("signbit", formulas.signbit)
copysign = Ufunc("copysign")
nextafter = Ufunc("nextafter", formulas.nextafter)
floor = Ufunc("floor", biu=identity)
ceil = Ufunc("ceil", biu=identity)
trunc = Ufunc("trunc", biu=identity)
rint = Ufunc("rint", c=formulas.rint_parts)

sqrt = Ufunc("sqrt")
cbrt = Ufunc("cbrt")
hypot = Ufunc("hypot")
exp = Ufunc("exp")
exp2 = Ufunc("exp2")
expm1 = Ufunc("expm1")
log = Ufunc("log")
log2 = Ufunc("log2")
log10 = Ufunc("log10")
log1p = Ufunc("log1p")
logaddexp = Ufunc("logaddexp", formulas.log_of_sum("exp", 1.0))
logaddexp2 = Ufunc("logaddexp2", formulas.log_of_sum("exp2", 1 / math.log(2)))
sin = Ufunc("sin")
cos = Ufunc("cos")
tan = Ufunc("tan")
arcsin = asin = Ufunc("arcsin")
arccos = acos = Ufunc("arccos")
arctan = atan = Ufunc("arctan")
arctan2 = atan2 = Ufunc("arctan2")
sinh = Ufunc("sinh")
cosh = Ufunc("cosh")
tanh = Ufunc("tanh")
arcsinh = asinh = Ufunc("arcsinh")
arccosh = acosh = Ufunc("arccosh")
arctanh = atanh = Ufunc("arctanh")
deg2rad = Ufunc("deg2rad", formulas.scaled(math.pi / 180))
radians = Ufunc("radians", formulas.scaled(math.pi / 180))
rad2deg = Ufunc("rad2deg", formulas.scaled(180 / math.pi))
degrees = Ufunc("degrees", formulas.scaled(180 / math.pi))
erf = Ufunc("erf", typed_as=np.cbrt)
erfc = Ufunc("erfc", typed_as=np.cbrt)

if not TYPE_CHECKING:
    __all__ = [name for name, value in globals().items() if isinstance(value, Ufunc)]
