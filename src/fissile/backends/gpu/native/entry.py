"""The ways in from Python.

`fs_run` serves any call, with buffers that Python has placed. `fs_direct` serves those whose arrays
are all on the device, and runs no Python: it finds their copies, and makes those of its results.
"""

from functools import partial

from fissile.backends.driver import LEDGER
from fissile.backends.gpu.native.blocks import drop_blocks, fs_allocate, give_to_cache, has_mode
from fissile.backends.gpu.native.layouts import (
    ATTRIBUTES,
    BLOCK,
    CALL,
    PLAN,
    QUEUE,
    Cause,
    DirectProgram,
    Home,
    Mode,
    NativePlan,
    Request,
)
from fissile.backends.gpu.native.queues import as_integer, ask, settings
from fissile.backends.gpu.native.steps import GAVE_WAY, run_plan
from fissile.backends.host import python
from fissile.backends.host.abi import LIST, OBJECT, SIZED
from fissile.backends.host.layouts import SIGNATURE, VALUE, Form
from fissile.backends.host.os import system
from fissile.backends.host.python import contents, member
from fissile.backends.host.routines import external, null, routine
from fissile.backends.host.signatures import each_value, return_results
from fissile.backends.host.structs import Fields
from fissile.backends.host.values import read_argument
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I32, I64, POINTER

_new_object = external("PyType_GenericAlloc", POINTER, I64, returns=POINTER)
_new_dict = external("PyDict_New", returns=POINTER)
_set_item = external("PyDict_SetItem", POINTER, POINTER, POINTER, returns=I32)
_delete_item = external("PyDict_DelItem", POINTER, POINTER, returns=I32)
_set_attribute = external("PyObject_SetAttr", POINTER, POINTER, POINTER, returns=I32)
_call = external("PyObject_CallNoArgs", POINTER, returns=POINTER)


def _shared(k: Builder, value: Value) -> Value:
    python.incref(k, value)
    return value


def _none(k: Builder) -> Value:
    return k.symbol("fs_none")


def _name(home: Value, name: str) -> Value:
    return python.item(member(home, Home, "attributes"), ATTRIBUTES.index(name))


def _peek(k: Builder, home: Value, holder: Value, name: str) -> Value:
    """An attribute that is always set. `holder` keeps it alive."""
    found = python.attribute(k, holder, _name(home, name))
    python.decref(k, found)
    return found


@routine(POINTER, POINTER, POINTER, returns=POINTER)
def with_attribute(k: Builder, holder: Value, name: Value, value: Value) -> None:
    """Gives `holder`, and takes over both references. If either is null, so is the result."""
    is_set = k.cell(0)
    with k.when(holder.ne(0) & value.ne(0), expected=True):
        is_set.set(_set_attribute(k, holder, name, value).eq(0).to(I64))
    python.decref(k, value)
    with k.when(is_set.get().ne(0), expected=True):
        k.ret(holder)
    python.decref(k, holder)
    k.ret(null(k))


def _filled(k: Builder, home: Value, holder: Value, /, **attributes: Value) -> Value:
    for name, value in attributes.items():
        holder = with_attribute(k, holder, _name(home, name), value)
    return holder


@routine(POINTER, I64, returns=POINTER)
def new_integers(k: Builder, numbers: Value, count: Value) -> None:
    made = python.new_tuple(k, count)
    with k.when(made.ne(0)), k.range(0, count) as i:
        item = python.new_int(k, k.load(I64, numbers, i))
        with k.when(item.eq(0), expected=False):
            python.decref(k, made)
            k.ret(item)
        k.store(python.items(made), i, item)
    k.ret(made)


# A call's frame is its input slots, its result slots, and then a `BLOCK` for each input.


def _result_slots(signature: Value, frame: Value) -> Value:
    return frame + 8 * SIGNATURE(signature).input_slots


def _new_frame(k: Builder, signature: Value) -> Value:
    head = SIGNATURE(signature)
    frame = system.malloc(
        k, 8 * (head.input_slots + head.result_slots) + BLOCK.size * head.inputs + 1
    )
    with k.when(frame.eq(0), expected=False):
        k.ret(python.no_memory(k))
    return frame


