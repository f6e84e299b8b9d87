"""Variables and items: the door through which outside values enter, and changes to them leave.

A read is `whole` unless its value only leads to an attribute or an item, as `config` does in
`config["k"]`. Only a whole read depends on every part of a container.
"""

import builtins
import types
from collections.abc import Callable, Collection, Iterable
from types import CellType, FunctionType
from typing import Any

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.ir.guards import ABSENT, Fetch, Test, fetched
from fissile.language import compressed, optional
from fissile.language.host import calls
from fissile.language.memory.slots import UNBOUND, Doubtful, variables_of
from fissile.language.mutation import buffers
from fissile.language.objects import kinds, opaque, ownership
from fissile.language.objects.world import ON_HOST, Location, Outer, World, is_of_trace, part_name
from fissile.language.operands import node_of
from fissile.language.pytrees import Choice
from fissile.language.trace import handlers, scope, speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.values import Traced

_UNBOUND = "cannot access the variable `{}` where it has no value"
#: What may be assumed of a place: that the host makes the empty lists and dicts that it is given.
_FILLED_ON_HOST = "filled on the host"
_HANDED_OVER = "a solver's callback may fill this container, so it must be used only as `{}`"
#: What Python 3.15's `lazy import` binds, until the name is first read.
_LAZY_IMPORT = getattr(types, "LazyImportType", None)


def place_of(value: Any) -> Outer | None:
    world: World | None = current.world
    return None if world is None else world.known.get(id(value))


def read_whole(value: Any, whole: bool = True) -> Any:
    """`value` as the trace has it now. A container that was reached in part gets its twin."""
    if type(value) in kinds.ATOMS:
        return value
    if isinstance(value, Choice):
        value = value._narrowed()
    if (place := place_of(value)) is not None:
        is_whole = whole or compressed.class_for(value) is not None
        value = current.world.whole(place) if is_whole else place.shown
    if current.copies:
        current.copies.require_fresh(value)
    if current.lifts and opaque.is_opaque(value):
        opaque.require_current(value)
    value = buffers.current(value)
    if whole:
        buffers.require_current(value)
    return value


def require_still(holds: Callable[[], bool], name: str) -> None:
    """Guards a fact about the world that is stored at no place."""
    if current.world is not None:
        current.world.guard(
            None, Fetch.SELF, None, (Test.ALL, None, lambda *_: holds()), name, None
        )


def read_outside(value: Any, name: str) -> Any:
    """For an object that is older than the trace, and that no guard has led to."""
    if current.world is None or kinds.is_immutable(value) or is_of_trace(value):
        return buffers.note(value, is_own=False)
    return entered(current.world.root(value, name), True)


def entered(place: Outer, whole: bool) -> Any:
    shown = current.world.whole(place) if whole else place.shown
    return read_whole(buffers.note(shown, is_own=False, depth=3 * whole), whole)


def read_part(owner: Outer, fetch: Fetch, key: Any, name: str, whole: bool) -> Any:
    """What the trace sees at a place outside: `UNBOUND`, or `Doubtful`, if there may be nothing."""
    if current.stores and (location := Location(owner, fetch, key, name)) in current.stores:
        return read_whole(current.stores[location], whole)
    value = fetched(owner.value, fetch, key)
    if type(value) is _LAZY_IMPORT:
        kinds.put(owner.value, fetch, key, value := value.resolve())
    if current.world is None or is_of_trace(value):
        return UNBOUND if value is ABSENT else read_whole(buffers.note(value, is_own=False))
    place = current.world.read(owner, fetch, key, value, name)
    return UNBOUND if place.value is ABSENT else entered(place, whole)


def write_part(owner: Outer, fetch: Fetch, key: Any, name: str, value: Any) -> None:
    """`UNBOUND` deletes."""
    if current.world is None:
        kinds.put(owner.value, fetch, key, ABSENT if value is UNBOUND else value)
        return
    if _is_new_and_empty(value) and speculation.assumed((_FILLED_ON_HOST, name)):
        current.copies.outdate(value, _HANDED_OVER.format(name))
        value = calls.call(type(value), [], gives=type(value))
    current.world.store(owner, fetch, key, value, name)


