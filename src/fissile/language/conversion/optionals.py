"""Values that are None on some paths, in places where None has a meaning of its own.

x[:end]    ->  x[:] if end is None else x[:end]
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language import optional
from fissile.language.control.branching import choose, test
from fissile.language.operands import node_of
from fissile.language.pytrees import Choice
from fissile.language.trace import checks
from fissile.language.union_dispatch import items_in, replaced
from fissile.language.values import Acc

#: These take None for any argument.
_TAKING_NONE: list[Any] = [np.ndim, np.size, np.shape, np.isscalar, np.array_equal, np.clip]


def is_optional(value: Any) -> bool:
    return (
        isinstance(value, Choice) and type(optional.is_none(value, value._parts()[0])) is not bool
    )


def each_way(value: Choice, function: Callable[[Any], Any]) -> Any:
    absent, _, payload = value._parts()
    return choose(
        test(optional.is_none(value, absent)), lambda: function(absent), lambda: function(payload)
    )


def first_in(values: Any) -> Any:
    """One that may be None in `values`, or in their containers and slices."""
    return next((x for x in items_in(values) if is_optional(x) and x._parts()[0] is None), None)


def split(value: Choice, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """`function` on these arguments, in a branch for None and one for the payload of `value`."""

    def call(each: Any) -> Any:
        given, named = replaced((args, options), value, each)
        return function(*given, **named)

    return each_way(value, call)


def first_option(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """One that may be None among those arguments of NumPy's `function` that have defaults."""
    if any(function is each for each in _TAKING_NONE):
        return first_in((args, options))
    if function is np.where:
        return first_in(options)
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return first_in(options)
    given = [x for x, each in zip(args, parameters) if each.default is not each.empty]
    return first_in((given, options))


def require_items(operands: tuple[Any, ...]) -> None:
    """NumPy applies an operator to None for each item, and so takes it beside an empty array."""
    message = "an empty array cannot have None as its other operand: test that with `is None`"
    for value in operands if any(x is None for x in operands) else ():
        if isinstance(value, Acc) and value.ndim:
            checks.require(node_of(value.size > 0), Unsupported, message)


def require_present(args: tuple[Any, ...], what: str) -> None:
    """Where Python may accept None, as NumPy does for NaN, but no branch can join the results."""
    message = f"{what} that is None on some paths cannot be used here: test it with `is None`"
    for value in filter(is_optional, items_in(args)):
        if value._parts()[0] is None:
            checks.require(node_of(value._parts()[1]), Unsupported, message)


def as_present(values: Any, what: str) -> Any:
    """`values` with the payloads of their optionals, which `require_present` has checked."""
    while (value := first_in(values)) is not None:
        require_present((value,), what)
        values = replaced(values, value, value._parts()[2])
    return values
