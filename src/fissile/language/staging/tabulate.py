"""Tracing a scalar function over an index space: the core of `generate`, `map` and the rest."""

from collections.abc import Callable
from typing import Any

from fissile.ir.array import Cond, Generate, Lambda, Result, build, walk
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.language.broadcasting import shape_site
from fissile.language.operands import node_of
from fissile.language.pytrees import flatten
from fissile.language.records import record
from fissile.language.trace import scope
from fissile.language.trace.scope import Scope


def tabulate(shape: Nodes, element: Callable[[Nodes], Any]) -> Any:
    """The nest of arrays that holds `element(indices)` at each index of the checked `shape`.

    The axes of an array that `element` returns become trailing axes.
    """
    if not shape:
        fields = record(element(()))
        return fields.holding([n if n.rank else scope.carry_checks(n) for n in fields.nodes])
    indices = build.index_vars(shape)
    with Scope("element", indices) as body:
        fields = record(element(indices))
        if not fields.fields:
            raise scope.mistake(TypeError, f"the function returned {fields.structure}, not a value")
        nodes = fields.nodes
    anchor = scope.anchor()
    groups: dict[Nodes, list[Node]] = {}
    for node in dict.fromkeys(nodes):
        groups.setdefault(node.shape, []).append(node)
    arrays: dict[Node, Node] = {}
    for trailing, members in groups.items():
        function = body.function(members)
        if arrays:
            function = _copy(function)
        if trailing:
            function = _with_trailing_axes(function, anchor)
        arrays.update(zip(members, scope.results(Generate(anchor, function)), strict=True))
    return fields.holding([arrays[node] for node in nodes])


def with_all_checks(made: Any) -> Any:
    """`made`, from `tabulate`. Its elements are checked here, also those that no result needs."""
    for leaf in flatten(made)[0] if scope.scopes() else ():
        if isinstance(node := node_of(leaf), Result) and any(f.effects for f in node.op.lambdas):
            scope.add_effect(node.op)
    return made


def _copy(function: Lambda) -> Lambda:
    token, indices = build.token(), build.index_vars(function.extents)
    return Lambda(token, indices, *walk.instantiate(function, indices, token))


def _with_trailing_axes(function: Lambda, anchor: Node) -> Lambda:
    """`function`, whose results are arrays of one shape, as a function of their indices too."""
    own = shape = function.results[0].shape
    effects = function.effects
    if any(not extent.free.isdisjoint(function.ids) for extent in own):
        first = _first_shape(function, anchor)
        pairs = zip(own, first, strict=True)
        shape = tuple([a if a.free.isdisjoint(function.ids) else b for a, b in pairs])
        template = "the function must return the same shape for every element, not {} and {}"
        site = shape_site(template, shape, own)
        for a, b in zip(own, shape, strict=True):
            effects += (build.check(function.token, prim("equal", a, b), shape + own, site),)
    # What waits for the token would run again for each trailing item, so it waits for the row.
    row = build.anchor(anchor, *function.params)
    roots = walk.substitute(effects + function.results, {function.ids[0]: row})
    effects, inner = build.live_effects(roots[: len(effects)]), build.index_vars(shape)
    results = tuple([build.index(result, inner) for result in roots[-len(function.results) :]])
    return Lambda(function.token, function.params + inner, effects, results)


def _first_shape(function: Lambda, anchor: Node) -> Nodes:
    """The shape of the first element; or zeros, if there is none."""
    shape = function.results[0].shape
    token = build.token()
    origin = [build.pin(token, ZERO)] * len(function.params)
    measure = Lambda(function.token, function.params, function.effects, shape)
    first = Lambda(token, (), *walk.instantiate(measure, origin, token))
    exists = build.conjunction(prim("less", ZERO, extent) for extent in function.extents)
    chosen = Cond(anchor, exists, first, build.function((), [ZERO] * len(shape)))
    return tuple([prim("maximum", extent, ZERO) for extent in scope.results(chosen)])
