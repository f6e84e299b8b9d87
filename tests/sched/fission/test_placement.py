"""Who gets how much. Devices are slowed by sleeping, so the machine's load matters little."""

import pickle
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

import fissile as fs
from agreement import assert_same, sample
from fissile import par
from spare_device import Spare
from splitting import forced

X = sample(1 << 21, np.float32)


def costly(x):
    return fs.sum(x * x + 3 * x, dtype=np.float64)


EXPECTED = (X * X + 3 * X).sum(dtype=np.float64)


class Timed:
    """A context that takes `seconds` for all of `X`, and counts the items of its pieces."""

    def __init__(self, seconds):
        self.context, self.seconds, self.items = fs.Context("cpu", threads=1), seconds, []
        call = self.context.call

        def slowly(loaded, args):
            size = max(np.size(arg) for arg in args)
            if size > 100:
                self.items.append(size)
                time.sleep(self.seconds * size / X.size)
            return call(loaded, args)

        self.context.call = slowly


def shares(devices, calls, function=None):
    """Of each device in the last of `calls`."""
    function = function or fs.jit(costly, on=[each.context for each in devices])
    for _ in range(calls):
        for each in devices:
            each.items.clear()
        assert function(X) == EXPECTED
    return [sum(each.items) / X.size for each in devices]


def test_shares_follow_measured_speed():
    fast, slow = shares([Timed(0.1), Timed(0.4)], 6)
    assert fast + slow == 1 and 0.08 < slow < 0.35


def test_a_far_slower_device_is_left_out_and_tried_again():
    devices = [Timed(0.03), Timed(2)]
    function = fs.jit(costly, on=[each.context for each in devices])
    assert shares(devices, 4, function) == [1, 0]
    assert "the other devices are too slow" in str(fs.explain(function, X))
    devices[1].seconds = 0
    assert any(shares(devices, 1, function)[1] for _ in range(70))


def test_an_idle_device_steals():
    devices = [Timed(0.2), Timed(0.2)]
    function = fs.jit(costly, on=[each.context for each in devices])
    shares(devices, 3, function)
    devices[1].seconds = 2
    with fs.profile() as profile:
        assert shares(devices, 1, function)[0] > 0.62
    assert "piece" in str(profile)


def test_small_work_stays_on_one_device():
    contexts = [fs.Context(Spare(0)), fs.Context(Spare(1))]
    function, before = fs.jit(lambda x: fs.cumsum(x) + x.sum(), on=contexts), fs.stats()
    assert_same(function(X[:100]), np.cumsum(X[:100]) + X[:100].sum())
    assert (fs.stats() - before).launches == 1
    assert sorted(bool(context.driver.peak) for context in contexts) == [False, True]
    assert "too small to gain" in str(fs.explain(function, X[:100]))


def test_explain_names_what_cannot_be_split():
    outside = fs.foreign(lambda x: x + 1, cpu=lambda x: x + 1)
    function = fs.jit(lambda x: outside(x * 2), on=forced(["cpu", "cpu"], 2))
    assert "whole on cpu: it cannot be split" in str(fs.explain(function, X))


@pytest.mark.parametrize(
    ("on", "kind", "words"),
    [
        ([], ValueError, "the list of devices is empty"),
        (["cpu", "abacus:0"], ValueError, "unknown device 'abacus:0'"),
        (["cpu", ["cpu"]], TypeError, "of type list"),
        (["cpu", None], TypeError, "None"),
    ],
)
def test_a_bad_list(on, kind, words):
    with pytest.raises(kind, match=words):
        fs.run(fs.sum(X), on=on)
    with pytest.raises(kind, match=words):
        fs.jit(costly, on=on)


def test_every_way_of_running_takes_a_list():
    on = ["cpu", "cpu"]
    function = fs.jit(costly, on=on)

    async def task():
        return await par.run_acc(costly(fs.use(X)), on=on)

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(function, [X] * 6))
    results += [function.submit(X).wait(), fs.run_async(costly(fs.use(X)), on=tuple(on)).wait()]
    results += [*fs.stream(costly, [X, X], on=on), par.run(task())]
    results.append(pickle.loads(pickle.dumps(function))(fs.array(X, on=on)))
    assert results == [EXPECTED] * 12


def test_closing_a_member_waits_for_the_call_and_cancelling_ends_it():
    contexts, begun = [fs.Context(Spare(0)), fs.Context(Spare(1))], threading.Event()
    contexts[1].driver.hook = lambda step: begun.set()

    def forever(x):
        while x.sum() >= 0:
            x = abs(x)
        return x

    call = fs.jit(forever, on=forced(contexts, 2, steps=1 << 60)).submit(np.ones(9))
    assert begun.wait(30)
    closer = threading.Thread(target=contexts[1].close)
    closer.start()
    closer.join(0.1)
    assert closer.is_alive() and not call.done() and call.cancel()
    closer.join()
    with pytest.raises(CancelledError):
        call.wait()
