"""What the values that meet after a branch, or at the head of a loop, have in common.

(1, x) and (1, y)      ->  (the constant 1, a run-time value): see `leaf_join`
None and (i, d)        ->  an optional pair
"""

import enum
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fissile.ir.array import Var, build
from fissile.ir.array.node import Node
from fissile.ir.errors import Unsupported
from fissile.language.compound import times
from fissile.language.interop.data import is_data
from fissile.language.joins.leaf_join import Fixed, Form, Held, Varying
from fissile.language.memory.storage import Cell
from fissile.language.mutation import origins
from fissile.language.mutation.origins import Pair, Tie
from fissile.language.notation import METHODS
from fissile.language.numbers.unions import Alternative, chosen
from fissile.language.operands import WEAK_TYPES, Deferred
from fissile.language.pytrees import Structure, flatten
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Traced

#: Names one of the values. Its `str` is the subject of the error, where they cannot agree.
Key: TypeAlias = Hashable
#: What to do about values that cannot agree. If it returns, they are left out.
Refusal: TypeAlias = Callable[[Key, Exception], None]


def refuse(key: Key, error: Exception) -> None:
    raise error


def is_static(leaf: Any) -> bool:
    """Whether `leaf` is neither a number nor an array, and so can never be a run-time value."""
    if isinstance(leaf, enum.Enum | bytearray | memoryview):
        return True
    if isinstance(leaf, int | float | complex) and not isinstance(leaf, np.generic):
        return type(leaf) not in WEAK_TYPES  # a subclass may have its own arithmetic
    return not (isinstance(leaf, Traced | Deferred | int | float | complex) or is_data(leaf))


#: None is a field of an optional that has been absent on every path.
_Leaf: TypeAlias = Fixed | Varying | None
_PRESENT = Fixed.of(True)


class Capture(NamedTuple):
    """A nest as it is at one moment."""

    leaves: list[Fixed]
    structure: Structure

    @property
    def cells(self) -> list[Cell]:
        """The whole arrays that it refers to."""
        found = [x.reference.origin for leaf in self.leaves for x in leaf.held if x.reference]
        return [root for root, tie in found if tie is Tie.SAME and isinstance(root, Cell)]


def capture(
    value: Any, by_reference: bool = False, swap: Callable[[Any], Any] = lambda part: part
) -> Capture:
    """`by_reference` is how Python's variables hold arrays: they stay the same arrays."""
    carried = lambda part: METHODS["carried list"](times.carried(swap(part)), by_reference)
    leaves, structure = flatten(value, keep=is_static, swap=carried)
    return Capture([Fixed.of(leaf, by_reference) for leaf in leaves], structure)


def _outlives(leaf: Fixed) -> bool:
    """Whether `leaf` means something here, outside the scope in which it was captured."""
    home = leaf.given._home if isinstance(leaf.given, Traced) else None
    return home is None or home in scope.scopes()


def _is_same(a: Any, b: Any) -> bool:
    # `repr` tells 0.0 from -0.0.
    return a is b or (type(a) is type(b) and isinstance(a, int | float) and repr(a) == repr(b))


#: A loop's state that grows deeper than this is taken never to settle.
_DEEPEST = 16


def _depth(structure: Structure) -> int:
    return 1 + max(map(_depth, structure.children), default=0)


def _has_classes(joined: Structure, *given: Structure) -> bool:
    """Whether no tuple of `given` would come out of the join as a NamedTuple, or the reverse."""
    for each in given:
        if each == joined or each.kind == "kept":
            continue
        if joined.kind == "optional" and each.kind != "optional":
            parts = [(joined.children[1], each)]
        elif each.kind in ("sequence", "namedtuple") and each.detail is not joined.detail:
            return False
        elif each.kind == "dict":
            by_key = dict(zip(each.keys, each.children))
            parts = [(x, by_key.get(key, x)) for key, x in zip(joined.keys, joined.children)]
        else:
            parts = list(zip(joined.children, each.children))
        if not all(_has_classes(*pair) for pair in parts):
            return False
    return True


