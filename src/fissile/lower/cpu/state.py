"""What lowering for a CPU knows beside: its tasks, its vector loops and its runtime."""

from collections.abc import Iterator
from contextlib import contextmanager

from fissile.analysis.layouts import Layouts
from fissile.ir.array import Fold, For, Op, Sort, While
from fissile.ir.array.walk import body_of
from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.types import I64
from fissile.lower import state
from fissile.lower.state import Buffer, Rules
from fissile.passes.machine import Maths
from fissile.schedule.base import Level, Schedule, Setting
from fissile.schedule.cpu.grain_size import duration
from fissile.schedule.cpu.memory import stack_places
from fissile.schedule.cpu.target import CpuSetting, Target

#: An estimate, in nanoseconds, of work that may take any time.
UNBOUNDED = 1 << 40


class Lowering(state.Lowering):
    polls_between_runs = True  # a call in a loop's body would push its state out of the registers
    writes_strided = True

    def __init__(self, rules: Rules, target: Target, maths: Maths, layouts: Layouts) -> None:
        super().__init__(rules, Builder, maths, layouts)
        self.target = target
        self.k.function.cold = True
        #: Inside a kernel: the variables that were bound outside it.
        self.host_ids: frozenset[int] = frozenset()
        #: The bytes of each further array that the current kernel may keep on its stack.
        self.stack_places: list[int] = []
        #: By the id of a fold's index: the steps to take, if not all, and whether they are few.
        self.spans: dict[int, tuple[Value, Value, bool]] = {}

    @property
    def setting(self) -> CpuSetting:
        bound = frozenset(self.bound)
        return Setting(self.target, self.layouts, self.maths.fast, self.level, bound, self.host_ids)

    def threads(self) -> Value:
        return self.k.call("fs_threads", I64, self.call)

    def estimate(self, op: Op, slowdown: float = 1) -> Value:
        """Nanoseconds for all of `op` on one thread. The runtime is told if that may be far out."""
        time = duration(self, op, slowdown)
        if any(isinstance(node, While | For | Sort) for node in body_of(op.lambdas[0])):
            self.begin_loop()
        return time

    @contextmanager
    def folding(self, fold: Fold, start: Value, stop: Value, short: bool) -> Iterator[None]:
        """Has `fold` take only some steps. If they are `short`, they need no pairwise blocks."""
        self.spans[fold.element.ids[-1]] = start, stop, short
        with self.scope():
            yield
        del self.spans[fold.element.ids[-1]]

    def begin_loop(self) -> None:
        if self.level is Level.HOST:
            self.k.do("fs_work", self.call, UNBOUNDED)

    def copy(self, to: Buffer, source: Buffer) -> None:
        k, itemsize = self.k, to.dtype.itemsize
        layout = [*to.shape, *[stride * itemsize for stride in to.strides + source.strides]]
        slots = k.scratch(8 * len(layout))
        k.store(slots, 0, *layout)
        k.do("fs_copy", self.call, to.data, source.data, itemsize, len(to.shape), slots)
        if self.level is Level.HOST:
            k.do("fs_account", self.call, len(self.plan.copies), 0)
            self.plan.copies.append(self.line)

    def poll(self) -> None:
        flag = self.k.atomic("load", I64, self.call, ordering="monotonic")
        with self.k.when(flag.ne(0), expected=False):
            self.fail_if(self.k.call("fs_poll", I64, self.call).ne(0))

    @contextmanager
    def kernel(
        self, op: Op, how: Schedule | str, count: Operand, work: Value, counted: bool = True
    ) -> Iterator[tuple[Value, Value]]:
        """A launch of `count` tasks. Gives the task and the worker.

        Unless it is `counted` as a pass over the arrays of `op`, the caller gives its `account`.
        """
        with self.k.parallel(self.k.value(count), work, self.describe(op, how)) as numbers:
            self.level, self.host_ids = Level.TASK, frozenset(self.bound)
            self.stack_places = stack_places(op)
            with self.scope():
                yield numbers
            self.level = Level.HOST
        if counted:
            self.account(self.traffic(op))

    @contextmanager
    def lanes(self, width: int) -> Iterator[Value]:
        outer = self.level
        with self.k.lanes(width) as lane, self.scope():
            self.level, self.width, self.lane = Level.LANES, width, lane
            yield lane
        self.level, self.width, self.lane = outer, 0, self.k.const(0)
