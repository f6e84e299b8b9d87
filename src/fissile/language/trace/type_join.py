"""What the values that meet after a branch, or at the head of a loop, have in common.

(1, x) and (1, 0.5)    ->  (the constant 1, a run-time scalar of their promoted type)
None and (i, d)        ->  an optional pair
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from fissile.ir.array import TRUE, UNKNOWN, Const, Var, build
from fissile.ir.array.node import Node, Nodes
from fissile.language.interop.data import is_data
from fissile.language.mutation import origins
from fissile.language.mutation.origins import Origin, Pair, Reference, Tie
from fissile.language.mutation.storage import Cell, freeze
from fissile.language.operands import Deferred, Type, convert, operand, promote, type_of
from fissile.language.pytrees import Structure, flatten
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Traced, wrap

#: Names one of the values. Its `str` is the subject of the error, where they cannot agree.
Key: TypeAlias = Hashable
#: What to do about values that cannot agree. If it returns, they are left out.
Refusal: TypeAlias = Callable[[Key, Exception], None]


def refuse(key: Key, error: Exception) -> None:
    raise error


def is_static(leaf: Any) -> bool:
    """Whether `leaf` is neither a number nor an array, and so can never be a run-time value."""
    return not (isinstance(leaf, Traced | Deferred | int | float | complex) or is_data(leaf))


class _Fixed(NamedTuple):
    """A leaf that has been the same number, or the same handle, on every path."""

    given: Any
    #: What `given` held when it was captured, since an `Acc` is mutable.
    held: Any
    #: For an array that keeps its identity.
    reference: Reference | None = None


class _Varying(NamedTuple):
    type: Type
    #: Each is a constant or `UNKNOWN`.
    extents: Nodes
    #: The older arrays that it may share items with. Their nodes follow that of the value.
    sources: tuple[Origin, ...] = ()
    #: Whether it may have writes that they lack.
    is_ahead: bool = False
    #: See `storage.freeze`.
    frozen: str | None = None


#: None is a field of an optional that has been absent on every path.
_Leaf: TypeAlias = _Fixed | _Varying | None
_PRESENT = _Fixed(True, True)


class Capture(NamedTuple):
    """A nest as it is at one moment."""

    leaves: list[_Fixed]
    structure: Structure

    @property
    def cells(self) -> list[Cell]:
        """The whole arrays that it refers to."""
        found = [leaf.reference.origin for leaf in self.leaves if leaf.reference]
        return [root for root, tie in found if tie is Tie.SAME and isinstance(root, Cell)]


def capture(value: Any, by_reference: bool = False) -> Capture:
    """`by_reference` is how Python's variables hold arrays: they stay the same arrays."""

    def held(leaf: Any) -> _Fixed:
        if not isinstance(leaf, Acc):
            return _Fixed(leaf, leaf)
        is_kept = by_reference and not leaf.is_scalar
        reference = Reference.to(leaf.place, leaf.ndim) if is_kept else None
        return _Fixed(leaf, Acc(leaf.node), reference)

    leaves, structure = flatten(value, keep=is_static)
    return Capture(list(map(held, leaves)), structure)


def _varying(leaf: _Fixed | _Varying) -> _Varying:
    if isinstance(leaf, _Varying):
        return leaf
    found = operand(leaf.held)
    shape = found._node.shape if isinstance(found, Traced) else ()
    extents = tuple([extent if isinstance(extent, Const) else UNKNOWN for extent in shape])
    if leaf.reference is None or not scope.scopes():
        return _Varying(type_of(found), extents)
    sources = origins.origins(leaf.reference)
    is_ahead = (
        bool(sources) and leaf.reference.is_written and not leaf.reference.origin.root.is_open
    )
    frozen = getattr(leaf.reference.origin.root, "frozen", None)
    return _Varying(type_of(found), extents, sources, is_ahead, frozen)


def _outlives(leaf: _Fixed) -> bool:
    """Whether `leaf` means something here, outside the scope in which it was captured."""
    home = leaf.given._home if isinstance(leaf.given, Traced) else None
    return home is None or home in scope.scopes()


def _is_same(a: Any, b: Any) -> bool:
    # `repr` tells 0.0 from -0.0.
    return a is b or (type(a) is type(b) and isinstance(a, int | float) and repr(a) == repr(b))


def _joined(known: _Leaf, new: _Leaf, key: Key) -> _Leaf:
    if known is None or new is None:
        either = known or new
        return either and _varying(either)
    if isinstance(known, _Fixed) and isinstance(new, _Fixed) and _is_same(known.given, new.given):
        return known
    left, right = _varying(known), _varying(new)
    own, other = left.extents, right.extents
    if len(own) != len(other):
        message = f"{key} must have the same rank, not {len(own)} and {len(other)}"
        raise mistake(TypeError, f"{message}: give both the full shape, as fs.zeros(shape) does")
    extents = tuple([a if a is b else UNKNOWN for a, b in zip(own, other, strict=True)])
    sources = tuple(dict.fromkeys(left.sources + right.sources))
    is_ahead, frozen = left.is_ahead or right.is_ahead, left.frozen or right.frozen
    return _Varying(promote(left.type, right.type), extents, sources, is_ahead, frozen)


