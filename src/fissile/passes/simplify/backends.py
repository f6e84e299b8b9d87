"""Settles the choices that depend on the back end, and empties the branches that it never takes.

cond(runs_on("cuda"), -> foreign(x), -> x + 1)     ->     cond(false, -> [], -> x + 1)

`simplify` then inlines the other branch.
"""

from fissile.ir.array import FALSE, TRUE, Cond, Const, Lambda, Program, RunsOn, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import nodes_of, rewrite_program


def for_backend(program: Program, backend: str) -> Program:
    def settled(node: Node) -> Node | None:
        match node:
            case RunsOn(name):
                return TRUE if name == backend else FALSE
            case Cond(anchor, Const() as known, then, otherwise):
                sides = (then, _empty(otherwise)) if known.value else (_empty(then), otherwise)
                return Cond(anchor, known, *sides)
        return None

    if not any(isinstance(node, RunsOn) for node in nodes_of(program)):
        return program
    return rewrite_program(program, settled)


def _empty(side: Lambda) -> Lambda:
    return build.function((), [build.blank(node.dtype, node.rank) for node in side.results])
