"""Joins axes that a loop walks as one run of memory, and leaves each fold with a single index.

generate((n, 3), (i, j) -> 2 * x[i, j])   ->  reshape(generate(3 * n, t -> 2 * flat(x)[t]), (n, 3))
fold((n, m), (i, j) -> x[i, j + 1])       ->  fold(n, i -> fold(m, j -> x[i, j + 1]))
"""

from collections.abc import Callable

from fissile.analysis.accesses import reads_cost, reads_in
from fissile.analysis.layouts import Layouts
from fissile.analysis.loop_nests import indices_of
from fissile.ir.array import (
    Fold,
    Generate,
    Lambda,
    Permute,
    Program,
    Reshape,
    Result,
    build,
)
from fissile.ir.array.node import Node
from fissile.ir.array.walk import (
    body_of,
    instantiate,
    nodes_of,
    redirect_program,
    rewrite_program,
)
from fissile.passes.fusion.tiles import chained
from fissile.passes.loops.collapsed_indices import joined


def _along_memory(element: Lambda, layouts: Layouts) -> Lambda:
    """`element` with the index last along which its reads are cheapest."""
    if len(element.params) < 2:
        return element
    body, indices = body_of(element), indices_of(element)
    used = [index for index in indices if any(index in node.operands for node in reads_in(body))]
    best = min(reversed(used or indices), key=lambda index: reads_cost(layouts, body, index))
    if reads_cost(layouts, body, indices[-1]) < 2 * reads_cost(layouts, body, best):
        return element
    order = (*[index for index in indices if index is not best], best)
    return Lambda(element.token, order, element.effects, element.results)


def _nested(fold: Fold) -> Fold:
    """`fold` with one index, and a fold over the others as its element."""
    first, *others = fold.element.params
    if not others:
        return fold
    element = fold.element
    combine = fold.combine
    params = tuple(build.var(param.dtype) for param in combine.params)
    token = build.token()
    inner = fold.replace(
        anchor=build.anchor(fold.anchor, first),
        element=element.replace(params=tuple(others)),
        combine=Lambda(token, params, *instantiate(combine, params, token)),
    )
    return fold.replace(element=build.function((first,), _nested(inner).results))


def _flat_arrays(program: Program, layouts: Layouts, wanted: Callable[[Generate], bool]) -> Program:
    targets: dict[Node, Node] = {}
    for op in nodes_of(program):
        if isinstance(op, Generate) and wanted(op):
            element = joined(op.element, layouts)
            if element is not op.element:
                flat = op.replace(element=element)
                for old, new in zip(op.results, flat.results):
                    targets[old] = Reshape(op.anchor, new, old.shape)
    return redirect_program(program, targets)


def flatten_reshaped(program: Program, layouts: Layouts) -> Program:
    """Flattens the arrays that are reshaped, so that they can be fused through the reshape."""
    reshaped = {
        node.array.op
        for node in nodes_of(program)
        if isinstance(node, Reshape) and isinstance(node.array, Result)
    }
    return _flat_arrays(program, layouts, reshaped.__contains__) if reshaped else program


def flatten(program: Program, layouts: Layouts) -> Program:
    def rule(node: Node) -> Node | None:
        if not isinstance(node, Fold | Permute):
            return None
        unordered = isinstance(node, Fold) and node.commutative
        element = _along_memory(node.element, layouts) if unordered else node.element
        flat = node.replace(element=joined(element, layouts))
        return _nested(flat) if isinstance(flat, Fold) else flat

    program = rewrite_program(program, rule)
    stages = chained(program)
    return _flat_arrays(program, layouts, lambda op: op not in stages)
