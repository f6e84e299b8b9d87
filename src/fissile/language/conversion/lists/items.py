"""The items of a run-time list, as columns: one for each number in an item, as a loop carries it.

(d, (x, row))    ->  the numbers d, x, and the handle of the list `row`
a                ->  the array `a`, and each of its extents that is not constant
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from fissile.ir.array import TRUE, UNKNOWN, Const, Generate, Input, Result, Stored, Var, build
from fissile.ir.array.build import ONE, ZERO
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.ir.types import I64
from fissile.language.control.identities import as_item
from fissile.language.conversion.lists.heaps import Heap
from fissile.language.conversion.lists.vectors import Column, Format, Run, Vector
from fissile.language.interop.inputs import Source
from fissile.language.interop.proxies import Proxy
from fissile.language.joins import families
from fissile.language.joins.families import Family, attempt
from fissile.language.joins.leaf_join import Held
from fissile.language.joins.list_join import Kind, RunTimeSequence, is_plain, lifted
from fissile.language.joins.type_join import Capture, JoinedType, capture, is_static
from fissile.language.memory import storage
from fissile.language.memory.places import root_of
from fissile.language.memory.tiles import RegisterArray
from fissile.language.numbers.integers import Integer
from fissile.language.objects import kinds
from fissile.language.operands import WEAK_TYPES
from fissile.language.pytrees import Structure, flatten
from fissile.language.trace import checks, scope
from fissile.language.trace.ranges import span_of_type
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc

_ITEMS = "the items of a list of run-time length"
KEPT = (
    "this array is an item of a list of run-time length, which holds a copy, so it cannot be "
    "assigned into afterwards: put a `.copy()` in the list, or write `items[i] = new`"
)
_MUTABLE = (
    "a list of run-time length cannot hold a {}, since its items are copies: use tuples, "
    "NamedTuples or frozen dataclasses, or a list for each field"
)
_ON_HOST = "string or object that is on the host"
_FOREIGN = (
    "a list of run-time length cannot hold a list that the traced code did not make: "
    "put a copy in it, as `list(row)` gives"
)
_NO_HEAP = "lists of lists cannot be built in parallel"
#: Up to this many run-time items are a tree of selections, and need no memory.
_MOST_SELECTED = 16


def formats(family: Family) -> list[Format]:
    """Whoever asks relies on the answer, so that a wider type means another attempt."""
    family.typed_in = attempt()
    found = []
    for field in family.item.variables() if family.item else ():
        found += [Format(field.dtype, field.extents), *[Format(I64)] * field.extents.count(UNKNOWN)]
    return found


def is_one_column(family: Family) -> bool:
    """Whether each item is just its one field. That of `1 if c else 0.5` is only a flag."""
    item = family.item
    if item is None or item.structure.kind != "leaf":
        return False
    return len(item.varying) == 1 and len(formats(family)) == 1


def heap_of(family: Family) -> Heap:
    if family.heap is None or family.typed_in is not attempt() or not family.heap.is_open:
        if (frame := attempt().frames[-1]) is None:
            raise mistake(Unsupported, _NO_HEAP)
        with frame.again():
            family.heap = Heap(formats(family))
        prepare(family)
    heap: Heap = family.heap
    return heap


def prepare(family: Family) -> None:
    """Makes the heaps into which the items of `family` point, so that they live as long."""
    for kind in kinds_in(family.item.structure) if family.item else ():
        heap_of(kind.family)


def kinds_in(structure: Structure) -> Iterator[Kind]:
    if isinstance(structure.detail, Kind):
        yield structure.detail
    for child in structure.children:
        yield from kinds_in(child)


def is_array(leaf: Any) -> bool:
    """One of no axes can be assigned into too, unlike a scalar."""
    if isinstance(leaf, Acc):
        return not leaf.is_scalar
    return isinstance(leaf, np.ndarray) or getattr(leaf, "ndim", 0) > 0


def is_kept(array: Acc) -> bool:
    """Whether a run-time list has a copy of `array`, or has given it."""
    return getattr(root_of(array.place), "frozen", None) is KEPT


def _mutable_part(structure: Structure) -> str | None:
    if structure.kind == "dict":
        return "dict"
    if structure.kind == "sequence" and structure.detail is list:
        return "subclass of list"
    if structure.kind == "dataclass" and issubclass(structure.detail, Proxy):
        return _ON_HOST
    options = getattr(structure.detail, "__dataclass_params__", None)
    if structure.kind == "dataclass" and not (options and options.frozen):
        return str(structure.detail.__name__)
    return next(filter(None, map(_mutable_part, structure.children)), None)


def promote(family: Family, items: Iterable[Any]) -> None:
    """Marks `family`, whose list holds `items` now. Learning from them saves attempts."""
    family.is_promoted, given = True, _distinct(list(items))
    _unify_rows(given)
    for item in given:
        leaves, structure = flatten(item, is_leaf=is_plain, swap=as_item)
        rows = [leaf for leaf in leaves if is_plain(leaf) or isinstance(leaf, RunTimeSequence)]
        for row in rows:
            inner = families.promotable(row) if is_plain(row) else row.birth.family
            if inner is not None and not (inner.is_pooled and inner.is_promoted):
                inner.is_pooled = True
                if is_plain(row):
                    promote(inner, row)
        if not rows and _mutable_part(structure) is None:
            _widen(family, _checked(item))


def _unify_rows(items: Iterable[Any]) -> bool:
    """Makes one family of the lists among `items` at once. Gives whether that outdates any."""
    births = [x.birth if isinstance(x, RunTimeSequence) else families.birth_of(x) for x in items]
    found = [birth.family for birth in births if birth and birth.family.obstacle is None]
    was_promoted = {family.is_promoted for family in found}
    return sum([families.unify(found[0], other) for other in found]) > 0 or len(was_promoted) > 1


def is_mutable(item: Any) -> bool:
    """Whether a change could tell `item` from the copy that a run-time list would hold."""
    return _mutable_part(flatten(item, is_leaf=is_plain, swap=as_item)[1]) is not None


def _distinct(items: Sequence[Any]) -> list[Any]:
    """Enough of `items` to show all their types, and which of them are not constants."""
    others = {id(item): item for item in items if not _is_number(item)}
    found = list(others.values())
    for cls in dict.fromkeys(map(type, filter(_is_number, items))):
        numbers: list[Any] = [item for item in items if type(item) is cls]
        differing = (item for item in numbers if repr(item) != repr(numbers[0]))
        found += [min(numbers), max(numbers)] if cls is int else [numbers[0], *islice(differing, 1)]
    return found


def _is_number(value: Any) -> bool:
    return type(value) in WEAK_TYPES or isinstance(value, np.number | np.bool_)


def _captured(family: Family, item: Any, keeps: bool) -> Capture:
    if _is_number(item):
        return _checked(item)
    leaves, structure = flatten(item, is_leaf=is_plain, swap=as_item)
    if (name := _mutable_part(structure)) is not None:
        families.refuse(family, _MUTABLE.format(name))
    for leaf in leaves:
        if isinstance(leaf, Proxy) or (
            is_static(leaf) and not (kinds.is_constant(leaf) or is_plain(leaf))
        ):
            name = _ON_HOST if isinstance(leaf, Proxy) else type(leaf).__name__
            families.refuse(family, _MUTABLE.format(name))
        if is_plain(leaf):
            if (inner := families.promotable(leaf)) is None:
                known = families.birth_of(leaf)
                families.refuse(family, (known and known.family.obstacle) or _FOREIGN)
            inner.is_pooled = True
            promote(inner, leaf)
            families.retrace()
        elif isinstance(leaf, RunTimeSequence) and not leaf.carried().builder.is_pooled:
            families.pool(leaf.birth.family)
            raise mistake(Unsupported, _NO_HEAP)
        elif keeps and is_array(leaf) and isinstance(array := lifted(leaf), Acc):
            storage.freeze(array, KEPT)
    return _checked(item)


def _checked(item: Any) -> Capture:
    """A Python `int` is checked as it goes in. Its range is dropped, to save wider attempts."""

    def stored(held: Held) -> Held:
        flag, value = held.alternative[:2]
        if not isinstance(value, Integer):
            return held
        with checks.only_where(flag):
            value = value.whole()
        whole = Integer(value.bits, value.span.hull(span_of_type(I64)), TRUE, value.is_large)
        return held._replace(alternative=held.alternative._replace(value=whole))

    leaves, structure = capture(item, swap=as_item)
    return Capture([x._replace(held=tuple(map(stored, x.held))) for x in leaves], structure)


def _widen(family: Family, item: Capture) -> bool:
    known = family.root.item
    try:
        wider = (
            JoinedType.of(item, True, is_carried=True)
            if known is None
            else known.widened(item, _ITEMS)
        )
    except TypeError as error:
        families.refuse(family, str(error).partition("\n")[0])
    family.root.item = wider
    return wider is not known


def learn(family: Family, items: Iterable[Any], keeps: bool = True) -> list[Capture]:
    """Makes the type of `family` hold `items`. Unless the list `keeps` them, arrays stay free."""
    items = list(items)
    if len(items) > 1 and _unify_rows(items):
        families.retrace()
    found = [_captured(family, item, keeps) for item in items]
    known = family.root.item
    while sum([_widen(family, item) for item in found]):
        pass
    if family.root.item is not known and family.root.typed_in is attempt():
        families.retrace()
    return found


def adopt(family: Family, other: Family) -> bool:
    """Makes `family` hold the items of `other`. Gives whether their columns are alike."""
    assert other.item is not None
    if family.item is None and family.typed_in is not attempt():
        family.item = other.item
    elif _forms(family) != _forms(other):
        learn(family, [probe(other)[0]], keeps=False)
    return bool(_forms(family.root) == _forms(other.root))


def _forms(family: Family) -> Any:
    item: Any = family.item
    return item and (item.structure, [leaf and leaf.forms for leaf in item.leaves])


def probe(family: Family) -> tuple[Any, tuple[Var, ...]]:
    """An item that stands for any, and the variables that are its fields."""
    assert family.item is not None
    fields = tuple(family.item.variables())
    return family.item.nest(iter(fields), []), fields


def fields_of(family: Family, item: Any, keeps: bool = True) -> Nodes:
    (found,) = learn(family, [item], keeps)
    assert family.root.item is not None
    return tuple(family.root.item.nodes(found))


def columns_of(family: Family, fields: Sequence[Column]) -> tuple[Column, ...]:
    """`fields`, whose arrays fill their trailing axes, and the extents of those."""
    found = []
    for column, field in zip(fields, family.item.variables() if family.item else (), strict=True):
        extents = [own for own, e in zip(column.trailing, field.extents) if e is UNKNOWN]
        found += [column, *map(Column.repeating, extents)]
    return tuple(found)


def one(family: Family, item: Any) -> Run:
    fields = fields_of(family, item)
    return Run(ONE, columns_of(family.root, list(map(Column.repeating, fields))))


def nothing(family: Family) -> Run:
    return Vector.empty(formats(family)).run()


def several(family: Family, items: Sequence[Any]) -> Run | None:
    """The run of Python's `items`, unless they are better appended one at a time."""
    learn(family, _distinct(items))
    family, length = family.root, build.const(len(items))
    if not items:
        return nothing(family)
    if all(item is items[0] for item in items):
        return one(family, items[0])._replace(length=length)
    forms = formats(family)
    if is_one_column(family) and all(map(_is_number, items)):
        return Run(length, (Column.of(_table(np.array(items, forms[0].dtype))),))
    if any(form.extents for form in forms):
        return None
    columns = []
    for form, nodes in zip(forms, zip(*[fields_of(family, item) for item in items])):
        if all(isinstance(node, Const) for node in nodes):
            data = b"".join([node.bits for node in nodes])
            columns.append(_table(np.frombuffer(data, form.dtype)))
        elif len(items) <= _MOST_SELECTED:
            columns.append(RegisterArray((len(items),), form.dtype, nodes).node)
        else:
            return None
    return Run(length, tuple(map(Column.of, columns)))


