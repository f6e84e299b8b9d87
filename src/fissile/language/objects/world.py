"""What one trace has read from outside itself, and what it would have changed there.

Each read gets a guard. What the trace sees in place of the value is:

    an array, or a number that varies       an input of the program
    a list, dict, set, deque or dataclass   the object while single parts are read, and then a twin
    a list that is long, or that grows      a run-time list
    an object of the user's                 the object, with an overlay for assigned attributes
    a library's object                      a `Reference`
    anything that cannot change             the object
"""

import dis
import enum
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from fissile.ir.array import UNKNOWN, Input
from fissile.ir.array.affine import index_const
from fissile.ir.array.node import Node
from fissile.ir.array.walk import reachable
from fissile.ir.errors import Line, Unsupported, at_line
from fissile.ir.guards import ABSENT, Fetch, Guard, Test, fetched, same_items
from fissile.ir.types import U64
from fissile.language.borrowing import PYTHON_SEQUENCES, SequenceHandle, borrowed
from fissile.language.compound import records, times
from fissile.language.compound.base import is_compound
from fissile.language.interop.data import as_argument, element_type, is_data, is_large
from fissile.language.interop.inputs import GuardedSource
from fissile.language.interop.proxies import Proxy, Reference
from fissile.language.memory.places import root_of
from fissile.language.memory.slots import UNBOUND, Stored
from fissile.language.memory.storage import Moment
from fissile.language.mutation import overlaps
from fissile.language.mutation.sharing import final_value
from fissile.language.mutation.striding import mirror_view
from fissile.language.notation import METHODS
from fissile.language.numbers.integers import integer
from fissile.language.objects import kinds, ownership
from fissile.language.objects.attribute_order import AttributeOrder
from fissile.language.operands import WEAK_TYPES
from fissile.language.trace import scope, speculation
from fissile.language.trace.limits import FIXED_SIZES, require_few_arguments
from fissile.language.trace.scope import mistake
from fissile.language.trace.speculation import assumed
from fissile.language.trace.state import current
from fissile.language.values import Acc, Exp, Traced

#: What may be assumed of a place, which is known by its name: that its number is an input; that its
#: array or number is a constant; that its container is left to the host; that it is assigned into.
VARIES, CONSTANT, ON_HOST, WRITTEN = "varies", "constant", "on the host", "written"
#: That nothing is an input but the arguments and what is written; that one array is one input.
ALL_CONSTANT, SHARED = "all constant", "shared"
#: That the array at a place is taken as a view of its owner: see `overlaps`.
_THROUGH_OWNER = "through its owner"
#: That the function is traced for the values of its `int` arguments.
_FIXED_INTEGERS = "integer arguments are constants"
#: That it is traced for the value of one argument, whose branches cannot be joined.
_OPTION = "option"
#: That an object's `__dict__` is used, so that its attributes are items of that.
BY_NAMESPACE = "by its namespace"
#: That an array is a constant only because a call without a kernel can then be folded.
FOLDED = "folded"

#: A longer container of immutable items has one guard, and its numbers stay constants.
_MOST_ITEMS = 64


class Outer:
    """A value from outside, and where it was found."""

    def __init__(self, value: Any, name: str, guard: Guard | None = None) -> None:
        self.value, self.name, self.guard = value, name, guard
        #: What the trace gets.
        self.shown = value
        #: Whether the arrays and numbers in it must be left as they are.
        self.is_constant = False
        #: Whether it is, or is a part of, an argument. The numbers in it are then inputs.
        self.is_argument = False
        #: For a container that has been read as a whole: the parts that `shown` began with.
        self.parts: dict[Any, Any] | None = None

    @property
    def holder(self) -> Any:
        """What the guards of its parts fetch from."""
        return self.guard or self.value


class Location(Stored):
    """An attribute, a global or a closure's variable. It is read only if its value is needed."""

    __slots__ = ("fetch", "name", "owner")

    def __init__(self, owner: Outer, fetch: Fetch, key: Any, name: str) -> None:
        super().__init__(owner.value, key)
        self.owner, self.fetch, self.name = owner, fetch, name

    def __str__(self) -> str:
        return f"`{self.name}`"

    def initial(self, whole: bool = True) -> Any:
        world: World = current.world
        is_own = self.fetch == Fetch.ATTRIBUTE and ownership.has_plain_state(type(self.holder))
        if (
            is_own
            and not isinstance(self.holder, type)
            and kinds.attribute_of(self.holder, self.key, ABSENT) is ABSENT
        ):
            world.require_absent(self.owner, self.key)
            return UNBOUND
        if isinstance(self.holder, type) and self.key not in vars(self.holder):
            world.guard_definers(self.holder, self.key)
            return UNBOUND
        value = fetched(self.holder, self.fetch, self.key)
        place = world.read(self.owner, self.fetch, self.key, value, self.name)
        return UNBOUND if value is ABSENT else world.whole(place) if whole else place.shown


