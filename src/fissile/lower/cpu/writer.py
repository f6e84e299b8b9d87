"""Stores the results of an element function: past the caches, if they are large."""

from collections.abc import Sequence

from fissile.ir.kernel.builder import Value
from fissile.ir.types import BOOL
from fissile.lower import buffers
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.vector_loop import Alignment, Step
from fissile.lower.state import Buffer
from fissile.schedule.base import Level
from fissile.schedule.cpu.memory import CACHE_LINE, is_streamed


class Writer:
    """Stores the results of an element, a record of them in each output if an axis was unrolled."""

    def __init__(
        self,
        lw: Lowering,
        outputs: Sequence[Buffer],
        streamed: Value | None = None,
        aligned: bool = False,
        fresh: Value | None = None,
    ) -> None:
        """Whole vectors are aligned if they are `streamed`, and mostly if `aligned`.

        Items may be written twice, unless the outputs are not `fresh`: the element reads them."""
        self.lw, self.outputs, self.streamed = lw, outputs, streamed
        self.fresh, no = fresh, lw.k.const(False, BOOL)
        self.aligned = ~no if aligned else no if streamed is None else streamed
        self.loose = (~no if fresh is None else fresh) & (~no if streamed is None else ~streamed)

    def reordered(self, axes: Sequence[int]) -> "Writer":
        """A writer that takes the leading indices in the order `axes`."""
        outputs = [
            output._replace(
                strides=(*[output.strides[axis] for axis in axes], *output.strides[len(axes) :])
            )
            for output in self.outputs
        ]
        return Writer(self.lw, outputs, self.streamed, fresh=self.fresh)

    def align(self, outer: list[Value], width: int) -> Alignment:
        first = self.outputs[0]
        offset = buffers.flat_index(first, outer) // first.strides[len(outer)]
        multiple = min(width, CACHE_LINE // min(output.dtype.itemsize for output in self.outputs))
        return Alignment(self.aligned, offset, multiple, self.loose)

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
    """Whether new `outputs` are written past the caches; None if they never are."""
    if lw.level is not Level.HOST:
        return None
    return is_streamed(lw.k, [output.dtype for output in outputs], outputs[0].shape)
