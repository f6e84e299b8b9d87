"""Tasks that take turns, in order.

Threads that share their cores with other programs would hold each other up for a time slice at
every turn. When that keeps happening, the rest of the launch gets half as many of them.
"""

from fissile.backends.host.os import system
from fissile.backends.host.pool import SPIN, must_end, pool
from fissile.backends.host.routines import routine
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I64, POINTER

#: A wait is a delay if it takes this many nanoseconds, and this many times the task's own work.
_DELAY, _TIMES_OWN = 500_000, 4
_MOST_DELAYS, _TASKS_FOR_EACH_DELAY = 2, 512


@routine(returns=I64)
def fs_clock(k: Builder) -> None:
    k.ret(system.nanoseconds(k))


@routine(POINTER, POINTER, I64, I64, returns=I64)
def fs_wait_turn(k: Builder, call: Value, turn: Value, task: Value, began: Value) -> None:
    arrived = system.nanoseconds(k)
    waited = k.cell(0)
    with k.loop():
        k.stay_while(k.atomic("load", I64, turn, ordering="acquire").ne(task))
        with k.when(must_end(k, call)):
            k.ret(1)
        k.do("pause")
        with k.when(waited.get() > SPIN):
            system.yield_core(k)
        waited.set(system.nanoseconds(k) - arrived)
    with k.when(waited.get() > _DELAY + _TIMES_OWN * (arrived - began), expected=False):
        delays = k.load(I64, turn, 1) + 1
        k.store(turn, 1, delays)
        with k.when((delays % _MOST_DELAYS).eq(0) & (delays * _TASKS_FOR_EACH_DELAY > task)):
            shared = pool(k)
            k.atomic("store", I64, shared["most_seats"], shared.seats >> 1, ordering="monotonic")
    k.ret(0)
