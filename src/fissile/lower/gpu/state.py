"""What lowering for a GPU knows beside: its launches, and the call's status in device memory.

The host steps of a plan call these functions of the native runtime, and kernels call the first four
of their own heap:

| Function | Meaning |
|---|---|
| `fs_allocate`, `fs_retain`, `fs_release`, `fs_is_unique` | as in `fissile.lower.plan` |
| `fs_account`, `fs_foreign` | likewise |
| `fs_copy(call, to, from, bytes, number)` | a dense copy; `number` is its place in `Plan.copies` |
| `fs_fill(call, buffer, byte, bytes)` | sets the first bytes of a buffer |
| `fs_poll(call)` | between the steps of a loop |
| `fs_speculate(call, steps) -> int64` | after a wait: gives how many `steps` the host may queue before the next. If that is more than 1, released buffers keep their memory until it asks again |
"""  # noqa: E501

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fissile.analysis.layouts import Layouts
from fissile.analysis.loop_nests import can_fail
from fissile.ir.array import Lambda, Op
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of
from fissile.ir.errors import Unsupported, at_line
from fissile.ir.kernel.builder import Operand, Value
from fissile.ir.kernel.extents import ceiling, product, unravel
from fissile.ir.kernel.gpu import GpuBuilder
from fissile.ir.types import U64
from fissile.lower import buffers
from fissile.lower.accumulator import get, put
from fissile.lower.plan import Kernel
from fissile.lower.state import Buffer, Lowering, Rules
from fissile.lower.status import SLOTS
from fissile.passes.machine import Maths
from fissile.schedule.base import Level, Schedule, Setting
from fissile.schedule.gpu.target import STATUS_BYTES, GpuSetting, GpuTarget

#: A look at the flag goes to the second-level cache, so a loop takes one in this many steps.
_POLL_PERIOD = 256


class Thread(NamedTuple):
    """Where a thread stands in its launch."""

    block: Value
    thread: Value
    #: The number of blocks that run, and of threads in each.
    grid: Value
    threads: int

    @property
    def number(self) -> Value:
        """Among the threads of all blocks."""
        return self.block * self.threads + self.thread


