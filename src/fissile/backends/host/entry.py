"""The ways in from Python: one table-driven routine runs every program."""

from functools import partial

from fissile.backends.host import python
from fissile.backends.host.abi import ARRAY, LIST, OBJECT, SIZED
from fissile.backends.host.calls import calls, enter_python, flag, reset_calls, settings
from fissile.backends.host.guards import check_guards, may_overlap, release_values
from fissile.backends.host.layouts import (
    CALL,
    CODE,
    CONTROL,
    GUARD,
    MOST_GUARDS,
    PATH,
    SETTINGS,
    SIGNATURE,
    STOPPED,
    Cause,
    FastPath,
    Form,
    Miss,
    NativeProgram,
    NativeVariant,
)
from fissile.backends.host.memory.buffers import release_all
from fissile.backends.host.memory.heap import SMALL, reset_heap
from fissile.backends.host.os import system
from fissile.backends.host.pool import reset_pool
from fissile.backends.host.python import contents, member
from fissile.backends.host.records import close_records, start_time
from fissile.backends.host.routines import null, routine
from fissile.backends.host.signatures import each_value, return_results
from fissile.backends.host.values import make_result, read_argument, shrink_result
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I64, POINTER, U8

_STACK_SLOTS = 256
#: `Py_EQ`.
_EQUAL = 2


def _is_miss(outcome: Value) -> Value:
    return outcome.eq(Miss.ARGUMENTS) | outcome.eq(Miss.VARIANT)


@routine(POINTER, POINTER, POINTER, I64, returns=POINTER)
def make_results(k: Builder, call: Value, signature: Value, slots: Value, form: Value) -> None:
    return_results(k, signature, slots, form, partial(make_result, k, call))


@routine(POINTER, returns=POINTER)
def explain_failure(k: Builder, call: Value) -> None:
    """`Miss.VARIANT`, or else null with the exception set."""
    state = CALL(call)
    with k.when(state.cause.eq(Cause.CHECK)):
        sites = contents(member(state.variant, NativeVariant, "code")) + CODE.size
        with k.when(k.load(U8, sites, state.site).ne(0)):
            k.ret(Miss.VARIANT)
    with k.when(state.cause.ne(Cause.RAISED)):
        error = python.call_with_ints(k, member(state.variant, NativeVariant, "error"), call)
        with k.when(error.ne(0)):
            python.set_error(k, OBJECT(error).type, error)
            python.decref(k, error)
    k.ret(null(k))


@routine(POINTER, POINTER, POINTER, POINTER, I64, returns=POINTER)
def run_variant(
    k: Builder, variant: Value, signature: Value, control: Value, slots: Value, form: Value
) -> None:
    call = k.scratch(CALL.size)
    system.memset(k, call, 0, CALL.offsets["values"])
    state, results = CALL(call), slots + SIGNATURE(signature).input_slots * 8
    state.control, state.variant = control, variant
    state.threads = CONTROL(control).threads.min(settings(k).threads)
    with k.when(CONTROL(control).cancelled.ne(0), expected=False):
        state.cause = Cause.CANCELLED
        k.ret(explain_failure(k, call))
    main = CODE(contents(member(variant, NativeVariant, "code"))).main
    start = start_time(k)
    finished = k.call(main, I64, call, slots, results).eq(0)
    with k.when(finished & (state.allocated > SMALL) & flag(k, call).eq(0)):
        with each_value(k, signature, "results", results) as (_, value, own):
            shrink_result(k, call, value, own)
    with k.when(state.python.ne(0)):
        enter_python(k, call)
    python.add_to(k, calls(k)["launches"], state.launches)
    with k.when(start.ne(0) | state.records.ne(0), expected=False):
        close_records(k, call, start)
    with k.when(~finished | (flag(k, call) & STOPPED).ne(0), expected=False):
        release_all(k, call)
        k.ret(explain_failure(k, call))
    outcome = make_results(k, call, signature, results, form)
    release_all(k, call)
    k.ret(outcome)


@routine(POINTER, POINTER, POINTER, POINTER, I64, returns=POINTER)
def run_in_slots(
    k: Builder, program: Value, control: Value, arguments: Value, slots: Value, form: Value
) -> None:
    signature = contents(member(program, NativeProgram, "signature"))
    with each_value(k, signature, "inputs", slots) as (number, value, own):
        with k.when(read_argument(k, value, k.load(POINTER, arguments, number), own).eq(0)):
            k.ret(Miss.ARGUMENTS)
    variants, tried = member(program, NativeProgram, "variants"), k.cell(0)
    with k.loop():  # the list may grow while a variant runs
        k.stay_while(tried.get() < SIZED(variants).length)
        variant = python.get_list_item(k, variants, tried.get())
        outcome = run_variant(k, variant, signature, ARRAY(control).data, slots, form)
        python.decref(k, variant)
        with k.when(outcome.ne(Miss.VARIANT)):
            k.ret(outcome)
        tried.set(tried.get() + 1)
    k.ret(Miss.VARIANT)


