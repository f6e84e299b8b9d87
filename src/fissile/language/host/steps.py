"""A host call as the running program makes it."""

import functools
import operator
import sys
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from fissile.ir.errors import Line, Unsupported, at_line
from fissile.ir.guards import ABSENT, Fetch, Guard, Test, fetched, same_items
from fissile.language.host import forms, session
from fissile.language.host.aliasing import AliasCheck
from fissile.language.host.forms import NONE, Form
from fissile.language.host.session import Restart, Session
from fissile.language.objects import kept, kinds
from fissile.language.objects.recipes import Make
from fissile.language.objects.world import Path

_TOO_MUCH = (
    "this call must start again, but its host calls have given too much to record: "
    "move the loop out of the function"
)


class Outcome(NamedTuple):
    """One way in which a host call may end, as far as a trace must know it."""

    #: That of the result, or of the exception.
    form: Form = NONE
    has_raised: bool = False
    #: By position, the arguments that it has changed, each with its new contents; and those that
    #: it has kept a reference to.
    changed: tuple[tuple[int, Form], ...] = ()
    kept: tuple[int, ...] = ()
    #: The outside numbers and strings that it has changed.
    stored: tuple[tuple[Path, Form], ...] = ()

    def hosted(self) -> "Outcome":
        return self._replace(form=forms.HOSTED_ARRAY) if self.form.kind == "array" else self

    @property
    def forms(self) -> list[Form]:
        return [self.form, *[form for _, form in (*self.changed, *self.stored)]]


class _Record(NamedTuple):
    outcome: Outcome
    #: One for each of its forms.
    values: list[Any]
    #: The holder, the fetch and the key for each of `outcome.stored`.
    places: list[tuple[Any, Fetch, Any]]
    #: By position, the arguments that are arrays from outside.
    outside: tuple[tuple[int, Any], ...] = ()
    #: As for `Step`.
    labels: tuple[tuple[int, Hashable], ...] = ()

    def fitted(self, watched: list[Any], labels: dict[int, Hashable]) -> "_Record":
        """For the arguments of a later trace, which may have other inputs or another order."""
        moves = {at: [k for k, x in labels.items() if x == label] for at, label in self.labels}
        moves |= {
            at: [k for k, x in enumerate(watched) if _is_same_view(x, array)]
            for at, array in self.outside
        }
        changed: list[tuple[int, Form]] = []
        count, contents = len(self.outcome.changed), []
        for (at, form), new in zip(self.outcome.changed, self.values[1:]):
            if moves.get(at) == [] and at in dict(self.outside):
                dict(self.outside)[at][...] = new
            for position in moves.get(at, [at]):
                if position not in dict(changed):
                    changed.append((position, form))
                    contents.append(new)
        kept = tuple([k for at in self.outcome.kept for k in moves.get(at, [at])])
        form, result = self._moved(self.outcome.form, self.values[0], moves)
        outcome = self.outcome._replace(
            form=form, changed=tuple(changed), kept=tuple(dict.fromkeys(kept))
        )
        values = [result, *contents, *self.values[1 + count :]]
        return self._replace(outcome=outcome, values=values)

    def _moved(self, form: Form, result: Any, moves: dict[int, list[int]]) -> tuple[Form, Any]:
        """For a `result` that is, or holds, an argument."""
        if form.kind == "given" and form.detail in moves:
            if found := moves[form.detail]:
                return form._replace(detail=found[0]), result
            return forms.HOSTED_ARRAY, dict(self.outside)[form.detail]
        if not any(child.kind == "given" for child in form.children):
            return form, result
        children, items = zip(*[self._moved(*pair, moves) for pair in zip(form.children, result)])
        return form._replace(children=children), items


def _with_contents(kept: tuple[int, ...], watched: list[Any]) -> tuple[int, ...]:
    """The positions `kept`, and those of all that the containers at them hold."""
    pending = [watched[at] for at in kept if not isinstance(watched[at], np.ndarray)]
    if not pending:
        return kept
    made, found = set(map(id, watched)), {id(watched[at]) for at in kept}
    while pending:
        for part in kinds.state(pending.pop()).values():
            if id(part) not in found and (id(part) in made or isinstance(part, tuple)):
                found.add(id(part))
                pending += () if isinstance(part, np.ndarray) else (part,)
    return tuple([at for at, each in enumerate(watched) if id(each) in found])


def _viewed(result: Any, watched: list[Any]) -> list[int]:
    """The positions of the arrays that `result`, or an item of that tuple, may be a view of."""
    if isinstance(result, tuple):
        return [at for item in result for at in _viewed(item, watched)]
    arrays = [pair for pair in enumerate(watched) if type(pair[1]) is type(result) is np.ndarray]
    return [at for at, array in arrays if np.may_share_memory(array, result)]


