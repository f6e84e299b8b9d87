"""Applies what a variant assumes, and gives extents that must agree one name.

    check broadcastable(n, m)                       check broadcastable(n, m)
    generate(broadcast(n, m), i ->          ->      check n == m, or try another variant
      x[stretch(i, n)] + y[stretch(i, m)])          generate(n, i -> x[i] + y[i])

Loop state whose extents cannot change takes those that it starts with.
"""

import functools
import itertools
from dataclasses import replace

from fissile.analysis.effects import is_observable
from fissile.analysis.extents import excess, short_size
from fissile.ir.array import (
    TRUE,
    UNKNOWN,
    Affine,
    Check,
    Cond,
    Const,
    Extent,
    For,
    Input,
    Measure,
    Op,
    Prim,
    Program,
    Result,
    Var,
    While,
    build,
)
from fissile.ir.array.affine import at_most
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import nodes_of, postorder, redirect, redirect_program, rewrite_program
from fissile.ir.errors import WRONG_VARIANT
from fissile.passes.simplify.check_hoisting import hoist_checks
from fissile.passes.simplify.error_order import release_indices
from fissile.passes.simplify.variants import Variant, fixed_extents, guards


def specialise(program: Program, variant: Variant) -> Program:
    entry = guards(program, variant)
    program = _measured(program, fixed_extents(program, variant))
    if not variant.stretching:
        program = _with_swaps_alike(program)
    program = _steady_loop_extents(program, variant.stretching)
    if not variant.stretching:
        program = _unstretched(program)
    speculates = not variant.stretching
    program = release_indices(_unified(hoist_checks(program, speculates), speculates), speculates)
    return replace(program, effects=entry + program.effects)


def _measured(program: Program, fixed: dict[Node, Node]) -> Program:
    targets = dict(fixed)
    for array in program.inputs:
        if UNKNOWN in array.extents:
            extents = [
                Measure(array.source, a) if e is UNKNOWN else e for a, e in enumerate(array.extents)
            ]
            targets[array] = Input(array.source, array.dtype, tuple(extents))
    return redirect_program(program, targets)


def _with_swaps_alike(program: Program) -> Program:
    """Assumes that arguments which take each other's place in a loop's state have one shape; and
    that one from which a loop starts is as long as the few items that its steps give."""
    pairs: list[tuple[Node, Node]] = []
    for loop in nodes_of(program):
        if isinstance(loop, While | For):
            state = [param for param in loop.body.params if isinstance(param, Var)]
            for start, result in zip(loop.init, loop.body.results):
                if result in state:
                    pairs += zip(start.shape, loop.init[state.index(result)].shape)
                elif (short_size(result.shape) or 0) > 1:
                    pairs += zip(start.shape, result.shape)
    checks = build.live_effects(
        build.check(TRUE, build.prim("equal", *pair), (), WRONG_VARIANT)
        for pair in pairs
        if isinstance(pair[0], Measure) and isinstance(pair[1], Measure | Const)
    )
    return _unified(replace(program, effects=checks + program.effects), True) if checks else program


def _steady_loop_extents(program: Program, stretching: bool) -> Program:
    steady: dict[Node, Node] = {}

    @functools.cache  # in a chain of branches, both sides lead to the branch before
    def sources(extent: Node) -> frozenset[Node]:
        """The extents that `extent` is the broadcast of. Without stretching, it equals each."""
        while extent in steady:
            extent = steady[extent]
        match extent:
            case Prim("broadcast", _, args):
                found = frozenset[Node]().union(*map(sources, args)) - {build.ONE}
                if not stretching:
                    wide = [each for each in found if not _is_thin(*redirect([each], steady))]
                    found = frozenset(wide) or found
                return found or frozenset([build.ONE])
            case Extent(Result(Cond(_, _, then, otherwise), position), axis):
                a, b = (sources(side.results[position].shape[axis]) for side in (then, otherwise))
                if agree(a, b):
                    return a & b
        return frozenset([extent])

    def agree(a: frozenset[Node], b: frozenset[Node]) -> bool:
        return a == b if stretching else not a.isdisjoint(b)

    targets: dict[Node, Node] = {}
    for loop in nodes_of(program):
        if not isinstance(loop, While | For):
            continue
        state = [param for param in loop.body.params if isinstance(param, Var)]
        axes = [
            (k, a) for k, var in enumerate(state) for a, e in enumerate(var.extents) if e is UNKNOWN
        ]
        steady.update({state[k].shape[a]: loop.init[k].shape[a] for k, a in axes})
        sources.cache_clear()
        while changing := [
            (k, a)
            for k, a in axes
            if not agree(sources(loop.body.results[k].shape[a]), sources(loop.init[k].shape[a]))
        ]:
            for k, a in changing:
                axes.remove((k, a))
                del steady[state[k].shape[a]]
            sources.cache_clear()
        steady.update({Result(loop, k).shape[a]: loop.init[k].shape[a] for k, a in axes})
        for function in loop.lambdas:
            for k, var in enumerate(p for p in function.params if isinstance(p, Var)):
                start = loop.init[k].shape
                extents = tuple(
                    start[a] if (k, a) in axes else e for a, e in enumerate(var.extents)
                )
                if extents != var.extents:
                    targets[var] = Var(var.id, var.dtype, extents)
    return redirect_program(program, targets)


