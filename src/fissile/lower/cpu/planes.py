"""Unrolls a short first axis whose items all come from the same reads, as a butterfly's do.

generate((2, n), (k, i) -> a[i] - b[i] if k else a[i] + b[i])
->  generate(n, i -> (a[i] + b[i], a[i] - b[i])), each result into its plane of the array
"""

from collections.abc import Sequence

from fissile.analysis.accesses import reads_in
from fissile.analysis.cost import item_work
from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import indices_of, per_item
from fissile.ir.array import Generate, Lambda, Op, build
from fissile.ir.array.walk import body_of
from fissile.ir.kernel.builder import Value
from fissile.lower.cpu.state import Buffer, Lowering
from fissile.lower.cpu.tiles.transposes import transposed_reads
from fissile.lower.cpu.traversal import Traversal
from fissile.lower.cpu.writer import Writer
from fissile.passes.loops.unroll_and_jam import jam

#: Each plane is a stream of stores, and a cache has only so many ways.
_MOST_PLANES = 8
_MOST_WORK = 200


def across_planes(lw: Lowering, element: Lambda) -> Lambda | None:
    """`element` without its first axis, whose items become its results; if that saves reads."""
    first, *rest = indices_of(element)
    count, reads = short_extent(first.extent) or 0, reads_in(per_item(element))
    if not rest or not 2 <= count <= _MOST_PLANES or short_extent(rest[-1].extent) is not None:
        return None
    if not reads or any(first.id in read.free for read in reads) or element.effects:
        return None
    if item_work(element) > _MOST_WORK or any(isinstance(n, Op) for n in body_of(element)):
        return None
    if transposed_reads(lw, element):
        return None
    copies = jam(element.results, first, [build.const(k) for k in range(count)])
    return Lambda(element.token, tuple(rest), (), sum(zip(*copies), ()))


def lower_planes(
    lw: Lowering, op: Generate, element: Lambda, outputs: Sequence[Buffer], fresh: Value
) -> None:
    """`element` is what `across_planes` gave."""
    planes = [
        output._replace(
            data=output.data + output.strides[0] * (plane * output.dtype.itemsize),
            shape=output.shape[1:],
            strides=output.strides[1:],
        )
        for output in outputs
        for plane in range(len(element.results) // len(outputs))
    ]
    writer, traversal = Writer(lw, planes, fresh=fresh), Traversal(lw, element)
    traversal.width = traversal.narrow  # the planes are independent work, and more would spill
    with traversal.tasks(op, ", all planes at once") as share:
        traversal.run(share, writer.write, writer.align)