def _is_new_and_empty(value: Any) -> bool:
    is_empty = type(value) in (list, dict) and not value
    return is_empty and place_of(value) is None and calls.is_available()


def host_empty_containers(keys: Collection[str]) -> None:
    """Starts again if one that the trace has stored under such a name should be the host's, since
    the user's code is about to run there and may fill it."""
    slots = [x for x in current.world.locations() if x.key in keys] if current.world else []
    found = [(_FILLED_ON_HOST, x.name) for x in slots if _is_new_and_empty(current.stores[x])]
    if new := [key for key in found if not speculation.assumed(key)]:
        speculation.revise_all(new)


def bound(value: Any, kind: type[Exception], message: str) -> Any:
    """`value`, which raises `kind` on the paths where it is nothing."""
    if type(value) is not Doubtful:
        return value
    if value.problem is not None:
        value.problem()
    if value.bound is False:
        handlers.throw(mistake(kind, message))
    scope.require(
        node_of(value.bound), scope.site(kind, message.replace("{", "{{").replace("}", "}}"))
    )
    return value.value


def present(value: Any, kind: type[Exception], use: str) -> Any:
    """`value`, which raises `kind` on the paths where it is None. `use` ends the message."""
    if not isinstance(value, Choice) or (flag := node_of(value._parts()[1])).rank:
        return value
    if not optional.is_known(flag) and scope.scopes():
        message = f"this value is {value._parts()[0]}, so it {use}"
        scope.require(flag, scope.site(kind, message))
        return read_whole(value._parts()[2], False)
    return read_whole(value, False)


def read_local(value: Any, name: str, whole: bool = True) -> Any:
    if type(value) is Doubtful:
        value = bound(value, UnboundLocalError, _UNBOUND.format(name))
    return read_whole(value, whole)


def read_free(value: Any, name: str, whole: bool = True) -> Any:
    """For a variable of an enclosing function that is being traced too."""
    return read_whole(bound(value, NameError, _UNBOUND.format(name)), whole)


def read_global(name: str, namespace: dict[str, Any], whole: bool) -> Any:
    value = read_part(Outer(namespace, ""), Fetch.KEY, name, name, whole)
    if value is UNBOUND:
        known = namespace.get("__builtins__", builtins)
        value = (known if isinstance(known, dict) else vars(known)).get(name, UNBOUND)
    return (
        bound(value, NameError, f"name {name!r} is not defined")
        if type(value) is Doubtful
        else value
    )


def _variable(holder: FunctionType) -> tuple[CellType, str]:
    (slot,) = variables_of(holder)
    return slot.holder, slot.key


def _is_outside(cell: CellType) -> bool:
    return current.world is not None and id(cell) in current.world.cells


def read_closure(holder: FunctionType, whole: bool = True) -> Any:
    """`holder` is a function whose closure is this one variable."""
    return read_cell(*_variable(holder), whole)


def read_cell(cell: CellType, name: str, whole: bool = True) -> Any:
    if _is_outside(cell):
        value = read_part(Outer(cell, ""), Fetch.CELL, None, name, whole)
    else:
        value = fetched(cell, Fetch.CELL, None)
        value = UNBOUND if value is ABSENT else buffers.note(value, is_own=False)
    return read_whole(bound(value, NameError, _UNBOUND.format(name)), whole)