class GpuLowering(Lowering):
    k: GpuBuilder

    def __init__(self, rules: Rules, target: GpuTarget, maths: Maths, layouts: Layouts) -> None:
        super().__init__(rules, GpuBuilder, maths, layouts)
        self.target = target
        self._status_used = SLOTS
        self._attempting = self._is_large = False
        self._guards: tuple[int, ...] = ()
        #: What `device_scalars` keeps on the device.
        self.resident: set[Node] = set()
        #: The loops that have turned out to need the host in each step.
        self.stepwise: set[Node] = set()
        #: As in `Batches`.
        self.predicated: set[Node] = set()

    @property
    def setting(self) -> GpuSetting:
        return Setting(
            self.target, self.layouts, self.maths.fast, self.level, frozenset(self.bound)
        )

    # On the host

    @contextmanager
    def launch(
        self,
        op: Op | None,
        how: Schedule | str,
        blocks: Operand,
        threads: int = 0,
        resident: bool = False,
        counted: bool = True,
    ) -> Iterator[Thread]:
        """A kernel, which is skipped if there are no `blocks`. A copy or a scalar has no `op`.

        Of a `resident` kernel no more blocks run than fit the device, so they must loop. Unless it
        is `counted` as a pass over the arrays of `op`, the caller gives its `account`.
        """
        threads = threads or self.target.threads
        parallel = threads > 1 or isinstance(blocks, Value)
        if op is None:
            kind, lines = "scalar" if threads == 1 else "copy", (self.line,) if self.line else ()
            schedule = None if isinstance(how, str) else how
            self.plan.kernels.append(Kernel(kind, lines, str(how), self.line, schedule, parallel))
        else:
            self.describe(op, how, parallel)
        number = len(self.plan.kernels) - 1
        with self.k.launch(self.k.value(blocks), threads, number, resident) as launch:
            launch.guards, launch.follows_many = self._guards, self._is_large
            self.level = Level.TASK
            with self.scope():
                yield Thread(launch.block, launch.thread, launch.grid, threads)
            self.level = Level.HOST
        if counted and op is not None:
            self.account(self.traffic(op))

    @contextmanager
    def threads(
        self, op: Op | None, how: Schedule | str, count: Value, counted: bool = True
    ) -> Iterator[Value]:
        """A kernel of `count` threads that never wait for each other. Gives the number of each."""
        blocks = ceiling(count, self.target.threads)
        with self.launch(op, how, blocks, counted=counted) as at, self.k.when(at.number < count):
            with self.scope():
                yield at.number

    @contextmanager
    def large(self) -> Iterator[None]:
        """Around the launches that only work of many blocks needs, which are not worth merging."""
        before, self._is_large = self._is_large, True
        yield
        self._is_large = before

    @contextmanager
    def guarded(self, offset: int) -> Iterator[None]:
        """Inside, nothing writes to the device's memory unless the slot at `offset` holds 0."""
        self._guards += (offset,)
        yield
        self._guards = self._guards[:-1]

    @property
    def is_predicated(self) -> bool:
        """Whether the host is in a branch that the device may not take."""
        return self.level is Level.HOST and len(self._guards) > 1

    def slot(self) -> Value:
        """The address of 8 bytes of the status."""
        return self.call + self.slot_offset()

    def slot_offset(self) -> int:
        if self._status_used + 8 > STATUS_BYTES:
            most = (STATUS_BYTES - SLOTS) // 8
            message = (
                f"a program on a GPU takes at most {most} reductions and single reads: "
                "use a loop, or split the program"
            )
            raise Unsupported(at_line(message, self.line))
        self._status_used += 8
        return self._status_used - 8

    def fill(self, data: Value, byte: int, size: Value) -> None:
        """`size` is a multiple of 8."""
        if not self._guards:
            self.k.do("fs_fill", self.call, data, byte, size)
            return
        with self.threads(None, "fills an array", size >> 3) as position:
            self.k.store(data, position, self.k.const(int.from_bytes([byte] * 8), U64))

    def copy(self, to: Buffer, source: Buffer) -> None:
        k, count = self.k, product(self.k, to.shape)

        def move(position: Value) -> None:
            at = unravel(position, to.shape)
            origin, place = [
                position if b.dense else buffers.flat_index(b, at) for b in (source, to)
            ]
            k.store(to.data, place, k.load(to.dtype, source.data, origin))

        size = count * to.dtype.itemsize
        if self.level is not Level.HOST:
            with k.range(0, count) as position:
                move(position)
        elif to.dense and source.dense and not self._guards:
            k.do("fs_copy", self.call, to.data, source.data, size, len(self.plan.copies))
            self.plan.copies.append(self.line)
        else:
            with self.threads(None, "a thread for each item", count) as position:
                move(position)
            self.account(2 * size)

    # In a kernel

    def poll(self, period: int = _POLL_PERIOD) -> None:
        if self.level is Level.HOST:
            self.k.do("fs_poll", self.call)
        else:
            self.fail_if(self.k.stopping(period))

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Where threads wait for each other, whatever may fail or poll must be in an attempt."""
        if self._attempting:
            yield
            return
        self._attempting = True
        with self.k.attempt(), self.scope():
            yield
        self._attempting = False

    def attempted(
        self, otherwise: Sequence[Value], compute: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        """What `compute` gives in an attempt, or `otherwise` if that fails."""
        cells = [self.k.cell(value) for value in otherwise]
        with self.attempt():
            put(cells, compute())
        return get(cells)

    def apply(self, function: Lambda, args: Sequence[Value]) -> list[Value]:
        """It makes its own attempt, and gives zeros if that fails."""
        plain = super().apply
        if self.level is Level.HOST or self._attempting or not can_fail(body_of(function)):
            return plain(function, args)
        zeros = [self.k.const(0, result.dtype) for result in function.results]
        return self.attempted(zeros, lambda: plain(function, args))
