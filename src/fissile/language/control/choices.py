"""Operations on an object that a branch or a loop has chosen: see `identities`."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fissile.ir.array.build import prim
from fissile.ir.errors import Unsupported
from fissile.language.control.branching import NO_VARIABLES, choose, if_, test
from fissile.language.interop.proxies import Chosen
from fissile.language.objects import kinds
from fissile.language.objects.copies import WRITES_THROUGH
from fissile.language.trace.speculation import Unreached, assumed
from fissile.language.trace.state import current
from fissile.language.values import weak_scalar


def for_each_candidate(operation: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """`operation(*args)`, in a branch for each object that the first `Chosen` of those may be."""
    at = next(at for at, each in enumerate(args) if isinstance(each, Chosen))
    chosen, known = args[at], current.copies.candidates
    numbers = [number for number, each in enumerate(known) if type(each) is chosen.cls]
    if not numbers:  # it is an item of a list that nothing has been put in yet
        raise Unreached
    apply = lambda number: operation(*args[:at], known[number], *args[at + 1 :], **options)
    return switch(chosen.number, numbers, apply)


def switch(number: Any, numbers: Sequence[int], case: Callable[[int], Any]) -> Any:
    """`case(number)`, in a branch for each of the ascending `numbers` that it may be."""
    if len(numbers) == 1:
        return case(numbers[0])
    half = len(numbers) // 2
    return choose(
        test(number < numbers[half]),
        lambda: switch(number, numbers[:half], case),
        lambda: switch(number, numbers[half:], case),
    )


def are_one(value: Any, double: Any) -> Any:
    one, other = [current.copies.members[id(each)].identity for each in (value, double)]
    return test(weak_scalar(prim("equal", one, other)))


def write_through(holder: Any, assign: Callable[[Any], None]) -> None:
    """`assign(holder)`, and the same for each of its doubles, where that is the same object."""
    copies = current.copies
    if not (copies and assumed(WRITES_THROUGH)) or any(holder is x for x in copies.followed):
        return assign(holder)
    doubles = copies.doubles(holder)
    with _following(holder, *doubles):
        assign(holder)
        _assign_each(holder, doubles, assign)


@contextlib.contextmanager
def changing_items(holder: Any, touched: Callable[[Any], Any]) -> Iterator[None]:
    """Surrounds a change to the container `holder`. What has changed is written through."""
    copies = current.copies
    if not (copies and assumed(WRITES_THROUGH) and (doubles := copies.doubles(holder))):
        touched(holder)
        yield
        return
    with _following(holder):
        fetch, before = kinds.parts(holder := touched(holder))
    yield
    now = kinds.parts(holder)[1]
    if list(now) != list(before):
        copies.changing(holder)
        return

    def assign(double: Any) -> None:
        for key, part in now.items():
            if part is not before[key]:
                kinds.put(touched(double), fetch, key, part)

    with _following(*doubles):
        _assign_each(holder, doubles, assign)


@contextlib.contextmanager
def _following(*values: Any) -> Iterator[None]:
    count = len(followed := current.copies.followed)
    followed += values
    try:
        yield
    finally:
        del followed[count:]


def _assign_each(holder: Any, doubles: list[Any], assign: Callable[[Any], None]) -> None:
    for double in doubles:
        if id(double) not in current.copies.stale:
            try:
                if_(are_one(holder, double), functools.partial(assign, double), None, NO_VARIABLES)
            except Unsupported:  # the old value and the new have no type in common
                current.copies.outdate(double)
