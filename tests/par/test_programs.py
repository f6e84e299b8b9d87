"""Array programs as tasks, on stand-in devices and CPU contexts."""

import asyncio
import runpy
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fissile as fs
from fissile import par
from support.devices.spare_device import Spare

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "merge_sort.py"))
PATIENCE = 30
X = np.arange(100.0)


@pytest.fixture
def first():
    with fs.Context(Spare(0)) as context:
        yield context


@pytest.fixture
def second():
    with fs.Context(Spare(1)) as context:
        yield context


def record(context):
    steps = []
    context.driver.hook = steps.append
    return steps


def hold(context):
    """Its kernels set the first event, and then wait for the second."""
    began, free = threading.Event(), threading.Event()

    def hook(step):
        if step == "run":
            began.set()
            assert free.wait(PATIENCE)

    context.driver.hook = hook
    return began, free


async def until(event):
    while not event.wait(0.001):
        await asyncio.sleep(0)


def either(x, device=None):
    return par.hybrid(lambda: "core", device or (lambda: fs.sum(x)), lambda _: "device")


@pytest.mark.parametrize("on", [None, "any", "cpu", "reference"])
@pytest.mark.parametrize("cores", [0, 1, 2])
@pytest.mark.parametrize("has_device", [False, True])
def test_a_program_is_the_same_under_any_resources(on, cores, has_device, first):
    resources = [par.Cores(cores) if cores else par.Resource()] + has_device * [par.Device(first)]
    steps, x = record(first), fs.use(X)
    result = par.run(par.run_acc({"sum": fs.sum(x), "twice": 2 * x}, on=on), resources)
    assert result["sum"] == X.sum()
    assert_array_equal(result["twice"], 2 * X)
    assert steps == (["upload", "run", "download"] if has_device and on in (None, "any") else [])
    # A second core is idle, and comes first in the list.
    assert par.run(either(X), resources) == ("device" if has_device and cores < 2 else "core")


def test_a_named_device_need_not_be_a_resource_and_takes_nothing_else(first, second):
    mine, other = record(first), record(second)

    async def main():
        kept = await par.run_acc(fs.use(X) + 1, on=second, resident=True)
        sides = await par.map(lambda _: either(kept), range(20))
        return kept, sides

    kept, sides = par.run(main(), [par.Device(first)])
    assert other.count("run") == 1 and mine.count("run") == 20 and set(sides) == {"device"}
    assert_array_equal(kept, X + 1)


def test_a_devices_name_stands_for_the_context_among_the_resources(first, second):
    steps = record(second)
    par.run(par.run_acc(fs.sum(X), on=second.device), [par.Device(first), par.Device(second)])
    assert "run" in steps


def test_a_task_may_make_and_close_contexts():
    async def main():
        for _ in range(20):
            with fs.Context(Spare()) as context:
                assert await par.run_acc(fs.sum(X), on=context) == X.sum()
        await par.run_acc(fs.sum(X), on=context)

    with pytest.raises(RuntimeError, match="closed"):
        par.run(main())


def test_the_worker_takes_other_tasks_while_a_program_runs(first):
    began, free = hold(first)

    async def main():
        total = par.spawn(par.run_acc(fs.sum(X)))
        await until(began)
        free.set()
        return await total

    assert par.run(main(), [par.Cores(1), par.Device(first)]) == X.sum()


@pytest.mark.parametrize("start", [par.run_acc, lambda x: par.hybrid(pytest.fail, lambda: x)])
def test_a_device_overlaps_upload_kernel_and_download(first, start):
    meeting, counts = threading.Barrier(3, timeout=PATIENCE), Counter()

    def hook(step):
        counts[step] += 1
        if (step, counts[step]) in [("upload", 3), ("run", 2), ("download", 1)]:
            meeting.wait()

    first.driver.hook = hook
    results = par.run(par.map(lambda n: start(fs.use(X) + n), range(5)), [par.Device(first)])
    assert_array_equal(results, X + np.arange(5)[:, None])


def test_an_idle_device_that_holds_most_bytes_is_preferred(first, second):
    small, large = fs.array(X[:10], on=first), fs.array(X, on=second)
    unused, used = record(first), record(second)

    # In two runs, since a worker gives its result a moment before it is idle again.
    resources = lambda: [par.Cores(2), par.Device(first), par.Device(second)]
    par.run(par.run_acc(fs.sum(small) + fs.sum(large), on="any"), resources())
    assert par.run(either(large), resources()) == "device"
    assert unused == [] and used == ["run", "run"]


def test_an_idle_core_takes_work_that_waits_for_a_device(first):
    (began, free), held = hold(first), fs.array(X, on=first)

    async def main():
        par.fork(par.run_acc(fs.sum(held)))
        await until(began)
        side = await either(held)
        free.set()
        return side

    with fs.profile() as profile:
        assert par.run(main(), [par.Device(first), par.Cores(1)]) == "core"
    steals = [(e.lane.name, e.details["victim"]) for e in profile.events if "victim" in e.details]
    assert steals == [("core 0", "spare:0 lane 0")]


