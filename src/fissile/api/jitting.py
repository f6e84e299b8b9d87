"""`jit`: trace a function once for each set of types and ranks, and call it often."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, overload

from fissile.api.arguments import Arguments, Parameters, by_identity, split
from fissile.api.dispatch.replay_cache import Repeats
from fissile.api.dispatch.specialisations import Specialisation, Specialisations
from fissile.api.running import deliver, refuse_under_trace
from fissile.api.writes import call_writing
from fissile.distribute import overflow
from fissile.distribute.targets import resolve
from fissile.language.pytrees import flatten
from fissile.language.trace.calls import invoke
from fissile.language.trace.scope import mistake
from fissile.language.trace.tracing import is_tracing
from fissile.language.values import Traced
from fissile.runtime.contexts import Context, Strategy

if TYPE_CHECKING:
    from fissile.backends.cpu.dispatch import Dispatcher
    from fissile.runtime.futures import Async


class Compiled:
    """A jitted function."""

    # As a slot, `__call__` can be the native dispatcher itself, with no Python frame before it.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(
        self,
        function: Callable[..., Any],
        on: object = None,
        static: int | str | Iterable[int | str] = (),
        fast_math: bool = False,
        resident: bool = False,
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"jit takes a function, not an object of type {type(function).__name__}; "
                "give its options by keyword, and compute an expression with fs.run"
            )
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._parameters = Parameters(function, static)
        self._on = on
        #: None stands for the default, which is looked up when the function is called.
        self._context = None if on is None else resolve(on)
        self._fast_math = bool(fast_math)
        self._resident = bool(resident)
        #: The classes of which it is a method.
        self._owners: tuple[type, ...] = ()
        self._specialisations = Specialisations(function, self._parameters, self._fast_math)
        self._dispatcher: Dispatcher | None = None
        self._repeats = Repeats(self._call, self._repeat)
        self.__call__ = self._repeats.call

    def __repr__(self) -> str:
        return f"<jitted {getattr(self._function, '__qualname__', self._function)}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where it has replaced its function, as a decorator does. Kernels stay behind."""
        name = getattr(self, "__qualname__", "")
        options = self._on, tuple(self._parameters._static), self._fast_math, self._resident
        if _find(self.__module__, name) is not self:
            return Compiled, (self._function, *options)
        if self.__module__ != "__main__" or not isinstance(self._function, types.FunctionType):
            return name
        return _unpickle, (self._twin, name, *options)

    @functools.cached_property
    def _twin(self) -> Callable[..., Any]:
        """The function, under a name that leads to it. `pickle` sends only that name, but
        `cloudpickle` sends the code of a function in `__main__`, for workers that lack it."""
        own: Any = self._function
        twin = types.FunctionType(own.__code__, own.__globals__, None, None, own.__closure__)
        twin.__defaults__, twin.__kwdefaults__ = own.__defaults__, own.__kwdefaults__
        twin.__qualname__ = f"{own.__qualname__}._twin"
        return twin

    def __set_name__(self, owner: type, name: str) -> None:
        self._owners += (owner,)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def submit(self, /, *args: Any, **kwargs: Any) -> Async:
        """Starts a call, and returns an `fs.Async`. The call borrows its inputs until it is done.

        The function is traced now, if it must be, and compiled and run in the background.
        """
        from fissile.runtime.futures import Async, Work

        refuse_under_trace("submit")
        if self._owners and not (args and isinstance(args[0], self._owners)):
            method = f"{self._owners[0].__name__}.{self._function.__name__}"
            raise mistake(TypeError, f"submit is not bound: write {method}.submit(instance, ...)")
        context = self._context or resolve(None)

        def prepare() -> Work:
            arguments, found = self._specialise(context, args, kwargs)
            run = functools.partial(self._run, context, arguments, found, found.traced.hidden)
            return Work(run, writes=bool(found.traced.program.written))

        if any(isinstance(leaf, Traced) for leaf in flatten((args, kwargs))[0]):
            # Such an argument is computed before the trace, which must then wait too.
            return Async(context, lambda: Work(lambda: prepare().run(), writes=True))
        return Async(context, prepare)

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """The general path, for arguments of any kind."""
        if is_tracing():
            return invoke(self._function, *args, **kwargs)
        context = self._context or resolve(None)
        arguments, found = self._specialise(context, args, kwargs)
        result = self._run(context, arguments, found, found.traced.hidden)
        self._learn((args, kwargs), arguments, found, context)
        return result

    def _repeat(self, context: Context, found: Specialisation, values: list[Any]) -> Any:
        traced, loaded = found
        if traced.sources:
            values += traced.hidden
        results = overflow.call(
            context, traced.program, self._fast_math, loaded, values, self._resident
        )
        return deliver(traced.structure, self._resident, results)

    def _run(
        self, context: Context, arguments: Arguments, found: Specialisation, hidden: list[Any]
    ) -> Any:
        traced = found.traced
        values = [*arguments.values, *hidden]
        call = functools.partial(
            overflow.call,
            context,
            traced.program,
            self._fast_math,
            found.loaded,
            queued=self._resident,
        )
        if written := traced.program.written:
            results = call_writing(call, written, values, [*arguments.originals, *hidden])
        else:
            results = call(values)
        return deliver(traced.structure, self._resident, results)

    def _learn(
        self, call: Any, arguments: Arguments, found: Specialisation, context: Context
    ) -> None:
        """Lets the next call like this one skip the general path, or all Python if it can."""
        # Native code cannot stream a call that does not fit.
        is_default, is_native = self._context is None, hasattr(found.loaded, "native")
        if not is_native or context.memory_limit is not None:
            self._repeats.add(self._parameters, call, arguments, found, context, is_default)
        if not (is_native or context.has_own_memory) or context.memory_limit is not None:
            return
        from fissile.api.dispatch import native_cache
        from fissile.backends.cpu.dispatch import Dispatcher

        dispatcher = self._dispatcher or Dispatcher(self._repeats.call)
        self._dispatcher, self.__call__ = dispatcher, dispatcher.call
        native_cache.add_shortcut(
            dispatcher,
            self._parameters,
            call,
            arguments,
            *found,
            context,
            is_default,
            self._resident,
        )

    def _strategy(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Arguments, Strategy]:
        """How this call would run, for `explain`."""
        context = self._context or resolve(None)
        arguments, (traced, loaded) = self._specialise(context, args, kwargs)
        values = [*arguments.values, *traced.hidden]
        if context.memory_limit is not None:
            context = overflow.streamer(context, 0)
            loaded = context.load(traced.program, self._fast_math)
        return arguments, context.strategy(traced.program, loaded, values)

    def _specialise(
        self, context: Context, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Arguments, Specialisation]:
        if args and isinstance(args[0], self._owners) and not _is_nest(args[0]):
            args = (by_identity(args[0]), *args[1:])
        arguments = split(*self._parameters.bind(args, kwargs), context)
        return arguments, self._specialisations.find(context, arguments)


