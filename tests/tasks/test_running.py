"""Sharing the cores with the kernel pool, and Ctrl-C."""

import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import fissile as fs
from fissile import par
from fissile.backends.cpu import linkage
from fissile.backends.host import cores

PATIENCE = 60


@fs.jit(on="cpu")
def slow(x, steps):
    return fs.map(lambda a: fs.for_loop(0, steps, lambda i, s: fs.sqrt(s + 1), a), x)


def threads_used(steps=200):
    x = np.ones(1 << 14)
    slow(x, 1)
    with fs.profile() as profile:
        slow(x, steps)
    return max(e.details["threads"] for e in profile.events if e.activity.kind == "kernel")


def eventually_uses_several():
    deadline = time.monotonic() + PATIENCE
    while threads_used() < 2:
        assert time.monotonic() < deadline
    return True


@pytest.fixture
def count():
    if (count := linkage.runtime().threads) < 2:
        pytest.skip("there is one core")
    return count


def test_a_kernel_takes_no_core_that_a_task_is_using(count):
    meeting = threading.Barrier(count, timeout=PATIENCE)

    def task(n):
        meeting.wait()
        used = 1 if n else max(threads_used() for _ in range(10))
        meeting.wait()
        return used

    assert par.run(par.map(task, range(count)), [par.Cores()]) == [1] * count


def test_a_kernel_takes_the_cores_of_idle_workers(count):
    assert par.run(eventually_uses_several, [par.Cores()])
    assert eventually_uses_several()


def test_cores_may_come_and_go_during_a_launch(count):
    x, done = np.arange(float(1 << 16)), threading.Event()
    expected, total = slow(x, 20), fs.jit(fs.cumsum, on="cpu")

    def flicker():
        while not done.is_set():
            cores.occupy(True)
            time.sleep(1e-4)
            cores.occupy(False)
            time.sleep(1e-4)

    others = [threading.Thread(target=flicker) for _ in range(count)]
    for thread in others:
        thread.start()
    try:
        for _ in range(30):
            assert np.array_equal(slow(x, 20), expected)
            assert np.array_equal(total(x), np.cumsum(x))
    finally:
        done.set()
        for thread in others:
            thread.join()


INTERRUPTED = """
import threading, time
import numpy as np
import fissile as fs
from fissile import par

def halve(s):
    return fs.while_loop(lambda s: s >= 0, lambda s: s / 2, s)

jitted, ended = fs.jit(halve, on="cpu"), []
jitted(-1.0)
began = threading.Barrier(4, action=lambda: print("running", flush=True))
program = lambda start: par.run_acc(halve(fs.sum(np.array([start]))))
par.run(program(-1.0))

def spin():
    while True:
        pass

async def task(work):
    try:
        began.wait()
        await par.spawn(work) if work is not spin else spin()
    finally:
        ended.append(work)

try:
    works = [spin, lambda: jitted(1.0), program(1.0), par.IVar()]
    par.run(par.map(task, works), [par.Cores(4), par.Device("cpu")])
except KeyboardInterrupt:
    print(len(ended), "ended,", threading.active_count(), "thread,", par.run(lambda: jitted(-2.0)))
"""


def test_ctrl_c_stops_python_and_kernels_and_leaves_no_thread(tmp_path):
    (script := tmp_path / "interrupted.py").write_text(INTERRUPTED)
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        [sys.executable, script], stdout=subprocess.PIPE, text=True, preexec_fn=restore
    ) as child:
        try:
            assert child.stdout.readline() == "running\n"
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=PATIENCE)[0] == "4 ended, 1 thread, -2.0\n"
        finally:
            child.kill()
