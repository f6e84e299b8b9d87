"""What a whole program asks of a device, as polynomials in the sizes of its arguments.

    a @ b    ->    work: a.shape[0] * b.shape[1] * a.shape[1],  launches: 1,  span: 0

Work is in the units of `analysis.cost`. It is an estimate: where the data decide, each side of a
branch counts half, and a loop is taken to be short.
"""

from collections.abc import Iterable, Sequence

from fissile.analysis.accesses import is_likely
from fissile.analysis.cost import work
from fissile.analysis.loop_nests import Nest, in_kernel, nests_of
from fissile.ir import array as ir
from fissile.ir.array import Op, Program
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of, nodes_of
from fissile.ir.polynomials import LONGEST, Code, Factor, Polynomial, constant, joined, size
from fissile.ir.types import C128, F64, I64

#: For a loop whose length is not known beforehand.
_UNKNOWN_TRIPS = 32
#: For each key: the work of a sort.
_SORTING = 100
_CODES = {
    "multiply": Code.MULTIPLY,
    "minimum": Code.MINIMUM,
    **dict.fromkeys(("maximum", "broadcast", "select"), Code.MAXIMUM),
}


def _is_size(node: Node) -> bool:
    """Whether it is a sum of the arguments' extents and integers."""
    if isinstance(node, ir.Affine):
        return all(map(_is_size, node.terms))
    given = node.array if isinstance(node, ir.Extent) else node
    return node.dtype == I64 and isinstance(given, ir.Const | ir.Measure | ir.Input)


