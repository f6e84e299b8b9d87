"""Optional values: `None` on one side of a run-time choice, and a record or a scalar on the other.

An optional is a nest of a flag and a payload, which is zero where the flag is false. `either` and
`arrange` of `Structure` bring two nests to one form, so control flow needs only `is_none`,
`as_condition` and `assume` from here. Using the payload is checked, unless a test guards it.
`fs.DROP` is absent in the same way as `None`.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from fissile.ir.array import FALSE, TRUE, Prim, Reshape, build
from fissile.ir.array.node import Node
from fissile.ir.errors import Lacking, Untraceable
from fissile.ir.types import BOOL, DType
from fissile.language.interop.data import Array
from fissile.language.notation import Notation
from fissile.language.operands import Deferred, SelfConverting, Sized, convert, node_of
from fissile.language.pytrees import DROP, Choice, flatten
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Exp, Traced


@dataclass(frozen=True, eq=False)
class OptionalArray(Choice):
    """A computed array of optionals. Where `present` is false, each field of `value` is zero."""

    present: Any
    value: Any
    absent: Any = None

    def _parts(self) -> tuple[Any, Any, Any]:
        return self.absent, self.present, self.value


class _Maybe(Choice):
    """An optional while tracing. Its own names are private, to leave room for the payload's."""

    _held: tuple[Any, Any, Any]

    def _parts(self) -> tuple[Any, Any, Any]:
        return self._held

    def _narrowed(self) -> Any:
        _, present, payload = self._held
        return payload if isinstance(present, Traced) and is_known(present.node) else self

    def _payload(self) -> Any:
        absent, present, payload = self._held
        flag = node_of(present)
        if flag.rank:
            message = f"some items of this array may be {absent}: test each of them, inside fs.map"
            raise mistake(TypeError, message)
        if is_known(flag):
            return payload
        message = f"this value is {absent}, so it cannot be used: test it with `is {absent}` first"
        scope.require(flag, scope.site(TypeError, message))
        return payload if scope.scopes() else _bearing_checks(payload)

    def __repr__(self) -> str:
        return f"<{self._held[2]!r} or {self._held[0]}>"


class _MaybeScalar(_Maybe, Exp, SelfConverting):
    """An optional number. Every use of a `Traced` goes through `node`, which makes the check."""

    def __init__(self, absent: Any, present: Any, payload: Traced) -> None:
        super().__init__(payload._node, payload.weak)
        self._held = absent, present, payload

    @property
    def is_union(self) -> bool:  # type: ignore[override]
        return bool(self._held[2].is_union)

    def _unwrapped(self) -> Any:
        return self._payload()

    def converted(self, dtype: DType) -> Node:
        return convert(self._payload(), dtype)

    @property
    def node(self) -> Node:
        return node_of(self._payload())

    def __copy__(self) -> "_MaybeScalar":
        return self


def _delegated(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self._payload(), name)(*args)


class _MaybeNest(_Maybe, Deferred):
    """An optional record or array, or an array of optionals."""

    def __init__(self, absent: Any, present: Any, payload: Any) -> None:
        self.__dict__["_held"] = absent, present, payload

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_held":
            raise AttributeError(name)
        _, present, payload = self._held
        if name in ("shape", "ndim", "size") and node_of(present).rank:
            return getattr(present, name)
        found = getattr(payload, name)  # a name that the payload lacks is no use of it
        # Nor is the rank, by which the tracer tells arrays from other values.
        return found if name == "ndim" else getattr(self._payload(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._payload(), name, value)

    def __getitem__(self, key: Any) -> Any:
        if not node_of(self._held[1]).rank:
            return self._payload()[key]
        leaves, structure = flatten(self)
        return structure.build([Acc(node_of(leaf))[key] for leaf in leaves])

    def __iter__(self) -> Iterator[Any]:
        items: Iterator[Any] = iter(self._payload())
        return items

    def __bool__(self) -> NoReturn:
        message = f"whether {self!r} is absent is not known until the program runs: write fs.cond"
        raise mistake(Untraceable, message)

    def __hash__(self) -> NoReturn:
        raise mistake(Lacking, f"{self!r} cannot be a key: test it with `is None` first")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self._payload(), dtype)

    __len__ = _delegated("__len__")