class Path:
    """The way to a place, which holds from one trace to the next."""

    def __init__(self, guard: Guard) -> None:
        self.name, self.steps = guard.name, [guard.place]
        if _is_absent_attribute(guard):
            guard, self.steps = guard.holder, [(Fetch.ATTRIBUTE, guard.key)]
        while type(guard.holder) is Guard:
            guard = guard.holder
            self.steps.insert(0, guard.place)
        self.root = guard.holder

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Path) and self.root is other.root and self.steps == other.steps

    def __hash__(self) -> int:
        return id(self.root)


def _shape(data: Any) -> tuple[int, ...]:
    return tuple((data if hasattr(data, "shape") else as_argument(data)).shape)


def _is_absent_attribute(guard: Guard) -> bool:
    """See `World.require_absent`."""
    is_in_dict = type(guard.holder) is Guard and guard.holder.place == (Fetch.ATTRIBUTE, "__dict__")
    return is_in_dict and guard.expected is ABSENT


class World:
    def __init__(self) -> None:
        """Make it in the program's scope. Every input is as old as it, whenever it is read."""
        self._start = Moment()
        self.guards: list[Guard] = []
        #: Those that the class of an input decides.
        self.by_class: list[Guard] = []
        #: What each has found.
        self.values: list[Any] = []
        #: By the `id` of each value that may have parts, and of its twin or copy.
        self.known: dict[int, Outer] = {}
        self.inputs: dict[Outer, Input] = {}
        #: The names of the inputs that could be constants, the one read last at the end.
        self.suspects: dict[str, None] = {}
        self.twins: list[Outer] = []
        #: The lists that are read as arrays: see `lists.outside`.
        self.lists: dict[Outer, Any] = {}
        #: Whether a twin may have been changed. Only `changed_twins` looks at all of them.
        self.has_touched_twin = False
        #: The `id` of each closure's cell that is older than the trace.
        self.cells: set[int] = set()
        #: By their `id`, the classes and the cells that the traced code has made for itself.
        self.made: dict[int, Any] = {}
        #: By their `id`, the dicts and sets that it has made, each with where it did so.
        self.tables: dict[int, tuple[Any, Hashable]] = {}
        #: Whether the trace depends on which of the objects that it has read are the same one.
        self.tells_apart = False
        #: The generators that Python itself runs for the traced code.
        self.generators: list[Any] = []
        #: By the `id` of each object whose attributes it has assigned.
        self.orders: dict[int, AttributeOrder] = {}
        #: Those of `guard_member`, by the `id` of the class and the name.
        self.members: dict[tuple[int, str], Guard] = {}
        self._places: dict[tuple[Any, ...], Outer] = {}
        self._constants: dict[int, Outer] = {}
        self._arrays: dict[int, Outer] = {}
        #: By the `id` of each array that is shown as a view of an input: that view, and the input.
        self._views: dict[int, tuple[Outer, Outer]] = {}
        self._copies: list[Outer] = []
        self._answers: dict[Hashable, Any] = {}
        #: By the `id` of a `__dict__`, the objects of the user's that have it.
        self._namespaces: dict[int, list[Outer]] = {}
        self._pinned: set[Outer] = set()
        self._absent: set[tuple[int, str]] = set()

    @contextmanager
    def closing_generators(self) -> Iterator[None]:
        """One that outlived its trace would run its `finally` on the real objects."""
        try:
            yield
            for generator in self.generators:
                if generator.gi_suspended and _is_in_try(generator):
                    message = (
                        f"the generator `{generator.__name__}` is left inside a `try` or a `with`"
                    )
                    line = Line(generator.gi_code.co_filename, generator.gi_frame.f_lineno)
                    raise Unsupported(at_line(f"{message}: run it to its end, or close it", line))
        finally:
            for generator in self.generators:
                with suppress(Exception, speculation.Signal):
                    generator.close()

    def guard(
        self, holder: Any, fetch: Fetch, key: Any, check: kinds.Check, name: str, value: Any
    ) -> Guard:
        self.guards.append(Guard(len(self.guards), holder, fetch, key, *check, name))
        self.values.append(value)
        return self.guards[-1]

    def learn(
        self,
        key: Hashable,
        subjects: Sequence[Guard],
        question: Callable[..., Hashable],
        is_by_class: bool = False,
    ) -> Any:
        """`question` of what `subjects` have found, with a guard that each call answers alike."""
        if key not in self._answers:
            numbers, name = [guard.number for guard in subjects], subjects[0].name
            answer = self._answers[key] = question(*[self.values[at] for at in numbers])
            holds = lambda *values: question(*[values[at] for at in numbers]) == answer
            guard = self.guard(None, Fetch.SELF, None, (Test.ALL, None, holds), name, None)
            self.by_class += [guard] * is_by_class
        return self._answers[key]

    def require_absent(self, place: Outer, name: str) -> None:
        """Guards that an object has no attribute `name` of its own, whatever its class has."""
        if (id(place.value), name) in self._absent:
            return
        self._absent.add((id(place.value), name))
        check, full_name = (Test.IS, ABSENT, None), f"{place.name}.{name}"
        if not hasattr(place.value, "__dict__"):
            fetch = kinds.quiet(place.value, Fetch.ATTRIBUTE, name)
            if fetched(place.value, fetch, name) is ABSENT:
                self.guard(place.holder, fetch, name, check, full_name, ABSENT)
            return
        found = Fetch.ATTRIBUTE, "__dict__", (Test.TYPE, dict, None), place.name, vars(place.value)
        self.guard(self.guard(place.holder, *found), Fetch.KEY, name, check, full_name, ABSENT)

    def guard_definers(self, cls: type, name: str) -> None:
        """Guards which of the bases of `cls` hold `name`. An assignment to one needs that."""
        if (id(cls), name) not in self._absent:
            self._absent.add((id(cls), name))
            spaces = list(map(vars, cls.__mro__))
            found = [name in space for space in spaces]
            check = Test.ALL, None, lambda *_: [name in space for space in spaces] == found
            self.guard(None, Fetch.SELF, None, check, f"{cls.__name__}.{name}", None)

    def guard_member(self, cls: type, name: str) -> None:
        """Guards that no class of the user's comes to define `name` for `cls`, as `if x` would
        notice of `__bool__`. A special method that one has already must stay too."""
        for base in cls.__mro__:
            member = vars(base).get(name, ABSENT)
            is_wanted = member is ABSENT or name.startswith("__")
            is_new = (id(base), name) not in self.members and id(base) not in self.made
            if is_wanted and is_new and ownership.is_users_class(base):
                space, check = kinds.viewed(vars(base)), (Test.IS, member, None)
                guard = self.guard(space, Fetch.KEY, name, check, f"{base.__name__}.{name}", member)
                self.members[id(base), name] = guard
            if member is not ABSENT:
                return

    def guard_names(self, place: Outer) -> None:
        """Guards which attributes an object has."""
        if (id(place.value), "") in self._absent:
            return
        self._absent.add((id(place.value), ""))
        names, value = kinds.attributes(place.value).keys(), place.value
        if getattr(value, "__dict__", {}).keys() == names and not hasattr(value, "__slots__"):
            check, holder = kinds.outline(vars(value)), place.holder
            assert check is not None
            self.guard(holder, Fetch.ATTRIBUTE, "__dict__", check, place.name, vars(value))
        else:
            check = Test.NONE, None, lambda new: kinds.attributes(new).keys() == names
            self.guard(place.holder, Fetch.SELF, None, check, place.name, value)

    def argument(self, position: int, value: Any, name: str, is_static: bool) -> Outer:
        call = Outer(self, "")
        call.is_argument = not is_static
        return self.read(call, Fetch.ARGUMENT, position, value, name)

    def argument_at(self, position: int) -> Outer:
        return self._places[id(self), Fetch.ARGUMENT, position, False]

    def follow(self, guard: Guard) -> Outer:
        """The place that a guard of an earlier attempt has looked at."""
        if guard.fetch == Fetch.ARGUMENT:
            return self.argument_at(guard.key)
        holder = guard.holder
        owner = self.follow(holder) if type(holder) is Guard else Outer(holder, guard.name)
        found = fetched(owner.value, guard.fetch, guard.key)
        return self.read(owner, *guard.place, found, guard.name)

    def fix_integers(self) -> None:
        """Starts again with constants for the arguments that are `int`s, if there are any."""
        has_any = any(x.is_argument and type(x.value) is int for x in self.inputs)
        if has_any and not assumed(_FIXED_INTEGERS):
            speculation.revise(_FIXED_INTEGERS)

    def fix_sizes(self) -> None:
        """Starts again with constants for the extents of the inputs, if they have any."""
        if any(node.rank for node in self.inputs.values()) and not assumed(FIXED_SIZES):
            speculation.revise(FIXED_SIZES)

    def fix_options(self, condition: Node) -> None:
        """Starts again with constants for the arguments that decide `condition`, if it depends on
        nothing but some that are an `int` or a `bool`."""
        nodes = {node for node in reachable([condition]) if type(node) is Input}
        places = [place for place, node in self.inputs.items() if node in nodes]
        are_options = all(x.is_argument and type(x.value) in (int, bool) for x in places)
        keys = [(_OPTION, x.name) for x in places if not assumed((_OPTION, x.name))]
        if keys and are_options and len(places) == len(nodes) and not current.trials:
            speculation.revise_all(keys)

    def need_written(self, array: Any) -> None:
        """Starts again if `array` has been made a constant only so that a call could be folded."""
        owners = [x for x in self._copies if np.may_share_memory(x.shown, array)]
        for name in [x.name for x in owners if assumed((FOLDED, x.name))]:
            if not assumed((WRITTEN, name)):
                speculation.revise((WRITTEN, name))

    def make_on_host(self, table: Any) -> None:
        """Starts again with a dict or a set of the trace's own on the host, if that may be."""
        if id(table) in self.tables and _may_move_tables():
            speculation.revise((ON_HOST, self.tables[id(table)][1]))

    def make_all_on_host(self, orders: Sequence[tuple[Any, ...]]) -> None:
        """The same for all dicts whose keys are in one of `orders`, if each order has some."""
        outside = [(x.shown, x.name) for x in self.twins if isinstance(x.shown, dict)]
        tables = [(kinds.typed(tuple(x)), site) for x, site in (*self.tables.values(), *outside)]
        sites = [[site for keys, site in tables if keys == kinds.typed(x)] for x in orders]
        if all(sites) and _may_move_tables():
            speculation.revise_all([(ON_HOST, site) for each in sites for site in each])

    def root(self, value: Any, name: str) -> Outer:
        """For an object that is the same at each call."""
        if (place := self.known.get(id(value))) is None:
            return self.read(Outer(value, name), Fetch.SELF, None, value, name)
        self.pin(value)
        return place

    def pin(self, value: Any) -> None:
        """From now on, no other object does in place of `value`, as none does for its hash."""
        place = self.known.get(id(value))
        if place and place.guard and place.value is value and place not in self._pinned:
            self._pinned.add(place)
            if place.guard.fetch != Fetch.SELF and not kinds.is_constant(value):
                self.guard(place.guard, Fetch.SELF, None, (Test.IS, value, None), place.name, value)

    def read(
        self, owner: Outer, fetch: Fetch, key: Any, value: Any, name: str, is_constant: bool = False
    ) -> Outer:
        """Notes that `value` was fetched from `owner`. A second read sees what the first did."""
        is_constant = is_constant or owner.is_constant
        where = id(owner.value), fetch, key, is_constant
        if (place := self._places.get(where)) is not None:
            if name in self.suspects:
                self.suspects[name] = self.suspects.pop(name)
            return place
        place = Outer(value, name)
        place.is_constant = is_constant
        place.is_argument = owner.is_argument and (
            fetch == Fetch.ARGUMENT or kinds.is_container(owner.value)
        )
        holder = None if fetch == Fetch.ARGUMENT else owner.holder
        quiet = kinds.quiet(owner.value, fetch, key)
        if not is_constant and _is_compound(place):
            self._places[where] = self._compound(place, holder, quiet, key)
            return self._places[where]
        is_input = not is_constant and self._can_be_input(place, fetch)
        is_object = not is_input and (kinds.is_container(value) or not kinds.is_constant(value))
        check: kinds.Check = Test.TYPE, type(value), None
        if not is_object:
            check = kinds.as_input(value) if is_input else kinds.as_constant(value)
        place.guard = self.guard(holder, quiet, key, check, name, value)
        if is_input:
            place = self._input(place, fetch)
        elif is_object:
            place = self._object(place)
        else:
            self._constant(place)
        self._places[where] = place
        return place

    def _compound(self, place: Outer, holder: Any, fetch: Fetch, key: Any) -> Outer:
        """Its parts are all read now, since a host call may change any of them."""
        value, kind = place.value, _kind_of(place.value)
        check = Test.NONE, None, lambda new: type(new) is kind[0] and _kind_of(new) == kind
        place.guard = guard = self.guard(holder, fetch, key, check, place.name, value)
        if (first := self.known.setdefault(id(value), place)) is not place:
            guard.test, guard.expected, guard.otherwise = Test.SAME, first.guard, None
            return first

        def part(function: Callable[[Any], Any], name: str) -> Any:
            inner = Outer(function(value), name)
            inner.is_argument = place.is_argument
            if is_compound(inner.value.dtype):
                return self._compound(inner, guard, Fetch.CALL, function).shown
            check = kinds.as_input(inner.value)
            inner.guard = self.guard(guard, Fetch.CALL, function, check, name, inner.value)
            return self._input(inner, fetch if place.is_argument else Fetch.CALL).shown

        origin = Reference(guard, value)
        if not value.dtype.names:
            ticks = part(times.ticks_of, f"the ticks of {place.name}")
            place.shown = times.Times(ticks, value.dtype, origin)
            return place
        fields = {
            name: part(records.getter(name), part_name(place.name, Fetch.KEY, name))
            for name in value.dtype.names
            if is_compound(value[name].dtype) or kinds.array_type(value[name])
        }
        with self._start.again():
            place.shown = records.outside(value, fields, origin)
        return place

    def _can_be_input(self, place: Outer, fetch: Fetch) -> bool:
        value, name = place.value, place.name
        if isinstance(value, enum.Enum | np.dtype) or (callable(value) and not is_data(value)):
            return False
        is_number = isinstance(value, int | float | complex | np.number | np.bool_)
        is_subclass = not isinstance(value, np.generic) and type(value) not in WEAK_TYPES
        # It may have its own arithmetic, and NumPy does not take it for weak.
        if is_number and (is_subclass or ownership.is_users_class(type(value))):
            return False
        is_fixed = place.is_argument and type(value) is int and assumed(_FIXED_INTEGERS)
        is_fixed = is_fixed or (is_number and assumed((_OPTION, name)))
        if is_fixed and (fetch == Fetch.ARGUMENT or not assumed((VARIES, name))):
            return False
        is_array = not is_number and kinds.array_type(value) is not None
        if place.is_argument and (fetch == Fetch.ARGUMENT or is_array):
            return is_number or is_data(value)
        if (assumed(ALL_CONSTANT) or assumed((CONSTANT, name))) and not assumed((WRITTEN, name)):
            return False
        fits = kinds.number_type(value) is not None or isinstance(value, bool | np.bool_)
        return is_array or (fits and (place.is_argument or bool(assumed((VARIES, name)))))

    def _input(self, place: Outer, fetch: Fetch) -> Outer:
        value, guard = place.value, place.guard
        assert guard is not None
        if assumed((_THROUGH_OWNER, place.name)) and overlaps.owner_of(value) is not None:
            return self._view(place, guard)
        weak = None if isinstance(value, np.generic) else kinds.python_type(value)
        if weak is None and not isinstance(value, np.generic):
            first = self._arrays.setdefault(id(value), place)
            if first is not place and assumed(SHARED):
                guard.test, guard.expected, guard.otherwise = Test.SAME, first.guard, None
                return first
        data = as_argument(np.uint64() if is_large(value) else value if weak is None else weak())
        extents: tuple[Node, ...] = (UNKNOWN,) * data.ndim
        if extents and assumed(FIXED_SIZES):
            extents = tuple(map(index_const, self.learn((guard, FIXED_SIZES), (guard,), _shape)))
        node = Input(GuardedSource(guard), element_type(data.dtype), extents)
        with self._start.again():
            is_scalar = weak is not None or isinstance(value, np.generic)
            place.shown = borrowed(node, not is_scalar) if weak is None else _number(node)
            if isinstance(value, PYTHON_SEQUENCES):
                place.shown = SequenceHandle(place.shown, type(value))
        self.inputs[place] = node
        require_few_arguments(len(self.inputs))
        if fetch != Fetch.ARGUMENT and (is_scalar or not place.is_argument):
            self.suspects[place.name] = None
        return place

    def _view(self, place: Outer, guard: Guard) -> Outer:
        value = place.value
        if id(value) in self._views:
            first = self._views[id(value)][0]
            guard.test, guard.expected, guard.otherwise = Test.SAME, first.guard, None
            return first
        self.learn((guard, _THROUGH_OWNER), (guard,), overlaps.placement)
        owner = self.read(place, Fetch.ATTRIBUTE, "base", value.base, f"{place.name}.base")
        if owner not in self.inputs:
            raise mistake(Unsupported, f"`{place.name}` overlaps an array that is assigned into")
        view = mirror_view(root_of(owner.shown.place), value.base, value)
        with scope.rewound(1):
            place.shown = Acc.mirroring(view)
        self._views[id(value)] = place, owner
        return place

    def views(self) -> list[Outer]:
        """The arrays that are shown as views of an input."""
        return [place for place, _ in self._views.values()]

    def view_of(self, handle: Any) -> tuple[Outer, Outer] | None:
        """The place that `handle` stands for, and the input that owns its memory."""
        return next((pair for pair in self._views.values() if pair[0].shown is handle), None)

    def _object(self, place: Outer) -> Outer:
        """Later reads know an object only by its `id`, so two names for one must stay so."""
        value, guard = place.value, place.guard
        assert guard is not None
        first = (self._constants if place.is_constant else self.known).setdefault(id(value), place)
        if first is not place:
            guard.test, guard.expected = Test.SAME, first.guard
            return first
        is_plain = kinds.is_container(value) or ownership.has_plain_state(type(value))
        if not place.is_constant and (not is_plain or assumed((ON_HOST, place.name))):
            place.shown = Reference(guard, value)
        elif not place.is_constant:
            self._note_namespace(place)
        return place

    def _note_namespace(self, place: Outer) -> None:
        """Starts again if a `__dict__` has another name, as after `self.__dict__ = self`."""
        value = namespace = place.value
        if ownership.has_plain_state(type(value)) and not kinds.is_record(value):
            with suppress(AttributeError):
                namespace = object.__getattribute__(value, "__dict__")
                self._namespaces.setdefault(id(namespace), []).append(place)
        owners = self._namespaces.get(id(namespace), [])
        keys = [key for x in owners if not assumed(key := (BY_NAMESPACE, x.name))]
        if keys and (len(owners) > 1 or id(namespace) in self.known):
            speculation.revise_all(keys)

    def _constant(self, place: Outer) -> None:
        value = place.value
        if place.is_constant or kinds.is_immutable(value):
            return
        if isinstance(value, np.ndarray):  # NumPy's own functions may write to it
            first = self.known.setdefault(id(value), place)
            if first is place:
                place.shown = value.copy("K")
                place.shown.flags.writeable = value.flags.writeable
                self.known[id(place.shown)] = place
                self._copies.append(place)
            place.shown = first.shown
            self._take_members(place)
        else:
            self.known.setdefault(id(value), place)
            self._take_members(place)

    def _take_members(self, place: Outer) -> None:
        """No guard can fetch a key, or a member of a set or an array. Another shows it is there."""
        for member in kinds.members(place.value):
            if isinstance(member, np.ndarray):  # NumPy would not take an input for it
                speculation.note([(CONSTANT, f"an item of {place.name}")])
            if not kinds.is_immutable(member):
                self.whole(self.root(member, f"an item of {place.name}"))

    def whole(self, place: Outer) -> Any:
        """What stands for `place` where any part of it may be read or changed."""
        container = place.value
        if (
            place.parts is not None
            or place.shown is not container
            or not kinds.is_container(container)
        ):
            return place.shown
        is_list = type(container) in (list, deque) and not place.is_constant
        if is_list and METHODS["stored list"](self, place) is not None:
            return place.shown
        fetch, parts = kinds.parts(container)
        place.parts = parts
        has_twin = kinds.is_mutable(container) and not place.is_constant
        if has_twin:  # before its parts, which may lead back to it
            place.shown = kinds.blank(container)
            self.known[id(place.shown)] = place
        self._take_members(place)
        is_table = fetch != Fetch.ATTRIBUTE and len(parts) > _MOST_ITEMS and not place.is_argument
        if (
            is_table
            and not assumed((VARIES, place.name))
            and all(map(kinds.is_immutable, parts.values()))
        ):
            self.guard(
                place.holder, Fetch.SELF, None, kinds.as_table(container), place.name, container
            )
        else:
            if (outline := kinds.outline(container)) is not None:
                self.guard(place.holder, Fetch.SELF, None, outline, place.name, container)
            if not isinstance(container, set):
                place.parts = {key: self.part(place, fetch, key, x) for key, x in parts.items()}
        if has_twin:
            kinds.fill(place.shown, place.parts)
            self.twins.append(place)
            if is_list:
                METHODS["twinned list"](place)
        elif fetch == Fetch.CALL and not isinstance(place.parts[kinds.viewed], dict):
            assert place.guard is not None
            place.shown = Reference(place.guard, container)  # as its dict is on the host
        elif not same_items(place.parts.values(), list(parts.values())) and not place.is_constant:
            place.shown = kinds.with_parts(container, place.parts)
            self.known[id(place.shown)] = place
        return place.shown

    def part(self, place: Outer, fetch: Fetch, key: Any, part: Any) -> Any:
        if is_of_trace(part):
            return part
        return self.whole(self.read(place, fetch, key, part, part_name(place.name, fetch, key)))

    def reload(self, path: Path, value: Any, written_back: dict[Outer, set[Any]]) -> None:
        """A host call has stored `value` at a place, which the trace may not have read yet.

        It joins `written_back`, since its first value is then a change like any other.
        """
        owner, (*steps, (fetch, key)) = Outer(path.root, ""), path.steps
        for step in steps:
            if step[0] == Fetch.ARGUMENT:
                owner = self.argument_at(step[1])
            else:
                found = fetched(owner.value, *step)
                owner = self.read(owner, *step, found, part_name(owner.name, *step))
        self.store(owner, fetch, key, value, path.name)
        if owner in self.twins:
            written_back.setdefault(owner, set()).add(key)

    def store(self, owner: Outer, fetch: Fetch, key: Any, value: Any, name: str) -> None:
        """Assigns a part of `owner`. `UNBOUND` deletes it."""
        current.copies.changing(owner.shown)
        if (
            owner.guard
            and kinds.is_mutable(owner.value)
            and (fetch != Fetch.ATTRIBUTE or kinds.is_field(owner.value, key))
        ):
            twin = self.whole(owner)
            if (
                fetch == Fetch.ATTRIBUTE
                and key in (owner.parts or {}).keys() - kinds.attributes(twin).keys()
            ):
                message = f"the field `{name}` cannot be deleted and then set again"
                raise mistake(Unsupported, f"{message}: just assign it")
            kinds.put(self.touched(twin), fetch, key, ABSENT if value is UNBOUND else value)
            return
        location, old = (
            Location(owner, fetch, key, name),
            self._places.get((id(owner.value), fetch, key, False)),
        )
        if fetch == Fetch.ATTRIBUTE and type(getattr(owner.value, "__dict__", None)) is dict:
            order = self.orders.setdefault(id(owner.value), AttributeOrder(owner.value, owner.name))
            order.assigning(key, value)
            if order.needs_names:
                self.guard_names(owner)
        if location in current.stores or old is None or old.shown is not value:
            location.set(value)

    def touched(self, container: Any) -> Any:
        """`container`, which is about to change."""
        self.has_touched_twin |= id(container) in self.known
        return container

    def place_of(self, handle: Any) -> Outer | None:
        """The input that `handle` is, as a whole."""
        return next((place for place in self.inputs if place.shown is handle), None)

    def written_inputs(self) -> dict[Outer, Input]:
        pairs = [pair for pair in self.inputs.items() if isinstance(pair[0].shown, Acc)]
        return {place: node for place, node in pairs if final_value(place.shown) is not node}

    def final_values(self) -> dict[Input, Node]:
        return {node: final_value(place.shown) for place, node in self.written_inputs().items()}

    def arrays(self) -> list[Outer]:
        """The inputs that are arrays, and not scalars."""
        return [x for x in self.inputs if isinstance(x.shown, Acc) and not x.shown.is_scalar]

    def changed_holders(self) -> tuple[Any, ...]:
        """The objects that have been assigned into, or the guards that find them."""
        places = [slot.owner for slot in self.locations()] + [x for x, _ in self.changed_twins()]
        places += self.changed_lists()
        return tuple([place.holder for place in places])

    def changed_twins(self) -> Iterator[tuple[Outer, dict[Any, Any]]]:
        """Each with the parts that it has now."""
        for place in self.twins:
            now, before = kinds.parts(place.shown)[1], place.parts or {}
            if not (list(now) == list(before) and same_items(now.values(), list(before.values()))):
                yield place, now

    def changed_lists(self) -> list[Outer]:
        return [place for place, stored in self.lists.items() if stored.is_changed]

    def locations(self) -> list[Location]:
        """Those that the trace has assigned, with each object's attributes in their order."""
        found = [slot for slot in current.stores if isinstance(slot, Location)]
        ranks = {(key, x): at for key, own in self.orders.items() for at, x in enumerate(own.names)}
        return sorted(found, key=lambda slot: ranks.get((id(slot.holder), slot.key), 0))

    def unread_places(self) -> list[Guard]:
        """What fetches each place that has been assigned, and that no guard looks at."""
        found = [(x.owner, x.fetch, x.key, x.name) for x in self.locations()]
        for place, now in self.changed_twins():
            fetch = kinds.parts(place.value)[0]
            keys = () if isinstance(place.value, set) else now
            found += [(place, fetch, key, part_name(place.name, fetch, key)) for key in keys]
        return [
            Guard(-1, owner.holder, kinds.quiet(owner.value, fetch, key), key, Test.TYPE, name=name)
            for owner, fetch, key, name in found
            if (id(owner.value), fetch, key, False) not in self._places
        ]

    @property
    def may_be_changed(self) -> bool:
        return self.has_touched_twin or bool(self.locations() or self.changed_lists())

    def is_changed(self, holder: Any, fetch: Fetch, key: Any, value: Any) -> bool:
        """Whether the trace has made the real `value` at this place out of date."""
        if Location(Outer(holder, ""), fetch, key, "") in current.stores:
            return True
        array = (
            self._views[id(value)][1] if id(value) in self._views else self._arrays.get(id(value))
        )
        if array is not None:
            return array in self.written_inputs()
        changed = [*dict(self.changed_twins()), *self.changed_lists()]
        return any(place.value is value for place in changed)

    def distinguish(self) -> None:
        """From now on, it matters which of the arrays and objects are the same one."""
        self.tells_apart = True
        arrays = self.arrays()
        if len({id(place.value) for place in arrays}) < len(arrays):
            speculation.revise(SHARED)

    def finish(self, has_effects: bool) -> None:
        """The function has ended. This starts again if it should have seen anything otherwise."""
        written, twins = self.written_inputs(), list(self.changed_twins())
        learnt: set[tuple[str, str]] = set()
        for slot in self.locations():
            learnt |= self._assigned(slot.owner, slot.fetch, slot.key, current.stores[slot])
        for place, now in twins:
            learnt |= self._changed(place, now)
        for place in self._copies:
            self._require_unchanged(place, written)
        arrays = {place.name: place.value for place in self.arrays()}
        if entangled := overlaps.entangled(arrays, [place.name for place in written]):
            learnt |= {(_THROUGH_OWNER, name) for name in entangled}
            speculation.note([SHARED])
        if new := [key for key in learnt if not assumed(key)]:
            speculation.revise_all(new)
        for stored in self.lists.values():
            stored.finish()
        speculation.note((WRITTEN, place.name) for place in written)
        if (
            written
            or twins
            or self.locations()
            or self.changed_lists()
            or has_effects
            or self.tells_apart
        ):
            if written or self.tells_apart:
                self.distinguish()
            self._mark_distinct(bool(written) or self.tells_apart)

    def _assigned(self, owner: Outer, fetch: Fetch, key: Any, new: Any) -> set[tuple[str, str]]:
        """A number that the function both reads and changes would otherwise be traced anew."""
        place = self._places.get((id(owner.value), fetch, key, False))
        if place is None or place.shown is new:
            return set()
        is_flag = isinstance(place.value, bool | np.bool_)
        if type(place.value) in (np.datetime64, np.timedelta64):
            return {(VARIES, place.name)}
        is_number = (
            isinstance(new, Traced) if is_flag else kinds.number_type(place.value) is not None
        )
        return {(VARIES, place.name)} if is_number and place not in self.inputs else set()

    def _changed(self, place: Outer, now: dict[Any, Any]) -> set[tuple[str, str]]:
        before = place.parts or {}
        if list(now) == list(before):
            fetch = kinds.parts(place.value)[0]
            found = [self._assigned(place, fetch, key, new) for key, new in now.items()]
            is_table = len(before) > _MOST_ITEMS and not place.is_argument
            return set().union(*found, [(VARIES, place.name)] * is_table)
        items = [*before.values(), *now.values()]
        is_log = (
            not isinstance(place.value, dict)
            and len(now) != len(before)
            and all(map(_is_plain, items))
        )
        if is_log:
            METHODS["resized outside list"](place.shown)
        # The host cannot run the methods of the user's objects, so those that are used stay here.
        used = {owner for owner, *_ in self._places} | {owner for owner, _ in self._absent}
        is_used = any(id(x) in used and ownership.is_users_class(type(x)) for x in before.values())
        keeps_changing = assumed((VARIES, place.name)) and not is_used
        return {(ON_HOST, place.name)} if is_log or keeps_changing else set()

    def _require_unchanged(self, place: Outer, written: dict[Outer, Input]) -> None:
        targets = [each.value for each in written if isinstance(each.value, np.ndarray)]
        is_shared = any(np.may_share_memory(place.value, target) for target in targets)
        if is_shared or place.shown.tobytes() != place.value.tobytes():
            self.need_written(place.shown)
            raise mistake(
                Unsupported,
                f"the array `{place.name}` is assigned into, but its items are needed while "
                "tracing, or are of a type that kernels lack: assign into a copy",
            )

    def _mark_distinct(self, with_arrays: bool) -> None:
        places = [place for place in self.known.values() if not kinds.is_constant(place.value)]
        places = [x for x in places if kinds.is_mutable(x.value) or not kinds.is_container(x.value)]
        places += [*self._arrays.values(), *self.views()] if with_arrays else []
        for place in places:
            assert place.guard is not None
            place.guard.is_distinct = True


