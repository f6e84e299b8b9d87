"""Compares tuples and lists of run-time values as Python does: by the first items that differ."""

from collections.abc import Callable
from typing import Any

from fissile.language.control.branching import choose, test


def are_alike(left: Any, right: Any) -> bool:
    both_tuples = isinstance(left, tuple) and isinstance(right, tuple)
    return both_tuples or type(left) is type(right) is list


def same(left: Any, right: Any) -> Any:
    if left is right:  # as in Python's containers, where a NaN equals itself
        return True
    if not are_alike(left, right):
        return left == right
    found: Any = len(left) == len(right)
    for pair in zip(left, right) if found else ():
        found = found & test(same(*pair))
    return test(found)


def in_order(compare: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """`compare(left, right)`, where that is `<`, `<=`, `>` or `>=`."""
    if not (are_alike(left, right) and left and right):
        return compare(left, right)
    return choose(
        test(same(left[0], right[0])),
        lambda: in_order(compare, left[1:], right[1:]),
        lambda: test(in_order(compare, left[0], right[0])),
    )