class Globals:
    """`Globals(namespace)[name]` is a global variable, to assign or to delete."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace

    def __setitem__(self, name: str, value: Any) -> None:
        write_part(Outer(self._namespace, ""), Fetch.KEY, name, name, value)

    def __delitem__(self, name: str) -> None:
        read_global(name, self._namespace, False)
        self[name] = UNBOUND


class Closure:
    """As `Globals`, for the one variable in the closure of a function."""

    def __init__(self, holder: FunctionType) -> None:
        self._cell = _variable(holder)[0]

    def __setitem__(self, name: str, value: Any) -> None:
        if _is_outside(self._cell):
            write_part(Outer(self._cell, ""), Fetch.CELL, None, name, value)
        else:
            self._cell.cell_contents = value

    def __delitem__(self, name: str) -> None:
        self[name] = UNBOUND


def read_item(holder: Any, key: Any, whole: bool) -> Any:
    """`holder[key]` for a container; `UNBOUND` if that is a dict which lacks the key."""
    owner, is_dict = place_of(holder), isinstance(holder, dict)
    is_one = kinds.is_immutable(key) if is_dict else type(key) is int and key >= 0
    has_default = ownership.guarded_member(type(holder), "__missing__") is not None
    if owner is None or owner.parts is not None or not is_one or has_default:
        holder = read_whole(holder)
        if is_dict and key not in holder:
            return touched(holder)[key] if has_default else UNBOUND
        return read_whole(kinds.library_member(holder, "__getitem__")(holder, key), whole)
    fetch = Fetch.KEY if is_dict else Fetch.INDEX
    found = read_part(owner, fetch, key, part_name(owner.name, fetch, key), whole)
    return holder[key] if found is UNBOUND and not is_dict else found  # Python's own error


def pin_hashed(objects: Iterable[Any]) -> None:
    """`objects` may be hashed or compared. For most classes that depends on which object it is."""
    for each in objects:
        if ownership.guarded_member(type(each), "__hash__") is object.__hash__:
            if current.copies and current.copies.is_copy(each):
                message = "an object that a branch or a loop has chosen cannot be looked up"
                raise mistake(Unsupported, f"{message}: compare it with `is`, or keep a position")
            if current.world is not None:
                current.world.pin(each)


def leave_to_host(container: Any) -> None:
    """Starts again with a `Reference` for `container`, if it is from outside and that may be."""
    if (place := place_of(container)) is not None and not current.trials:
        speculation.revise((ON_HOST, place.name))


def looked_up(table: Any) -> Any:
    """A dict that is about to take a run-time key. Its items must not come back as copies."""
    table = read_whole(table)
    is_value = lambda x: (
        kinds.is_immutable(x) or (isinstance(x, Traced | np.generic) and not x.ndim)
    )
    if hasattr(type(table), "__missing__") or not all(
        map(is_value, kinds.parts(table)[1].values())
    ):
        leave_to_host(table)
    return table


def touched(container: Any) -> Any:
    """The trace's own form of `container`, which is about to change."""
    container = read_whole(container)
    if current.copies:
        current.copies.changing(container)
    return container if current.world is None else current.world.touched(container)


def read_function(function: FunctionType) -> tuple[Any, Any]:
    """The defaults of a function that is about to be called: by position, and by keyword."""
    world: World | None = current.world
    if world is None or id(function) in world.made:
        return function.__defaults__, function.__kwdefaults__
    world.cells.update(id(x) for x in function.__closure__ or () if id(x) not in world.made)
    owner = Outer(function, function.__name__)
    world.read(owner, Fetch.ATTRIBUTE, "__code__", function.__code__, owner.name)
    positional, keywords = [
        getattr(function, name)
        and read_part(owner, Fetch.ATTRIBUTE, name, f"{owner.name}.{name}", True)
        for name in ("__defaults__", "__kwdefaults__")
    ]
    return positional, keywords


def made(cls: Any) -> Any:
    """Notes a class that the traced code has defined, with the methods that were written for it."""
    if current.world is not None:
        current.world.made[id(cls)] = cls
        # The class's own `__qualname__` has the names of the blocks of converted code.
        for member in vars(cls).values():
            if type(member) is FunctionType and f"<locals>.{cls.__name__}." in member.__qualname__:
                made_method(member)
    return cls


def made_method(function: FunctionType) -> FunctionType:
    """Notes a function in the body of such a class, before any decorator hides it."""
    if (world := current.world) is not None:
        cells = [x for x in function.__closure__ or () if id(x) not in world.cells]
        world.made |= {id(x): x for x in (function, *cells)}
    return function


def base(cls: Any) -> Any:
    """A base or the metaclass of such a class. Python itself would run its hooks, only once."""
    if isinstance(cls, type):
        hook = getattr(ownership.member(cls, "__init_subclass__"), "__func__", None)
        meta = cls if issubclass(cls, type) else type(cls)
        hooks = [hook, ownership.member(meta, "__init__"), getattr(meta, "__new__", None)]
        if any(map(ownership.is_users_function, hooks)):
            message = f"{cls.__name__} runs code of yours when a class is defined"
            raise mistake(Unsupported, f"{message}: define that class outside the function")
    return cls
