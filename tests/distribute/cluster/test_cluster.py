"""Fission over a real cluster of two worker processes, on the loopback interface."""

import os
import threading
from concurrent.futures import CancelledError
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_client

import fissile as fs
import heat
from fissile import par
from fissile.distribute.cluster.groups import ClusterGroup
from fissile.distribute.launching import Forced
from support.agreement import assert_same, sample
from support.programs.split_programs import PROGRAMS, X, relax
from support.waiting import until

PLATE = sample((600, 200))


def start(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        env={"FISSILE_DEVICE": "cpu"},
    )


@pytest.fixture(scope="module")
def client():
    with dask.config.set({"distributed.worker.profile.enabled": False}):
        with start(2) as cluster, Client(cluster, set_as_default=False) as client:
            yield client


@pytest.fixture
def split(client):
    return ClusterGroup(client, Forced(3))


def traffic(function, *args):
    before = fs.stats()
    result = function(*args)
    spent = fs.stats() - before
    return result, (spent.bytes_uploaded, spent.bytes_exchanged, spent.bytes_downloaded)


SAMPLE = "transposed, ordered fold, scan up, segments, filter, histogram, argsort, wrap stencil"


@pytest.mark.parametrize("name", [name.strip() for name in SAMPLE.split(",")])
def test_pieces_on_workers_agree_with_the_whole(split, name):
    function, args, _ = PROGRAMS[name]
    assert_same(fs.jit(function, on=split)(*args), fs.jit(function, on="reference")(*args))


def test_a_program_travels_without_its_functions(client):
    lock = threading.Lock()  # which cannot be pickled

    class Refusal(Exception):
        pass

    class Pair(NamedTuple):
        low: object
        high: object

    def function(x, out, most):
        if lock is not None and x.max() > most:
            raise Refusal("too large")
        out[...] = x * 2
        return Pair(x.min(), x + 1)

    compiled, out = fs.jit(function, on=client), np.zeros_like(X)
    assert_same((compiled(X, out, 9), out), (Pair(X.min(), X + 1), X * 2))
    with pytest.raises(Refusal, match="too large"):
        compiled(X, out, 8)


def test_an_error_has_the_index_in_the_whole_array(split):
    with pytest.raises(IndexError, match=r"(?s)61.*61.*test_cluster\.py"):
        fs.run(fs.generate(61, lambda i: fs.use(X)[i + 1]), on=split)


@pytest.mark.parametrize("chunks", [(300, 200), (600, 70), (50, 90)])
def test_a_dask_array_never_passes_through_the_client(client, chunks):
    plate = da.arange(600.0, chunks=600)[:, None].repeat(200, axis=1).rechunk(chunks) % 7
    expected = fs.jit(relax("clamp"), on="cpu")(np.arange(600.0)[:, None] % 7 + np.zeros(200), 6)
    result, spent = traffic(fs.jit(relax("clamp"), on=client, resident=True), plate, 6)
    assert (spent[0], spent[2]) == (0, 0)
    total, spent = traffic(fs.jit(fs.sum, on=client), result)
    assert total == expected.sum() and max(spent) < 100
    assert_same(np.asarray(result), expected)


def test_pieces_stay_on_the_workers_until_their_array_dies(client):
    def held():
        return [keys for keys in client.has_what().values() if set(keys) - earlier]

    earlier = set(client.who_has())
    array = fs.array(PLATE, on=client)
    double = fs.jit(lambda u: u * 2, on=client, resident=True)
    result, spent = traffic(lambda u: double(double(u)), array)
    assert spent == (0, 0, 0) and len(held()) == 2
    assert "pieces along axis 0; 0 B will move" in str(fs.explain(double, result))
    assert_same(np.asarray(result), PLATE * 4)
    del array, result
    until(lambda: not held())


def test_dask_arrays_elsewhere_and_of_unknown_shape():
    x = da.from_array(X, chunks=10)
    with dask.config.set(scheduler="synchronous"):
        assert fs.jit(fs.sum, on="reference")(x) == fs.run(fs.sum(x), on=["cpu"]) == X.sum()
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        fs.jit(fs.sum, on="reference")(x[x > 0])


def test_a_cluster_is_a_resource_for_tasks(client):
    async def total(k):
        return await par.run_acc(fs.sum(fs.use(X) * k), on="any")

    async def both():
        either = await par.hybrid(cpu=lambda: X.max(), device=lambda: fs.max(X))
        return either, await par.map(total, range(8))

    with fs.profile() as profile:
        results = par.run(both(), resources=[par.Cluster(client)])
    assert results == (X.max(), [X.sum() * k for k in range(8)])
    assert "worker 0" in str(profile) and "worker 1" in str(profile)
    with pytest.raises(TypeError, match="takes a Dask Client"):
        par.Cluster("cpu")


def test_the_example_takes_a_schedulers_address(client, tmp_path, capsys):
    heat.main(f"--on {client.scheduler.address} --steps 2000 --out {tmp_path}/heat.png".split())
    get_client().close()
    printed = capsys.readouterr().out
    assert "of halos" in printed and "on worker 0" in printed and "on worker 1" in printed
    assert (tmp_path / "heat.png").exists()


def test_a_client_that_is_closed_or_in_a_list(client):
    with pytest.raises(TypeError, match="cannot stand in a list"):
        fs.run(fs.sum(X), on=["cpu", client])
    with Client(client.cluster, set_as_default=False) as other:
        total = fs.jit(fs.sum, on=other)
        assert total(X) == X.sum()
    with pytest.raises(RuntimeError, match="client is closed"):
        total(X)


def test_cancelling_stops_the_pieces_that_have_begun(client, split):
    def running():
        return client.run(lambda dask_worker: len(dask_worker.state.executing)).values()

    def halve(item):
        while item >= 0:
            item /= 2
        return item

    endless = fs.jit(lambda x: fs.map(halve, x), on=split)
    assert_same(endless(-np.ones(9)), -np.ones(9))
    call = endless.submit(np.ones(9))
    until(lambda: all(running()))
    assert call.cancel()
    with pytest.raises(CancelledError):
        call.wait()
    until(lambda: not any(running()))
    assert_same(endless(-np.ones(9)), -np.ones(9))


def test_a_killed_worker_costs_time_and_not_the_result(client):
    group = ClusterGroup(client, Forced(2, steps=1000))
    relaxed = fs.jit(relax("clamp"), on=group, resident=True)
    earlier = relaxed(PLATE, 4)
    address, victim = client.run(os.getpid).popitem()
    exchanged, call = fs.stats().bytes_exchanged, relaxed.submit(earlier, 30)
    until(lambda: fs.stats().bytes_exchanged >= exchanged + 16 * PLATE[0].nbytes or call.done())
    assert not call.done()
    os.kill(victim, 9)
    whole = fs.jit(relax("clamp"), on="cpu")
    assert_same(np.asarray(call.wait()), whole(PLATE, 34))
    assert address not in client.nthreads()
    assert_same(np.asarray(relaxed(earlier, 2)), whole(PLATE, 6))
