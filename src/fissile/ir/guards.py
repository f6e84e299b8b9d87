"""Guards: what must hold of Python's objects for a traced program to serve a call.

A guard fetches a value and tests it. For `x * config["k"]`, with an array there, they are

    config       the KEY "config" of a module's namespace     has the TYPE dict
    config['k']  the KEY "k" of that                          is an ARRAY of float32 and rank 1

This file gives their meaning, and `matcher` and the CPU's native entry do the same faster.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from types import CodeType
from typing import Any

import numpy as np

#: What is fetched from a missing key, item or attribute, or from an empty cell.
ABSENT: Any = object()


class Fetch(IntEnum):
    SELF = 0
    #: The call's argument in the position `key`. Those given by keyword follow the others.
    ARGUMENT = 1
    #: Of a dict; of a list or a tuple, from 0; of any object; of a closure's cell.
    KEY = 2
    INDEX = 3
    ATTRIBUTE = 4
    CELL = 5


class Test(IntEnum):
    """How a value is compared with what is expected, which is:"""

    #: The object itself, or its exact type.
    IS = 0
    TYPE = 1
    #: The dtype and the rank of a plain NumPy array.
    ARRAY = 2
    #: An earlier guard, which has fetched the same object.
    SAME = 3
    #: The length of a list or a tuple, or its very items; the very keys of a dict, in order.
    LENGTH = 4
    ITEMS = 5
    KEYS = 6
    #: Nothing: `otherwise` decides.
    NONE = 7


class Guard:
    """`holder` is the object to fetch from, or an earlier guard, which stands for its value."""

    __slots__ = ("expected", "fetch", "holder", "key", "name", "otherwise", "test")

    def __init__(
        self,
        holder: Any,
        fetch: Fetch,
        key: Any,
        test: Test,
        expected: Any = None,
        otherwise: Callable[[Any], bool] | None = None,
        name: str = "",
    ) -> None:
        self.holder, self.fetch, self.key = holder, fetch, key
        self.test, self.expected = test, expected
        #: A slower test, for a value that fails the first and may do all the same.
        self.otherwise = otherwise
        #: As the user would write it.
        self.name = name

    def value(self) -> Any:
        """What is there now."""
        holder = self.holder
        return fetched(holder.value() if type(holder) is Guard else holder, self.fetch, self.key)

    def accepts(self, value: Any) -> bool:
        if _TESTS[self.test](value, self.expected):
            return True
        return self.otherwise is not None and self.otherwise(value)


def fetched(holder: Any, fetch: Fetch, key: Any) -> Any:
    try:
        return _FETCHES[fetch](holder, key)
    except Exception:
        return ABSENT


def failing(guards: Iterable[Guard]) -> Iterator[tuple[Guard, Any]]:
    """Those that do not hold, each with its value, but for those that fetch from such a one."""
    values: dict[Guard, Any] = {}
    for guard in guards:
        holder = guard.holder
        if type(holder) is Guard:
            if holder not in values:
                continue
            holder = values[holder]
        value = fetched(holder, guard.fetch, guard.key)
        if guard.accepts(value):
            values[guard] = value
        else:
            yield guard, value


def matcher(guards: Sequence[Guard], wanted: Sequence[Guard]) -> Callable[[Sequence[Any]], Any]:
    """A function of a call's arguments: the values of `wanted` if all `guards` hold, else None."""
    names = {guard: f"v{number}" for number, guard in enumerate(guards)}
    known: dict[str, Any] = {"ABSENT": ABSENT, "fetched": fetched, "get": dict.get}
    lines = ["def match(args):"]
    for guard, name in names.items():
        holder = names[guard.holder] if type(guard.holder) is Guard else f"{name}_holder"
        known |= {f"{name}_{part}": getattr(guard, part) for part in _PARTS}
        fetch = _QUICK_FETCHES.get(guard.fetch, "fetched({1}, {0}_fetch, {0}_key)")
        test = _QUICK_TESTS.get(guard.test, "False")
        lines.append(f"{name} = {fetch.format(name, holder)}")
        lines.append(f"if not ({test.format(name)} or {name}_accepts({name})): return None")
    lines.append(f"return [{', '.join(names[guard] for guard in wanted)}]")
    exec(_compiled("\n    ".join(lines)), known)
    match: Callable[[Sequence[Any]], Any] = known["match"]
    return match


@functools.lru_cache(64)
def _compiled(text: str) -> CodeType:
    return compile(text, "<fissile guards>", "exec")


def same_items(items: Any, expected: tuple[Any, ...]) -> bool:
    return len(items) == len(expected) and all(map(operator.is_, items, expected))


_FETCHES: dict[Fetch, Callable[[Any, Any], Any]] = {
    Fetch.SELF: lambda holder, _: holder,
    Fetch.KEY: lambda holder, key: dict.get(holder, key, ABSENT),
    Fetch.INDEX: operator.getitem,
    Fetch.ATTRIBUTE: getattr,
    Fetch.CELL: lambda cell, _: cell.cell_contents,
}
_TESTS: dict[Test, Callable[[Any, Any], bool]] = {
    Test.IS: operator.is_,
    Test.TYPE: lambda value, cls: type(value) is cls,
    Test.ARRAY: lambda value, kind: type(value) is np.ndarray and (value.dtype, value.ndim) == kind,
    Test.SAME: lambda value, other: value is other.value(),
    Test.LENGTH: lambda value, length: len(value) == length,
    Test.ITEMS: same_items,
    Test.KEYS: same_items,
    Test.NONE: lambda *_: False,
}
_PARTS = ("holder", "fetch", "key", "expected", "accepts")
_QUICK_FETCHES = {
    Fetch.SELF: "{1}",
    Fetch.ARGUMENT: "args[{0}_key]",
    Fetch.KEY: "get({1}, {0}_key, ABSENT)",
}
#: Each is enough for its test to pass.
_QUICK_TESTS = {
    Test.IS: "{0} is {0}_expected",
    Test.TYPE: "type({0}) is {0}_expected",
    Test.LENGTH: "len({0}) == {0}_expected",
    Test.KEYS: "not {0} and not {0}_expected",
}
