"""Arrays on a card: copies, the pool, pinned memory, and running out of either."""

import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fissile as fs
from support import standin
from support.standin import counting

MIB = 1 << 20


@pytest.fixture
def card(stand_in):
    with fs.Context("cuda:0") as context:
        yield context


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


def only_on(context, data):
    """An array that has no copy on the host."""
    array = fs.array(data, on=context)
    array._contents.host = None
    return array


@pytest.mark.parametrize("size", [1, 65535, 65536, 2 * MIB, 2 * MIB + 1, 9 * MIB + 3])
def test_copies_arrive_whole_and_large_ones_use_pinned_memory(card, size):
    data = noise(size)
    with counting("bytes_up", "bytes_down", "bytes_pageable") as moved:
        assert (np.asarray(only_on(card, data)) == data).all()
    pageable = 2 * size * (size < 65536)
    assert moved == {"bytes_up": size, "bytes_down": size, "bytes_pageable": pageable}


@pytest.mark.parametrize("size", [MIB, 4 * MIB, 7 * MIB + 1])
def test_a_download_to_ordinary_memory_is_staged(card, size):
    driver, data, found = card.driver, noise(size), np.empty(size, np.uint8)
    driver.upload(buffer := driver.allocate(size), data)
    with counting("bytes_pageable", "cuMemcpyDtoHAsync") as seen:
        driver.download(buffer, found)
    assert (found == data).all()
    assert seen == {"bytes_pageable": 0, "cuMemcpyDtoHAsync": -(-size // (2 * MIB))}


@pytest.mark.parametrize("can_start_threads", [True, False])
def test_several_threads_stage_a_large_copy(card, monkeypatch, can_start_threads):
    started, start = [], threading.Thread.start

    def counted(thread):
        started.append(thread)
        if not can_start_threads:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr("fissile.backends.host.os.resources.threads", lambda: 4)
    monkeypatch.setattr(threading.Thread, "start", counted)
    driver, data = card.driver, noise(33 * MIB + 5)
    with counting("bytes_up", "bytes_down", "bytes_pageable") as moved:
        driver.upload(buffer := driver.allocate(data.size), data)
        driver.download(buffer, found := np.empty_like(data))
    assert (found == data).all()
    assert moved == {"bytes_up": data.size, "bytes_down": data.size, "bytes_pageable": 0}
    assert started and not any(thread.is_alive() for thread in started)


def test_copies_work_where_nothing_can_be_pinned(card):
    gc.collect()
    fs.Context("cuda:0").close()  # so that no pinned memory is kept from before
    standin.configure(pinned_failures=100)
    data = noise(5 * MIB)
    with counting("bytes_pageable") as moved:
        assert (np.asarray(only_on(card, data)) == data).all()
    assert moved["bytes_pageable"] == 2 * data.size


def test_pinned_memory_is_used_again_but_only_when_no_view_is_left(card):
    from fissile.backends.cuda.pinned import is_pinned

    first = card.host_array((MIB,), np.dtype("u1"))
    address, view = first.ctypes.data, first[10:].view("i2")
    assert is_pinned(view) and not is_pinned(view.copy()) and view.flags.writeable
    del first
    second = card.host_array((MIB,), np.dtype("u1"))
    assert second.ctypes.data != address
    del view
    with counting("cuMemHostRegister") as calls:
        assert card.host_array((MIB // 4 - 9,), np.dtype("f4")).ctypes.data == address
    assert calls == {"cuMemHostRegister": 0}


def test_pinned_memory_is_bounded(card):
    from fissile.backends.cuda.pinned import Pinned

    pinned = Pinned(4 * MIB)
    with card.device.context, counting("pinned_bytes") as locked:
        held = [pinned.take(MIB) for _ in range(5)]
        assert held[3] is not None and held[4] is None
        del held[:3]
        assert pinned.take(3 * MIB) is not None and pinned.locked == 4 * MIB
        held.clear()
        pinned.trim()
    assert locked == {"pinned_bytes": 0}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_its_own_copy_of_a_pinned_result(card):
    result = card.host_array((MIB,), np.dtype("u1"))
    result[:] = 1
    if not (child := os.fork()):
        seen, result[:] = result.sum(), 2
        os._exit(int(seen != MIB))
    assert os.waitpid(child, 0)[1] == 0
    assert (result == 1).all()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "release", ["5.4.0-generic", "5.15.133.1-microsoft-standard-WSL2", "6.8.0"]
)
def test_no_private_page_is_pinned_where_a_fork_would_move_it(stand_in, monkeypatch, release):
    fs.Context("cuda:0").close()  # so that no pinned memory is kept from before
    monkeypatch.setattr("platform.release", lambda: release)
    standin.configure(moves_pages=True)
    with fs.Context("cuda:0") as context:
        result = context.host_array((3 * MIB,), np.dtype("u1"))
        np.asarray(only_on(context, noise(MIB)))
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
        result[:] = noise(result.size)
        buffer = context.driver.allocate(result.size)
        if release == "6.8.0":  # it is pinned, and the stand-in acts as an older system
            with pytest.raises(RuntimeError, match="INVALID_VALUE"):
                context.driver.upload(buffer, result)
            assert "a fork may have moved" in standin.misuses()
        else:
            context.driver.upload(buffer, result)
            context.driver.download(buffer, found := np.empty_like(result))
            assert (found == result).all()


def test_threads_share_the_channels_and_keep_their_own_current_context(card):
    from cuda.bindings import driver as cu

    together = threading.Barrier(3)

    def work(seed):
        data = noise(5 * MIB, seed)
        together.wait()
        return (np.asarray(only_on(card, data)) == data).all(), int(cu.cuCtxGetCurrent()[1])

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [(True, 0)] * 3


@pytest.mark.parametrize(
    ("other", "linked", "route"),
    [("cuda:0", True, "across"), ("cuda:1", True, "linked"), ("cuda:1", False, "staged")],
)
def test_an_array_goes_between_cards_by_their_link(card, monkeypatch, other, linked, route):
    monkeypatch.setattr("fissile.backends.cuda.copies.PEER_CHUNK", 300_000)
    standin.configure(linked=linked)
    fs.Context(other).close()  # the card keeps its pool
    data = noise(MIB)
    array = only_on(card, data)
    with counting("bytes", "streams", "events") as left, fs.Context(other) as there:
        with counting("bytes_up", "bytes_down", "bytes_staged", f"bytes_{route}") as moved:
            there.stage(array._contents)
        assert moved == {"bytes_up": 0, "bytes_down": 0, "bytes_staged": 0, f"bytes_{route}": MIB}
        assert (there.memory.fetch(array._contents) == data).all()
    assert not any(left.values())


def test_the_pool_keeps_freed_memory_up_to_a_bound(card, monkeypatch):
    pool = card.device.pool
    with counting("bytes_released") as given:
        for _ in range(3):
            only_on(card, noise(MIB)).tolist()
    assert given == {"bytes_released": 0}
    monkeypatch.setattr(pool, "_capacity", 8 * MIB)
    with counting("bytes_released") as given:
        only_on(card, noise(3 * MIB))
    assert given["bytes_released"] >= 2 * MIB


def test_out_of_memory_evicts_and_retries_and_then_gives_the_sizes(card):
    card.device.pool.trim()
    standin.configure(room=3 * MIB)
    data = [noise(MIB, seed) for seed in range(5)]
    arrays = [only_on(card, each) for each in data]
    assert [card.holds(array._contents) for array in arrays] == [0, 0, MIB, MIB, MIB]
    with pytest.raises(MemoryError, match=r"cannot allocate 4,194,304 bytes.* on cuda:0|4\.\d+ MB"):
        fs.array(noise(4 * MIB), on=card)
    assert all((np.asarray(array) == each).all() for array, each in zip(arrays, data))
    assert (np.asarray(only_on(card, data[0])) == data[0]).all()


def test_a_passing_failure_to_allocate_is_retried(card):
    standin.configure(failures=1)
    assert only_on(card, np.arange(3)).tolist() == [0, 1, 2]


def test_closing_a_context_gives_everything_back(stand_in):
    fs.Context("cuda:0").close()
    gc.collect()
    with counting("bytes", "streams", "events") as left, fs.Context("cuda:0") as context:
        array = only_on(context, noise(3 * MIB))
        fs.jit(lambda x: x + 1, on=context, resident=True)(array)
    assert left == {"bytes": 0, "streams": 0, "events": 0}
    assert (np.asarray(array) == noise(3 * MIB)).all()
