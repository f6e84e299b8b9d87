"""What a plan's host steps call, apart from memory; and one run of a plan."""

from collections.abc import Iterator
from contextlib import contextmanager

from fissile.backends.gpu.native import commands
from fissile.backends.gpu.native.blocks import fs_allocate, fs_release, has_mode
from fissile.backends.gpu.native.launches import flush, hold, launch
from fissile.backends.gpu.native.layouts import (
    BLOCK,
    CALL,
    KERNEL,
    MOST_BLOCKS,
    PLAN,
    QUEUE,
    STATUS,
    Cause,
    Mode,
    Request,
)
from fissile.backends.gpu.native.queues import (
    PATIENCE,
    ask,
    breathe,
    keep_pace,
    mark_unsettled,
    obey,
    or_fail,
    place_mark,
    submit,
    tell,
    wait_for,
)
from fissile.backends.host import python
from fissile.backends.host.os import system
from fissile.backends.host.routines import null, routine
from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.types import I32, I64, POINTER, U8
from fissile.lower.plan import MOST_VALUES
from fissile.lower.status import SITE, SLOTS, VALUES

#: A loop reads the status once in so many steps, to learn of a failure.
_STEPS_BETWEEN_READS = 2048
#: It reads the clock once in so many turns.
_TURNS_BETWEEN_LOOKS = 64
#: The status is read in multiples of this, so that neighbouring slots take one copy.
_READ_BYTES = 1024


@routine(POINTER, I64, I64, POINTER, I64)
def fs_fail(k: Builder, call: Value, _: Value, site: Value, values: Value, count: Value) -> None:
    state = CALL(call)
    state.cause, state.site = Cause.CHECK, site
    system.memcpy(k, state["values"], values, count * 8)


@routine(POINTER, returns=I64)
def drain(k: Builder, call: Value) -> None:
    state = CALL(call)
    mark = STATUS(state.status)["mark"]
    or_fail(k, place_mark(k, state.queue, mark, 0))
    or_fail(k, wait_for(k, state.queue, mark, state.owner))
    state.pending = 0
    k.ret(0)


@routine(POINTER, I64, returns=I64)
def fetch_status(k: Builder, call: Value, size: Value) -> None:
    state = CALL(call)
    status = STATUS(state.status)
    with k.when(status.reads_block.ne(0) & (state.pending > 0)):
        or_fail(k, drain(k, call))
    submit(k, state.queue, commands.fetch, status.report, status.buffer, size)
    state.pending, state.fetched = state.pending + 1, size
    k.ret(drain(k, call))


@routine(POINTER, I64, I64, returns=I64)
def synchronise(k: Builder, call: Value, size: Value, is_exact: Value) -> None:
    """Waits for the call's steps, and has the first `size` bytes of the status in its report.

    Unless that must be exact the mirror will do, which takes no copy.
    """
    state = CALL(call)
    or_fail(k, flush(k, call))
    status = STATUS(state.status)
    needs_copy = (is_exact | PLAN(state.plan).has_heap).ne(0) | status.mirror.eq(0)
    with k.when(needs_copy & (state.fetched < size)):
        or_fail(k, fetch_status(k, call, size))
    with k.when(state.pending > 0):
        or_fail(k, drain(k, call))
    site = k.load(I32, status.report + SITE).to(I64)
    with k.when(site.eq(0), expected=True):
        k.ret(0)
    state.spoilt = 1
    or_fail(k, fetch_status(k, call, SLOTS))
    fs_fail(k, call, 0, site - 1, status.report + VALUES, MOST_VALUES)
    k.ret(1)


@routine(POINTER, returns=I64)
def check_kernels(k: Builder, call: Value) -> None:
    state = CALL(call)
    with k.when(state.pending.eq(0)):
        k.ret(0)
    k.ret(synchronise(k, call, PLAN(state.plan).can_fail * VALUES, 0))


@routine(POINTER, I64, I64, returns=POINTER)
def fs_slot(k: Builder, call: Value, offset: Value, is_exact: Value) -> None:
    with k.when(synchronise(k, call, (offset | (_READ_BYTES - 1)) + 1, is_exact).ne(0)):
        k.ret(null(k))
    k.ret(STATUS(CALL(call).status).report + offset)


