"""Run-time lists as arrays, and as Python's own lists once the program has run."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fissile.ir.array import FALSE, TRUE, UNKNOWN, Const, Permute, build, walk
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.ir.types import DType
from fissile.language.control.branching import choose, test
from fissile.language.control.sequences import Range, is_run_time
from fissile.language.conversion.generators import iterators
from fissile.language.conversion.lists import algorithms, items
from fissile.language.conversion.lists.heaps import LENGTH, START, Row
from fissile.language.conversion.lists.objects import Tuple
from fissile.language.conversion.lists.vectors import Column, Run, minus, plus
from fissile.language.interop.proxies import Chosen
from fissile.language.joins.families import Family
from fissile.language.joins.list_join import RunTimeSequence
from fissile.language.joins.type_join import is_static
from fissile.language.notation import METHODS
from fissile.language.numbers.unions import Union, UnionScalar, is_picked, open_unions
from fissile.language.operands import convert, node_of, operand, type_of
from fissile.language.pytrees import Builder, Choice, Custom, Structure, flatten
from fissile.language.staging.tabulate import tabulate, with_all_checks
from fissile.language.trace import checks, scope
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.union_dispatch import items_in
from fissile.language.values import Acc, Exp, is_traced_scalar

#: A sequence of a constant length up to this may be taken apart into separate values.
MOST_SEPARATE = 64
#: Integers up to this are floats too.
_LARGEST_EXACT = 2**53
#: These make an array of their first argument, and their second is its `dtype`.
CONVERTING: tuple[Any, ...] = (
    np.array,
    np.asarray,
    np.asanyarray,
    np.ascontiguousarray,
    np.asfortranarray,
)


def as_array(held: Tuple, dtype: DType | None = None) -> Any:
    """`np.array(held, dtype)`. By default it has the type that holds any item of the family."""
    family, run = held.family, held.copied().run()
    if family.item is None:
        return METHODS["zeros"](0, dtype)
    if items.is_one_column(family):
        return METHODS["asarray"](Acc(run.columns[0].stored(run.length)), dtype)
    return tabulate((run.length,), lambda at: as_row(items.item_at(family, run, at[0]), dtype))


def as_row(item: Any, dtype: DType | None = None) -> Any:
    """What `item` is in an array that NumPy makes of a list. There Python's numbers are strong."""
    if isinstance(item, UnionScalar):
        item = item.usual()
        return Exp(convert(operand(item), dtype or np.result_type(*element_types(item))))
    if isinstance(item, Tuple):
        return as_array(item, dtype)
    if isinstance(item, list | tuple) and is_run_time(item):
        return METHODS["asarray"]([as_row(part, dtype) for part in item])
    return METHODS["asarray"](item, dtype)


def require_storable(value: Any, dtype: DType) -> None:
    """NumPy raises for an item of a list that does not fit, where an array's would be cast."""

    def check(item: Any) -> Exp:
        if isinstance(item, Tuple) and item.family.item is not None:
            family, run = item.family, item.copied().run()
            each = lambda at: check(items.item_at(family, run, at[0]))
            with_all_checks(tabulate((run.length,), each))
        elif isinstance(item, Range):
            with checks.only_where(prim("less", ZERO, node_of(item.length))):
                check((Exp(node_of(item.start), weak=True), item.item(item.length - 1)))
        elif isinstance(item, list | tuple):
            for part in item:
                check(part)
        elif is_traced_scalar(item):
            METHODS["stored_as_item"](item, dtype)
        return Exp(ZERO)

    if dtype.kind in "iu":
        for held in items_in(value):
            if isinstance(held, Tuple | Range):
                check(held)


def element_types(value: Any) -> set[DType]:
    """Those of the numbers that `value`, or the sequences in it, may hold."""
    if isinstance(value, Tuple):
        return element_types(items.probe(value.family)[0]) if value.family.item else set()
    if isinstance(value, list | tuple):
        return set[DType]().union(*map(element_types, value))
    if isinstance(value, Union):
        return {type_of(each.value).dtype for each in value.alternatives if not each.is_rare}
    is_number = not (is_static(value) or isinstance(value, Choice))
    return {type_of(operand(value)).dtype} if is_number else set()


