"""Teaches the native dispatcher a call that has just gone the general way."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from fissile.api.arguments import Arguments
from fissile.api.dispatch import ordering
from fissile.api.dispatch.execution import Executor
from fissile.api.dispatch.specialisations import Specialisation
from fissile.api.running import deliver
from fissile.backends.cpu.dispatch import Direct, Dispatcher, Finish, form_of
from fissile.ir.contents import Contents
from fissile.ir.guards import ABSENT, Fetch, Guard, Test, own_attribute
from fissile.language.interop.data import Array, borrow, is_large
from fissile.language.interop.inputs import GuardedSource, Source
from fissile.language.pytrees import Structure
from fissile.language.trace.scope import tracing_threads
from fissile.language.tracing import Trace


class _NotNative(Exception):
    """An input is of a kind that only Python can hand to the program."""


def add_path(
    dispatcher: Dispatcher,
    executor: Executor,
    arguments: Arguments,
    found: Specialisation,
    values: Sequence[Any],
    is_default: bool,
) -> None:
    """`values` are what the guards have found. `is_default` if it runs on the default device."""
    (traced, loaded, family), resident = found, executor.resident
    context = family.context
    if brief := getattr(loaded, "brief", None):
        loaded = brief.loaded
    choice = loaded if hasattr(loaded, "chosen") else None
    if choice is not None:  # the path is that of the device chosen, for calls that choose it too
        given = [*traced.inputs(values), *[np.int64(0)] * traced.effects.has_session]
        context, loaded = choice.chosen(given, resident)

    def settled(path: _Path) -> list[Guard]:
        if hasattr(found.loaded, "brief"):  # a change of it must be learnt
            path.take_attribute(found.loaded, "brief", brief)
        path.take_setting(is_default, context._gate.shut)
        if choice is not None:
            path.take_choice(given, partial(choice.test, given, resident), context)
        return path.guards

    effects, spelling = traced.effects, (arguments.positional, arguments.keywords)
    is_plain = traced.structure is not None and not effects.has_late
    # Native code cannot stream a call that does not fit.
    is_native = context.memory_limit is None and not (
        effects.has_session or effects.needs_originals
    )
    is_native &= is_plain if context.has_own_memory else hasattr(loaded, "native")
    path = _Path(traced, values, arguments.positions, context.has_own_memory)
    try:
        inputs = list(map(path.take_input, traced.sources)) if is_native else None
    except _NotNative:
        inputs = None
    if inputs is None or context.has_own_memory or brief:  # the last two may pass a call on
        general = settled(_Path(traced, values, arguments.positions, False))
        run = lambda *now: executor.run(found, now)
        dispatcher.delegate(*spelling, general, [], traced.program, run, checks_overlap=False)
    if inputs is None:
        return
    guards = settled(path)
    if brief:
        path.take_sizes(inputs, brief.fits)
        path.take_setting(False, brief.context._gate.shut)
    if not is_plain:
        dispatcher.delegate(
            *spelling, guards, inputs, traced.program, _with_state(executor, found, loaded, inputs)
        )
        return
    # The host's results need wrapping if they are resident, and a device's arrays unless they are.
    gives_arrays = any(result.rank for result in traced.program.results)
    is_ready = (resident or not gives_arrays) if context.has_own_memory else not resident
    finish = _finish(traced.nest) if is_ready else partial(deliver, traced.nest, resident)
    if context.has_own_memory:
        if not (native := context.direct(loaded, Array if resident else None, form_of(finish))):
            return
        loaded = Direct(traced.program, native)
    dispatcher.add(*spelling, guards, inputs, loaded, finish)


def _as_native(guard: Guard, positions: Sequence[int]) -> Guard:
    if guard.fetch == Fetch.OWN:
        return replace(guard, fetch=Fetch.CALL, key=partial(own_attribute, guard.key))
    return replace(guard, key=positions[guard.key]) if guard.fetch == Fetch.ARGUMENT else guard


class _Path:
    """The guards of a trace, in their places, and then those that only a fast path needs."""

    def __init__(
        self, traced: Trace, values: Sequence[Any], positions: Sequence[int], has_own_memory: bool
    ) -> None:
        """A device that `has_own_memory` takes `Contents` and scalars."""
        self._traced, self._values, self._has_own_memory = traced, values, has_own_memory
        self.guards = [_as_native(guard, positions) for guard in traced.guards]
        #: Whether Python asks about the arguments, and so relies on the ranks being tested first.
        self._has_questions = any(
            guard.test == Test.ALL and guard not in traced.by_class for guard in traced.guards
        )

    def _add(self, *fields: Any) -> Guard:
        self.guards.append(Guard(len(self.guards), *fields))
        return self.guards[-1]

    def _retest(self, guard: Guard, test: Test, expected: Any) -> None:
        own = self.guards[guard.number]
        self.guards[guard.number] = replace(own, test=test, expected=expected, otherwise=None)

    def take_input(self, source: Source) -> Guard:
        """The guard whose value the program takes. The native entry tests its type and its rank."""
        if isinstance(source, GuardedSource):
            guard, value = source.guard, self._values[source.guard.number]
            if is_large(value):
                raise _NotNative
            if guard.test == Test.ARRAY and self._has_questions:
                self._add(guard, Fetch.SELF, None, Test.TYPE, type(value))
            else:
                self._retest(guard, Test.TYPE, type(value))
            for fact in self._traced.by_class:
                self._retest(fact, Test.IS, None)
        else:
            value = source.data if type(source.data) is Array else source.view
            guard = self._add(value, Fetch.SELF, None, Test.TYPE, type(value))
        if self._has_own_memory and getattr(value, "ndim", 0) > 0:
            if type(value) is not Array:
                raise _NotNative
            return self._add(guard, Fetch.ATTRIBUTE, "_contents", Test.TYPE, Contents)
        if type(value) is Array:
            contents = self._add(
                guard, Fetch.ATTRIBUTE, "_contents", Test.TYPE, type(value._contents)
            )
            return self._add(contents, Fetch.ATTRIBUTE, "host", Test.TYPE, np.ndarray)
        is_scalar = type(value) in (bool, int, float, complex) or isinstance(value, np.generic)
        if not (is_scalar or (type(value) is np.ndarray and borrow(value) is value)):
            raise _NotNative
        return guard

    def take_choice(
        self, given: Sequence[Any], test: Callable[[list[int]], Any], chosen: object
    ) -> None:
        """Guards where the inputs are, and that their sizes pass the `test` of their numbers."""
        sized = []
        for source, value in zip(self._traced.sources, given):
            holder, original = value, value
            if isinstance(source, GuardedSource):
                holder, original = source.guard, self._values[source.guard.number]
            sized.append(self._add(holder, Fetch.SELF, None, Test.TYPE, type(original)))
            if type(original) is Array:
                sized[-1] = self._add(sized[-1], Fetch.ATTRIBUTE, "_contents", Test.TYPE, Contents)
            elif getattr(value, "ndim", 0) and not hasattr(original, "shape"):
                return
            if type(original) is Array and original.ndim == 0:
                sized[-1] = self._add(sized[-1], Fetch.ATTRIBUTE, "host", Test.TYPE, np.ndarray)
            elif type(value) is Contents:
                self._add(sized[-1], Fetch.ATTRIBUTE, "home", Test.IS, value.home)
        self._add(None, Fetch.SELF, None, Test.ALL, chosen, test([each.number for each in sized]))

    def take_attribute(self, holder: object, name: str, value: object) -> None:
        self._add(holder, Fetch.ATTRIBUTE, name, Test.IS, value)

    def take_sizes(self, inputs: Sequence[Guard], fits: Callable[[list[Any]], bool]) -> None:
        numbers = [guard.number for guard in inputs]
        self._add(None, Fetch.SELF, None, Test.ALL, None, lambda *v: fits([v[n] for n in numbers]))

    def take_setting(self, is_default: bool, shut: dict[Any, Any]) -> None:
        # Under a trace the function must be inlined.
        self._add(tracing_threads, Fetch.SELF, None, Test.KEYS, ())
        if self._traced.program.written or self._traced.effects.changed:
            self._add(ordering.pending, Fetch.SELF, None, Test.KEYS, ())
        if is_default:
            self._take_variable("FISSILE_DEVICE")
        else:
            self._add(shut, Fetch.SELF, None, Test.KEYS, ())

    def _take_variable(self, name: str) -> None:
        """`os.environ.get` costs more than a whole call. So the guard reads the dictionary behind
        it, if one can be found that has just its contents."""
        encoded = os.fsencode if os.supports_bytes_environ else str
        contents = {encoded(key): encoded(value) for key, value in os.environ.items()}
        for each in getattr(os.environ, "__dict__", {}).values():
            if type(each) is dict and each == contents:
                self._add(each, Fetch.KEY, encoded(name), Test.IS, each.get(encoded(name), ABSENT))
                return
        now = os.environ.get(name)
        self._add(None, Fetch.SELF, None, Test.ALL, now, lambda *_: os.environ.get(name) == now)


def _with_state(
    executor: Executor, found: Specialisation, loaded: Any, inputs: list[Guard]
) -> Callable[..., Any]:
    """Runs a program that changes objects, or whose errors need more than to be raised."""
    structure, finish, convert = found.traced.structure, found.traced.finish, executor.convert
    if structure is not None:
        finish = lambda results, *_: deliver(structure, executor.resident, results)
    assert finish is not None
    program, control = loaded._run, loaded.control.native
    numbers = [guard.number for guard in inputs]
    pick = itemgetter(*numbers) if len(numbers) > 1 else lambda values: [values[x] for x in numbers]

    def run(*values: Any) -> Any:
        try:
            results = program(control, *pick(values))
        except Exception as error:
            failure = error
        else:
            if type(results) is int:  # it takes another variant, or other types
                return NotImplemented
            return finish(results, values, (), None, convert)
        return executor.recover(failure, found, values)

    return run


def _finish(structure: Structure) -> Finish:
    if structure.kind == "leaf":
        return "single"
    is_tuple = structure.kind == "sequence" and structure.detail is tuple
    flat = all(child.kind == "leaf" for child in structure.children)
    return "tuple" if is_tuple and flat else structure.build
