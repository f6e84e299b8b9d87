"""What each kind of value from outside a trace is to that trace, and how a change in it is told."""

import collections
import copy
import dataclasses
from collections.abc import Callable
from functools import partial
from types import MappingProxyType, MethodType
from typing import Any, TypeAlias

import numpy as np

from fissile.ir.guards import Fetch, Test, fetched, same_items
from fissile.ir.types import ELEMENT_TYPES, DType
from fissile.language.interop import compressed
from fissile.language.interop.data import Array, as_numpy, elsewhere
from fissile.language.operands import WEAK_TYPES
from fissile.language.values import Traced

#: The last three arguments of a `Guard`.
Check: TypeAlias = tuple[Test, Any, Callable[[Any], bool] | None]

#: An equal one of these does as well as the object itself.
_EQUATABLE = (int, float, complex, str, bytes, range, slice, frozenset, np.generic, np.dtype)
_INEXACT = (float, complex, np.inexact, slice)
#: Collections whose members have no key that a guard could fetch them by.
_BAGS = (set, frozenset, collections.deque, collections.UserList)
_MAPPINGS = (collections.UserDict, collections.ChainMap, MappingProxyType)
ATOMS = frozenset([int, float, bool, complex, str, bytes, type(None)])


def typed(value: Any) -> tuple[Any, ...]:
    """A key that tells 1 from 1.0 and True, and 0.0 from -0.0, and in which NaN equals NaN."""
    if isinstance(value, np.inexact):
        return type(value), value.tobytes()
    if isinstance(value, _INEXACT):
        return type(value), repr(value)
    if isinstance(value, tuple):
        return type(value), *map(typed, value)
    if isinstance(value, frozenset):
        return type(value), frozenset(map(typed, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return type(value), value, *map(typed, filter(is_hashable, fields))
    return type(value), value


def is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def array_type(value: Any) -> tuple[DType, int] | None:
    """The element type and the rank, if `value` is an array that a program can take."""
    if isinstance(value, Traced | type) or not hasattr(type(value), "__dlpack__"):
        return None
    try:
        found = value if isinstance(value, Array) else elsewhere(value) or as_numpy(value)
    except Exception:  # a masked array, say, or a tensor that will not be shared
        return None
    dtype = found.dtype if found.dtype.isnative else found.dtype.newbyteorder("=")
    return (dtype, found.ndim) if dtype in ELEMENT_TYPES else None


def number_type(value: Any) -> DType | None:
    """The element type, if `value` is a number that a program can take. A flag is not one."""
    if isinstance(value, np.number):
        return value.dtype if value.dtype in ELEMENT_TYPES else None
    if type(value) is bool or (type(value) is int and not -(1 << 63) <= value < 1 << 63):
        return None
    return WEAK_TYPES.get(type(value))


def as_input(value: Any) -> Check:
    """For an array or a number that the program reads at each call."""
    if (kind := array_type(value)) is not None:
        return Test.ARRAY, kind, lambda new: array_type(new) == kind
    cls = type(value)
    if cls is int:
        return Test.NONE, None, lambda new: type(new) is int and -(1 << 63) <= new < 1 << 63
    return Test.TYPE, cls, None


def as_constant(value: Any) -> Check:
    """For a value that the trace has seen as it is."""
    cls = type(value)
    if isinstance(value, _EQUATABLE):
        key = typed(value)
        return Test.IS, value, lambda new: type(new) is cls and bool(typed(new) == key)
    if isinstance(value, _BAGS + _MAPPINGS):
        old = members(value)
        return Test.NONE, None, lambda new: type(new) is cls and same_items(members(new), old)
    if isinstance(value, Traced):
        node = value.node
        return Test.NONE, None, lambda new: new is value and value.node is node
    if isinstance(value, np.ndarray) or _is_buffer(value) or _is_on_host(value):
        contents = _contents(value)
        return Test.NONE, None, lambda new: new is value and _contents(new) == contents
    return Test.IS, value, None


def _is_buffer(value: Any) -> bool:
    return isinstance(value, bytearray | memoryview) or type(value).__module__ == "array"


def _is_on_host(value: Any) -> bool:
    return array_type(value) is not None and elsewhere(value) is None


def is_immutable(value: Any) -> bool:
    return type(value) in ATOMS or (type(value) is tuple and all(map(is_immutable, value)))


def members(value: Any) -> tuple[Any, ...]:
    """What a collection holds apart from its `parts`."""
    if isinstance(value, _MAPPINGS):
        return (*value, *value.values())
    return tuple(value) if isinstance(value, (*_BAGS, dict)) else ()


def as_table(container: Any) -> Check:
    """One check for all of a list, a tuple or a dict that holds only what `is_immutable`."""
    if not isinstance(container, dict):
        return Test.ITEMS, tuple(container), None
    old = (*container, *container.values())
    return Test.NONE, None, lambda new: same_items((*new, *new.values()), old)


def _contents(array: Any) -> tuple[Any, ...]:
    found = array if isinstance(array, np.ndarray) else as_numpy(array)
    return found.dtype, found.shape, found.tobytes()


def is_container(value: Any) -> bool:
    """Whether only its type and its `parts` matter, so that another object may take its place."""
    if isinstance(value, dict | list | tuple):
        base = next(cls for cls in (dict, list, tuple) if isinstance(value, cls))
        return type(value).__getitem__ is base.__getitem__
    if compressed.class_for(value) is not None:
        return True
    return type(value) in (MethodType, partial) or hasattr(type(value), "__dataclass_fields__")


def parts(container: Any) -> tuple[Fetch, dict[Any, Any]]:
    """How the parts of a container are fetched, and each of them by its key."""
    if isinstance(container, dict):
        return Fetch.KEY, dict(container)
    if isinstance(container, list | tuple):
        return Fetch.INDEX, dict(enumerate(container))
    if isinstance(container, MethodType):
        names = ["__func__", "__self__"]
    elif isinstance(container, partial):
        names = ["func", "args", "keywords"]
    elif compressed.is_scipys(container):
        names = list(compressed.PARTS)
    else:
        names = [field.name for field in dataclasses.fields(container)]
    return Fetch.ATTRIBUTE, {name: fetched(container, Fetch.ATTRIBUTE, name) for name in names}


def outline(container: Any) -> Check | None:
    """For the number of a container's parts, and their keys."""
    if isinstance(container, dict):
        keys = tuple(container)
        test = Test.KEYS if type(container) is dict else Test.NONE  # a subclass has its own order
        return test, keys, lambda new: tuple(new) == keys
    return (Test.LENGTH, len(container), None) if isinstance(container, list | tuple) else None


def with_parts(container: Any, new: dict[Any, Any]) -> Any:
    """A copy of `container` that has the parts `new`."""
    if isinstance(container, tuple):
        return tuple.__new__(type(container), new.values())
    if isinstance(container, MethodType):
        return MethodType(*new.values())
    if isinstance(container, partial):
        return partial(new["func"], *new["args"], **new["keywords"])
    if (ours := compressed.class_for(container)) is not None:
        return ours(**new)
    made = copy.copy(container)
    for key, part in new.items():
        if isinstance(made, dict | list):
            made[key] = part
        else:
            object.__setattr__(made, key, part)
    return made