for _name, _member in vars(Notation).items():
    if _name.startswith("__") and callable(_member) and _name not in vars(_MaybeNest):
        setattr(_MaybeNest, _name, _delegated(_name))


def _comparison(cls: type, name: str) -> Callable[..., Any]:
    """For Python's own `==`, as in `tuple.count`, to which None is an operand like any other."""
    plain = getattr(cls, name)

    def compare(self: _Maybe, other: Any) -> Any:
        absent, _, payload = self._held
        is_doubtful = bool(scope.scopes()) and is_none(self, absent) is not False
        if is_doubtful and (other is absent or not isinstance(payload, Traced)):
            message = f"{self!r} cannot be compared here"
            raise mistake(Lacking, f"{message}: test it with `is {absent}` first")
        return plain(self, other)

    return compare


for _cls, _name in itertools.product((_MaybeScalar, _MaybeNest), ("__eq__", "__ne__")):
    setattr(_cls, _name, _comparison(_cls, _name))


def make(absent: Any, present: Any, payload: Any) -> Any:
    """The optional with these parts. One that has been computed is `absent`, or its payload."""
    if isinstance(present, bool | np.bool_ | np.ndarray | Array):
        if getattr(present, "ndim", 0):
            return OptionalArray(present, payload, absent)
        return payload if np.asarray(present) else absent
    if isinstance(present, Traced) and isinstance(payload, Exp | Acc) and not payload.ndim:
        return _MaybeScalar(absent, present, payload)
    return _MaybeNest(absent, present, payload)


def is_none(value: Any, absent: Any = None) -> "bool | Exp":
    """`value is None`: a Python bool unless only the running program can tell.

    An array of optionals is not None, whatever its items are. `absent` may be `fs.DROP`.
    """
    if not isinstance(value, _Maybe):
        return value is absent
    own, present, _ = value._parts()
    flag = node_of(present)
    if own is not absent or flag.rank or is_known(flag):
        return False
    return Exp(build.prim("invert", flag), weak=True)


def as_condition(value: Any) -> Any:
    """What decides `if value:`. That is `value` itself, unless it is an optional."""
    if not isinstance(value, _Maybe):
        return value.length if isinstance(value, Sized) else value
    _, present, payload = value._parts()
    payload = as_condition(payload)
    if not isinstance(payload, Traced):
        return present if payload else False
    if payload.ndim:
        return payload
    return Exp(build.conjunction((node_of(present), convert(payload, BOOL))), weak=True)


def assume(condition: Node, holds: bool = True) -> None:
    """Notes that the innermost scope runs only where `condition` is `holds`.

    An optional that is thereby present needs no check there, and counts as its payload.
    """
    pending = [(condition, holds)]
    seen = set(pending)
    while pending:
        node, truth = pending.pop()
        node = build.unpinned(node)
        scope.scopes()[-1].facts.add(node if truth else build.prim("invert", node))
        if isinstance(node, Prim) and node.op in ("invert", _JOINED_BY[truth]):
            implied = {(arg, truth != (node.op == "invert")) for arg in node.args} - seen
            seen |= implied
            pending += implied


#: The operator whose operands are all as true, or as false, as its result.
_JOINED_BY = {True: "bitwise_and", False: "bitwise_or"}


def unless_dropped(index: Any) -> tuple[Node, Any]:
    """Where `index` is not `fs.DROP`, as a boolean scalar or array; and what it is there."""
    if index is DROP:
        return FALSE, 0
    if isinstance(index, Choice):
        absent, present, payload = index._parts()
        if absent is DROP:
            return node_of(present), payload
    return TRUE, index


def is_known(flag: Node) -> bool:
    flag = build.unpinned(flag)
    return any(flag in open_.facts for open_ in scope.scopes())


def _bearing_checks(payload: Any) -> Any:
    """Outside every scope, each field must carry the check to whatever uses it."""
    leaves, structure = flatten(payload)
    return structure.build(_anchored(leaves, scope.anchor()))


def _anchored(leaves: Iterable[Traced], anchor: Node) -> Iterator[Traced]:
    for leaf in leaves:
        if leaf.ndim:
            yield Acc(Reshape(anchor, leaf.node, leaf.node.shape))
        else:
            yield type(leaf)(build.pin(anchor, leaf.node), leaf.weak)


Choice.make = staticmethod(make)
