"""`fs.random`: Philox's published vectors, one stream everywhere, and the distributions."""

import numpy as np
import pytest
from scipy import stats

import fissile as fs
from fissile.library.random.philox import philox
from support.likeness import refuses

#: Counter, key and block, from the file `kat_vectors` of Random123.
PUBLISHED = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]


def blocks(seed, n):
    counters = np.arange(n, dtype=np.uint64)
    return philox(np.full(n, seed, np.uint64), counters, np.zeros(n, np.uint64))


@pytest.mark.any_width
def test_the_published_vectors(on):
    words = np.array([[int(word, 16) for word in line.split()] for line in PUBLISHED], "<u4")
    low, high, key, *block = words.view("<u8").T
    np.testing.assert_array_equal(fs.run(fs.map(philox, key, low, high), on=on), block)


def test_the_stream_of_the_key_0_starts_with_the_first_vector():
    drawn = fs.random.integers(fs.random.key(0), 2**64, dtype=np.uint64)
    assert fs.run(drawn, on="reference") == 0xE169C58D_6627E8D5


def test_every_device_draws_the_same_bits(on):
    def draws(seed, rows):
        a, b = fs.random.split(fs.random.key(seed))
        shape = (rows, 37)
        floats = fs.random.normal(a, shape), fs.random.normal(b, shape, np.float32)
        return *floats, fs.random.uniform(b, shape), fs.random.integers(a, -3, rows, shape)

    expected = fs.jit(draws, on="reference")(7, 29)
    for pair in zip(fs.jit(draws, on=on)(7, 29), expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize("on", ["split-cpu-3"], indirect=True)
def test_fission_does_not_change_the_stream(on):
    drawn = fs.random.normal(fs.random.key(8), 1001)
    np.testing.assert_array_equal(fs.run(drawn, on=on), fs.run(drawn, on="reference"))


@pytest.mark.parametrize("on", ["reference", "cpu"], indirect=True)
def test_draws_inside_scalar_functions(on):
    def walks(key, steps):
        def walk(i):
            own, position = fs.random.fold_in(key, i), 0.0
            for step in range(steps):
                position += fs.random.normal(fs.random.fold_in(own, step))
            left, right = fs.random.split(own)
            return position, fs.random.uniform(left, 2), fs.random.integers(right, i + 1)

        return fs.generate(20, walk)

    key = fs.random.key(3)
    ends, pairs, picks = fs.jit(walks, on=on)(key, 5)
    keys = fs.random.fold_in(key, np.arange(20))
    steps = fs.random.normal(fs.random.fold_in(keys[:, None], np.arange(5)))
    left, right = fs.random.split(keys).T
    whole = steps, fs.random.uniform(left, 2), fs.random.integers(right, np.arange(1, 21))
    steps, *others = fs.run(whole, on="reference")
    np.testing.assert_allclose(ends, steps.sum(1))
    np.testing.assert_equal([pairs, picks], others)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_distributions_of_floats(dtype):
    a, b = fs.random.split(fs.random.key(1))
    flat, bell = fs.run((fs.random.uniform(a, 10**5, dtype), fs.random.normal(b, 10**5, dtype)))
    assert flat.dtype == bell.dtype == dtype
    assert 0 <= flat.min() <= flat.max() < 1
    assert stats.kstest(flat.astype(float), "uniform").pvalue > 0.001
    assert stats.kstest(bell.astype(float), "norm").pvalue > 0.001


def test_normal_draws_are_the_transform_of_box_and_muller():
    low, high = blocks(5, 10**5)
    radius = np.sqrt(-2 * np.log(((low >> 1) | 1) * 2.0**-63))
    expected = radius * np.sin(np.pi * high.view(np.int64) * 2.0**-64)
    got = fs.run(fs.random.normal(fs.random.key(5), 10**5))
    np.testing.assert_allclose(got, expected, rtol=2e-15)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-128, 128, "i1"), (3, 4, "u2"), (-(2**63), 2**63, "i8"), (5, 2**64 - 9, "u8"), (-7, 9, "i4")],
)
def test_integers_scale_all_128_bits(low, high, dtype):
    fractions = [int(a) << 64 | int(b) for a, b in zip(*blocks(9, 200), strict=True)]
    expected = np.array([low + (f * (high - low) >> 128) for f in fractions], dtype)
    got = fs.run(fs.random.integers(fs.random.key(9), low, high, 200, dtype), on="reference")
    np.testing.assert_array_equal(got, expected, strict=True)


def test_derived_keys_differ_from_each_other_and_from_draws():
    key = fs.random.key(0)
    drawn = fs.random.integers(key, 2**64, shape=500, dtype=np.uint64)
    derived = fs.random.split(key, 500), fs.random.fold_in(key, np.arange(500)), drawn
    assert len(np.unique(fs.run(derived, on="reference"))) == 1500


def test_a_sum_of_draws_is_one_kernel_for_any_key_and_size():
    total = fs.jit(lambda key, n: fs.sum(fs.random.normal(key, n)), on="cpu")
    first = total(fs.random.key(-1), 1000)
    assert len(fs.explain(total, fs.random.key(0), 10).kernels) == 1
    before = fs.stats().compiles
    assert total(fs.random.key(2**64 - 1), 1000) == first != total(fs.random.key(4), 1001)
    assert fs.stats().compiles == before


def test_mistakes():
    key, draw = fs.random.key(0), fs.random
    refuses(TypeError, "fs.random.key", lambda n: draw.normal(n, 3), 1)
    refuses(TypeError, "seed must hold integers", lambda x: draw.key(x), 0.5)
    refuses(OverflowError, "64 bits", lambda k: draw.key(2**64), key)
    refuses(TypeError, "floats, not int32", lambda k: draw.uniform(k, 3, np.int32), key)
    refuses(TypeError, "must hold integers", lambda k: draw.integers(k, 2.5), key)
    refuses(ValueError, "negative", lambda k, n: draw.normal(k, n), key, -1)
    refuses(ValueError, "below `high`", lambda k, n: draw.integers(k, 4, n, 3), key, 4)
    refuses(ValueError, "for int8", lambda k, n: draw.integers(k, n, dtype=np.int8), key, 129)
