"""Teaches the CPU's native dispatcher a call that has just gone the general way."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fissile.api.arguments import Arguments, Parameters
from fissile.api.dispatch.call_guards import NoPath, Path
from fissile.api.running import deliver
from fissile.backends.cpu.dispatch import Dispatcher, Finish
from fissile.backends.cpu.executable import Executable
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
    executable: Executable,
    chosen: Context | None,
    resident: bool,
) -> None:
    """Does nothing unless calls like this one can be told natively.

    `chosen` is the function's context, or None for the default one.
    """
    args, kwargs = call
    path = _NativePath(arguments)
    try:
        path.take_call(parameters, args, kwargs)
        path.guards += traced.guards
        path.take_facts(traced.asked)
        for source in traced.sources:
            path.take_hidden(source)
    except NoPath:
        return
    path.take_setting(chosen is None)
    if chosen is not None:
        path.add(chosen._gate.shut, Fetch.SELF, None, Test.KEYS, ())
    finish = partial(deliver, traced.structure, True) if resident else _finish(traced.structure)
    dispatcher.add(len(args), tuple(kwargs), path.guards, path.inputs, executable, finish)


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


def _finish(structure: Structure) -> Finish:
    if structure.kind == "leaf":
        return "single"
    is_tuple = structure.kind == "sequence" and structure.detail is tuple
    flat = all(child.kind == "leaf" for child in structure.children)
    return "tuple" if is_tuple and flat else structure.build
