"""Tagged unions: values whose type depends on the path taken, so that each path keeps its own.

    top = -1
    if c: top = pixels[i]     ->  top is the Python int -1 where `not c`, and a uint8 where `c`

`joins.type_join` makes them, and `union_dispatch` applies an operation to each alternative.
Only what has no meaning in plain Python, such as the items of `fs.map`, takes their promoted type.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fissile.ir.array import FALSE, TRUE, Affine, Prim, build
from fissile.ir.array.node import Node
from fissile.ir.errors import Unsupported
from fissile.ir.types import BOOL, I64, U64, DType
from fissile.language.notation import METHODS, Notation
from fissile.language.numbers.integers import Integer, integer, is_huge
from fissile.language.operands import (
    SelfConverting,
    Type,
    convert,
    node_of,
    operand,
    promote,
    rank_of,
    type_of,
)
from fissile.language.pytrees import LEAF, Structure
from fissile.language.trace import checks, scope
from fissile.language.trace.ranges import span_of_type
from fissile.language.values import (
    BINARY_OPERATORS,
    NUMBER_ATTRIBUTES,
    OTHER_OPERATORS,
    Acc,
    Exp,
    Traced,
)

#: How many operations deep `chosen` looks for the slot of a constant.
_LEVELS = 3
_RARE = (
    "a power of Python's numbers has changed its type here, which an array cannot follow: "
    "write float(n) ** k for a negative exponent, and complex(x) ** y for a negative base"
)


class Alternative(NamedTuple):
    #: Exactly one alternative's is true.
    flag: Node
    #: A Python number, or a handle. It means nothing where the flag is false.
    value: Any
    #: Whether it comes of `2 ** -1` or `(-1.0) ** 0.5`. Arrays do not take its type.
    is_rare: bool = False
    #: A scalar that equals it. Alternatives share one wherever that is exact, so that
    #: `total = 0` and then floats make one accumulator.
    slot: Node | None = None


def union(alternatives: Sequence[Alternative]) -> Any:
    """The value that is one of `alternatives`."""
    possible = [each for each in alternatives if each.flag is not FALSE] or alternatives[-1:]
    possible = [each for each in possible if each.flag is TRUE] or possible
    if len(possible) == 1:
        return possible[0].value
    has_axes = any(rank_of(each.value) for each in possible)
    return UnionArray(possible) if has_axes else UnionScalar(possible)


def chosen(alternatives: Sequence[Alternative], nodes: Sequence[Node | None]) -> Node | None:
    """The scalar that is `nodes[k]` where alternative `k` holds. None leaves that case open."""
    result = None
    # Constants go last, since what the others compute may serve for them too.
    pairs = sorted(
        zip(alternatives, nodes, strict=True), key=lambda p: not isinstance(p[0].value, Traced)
    )
    for alternative, node in pairs:
        if result is None or node is None:
            result = result or node
        elif not _serves(result, alternative, node):
            result = build.prim("select", alternative.flag, node, result)
    return result


def _serves(general: Node, alternative: Alternative, special: Node) -> bool:
    """Whether `general` is `special` wherever the constant `alternative` is in its slot."""
    if alternative.slot is None or isinstance(alternative.value, Traced):
        return False
    slot, value = (
        build.unpinned(alternative.slot),
        convert(alternative.value, alternative.slot.dtype),
    )

    def replaced(node: Node, levels: int) -> Node:
        node = build.unpinned(node)
        if node is slot or not (levels and isinstance(node, Prim | Affine)):
            return value if node is slot else node
        return build.remake(node, functools.cache(lambda part: replaced(part, levels - 1)))

    return replaced(general, _LEVELS) is replaced(special, _LEVELS)


def types_of(value: Any) -> list[Type]:
    """The types that the operand `value` may have."""
    parts = value.alternatives if isinstance(value, Union) else [Alternative(TRUE, value)]
    return [type_of(each.value) for each in parts]


def promoted_type(alternatives: Sequence[Alternative]) -> Type:
    """NumPy's promotion, but wide enough for each Python `int`."""
    usual = [each.value for each in alternatives if not each.is_rare] or [alternatives[0].value]
    found = functools.reduce(promote, map(type_of, usual))
    for value in usual:
        if type_of(value) == (I64, True) and found.dtype.kind in "iu" and not found.weak:
            is_held = span_of_type(found.dtype).holds(integer(value).span)
            if not is_held and (found.dtype != U64 or isinstance(value, int)):
                found = promote(found, Type(I64))
    return found


