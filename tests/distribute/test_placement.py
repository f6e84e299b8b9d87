"""Who gets how much. Each device has a clock that only its work moves, so nothing is timed."""

import itertools
import pickle
import re
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

import fissile as fs
from fissile import par
from fissile.distribute.cost_model import CostModel
from fissile.distribute.groups import Group
from fissile.distribute.members import Member
from fissile.distribute.racing import Race
from support.agreement import assert_same, sample
from support.devices.spare_device import Spare
from support.splitting import forced
from support.waiting import until

X = sample(1 << 21, np.float32)
PATIENCE = 30


def costly(x):
    return fs.sum(x * x + 3 * x, dtype=np.float64)


EXPECTED = (X * X + 3 * X).sum(dtype=np.float64)


class Clocked(Member):
    """A CPU context whose clock says that all of `X` takes `seconds`."""

    def __init__(self, name, seconds):
        super().__init__(fs.Context("cpu", threads=1))
        self.name, self.seconds, self.now, self.items = name, seconds, 0.0, 0
        #: Called as each piece of `X` begins.
        self.hook = lambda: None
        call = self.context.call

        def counted(loaded, args):
            if (size := max(np.size(arg) for arg in args)) > 100:
                self.items += size
                self.now += self.seconds * size / X.size
                self.hook()
            return call(loaded, args)

        self.context.call = counted

    def clock(self):
        return self.now


def warmed(*seconds):
    """Devices, and a function that has run on them often enough to know their speeds."""
    devices = [Clocked(f"device{number}", each) for number, each in enumerate(seconds)]
    function = fs.jit(costly, on=Group(devices))
    for _ in range(4):
        done(devices, function)
    return devices, function


def done(devices, function):
    """The part of one call that each device has run."""
    for each in devices:
        each.items = 0
    assert function(X) == EXPECTED
    return [each.items / X.size for each in devices]


def planned(function):
    """The part of the next call that waits for the first device."""
    cuts = re.findall(r"(\d+):(\d+) on device0", str(fs.explain(function, X)))
    return sum(int(stop) - int(first) for first, stop in cuts) / X.size


@pytest.mark.parametrize(("seconds", "share"), [(0.4, 0.8), (0.025, 0.2), (0.107, 0.5)])
def test_shares_follow_measured_speed_but_not_its_noise(seconds, share):
    assert planned(warmed(0.1, seconds)[1]) == pytest.approx(share, abs=1e-3)


def test_choices_are_made_again_only_when_a_speed_has_changed(monkeypatch):
    (devices, function), judged, work = warmed(0.1, 0.1), [], CostModel.work
    monkeypatch.setattr(CostModel, "work", lambda *args: judged.append(1) or work(*args))
    done(devices, function)
    assert not judged
    devices[1].seconds = 0.2
    for _ in range(8):
        done(devices, function)
    assert judged and 0.6 < planned(function) < 0.67


def test_remembered_choices_follow_shapes_and_scalars():
    function = fs.jit(lambda x, k: x[k:] + 1, on=forced([Spare(0), "reference"], 3))
    for size, k in [(50, 3), (50, 3), (50, 40), (90, 40), (90, 89), (90, 40), (50, 3)]:
        assert_same(function(X[:size], k), X[k:size] + 1)


def test_a_far_slower_device_is_left_out_and_tried_again():
    devices, function = warmed(0.03, 2)
    assert done(devices, function) == [1, 0]
    assert "the other devices are too slow" in str(fs.explain(function, X))
    assert sum(done(devices, function)[1] > 0 for _ in range(32)) == 1
    devices[1].seconds = 0.03
    for _ in range(3 * 32):
        done(devices, function)
    assert 0 < planned(function) < 1


class Timed(Member):
    """Devices on one clock, which a piece and the whole program each move by a set time."""

    def __init__(self, times):
        super().__init__(fs.Context("cpu", threads=1))
        self.times, call = times, self.context.call

        def counted(loaded, args):
            results = call(loaded, args)
            times["log"].append("whole" if len(results) == 2 else "piece")
            return results

        self.context.call = counted

    def clock(self):
        return sum([self.times[way] for way in self.times["log"]])