def _borrowed(signature: Value, frame: Value, number: Value, buffer: Value) -> Value:
    blocks = _result_slots(signature, frame) + 8 * SIGNATURE(signature).result_slots
    block = BLOCK(blocks, number)
    block.buffer, block.size, block.users = buffer, 0, 1
    return block.pointer


@routine(POINTER, POINTER, POINTER, I64)
def start_call(k: Builder, call: Value, plan: Value, owner: Value, mode: Value) -> None:
    system.memset(k, call, 0, CALL.offsets["values"])
    state = CALL(call)
    state.queue = as_integer(k, member(plan, NativePlan, "queue")).to(POINTER)
    state.plan, state.owner, state.mode = contents(member(plan, NativePlan, "code")), owner, mode


@routine(POINTER, POINTER, POINTER, POINTER, POINTER, returns=POINTER)
def new_contents(
    k: Builder, home: Value, dtype: Value, shape: Value, place: Value, host: Value
) -> None:
    """It takes over `shape` and `host`."""
    made = _new_object(k, member(home, Home, "contents_type"), 0)
    lock, copies = _call(k, member(home, Home, "new_lock")), _new_dict(k)
    fields = {"dtype": _shared(k, dtype), "shape": shape, "home": _shared(k, place), "host": host}
    k.ret(_filled(k, home, made, **fields, copies=copies, uploading=lock))


@routine(POINTER, POINTER, POINTER, POINTER, returns=POINTER)
def new_resident(k: Builder, program: Value, value: Value, block: Value, shape: Value) -> None:
    """`Contents` whose copy takes the buffer of `block`. It takes over `shape`."""
    home, own = member(program, DirectProgram, "home"), BLOCK(block)
    memory = member(home, Home, "memory")
    made = new_contents(k, home, VALUE(value).dtype, shape, memory, _shared(k, _none(k)))
    with k.when(made.eq(0), expected=False):
        k.ret(made)
    bury = member(program, DirectProgram, "bury")
    copy = _filled(
        k,
        home,
        python.call_with(k, member(home, Home, "copy_type"), made, bury),
        buffer=python.new_int(k, own.buffer),
        size=python.new_int(k, own.size),
        pins=python.new_int(k, 0),
        loans=python.new_tuple(k, 0),
    )
    with k.when(copy.ne(0), expected=True):
        listed = _set_item(k, member(home, Home, "copies"), copy, _none(k))
        python.decref(k, copy)
        with k.when(listed.eq(0), expected=True):
            own.size = 0
            with k.when(_set_item(k, _peek(k, home, made, "copies"), memory, copy).eq(0)):
                k.ret(made)
    python.decref(k, made)
    k.ret(null(k))


@routine(POINTER, POINTER, POINTER, POINTER, returns=POINTER)
def new_result(k: Builder, call: Value, program: Value, value: Value, slots: Value) -> None:
    """Without a `program`, an array is the tuple of its buffer and its extents."""
    kind, made = VALUE(value), k.cell(0, POINTER)
    with k.when(kind.rank.eq(0)):
        with k.when(kind.parts.eq(2) & kind.itemsize.eq(8)):
            system.memcpy(k, slots + 4, slots + 8, 4)
        made.set(python.new_scalar(k, slots, kind.dtype, 0))
    with k.otherwise():
        with k.when(BLOCK(k.load(POINTER, slots)).size.eq(0), expected=False):
            k.store(slots, 0, fs_allocate(k, call, 1, -1))  # each array has a buffer of its own
            with k.when(k.load(POINTER, slots).eq(0)):
                with k.when(python.error_occurred(k).eq(0)):
                    ask(k, CALL(call).owner, Request.FAILED, call.to(I64), 0)
                k.ret(null(k))
        block = k.load(POINTER, slots)
        with k.when(has_mode(call, Mode.LEASED)):
            k.store(slots, 0, BLOCK(block).buffer)
            k.ret(new_integers(k, slots, 1 + kind.rank))
        made.set(new_resident(k, program, value, block, new_integers(k, slots + 8, kind.rank)))
    with k.when(has_mode(call, Mode.LEASED) | made.get().eq(0)):
        k.ret(made.get())
    home, wrapper = (
        member(program, DirectProgram, "home"),
        member(program, DirectProgram, "wrapper"),
    )
    with k.when(wrapper.eq(_none(k))):
        k.ret(made.get())
    with k.when(kind.rank.eq(0)):
        host = python.call_with(k, member(home, Home, "as_array"), made.get())
        python.decref(k, made.get())
        made.set(new_contents(k, home, kind.dtype, python.new_tuple(k, 0), _none(k), host))
    k.ret(_filled(k, home, _new_object(k, wrapper, 0), _contents=made.get()))


