"""`sum`, `min`, `any` and the like over a comprehension, which may then be a run-time loop.

sum(x[i] for i in range(n) if p(i))    ->  total = 0
                                           for i in range(n):
                                               if p(i): total = total + x[i]
"""

import builtins
import math
from collections.abc import Callable
from typing import Any, TypeAlias

from fissile.language.conversion.branching import NO_VARIABLES, choose, if_, negation, test
from fissile.language.conversion.exit_flags import Exit, Outcome
from fissile.language.conversion.overloads import extreme
from fissile.language.numbers import checks
from fissile.language.optional import is_none

#: Runs the comprehension's loops, and hands each element to its argument.
Loops: TypeAlias = Callable[[Callable[[Any], Outcome | None]], Outcome]


def _fold(loops: Loops, total: Any, combine: Callable[[Any, Any], Any]) -> Any:
    totals = [total]  # unlike a variable's, its values must agree at once

    def take(item: Any) -> None:
        totals[0] = combine(totals[0], item)

    loops(take)
    return totals[0]


def _search(loops: Loops, wanted: bool) -> Any:
    """Whether the truth of some element is `wanted`. It stops at the first."""

    def take(item: Any) -> Outcome:
        found = test(item) if wanted else negation(test(item))
        return if_(found, lambda: Outcome({Exit.RETURNED: True}), None, NO_VARIABLES)

    return loops(take).ways.get(Exit.RETURNED, False)


def _extreme(name: str, loops: Loops) -> Any:
    def combine(best: Any, item: Any) -> Any:
        return choose(test(is_none(best)), lambda: item, lambda: extreme(name, best, item))

    best = _fold(loops, None, combine)
    if best is None:
        return getattr(builtins, name)(())  # Python's own error
    if isinstance(is_empty := is_none(best), bool):
        return best
    checks.fail_as(is_empty.node, getattr(builtins, name), ())
    return best._parts()[2]


_REDUCTIONS: dict[int, Callable[[Loops], Any]] = {
    id(sum): lambda loops: _fold(loops, 0, lambda total, item: total + item),
    id(math.prod): lambda loops: _fold(loops, 1, lambda total, item: total * item),
    id(min): lambda loops: _extreme("min", loops),
    id(max): lambda loops: _extreme("max", loops),
    id(any): lambda loops: _search(loops, True),
    id(all): lambda loops: negation(_search(loops, False)),
}


def reduction(function: Any, loops: Loops, plain: Callable[[Any], Any]) -> Any:
    """`function` of a comprehension. `plain(function)` makes that call as it was written."""
    found = _REDUCTIONS.get(id(function))
    return plain(function) if found is None else found(loops)
