"""`stream`: one function over a sequence of items, with the steps of neighbours overlapped."""

import enum
import types
from collections.abc import Callable, Generator, Iterable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from fissile.api.dispatch.outside_state import OutsideState, argument_of
from fissile.api.dispatch.specialisations import Specialisation
from fissile.api.jitting import Compiled
from fissile.api.running import deliver
from fissile.distribute.targets import resolve
from fissile.ir.contents import Contents, Lent
from fissile.ir.errors import Unsupported
from fissile.ir.guards import Test
from fissile.language.interop.data import Array, as_argument, is_data
from fissile.language.objects import kinds
from fissile.language.pytrees import Structure, flatten
from fissile.language.trace.scope import mistake
from fissile.language.tracing import Trace, close
from fissile.language.values import Traced
from fissile.runtime.contexts import Context, positive

_Results = tuple[Structure, list[Any]]


class _AsItIs(NamedTuple):
    """An item or a result that the stages leave alone."""

    value: Any


class _Ahead(NamedTuple):
    """An item on its way through the stages, before its result is wanted."""

    item: _Results
    #: What the stages have made of it so far, or the error of the function.
    value: Any
    #: The stream's state before it, and what the function has read for it.
    state: tuple[Any, ...] = ()
    read: OutsideState | None = None


class _Default(enum.Enum):
    NO_STATE = enum.auto()

    def __repr__(self) -> str:
        return "<no state>"


def stream(
    f: Callable[..., Any],
    items: Iterable[Any],
    on: object = None,
    depth: int = 2,
    state: Any = _Default.NO_STATE,
) -> Generator[Any, None, None]:
    """A lazy iterator of `f(item)` for each of `items`, in order. `f` may be jitted already.

    With `state`, `f(state, item)` returns `(state, result)`, and the state stays on the device.

    `items` is read on another thread, at most `depth` items ahead. Each is copied before the next
    is asked for, so the source may reuse its buffer. If `f` has effects, changes anything or
    returns a view of its item, or if the first item holds objects, each is instead read only when
    its result is wanted, and is not copied. A result always reflects what `f` would read when it is
    wanted. An item's error is raised in its turn, and ends the stream. Closing or dropping the
    iterator stops the work.
    """
    from fissile.runtime.pipeline import convey

    if not callable(f):
        raise mistake(TypeError, f"stream takes a function first, not a {type(f).__name__}")
    source = iter(items)
    steps = _Steps(f, on, state, source)
    steps.context.admit().give_back()
    stages: list[tuple[str, Callable[[Any], Any]]] = [("read", steps.copy)]
    if steps.context.has_own_memory:
        stages += [("upload", steps.upload), ("compute", steps.compute)]
        stages += [("download", steps.deliver)]
    else:
        stages += [("compute", lambda item: steps.deliver(steps.compute(item)))]
    reads_ahead = lambda: bool(steps.reads_ahead)
    return convey(source, stages, positive("depth", depth), reads_ahead, steps.confirm)


