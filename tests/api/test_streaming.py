import gc
import itertools
import threading
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fissile as fs
from fissile.backends.host.abi import FREE_THREADED
from support.devices.spare_device import Spare, Tensor
from support.keyboard import ctrl_c_after
from support.waiting import until

PATIENCE = 60
SPARE = Spare()


@pytest.fixture(params=["cpu", SPARE], ids=["cpu", "spare"])
def on(request):
    return request.param


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before


def frames(read, count=None):
    """Reuses its buffer, and notes each frame in `read`."""
    buffer = np.empty(4, np.float32)
    try:
        for number in itertools.islice(itertools.count(), count):
            buffer[:] = number
            read.append(number)
            yield buffer
    finally:
        read.append("closed")


def double(x):
    return x * 2


def is_freed(reference):
    if FREE_THREADED:  # or else it waits until the thread that has made it runs again
        gc.collect()
    return reference() is None


def test_results_are_in_order_and_the_source_may_reuse_its_buffer(on):
    before = fs.stats().traces
    results = list(fs.stream(double, frames([], 50), on=on, depth=5))
    assert_array_equal(results, np.arange(50)[:, None] * np.full(4, 2, np.float32), strict=False)
    assert fs.stats().traces == before + 1
    assert list(fs.stream(double, [], on=on)) == []


def test_items_may_be_nests_of_anything_that_a_call_takes(on):
    x = np.arange(3.0)
    kinds = [x, x.astype(">f8"), np.arange(7.0), fs.array(x), fs.use(x) + 0, Tensor(x), x[1]]
    items = [{"data": data, "gain": 2, "mode": "same"} for data in kinds]
    results = fs.stream(lambda item: (item["mode"], item["data"] * item["gain"]), items, on=on)
    for (mode, result), expected in zip(results, [x, x, np.arange(7), x, x, x, 1], strict=True):
        assert mode == "same"
        assert_array_equal(result, expected * 2)


@pytest.mark.parametrize("depth", [1, 3])
def test_it_is_lazy_and_bounded_and_stops_with_its_consumer(on, depth):
    read = []
    source = frames(read)
    results = fs.stream(double, source, on=on, depth=depth)
    assert read == []
    for taken in range(1, 5):
        result = weakref.ref(next(results))
        until(lambda: len(read) >= taken + depth and is_freed(result))
        assert len(read) == taken + depth
    del results
    assert read[4 + depth :] == ["closed"]


def test_reading_upload_compute_and_download_all_overlap():
    meeting, seen = threading.Barrier(4), dict.fromkeys(("upload", "run", "download"), 0)

    def hook(step):
        """Item 0's download, 1's run and 2's upload wait for the reading of item 3."""
        seen[step] += 1
        if seen[step] == {"download": 1, "run": 2, "upload": 3}[step]:
            meeting.wait(PATIENCE)

    def source():
        for number in range(5):
            if number == 3:
                meeting.wait(PATIENCE)
            yield np.full(2, number)

    with fs.Context(SPARE) as context:
        context.driver.hook = hook
        assert [r[0] for r in fs.stream(double, source(), context, depth=3)] == [0, 2, 4, 6, 8]
        assert context.driver.buffers == {}


def test_a_result_does_not_wait_for_the_next_item(on):
    answered = threading.Semaphore(0)

    def source():
        for number in range(3):
            yield number
            assert answered.acquire(timeout=PATIENCE)

    assert [answered.release() or r for r in fs.stream(double, source(), on=on)] == [0, 2, 4]


def test_state_is_carried_on_the_device_and_python_numbers_stay_weak(on):
    def mean(state, frame):
        total, count = state
        total = total + frame
        return (total, count + 1), total / (count + 1)

    start, before = np.zeros(4, np.float32), fs.stats()
    results = list(fs.stream(mean, frames([], 10), on=on, state=(start, 0)))
    assert_array_equal([result[0] for result in results], np.arange(10) / 2)
    assert {result.dtype for result in results} == {start.dtype} and not start.any()
    after = fs.stats()
    assert after.traces == before.traces + 1
    if on is SPARE:
        assert after.bytes_uploaded - before.bytes_uploaded == 11 * start.nbytes
        assert after.bytes_downloaded - before.bytes_downloaded == 10 * start.nbytes


def test_none_is_a_state():
    def change(last, x):
        return x, None if last is None else x - last

    assert list(fs.stream(change, [1, 4, 9], on="reference", state=None)) == [None, 3, 5]


