"""What a list from outside holds, and how it becomes the arrays that a program takes at each call.

[(1, 0.5), (2, 3)]    ->  [1, 2]; and for the second field, tags [0, 1], [0.5, 0.0] and [0, 3]
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fissile.ir.array import UNKNOWN, Input, build
from fissile.ir.array.node import Node
from fissile.ir.guards import Guard
from fissile.ir.types import ELEMENT_TYPES, DType
from fissile.language.interop.inputs import GuardedSource
from fissile.language.numbers.unions import Alternative, union
from fissile.language.operands import WEAK_TYPES
from fissile.language.values import wrap

_DTYPES: dict[type, DType] = {**{dtype.type: dtype for dtype in ELEMENT_TYPES}, **WEAK_TYPES}
_TAG = np.dtype(np.int8)
#: Each class of number at one place in the items costs an array, and a case in each operation.
_MOST_CLASSES = 4

#: From the list that a guard has found, to the items that a schema describes.
Select: TypeAlias = Callable[[Any], Sequence[Any]]
#: Gives the item at a position.
Reader: TypeAlias = Callable[[Node], Any]


class _Converted(GuardedSource):
    def __init__(self, guard: Guard, convert: Callable[[Any], Any]) -> None:
        self.guard, self._convert = guard, convert

    def read(self, values: Sequence[Any] = ()) -> Any:
        return self._convert(values[self.guard.number])


def converted(guard: Guard, dtype: DType, convert: Callable[[Any], Any], rank: int = 1) -> Node:
    """The input that is `convert` of what `guard` finds."""
    return Input(_Converted(guard, lambda x: np.array(convert(x), dtype)), dtype, (UNKNOWN,) * rank)


class Numbers(NamedTuple):
    classes: tuple[type, ...]

    def holds(self, items: Sequence[Any]) -> bool:
        found = set(map(type, items))
        if not found.issubset(self.classes):
            return False
        whole = items if found == {int} else [x for x in items if type(x) is int] * (int in found)
        return not whole or (min(whole) >= -(1 << 63) and max(whole) < 1 << 63)

    def reader(self, guard: Guard, select: Select) -> Reader:
        classes = self.classes

        def column(cls: type) -> Node:
            if len(classes) == 1:
                return converted(guard, _DTYPES[cls], select)
            own = lambda whole: [x if type(x) is cls else 0 for x in select(whole)]
            return converted(guard, _DTYPES[cls], own)

        columns = list(map(column, classes))
        tags = converted(guard, _TAG, lambda whole: [classes.index(type(x)) for x in select(whole)])

        def item(k: Node) -> Any:
            values = [wrap(build.index(x, (k,)), c in WEAK_TYPES) for x, c in zip(columns, classes)]
            if len(values) == 1:
                return values[0]
            tag = build.index(tags, (k,))
            flags = [build.prim("equal", tag, build.const(at, _TAG)) for at in range(len(values))]
            return union(list(map(Alternative, flags, values)))

        return item


class Tuples(NamedTuple):
    cls: type[tuple[Any, ...]]
    fields: tuple["Schema", ...]

    def holds(self, items: Sequence[Any]) -> bool:
        if not all(type(x) is self.cls and len(x) == len(self.fields) for x in items):
            return False
        return all(field.holds(column) for field, column in zip(self.fields, zip(*items)))

    def reader(self, guard: Guard, select: Select) -> Reader:
        def field(at: int) -> Reader:
            return self.fields[at].reader(guard, lambda whole: [x[at] for x in select(whole)])

        readers = list(map(field, range(len(self.fields))))
        return lambda k: tuple.__new__(self.cls, [read(k) for read in readers])


Schema: TypeAlias = Numbers | Tuples


def schema_of(items: Sequence[Any], more: Iterable[type] = ()) -> Schema | None:
    """None unless `items` are numbers, or tuples of one form. Later calls may have `more` types."""
    classes = dict.fromkeys(map(type, items))
    if classes.keys() <= _DTYPES.keys():
        classes = dict.fromkeys([*classes, *more]) or {int: None}
        found = Numbers(tuple(classes))
        return found if len(classes) <= _MOST_CLASSES and found.holds(items) else None
    cls, *others = classes
    is_plain = cls is tuple or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    if others or not is_plain or len(set(map(len, items))) > 1:
        return None
    fields = [field for column in zip(*items) if (field := schema_of(column)) is not None]
    return Tuples(cls, tuple(fields)) if len(fields) == len(items[0]) else None


def distinct(rows: Sequence[Any]) -> list[Any]:
    return list({id(row): row for row in rows}.values())


def in_rows(rows: Sequence[Any]) -> list[Any]:
    """The items of each of the `distinct` rows."""
    return [item for row in distinct(rows) for item in row]


def numbers_of(rows: Sequence[Any]) -> NDArray[np.int64]:
    """For each of `rows`, which of the `distinct` ones it is."""
    numbers: dict[int, int] = {}
    return np.array([numbers.setdefault(id(row), len(numbers)) for row in rows], np.int64)