class _Steps:
    def __init__(self, f: Any, on: object, state: Any, source: Any) -> None:
        #: The arguments before the state and the item.
        self._bound: tuple[Any, ...] = ()
        if isinstance(f, types.MethodType) and isinstance(f.__func__, Compiled):
            f, self._bound = f.__func__, (f.__self__,)
        self._compiled = f if isinstance(f, Compiled) else Compiled(f)
        self.context: Context = resolve(self._compiled._context if on is None else on)
        self._state = () if state is _Default.NO_STATE else (state,)
        #: Decided by the trace for the first item. So is whether results may be the state itself.
        self.reads_ahead: bool | None = None
        self._may_share = not self._compiled._resident
        self._source = source
        self._arrays: dict[int, Any] = {}
        #: Once a result has been found out of date, the state for the next item.
        self._true_state: tuple[Any, ...] | None = None

    def _specialise(self, item: Any, state: tuple[Any, ...]) -> tuple[Specialisation, list[Any]]:
        args = (*self._bound, *state, item)
        return self._compiled._specialise(self.context, args, {}, self._may_share)[1:]

    def _outside(self, traced: Trace, values: list[Any]) -> OutsideState:
        return OutsideState(traced.guards, values, len(self._bound), self._arrays)

    def copy(self, item: Any) -> _Ahead | _AsItIs:
        if self.reads_ahead is None:
            found, values = self._specialise(item, self._state)
            traced, source, self._source = found.traced, self._source, None
            self.reads_ahead = (
                self._is_pure(traced)
                and _is_tree(item, set())
                and not self._looks_at_item(traced)
                and not self._outside(traced, values).may_be_changed_by(source)
            )
            self._may_share &= not self.reads_ahead or traced.structure is not None
        if not self.reads_ahead:
            return _AsItIs(item)
        if _is_tree(item, set()):
            leaves, structure = flatten(item)
            copy = structure, [self._copy(leaf) for leaf in leaves]
        else:  # unlike the first
            copy = Structure("kept", deepcopy(item)), []
        return _Ahead(copy, copy)

    def _is_pure(self, traced: Trace) -> bool:
        has_effects = traced.effects.has_session or traced.effects.has_late
        has_changes = traced.program.written or (traced.structure is None and traced.shares is None)
        return not (has_effects or has_changes)

    def _looks_at_item(self, traced: Trace) -> bool:
        """Whether a copy of the item would give another result."""
        position = len(self._bound) + len(self._state)
        has_asked = any(x.test == Test.ALL and x not in traced.by_class for x in traced.guards)
        return has_asked or any(argument_of(guard) == position for guard in traced.shares or ())

    def _copy(self, leaf: Any) -> Any:
        if isinstance(leaf, Traced):
            traced = close(leaf)
            return self.context.run(traced.program, traced.hidden)[0]
        if callable(leaf) or not is_data(leaf):
            return leaf
        data = as_argument(leaf)
        if isinstance(data, np.ndarray):
            copy = self.context.host_array(data.shape, data.dtype)
            copy[...] = data
            return copy
        return self.context.duplicate(data) if isinstance(data, Lent) else data

    def upload(self, item: _Ahead | _AsItIs) -> _Ahead | _AsItIs:
        if isinstance(item, _AsItIs) or self._true_state is not None:
            return item
        (structure, leaves), arrays = item.value, (np.ndarray, Contents)
        staged = [self.context.stage(x) if isinstance(x, arrays) else x for x in leaves]
        return item._replace(value=(structure, staged))

    def compute(self, item: _Ahead | _AsItIs) -> _Ahead | _AsItIs:
        if isinstance(item, _AsItIs):
            result, self._state = self._in_turn(
                *self._specialise(item.value, self._state), self._state
            )
            return result
        if self._true_state is not None:
            return item._replace(value=_AsItIs(None))
        state, read = self._state, None
        try:
            found, values = self._specialise(_rebuilt(item.value), state)
            read = self._outside(found.traced, values)
            value, self._state = self._computed(found, values, state)
        except Exception as error:  # it may come of what has changed since
            return _Ahead(item.item, error, state, read)
        return _Ahead(item.item, value, state, read)

    def confirm(self, made: _Ahead | _AsItIs) -> Any:
        """The result, now that it is wanted. If anything has changed, it is computed again."""
        if isinstance(made, _AsItIs):
            return made.value
        if self._true_state is None and (made.read is None or made.read.is_current):
            if isinstance(made.value, Exception):
                raise made.value
            return made.value.value
        state = self._true_state = made.state if self._true_state is None else self._true_state
        found, values = self._specialise(_rebuilt(made.item), state)
        result, self._true_state = self._computed(found, values, state)
        return self._delivered(result).value

    def _computed(
        self, found: Specialisation, values: list[Any], state: tuple[Any, ...]
    ) -> tuple[_Results | _AsItIs, tuple[Any, ...]]:
        """The result, and the next state."""
        traced = found.traced
        if not self._is_pure(traced) or (shape := traced.structure) is None:
            if traced.program.written or traced.effects.changed or traced.effects.calls:
                message = "the function changes something for this item, and did not for the first"
                raise Unsupported(f"{message}, so items have been read ahead: call it in a loop")
            return self._in_turn(found, values, state)
        results = self.context.call(found.loaded, traced.inputs(values))
        if not state:
            return (shape, results), ()
        if shape.kind not in ("sequence", "namedtuple") or len(shape.children) != 2:
            raise TypeError(f"with `state`, the function must return (state, result), not {shape}")
        kept, result = shape.children
        # A count that starts as a Python number goes on promoting as one.
        pairs = zip(results[: kept.size], traced.weak)
        state = (kept.build(x.item() if weak else _wrapped(x) for x, weak in pairs),)
        return (result, results[kept.size :]), state

    def _in_turn(
        self, found: Specialisation, values: list[Any], state: tuple[Any, ...]
    ) -> tuple[_AsItIs, tuple[Any, ...]]:
        result = self._compiled._executor.run(found, values)
        if state:
            if not isinstance(result, tuple | list) or len(result) != 2:
                shown = flatten(result)[1]
                raise TypeError(
                    f"with `state`, the function must return (state, result), not {shown}"
                )
            state, result = (_as_given(result[0], state[0]),), result[1]
        return _AsItIs(result), state

    def deliver(self, made: _Ahead | _AsItIs) -> _Ahead | _AsItIs:
        if isinstance(made, _AsItIs) or isinstance(made.value, Exception):
            return made
        return made._replace(value=self._delivered(made.value))

    def _delivered(self, results: _Results | _AsItIs) -> _AsItIs:
        if isinstance(results, _AsItIs):
            return results
        return _AsItIs(deliver(results[0], self._compiled._resident, results[1]))


def _is_tree(item: Any, seen: set[int]) -> bool:
    """Whether nothing can tell it from what is rebuilt of copies of its arrays."""
    if kinds.is_immutable(item) or isinstance(item, np.generic):
        return True
    if id(item) in seen:
        return False
    seen.add(id(item))
    cls = type(item)
    is_record = kinds.is_record(item) and kinds.attributes(item).keys() == kinds.state(item).keys()
    is_named = isinstance(item, tuple) and hasattr(cls, "_fields")
    if cls in (tuple, list, dict) or is_record or is_named:
        return all(_is_tree(part, seen) for part in kinds.parts(item)[1].values())
    if isinstance(item, np.ndarray):
        return kinds.array_type(item) is not None
    return kinds.is_constant(item) or is_data(item)


def _rebuilt(item: _Results) -> Any:
    return item[0].build(map(_wrapped, item[1]))


def _as_given(new: Any, old: Any) -> Any:
    """`new`, with Python's numbers where `old` has those, and the same types for them."""
    if isinstance(new, np.generic) and type(old) is type(new.item()):
        return new.item()
    if isinstance(new, tuple) and isinstance(old, tuple) and len(new) == len(old):
        return tuple.__new__(type(new), map(_as_given, new, old))
    return new


def _wrapped(leaf: Any) -> Any:
    return Array(leaf) if isinstance(leaf, Contents) else leaf
