"""The state of a `ParallelFor`: one copy of each array, which all steps update in place."""

from fissile.ir.array import ParallelFor
from fissile.ir.kernel.builder import Value
from fissile.ir.types import POINTER
from fissile.lower import buffers
from fissile.lower.state import Buffer, Lowering


class SharedState:
    def __init__(self, lw: Lowering, op: ParallelFor) -> None:
        self.lw, self.op = lw, op
        first = buffers.take(lw, op.init, buffers.unread(lw))
        self._arrays = [
            array if new is old else buffers.unshared(lw, array)
            for array, old, new in zip(first, op.body.params[1:], op.body.results)
        ]

    def step(self, index: Value) -> None:
        lw, body, borrowed = self.lw, self.op.body, self.lw.k.const(0, POINTER)
        state = [
            buffers.renamed(array._replace(owner=borrowed, home=buffers.home_of(array)))
            for array in self._arrays
        ]
        with lw.scope(zip(body.ids, (None, index, *state), strict=True)):
            lw.evaluate(body.roots, last=True)

    def results(self) -> list[Buffer]:
        return [buffers.renamed(array) for array in self._arrays]