def _has(value: Any, dtype: DType) -> Node:
    """Whether some number in `value` is of `dtype`."""
    if dtype not in element_types(value):
        return FALSE
    if isinstance(value, Tuple):
        family, run = value.family, value.copied().run()
        each = lambda at: Exp(_has(items.item_at(family, run, at[0]), dtype))
        return node_of(METHODS["any"](tabulate((run.length,), each)))
    if isinstance(value, list | tuple):
        return checks.either(*[_has(part, dtype) for part in value])
    if isinstance(value, Union):
        return checks.either(*[x.flag for x in value.alternatives if _has(x.value, dtype) is TRUE])
    return TRUE


def as_typed_array(held: Tuple) -> Any:
    """`np.array(held)`, whose type follows from the items that `held` really has."""
    dtypes = sorted(element_types(held), key=lambda dtype: dtype.num, reverse=True)
    if len(dtypes) < 2:
        return as_array(held)

    def typed(found: list[DType], rest: list[DType]) -> Any:
        if len(found) + len(rest) == 1 or (
            found and np.result_type(*found, *rest) == np.result_type(*found)
        ):
            return as_array(held, np.result_type(*found, *rest))
        first, *others = rest
        is_empty = FALSE if found else prim("equal", node_of(held.length), ZERO)
        return choose(
            test(Exp(checks.either(_has(held, first), is_empty))),
            lambda: typed([*found, first], others),
            lambda: typed(found, others),
        )

    return typed([], dtypes)


def as_given(value: Any) -> Any:
    """`value`, with an array in place of each run-time list or range in it."""
    if isinstance(value, Tuple):
        return as_typed_array(value)
    if isinstance(value, Range):
        return value.as_array()
    nested = Tuple, Range, list, tuple
    if type(value) in (list, tuple) and any(isinstance(x, nested) for x in value):
        parts = [as_given(part) for part in value]
        return value if all(a is b for a, b in zip(parts, value)) else type(value)(parts)
    return value


def typed_if_mixed(value: Any) -> Any:
    """`as_given`, where a run-time list would otherwise be read in the widest of several types."""
    parts = value if type(value) in (list, tuple) else [value]
    is_mixed = any(isinstance(x, Tuple) and len(element_types(x)) > 1 for x in parts)
    return as_given(value) if is_mixed else value


def holds_floats(held: Tuple) -> bool:
    item = held.family.item
    if item is None or item.structure.kind != "leaf" or len(fields := item.variables()) != 1:
        return False
    return fields[0].dtype.kind in "fc" and fields[0].dtype.itemsize > 2


def like_items(held: Tuple, value: Any) -> Any:
    """`value`, as Python's number if the items of `held` are."""
    return Exp(value.node, weak=True) if items.probe(held.family)[0].weak else value


# Joining arrays of different lengths


def _array_rank(held: Any) -> int:
    item = held.family.item if isinstance(held, Tuple) else None
    is_one = item and item.structure.kind == "leaf" and len(item.varying) == 1
    return len(item.varying[0].extents) if item and is_one else 0


def is_ragged(*args: Any, **options: Any) -> bool:
    """Whether a function that joins arrays is given a run-time list of arrays or of lists."""
    if not (args and isinstance(args[0], Tuple)) or options.keys() - {"axis"} or args[2:]:
        return False
    item = args[0].family.item
    return bool(_array_rank(args[0])) or (item is not None and item.structure.kind == "custom")


def _holds_numbers(held: Tuple) -> bool:
    """Whether the lists in `held` do."""
    inner = items.probe(held.family)[0].family.item
    return inner is None or (inner.structure.kind == "leaf" and not inner.variables()[-1].rank)


def stacked(axis: int, held: Tuple) -> Any:
    """`np.vstack` for axis 0, and `np.hstack` for axis 1."""
    if _array_rank(held) > 1:
        return concatenated(held, axis)
    if axis:
        return concatenated(held)
    require_some(held)
    return as_array(held)


