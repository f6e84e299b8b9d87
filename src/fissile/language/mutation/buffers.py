"""NumPy arrays that traced code makes for itself, and then assigns into.

out = np.zeros(3)       # stays a NumPy array, for as long as NumPy can do the work
out[i] = x[i]           # from here on, every read of it, or of a view of it, gives an `Acc`
"""

import functools
import gc
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import BuiltinMethodType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fissile.ir.array import TRUE, Input, build
from fissile.ir.array.node import Node
from fissile.ir.errors import Unsupported, Untraceable
from fissile.language.borrowing import borrowed
from fissile.language.interop.data import element_type
from fissile.language.interop.inputs import Source, input_of, lent
from fissile.language.memory import layouts
from fissile.language.memory.places import root_of
from fissile.language.memory.storage import Moment
from fissile.language.memory.tiles import RegisterArray
from fissile.language.mutation.striding import memory_order, mirror_view
from fissile.language.notation import METHODS
from fissile.language.operands import Deferred
from fissile.language.pytrees import Choice
from fissile.language.trace import scope, speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current as tracer
from fissile.language.values import Acc, new_array

#: Longer containers, and deeper ones, are not searched for arrays.
_MOST_ITEMS, _DEEPEST = 256, 3
#: In a scalar function, an array of up to this many items is kept in registers.
_MOST_REGISTERS = 32
_SHARED = "NumPy arrays share their items with run-time views"
NOT_OWN = (
    "cannot assign into a NumPy array from outside the traced function here: assign into "
    "a copy, or in a jitted function that does not need its items while it is traced"
)
_SEARCHED = (np.ndarray, tuple, list, dict)
#: What may be assumed of the place where an array is first seen.
_LIFTED_AT_ONCE = "its arrays are lifted at once"
#: The modules whose objects read what they hold with no converted code in between.
_HOLDERS = frozenset(["builtins", "collections", "itertools", "functools"])
_CODE = (FunctionType, GeneratorType, FrameType, ModuleType, type)
_NUMBERS = frozenset([int, float, bool, complex, str])


class _Buffer:
    def __init__(self, array: NDArray[Any], is_own: bool) -> None:
        self.array = array
        #: None for an array from outside the trace.
        self.birth = Moment() if is_own else None
        self.key = (_LIFTED_AT_ONCE, speculation.here()) if is_own and tracer.world else None
        self.lifted: Acc | None = None
        #: By `id`, each of NumPy's views that has been used since then, and its one handle.
        self.views: dict[int, tuple[NDArray[Any], Acc]] = {}
        #: One for each living handle that has read it in place of sharing it: see `viewable`.
        self.readers: weakref.WeakSet[Callable[[], None]] = weakref.WeakSet()


@contextmanager
def tracking() -> Iterator[None]:
    """Surrounds a call of the user's code. The outermost one forgets its arrays when it ends."""
    if tracer.buffers is not None:
        yield
        return
    tracer.buffers = {}
    try:
        yield
    finally:
        tracer.buffers, tracer.lifts = None, 0