def test_a_jitted_function_keeps_its_device_and_options():
    class Filter:
        @fs.jit(on=SPARE, resident=True)
        def apply(self, x):
            return x * 2

    before = fs.stats()
    (result,) = fs.stream(Filter().apply, [np.ones(2)])
    after = fs.stats()
    assert after.bytes_uploaded - before.bytes_uploaded == 16
    assert after.bytes_downloaded == before.bytes_downloaded and isinstance(result, fs.Array)


def test_a_stream_fits_in_the_memory_of_one_item():
    with fs.Context(SPARE, memory_limit=32) as context:
        results = list(fs.stream(double, frames([], 30), on=context, depth=4))
    assert [result[0] for result in results] == list(range(0, 60, 2))


def broken():
    yield from (0, 1)
    raise OSError("the camera is unplugged")


@pytest.mark.parametrize(
    ("items", "error"),
    [
        (lambda: [0, 1, 7, 2], IndexError),
        (lambda: [0, 1, np.array(["text"]), 2], fs.Unsupported),
        (broken, OSError),
    ],
)
def test_an_error_arrives_in_its_turn_and_ends_the_stream(on, items, error):
    x = np.arange(3.0)
    results = fs.stream(lambda i: fs.use(x)[i], items(), on=on, depth=4)
    assert [next(results), next(results)] == [0, 1]
    with pytest.raises(error, match="in item 2 of the stream"):
        next(results)
    assert list(results) == []


def test_closing_and_ctrl_c_stop_an_endless_item(on):
    spin = fs.jit(lambda n: fs.while_loop(lambda s: s < 10, lambda s: s + n, 0.0), on=on)
    closed, interrupted = (fs.stream(spin, [1.0, 0.0, 1.0]) for _ in range(2))
    assert next(closed) == next(interrupted) == 10
    closed.close()
    with pytest.raises(KeyboardInterrupt), ctrl_c_after(0.02):
        next(interrupted)
    for thread in threading.enumerate():
        if thread.name.startswith("fissile"):
            thread.join(PATIENCE)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"depth": 0}, ValueError, "`depth` must be at least 1"),
        ({"depth": "deep"}, TypeError, "`depth` must be a whole number"),
        ({"f": np.ones(2)}, TypeError, "takes a function first"),
        ({"items": 3}, TypeError, "not iterable"),
        ({"on": "abacus"}, ValueError, "unknown device"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, error, message):
    with pytest.raises(error, match=message):
        fs.stream(**{"f": double, "items": [], **arguments})


def test_a_function_with_state_must_return_a_pair():
    with pytest.raises(TypeError, match=r"must return \(state, result\)"):
        next(fs.stream(lambda state, x: state + x, [1], on="reference", state=0))


@pytest.mark.parametrize("changed", ["gain", "weights"])
def test_each_result_sees_what_the_consumer_has_changed(on, changed):
    settings, found = {"gain": 1.0, "weights": np.ones(2)}, []
    step = lambda total, x: (total + x * settings["gain"] * settings["weights"],) * 2
    for total in fs.stream(step, np.ones((5, 2)), on=on, state=np.zeros(2)):
        found.append(total[0])
        if len(found) > 1:
            settings[changed] += 1
    assert found == [1, 2, 4, 7, 11]


def test_a_source_that_changes_what_the_function_reads_is_not_read_ahead(on):
    gain = 0.0

    def source():
        nonlocal gain
        for _ in range(5):
            gain += 1
            yield np.ones(2)

    assert [y[0] for y in fs.stream(lambda x: x * gain, source(), on=on)] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("first", [[], [None]])
def test_a_source_may_reuse_an_object(on, first):
    def source():
        yield from first
        batch = types.SimpleNamespace(x=np.zeros(2), count=0)
        for _ in range(5):
            batch.x += 1
            batch.count += 10
            yield batch

    total = lambda batch: 0.0 if batch is None else batch.x.sum() + batch.count
    assert list(fs.stream(total, source(), on=on)) == list(map(total, source()))


def test_an_item_keeps_its_class_and_its_aliases(on):
    class Batch(dict):
        def total(self):
            return self["x"].sum()

    batches = [Batch(x=np.full(2, k)) for k in range(3)]
    assert list(fs.stream(lambda batch: batch.total(), batches, on=on)) == [0, 2, 4]
    pairs = [(batch["x"], batch["x"]) for batch in batches]
    assert all(fs.stream(lambda pair: pair[0] is pair[1], pairs, on=on))
