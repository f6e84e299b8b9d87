"""Which older arrays a variable may name, as scalars that a branch or a loop carries beside it.

t = a if c else b[1:]    ->  t, is_a, is_view_of_b, start, stride = cond(c, ...)
if c: p = q = a * 2      ->  p, q, q_is_p, ... = cond(c, ...)
"""

import enum
import heapq
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from fissile.ir.array import FALSE, TRUE, Var, build
from fissile.ir.array.build import ONE, ZERO, prim, ravel
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import BOOL, I64
from fissile.language.mutation.aliases import AliasSet, both, either, offset, same
from fissile.language.mutation.places import Place, locate, root_of
from fissile.language.mutation.storage import Cell
from fissile.language.mutation.tiles import RegisterArray
from fissile.language.mutation.views import unravel
from fissile.language.values import Acc

Root: TypeAlias = Cell | RegisterArray


class Tie(enum.Enum):
    SAME = enum.auto()
    VIEW = enum.auto()
    #: They share items in a way that cannot be followed.
    MAY_ALIAS = enum.auto()


class Origin(NamedTuple):
    root: Root
    tie: Tie


class Reference(NamedTuple):
    """An array as a variable holds it."""

    origin: Origin
    #: For a view: see `aliases.offset`.
    strides: Nodes
    #: Whether the root has been assigned into.
    is_written: bool

    @staticmethod
    def to(place: Place, rank: int) -> "Reference":
        root = root_of(place)
        if isinstance(place, Cell):
            return Reference(Origin(root, Tie.SAME), (), place.is_written)
        strides = _strides(lambda at: ravel(locate(place, at), root.shape), rank)
        return Reference(Origin(root, Tie.VIEW), strides, False)


def _strides(position: Callable[[Nodes], Node], rank: int) -> Nodes:
    """Every view is affine in the row-major positions of its root, so a few samples describe it."""
    start = position((ZERO,) * rank)
    units = [tuple([ONE if k == axis else ZERO for k in range(rank)]) for axis in range(rank)]
    return (start, *[prim("subtract", position(unit), start) for unit in units])


#: Where a tie holds, and then the strides if it is a view.
_Found: TypeAlias = dict[Origin, Nodes]


def _parents(cell: Cell, tie: Tie, strides: Nodes, twins: bool) -> Iterator[tuple[Origin, Nodes]]:
    """The links of `cell`, for something that has `tie` to it."""
    alias_set: AliasSet = cell.alias_set
    for source, flag in (
        alias_set.sources | alias_set.twins if twins else alias_set.sources
    ).items():
        yield Origin(source, tie), (flag, *strides)
    for other, flag in alias_set.tangles.items():
        if twins or other.alias_set.group is not alias_set.group:
            yield Origin(other, Tie.MAY_ALIAS), (flag,)
    for view, flag in alias_set.views.items():
        if tie is Tie.SAME:
            yield Origin(view.root, Tie.VIEW), (flag, *view.strides)
        elif tie is Tie.VIEW:
            inner = view.strides
            position = lambda at, by=inner: offset(by, unravel(offset(strides, at), cell.shape))
            yield Origin(view.root, tie), (flag, *_strides(position, len(strides) - 1))
        elif isinstance(view.root, Cell):
            yield Origin(view.root, tie), (flag,)


def _climb(start: Reference, stops_at: Callable[[Root], bool], twins: bool = False) -> _Found:
    """All that `start` is tied to, as far as the roots that it `stops_at`."""
    found: _Found = {start.origin: (TRUE, *start.strides)}
    youngest_first = [(0, 0, start.origin)]
    while youngest_first:
        root, tie = origin = heapq.heappop(youngest_first)[-1]
        if stops_at(root) or not (isinstance(root, Cell) and root.alias_set):
            continue
        flag, *strides = found[origin]
        for parent, (where, *new) in _parents(root, tie, tuple(strides), twins):
            where = both(flag, where)
            if parent not in found:
                found[parent] = (where, *new)
                heapq.heappush(youngest_first, (-parent.root.birth, len(found), parent))
            else:
                known, *old = found[parent]
                merged = [prim("select", where, *pair) for pair in zip(new, old, strict=True)]
                found[parent] = (either(known, where), *merged)
    return found


