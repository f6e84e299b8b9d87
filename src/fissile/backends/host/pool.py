"""The thread pool. It runs one launch at a time; a caller who finds it busy works alone.

A launch offers seats. A worker takes one by counting `offer` down, and the seat's number is its
`worker`. When the tasks are all dealt, the caller withdraws the seats that are left and waits only
for those that were taken, so a worker that is slow to wake delays nobody.

There are seats only for the cores that the task scheduler leaves free. When their number changes,
everyone stops after the task in hand, and the caller offers the rest of the launch again.
"""

from fissile.backends.host.calls import flag, fs_poll, fs_work, settings, stop
from fissile.backends.host.layouts import CALL, STOPPED, Cause, Step
from fissile.backends.host.memory.heap import return_block, take_block
from fissile.backends.host.os import system
from fissile.backends.host.records import record_since, start_time
from fissile.backends.host.routines import Variable, null, routine
from fissile.backends.host.structs import Struct
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import BOOL, I64, POINTER

#: Times are in nanoseconds. Less work than this is not worth sharing.
SMALL_WORK = 6_000
#: A thread that waits first spins, then yields its core, and at last sleeps.
SPIN, YIELD_IDLE, YIELD_JOINING = 20_000, 200_000, 1_000_000
_JOINING_SLEEP_MICROSECONDS = 100

#: A kernel's tiles may take hundreds of KB of stack. This is the stack of a worker, or a borrowed
#: one; and the least room that a caller's own must have. `threading.stack_size` can leave less.
STACK_BYTES, _ENOUGH_STACK = 8 << 20, 1 << 20

#: `offer` holds the number of the launch above the number of free seats.
_SEAT_BITS = 16
_SEATS = (1 << _SEAT_BITS) - 1

#: The padding gives each contended word a cache line of its own.
pool = Variable(
    "native_pool",
    Struct(
        offer=I64,
        call=POINTER,
        kernel=POINTER,
        captures=POINTER,
        count=I64,
        seats=I64,
        most_seats=I64,
        _first_line=8,
        next_task=I64,
        _second_line=56,
        finished=I64,
        _third_line=56,
        busy=I64,
        started=I64,
        parked=I64,
        monitor=system.MONITOR.size,
    ),
)


def must_end(k: Builder, call: Value) -> Value:
    ended = k.cell(False, BOOL)
    with k.when(flag(k, call).ne(0), expected=False):
        ended.set(fs_poll(k, call).ne(0))
    return ended.get()


def _seats(k: Builder, call: Value, count: Value) -> Value:
    """If any core is occupied, one is taken to be the caller's."""
    occupied = k.atomic("load", I64, settings(k).occupied, ordering="monotonic")
    spare = (settings(k).threads - occupied.max(1)).max(0)
    most = k.atomic("load", I64, pool(k)["most_seats"], ordering="monotonic")
    return (CALL(call).threads.min(count) - 1).min(spare).min(most)


@routine(I64)
def take_tasks(k: Builder, worker: Value) -> None:
    shared = pool(k)
    call, kernel, captures, count = shared.call, shared.kernel, shared.captures, shared.count
    with k.loop():
        k.stay_while(~must_end(k, call) & _seats(k, call, count).eq(shared.seats))
        task = k.atomic("add", I64, shared["next_task"], 1, ordering="monotonic")
        k.stay_while(task < count)
        with k.when(k.call(kernel, I64, call, captures, task, worker).ne(0), expected=False):
            k.atomic("or", I64, call, STOPPED)


def _is_open(offer: Value, served: Value) -> Value:
    return (offer & _SEATS).ne(0) & (offer >> _SEAT_BITS).ne(served)


@routine(POINTER, returns=POINTER)
def serve(k: Builder, _: Value) -> None:
    shared = pool(k)
    served, idle_since = k.cell(-1), k.cell(system.nanoseconds(k))
    with k.loop():
        offer = k.atomic("load", I64, shared["offer"], ordering="monotonic")
        with k.when(_is_open(offer, served.get())):
            with k.when(k.atomic("cas", I64, shared["offer"], offer, offer - 1).eq(offer)):
                take_tasks(k, offer & _SEATS)
                k.atomic("add", I64, shared["finished"], 1)
                served.set(offer >> _SEAT_BITS)
                idle_since.set(system.nanoseconds(k))
        with k.otherwise():
            k.do("pause")
            idle = system.nanoseconds(k) - idle_since.get()
            with k.when(idle > SPIN):
                system.yield_core(k)
            with k.when(idle > YIELD_IDLE):
                system.enter_monitor(k, shared["monitor"])
                k.atomic("add", I64, shared["parked"], 1)
                with k.when(~_is_open(k.atomic("load", I64, shared["offer"]), served.get())):
                    system.wait_in_monitor(k, shared["monitor"])
                k.atomic("add", I64, shared["parked"], -1)
                system.leave_monitor(k, shared["monitor"])
                idle_since.set(system.nanoseconds(k))
    k.ret(null(k))


@routine(I64)
def start_workers(k: Builder, wanted: Value) -> None:
    """If the system refuses one, fewer serve."""
    shared = pool(k)
    with k.range(shared.started, wanted):
        k.stay_while(system.start_thread(k, serve.address(k), STACK_BYTES).ne(0))
        shared.started = shared.started + 1


