"""Applies an operation to each alternative of the unions among its operands, and joins the results.

Arithmetic on scalars needs no branch: each is computed, and can fail only under its flag.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fissile.ir.array.node import Node
from fissile.ir.errors import Lacking, Unsupported
from fissile.ir.types import BOOL, DType
from fissile.language.control.branching import choose
from fissile.language.joins.type_join import merged
from fissile.language.notation import METHODS
from fissile.language.numbers import arithmetic
from fissile.language.numbers.unions import (
    Alternative,
    Union,
    UnionScalar,
    fail_with,
    types_of,
    union,
)
from fissile.language.operands import convert
from fissile.language.optional import is_known
from fissile.language.trace import checks
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp, Traced, weak_scalar

#: What Python raises for an operand of the wrong type or value.
_MISFITS = (ArithmeticError, AttributeError, IndexError, TypeError, ValueError)
#: Each union in a list may double the branches.
_MOST_UNIONS = 6


def items_in(value: Any) -> Iterator[Any]:
    """`value`, or what its containers hold."""
    if type(value) in (tuple, list):
        return itertools.chain.from_iterable(map(items_in, value))
    if type(value) is slice:
        return items_in((value.start, value.stop, value.step))
    return items_in(tuple(value.values())) if type(value) is dict else iter((value,))


def replaced(value: Any, old: Any, new: Any) -> Any:
    if not any(item is old for item in items_in(value)):
        return value
    if type(value) in (tuple, list):
        return type(value)([replaced(item, old, new) for item in value])
    if type(value) is slice:
        return slice(*replaced((value.start, value.stop, value.step), old, new))
    if type(value) is dict:
        return {key: replaced(item, old, new) for key, item in value.items()}
    return new


def first_union(values: Any) -> Any:
    """A union among `values` on whose alternative an operation may depend, or None."""
    for value in values:
        if isinstance(value, Traced) and value.is_union:
            return value
        if type(value) in (tuple, list, slice):
            # As an item of an array, a Python number is the NumPy scalar of its default type.
            unions = {id(x): x for x in items_in(value) if isinstance(x, Traced) and x.is_union}
            telling = [x for x in unions.values() if x.ndim or len(_dtypes(x)) > 1]
            if len(telling) > _MOST_UNIONS:
                message = f"over {_MOST_UNIONS} of these items have types that depend on the path"
                raise mistake(Unsupported, f"{message}: convert each, as with float(x)")
            if telling:
                return telling[0]
    return None


def _dtypes(value: Traced) -> set[DType]:
    return {each.dtype for each in types_of(value._unwrapped())}


def _possible(value: Union) -> list[Alternative]:
    """The alternatives that the open branches allow. Unions often have the same flags."""
    left = [x for x in value.alternatives if not is_known(checks.negated(x.flag))]
    return [x for x in left if is_known(x.flag)] or left or [value.alternatives[0]]


def for_each_alternative(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """`function` on these arguments, with a run-time branch for each alternative."""
    given = first_union((*args, *options.values()))
    if given is None:
        return function(*args, **options)
    value = given._unwrapped()
    if any(getattr(item, "ndim", 0) for item in items_in((args, options))):
        value = value.usual()

    def call(alternative: Any) -> Any:
        rest, named = replaced((args, options), given, alternative)
        return for_each_alternative(function, *rest, **named)

    if not isinstance(value, Union):
        return call(value)
    alternatives, errors = _possible(value), []
    while alternatives:
        try:
            return _branch(alternatives, call)
        except _Misfit as misfit:
            errors.append(misfit.error)
            alternatives = [each for each in alternatives if each is not misfit.alternative]
            if alternatives:
                with checks.only_where(misfit.alternative.flag):
                    fail_with(misfit.error)
    raise errors[0]


def for_each_type(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """As `for_each_alternative`, for a function of NumPy's. It needs no branch for some unions."""
    args, options = _merged_if_alike(args, options)
    return for_each_alternative(function, *args, **options)


def _merged_if_alike(args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, Any]:
    """The arguments of a function of NumPy's, with their unions merged where it cannot tell.

    That is so of `0` or a `float32` beside arrays of `float32`, and of a `float` or a `float64`.
    """
    given = first_union((*args, *options.values()))
    if not isinstance(given, UnionScalar) or (slot := given.slot) is None or given.weak:
        return args, options
    others = [
        x for x in items_in((args, options)) if isinstance(x, Traced | np.ndarray | np.generic)
    ]
    dtypes = {x.dtype for x in others if x is not given and not getattr(x, "weak", False)} - {BOOL}
    if (dtypes or {each.dtype for each in types_of(given)}) != {slot.dtype}:
        return args, options
    return _merged_if_alike(*replaced((args, options), given, Exp(convert(given, slot.dtype))))


