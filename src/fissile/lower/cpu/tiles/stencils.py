"""Chains of stencils, and the steps of a loop of them, in one pass over memory.

A front moves along the first axis of a tile. Each stage of each step computes one row as far ahead
of the front as its readers need, into a ring of the few rows that are still in use. Tiles overlap
by their halos, so tasks never wait for each other. Arrays of one axis have no rings: each stage
computes its whole tile in turn.
"""

from contextlib import ExitStack
from functools import reduce

from fissile.analysis.accesses import source_of
from fissile.ir.array import (
    UNKNOWN,
    Generate,
    Index,
    Lambda,
    StencilChain,
    Timesteps,
    Var,
    build,
)
from fissile.ir.array.node import Node
from fissile.ir.array.walk import rewrite_inside
from fissile.ir.kernel.builder import Value
from fissile.ir.types import BOOL, F64, I64
from fissile.lower import buffers, control
from fissile.lower.cpu.remainders import remainder
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.tasks import units
from fissile.lower.cpu.tiles.storage_folding import Tile
from fissile.lower.cpu.traversal import Traversal
from fissile.lower.cpu.vector_loop import Step
from fissile.lower.cpu.writer import Writer, streams
from fissile.lower.outputs import destination
from fissile.lower.state import Buffer, Item
from fissile.schedule.cpu.loops import loops_for
from fissile.schedule.cpu.stencils import TileSizes, schedule_stencils
from fissile.schedule.cpu.unrolling import across_records


def lower_stencils(lw: Lowering, op: StencilChain) -> list[Buffer]:
    with lw.scope():
        return _Pass(lw, op, [], lw.k.const(0), lw.k.const(1)).run()


def lower_timesteps(lw: Lowering, op: Timesteps) -> list[Buffer]:
    k, count = lw.k, lw.value(op.body.extents[0])
    state, done = control.start(lw, op), k.cell(0)
    with k.loop():
        first, now = done.get(), state.get()
        k.stay_while(first < count)
        with lw.scope([(op.body.ids[0], None)]):
            lw.evaluate(op.body.effects)
            several = _Pass(lw, op, now, first, count - first)
            state.set(several.run())
        for buffer in now:
            lw.release(buffer)
        done.set(first + several.layout.steps)
        lw.poll()
    return state.get()


def _either(condition: Value, then: Buffer, otherwise: Buffer) -> Buffer:
    def pick(a: Value, b: Value) -> Value:
        return a if a is b else condition.builder.select(condition, a, b)

    strides = list(map(pick, then.strides, otherwise.strides))
    return buffers.window(then.dtype, pick(then.data, otherwise.data), strides)