@routine(I64)
def wake_workers(k: Builder, seats: Value) -> None:
    shared = pool(k)
    parked = k.atomic("load", I64, shared["parked"])
    missing = seats - (shared.started - parked)
    with k.when((parked > 0) & (missing > 0)):
        # Whoever counted itself as parked is waiting by the time that the monitor is free.
        system.enter_monitor(k, shared["monitor"])
        system.leave_monitor(k, shared["monitor"])
        with k.when(missing >= parked):
            system.wake_all(k, shared["monitor"])
        with k.otherwise(), k.range(0, missing):
            system.wake_one(k, shared["monitor"])


@routine(POINTER, I64)
def join_workers(k: Builder, call: Value, seated: Value) -> None:
    """Never parks, for the caller alone can answer Ctrl-C."""
    start = system.nanoseconds(k)
    with k.loop():
        k.stay_while(k.atomic("load", I64, pool(k)["finished"], ordering="acquire") < seated)
        must_end(k, call)
        k.do("pause")
        waited = system.nanoseconds(k) - start
        with k.when(waited > YIELD_JOINING):
            system.sleep(k, _JOINING_SLEEP_MICROSECONDS)
        with k.otherwise(), k.when(waited > SPIN):
            system.yield_core(k)


@routine(POINTER, POINTER, POINTER, I64)
def share_tasks(k: Builder, call: Value, kernel: Value, captures: Value, count: Value) -> None:
    shared = pool(k)
    shared.call, shared.kernel, shared.captures, shared.count = call, kernel, captures, count
    shared.next_task, shared.most_seats = 0, _SEATS
    with k.loop():
        _offer_seats(k, call, _seats(k, call, count))
        k.stay_while((shared.next_task < count) & ~must_end(k, call))


def _offer_seats(k: Builder, call: Value, seats: Value) -> None:
    shared = pool(k)
    with k.when(shared.started < seats, expected=False):
        start_workers(k, seats)
    shared.seats, shared.finished = seats, 0
    closed = k.atomic("load", I64, shared["offer"], ordering="monotonic") + (1 << _SEAT_BITS)
    k.atomic("store", I64, shared["offer"], closed + seats)
    wake_workers(k, seats)
    take_tasks(k, 0)
    seated = seats - (k.atomic("xchg", I64, shared["offer"], closed) & _SEATS)
    join_workers(k, call, seated)
    CALL(call).helpers = CALL(call).helpers.max(seated)


@routine(POINTER, POINTER, POINTER, I64, I64, returns=I64)
def run_tasks(
    k: Builder, call: Value, kernel: Value, captures: Value, count: Value, work: Value
) -> None:
    state, busy = CALL(call), pool(k)["busy"]
    fs_work(k, call, work)
    state.in_kernel, state.helpers = 1, 0
    alone = k.cell(True, BOOL)
    with k.when((count > 1) & (state.threads > 1) & ((work >= SMALL_WORK) | (work < 0))):
        alone.set(k.atomic("xchg", I64, busy, 1, ordering="acquire").ne(0))
    with k.when(alone.get()), k.range(0, count) as task:
        k.stay_while(~must_end(k, call))
        with k.when(k.call(kernel, I64, call, captures, task, 0).ne(0), expected=False):
            k.atomic("or", I64, call, STOPPED)
    with k.otherwise():
        share_tasks(k, call, kernel, captures, count)
        k.atomic("store", I64, busy, 0, ordering="release")
    state.in_kernel = 0
    k.ret(must_end(k, call).to(I64))


@routine(POINTER, POINTER, POINTER, POINTER, I64, I64, returns=I64)
def run_below(k: Builder, top: Value, *launch: Value) -> None:
    k.do("move_stack", top)
    failed = run_tasks(k, *launch)
    k.do("fence")  # a tail call would be made from the old stack
    k.ret(failed)


@routine(POINTER, POINTER, POINTER, I64, I64, returns=I64)
def run_on_spare_stack(k: Builder, call: Value, *launch: Value) -> None:
    stack = take_block(k, STACK_BYTES)
    with k.when(stack.eq(0)):
        CALL(call).allocation = -1
        stop(k, call, Cause.NO_MEMORY, STACK_BYTES)
        k.ret(1)
    failed = run_below(k, stack + STACK_BYTES, call, *launch)
    return_block(k, stack)
    k.ret(failed)


@routine(POINTER, POINTER, POINTER, I64, I64, I64, returns=I64)
def fs_launch(
    k: Builder,
    call: Value,
    kernel: Value,
    captures: Value,
    count: Value,
    work: Value,
    number: Value,
) -> None:
    CALL(call).launches = CALL(call).launches + 1
    start = start_time(k)
    failed = k.cell(0)
    # Never on the main thread: Python's signal handlers run in the middle of its kernels.
    room = k.scratch(8).to(I64) - system.stack_bottom(k, settings(k).main_thread)
    with k.when(room < _ENOUGH_STACK, expected=False):
        failed.set(run_on_spare_stack(k, call, kernel, captures, count, work))
    with k.otherwise():
        failed.set(run_tasks(k, call, kernel, captures, count, work))
    record_since(k, call, start, Step.KERNEL, number, count, k.const(0))
    k.ret(failed.get())


@routine(POINTER, returns=I64)
def fs_threads(k: Builder, call: Value) -> None:
    k.ret(CALL(call).threads)


@routine()
def reset_pool(k: Builder) -> None:
    """Makes a pool without workers: at the start, and after a fork."""
    shared = pool(k)
    system.memset(k, shared.pointer, 0, pool.layout.size)
    system.init_monitor(k, shared["monitor"])
