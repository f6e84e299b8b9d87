import signal
import threading
import time
from concurrent.futures import CancelledError
from contextlib import contextmanager

import numpy as np
import pytest

from fissile.backends.cpu.executable import Control
from fissile.ir.array import TRUE, Foreign
from fissile.ir.types import C64, F64, I64
from support.keyboard import ctrl_c
from support.programs import hand_plans
from support.programs.ir_programs import argument
from support.waiting import until


@pytest.fixture(scope="module", params=[1, None])
def waiting(request):
    return hand_plans.waiting(request.param)


@contextmanager
def once_running(action):
    """Gives the cells for `waiting`. `action` can only run if the call releases the GIL."""
    cells = np.zeros(2, np.int64)

    def watch():
        until(lambda: cells[0])
        action(cells)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    yield cells
    watcher.join()


@contextmanager
def handling(handler):
    before = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def interrupt(_cells):
    ctrl_c()


def test_ctrl_c_ends_an_endless_kernel(waiting):
    with handling(signal.default_int_handler):
        for _ in range(5):
            with once_running(interrupt) as cells, pytest.raises(KeyboardInterrupt):
                waiting([cells])
    assert waiting([np.ones(2, np.int64)]) == []


def test_a_handler_that_does_not_raise_runs_during_the_call(waiting):
    with once_running(interrupt) as cells, handling(lambda *_: cells.fill(7)):
        assert waiting([cells]) == []
    assert cells[1] == 7


def test_an_ignored_signal_stays_ignored(waiting):
    def interrupt_then_finish(cells):
        interrupt(cells)
        time.sleep(0.01)
        cells[1] = 1

    with handling(signal.SIG_IGN), once_running(interrupt_then_finish) as cells:
        assert waiting([cells]) == []


def test_another_thread_can_cancel(waiting):
    control = Control()
    with once_running(lambda _: control.cancel()) as cells, pytest.raises(CancelledError):
        waiting([cells], control)
    with pytest.raises(CancelledError):
        waiting([np.ones(2, np.int64)], control)
    assert waiting([np.ones(2, np.int64)]) == []


def calling(function, work=0):
    types = ((F64, 2), (C64, 0))
    foreign = Foreign(TRUE, tuple(argument(rank, dtype) for dtype, rank in types), function, types)
    with hand_plans.main(foreign=[foreign]) as (plan, k, call, args, results):
        k.do("fs_work", call, work)
        with k.when(k.call("fs_foreign", I64, call, 0, args, results).ne(0)):
            k.fail(None)
    return hand_plans.HandMade(types, types, plan)


@pytest.mark.parametrize("work", [0, hand_plans.HUGE_WORK])
def test_foreign_functions_take_and_give_numpy_values(work):
    x = np.arange(12.0).reshape(3, 4)[::-1, ::2]
    array, scalar = calling(lambda x, z: (x.T, z * z), work)([x, np.complex64(1 + 2j)])
    np.testing.assert_array_equal(array, x.T)
    assert (scalar, type(scalar)) == (-3 + 4j, np.complex64)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x, z: 1 // 0, ZeroDivisionError, "by zero"),
        (lambda x, z: (x[0], z), TypeError, "float64 of rank 1"),
        (lambda x, z: (x,), TypeError, "2 values"),
    ],
)
def test_errors_of_foreign_functions_reach_the_caller(function, error, message):
    with pytest.raises(error, match=message):
        calling(function, hand_plans.HUGE_WORK)([np.ones((2, 2)), np.complex64(1)])
