"""Who owns a block: first a call, which counts references to it, and then perhaps NumPy."""

from fissile.backends.host.calls import stop
from fissile.backends.host.layouts import CALL, CONTROL, Cause
from fissile.backends.host.memory.heap import BLANK, header, return_block, take_block
from fissile.backends.host.os import system
from fissile.backends.host.routines import null, routine
from fissile.diagnostics.debug import GUARDED
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I64, POINTER


@routine(POINTER, POINTER)
def adopt(k: Builder, call: Value, buffer: Value) -> None:
    state, own = CALL(call), header(buffer)
    first = state.buffers
    own.references, own.next, own.link = 1, first, state["buffers"]
    with k.when(first.ne(0)):
        header(first).link = own["next"]
    state.buffers = buffer
    state.allocated = state.allocated + own.size
    state.peak = state.peak.max(state.allocated)


@routine(POINTER, POINTER)
def disown(k: Builder, call: Value, buffer: Value) -> None:
    """Like `adopt`, it needs the call's lock while kernels run."""
    own = header(buffer)
    k.store(own.link, 0, own.next)
    with k.when(own.next.ne(0)):
        header(own.next).link = own.link
    CALL(call).allocated = CALL(call).allocated - own.size


@routine(POINTER, I64, I64, returns=POINTER)
def fs_allocate(k: Builder, call: Value, size: Value, number: Value) -> None:
    state = CALL(call)
    buffer = take_block(k, size)
    with k.when(buffer.eq(0), expected=False):
        state.allocation = number
        stop(k, call, Cause.NO_MEMORY, size)
        k.ret(buffer)
    with system.locked(k, state["lock"]):
        adopt(k, call, buffer)
        total = state.allocated
    with k.when(total > CONTROL(state.control).memory_limit, expected=False):
        state.allocation = number
        stop(k, call, Cause.MEMORY_LIMIT, total)
        k.ret(null(k))
    k.ret(buffer)


@routine(POINTER)
def fs_retain(k: Builder, buffer: Value) -> None:
    with k.when(buffer.ne(0)):
        k.atomic("add", I64, header(buffer)["references"], 1, ordering="monotonic")


@routine(POINTER, POINTER)
def fs_release(k: Builder, call: Value, buffer: Value) -> None:
    with k.when(buffer.eq(0)):
        k.ret()
    with k.when(k.atomic("add", I64, header(buffer)["references"], -1, ordering="acq_rel").eq(1)):
        with system.locked(k, CALL(call)["lock"]):
            disown(k, call, buffer)
        return_block(k, buffer)


@routine(POINTER, returns=I64)
def fs_is_blank(k: Builder, buffer: Value) -> None:
    k.ret(0 if GUARDED else header(buffer).size_class & BLANK)


@routine(POINTER, returns=I64)
def fs_is_unique(k: Builder, buffer: Value) -> None:
    with k.when(buffer.eq(0)):
        k.ret(0)
    k.ret(k.atomic("load", I64, header(buffer)["references"], ordering="acquire").eq(1).to(I64))


@routine(POINTER)
def release_all(k: Builder, call: Value) -> None:
    with k.loop():
        buffer = CALL(call).buffers
        k.stay_while(buffer.ne(0))
        disown(k, call, buffer)
        return_block(k, buffer)


# NumPy's `PyDataMemAllocator`, through which a result owns its data as any other array does.


@routine(POINTER, I64, returns=POINTER)
def fs_numpy_malloc(k: Builder, _: Value, size: Value) -> None:
    k.ret(take_block(k, size))


@routine(POINTER, I64, I64, returns=POINTER)
def fs_numpy_calloc(k: Builder, _: Value, count: Value, itemsize: Value) -> None:
    block = take_block(k, count * itemsize)
    with k.when(block.ne(0)):
        system.memset(k, block, 0, count * itemsize)
    k.ret(block)


@routine(POINTER, POINTER, I64, returns=POINTER)
def fs_numpy_realloc(k: Builder, _: Value, old: Value, size: Value) -> None:
    block = take_block(k, size)
    with k.when(block.ne(0) & old.ne(0)):
        system.memcpy(k, block, old, size.min(header(old).size))
        return_block(k, old)
    k.ret(block)


@routine(POINTER, POINTER, I64)
def fs_numpy_free(k: Builder, _: Value, block: Value, _size: Value) -> None:
    with k.when(block.ne(0)):
        return_block(k, block)
