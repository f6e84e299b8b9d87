"""Nests of tuples, lists, dicts, NamedTuples, dataclasses and None, as flat lists of leaves."""

import dataclasses
import enum
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from fissile.language import compressed
from fissile.language.trace.scope import mistake


class _Drop(enum.Enum):
    DROP = enum.auto()

    def __repr__(self) -> str:
        return "fs.DROP"

    __str__ = __repr__


#: The index that makes `permute` and `scatter` skip an item.
DROP = _Drop.DROP


class Choice:
    """A value that is a payload or else is absent, as `None` or `DROP`: see `optional`."""

    __slots__ = ()

    #: Puts one together from its `_parts`.
    make: ClassVar[Callable[[Any, Any, Any], Any]]

    def _parts(self) -> tuple[Any, Any, Any]:
        """What it is when absent, whether it is present, and the payload."""
        raise NotImplementedError

    def _narrowed(self) -> Any:
        """The payload, where that is known to be present; or else itself."""
        return self


class Builder:
    """Makes a value of another module's again from its parts. Equal ones take the same parts."""

    def build(self, parts: Sequence[Any]) -> Any:
        raise NotImplementedError

    def meet(self, other: "Builder") -> None:
        """Hears that a branch or a loop would join its value with that of `other`."""


class Custom(NamedTuple):
    """A value that has been taken apart."""

    builder: Any
    parts: Sequence[Any]


class Structure(NamedTuple):
    """A nest without its leaves."""

    kind: Literal[
        "leaf",
        "kept",
        "sequence",
        "namedtuple",
        "dict",
        "dataclass",
        "optional",
        "computed",
        "custom",
    ]
    #: The class of a container, the value that is kept, what an optional is when absent, or the
    #: function that computes a value from the children.
    detail: Any = None
    #: The keys of a dict, or the field names of a record.
    keys: tuple[Any, ...] = ()
    children: tuple["Structure", ...] = ()

    def build(self, leaves: Iterable[Any]) -> Any:
        """The nest that has these leaves."""
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind == "leaf":
            return next(leaves)
        if self.kind == "kept":
            return self.detail
        items = [child._build(leaves) for child in self.children]
        if self.kind == "sequence":
            return self.detail(items)
        if self.kind == "optional":
            return Choice.make(self.detail, *items)
        if self.kind == "computed":
            return self.detail(*items)
        if self.kind == "custom":
            return self.detail.build(items)
        if self.kind == "namedtuple":
            return tuple.__new__(self.detail, items)
        if self.kind == "dict":
            return dict(zip(self.keys, items, strict=True))
        # The fields have been through `__init__` once, and may be frozen.
        record = object.__new__(self.detail)
        for name, item in zip(self.keys, items, strict=True):
            object.__setattr__(record, name, item)
        return record

    def grafted(self, parts: Iterable["Structure"]) -> "Structure":
        """This structure, with `parts` in place of its leaves."""
        rest = iter(parts)
        if self.kind == "leaf":
            return next(rest)
        return self._replace(children=tuple([child.grafted(rest) for child in self.children]))

    def arrange(
        self, other: "Structure", leaves: Iterable[Any], present: Any = True, absent: Any = False
    ) -> list[Any] | None:
        """The `leaves` of `other` in this structure's order, or None if the two do not agree.

        The order of a dict does not matter, and a plain tuple stands for a NamedTuple or a list.
        Where only this one is optional, a value gets `present` for its flag, and a `None` gets
        `absent` for its flag and for each field.
        """
        if self == other:
            return list(leaves)
        if self.kind == "optional" and other.kind != "optional":
            if other._is_absent:
                return [absent] * self.size if other.detail is self.detail else None
            payload = self.children[1].arrange(other, leaves, present, absent)
            return None if payload is None else [present, *payload]
        order = self._matching(other)
        if order is None:
            return None
        rest = iter(leaves)
        parts = [(child, [next(rest) for _ in range(child.size)]) for child in other.children]
        arranged = []
        for child, position in zip(self.children, order, strict=True):
            if (found := child.arrange(*parts[position], present, absent)) is None:
                return None
            arranged += found
        return arranged

    def either(self, other: "Structure") -> "Structure":
        """This structure, made optional wherever that lets it `arrange` the leaves of `other`."""
        if self == other or (other._is_absent and (self._is_absent or self.kind == "optional")):
            return self
        if self._is_absent:
            return other if other.kind == "optional" else other._or(self.detail)
        if other._is_absent:
            return self._or(other.detail)
        if (self.kind == "optional") != (other.kind == "optional"):
            if self.kind == "optional":
                return self.either(other._or(self.detail))
            return self._or(other.detail).either(other)
        if self.kind == other.kind == "custom":
            self.detail.meet(other.detail)
        order = self._matching(other)
        if order is None:
            return self
        pairs = zip(self.children, order, strict=True)
        return self._replace(children=tuple([c.either(other.children[k]) for c, k in pairs]))

    def _matching(self, other: "Structure") -> list[int] | None:
        """For each child, the position of its like in `other`; None if the containers differ."""
        positional = {self.kind, other.kind} in ({"sequence"}, {"sequence", "namedtuple"})
        alike = positional or (self[:2] == other[:2] and set(self.keys) == set(other.keys))
        if not alike or len(self.children) != len(other.children):
            return None
        if self.kind == "dict":
            return [other.keys.index(key) for key in self.keys]
        return list(range(len(self.children)))

    def _or(self, absent: Any) -> "Structure":
        return Structure("optional", absent, (), (LEAF, self))

    @property
    def _is_absent(self) -> bool:
        return self.kind == "kept" and (self.detail is None or self.detail is DROP)

    @property
    def size(self) -> int:
        """The number of leaves."""
        return 1 if self.kind == "leaf" else sum(child.size for child in self.children)

    def __str__(self) -> str:
        if self.kind in ("leaf", "kept", "computed"):
            return repr(self.detail) if self.kind == "kept" else "value"
        if self.kind == "optional":
            return f"({self.children[1]} or {self.detail})"
        if self.kind == "custom":
            return str(self.detail)
        if self.kind == "sequence":
            return f"{self.detail.__name__}({', '.join(map(str, self.children))})"
        fields = (f"{key}={child}" for key, child in zip(self.keys, self.children, strict=True))
        return f"{self.detail.__name__}({', '.join(fields)})"