def _profile(k: Builder, call: Value, request: Request, first: Operand, second: Operand) -> None:
    with k.when(has_mode(call, Mode.TIMED), expected=False):
        or_fail(k, ask(k, CALL(call).owner, request, first, second))


@contextmanager
def _step(k: Builder, call: Value) -> Iterator[Value]:
    state = CALL(call)
    or_fail(k, flush(k, call))
    or_fail(k, keep_pace(k, state.queue, state.owner))
    state.pending, state.fetched = state.pending + 1, 0
    yield state.queue


@routine(POINTER, POINTER, I64, I64, returns=I64)
def fs_fill(k: Builder, call: Value, to: Value, byte: Value, size: Value) -> None:
    with k.when(size > 0), _step(k, call) as queue:
        submit(k, queue, commands.fill, BLOCK(to).buffer, byte, size)
    k.ret(0)


@routine(POINTER, POINTER, POINTER, I64, I64, returns=I64)
def fs_copy(k: Builder, call: Value, to: Value, source: Value, size: Value, number: Value) -> None:
    with k.when(size <= 0):
        k.ret(0)
    # An argument must stay as it is if the call is to start again.
    with k.when(PLAN(CALL(call).plan).has_heap.ne(0) & BLOCK(to).size.eq(0)):
        or_fail(k, check_kernels(k, call))
    with _step(k, call) as queue:
        _profile(k, call, Request.BEFORE_COPY, number, 2 * size)
        submit(k, queue, commands.copy, BLOCK(to).buffer, BLOCK(source).buffer, size)
        _profile(k, call, Request.AFTER_STEP, 0, 0)
    k.ret(0)


@routine(POINTER, I64, I64, POINTER, returns=I64)
def fs_launch(k: Builder, call: Value, place: Value, blocks: Value, params: Value) -> None:
    """`params` has the kernel's blocks and scalars in their places. The rest is filled in here."""
    state = CALL(call)
    with k.when(blocks <= 0):
        _profile(k, call, Request.BEFORE_KERNEL, -1, 0)
        k.ret(0)
    kernel, status = KERNEL(state.plan + PLAN.size, place), STATUS(state.status)
    running = blocks.min(kernel.most_blocks)
    with k.when(running > MOST_BLOCKS, expected=False):
        state.cause, state.site = Cause.TOO_MANY_BLOCKS, kernel.number
        k.store(state["values"], 0, blocks)
        k.ret(1)
    with k.when(kernel.has_heap.ne(0), expected=False):
        size = ask(k, state.owner, Request.HEAP, place, running * kernel.threads)
        or_fail(k, (size < 0).to(I64))
        heap = fs_allocate(k, call, size, -1)
        or_fail(k, heap.eq(0).to(I64))
        or_fail(k, fs_fill(k, call, heap, 0, 8))
        fs_release(k, call, heap)
        k.store(params, kernel.buffers - 1, heap)
        k.store(params, kernel.buffers + kernel.integers - 2, size, blocks)
    k.store(params, 0, status.buffer)
    with k.when(kernel.mirrors.ne(0)):
        k.store(params, 1, k.select(status.mirror.eq(0), status.buffer, status.mirror))
    with k.range(1 + kernel.mirrors, kernel.buffers) as i:
        block = k.load(POINTER, params, i)
        with k.when(block.ne(0)):
            k.store(params, i, BLOCK(block).buffer)
    # The profiler times each kernel by itself.
    with k.when(blocks.eq(1) & kernel.case.ne(0) & ~has_mode(call, Mode.TIMED)):
        k.ret(hold(k, call, kernel.pointer, params))
    with _step(k, call) as queue:
        _profile(k, call, Request.BEFORE_KERNEL, kernel.number, 0)
        launch(k, queue, kernel.pointer, running, params)
        _profile(k, call, Request.AFTER_STEP, 0, 0)
    k.ret(0)


@routine(POINTER, I64, I64, returns=I64)
def fs_account(k: Builder, call: Value, _: Value, size: Value) -> None:
    _profile(k, call, Request.ACCOUNT, size, 0)
    k.ret(0)


