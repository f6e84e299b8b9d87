"""The ways to see a loop as one step over several indices: perfect nests, rows, and interchanges.

for i: for j: S(i, j)               ->  (i, j) -> S(i, j)
for i: a[i, :] = v(i)               ->  (i, j) -> a[i, j] = v(i)[j]
for i: for k: for j: S(i, k, j)     ->  (i, j) -> for k: S(i, k, j)
"""

from collections.abc import Iterator

from fissile.analysis.dependence.scalars import is_overwrite
from fissile.analysis.dependence.steps import Step, is_loop
from fissile.analysis.versions import is_single_write, state_of
from fissile.ir.array import Fold, For, IndexVar, Lambda, Permute, Result, build, walk
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of
from fissile.passes import building
from fissile.passes.building import Code, call


class Interchanged(Step):
    """A step with loops sunk into it. Only its first `ordered` indices stood outside them all."""

    def __init__(self, function: Lambda, ordered: int) -> None:
        super().__init__(function)
        self.ordered = ordered


def steps_of(op: For, own: Step) -> Iterator[Step]:
    """The most parallel first. `own` is the step of `op` itself."""
    state, token, indices = state_of(op), build.token(), build.index_vars(op.body.extents)
    found, code = [own], call(op.body, (*indices, *state), token)
    while (
        inner := _only_operation(op, _for_each_row(code, token, indices), state, indices)
    ) is not None:
        function = inner.body if isinstance(inner, For) else inner.element
        more = build.index_vars(function.extents)
        indices += more
        if isinstance(inner, For):
            code = call(function, (*more, *state), token)
        else:
            effects, (keep, *target, item) = call(function, more, token)
            code = Code(effects, (building.write(token, state[0], tuple(target), item, keep),))
        found.append(Step(code.as_function(token, indices + state)))
    for step in reversed(found):
        yield step
        if step is found[-1] and (turned := _interchanged(op, step)) is not None:
            yield turned


def _for_each_row(code: Code, token: Node, indices: Nodes) -> Code:
    """What `token` holds in a step is held by `indices`, so that more indices do not repeat it."""
    return call(code.as_function(token), (), build.anchor(*indices))


def _only_operation(
    op: For, code: Code, state: Nodes, indices: tuple[IndexVar, ...]
) -> For | Permute | None:
    """The loop or the assignment to a slice that is all of `code`, if each step has the same."""
    inner = code.results[0].op if code.results and isinstance(code.results[0], Result) else None
    if not isinstance(inner, For | Permute) or not set(code.effects) <= {inner}:
        return None
    if isinstance(inner, Permute):
        is_plain = inner.collisions == "none" and is_overwrite(inner.combine)
        is_all = (inner.results, inner.defaults) == (code.results, state) and len(state) == 1
        if is_single_write(inner) or not (is_plain and is_all):
            return None
    elif set(zip(inner.init, inner.results)) != set(zip(state, code.results)):
        return None
    elif inner.init != state:
        inner = _reordered(inner, state)
    function = inner.lambdas[0]
    if not all(extent.free <= op.free for extent in function.extents):
        return None
    # What a step computes before `inner` would be computed for each item, but for a row's folds.
    own, inside = {index.id for index in indices} | {x for v in state for x in v.free}, function.ids
    before = _before(function, own - op.free, inside)
    allowed = (Fold,) if isinstance(inner, Permute) else ()
    return None if any(is_loop(n) and not isinstance(n, allowed) for n in before) else inner


def _before(function: Lambda, own: set[int], inside: list[int]) -> list[Node]:
    held = set(body_of(function))
    return [n for n in walk.inside(function.roots, [*own, *inside]) if n not in held]


def _reordered(op: For, init: Nodes) -> For:
    order, (index, *state) = [op.init.index(first) for first in init], op.body.params
    body = op.body.replace(
        params=(index, *[state[at] for at in order]),
        results=tuple([op.body.results[at] for at in order]),
    )
    return op.replace(init=init, body=body)


def _interchanged(op: For, step: Step) -> Step | None:
    """`step` over the indices that its writes depend on, with loops over the others inside."""
    writes = [access for at in step.arrays for access in step.accesses(at) if access.is_write]
    used = {id_ for access in writes for x in access.subscripts or () for id_ in _uses(step, x)}
    outer = [index for index in step.indices if index.id in used]
    if step.scalars or step.indices[-1] not in outer or len(outer) == len(step.indices):
        return None
    if any(isinstance(node, Fold) for node in step.body):
        return None
    values: dict[IndexVar, Node] = dict(zip(outer, build.index_vars(x.extent for x in outer)))

    def nest(anchor: Node, state: Nodes, known: dict[IndexVar, Node]) -> Code:
        sunk = next((index for index in step.indices if index not in known), None)
        if sunk is None:
            return call(step.function, (*[known[x] for x in step.indices], *state), anchor)
        body = lambda token, index, now: nest(token, now, known | {sunk: index})
        return Code.of(building.loop(op, anchor, sunk.extent, state, body, For))

    token, params = build.token(), [x for x in values.values() if isinstance(x, IndexVar)]
    function = nest(token, tuple(step.state), values).as_function(token, (*params, *step.state))
    return Interchanged(function, [index in outer for index in step.indices].index(False))


def _uses(step: Step, subscript: Node) -> frozenset[int]:
    return step.values.of(subscript).free