def _is_same_view(value: Any, array: Any) -> bool:
    if value is array or not (isinstance(value, np.ndarray) and isinstance(array, np.ndarray)):
        return value is array
    return bool(value.__array_interface__ == array.__array_interface__)


@dataclass(eq=False)
class Step:
    """The function of a `Foreign` operation. It takes the token, and gives the next one, then the
    position of its outcome among `outcomes`, and then the values of each of those."""

    name: str
    line: Line | None
    #: Writes state back, and gives the function, its arguments, its keywords, the error that is
    #: being handled, the arguments that it may change or keep, and their present contents.
    make: Make
    #: Makes a call from a frame that looks like the user's.
    caller: Callable[..., Any]
    #: The assumption that holds `outcomes`, and what names this call in any trace of the function.
    key: Hashable
    place: Hashable
    outcomes: tuple[Outcome, ...]
    #: The errors that the user's handlers would take.
    catches: tuple[type[BaseException], ...]
    is_pure: bool
    is_wanted: bool
    #: Whether it is known to keep its arguments, so that nothing need be counted.
    keeps: bool
    #: The guards to check afterwards, if it can reach what they read.
    guards: Sequence[Guard]
    #: The same for the places that the program has assigned and not read. They have no numbers.
    unread: Sequence[Guard]
    #: Marks an error that leaves the program before its state has been written back.
    mark: Callable[[BaseException], object] | None
    #: Whether it can pass values to other host calls, or take them, through Python's objects.
    shares_objects: bool
    #: Whether it sees what other threads have changed since the call began.
    reaches_all: bool
    alias_check: AliasCheck | None
    #: By position, the names of the "arguments" that it can reach only as state: `Recipe.stored`.
    labels: dict[int, Hashable]
    #: Whether it may assign into an array that is on the host.
    writes_arrays: bool
    #: The positions of the arrays that the program goes on using, if the call keeps them.
    in_use: set[int] = field(default_factory=set)

    @property
    def __name__(self) -> str:
        return self.name

    callee_name = __name__

    def __call__(self, token: np.int64, *operands: Any) -> tuple[Any, ...]:
        call, start = session.of(int(token)), time.perf_counter()
        count = call.reach(self.place, int(token)) if not self.is_pure else None
        made = self.make(operands, call.values, call.table, call.log, call.convert)
        if self.alias_check is not None:
            self.alias_check(call.values, *made[:3])
        if count is not None and call.has_made(count):
            call.rewind_generators(count)
            record = self._replay(call, count, made[4])
        elif not call.generators.bound:
            record = self._perform(call, count, *made)
        else:
            with call.generators.unlocked():
                try:
                    record = self._perform(call, count, *made)
                finally:
                    if count is not None and self.shares_objects:
                        call.mark_generators(count)
        if not self.is_pure:
            self._note_kept(call, count, made[4], record.outcome)
        call.seconds[self.name, self.line] += time.perf_counter() - start
        # An array that is sometimes left on the host always is, since a branch cannot give both.
        known = self.outcomes
        if any(each.form == forms.HOSTED_ARRAY for each in (record.outcome, *known)):
            record, known = (
                record._replace(outcome=record.outcome.hosted()),
                tuple([x.hosted() for x in known]),
            )
        if record.outcome not in self.outcomes and known:
            found_so_far = (*known, record.outcome)
            agreed = forms.reconciled([each.form for each in found_so_far])
            *others, own = [x._replace(form=form) for x, form in zip(found_so_far, agreed)]
            record, known = record._replace(outcome=own), tuple(others)
        if record.outcome not in self.outcomes:
            raise Restart(self.key, tuple(dict.fromkeys([*known, record.outcome])))
        found: list[Any] = [
            token + (not self.is_pure),
            np.int64(self.outcomes.index(record.outcome)),
        ]
        for outcome in self.outcomes:
            for position, form in enumerate(outcome.forms):
                if outcome == record.outcome:
                    found += form.values(record.values[position], call.table)
                else:
                    found += [np.zeros((0,) * rank, dtype) for dtype, rank in form.types]
        return tuple(found)

    def _note_kept(self, call: Session, count: Any, watched: list[Any], outcome: Outcome) -> None:
        """A second run must find what the first one has stored."""
        positions = range(len(watched)) if self.keeps else outcome.kept
        for at in positions:
            first = call.kept.setdefault((count, at), kept.held(watched[at]))
            kept.Kept.of(call.table).keep(watched[at], first)
            if isinstance(array := first(), np.ndarray):
                call.loans.note(array, at in self.in_use)

    def _perform(
        self,
        call: Session,
        count: Any,
        function: Any,
        args: Any,
        options: Any,
        handled: Any,
        watched: list[Any],
        contents: list[Any],
    ) -> _Record:
        before = [kinds.state(x) if old is None else old for x, old in zip(watched, contents)]
        state = [self._known(call, guard) for guard in self.guards]
        state += [_fetch(guard, call.values) for guard in self.unread]
        counts = list(map(sys.getrefcount, watched))
        lent = call.loans.among(function, *args, *options.values()) if self.writes_arrays else []
        result: list[Any] = [None]
        has_raised = False
        try:
            result[0] = self.caller(function, args, options, handled)
        except BaseException as error:
            if not isinstance(error, self.catches):
                if self.mark is not None:
                    self.mark(error)
                    if not self.is_pure:
                        call.record(count, error, 0)
                raise
            result, has_raised = [error.with_traceback(None)], True
        call.loans.compare(lent, self.line)
        if not (self.is_wanted or has_raised):
            result = [None]
        passed = set(map(id, (*args, *options.values())))
        result[0] = forms.with_given(result[0], [x if id(x) in passed else None for x in watched])
        form = forms.form_of(result, 0, may_be_stale=not self.is_pure)
        grown = map(operator.gt, map(sys.getrefcount, watched), counts)
        kept = tuple([at for at, has_grown in enumerate(grown) if has_grown and not has_raised])
        kept = _with_contents(kept, watched)
        if form.is_shared:  # a view of a view refers to their base alone
            kept = tuple(sorted({*kept, *_viewed(result[0], watched)}))
        if kept and self.labels:  # `AliasCheck` follows state that proves to be older than the call
            older = set(map(id, call.values))
            kept = tuple([x for x in kept if x not in self.labels or id(watched[x]) not in older])
        changed = self._changed(watched, before) if not self.keeps else {}
        stored = self._stored(call, state)
        outcome = Outcome(
            form,
            has_raised,
            tuple([(at, forms.form_of([new], 0, False)) for at, new in changed.items()]),
            () if self.keeps else kept,
            tuple(
                [
                    (Path(guard), forms.form_of([new], 0, False))
                    for guard, (_, new) in stored.items()
                ]
            ),
        )
        values = [*result, *changed.values(), *[new for _, new in stored.values()]]
        places = [(holder, *x.place) for x, (holder, _) in stored.items()]
        is_given = any(each.kind == "given" for each in (form, *form.children))
        known = set(map(id, call.values)) if changed or outcome.kept or is_given else ()
        outside = tuple([(at, x) for at, x in enumerate(watched) if id(x) in known])
        record = _Record(outcome, values, places, outside, tuple(self.labels.items()))
        if not self.is_pure and outcome != Outcome():
            call.record(count, record, sum(getattr(value, "nbytes", 0) for value in values))
        return record

    def _replay(self, call: Session, count: Any, watched: list[Any]) -> _Record:
        """The call has been made by an earlier run of this program, or of one that knew less."""
        if call.records is None:
            raise Unsupported(at_line(_TOO_MUCH, self.line))
        record: _Record | BaseException = call.records.get(count) or _Record(Outcome(), [None], [])
        if isinstance(record, BaseException):
            if self.mark is not None:
                self.mark(record)
            raise record
        record = record.fitted(watched, self.labels) if record.outside or record.labels else record
        for (at, _), new in zip(record.outcome.changed, record.values[1:]):
            watched[at][slice(None) if isinstance(new, tuple) else ...] = new
        for place, new in zip(reversed(record.places), reversed(record.values)):
            call.log(*place)
            kinds.put(place[0], place[1], place[2], new)
        return record

    def _changed(self, watched: list[Any], before: list[Any]) -> dict[int, Any]:
        found: dict[int, Any] = {}
        for at, (now, old) in enumerate(zip(watched, before, strict=True)):
            if isinstance(old, dict):
                new = kinds.state(now)
                if list(new) != list(old) or not same_items(new.values(), list(old.values())):
                    if (
                        type(now) is not list
                        or forms.form_of([tuple(now)], 0, False).kind != "tuple"
                    ):
                        raise self._refusal(f"a {type(now).__name__} that the function has made")
                    found[at] = tuple(now)
            elif (now := np.asarray(now)).shape != old.shape:
                raise self._refusal("the shape of an array")
            elif now.tobytes() != old.tobytes():
                found[at] = now.copy()
        return found

    def _known(self, call: Session, guard: Guard) -> Any:
        """What the program takes `guard` to find. Another thread may have changed that already."""
        if not self.reaches_all or guard.fetch in (Fetch.SELF, Fetch.ARGUMENT):
            return _fetch(guard, call.values)
        holder = call.values[guard.holder.number] if type(guard.holder) is Guard else guard.holder
        if not call.has_changed(holder, *guard.place):
            return call.values[guard.number]
        return call.seen.get((id(holder), *guard.place), _fetch(guard, call.values))

    def _stored(self, call: Session, before: list[Any]) -> dict[Guard, tuple[Any, Any]]:
        found = {}
        for guard, old in zip((*self.guards, *self.unread), before, strict=True):
            new = _fetch(guard, call.values)
            if guard.fetch == Fetch.SELF and new != old:
                raise self._refusal(f"`{guard.name}`")
            is_constant = isinstance(new, np.ndarray) and guard.test == Test.NONE
            if is_constant and guard.otherwise and not guard.otherwise(new):
                raise self._refusal(f"`{guard.name}`")
            if guard.fetch == Fetch.SELF or new is old or (callable(new) and new == old):
                continue
            if type(new) is str and type(old) is str and new == old:  # as a method's `__name__`
                continue
            if not (kinds.is_immutable(new) or isinstance(new, np.generic)) or isinstance(
                old, np.ndarray
            ):
                raise self._refusal(f"`{guard.name}`")
            holder = (
                call.values[guard.holder.number] if type(guard.holder) is Guard else guard.holder
            )
            call.save(holder, *guard.place, old)
            call.seen[id(holder), *guard.place] = new
            found[guard] = holder, new
        return found

    def _refusal(self, what: str) -> Unsupported:
        message = f"the host call {self.name} has changed {what}, in a way that cannot be followed"
        return Unsupported(at_line(f"{message}: make that call outside the function", self.line))


