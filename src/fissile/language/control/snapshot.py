"""The Python state that a block can reach, so that its assignments can be found and undone."""

import collections
import functools
import gc
import os
from collections.abc import Callable, Iterable, Iterator
from types import (
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
    TracebackType,
)
from typing import Any, NoReturn, Self

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.ir.guards import same_items
from fissile.language.compound.base import Compound
from fissile.language.interop.proxies import ChosenFunction, Proxy
from fissile.language.memory.slots import OPERATORS, Doubtful, Slot, variables_of
from fissile.language.mutation import buffers
from fissile.language.notation import METHODS
from fissile.language.objects import kinds, opaque, ownership
from fissile.language.objects.kinds import ATOMS
from fissile.language.objects.world import ON_HOST
from fissile.language.operands import Deferred, Lazy
from fissile.language.pytrees import Choice
from fissile.language.rewriting.sources import nested_codes
from fissile.language.trace import scope, speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.values import Traced

_LANGUAGE = os.path.dirname(os.path.dirname(__file__))
#: The folders whose closures stand for the user's blocks, and hold what those can reach.
_CONVERSION = tuple(os.path.join(_LANGUAGE, name, "") for name in ("control", "conversion"))
#: The modules whose objects hold the user's, and hand them on without a host call.
_HOLDERS = frozenset(["builtins", "collections", "functools", "itertools", "operator"])
#: What these refer to is not the program's state.
_STATELESS = (CodeType, FrameType, GeneratorType, TracebackType)
_RESIZED = (
    "the size of a {} cannot change under a run-time condition or in a run-time loop: use a list "
    "or an array, or make what the condition depends on `static`"
)


class Carried:
    """A base for fissile's own objects whose attributes branches and loops carry, as a user's."""


def _is_users(file: str | None) -> bool:
    return file is None or (scope.is_users(file) and not scope.is_installed(file))


def _has_users_state(cls: type) -> bool:
    return issubclass(cls, Carried) or ownership.has_plain_state(cls)


def is_older(value: Any) -> bool:
    """Whether the trace has made `value` before a run-time branch or loop that is being traced."""
    return any(id(value) in snapshot._seen for snapshot in current.snapshots)


def is_native_iterator(value: Any) -> bool:
    """Whether `value` is an iterator whose position no branch or loop can carry."""
    cls = type(value)
    return hasattr(cls, "__next__") and not (issubclass(cls, Proxy | Lazy) or _has_users_state(cls))


def overrun(iterator: Any) -> None:
    """Tracing has taken an item that the running program may leave in `iterator`."""
    message = "a run-time `break` or `return` has left this iterator, so it cannot be used again"
    pending, seen = [iterator], set()
    while pending:
        if id(part := pending.pop()) in seen:
            continue
        seen.add(id(part))
        if is_native_iterator(part):
            current.copies.outdate(part, f"{message}: index a list instead")
        if type(part) is tuple or is_native_iterator(part):  # as `zip` holds its arguments
            pending += gc.get_referents(part)


def require_fresh(iterator: Any) -> None:
    """Refuses to advance an iterator that is older than a run-time branch or loop being traced."""
    if is_older(iterator):
        message = "an iterator cannot advance under a run-time condition: index an array instead"
        raise mistake(Unsupported, message)