LEAF = Structure("leaf")

_Test = Callable[[Any], bool]


def flatten(
    value: Any,
    *,
    is_leaf: _Test | None = None,
    keep: _Test | None = None,
    swap: Callable[[Any], Any] | None = None,
) -> tuple[list[Any], Structure]:
    """The leaves of `value` in order, and its structure.

    `is_leaf` picks containers that are not opened. Leaves that `keep` picks stay in the structure.
    `swap` gives what is taken apart in place of each part.
    """
    leaves: list[Any] = []
    try:
        return leaves, _take_apart(value, leaves, is_leaf, keep, swap)
    except RecursionError:
        if len(inspect.stack(0)) > sys.getrecursionlimit() // 2:
            raise  # the caller is to blame
        message = f"this {type(value).__name__} contains itself, or is nested hundreds deep"
        raise mistake(ValueError, message) from None


def _take_apart(
    value: Any, leaves: list[Any], is_leaf: _Test | None, keep: _Test | None, swap: Any
) -> Structure:
    if isinstance(value, Choice):
        value = value._narrowed()
    if swap is not None:
        value = swap(value)
    opened = None if is_leaf is not None and is_leaf(value) else _open(value)
    if opened is not None:
        empty, items = opened
        children = tuple([_take_apart(item, leaves, is_leaf, keep, swap) for item in items])
        return Structure(empty.kind, empty.detail, empty.keys, children)
    if value is None or value is DROP or (keep is not None and keep(value)):
        return Structure("kept", value)
    leaves.append(value)
    return LEAF


def _open(value: Any) -> tuple[Structure, Iterable[Any]] | None:
    cls = type(value)
    if cls is Custom:
        return Structure("custom", value.builder), value.parts
    if isinstance(value, tuple):
        if hasattr(cls, "_fields"):
            return Structure("namedtuple", cls, cls._fields), value
        if hasattr(value, "__dict__") and not cls.__module__.startswith("fissile."):
            return Structure("namedtuple", cls, tuple(range(len(value)))), value
        return Structure("sequence", tuple), value
    if isinstance(value, list):
        return Structure("sequence", list), value
    if isinstance(value, dict):
        return Structure("dict", dict, tuple(value)), value.values()
    if isinstance(value, Choice):
        absent, *parts = value._parts()
        return Structure("optional", absent), parts
    if hasattr(cls, "__dataclass_fields__"):
        names = tuple([field.name for field in dataclasses.fields(value)])
        return Structure("dataclass", cls, names), [getattr(value, name) for name in names]
    if (ours := compressed.class_for(value)) is not None:
        names = compressed.PARTS
        return Structure("dataclass", ours, names), [getattr(value, name) for name in names]
    return None