class _Misfit(BaseException):
    """The operation does not take one alternative. It fails only if the program gets there."""

    def __init__(self, alternative: Alternative, error: Exception) -> None:
        self.alternative, self.error = alternative, error


def _branch(alternatives: Sequence[Alternative], call: Callable[[Any], Any]) -> Any:
    def first() -> Any:
        try:
            return call(alternatives[0].value)
        except _MISFITS as error:
            raise _Misfit(alternatives[0], error) from None

    if len(alternatives) == 1:
        return first()
    try:
        result = choose(
            weak_scalar(alternatives[0].flag), first, lambda: _branch(alternatives[1:], call)
        )
    except TypeError as error:
        types = " or ".join([repr(each.value) for each in alternatives])
        message = f"the result of this depends on whether a value is {types}"
        raise mistake(Lacking, f"{message}: give it one type on all paths") from error
    return _marked_rare(result, alternatives)


def _marked_rare(result: Any, alternatives: Sequence[Alternative]) -> Any:
    """`result`, in which what holds just where a rare one of `alternatives` does is rare."""
    rare = {each.flag for each in alternatives if each.is_rare}
    if not rare or not isinstance(result, Union):
        return result
    return union([x._replace(is_rare=x.is_rare or x.flag in rare) for x in result.alternatives])


def computed_for_each(function: Callable[..., Any], *operands: Any) -> Any:
    """As `for_each_alternative`, for a `function` that is only arithmetic and `checks`."""
    given = next((x for x in operands if isinstance(x, Traced) and x.is_union), None)
    if given is None:
        return function(*operands)
    if not all(not x.ndim if isinstance(x, Traced) else np.isscalar(x) for x in operands):
        return for_each_alternative(function, *operands)
    alternatives: list[Alternative] = []
    results, errors = [], []
    for each in given._unwrapped().alternatives:
        with checks.only_where(each.flag):
            try:
                rest = [_under(each.flag, each.value if x is given else x) for x in operands]
                results.append(computed_for_each(function, *rest))
                alternatives.append(each)
            except _MISFITS as error:
                errors.append((each.flag, error))
    if not alternatives:
        raise errors[0][1]
    for flag, misfit in errors:
        with checks.only_where(flag):
            fail_with(misfit)
    return merged(alternatives, results)


def _under(flag: Node, value: Any) -> Any:
    """`value` where `flag` holds, which may be a flag of its own too."""
    alternatives = value.alternatives if isinstance(value, Union) else ()
    return next((each.value for each in alternatives if each.flag is flag), value)


def python_operator(name: str, *operands: Any) -> Any:
    """The operator that `operator` calls `name`, on Python's numbers and on unions."""
    operands = tuple([x._unwrapped() if isinstance(x, Traced) else x for x in operands])
    if len(operands) == 3:
        return for_each_alternative(METHODS["modular_power"], *operands)
    if not any(isinstance(x, Union) for x in operands):
        return arithmetic.operate(name, *operands)
    function = arithmetic.python_function(name)
    if name == "invert":  # not through `Exp`, which takes fissile's own `~` of a bool for `not`
        function = lambda x: arithmetic.operate(name, x) if getattr(x, "weak", False) else ~x
    return (computed_for_each)(function, *operands)


def indexed_by_union(function: Callable[..., Any], array: Any, key: Any, *value: Any) -> Any:
    """`function`, which reads or assigns `array[key]`. Integers of any type are the same index."""
    rest = [x for x in value if not (isinstance(x, Exp) and x.is_union)]  # these convert themselves
    indices = [x for x in items_in(key) if isinstance(x, Traced) and x.is_union]
    is_plain = all(not x.ndim and {d.kind for d in _dtypes(x)} <= {"i", "u"} for x in indices)
    if not is_plain or first_union(rest) is not None:
        return for_each_alternative(function, array, key, *value)
    return function(array, key, *value)


for _function in (
    computed_for_each,
    for_each_alternative,
    for_each_type,
    indexed_by_union,
    python_operator,
):
    METHODS[_function.__name__] = _function
