"""The form of a host call's result: all that a trace knows of it.

(3, np.zeros((2, 2)), "a")    ->  a tuple of a weak int64, a float64 of rank 2 and a str
"""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from fissile.ir.array import TRUE
from fissile.ir.array.node import Node
from fissile.ir.types import ELEMENT_TYPES, I64, DType
from fissile.language.compound.times import Times, is_time, ticks_of
from fissile.language.interop.proxies import Handle
from fissile.language.memory.storage import freeze
from fissile.language.objects.kinds import ATOMS
from fissile.language.operands import WEAK_TYPES
from fissile.language.values import Acc, Exp

#: A longer tuple is left on the host.
_MOST_ITEMS = 64
_SHARED = (
    "this array comes from a host call, and may share its items with another: "
    "assign into a `.copy()` of it"
)


class Given(NamedTuple):
    """In a result, an array that the call was given, as for `out`: its place among those."""

    at: int


def with_given(result: Any, given: Sequence[Any]) -> Any:
    """`result`, with a `Given` for each of the arrays in `given`."""
    places = {id(x): Given(at) for at, x in enumerate(given) if isinstance(x, np.ndarray)}
    if type(result) is tuple and len(result) <= _MOST_ITEMS:
        return tuple([places.get(id(x), x) for x in result])
    return places.get(id(result), result)


class Form(NamedTuple):
    kind: Literal["none", "given", "weak", "scalar", "array", "shared", "tuple", "object"]
    #: The element type, the class, or the place of a `Given`.
    detail: Any = None
    rank: int = 0
    children: tuple["Form", ...] = ()

    @property
    def types(self) -> list[tuple[DType, int]]:
        """Those of the values that hold it."""
        if self.kind in ("none", "given", "tuple"):
            return [each for child in self.children for each in child.types]
        return [(I64 if self.kind == "object" or self._is_time else self.detail, self.rank)]

    @property
    def is_mutable(self) -> bool:
        """Whether it holds an object that host calls may change."""
        is_own = self.kind == "object" and self.detail not in ATOMS
        return is_own or any(child.is_mutable for child in self.children)

    @property
    def is_shared(self) -> bool:
        """Whether it holds a copy of an array that may share its items with another."""
        return self.kind == "shared" or any(child.is_shared for child in self.children)

    @property
    def _is_time(self) -> bool:
        return isinstance(self.detail, np.dtype) and self.detail.kind in "Mm"

    def values(self, value: Any, table: list[Any]) -> list[Any]:
        """`value` for the program. The objects in it are added to `table`."""
        if self.kind == "object":
            table.append(value)
            return [np.int64(len(table) - 1)]
        if self.kind in ("none", "given", "tuple"):
            pairs = zip(self.children, value or ())
            return [each for child, item in pairs for each in child.values(item, table)]
        return [np.asarray(ticks_of(value) if self._is_time else value, self.types[0][0])]

    def traced(self, nodes: Iterator[Node], given: Sequence[Any] = ()) -> Any:
        if self._is_time:
            return Times(self._replace(detail=I64).traced(nodes), self.detail)
        match self.kind:
            case "none":
                return None
            case "given":
                return given[self.detail]
            case "tuple":
                return tuple.__new__(self.detail, [x.traced(nodes, given) for x in self.children])
            case "object":
                return Handle(Exp(next(nodes), weak=True), self.detail)
            case "weak" | "scalar":
                return Exp(next(nodes), weak=self.kind == "weak")
        array = Acc(next(nodes))
        array.cell.is_array = TRUE
        if self.kind == "shared":
            freeze(array, _SHARED)
        return array


NONE, HOSTED_ARRAY = Form("none"), Form("object", np.ndarray)


def weak(cls: type) -> Form:
    return Form("weak", WEAK_TYPES[cls])


def form_of(holder: Any, key: int, may_be_stale: bool, is_reached: bool = False) -> Form:
    """That of `holder[key]`. An array that something else refers to is left on the host if that
    `may_be_stale`. Otherwise the program gets a copy, which it must not assign into.
    `is_reached` says that something else refers to `holder`."""
    cls = type(holder[key])
    if holder[key] is None:
        return NONE
    if cls is Given:
        return Form("given", holder[key].at)
    if cls in WEAK_TYPES and (cls is not int or -(1 << 63) <= holder[key] < 1 << 63):
        return weak(cls)
    if issubclass(cls, np.generic) and _is_held(holder[key]):
        return Form("scalar", np.dtype(holder[key].dtype.str))
    if cls is np.ndarray and _is_held(holder[key]):
        is_own = not is_reached and _is_unshared(holder, key)
        if is_own or not may_be_stale:
            array = holder[key]
            return Form("array" if is_own else "shared", np.dtype(array.dtype.str), array.ndim)
    is_record = cls is tuple or (
        issubclass(cls, tuple) and not hasattr(holder[key], "__dict__") and hasattr(cls, "_make")
    )
    if is_record and len(holder[key]) <= _MOST_ITEMS:
        is_reached = is_reached or not _is_alone(holder, key)
        items = holder[key]
        children = [form_of(items, at, may_be_stale, is_reached) for at in range(len(items))]
        return Form("tuple", cls, 0, tuple(children))
    return Form("object", cls)


def _is_tuple(form: Form) -> bool:
    return form.kind == "tuple" or (form.kind == "object" and form.detail is tuple)


def reconciled(given: Sequence[Form]) -> list[Form]:
    """`given`, in which tuples of different lengths are left on the host: no branch joins those."""
    tuples = [x for x in given if _is_tuple(x)]
    if len({(x.kind, len(x.children)) for x in tuples}) > 1:
        has_given = any(child.kind == "given" for x in tuples for child in x.children)
        return [Form("object", x.detail) if _is_tuple(x) and not has_given else x for x in given]
    columns = [reconciled(each) for each in zip(*[x.children for x in tuples])]
    rows = zip(*columns)
    return [x._replace(children=next(rows)) if x.children else x for x in given]


def _is_held(value: Any) -> bool:
    return value.dtype in ELEMENT_TYPES or is_time(value)


def _is_alone(holder: Any, key: int) -> bool:
    """Whether nothing but `holder` refers to its item."""
    alone = [object()]
    return sys.getrefcount(holder[key]) <= sys.getrefcount(alone[0])


def _is_unshared(holder: Any, key: int) -> bool:
    alone = [np.empty(1)[:]]
    if not _is_alone(holder, key) or not holder[key].flags.writeable:
        return False
    if holder[key].base is None:
        return True
    is_plain = type(holder[key].base) is np.ndarray and holder[key].base.base is None
    return is_plain and sys.getrefcount(holder[key].base) <= sys.getrefcount(alone[0].base)