def _is_open(root: Root) -> bool:
    return root.is_open


def origins(reference: Reference) -> tuple[Origin, ...]:
    """The arrays in scope with which `reference` may share items."""
    return tuple([origin for origin in _climb(reference, _is_open) if origin.root.is_open])


def variables(known: Iterable[Origin], rank: int) -> list[Var]:
    types = [[BOOL, *[I64] * (rank + 1) * (origin.tie is Tie.VIEW)] for origin in known]
    return [build.var(dtype) for dtype in itertools.chain(*types)]


def nodes(known: Collection[Origin], rank: int, reference: Reference | None) -> list[Node]:
    """The values of `variables` for `reference`."""
    roots = {origin.root for origin in known}
    found = _climb(reference, roots.__contains__) if reference and known else {}
    unused = {Tie.VIEW: (FALSE, *[ZERO] * (rank + 1))}
    return [x for origin in known for x in found.get(origin, unused.get(origin.tie, (FALSE,)))]


def link(handle: Acc, known: Iterable[Origin], results: Iterator[Node]) -> None:
    """Ties `handle` to its origins. `results` are those of one branch or loop, from `nodes`."""
    for root, tie in known:
        flag = next(results)
        strides = tuple(itertools.islice(results, (handle.ndim + 1) * (tie is Tie.VIEW)))
        if flag is FALSE or not root.shape:
            continue
        if tie is Tie.VIEW and root.dtype == handle.dtype:
            _alias_set(handle, results).show(root, strides, flag)
        elif isinstance(root, Cell):
            _tie(handle, root, tie, flag, results)


def _alias_set(handle: Acc, group: object) -> AliasSet:
    assert isinstance(handle.place, Cell)
    return handle.place.alias_set or AliasSet(handle.place, group)


def _tie(handle: Acc, other: Cell, tie: Tie, flag: Node, group: object) -> None:
    alias_set = _alias_set(handle, group)
    (alias_set.link if tie is Tie.SAME and other.dtype == handle.dtype else alias_set.tangle)(
        other, flag
    )


class Pair(NamedTuple):
    """Two of the results of a branch or a loop that may share items, by their positions."""

    first: int
    second: int
    tie: Tie


def pairs(references: Sequence[Reference | None]) -> dict[Pair, Node]:
    """Where the results share items in a way that their origins do not tell."""
    given = {at: reference for at, reference in enumerate(references) if reference}
    new = {at: _new_roots(reference) for at, reference in given.items()}
    found: dict[Pair, Node] = {}
    for (first, one), (second, other) in itertools.combinations(given.items(), 2):
        is_same: Node = FALSE
        match one.origin, other.origin:
            case (Cell() as left, Tie.SAME), (Cell() as right, Tie.SAME) if left is right or (
                left.alias_set and right.alias_set
            ):
                is_same = found[Pair(first, second, Tie.SAME)] = same(left, right)
        tangled: Node = FALSE
        for mine, theirs in itertools.product(new[first], new[second]):
            if mine.root is theirs.root and {mine.tie, theirs.tie} != {Tie.SAME}:
                tangled = either(tangled, both(new[first][mine], new[second][theirs]))
        found[Pair(first, second, Tie.MAY_ALIAS)] = both(tangled, prim("invert", is_same))
    return {pair: flag for pair, flag in found.items() if flag is not FALSE}


def _new_roots(reference: Reference) -> Mapping[Origin, Node]:
    """The arrays whose scope has closed that `reference` shows, where it shows no other."""
    found = _climb(reference, _is_open, twins=True)
    is_new: Node = TRUE
    for origin, (flag, *_) in found.items():
        is_new = both(is_new, prim("invert", flag)) if origin.root.is_open else is_new
    flags = {origin: both(is_new, x[0]) for origin, x in found.items() if not origin.root.is_open}
    return {origin: flag for origin, flag in flags.items() if flag is not FALSE}


def link_pairs(handles: Sequence[Acc], known: Iterable[Pair], results: Iterator[Node]) -> None:
    for first, second, tie in known:
        if (flag := next(results)) is not FALSE:
            _tie(handles[second], _alias_set(handles[first], results).cell, tie, flag, results)
