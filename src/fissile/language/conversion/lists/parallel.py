"""A comprehension whose elements are independent, as collective operations.

    [f(x) for x in xs]            ->  generate(len(xs), i -> f(xs[i]))
    [f(x) for x in xs if p(x)]    ->  filter(len(xs), i -> p(xs[i]), f(xs[i]))
    [[0] * m for _ in xs]         ->  one generate of (len(xs), m), and a handle for each row

Where that could differ from Python, the answer is None and the caller runs a loop.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fissile.ir.array import FALSE, Check, Filter, Foreign, Reshape, Result, build
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import postorder
from fissile.ir.types import I64
from fissile.language.control.branching import choose
from fissile.language.control.sequences import Indexed
from fissile.language.control.snapshot import Snapshot
from fissile.language.conversion.lists import items
from fissile.language.conversion.lists.vectors import Column, Run, plus, times
from fissile.language.indices import integer
from fissile.language.joins import families
from fissile.language.joins.families import Family
from fissile.language.joins.list_join import RunTimeSequence, lifted
from fissile.language.memory.places import is_writable, locate, root_of
from fissile.language.memory.slots import Slot
from fissile.language.memory.storage import Cell, freeze
from fissile.language.mutation.buffers import note
from fissile.language.notation import METHODS
from fissile.language.operands import node_of
from fissile.language.pytrees import Choice
from fissile.language.staging.tabulate import tabulate
from fissile.language.trace import scope
from fissile.language.trace.state import current
from fissile.language.values import Acc, Exp, wrap


class _InOrder(Exception):
    """The elements are not independent."""


class _Elements:
    """What tracing an element has shown. No snapshot takes this for the program's state."""

    fields = 0
    #: Whether it is a new array; or else the older one whose row it is.
    is_new_array, whole = False, None
    #: The family and the length of the new list that it is, if it is one.
    row: tuple[Family, Node] | None = None


def arrays(
    sequence: Indexed,
    element: Callable[[Any], Sequence[Node]],
    own: Iterable[Slot] = (),
    is_rectangular: bool = False,
) -> Nodes | None:
    """An array for each of the nodes that `element` gives for an item. It may assign only `own`."""
    if current.handlers:  # a handler would see the work of the elements before the one that fails
        return None
    effects: list[Node] = []

    def traced(at: Nodes) -> list[Any]:
        body = scope.scopes()[-1]
        with families.tracking(has_heaps=False), Snapshot(element, sequence.item) as snapshot:
            nodes = element(sequence.item(Exp(at[0], weak=True)))
            if snapshot.changes().keys() - set(own):
                raise _InOrder
        is_even = all(e.free.isdisjoint(body.ids) for node in nodes for e in node.shape)
        effects.extend(build.live_effects(body.effects))
        if not (is_even or is_rectangular) or _shows_order([*effects, *nodes], body.ids):
            raise _InOrder
        return [wrap(node) for node in nodes or at]

    try:
        made = tabulate((prim("maximum", integer(sequence.length, "a length"), ZERO),), traced)
    except Exception:  # if it is a mistake, the loop will meet it too
        return None
    first = made[0].node
    if effects and isinstance(first, Result):
        scope.add_effect(first.op)
    return tuple([array.node for array in made])


def _shows_order(roots: Sequence[Node], inside: frozenset[int]) -> bool:
    """Whether an element calls outside code, or has a `raise` of the user's."""
    reached = postorder(roots, lambda node: node.operands if node.free else ())
    return any(
        isinstance(node, Foreign) or (isinstance(node, Check) and node.condition is FALSE)
        for node in reached
        if node.free
    )


