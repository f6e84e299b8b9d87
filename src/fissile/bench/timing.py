"""Timing whole calls, as a user sees them."""

from collections.abc import Callable
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

_FEWEST_CALLS = 3
# A call this many times longer than the budget is not worth repeating.
_PATIENCE = 3


def time_once(call: Callable[[], T]) -> tuple[T, float]:
    """The result of `call` and the seconds that it took."""
    start = perf_counter()
    result = call()
    return result, perf_counter() - start


def time_repeatedly(call: Callable[[], object], seconds: float) -> list[float]:
    """The time of each call made in about `seconds`. Each result dies before the next call."""
    times = [time_once(call)[1]]
    spent = times[0]
    while spent < seconds or (len(times) < _FEWEST_CALLS and spent < _PATIENCE * seconds):
        times.append(time_once(call)[1])
        spent += times[-1]
    return times
