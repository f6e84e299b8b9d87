"""Whole programs on a card: what moves, what is compiled, and what happens when things go wrong."""

import signal
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

import fissile as fs
from support import standin
from support.standin import counting
from support.waiting import until

pytestmark = pytest.mark.usefixtures("stand_in")
PLATE = np.random.default_rng(0).random((24, 40), np.float32)


def heat(plate, steps):
    for _ in range(steps):
        plate = fs.stencil(lambda n: (n[-1, 0] + n[1, 0] + n[0, -1] + n[0, 1]) / 4, plate)
    return plate


def endless(x):
    def spin(v):
        while v != 0:
            v = v * 3 | 1
        return v

    return fs.map(spin, x)


def test_a_resident_array_is_uploaded_once():
    x, total = fs.array(np.arange(50_000)), fs.jit(lambda x, k: fs.sum(x * k), on="cuda:0")
    total(np.arange(3), 0)  # the first call also clears its status
    before = fs.stats()["bytes_uploaded"]
    with counting("bytes_up") as moved:
        assert [total(x, k) for k in range(5)] == [k * 49_999 * 25_000 for k in range(5)]
    assert moved["bytes_up"] == fs.stats()["bytes_uploaded"] - before == x.nbytes


def test_a_loop_of_a_hundred_steps_moves_nothing_between_them():
    compiled, plate = fs.jit(heat, on="cuda:0", resident=True), fs.array(PLATE, on="cuda:0")

    def traffic(steps):
        names = "bytes_up", "bytes_down", "cuMemcpyDtoHAsync", "allocations"
        with counting(*names) as moved, counting("kernels") as launched:
            result = compiled(plate, steps)
        assert (np.asarray(result) == fs.jit(heat, on="cpu")(PLATE, steps)).all()
        return moved, launched

    traffic(4)
    (few, _), (many, launched) = traffic(4), traffic(100)
    assert many == few and many["bytes_up"] == 0
    assert launched["kernels"] == 13  # each runs eight small steps


def test_totals_and_the_absence_of_failures_reach_the_host_without_a_copy():
    x, index = (fs.array(np.arange(5000), on="cuda:0") for _ in range(2))
    total = fs.jit(lambda x, i, k: fs.sum(x[i + k]), on="cuda:0")
    total(x, index, 0)
    with counting("cuMemcpyDtoHAsync") as calls:
        assert [total(x, index, k) for k in (0, -5000)] == [4999 * 2500] * 2
    assert calls == {"cuMemcpyDtoHAsync": 0}
    with pytest.raises(IndexError, match="5000"):
        total(x, index, 1)
    assert total(x, index, -1) == 4999 * 2500