class JoinedType(NamedTuple):
    """A structure, and what is known of each leaf. Only those that vary become nodes."""

    structure: Structure
    leaves: tuple[_Leaf, ...]

    @staticmethod
    def of(value: Capture, varying: bool = False) -> "JoinedType":
        leaves = [x if _outlives(x) and not varying else _varying(x) for x in value.leaves]
        return JoinedType(value.structure, tuple(leaves))

    def widened(self, value: Capture, key: Key) -> "JoinedType":
        """The layout that holds `value` too: this very one, if it does."""
        structure = self.structure.either(value.structure)
        known = structure.arrange(self.structure, self.leaves, _PRESENT, None)
        new = structure.arrange(value.structure, value.leaves, _PRESENT, None)
        if known is None or new is None:
            message = f"{key} must have the same structure, not {structure} and {value.structure}"
            raise mistake(TypeError, f"{message}: only numbers, arrays and None can vary")
        leaves = tuple([_joined(a, b, key) for a, b in zip(known, new, strict=True)])
        pairs = zip(leaves, known, strict=True)
        same = all(a is b or (isinstance(b, _Varying) and a == b) for a, b in pairs)
        return self if same and structure == self.structure else JoinedType(structure, leaves)

    @property
    def varying(self) -> list[_Varying]:
        return [leaf for leaf in self.leaves if isinstance(leaf, _Varying)]

    def is_as_given(self, value: Capture) -> bool:
        """Whether nothing that is known of `value` while tracing is lost in this layout."""
        return self.structure == value.structure and all(
            not isinstance(leaf, _Varying)
            or (isinstance(field.given, Traced) and leaf[:2] == _varying(field)[:2])
            for leaf, field in zip(self.leaves, value.leaves, strict=True)
        )

    def variables(self) -> list[Var]:
        found = []
        for leaf in self.varying:
            found.append(Var(build.fresh_id(), leaf.type.dtype, leaf.extents))
            found += origins.variables(leaf.sources, len(leaf.extents))
        return found

    def fields(self, value: Capture | None) -> list[_Fixed | None]:
        """What varies of `value`, which this layout holds. None is a value that nothing reads."""
        given: list[Any] | None = [None] * len(self.leaves)
        if value is not None:
            given = self.structure.arrange(value.structure, value.leaves, _PRESENT, None)
        assert given is not None
        both = zip(self.leaves, given, strict=True)
        return [field for leaf, field in both if isinstance(leaf, _Varying)]

    def nodes(self, value: Capture | None) -> list[Node]:
        found = []
        for leaf, field in zip(self.varying, self.fields(value), strict=True):
            found.append(convert(operand(field.held), leaf.type.dtype) if field else _zeros(leaf))
            found += origins.nodes(leaf.sources, len(leaf.extents), field and field.reference)
        return found

    def nest(self, handles: Iterator[Any]) -> Any:
        return self.structure.build(
            next(handles) if isinstance(leaf, _Varying) else leaf and leaf.given
            for leaf in self.leaves
        )


def shared(
    layouts: Mapping[Key, JoinedType], values: Callable[[Key], Capture | None]
) -> dict[Pair, Node]:
    """Where the arrays that vary among `values` share items with each other."""
    fields = [field for key, layout in layouts.items() for field in layout.fields(values(key))]
    return origins.pairs([field and field.reference for field in fields]) if scope.scopes() else {}


def nests(
    layouts: Mapping[Key, JoinedType], pairs: Iterable[Pair], results: Iterator[Node]
) -> dict[Key, Any]:
    """The values that take what varies from `results`, and then a flag for each of `pairs`."""
    handles = []
    for leaf in (leaf for layout in layouts.values() for leaf in layout.varying):
        node = next(results)  # what may be a 0-d array needs a cell, even in a scalar function
        handles.append(handle := Acc(node) if leaf.sources else wrap(node, leaf.type.weak))
        origins.link(handle, leaf.sources, results)
        if leaf.frozen:
            freeze(handle, leaf.frozen)
        if leaf.is_ahead:
            handle.cell.hold(handle.cell.stored)
    origins.link_pairs(handles, pairs, results)
    rest = iter(handles)
    return {key: layout.nest(rest) for key, layout in layouts.items()}


def _zeros(leaf: _Varying) -> Node:
    zero = build.const(0, leaf.type.dtype)
    shape = tuple([build.ZERO if extent is UNKNOWN else extent for extent in leaf.extents])
    return build.generate(TRUE, shape, lambda _: [zero]).results[0] if shape else zero
