"""`jit`: trace a function once for each set of types and ranks, and call it often."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from fissile.api.arguments import Arguments, Parameters, holds_expression
from fissile.api.dispatch.execution import Executor
from fissile.api.dispatch.ordering import Footprint, Turn, has_waited, pending
from fissile.api.dispatch.specialisations import Specialisation, Specialisations
from fissile.api.options import refuse_numbas_options
from fissile.api.running import refuse_under_trace
from fissile.distribute import overflow
from fissile.distribute.targets import resolve
from fissile.ir.errors import Unsupported
from fissile.language.calls import invoke
from fissile.language.notation import METHODS
from fissile.language.pytrees import flatten
from fissile.language.trace.scope import mistake
from fissile.language.tracing import Trace, is_tracing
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
        self._specialisations = Specialisations(function, self._fast_math)
        self._dispatcher: Dispatcher | None = None
        self._executor = Executor(
            self._specialisations, self._fast_math, self._resident, self._forget
        )
        self.__call__ = self._call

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

        turn = Turn()

        def when_due() -> Any:
            turn.wait()
            return self._run(*self._specialise(context, args, kwargs))

        def prepare() -> Work:
            try:
                # An expression is computed before the trace, which must then wait too.
                found = (
                    None
                    if holds_expression((args, kwargs))
                    else self._specialise(context, args, kwargs)
                )
            except Exception:
                if not any(each.footprint.changes_anything for each in turn.pending):
                    raise
                found = None  # an earlier call may be about to make what it lacks
            footprint = (
                Footprint(is_unknown=True)
                if found is None
                else Footprint.of(found[1].traced, found[2])
            )
            if turn.take(footprint) or found is None:
                return Work(functools.partial(turn.run, when_due), writes=True)
            return Work(
                functools.partial(turn.run, lambda: self._run(*found)), footprint.changes_anything
            )

        future = Async(context, prepare)
        future.add_done_callback(turn.end)
        return future

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """The general path, for arguments of any kind."""
        if is_tracing():
            return invoke(self._function, *args, **kwargs)
        context = self._context or resolve(None)
        specialise = self._in_order if pending else self._specialise
        arguments, found, values = specialise(context, args, kwargs)
        result = self._run(arguments, found, values)
        if not arguments.computed and any(each is found for each in found.family.versions):
            self._learn(arguments, found, values)
        return result

    def _in_order(
        self, context: Context, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Arguments, Specialisation, list[Any]]:
        """`_specialise`, once the submitted calls that share state with this one are done."""
        earlier = [each for each in list(pending) if each.footprint.changes_anything]
        try:
            found = self._specialise(context, args, kwargs)
        except Exception:  # an earlier call may be about to make what it lacks
            if not earlier:
                raise
            has_waited(Footprint(is_unknown=True))
        else:
            footprint = Footprint.of(found[1].traced, found[2])
            if not has_waited(footprint) and all(each in pending for each in earlier):
                return found
        return self._specialise(context, args, kwargs)

    def _run(self, arguments: Arguments, found: Specialisation, values: list[Any]) -> Any:
        if not arguments.computed:
            return self._executor.run(found, values)
        if found.traced.effects.changed and any(
            _holds_any(x, arguments.computed) for x in arguments.given
        ):
            message = "the function changes objects, and one of its arguments holds an expression"
            raise mistake(Unsupported, f"{message}: compute that first, with fs.run")
        result, originals = self._executor.run(found, values), found.traced.originals(values)
        for expression, value in arguments.computed:
            if any(originals[at] is value for at in found.traced.program.written):
                expression[...] = value  # type: ignore[index]
        return result

    def _learn(self, arguments: Arguments, found: Specialisation, values: list[Any]) -> None:
        """Lets the next call like this one skip the general path, or all Python if it can."""
        if found.family.context.device.name == "reference":  # it runs without LLVM
            return
        from fissile.api.dispatch import native_cache
        from fissile.backends.cpu.dispatch import Dispatcher

        dispatcher = self._dispatcher or Dispatcher(self._call)
        self._dispatcher, self.__call__ = dispatcher, dispatcher.call
        is_default = self._context is None
        native_cache.add_path(dispatcher, self._executor, arguments, found, values, is_default)

    def _forget(self) -> None:
        self._dispatcher, self.__call__ = None, self._call

    def _strategy(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Trace, Strategy]:
        """How this call would run, for `explain`."""
        context = self._context or resolve(None)
        _, (traced, loaded, _), values = self._specialise(context, args, kwargs)
        inputs = [*traced.inputs(values), *[np.int64(0)] * traced.effects.has_session]
        if hasattr(loaded, "chosen"):
            return traced, loaded.strategy(inputs, self._resident)
        if context.memory_limit is not None:
            context = overflow.streamer(context, 0)
            loaded = context.load(traced.program, self._fast_math)
        return traced, context.strategy(traced.program, loaded, inputs)

    def _specialise(
        self,
        context: Context,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        may_share: bool = True,
    ) -> tuple[Arguments, Specialisation, list[Any]]:
        """The trace for a call, and what its guards have found."""
        arguments = self._parameters.bind(args, kwargs, context)
        return arguments, *self._specialisations.find(
            context, arguments, may_share and not self._resident
        )


METHODS["jit"] = Compiled


def _holds_any(value: Any, computed: list[tuple[Any, Any]]) -> bool:
    return not isinstance(value, np.ndarray | np.generic) and any(
        leaf is made for leaf in flatten(value)[0] for _, made in computed
    )


def _find(module: str, name: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _unpickle(twin: Any, name: str, *options: Any) -> Any:
    found = _find("__main__", name)
    return found if getattr(found, "_twin", None) is twin else Compiled(twin, *options)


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
    **others: Any,
) -> Compiled | Callable[[Callable[..., Any]], Compiled]:
    """Compiles `f` when it is first called. Also a decorator, with or without options.

    `f` is traced for the element types and ranks of its arguments, and for the values of those
    that `static` gives by name or position. Functions, strings and `None` are always static. Sizes
    and scalars are run-time values. Called from another traced function, `f` is inlined there, and
    that function's options hold.

    `on` names the device. `fast_math` allows fused multiply-add, reciprocals, reassociation and
    4 ULP. With `resident`, the results are `fs.Array`s that stay on the device.
    """
    refuse_numbas_options(f, others)
    if f is None:
        return lambda f: Compiled(f, on, static, fast_math, resident)
    return Compiled(f, on, static, fast_math, resident)
