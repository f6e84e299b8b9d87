"""A queue's steps, marks and waits, and its cache of dead buffers."""

from fissile.backends.gpu.native import commands
from fissile.backends.gpu.native.layouts import CACHED, MARK, QUEUE, SETTINGS, Request
from fissile.backends.host import python
from fissile.backends.host.calls import TINY_WORK
from fissile.backends.host.os import system
from fissile.backends.host.routines import Routine, Variable, external, routine
from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.types import I64, POINTER

#: In nanoseconds: after so long, Python is asked whether the call has been cancelled.
PATIENCE = 2_000_000
#: A wait sleeps for one part in so many of its length so far, so that it ends little later than the
#: work, but never for more microseconds than this.
_NAP_SHARE, _LONGEST_NAP = 50, 1000
#: The host stays within two marks of the device, with this many steps between them. A driver whose
#: own queue was full would wait with the GIL held.
_STEPS_BETWEEN_MARKS = 128

settings = Variable("native_gpu_settings", SETTINGS)
as_integer = external("PyLong_AsLongLong", POINTER, returns=I64)


def or_fail(k: Builder, failed: Value) -> None:
    """Makes the routine give 1 unless `failed` is 0."""
    with k.when(failed.ne(0), expected=False):
        k.ret(1)


@routine(POINTER, I64, I64, I64, returns=I64)
def ask(k: Builder, owner: Value, request: Value, first: Value, second: Value) -> None:
    """The owner's answer, or -1 with an exception set."""
    answer = python.call_with_ints(k, owner, request, first, second)
    with k.when(answer.eq(0)):
        k.ret(-1)
    number = as_integer(k, answer)
    python.decref(k, answer)
    k.ret(number)


@routine(POINTER, I64, I64, I64)
def tell(k: Builder, owner: Value, request: Value, first: Value, second: Value) -> None:
    """As `ask`, for tidying up. An exception that is set already stands. A new one is dropped,
    except that Ctrl-C is made to come again."""
    pending = k.scratch(24)
    python.fetch_error(k, pending, pending + 8, pending + 16)
    with k.when(ask(k, owner, request, first, second) < 0):
        interrupt = k.load(POINTER, k.symbol("PyExc_KeyboardInterrupt"))
        with k.when(python.error_is(k, interrupt).ne(0)):
            external("PyErr_SetInterrupt")(k)
    python.restore_error(k, *[k.load(POINTER, pending, part) for part in range(3)])


def obey(k: Builder, queue: Value, code: Value) -> None:
    """Makes the routine raise the driver's error, and give 1, unless `code` is 0."""
    with k.when(code.ne(0), expected=False):
        ask(k, QUEUE(queue).owner, Request.REFUSED, code, 0)
        k.ret(1)


@routine(POINTER, I64, returns=I64)
def breathe(k: Builder, owner: Value, microseconds: Value) -> None:
    """Gives other threads and signal handlers a turn, and asks any `owner` whether to go on."""
    state = python.save_thread(k)
    with k.when(microseconds > 0):
        system.sleep(k, microseconds)
    python.restore_thread(k, state)
    or_fail(k, python.check_signals(k))
    with k.when(owner.ne(0)):
        or_fail(k, ask(k, owner, Request.CHECK, 0, 0))
    k.ret(0)


@routine(POINTER, POINTER, I64, returns=I64)
def place_mark(k: Builder, queue: Value, mark: Value, is_timed: Value) -> None:
    obey(k, queue, commands.record(k, queue, MARK(mark)["event"], is_timed))
    MARK(mark).ticket = QUEUE(queue).submitted
    k.ret(0)