class Snapshot:
    """As a context manager, it undoes the assignments made inside it."""

    def __init__(self, *roots: Any) -> None:
        self._slots: list[tuple[Slot, Any]] = []
        self._containers: list[tuple[Any, Any]] = []
        #: What cannot be carried or undone: each with a question, and its answer at the start.
        self._fixed: list[tuple[Any, Callable[[Any], Any], Any]] = []
        self._seen: dict[int, Any] = {}
        self.has_run_time_values = False
        self._stores = dict(current.stores)
        self._twins = len(current.world.twins) if current.world else 0
        pending = [*roots, *self._stores.values(), *current.copies.roots]
        pending += [place.shown for place in current.world.twins] if current.world else ()
        while pending:
            value = pending.pop()
            if type(value) not in ATOMS and id(value) not in self._seen:
                self._seen[id(value)] = value
                pending += self._visit(value)

    def has_seen(self, value: Any) -> bool:
        return id(value) in self._seen or bool(current.world and id(value) in current.world.known)

    def _keep(self, slots: Iterable[Slot]) -> list[Any]:
        pairs = [(slot, slot.get()) for slot in slots]
        self._slots += pairs
        self._seen |= {id(slot.holder): slot.holder for slot, _ in pairs if slot.kind == "variable"}
        return [value for _, value in pairs]

    def _fix(self, value: Any, question: Callable[[Any], Any]) -> None:
        if current.world is not None:
            self._fixed.append((value, question, question(value)))

    def _visit(self, value: Any) -> Iterable[Any]:
        """Notes what is mutable in `value`, and gives what it leads to."""
        if isinstance(value, Traced | Choice | np.ndarray):
            self.has_run_time_values |= not isinstance(buffers.current(value), np.ndarray)
            if isinstance(value, np.ndarray):
                self._fix(value, opaque.fingerprint if opaque.is_opaque(value) else _settings)
                return kinds.members(value)
            return value._parts()[2:] if isinstance(value, Choice) else ()
        self.has_run_time_values |= isinstance(value, Deferred | Compound)
        if isinstance(value, Proxy):
            return value.options if isinstance(value, ChosenFunction) else ()
        world = current.world
        if world and (place := world.known.get(id(value))) and place.value is value:
            self.has_run_time_values |= not kinds.is_constant(value) and bool(world.inputs)
            return (value.__self__,) if isinstance(value, MethodType) else ()
        if opaque.is_opaque(value):
            self._fix(value, opaque.fingerprint)
            return ()
        if isinstance(value, BaseException):
            self._fix(value, lambda error: list(getattr(error, "__notes__", ())))
        if isinstance(value, np.vectorize):
            return (value.pyfunc,)
        if isinstance(value, kinds.CACHE):
            if _reads_variables(value):
                self._fix(value, lambda cache: cache.cache_info().currsize)
            return (value.__wrapped__,)
        if isinstance(value, list | dict | set | collections.deque):
            self._containers.append((value, copy := kinds.parts(value)[1]))
            parts = (*kinds.members(value), *(() if isinstance(value, set) else copy.values()))
            value = (*parts, vars(value)) if _has_users_state(type(value)) else parts
        if isinstance(value, tuple):
            value = (*value, vars(value)) if hasattr(value, "__dict__") else value
            return () if ATOMS.issuperset(map(type, value)) else value
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if functions := kinds.functions_in(value):
            return functions
        if isinstance(value, Doubtful):
            return (value.value,)
        if isinstance(value, type | ModuleType):
            return self._namespace(value)
        if _has_users_state(type(value)):
            names = [n for c in type(value).__mro__ for n in vars(c) if _is_slot(vars(c)[n])]
            held = self._keep(Slot("attribute", value, name) for name in names)
            return [*held, getattr(value, "__dict__", None), type(value)]
        if type(value).__module__ in _HOLDERS:
            # A view of a dict, a `ChainMap`, an exception, a bound method of a list.
            return () if isinstance(value, _STATELESS) else gc.get_referents(value)
        is_ours = type(value).__module__.startswith("fissile.")
        # A jitted function, a sequence that a loop visits.
        links = ("__wrapped__", "__self__", "item") if is_ours else ()
        return [getattr(value, name, None) for name in links]

    def _function(self, function: FunctionType) -> Iterable[Any]:
        code, namespace = function.__code__, function.__globals__
        if code.co_filename.startswith(_CONVERSION):
            return self._keep(variables_of(function))
        if not (OPERATORS in code.co_freevars or _is_users(code.co_filename)):
            return (getattr(function, "__wrapped__", None),)
        if (world := current.world) is not None:  # it keeps all that is older than the trace
            is_own = OPERATORS in code.co_freevars or id(function) in world.made
            slots = [
                x for x in variables_of(function) if is_own and id(x.holder) not in world.cells
            ]
            held = function.__defaults__, function.__kwdefaults__, vars(function)
            return [*self._keep(slots), *held * is_own]
        names = {name for part in nested_codes(code) for name in part.co_names}
        slots = variables_of(function) + [Slot("item", namespace, name) for name in sorted(names)]
        return [*self._keep(slots), function.__defaults__, function.__kwdefaults__]

    def _namespace(self, holder: type | ModuleType) -> Iterable[Any]:
        if current.world is not None and id(holder) not in current.world.made:
            return ()
        if isinstance(holder, type):
            if not _has_users_state(holder):
                return ()
            slots = [
                Slot("attribute", holder, n)
                for n, v in vars(holder).items()
                if is_data_member(n, v)
            ]
            return [*self._keep(slots), *holder.__bases__, *vars(holder).values()]
        if not _is_users(vars(holder).get("__file__") or os.__file__):
            return ()
        return self._keep(Slot("item", vars(holder), n) for n in vars(holder) if n[:2] != "__")

    def _changed(self) -> Iterator[tuple[Any, dict[Any, Any], dict[Any, Any]]]:
        """Each container that has changed, with its parts before and now."""
        later = current.world.twins[self._twins :] if current.world else ()
        for container, before in (*self._containers, *[(x.shown, x.parts) for x in later]):
            now = kinds.parts(container)[1]
            if list(now) != list(before) or not same_items(now.values(), list(before.values())):
                yield container, before, now

    def has_new_keys(self) -> bool:
        """Whether a dict, or an object's attributes, have only grown, as lazily made state does."""
        changed = self._changed()
        return any(isinstance(x, dict) and before.keys() < now.keys() for x, before, now in changed)

    def changes(self) -> dict[Slot, Any]:
        """The present value of each slot that has been assigned."""
        found = {slot: now for slot, old in self._slots if (now := slot.get()) is not old}
        found |= {x: now for x, now in current.stores.items() if self._stores.get(x, x) is not now}
        for container, before, now in self._changed():
            if now.keys() != before.keys() or (
                isinstance(container, dict) and list(now) != list(before)
            ):
                _refuse_resizing(container)
            kind: Any = "item" if isinstance(container, kinds.MUTABLE) else "attribute"
            found |= {Slot(kind, container, k): x for k, x in now.items() if x is not before[k]}
        return found

    def __enter__(self) -> Self:
        current.snapshots.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        current.snapshots.pop()
        for slot, old in self._slots:
            if slot.get() is not old:
                slot.set(old)
        for container, before, _ in list(self._changed()):
            kinds.fill(container, before)
        current.stores = dict(self._stores)
        is_given_up = error and isinstance(error[1], speculation.Retrace)
        for value, question, answer in () if is_given_up else self._fixed:
            if question(value) != answer:
                opaque.changed(value)


def _settings(array: Any) -> tuple[Any, ...]:
    return array.flags.writeable, array.shape


def _reads_variables(cache: Any) -> bool:
    """Whether it matters when `cache` is filled, as its function reads the trace's variables."""
    function = cache.__wrapped__
    if not isinstance(function, FunctionType) or OPERATORS not in function.__code__.co_freevars:
        return False
    return any(slot.get() is not cache for slot in variables_of(function))


def _refuse_resizing(container: Any) -> NoReturn:
    if current.world is not None and (place := current.world.known.get(id(container))):
        METHODS["resized outside list"](container)
        speculation.revise((ON_HOST, place.name))
    if current.world is not None:
        current.world.make_on_host(container)
    METHODS["resized list"](container)
    raise mistake(Unsupported, _RESIZED.format(type(container).__name__))


def _is_slot(member: Any) -> bool:
    return type(member).__name__ == "member_descriptor"


def is_data_member(name: str, member: Any) -> bool:
    return not (name.startswith("__") or hasattr(member, "__get__"))