@routine(POINTER, POINTER, POINTER, I64, returns=POINTER)
def run_program(k: Builder, program: Value, control: Value, arguments: Value, form: Value) -> None:
    """The results, a `Miss`, or null with an exception set."""
    head = SIGNATURE(contents(member(program, NativeProgram, "signature")))
    count, stack = head.input_slots + head.result_slots, k.scratch(8 * _STACK_SLOTS)
    slots = k.cell(stack)
    with k.when(count > _STACK_SLOTS, expected=False):
        slots.set(system.malloc(k, count * 8))
        with k.when(slots.get().eq(0)):
            k.ret(python.no_memory(k))
    limits = CONTROL(ARRAY(control).data)
    python.add_to(k, limits["running"], 1)
    outcome = run_in_slots(k, program, control, arguments, slots.get(), form)
    python.add_to(k, limits["running"], -1)
    with k.when(count > _STACK_SLOTS, expected=False):
        system.free(k, slots.get())
    k.ret(outcome)


@routine(POINTER, POINTER, I64, POINTER, returns=POINTER)
def fs_run(k: Builder, program: Value, args: Value, count: Value, _keywords: Value) -> None:
    """A method of a `NativeProgram`: `(control, *arguments)` gives a list, or a `Miss`."""
    head = SIGNATURE(contents(member(program, NativeProgram, "signature")))
    with k.when(count.ne(head.inputs + 1)):
        k.ret(python.new_int(k, Miss.ARGUMENTS))
    outcome = run_program(k, program, k.load(POINTER, args), args + 8, Form.LIST)
    with k.when(_is_miss(outcome)):
        k.ret(python.new_int(k, outcome.to(I64)))
    k.ret(outcome)


@routine(POINTER, POINTER, I64, POINTER, returns=I64)
def takes_call(k: Builder, path: Value, head: Value, count: Value, keywords: Value) -> None:
    """Whether `path` is for so many positional arguments, and for these keywords."""
    expected = member(path, FastPath, "keywords")
    with k.when(PATH(head).positional.ne(count)):
        k.ret(0)
    with k.when(keywords.eq(0), expected=True):
        k.ret(SIZED(expected).length.eq(0).to(I64))
    k.ret(python.compare(k, keywords, expected, _EQUAL).eq(1).to(I64))


@routine(POINTER, POINTER, POINTER, returns=POINTER)
def run_path(k: Builder, path: Value, positions: Value, values: Value) -> None:
    """Runs the program on those of the guards' `values` that are its inputs."""
    head, arguments = PATH(contents(member(path, FastPath, "code"))), k.scratch(8 * MOST_GUARDS)
    with k.range(0, head.inputs) as i:
        k.store(arguments, i, k.load(POINTER, values, k.load(I64, positions, i)))
    with k.range(head.inputs, head.inputs + head.written) as i:
        with k.when(may_overlap(k, arguments, head.inputs, k.load(I64, positions, i)).ne(0)):
            k.ret(Miss.ARGUMENTS)
    program, control = member(path, FastPath, "program"), member(path, FastPath, "control")
    with k.when(control.ne(k.symbol("fs_none")), expected=True):
        k.ret(run_program(k, program, control, arguments, head.form))
    is_delegated = head.form.eq(Form.DELEGATED)
    given = k.select(is_delegated, values, arguments)
    count = k.select(is_delegated, head.guards, head.inputs)
    outcome = python.vectorcall(k, program, given, count, 0)
    with k.when(outcome.eq(k.symbol("fs_not_implemented"))):
        python.decref(k, outcome)
        k.ret(Miss.ARGUMENTS)
    k.ret(outcome)


@routine(POINTER, POINTER, I64, POINTER, returns=POINTER)
def try_path(k: Builder, path: Value, args: Value, count: Value, keywords: Value) -> None:
    head, values = PATH(contents(member(path, FastPath, "code"))), k.scratch(8 * MOST_GUARDS)
    with k.when(takes_call(k, path, head.pointer, count, keywords).eq(0)):
        k.ret(Miss.ARGUMENTS)
    steps = head.pointer + PATH.size
    verdict = check_guards(k, steps, head.guards, args, values, head.absent)
    with k.when(verdict.eq(0)):
        k.ret(Miss.ARGUMENTS)
    with k.when(verdict < 0, expected=False):
        k.ret(null(k))
    outcome = run_path(k, path, steps + head.guards * GUARD.size, values)
    release_values(k, values, head.guards)
    finish = member(path, FastPath, "finish")
    with k.when(finish.eq(k.symbol("fs_none")) | outcome.eq(0) | _is_miss(outcome)):
        k.ret(outcome)
    finished = python.call_with(k, finish, outcome)
    python.decref(k, outcome)
    k.ret(finished)


@routine(POINTER, POINTER, I64, POINTER, returns=POINTER)
def fs_dispatch(k: Builder, table: Value, args: Value, count: Value, keywords: Value) -> None:
    """A method of the list `[fallback, tuple of fast paths]`."""
    paths = python.get_list_item(k, table, 1)  # another thread may replace it meanwhile
    outcome = k.cell(Miss.ARGUMENTS, POINTER)
    with k.range(0, SIZED(paths).length) as i:
        outcome.set(try_path(k, python.item(paths, i), args, count, keywords))
        k.stay_while(outcome.get().eq(Miss.ARGUMENTS))
    python.decref(k, paths)
    with k.when(~_is_miss(outcome.get()), expected=True):
        k.ret(outcome.get())
    k.ret(python.vectorcall(k, k.load(POINTER, LIST(table).items), args, count, keywords))


@routine(POINTER)
def fs_start(k: Builder, given: Value) -> None:
    """Readies the runtime with these `SETTINGS`: once at first, and again after each fork."""
    system.memcpy(k, settings(k).pointer, given, SETTINGS.size)
    reset_calls(k)
    reset_pool(k)
    reset_heap(k)
    system.start_stacks(k)
