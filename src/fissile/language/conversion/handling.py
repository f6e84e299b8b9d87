"""`try` and `with`. Their handlers are traced once for each error that may reach them."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fissile.ir.errors import Unsupported
from fissile.language.control import errors
from fissile.language.control.branching import (
    NO_VARIABLES,
    Block,
    choose,
    if_,
    negation,
    region,
    returning,
    run,
    sequel,
    test,
)
from fissile.language.control.exit_flags import ONWARD, Exit, Outcome, Variables
from fissile.language.conversion import protocols
from fissile.language.host import calls
from fissile.language.interop.proxies import Chosen, Proxy
from fissile.language.objects import ownership
from fissile.language.optional import is_none
from fissile.language.trace import handlers, speculation
from fissile.language.trace.scope import mistake
from fissile.language.trace.speculation import Signal
from fissile.language.trace.state import current

#: The classes that an `except` takes, and its block, which is given the error.
Clause: TypeAlias = tuple[Callable[[], Any], Callable[[Any], Outcome | None]]


def exception(value: Any) -> Any:
    """What a `raise` statement raises, or gives as the cause."""
    if isinstance(value, Proxy):
        return handlers.HostError(calls.handle(value))
    return protocols.callee(value)() if isinstance(value, type) else value


def _protected(body: Block, classes: Any, variables: Variables) -> tuple[Outcome, list[Any]]:
    """How `body` ends, and the errors that it may have raised. At most one of those is present."""
    depth = len(current.handlers)
    with handlers.catching(classes):
        outcome = region(body, variables, is_conditional=False)
    return outcome, errors.take(depth)


def _dispatch(
    outcome: Outcome,
    raised: Sequence[Any],
    handle: Callable[[BaseException], Outcome | None],
    otherwise: Callable[[Outcome], Outcome],
    variables: Variables,
) -> Outcome:
    def handled(error: Any) -> Outcome | None:
        made = (error if isinstance(error, errors.Raised) else error._parts()[2]).error()
        try:
            handlers.throw(made)
        except BaseException:  # a bare `raise` finds it here, and a new error its context
            current.handling.append(made)
            try:
                return handle(made)
            finally:
                current.handling.pop()

    def from_(position: int) -> Outcome | None:
        if position == len(raised) - 1:
            return handled(raised[position])
        is_this = negation(test(is_none(raised[position])))
        return if_(
            is_this, lambda: handled(raised[position]), lambda: from_(position + 1), variables
        )

    has_raised = outcome.ways.get(Exit.RAISED, False)
    return if_(
        has_raised, lambda: from_(0), lambda: otherwise(outcome.without(Exit.RAISED)), variables
    )


def try_(
    body: Block, clauses: Sequence[Clause], otherwise: Block, final: Block, variables: Variables
) -> Outcome:
    if final is not None:
        inner = functools.partial(try_, body, clauses, otherwise, None, variables)
        outcome, raised = _protected(inner if clauses else body, BaseException, variables)
        rest = lambda: _dispatch(outcome, raised, _pass_on, lambda left: left, variables)
        return sequel(run(final), rest, variables)
    classes = [clause[0]() for clause in clauses]

    def handle(error: BaseException) -> Outcome | None:
        for taken, (_, block) in zip(classes, clauses, strict=True):
            if issubclass(handlers.class_of(error), taken):
                return block(handlers.original(error))
        handlers.throw(error)

    outcome, raised = _protected(body, tuple(classes), variables)
    go_on = lambda left: left if otherwise is None else sequel(left, otherwise, variables)
    return _dispatch(outcome, raised, handle, go_on, variables)


def next_or_none(iterator: Any) -> Any:
    """A tuple of the next item, or None if there is none."""
    if isinstance(iterator, Proxy) and not isinstance(iterator, Chosen):
        return calls.call(_next_or_none, [iterator], may_be_none=True)
    advance = protocols.special_method(iterator, "__next__")
    clause = (lambda: StopIteration), (lambda _: returning(None))
    return try_(lambda: returning((advance(),)), [clause], None, None, NO_VARIABLES).value


def _next_or_none(iterator: Any) -> Any:
    for item in itertools.islice(iterator, 1):
        return (item,)
    return None


def _pass_on(error: BaseException) -> Any:
    current.failures.cleaned_up.append(error)
    handlers.throw(error)


class Managed:
    """A manager in a `with` that Python itself runs, with its methods converted."""

    def __init__(self, manager: Any) -> None:
        self._enter, self._leave = [
            protocols.special_method(manager, f"__{x}__") for x in ("enter", "exit")
        ]
        #: Whether it sets how tracing goes on, and so must be left when a trace is given up.
        self._is_ours = not (isinstance(manager, Proxy) or ownership.is_users_class(type(manager)))

    def __enter__(self) -> Any:
        return self._enter()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        if kind is None or (self._is_ours and isinstance(error, Unsupported | Signal)):
            protocols.discarded(self._leave)(None, None, None)
        return (
            kind is not None
            and not isinstance(error, Unsupported | Signal)
            and bool(test(self._leave(kind, handlers.original(error), None)))
        )


def _inside(
    around: Callable[..., Any], body: Callable[[Any], Outcome | None], variables: Variables
) -> Outcome:
    """`with`, for a generator that runs `body` where it would yield, and so sees its errors."""
    ways = Exit.CONTINUED, Exit.BROKEN
    has_yielded, taken, returned = False, (False,) * len(ways), None

    def run_body(entered: Any) -> None:
        nonlocal has_yielded, taken, returned
        _require(negation(has_yielded), "generator didn't stop")
        has_yielded = True
        outcome = body(entered) or ONWARD
        taken = tuple([outcome.ways.get(way, False) for way in ways])
        returned = choose(
            outcome.ways.get(Exit.RETURNED, False), lambda: (outcome.value,), lambda: None
        )

    def onward() -> Outcome:
        left = dict(zip(ways, taken))
        return Outcome.of({**left, Exit.ONWARD: negation(test(taken[0] | taken[1]))})

    around(run_body)
    _require(has_yielded, "generator didn't yield")
    return if_(test(is_none(returned)), onward, lambda: returning(returned[0]), variables)  # type: ignore[index]


def _require(holds: Any, message: str) -> None:
    if_(holds, None, lambda: handlers.throw(RuntimeError(message)), NO_VARIABLES)


def with_(manager: Any, body: Callable[[Any], Outcome | None], variables: Variables) -> Outcome:
    if type(manager) is contextlib.suppress:
        clause = (lambda: vars(manager)["_exceptions"]), (lambda _: None)
        return try_(lambda: body(None), [clause], None, None, variables)
    key = "manager runs round its body", speculation.here()
    if isinstance(manager, contextlib._GeneratorContextManager) and speculation.assumed(key):
        return _inside(vars(manager)["around"], body, variables)
    leave = protocols.special_method(manager, "__exit__")
    entered = protocols.special_method(manager, "__enter__")()
    is_generator = isinstance(manager, contextlib._GeneratorContextManager)
    if not (is_generator or isinstance(manager, Proxy) or ownership.is_users_class(type(manager))):
        try:  # it sets how tracing goes on, as `np.errstate` does
            return body(entered) or ONWARD
        finally:
            leave(None, None, None)

    def handle(error: BaseException) -> Outcome:
        ends = test(leave(handlers.class_of(error), handlers.original(error), None))
        return if_(ends, None, lambda: _pass_on(error), variables)

    def go_on(left: Outcome) -> Outcome:
        protocols.discarded(leave)(None, None, None)
        return left

    outcome, raised = _protected(lambda: body(entered), BaseException, variables)
    if is_generator and not isinstance(outcome.ways.get(Exit.RAISED, False), bool):
        if "around" in vars(manager):
            speculation.revise(key)
        message = "a manager that is a generator cannot see an error under a run-time condition"
        raise mistake(Unsupported, f"{message}: write a class with __enter__ and __exit__")
    return _dispatch(outcome, raised, handle, go_on, variables)
