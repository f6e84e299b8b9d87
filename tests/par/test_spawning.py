"""Tasks and cells on cores."""

import asyncio
import contextvars
import gc
import random
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest

import fissile as fs
from fissile import par
from fissile.runtime import threads
from support.devices.spare_device import Spare

PATIENCE = 30


@pytest.fixture(params=[1, 2, 5])
def run(request):
    before = set(threading.enumerate())
    yield lambda main: par.run(main, [par.Cores(request.param)])
    assert set(threading.enumerate()) - before <= set(threads.shared._started)


async def fib(n):
    if n < 2:
        return n
    first = par.spawn(fib(n - 1))
    return await fib(n - 2) + await first


async def fail(error):
    raise error


async def read(cell):
    return await cell


def test_it_is_imported_late_and_in_every_way():
    script = (
        "import sys, fissile as fs\n"
        "assert not {'fissile.par', 'fissile.tasks.batches'} & set(sys.modules)\n"
        "late = fs.par\n"
        "import fissile.par\n"
        "from fissile import par\n"
        "assert late is par is fissile.par and par.run(lambda: 7) == 7"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=PATIENCE)


def test_results_come_back(run):
    assert run(fib(15)) == 610


def test_waiting_suspends_the_task_and_not_the_worker(run):
    async def main():
        cell = par.IVar()
        readers = [par.spawn(read(cell)) for _ in range(20)]
        await asyncio.sleep(0)
        assert not cell.done()
        par.fork(lambda: cell.put(None))
        return [await each for each in readers], await cell

    assert run(main) == ([None] * 20, None)


def test_the_run_ends_after_its_forked_tasks(run):
    done = []

    async def main():
        par.fork(lambda: done.append(time.sleep(0.01)))

    run(main())
    assert done == [None]


def test_tasks_that_release_the_gil_run_at_once():
    meeting = threading.Barrier(3, timeout=PATIENCE)
    places = par.run(par.map(lambda _: meeting.wait(), range(3)), [par.Cores(3)])
    assert sorted(places) == [0, 1, 2]


def test_a_second_put_is_an_error_and_the_first_value_stands(run):
    async def main():
        cell = par.IVar()
        cell.put(1)
        for full in (cell, par.spawn(fib(3))):
            with pytest.raises(ValueError, match=r"(?s)takes one value.*full\.put\(2\)"):
                full.put(2)
        return await cell

    assert run(main()) == 1


def test_an_exception_reaches_each_awaiter_with_its_traceback(run):
    async def frames(cell):
        try:
            await cell
        except KeyError as error:
            return [frame.name for frame in traceback.extract_tb(error.__traceback__)]

    async def main():
        cell = par.spawn(fail(KeyError("lost")))
        return await frames(cell), await frames(cell)

    first, second = run(main())
    assert first == second and (first[0], first[-1]) == ("frames", "fail")


@pytest.mark.parametrize("start", [par.fork, par.spawn])
def test_an_exception_that_nobody_can_await_cancels_the_other_tasks(run, start):
    ended = []

    async def busy(began):
        try:
            began.put(None)
            while True:
                await asyncio.sleep(0)
        finally:
            ended.append("busy")

    async def main():
        try:
            par.fork(busy(began := par.IVar()))
            await began
            start(fail(KeyError("lost")))
            await par.IVar()
        finally:
            ended.append("main")

    gc.disable()
    try:
        with pytest.raises(KeyError, match="lost"):
            run(main())
    finally:
        gc.enable()
    assert sorted(ended) == ["busy", "main"]


@pytest.mark.parametrize("then_blocks", [False, True])
def test_an_exception_that_is_kept_but_never_awaited_fails_the_run(run, then_blocks):
    kept = []

    async def main():
        kept.append(par.spawn(fail(KeyError("lost"))))
        if then_blocks:
            await par.IVar()

    with pytest.raises(KeyError, match="lost"):
        run(main())


def test_an_exception_that_is_false_still_counts(run):
    class Errors(Exception):
        def __len__(self):
            return 0

    with pytest.raises(Errors):
        run(fail(Errors()))


def test_a_deadlock_names_the_tasks_that_wait(run):
    async def relay(source, target):
        target.put(await source)

    async def main():
        a, b = par.IVar(), par.IVar()
        par.fork(relay(a, b))
        par.fork(relay(b, a))
        return await a

    with pytest.raises(RuntimeError, match="deadlock") as caught:
        run(main())
    for part in ("2 x relay", "target.put(await source)", "main", "return await a"):
        assert part in str(caught.value)


def test_a_future_is_waited_for_and_is_no_deadlock(run):
    async def main():
        with ThreadPoolExecutor(1) as outside:
            slow = par.spawn(outside.submit(lambda: time.sleep(0.02) or 5))
            return await slow + await fs.run_async(fs.sum(fs.arange(4)), on="reference")

    assert run(main()) == 11


def test_a_failure_cancels_the_futures_that_are_awaited(run):
    never = Future()

    async def main():
        par.fork(never)
        while not never._done_callbacks:
            await asyncio.sleep(0)
        raise KeyError

    with pytest.raises(KeyError):
        run(main())
    assert never.cancelled()


