"""Python code that makes real objects, and real changes to objects, from a program's results.

    self.t += 1                     def make(r, g, table, log, convert):
    return [self, x * 2]      ->        v0 = int(r[0]); v1 = convert(r[1]); v2 = [g[0], v1]
                                        setattr(g[0], "t", v0); return v2

`r` holds the values of `nodes`, `g` what the guards have found, and `table` the objects that host
calls have given. Every name and string reaches the code as a constant, never as text.
"""

import functools
import gc
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType, GeneratorType, MethodType
from typing import Any, TypeAlias

import numpy as np

from fissile.ir.array.node import Node
from fissile.ir.contents import on_host
from fissile.ir.errors import Unsupported
from fissile.ir.guards import ABSENT, Fetch
from fissile.ir.types import ELEMENT_TYPES
from fissile.language import compressed
from fissile.language.compound.base import Compound
from fissile.language.interop.proxies import (
    Chosen,
    ChosenFunction,
    Handle,
    Method,
    Proxy,
    Reference,
    Text,
)
from fissile.language.joins.families import birth_of
from fissile.language.joins.list_join import RunTimeSequence
from fissile.language.memory.places import root_of
from fissile.language.memory.slots import OPERATORS, Doubtful
from fissile.language.memory.storage import Cell
from fissile.language.mutation import buffers, origins
from fissile.language.mutation.sharing import depart
from fissile.language.notation import METHODS
from fissile.language.numbers.unions import open_unions
from fissile.language.objects import kinds, opaque, ownership
from fissile.language.objects.attribute_order import reorder
from fissile.language.objects.copies import WRITES_THROUGH, require_writing_through
from fissile.language.objects.kept import Kept
from fissile.language.objects.world import ON_HOST, Outer, World, part_name
from fissile.language.operands import PYTHON_TYPES, Deferred, Lazy, Sized, node_of, use
from fissile.language.pytrees import LEAF, Choice, Custom
from fissile.language.trace import handlers, speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.speculation import assumed
from fissile.language.trace.state import current
from fissile.language.values import Acc, Traced

#: Takes `r`, `g`, `table`, a function to tell of each place before it changes, and one for arrays.
Make: TypeAlias = Callable[..., Any]

_LINKS = ("__cause__", "__context__", "__suppress_context__")


