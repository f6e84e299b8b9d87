"""`Generate`: computes each item and stores it."""

from collections.abc import Sequence

from fissile.ir import build
from fissile.ir.array import Generate, Index, Lambda
from fissile.ir.builder import Value
from fissile.ir.node import Node
from fissile.ir.types import BOOL
from fissile.ir.walk import body_of
from fissile.lower.cpu import buffers
from fissile.lower.cpu.state import Buffer, Lowering, Place
from fissile.lower.cpu.sweep import Alignment, Step
from fissile.lower.cpu.traversal import Traversal
from fissile.lower.cpu.vectors import fits_lanes, item_work, last_index, native_lanes
from fissile.passes.cost import short_extent
from fissile.passes.jam import jam
from fissile.passes.updates import reads_in_place

#: Results of this many bytes would only push other data out of the caches, so they bypass them.
_STREAMED_BYTES = 12 << 20
#: The most work that unrolling a short last axis may leave as straight code.
_MOST_UNROLLED = 600


def across_records(lw: Lowering, element: Lambda) -> Lambda:
    """`element` without a short last axis, whose items become its results, so that the lanes can
    run along the axis before."""
    index = last_index(element)
    count = short_extent(index.extent)
    if len(element.params) < 2 or not count or not fits_lanes(body_of(element)):
        return element
    if count * item_work(element) > _MOST_UNROLLED and count > 2:
        return element
    if count >= native_lanes(lw, element) and not any(
        isinstance(node, Index) and node.indices[-1].free < {index.id} for node in body_of(element)
    ):
        return element
    copies = jam(element.effects + element.results, index, [build.const(k) for k in range(count)])
    effects = len(element.effects)
    return Lambda(
        element.token,
        element.params[:-1],
        build.live_effects(effect for copy in copies for effect in copy[:effects]),
        tuple(copy[effects + k] for k in range(len(element.results)) for copy in copies),
    )


def _replaceable(lw: Lowering, op: Generate) -> list[Node]:
    """Dying arrays whose items are each read only to compute the item at the same place."""
    found = {
        node for node in lw.dying if node.shape == op.element.extents and lw.buffer(node).dense
    }
    if found:
        for node in body_of(op.element):
            if not reads_in_place(node, op.element.params):
                found.difference_update(node.operands)
    return [node for node in lw.dying if node in found]


def _outputs(lw: Lowering, op: Generate) -> tuple[list[Buffer], Value]:
    """A buffer for each result, and whether all of them are new."""
    k, shape = lw.k, lw.values(op.element.extents)
    spare, outputs, fresh = _replaceable(lw, op), [], k.const(True, BOOL)
    for result in op.results:
        old = next((node for node in spare if node.dtype == result.dtype), None)
        if old is None:
            outputs.append(buffers.allocate(lw, result.dtype, shape))
            continue
        spare.remove(old)
        buffer = lw.buffer(old)
        data, owner, unique = (
            k.cell(buffer.data),
            k.cell(buffer.owner),
            buffers.is_unique(lw, buffer),
        )
        with k.when(unique):
            k.do("fs_retain", buffer.owner)
        with k.otherwise():
            new = buffers.allocate(lw, result.dtype, shape)
            data.set(new.data)
            owner.set(new.owner)
        outputs.append(buffers.dense(result.dtype, data.get(), owner.get(), shape))
        fresh &= ~unique
    return outputs, fresh


class Writer:
    """Stores the results of an element, a record of them in each output if an axis was unrolled."""

    def __init__(
        self, lw: Lowering, outputs: Sequence[Buffer], streamed: Value | None = None
    ) -> None:
        self.lw, self.outputs, self.streamed = lw, outputs, streamed

    def align(self, outer: list[Value], width: int) -> Alignment | None:
        if self.streamed is None:
            return None
        first = self.outputs[0]
        offset = buffers.flat_index(first, outer) // first.strides[len(outer)]
        multiple = min(width, 64 // min(output.dtype.itemsize for output in self.outputs))
        return Alignment(self.streamed, offset, multiple)

    def write(self, values: list[Value], outer: list[Value], step: Step) -> None:
        k, count = self.lw.k, len(values) // len(self.outputs)

        def store(streaming: bool) -> None:
            for position, output in enumerate(self.outputs):
                record = values[position * count : (position + 1) * count]
                k.store(
                    *buffers.address(self.lw, output, [*outer, step.position]),
                    *record,
                    streaming=streaming,
                )

        if self.streamed is None or not step.whole:
            store(streaming=False)
            return
        with k.when(self.streamed):
            store(streaming=True)
        with k.otherwise():
            store(streaming=False)

    def finish(self) -> None:
        if self.streamed is not None:
            with self.lw.k.when(self.streamed):
                self.lw.k.do("fence")


def streams(lw: Lowering, outputs: Sequence[Buffer]) -> Value | None:
    """Whether new `outputs` should be written past the caches; None if they never are."""
    if lw.place is not Place.HOST:
        return None
    size = buffers.product(lw.k, outputs[0].shape)
    return size * sum(output.dtype.itemsize for output in outputs) >= _STREAMED_BYTES


def lower_generate(lw: Lowering, op: Generate) -> list[Buffer]:
    outputs, fresh = _outputs(lw, op)
    element = across_records(lw, op.element)
    large = streams(lw, outputs)
    writer = Writer(lw, outputs, None if large is None else large & fresh)
    traversal = Traversal(lw, element)
    with traversal.tasks(op, "" if element is op.element else ", across short rows") as share:
        traversal.run(share, writer.write, writer.align)
        writer.finish()
    return outputs
