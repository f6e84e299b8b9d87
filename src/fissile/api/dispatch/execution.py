"""Runs a trace for one call, and again from the start whenever its program shows that it must."""

import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fissile.api.dispatch.specialisations import Specialisation, Specialisations, warn
from fissile.api.running import converter, deliver
from fissile.api.writes import Overlapping, call_writing
from fissile.distribute import overflow
from fissile.ir.errors import Unsupported, at_line
from fissile.language.host.calls import HAS_EFFECTS
from fissile.language.host.failures import FOREIGN, Late, failed_check
from fissile.language.host.session import Restart, Session
from fissile.language.interop.data import host_view
from fissile.language.trace.handlers import UNREACHABLE
from fissile.language.tracing import Trace

#: A host call gets a warning if it has taken this many seconds, and over half of a call's time.
_SECONDS_TO_WARN = 0.25


class Executor:
    def __init__(
        self,
        specialisations: Specialisations,
        fast_math: bool,
        resident: bool,
        forget: Callable[[], None],
    ) -> None:
        """`forget` is called when a trace has been replaced."""
        self._specialisations, self._fast_math, self._forget = specialisations, fast_math, forget
        self.resident, self.convert = resident, converter(resident)
        self._has_warned = False

    def run(self, found: Specialisation, values: Sequence[Any]) -> Any:
        """`values` are what the guards have found."""
        try:
            return self._run(found, values)
        except Overlapping:
            # An overlap of this call's own inputs is found before anything runs.
            if not found.has_overlap(values):
                raise
            if (other := self._specialisations.overlapping(found, values)) is None:
                raise
        return self._run(*other)

    def _run(self, found: Specialisation, values: Sequence[Any]) -> Any:
        effects = found.traced.effects
        if effects.has_session or effects.needs_originals:
            with Session(self.convert) as session:
                return self._in_session(session, found, values)
        try:
            results = self._call(found, found.traced.inputs(values), values)
        except Exception as error:
            return self.recover(error, found, values)
        return self._finish(found.traced, results, values, ())

    def recover(self, error: Exception, found: Specialisation, values: Sequence[Any]) -> Any:
        """Goes on with a call whose program, which needs no session, has raised `error`."""
        if (late := _late(error, found.traced)) is None:
            raise error
        with Session(self.convert) as session:
            return self._in_session(session, found, values, (error, late))

    def _call(self, found: Specialisation, inputs: list[Any], values: Sequence[Any] | None) -> Any:
        """Without `values`, the written inputs are copies that nobody will see."""
        program, context = found.traced.program, found.family.context
        call = partial(
            overflow.call, context, program, self._fast_math, found.loaded, queued=self.resident
        )
        if not program.written or values is None:
            return call(inputs)
        originals = [*found.traced.originals(values), *inputs[len(found.traced.sources) :]]
        return call_writing(call, program.written, inputs, originals)

    def _finish(self, traced: Trace, results: Any, values: Sequence[Any], table: Any) -> Any:
        if traced.structure is not None:
            return deliver(traced.structure, self.resident, results)
        assert traced.finish is not None
        return traced.finish(results, values, table, None, self.convert)

    def _in_session(
        self,
        session: Session,
        found: Specialisation,
        values: Sequence[Any],
        failure: tuple[BaseException, Late | None] | None = None,
    ) -> Any:
        args, start = found.arguments(values), time.perf_counter()
        #: What holds only for this call, which is sure to fail: it runs to write its state back.
        doomed: dict[Hashable, Any] = {}
        first_error, is_scratch = None, False
        while True:
            if failure is None:
                try:
                    results = self._attempt(session, found, values, is_scratch)
                except BaseException as error:
                    failure = error, _late(error, found.traced)
                else:
                    if first_error is not None:
                        raise first_error
                    self._warn_of_host_calls(session, found.traced, time.perf_counter() - start)
                    return self._finish(found.traced, results, values, session.table)
            (cause, late), failure = failure, None
            learnt: dict[Hashable, Any] = {}
            if isinstance(cause, Restart):
                learnt = {cause.key: cause.value}
            elif _is_refusal(cause, late) and not session.has_effects:
                session.exchange(is_undoing=True)
                raise cause
            elif late is None or (late in doomed and not late.is_handled):
                raise cause
            elif late.is_handled and late in found.traced.effects.careful:
                raise Unsupported(UNREACHABLE) from cause
            elif late.is_handled:
                learnt = {late: True}
            else:
                doomed |= {late: True, HAS_EFFECTS: True}
                first_error = first_error or cause
                is_scratch |= not found.traced.effects.needs_originals
            # What host calls have done to a container stays done, so it must stay on the host.
            learnt |= dict.fromkeys(found.traced.effects.settled, True)
            session.exchange(is_undoing=True)
            try:
                if doomed:
                    doomed |= learnt
                    found, values = self._specialisations.traced(found.family, args, doomed)
                else:
                    found, values = self._specialisations.revised(found, args, learnt)
                    self._forget()
            except BaseException:
                if session.has_effects:
                    session.exchange(is_undoing=False)
                raise
            session.forget()

    def _attempt(
        self, session: Session, found: Specialisation, values: Sequence[Any], is_scratch: bool
    ) -> Any:
        traced = found.traced
        effects, written = traced.effects, traced.program.written
        session.values, session.table = list(values), list(effects.table)
        inputs, originals = traced.inputs(values), traced.originals(values)
        for position in dict.fromkeys((*written, *effects.exposed)):
            if (view := host_view(originals[position])) is None:
                continue
            if effects.needs_originals and view.flags.writeable:
                session.log(view)
            if is_scratch or position in effects.exposed:
                inputs[position] = np.array(inputs[position])[()]
        inputs += [session.token] * effects.has_session
        return self._call(found, inputs, None if is_scratch else values)

    def _warn_of_host_calls(self, session: Session, traced: Trace, seconds: float) -> None:
        for (name, line), spent in session.seconds.items():
            if spent > max(seconds / 2, _SECONDS_TO_WARN) and not self._has_warned:
                self._has_warned = True
                message = f"{name} runs on the host, and has taken {spent / seconds:.0%} of a call"
                warn(at_line(f"{message}: call it less often, or outside the function", line))


def _is_refusal(error: BaseException, late: Late | None) -> bool:
    """A failed speculation has the class of one, but only asks for another trace."""
    return isinstance(error, Unsupported) and not (late and late.is_handled)


def _late(error: BaseException, traced: Trace) -> Late | None:
    """The check that has raised `error`, if Python would have done more before it gave up."""
    late = failed_check(error)
    is_foreign = traced.effects.has_late_foreign and isinstance(error, Exception)
    return FOREIGN if late is None and is_foreign and not isinstance(error, MemoryError) else late
