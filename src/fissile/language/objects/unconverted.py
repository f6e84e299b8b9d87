"""The user's code that runs as it is: a function with no source, or a method that C code calls.

Nothing sees its reads, so whatever its names can reach is guarded, as a constant. Nothing sees its
effects either, so it is refused if it could have any, or turns out to have changed what it reaches.
"""

import builtins
import dis
import functools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from fissile.ir.errors import Line, Unsupported, at_line
from fissile.ir.guards import ABSENT, Fetch, fetched, same_items
from fissile.language.memory.slots import OPERATORS
from fissile.language.objects import kinds, ownership
from fissile.language.objects.ownership import Effects
from fissile.language.objects.world import Outer, World, is_of_trace, part_name
from fissile.language.rewriting.sources import nested_codes
from fissile.language.trace import scope
from fissile.language.trace.state import current

NOTHING = nullcontext()
_REFUSED = {
    "STORE_GLOBAL": "assigns a global",
    "DELETE_GLOBAL": "deletes a global",
    "PUSH_EXC_INFO": "handles errors",
}
_STORES = frozenset(
    f"{verb}_{place}"
    for verb in ("STORE", "DELETE")
    for place in ("ATTR", "SUBSCR", "SLICE", "GLOBAL")
)
#: What a class holds for a slot, and for a field of a NamedTuple.
_FIELDS = MemberDescriptorType, type(Line.file)
_WRITERS = (
    "(append|extend|pop)(left)?|popitem|insert|remove|discard|clear|add|update|setdefault|sort"
    "|reverse|fill|next|print|(__)?(set|del)attr(__)?"
)


@contextmanager
def running(functions: Iterable[Any], given: Iterable[Any]) -> Iterator[None]:
    """Surrounds what may call `functions`, with `given` among their arguments."""
    world: World | None = current.world
    if world is None:
        yield
        return
    search = _Search(world, list(_objects(world, given)))
    for function in functions:
        search.function(function)
        if getattr(function, "__name__", "") in ("__hash__", "__eq__"):
            search.watch_own(function)
    try:
        yield
    finally:
        search.require_unchanged()


def _objects(world: World, given: Iterable[Any]) -> Iterator[Any]:
    """Those that are not containers of the trace's own, or inside them."""
    pending, seen = list(given), set()
    while pending:
        value = pending.pop()
        if type(value) not in kinds.ATOMS and id(value) not in seen and not is_of_trace(value):
            seen.add(id(value))
            yield value
            if (place := world.known.get(id(value))) is None or place.value is not value:
                world.touched(value)
                pending += kinds.parts(value)[1].values() if kinds.is_container(value) else ()
                pending += (
                    kinds.attributes(value).values()
                    if ownership.has_plain_state(type(value))
                    else ()
                )


@functools.lru_cache(256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for part in nested_codes(code) for step in dis.get_instructions(part)]


def _reads_global(step: dis.Instruction) -> bool:
    return "GLOBAL" in step.opname or step.opname == "LOAD_NAME"


def may_write(function: Any, cls: type = object, seen: set[CodeType] | None = None) -> bool:
    """Whether the user's `function`, or one that it names, may change an object or a variable."""
    function = getattr(function, "fget", None) or getattr(function, "__func__", function)
    seen = set() if seen is None else seen
    if not ownership.is_users_function(function) or function.__code__ in seen:
        return False
    seen.add(function.__code__)
    steps = _instructions(function.__code__)
    names = {step.argval for step in steps if step.opcode in dis.hasname}
    free = function.__code__.co_freevars
    if OPERATORS in free or any(re.fullmatch(_WRITERS, name) for name in names):
        return True
    if any(x.opname in _STORES or (x.opname == "STORE_DEREF" and x.argval in free) for x in steps):
        return True
    named = [x for n in names for x in (ownership.member(cls, n), function.__globals__.get(n))]
    return any(may_write(each, cls, seen) for each in named)


def writes_when_shown(value: Any) -> bool:
    """Whether making a string of `value` may change something."""
    cls = type(value)
    return ownership.is_users_class(cls) and any(
        may_write(method, cls) for method in special_methods(cls, ("repr", "str", "format"))
    )


