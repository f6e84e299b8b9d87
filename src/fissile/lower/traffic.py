"""The bytes that a kernel reads and writes, for the profiler, on any target.

Each array counts once, for its size or for the number of places that are read, whichever is less:

    generate(10, i -> x[i] + x[i + 1] * w[0])       min(len(x), 20) items of x, and 10 written
"""

from collections.abc import Callable, Container
from functools import reduce

from fissile.ir.array import Filter, Index, IndexVar, Lambda, Op, Permute, Var
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of
from fissile.ir.kernel.builder import Builder, Value

#: The extents of the loops around each access. None stands for all of an array.
_Accesses = list[Nodes] | None


def traffic(k: Builder, op: Op, value: Callable[[Node], Value], wanted: Container[Node]) -> Value:
    """`value` gives a scalar from outside `op`. Results that are not `wanted` do not count, and
    nor do those of a `Filter`, whose size is known only afterwards."""

    def product(extents: Nodes) -> Value:
        return reduce(lambda total, extent: total * value(extent), extents, k.const(1))

    def moved(array: Node, accesses: _Accesses) -> Value:
        items = product(array.shape)
        if accesses is not None:
            items = items.min(sum(map(product, accesses), k.const(0)))
        return items * array.dtype.itemsize

    sizes = [moved(array, accesses) for array, accesses in _reads(op).items()]
    if isinstance(op, Permute):
        passes = 2 if op.collisions == "any" else 1
        sizes += [moved(array, [op.element.extents]) * passes for array in op.defaults]
    elif not isinstance(op, Filter):
        sizes += [moved(result, None) for result in op.results if result.rank and result in wanted]
    return sum(sizes, k.const(0))


def _reads(op: Op) -> dict[Node, _Accesses]:
    body = [node for function in op.lambdas for node in body_of(function)]
    inner = {node for node in body if not node.free <= op.free}
    functions = [*op.lambdas, *[node for node in body if isinstance(node, Lambda)]]
    variables = {param.id: param for function in functions for param in function.params}
    reads: dict[Node, _Accesses] = {}
    for node in body if isinstance(op, Permute) else (op, *body):
        for array in node.operands:
            if not array.rank or array in inner:
                continue
            loops = _loops(node, variables, inner) if isinstance(node, Index) else None
            known = reads.setdefault(array, [])
            if known is None or loops is None:
                reads[array] = None
            else:
                known.append(loops)
    return reads


def _loops(read: Index, variables: dict[int, Var | IndexVar], inner: set[Node]) -> Nodes | None:
    """The extents of the loops that move `read`, if they are known before the kernel starts."""
    extents = []
    for variable in [each for id_, each in variables.items() if id_ in read.free]:
        if not isinstance(variable, IndexVar) or variable.extent in inner:
            return None
        extents.append(variable.extent)
    return tuple(extents)
