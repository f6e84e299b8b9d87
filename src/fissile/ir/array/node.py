"""The base of array IR nodes: immutable, interned, and taken apart with `match`.

Building a node twice from the same fields gives the same object, so `is` compares structure and
common subexpressions are shared from the start. Fields are positional, and the last may have
defaults.
"""

import functools
import itertools
import re
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, Self, TypeAlias, TypeVar, dataclass_transform

from fissile.ir.errors import CompilerError, Line
from fissile.ir.types import DType


class _Entry(weakref.ref["Node"]):
    """As `weakref.KeyedRef`, whose constructor in Python costs as much as the rest of a node."""

    __slots__ = ("key",)
    key: tuple[Any, ...]

    # It finds its own item of the table, and never that of a later node with an equal key.
    def __hash__(self) -> int:
        return self.key.__hash__()

    def __eq__(self, key: object) -> bool:
        return key is self.key


_table: dict[tuple[Any, ...], _Entry] = {}
_serials = itertools.count()
_CLOSED: frozenset[int] = frozenset()

#: How a field holds operands, by its annotation.
_ONE, _MANY, _PLAIN = range(3)
_HOLDS = {"Node": _ONE, "Lambda": _ONE, "Op": _ONE, "Nodes": _MANY, "Params": _MANY}


def _forget(reference: Any, remove: Any = _table.pop) -> None:
    """In one step, so that it never removes what another thread has just made."""
    remove(reference, None)


class _Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        reference = _table.get(key)
        if reference is not None and (known := reference()) is not None:
            return known
        node: Node = object.__new__(cls)  # type: ignore[arg-type]
        state = node.__dict__
        if len(fields) != len(node.holds):
            omitted = node.__match_args__[len(fields) :]
            if omitted and all(name in vars(cls) for name in omitted):
                return cls(*fields, *[vars(cls)[name] for name in omitted])
            raise CompilerError(f"{cls.__name__} takes the fields {node.__match_args__}")
        state.update(zip(node.__match_args__, fields))
        operands: Nodes = ()
        for position, is_one in node.operand_fields:
            operands += (fields[position],) if is_one else fields[position]
        free, depth = _CLOSED, 0
        for operand in operands:
            theirs = operand.__dict__
            if theirs["depth"] >= depth:
                depth = theirs["depth"] + 1
            if (uses := theirs["free"]) and uses is not free:
                free = uses if free <= uses else free | uses
        state["operands"], state["free"] = operands, free
        state["depth"], state["serial"] = depth, next(_serials)
        node.infer_type(state)
        reference = _Entry(node, _forget)
        reference.key = key
        # Of threads that have built the same node at once, the first to enter it wins.
        while (known := (first := _table.setdefault(key, reference))()) is None:
            _forget(first)
        return known


@dataclass_transform(eq_default=False)
class Node(metaclass=_Interned):
    """A value: a scalar, or an array if `rank` is above 0. `Op` and `Lambda` are the exceptions."""

    __match_args__: ClassVar[tuple[str, ...]] = ()
    holds: ClassVar[tuple[int, ...]] = ()
    #: The position of each field that holds operands, and whether it holds just one.
    operand_fields: ClassVar[tuple[tuple[int, bool], ...]] = ()

    dtype: DType
    #: Every node that a field holds, in the order in which they are computed.
    operands: "Nodes"
    #: The ids of the variables that it uses and does not bind.
    free: frozenset[int]
    #: The longest path from here to a leaf.
    depth: int
    #: The order of creation, which makes the order of commutative operands canonical.
    serial: int
    rank: int = 0
    #: The user's line that first made this node. It is no part of the node's identity.
    line: Line | None = None

    def __init_subclass__(cls) -> None:
        # A subclass has the fields of its base, and then its own. Their types are strings, since
        # modules of nodes postpone their annotations.
        base = cls.__mro__[1]
        inherited = {name: base.__annotations__[name] for name in cls.__match_args__}
        fields = cls.__annotations__ = inherited | cls.__annotations__
        cls.__match_args__ = tuple(fields)  # type: ignore[misc]
        cls.holds = tuple(_HOLDS.get(annotation, _PLAIN) for annotation in fields.values())
        cls.operand_fields = tuple(
            (position, how == _ONE) for position, how in enumerate(cls.holds) if how != _PLAIN
        )

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("IR nodes are immutable")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} #{self.serial}>"

    @property
    def shape(self) -> "Nodes":
        """The extents: scalar `int64` nodes, never negative."""
        return ()

    def infer_type(self, state: dict[str, Any]) -> None:
        """Checks the types of a new node's fields, and adds what follows from them to `state`."""

    def expect(self, condition: object, what: str) -> None:
        if not condition:
            raise CompilerError(f"ill-formed {type(self).__name__}: {what}")

    def fields(self, change: "Callable[[Node], Node] | None" = None) -> list[Any]:
        """The fields in order, with `change` applied to each operand."""
        state = self.__dict__
        values = [state[name] for name in self.__match_args__]
        if change is not None:
            for position, holds in enumerate(self.holds):
                if holds == _ONE:
                    values[position] = change(values[position])
                elif holds == _MANY:
                    values[position] = tuple([change(operand) for operand in values[position]])
        return values

    def mark(self, line: Line | None) -> Self:
        """Records the user's line, unless the node has one."""
        if line is not None and self.line is None and self.operands:
            self.__dict__["line"] = line
        return self

    def replace(self, **changes: Any) -> Self:
        """A node of the same kind and line, with other values in some fields."""
        fields = dict(zip(self.__match_args__, self.fields())) | changes
        return type(self)(*fields.values()).mark(self.line)

    @property
    def noun(self) -> str:
        """Its kind, for people: "fold", "stencil_chain"."""
        return re.sub(r"\B(?=[A-Z])", "_", type(self).__name__).lower()


Nodes: TypeAlias = tuple[Node, ...]


_Subject = TypeVar("_Subject")
_Answer = TypeVar("_Answer")


def memoised(question: Callable[[_Subject], _Answer]) -> Callable[[_Subject], _Answer]:
    """Keeps the answer on the node or program that it is about, and so for just as long.

    Nobody may change an answer. One about a node must not hold a user of that node, since the
    interning table would then keep both for ever.
    """
    key = f"{question.__module__}.{question.__qualname__}"

    @functools.wraps(question)
    def answer(subject: _Subject) -> _Answer:
        known: dict[str, _Answer] = subject.__dict__
        if key not in known:
            known[key] = question(subject)
        return known[key]

    return answer
