"""Device copies, on a device with memory of its own."""

import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fissile as fs
from support.devices.spare_device import Spare, Tensor

SIZE = 800
X = np.arange(SIZE / 8)


@pytest.fixture
def moved():
    """The arrays like `X` that have been uploaded and downloaded since it was last called."""
    last = [fs.stats()]

    def since():
        before, last[0] = last[0], fs.stats()
        names = "bytes_uploaded", "bytes_downloaded"
        return tuple((last[0][name] - before[name]) / SIZE for name in names)

    return since


@pytest.fixture
def context():
    with fs.Context(Spare(), memory_limit=3 * SIZE) as context:
        yield context
    assert context.driver.peak <= 3 * SIZE


def total(x, context):
    return fs.run(fs.sum(x), on=context)


def test_an_array_is_uploaded_once_and_numpy_data_at_each_call(context, moved):
    a, x = fs.array(X), X.copy()
    closure, argument = fs.jit(lambda: fs.sum(a), on=context), fs.jit(fs.sum, on=context)
    assert moved() == (0, 0)
    assert [total(a, context), closure(), argument(a), argument(a)] == [X.sum()] * 4
    assert moved() == (1, 0)
    for _ in range(2):
        x += 1
        assert fs.jit(lambda p, q: fs.sum(p + q), on=context)(x, x) == 2 * x.sum()
        assert moved() == (1, 0)
    assert context.driver.used == SIZE


def test_resident_results_stay_until_they_are_read(context, moved):
    step, a = fs.jit(lambda x: x + 1, on=context, resident=True), fs.array(X, on=context)
    assert moved() == (1, 0)
    for _ in range(100):
        a = step(a)
    assert (a.shape, a.dtype, a.size, len(a), fs.use(a).shape) == (
        (100,),
        X.dtype,
        100,
        100,
        (100,),
    )
    assert moved() == (0, 0)
    for each in (a, a, pickle.loads(pickle.dumps(a))):
        assert_array_equal(np.asarray(each), X + 100)
    assert moved() == (0, 1)


def test_plain_results_are_writable_and_leave_nothing_behind(context):
    x = np.arange(12, dtype=">i2").reshape(3, 4).T[::-1]
    same, empty, scalar = fs.jit(lambda x: (x, x[:0], x[0, 0]), on=context)(x)
    assert_array_equal(same, x)
    assert same.flags.writeable and empty.shape == (0, 3) and scalar == np.int16(3)
    assert context.driver.buffers == {}


def test_a_copy_dies_with_its_array(context):
    a, b = fs.array(X, on=context), fs.run(fs.use(X) + 1, on=context, resident=True)
    assert context.driver.used == 2 * SIZE
    del a, b
    gc.collect()
    assert context.driver.buffers == {}


@pytest.mark.parametrize("limited_by", ["limit", "device"])
def test_the_least_recently_used_copy_is_evicted(limited_by, moved):
    room = {"memory_limit": 3 * SIZE} if limited_by == "limit" else {}
    context = fs.Context(Spare(memory=1 << 30 if room else 3 * SIZE), **room)
    a, b, c, d = (fs.array(X + k) for k in range(4))
    for each in (a, b, c, a, d, a, c, d):
        assert total(each, context) == np.sum(each)
    assert moved() == (4, 0)
    assert total(b, context) == np.sum(b)
    assert (moved(), context.driver.peak) == ((1, 0), 3 * SIZE)


def test_a_result_that_is_only_on_the_device_is_moved_to_the_host(context, moved):
    make = fs.jit(lambda k: fs.generate(100, lambda i: i + k), on=context, resident=True)
    results = [make(float(k)) for k in range(5)]
    assert moved() == (0, 2)
    assert [total(each, context) for each in results] == [(X + k).sum() for k in range(5)]


def test_arguments_are_not_evicted_for_each_other(context, moved):
    arrays = [fs.array(X, on=context) for _ in range(3)]
    fs.jit(lambda new, old: fs.sum(new + old), on=context)(X, arrays[0])
    assert moved() == (4, 0)