class Workload:
    def __init__(self, program: Program) -> None:
        """`program` has been fused."""
        self._inputs = {node.source: position for position, node in enumerate(program.inputs)}
        self._factors: dict[Node, Factor] = {}
        #: The work that threads can share: on 64-bit floats, and on all else.
        self.doubles, self.singles = Polynomial(), Polynomial()
        #: The work of the longest chain of steps, which one thread must do in order.
        self.span = Polynomial()
        #: Kernels; times that the host needs a value from one; and the bytes that they move.
        self.launches, self.waits, self.traffic = Polynomial(), Polynomial(), Polynomial()
        #: The bytes that foreign functions take, of each input, and of the results.
        self.foreign_bytes, self.result_bytes = Polynomial(), Polynomial()
        self.input_bytes = [Polynomial() for _ in program.inputs]
        nests, nodes = nests_of(program), nodes_of(program)
        joins = {i for n in nodes if isinstance(n, ir.Fold | ir.Scan) for i in n.combine.ids}
        #: How often each side of a branch runs, by its token.
        self._shares: dict[int, Factor] = {}
        for branch in [node for node in nodes if isinstance(node, ir.Cond)]:
            taken = self._truth(branch.condition)
            other = joined(Code.ADD, constant(1), joined(Code.MULTIPLY, taken, constant(-1)))
            self._shares |= {branch.then.ids[0]: taken, branch.otherwise.ids[0]: other}
        for node in nodes:
            if joins.isdisjoint(node.free):
                self._count(node, nests.of(node))
        for node, total in zip(program.inputs, self.input_bytes):
            self._add_bytes(total, [node], ())
        self._add_bytes(self.result_bytes, program.results, ())

    def _count(self, node: Node, nest: Nest) -> None:
        steps = [self._shares.get(loop.id) or self._factor(loop.extent) for loop in nest]
        if isinstance(node, ir.Sort):
            self.singles.add([*steps, *map(self._factor, node.keys.shape)], _SORTING)
        if isinstance(node, Op) and not in_kernel(nest):
            self._count_step(node, steps)
        # Items that share a read, as those of a product do, find it in a register.
        is_shared = any(loop.parallel and loop.id not in node.free for loop in nest)
        if not (cost := 0 if isinstance(node, ir.Index) and is_shared else work(node)):
            return
        self.span.add([step for step, loop in zip(steps, nest) if not loop.parallel], cost)
        if in_kernel(nest):
            (self.doubles if node.dtype in (F64, C128) else self.singles).add(steps, cost)

    def _count_step(self, op: Op, steps: list[Factor]) -> None:
        if isinstance(op, ir.While):
            self.waits.add([*steps, self._factor(None)], 1)
        elif isinstance(op, ir.Foreign):
            self.waits.add(steps, 1)
            self._add_bytes(self.foreign_bytes, op.args, steps)
        elif not isinstance(op, ir.Cond | ir.For):
            self.launches.add(steps, 1)
            self.waits.add(steps, isinstance(op, ir.Filter))
            self._count_traffic(op, steps)

    def _count_traffic(self, op: Op, steps: list[Factor]) -> None:
        """An update of a few items moves only those, whatever the size of their array."""
        if not op.lambdas:
            self._add_bytes(self.traffic, op.results, steps)
            return
        element = op.lambdas[0]
        reads = [n.array for n in body_of(element) if isinstance(n, ir.Index)]
        stored = [each for each in dict.fromkeys(reads) if each.free.isdisjoint(element.ids)]
        items = [self._factor(extent) for extent in element.extents]
        for array in (*stored, *op.results):
            shape = [self._factor(extent) for extent in array.shape]
            is_all = len(shape) < len(items) or (array in stored and len(shape) > len(items) > 0)
            is_all &= not isinstance(op, ir.Permute)
            self.traffic.add([*steps, *(shape if is_all else items)], array.dtype.itemsize)

    def _add_bytes(self, total: Polynomial, nodes: Iterable[Node], steps: Sequence[Factor]) -> None:
        for node in nodes:
            if node.rank:
                total.add([*steps, *map(self._factor, node.shape)], node.dtype.itemsize)

    def _truth(self, condition: Node) -> Factor:
        if is_likely(condition):
            return constant(1)
        match condition:
            case ir.Prim("less" | "less_equal" as op, _, (a, b)) if _is_size(a) and _is_size(b):
                gap = self._factor(b), self._scaled(a, -1), constant(op == "less_equal")
                least = joined(Code.MAXIMUM, joined(Code.ADD, *gap), constant(0))
                if len(least) < LONGEST // 2:
                    return joined(Code.MINIMUM, least, constant(1))
        return constant(1 / 2)

    def _factor(self, extent: Node | None) -> Factor:
        if extent is None:
            return constant(_UNKNOWN_TRIPS)
        if extent not in self._factors:
            found = self._estimate(extent)
            self._factors[extent] = found if len(found) <= LONGEST else self._factor(None)
        return self._factors[extent]

    def _scaled(self, node: Node, scale: float) -> Factor:
        found = self._factor(node)
        return found if scale == 1 else joined(Code.MULTIPLY, found, constant(scale))

    def _estimate(self, node: Node) -> Factor:
        match node:
            case ir.Const() if node.dtype.kind in "iu":
                return constant(float(node.value))
            case ir.Measure(source, axis) | ir.Extent(ir.Input(source), axis):
                return size(self._inputs[source], axis)
            case ir.Input(source) if node.dtype.kind in "iu":
                return size(self._inputs[source], -1)
            case ir.Extent(ir.Result(ir.Filter() as kept)):
                return self._scaled(kept.element.extents[0], 1 / 2)
            case ir.IndexVar():
                return self._scaled(node.extent, 1 / 2)
            case ir.After(_, inner) | ir.Prim("cast", _, (inner,)):
                return self._factor(inner)
            case ir.Affine(terms, scales, offset):
                return joined(Code.ADD, constant(offset), *map(self._scaled, terms, scales))
            case ir.Prim(op, _, args) if op in _CODES:
                return joined(_CODES[op], *map(self._factor, args[op == "select" :]))
            case ir.Prim("quotient" | "floor_divide", _, (inner, ir.Const() as by)) if by.value:
                return self._scaled(inner, 1 / float(by.value))
        return self._factor(None)
