"""Guards: what must hold of Python's objects for a traced program to serve a call.

A guard fetches a value and tests it. For `x * config["k"]`, with an array there, they are

    x            the ARGUMENT 0                               is an ARRAY of float64 and rank 1
    config       the KEY "config" of a module's namespace     has the TYPE dict
    config['k']  the KEY "k" of that                          is an ARRAY of float32 and rank 1

This file gives their meaning, and the native dispatcher does the same faster.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from types import MemberDescriptorType
from typing import Any

import numpy as np

#: What is fetched from a missing key, item or attribute, or from an empty cell.
ABSENT: Any = object()
#: A column-major array of fewer bytes shares the traces of row-major ones. Transposing it takes
#: less time than the Python that gives a column-major result.
LARGE_BYTES = 1 << 19


class Fetch(IntEnum):
    SELF = 0
    #: The call's argument in the position `key`. Those given by keyword follow the others.
    ARGUMENT = 1
    #: Of a dict; of a sequence, from 0; of any object; of a closure's cell.
    KEY = 2
    INDEX = 3
    ATTRIBUTE = 4
    CELL = 5
    #: Of a context variable that has a default.
    CONTEXT = 6
    #: What the function `key` gives for any object, such as a view of it.
    CALL = 7
    #: An `ATTRIBUTE` that the object itself holds. What its class would give instead is `ABSENT`.
    OWN = 8


class Test(IntEnum):
    """How a value is compared with what is expected, which is:"""

    #: The object itself, or its exact type.
    IS = 0
    TYPE = 1
    #: The dtype and the rank of a plain NumPy array, and whether it `is_column_major`.
    ARRAY = 2
    #: An earlier guard, which has fetched the same object.
    SAME = 3
    #: The length of a list or a tuple, or its very items; the very keys of a dict, in order.
    LENGTH = 4
    ITEMS = 5
    KEYS = 6
    #: Nothing: `otherwise` decides.
    NONE = 7
    #: Nothing: `otherwise` decides, given the values of all the guards so far.
    ALL = 8


@dataclass(eq=False, slots=True)
class Guard:
    #: Its place among the guards of its trace, and so that of its value among theirs.
    number: int
    #: The object to fetch from, or an earlier guard, which stands for its value.
    holder: Any
    fetch: Fetch
    key: Any
    test: Test
    expected: Any = None
    #: A slower test, for a value that fails the first and may do all the same.
    otherwise: Callable[..., bool] | None = None
    #: As the user would write it.
    name: str = ""
    #: No two guards that say so may find the same object.
    is_distinct: bool = False

    def find(self, args: Sequence[Any], values: Sequence[Any]) -> Any:
        """What is there now, given the `values` of the earlier guards."""
        if self.fetch == Fetch.ARGUMENT:
            return args[self.key]
        holder = values[self.holder.number] if type(self.holder) is Guard else self.holder
        return fetched(holder, self.fetch, self.key)

    @property
    def place(self) -> tuple[Fetch, Any]:
        """Where an assignment would put what it finds."""
        return Fetch.ATTRIBUTE if self.fetch == Fetch.OWN else self.fetch, self.key

    def accepts(self, value: Any, values: Sequence[Any]) -> bool:
        if self.test == Test.SAME:
            return value is values[self.expected.number]
        if self.test == Test.ALL and self.otherwise is not None:
            return self.otherwise(*values)
        if _TESTS[self.test](value, self.expected):
            return True
        return self.otherwise is not None and self.otherwise(value)


def fetched(holder: Any, fetch: Fetch, key: Any) -> Any:
    try:
        return _FETCHES[fetch](holder, key)
    except Exception:
        return ABSENT


def own_attribute(name: str, holder: Any) -> Any:
    """Runs no `__getattr__` and no descriptor, such as a `cached_property`, but a slot's."""
    for cls in type(holder).__mro__:
        if type(member := vars(cls).get(name)) is MemberDescriptorType:
            return member.__get__(holder)
    return object.__getattribute__(holder, "__dict__")[name]


def failing(guards: Sequence[Guard], args: Sequence[Any], values: list[Any]) -> Iterator[Guard]:
    """Those that do not hold, but for those that rest on such a one. It fills `values`."""
    failed: set[Guard] = set()
    distinct: set[int] = set()
    for guard in guards:
        if failed and (
            guard.test == Test.ALL or (type(guard.holder) is Guard and guard.holder in failed)
        ):
            values.append(ABSENT)
            failed.add(guard)
            continue
        values.append(value := guard.find(args, values))
        if not guard.accepts(value, values) or (guard.is_distinct and id(value) in distinct):
            failed.add(guard)
            yield guard
        elif guard.is_distinct:
            distinct.add(id(value))


def matched(guards: Sequence[Guard], args: Sequence[Any]) -> list[Any] | None:
    """The value of each guard, if all of them hold."""
    values: list[Any] = []
    return values if next(failing(guards, args, values), None) is None else None


def is_column_major(value: Any) -> bool:
    """Whether it is a large NumPy array that is best read along its first axis."""
    if type(value) is not np.ndarray or value.ndim < 2:
        return False
    first, *_, last = value.strides
    return 0 < first < last and last * value.shape[-1] >= LARGE_BYTES


def _is_array(value: Any, kind: tuple[Any, ...]) -> bool:
    return type(value) is np.ndarray and (value.dtype, value.ndim, is_column_major(value)) == kind


def same_items(items: Any, expected: Sequence[Any]) -> bool:
    return len(items) == len(expected) and all(map(operator.is_, items, expected))


_FETCHES: dict[Fetch, Callable[[Any, Any], Any]] = {
    Fetch.SELF: lambda holder, _: holder,
    Fetch.KEY: lambda holder, key: dict.get(holder, key, ABSENT),
    Fetch.INDEX: operator.getitem,
    Fetch.ATTRIBUTE: getattr,
    Fetch.CELL: lambda cell, _: cell.cell_contents,
    Fetch.CALL: lambda holder, function: function(holder),
    Fetch.OWN: lambda holder, name: own_attribute(name, holder),
    Fetch.CONTEXT: lambda variable, _: variable.get(),
}
_TESTS: dict[Test, Callable[[Any, Any], bool]] = {
    Test.IS: operator.is_,
    Test.TYPE: lambda value, cls: type(value) is cls,
    Test.ARRAY: _is_array,
    Test.LENGTH: lambda value, length: len(value) == length,
    Test.ITEMS: same_items,
    Test.KEYS: same_items,
    Test.NONE: lambda *_: False,
}
