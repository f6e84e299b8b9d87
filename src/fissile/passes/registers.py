"""A loop that gives a whole tile of results runs once for the tile, whatever the tile's layout.

generate(m, 4, n, 4, (i, r, j, c) -> for(...i, j...)[r, c])
->  t = generate(m, n, (i, j) -> for(...i, j...))
    generate(m, 4, n, 4, (i, r, j, c) -> t[i, j][r, c])
"""

from fissile.ir.array import Const, For, Generate, Lambda, Op, Program, While
from fissile.ir.node import Node
from fissile.ir.walk import postorder, rewrite_program
from fissile.passes.accesses import indices_of
from fissile.passes.nests import Nests, in_kernel
from fissile.passes.tiled_folds import own_loops, stored_apart


def separate_tiles(program: Program) -> Program:
    if not any(isinstance(node, For | While) for node in postorder(program.roots)):
        return program
    nests = Nests(program.roots)

    def rule(node: Node) -> Node | None:
        if not isinstance(node, Generate) or in_kernel(nests.of(node)) or node.element.effects:
            return None
        while loops := [op for op in own_loops(node.element) if _fills_a_tile(node.element, op)]:
            node = stored_apart(node, loops[-1])
        return node

    return rewrite_program(program, rule)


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