@routine(POINTER, POINTER, POINTER, returns=I64)
def wait_for(k: Builder, queue: Value, mark: Value, owner: Value) -> None:
    """Until the steps before `mark` are done. Another thread may move it on meanwhile."""
    state, wanted, start = QUEUE(queue), MARK(mark).ticket, system.nanoseconds(k)
    with k.loop():
        code = commands.query(k, queue, MARK(mark).event)
        with k.when(code.ne(commands.PENDING)):
            obey(k, queue, code)
            state.completed = state.completed.max(MARK(mark).ticket)
            k.ret(0)
        waited = system.nanoseconds(k) - start
        with k.when(waited > TINY_WORK):
            nap = (waited // (1000 * _NAP_SHARE)).min(_LONGEST_NAP).max(1)
            asked = k.select(waited > PATIENCE, owner, 0)
            or_fail(k, breathe(k, asked, k.select(waited > state.spin, nap, 0)))
        k.stay_while((state.completed < wanted) | MARK(mark).ticket.eq(wanted))
    k.ret(0)


@routine(POINTER, returns=I64)
def mark_unsettled(k: Builder, queue: Value) -> None:
    """From now on, a wait for what calls have left behind need not wait for later steps."""
    state = QUEUE(queue)
    with k.when(state.completed.max(MARK(state["settling"]).ticket) < state.unsettled):
        k.ret(place_mark(k, queue, state["settling"], 0))
    k.ret(0)


@routine(POINTER, POINTER, returns=I64)
def settle(k: Builder, queue: Value, owner: Value) -> None:
    state = QUEUE(queue)
    with k.when(state.completed >= state.unsettled):
        k.ret(0)
    or_fail(k, mark_unsettled(k, queue))
    k.ret(wait_for(k, queue, state["settling"], owner))


@routine(POINTER, POINTER, returns=I64)
def keep_pace(k: Builder, queue: Value, owner: Value) -> None:
    """Comes before each step."""
    state = QUEUE(queue)
    newer, older = MARK(state["pacing"], state.turn), MARK(state["pacing"], 1 - state.turn)
    with k.when(state.submitted - newer.ticket.max(state.completed) < _STEPS_BETWEEN_MARKS, True):
        k.ret(0)
    with k.when(older.ticket > state.completed):
        or_fail(k, wait_for(k, queue, older.pointer, owner))
    state.turn = 1 - state.turn
    k.ret(place_mark(k, queue, MARK(state["pacing"], state.turn).pointer, 0))


def submit(k: Builder, queue: Value, command: Routine, *operands: Operand) -> None:
    obey(k, queue, command(k, queue, *operands))
    QUEUE(queue).submitted = QUEUE(queue).submitted + 1


# Dead buffers


@routine(POINTER, I64, returns=I64)
def uncache(k: Builder, queue: Value, place: Value) -> None:
    state = QUEUE(queue)
    entry = CACHED(state["cache"], place)
    buffer = entry.buffer
    state.cached, state.cached_bytes = state.cached - 1, state.cached_bytes - entry.size
    with k.range(place, state.cached) as i:
        own, later = CACHED(state["cache"], i), CACHED(state["cache"], i + 1)
        own.buffer, own.size = later.buffer, later.size
    k.ret(buffer)


@routine(POINTER, I64, returns=I64)
def fs_take(k: Builder, queue: Value, size: Value) -> None:
    """The newest buffer of that size, which the device may still have in its cache; or 0."""
    state = QUEUE(queue)
    last = state.cached - 1
    with k.range(0, last + 1) as age, k.when(CACHED(state["cache"], last - age).size.eq(size)):
        k.ret(uncache(k, queue, last - age))
    k.ret(0)


@routine(POINTER, I64, I64)
def fs_trim(k: Builder, queue: Value, count: Value, size: Value) -> None:
    """Releases the oldest, until at most `count` buffers and `size` bytes are left."""
    state = QUEUE(queue)
    with k.loop():
        k.stay_while((state.cached > count) | (state.cached_bytes > size))
        tell(k, state.owner, Request.RELEASE, uncache(k, queue, 0), 0)


@routine(POINTER, I64, I64)
def fs_put(k: Builder, queue: Value, buffer: Value, size: Value) -> None:
    state = QUEUE(queue)
    with k.when((size > state.most_cached_bytes) | state.most_cached.eq(0), expected=False):
        tell(k, state.owner, Request.RELEASE, buffer, 0)
        k.ret()
    fs_trim(k, queue, state.most_cached - 1, state.most_cached_bytes - size)
    entry = CACHED(state["cache"], state.cached)
    entry.buffer, entry.size = buffer, size
    state.cached, state.cached_bytes = state.cached + 1, state.cached_bytes + size


# For Python


@routine(POINTER)
def fs_leave_behind(k: Builder, queue: Value) -> None:
    state = QUEUE(queue)
    state.submitted = state.unsettled = state.submitted + 1


def _exported(name: str, inner: Routine) -> Routine:
    def body(k: Builder, queue: Value, *operands: Value) -> None:
        obey(k, queue, commands.enter(k, queue))
        failed = inner(k, queue, *operands)
        commands.leave(k, queue)
        k.ret(failed)

    return Routine(f"fs_queue_{name}", inner.params, I64, body)


def _step(name: str, command: Routine) -> Routine:
    def body(k: Builder, queue: Value, *operands: Value) -> None:
        submit(k, queue, command, *operands)
        k.ret(0)

    return Routine(f"native_submit_{name}", command.params, I64, body)


submit_launch = _step("launch", commands.launch)
submit_fill, submit_copy = _step("fill", commands.fill), _step("copy", commands.copy)
FOR_PYTHON = (
    *(fs_take, fs_trim, fs_put, fs_leave_behind),
    _exported("launch", submit_launch),
    _exported("fill", submit_fill),
    _exported("copy", submit_copy),
    _exported("mark", place_mark),
    _exported("wait_for", wait_for),
    _exported("settle", settle),
    _exported("destroy", commands.destroy),
)
