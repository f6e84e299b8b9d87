"""Plans written by hand, which exercise the CPU runtime apart from lowering."""

from contextlib import contextmanager
from dataclasses import dataclass

from fissile.backends.cpu import targets
from fissile.backends.cpu.executable import Executable
from fissile.backends.cpu.loaded import LoadedPlan
from fissile.ir.array import Program
from fissile.ir.errors import message_site
from fissile.ir.kernel import Module
from fissile.ir.kernel.builder import Builder
from fissile.ir.types import F64, I64, POINTER
from fissile.lower.plan import Plan
from support.programs.ir_programs import argument

HUGE_WORK = 10**12
NEGATIVE = message_site(ValueError, "item {} is {}", None)


@dataclass(frozen=True)
class Variant:
    rank: int


class HandMade(Executable):
    """Its variants are `plans`, a dict by rank, and are compiled in the dict's order."""

    def __init__(self, inputs, results, plans, threads=None, written=()):
        inputs, results = (
            tuple(argument(rank, dtype) for dtype, rank in side) for side in (inputs, results)
        )
        super().__init__(Program(inputs, (), results, written), False, targets.host(), threads)
        self.plans = plans if isinstance(plans, dict) else {0: plans}

    def _candidate(self, args, compiled):
        return next(Variant(rank) for rank in self.plans if Variant(rank) not in compiled)

    def _load(self, variant, args):
        """Its program does not name its plan, so it must stay out of the cache of plans."""
        return LoadedPlan.compiled(self._lower(variant), self.target)

    def _lower(self, variant):
        return self.plans[variant.rank]


@contextmanager
def main(**details):
    """Gives the plan, then the builder of its `main` and that function's parameters."""
    k = Builder("main", [POINTER] * 3, I64)
    yield Plan(Module([k.function]), **details), k, *k.params
    k.ret(0)


def allocate(k, call, size):
    buffer = k.call("fs_allocate", POINTER, call, size, -1)
    with k.when(buffer.eq(0)):
        k.fail(None)
    return buffer


def poll(k, call):
    with k.when(k.atomic("load", I64, call).ne(0)), k.when(k.call("fs_poll", I64, call).ne(0)):
        k.fail(None)


def axpy(threads=None):
    """`(a, x, y) -> a * x + y`, which fails where `x` is negative."""
    chunk = 1024
    with main(sites=[(NEGATIVE, (I64, F64))]) as (plan, k, call, args, results):
        a, n = k.load(F64, args, 0), k.load(I64, args, 2)
        x, y = k.load(POINTER, args, 1), k.load(POINTER, args, 4)
        out = allocate(k, call, n * 8)
        with (
            k.parallel((n + (chunk - 1)) // chunk, n, 0) as (task, _),
            k.range(task * chunk, n.min((task + 1) * chunk)) as i,
        ):
            item = k.load(F64, x, i)
            with k.when(item < 0):
                k.fail(0, i, item)
            k.store(out, i, a * item + k.load(F64, y, i))
        k.store(results, 0, out)
        k.store(results, 1, n)
    return HandMade([(F64, 0), (F64, 1), (F64, 1)], [(F64, 1)], plan, threads)


def counting():
    """`(room, n) -> arange(n)`, in a buffer of `room` bytes."""
    with main() as (plan, k, call, args, results):
        out, n = allocate(k, call, k.load(I64, args, 0)), k.load(I64, args, 1)
        with k.range(0, n) as i:
            k.store(out, i, i)
        k.store(results, 0, out)
        k.store(results, 1, n)
    return HandMade([(I64, 0), (I64, 0)], [(I64, 1)], plan)


def meeting(threads=None):
    """Gives the worker of each of `fs_threads` tasks, which all wait for each other."""
    with main() as (plan, k, call, _, results):
        count, arrived = k.call("fs_threads", I64, call), k.scratch(8)
        out = allocate(k, call, count * 8)
        k.store(arrived, 0, 0)
        with k.parallel(count, k.const(HUGE_WORK), 0) as (task, worker):
            k.store(out, task, worker)
            k.atomic("add", I64, arrived, 1)
            with k.loop():
                k.stay_while(k.atomic("load", I64, arrived) < count)
                poll(k, call)
        k.store(results, 0, out)
        k.store(results, 1, count)
    return HandMade([], [(I64, 1)], plan, threads)


def waiting(threads=None):
    """`(cells,)`: sets `cells[0]` once it runs, and its last task spins until `cells[1]` is set."""
    with main() as (plan, k, call, args, _):
        cells = k.load(POINTER, args)
        allocate(k, call, 1 << 20)
        with k.parallel(k.const(64), k.const(HUGE_WORK), 0) as (task, _), k.when(task.eq(63)):
            k.atomic("store", I64, cells, 1)
            with k.loop():
                k.stay_while(k.atomic("load", I64, cells + 8).eq(0))
                poll(k, call)
    return HandMade([(I64, 1)], [], plan, threads)
