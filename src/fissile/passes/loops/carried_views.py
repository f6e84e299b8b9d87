"""A loop that only slices an array carries where the slice starts and ends, and copies nothing.

for a = x:  a[10:]        ->        for (start, n) = (0, len(x)):  (start + 10, n - 10)
"""

from collections.abc import Iterable

from fissile.analysis.effects import is_observable
from fissile.analysis.versions import state_of
from fissile.ir.array import (
    Cond,
    For,
    Generate,
    Index,
    Lambda,
    Program,
    Result,
    Var,
    While,
    affine,
    build,
)
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, nodes_of, redirect_program, rewrite_inside, substitute
from fissile.ir.types import I64
from fissile.passes.building import call


def carry_views(program: Program) -> Program:
    while found := next(filter(None, map(_improved, nodes_of(program))), None):
        program = redirect_program(program, found)
    return program


def _improved(op: Node) -> dict[Node, Node] | None:
    if not isinstance(op, For | While):
        return None
    for at, (old, new) in enumerate(zip(state_of(op), op.body.results)):
        if old.rank and new is not old and _window(new, old) is not None:
            return _with_window(op, at)
    return None


def _window(array: Node, whole: Node, others: set[Node] | None = None) -> Nodes | None:
    """If `array` is a slice of `whole`: where it starts on each axis, and then its extents.

    `others` have proved to be none. In a chain of branches, both sides lead to the one before.
    """
    others = set() if others is None else others
    if array in others:
        return None
    match array:
        case _ if array is whole:
            return (*[ZERO] * whole.rank, *whole.shape)
        case Result(Generate(_, element), position) if not element.effects:
            item = element.results[position]
            if not isinstance(item, Index) or not item.array.rank == array.rank == whole.rank:
                return None
            pairs = zip(item.indices, element.params)
            shifts = [affine.from_form(affine.difference(*pair)) for pair in pairs]
            older = _window(item.array, whole, others)
            if older is None or any(not x.free.isdisjoint(element.ids) for x in (*shifts, *older)):
                return None
            return (*[prim("add", *pair) for pair in zip(older, shifts)], *array.shape)
        case Result(Cond() as branch, position):
            sides = [_side(side, side.results[position], whole, others) for side in branch.lambdas]
            if None not in sides:
                return branch.replace(then=sides[0], otherwise=sides[1]).results
            others.add(array)
    return None


def _side(side: Lambda, array: Node, whole: Node, others: set[Node]) -> Lambda | None:
    window = _window(array, whole, others)
    if window is None or any(map(is_observable, body_of(side))):
        return None
    token = build.token()
    return call(side.replace(results=window), (), token).as_function(token)


def _without_choices(function: Lambda, whole: Node) -> Lambda:
    """A branch that picks one slice or another gives the window, and not the items."""

    def rule(_: Node, node: Node) -> Node | None:
        if not (isinstance(node, Result) and isinstance(node.op, Cond) and node.rank):
            return None
        window = _window(node, whole)
        return None if window is None else _view(node.op.anchor, whole, window)

    return rewrite_inside(function, rule)


def _view(anchor: Node, array: Node, window: Nodes) -> Node:
    """`window` has a start for each axis, and then an extent. The clamps only show their sizes."""
    clamped = [
        prim("minimum", prim("maximum", x, ZERO), n) for x, n in zip(window, array.shape * 2)
    ]

    def item(at: Nodes) -> Iterable[Node]:
        return [Index(array, tuple([prim("add", *pair) for pair in zip(at, clamped)]))]

    return build.generate(anchor, tuple(clamped[array.rank :]), item).results[0]


def _with_window(op: For | While, position: int) -> dict[Node, Node]:
    array = op.init[position]

    def spliced(nodes: Nodes, window: Nodes) -> Nodes:
        """The window goes last, so that the other positions only close up."""
        return (*nodes[:position], *nodes[position + 1 :], *window)

    def rebuilt(function: Lambda) -> Lambda:
        old, window = state_of(op, function)[position], [build.var(I64) for _ in array.shape * 2]
        is_body, function = function is op.body, _without_choices(function, old)
        results = function.results
        if is_body:
            new = _window(results[position], old)
            assert new is not None
            starts = [prim("add", *pair) for pair in zip(window[: array.rank], new)]
            results = spliced(results, (*starts, *new[array.rank :]))
        view = _view(function.token, array, tuple(window))
        assert isinstance(old, Var)
        roots = substitute(function.effects + results, {old.id: view})
        params = (*[param for param in function.params if param is not old], *window)
        count = len(function.effects)
        return Lambda(function.token, params, build.live_effects(roots[:count]), roots[count:])

    init = spliced(op.init, (*[ZERO] * array.rank, *array.shape))
    made = type(op)(op.operands[0], init, *map(rebuilt, op.lambdas)).mark(op.line)
    results = [*made.results[: -2 * array.rank]]
    results.insert(position, _view(op.operands[0], array, made.results[-2 * array.rank :]))
    return {op: made, **dict(zip(op.results, results))}