class _Pass:
    """One kernel: from `state`, up to `most` steps, of which the first has the index `first`."""

    def __init__(
        self,
        lw: Lowering,
        op: StencilChain | Timesteps,
        state: list[Buffer],
        first: Value,
        most: Value,
    ) -> None:
        self.schedule = schedule_stencils(lw.setting, op)
        stages, self.finals = self.schedule.stages, self.schedule.finals
        self.lw, self.op, self.stages, self.state, self.first = lw, op, stages, state, first
        #: What each array of the state becomes.
        self.next: dict[Node, Node] = dict(zip(op.body.params[1:], op.body.results))
        self.step_time = reduce(Value.__add__, map(lw.estimate, stages.order))
        self.layout = TileSizes(lw, self.schedule, most, self.step_time)
        #: What the elements read in place of each array.
        self.windows: dict[Node, Var] = {
            read.array: Var(build.fresh_id(), read.dtype, self._extents(read.array))
            for read in stages.reads
        }
        #: Whether the state is read whole, and how far a row has been moved by wrapping.
        self.is_first, self.shift = build.var(BOOL), build.var(I64)

    def _extents(self, array: Node) -> tuple[Node, ...]:
        return (UNKNOWN,) * self.layout.rank + array.shape[self.layout.rank :]

    def run(self) -> list[Buffer]:
        lw, k, layout, results = self.lw, self.lw.k, self.layout, self.op.body.results
        outputs = {
            result: self._output(result)
            for stage in self.stages.order
            for result in (stage.results if stage in self.finals else ())
        }
        # An argument's memory may not be aligned as streaming needs.
        is_own = all(each.data is each.owner for each in outputs.values())
        self.outputs, self.large = outputs, streams(lw, list(outputs.values())) if is_own else None
        memory = buffers.allocate_bytes(lw, lw.threads() * layout.bytes)
        time = k.op(
            "convert", (self.step_time.to(F64) * layout.steps.to(F64)).min(2.0**60), dtype=I64
        )
        with units(lw, self.op, self.schedule, layout.grid, time) as (at, _, worker):
            tile = Tile(lw, layout, at, memory + worker * layout.bytes)
            with ExitStack() as loops:
                front = loops.enter_context(k.range(*tile.fronts)) if layout.slides else None
                with k.range(0, layout.steps) if self.state else ExitStack() as step:
                    self._step(tile, front, step if isinstance(step, Value) else k.const(0))
                lw.poll()
            Writer(lw, [], self.large).finish()
        k.do("fs_release", lw.call, memory)
        for result in outputs.keys() - set(results):
            lw.release(outputs[result])
        return [outputs[result] for result in results]

    def _output(self, result: Node) -> Buffer:
        lw, shape, results = self.lw, self.lw.values(result.shape), self.op.body.results
        own = self.op.results[results.index(result)] if result in results else result
        given = None if self.state else destination(lw, own, shape)
        return given or buffers.allocate(lw, result.dtype, shape)

    def _step(self, tile: Tile, front: Value | None, step: Value) -> None:
        lw, is_first = self.lw, step.eq(0)
        views = {
            array: tile.window(array, step) for array in self.windows if array not in self.next
        }
        for (param, result), whole in zip(self.next.items(), self.state):
            views[param] = _either(is_first, whole, tile.window(result, step - 1))
        bindings: list[tuple[int, Item]] = [
            (var.id, views[array]) for array, var in self.windows.items()
        ]
        if self.state:
            bindings += [(self.op.body.ids[1], self.first + step), (self.is_first.id, is_first)]
        with lw.scope(bindings):
            lw.evaluate(self.op.body.effects)
            for stage in self.stages.order:
                self._stage(stage, tile, front, step)

    def _element(self, stage: Generate) -> Lambda:
        """The element of `stage`, reading windows."""
        depths = self.stages.depths

        def windowed(node: Node, made: Node) -> Node | None:
            if not isinstance(node, Index) or node not in self.stages.reads:
                return None
            array, (row, *rest) = node.array, made.operands[1:]
            if self.layout.slides:
                is_state = array in self.next
                source = source_of(self.next.get(array, array))
                assert isinstance(source, Generate)
                straight = self.stages.reads[node]
                moved = build.prim("add", straight, self.shift) if self.stages.periodic else row
                slot = build.prim("remainder", moved, build.const(depths[source]))
                row = build.prim("select", self.is_first, row, slot) if is_state else slot
            return Index(self.windows[array], (row, *rest))

        # A window pads its rows, so a record spans one axis. The front and the lanes take two.
        fewest = max(len(stage.element.params) - 1, 1 + self.layout.slides)
        return across_records(self.lw.setting, rewrite_inside(stage.element, windowed), fewest)

    def _stage(self, stage: Generate, tile: Tile, front: Value | None, step: Value) -> None:
        lw, k, element = self.lw, self.lw.k, self._element(stage)
        later = self.layout.steps - 1 - step
        is_last = later.eq(0) if stage in self.finals else k.const(False, BOOL)
        targets = [self._target(result, tile, step, is_last) for result in stage.results]
        streamed = None if is_last.constant is False or self.large is None else self.large & is_last
        writer = Writer(lw, targets, streamed if stage in self.finals else None, aligned=True)
        traversal = Traversal(lw, loops_for(lw.setting, element, peeled=True))
        ranges = tile.ranges(stage, later)[: len(element.params)]
        if front is None:
            with traversal.box([], ranges) as indices:
                traversal.along(indices, ranges[-1], writer.write, writer.align)
            return

        virtual, extent = front + tile.lead(stage, later), traversal.extents[0]
        row = remainder(lw, virtual, extent) if self.stages.periodic else virtual
        ring = k.op("remainder", virtual, self.stages.depths[stage])
        slot = k.select(is_last, row, ring)

        def write(values: list[Value], outer: list[Value], step: Step) -> None:
            writer.write(values, [slot, *outer[1:]], step)

        with k.when((virtual >= ranges[0][0]) & (virtual < ranges[0][1])):
            with lw.scope([(element.ids[1], row), (self.shift.id, virtual - row)]):
                with traversal.box([row], ranges[1:]) as indices:
                    traversal.along(
                        indices,
                        ranges[-1],
                        write,
                        lambda outer, width: writer.align([slot, *outer[1:]], width),
                    )

    def _target(self, result: Node, tile: Tile, step: Value, is_last: Value) -> Buffer:
        if result not in self.outputs:
            return tile.window(result, step)
        whole = self.outputs[result]
        return _either(is_last, whole, tile.window(result, step)) if self.state else whole
