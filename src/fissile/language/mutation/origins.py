"""Which older arrays a variable may name, as scalars that a branch or a loop carries beside it.

t = a if c else b[1:]    ->  t, is_a, is_view_of_b, start, stride = cond(c, ...)
if c: p = q = a * 2      ->  p, q, q_is_p, ... = cond(c, ...)
"""

import enum
import heapq
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

from fissile.ir.array import FALSE, TRUE, Var, build
from fissile.ir.array.build import ZERO, prim, ravel, unravel
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.ir.types import BOOL, I64
from fissile.language.memory import layouts
from fissile.language.memory.places import (
    Place,
    are_disjoint,
    converts,
    is_contiguous,
    is_writable,
    locate,
    root_of,
    settle,
    unit_steps,
    windows,
)
from fissile.language.memory.storage import Cell
from fissile.language.memory.tiles import RegisterArray
from fissile.language.mutation.aliases import AliasSet, both, either, offset, same
from fissile.language.trace import scope
from fissile.language.trace.speculation import assumed, revise
from fissile.language.trace.state import current
from fissile.language.values import Acc

Root: TypeAlias = Cell | RegisterArray

_SCRATCH = "a branch or a loop cannot carry this view of a small local array: bind a `.copy()`"
#: Why an array is frozen, and the assumption that such arrays leave the program more than once.
KEPT = "a host call has kept this array, and would not see a later write: give it a `.copy()`"
LEAVES_AGAIN = "what a host call has kept leaves again"
#: That it matters which views, of the same items, are one object.
TELLS_VIEWS_APART = "views are told apart"
#: The `identity` of a view that has outlived the kept array which it shows.
LOST_VIEW = -1


class Tie(enum.Enum):
    SAME = enum.auto()
    VIEW = enum.auto()
    #: They share items in a way that cannot be followed.
    MAY_ALIAS = enum.auto()
    #: These have no root, and tell of the array itself: see the fields of `Cell`.
    LAYOUT = enum.auto()
    READ_ONLY = enum.auto()
    ARRAY = enum.auto()
    IDENTITY = enum.auto()


class Origin(NamedTuple):
    root: Root
    tie: Tie


_LAYOUT, _READ_ONLY, _ARRAY, _IDENTITY = (
    Origin(cast(Root, None), tie) for tie in (Tie.LAYOUT, Tie.READ_ONLY, Tie.ARRAY, Tie.IDENTITY)
)


def _width(tie: Tie, rank: int) -> int:
    """How many integers go with the flag of `tie`. Most are a position and strides."""
    return rank + 1 if tie in (Tie.VIEW, Tie.LAYOUT) else int(tie is Tie.IDENTITY)


class Reference(NamedTuple):
    """An array as a variable holds it."""

    origin: Origin
    #: For a view: see `aliases.offset`.
    strides: Nodes
    #: Whether the root has been assigned into.
    is_written: bool
    place: Place
    #: Only where something needs it.
    identity: Node | None = None

    @staticmethod
    def to(handle: Acc) -> "Reference":
        root = root_of(place := handle.place)
        is_lent = assumed(LEAVES_AGAIN) and is_kept(root)
        own = identity(handle) if is_lent or assumed(TELLS_VIEWS_APART) else None
        if isinstance(place, Cell):
            return Reference(Origin(root, Tie.SAME), (), place.is_written, place, own)
        if is_lent and root.owner is scope.innermost():
            own = build.const(LOST_VIEW)
        if converts(place) or is_affine(place) is not TRUE:
            return Reference(Origin(root, Tie.MAY_ALIAS), (), False, place, own)
        return Reference(Origin(root, Tie.VIEW), _positions(place), False, place, own)


def is_affine(place: Place) -> Node:
    """Whether the row-major position in its root of an item of `place` is affine in its indices.

    That can fail only for a reshape of an array that lies in memory in another order.
    """
    return build.conjunction(
        view.window.is_affine(_positions(view.parent)[1:])
        for view in windows(place)
        if view.window.is_affine and not is_contiguous(view.parent)
    )


