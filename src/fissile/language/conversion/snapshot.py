"""The Python state that a block can reach, so that its assignments can be found and undone."""

import collections
import functools
import operator
import os
import sys
from collections.abc import Iterable, Iterator
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Literal, Self

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language.conversion import buffers
from fissile.language.conversion.kinds import ATOMS
from fissile.language.conversion.reads import UNBOUND, Doubtful
from fissile.language.conversion.sources import nested_codes
from fissile.language.notation import METHODS
from fissile.language.operands import Deferred
from fissile.language.pytrees import Choice
from fissile.language.trace import scope
from fissile.language.trace.raises import OPERATORS
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.values import Traced

_HERE = os.path.dirname(__file__) + os.sep
_RESIZED = (
    "the size of a {} cannot change under a run-time condition or in a run-time loop: use a list "
    "or an array, or make what the condition depends on `static`"
)


class Carried:
    """A base for fissile's own objects whose attributes branches and loops carry, as a user's."""


class Slot:
    """Somewhere that Python keeps a value."""

    __slots__ = ("holder", "key", "kind")

    def __init__(self, kind: Literal["variable", "item", "attribute"], holder: Any, key: Any):
        self.kind, self.holder, self.key = kind, holder, key

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Slot) and self.holder is other.holder and self.key == other.key

    def __str__(self) -> str:
        return f"the {self.kind} `{self.key}`"

    def get(self) -> Any:
        try:
            if self.kind == "variable":
                return self.holder.cell_contents
            return self.holder[self.key] if self.kind == "item" else getattr(self.holder, self.key)
        except (ValueError, LookupError, AttributeError):
            return UNBOUND

    def set(self, value: Any) -> None:
        if self.kind == "variable":
            self.holder.cell_contents = value
        elif self.kind == "item" and value is UNBOUND:
            del self.holder[self.key]
        elif self.kind == "item":
            self.holder[self.key] = value
        elif value is UNBOUND:
            delattr(self.holder, self.key)
        else:
            setattr(self.holder, self.key, value)


def variables_of(function: Any) -> list[Slot]:
    cells: Iterable[CellType] = function.__closure__ or ()
    pairs = zip(function.__code__.co_freevars, cells, strict=True)
    return [Slot("variable", cell, name) for name, cell in pairs if name != OPERATORS]


def _is_users(file: str | None) -> bool:
    return file is None or (scope.is_users(file) and not scope.is_installed(file))


