"""`while` and `for`: as Python runs them, or else as run-time loops.

A run-time `while` is rotated, so that its test is evaluated exactly as often as in Python:

    while test(): body()    ->  going = test(); while going: body(); going = test()
"""

import functools
import itertools
from collections.abc import Callable, Collection, Hashable
from types import GeneratorType
from typing import Any

from fissile.ir.array import For, Lambda
from fissile.ir.array.node import Nodes
from fissile.ir.errors import Unsupported
from fissile.language.control import identities, unrolling
from fissile.language.control.branching import (
    Block,
    if_,
    negation,
    not_recursing,
    region,
    rethrown,
    run,
    sequel,
    test,
)
from fissile.language.control.exit_flags import (
    ONWARD,
    RESULT,
    Assignments,
    Exit,
    Outcome,
    Part,
    Variables,
)
from fissile.language.control.sequences import Indexed, indexed, is_lazy
from fissile.language.control.snapshot import Snapshot, overrun, require_fresh
from fissile.language.control.unrolling import Unrolling
from fissile.language.conversion import handling, protocols
from fissile.language.conversion.generators import iterators
from fissile.language.interop.proxies import Proxy
from fissile.language.joins import families
from fissile.language.joins.type_join import Capture, Key, capture
from fissile.language.memory.slots import Slot
from fissile.language.mutation import buffers
from fissile.language.objects import opaque
from fissile.language.operands import node_of
from fissile.language.optional import is_none
from fissile.language.staging.loops import Loop
from fissile.language.trace import scope, speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.speculation import assumed
from fissile.language.trace.state import current
from fissile.language.values import Exp, Traced

_STOPS_GENERATOR = (
    "a run-time condition cannot stop a generator that yields in `try`, `with` or `match`: "
    "move that statement out of the generator"
)
_COUNT = "the number of steps"
#: A `continue` never leaves the loop's body, so its flag can say that a `while`'s test has failed.
#: The same variables are live there.
_FINISHED = Exit.CONTINUED