def _table(data: np.ndarray[Any, Any]) -> Node:
    return Input(Source(data), data.dtype, (build.const(len(data)),))


def shapes(family: Family, run: Run, position: Node) -> Iterator[tuple[Column, Nodes]]:
    """The column of each field of the item at `position`, and its shape."""
    columns = iter(run.columns)
    for field in family.item.variables() if family.item else ():
        data = next(columns)
        yield (
            data,
            tuple(
                [
                    _extent(next(columns), position, most) if e is UNKNOWN else e
                    for e, most in zip(field.extents, data.trailing)
                ]
            ),
        )


def _extent(column: Column, position: Node, most: Node) -> Node:
    """Where it is the same for all items, shapes can be compared while tracing."""
    match column.array:
        case Result(Generate(_, element), at) if element.results[at].free.isdisjoint(element.ids):
            return element.results[at]
    return build.prim("minimum", build.prim("maximum", column.read(position, ()), ZERO), most)


def item_at(family: Family, run: Run, position: Node) -> Any:
    """`position` is in range."""
    assert family.item is not None
    fields = []
    for column, shape in shapes(family, run, position):
        if shape:
            read = lambda at, column=column: [column.read(position, at)]
            array = scope.results(build.generate(scope.anchor(), shape, read))[0]
            # Fused into a later write of the list, it would keep the old column alive.
            fields.append(array if scope.in_scalar_function() else Stored(array))
        else:
            fields.append(column.read(position, ()))
    item = family.item.nest(iter(fields), [])
    for leaf in flatten(item, keep=is_static)[0] if any(field.rank for field in fields) else ():
        if isinstance(leaf, Acc) and leaf.ndim:
            storage.freeze(leaf, KEPT)
    return item
