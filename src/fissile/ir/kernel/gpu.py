"""What GPUs add to the kernel IR: launches, barriers, warps, and memory near a thread.

A launch's body is written for one thread. It reads values, but no cells, from outside.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from fissile.ir import kernel
from fissile.ir.kernel import Block, Statement
from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.types import BOOL, I64, POINTER, U32, DType

#: Operations of `Let` in a launch. The result of each depends on where it stands.
GPU_OPS = {
    "shared": "an array for the whole block; `detail` is (dtype, count)",
    "private": "an array for each thread, in registers if its indices unroll to constants",
    "from_lane": "the first operand in the lane of the warp that the second names",
    "ballot": "a bit for each lane of the warp in which the operand holds",
    "stopping": "whether the call has failed or is cancelled; it looks once in `detail` times",
}


@dataclass(eq=False, slots=True)
class Launch(Statement):
    """Runs `body` in `count` blocks of `threads`, in no order, after all earlier launches."""

    block: Value
    thread: Value
    #: The number of blocks that run.
    grid: Value
    count: Value
    threads: int
    #: Its place in the plan's list of kernels.
    number: int
    #: Whether to run no more blocks than the device holds at one time.
    resident: bool = False
    body: Block = field(default_factory=list)
    #: The offsets of slots in the status. Unless all hold 0, the launch does nothing.
    guards: tuple[int, ...] = ()
    #: Whether it is meant for work at which the launch before it has several blocks.
    follows_many: bool = False

    def uses(self) -> tuple[Value, ...]:
        return (self.count,)

    def defines(self) -> tuple[Value, ...]:
        return self.block, self.thread, self.grid

    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(eq=False, slots=True)
class Barrier(Statement):
    """Waits for all threads of the block, and for their writes to shared memory."""


@dataclass(eq=False, slots=True)
class Attempt(Statement):
    """A `Fail` inside ends only `body`, and the thread then skips all later attempts.

    Where threads wait for each other, every `Fail` is in an attempt, and no waiting is.
    """

    body: Block = field(default_factory=list)

    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


def waits(statement: Statement) -> bool:
    """Whether the other threads of the block, or of the warp, must reach it too."""
    if isinstance(statement, kernel.Let):
        return statement.op in ("from_lane", "ballot")
    if isinstance(statement, kernel.Call):
        return statement.callee == "multiply_tiles"
    return isinstance(statement, Barrier)


def allocates(launch: Launch) -> bool:
    """Whether its threads make arrays, and so need a heap."""
    steps = kernel.statements(launch.body)
    return any(isinstance(step, kernel.Call) and step.callee == "fs_allocate" for step in steps)


class GpuBuilder(Builder):
    @contextmanager
    def launch(self, count: Value, threads: int, number: int, resident: bool) -> Iterator[Launch]:
        block, thread, grid = self._bound(), self._bound(), self._bound()
        statement = Launch(block, thread, grid, count, threads, number, resident)
        with self._inside(statement, statement.body):
            yield statement

    @contextmanager
    def attempt(self) -> Iterator[None]:
        statement = Attempt()
        with self._inside(statement, statement.body):
            yield

    @contextmanager
    def unrolled(self, count: int) -> Iterator[Value]:
        """A loop that the device's compiler writes out, so that its index is a constant."""
        if count == 1:
            yield self.const(0)
            return
        bounds = self.const(0), self.const(count), self.const(1)
        statement = kernel.For(self._bound(), *bounds, unrolled=True)
        with self._inside(statement, statement.body):
            yield statement.index

    def placed(self, op: str, dtype: DType, *args: Value, detail: object = None) -> Value:
        """One of `GPU_OPS`."""
        value = self.fresh(dtype)
        self.add(kernel.Let(value, op, args, detail))
        return value

    def shared(self, dtype: DType, count: int) -> Value:
        """It is aligned to 16 bytes, and has no first contents."""
        return self.placed("shared", POINTER, detail=(dtype, count))

    def private(self, dtype: DType, count: int) -> Value:
        return self.placed("private", POINTER, detail=(dtype, count))

    def barrier(self) -> None:
        self.add(Barrier())

    def from_lane(self, value: Value, lane: Operand) -> Value:
        """`lane` is taken modulo the width of a warp."""
        return self.placed("from_lane", value.dtype, value, self.value(lane))

    def ballot(self, condition: Value) -> Value:
        return self.placed("ballot", U32, condition)

    def multiply_tiles(
        self, totals: Value, places: Sequence[Operand], left: Sequence[Value], right: Value
    ) -> None:
        """A warp adds the product of 16 by 8 and 8 by 8 `float16`s to 16 by 8 `float32`s.

        In the lane `4 * g + t`, each operand is a `uint32` with the steps `2 * t` and `2 * t + 1`.
        `left` has the rows `g` and `g + 8`, and `right` the column `g`. At `places` in the private
        array `totals` are the columns `2 * t` and `2 * t + 1` of each of those rows.

        If all are `float64`, there are 4 steps, and an operand is that of the step `t`.
        """
        self.do("multiply_tiles", totals, *places, *left, right)

    def stopping(self, period: int) -> Value:
        return self.placed("stopping", BOOL, detail=period)

    def popcount(self, bits: Value) -> Value:
        return self.special("intrinsic", I64, bits.to(U32), detail="popcount")

    def load_vector(self, dtype: DType, pointer: Value, index: Operand, count: int) -> list[Value]:
        """One access of at most 16 bytes, whose address is a multiple of its size."""
        values = [self.fresh(dtype) for _ in range(count)]
        self.add(kernel.Load(tuple(values), pointer, self.value(index), aligned=True))
        return values

    def store_vector(self, pointer: Value, index: Operand, values: Sequence[Value]) -> None:
        self.store(pointer, index, *values, aligned=True)