def tabulated(
    family: Family,
    sequence: Indexed,
    element: Callable[[Any], Any],
    holds: Callable[[Any], Any] | None = None,
    own: Iterable[Slot] = (),
    keeps: bool = True,
    may_be_rows: bool = False,
) -> Run | None:
    """The run of `element(item)`, for each item of `sequence` for which `holds(item)`."""
    shown = _Elements()

    def fields(item: Any) -> Nodes:
        made = element(item)
        if holds is None and (row := _new_row(made)) is not None:
            inner, run = row
            if not run.length.free.isdisjoint(scope.scopes()[-1].ids):
                raise _InOrder
            shown.row = inner, run.length
            found = tuple([column.stored(run.length) for column in run.columns])
        else:
            if (
                may_be_rows
                and keeps
                and holds is None
                and isinstance(array := lifted(note(made)), Acc)
            ):
                made = array
                shown.is_new_array, shown.whole = _is_new(made), _whole_of(made)
            found = items.fields_of(family, made, keeps and shown.whole is None)
        shown.fields = len(found)
        return found

    def kept(item: Any) -> Nodes:
        assert holds is not None
        found = choose(holds(item), lambda: tuple(map(wrap, fields(item))), lambda: None)
        flag, payload = (
            found._parts()[1:] if isinstance(found, Choice) else (found is not None, found)
        )
        if payload is None or any(field.ndim for field in payload):
            raise _InOrder
        return node_of(flag), *map(node_of, payload)

    made = arrays(sequence, fields if holds is None else kept, own)
    if made is None:
        return None
    length = made[0].shape[0]
    if holds is not None:
        (k,) = at = build.index_vars((length,))
        function = build.function(at, [*[build.index(array, at) for array in made], k])
        made = scope.results(Filter(scope.anchor(), function))
        length = made[0].shape[0]
    made = made[: shown.fields]
    if shown.row is not None:
        return _handles(family, *shown.row, length, made)
    run = Run(length, items.columns_of(family.root, list(map(Column.of, made))))
    is_block = len(made) == 1 and (shown.is_new_array or shown.whole is not None)
    if shown.whole is not None and not is_block:
        freeze(Acc.of(shown.whole), items.KEPT)
    return run._replace(block=Acc.of(shown.whole or Cell(made[0]))) if is_block else run


def _is_new(array: Acc) -> bool:
    root = root_of(array.place)
    is_shared = getattr(root, "alias_set", None) or getattr(root, "frozen", None)
    is_whole = array.ndim > 0 and array.place is root and not getattr(root, "layout", None)
    return is_whole and root.owner is scope.innermost() and not is_shared


def _whole_of(row: Acc) -> Any:
    """The array of which each element gives the row at its own position, if there is one."""
    root, body = root_of(row.place), scope.scopes()[-1]
    (position,), inner = body.params, build.index_vars(row.extents)
    if not row.ndim or root.owner is body or not is_writable(row.place):
        return None
    is_row = tuple(map(build.unpinned, locate(row.place, inner))) == (position, *inner)
    return root if is_row and root.shape == (position.extent, *row.extents) else None  # type: ignore[union-attr]


def _new_row(item: Any) -> tuple[Family, Run] | None:
    """The family and the items of `item`, if it is a list that this element has made."""
    is_run_time = isinstance(item, RunTimeSequence)
    if (item.cls if is_run_time else type(item)) is not list:
        return None
    birth = item.birth if is_run_time else families.birth_of(item)
    if birth is None or birth.home is not scope.innermost() or birth.aliases():
        return None
    if is_run_time:
        return None if item.carried().builder.is_pooled else (birth.family, item.run())
    if birth.family.obstacle is not None or (run := items.several(birth.family, item)) is None:
        raise _InOrder
    return birth.family, run


def _handles(family: Family, inner: Family, width: Node, count: Node, made: Nodes) -> Run:
    families.pool(inner)
    heap, size = items.heap_of(inner.root), times(count, width)
    flat = [Reshape(scope.anchor(), array, (size, *array.shape[2:])) for array in made]
    first = heap.allocate(count, width, Run(size, tuple(map(Column.of, flat))))
    items.learn(family, [METHODS["list in heap"](inner.root, first)])
    return Run(count, (Column(I64, (), lambda k, _: plus(first, k)),))