@routine(POINTER, POINTER, POINTER, POINTER, I64, returns=POINTER)
def new_results(
    k: Builder, call: Value, program: Value, signature: Value, slots: Value, form: Value
) -> None:
    return_results(k, signature, slots, form, partial(new_result, k, call, program))


@routine(POINTER, POINTER, I64, POINTER, returns=POINTER)
def fs_run(k: Builder, plan: Value, args: Value, _count: Value, _keywords: Value) -> None:
    """A method of a `NativePlan`: `(run, mode, *arguments)` gives a list, or None if the arguments
    are for another variant. An array is a tuple of its slots; a scalar is NumPy's, of its type."""
    signature, call = contents(member(plan, NativePlan, "signature")), k.scratch(CALL.size)
    frame, outcome = _new_frame(k, signature), k.cell(0, POINTER)
    with each_value(k, signature, "inputs", frame) as (number, value, own):
        argument = k.load(POINTER, args, 2 + number)
        with k.when(VALUE(value).rank.eq(0)):
            read_argument(k, value, argument, own)
        with k.otherwise():
            with k.range(0, VALUE(value).slots) as i:
                k.store(own, i, as_integer(k, python.item(argument, i)))
            k.store(own, 0, _borrowed(signature, frame, number, k.load(I64, own)))
    start_call(k, call, plan, k.load(POINTER, args), as_integer(k, k.load(POINTER, args, 1)))
    results = _result_slots(signature, frame)
    failed = run_plan(k, call, frame, results)
    with k.when(failed.eq(0)):
        outcome.set(new_results(k, call, null(k), signature, results, Form.LIST))
    with k.when(failed.eq(GAVE_WAY)):
        outcome.set(_shared(k, _none(k)))
    drop_blocks(k, call)
    system.free(k, frame)
    k.ret(outcome.get())


@routine(POINTER, POINTER, POINTER, POINTER, returns=I64)
def read_resident(k: Builder, home: Value, value: Value, argument: Value, slots: Value) -> None:
    """Gives its buffer, and marks that as recently used; or 0 if it has no copy here."""
    kind = VALUE(value)
    with k.when(OBJECT(argument).type.ne(member(home, Home, "contents_type"))):
        k.ret(0)
    dtype, shape = _peek(k, home, argument, "dtype"), _peek(k, home, argument, "shape")
    copy = python.dict_item(k, _peek(k, home, argument, "copies"), member(home, Home, "memory"))
    with k.when(copy.eq(0) | SIZED(shape).length.ne(kind.rank)):
        k.ret(0)
    with k.when(dtype.ne(kind.dtype), expected=False):
        with k.when(python.same_dtype(k, dtype, kind.dtype).eq(0)):
            k.ret(0)
    stride = k.cell(kind.itemsize)
    with k.range(0, kind.rank) as back:
        axis = kind.rank - 1 - back
        extent = as_integer(k, python.item(shape, axis))
        k.store(slots, 1 + axis, extent)
        k.store(slots, 1 + kind.rank + axis, stride.get())
        stride.set(stride.get() * extent)
    copies = member(home, Home, "copies")
    with k.when(_delete_item(k, copies, copy).eq(0)):  # or else Python is moving it just now
        _set_item(k, copies, copy, _none(k))
    python.clear_error(k)
    k.ret(as_integer(k, _peek(k, home, copy, "buffer")))


