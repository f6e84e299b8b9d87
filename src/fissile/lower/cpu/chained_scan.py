"""Emits `ChainedScan`: each block is worked on in cache, and passes a few values to the next.

A task first does all it can with its own block, then waits its turn to take what the blocks before
it add up to. Tasks start in order, so the one that it waits for is running.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from fissile.ir.array import UNKNOWN, Op, Var, build
from fissile.ir.array.node import Node
from fissile.ir.kernel.builder import Value
from fissile.ir.types import BOOL, I64, POINTER
from fissile.lower import buffers
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.tasks import everything
from fissile.lower.cpu.traversal import Traversal
from fissile.lower.state import Buffer
from fissile.schedule.base import Level
from fissile.schedule.cpu.grain_size import TaskRange
from fissile.schedule.cpu.scans import ChainedScan


class Relay:
    def __init__(self, lw: Lowering, schedule: ChainedScan, fields: Sequence[Node]) -> None:
        """Blocks hold `fields`."""
        self.lw, self.schedule, self.traversal = lw, schedule, Traversal(lw, schedule.loops)
        self.dtypes, self.block = [field.dtype for field in fields], schedule.block
        #: Arrays that stand for the block's fields, in the element functions that read it back.
        self.tiles = [Var(build.fresh_id(), dtype, (UNKNOWN,)) for dtype in self.dtypes]
        self._shared = lw.k.const(False, BOOL)
        self._state = self._task = self._began = lw.k.const(0, POINTER)

    def new_tiles(self) -> list[Buffer]:
        """Memory for one block, with room for a packed store at its end."""
        k = self.lw.k
        shape, null = [k.const(self.block)], k.const(0, POINTER)
        memory = [k.scratch((self.block + 64) * dtype.itemsize) for dtype in self.dtypes]
        return [buffers.dense(dtype, data, null, shape) for dtype, data in zip(self.dtypes, memory)]

    @contextmanager
    def tasks(self, root: Op, op: Op, carried: int) -> Iterator[TaskRange]:
        """Either a task has whole rows, or it has one block, and relays `carried` values.

        `root` is `op`, or the chain that it starts."""
        lw, k, space = self.lw, self.lw.k, self.traversal.space
        if lw.level is not Level.HOST:
            yield everything(space)
            return
        time = lw.estimate(op)
        tasks, self._shared = self.schedule.tasks(lw, space, time)
        if not self.schedule.loops.whole_rows:
            self._state = k.scratch(8 * (2 + carried))  # the turn, the delays, then the values
            k.store(self._state, 0, 0, 0)
        with lw.kernel(root, self.schedule, tasks.count, time) as (self._task, _):
            began = k.cell(0)
            with k.when(self._shared):
                began.set(k.call("fs_clock", I64))
            self._began = began.get()
            yield tasks.share(self._task)

    def exchange(
        self, start: Value, held: list[Value], advance: Callable[[list[Value]], list[Value]]
    ) -> tuple[list[Value], list[Value]]:
        """The values before and after the block at `start`. This task has `held` from its last."""
        k = self.lw.k
        if self._shared.constant is not None:
            return held, advance(held)
        cells = [k.cell(value) for value in held]
        slots = [self._state + 8 * (2 + position) for position in range(len(held))]
        with k.when(self._shared):
            ended = k.call("fs_wait_turn", I64, self.lw.call, self._state, self._task, self._began)
            self.lw.fail_if(ended.ne(0))
            with k.when(start > 0):
                for cell, slot in zip(cells, slots):
                    cell.set(k.load(cell.dtype, slot))
        before = [cell.get() for cell in cells]
        after = advance(before)
        with k.when(self._shared):
            for value, slot in zip(after, slots):
                k.store(slot, 0, value)
            k.atomic("store", I64, self._state, self._task + 1, ordering="release")
        return before, after
