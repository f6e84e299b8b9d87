"""Outside data as inputs of a program."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from fissile.ir.array import UNKNOWN, Input
from fissile.ir.array.affine import index_const
from fissile.ir.guards import Guard
from fissile.language.interop.data import (
    Array,
    as_argument,
    as_numpy,
    element_type,
    elsewhere,
    is_large,
)
from fissile.language.trace import scope


class Source:
    """The `source` of an input that is no argument. It keeps the user's `data` alive."""

    #: Whether the data may change between runs.
    is_borrowed = True

    def __init__(self, data: Any) -> None:
        self.data = data
        away = None if type(data) is np.ndarray else elsewhere(data)
        # A view of its own: setting `data.shape` must not change the extents under a program.
        self.view = as_numpy(data).view() if away is None else away

    def read(self, values: Sequence[Any] = ()) -> Any:
        """What the data holds now, as back ends take it. `values` are those of the guards."""
        return as_argument(self.view)

    def original(self, values: Sequence[Any]) -> Any:
        return self.data


class GuardedSource(Source):
    """Whatever a guard finds at each call."""

    def __init__(self, guard: Guard) -> None:
        self.guard = guard

    def original(self, values: Sequence[Any]) -> Any:
        return values[self.guard.number]

    def read(self, values: Sequence[Any] = ()) -> Any:
        value = values[self.guard.number]
        if is_large(value):
            return np.uint64(value)
        if type(value) is not np.ndarray and not isinstance(value, np.generic):
            for cls in (bool, int, float, complex):
                if isinstance(value, cls):
                    return cls(value)  # type: ignore[arg-type]
        return as_argument(value)


#: A source holds its data, so the `id` in its key cannot be reused while the entry lives.
_sources: "weakref.WeakValueDictionary[tuple[Any, ...], Source]" = weakref.WeakValueDictionary()


def lent() -> list[Any]:
    """The data that live expressions will read when they run."""
    return [source.data for ref in _sources.valuerefs() if (source := ref()) is not None]


def source_of(data: Any, is_borrowed: bool = True) -> Source:
    """The same each time, for the same array."""
    found = data if type(data) is np.ndarray else elsewhere(data) or as_numpy(data)
    if isinstance(data, (list, tuple, range)):
        data, is_borrowed = found, False  # a list is copied, and may hold other items next time
    key = (id(data), found.dtype, found.shape, getattr(found, "strides", None))
    source = _sources.get(key)
    if source is None:
        source = _sources[key] = Source(data)
        source.is_borrowed = is_borrowed and not isinstance(data, Array)
    return source


def input_from(source: Source) -> Input:
    dtype, shape = element_type(source.view.dtype), source.view.shape
    if (open_ := scope.scopes()) and any(each.kind == "program" for each in open_):
        return Input(source, dtype, (UNKNOWN,) * len(shape))
    return Input(source, dtype, tuple([index_const(extent) for extent in shape]))


def input_of(data: Any, is_borrowed: bool = True) -> Input:
    """The input that reads `data`: the same node each time, for the same array."""
    return input_from(source_of(data, is_borrowed))
