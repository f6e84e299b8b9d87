"""Lists that outlive the call: arguments, attributes and globals, as run-time lists.

Such a list is read into arrays at each call, and written back if the function may have changed it.
It is promoted for the reasons that the trace's own lists are; and also if it is long, or if its
length changes from call to call. One that is only appended to is never read.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from fissile.ir.array import build
from fissile.ir.array.node import Node
from fissile.ir.guards import Fetch, Test
from fissile.ir.types import I64
from fissile.language.control.sequences import Indexed
from fissile.language.conversion.lists import items, parallel, schemas
from fissile.language.conversion.lists.heaps import Row
from fissile.language.conversion.lists.objects import Deque, List, Tuple
from fissile.language.conversion.lists.schemas import Schema, Select, converted, schema_of
from fissile.language.conversion.lists.vectors import Column, Run, plus
from fissile.language.host.calls import HAS_EFFECTS
from fissile.language.joins import families
from fissile.language.joins.families import Birth, Family, attempt
from fissile.language.joins.list_join import is_plain
from fissile.language.joins.type_join import is_static
from fissile.language.notation import METHODS
from fissile.language.objects.recipes import Recipe
from fissile.language.objects.world import ALL_CONSTANT, CONSTANT, VARIES, Outer, World
from fissile.language.operands import PYTHON_TYPES
from fissile.language.pytrees import flatten
from fissile.language.trace import scope
from fissile.language.trace.speculation import assumed
from fissile.language.trace.state import current
from fissile.language.values import Acc, Exp

#: An argument with more items than this, also counting those of its rows, is read as arrays.
_MOST_SEPARATE = 64
_WAYS = "ways to the lists from outside"
_ARRAYS = "a list from outside would hold copies of arrays, and not the arrays themselves"


class _Log(List):
    """A list from outside, for as long as it is only appended to."""

    def __init__(self, family: Family) -> None:
        self.birth, self.added = Birth(self, family), List.holding(family)

    @property
    def family(self) -> NoReturn:
        self.birth.family.is_read = True
        families.retrace()

    store = family

    def push(self, item: Any) -> None:
        self.added.push(item)

    def push_all(self, source: Any) -> None:
        self.added.push_all(source)


class Stored:
    """The run-time list `held`, which stands for the one at `place`."""

    def __init__(self, world: World, place: Outer, family: Family) -> None:
        assert place.guard is not None
        self._world, self._place, self._guard = world, place, place.guard
        #: If its rows are read all at once: their family, the first's handle, and their number.
        self._rows: tuple[Family, Node, Node] | None = None
        self._first_length = converted(self._guard, I64, len, 0)
        self.held = self._loaded(family)
        family.root.written_in = None  # loading it is no change

    def _require(self, holds: Callable[[Any], bool]) -> None:
        check, place = (Test.NONE, None, holds), self._place
        self._world.guard(self._guard, Fetch.SELF, None, check, place.name, place.value)

    def _loaded(self, family: Family) -> Tuple:
        value = self._place.value
        if type(value) is list and not (family.is_read or family.is_pooled):
            return _Log(family)
        cls, maxlen = (Deque, value.maxlen) if type(value) is deque else (List, None)
        if cls is Deque:
            self._require(lambda new: new.maxlen == maxlen)
        if (schema := schema_of(value, _classes(family))) is not None:
            self._require(schema.holds)
            made = cls.holding(family, self._run(family, schema, lambda whole: whole))
        elif (schema := _schema_of_rows(value, family)) is not None:
            made = cls.holding(family, self._table(family, schema))
        else:
            length = len(value)
            self._require(lambda new: len(new) == length)
            parts = [self._world.part(self._place, Fetch.INDEX, *pair) for pair in enumerate(value)]
            made = cls.of(parts, family)
        made.maxlen = maxlen
        return made

    def _run(self, family: Family, schema: Schema, select: Select) -> Run:
        length = converted(self._guard, I64, lambda whole: len(select(whole)), 0)
        read = schema.reader(self._guard, select)
        sequence = Indexed(Exp(length, weak=True), lambda k: read(k.node))
        if (run := parallel.tabulated(family, sequence, lambda item: item)) is None:
            families.refuse(family, "its items cannot be stored with those that are put in it")
        return run

    def _table(self, family: Family, schema: Schema) -> Run:
        def holds(new: Sequence[Any]) -> bool:
            return set(map(type, new)) <= {list} and schema.holds(schemas.in_rows(new))

        self._require(holds)
        inner = families.family_named(("rows", id(self._place.value)))
        inner.is_promoted = inner.is_read = True
        families.pool(inner)
        contents = self._run(inner, schema, schemas.in_rows)
        lengths = converted(self._guard, I64, lambda x: list(map(len, schemas.distinct(x))))
        ends = METHODS["cumsum"](Acc(lengths)).node
        first = items.heap_of(inner.root).allocate_uneven(lengths, ends, contents)
        self._rows = inner, first, lengths.shape[0]
        items.learn(family, [METHODS["list in heap"](inner.root, first)])
        numbers = converted(self._guard, I64, schemas.numbers_of)
        handles = Column(I64, (), lambda k, _: plus(first, build.index(numbers, (k,))))
        return Run(numbers.shape[0], (handles,))

    @property
    def is_changed(self) -> bool:
        own = [self.held.birth.family, *[family.root for family, *_ in filter(None, [self._rows])]]
        return any(family.written_in is attempt() for family in own)

    def finish(self) -> None:
        """Rows that have been read all at once must have no other name."""
        if self._rows is None:
            return
        world, number = self._world, self._guard.number
        tables = [x._guard.number for x in world.lists.values() if x._rows and x is not self]

        def are_apart(*values: Any) -> bool:
            others = [*values, *[row for at in tables for row in values[at]]]
            return set(map(id, values[number])).isdisjoint(map(id, others))

        if not are_apart(*world.values):
            self.held.family.may_be_table = False
            families.retrace()
        world.guard(None, Fetch.SELF, None, (Test.ALL, None, are_apart), self._place.name, None)

    def introduce(self, recipe: Recipe, seen: str) -> None:
        """Has `recipe` note in the dict `seen` which handles name the real lists."""
        real = f"g[{self._guard.number}]"
        if not isinstance(self.held, _Log) and isinstance(row := self.held.store, Row):
            recipe.bind(
                f"{seen}.setdefault(({id(row.heap)}, int({recipe.output(row.handle)})), {real})"
            )
        if self._rows is not None:
            family, first, _ = self._rows
            given = seen, str(id(family.root.heap)), recipe.output(first), real
            recipe.bind(recipe.call(_introduce_rows, *given))

    def write_back(self, recipe: Recipe) -> None:
        held, real = self.held, f"g[{self._guard.number}]"
        source = held.added if isinstance(held, _Log) else held
        if source.family.item and any(form.extents for form in source.family.item.varying):
            families.refuse(source.family, _ARRAYS)
        if self._rows is not None and self._rows[0].root.written_in is attempt():
            rows = recipe.bind(recipe.call(schemas.distinct, real))
            recipe.change(recipe.call(_refill_each, rows, self._new_rows(recipe)))
        if source.family.written_in is not attempt():
            return
        new = recipe.contents(source)
        recipe.log(real)
        if source is held:
            recipe.change(recipe.call(_refill, real, new))
        elif assumed(HAS_EFFECTS):  # it may have been written back before
            recipe.change(f"{real}[{recipe.output(self._first_length)}:] = {new}")
        else:
            recipe.change(f"{real}.extend({new})")

    def _new_rows(self, recipe: Recipe) -> str:
        assert self._rows is not None
        inner, first, count = self._rows
        family = families.family_named(("new rows", id(self._place.value)))
        items.learn(family, [METHODS["list in heap"](inner.root, first)])
        handles = Column(I64, (), lambda k, _: plus(first, k))
        return recipe.contents(List.holding(family, Run(count, (handles,))), are_copies=True)


def _introduce_rows(seen: dict[Any, Any], heap: int, first: Any, table: Sequence[Any]) -> None:
    seen.update({(heap, at): row for at, row in enumerate(schemas.distinct(table), int(first))})


def _refill(real: Any, new: Sequence[Any]) -> None:
    real.clear()
    real.extend(new)


def _refill_each(rows: Sequence[Any], new: Sequence[Any]) -> None:
    for pair in zip(rows, new, strict=True):
        _refill(*pair)


def _classes(family: Family) -> list[type]:
    """Those of the numbers that the function puts in the list, which the next call will find."""
    item = family.item
    forms = item.varying if item and item.structure.kind == "leaf" else []
    kinds = [form.type for form in forms if not form.extents]
    return [PYTHON_TYPES[dtype] if is_weak else dtype.type for dtype, is_weak in kinds]


def _schema_of_rows(value: Sequence[Any], family: Family) -> Schema | None:
    """Rows are told by their positions, which a write-back during the call would change."""
    if assumed(HAS_EFFECTS) or not family.may_be_table or set(map(type, value)) != {list}:
        return None
    inner = families.family_named(("rows", id(value)))
    return schema_of(schemas.in_rows(value), _classes(inner))


def _is_better_stored(place: Outer, family: Family) -> bool:
    value = place.value
    if family.obstacle or assumed(ALL_CONSTANT) or assumed((CONSTANT, place.name)):
        return False
    size = sum([len(item) if type(item) is list else 1 for item in value])
    if not (assumed((VARIES, place.name)) or (place.is_argument and size > _MOST_SEPARATE)):
        return False
    return schema_of(value) is not None or _schema_of_rows(value, family) is not None


def _family_at(place: Outer) -> Family:
    """It notes the way to `place` too, so that the next attempt can read the list at its start."""
    assert current.assumptions is not None
    current.assumptions.setdefault(_WAYS, {}).setdefault(id(place.value), place.guard)
    return families.family_named(("outside", id(place.value)))


def stored(world: World, place: Outer) -> Tuple | None:
    """The run-time list that stands for the list or the deque at `place`, if one does."""
    family = _family_at(place)
    if not family.is_promoted:
        if not _is_better_stored(place, family):
            return None
        family.is_optional = True
        world.suspects[place.name] = None
    if len(scope.scopes()) > 1:
        family.is_wanted_early = True
        families.retrace()
    place.parts = {}
    world.lists[place] = found = Stored(world, place, family)
    found.held.birth.is_outside = True
    place.shown, world.known[id(found.held)] = found.held, place
    return found.held


def read_early(world: World) -> None:
    """Reads the lists that will be stored, since no heap can be given one inside a branch."""
    assert current.assumptions is not None
    for key, guard in list(current.assumptions.get(_WAYS, {}).items()):
        family = families.family_named(("outside", key))
        if family.is_promoted or family.is_wanted_early:
            world.whole(world.follow(guard))


def twinned(place: Outer) -> None:
    """Notes that `place.shown` is Python's own list in place of one from outside."""
    attempt().plain[id(place.shown)] = birth = Birth(place.shown, _family_at(place))
    birth.home, birth.time, birth.is_outside = None, -1, True


def resized(twin: Any) -> None:
    """The function changes the length of a list from outside. Arrays, dicts and new objects are
    left to the host."""
    if not is_plain(twin) or (family := families.promotable(twin)) is None or family.is_promoted:
        return
    old = set(map(id, (current.world.known[id(twin)].parts or {}).values()))
    new = [item for item in twin if id(item) not in old]
    has_only_numbers = not any(is_static(x) or items.is_array(x) for x in flatten(new)[0])
    if has_only_numbers and not any(map(items.is_mutable, new)):
        items.promote(family, new)
        families.retrace()


METHODS.update({"stored list": stored, "twinned list": twinned, "resized outside list": resized})