@functools.lru_cache(maxsize=1024)
def _has_users_state(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    if cls.__module__ in sys.builtin_module_names:
        return False
    is_carried = issubclass(cls, Carried | SimpleNamespace)
    return is_carried or _is_users(getattr(module, "__file__", None))


def require_fresh(iterator: Any) -> None:
    """Refuses to advance an iterator that is older than a run-time branch or loop being traced."""
    if any(id(iterator) in snapshot._seen for snapshot in current.snapshots):
        message = "an iterator cannot advance under a run-time condition: index an array instead"
        raise mistake(Unsupported, message)


class Snapshot:
    """As a context manager, it undoes the assignments made inside it."""

    def __init__(self, *roots: Any) -> None:
        self._slots: list[tuple[Slot, Any]] = []
        self._containers: list[tuple[Any, Any]] = []
        self._seen: dict[int, Any] = {}
        self.has_run_time_values = False
        pending = list(roots)
        while pending:
            value = pending.pop()
            if type(value) not in ATOMS and id(value) not in self._seen:
                self._seen[id(value)] = value
                pending += self._visit(value)

    def _keep(self, slots: Iterable[Slot]) -> list[Any]:
        pairs = [(slot, slot.get()) for slot in slots]
        self._slots += pairs
        return [value for _, value in pairs]

    def _visit(self, value: Any) -> Iterable[Any]:
        """Notes what is mutable in `value`, and gives what it leads to."""
        if isinstance(value, Traced | Choice | np.ndarray):
            self.has_run_time_values |= not isinstance(buffers.current(value), np.ndarray)
            return ()
        self.has_run_time_values |= isinstance(value, Deferred)
        if isinstance(value, list | dict | set | collections.deque):
            copy = dict(value) if isinstance(value, dict) else list(value)
            self._containers.append((value, copy))
            value = tuple(copy.values() if isinstance(copy, dict) else copy)
        if isinstance(value, tuple):
            return () if ATOMS.issuperset(map(type, value)) else value
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, Doubtful):
            return (value.value,)
        if isinstance(value, type | ModuleType):
            return self._namespace(value)
        if _has_users_state(type(value)):  # type: ignore[arg-type]
            names = [n for c in type(value).__mro__ for n in vars(c) if _is_slot(vars(c)[n])]
            held = self._keep(Slot("attribute", value, name) for name in names)
            return [*held, getattr(value, "__dict__", None), type(value)]
        is_ours = type(value).__module__.startswith(("fissile.", "builtins"))
        # A jitted function, a bound method of a list, a sequence that a loop visits.
        links = ("__wrapped__", "__self__", "item") if is_ours else ()
        return [getattr(value, name, None) for name in links]

    def _function(self, function: FunctionType) -> Iterable[Any]:
        code, namespace = function.__code__, function.__globals__
        if code.co_filename.startswith(_HERE):
            return self._keep(variables_of(function))
        if not (OPERATORS in code.co_freevars or _is_users(code.co_filename)):
            return (getattr(function, "__wrapped__", None),)
        names = {name for part in nested_codes(code) for name in part.co_names}
        slots = variables_of(function) + [Slot("item", namespace, name) for name in sorted(names)]
        return [*self._keep(slots), function.__defaults__, function.__kwdefaults__]

    def _namespace(self, holder: type | ModuleType) -> Iterable[Any]:
        if isinstance(holder, type):
            if not _has_users_state(holder):
                return ()
            slots = [
                Slot("attribute", holder, n) for n, v in vars(holder).items() if _is_data(n, v)
            ]
            return [*self._keep(slots), *holder.__bases__, *filter(callable, vars(holder).values())]
        if not _is_users(vars(holder).get("__file__") or os.__file__):
            return ()
        return self._keep(Slot("item", vars(holder), n) for n in vars(holder) if n[:2] != "__")

    def _changed(self) -> Iterator[tuple[Any, Any]]:
        for container, copy in self._containers:
            if isinstance(copy, dict):
                same = len(container) == len(copy) and all(
                    container.get(key, UNBOUND) is old for key, old in copy.items()
                )
            else:
                same = len(container) == len(copy) and all(map(operator.is_, container, copy))
            if not same:
                yield container, copy

    def changes(self) -> dict[Slot, Any]:
        """The present value of each slot that has been assigned."""
        found = {slot: now for slot, old in self._slots if (now := slot.get()) is not old}
        for container, copy in self._changed():
            keys: Any = copy.keys() if isinstance(copy, dict) else range(len(copy))
            is_resized = len(container) != len(copy) or isinstance(container, set)
            if is_resized or (isinstance(copy, dict) and container.keys() != keys):
                METHODS["resized list"](container)
                raise mistake(Unsupported, _RESIZED.format(type(container).__name__))
            new = [key for key in keys if container[key] is not copy[key]]
            found.update({Slot("item", container, key): container[key] for key in new})
        return found

    def __enter__(self) -> Self:
        current.snapshots.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        current.snapshots.pop()
        for slot, old in self._slots:
            if slot.get() is not old:
                slot.set(old)
        for container, copy in list(self._changed()):
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(copy)


def _is_slot(member: Any) -> bool:
    return type(member).__name__ == "member_descriptor"


def _is_data(name: str, member: Any) -> bool:
    return not (name.startswith("__") or hasattr(member, "__get__"))