class _RunTimeLoop:
    """Repeats `step(k)` for as long as it goes onward, and at most `length` times if given."""

    def __init__(
        self,
        step: Callable[[Any], Outcome],
        length: Any,
        start: Outcome,
        variables: Variables,
        has_else: bool,
        is_trial: bool = False,
        kind: type[For] = For,
    ) -> None:
        self._step, self._length, self._start, self._variables = step, length, start, variables
        self._has_else, self._is_trial, self._kind = has_else, is_trial, kind
        self.snapshot = Snapshot(step, variables.holder)
        self._assignments = Assignments(self.snapshot.has_seen, strict=is_trial)
        self._loop = Loop(self._first, self._assignments.on_mismatch)
        self._ways = set(start.ways)
        #: Whether its first step may be traced on its own.
        self.may_peel = not is_trial
        #: Whether it gives way to unrolling, which keeps Python's integers, if they may outgrow.
        self.keeps_integers = is_trial
        #: Whether it has a first step for sure, which Python could take on constants instead.
        self.takes_first_step = False
        #: The assumption that its first step adds keys, until the trace has made it.
        self._growth: Hashable | None = None
        self._foldable = _foldable()
        #: Those that the body assigns, and those of them that are state.
        self._assigned: dict[Slot, None] = {}
        self._carried: dict[Slot, None] = {}

    @property
    def _is_counted(self) -> bool:
        return self._length is not None and self._ways == {Exit.ONWARD}

    @property
    def _may_grow(self) -> bool:
        """Whether a first step on its own may add the keys. Otherwise the dict goes to the host."""
        return self._growth is not None and self._foldable == _foldable()

    @property
    def _flags(self) -> list[Exit]:
        wanted = [Exit.ONWARD, Exit.RETURNED, Exit.RAISED, *[Exit.BROKEN] * self._has_else]
        return [] if self._is_counted else [way for way in wanted if way in self._ways]

    def _first(self, key: Key) -> Capture | None:
        if not isinstance(key, Part):
            return (
                capture(0)
                if key == _COUNT
                else self._start.captured(Exit, self._assignments).get(key)
            )
        if key.slot in self._variables.dead(self._start.ways):
            return None
        return self._assignments.captured(key.slot, key.slot.get()).get(key)

    def _body(self, indices: Nodes, state: dict[Key, Any]) -> dict[Key, Capture]:
        with self.snapshot:
            known = [slot for slot in self._carried if Part(slot, True) in state]
            self._assignments.store(known, state)
            count = Exp(indices[0], weak=True) if indices else state.get(_COUNT, 0)
            with identities.stepping(self.snapshot.has_seen) as step:
                outcome = region(functools.partial(self._step, count), self._variables)
                self._ways.update(outcome.ways)
                new = outcome.captured(self._flags, self._assignments)
                if self._length is not None and not self._is_counted:
                    new[_COUNT] = capture(count + 1)
                dead = self._variables.dead(outcome.ways)
                if self._may_grow and self.snapshot.has_new_keys():
                    if self._is_trial:
                        raise Unsupported("its first step adds keys")
                    speculation.revise(self._growth)
                new |= self._collected(self.snapshot.changes(), dead)
            if step.is_timed:
                new |= self._collected([step.tick()], dead)
            return new

    def _collected(self, changed: Collection[Slot], dead: set[Slot]) -> dict[Key, Capture]:
        self._assigned |= dict.fromkeys(changed)
        self._carried |= {slot: None for slot in changed if slot not in dead}
        found: dict[Key, Capture] = {}
        for slot in self._carried:
            if slot not in dead:
                found |= self._assignments.captured(slot, slot.get())
                if Part(slot) not in found:  # the step has deleted it
                    self._loop.dropped[Part(slot)] = None
        return found

    def _settle(self) -> Lambda:
        # With its first value for a constant, the body could fail where the program would not.
        dead = self._variables.dead([Exit.ONWARD])
        slots, rebound = self._variables.slots, self._loop.rebound
        for position, slot in enumerate(slots):
            value = slot.get()
            is_number = isinstance(value, int | float | complex) or hasattr(type(value), "item")
            is_scalar = is_number and not getattr(value, "ndim", 0)
            is_rebound = position in rebound and isinstance(value, Traced)
            if slot not in dead and (is_scalar or is_rebound):
                self._carried[slot] = None
                self._loop.keep(Part(slot, True))
                self._loop.vary(Part(slot))
        if self._length is None and len(self._start.ways) > 1:
            self._loop.vary(Exit.ONWARD)  # to find that out would double the attempts at each level
        while True:
            is_counted = self._is_counted
            if self._length is not None and not is_counted:
                self._loop.vary(_COUNT)
            stale = self._stale()
            functions = self._assignments.functions.count
            body = self._loop.attempt((node_of(self._length),) if is_counted else (), self._body)
            # The next step may read what this one has left stale, or meet the objects it has met.
            has_learnt = stale != self._stale() or self._assignments.objects.has_grown
            has_learnt |= functions != self._assignments.functions.count
            if body is not None and is_counted == self._is_counted and not has_learnt:
                rebound.update(at for at, slot in enumerate(slots) if slot in self._assigned)
                return body

    def _stale(self) -> set[int]:
        stale = current.copies.stale
        return {key for key in stale if self.snapshot.has_seen(stale[key][0])}

    def _goes_on(self, state: dict[Key, Any]) -> Any:
        going = state.get(Exit.ONWARD, self._start.ways[Exit.ONWARD])
        return going if self._length is None else going & (state[_COUNT] < self._length)

    def run(self, is_short: bool = False) -> Outcome:
        with identities.timing():
            return self._run(is_short)

    def _run(self, is_short: bool) -> Outcome:
        if self.may_peel and current.world is not None and not scope.in_scalar_function():
            growth = "a loop's first step adds keys", speculation.here()
            if self._is_trial or not assumed(growth):
                self._growth = growth
            elif (has_steps := self._has_steps()) is not None:
                return self._first_and_rest()() if has_steps else self._start
        learning = _learning()
        with not_recursing():
            body = self._settle()
        # A host call's unseen result hides what follows it. If a later trace peeled for that, and
        # folded the calls of the first step, the next step would get their recorded results.
        if self.may_peel and learning == _learning() and self._loop.has_first_step_type(body):
            return self._peeled()
        if is_short:
            self._require_exact(body)
        is_exact = isinstance(self._length, int) and self._length <= unrolling.MOST_EXACT_STEPS
        is_exact = self.keeps_integers and (is_exact or self._length is None)
        if is_exact and unrolling.may_outgrow(body):
            raise Unsupported("its integers may outgrow int64")
        loop = self._loop
        if self.takes_first_step and loop.starts_with_large_integer:
            raise Unsupported("the integers of its first step may outgrow int64")
        if self.takes_first_step and current.host.calls:  # a later trace may not take it
            raise Unsupported("its first step on constants would make other host calls")
        if self._is_counted:
            state = loop.count(body, self._kind)
        else:
            state = loop.repeat(self._goes_on, body, self.takes_first_step)
        returned = self._assignments.store(self._assigned | self._carried, state)
        ways: dict[Exit, Any] = {way: state.get(way, False) for way in self._flags}
        ways.pop(Exit.ONWARD, None)
        # Only an endless loop has no way out.
        others = self._ways - {Exit.ONWARD, *ways}
        if self._length is not None or others or not ways:
            finished: Any = True
            for taken in ways.values():
                finished = finished & negation(taken)
            ways[Exit.ONWARD] = finished
        return Outcome.of(ways, returned if RESULT in state else self._start.value)

    def _has_steps(self) -> bool | None:
        """What the trace may assume, as no branch could join the keys. None if it may not."""
        starts = node_of(
            self._start.ways[Exit.ONWARD] if self._length is None else self._length > 0
        )
        found: bool | None = current.failures.speculate(starts, "this loop has a step")
        return found

    def _peeled(self) -> Outcome:
        """The first step, and then a loop that need not ask which type its state has."""
        if self._is_trial:
            raise Unsupported("its first step changes a type")
        if self._length is None:
            return sequel(self._start, self._first_and_rest(), self._variables)
        return if_(test(self._length > 0), self._first_and_rest(), None, self._variables)

    def _first_and_rest(self) -> Callable[[], Outcome]:
        # A snapshot finds what the body can reach through closures, but not through `self`.
        length, body = self._length, self._step
        step = lambda k: body(k + 1)

        def steps() -> Outcome:
            first, left = body(0), None if length is None else length - 1
            if Exit.ONWARD not in first.ways:
                return first
            rest = _RunTimeLoop(step, left, first, self._variables, True, kind=self._kind)
            rest.may_peel = False
            return rest.run()

        return steps

    def _require_exact(self, body: Lambda) -> None:
        """Refuses a short loop unless it is worth having, and nothing can tell it from Python's."""
        dead = self._variables.dead([Exit.ONWARD])
        keys = [Part(slot) for slot in self._carried if slot not in dead]
        if not (unrolling.is_time_step(body) and all(map(self._loop.keeps_form, keys))):
            raise Unsupported("it is better unrolled")
        if self._loop.is_tangled or Exit.RETURNED in self._ways:
            raise Unsupported("only unrolling keeps its meaning")

    def trial(self, watch: Unrolling, is_short: bool = False) -> Outcome | None:
        """`run()`; or None, with nothing changed, if the body does not allow it."""
        if assumed(opaque.UNROLLED):
            return None
        stale = dict(current.copies.stale)
        current.trials += not watch.is_too_long_to_unroll
        try:
            with families.unpromoted(is_short):
                return self.run(is_short)
        except Exception as error:  # if it is a mistake, Python's own loop will meet it too
            watch.obstacle, current.copies.stale = error, stale
            return None
        finally:
            current.trials -= not watch.is_too_long_to_unroll


