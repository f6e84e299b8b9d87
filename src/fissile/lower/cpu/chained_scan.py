"""Single-pass algorithms: each block is worked on in cache, and passes a few values to the next.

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
from fissile.lower.cpu.grain_size import TaskRange, cut, estimate, everything, task_count, threads
from fissile.lower.cpu.state import Buffer, Level, Lowering
from fissile.lower.cpu.traversal import Traversal

#: A block stays in the first-level cache or near it, and takes far longer than passing a turn.
_BLOCK_BYTES = 1 << 16
#: With fewer rows than this for each thread, the threads share each row.
_ROWS_FOR_EACH_THREAD = 4


def block_length(fields: Sequence[Node]) -> int:
    record = sum(field.dtype.itemsize for field in fields)
    return max(64, 1 << (_BLOCK_BYTES // record).bit_length() - 1)


class Relay:
    def __init__(self, lw: Lowering, traversal: Traversal, fields: Sequence[Node]) -> None:
        """Blocks hold `fields`."""
        self.lw, self.traversal = lw, traversal
        self.dtypes = [field.dtype for field in fields]
        self.block = block_length(fields)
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
    def tasks(self, root: Op, op: Op, method: str, carried: int) -> Iterator[TaskRange]:
        """Either a task has whole rows, or it has one block, and relays `carried` values.

        `root` is `op`, or the chain that it starts."""
        lw, k, traversal = self.lw, self.lw.k, self.traversal
        extents = traversal.extents[: traversal.split]
        if lw.level is not Level.HOST:
            yield everything(extents)
            return
        time = estimate(lw, op)
        wanted = task_count(lw, time)
        tasks = cut(extents, wanted, 1)
        if not traversal.whole_rows:
            few = tasks.rows < threads(lw) * _ROWS_FOR_EACH_THREAD
            self._shared = few & (wanted > 1) & (tasks.length > self.block)
            tasks = tasks._replace(
                height=k.select(self._shared, 1, tasks.height),
                piece=k.select(self._shared, self.block, tasks.length),
            )
            self._state = k.scratch(8 * (2 + carried))  # the turn, the delays, then the values
            k.store(self._state, 0, 0, 0)
        with lw.kernel(root, f"{method}, {traversal.method}", tasks.count, time) as (self._task, _):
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