class Union(Traced):
    """What unions of scalars and of arrays share. Its `dtype` and `node` are promoted."""

    __slots__ = ()
    is_union = True
    alternatives: tuple[Alternative, ...]

    def _hold(self, alternatives: Sequence[Alternative], stand_in: Node) -> None:
        Traced.__init__(self, stand_in, promoted_type(alternatives).weak and not stand_in.rank)
        self.alternatives = tuple(alternatives)  # type: ignore[misc]  # a slot of each subclass

    def usual(self) -> Any:
        """The same value, which is checked not to be a rare alternative."""
        kept = [each for each in self.alternatives if not each.is_rare]
        if not kept or len(kept) == len(self.alternatives):
            return self
        rare = checks.either(*[each.flag for each in self.alternatives if each.is_rare])
        checks.require(checks.negated(rare), Unsupported, _RARE)
        return union(kept)

    def __repr__(self) -> str:
        return " or ".join([repr(each.value) for each in self.alternatives])


def attribute(holder: Any, name: str) -> Any:
    """`holder.name` on each alternative. A method is applied to each when it is called."""
    members = [getattr(cls, name, None) for cls in (Acc, int, float)]
    if any(map(callable, members)):
        return functools.partial(_call_method, name, holder)
    return METHODS["for_each_alternative"](lambda x: getattr(_as_handle(x, name), name), holder)


def _as_handle(value: Any, name: str) -> Any:
    """A Python number has the attributes of arrays too, as it does at run time."""
    return value if hasattr(value, name) else Exp(node_of(value), weak=True)


def _call_method(name: str, holder: Any, /, *args: Any, **options: Any) -> Any:
    def call(x: Any, /, *args: Any, **options: Any) -> Any:
        return getattr(_as_handle(x, name), name)(*args, **options)

    return METHODS["for_each_alternative"](call, holder, *args, **options)


class UnionScalar(Union, Exp, SelfConverting):
    __module__ = "fissile"
    __slots__ = ("alternatives",)

    def __init__(self, alternatives: Sequence[Alternative]) -> None:
        self._hold(alternatives, build.blank(promoted_type(alternatives).dtype, 0))

    @property
    def slot(self) -> Node | None:
        """The scalar that equals it on every path, if there is one."""
        slots = {each.slot for each in self.alternatives}
        flags = {getattr(each.value, "is_large", FALSE) for each in self.alternatives}
        return slots.pop() if len(slots) == 1 and flags == {FALSE} else None

    @property
    def node(self) -> Node:
        return convert(operand(self.usual()), self.dtype)

    def converted(self, dtype: DType) -> Node:
        self.extents  # noqa: B018  (an escape is refused)
        nodes: list[Node | None] = []
        for each in self.alternatives:
            with checks.only_where(each.flag):
                nodes.append(_converted(each.value, dtype))
        return scope.carry_checks(chosen(self.alternatives, nodes) or build.blank(dtype, 0))

    def __copy__(self) -> Self:
        return self


def _converted(value: Any, dtype: DType) -> Node | None:
    """None, with a check that fails, if a Python number cannot become `dtype`."""
    try:
        if type_of(value) == (np.dtype(complex), True) and dtype.kind not in "bc":
            raise TypeError(f"a complex number cannot be converted to {dtype}: take its .real")
        return convert(value, dtype)
    except (OverflowError, TypeError) as error:
        fail_with(error)
        return None


def fail_with(error: Exception) -> None:
    """Puts off `error`, which tracing an alternative has raised, until the program gets there."""
    message = str(error).partition("\n  at ")[0]
    checks.require(FALSE, type(error), checks.literally(message))


class UnionArray(Union):
    """At least one of its alternatives has axes."""

    __module__ = "fissile"
    __slots__ = ("alternatives",)

    def __init__(self, alternatives: Sequence[Alternative]) -> None:
        rank = max(rank_of(each.value) for each in alternatives)
        self._hold(alternatives, build.blank(promoted_type(alternatives).dtype, rank))

    @property
    def node(self) -> Node:
        ranks = sorted({rank_of(each.value) for each in self.alternatives})
        if len(ranks) > 1:
            message = f"this value has {ranks[0]} axes on one path and {ranks[1]} on another"
            raise scope.mistake(Unsupported, f"{message}: give both the full shape")
        found: Node = METHODS["for_each_alternative"](
            lambda x: Acc(convert(x, self.dtype)), self
        ).node
        return found

    @property
    def extents(self) -> tuple[Node, ...]:
        return self.node.shape

    def __copy__(self) -> Any:
        return union([each._replace(value=_copy(each.value)) for each in self.alternatives])

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))


