"""A loop that gives a whole tile of results runs once for the tile, whatever the tile's layout.

generate(m, 4, n, 4, (i, r, j, c) -> for(...i, j...)[r, c])
->  t = generate(m, n, (i, j) -> for(...i, j...))
    generate(m, 4, n, 4, (i, r, j, c) -> t[i, j][r, c])
"""

from fissile.analysis.accesses import indices_of
from fissile.analysis.loop_nests import rewrite_outside_kernels
from fissile.ir.array import Const, For, Generate, Lambda, Op, Program, While
from fissile.passes.fusion.tiled_folds import materialise, own_loops


def separate_tiles(program: Program) -> Program:
    return rewrite_outside_kernels(program, (For, While), _separated)


def _separated(op: Generate) -> Generate:
    if op.element.effects:
        return op
    while loops := [loop for loop in own_loops(op.element) if _fills_a_tile(op.element, loop)]:
        op = materialise(op, loops[-1])
    return op


def _fills_a_tile(element: Lambda, loop: Op) -> bool:
    """A last axis alone is a record, which lowering writes out."""
    indices = indices_of(element)
    others = [index for index in indices if index.id not in loop.free]
    return (
        isinstance(loop, For | While)
        and others not in ([], indices[-1:], indices)
        and all(isinstance(index.extent, Const) for index in others)
        and not any(result.rank for result in loop.results)
        and len(loop.results) > 1
    )