class _Search:
    def __init__(self, world: World, given: list[Any]) -> None:
        self._world, self._given = world, given
        self._seen: set[tuple[int, ...]] = set()
        self._culprit: FunctionType | None = None
        #: What is at each place that has been reached, and in each container and array.
        self._places: list[tuple[Any, Fetch, Any, Any, str]] = []
        self._contents: list[tuple[Any, Any, str]] = []
        #: The trace's own objects that must not change, each with its state.
        self._own: list[tuple[Any, dict[Any, Any]]] = []

    def _refusal(self, reason: str) -> Unsupported:
        assert self._culprit is not None
        code = self._culprit.__code__
        message = (
            f"`{code.co_name}` cannot be converted, since it has no readable source or "
            f"a built-in calls it; and it {reason}. Define it in a file, and call it directly"
        )
        return Unsupported(
            at_line(message, scope.user_line() or Line(code.co_filename, code.co_firstlineno))
        )

    def function(self, function: Any) -> None:
        function = getattr(function, "__func__", function)
        if not ownership.is_users_function(function) or (id(function),) in self._seen:
            return
        self._seen.add((id(function),))
        code = function.__code__
        if OPERATORS in code.co_freevars:
            return
        self._culprit, steps = function, _instructions(code)
        for step in steps:
            if step.opname in _REFUSED:
                raise self._refusal(_REFUSED[step.opname])
            if step.opname == "IMPORT_NAME" and not ownership.is_pure_module(step.argval):
                raise self._refusal(f"imports {step.argval}")
        # Any other instruction with a name is taken to use an attribute, as a later Python's may.
        named = [x for x in steps if x.opcode in dis.hasname and x.opname != "IMPORT_NAME"]
        names = tuple({x.argval: None for x in named if not _reads_global(x)})
        own, namespace = Outer(function, function.__name__), Outer(function.__globals__, "")
        for name in {x.argval: None for x in named if _reads_global(x)}:
            if self._read(namespace, Fetch.KEY, name, name, names) is ABSENT:
                self._require_pure(vars(builtins).get(name), name)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self._world.made:
                self._read(Outer(cell, ""), Fetch.CELL, None, name, names)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(function, name) and id(function) not in self._world.made:
                self._read(own, Fetch.ATTRIBUTE, name, f"{own.name}.{name}", names)
        for value in self._given:
            place = self._world.known.get(id(value))
            is_outside = place is not None and place.value is value
            self._follow(place if place and is_outside else Outer(value, ""), names, is_outside)

    def watch_own(self, function: FunctionType) -> None:
        """Tracing looks keys up more often than Python, so `function` may only fill a cache."""
        self._culprit = function
        for value in self._given:
            is_mutable = kinds.is_mutable(value) or ownership.has_plain_state(type(value))
            if is_mutable and id(value) not in self._world.known and not isinstance(value, type):
                self._own.append((value, kinds.state(value)))

    def _read(self, owner: Outer, fetch: Fetch, key: Any, name: str, names: tuple[str, ...]) -> Any:
        value = fetched(owner.value, fetch, key)
        if self._world.is_changed(owner.value, fetch, key, value):
            raise self._refusal(f"reads `{name}`, which this call has changed")
        if not is_of_trace(value):
            self._places.append((owner.value, fetch, key, value, name))
            self._follow(self._world.read(owner, fetch, key, value, name, is_constant=True), names)
        return value

    def _require_pure(self, value: Any, name: str) -> None:
        is_theirs = ownership.is_users_function(value) or ownership.is_users_class(
            value if isinstance(value, type) else type(value)
        )
        if (
            callable(value)
            and not (is_theirs or ownership.is_ours(value) or hasattr(value, "cache_info"))
            and ownership.effects_of(getattr(value, "func", value)) is not Effects.NONE
        ):
            raise self._refusal(f"uses `{name}`, which must run at each call")

    def _follow(self, place: Outer, names: tuple[str, ...], is_outside: bool = True) -> None:
        """Goes on to what code that uses the attributes `names` can read from `place`."""
        value, world = place.value, self._world
        if type(value) in kinds.ATOMS or (id(value), id(names)) in self._seen:
            return
        self._seen.add((id(value), id(names)))
        self._require_pure(value, place.name)
        self.function(
            value
            if isinstance(value, FunctionType)
            else getattr(value, "__wrapped__", None)
            if ownership.is_ours(type(value))
            else None
        )
        if isinstance(value, np.ndarray) and is_outside:
            self._contents.append((value, value.copy(), place.name))
        elif isinstance(value, ModuleType):
            for name in filter(vars(value).__contains__, names):
                if ownership.is_constant_module(value):
                    self._follow(Outer(vars(value)[name], f"{place.name}.{name}"), names)
                else:
                    self._read(
                        Outer(vars(value), ""), Fetch.KEY, name, f"{place.name}.{name}", names
                    )
        elif kinds.is_container(value) and is_outside and place.guard:
            fetch, parts = kinds.parts(value)
            self._contents += [(value, parts, place.name)] * kinds.is_mutable(value)
            if (outline := kinds.outline(value)) is not None and place.parts is None:
                place.parts = parts if place.is_constant else None
                world.guard(place.holder, Fetch.SELF, None, outline, place.name, value)
            for key in () if isinstance(value, set) else parts:
                self._read(place, fetch, key, part_name(place.name, fetch, key), names)
        elif is_outside and not (
            kinds.is_constant(value) or ownership.has_plain_state(type(value))
        ):
            raise self._refusal(f"uses `{place.name}`, which must be read at each call")
        cls = value if isinstance(value, type) else type(value)
        if ownership.has_plain_state(cls):
            self._members(place, cls, names, is_outside)

    def _members(self, place: Outer, cls: type, names: tuple[str, ...], is_outside: bool) -> None:
        if not any(place.value is each for each in self._given):
            self._given.append(place.value)
            self._seen = {
                key
                for key in self._seen
                if len(key) > 1 or key[0] not in map(id, special_methods(cls))
            }
        for function in special_methods(
            cls, IMPLICIT + ("call", "init", "post_init") * (cls is place.value) + ("call",)
        ):
            self.function(function)
        for name in names:
            member = ownership.member(cls, name, ABSENT)
            functions = (member.fget, member.fset) if isinstance(member, property) else (member,)
            for accessor in functions:
                self.function(accessor)
            is_code = isinstance(member, property | FunctionType | classmethod | staticmethod)
            is_code |= place.value is cls and isinstance(member, _FIELDS)
            if is_outside and not is_code and not name.startswith("__"):
                self._read(place, Fetch.ATTRIBUTE, name, f"{place.name}.{name}", names)

    def require_unchanged(self) -> None:
        changed = []
        for holder, fetch, key, old, name in self._places:
            now = fetched(holder, fetch, key)
            if now is not old and not (isinstance(now, MethodType) or kinds.is_bound_built_in(now)):
                kinds.put(holder, fetch, key, old)
                changed.append(name)
        for value, old, name in self._contents:
            if isinstance(value, np.ndarray):
                if value.tobytes() != old.tobytes():
                    value[...] = old
                    changed.append(name)
            elif list(now := kinds.parts(value)[1]) != list(old) or not same_items(
                now.values(), list(old.values())
            ):
                kinds.fill(value, old)
                changed.append(name)
        for value, old in self._own:
            now = kinds.state(value)
            is_container = isinstance(value, kinds.MUTABLE)
            keys = [*old, *now] if is_container else [x for x in old if old[x] is not None]
            if any(now.get(key, ABSENT) is not old.get(key, ABSENT) for key in keys):
                changed.append(type(value).__name__)
        if changed:
            raise self._refusal(f"changes `{changed[0]}`")


#: The special methods that a container uses on its items, and those that any C code may use.
COMPARING = ("eq", "ne", "lt", "le", "gt", "ge", "hash")
ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "matmul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]
IMPLICIT = (
    *COMPARING,
    *[
        "bool",
        "len",
        "iter",
        "next",
        "getitem",
        "contains",
        "index",
        "int",
        "float",
        "complex",
        "array",
        "neg",
        "abs",
        "getattr",
    ],
    *ARITHMETIC,
    *[f"r{name}" for name in ARITHMETIC],
)


def running_methods(objects: list[Any], *names: str) -> Any:
    """`running`, for the special methods of `objects` with these `names`, such as "index"."""
    methods = [method for x in objects for method in special_methods(type(x), names)]
    return running(methods, objects) if methods else NOTHING


def special_methods(cls: type, names: Iterable[str] = IMPLICIT) -> list[FunctionType]:
    found = [ownership.users_method(cls, f"__{name}__") for name in names]
    return [function for function in found if function is not None]
