"""Branches and loops on run-time values, for scalars and arrays alike."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fissile.ir import build
from fissile.ir.affine import is_small
from fissile.ir.array import Cond, For, Lambda, Op, Var, While
from fissile.ir.build import ZERO, blank, prim
from fissile.ir.node import Node, Nodes
from fissile.ir.types import BOOL
from fissile.language import scope
from fissile.language.calls import invoke
from fissile.language.indices import integer
from fissile.language.nests import Structure
from fissile.language.operands import Type, convert, operand, promote, rank_of, type_of
from fissile.language.optional import as_condition, assume
from fissile.language.records import BLANK, Record, record
from fissile.language.scope import Scope, mistake
from fissile.language.values import Exp, wrap


class _Layout(NamedTuple):
    """What a loop's state, or the results of two branches, have in common."""

    structure: Structure
    types: list[Type]
    ranks: list[int]

    @staticmethod
    def of(value: Record) -> "_Layout":
        fields = value.fields
        return _Layout(value.structure, list(map(type_of, fields)), list(map(rank_of, fields)))

    def join(self, other: Record, what: str) -> "_Layout":
        """The layout that holds `other` too. It is optional where only one of them is None."""
        structure = self.structure.either(other.structure)
        fields = other.fields_like(structure, what)
        flag, pairs = type_of(True), zip(self.types, self.ranks, strict=True)
        own = structure.arrange(self.structure, pairs, (flag, 0), (flag, None))
        assert own is not None
        types, ranks = [], []
        for (known, rank), field in zip(own, fields, strict=True):
            if rank not in (None, rank_of(field)) and field is not BLANK:
                message = f"{what} must have the same rank, not {rank} and {rank_of(field)}"
                raise mistake(TypeError, message)
            types.append(promote(known, type_of(field)))
            ranks.append(rank_of(field) if rank is None else rank)
        return _Layout(structure, types, ranks)

    def variables(self) -> tuple[Var, ...]:
        return tuple([build.var(t.dtype, r) for t, r in zip(self.types, self.ranks, strict=True)])

    def nodes(self, value: Record) -> Nodes:
        """The fields of `value`, which has been joined, in this layout."""
        fields = zip(value.fields_like(self.structure, ""), self.types, self.ranks, strict=True)
        return tuple(
            [blank(t.dtype, r) if f is BLANK else convert(f, t.dtype) for f, t, r in fields]
        )

    def nest(self, nodes: Sequence[Node]) -> Any:
        return self.structure.build(wrap(n, t.weak) for n, t in zip(nodes, self.types, strict=True))


def truth(value: Any) -> Node:
    """The user's condition as a boolean scalar."""
    found = operand(as_condition(value))
    if rank_of(found):
        raise mistake(
            ValueError,
            f"the truth value of the array {found!r} is ambiguous: reduce it to a scalar, "
            "or use fs.where to choose for each element",
        )
    return convert(found, BOOL)


def _finish(make: Callable[[Node], Op], *functions: Lambda) -> Nodes:
    """The results of the operation that `make` builds from an anchor."""
    home = scope.innermost()
    # Outside every scope, only what uses the results can run the checks.
    if home is None or not any(function.effects for function in functions):
        return scope.results(make(scope.anchor()))
    op = make(home.token)
    scope.add_effect(op)
    return scope.results(op)


def cond(p: Any, then_fn: Callable[[], Any], else_fn: Callable[[], Any]) -> Any:
    """`then_fn()` if `p`, or else `else_fn()`. Both are traced, but only the one taken runs.

    The results have the same structure and ranks, and take their promoted common types.
    """
    condition = truth(p)
    with Scope("guarded") as then_scope:
        assume(condition)
        first = record(invoke(then_fn))
    with Scope("guarded") as else_scope:
        assume(condition, False)
        second = record(invoke(else_fn))
        layout = _Layout.of(first).join(second, "the two branches")
        otherwise = else_scope.function(layout.nodes(second))
    with then_scope:
        then = then_scope.function(layout.nodes(first))
    return layout.nest(_finish(lambda at: Cond(at, condition, then, otherwise), then, otherwise))


def _trace_body(
    state: Record, extents: Nodes, step: Callable[[Nodes, Any], Any]
) -> tuple[_Layout, Lambda]:
    """Traces `step(indices, state)` until the state keeps its types, which only ever widen."""
    layout = _Layout.of(state)
    while True:
        indices, variables = build.index_vars(extents), layout.variables()
        with Scope("guarded", (*indices, *variables)) as body:
            new = record(step(indices, layout.nest(variables)))
            wider = layout.join(new, "the state before and after the loop's body")
            if wider == layout:
                return layout, body.function(layout.nodes(new))
        layout = wider


def while_loop(test: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    """Repeats `state = body(state)` while `test(state)`, and returns the last state.

    The state keeps its structure and ranks, and takes promoted types. Its extents may change.
    """
    first = record(state)
    layout, step = _trace_body(first, (), lambda _, current: invoke(body, current))
    variables = layout.variables()
    with Scope("guarded", variables) as head:
        goes_on = head.function([truth(invoke(test, layout.nest(variables)))])
    init = layout.nodes(first)
    return layout.nest(_finish(lambda at: While(at, init, goes_on, step), goes_on, step))


def for_loop(lo: Any, hi: Any, body: Callable[[Any, Any], Any], state: Any) -> Any:
    """Repeats `state = body(i, state)` for each `i` in `range(lo, hi)`, as `while_loop` does."""
    start, stop = integer(lo, "a loop's bound"), integer(hi, "a loop's bound")
    first = record(state)

    def indexed(indices: Nodes, current: Any) -> Any:
        return invoke(body, Exp(prim("add", start, indices[0]), weak=True), current)

    layout, step = _trace_body(first, (_trips(start, stop),), indexed)
    init = layout.nodes(first)
    return layout.nest(_finish(lambda at: For(at, init, step), step))


def _trips(start: Node, stop: Node) -> Node:
    if start is not ZERO and not (is_small(start) and is_small(stop)):
        stop = prim("maximum", start, stop)  # or the difference could wrap to a positive count
    return prim("maximum", prim("subtract", stop, start), ZERO)