def _positions(place: Place) -> Nodes:
    return _strides(lambda at: ravel(locate(place, at), root_of(place).shape), len(place.shape))


def _strides(position: Callable[[Nodes], Node], rank: int) -> Nodes:
    """An affine `position`, which a few samples describe."""
    start, *neighbours = map(position, unit_steps(rank))
    return (start, *[prim("subtract", each, start) for each in neighbours])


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


def ties(root: Root) -> _Found:
    """`root` itself, and every array that it may be, or be a view of."""
    return _climb(Reference(Origin(root, Tie.SAME), (), False, root), lambda _: False, twins=True)


def identical(one: Acc, other: Acc) -> Node:
    """`one is other`, for handles that a branch or a loop may have made of one array."""
    left, right = one.place, other.place
    if may_be_one_view(one, other):
        return prim("equal", identity(one), identity(other))
    if one is other or not (isinstance(left, Cell) and isinstance(right, Cell)):
        return TRUE if one is other else FALSE
    return FALSE if left is right else same(left, right)


def is_kept(root: Root) -> bool:
    """Whether a host call may have kept this array."""
    if not isinstance(root, Cell):
        return False
    family = [member.cell for member in root.alias_set.family.members] if root.alias_set else ()
    return any(cell.frozen is KEPT for cell in (root, *family))


def may_be_one_view(one: Acc, other: Acc) -> bool:
    """Whether a branch or a loop may have made two handles of one view. Their `identity` tells."""
    cells = [x.place for x in (one, other) if isinstance(x.place, Cell)]
    if one is other or one.ndim != other.ndim or not any(x.alias_set for x in cells):
        return False
    mine, theirs = [
        {
            x.root
            for x in ties(root_of(each.place))
            if x.tie is not Tie.SAME or each.place not in cells
        }
        for each in (one, other)
    ]
    if mine.isdisjoint(theirs):
        return False
    if not assumed(TELLS_VIEWS_APART):
        revise(TELLS_VIEWS_APART)
    return True


def identity(array: Acc) -> Node:
    """An integer that tells an array object from all others, also those of a loop's other steps."""
    if isinstance(place := array.place, Cell):
        return _of_cell(place)
    views = current.copies.views
    if id(place) not in views:
        views[id(place)] = place, _new_identity(array._home)
    found: Node = views[id(place)][1]
    return found


def _of_cell(cell: Cell) -> Node:
    found, links = _own_identity(cell), cell.alias_set
    for source, flag in (links.twins | links.sources).items() if links else ():
        found = prim("select", flag, _of_cell(source), found)
    return found


def _own_identity(cell: Cell) -> Node:
    if cell.identity is None:
        cell.identity = _new_identity(cell.owner)
    return cell.identity


def _new_identity(home: Any) -> Node:
    scopes, serial = scope.scopes(), current.copies.serial()
    around = scopes[: scopes.index(home) + 1] if home in scopes else ()
    steps = [step for step in current.copies.steps if step.scope in around]
    found: Node = steps[-1].identity(serial) if steps else build.const(serial)
    return found


def _traits(reference: Reference) -> _Found:
    """What sets `reference` apart from a new array or a scalar."""
    place = reference.place
    found: _Found = {} if reference.identity is None else {_IDENTITY: (TRUE, reference.identity)}
    if (read_only := root_of(place).read_only if is_writable(place) else TRUE) is not FALSE:
        found[_READ_ONLY] = (read_only,)
    if not place.shape:
        found[_ARRAY] = (place.is_array if isinstance(place, Cell) else TRUE,)
    elif layouts.is_exact() and not layouts.is_plainly_dense(place):
        shape, strides = layouts.strided(place)
        if strides != layouts.dense(shape, place.dtype.itemsize):
            found[_LAYOUT] = (TRUE, ZERO, *strides)
    return found