def test_a_call_that_cannot_fit_names_the_sizes(context):
    kept = fs.run(fs.use(X) * 2, on=context, resident=True)
    with pytest.raises(MemoryError, match=r"3200 bytes.* spare:0.*memory limit.*2400 bytes"):
        fs.run(fs.searchsorted(np.tile(X, 4), X[:1]), on=context)  # a search needs all of it
    with pytest.raises(MemoryError, match="cannot allocate 800 bytes on spare:0"):
        fs.array(X, on=Spare(memory=100))
    assert total(kept, context) == 2 * X.sum()
    assert context.driver.used == SIZE


def test_calls_that_fit_only_one_at_a_time_take_turns(context):
    meeting, met = threading.Barrier(3), threading.local()

    def meet(step):
        if step == "run" and not vars(met):  # each holds a third, and needs the rest
            met.once = meeting.wait(10)

    context.driver.hook = meet
    both = fs.jit(lambda x: (x + 1, x + 2), on=context)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(both, [X + k for k in range(30)]))
    assert_array_equal(results, [(X + k + 1, X + k + 2) for k in range(30)])


def test_threads_share_arrays_while_they_are_evicted(context):
    add = fs.jit(lambda a, b: a + b, on=context, resident=True)
    arrays = [add(X, k) for k in range(5)]
    pairs = np.random.default_rng(0).integers(0, 5, (200, 2))
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda pair: add(*[arrays[k] for k in pair]), pairs))
    assert_array_equal([np.asarray(each) for each in sums], [2 * X + i + j for i, j in pairs])


def test_an_array_goes_between_devices_without_the_host(context, moved):
    a = fs.run(fs.use(X) + 1, on=context, resident=True)
    with fs.Context(Spare(1)) as other:
        assert total(a, other) == total(a, other) == (X + 1).sum()
        assert moved() == (1, 0)
        assert (other.holds(a._contents), other.holds(X)) == (SIZE, 0)
    assert total(a, "cpu") == (X + 1).sum()
    assert moved() == (0, 1)


def test_a_copy_for_another_device_leaves_the_original_where_it_is(context, moved):
    original = fs.run(fs.use(X), on=context, resident=True)
    beside = fs.array(original, on=Spare(1))
    assert moved() == (1, 0)
    copies = original, beside, fs.array(original, on="cpu")
    assert [each.__dlpack_device__() for each in copies] == [(2, 0), (2, 1), (1, 0)]
    assert_array_equal([np.asarray(each) for each in copies], [X] * 3)


def test_closing_moves_live_arrays_to_the_host(context, moved):
    only_there, both = fs.run(fs.use(X) + 1, on=context, resident=True), fs.array(X, on=context)
    context.close()
    assert moved() == (2, 1)
    assert context.driver.closed and context.driver.buffers == {}
    assert_array_equal([np.asarray(only_there), np.asarray(both)], [X + 1, X])


def test_assignment_reaches_the_callers_array(context):
    def double(x):
        x[::2] *= 2

    x, expected = X.copy(), X.copy()
    fs.jit(double, on=context)(x[::-1]), double(expected[::-1])
    assert_array_equal(x, expected)
    for unwritable in (fs.array(X, on=context), Tensor(x)):
        with pytest.raises(ValueError, match="assigns into an argument"):
            fs.jit(double, on=context)(unwritable)


def test_a_failed_call_frees_what_it_held(context):
    with pytest.raises(IndexError):
        fs.jit(lambda x, i: x[i], on=context)(X, 100)
    assert context.driver.buffers == {}


def test_another_librarys_array_stays_on_its_device(context, moved):
    tensor = Tensor(X.copy())
    kept = fs.array(tensor, on=context)
    closure = fs.jit(lambda: fs.sum(tensor), on=context)
    for _ in range(2):
        tensor.items += 1
        expected = tensor.items.sum()
        assert fs.jit(fs.sum, on=context)(tensor) == closure() == total(tensor, context) == expected
    assert total(kept, context) == X.sum()
    assert total(fs.from_dlpack(tensor), context) == expected
    assert moved() == (0, 0)
    assert total(Tensor(X, number=1), context) == total(Tensor(X), "cpu") == X.sum()
    assert moved() == (1, 0)


def test_a_type_that_the_device_lacks_is_named(context):
    assert not context.device.supports(complex)
    with pytest.raises(fs.Unsupported, match="spare:0 has no complex128"):
        fs.run(fs.use(X) * 1j, on=context)
