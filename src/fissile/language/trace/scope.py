"""The stack of functions being traced on this thread, and where their checks and reads belong.

`fissile.ir.array` gives the rules that this module keeps: a guarded read stays under its guard,
and whatever relies on a check depends on the token of the scope that holds the check.
"""

import functools
import itertools
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any, Literal, Self

import numpy as np

from fissile.ir.array import FALSE, TRUE, Bounded, Const, Foreign, Lambda, Op, Params, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Awaits, Line, Site, Unsupported, at_line, message_site
from fissile.language.trace.state import current

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_NUMPY = os.path.dirname(np.__file__) + os.sep
_PYTHON = (os.path.dirname(os.__file__) + os.sep, "<frozen ")

#: With this many scopes open, they are to blame if Python's stack runs out.
_DEEP = 32
_TOO_DEEP = (
    "branches, loops and collective operations are nested too deeply for Python's recursion limit: "
    "write a loop, or index a table, in place of the nest; or call sys.setrecursionlimit"
)


@functools.cache
def _recorded(folder: str) -> frozenset[str]:
    """The packages that an installer says it has put in `folder`."""
    records = [path.read_bytes() for path in Path(folder).glob("*.dist-info/RECORD")]
    names = {line.partition(b"/")[0] for record in records for line in record.splitlines()}
    return frozenset(map(os.fsdecode, names))


@functools.cache
def installed_package(file: str) -> str | None:
    """The installed package, other than fissile, that `file` is part of."""
    if file.startswith(_PACKAGE):
        return None
    parts = file.split(os.sep)
    for folder, name in reversed(list(itertools.pairwise(parts))):
        if folder in ("site-packages", "dist-packages"):
            return name
    for folder in map(os.path.abspath, sys.path):  # as after `pip install --target`
        name = file.removeprefix(folder + os.sep).partition(os.sep)[0]
        if file.startswith(folder + os.sep) and name in _recorded(folder):
            return name
    return None


def is_installed(file: str) -> bool:
    return installed_package(file) is not None


@functools.cache
def is_users(file: str) -> bool:
    """Whether `file` is not fissile's, NumPy's or Python's. The command line's programs count."""
    if file.startswith(_PACKAGE):
        return file.startswith((f"{_PACKAGE}cli{os.sep}", f"{_PACKAGE}bench{os.sep}"))
    return not file.startswith(_NUMPY) and (is_installed(file) or not file.startswith(_PYTHON))


def user_frame() -> FrameType | None:
    """The innermost frame on the call stack that runs the user's code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def user_line() -> Line | None:
    if (recorded := current.line) is not None:
        return recorded
    frame = user_frame()
    return (
        None if frame is None else tuple.__new__(Line, (frame.f_code.co_filename, frame.f_lineno))
    )


def mistake(kind: type[Exception], message: str) -> Exception:
    """The error to raise now for the user's mistake, with their line."""
    if not current.scopes:
        current.loose.clear()  # the operation that would have carried them is abandoned
    return kind(at_line(message, user_line()))


def site(
    kind: type[Exception], template: str, catchable: bool = True, is_numpys: bool = True
) -> Site:
    """Where a check made at the user's present line fails. `{}` fields take its values.

    Unless it is `catchable`, the error passes the user's handlers: Python would not have raised it.
    So does every refusal.
    """
    made = message_site(kind, template, user_line())
    catchable &= not issubclass(kind, Unsupported)
    if not catchable:
        made = replace(made, awaits=Awaits.NONE)
    elif kind is ValueError and is_numpys:
        made = replace(made, awaits=Awaits.SCALARS)
    if current.failures is not None:
        made = current.failures.watched(made, kind if catchable else None)
    return made


def results(op: Op) -> Nodes:
    """The results of a new operation, all marked with the user's line."""
    line, made = user_line(), op.results
    if isinstance(op, Foreign) and current.failures is not None:
        current.failures.watch_foreign(op)
    if current.scopes and any(type(x) is Bounded for f in op.lambdas for x in f.effects):
        add_effect(op)
    for node in (op, *made):
        node.mark(line)
    return made


#: The threads that have a scope open. Native code cannot read `current`, but can see this is empty.
#: A submitted call that changes state has an entry too: a direct call may have to wait for it.
tracing_threads: dict[int, None] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: None if current.scopes else tracing_threads.clear())