def _may_move_tables() -> bool:
    return not (current.trials or current.derivatives or scope.in_scalar_function())


def _kind_of(array: Any) -> tuple[Any, ...]:
    return type(array), array.dtype, array.ndim


def _is_compound(place: Outer) -> bool:
    """One date is a constant unless it is an argument, or has been seen to change."""
    value, name = place.value, place.name
    if type(value) in (np.datetime64, np.timedelta64):
        return place.is_argument or bool(assumed((VARIES, name)))
    is_wanted = place.is_argument or not assumed(ALL_CONSTANT)
    return type(value) in (np.ndarray, np.recarray) and is_compound(value.dtype) and is_wanted


def _is_in_try(generator: Any) -> bool:
    """Whether closing the suspended `generator` would run a handler."""
    entries = dis.Bytecode(generator.gi_code).exception_entries  # type: ignore[attr-defined]
    handlers = {
        x.offset for x in dis.get_instructions(generator.gi_code) if x.opname == "PUSH_EXC_INFO"
    }
    return any(
        x.start <= generator.gi_frame.f_lasti < x.end and x.target in handlers for x in entries
    )


def _is_plain(item: Any) -> bool:
    if isinstance(item, tuple | list | dict):
        return all(map(_is_plain, item.values() if isinstance(item, dict) else item))
    return isinstance(item, Traced | Proxy | np.generic | np.ndarray) or type(item) in kinds.ATOMS


def is_of_trace(value: Any) -> bool:
    return isinstance(value, Proxy) or (isinstance(value, Traced) and value._home is not None)


def part_name(whole: str, fetch: Fetch, key: Any) -> str:
    if key is kinds.viewed:
        return f"{whole}.mapping"
    return f"{whole}.{key}" if fetch == Fetch.ATTRIBUTE else f"{whole}[{key!r}]"


def _number(node: Input) -> Exp:
    return integer(Exp(node)) if node.dtype == U64 else Exp(node, weak=True)