def _from_arguments(roots: Nodes) -> set[Node]:
    """The nodes that follow from scalar arguments and shapes alone, with no loop and no read."""
    cheap: set[Node] = set()
    for node in postorder(roots):
        simple = isinstance(node, Cond) or not (node.rank or isinstance(node, Op))
        if simple and all(operand in cheap for operand in node.operands):
            cheap.add(node)
    return {node for node in cheap if not node.free}


def _is_thin(extent: Node) -> bool:
    """Whether `extent` is at most 1, like that of `x[:1]`. It is then assumed to be stretched."""
    return at_most(extent, build.ONE)


def _unstretched(program: Program) -> Program:
    def rule(node: Node) -> Node | None:
        match node:
            case Prim("broadcast", _, args):
                return next((extent for extent in args if not _is_thin(extent)), args[0])
            case Prim("stretch", _, (index, own, full)):
                return build.prim("stretch", index, build.ONE, full) if _is_thin(own) else index
            case Check(anchor, Prim("broadcastable" | "stretchable" as op, _, args)):
                stretched = args if op == "broadcastable" else args[:1]
                pairs: list[Nodes] = [(each, build.ONE) for each in stretched if _is_thin(each)]
                assumed = [
                    build.check(anchor, build.prim("equal", *pair), (), WRONG_VARIANT)
                    for pair in pairs or [_wholes(*args)]
                ]
                return build.anchor(node, *assumed)
        return None

    return rewrite_program(program, rule)


def _unified(program: Program, speculates: bool) -> Program:
    """Moves cheap checks to the front, so that all that follows may rely on them.

    One that would overtake another error only chooses the variant there.
    """
    cheap = _from_arguments(program.roots)
    movable = _before_raise(program.effects, cheap)
    late = [x for x in itertools.dropwhile(cheap.__contains__, movable) if x in cheap]
    if speculates and (guessed := _as_guards(late)):
        return _unified(redirect_program(program, guessed), speculates)
    staying = {effect for effect in late if not _is_guard(effect)}
    first = [effect for effect in movable if effect in cheap and effect not in staying]
    moved = set(first)
    agreements = [node.condition for node in postorder(first, _waits) if isinstance(node, Check)]
    proved: dict[Node, Node] = {}
    for node in nodes_of(program):
        if isinstance(node, Check) and node.site is WRONG_VARIANT and node.condition in cheap:
            first.append(Check(TRUE, node.condition, (), WRONG_VARIANT))
            agreements.append(node.condition)
    for condition in dict.fromkeys(agreements):
        match condition:
            case Prim("equal", _, (a, b)) if a.dtype == build.ZERO.dtype:
                pair = redirect((a, b), proved)
                kept, dropped = sorted(pair, key=_preference)
                if isinstance(kept, Measure) and _sliced(dropped) not in (None, kept):
                    kept, dropped = dropped, kept  # so that their difference stays known
                if kept is not dropped and not isinstance(dropped, Const | Input):
                    proved[dropped] = kept
    rest = replace(program, effects=tuple(e for e in program.effects if e not in moved))
    # A replacement can make a node equal to one that is replaced in turn.
    while (unified := redirect_program(rest, proved)) != rest:
        rest = unified
    return replace(rest, effects=build.live_effects(first) + rest.effects)


def _sliced(extent: Node) -> Node | None:
    """The argument's extent of which `extent` is all but a few items."""
    match extent:
        case Prim("maximum", _, (Affine((Measure() as whole,), (1,)), Const())):
            return whole
    return None


def _wholes(left: Node, right: Node) -> Nodes:
    """Two extents; or those that they are slices of, if both leave out as many items."""
    a, b = _sliced(left), _sliced(right)
    if a is None or b is None or excess(left, a) != excess(right, b):
        return left, right
    return a, b


def _before_raise(effects: Nodes, cheap: set[Node]) -> Nodes:
    """Those before the first `raise` or host call that cannot move, which no error may overtake."""
    for position, effect in enumerate(effects):
        inside = postorder([effect]) if isinstance(effect, Op) and effect not in cheap else ()
        if any(map(is_observable, inside)):
            return effects[:position]
    return effects


def _as_guards(effects: list[Node]) -> dict[Node, Node]:
    """Checks that leave their errors to the general variant, where they stay in their places."""
    return {
        effect: Check(effect.anchor, effect.condition, (), WRONG_VARIANT)
        for effect in postorder(effects, _waits)
        if isinstance(effect, Check) and not _is_guard(effect)
    }


def _is_guard(effect: Node) -> bool:
    return isinstance(effect, Check) and effect.site is WRONG_VARIANT


def _waits(node: Node) -> Nodes:
    return getattr(node, "waits", ())


def _preference(extent: Node) -> tuple[bool, int, int]:
    return not isinstance(extent, Const), extent.depth, extent.serial