class Scope:
    """A function being traced, as a context manager.

    A `program` is a jitted function. An `element` function is one given to a collective operation:
    what does not depend on its parameters is moved out of it. A `guarded` one is a branch or the
    body of a loop: operations traced in it stay in it.
    """

    def __init__(self, kind: Literal["program", "element", "guarded"], params: Params = ()) -> None:
        self.kind = kind
        self.params = params
        self.token: Node = TRUE if kind == "program" else build.token()
        self.ids = self.token.free.union([param.id for param in params])
        self.effects: list[Node] = []
        #: For an `element` function: checked indices that make its operation an effect.
        self.indices: list[Node] = []
        #: Booleans that are true wherever it runs.
        self.facts: set[Node] = set()
        #: The cells made in it that may be older arrays: see `aliases`.
        self.aliases: list[Any] = []
        #: For the outermost scope: how many values have been traced in it. See `limits`.
        self.size = 0
        #: Whether it is a block of the user's statements, which an error can leave for a handler.
        self.is_statement = False

    def __enter__(self) -> Self:
        tracing_threads[threading.get_ident()] = None
        current.scopes.append(self)
        return self

    def __exit__(self, error: object, *details: object) -> None:
        current.scopes.pop()
        if not current.scopes:
            del tracing_threads[threading.get_ident()]
        if error is not None and not current.scopes:
            current.loose.clear()
        if error is RecursionError and len(current.scopes) == _DEEP:
            raise mistake(Unsupported, _TOO_DEEP) from None

    def function(self, results: Iterable[Node]) -> Lambda:
        effects = build.live_effects(self.effects) or build.live_effects(self.indices)
        return Lambda(self.token, self.params, effects, tuple(results))


def scopes() -> Sequence[Scope]:
    """The open scopes, outermost first."""
    return current.scopes


def innermost() -> Scope | None:
    open_ = current.scopes
    return open_[-1] if open_ else None


def in_scalar_function() -> bool:
    return any(scope.kind == "element" for scope in current.scopes)


def anchor() -> Node:
    """The anchor for an operation that is made now, after its checks have been required."""
    for scope in reversed(current.scopes):
        if scope.kind != "element" or scope.effects:
            return scope.token
    if not current.loose:
        return TRUE
    waits = build.after(current.loose, TRUE)
    if not current.scopes and not current.holding:
        current.loose.clear()
    return waits


@contextmanager
def one_operation() -> Iterator[None]:
    """Lets an operation that is made of several anchor each of them on all its checks so far."""
    held, current.holding = current.holding, True
    try:
        yield
    finally:
        current.holding = held
        if not current.scopes and not held:
            current.loose.clear()


@contextmanager
def rewound(depth: int) -> Iterator[None]:
    """Goes back for a while to the outermost `depth` scopes."""
    inner = current.scopes[depth:]
    del current.scopes[depth:]
    try:
        yield
    finally:
        current.scopes += inner


@contextmanager
def unchecked() -> Iterator[None]:
    """For looking at values ahead of their use. The checks that this requires are dropped."""
    home, failures = current.scopes[-1], current.failures
    effects, home.effects, current.failures = home.effects, list(home.effects), None
    try:
        yield
    finally:
        home.effects, current.failures = effects, failures


def guards_anything(effects: Iterable[Node]) -> bool:
    """Whether later work may rely on one of `effects`. What relies on an index uses it."""
    return any(type(effect) is not Bounded for effect in effects)


def pin(value: Node) -> Node:
    """The scalar `value`, kept inside the current scope: for an index, or a costly operand."""
    if not current.scopes:
        return build.after((anchor(),), value)
    scope = current.scopes[-1]
    if not guards_anything(scope.effects) and not scope.ids.isdisjoint(value.free):
        return value
    return build.pin(scope.token, value)


def carry_checks(value: Node) -> Node:
    """The scalar `value`, bearing the checks just required if no scope is there to hold them."""
    return value if current.scopes else pin(value)


def add_effect(effect: Node) -> None:
    """Runs `effect`, a `Cond` or a loop that holds checks, even if no result needs it."""
    (current.scopes[-1].effects if current.scopes else current.loose).append(effect)


def require(condition: Node, site: Site, *values: Node) -> None:
    """A shape check: raises through `site`, with `values`, unless `condition` holds.

    It raises now if it is sure to fail and nothing guards it.
    """
    if condition is TRUE:
        return
    if current.failures is not None and current.failures.intercepts(condition, site, values):
        return
    free = condition.free.union(*[value.free for value in values])
    home = next(
        (s for s in reversed(current.scopes) if s.kind != "element" or s.effects or s.ids & free),
        None,
    )
    if condition is FALSE and all(scope.kind != "guarded" for scope in current.scopes):
        known = [value.value for value in values if isinstance(value, Const)]
        if len(known) == len(values):
            raise site.error(known)
    if home is None:
        current.loose.append(build.check(TRUE, condition, values, site))
    else:
        home.effects.append(build.check(home.token, condition, values, site))
