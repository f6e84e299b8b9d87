"""Teaches the native dispatcher a call that has just gone the general way."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fissile.api.arguments import Arguments, Parameters
from fissile.api.dispatch.call_guards import NoPath, Path
from fissile.api.running import deliver
from fissile.backends.cpu.dispatch import Direct, Dispatcher, Finish, form_of
from fissile.ir.contents import Contents
from fissile.ir.guards import Fetch, Guard, Test
from fissile.language.interop.data import Array, borrow
from fissile.language.pytrees import Structure
from fissile.language.trace.inputs import GuardedSource, Source
from fissile.language.trace.tracing import Trace
from fissile.runtime.contexts import Context


def add_shortcut(
    dispatcher: Dispatcher,
    parameters: Parameters,
    call: tuple[Sequence[Any], dict[str, Any]],
    arguments: Arguments,
    traced: Trace,
    loaded: Any,
    context: Context,
    is_default: bool,
    resident: bool,
) -> None:
    """Does nothing unless calls like this one can be told natively.

    `is_default` if the function runs on the default device.
    """
    args, kwargs = call
    path = (_DirectPath if context.has_own_memory else _NativePath)(arguments)
    try:
        path.take_call(parameters, args, kwargs)
        path.guards += traced.guards
        path.take_facts(traced.asked)
        for source in traced.sources:
            path.take_hidden(source)
    except NoPath:
        return
    path.take_setting(is_default)
    if not is_default:
        path.add(context._gate.shut, Fetch.SELF, None, Test.KEYS, ())
    # The host's results need wrapping if they are resident, and a device's arrays unless they are.
    gives_arrays = any(result.rank for result in traced.program.results)
    is_plain = (resident or not gives_arrays) if context.has_own_memory else not resident
    finish = _finish(traced.structure) if is_plain else partial(deliver, traced.structure, resident)
    if context.has_own_memory:
        if not (native := context.direct(loaded, Array if resident else None, form_of(finish))):
            return
        loaded = Direct(traced.program, native)
    dispatcher.add(len(args), tuple(kwargs), path.guards, path.inputs, loaded, finish)


class _NativePath(Path):
    def take_hidden(self, source: Source) -> None:
        if isinstance(source, GuardedSource):
            guard, value = source.guard, source.guard.value()
            if type(value) is Array:
                guard = self.add(guard, Fetch.SELF, None, Test.TYPE, Array)
        else:
            value = source.data if type(source.data) is Array else source.view
            guard = self.add(value, Fetch.SELF, None, Test.TYPE, type(value))
        self.take_input(guard, value)

    def take_input(self, guard: Guard, value: Any) -> None:
        if type(value) is Array:
            contents = self.add(
                guard, Fetch.ATTRIBUTE, "_contents", Test.TYPE, type(value._contents)
            )
            guard = self.add(contents, Fetch.ATTRIBUTE, "host", Test.TYPE, np.ndarray)
        elif type(value) is np.ndarray:
            if borrow(value) is not value:
                raise NoPath
        elif type(value) not in (bool, int, float, complex) and not isinstance(value, np.generic):
            raise NoPath
        self.inputs.append(guard)


class _DirectPath(_NativePath):
    """For a device with memory of its own, which takes `Contents` and scalars."""

    def take_input(self, guard: Guard, value: Any) -> None:
        if type(value) is Array and value.ndim:
            self.inputs.append(self.add(guard, Fetch.ATTRIBUTE, "_contents", Test.TYPE, Contents))
        elif type(value) is np.ndarray and value.ndim:
            raise NoPath
        else:
            super().take_input(guard, value)


def _finish(structure: Structure) -> Finish:
    if structure.kind == "leaf":
        return "single"
    is_tuple = structure.kind == "sequence" and structure.detail is tuple
    flat = all(child.kind == "leaf" for child in structure.children)
    return "tuple" if is_tuple and flat else structure.build
