"""Compares tuples and lists of run-time values as Python does: by the first items that differ."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from fissile.language.control.branching import choose, test
from fissile.language.values import is_traced_scalar

#: Compares two items, by the name of the operator, such as "lt".
Comparison: TypeAlias = Callable[[str, Any, Any], Any]


def are_alike(left: Any, right: Any) -> bool:
    both_tuples = isinstance(left, tuple) and isinstance(right, tuple)
    return both_tuples or type(left) is type(right) is list


def same(compare: Comparison, left: Any, right: Any) -> Any:
    found: Any = len(left) == len(right)
    for pair in zip(left, right) if found else ():
        is_same = partial(_is_same, compare, *pair)
        # Only numbers may be compared where Python would have stopped.
        is_harmless = all(is_traced_scalar(x) or type(x) in (int, float) for x in pair)
        found = found & is_same() if is_harmless else choose(test(found), is_same, lambda: False)
    return test(found)


def _is_same(compare: Comparison, one: Any, other: Any) -> Any:
    return one is other or test(compare("eq", one, other))  # so a NaN equals itself


def in_order(compare: Comparison, name: str, left: Any, right: Any, start: int = 0) -> Any:
    """`left < right` and the like, where the items before `start` are equal."""
    if start == min(len(left), len(right)):
        return compare(name, len(left), len(right))
    return choose(
        _is_same(compare, left[start], right[start]),
        lambda: in_order(compare, name, left, right, start + 1),
        lambda: test(compare(name, left[start], right[start])),
    )