def origins(reference: Reference) -> tuple[Origin, ...]:
    """The arrays in scope with which `reference` may share items, and then its traits."""
    shared = [origin for origin in _climb(reference, _is_open) if origin.root.is_open]
    traits = _traits(reference)
    if shared or traits:
        settle(reference.place)
    return (*shared, *traits)


def variables(known: Iterable[Origin], rank: int) -> list[Var]:
    types = [[BOOL, *[I64] * _width(origin.tie, rank)] for origin in known]
    return [build.var(dtype) for dtype in itertools.chain(*types)]


def nodes(known: Collection[Origin], rank: int, reference: Reference | None) -> list[Node]:
    """The values of `variables` for `reference`."""
    found: _Found = {}
    if reference and known:
        found = _climb(reference, {x.root for x in known}.__contains__) | _traits(reference)
    unused = {origin: (FALSE, *[ZERO] * _width(origin.tie, rank)) for origin in known}
    return [x for origin in known for x in found.get(origin, unused[origin])]


def link(handle: Any, known: Iterable[Origin], results: Iterator[Node]) -> None:
    """Ties `handle` to its origins. `results` are those of one branch or loop, from `nodes`."""
    if handle.ndim and not layouts.is_exact():
        handle.cell.layout = layouts.UNTRACKED
    for origin in known:
        flag = next(results)
        strides = tuple(itertools.islice(results, _width(origin.tie, handle.ndim)))
        if flag is not FALSE and isinstance(handle, Acc):
            _link(handle, origin, flag, strides, results)


def link_to(handle: Acc, place: Place, flag: Node) -> None:
    """Makes the new array `handle` share the items of `place`, where `flag` holds."""
    root, group = root_of(place), object() if scope.scopes() else None
    if place is root:
        return _link(handle, Origin(root, Tie.SAME), flag, (), group)
    is_followed = FALSE if converts(place) else is_affine(place)
    for tie, where in (Tie.VIEW, is_followed), (Tie.MAY_ALIAS, prim("invert", is_followed)):
        if where is not FALSE:
            _link(handle, Origin(root, tie), both(flag, where), _positions(place), group)


def _link(handle: Acc, origin: Origin, flag: Node, strides: Nodes, group: object) -> None:
    cell, (root, tie) = handle.cell, origin
    if tie is Tie.LAYOUT:
        pairs = zip(strides[1:], layouts.dense(cell.shape, cell.dtype.itemsize), strict=True)
        chosen = tuple([prim("select", flag, *pair) for pair in pairs])
        cell.layout = layouts.Layout(lambda: chosen)
    elif tie is Tie.READ_ONLY:
        cell.read_only = flag
    elif tie is Tie.IDENTITY:
        cell.identity = prim("select", flag, *strides, _own_identity(cell))
    elif tie is Tie.ARRAY:
        cell.is_array = flag
    elif tie is Tie.VIEW and root.dtype == handle.dtype and root.shape:
        _alias_set(handle, group).show(root, strides, flag)
    elif isinstance(root, Cell):
        _tie(handle, root, tie, flag, group)
    elif root.dtype == handle.dtype or tie is Tie.MAY_ALIAS:
        scope.require(prim("invert", flag), scope.site(Unsupported, _SCRATCH))


def _alias_set(handle: Acc, group: object) -> AliasSet:
    return handle.cell.alias_set or AliasSet(handle.cell, group)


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
        if tangled is not FALSE:
            settle(one.place)
            settle(other.place)
            if one.origin.root is other.origin.root:
                tangled = both(tangled, prim("invert", are_disjoint(one.place, other.place)))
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
        if (flag := next(results)) is not FALSE and isinstance(handles[first], Acc):
            _tie(handles[second], _alias_set(handles[first], results).cell, tie, flag, results)