@dataclass(eq=False)
class WriteBack:
    """The function of a `Foreign` operation that only makes the trace's changes real."""

    make: Make
    __name__ = callee_name = "writing state back"
    shares_objects = True

    def __call__(self, token: np.int64, *operands: Any) -> tuple[Any, ...]:
        call = session.of(int(token))
        self.make(operands, call.values, call.table, call.log, call.convert)
        return (token,)


@dataclass(eq=False)
class Binding:
    """The function of a `Foreign` operation that gives the tables of generators, for draws.

    It takes the token, and then the places in the session's table of those that no guard finds.
    """

    place: Hashable
    #: The numbers of the guards that find the others. The trace adds to them as it goes.
    guards: list[int]
    #: How many tables it gives. The spare ones are 0.
    count: int
    __name__ = callee_name = "binding NumPy's generators"

    def __call__(self, token: np.int64, *places: np.int64) -> tuple[Any, ...]:
        call = session.of(int(token))
        count = call.reach(self.place, int(token))
        owners = [*[call.table[at] for at in places], *[call.values[at] for at in self.guards]]
        is_repeated = call.has_made(count)
        if is_repeated:
            if call.records is None:
                raise Unsupported(_TOO_MUCH)
            if not places:
                call.mark_retired()
            call.rewind_generators(count)
        with call.generators.unlocked():
            known = len(call.generators.bound)
            tables = call.generators.bind(self, owners, count)
            if not is_repeated or len(call.generators.bound) > known:
                call.mark_generators(count)
        return token + 1, *map(np.int64, tables + [0] * (self.count - len(tables)))


