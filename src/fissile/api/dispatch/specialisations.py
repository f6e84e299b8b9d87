"""The traces of one jitted function: which serves a call, and why there are so many."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from fissile.api.arguments import Arguments, Parameters, Static
from fissile.diagnostics import timeline
from fissile.ir.guards import failing
from fissile.language.conversion.kinds import number_type
from fissile.language.numbers.checks import fast_math
from fissile.language.trace.scope import user_frame
from fissile.language.trace.tracing import Leaf, Trace, trace
from fissile.runtime import counters
from fissile.runtime.bounded_cache import BoundedCache
from fissile.runtime.contexts import Context

#: Static arguments that never repeat, such as fresh lambdas, fill the table.
_MOST_KINDS_OF_CALL = 256
#: For each kind of call: traces that differ in what the function reads from outside.
_MOST_VERSIONS = 8
#: A number from outside becomes a run-time value when it has changed this often.
_CHANGES_TO_VARY = 2
#: The user is told when one thing has caused this many traces.
_CHANGES_TO_WARN = 8

_ADVICE = {
    "static": "pass the same object each time, or a number or an array that is not static",
    "nest": "keep its keys and its length the same, or pass one array",
    "outside": (
        "the function needs its value while it is traced; keep it the same, "
        "or pass a number or an array as an argument"
    ),
}


class Specialisation(NamedTuple):
    traced: Trace
    #: From `Context.load`.
    loaded: Any


class Specialisations:
    def __init__(self, function: Callable[..., Any], parameters: Parameters, fast_math: bool):
        self._function, self._parameters, self._fast_math = function, parameters, fast_math
        #: The newest version is first.
        self._table: BoundedCache[list[Specialisation]] = BoundedCache(_MOST_KINDS_OF_CALL)
        #: Of the last call that was traced: each argument, by its name.
        self._last: dict[str, Hashable] = {}
        #: How many traces each (cause, name) has led to.
        self._changes: Counter[tuple[str, str]] = Counter()
        self._varying: set[str] = set()
        self._has_warned = False

    def find(self, context: Context, arguments: Arguments) -> Specialisation:
        versions = self._table.find((context, arguments.structure, arguments.kinds), list)
        if (found := _fitting(versions, arguments)) is None:
            with self._table.lock:
                found = _fitting(versions, arguments) or self._add(versions, context, arguments)
        return found

    def _add(
        self, versions: list[Specialisation], context: Context, arguments: Arguments
    ) -> Specialisation:
        causes = self._outside(versions[0].traced) if versions else self._passed(arguments)
        counters.count("traces")
        function, names = self._function, self._parameters.leaf_names(arguments.structure)
        leaves = [kind for kind in arguments.kinds if isinstance(kind, Leaf)]
        given = [(n, k.value) for n, k in zip(names, arguments.kinds) if isinstance(k, Static)]
        given.append((self._name, function))
        span = timeline.timed(timeline.here(), timeline.of_function("trace", function))
        with span, fast_math(self._fast_math):
            call = lambda *now: arguments.call(function, now)
            traced = trace(call, leaves, given, self._varying, arguments.examples)
        made = Specialisation(traced, context.load(traced.program, self._fast_math))
        versions[:] = [made, *versions[: _MOST_VERSIONS - 1]]
        for cause in causes:
            self._changes[cause] += 1
            if self._changes[cause] >= _CHANGES_TO_WARN and not self._has_warned:
                self._warn(*cause)
        return made

    @property
    def _name(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)

    def _outside(self, last: Trace) -> set[tuple[str, str]]:
        """What has changed outside the function. Numbers that keep changing become inputs."""
        changed = {guard.name: value for guard, value in failing(last.guards)}
        for name, value in changed.items():
            is_frequent = self._changes["outside", name] + 1 >= _CHANGES_TO_VARY
            if is_frequent and number_type(value) is not None:
                self._varying.add(name)
        return {("outside", name) for name in changed}

    def _passed(self, arguments: Arguments) -> set[tuple[str, str]]:
        """The arguments that differ from last time. Types and ranks are too few to count."""
        nests = self._parameters.nests(arguments.structure)
        named = zip(self._parameters.leaf_names(arguments.structure), arguments.kinds)
        statics = {name: kind for name, kind in named if isinstance(kind, Static)}
        now: dict[Any, Hashable] = {("nest", name): nest for name, nest in nests.items()}
        now.update({("static", name): kind for name, kind in statics.items()})
        last, self._last = self._last, now
        return {cause for cause, value in now.items() if last.get(cause, value) != value}

    def _warn(self, cause: str, name: str) -> None:
        self._has_warned = True
        what = f"`{name}`, which it reads," if cause == "outside" else f"its argument `{name}`"
        frame, level = sys._getframe(), 1
        while frame.f_back is not None and frame is not user_frame():
            frame, level = frame.f_back, level + 1
        message = f"{self._name} keeps being compiled again, because {what} keeps changing"
        warnings.warn(f"{message}: {_ADVICE[cause]}", RuntimeWarning, stacklevel=level)


def _fitting(versions: list[Specialisation], arguments: Arguments) -> Specialisation | None:
    for version in versions:
        if next(failing(version.traced.guards), None) is None and all(
            fact.holds(arguments.examples) for fact in version.traced.asked
        ):
            return version
    return None