def test_an_idle_device_takes_work_that_waits_for_a_core(first):
    finished, sides = threading.Semaphore(0), []

    def cpu():
        assert all(finished.acquire(timeout=PATIENCE) for _ in range(9))
        return "core"

    def convert(_):
        finished.release()
        return "device"

    began, free = hold(first)

    async def main():
        par.fork(par.run_acc(fs.sum(X)))
        await until(began)
        leaf = lambda _: par.hybrid(lambda: free.set() or cpu(), lambda: fs.sum(X), convert)
        sides.extend(await par.map(leaf, range(10)))

    par.run(main(), [par.Cores(1), par.Device(first)])
    assert Counter(sides) == {"core": 1, "device": 9}


def test_a_slow_device_takes_no_job_early(first, second):
    (began, free), done = hold(first), []

    async def one(_):
        await par.run_acc(fs.sum(X), on="any")
        done.append(None)
        if len(done) == 30:
            free.set()

    async def main():
        par.fork(par.run_acc(fs.sum(X), on=first))
        await until(began)
        await par.map(one, range(30))

    steps = record(second)
    par.run(main(), [par.Device(first), par.Device(second)])
    assert steps.count("run") == 30


def test_any_goes_to_the_device_that_is_idle(first, second):
    (began, free), held, steps = hold(first), fs.array(X, on=first), record(second)

    async def main():
        par.fork(par.run_acc(fs.sum(held), on=first))
        await until(began)
        total = await par.run_acc(fs.sum(held), on="any")
        free.set()
        return total

    assert par.run(main(), [par.Device(first), par.Device(second)]) == X.sum()
    assert steps == ["run"]


@pytest.mark.parametrize("cores", [0, 1])
def test_errors_reach_the_awaiter_and_the_device_goes_on(cores, first):
    async def main():
        with pytest.raises(IndexError, match="gather"):
            await par.run_acc(fs.gather(X, np.array([100])))
        for _ in range(5):
            with pytest.raises(ZeroDivisionError):
                await par.hybrid(lambda: 1 // 0, lambda: 1 // 0)
        with pytest.raises(TypeError, match="cannot wait"):
            await par.hybrid(main, main)
        return await par.run_acc(fs.sum(X))

    assert par.run(main(), [par.Cores(1)] * cores + [par.Device(first)]) == X.sum()


def test_forms_must_be_functions():
    with pytest.raises(TypeError, match="`device` of par.hybrid must be a function"):
        par.hybrid(cpu=lambda: X, device=fs.use(X))


class Clocked(par.Resource):
    """Two workers on one simulated clock: a job ends only when the other's would end no sooner."""

    def __init__(self, costs, jobs):
        self.costs, self.left = costs, jobs
        self.ends, self.changed = dict.fromkeys(costs, 0), threading.Condition()

    def start(self):
        clock = self

        class Worker(par.Worker):
            def perform(self, job):
                with clock.changed:
                    clock.left -= 1
                    clock.ends[self.name] += clock.costs[self.name]
                    clock.changed.notify_all()
                    is_next = lambda: clock.ends[self.name] == min(clock.ends.values())
                    assert clock.changed.wait_for(lambda: is_next() or not clock.left, PATIENCE)
                return self.name

        return map(Worker, self.costs)


def test_work_divides_by_speed():
    clock = Clocked({"slow": 3, "fast": 1}, jobs=200)
    shares = Counter(par.run(par.map(lambda _: either(X), range(200)), [clock]))
    assert abs(shares["fast"] - 150) <= 1 and max(clock.ends.values()) <= 153


def test_resources_are_started_searched_from_the_left_and_stopped():
    calls = []

    class Logged(par.Resource):
        def __init__(self, name):
            self.name = name

        def start(self):
            calls.append(f"start {self.name}")
            return ()

        def find(self, idle, workers):
            calls.append(f"find {self.name}")

        def stop(self):
            calls.append(f"stop {self.name}")

    with pytest.raises(RuntimeError, match="deadlock"):
        par.run(par.IVar(), [Logged("a"), par.Cores(1), Logged("b")])
    assert calls == ["start a", "start b", "find a", "find b", "stop b", "stop a"]


def test_a_job_that_no_resource_takes_is_no_hang():
    class Idler(par.Worker):
        def accepts(self, job):
            return False

    class Idlers(par.Resource):
        def start(self):
            yield Idler("idler")

    with pytest.raises(RuntimeError, match="a job that no resource takes"):
        par.run(either(X), [Idlers()])


@pytest.mark.parametrize("kind", ["spare", "cpu", "opencl"])
def test_the_merge_sort_gives_one_result_anywhere(kind, opencl):
    found = [d for d in [Spare(), *fs.devices()] if d.name.startswith(kind)]
    x, device = np.random.default_rng(0).random(3000, np.float32), par.Device(found[0])
    for resources, wanted in [
        ([par.Cores(2)], {"cores"}),
        ([device], {"devices"}),
        ([device, par.Cores(1)], {"devices"}),
    ]:
        result, sides = EXAMPLE["sort"](x, 200, resources)
        assert_array_equal(result, np.sort(x))
        assert sides.total() == 16
        assert set(sides) == wanted if len(resources) == 1 else set(sides) >= wanted


def test_the_examples_command_line(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert EXAMPLE["main"](["--on", "reference", "--size", "100", "--leaf", "25"]) == 0
    assert "0 on cores, 4 on devices" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        EXAMPLE["main"](["--on", "cores,nowhere"])
    assert "unknown device 'nowhere'" in capsys.readouterr().err
