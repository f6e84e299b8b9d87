"""The profiler's hook: while `fs_record` has it on, a call writes a `RECORD` for each of its steps.

The call keeps them in a buffer of its own, and hands them to Python when that is full and when it
ends. While the hook is off, a step costs one load and a branch.
"""

from fissile.backends.host import python
from fissile.backends.host.calls import enter_python, leave_python, stop
from fissile.backends.host.layouts import CALL, RECORD, Cause, NativeVariant, Step
from fissile.backends.host.os import system
from fissile.backends.host.routines import Variable, null, routine
from fissile.backends.host.structs import Struct
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I64, POINTER

#: Python takes a few milliseconds over this many, and the buffer is small enough for `malloc`.
_MOST_RECORDS = 1024

recording = Variable("native_recording", Struct(on=I64))


def is_recording(k: Builder) -> Value:
    return k.atomic("load", I64, recording(k)["on"], ordering="monotonic").ne(0)


def start_time(k: Builder) -> Value:
    """0 unless the hook is on."""
    start = k.cell(0)
    with k.when(is_recording(k), expected=False):
        start.set(system.nanoseconds(k))
    return start.get()


@routine(I64)
def fs_record(k: Builder, on: Value) -> None:
    k.atomic("store", I64, recording(k)["on"], on)


@routine(POINTER)
def hand_over(k: Builder, call: Value) -> None:
    """Needs the GIL. An exception that has stopped the call is kept aside meanwhile."""
    state, pending = CALL(call), k.scratch(24)
    python.fetch_error(k, pending, pending + 8, pending + 16)
    report = python.member(state.variant, NativeVariant, "report")
    outcome = python.call_with_ints(k, report, call, state.records, state.recorded)
    state.recorded = 0
    python.decref(k, outcome)
    with k.when(outcome.eq(0)):
        stop(k, call, Cause.RAISED, 0)
    with k.when(k.load(POINTER, pending).ne(0)):
        python.restore_error(k, *[k.load(POINTER, pending, part) for part in range(3)])


@routine(POINTER, I64, I64, I64, I64, I64)
def record(
    k: Builder, call: Value, step: Value, number: Value, start: Value, tasks: Value, size: Value
) -> None:
    """For a step that has just ended. Without memory for it, the step goes unrecorded."""
    state, end = CALL(call), system.nanoseconds(k)
    with k.when(state.records.eq(0)):
        state.records = system.malloc(k, _MOST_RECORDS * RECORD.size)
        with k.when(state.records.eq(0)):
            k.ret()
    with k.when(state.recorded.eq(_MOST_RECORDS)):
        released = state.python.ne(0)
        enter_python(k, call)
        hand_over(k, call)
        with k.when(released):
            leave_python(k, call)
    own = RECORD(state.records, state.recorded)
    own.step, own.number, own.start, own.end = step, number, start, end
    own.bytes, own.tasks, own.threads = size, tasks, state.helpers + 1
    state.latest, state.recorded = own.pointer, state.recorded + 1


def record_since(
    k: Builder, call: Value, start: Value, step: Step, number: Value, tasks: Value, size: Value
) -> None:
    """`start` is from `start_time`."""
    CALL(call).latest = null(k)
    with k.when(start.ne(0), expected=False):
        record(k, call, step, number, start, tasks, size)


@routine(POINTER, I64, I64)
def fs_account(k: Builder, call: Value, number: Value, size: Value) -> None:
    latest = CALL(call).latest
    with k.when(latest.ne(0), expected=False):
        RECORD(latest).number = number
        RECORD(latest).bytes = RECORD(latest).bytes + size


@routine(POINTER, I64)
def close_records(k: Builder, call: Value, start: Value) -> None:
    """At the end of a call, with the GIL."""
    state = CALL(call)
    with k.when(start.ne(0)):
        record(k, call, Step.CALL, 0, start, 0, 0)
    with k.when(state.recorded > 0):
        hand_over(k, call)
    system.free(k, state.records)
