"""The buffers of one call, with their counts of references. One without users is a spare."""

from collections.abc import Iterator
from contextlib import contextmanager

from fissile.backends.driver import LEDGER
from fissile.backends.gpu.native.launches import flush
from fissile.backends.gpu.native.layouts import BLOCK, CALL, QUEUE, Cause, Mode, Request
from fissile.backends.gpu.native.queues import ask, fs_put, fs_take, or_fail
from fissile.backends.host import python
from fissile.backends.host.os import system
from fissile.backends.host.routines import null, routine
from fissile.backends.host.structs import Fields
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I64, POINTER

#: Narrow items are updated atomically through the words that hold them.
_GRAIN = 4
#: Past either of these, spares are given back before another buffer is taken.
_MOST_SPARE, _MOST_SPARE_BYTES = 64, 256 << 20


def has_mode(call: Value, mode: Mode) -> Value:
    return (CALL(call).mode & mode).ne(0)


@contextmanager
def _each_block(k: Builder, call: Value) -> Iterator[Fields]:
    each = k.cell(CALL(call).blocks)
    with k.loop():
        block = BLOCK(each.get())
        k.stay_while(block.pointer.ne(0))
        each.set(block.next)
        yield block


@routine(POINTER, I64, I64)
def give_to_cache(k: Builder, queue: Value, buffer: Value, size: Value) -> None:
    """For a buffer that no lease has counted."""
    ledger = LEDGER(QUEUE(queue).ledger)
    ledger.held = ledger.held - size
    fs_put(k, queue, buffer, size)


@routine(POINTER, returns=I64)
def give_spares_back(k: Builder, call: Value) -> None:
    state = CALL(call)
    queue, link = QUEUE(state.queue), k.cell(state["blocks"])
    or_fail(k, flush(k, call))
    with k.when(state.pending > 0):
        queue.unsettled = queue.submitted
    with k.loop():
        block = BLOCK(k.load(POINTER, link.get()))
        k.stay_while(block.pointer.ne(0))
        with k.when(block.users.ne(0)):
            link.set(block["next"])
        with k.otherwise():
            buffer, size = block.buffer, block.size
            k.store(link.get(), 0, block.next)
            system.free(k, block.pointer)
            state.held = state.held - size
            with k.when((size > 0) & has_mode(call, Mode.LEASED)):
                or_fail(k, ask(k, state.owner, Request.FREE, buffer, 0))
            with k.otherwise(), k.when(size > 0):
                give_to_cache(k, state.queue, buffer, size)
    k.ret(0)


@routine(POINTER, I64, returns=I64)
def take_buffer(k: Builder, call: Value, size: Value) -> None:
    """0 if memory is short, or -1 with an exception set."""
    state, buffer = CALL(call), k.cell(0)
    with k.when(has_mode(call, Mode.LEASED)):
        k.ret(ask(k, state.owner, Request.ALLOCATE, size, 0))
    buffer.set(fs_take(k, state.queue, size))
    with k.when(buffer.get().eq(0), expected=False):
        buffer.set(ask(k, state.owner, Request.ALLOCATE, size, 0))
    with k.when(buffer.get() > 0):
        ledger = LEDGER(QUEUE(state.queue).ledger)
        ledger.held = ledger.held + size
    k.ret(buffer.get())


@routine(POINTER, I64, I64, returns=POINTER)
def fs_allocate(k: Builder, call: Value, wanted: Value, number: Value) -> None:
    state, size = CALL(call), wanted + (-wanted & (_GRAIN - 1))
    spares, spare_bytes, buffer = k.cell(0), k.cell(0), k.cell(0)
    with k.when(wanted >= 0), _each_block(k, call) as block, k.when(block.users.eq(0)):
        with k.when(block.size.eq(size)):
            block.users = 1
            k.ret(block.pointer)
        spares.set(spares.get() + 1)
        spare_bytes.set(spare_bytes.get() + block.size)
    most = (state.held // 2).max(_MOST_SPARE_BYTES)
    spares.set(k.select(state.speculates.eq(0), spares.get(), 0))
    are_few = spares.get().eq(0) | ((spares.get() <= _MOST_SPARE) & (spare_bytes.get() <= most))
    state.has_grown = 1
    with k.when(are_few & (wanted > 0)):
        buffer.set(take_buffer(k, call, size))
    with k.when(buffer.get().eq(0) & (spares.get() > 0) & (wanted > 0), expected=False):
        buffer.set(-give_spares_back(k, call))
        with k.when(buffer.get().eq(0)):
            buffer.set(take_buffer(k, call, size))
    with k.when(buffer.get() < 0, expected=False):
        k.ret(null(k))
    with k.when(buffer.get().eq(0) & wanted.ne(0), expected=False):
        state.cause, state.site = Cause.NO_MEMORY, number
        k.store(state["values"], 0, wanted)
        k.ret(null(k))
    block = BLOCK(system.malloc(k, BLOCK.size))
    with k.when(block.pointer.eq(0), expected=False):
        k.ret(python.no_memory(k))
    block.buffer, block.size, block.users, block.next = buffer.get(), size, 1, state.blocks
    state.blocks, state.held = block.pointer, state.held + size
    state.peak = state.peak.max(state.held)
    k.ret(block.pointer)


@routine(POINTER, I64, returns=I64)
def fs_speculate(k: Builder, call: Value, steps: Value) -> None:
    """Steps that take new buffers may need the spares' memory. A profile shows no guesses."""
    state = CALL(call)
    allowed = k.select(state.has_grown.eq(0) & ~has_mode(call, Mode.TIMED), steps, 1)
    state.speculates, state.has_grown = (allowed > 1).to(I64), 0
    k.ret(allowed)


@routine(POINTER)
def fs_retain(k: Builder, block: Value) -> None:
    with k.when(block.ne(0)):
        BLOCK(block).users = BLOCK(block).users + 1


@routine(POINTER, POINTER)
def fs_release(k: Builder, _: Value, block: Value) -> None:
    with k.when(block.ne(0)):
        BLOCK(block).users = BLOCK(block).users - 1


@routine(POINTER, returns=I64)
def fs_is_unique(k: Builder, block: Value) -> None:
    with k.when(block.eq(0)):
        k.ret(0)
    k.ret(BLOCK(block).users.eq(1).to(I64))


@routine(POINTER)
def drop_blocks(k: Builder, call: Value) -> None:
    """At the end of a call. A result has taken its buffer by setting the size to 0."""
    with _each_block(k, call) as block:
        with k.when((block.size > 0) & ~has_mode(call, Mode.LEASED)):
            give_to_cache(k, CALL(call).queue, block.buffer, block.size)
        system.free(k, block.pointer)
    CALL(call).blocks = null(k)
