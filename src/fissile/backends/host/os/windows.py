"""Windows 10 and later, on x86-64. `posix` has the same public names, and describes them."""

import signal

from fissile.backends.host.routines import external, routine
from fissile.backends.host.structs import Struct
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I32, I64, POINTER, U32

# Pages

_MEM_COMMIT, _MEM_RESERVE, _MEM_DECOMMIT, _MEM_RELEASE = 0x1000, 0x2000, 0x4000, 0x8000
_PAGE_NOACCESS, _PAGE_READWRITE = 0x1, 0x4

_virtual_free = external("VirtualFree", POINTER, I64, U32, returns=I32)


def map_pages(k: Builder, length: Value) -> Value:
    allocate = external("VirtualAlloc", POINTER, I64, U32, U32, returns=POINTER)
    return allocate(k, 0, length, _MEM_COMMIT | _MEM_RESERVE, _PAGE_READWRITE)


def unmap_pages(k: Builder, start: Value, length: Value) -> None:
    _virtual_free(k, start, 0, _MEM_RELEASE)


def advise_huge_pages(k: Builder, start: Value, length: Value) -> None:
    """Windows gives them only to a process with the privilege of locking memory."""


def forbid_pages(k: Builder, start: Value, length: int) -> Value:
    protect = external("VirtualProtect", POINTER, I64, U32, POINTER, returns=I32)
    return protect(k, start, length, _PAGE_NOACCESS, k.scratch(4)).ne(0)


def retire_pages(k: Builder, start: Value, length: Value) -> None:
    _virtual_free(k, start, length, _MEM_DECOMMIT)


# Time

_HIGH_RESOLUTION_TIMER, _TIMER_ALL_ACCESS, _INFINITE = 0x2, 0x1F0003, 0xFFFF_FFFF

_close_handle = external("CloseHandle", POINTER, returns=I32)


@routine(returns=I64)
def nanoseconds(k: Builder) -> None:
    read = k.scratch(16)
    external("QueryPerformanceCounter", POINTER, returns=I32)(k, read)
    external("QueryPerformanceFrequency", POINTER, returns=I32)(k, read + 8)
    ticks, rate = k.load(I64, read, 0), k.load(I64, read, 1)
    k.ret(ticks // rate * 1_000_000_000 + ticks % rate * 1_000_000_000 // rate)


@routine(I64)
def sleep(k: Builder, microseconds: Value) -> None:
    """With a timer, since `Sleep` would round up to the system's tick of 16 ms."""
    create = external("CreateWaitableTimerExW", POINTER, POINTER, U32, U32, returns=POINTER)
    start = external("SetWaitableTimer", POINTER, POINTER, I32, POINTER, POINTER, I32, returns=I32)
    timer, due = create(k, 0, 0, _HIGH_RESOLUTION_TIMER, _TIMER_ALL_ACCESS), k.scratch(8)
    with k.when(timer.eq(0)):
        external("Sleep", U32)(k, 1)
        k.ret()
    k.store(due, 0, microseconds * -10)  # in units of 100 ns, and negative for a span
    with k.when(start(k, timer, due, 0, 0, 0, 0).ne(0)):
        external("WaitForSingleObject", POINTER, U32, returns=U32)(k, timer, _INFINITE)
    _close_handle(k, timer)


yield_core = external("SwitchToThread", returns=I32)

# Threads

_STACK_SIZE_IS_A_RESERVATION = 0x10000


def thread_self(k: Builder) -> Value:
    return external("GetCurrentThreadId", returns=U32)(k).to(I64)


@routine(POINTER, I64, returns=I64)
def start_thread(k: Builder, function: Value, stack_bytes: Value) -> None:
    create = external("CreateThread", POINTER, I64, POINTER, POINTER, U32, POINTER, returns=POINTER)
    thread = create(k, 0, stack_bytes, function, 0, _STACK_SIZE_IS_A_RESERVATION, 0)
    with k.when(thread.ne(0)):
        _close_handle(k, thread)
    k.ret(thread.ne(0).to(I64))


MONITOR = Struct(lock=POINTER, condition=POINTER)


def init_monitor(k: Builder, monitor: Value) -> None:
    external("InitializeSRWLock", POINTER)(k, monitor)
    external("InitializeConditionVariable", POINTER)(k, MONITOR(monitor)["condition"])


def enter_monitor(k: Builder, monitor: Value) -> None:
    external("AcquireSRWLockExclusive", POINTER)(k, monitor)


def leave_monitor(k: Builder, monitor: Value) -> None:
    external("ReleaseSRWLockExclusive", POINTER)(k, monitor)


def wait_in_monitor(k: Builder, monitor: Value) -> None:
    wait = external("SleepConditionVariableSRW", POINTER, POINTER, U32, U32, returns=I32)
    wait(k, MONITOR(monitor)["condition"], monitor, _INFINITE, 0)


def wake_one(k: Builder, monitor: Value) -> None:
    external("WakeConditionVariable", POINTER)(k, MONITOR(monitor)["condition"])


def wake_all(k: Builder, monitor: Value) -> None:
    external("WakeAllConditionVariable", POINTER)(k, MONITOR(monitor)["condition"])


# Stacks


def start_stacks(k: Builder) -> None:
    """There is nothing to record."""


def stack_bottom(k: Builder, main_thread: Value) -> Value:
    """It need not be known: whatever `threading.stack_size` is, a thread reserves what python.exe
    asks for, which is at least 2 MB."""
    return k.const(0)


# Ctrl-C

#: Python's own C library has the handler, and calls it on a new thread.
ACTION = Struct(handler=POINTER)


def get_interrupt_action(k: Builder, action: Value) -> None:
    ACTION(action).handler = external("PyOS_getsig", I32, returns=POINTER)(k, int(signal.SIGINT))


def set_interrupt_action(k: Builder, action: Value) -> None:
    install = external("PyOS_setsig", I32, POINTER, returns=POINTER)
    install(k, int(signal.SIGINT), ACTION(action).handler)
