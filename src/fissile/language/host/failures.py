"""Makes a failed check mean what it does in Python, at no cost to the calls in which none fails.

A check is *late* if a handler would take its error, or if outside state has changed before it. The
first trace only marks such a check. When one fails, the call is undone and traced again, and that
check is then *careful*: it is a branch, which leads to the handler, or writes the state back.

An index is checked where its item is needed. If another kind of error may follow one, the function
is traced again with each index as an effect, in its place. `passes/simplify/error_order.py` takes
out those that nothing can overtake.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fissile.ir.array import Bounded, Check, Const, Extent, Foreign, Input, Prim, Program, build
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import postorder, reachable
from fissile.ir.errors import Lacking, Message, Site, Unsupported, message_site
from fissile.language.control import branching
from fissile.language.host import calls
from fissile.language.interop.facts import decide
from fissile.language.interop.proxies import Text
from fissile.language.objects.recipes import Recipe
from fissile.language.staging.branches import Side, pass_over
from fissile.language.trace import checks, handlers, scope, speculation
from fissile.language.trace.handlers import UNREACHABLE
from fissile.language.trace.scope import mistake
from fissile.language.trace.speculation import Unreached, assumed
from fissile.language.trace.state import current
from fissile.language.values import weak_scalar

_MARK = "_fs_failed"
_INDICES_IN_ORDER = "indices are effects"
_PARTLY_HANDLED = "handlers take only some of the errors of a loop"


class Late(NamedTuple):
    """Names a late check. As an assumption, it says that the check has failed."""

    place: Hashable
    is_handled: bool


#: Stands for every `Foreign` operation that is no host call.
FOREIGN = Late("foreign", False)
#: Stands for every unhandled check of a loop that has handled ones too. Steps may run out of order,
#: so Python might never have reached its error. Careful checks put the steps in order.
_OVERTAKING = Late("overtaking", True)
#: Stands for the refusals that sizes decide, as they are checked before the first write.
_MAY_REFUSE = Late("sizes may lead to a refusal", True)


def _mark(key: Late, error: BaseException) -> BaseException:
    if not scope.scopes():  # or else it has failed while tracing, and needs no second trace
        vars(error)[_MARK] = key
    return error


def failed_check(error: BaseException) -> Late | None:
    """The late check that has raised `error`, if one has. It takes the mark off."""
    found: Late | None = vars(error).pop(_MARK, None)
    return found


@dataclass(frozen=True)
class _Error:
    """The `error` of the site of a late check."""

    plain: Callable[[Sequence[Any]], BaseException]
    key: Late
    is_careful: bool

    def __call__(self, values: Sequence[Any]) -> BaseException:
        return _mark(self.key, self.plain(values))


def _beyond_sizes(node: Node) -> Nodes:
    """The operands of `node`, unless it needs only the size of an input, which no write changes."""
    return () if isinstance(node, Extent) and isinstance(node.array, Input) else node.operands


def _is_refusal(check: Check) -> bool:
    error = check.site.error
    return isinstance(error, Message) and issubclass(error.kind, Unsupported)


def _can_be_foreseen(condition: Node) -> bool:
    """Whether the sizes and the scalars of the inputs tell that `condition` holds, if it does."""
    nodes = postorder([condition], _beyond_sizes)
    is_known = all(isinstance(x, Const | Extent | Input | Prim) and not x.rank for x in nodes)
    return is_known and not isinstance(condition, Const)


def _keeps_indices() -> bool:
    return bool(assumed(_INDICES_IN_ORDER) or assumed(calls.HAS_EFFECTS))


class Failures:
    def __init__(self) -> None:
        #: Whether the program has a late check, and whether a failed `Foreign` would be one.
        self.has_late = self.has_late_foreign = False
        #: Whether an index has been traced that may prove bad.
        self.has_index = False
        #: The errors that have passed a `finally`, whose writes to arrays must then be seen.
        self.cleaned_up: list[BaseException] = []
        self.careful: set[Late] = set()
        #: By the token of each outermost loop: whether its first check has a handler.
        self._is_handled: dict[Node, bool] = {}
        #: For each late check: what the state is made of there. None if that is not enough.
        self._states: dict[Site | None, list[Node] | None] = {}

    def is_ordered(self) -> bool:
        """Whether a bad index must be found where Python would find it, even if it is not used."""
        if scope.in_scalar_function():
            handler = handlers.taking(IndexError)
            return handler is not None and handler.is_reachable
        return bool(assumed(calls.HAS_EFFECTS) or handlers.taking(IndexError))

    def watch_index(self, index: Bounded) -> None:
        """Inside the function of a collective operation, only that operation has a place."""
        if current.world is None or current.derivatives:
            return
        *outer, home = scope.scopes()
        if all(each.kind != "element" for each in outer):
            self.has_index = True
            if _keeps_indices():
                (home.indices if home.kind == "element" else home.effects).append(index)

    def watched(
        self, site: Site, kind: type[BaseException] | None, raised: BaseException | None = None
    ) -> Site:
        handler = None if kind is None else handlers.taking(kind)
        world = current.world
        if raised is not None and not handler and calls.is_available():
            is_cleaned_up = any(error is raised for error in self.cleaned_up)
            is_changed = world.may_be_changed or (is_cleaned_up and world.written_inputs())
            if is_changed and (is_cleaned_up or len(scope.scopes()) == 1):
                calls.write_back(with_arrays=is_cleaned_up)
                return site
        if raised is None and self._may_overtake(handler):
            made = replace(site, error=_Error(site.error, _OVERTAKING, False))
            self._states[made] = None
            return made
        if not handler and not (world and world.may_be_changed):
            return site
        template = site.error.template if isinstance(site.error, Message) else site.line
        key = Late((speculation.here(), template), bool(handler))
        in_element = handler and any(x.kind == "element" for x in scope.scopes()[: handler.depth])
        is_careful = bool(in_element or world is None or assumed(key))
        is_careful |= bool(handler and assumed(_OVERTAKING) and branching.can_reach(handler))
        if is_careful and handler and not branching.can_reach(handler):
            raise mistake(Lacking, UNREACHABLE)
        if is_careful and not handler and scope.in_scalar_function():
            outside = next(at for at, x in enumerate(scope.scopes()) if x.kind == "element")
            with scope.rewound(outside):
                calls.write_back(with_arrays=False)
            return site
        self.careful.update([key] * is_careful)
        made = replace(site, error=_Error(site.error, key, is_careful))
        self._states[made] = None if handler else self._state()
        return made

    def _may_overtake(self, handler: handlers.Handler | None) -> bool:
        """Whether a check made now has no `handler`, and may fail ahead of one that has."""
        loop = next((each for each in scope.scopes() if each.params), None)
        if loop is None or current.world is None or assumed(_OVERTAKING):
            return False
        if assumed(_PARTLY_HANDLED):
            return handler is None
        is_handled = handler is not None
        if self._is_handled.setdefault(loop.token, is_handled) != is_handled:
            speculation.revise(_PARTLY_HANDLED)
        return False

    def speculate(self, condition: Node, what: str) -> bool | None:
        """What the trace may take `condition` for; None if it must branch. Unless sizes decide it,
        it is taken for true, and the first call that belies that is undone and traced again."""
        if isinstance(known := decide(condition), Const):
            return bool(known.value)
        key = Late((speculation.here(), what), True)
        if assumed(key):
            return None
        plain = message_site(Unsupported, f"it was assumed that {what}", scope.user_line())
        site = replace(plain, error=_Error(plain.error, key, False))
        self._states[site] = None
        scope.require(checks.unless_skipped(condition), site)
        return True

    def _state(self) -> list[Node] | None:
        if any(each.kind == "guarded" for each in scope.scopes()):
            return None
        recipe = Recipe()
        with suppress(Unsupported), scope.unchecked():
            recipe.write_back({})
            return [*recipe.nodes, *[array.node for array, _ in recipe.arrays]]
        return None

    def intercepts(self, condition: Node, site: Site, values: Nodes) -> bool:
        """Does what a careful check needs. Gives whether that stands for the check itself."""
        if self.has_index and site.awaits and not _keeps_indices():
            speculation.revise(_INDICES_IN_ORDER)
        error = site.error
        if not isinstance(error, _Error) or not error.is_careful:
            return False
        fails = prim("invert", condition)
        if not error.key.is_handled:
            pass_over(fails, Side(fails, True, lambda: calls.write_back(with_arrays=False)), False)
            return False
        message = error.plain
        assert isinstance(message, Message)
        shown = tuple(map(weak_scalar, values))
        text: Any = Text(str.format, (message.template, *shown))
        if all(isinstance(value, Const) for value in values):
            text = message.template.format(*shown)
        branching.throw_where(fails, message.kind(text))
        return True

    def watch_foreign(self, op: Foreign) -> None:
        if current.handlers:
            raise mistake(Lacking, UNREACHABLE.replace("a collective operation", "fs.foreign"))
        if current.world is None or not current.world.may_be_changed:
            return
        if assumed(FOREIGN) and calls.is_available():
            calls.write_back(with_arrays=False)
            scope.add_effect(op)
        else:
            self.has_late = self.has_late_foreign = True
            self._states[None] = None

    def watch_host_call(self) -> Callable[[BaseException], object] | None:
        """What marks the error of a host call. None if the state must be written back first."""
        key = Late(speculation.here(), False)
        if not current.world.may_be_changed or assumed(key):
            return None
        self.has_late, self._states[None] = True, None
        return functools.partial(_mark, key)

    def raise_on_host(self, error: BaseException) -> None:
        """For an error that holds more than a check can record."""
        if handlers.taking(handlers.class_of(error)):
            raise mistake(Unsupported, UNREACHABLE)
        if calls.is_available():
            calls.write_back(with_arrays=True)
        with suppress(Unreached):
            calls.raise_(handlers.original(error))

    def finish(self, program: Program) -> tuple[Program, bool]:
        """The program to run; and whether a second run, or a refusal, needs its written inputs as
        they were at first."""
        if not (self._states or program.written):
            return program, False
        found = [node for node in reachable(program.roots) if isinstance(node, Bounded | Check)]
        late = [node.site for node in found if node.site in self._states]
        self.has_late |= bool(late)
        states = [self._states[site] for site in (*late, None) if site in self._states]
        refusals = [x.condition for x in found if isinstance(x, Check) and _is_refusal(x)]
        if not (program.written and (states or refusals)):
            return program, False
        if None in states:
            return program, True
        roots = [*program.effects, *found, *[node for state in states for node in state or ()]]
        needed = set(postorder(roots, _beyond_sizes))
        if not any(program.inputs[at] in needed for at in program.written):
            return program, False
        if states or assumed(_MAY_REFUSE) or not all(map(_can_be_foreseen, refusals)):
            return program, True
        # The call may never reach these refusals, so a failure only asks for another trace.
        plain = message_site(Unsupported, "it was assumed that the sizes lead to no refusal", None)
        site = replace(plain, error=_Error(plain.error, _MAY_REFUSE, False))
        first = build.check(build.anchor(), checks.both(*refusals), (), site)
        self.has_late = True
        return replace(program, effects=(first, *program.effects)), False