def test_totals_and_failures_arrive_where_nothing_can_be_pinned():
    with fs.Context("cuda:0") as context:
        from fissile.backends.cuda.pinned import PINNED

        with context.device.context:
            PINNED.trim()
        standin.configure(pinned_failures=100)
        total, x = fs.jit(lambda x, i: fs.sum(x[i]), on=context), np.arange(10)
        assert total(x, x) == 45
        with pytest.raises(IndexError, match="10"):
            total(x, x + 1)
        with counting("cuMemcpyDtoHAsync") as calls:
            assert total(x, x // 2) == 20
        assert calls["cuMemcpyDtoHAsync"] == 1


def test_a_repeated_call_takes_no_memory_from_the_driver(monkeypatch):
    monkeypatch.setattr("fissile.backends.gpu.queue.MOST_CACHED", 4)
    with counting("bytes") as left, fs.Context("cuda:0") as context:
        compiled = fs.jit(heat, on=context, resident=True)
        plate = fs.array(PLATE, on=context)
        kept = compiled(plate, 3)
        compiled(plate, 4)
        with counting("cuMemAllocFromPoolAsync", "cuMemFreeAsync") as calls:
            for steps in range(4, 8):
                compiled(plate, steps)
        assert calls == {"cuMemAllocFromPoolAsync": 0, "cuMemFreeAsync": 0}
        assert (np.asarray(kept) == fs.jit(heat, on="cpu")(PLATE, 3)).all()
        for size in range(100, 110):
            fs.array(np.zeros(size, np.uint8), on=context)
        assert context.driver.queue.state.cached_bytes == 106 + 107 + 108 + 109
    assert left == {"bytes": 0}


@pytest.mark.parametrize(("card", "is_quick"), [("cuda:0", True), ("cuda:1", False)])
def test_fast_extremes_are_one_instruction_on_newer_cards_and_keep_nan(card, is_quick):
    x, y = np.float32([1, np.nan, 3, -np.inf]), np.float32([2, 0, np.nan, 5])
    both = lambda x, y: (fs.minimum(x, y), fs.maximum(x, y))
    fast, strict = (fs.jit(both, on=card, fast_math=mode) for mode in (True, False))
    np.testing.assert_array_equal(fast(x, y), (np.minimum(x, y), np.maximum(x, y)))
    assert ("min.NaN" in fs.explain(fast, x, y).code("cuda")) == is_quick
    assert "min.NaN" not in fs.explain(strict, x, y).code("cuda")


def test_a_cubin_is_made_for_each_architecture_and_then_comes_from_the_cache():
    def counts(device):
        before = fs.stats()
        with fs.Context(device) as context:
            assert fs.jit(lambda x: x * 1729, on=context)(np.arange(3))[2] == 3458
        return [fs.stats()[name] - before[name] for name in ("compiles", "cache_hits")]

    assert [counts(f"cuda:{n}") for n in (0, 1, 0, 1)] == [[1, 0], [1, 0], [0, 1], [0, 1]]


def test_a_bad_index_leaves_the_context_usable():
    pick, x = fs.jit(lambda x, i: x[i], on="cuda:0"), np.arange(10)
    with pytest.raises(IndexError, match=r"(?s)1000000000000.*10.*test_calls.py"):
        pick(x, np.array([1, 10**12]))
    assert pick(x, np.array([1, -1])).tolist() == [1, 9]


def test_a_result_too_large_for_the_card_is_a_memory_error_with_its_size():
    ramp = fs.jit(lambda n: fs.arange(n), on="cuda:0")
    with pytest.raises(MemoryError, match=r"cannot allocate 8\.00 TB"):
        ramp(10**12)
    assert ramp(3).tolist() == [0, 1, 2]


def test_a_running_kernel_can_be_cancelled():
    compiled = fs.jit(endless, on="cuda:0")
    assert compiled(np.zeros(2, int)).tolist() == [0, 0]
    before, future = standin.count("kernels"), compiled.submit(np.ones(2, int))
    until(lambda: standin.count("kernels") > before or future.done())
    assert future.cancel()
    with pytest.raises(CancelledError):
        future.result(30)
    assert compiled(np.zeros(2, int)).tolist() == [0, 0]


def test_copies_and_ready_results_do_not_wait_behind_a_running_call():
    compiled, data = fs.jit(endless, on="cuda:0"), np.arange(1 << 19)
    compiled(np.zeros(2, int))
    ready = fs.jit(lambda x: x + 1, on="cuda:0", resident=True)(np.arange(3))
    before, future = standin.count("kernels"), compiled.submit(np.ones(2, int))
    until(lambda: standin.count("kernels") > before or future.done())
    (there := fs.array(data, on="cuda:0"))._contents.host = None
    assert (np.asarray(there) == data).all() and ready.tolist() == [1, 2, 3]
    assert future.cancel()


def test_ctrl_c_stops_a_running_kernel():
    compiled = fs.jit(endless, on="cuda:0")
    compiled(np.zeros(2, int))
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            compiled(np.ones(2, int))
    finally:
        signal.signal(signal.SIGALRM, before)
    assert compiled(np.zeros(2, int)).tolist() == [0, 0]


def test_threads_share_a_context():
    total = fs.jit(lambda x, k: fs.sum(x * k), on="cuda:0")
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda k: total(np.arange(20_000), k), range(12)))
    assert found == [k * 19_999 * 10_000 for k in range(12)]


def test_a_stream_copies_from_and_to_pinned_memory_on_streams_of_their_own():
    frames = [np.full(1 << 15, k, np.float32) for k in range(6)]
    with counting("bytes_pageable", "bytes_up", "cuEventRecord") as seen:
        results = list(fs.stream(lambda x: x * 2, frames, on="cuda:0"))
    assert all((result == 2 * frame).all() for result, frame in zip(results, frames, strict=True))
    assert seen["bytes_pageable"] == 0 and seen["bytes_up"] == 6 << 17


def test_the_profiler_times_kernels_with_events():
    compiled = fs.jit(heat, on="cuda:0")
    compiled(PLATE, 3)
    with counting("cuEventElapsedTime") as calls, fs.profile() as profile:
        compiled(PLATE, 3)
    assert calls["cuEventElapsedTime"] >= 3
    assert "cuda:0" in str(profile) and "upload" in str(profile) and "#1" in str(profile)


def test_a_closed_context_leaves_nothing_in_the_driver():
    names = "bytes", "streams", "events", "modules"
    fs.Context("cuda:0").close()
    with counting(*names) as left, fs.Context("cuda:0") as context:
        compiled = fs.jit(heat, on=context)
        compiled(PLATE, 50)
    assert left == dict.fromkeys(names, 0)