def _learning() -> int:
    return current.host.learning if current.host else 0


def _foldable() -> int:
    return current.host.foldable if current.host else 0


def _leave(outcome: Outcome, otherwise: Block, after: Variables) -> Outcome:
    """The outcome of a whole loop statement, from that of its last step."""
    outcome = rethrown(outcome).resumed(_FINISHED)
    left = outcome.without(Exit.ONWARD).resumed(Exit.BROKEN)
    if otherwise is None:
        return outcome.resumed(Exit.BROKEN)
    return if_(outcome.ways.get(Exit.ONWARD, False), otherwise, lambda: left, after)


def while_(
    condition: Callable[[], Any], body: Block, otherwise: Block, inside: Variables, after: Variables
) -> Outcome:
    def tested() -> Outcome:
        going = condition()
        return Outcome.of({Exit.ONWARD: going, _FINISHED: negation(going)})

    def step(_: Any) -> Outcome:
        return sequel(run(body).resumed(Exit.CONTINUED), tested, inside)

    start = tested()
    if list(start.ways) != [Exit.ONWARD] or current.host is None:
        return _repeat(step, start, otherwise, inside, after)
    # As in `error = 1; while error > tolerance`, where Python's own first step would be a copy.
    open_ended = "a loop's first step decides whether it goes on", speculation.here()
    if not speculation.is_ventured(open_ended):
        return _repeat(step, start, otherwise, inside, after, open_ended=open_ended)
    loop = _RunTimeLoop(step, None, start, inside, otherwise is not None, is_trial=True)
    loop.takes_first_step = True
    if (last := loop.trial(Unrolling(None))) is not None:
        return _leave(last, otherwise, after)
    return _repeat(step, start, otherwise, inside, after)