class Recipe:
    def __init__(
        self, by_value: bool = False, is_logged: bool = False, may_share: bool = True
    ) -> None:
        """With `by_value`, arrays and containers from outside are copies, as the trace has them."""
        self.nodes: list[Node] = []
        #: The traced arrays and the trace's own containers that it makes, each with its variable.
        self.arrays: list[tuple[Acc, str]] = []
        self.containers: list[tuple[Any, str]] = []
        #: Those that it makes only to store them outside, by a name that holds in any trace.
        self.stored: dict[Hashable, tuple[Any, str]] = {}
        #: The objects from outside that it uses.
        self.outer: list[Outer] = []
        self.handles: list[Handle] = []
        self._world: World | None = current.world
        self._by_value, self._is_logged = by_value, is_logged
        self._may_share = may_share
        #: Whether some array is more than one of the program's results, as a view is.
        self.is_restored = False
        #: Whether it may take an object that an earlier host call has kept.
        self.uses_table = False
        #: Whether it makes a list from the arrays of a run-time one.
        self.has_lists = False
        self._leaving: list[tuple[Acc, str]] = []
        #: For the arrays that must not be among those: what to assume if one is.
        self._unshared: dict[Any, Hashable] = {}
        #: By the `id` of each returned list that may be an array: what to assume if it must not.
        self._as_arrays: dict[int, Hashable] = {}
        self._arrays_with_handles: list[Hashable] = []
        self._returned_lists = itertools.count()
        self._lines: list[str] = []
        self._changes: list[str] = []
        self._constants: dict[str, Any] = {}
        self._made: dict[int, tuple[Any, str]] = {}
        #: What is made only where an optional value is present. Its variable is None elsewhere.
        self._perhaps: dict[int, tuple[Any, str]] = {}

    @property
    def is_by_value(self) -> bool:
        return self._by_value

    def require_unshared(self, roots: Iterable[Any], otherwise: Hashable) -> None:
        """For arrays that it copies into another object. A host call could tell, and so could a
        view of one that it also makes: the trace then starts again, and assumes `otherwise`."""
        if self._is_logged:
            speculation.revise(otherwise)
        self._unshared |= dict.fromkeys(roots, otherwise)

    def constant(self, value: Any) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def bind(self, expression: str) -> str:
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def call(self, function: Callable[..., Any], *args: str) -> str:
        return f"{self.constant(function)}({', '.join(args)})"

    def output(self, node: Node) -> str:
        self.nodes.append(node)
        return f"r[{len(self.nodes) - 1}]"

    def of(self, value: Any, is_returned: bool = False) -> str:
        """The expression for `value`. Python's numbers are NumPy's where they are returned."""
        value = buffers.current(value, 0)
        if id(value) in self._as_arrays and not is_returned:
            speculation.revise(self._as_arrays[id(value)])
        if id(value) in self._made and not isinstance(value, int | float | complex | tuple):
            self.is_restored |= isinstance(value, Acc | np.ndarray)
            return self._made[id(value)][1]
        if isinstance(value, Choice):
            return self._optional(value, is_returned)
        if isinstance(value, Traced) or (is_returned and kinds.number_type(value) is not None):
            return self._traced(value, is_returned)
        if isinstance(value, Proxy):
            return self._keep(value, self._proxy(value))
        place = self._world and self._world.known.get(id(value))
        if place and place.guard and not (self._by_value and place.shown is not place.value):
            self.outer.append(place)
            self.is_restored |= self._may_share and _is_tuple_of_arrays(value)
            return f"g[{place.guard.number}]"
        earlier = None if self._by_value else self._perhaps.get(id(value))
        made = self._own(value, is_returned)
        if earlier is None:
            return made
        return self._keep(value, f"{made} if {earlier[1]} is None else {earlier[1]}")

    def _is_made(self, value: Any) -> bool:
        return id(value) in self._made or id(value) in self._perhaps

    def _keep(self, value: Any, expression: str) -> str:
        name = self.bind(expression)
        self._made[id(value)] = value, name
        return name

    def _optional(self, value: Choice, is_returned: bool) -> str:
        absent, present, payload = value._parts()
        flag = self.of(present)
        start, made, known = len(self._lines), dict(self._made), len(self.containers)
        perhaps = dict(self._perhaps)
        inner = self.of(payload, is_returned)
        if getattr(present, "ndim", 0):
            return self.bind(self.call(Choice.make, self.constant(absent), flag, inner))
        # A host call may watch what is made here. An array can be made on every path.
        arrays = tuple([f"{name} = " for _, name in self.arrays])
        lines = [x if x.startswith(arrays) else _under(flag, x) for x in self._lines[start:]]
        new = {key: pair for key, pair in self._made.items() if key not in made}
        if not self._by_value:
            self._perhaps |= {key: x for key, x in new.items() if _has_identity(x[0])}
        unmade = {name: "None" for _, name in self.containers[known:]}
        for key, (_, name) in self._perhaps.items():
            if name != (earlier := perhaps.get(key, (None, "None"))[1]):
                unmade[name] = earlier
        self._lines[start:] = [*[f"{name} = {other}" for name, other in unmade.items()], *lines]
        self._made = made
        return self.bind(f"{inner} if {flag} else {self.constant(absent)}")

    def _traced(self, value: Any, is_returned: bool) -> str:
        leaves, structure = open_unions([value], LEAF, may_widen=is_returned)
        if structure is not LEAF:
            parts = ", ".join([self.of(leaf, is_returned) for leaf in leaves])
            return self.bind(self.call(structure.build, f"[{parts}]"))
        (value,) = leaves
        if isinstance(value, Traced) and value.weak and not is_returned:
            return self.bind(self.call(PYTHON_TYPES[value.dtype], self.output(value.node)))
        if not isinstance(value, Acc) or value.is_scalar:
            scalar = self.output(node_of(value))
            return self.bind(f"convert({scalar})" if is_returned else scalar)
        if self._world is None or self._by_value or not self._may_share:
            made = f"convert({self.output(value.node)})"
            self.arrays.append(
                (
                    value,
                    self._keep(
                        value, made if value.ndim or is_returned else self.call(np.array, made)
                    ),
                )
            )
            return self.arrays[-1][1]
        place = self._world.place_of(value)
        if place is not None and place.guard is not None and not is_returned:
            self.outer.append(place)
            return self._keep(value, f"g[{place.guard.number}]")
        if (view := self._world.view_of(value)) is not None and view[0].guard is not None:
            self.outer.append(view[1])
            self.is_restored = True
            return self._keep(value, f"g[{view[0].guard.number}]")
        roots = {origin.root for origin in origins.ties(root_of(value.place))}
        self.outer += [x for x in self._world.arrays() if root_of(x.shown.place) in roots]
        self._leaving.append((value, name := f"a{len(self._leaving)}"))
        self.arrays.append(self._leaving[-1])
        self._made[id(value)] = value, name
        for root in roots:
            is_own = isinstance(root, Cell) and root.input is None and root.is_open
            is_base = is_own and self._may_be_kept(origins.is_kept(root))
            if is_base and not any(array.place is root for array, _ in self._leaving):
                self.of(Acc.of(root))
        return name

    def _may_be_kept(self, is_kept: bool) -> bool:
        """Whether something of the trace's own leaves with its identity: see `kept`."""
        if is_kept and not assumed(origins.LEAVES_AGAIN):
            speculation.revise_all([origins.LEAVES_AGAIN, WRITES_THROUGH])
        may_be = bool(assumed(origins.LEAVES_AGAIN)) and (is_kept or self._is_logged)
        self.uses_table |= may_be
        return may_be

    def _same_views(self) -> list[str]:
        """The lines that make one object of the views that leave, where Python has one."""
        given = self._world.views() if self._world and self._leaving else []
        known, lines = [(x.shown, self._holder(x)) for x in given], []
        for array, name in self._leaving:
            for other, first in known:
                if origins.may_be_one_view(array, other):
                    one, two = [self.output(origins.identity(each)) for each in (array, other)]
                    lines.append(f"{name} = {first} if {one} == {two} else {name}")
            known.append((array, name))
        return lines

    def _originals(self) -> list[str]:
        """The lines that put what host calls have kept in place of the arrays that leave."""
        if not self.uses_table:
            return []
        keys = [
            self.output(origins.identity(x))
            if isinstance(x.place, Cell) and (self._is_logged or origins.is_kept(x.place))
            else "None"
            for x, _ in self._leaving
        ]
        names = f"[{', '.join(name for _, name in self._leaving)}]"
        return [
            f"kept = {self.call(Kept.of, 'table')}.renewed()",
            f"{names} = kept.arrays([{', '.join(keys)}], {names})",
        ]

    def _departure(self) -> list[str]:
        """The lines that make the arrays which may share memory."""
        if self._world is None or (self._by_value and not self._leaving):
            return []
        for array, _ in self._leaving if self._unshared else ():
            for origin in origins.ties(root_of(array.place)):
                if origin.root in self._unshared:
                    speculation.revise(self._unshared[origin.root])
        inputs, names = self._world.arrays(), [name for _, name in self._leaving]
        nodes, restore = depart([x for x, _ in self._leaving], [x.shown for x in inputs])
        values = [self.output(node) for node in nodes]
        if restore is None:
            return [f"{name} = convert({value})" for name, value in zip(names, values, strict=True)]
        self.is_restored = True
        given = (
            ", ".join([self.call(on_host, value) for value in values]),
            ", ".join(map(self._holder, inputs)),
        )
        return [f"[{', '.join(names)}] = {self.call(restore, f'[{given[0]}]', f'[{given[1]}]')}"]

    def _proxy(self, value: Proxy) -> str:
        match value:
            case Compound():
                return value.expression(self)
            case Reference(guard=guard):
                assert self._world is not None
                self.outer.append(self._world.known[id(value.example)])
                return f"g[{guard.number}]"
            case Handle(number):
                self.handles.append(value)
                return f"table[{self.of(number)}]"
            case Chosen(number):
                return f"{self._candidates(value.cls)}[{self.of(number)}]"
            case ChosenFunction(number, options):
                return f"{self.of(options)}[{self.of(number)}]"
            case Method(owner, name):
                return self.call(getattr, self.of(owner), self.constant(name))
        assert isinstance(value, Text)
        outer, self._by_value = self._by_value, True
        made, self._made = self._made, {}
        args = list(map(self.of, value.args))
        self._by_value, self._made = outer, made
        return self.call(value.function, *args)

    def _candidates(self, cls: type | None = None) -> str:
        """The expression for what each number of a `Chosen` stands for."""
        known = enumerate(current.copies.candidates)
        pairs = [f"{at}: {self.of(x)}" for at, x in known if cls in (None, type(x))]
        return f"{{{', '.join(pairs)}}}"

    def _own(self, value: Any, is_returned: bool) -> str:
        """For what the trace has made. Each call gets a new one, unless it cannot change."""
        cls = type(value)
        if isinstance(value, RunTimeSequence):
            return self._or_original(value, self._sequence(value, is_returned))
        if isinstance(value, Deferred):
            found = self.of(value._payload(), is_returned)
            return found if is_returned else self._keep(value, f"{found}.tolist()")
        if isinstance(value, np.ndarray):
            if value.dtype in ELEMENT_TYPES:
                lifted = value if self._by_value else buffers.lifted(buffers.note(value))
                return self._keep(
                    value, self.of(use(lifted) if lifted is value else lifted, is_returned)
                )
            return self._keep(value, f"{self.constant(value.copy())}.copy()")
        if type(value) is bool and is_returned:
            return self._traced(value, True)
        if kinds.is_immutable(value) and not is_returned:
            return self.constant(value)
        if isinstance(value, slice):
            return self.bind(self.call(slice, *map(self.of, (value.start, value.stop, value.step))))
        if (theirs := compressed.shown_class(value)) is not None:
            *arrays, shape = [self.of(getattr(value, part)) for part in compressed.PARTS]
            return self._keep(value, self.call(theirs, f"({', '.join(arrays)})", shape))
        if kinds.is_container(value) and not kinds.is_mutable(value):
            items = [
                self.of(part, is_returned and isinstance(value, tuple))
                for part in kinds.parts(value)[1].values()
            ]
            return self.bind(self._immutable(value, items))
        if kinds.is_container(value) or isinstance(value, BaseException):
            return self._or_original(value, self._mutable(value, is_returned))
        if kinds.is_constant(value) and not (is_closure(value) or isinstance(value, Lazy | Sized)):
            return self.constant(value)
        if ownership.has_plain_state(cls) and ownership.library_base(cls).__module__ in (
            "builtins",
            "types",
            "argparse",
        ):
            return self._mutable(value, is_returned)
        bounds = getattr(value, "bounds", None) if isinstance(value, Sized) else None
        if bounds is not None and self._is_logged:
            return self.bind(self.call(range, *map(self.of, bounds)))
        opaque.make_on_host(value)
        if isinstance(value, Iterator) and self._is_logged:
            self._leave_sources_to_host(value)
        what = "function" if isinstance(value, FunctionType) else cls.__name__
        what = "generator" if isinstance(value, GeneratorType | Lazy) else what
        what = "range of run-time length" if isinstance(value, Sized) else what
        raise mistake(
            Unsupported,
            f"a {what} that is made in the jitted function cannot outlive it, or reach a host "
            "call: make it outside, or keep only its numbers and arrays",
        )

    def _leave_sources_to_host(self, iterator: Any) -> None:
        """Starts again if `iterator` visits a container from outside. The host then makes it."""
        sources = set(map(id, gc.get_referents(iterator)))
        for place in self._world.twins if self._world else ():
            if id(place.shown) in sources and not assumed((ON_HOST, place.name)):
                speculation.revise((ON_HOST, place.name))

    def _sequence(self, value: RunTimeSequence, is_returned: bool) -> str:
        """A result may be an array, which cannot stand for the list anywhere else."""
        key = "a returned list stays a list", is_returned and next(self._returned_lists)
        may_be_array = is_returned and not assumed(key)
        has_handle = value.birth.family.is_pooled
        if may_be_array:
            self._as_arrays[id(value)] = key
            self._arrays_with_handles += [key] * has_handle
        elif self._arrays_with_handles:  # this list may be, or hold, one of those
            speculation.revise_all(self._arrays_with_handles)
        opened = METHODS["exported list"](value, may_be_array, may_be_known=True)
        if not isinstance(opened, Custom):
            return self._keep(value, self.of(opened, is_returned))
        made = self.call(opened.builder.build, self._parts(opened), self._seen())
        name = self._keep(value, made)
        self.containers += [(value, name)] * (not is_returned)
        return name

    def contents(self, value: RunTimeSequence, are_copies: bool = False) -> str:
        """The expression for a new list of the items of `value`."""
        opened = METHODS["exported list"](value)
        seen = self._with_candidates(self.bind("{}")) if are_copies else self._seen()
        return self.bind(self.call(opened.builder.contents, self._parts(opened), seen))

    def _parts(self, opened: Custom) -> str:
        self.has_lists = True
        given = ["None" if part is None else self.output(node_of(part)) for part in opened.parts]
        return f"[{', '.join(given)}]"

    def _seen(self) -> str:
        """The variable that holds each list of a heap by its handle."""
        if self._world is None or self._by_value:
            return self._with_candidates("copies")
        for stored in self._world.lists.values():
            stored.introduce(self, "lists")
        return self._with_candidates("lists")

    def _with_candidates(self, seen: str) -> str:
        if current.copies.candidates:
            self._lines.append(f"{seen}[{self.constant(Chosen)}] = {self._candidates()}")
        return seen

    def _or_original(self, value: Any, copy: str) -> str:
        """A list that a join has made may be one that exists already, and must then be that."""
        birth = value.birth if isinstance(value, RunTimeSequence) else birth_of(value)
        if birth is None or self._by_value:
            return copy
        for other in birth.aliases() if current.host else ():
            is_kept = current.host.has_kept(other.held)
            if is_kept and birth.identity and other.identity and self._may_be_kept(True):
                test = f"{self.output(birth.identity)} == {self.output(other.identity)}"
                key = self.output(METHODS["identity of object"](other.held))
                copy = self._instead(value, f"kept.original({key}, {copy}) if {test} else {copy}")
        for other in birth.aliases():
            if not (other.is_outside or self._is_made(other.held)):
                continue
            if other.is_joined and isinstance(value, RunTimeSequence):
                METHODS["need handles"](value)
            elif birth.identity and other.identity:
                if birth.is_joined and other.is_joined:
                    birth.tell_steps_apart()
                test = f"{self.output(birth.identity)} == {self.output(other.identity)}"
                first = self.of(other.held, id(value) in self._as_arrays)
                copy = self._instead(value, f"{first} if {test} else {copy}")
        return copy

    def _instead(self, value: Any, expression: str) -> str:
        return self._keep(value, expression) if id(value) in self._made else self.bind(expression)

    def log(self, holder: str) -> None:
        """Comes before a change to all of a container."""
        self._changes += [f"log({holder})"] * self._is_logged

    def _immutable(self, value: Any, items: list[str]) -> str:
        listed = f"({''.join(f'{item}, ' for item in items)})"
        if isinstance(value, tuple):
            kinds.require_only_parts(value)
            cls = type(value)
            return listed if cls is tuple else self.call(tuple.__new__, self.constant(cls), listed)
        if type(value) in kinds.VIEW_MAKERS:
            return self.call(kinds.VIEW_MAKERS[type(value)], *items)
        if isinstance(value, functools.partial):
            return f"{self.constant(functools.partial)}({items[0]}, *{items[1]}, **{items[2]})"
        if compressed.class_for(value) is not None:
            return self.call(type(value), f"({', '.join(items[:3])})", items[3])
        return (
            self.call(MethodType, *items)
            if isinstance(value, MethodType)
            else self.call(getattr, *items[::-1])
        )

    def _mutable(self, value: Any, is_returned: bool) -> str:
        cls, state = type(value), kinds.attributes(value)
        if isinstance(value, BaseException):
            made = self.call(kinds.blank_error, self.constant(cls), self.of(value.args))
            state = {name: item for name, item in state.items() if not name.startswith("_fs_")}
            state |= {link: handlers.original(getattr(value, link)) for link in _LINKS}
        elif cls in (list, dict):
            made = repr(cls())
        else:
            made = self.call(kinds.blank, self.constant(kinds.blank(value)))
        if current.copies:
            current.copies.require_fresh(value)
        if not self._by_value:
            current.copies.leaving(cls)
        name = self._keep(value, made)
        self.containers.append((value, name))
        if isinstance(value, kinds.MUTABLE):
            self._lines.append(self._filled(name, value, is_returned))
        if getattr(value, "__dict__", None) is value:
            state = {"__dict__": value}
        for key, item in state.items():
            given = self.constant(key), self.of(item, is_returned and kinds.is_record(value))
            self._lines.append(self.call(kinds.setter(cls, Fetch.ATTRIBUTE), name, *given))
        if self._by_value or isinstance(value, BaseException):
            return name
        names = value, *current.copies.doubles(value)
        if current.host and self._may_be_kept(any(map(current.host.has_kept, names))):
            identity = self.output(METHODS["identity of object"](value))
            self._lines.append(f"{name} = kept.original({identity}, {name})")
        return self._or_double(value, name) if current.copies else name

    def _or_double(self, value: Any, copy: str) -> str:
        """An object that has been through a join may be one that exists already."""
        members = current.copies.members
        for other in current.copies.shows(value, self._is_made):
            if not (self._world and id(other) in self._world.known):
                require_writing_through()  # each step of a loop then has its own identities
            one, two = [self.output(members[id(each)].identity) for each in (value, other)]
            copy = self._keep(value, f"{self.of(other)} if {one} == {two} else {copy}")
        return copy

    def _filled(self, name: str, container: Any, is_returned: bool = False) -> str:
        parts = kinds.parts(container)[1]
        if type(container) is list:
            if not is_returned and all(map(kinds.is_immutable, container)):
                return f"{name}[:] = {self.constant(tuple(container))}"
            return f"{name}[:] = [{', '.join([self.of(x, is_returned) for x in container])}]"
        pairs = [f"{self.of(key)}: {self.of(part, is_returned)}" for key, part in parts.items()]
        return self.call(kinds.fill, name, f"{{{', '.join(pairs)}}}")

    def write_back(self, always: dict[Outer, set[Any]]) -> None:
        """Adds the trace's changes to outside objects. Those in `always` have been made before."""
        world = self._world
        assert world is not None
        for slot in world.locations():
            with self._storing(slot.name):
                self._store(slot.owner, slot.fetch, slot.key, current.stores[slot])
        for key, owner in {id(slot.holder): slot.owner for slot in world.locations()}.items():
            if key in world.orders and world.orders[key].is_timed:
                pairs = world.orders[key].times().items()
                times = ", ".join([f"{self.constant(name)}: {self.of(x)}" for name, x in pairs])
                self._changes.append(self.call(reorder, self._holder(owner), f"{{{times}}}"))
        for stored in world.lists.values():
            stored.write_back(self)
        changed = dict(world.changed_twins())
        for place in dict.fromkeys([*changed, *always]):
            before, (fetch, now) = place.parts or {}, kinds.parts(place.shown)
            keys = always.setdefault(place, set())
            if list(now) != list(before) or ... in keys or isinstance(place.value, set):
                keys.add(...)
                holder = self._holder(place)
                self.log(holder)
                with self._storing(place.name):
                    self._changes.append(self._filled(holder, place.shown))
                continue
            keys.update(key for key, part in now.items() if part is not before[key])
            for key in filter(keys.__contains__, now):
                with self._storing(part_name(place.name, fetch, key)):
                    self._store(place, fetch, key, now[key])

    @contextmanager
    def _storing(self, name: str) -> Iterator[None]:
        """Notes the arrays and the containers that are made for the place `name`."""
        arrays, containers = len(self.arrays), len(self.containers)
        yield
        for pair in (*self.arrays[arrays:], *self.containers[containers:]):
            if not isinstance(pair[0], BaseException):
                free = next(at for at in itertools.count() if (name, at) not in self.stored)
                self.stored[name, free] = pair

    def _holder(self, place: Outer) -> str:
        return f"g[{place.guard.number}]" if place.guard else self.constant(place.value)

    def _store(self, owner: Outer, fetch: Fetch, key: Any, value: Any) -> None:
        holder, place = self._holder(owner), [self.constant(fetch), self.of(key)]
        self._changes += [f"log({holder}, {', '.join(place)})"] * self._is_logged
        if type(value) is Doubtful:
            made = self.constant(ABSENT)
            if value.bound is not False:
                made = f"{self.of(value.value)} if {self.of(value.bound)} else {made}"
            self._changes.append(self.call(kinds.put, holder, *place, made))
        elif fetch == Fetch.CELL:
            self._changes.append(f"{holder}.cell_contents = {self.of(value)}")
        else:
            setter = kinds.setter(type(owner.value), fetch)
            setter = setattr if setter is type(owner.value).__setattr__ else setter
            self._changes.append(self.call(setter, holder, place[1], self.of(value)))

    def by_reference(self) -> None:
        """From here on, what is from outside is the real object."""
        if self._by_value:
            self._by_value, self._made = False, {}

    def change(self, statement: str) -> None:
        self._changes.append(statement)

    @property
    def has_changes(self) -> bool:
        return bool(self._changes)

    @property
    def is_closed(self) -> bool:
        """Whether it needs nothing but the values of `nodes`."""
        return not (self.outer or self.handles or self._changes or self.uses_table)

    def function(self, result: str) -> Make:
        """Call it while the scope of the values is open. It completes `nodes`."""
        lines = [
            "def make(r, g, table, log, convert):",
            *["lists, copies = {}, {}"] * self.has_lists,
            *self._departure(),
            *self._same_views(),
            *self._originals(),
            *self._lines,
            *self._changes,
        ]
        exec(_compiled("\n ".join([*lines, f"return {result}"])), known := dict(self._constants))
        make: Make = known.pop("make")
        return make


def _is_tuple_of_arrays(value: Any) -> bool:
    return isinstance(value, tuple) and any(
        not part.is_scalar if isinstance(part, Acc) else _is_tuple_of_arrays(part) for part in value
    )


def _has_identity(value: Any) -> bool:
    return not isinstance(value, Traced | Proxy | np.ndarray)


def _under(flag: str, line: str) -> str:
    """`line`, run only if `flag`. It may have a condition already."""
    return f"if {flag} and {line[3:]}" if line.startswith("if ") else f"if {flag}: {line}"


@functools.lru_cache(256)
def _compiled(text: str) -> Any:
    return compile(text, __file__, "exec")


def is_closure(value: Any) -> bool:
    """Whether `value` is a function that the traced code has defined."""
    return isinstance(value, FunctionType) and OPERATORS in value.__code__.co_freevars
