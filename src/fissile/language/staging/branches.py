"""Tracing the two sides of a run-time choice, and joining what they give and what they assign."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

from fissile.ir.array import FALSE, TRUE, Cond, Lambda, Op, build
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import BOOL
from fissile.language.joins.type_join import (
    Capture,
    JoinedType,
    Key,
    Refusal,
    nests,
    refuse,
    shared,
)
from fissile.language.memory.storage import Journal, set_together
from fissile.language.mutation import aliases
from fissile.language.mutation.views import reshape_node
from fissile.language.operands import convert, operand
from fissile.language.optional import as_condition, assume
from fissile.language.staging import raises
from fissile.language.trace import scope
from fissile.language.trace.scope import Scope
from fissile.language.values import Acc, Exp

_T = TypeVar("_T")


def truth(value: Any) -> Node:
    """The user's condition as a boolean scalar."""
    found = operand(as_condition(value))
    if isinstance(found, Acc) and found.ndim:
        size = build.size(found.extents)
        message = (
            "the truth value of an array of {} items is ambiguous: reduce it to a scalar, "
            "or use fs.where to choose for each element"
        )
        scope.require(prim("equal", size, build.ONE), scope.site(ValueError, message), size)
        found = Exp(reshape_node(found.node, ()))
    return convert(found, BOOL)


def finish(make: Callable[[Node], Op], *functions: Lambda) -> Nodes:
    """The results of the operation that `make` builds from an anchor."""
    home = scope.innermost()
    # Outside every scope, only what uses the results can run the checks.
    if home is None or not any(function.effects for function in functions):
        return scope.results(make(scope.anchor()))
    op = make(home.token)
    scope.add_effect(op)
    return scope.results(op)


class Side:
    """`function`, traced for where `condition` is `holds`. Its writes to arrays are undone.

    With no `function`, it stays open for whatever is traced until `close`.
    """

    def __init__(self, condition: Node, holds: bool, function: Callable[[], Any] | None) -> None:
        self.scope, self._journal = Scope("guarded"), Journal()
        with ExitStack() as contexts:
            contexts.enter_context(self._journal)
            contexts.enter_context(self.scope)
            assume(condition, holds)
            self.contexts = contexts.pop_all()
        if function is not None:
            with self.contexts:
                self.close(*raises.guarded(function))

    def close(self, ends: bool, result: Any) -> None:
        #: A side that does not end has raised.
        self.ends, self.result = ends, result
        with self.contexts:
            aliases.write_back(self._journal)
        self.cells = self._journal.snapshot() if ends else {}
        self._journal.restore()

    def resume(self, function: Callable[[], _T]) -> _T:
        """`function()`, at the end of this side."""
        with Journal() as journal, self.scope:
            set_together(self.cells, self.cells.values())
            result = function()
        journal.restore()
        return result


def pass_over(condition: Node, raising: Side, has_raised: bool = True) -> None:
    """Runs `raising` where `condition` holds. The other side can then go on in this scope."""
    join(condition, (raising, Side(condition, False, lambda: None)), ({}, {}))
    if has_raised:
        assume(condition, False)


def join(
    condition: Node,
    sides: Sequence[Side],
    values: Sequence[Mapping[Key, Capture]],
    varying: bool = False,
    on_mismatch: Refusal = refuse,
) -> dict[Key, Any]:
    """The `values` of the side that `condition` picks. The arrays take that side's writes.

    A side leaves out the values that nothing will read. If `varying`, each becomes a run-time value
    of one promoted type. Or else it keeps the type of each side, and stays as it is if they agree.
    """
    layouts: dict[Key, JoinedType] = {}
    for key in {**values[0], **values[1]}:
        first, *others = [each[key] for each in values if key in each]
        try:
            layout = JoinedType.of(first, varying, promotes=varying)
            layouts[key] = layout.widened(others[0], key) if others else layout
        except TypeError as error:
            on_mismatch(key, error)
    cells = list({**sides[0].cells, **sides[1].cells})
    functions = []
    flags = [shared(layouts, given.get) for given in values]
    pairs = list(flags[0] | flags[1])
    for side, given, holds in zip(sides, values, flags, strict=True):
        nodes = side.resume(lambda: [cell.node for cell in cells]) if cells else []
        with side.scope:
            nodes += [n for key, layout in layouts.items() for n in layout.nodes(given.get(key))]
            nodes += [holds.get(pair, FALSE) for pair in pairs]
            functions.append(side.scope.function(nodes))
    results = iter(_chosen(condition, *functions))
    set_together(cells, results)
    return nests(layouts, pairs, results)


def _chosen(condition: Node, then: Lambda, otherwise: Lambda) -> list[Node]:
    """The results of one of two functions. Scalars that neither pins need no branch."""
    inside = frozenset(then.ids + otherwise.ids)
    pairs = list(zip(then.results, otherwise.results, strict=True))
    # Outside every scope, or after a check, a result must wait for what the `Cond` does.
    is_plain = scope.scopes() and not scope.guards_anything(then.effects + otherwise.effects)
    chosen = {
        (a, b): _select(condition, a, b)
        for a, b in pairs
        if is_plain and not a.rank and inside.isdisjoint(a.free | b.free)
    }
    rest = [pair for pair in dict.fromkeys(pairs) if pair not in chosen]
    if rest or not is_plain or then.effects or otherwise.effects:
        yes, no = [
            Lambda(side.token, (), side.effects, tuple([pair[k] for pair in rest]))
            for k, side in enumerate((then, otherwise))
        ]
        chosen.update(zip(rest, finish(lambda at: Cond(at, condition, yes, no), yes, no)))
    return [chosen[pair] for pair in pairs]


def _select(condition: Node, then: Node, otherwise: Node) -> Node:
    """In the form that makes `and` and `or` of booleans."""
    then = TRUE if then is condition else then
    otherwise = FALSE if otherwise is condition else otherwise
    if then is FALSE or otherwise is TRUE:
        return prim("select", prim("invert", condition), otherwise, then)
    return prim("select", condition, then, otherwise)
