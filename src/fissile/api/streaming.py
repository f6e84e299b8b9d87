"""`stream`: one function over a sequence of items, with the steps of neighbours overlapped."""

import dataclasses
import enum
import types
from collections.abc import Callable, Generator, Iterable
from typing import Any

import numpy as np

from fissile.api.dispatch.specialisations import Specialisation
from fissile.api.jitting import Compiled
from fissile.api.running import deliver
from fissile.distribute.targets import resolve
from fissile.ir.contents import Contents, Lent
from fissile.language.interop.data import Array, as_argument, is_data
from fissile.language.pytrees import Structure, flatten
from fissile.language.trace.scope import mistake
from fissile.language.trace.tracing import close
from fissile.language.values import Traced
from fissile.runtime.contexts import Context, positive

_Results = tuple[Structure, list[Any]]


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
    is asked for, so the source may reuse its buffer. An item's error is raised in its turn, and
    ends the stream. Closing or dropping the iterator stops the work.
    """
    from fissile.runtime.pipeline import convey

    if not callable(f):
        raise mistake(TypeError, f"stream takes a function first, not a {type(f).__name__}")
    steps = _Steps(f, on, state)
    steps.context.admit().give_back()
    stages: list[tuple[str, Callable[[Any], Any]]] = [("read", steps.copy)]
    if steps.context.has_own_memory:
        stages += [("upload", steps.upload), ("compute", steps.compute)]
        stages += [("download", steps.deliver)]
    else:
        stages += [("compute", lambda item: steps.deliver(steps.compute(item)))]
    return convey(iter(items), stages, positive("depth", depth))


class _Steps:
    def __init__(self, f: Any, on: object, state: Any) -> None:
        #: The arguments before the state and the item.
        self._bound: tuple[Any, ...] = ()
        if isinstance(f, types.MethodType) and isinstance(f.__func__, Compiled):
            f, self._bound = f.__func__, (f.__self__,)
        self._compiled = f if isinstance(f, Compiled) else Compiled(f)
        self.context: Context = resolve(self._compiled._context if on is None else on)
        self._state = () if state is _Default.NO_STATE else (state,)
        self._without_writes: dict[int, Specialisation] = {}

    def copy(self, item: Any) -> _Results:
        leaves, structure = flatten(item)
        return structure, [self._copy(leaf) for leaf in leaves]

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

    def upload(self, item: _Results) -> _Results:
        structure, leaves = item
        arrays = (np.ndarray, Contents)
        return structure, [self.context.stage(x) if isinstance(x, arrays) else x for x in leaves]

    def compute(self, item: _Results) -> _Results:
        structure, leaves = item
        args = (*self._bound, *self._state, structure.build(map(_wrapped, leaves)))
        arguments, found = self._compiled._specialise(self.context, args, {})
        traced = found.traced
        results = self.context.call(self._pure(found), [*arguments.values, *traced.hidden])
        if not self._state:
            return traced.structure, results
        shape = traced.structure
        if shape.kind not in ("sequence", "namedtuple") or len(shape.children) != 2:
            raise TypeError(f"with `state`, the function must return (state, result), not {shape}")
        state, result = shape.children
        # A count that starts as a Python number goes on promoting as one.
        pairs = zip(results[: state.size], traced.weak)
        self._state = (state.build(x.item() if weak else _wrapped(x) for x, weak in pairs),)
        return result, results[state.size :]

    def deliver(self, results: _Results) -> Any:
        return deliver(results[0], self._compiled._resident, results[1])

    def _pure(self, found: Specialisation) -> Any:
        """The item and the state are the stream's own, so nobody would see writes to them."""
        program = found.traced.program
        if not program.written:
            return found.loaded
        if id(program) not in self._without_writes:
            returned = program.results[: -len(program.written)]
            pure = dataclasses.replace(program, results=returned, written=())
            loaded = self.context.load(pure, self._compiled._fast_math)
            self._without_writes[id(program)] = found._replace(loaded=loaded)
        return self._without_writes[id(program)].loaded


def _wrapped(leaf: Any) -> Any:
    return Array(leaf) if isinstance(leaf, Contents) else leaf
