"""Sorts on a GPU are stable, for every type and on each side of every threshold."""

import numpy as np
import pytest

import fissile as fs


def keys(dtype, *shape):
    """Half are random bits, and half are a few values that tie or are awkward."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        few = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, -1], dtype)
    else:
        few = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
    bits = rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]
    return np.where(rng.random(shape) < 0.5, bits, rng.choice(few, shape))


def assert_sorts(function, x):
    order = np.argsort(x, kind="stable")
    found = function(x)
    wanted = order if function.__name__ == "argsort" else np.take_along_axis(x, order, -1)
    assert found.tobytes() == wanted.tobytes(), x.shape


@pytest.mark.parametrize("function", [fs.sort, fs.argsort])
def test_one_program_sorts_rows_of_any_length(gpu, function):
    compiled = fs.jit(function, on=gpu)
    for shape in [(300, 5), (1, 1), (3, 0), (70, 9), (33, 10), (3, 577), (2, 2304), (3, 2305)]:
        assert_sorts(compiled, keys("f4", *shape))
    assert_sorts(compiled, keys("f4", 18, 8200))  # several tiles for each block


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (fs.argsort, "?"),
        (fs.sort, "i1"),
        (fs.argsort, "u2"),
        (fs.sort, "f2"),
        (fs.sort, "u8"),
        (fs.argsort, "f8"),
    ],
)
def test_keys_of_each_size_and_kind_are_sorted(gpu, function, dtype):
    compiled = fs.jit(function, on=gpu)
    for length in (700, 9001):
        assert_sorts(compiled, keys(dtype, length))


def test_a_thread_sorts_a_row_of_its_own(gpu):
    def middle(x):
        return fs.generate(len(x), lambda i: (fs.sort(x[i, : i + 1])[i // 2], fs.argsort(x[i])[i]))

    x = np.random.default_rng(0).integers(0, 9, (37, 37)).astype(np.float32)
    medians, places = fs.jit(middle, on=gpu)(x)
    assert medians.tolist() == [np.sort(x[i, : i + 1])[i // 2] for i in range(37)]
    assert places.tolist() == np.argsort(x, kind="stable").diagonal().tolist()