class JoinedType(NamedTuple):
    """A structure, and what is known of each leaf. Only those that vary become nodes."""

    structure: Structure
    leaves: tuple[_Leaf, ...]
    #: As for `Varying`.
    is_carried: bool = False
    promotes: bool = False

    @staticmethod
    def of(
        value: Capture, varying: bool = False, is_carried: bool = False, promotes: bool = False
    ) -> "JoinedType":
        leaves = [
            x if _outlives(x) and not varying else Varying.of(x, is_carried, promotes)
            for x in value.leaves
        ]
        return JoinedType(value.structure, tuple(leaves), is_carried, promotes)

    def widened(self, value: Capture, key: Key) -> "JoinedType":
        """The type that holds `value` too: this very one, if it does."""
        structure = self.structure.either(value.structure)
        if self.is_carried and _depth(structure) > max(_DEEPEST, _depth(self.structure)):
            message = f"{key} are nested deeper at each step, as a linked list is"
            raise mistake(TypeError, f"{message}: append to a list instead")
        known = structure.arrange(self.structure, self.leaves, _PRESENT, None)
        new = structure.arrange(value.structure, value.leaves, _PRESENT, None)
        if known is None or new is None:
            message = f"{key} must have the same structure, not {structure} and {value.structure}"
            raise mistake(TypeError, f"{message}: only numbers, arrays and None can vary")
        if not (self.promotes or _has_classes(structure, self.structure, value.structure)):
            message = f"{key} must have the same class, not {structure} and {value.structure}"
            raise mistake(TypeError, f"{message}: make the same kind of tuple on every path")
        leaves = tuple([self._joined(a, b, key) for a, b in zip(known, new, strict=True)])
        pairs = zip(leaves, known, strict=True)
        same = all(a is b or (isinstance(b, Varying) and a == b) for a, b in pairs)
        if same and structure == self.structure:
            return self
        return self._replace(structure=structure, leaves=leaves)

    def _joined(self, known: _Leaf, new: Fixed | None, key: Key) -> _Leaf:
        if isinstance(known, Fixed) and new is not None and _is_same(known.given, new.given):
            return known
        either = known or new
        found = either and Varying.of(either, self.is_carried, self.promotes)
        return found.widened(new, key) if found and known and new else found

    @property
    def _varying(self) -> list[Varying]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Varying)]

    @property
    def varying(self) -> list[Form]:
        """Each alternative of each leaf that varies."""
        return [form for leaf in self._varying for form in leaf.forms]

    def is_as_given(self, value: Capture) -> bool:
        """Whether nothing that is known of `value` while tracing is lost in this type."""
        return self.structure == value.structure and all(
            not isinstance(leaf, Varying)
            or (
                isinstance(field.given, Traced)
                and [x[:2] for x in leaf.given] == [Form.of(x)[:2] for x in field.held]
            )
            for leaf, field in zip(self.leaves, value.leaves, strict=True)
        )

    def variables(self) -> list[Var]:
        return [variable for leaf in self._varying for variable in leaf.variables()]

    def _arranged(self, value: Capture | None) -> list[tuple[Varying, Fixed | None]]:
        given: list[Any] | None = [None] * len(self.leaves)
        if value is not None:
            given = self.structure.arrange(value.structure, value.leaves, _PRESENT, None)
        assert given is not None
        both = zip(self.leaves, given, strict=True)
        return [(leaf, field) for leaf, field in both if isinstance(leaf, Varying)]

    def fields(self, value: Capture | None) -> list[Held | None]:
        """What `value`, which this type holds, has of each of `varying`."""
        return [held for leaf, field in self._arranged(value) for held in leaf.fields(field)]

    def _nodes(self, value: Capture | None) -> list[Node | None]:
        return [node for leaf, field in self._arranged(value) for node in leaf.nodes(field)]

    def nodes(self, value: Capture | None) -> list[Node]:
        """The values of `variables`. None is a value that nothing reads."""
        return self._filled(self._nodes(value))

    def _filled(self, nodes: Sequence[Node | None]) -> list[Node]:
        if None not in nodes:
            return list(nodes)  # type: ignore[arg-type]
        pairs = zip(nodes, self.variables(), strict=True)
        return [node or build.const(0, variable.dtype) for node, variable in pairs]

    def nest(self, results: Iterator[Node], handles: list[Any]) -> Any:
        """The value that takes its `nodes` from `results`. `handles` gets each of `varying`."""
        return self.structure.build(
            [
                leaf.value(results, handles) if isinstance(leaf, Varying) else leaf and leaf.given
                for leaf in self.leaves
            ]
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
    handles: list[Any] = []
    found = {key: layout.nest(results, handles) for key, layout in layouts.items()}
    origins.link_pairs(handles, pairs, results)
    return found


def merged(alternatives: Sequence[Alternative], values: Sequence[Any]) -> Any:
    """The one of `values`, which are nests of scalars, whose alternative holds."""
    captures = [capture(value) for value in values]
    for each, (leaves, _) in zip(alternatives, captures, strict=True):
        leaves[:] = [leaf.as_rare() if each.is_rare else leaf for leaf in leaves]
    layout = JoinedType.of(captures[0])
    for other in captures[1:]:
        try:
            layout = layout.widened(other, "the results for each type of a value")
        except TypeError as error:  # Python would have only one of them
            raise Unsupported(str(error)) from None
    columns = zip(*map(layout._nodes, captures), strict=True)
    return layout.nest(iter(layout._filled([chosen(alternatives, c) for c in columns])), [])