@pytest.mark.parametrize(("whole", "wins"), [(0.1, True), (100, False)])
def test_a_split_is_kept_only_if_it_beats_one_device(whole, wins):
    def centred(x):
        return x - x.max(), x[::2] - x[1::2]

    times = {"whole": whole, "piece": 1, "log": []}
    function = fs.jit(centred, on=Group([Timed(times), Timed(times)]))
    ran_whole = []
    for _ in range(7):
        before = len(times["log"])
        np.testing.assert_equal(function(X), centred(X))
        ran_whole.append(times["log"][before:] == ["whole"])
    assert ran_whole == [False, False, True, True, wins, wins, wins]
    assert ("faster than the split" in str(fs.explain(function, X))) == wins


def test_a_race_follows_a_change_of_speeds_at_little_cost():
    race, spent = Race(), {False: 0, True: 0}
    for _ in range(2000):
        whole = race.runs_whole()
        race.record(whole, seconds := 1 if whole else 10)
        spent[whole] += seconds
    assert race.whole_leads and 20 < spent[False] <= 20 + 0.02 * spent[True]
    for _ in range(700):
        whole = race.runs_whole()
        race.record(whole, 1 if whole else 0.5)
    assert not race.whole_leads


def test_an_idle_device_steals():
    (devices, function), stolen = warmed(0.2, 0.2), threading.Event()
    assert planned(function) == 0.5
    devices[0].hook = lambda: devices[0].items > X.size / 2 and stolen.set()
    devices[1].hook = lambda: stolen.wait(PATIENCE)
    with fs.profile() as profile:
        assert done(devices, function)[0] > 0.5
    assert "piece" in str(profile)


def test_small_work_stays_on_one_device():
    contexts = [fs.Context(Spare(0)), fs.Context(Spare(1))]
    function, before = fs.jit(lambda x: fs.cumsum(x) + x.sum(), on=contexts), fs.stats()
    assert_same(function(X[:100]), np.cumsum(X[:100]) + X[:100].sum())
    assert (fs.stats() - before).launches == 1
    assert sorted(bool(context.driver.peak) for context in contexts) == [False, True]
    assert "too small to gain" in str(fs.explain(function, X[:100]))


def _fission(function, *args):
    pair = [fs.Context("cpu", threads=1), fs.Context("cpu", threads=1)]
    return str(fs.explain(fs.jit(function, on=pair), *args)).partition("Fission")[2]


def test_the_host_does_not_take_the_steps_of_a_loop_that_it_would_slow():
    def gram(data, table):
        for i in range(len(table)):
            table[i:, i] = table[i, i:] = np.exp(data[:, i]) @ data[:, i:]

    assert "takes its steps" not in _fission(gram, np.ones((2000, 2000)), np.ones((2000, 2000)))


def test_a_loop_of_independent_reductions_is_split_as_one_operation():
    def bands(x, count):
        means = np.zeros(count)
        for i in range(count):
            means[i] = x[(i <= x) & (x < i + 1)].mean()
        return means

    shown = _fission(bands, X, 100)
    assert "pieces" in shown and "takes its steps" not in shown


def test_brief_calls_go_straight_to_one_device_until_their_size_changes(monkeypatch):
    members = [Member(fs.Context("cpu", threads=1)) for _ in range(2)]
    for member in members:
        member.clock = itertools.count(0, 1e-6).__next__
    function, planned = fs.jit(lambda x, k: x[k:] * 2, on=Group(members)), []
    for _ in range(3):
        function(X[:50], 3)
    split = Group._split
    monkeypatch.setattr(Group, "_split", lambda *args: planned.append(1) or split(*args))
    assert_same(function(X[50:100], 3), X[53:100] * 2)
    assert not planned
    assert_same(function(X[:50], 4), X[4:50] * 2)
    assert_same(function(X[:60], 3), X[3:60] * 2)
    assert len(planned) == 2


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
    assert begun.wait(PATIENCE)
    closer = threading.Thread(target=contexts[1].close)
    closer.start()
    until(lambda: contexts[1].closed)
    assert closer.is_alive() and not call.done() and call.cancel()
    closer.join()
    with pytest.raises(CancelledError):
        call.wait()
