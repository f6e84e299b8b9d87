import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from fissile.backends import cpu
from fissile.backends.cpu import linkage
from support.programs import hand_plans
from support.waiting import until


@pytest.fixture(scope="module")
def axpy():
    return hand_plans.axpy()


@pytest.mark.parametrize("n", [0, 1, 1024, 1025, 300_001])
def test_every_task_runs(axpy, n):
    x, before = np.arange(float(n)), cpu.counters()["launches"]
    np.testing.assert_array_equal(axpy([2.0, x, x])[0], 3 * x)
    assert cpu.counters()["launches"] == before + 1


@pytest.mark.parametrize("cap", [None, 1, 2])
def test_each_thread_has_its_own_number_and_parked_workers_wake(cap):
    meeting = hand_plans.meeting(cap)
    expected = list(range(min(cap or sys.maxsize, linkage.runtime().threads)))
    assert meeting.threads == len(expected)
    for pause in (0, 0, 0.01, 0.01):
        time.sleep(pause)
        assert sorted(meeting([])[0]) == expected


def test_the_failure_of_the_lowest_task_stands(axpy):
    x = np.ones(200_000)
    x[70_000:] = -1.5
    for _ in range(50):
        with pytest.raises(ValueError, match=r"item 70000 is -1\.5"):
            axpy([2.0, x, x])
    assert axpy([2.0, x[:3], x[:3]])[0].tolist() == [3, 3, 3]


def test_many_callers_each_get_their_own_result(axpy):
    def call(scale):
        x = np.arange(50_000.0 + scale)
        return all(
            np.array_equal(axpy([float(scale), x, x])[0], (scale + 1) * x) for _ in range(50)
        )

    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(call, range(12)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_launch_has_a_pool_and_can_compile():
    cells = np.zeros(2, np.int64)
    other = threading.Thread(target=hand_plans.waiting(), args=([cells],))
    other.start()
    until(lambda: cells[0])
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            workers = sorted(hand_plans.meeting()([])[0])
            os._exit(0 if workers == list(range(linkage.runtime().threads)) else 1)
        finally:
            os._exit(2)
    cells[1] = 1
    other.join()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_workers_sleep_with_signals_blocked():
    hand_plans.meeting()([])

    def sleepers():
        for path in Path("/proc/self/task").glob("*/status"):
            status = dict(line.split(":", 1) for line in path.read_text().splitlines())
            blocked = int(status["SigBlk"], 16) >> (signal.SIGINT - 1) & 1
            yield blocked and "sleeping" in status["State"]

    for _ in range(3000):
        if sum(sleepers()) >= linkage.runtime().threads - 1:
            return
        time.sleep(0.01)
    pytest.fail("the workers never parked")