def _repeat(
    step: Callable[[Any], Outcome],
    outcome: Outcome,
    otherwise: Block,
    inside: Variables,
    after: Variables,
    is_run_time: bool = False,
    open_ended: Hashable = None,
) -> Outcome:
    """`open_ended` is what to assume if the first step leaves it to run time whether to go on."""
    watch, has_else = Unrolling(None), otherwise is not None
    learning = _learning()
    for done in itertools.count():
        if Exit.ONWARD not in outcome.ways:
            break
        is_learning = learning != _learning()
        is_trial = len(outcome.ways) == 1 and not is_run_time
        is_due = not is_trial or watch.step()
        if (
            open_ended
            and done == 1
            and is_due
            and watch.repays_a_new_trace
            and not current.host.calls
        ):
            speculation.venture(open_ended)
        # Each new result of a host call traces and compiles all the unrolled steps again.
        if is_due or (is_learning and done == unrolling.MOST_LEARNING_STEPS):
            # What ends the loop may be a result that a host call has not yet been seen to give.
            is_trial &= not (is_due and is_learning)
            loop = _RunTimeLoop(step, None, outcome, inside, has_else, is_trial)
            loop.keeps_integers &= not is_learning
            if (last := loop.trial(watch) if is_trial else loop.run()) is not None:
                return _leave(last, otherwise, after)
        outcome = step(None)
    return _leave(outcome, otherwise, after)


def for_(
    items: Any,
    body: Callable[[Any], Outcome | None],
    otherwise: Block,
    inside: Variables,
    after: Variables,
    repeats: bool = False,
) -> Outcome:
    """`repeats` says that nothing reads the loop's variable."""

    def step(item: Any) -> Outcome:
        return (body(item) or ONWARD).resumed(Exit.CONTINUED)

    def rest(of: Indexed, done: int, so_far: Outcome, is_trial: bool = True) -> _RunTimeLoop:
        length, has_else = of.length - done, otherwise is not None
        visit = lambda k: step(of.item(k + done))
        loop = _RunTimeLoop(visit, length, so_far, inside, has_else, is_trial, of.kind)
        loop.may_peel = not done
        return loop

    items = protocols.iterable(items)
    if protocols.is_iterator(items):

        def advance(_: Any) -> Outcome:
            found = handling.next_or_none(items)
            go_on = lambda: step(found[0])
            return if_(test(is_none(found)), lambda: Outcome({_FINISHED: True}), go_on, inside)

        return _repeat(advance, ONWARD, otherwise, inside, after, isinstance(items, Proxy))
    sequence = indexed(items)
    if sequence is None and is_lazy(items):
        return _leave(iterators.consumed(items, step, inside), otherwise, after)
    if sequence is not None and not isinstance(sequence.length, int):
        return _leave(rest(sequence, 0, ONWARD, is_trial=False).run(), otherwise, after)
    iterator = iter(items if sequence is None else sequence)
    if iterator is items:
        require_fresh(items)
    length = sequence.length if sequence is not None else 0
    watch, outcome = Unrolling(length or None), ONWARD
    # The first step may settle what stands in the way, such as the rank of a sum that starts at 0.
    early = 2 if unrolling.is_long(length) and not isinstance(items, list | tuple) else 0
    is_stepping = repeats and not early and unrolling.may_be_time_steps(items)
    lifts = current.lifts
    for done, item in enumerate(iterator):
        if lifts != current.lifts and not isinstance(items, list | tuple):
            buffers.require_current(iterator)
            lifts = current.lifts
        if is_stepping and sequence is not None and done < 2:
            loop = rest(sequence, done, outcome)
            if loop.snapshot.has_run_time_values and (last := loop.trial(watch, True)) is not None:
                return _leave(last, otherwise, after)
        # Steps that a run-time `break` may skip cannot fuse, and their state varies anyway.
        may_stop = len(outcome.ways) > 1 and watch.obstacle is None
        is_due = watch.step() and watch.obstacle is None and early
        is_due = is_due or (may_stop and done == 1 and unrolling.may_be_time_steps(items))
        if sequence is not None and (done < early or is_due):
            loop = rest(sequence, done, outcome)
            is_worth = is_due or loop.snapshot.has_run_time_values or watch.is_too_long_for_python
            if is_worth and (last := loop.trial(watch)) is not None:
                return _leave(last, otherwise, after)
        was_stoppable = len(outcome.ways) > 1
        with unrolling.repeating(length):
            outcome = sequel(outcome, functools.partial(step, item), inside)
        if Exit.ONWARD not in outcome.ways:
            break
        if len(outcome.ways) > 1 and isinstance(items, GeneratorType):
            raise mistake(Unsupported, _STOPS_GENERATOR)
        if len(outcome.ways) > 1 and iterator is items and not was_stoppable:
            overrun(items)
    return _leave(outcome, otherwise, after)
