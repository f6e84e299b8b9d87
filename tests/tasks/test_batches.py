import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fissile as fs
from fissile import par
from fissile.backends import cancellation
from fissile.language.tracing import close
from fissile.tasks.batches import Batches
from fissile.tasks.jobs import DeviceWork, Job
from support.devices.spare_device import Spare

PATIENCE = 30
X = np.arange(100.0)


@pytest.fixture
def run_batch():
    return Batches().run


def program(x, on=None):
    traced = close(x)

    def launch(context):
        compute = partial(context.run, traced.program)
        return DeviceWork(traced.hidden, compute, lambda results: np.asarray(results[0]))

    return Job(device=launch, inputs=traced.hidden, on=on)


def call(f, inputs=()):
    return Job(device=lambda context: DeviceWork((), lambda _: f(context)), inputs=inputs)


@pytest.fixture
def spares():
    return [fs.Context(Spare(n)) for n in range(2)]


@pytest.fixture
def cpus():
    return [fs.Context("cpu", threads=1) for _ in range(2)]


@pytest.mark.parametrize("count", [0, 1, 7])
def test_results_are_in_order_from_any_thread_and_from_tasks(run_batch, count, spares, cpus):
    def batch(shift):
        jobs = [program(fs.use(X) + float(n + shift)) for n in range(count)]
        results = run_batch(jobs, [cpus[0], *spares])
        assert_array_equal(results, [X + n + shift for n in range(count)])

    batch(0)
    with ThreadPoolExecutor(3) as callers:
        list(callers.map(batch, range(6)))
    par.run(par.map(batch, range(6)), [par.Cores(2)])


def test_jobs_go_where_their_inputs_are(run_batch, spares):
    arrays = [fs.array(X, on=context) for context in spares]
    for _ in range(20):
        jobs = [program(fs.sum(array)) for array in reversed(arrays)]
        run_batch(jobs, spares)
        assert [job.worker.context for job in jobs] == spares[::-1]


def test_a_device_takes_first_the_jobs_of_which_it_holds_most(run_batch, spares):
    order, sizes = [], [3, 0, 50, 7]
    held = [fs.array(X[:size], on=spares[0])._contents for size in sizes]
    run_batch([call(lambda _, c=c: order.append(c.shape[0]), [c]) for c in held], spares[:1])
    assert order == [50, 7, 3, 0]


def test_an_idle_context_steals_from_the_far_end_but_nothing_pinned(run_batch, cpus):
    order, stolen = [], threading.Event()

    def work(n, context):
        if context is cpus[1]:
            order.append(n)
            if len(order) == 4:
                stolen.set()
        assert context is cpus[1] or stolen.wait(PATIENCE)

    jobs = [call(partial(work, n)) for n in range(6)]
    jobs[0].on = jobs[5].on = cpus[0]
    run_batch(jobs, cpus, homes=[0] * 6)
    assert order == [4, 3, 2, 1]


def test_the_caller_works_and_the_other_threads_are_reused(run_batch, cpus):
    jobs = lambda: [call(lambda _: threading.current_thread()) for _ in cpus]
    mine, others = zip(*[run_batch(jobs(), cpus) for _ in range(50)])
    assert set(mine) == {threading.current_thread()} and len(set(others)) < 5


def test_the_error_of_the_first_job_stands_and_later_ones_are_cancelled(run_batch, cpus):
    later_failed, ended = threading.Event(), []

    def first(_):
        assert later_failed.wait(PATIENCE)
        raise KeyError("first")

    def endless(_):
        stopped = threading.Event()
        with cancellation.current().watched(stopped.set):
            later_failed.set()
            ended.append(stopped.wait(PATIENCE))

    with pytest.raises(KeyError, match="first"):
        jobs = [call(first), call(lambda _: 1 // 0), call(endless)]
        jobs[1].on = jobs[2].on = cpus[1]
        run_batch(jobs, cpus)
    assert ended == [True]


def test_it_obeys_the_callers_cancellation(run_batch, cpus):
    endless = fs.while_loop(lambda s: s >= 0, lambda s: s / 2, fs.sum(X))
    with cancellation.Cancellation().obeyed() as stop, pytest.raises(CancelledError):
        threading.Timer(0.2, stop.cancel).start()
        run_batch([program(endless) for _ in cpus], cpus)
    assert run_batch([program(fs.sum(X))], cpus) == [X.sum()]


def test_workers_are_kept_for_the_next_batch_unless_it_has_failed(run_batch, cpus):
    def workers(f):
        jobs = [call(f) for _ in cpus]
        run_batch(jobs, cpus)
        return [job.worker for job in jobs]

    first = workers(id)
    assert workers(id) == first
    with pytest.raises(ZeroDivisionError):
        workers(lambda _: 1 // 0)
    assert not set(workers(id)) & set(first)


def test_mistakes(run_batch, cpus):
    with pytest.raises(ValueError, match="empty"):
        run_batch([], [])
    with pytest.raises(ValueError, match="can run job 0"):
        run_batch([program(fs.sum(X), on=cpus[1])], cpus[:1])
