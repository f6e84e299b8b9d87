"""Lets an index be checked where its item is needed, unless another error could then overtake it.

    bounded(i, n)                           bounded(i, n)
    check k != 0                    ->      check k != 0
    for j < m: bounded(j, n); ...           for j < m: ...

The tracer makes an effect of every index, or of none. By now a variant has proved most checks of
shapes and of arithmetic, or has moved them to its entry. One that `speculates` keeps a gather fused
across the checks of shapes that are left.
"""

import functools
from collections.abc import Callable
from dataclasses import replace

from fissile.ir.array import Bounded, Check, Cond, For, Foreign, Lambda, Op, Program, While
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import postorder, reachable, rewrite_program
from fissile.ir.errors import Awaits, Site
from fissile.ir.types import I64


def release_indices(program: Program, speculates: bool) -> Program:
    inner = [x for f in reachable(program.roots) if isinstance(f, Lambda) for x in f.effects]
    if not any(map(_is_index, [*program.effects, *inner])):
        return program
    overtaken = _overtaken(program.effects, speculates)
    is_kept = lambda index: index.site in overtaken
    rule = lambda node: with_indices(node, is_kept) if isinstance(node, Lambda) else None
    program = rewrite_program(program, rule)
    return replace(program, effects=_kept(program.effects, is_kept))


def with_indices(function: Lambda, is_kept: Callable[[Bounded], bool]) -> Lambda:
    """`function`, whose effects keep only those indices, and no operation that has none left."""
    effects = _kept(function.effects, is_kept)
    return Lambda(function.token, function.params, effects, function.results)


def _kept(effects: Nodes, is_kept: Callable[[Bounded], bool]) -> Nodes:
    def stays(effect: Node) -> bool:
        if _is_index(effect):
            return isinstance(effect, Bounded) and is_kept(effect)
        lambdas = effect.lambdas if isinstance(effect, Op) else ()
        return not lambdas or any(function.effects for function in lambdas)

    return tuple(filter(stays, effects))


def _is_index(effect: Node) -> bool:
    """Whether `effect` is a `Bounded`, or the position that is left of one which is proved."""
    return not isinstance(effect, Op) and effect.dtype == I64 and not effect.rank


def _overtaken(effects: Nodes, speculates: bool) -> set[Site]:
    """The sites of the indices among `effects`, at any depth, that another error may follow."""
    found: set[Site] = set()
    for_arrays = Awaits.ALL if speculates else Awaits.SCALARS

    @functools.cache
    def visit(effects: Nodes, later: Awaits, needed: Awaits) -> Awaits:
        """Gives the most that a check awaits, among `effects` or `later`."""
        for effect in reversed(effects):
            if isinstance(effect, Bounded):
                found.update([effect.site] * (later >= needed))
            elif isinstance(effect, Op) and effect.lambdas:
                own = needed if isinstance(effect, Cond | For | While) else for_arrays
                later = max([visit(f.effects, later, own) for f in effect.lambdas])
                if isinstance(effect, For | While):  # each step is followed by the next
                    for function in effect.lambdas:
                        visit(function.effects, later, own)
            else:
                later = max(later, *map(_awaited, postorder([effect], _waits)))
        return later

    visit(effects, Awaits.NONE, Awaits.SCALARS)
    return found


def _awaited(effect: Node) -> Awaits:
    if isinstance(effect, Check):
        return effect.site.awaits
    return Awaits.ALL if isinstance(effect, Foreign) else Awaits.NONE


def _waits(node: Node) -> Nodes:
    return getattr(node, "waits", ())
