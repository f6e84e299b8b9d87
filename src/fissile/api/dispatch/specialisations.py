"""The traces of one jitted function: which serves a call, and why there are so many."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from fissile.api.arguments import Arguments
from fissile.api.writes import has_overlap
from fissile.diagnostics import progress, timeline
from fissile.ir.array import BACKENDS
from fissile.ir.guards import Fetch, Guard, failing, matched
from fissile.language.objects.world import VARIES
from fissile.language.trace.checks import fast_math
from fissile.language.trace.scope import user_frame
from fissile.language.trace.state import current
from fissile.language.tracing import Call, Trace, trace
from fissile.runtime import counters
from fissile.runtime.bounded_cache import BoundedCache
from fissile.runtime.contexts import Context

#: Static arguments that never repeat, such as fresh lambdas, fill the table.
_MOST_KINDS_OF_CALL = 256
#: For each kind of call: traces that differ in what the function reads of objects.
_MOST_VERSIONS = 32
#: A number from outside becomes a run-time value when it has changed this often.
_CHANGES_TO_VARY = 2
#: The user is told when one thing has caused this many traces.
_CHANGES_TO_WARN = 8

_ADVICE = {
    "static": "pass the same object each time, or a number or an array that is not static",
    "nest": "keep its keys, its length and its functions the same, or pass one array",
    "outside": (
        "the function needs its value while it is traced; keep it the same, "
        "or pass a number or an array as an argument"
    ),
}


class Specialisation(NamedTuple):
    traced: Trace
    #: From `Context.load`.
    loaded: Any
    family: "Family"

    def arguments(self, values: Sequence[Any]) -> list[Any]:
        """Those of the call for which the guards have found `values`."""
        return [values[x.number] for x in self.traced.guards if x.fetch == Fetch.ARGUMENT]

    def has_overlap(self, values: Sequence[Any]) -> bool:
        """Whether an input that it writes overlaps another, in that call."""
        return has_overlap(self.traced.program.written, self.traced.originals(values))


class Family:
    """The traces for one kind of call."""

    def __init__(self, context: Context, call: Call, may_share: bool) -> None:
        self.context, self.call, self.may_share = context, call, may_share
        #: The newest is first.
        self.versions: list[Specialisation] = []
        #: What running them has shown: see `speculation`.
        self.assumptions: dict[Hashable, Any] = {}

    def fitting(self, args: Sequence[Any]) -> tuple[Specialisation, list[Any]] | None:
        """A trace that serves `args`, and what its guards find."""
        for version in self.versions:
            if (values := matched(version.traced.guards, args)) is not None:
                return version, values
        return None


class Specialisations:
    def __init__(self, function: Callable[..., Any], fast_math: bool) -> None:
        self._function, self._fast_math = function, fast_math
        self._table: BoundedCache[Family] = BoundedCache(_MOST_KINDS_OF_CALL)
        #: Of the last call that was traced: what each static argument or tuple was, by its name.
        self._last: dict[tuple[str, str], Hashable] = {}
        #: How many traces each (cause, name) has led to.
        self._changes: Counter[tuple[str, str]] = Counter()
        self._varying: dict[Hashable, bool] = {}
        self._has_warned = False

    def find(
        self, context: Context, arguments: Arguments, may_share: bool
    ) -> tuple[Specialisation, list[Any]]:
        key = context, may_share, arguments.call, arguments.kinds
        family = self._table.find(key, lambda: Family(context, arguments.call, may_share))
        if (found := family.fitting(arguments.given)) is None:
            with self._table.lock:
                found = family.fitting(arguments.given) or self._add(family, arguments)
        return found

    def _add(self, family: Family, arguments: Arguments) -> tuple[Specialisation, list[Any]]:
        given, versions = arguments.given, family.versions
        causes = self._outside(versions[0].traced, given) if versions else self._passed(arguments)
        made, values = self.traced(family, given)
        versions[:] = [made, *versions[: _MOST_VERSIONS - 1]]
        for cause in causes:
            self._changes[cause] += 1
            if self._changes[cause] >= _CHANGES_TO_WARN and not self._has_warned:
                self._warn(*cause)
        return made, values

    def traced(
        self, family: Family, args: Sequence[Any], more: Mapping[Hashable, Any] | None = None
    ) -> tuple[Specialisation, list[Any]]:
        """A new trace, which also assumes `more`. No later call finds it."""
        counters.count("traces")
        assumptions = {**self._varying, **family.assumptions, **(more or {})}
        activity = timeline.of_function("trace", self._function)
        span = timeline.timed(timeline.here(), activity)
        name = family.context.device.name.partition(":")[0]
        target = current.given(backend=name if name in BACKENDS else None)
        with span, target, progress.watched(activity.name), fast_math(self._fast_math):
            made, values = trace(self._function, family.call, args, assumptions, family.may_share)
        loaded = family.context.load(made.program, self._fast_math)
        return Specialisation(made, loaded, family), values

    def revised(
        self, old: Specialisation, args: Sequence[Any], learnt: Mapping[Hashable, Any]
    ) -> tuple[Specialisation, list[Any]]:
        """The trace that takes the place of `old`, whose program has shown `learnt`."""
        family = old.family
        with self._table.lock:
            made, values = self.traced(family, args, learnt)
            family.assumptions.update(learnt)
            family.versions[:] = [made, *[each for each in family.versions if each is not old]]
        return made, values

    def overlapping(
        self, apart: Specialisation, values: Sequence[Any]
    ) -> tuple[Specialisation, list[Any]] | None:
        """A trace that follows the overlap in a call that fits `apart`, if one can."""
        family, args = apart.family, apart.arguments(values)
        with self._table.lock:
            if (found := family.fitting(args)) is None or found[0].has_overlap(found[1]):
                found = self.traced(family, args)
                if found[0].has_overlap(found[1]):
                    return None
                family.versions[:] = [found[0], *family.versions[: _MOST_VERSIONS - 1]]
        return found

    def _outside(self, last: Trace, args: Sequence[Any]) -> set[tuple[str, str]]:
        """What has changed in the objects that it reads. What keeps changing becomes an input."""
        changed = {(_cause(guard), guard.name) for guard in failing(last.guards, args, [])}
        for cause in changed:
            if self._changes[cause] + 1 >= _CHANGES_TO_VARY:
                self._varying[VARIES, cause[1]] = True
        return changed

    def _passed(self, arguments: Arguments) -> set[tuple[str, str]]:
        """The arguments that differ from last time. Types and ranks are too few to count."""
        now = {
            ("nest", name) if kind[0] == "tuple" else ("static", name): kind[1]
            for name, kind in zip(arguments.call.names, arguments.kinds, strict=True)
            if kind[0] in ("tuple", "static")
        }
        last, self._last = self._last, now
        return {cause for cause, value in now.items() if last.get(cause, value) != value}

    def _warn(self, cause: str, name: str) -> None:
        self._has_warned = True
        what = f"`{name}`, which it reads," if cause == "outside" else f"its argument `{name}`"
        own = getattr(self._function, "__name__", type(self._function).__name__)
        warn(f"{own} keeps being compiled again, because {what} keeps changing: {_ADVICE[cause]}")


def _cause(guard: Guard) -> str:
    while type(guard.holder) is Guard:
        guard = guard.holder
    return "nest" if guard.fetch == Fetch.ARGUMENT else "outside"


def warn(message: str) -> None:
    """At the user's line."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame is not user_frame():
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