def test_context_variables_follow_a_task(run):
    depth = contextvars.ContextVar("depth", default=0)

    async def descend():
        token = depth.set(depth.get() + 1)
        with np.errstate(divide="raise"):
            deepest = depth.get() if depth.get() == 50 else await par.spawn(descend())
        depth.reset(token)
        return deepest

    assert run(descend()) == 50 and depth.get() == 0


def test_runs_nest_and_come_from_many_threads(run):
    with ThreadPoolExecutor(3) as callers:
        results = callers.map(lambda n: run(lambda: par.run(fib(n))), range(10))
        assert list(results) == [0, 1, 1, 2, 3, 5, 8, 13, 21, 34]


@pytest.mark.parametrize("fails", [False, True])
def test_a_deep_chain_needs_no_recursion(fails):
    async def chain(depth):
        return 1 + await par.spawn(chain(depth - 1)) if depth else 0 // (not fails)

    if not fails:
        assert par.run(chain(100_000)) == 100_000
        return
    try:
        par.run(chain(100_000))
    except ZeroDivisionError:
        return
    pytest.fail("the error was lost")


@pytest.mark.parametrize("cores", [1, 2])
def test_a_loop_that_forks_keeps_few_tasks_alive(cores):
    ran, most = [], 0

    async def task():
        ran.append(None)

    async def main():
        nonlocal most
        for started in range(60_000):
            par.fork(task())
            most = max(most, started - len(ran))

    par.run(main(), [par.Cores(cores)])
    assert len(ran) == 60_000 and most < 11_000


def test_a_result_dies_with_its_cell(run):
    async def main():
        alive = weakref.ref(await par.spawn(lambda: np.zeros(3)))
        deadline = time.monotonic() + PATIENCE
        while alive() is not None and time.monotonic() < deadline:
            await asyncio.sleep(0)
        return alive()

    assert run(main()) is None


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph_runs_each_task_once(seed):
    rng, size, ran = random.Random(seed), 400, []
    needs = [rng.sample(range(n), min(n, rng.randrange(4))) for n in range(size)]
    kinds = rng.choices(["plain", "sleep", "yield", "hybrid", "any"], [20, 6, 3, 2, 1], k=size)
    # The order of starting is unrelated to that of the needs.
    order, children = rng.sample(range(size), size), [[] for _ in range(size)]
    for place in range(1, size):
        children[order[rng.randrange(place)]].append(order[place])
    cells, expected = [par.IVar() for _ in range(size)], []
    for n in range(size):
        expected.append((n + sum(expected[m] for m in needs[n])) % 1009)

    async def node(n):
        ran.append(n)
        for child in children[n]:
            par.fork(node(child))
        value = (n + sum([await cells[m] for m in needs[n]])) % 1009
        if kinds[n] == "sleep":
            time.sleep(0)
        elif kinds[n] == "yield":
            await asyncio.sleep(0)
        elif kinds[n] == "hybrid":
            form = lambda: ran.append(~n) or np.array([value])
            (value,) = await par.hybrid(form, lambda: fs.use(form()))
        elif kinds[n] == "any":
            (value,) = await par.run_acc(fs.use(np.array([value])), on="any")
        cells[n].put(value)

    async def main():
        par.fork(node(order[0]))
        return [await cell for cell in cells]

    resources = [par.Device(Spare(n)) for n in range(1 + seed % 2)]
    resources += [par.Cores(seed % 6)] if seed % 6 else []
    rng.shuffle(resources)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        assert par.run(main(), resources) == expected
    finally:
        sys.setswitchinterval(interval)
    hybrids = [~n for n in range(size) if kinds[n] == "hybrid"]
    assert Counter(ran) == Counter([*range(size), *hybrids])


def test_a_profile_has_each_task_and_steal_on_its_workers_lane():
    meeting = threading.Barrier(2, timeout=PATIENCE)

    async def child():
        meeting.wait()

    async def parent():
        par.fork(child())
        meeting.wait()

    with fs.profile() as profile:
        par.run(parent(), [par.Cores(2)])
    seen = {(e.lane.name, e.activity.kind, e.activity.name): e for e in profile.events}
    steal = "core 1", "steal", "steal"
    assert set(seen) == {("core 0", "task", "parent"), ("core 1", "task", "child"), steal}
    assert seen[steal].details == {"victim": "core 0", "task": "child"}
    assert "async def child" in str(profile)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: par.run(3), TypeError, "coroutine or a function, not a int"),
        (lambda: par.run(fib(1), []), ValueError, "empty"),
        (lambda: par.run(fib(1), ["cpu"]), TypeError, "must be a resource"),
        (lambda: par.run(fib(1), [par.Cores]), TypeError, "must be a resource"),
        (lambda: par.Cores(0), ValueError, "at least 1"),
        (lambda: par.Device("nowhere"), ValueError, "unknown device"),
        (lambda: par.spawn(fib(1)), RuntimeError, "only in a task"),
        (lambda: par.run(lambda: par.fork(None)), TypeError, "par.fork takes"),
        (lambda: fs.jit(lambda: par.run(fib(1)))(), TypeError, "being traced"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_another_loops_future_is_refused():
    loop = asyncio.new_event_loop()
    with pytest.raises(TypeError, match="another event loop"):
        par.run(read(loop.create_future()))
    loop.close()