def require_some(held: RunTimeSequence, joined: Any = 0) -> None:
    """Given the length of what has been `joined`, the errors that lead up to that come first."""
    site = scope.site(ValueError, "need at least one array to concatenate")
    scope.require(prim("less", ZERO, prim("add", node_of(held.length), node_of(joined))), site)


def concatenated(held: Tuple, axis: Any = 0) -> Any:
    if not _array_rank(held) and axis == 0 and _holds_numbers(held):
        made = METHODS["asarray"](algorithms.collected(iterators.flattened(held)))
        require_some(held, made.shape[0])
        return made
    require_some(held)
    if not _array_rank(held):
        return METHODS["concatenate"](as_array(held), axis)
    family, run = held.family, held.copied().run()
    (k,) = build.index_vars((run.length,))
    ((column, shape),) = items.shapes(family, run, k)
    if all(k.id not in extent.free for extent in shape):
        return METHODS["concatenate"](as_array(held), axis)
    if axis is None:
        raise mistake(Unsupported, "arrays of different shapes are joined along an axis: give one")
    along = range(len(shape))[axis]

    def shape_at(position: Node) -> Nodes:
        return next(items.shapes(family, run, position))[1]

    extents = tabulate((run.length,), lambda at: [Exp(extent) for extent in shape_at(at[0])])
    ends, full = METHODS["cumsum"](extents[along]).node, list(shape_at(scope.pin(ZERO)))
    for other, each in enumerate(extents):
        if other != along:
            site = scope.site(ValueError, f"cannot concatenate arrays that differ on axis {other}")
            scope.require(METHODS["all"](each == Exp(full[other])).node, site)
    full[along] = build.index(ends, (scope.pin(minus(run.length, build.ONE)),))
    position, *inner = at = build.index_vars((run.length, *column.trailing))
    own = shape_at(position)
    keep = build.conjunction(prim("less", *pair) for pair in zip(inner, own))
    target: list[Node] = list(inner)
    target[along] = plus(minus(build.index(ends, (position,)), own[along]), inner[along])
    element = build.function(at, (keep, *target, column.read(position, tuple(inner))))
    blank = build.generate(scope.anchor(), tuple(full), lambda _: [build.const(0, column.dtype)])
    new, old = build.var(column.dtype), build.var(column.dtype)
    op = Permute(scope.anchor(), blank.results, element, build.function((new, old), (new,)), "none")
    return Acc(scope.results(op)[0])


# Leaving the program


class _Field(NamedTuple):
    """One leaf of the items, by the positions of the arrays that hold it."""

    data: int
    is_weak: bool = False
    #: For an array: each extent, or the position of its column in a tuple.
    extents: tuple[int | tuple[int], ...] = ()
    #: For a list: the starts and lengths by handle, and the items of the heap.
    rows: "tuple[int, int, _Items] | None" = None
    cls: type = list
    #: With a handle, it names one list in any export.
    heap: int = 0


class _Items(NamedTuple):
    structure: Structure
    fields: tuple[_Field, ...]

    def listed(self, arrays: Sequence[NDArray[Any]], at: range, seen: dict[Any, Any]) -> list[Any]:
        """The items at the positions `at`. `seen` keeps one object for each list of a heap."""
        values = [_values(field, arrays, at, seen) for field in self.fields]
        if self.structure.kind == "leaf":
            return list(values[0])
        made = [self.structure.build(each) for each in (zip(*values) if values else [()] * len(at))]
        return [_with_objects(item, seen[Chosen]) for item in made] if Chosen in seen else made

    def array(self, arrays: Sequence[NDArray[Any]], at: NDArray[Any]) -> Any:
        """The items at the positions `at` as one array, if they have one shape and lose nothing."""
        parts = (_stacked(field, arrays, at) for field in self.fields)
        return _joined(self.structure, parts, at.ndim)


def _with_objects(item: Any, candidates: dict[int, Any]) -> Any:
    leaves, structure = flatten(item, is_leaf=lambda x: isinstance(x, Chosen | list))
    return structure.build([candidates[x.number] if type(x) is Chosen else x for x in leaves])