@routine(POINTER, returns=I64)
def fs_poll(k: Builder, call: Value) -> None:
    state = CALL(call)
    state.polls = state.polls + 1
    with k.when((state.polls % _TURNS_BETWEEN_LOOKS).ne(0), expected=True):
        k.ret(0)
    with k.when(PLAN(state.plan).can_fail.ne(0) & (state.pending > _STEPS_BETWEEN_READS)):
        or_fail(k, check_kernels(k, call))
    now = system.nanoseconds(k)
    with k.when(state.breathed.eq(0)):
        state.breathed = now
    with k.when(now - state.breathed > PATIENCE):
        or_fail(k, breathe(k, state.owner, 0))
        state.breathed = 0
    k.ret(0)


@routine(POINTER, I64, POINTER, POINTER, returns=I64)
def fs_foreign(k: Builder, call: Value, number: Value, args: Value, results: Value) -> None:
    """Other people's code finds the thread as it was before the call."""
    state, given = CALL(call), k.scratch(24)
    or_fail(k, check_kernels(k, call))
    k.store(given, 0, call, args, results)
    commands.leave(k, state.queue)
    answer = ask(k, state.owner, Request.FOREIGN, number, given.to(I64))
    code = commands.enter(k, state.queue)
    or_fail(k, answer)
    obey(k, state.queue, code)
    k.ret(0)


@routine(POINTER, POINTER, POINTER, returns=I64)
def take_steps(k: Builder, call: Value, args: Value, results: Value) -> None:
    state = CALL(call)
    waits = ~has_mode(call, Mode.QUEUED)
    with k.when(waits):
        or_fail(k, mark_unsettled(k, state.queue))
    failed = k.call(PLAN(state.plan).main, I64, call, args, results)
    with k.when(python.error_occurred(k).eq(0), expected=True):
        or_fail(k, flush(k, call))
        with k.when(waits):  # a kernel that has failed comes before what the host has found since
            or_fail(k, check_kernels(k, call))
    k.ret(failed)


#: What `run_plan` gives beside 0 and 1.
GAVE_WAY = 2


@routine(POINTER, POINTER, POINTER, returns=I64)
def run_plan(k: Builder, call: Value, args: Value, results: Value) -> None:
    """Gives 1 with an exception set; or `GAVE_WAY` if the call is for another variant.

    A call that returns queued has a status that is never interrupted, since the kernels of earlier
    such calls may still be looking at it.
    """
    state = CALL(call)
    queue, plan = QUEUE(state.queue), PLAN(state.plan)
    with k.when(plan.never_waits.eq(0)):
        state.mode = state.mode & ~Mode.QUEUED
    is_queued = has_mode(call, Mode.QUEUED)
    idle, failed = queue["idle"] + 8 * is_queued.to(I64), k.cell(1)
    state.status = k.load(POINTER, idle)
    with k.when(state.status.ne(0), expected=True):
        k.store(idle, 0, STATUS(state.status).next)
    with k.otherwise():
        made = ask(k, queue.owner, Request.NEW_STATUS, 0, 0)
        or_fail(k, (made < 0).to(I64))
        state.status = made.to(POINTER)
    code = commands.enter(k, queue.pointer)
    with k.when(code.eq(0), expected=True):
        failed.set(take_steps(k, call, args, results))
        commands.leave(k, queue.pointer)
    with k.when(state.pending > 0):
        queue.unsettled = queue.submitted
    with k.when(is_queued | (state.pending | state.spoilt).eq(0), expected=True):
        STATUS(state.status).next = k.load(POINTER, idle)
        k.store(idle, 0, state.status)
    with k.otherwise():
        tell(k, queue.owner, Request.HALT, state.status.to(I64), state.pending)
    obey(k, queue.pointer, code)
    with k.when(failed.get().eq(0), expected=True):
        k.ret(0)
    with k.when(python.error_occurred(k).ne(0)):
        k.ret(1)
    with k.when(state.cause.eq(Cause.CHECK) & (state.site >= 0)):
        sites = KERNEL(state.plan + PLAN.size, plan.kernels).pointer
        with k.when(k.load(U8, sites, state.site).ne(0)):
            k.ret(GAVE_WAY)
    ask(k, state.owner, Request.FAILED, call.to(I64), 0)
    k.ret(1)