def _fetch(guard: Guard, values: Sequence[Any]) -> Any:
    """What `guard` would find now. For one that looks at a container, what is in that."""
    if guard.fetch in (Fetch.ARGUMENT, Fetch.CALL) or guard.test == Test.ALL:
        return ABSENT
    holder = values[guard.holder.number] if type(guard.holder) is Guard else guard.holder
    if guard.fetch != Fetch.SELF:
        return fetched(holder, guard.fetch, guard.key)
    if guard.test in (Test.TYPE, Test.IS, Test.SAME) or not isinstance(holder, kinds.MUTABLE):
        return ABSENT
    parts = kinds.parts(holder)[1]
    return list(parts), guard.test == Test.ITEMS and list(map(id, parts.values()))


def caller_at(frame: FrameType | None) -> Callable[..., Any]:
    """`logging` and `warnings` name the line that calls them, and so does a traceback."""
    if frame is None:
        return _call
    code = _placed(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
    direct = FunctionType(code, frame.f_globals)
    return functools.partial(_call, direct=direct)


@functools.lru_cache(1024)
def _placed(file: str, line: int, name: str) -> CodeType:
    made = compile("lambda f, a, k: f(*a, **k)", file, "eval").co_consts[0]
    code: CodeType = made.replace(co_firstlineno=line, co_name=name, co_qualname=name)
    return code


def _call(function: Any, args: Any, options: Any, handled: Any, direct: Any = None) -> Any:
    direct = direct or (lambda f, a, k: f(*a, **k))
    if handled is None:
        return direct(function, args, options)
    try:
        raise handled
    except BaseException:  # for `logging.exception`, and for the context of a new error
        return direct(function, args, options)