def _values(field: _Field, arrays: Sequence[NDArray[Any]], at: range, seen: dict[Any, Any]) -> Any:
    data = arrays[field.data][at.start : at.stop]
    if field.rows is not None:
        starts, lengths, inner = field.rows
        for handle in data.tolist():
            if (field.heap, handle) not in seen:
                start = arrays[starts][handle]
                span = range(start, start + arrays[lengths][handle])
                seen[field.heap, handle] = field.cls(inner.listed(arrays, span, seen))
        return [seen[field.heap, handle] for handle in data.tolist()]
    if not field.extents:
        return data.tolist() if field.is_weak else list(data)
    shapes = [[e if isinstance(e, int) else arrays[e[0]][k] for e in field.extents] for k in at]
    return [padded[*map(slice, shape)].copy() for padded, shape in zip(data, shapes)]


def _common(values: NDArray[Any]) -> int | None:
    first = int(values.flat[0]) if values.size else 0
    return first if (values == first).all() else None


def _stacked(field: _Field, arrays: Sequence[NDArray[Any]], at: NDArray[Any]) -> Any:
    if field.rows is not None:
        (starts, lengths, inner), handles = field.rows, arrays[field.data][at]
        if (width := _common(arrays[lengths][handles])) is None:
            return None
        return inner.array(arrays, arrays[starts][handles][..., None] + np.arange(width))
    shape = [e if isinstance(e, int) else _common(arrays[e[0]][at]) for e in field.extents]
    return None if None in shape else arrays[field.data][at][..., *map(slice, shape)]


def _joined(structure: Structure, parts: Iterator[Any], axis: int) -> Any:
    if structure.kind == "leaf":
        return next(parts)
    if structure.kind != "sequence" and not is_picked(structure):
        return None
    found = []
    for child in structure.children:
        if (part := _joined(child, parts, axis)) is None:  # it may have left its own `parts`
            return None
        found.append(part)
    if len({part.shape for part in found}) != 1:
        return None
    values = found[1::2] if is_picked(structure) else found
    if np.result_type(*values).kind in "fc" and any(map(_may_round, values)):
        return None
    return np.select(found[::2], values, False) if is_picked(structure) else np.stack(found, axis)


def _may_round(part: NDArray[Any]) -> bool:
    is_whole = part.dtype.kind in "iu" and part.size > 0
    return is_whole and max(int(part.max()), -int(part.min())) > _LARGEST_EXACT


class _Export(Builder):
    """Makes Python's sequence from its length, `maxlen` and handle, and its items' arrays."""

    def __init__(self, cls: type, items: _Items, may_be_array: bool, heap: int | None) -> None:
        self._cls, self._items, self._may_be_array, self._heap = cls, items, may_be_array, heap

    def __str__(self) -> str:
        return f"{self._cls.__name__} of run-time length"

    def contents(self, parts: Sequence[Any], seen: dict[Any, Any]) -> list[Any]:
        length, _, _, *arrays = parts
        return self._items.listed(
            list(map(np.asarray, arrays)), range(int(np.asarray(length))), seen
        )

    def build(self, parts: Sequence[Any], seen: dict[Any, Any] | None = None) -> Any:
        """`seen` has the lists of heaps that have been made so far, or are from outside."""
        seen = {} if seen is None else seen
        length, maxlen, handle, *arrays = parts
        key = None if handle is None else (self._heap, int(np.asarray(handle)))
        if key in seen:
            return seen[key]
        if self._may_be_array and not (seen and any(field.rows for field in self._items.fields)):
            at = np.arange(int(np.asarray(length)))
            if (found := self._items.array(list(map(np.asarray, arrays)), at)) is not None:
                return found if key is None else seen.setdefault(key, found)
        made: Any = self.contents(parts, seen)
        if self._cls is collections.deque:
            made = collections.deque(made, None if maxlen is None else int(np.asarray(maxlen)))
        made = tuple(made) if self._cls is tuple else made
        return made if key is None else seen.setdefault(key, made)


def _leaving(structure: Structure) -> None:
    if structure.kind == "dataclass":
        current.copies.leaving(structure.detail)
    for child in structure.children:
        _leaving(child)


