"""Linux and macOS. `windows` has the same public names, which are described here."""

import mmap
import signal
import sys
import time

from fissile.backends.host.routines import Variable, external, null, routine
from fissile.backends.host.structs import Struct
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I32, I64, POINTER

#: Room for any `sigset_t`, `struct sigaction` or pthread object.
_OPAQUE = 256

# Pages

_NO_ACCESS, _READ_WRITE = 0, mmap.PROT_READ | mmap.PROT_WRITE
_PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANON
#: `MAP_FIXED`, which Python does not name.
_FIXED = 0x10

_mmap = external("mmap", POINTER, I64, I32, I32, I32, I64, returns=POINTER)


def map_pages(k: Builder, length: Value) -> Value:
    """New zeros, or null."""
    start = _mmap(k, 0, length, _READ_WRITE, _PRIVATE, -1, 0)
    return k.select(start.to(I64).eq(-1), null(k), start)


def unmap_pages(k: Builder, start: Value, length: Value) -> None:
    """All that one `map_pages` has given."""
    external("munmap", POINTER, I64, returns=I32)(k, start, length)


def advise_huge_pages(k: Builder, start: Value, length: Value) -> None:
    if sys.platform == "linux":
        external("madvise", POINTER, I64, I32, returns=I32)(k, start, length, mmap.MADV_HUGEPAGE)


def forbid_pages(k: Builder, start: Value, length: int) -> Value:
    """Makes any access a fault. Gives whether it could."""
    return external("mprotect", POINTER, I64, I32, returns=I32)(k, start, length, _NO_ACCESS).eq(0)


def retire_pages(k: Builder, start: Value, length: Value) -> None:
    """Frees their memory, but keeps their addresses, out of reach."""
    _mmap(k, start, length, _NO_ACCESS, _PRIVATE | _FIXED, -1, 0)


# Time

#: That of `time.perf_counter`. On macOS it is `CLOCK_UPTIME_RAW`.
_CLOCK = 8 if sys.platform == "darwin" else time.CLOCK_MONOTONIC


@routine(returns=I64)
def nanoseconds(k: Builder) -> None:
    now = k.scratch(16)
    external("clock_gettime", I32, POINTER, returns=I32)(k, _CLOCK, now)
    k.ret(k.load(I64, now, 0) * 1_000_000_000 + k.load(I64, now, 1))


@routine(I64)
def sleep(k: Builder, microseconds: Value) -> None:
    external("usleep", I32, returns=I32)(k, microseconds.to(I32))


yield_core = external("sched_yield", returns=I32)

# Threads

_attr_destroy = external("pthread_attr_destroy", POINTER, returns=I32)


def thread_self(k: Builder) -> Value:
    """As `threading.get_ident`."""
    return external("pthread_self", returns=I64)(k)


@routine(POINTER, I64, returns=I64)
def start_thread(k: Builder, function: Value, stack_bytes: Value) -> None:
    """0 if the system refuses. The thread is never joined, and it takes no signals."""
    thread, attributes, everything, before = (k.scratch(_OPAQUE) for _ in range(4))
    set_mask = external("pthread_sigmask", I32, POINTER, POINTER, returns=I32)
    create = external("pthread_create", POINTER, POINTER, POINTER, POINTER, returns=I32)
    external("pthread_attr_init", POINTER, returns=I32)(k, attributes)
    external("pthread_attr_setstacksize", POINTER, I64, returns=I32)(k, attributes, stack_bytes)
    external("sigfillset", POINTER, returns=I32)(k, everything)
    set_mask(k, int(signal.SIG_SETMASK), everything, before)
    has_started = create(k, thread, attributes, function, 0).eq(0)
    with k.when(has_started):
        external("pthread_detach", I64, returns=I32)(k, k.load(I64, thread))
    set_mask(k, int(signal.SIG_SETMASK), before, 0)
    _attr_destroy(k, attributes)
    k.ret(has_started.to(I64))


#: A mutex with a condition variable.
MONITOR = Struct(mutex=_OPAQUE, condition=_OPAQUE)


def init_monitor(k: Builder, monitor: Value) -> None:
    external("pthread_mutex_init", POINTER, POINTER, returns=I32)(k, monitor, 0)
    external("pthread_cond_init", POINTER, POINTER, returns=I32)(
        k, MONITOR(monitor)["condition"], 0
    )


def enter_monitor(k: Builder, monitor: Value) -> None:
    external("pthread_mutex_lock", POINTER, returns=I32)(k, monitor)


def leave_monitor(k: Builder, monitor: Value) -> None:
    external("pthread_mutex_unlock", POINTER, returns=I32)(k, monitor)


def wait_in_monitor(k: Builder, monitor: Value) -> None:
    wait = external("pthread_cond_wait", POINTER, POINTER, returns=I32)
    wait(k, MONITOR(monitor)["condition"], monitor)


def wake_one(k: Builder, monitor: Value) -> None:
    external("pthread_cond_signal", POINTER, returns=I32)(k, MONITOR(monitor)["condition"])


def wake_all(k: Builder, monitor: Value) -> None:
    external("pthread_cond_broadcast", POINTER, returns=I32)(k, MONITOR(monitor)["condition"])


# Stacks

#: `key` names each thread's record of the lowest address of its stack.
stack_records = Variable("native_stacks", Struct(key=I64, started=I64))


def start_stacks(k: Builder) -> None:
    records, create = (
        stack_records(k),
        external("pthread_key_create", POINTER, POINTER, returns=I32),
    )
    with k.when(records.started.eq(0)):
        records.started = create(k, records["key"], 0).eq(0).to(I64)


@routine(I64, returns=I64)
def find_stack_bottom(k: Builder, main_thread: Value) -> None:
    thread = thread_self(k)
    with k.when(thread.eq(main_thread)):
        k.ret(1)
    if sys.platform == "darwin":
        top = external("pthread_get_stackaddr_np", I64, returns=I64)(k, thread)
        k.ret(top - external("pthread_get_stacksize_np", I64, returns=I64)(k, thread))
    else:
        attributes, span = k.scratch(_OPAQUE), k.scratch(16)
        read = external("pthread_getattr_np", I64, POINTER, returns=I32)
        with k.when(read(k, thread, attributes).ne(0)):
            k.ret(1)
        find = external("pthread_attr_getstack", POINTER, POINTER, POINTER, returns=I32)
        find(k, attributes, span, span + 8)
        _attr_destroy(k, attributes)
        k.ret(k.load(I64, span))


def stack_bottom(k: Builder, main_thread: Value) -> Value:
    """The lowest address of this thread's stack; 1 on the main thread, or if it is not known."""
    key, bottom = stack_records(k).key, k.cell(1)
    with k.when(stack_records(k).started.ne(0), expected=True):
        bottom.set(external("pthread_getspecific", I64, returns=I64)(k, key))
        with k.when(bottom.get().eq(0), expected=False):
            bottom.set(find_stack_bottom(k, main_thread))
            external("pthread_setspecific", I64, I64, returns=I32)(k, key, bottom.get())
    return bottom.get()


# Ctrl-C

#: How SIGINT is handled. On every system, a `struct sigaction` starts with the handler.
ACTION = Struct(handler=POINTER, rest=_OPAQUE)
_sigaction = external("sigaction", I32, POINTER, POINTER, returns=I32)


def get_interrupt_action(k: Builder, action: Value) -> None:
    _sigaction(k, int(signal.SIGINT), 0, action)


def set_interrupt_action(k: Builder, action: Value) -> None:
    _sigaction(k, int(signal.SIGINT), action, 0)