def _owner(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _buffer_of(array: NDArray[Any]) -> _Buffer | None:
    return (tracer.buffers or {}).get(id(_owner(array)))


def is_own(value: Any) -> bool:
    """Whether `value` is a NumPy array that the trace has made."""
    buffer = _buffer_of(value) if isinstance(value, np.ndarray) else None
    return buffer is not None and buffer.birth is not None


def note(value: Any, is_own: bool = True, depth: int = _DEEPEST) -> Any:
    """`value`. The arrays in it that are new to the trace were made just now, or else outside."""
    if not isinstance(value, _SEARCHED) or tracer.buffers is None:
        return value
    if isinstance(value, np.ndarray):
        owner = _owner(value)
        if id(owner) not in tracer.buffers:
            tracer.buffers[id(owner)] = buffer = _Buffer(owner, is_own)
            if buffer.key and speculation.assumed(buffer.key):
                return lifted(value)
    elif depth and len(value) <= _MOST_ITEMS:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if (now := note(item, is_own, depth - 1)) is not item and type(value) in (list, dict):
                value[key] = now  # type: ignore[index]
    return value


def current(value: Any, depth: int = _DEEPEST) -> Any:
    """`value`, with an `Acc` in place of each array in it that has been lifted."""
    if not tracer.lifts:
        return value
    if isinstance(value, np.ndarray):
        buffer = _buffer_of(value)
        return value if buffer is None or buffer.lifted is None else _shown(buffer, value)
    holder = getattr(value, "__dict__", ()) if hasattr(value, "__dataclass_fields__") else value
    if not (depth and isinstance(holder, tuple | list | dict) and len(holder) <= _MOST_ITEMS):
        return value
    pairs = holder.items() if isinstance(holder, dict) else enumerate(holder)
    new = {key: now for key, item in pairs if (now := current(item, depth - 1)) is not item}
    if isinstance(holder, tuple):
        items = [new.get(position, item) for position, item in enumerate(holder)]
        return tuple.__new__(type(holder), items) if new else value
    for key, item in new.items():
        if not isinstance(item, Acc) or holder[key].base is None:  # a view would die with its scope
            holder[key] = item
    return value


def require_current(value: Any) -> None:
    """Python's own code is about to read `value`. It must meet no array that has been lifted, as it
    would in an iterator, a `partial` or a long list: the trace then starts again without those."""
    pending, seen = [value] if tracer.lifts else [], set()
    while pending:
        if isinstance(part := pending.pop(), np.ndarray):
            if (buffer := _buffer_of(part)) is not None and buffer.lifted is not None:
                _lift_at_once(buffer)
        elif id(part) not in seen and _holds_unseen(part):
            seen.add(id(part))
            inside = gc.get_referents(part)
            pending += () if _NUMBERS.issuperset(map(type, inside)) else inside


def _holds_unseen(value: Any) -> bool:
    if type(value) is BuiltinMethodType:  # those of a list only hand its items on
        return not isinstance(value.__self__, list)
    is_holder = isinstance(value, _SEARCHED) or type(value).__module__ in _HOLDERS
    return is_holder and not isinstance(value, _CODE)


def _lift_at_once(buffer: _Buffer) -> None:
    if buffer.key and not speculation.assumed(buffer.key):
        speculation.revise(buffer.key)
    message = "this holds a NumPy array, and would not see what has been assigned into that since"
    raise mistake(Unsupported, f"{message}: make the array with fs.zeros or fs.asarray")


def destination(target: Any, is_run_time: bool) -> Any:
    """What to assign into in place of `target`, given whether the assignment is a run-time one."""
    if isinstance(target, Choice) and isinstance(target, Deferred):
        target = target._payload()
    target = current(target)
    if not isinstance(target, np.ndarray) or tracer.buffers is None:
        return target
    buffer = _buffer_of(target)
    if buffer is None or buffer.birth is None:
        if not is_run_time and all(
            open_.kind == "program" or buffer is None for open_ in scope.scopes()
        ):
            return target
        if tracer.world is not None:
            tracer.world.need_written(target)
        raise mistake(Untraceable, NOT_OWN)
    return lifted(target) if is_run_time or is_shielded(target) else target


def is_shielded(array: NDArray[Any]) -> bool:
    """Whether a write to `array` is the running program's to make, even of a constant."""
    buffer = _buffer_of(array)
    if buffer is None or buffer.birth is None:
        return False
    # An expression that has been given the array must not see this write.
    is_lent = any(isinstance(a, np.ndarray) and _owner(a) is buffer.array for a in lent())
    return is_lent or buffer.birth.depth < len(scope.scopes())


def lifted(array: Any) -> Any:
    """`array` as an `Acc` that shares its writes, if it is a NumPy array made by the trace."""
    buffer = _buffer_of(array) if isinstance(array, np.ndarray) else None
    if buffer is None or buffer.birth is None or array.dtype.kind not in "biufc":
        return array
    if buffer.lifted is None:
        if buffer.readers:
            _share_from_the_start()
        with buffer.birth.again():
            buffer.lifted, tracer.lifts = _lift(buffer.array), tracer.lifts + 1
    return _shown(buffer, array)


def viewable(array: NDArray[Any]) -> Acc:
    """A handle to `array`, of which views may be taken, as `table[i]` is for a run-time `i`.

    Most are only read, and NumPy can go on working with the array. The first write that either side
    should see starts the trace again, and such arrays are then lifted.
    """
    buffer = _buffer_of(array)
    is_shared = buffer is not None and (buffer.lifted is not None or speculation.assumed(_SHARED))
    if is_shared and isinstance(made := lifted(array), Acc):
        return made
    handle = borrowed(input_of(array))
    if buffer is not None and buffer.birth is not None:
        handle.cell.on_write = reader = functools.partial(_share_from_the_start)
        buffer.readers.add(reader)
    return handle


METHODS["viewable"] = viewable


def _share_from_the_start() -> None:
    if scope.scopes()[0].kind == "program":
        speculation.revise(_SHARED)
    message = "a NumPy array and a run-time view of it are used together, and one is assigned into"
    raise mistake(Unsupported, f"{message}: make the array with fs.zeros or fs.asarray")


def _lift(array: NDArray[Any]) -> Acc:
    dtype, shape = element_type(array.dtype), tuple(map(build.const, array.shape))
    is_small = array.ndim and array.size <= _MOST_REGISTERS and array.flags.c_contiguous
    if scope.in_scalar_function() and is_small:
        items = [build.const(x, dtype) for x in array.flat]
        return Acc.of(RegisterArray(array.shape, dtype, items))
    first = array.flat[0] if array.size else dtype.type(0)
    node: Node = build.const(first, dtype)
    if array.tobytes() != first.tobytes() * array.size:
        node = Input(Source(array.copy()), dtype, shape)
    elif shape:
        node = build.generate(TRUE, shape, lambda _: [node]).results[0]
    made = new_array(node)
    if not array.flags.c_contiguous:
        layouts.choose_order(made.cell, memory_order(array))
    return made


def _shown(buffer: _Buffer, view: NDArray[Any]) -> Any:
    """The view of the lifted array that `view` is of NumPy's."""
    assert buffer.lifted is not None and buffer.birth is not None
    if view is buffer.array:
        return buffer.lifted
    if id(view) not in buffer.views:
        place = mirror_view(root_of(buffer.lifted.place), buffer.array, view)
        with buffer.birth.again():
            buffer.views[id(view)] = view, Acc.mirroring(place)
    return buffer.views[id(view)][1]