def _described(family: Family, run: Run, arrays: list[Node], outer: tuple[Family, ...]) -> _Items:
    """Adds the arrays that hold `run` to `arrays`."""

    def place(array: Node) -> int:
        if array not in arrays:
            arrays.append(array)
        return arrays.index(array)

    if family.item is None:
        return _Items(Structure("leaf"), (_Field(place(build.blank(np.dtype(float), 1))),))
    if family in outer:
        raise mistake(Unsupported, "lists nested to a run-time depth cannot leave the function")
    probe, variables = items.probe(family)
    columns: dict[Any, list[Column]] = {}
    rest = iter(run.columns)
    for variable in variables:
        columns[variable] = [next(rest) for _ in range(1 + variable.extents.count(UNKNOWN))]

    def stored(node: Node) -> int:
        """The position of the array that has `node`, a function of the fields, for each item."""
        if node in columns:
            return place(columns[node][0].stored(run.length))

        def read(k: Node, _: Nodes) -> Node:
            given = {x.id: own[0].read(k, ()) for x, own in columns.items() if not x.rank}
            return walk.substitute([node], given)[0]

        return place(Column(node.dtype, (), read).stored(run.length))

    leaves, structure = open_unions(*flatten(probe, keep=is_static))
    _leaving(structure)
    fields = []
    for leaf in leaves:
        if not isinstance(leaf, Tuple):
            node = node_of(leaf)
            own = iter([place(x.stored(run.length)) for x in columns.get(node, ())[1:]])
            extents = tuple([e.value if isinstance(e, Const) else (next(own),) for e in node.shape])
            fields.append(_Field(stored(node), type_of(operand(leaf)).weak, extents))
            continue
        row = leaf.store
        assert isinstance(row, Row)
        if leaf.maxlen is not None:
            raise mistake(Unsupported, "a deque with a `maxlen` cannot leave inside a list")
        headers = row.heap.headers.run()
        starts, lengths = [
            place(headers.columns[k].stored(headers.length)) for k in (START, LENGTH)
        ]
        inner = _described(leaf.family, row.heap.items.run(), arrays, (*outer, family))
        fields.append(
            _Field(
                stored(row.handle), rows=(starts, lengths, inner), cls=leaf.cls, heap=id(row.heap)
            )
        )
    return _Items(structure, tuple(fields))


def exported(value: Tuple, as_result: bool = False, may_be_known: bool = False) -> Any:
    """The parts from which a run-time list is made again as Python's.

    As a result, one of run-time length is an array if it can be, unless it `may_be_known` by its
    handle as a list that exists already.
    """
    family, copied = value.family, value.copied()
    run, store = copied.run(), copied.store
    may_be_array = as_result and value.cls is not tuple and not isinstance(value.length, int)
    is_known = may_be_known and isinstance(store, Row)
    if may_be_array and family.item and family.item.structure.kind == "leaf" and not is_known:
        (k,) = build.index_vars((run.length,))
        shapes = [shape for _, shape in items.shapes(family, run, k)]
        if len(shapes) == len(family.item.varying) == 1 and all(
            k.id not in extent.free for extent in shapes[0]
        ):
            return as_array(value)
    arrays: list[Node] = []
    heap, handle = (id(store.heap), Exp(store.handle)) if isinstance(store, Row) else (None, None)
    builder = _Export(value.cls, _described(family, run, arrays, ()), may_be_array, heap)
    return Custom(builder, (Exp(run.length), value.maxlen, handle, *map(Acc, arrays)))


def as_result(value: Any) -> Any:
    """`value`, with each run-time list in it ready to leave the program."""
    leaves, structure = flatten(value, keep=is_static)
    if not any(isinstance(leaf, Tuple) for leaf in leaves):
        return value
    return structure.build(
        [exported(x, as_result=True) if isinstance(x, Tuple) else x for x in leaves]
    )


METHODS["list as array"] = as_array
METHODS["list as typed array"] = as_typed_array
METHODS["list as given"] = as_given
METHODS["list typed if mixed"] = typed_if_mixed
METHODS["exported list"] = exported
METHODS["lists as results"] = as_result