def _copy(value: Any) -> Any:
    return value.__copy__() if isinstance(value, Traced) else value


def _dispatched(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def call(*operands: Any) -> Any:
        return METHODS["for_each_alternative"](
            function, *(operands[::-1] if is_reflected else operands)
        )

    return call


for _name in [*BINARY_OPERATORS.split(), "matmul"]:
    _stem, _function = _name.rstrip("_"), divmod if _name == "divmod" else getattr(operator, _name)
    setattr(UnionArray, f"__{_stem}__", _dispatched(_function))
    setattr(UnionArray, f"__r{_stem}__", _dispatched(_function, is_reflected=True))
    if _name != "divmod":
        setattr(UnionArray, f"__i{_stem}__", _dispatched(getattr(operator, f"i{_stem}")))
for _name in [*OTHER_OPERATORS.split(), "getitem", "setitem"]:
    setattr(UnionArray, f"__{_name}__", _dispatched(getattr(operator, _name)))
for _name in (*vars(Notation), *NUMBER_ATTRIBUTES.split(), "copy", "fill", "item", "sort"):
    if not _name.startswith("_") and _name != "device":
        setattr(Union, _name, property(functools.partial(attribute, name=_name)))
for _name in ("shape", "size", "base", "flags", "flat", "partition", "put", "strides"):
    setattr(UnionArray, _name, property(functools.partial(attribute, name=_name)))


def open_unions(
    leaves: Sequence[Any], structure: Structure, may_widen: bool = False
) -> tuple[list[Any], Structure]:
    """A flattened nest that leaves the program, with nothing but plain handles for leaves.

    Its structure picks the alternative that holds. With `may_widen`, a Python number may come out
    as a NumPy scalar of the same value.
    """
    opened = [_opened(leaf, may_widen) for leaf in leaves]
    if all(part is LEAF for _, part in opened):
        return [own[0] for own, _ in opened], structure
    return [x for own, _ in opened for x in own], structure.grafted(part for _, part in opened)


def _opened(leaf: Any, may_widen: bool) -> tuple[list[Any], Structure]:
    if is_huge(leaf):
        return [], Structure("kept", leaf)
    if may_widen and type(leaf) is int and leaf >= 1 << 63:
        return [np.uint64(leaf)], LEAF
    if isinstance(leaf, Integer) and leaf.is_large is not FALSE:
        parts = [Exp(leaf.whole().bits), Exp(leaf.is_large)]
        return parts, Structure("computed", _as_scalar if may_widen else _as_int, (), (LEAF, LEAF))
    if not isinstance(leaf, Union):
        return [leaf], LEAF
    if may_widen and isinstance(leaf, UnionScalar) and leaf.slot is not None:
        return [Exp(convert(leaf, leaf.slot.dtype), leaf.weak)], LEAF
    leaves: list[Any] = []
    children: list[Structure] = []
    for each in leaf.alternatives:
        own, part = _opened(each.value, may_widen)
        leaves += Exp(each.flag), *own
        children += LEAF, part
    return leaves, Structure("computed", _picked, (), tuple(children))


def is_picked(structure: Structure) -> bool:
    """Whether `structure` is an opened union: a flag and a value for each alternative."""
    return structure.kind == "computed" and structure.detail is _picked


def _picked(*parts: Any) -> Any:
    flags, values = parts[::2], parts[1::2]
    if isinstance(flags[0], Traced):
        return union([Alternative(convert(f, BOOL), x) for f, x in zip(flags, values, strict=True)])
    return next(value for flag, value in zip(flags, values, strict=True) if np.asarray(flag))


def _as_int(bits: Any, is_large: Any) -> Any:
    if isinstance(bits, Traced):
        span = span_of_type(I64).hull(span_of_type(U64))
        return Integer(bits.node, span, TRUE, is_large.node)
    return int(np.asarray(bits)) + (int(np.asarray(is_large)) << 64)


def _as_scalar(bits: Any, is_large: Any) -> Any:
    found = _as_int(bits, is_large)
    if isinstance(found, Traced):
        return found
    return np.uint64(found) if found >= 1 << 63 else np.int64(found)