def _find(module: str, name: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _unpickle(twin: Any, name: str, *options: Any) -> Any:
    found = _find("__main__", name)
    return found if getattr(found, "_twin", None) is twin else Compiled(twin, *options)


def _is_nest(value: object) -> bool:
    leaves, _ = flatten(value)
    return len(leaves) != 1 or leaves[0] is not value


@overload
def jit(
    f: Callable[..., Any],
    on: object = None,
    static: int | str | Iterable[int | str] = (),
    fast_math: bool = False,
    resident: bool = False,
) -> Compiled: ...
@overload
def jit(
    f: None = None,
    on: object = None,
    static: int | str | Iterable[int | str] = (),
    fast_math: bool = False,
    resident: bool = False,
) -> Callable[[Callable[..., Any]], Compiled]: ...
def jit(
    f: Callable[..., Any] | None = None,
    on: object = None,
    static: int | str | Iterable[int | str] = (),
    fast_math: bool = False,
    resident: bool = False,
) -> Compiled | Callable[[Callable[..., Any]], Compiled]:
    """Compiles `f` when it is first called. Also a decorator, with or without options.

    `f` is traced for the element types and ranks of its arguments, and for the values of those
    that `static` gives by name or position. Functions, strings and `None` are always static. Sizes
    and scalars are run-time values. Called from another traced function, `f` is inlined there, and
    that function's options hold.

    `on` names the device. `fast_math` allows fused multiply-add, reciprocals, reassociation and
    4 ULP. With `resident`, the results are `fs.Array`s that stay on the device.
    """
    if f is None:
        return lambda f: Compiled(f, on, static, fast_math, resident)
    return Compiled(f, on, static, fast_math, resident)
