"""Nests of tuples, lists, dicts, NamedTuples, dataclasses and None, as flat lists of leaves."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple


class Structure(NamedTuple):
    """A nest without its leaves."""

    kind: Literal["leaf", "kept", "sequence", "namedtuple", "dict", "dataclass"]
    #: The class of a container, or the value that is kept.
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
        if self.kind == "namedtuple":
            return tuple.__new__(self.detail, items)
        if self.kind == "dict":
            return dict(zip(self.keys, items, strict=True))
        # The fields have been through `__init__` once, and may be frozen.
        record = object.__new__(self.detail)
        for name, item in zip(self.keys, items, strict=True):
            object.__setattr__(record, name, item)
        return record

    def arrange(self, other: "Structure", leaves: Iterable[Any]) -> list[Any] | None:
        """The `leaves` of `other` in this structure's order, or None if the two do not agree.

        The order of a dict does not matter, and a plain tuple stands for a NamedTuple or a list.
        """
        if self == other:
            return list(leaves)
        positional = {self.kind, other.kind} in ({"sequence"}, {"sequence", "namedtuple"})
        alike = positional or (self[:2] == other[:2] and set(self.keys) == set(other.keys))
        if not alike or len(self.children) != len(other.children):
            return None
        rest = iter(leaves)
        parts = [(child, [next(rest) for _ in range(child.size)]) for child in other.children]
        if self.kind == "dict":
            parts = [parts[other.keys.index(key)] for key in self.keys]
        arranged = []
        for child, part in zip(self.children, parts, strict=True):
            if (found := child.arrange(*part)) is None:
                return None
            arranged += found
        return arranged

    @property
    def size(self) -> int:
        """The number of leaves."""
        return 1 if self.kind == "leaf" else sum(child.size for child in self.children)

    def __str__(self) -> str:
        if self.kind in ("leaf", "kept"):
            return "value" if self.kind == "leaf" else repr(self.detail)
        if self.kind == "sequence":
            return f"{self.detail.__name__}({', '.join(map(str, self.children))})"
        fields = (f"{key}={child}" for key, child in zip(self.keys, self.children, strict=True))
        return f"{self.detail.__name__}({', '.join(fields)})"


LEAF = Structure("leaf")

_Test = Callable[[Any], bool]


def flatten(
    value: Any, *, is_leaf: _Test | None = None, keep: _Test | None = None
) -> tuple[list[Any], Structure]:
    """The leaves of `value` in order, and its structure.

    `is_leaf` picks containers that are not opened. Leaves that `keep` picks stay in the structure.
    """
    leaves: list[Any] = []
    return leaves, _take_apart(value, leaves, is_leaf, keep)


def _take_apart(
    value: Any, leaves: list[Any], is_leaf: _Test | None, keep: _Test | None
) -> Structure:
    opened = None if is_leaf is not None and is_leaf(value) else _open(value)
    if opened is not None:
        empty, items = opened
        children = tuple([_take_apart(item, leaves, is_leaf, keep) for item in items])
        return Structure(empty.kind, empty.detail, empty.keys, children)
    if value is None or (keep is not None and keep(value)):
        return Structure("kept", value)
    leaves.append(value)
    return LEAF


def _open(value: Any) -> tuple[Structure, Iterable[Any]] | None:
    cls = type(value)
    if isinstance(value, tuple):
        if hasattr(cls, "_fields"):
            return Structure("namedtuple", cls, cls._fields), value
        return Structure("sequence", tuple), value
    if isinstance(value, list):
        return Structure("sequence", list), value
    if isinstance(value, dict):
        return Structure("dict", dict, tuple(value)), value.values()
    if hasattr(cls, "__dataclass_fields__"):
        names = tuple([field.name for field in dataclasses.fields(value)])
        return Structure("dataclass", cls, names), [getattr(value, name) for name in names]
    return None
