"""The life of a running call: the GIL, Ctrl-C, cancellation, failure and foreign functions.

A call keeps the GIL until its work passes `TINY_WORK`. While it is without the GIL it is on a list,
so that `fs_cancel` can find it. On the main thread it also stands in
for the SIGINT handler during that time: ours calls the real one, and then sets the flag.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from fissile.backends.host import python
from fissile.backends.host.layouts import (
    CALL,
    CONTROL,
    INTERRUPTED,
    SETTINGS,
    STOPPED,
    Cause,
    NativeVariant,
)
from fissile.backends.host.os import system
from fissile.backends.host.routines import Variable, null, routine
from fissile.backends.host.structs import Struct
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I32, I64, POINTER

#: In nanoseconds. Beside a busy thread, taking the GIL back costs Python's 5 ms switch interval.
TINY_WORK = 20_000

settings = Variable("native_settings", SETTINGS)
calls = Variable("native_calls", Struct(released=POINTER, launches=I64, lock=I64))
interrupts = Variable(
    "native_interrupts", Struct(call=I64, handling=I64, installed=I64, previous=system.ACTION.size)
)


def flag(k: Builder, call: Value) -> Value:
    return k.atomic("load", I64, call, ordering="monotonic")


@routine(POINTER, I64, I64)
def stop(k: Builder, call: Value, cause: Value, value: Value) -> None:
    """The first cause stands, but a Python exception, once set, must be the one raised."""
    state = CALL(call)
    with system.locked(k, state["lock"]):
        with k.when(state.cause.eq(Cause.NONE) | cause.eq(Cause.RAISED)):
            state.cause = cause
            k.store(state["values"], 0, value)
    k.atomic("or", I64, call, STOPPED)


@routine(POINTER, I64, I64, POINTER, I64)
def fs_fail(k: Builder, call: Value, task: Value, site: Value, values: Value, count: Value) -> None:
    state = CALL(call)
    with system.locked(k, state["lock"]):
        earlier = state.cause.eq(Cause.CHECK) & (task < state.task)
        with k.when(state.cause.eq(Cause.NONE) | earlier):
            state.cause, state.task, state.site = Cause.CHECK, task, site
            system.memcpy(k, state["values"], values, count * 8)
    k.atomic("or", I64, call, STOPPED)


@routine(I32, POINTER, POINTER)
def on_interrupt(k: Builder, number: Value, info: Value, context: Value) -> None:
    """May run on any thread, so `handling` keeps the call from ending under it."""
    shared = interrupts(k)
    k.do(k.load(POINTER, shared["previous"]), number, info, context)
    k.atomic("add", I64, shared["handling"], 1)
    call = k.atomic("load", I64, shared["call"])
    with k.when(call.ne(0)):
        k.atomic("or", I64, call.to(POINTER), INTERRUPTED)
    k.atomic("add", I64, shared["handling"], -1)


@routine(POINTER)
def watch_interrupts(k: Builder, call: Value) -> None:
    shared, action = interrupts(k), k.scratch(system.ACTION.size)
    system.get_interrupt_action(k, action)
    handler = k.load(I64, action)
    k.atomic("store", I64, shared["call"], call.to(I64))
    # 0 and 1 are SIG_DFL and SIG_IGN.
    with k.when((handler > 1) & handler.ne(on_interrupt.address(k).to(I64))):
        system.memcpy(k, shared["previous"], action, system.ACTION.size)
        k.store(action, 0, on_interrupt.address(k))
        system.set_interrupt_action(k, action)
        shared.installed = 1


@routine()
def unwatch_interrupts(k: Builder) -> None:
    shared = interrupts(k)
    with k.when(shared.installed.ne(0)):
        system.set_interrupt_action(k, shared["previous"])
        shared.installed = 0
    k.atomic("store", I64, shared["call"], 0)
    with k.loop():
        k.stay_while(k.atomic("load", I64, shared["handling"]).ne(0))
        system.yield_core(k)


@routine(POINTER)
def leave_python(k: Builder, call: Value) -> None:
    state = CALL(call)
    state.caller = system.thread_self(k)
    with k.when(state.caller.eq(settings(k).main_thread)):
        with k.when(state.cause.eq(Cause.NONE)), k.when(python.check_signals(k).ne(0)):
            stop(k, call, Cause.RAISED, 0)
        watch_interrupts(k, call)
    with python.exclusive(k, calls(k)["lock"]):
        with k.when(CONTROL(state.control).cancelled.ne(0)):
            stop(k, call, Cause.CANCELLED, 0)
        state.next = calls(k).released
        calls(k).released = call
    state.python = python.save_thread(k)


@routine(POINTER)
def enter_python(k: Builder, call: Value) -> None:
    state = CALL(call)
    with k.when(state.python.eq(0)):
        k.ret()
    with k.when(state.caller.eq(settings(k).main_thread)):
        unwatch_interrupts(k)
    python.restore_thread(k, state.python)
    state.python = null(k)
    link = k.cell(calls(k)["released"])
    with python.exclusive(k, calls(k)["lock"]), k.loop():
        each = k.load(POINTER, link.get())
        with k.when(each.eq(call)):
            k.store(link.get(), 0, state.next)
        k.stay_while(each.ne(0) & each.ne(call))
        link.set(CALL(each)["next"])


@routine(POINTER, I64)
def fs_work(k: Builder, call: Value, work: Value) -> None:
    state = CALL(call)
    with k.when(state.in_kernel.eq(0) & state.python.eq(0)):
        # An estimate that has overflowed is a large one.
        state.work = state.work + k.select(work < 0, TINY_WORK, work.min(TINY_WORK))
        with k.when(state.work >= TINY_WORK, expected=False):
            leave_python(k, call)


@routine(POINTER, returns=I64)
def fs_poll(k: Builder, call: Value) -> None:
    # Only the calling thread can run Python's handler. The others go on until it has.
    with k.when(flag(k, call).eq(INTERRUPTED)):
        with k.when(system.thread_self(k).eq(CALL(call).caller)):
            enter_python(k, call)
            k.atomic("and", I64, call, ~INTERRUPTED)
            leave_python(k, call)
    k.ret((flag(k, call) & STOPPED).ne(0).to(I64))


@contextmanager
def _each_released(k: Builder) -> Iterator[Value]:
    with python.exclusive(k, calls(k)["lock"]):
        each = k.cell(calls(k).released)
        with k.loop():
            call = each.get()
            k.stay_while(call.ne(0))
            yield call
            each.set(CALL(call).next)


@routine(POINTER)
def fs_cancel(k: Builder, control: Value) -> None:
    """Stops every call under `control`, now and later. Needs the GIL."""
    CONTROL(control).cancelled = 1
    with _each_released(k) as call, k.when(CALL(call).control.eq(control)):
        stop(k, call, Cause.CANCELLED, 0)


@routine(I64)
def fs_cancel_thread(k: Builder, thread: Value) -> None:
    """Stops the call that `thread` is making now, if any. Needs the GIL."""
    with _each_released(k) as call:
        with k.when(CALL(call).caller.eq(thread)):
            stop(k, call, Cause.CANCELLED, 0)


@routine(POINTER, I64, POINTER, POINTER, returns=I64)
def fs_foreign(k: Builder, call: Value, number: Value, args: Value, results: Value) -> None:
    state = CALL(call)
    with k.when((flag(k, call) & STOPPED).ne(0)):
        k.ret(1)
    released = state.python.ne(0)
    enter_python(k, call)
    function = python.member(state.variant, NativeVariant, "foreign")
    outcome = python.call_with_ints(k, function, call, number, args, results)
    with k.when(outcome.eq(0)):
        stop(k, call, Cause.RAISED, 0)
    python.decref(k, outcome)
    with k.when(CONTROL(state.control).cancelled.ne(0)):
        stop(k, call, Cause.CANCELLED, 0)
    with k.when((flag(k, call) & STOPPED).ne(0)):
        k.ret(1)
    with k.when(released):
        leave_python(k, call)
    k.ret(0)


@routine(returns=I64)
def fs_launches(k: Builder) -> None:
    k.ret(calls(k).launches)


@routine()
def reset_calls(k: Builder) -> None:
    """Forgets the calls of threads that a fork has left behind."""
    calls(k).released, calls(k).lock = null(k), 0
    interrupts(k).handling = 0
    unwatch_interrupts(k)
