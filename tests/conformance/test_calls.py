"""`fs.run` and `fs.jit`: what they take and return, and when they trace and compile."""

import array
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fissile as fs
from support.agreement import agrees, assert_same, sample
from support.splitting import is_split


def counted(name):
    stats = fs.stats()
    return stats[name] if isinstance(stats, dict) else getattr(stats, name)


def test_new_sizes_and_scalars_are_neither_traced_nor_compiled(on):
    tail = fs.jit(lambda x, n: x[n:], on=on)
    assert_same(tail(np.arange(10.0), 3), np.arange(3.0, 10))
    for length in (0, 1) if is_split(on) else ():  # too short to cut, which takes other code
        tail(np.arange(float(length)), 0)
    before = counted("traces"), counted("compiles")
    for n in range(100):
        x = np.arange(float(n * 7 % 101))
        assert_same(tail(x, n - 20), x[n - 20 :])
    assert (counted("traces"), counted("compiles")) == before


def test_each_type_rank_and_static_argument_is_traced_once(on):
    scaled = fs.jit(lambda x, k: x * [2, 3][k], on=on, static="k")
    calls = [(sample(3), 0), (sample(3), 1), (sample(3, np.int8), 0), (sample((1, 3)), 0)]
    before = counted("traces")
    for x, k in calls * 2:
        assert_same(scaled(x, k), x * [2, 3][k])
    assert counted("traces") - before == len(calls)


def test_a_jitted_function_is_inlined_in_another(on):
    square = fs.jit(lambda x: x * x, on=on)
    function = lambda fs, x: square(x) + fs.map(square, x)
    agrees(on, function, [(sample(9),)], expected=lambda x: 2 * x * x)


def test_results_are_writable_and_share_memory_as_in_numpy(on):
    def function(x):
        y = x + 1
        return x, x[::-1], x.copy(), y, y, y + 0

    def sharing(results):
        return [np.shares_memory(a, b) for a, b in itertools.combinations([x, *results], 2)]

    x, compiled = sample(9), fs.jit(function, on=on)
    results = [*compiled(x), *compiled(x)]
    assert all(result.flags.writeable for result in results)
    assert sharing(results) == sharing([*function(x), *function(x)])
    assert_same(x, sample(9))


def test_a_result_outlives_later_calls(on):
    shifted = fs.jit(lambda x, k: x + k, on=on)
    x = sample(200_000)
    views = [shifted(x, k)[5:] for k in range(6)]
    assert_same(views, [x[5:] + k for k in range(6)])


def test_numpy_data_is_read_afresh_and_an_array_is_a_copy(on):
    x = np.zeros(4)
    borrowed, copied = fs.use(x) + 1, fs.array(x, np.float32)
    closure = fs.jit(lambda y: y + x, on=on)
    for value in (0.0, 5.0):
        x[:] = value
        assert_same(fs.run(borrowed, on=on), x + 1)
        assert_same(closure(copied), x)


def test_buffers_and_array_likes_are_accepted(on):
    class Wrapper:
        def __array__(self, dtype=None, copy=None):
            return np.array([1.0, 2.0])

    doubled = fs.jit(lambda x: np.asarray(x) * 2, on=on)
    for data in (array.array("d", [1, 2]), memoryview(np.array([1.0, 2.0])), Wrapper()):
        assert_same(doubled(data), np.array([2.0, 4.0]))


def test_resident_results_feed_later_calls(on):
    step = fs.jit(lambda x: x + 1, on=on, resident=True)
    result = step(step(np.arange(3)))
    assert isinstance(result, fs.Array)
    assert_same(np.asarray(result), np.arange(2, 5))


def test_each_thread_gets_its_own_result(on):
    function = fs.jit(lambda x, k: (x * k, fs.sum(x + k)), on=on)
    inputs = [sample(n) for n in (5, 100_000, 1000, 300_000) * 6]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(function, inputs, itertools.count()))
    assert_same(results, [(x * k, np.sum(x + k)) for k, x in enumerate(inputs)])


def test_a_value_used_twice_is_computed_once(on):
    def doubled(s):
        for _ in range(30):
            s = s + s
        return s

    function = lambda fs, x: (doubled(x), fs.map(doubled, x))
    agrees(on, function, [(sample(9),)], expected=lambda x: (x * 2**30,) * 2)


@pytest.mark.slow
def test_a_chain_of_ten_thousand_operations(on):
    def function(xp, x):
        for k in range(5000):
            x = (x ^ k % 7) * 3
        return x

    agrees(on, function, [(sample(9, np.int32),)])


def test_an_argument_that_is_only_overwritten(on):
    def function(x, first, second):
        first[...] = double = x * 2
        second[...] = double
        return double + 1, double

    compiled, x = fs.jit(function, on=on), sample((37, 5))
    for first in (np.zeros((38, 5))[1:], np.zeros((5, 37)).T):
        second = np.zeros_like(x)
        results = compiled(x, first, second)
        assert_same((*results, first, second), (x * 2 + 1, x * 2, x * 2, x * 2))
        assert not np.shares_memory(results[1], first)
