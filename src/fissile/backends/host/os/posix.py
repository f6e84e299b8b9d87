"""What the runtime uses of the C library on Linux and macOS, and a spin lock."""

import mmap as flags
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fissile.backends.host.routines import external, routine
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I32, I64, POINTER

#: Room for any `sigset_t`, `struct sigaction` or pthread object.
OPAQUE = 256

READ_WRITE = flags.PROT_READ | flags.PROT_WRITE
PRIVATE_ANONYMOUS = flags.MAP_PRIVATE | flags.MAP_ANON
#: `MAP_FIXED`, which Python does not name.
FIXED = 0x10
MADV_HUGEPAGE: int | None = getattr(flags, "MADV_HUGEPAGE", None)
SIGINT, SIG_SETMASK = int(signal.SIGINT), int(signal.SIG_SETMASK)

malloc = external("malloc", I64, returns=POINTER)
free = external("free", POINTER)
memcpy = external("memcpy", POINTER, POINTER, I64, returns=POINTER)
memset = external("memset", POINTER, I32, I64, returns=POINTER)
mmap = external("mmap", POINTER, I64, I32, I32, I32, I64, returns=POINTER)
munmap = external("munmap", POINTER, I64, returns=I32)
madvise = external("madvise", POINTER, I64, I32, returns=I32)

clock_gettime = external("clock_gettime", I32, POINTER, returns=I32)
sched_yield = external("sched_yield", returns=I32)
usleep = external("usleep", I32, returns=I32)
sigaction = external("sigaction", I32, POINTER, POINTER, returns=I32)
sigfillset = external("sigfillset", POINTER, returns=I32)

thread_self = external("pthread_self", returns=I64)
thread_create = external("pthread_create", POINTER, POINTER, POINTER, POINTER, returns=I32)
thread_detach = external("pthread_detach", I64, returns=I32)
thread_sigmask = external("pthread_sigmask", I32, POINTER, POINTER, returns=I32)
attr_init = external("pthread_attr_init", POINTER, returns=I32)
attr_destroy = external("pthread_attr_destroy", POINTER, returns=I32)
attr_setstacksize = external("pthread_attr_setstacksize", POINTER, I64, returns=I32)
mutex_init = external("pthread_mutex_init", POINTER, POINTER, returns=I32)
mutex_lock = external("pthread_mutex_lock", POINTER, returns=I32)
mutex_unlock = external("pthread_mutex_unlock", POINTER, returns=I32)
cond_init = external("pthread_cond_init", POINTER, POINTER, returns=I32)
cond_wait = external("pthread_cond_wait", POINTER, POINTER, returns=I32)
cond_signal = external("pthread_cond_signal", POINTER, returns=I32)
cond_broadcast = external("pthread_cond_broadcast", POINTER, returns=I32)

_SPINS_BEFORE_YIELD = 200


@routine(returns=I64)
def nanoseconds(k: Builder) -> None:
    now = k.scratch(16)
    clock_gettime(k, time.CLOCK_MONOTONIC, now)
    k.ret(k.load(I64, now, 0) * 1_000_000_000 + k.load(I64, now, 1))


@routine(POINTER)
def contend(k: Builder, lock: Value) -> None:
    spins = k.cell(0)
    with k.loop():
        with k.when(k.atomic("load", I64, lock, ordering="monotonic").eq(0)):
            k.stay_while(k.atomic("xchg", I64, lock, 1, ordering="acquire").ne(0))
        k.do("pause")
        spins.set(spins.get() + 1)
        with k.when(spins.get() > _SPINS_BEFORE_YIELD):
            sched_yield(k)


@contextmanager
def locked(k: Builder, lock: Value) -> Iterator[None]:
    """Holds a spin lock. The body must not return, or leave a loop around it."""
    with k.when(k.atomic("xchg", I64, lock, 1, ordering="acquire").ne(0), expected=False):
        contend(k, lock)
    yield
    k.atomic("store", I64, lock, 0, ordering="release")