@routine(POINTER, POINTER, POINTER, returns=POINTER)
def run_directly(k: Builder, program: Value, args: Value, frame: Value) -> None:
    signature, call = contents(member(program, DirectProgram, "signature")), k.scratch(CALL.size)
    home, missed = member(program, DirectProgram, "home"), k.symbol("fs_not_implemented")
    with each_value(k, signature, "inputs", frame) as (number, value, own):
        argument, found = k.load(POINTER, args, number), k.cell(0)
        with k.when(VALUE(value).rank.eq(0)):
            found.set(read_argument(k, value, argument, own))
        with k.otherwise():
            found.set(read_resident(k, home, value, argument, own))
            k.store(own, 0, _borrowed(signature, frame, number, found.get()))
        with k.when(found.get().eq(0), expected=False):
            k.ret(_shared(k, missed))
    mode = k.select(member(program, DirectProgram, "wrapper").eq(_none(k)), 0, Mode.QUEUED)
    variants, tried = member(program, DirectProgram, "variants"), k.cell(0)
    results, form = _result_slots(signature, frame), member(program, DirectProgram, "form")
    with k.loop():  # the list may grow while a variant runs
        k.stay_while(tried.get() < SIZED(variants).length)
        plan = k.load(POINTER, LIST(variants).items, tried.get())
        start_call(k, call, plan, member(plan, NativePlan, "owner"), mode)
        k.stay_while(PLAN(CALL(call).plan).has_heap.eq(0))  # it may have to start again
        failed, outcome = run_plan(k, call, frame, results), k.cell(0, POINTER)
        with k.when(failed.eq(0), expected=True):
            outcome.set(new_results(k, call, program, signature, results, as_integer(k, form)))
        drop_blocks(k, call)
        with k.when(failed.ne(GAVE_WAY), expected=True):
            with k.when(CALL(call).cause.ne(Cause.NO_MEMORY), expected=True):
                k.ret(outcome.get())
            with k.when(python.error_is(k, k.load(POINTER, k.symbol("PyExc_MemoryError"))).eq(0)):
                k.ret(null(k))
            python.clear_error(k)  # Python can evict other arrays, or run the call in pieces
            k.ret(_shared(k, missed))
        tried.set(tried.get() + 1)
    k.ret(_shared(k, missed))


def _queue_of(k: Builder, home: Value) -> Fields:
    return QUEUE(as_integer(k, member(home, Home, "queue")).to(POINTER))


@routine(POINTER, POINTER, I64, POINTER, returns=POINTER)
def fs_direct(k: Builder, program: Value, args: Value, count: Value, _keywords: Value) -> None:
    """A method of a `DirectProgram`, as `DeviceProgram.direct` describes."""
    signature = contents(member(program, DirectProgram, "signature"))
    ledger = LEDGER(_queue_of(k, member(program, DirectProgram, "home")).ledger)
    is_barred = (ledger.barred | settings(k).profiling).ne(0)
    with k.when(is_barred | count.ne(SIGNATURE(signature).inputs), expected=False):
        k.ret(_shared(k, k.symbol("fs_not_implemented")))
    frame = _new_frame(k, signature)
    ledger.running = ledger.running + 1
    outcome = run_directly(k, program, args, frame)
    ledger.running = ledger.running - 1
    system.free(k, frame)
    k.ret(outcome)


@routine(POINTER, POINTER, I64, POINTER, returns=POINTER)
def fs_bury(k: Builder, home: Value, args: Value, _count: Value, _keywords: Value) -> None:
    """A method of a `Home`: what a copy from a direct call does when its array has died."""
    copy, queue = k.load(POINTER, args), _queue_of(k, home)
    was_lent = SIZED(_peek(k, home, copy, "loans")).length > 0
    with k.when(was_lent | LEDGER(queue.ledger).barred.ne(0), expected=False):
        k.ret(python.call_with(k, member(home, Home, "orphaned"), copy))
    buffer, size = (as_integer(k, _peek(k, home, copy, name)) for name in ("buffer", "size"))
    with k.when(_delete_item(k, member(home, Home, "copies"), copy).eq(0), expected=True):
        give_to_cache(k, queue.pointer, buffer, size)
    with k.otherwise():  # it has been evicted
        python.clear_error(k)
    k.ret(_shared(k, _none(k)))
