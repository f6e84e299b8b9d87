"""Chooses between compiled code and LAPACK for a matrix or a stack, and loops over the stack.

One call to LAPACK costs less than compiling. So small matrices are compiled only where there would
be many calls or many matrices: in a loop, in a scalar function, or as a stack.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fissile.ir.array import FALSE, TRUE, For, Lambda, Permute, Var, build
from fissile.ir.array.build import ONE, const, prim, unravel
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import C128, F64, DType
from fissile.language.broadcasting import read
from fissile.language.interop.facts import decide
from fissile.language.trace import scope
from fissile.library.linalg import lapack
from fissile.library.linalg.small import Outcome

#: Up to this many rows and columns, plain loops are as fast as LAPACK's.
MOST_ROWS = 16


def factorise(
    name: str,
    routine: Callable[..., Outcome],
    args: Sequence[Any],
    batch: Nodes,
    results: Sequence[tuple[DType, Nodes]],
    **options: Any,
) -> list[Any]:
    """`np.linalg`'s function of that `name`. Each of `results` has its shape for one matrix."""
    nodes = [arg.node for arg in args]
    whole = [(dtype, (*batch, *shape)) for dtype, shape in results]
    sizes = dict.fromkeys(extent for node in nodes for extent in node.shape[-2:])
    is_small = build.conjunction(prim("less_equal", size, const(MOST_ROWS)) for size in sizes)
    is_repeated = any(each.params for each in scope.scopes())
    # By a guard if the inputs tell, so that large matrices do not wait for the loops to compile.
    if lapack.is_reachable() and (not (batch or is_repeated) or decide(is_small) is FALSE):
        return lapack.call(name, args, *whole, **options)

    def compiled(anchor: Node, most: Node | None = None) -> Nodes:
        one = functools.partial(_for_one, routine, nodes, batch, most)
        return _for_each(anchor, batch, results, one)

    if is_small is TRUE or not lapack.is_reachable():
        *found, has_failed = compiled(scope.anchor())
    else:
        *found, has_failed = build.branch(
            is_small,
            lambda token: compiled(build.anchor(scope.anchor(), token), const(MOST_ROWS)),
            lambda token: lapack.run(
                build.anchor(scope.anchor(), token), name, nodes, whole, options
            ),
        )
    lapack.require_success(name, has_failed)
    return [lapack.checked(node) for node in found]


def _for_one(
    routine: Callable[..., Outcome],
    nodes: list[Node],
    batch: Nodes,
    most: Node | None,
    anchor: Node,
    at: Nodes,
) -> Outcome:
    """With `most`, the passes can see that the loops are short."""
    dtype = C128 if any(node.dtype.kind == "c" for node in nodes) else F64

    def matrix(node: Node, *shape: Node) -> Node:
        def item(*own: Node) -> Node:
            if node.rank == 1:
                return build.cast(build.pinned_read(anchor, node, own[:1]), dtype)
            indices = tuple([build.pin(anchor, index) for index in (*at, *own)])
            return build.cast(read(node, (*batch, *node.shape[-2:]), indices), dtype)

        known = tuple([prim("minimum", extent, most or extent) for extent in shape])
        return build.generate(anchor, known, lambda own: [item(*own)]).results[0]

    n = nodes[0].shape[-1]
    sides = [matrix(side, n, side.shape[-1] if side.rank > 1 else ONE) for side in nodes[1:]]
    return routine(anchor, matrix(nodes[0], n, n), *sides)


def _for_each(
    anchor: Node,
    batch: Nodes,
    results: Sequence[tuple[DType, Nodes]],
    one: Callable[[Node, Nodes], Outcome],
) -> Nodes:
    """The results for the whole stack, and whether any matrix has failed."""

    def item(place: Node, result: Node, dtype: DType, at: Nodes) -> Node:
        indices = (*at, build.ZERO)[: result.rank]  # a vector is solved for as one column
        return build.cast(build.pinned_read(place, result, indices), dtype)

    def alone(result: Node, dtype: DType, shape: Nodes) -> Node:
        if not shape:
            return build.cast(result, dtype)
        return scope.results(
            build.generate(anchor, shape, lambda at: [item(anchor, result, dtype, at)])
        )[0]

    if not batch:
        found, has_failed = one(anchor, ())
        return *[alone(x, *result) for x, result in zip(found, results)], has_failed
    blanks = [_zeros(anchor, dtype, (*batch, *shape)) for dtype, shape in results]
    token, [number], flag = (
        build.token(),
        build.index_vars([build.size(batch)]),
        build.var(FALSE.dtype),
    )
    state, at = [Var(build.fresh_id(), x.dtype, x.shape) for x in blanks], unravel(number, batch)
    found, has_failed = one(token, at)
    written: list[Node] = []
    for array, result, (dtype, shape) in zip(state, found, results):
        own, pair = build.index_vars(shape or (ONE,)), (build.var(dtype), build.var(dtype))
        element = build.function(
            own, (TRUE, *at, *own[: len(shape)], item(token, result, dtype, own))
        )
        written += Permute(token, (array,), element, build.function(pair, pair[:1]), "none").results
    step = Lambda(
        token, (number, *state, flag), (), (*written, prim("bitwise_or", flag, has_failed))
    )
    *stacks, any_failed = scope.results(For(anchor, (*blanks, FALSE), step))
    return *stacks, FALSE if has_failed is FALSE else any_failed


def _zeros(anchor: Node, dtype: DType, shape: Nodes) -> Node:
    return scope.results(build.generate(anchor, shape, lambda _: [const(0, dtype)]))[0]
