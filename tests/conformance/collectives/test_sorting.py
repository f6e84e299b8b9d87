"""`sort` and `argsort`, bit for bit against NumPy's stable sort."""

import os

import numpy as np
import pytest

import fissile as fs
from support.agreement import DTYPES, LENGTHS, assert_same, extremes

#: Enough for all threads, and for a counting sort of 16-bit keys.
LONG = 300_007


def both(x):
    return fs.sort(x), fs.argsort(x)


def assert_sorts(compiled, x, name=""):
    values, positions = compiled(x)
    order, name = np.argsort(x, kind="stable"), f"{name} {x.shape}"
    assert_same(positions, order, path=name)
    expected, bits = np.take_along_axis(x, order, -1), f"u{x.itemsize}"
    assert values.dtype == x.dtype
    assert_same(values.view(bits), expected.view(bits), path=name)


def any_bits(shape, dtype):
    """Among floats, there are NaNs of both signs and with many payloads."""
    rng, dtype = np.random.default_rng(int(np.prod(shape))), np.dtype(dtype)
    items = np.frombuffer(rng.bytes(int(np.prod(shape)) * dtype.itemsize), np.uint8)
    return (items & 1 if dtype.kind == "b" else items).view(dtype).reshape(shape)


def edges(shape, dtype):
    with np.errstate(over="ignore"):
        values = extremes(dtype)
    if values.dtype.kind == "f":
        values = np.append(values, -values[-1:])
    return np.random.default_rng(int(np.prod(shape))).choice(values, shape)


def patterns(length):
    """Orders that are hard for some quicksorts."""
    rising, rng = np.arange(length), np.random.default_rng(length)
    return {
        "sorted": rising,
        "sorted but for the first": np.roll(rising, 1),
        "sorted but for the last": np.roll(rising, -1),
        "two sorted halves": rising % (length // 2),
        "reversed": rising[::-1],
        "all equal": np.full(length, 7),
        "two values": rng.integers(0, 2, length),
        "few values": rng.integers(-8, 8, length) * 1000,
        "one outlier": np.where(rising == length // 3, -5, 7),
        "organ pipe": np.minimum(rising, rising[::-1]),
        "sawtooth": rising % 64,
        "skewed": 1 << rng.integers(0, 31, length),
    }


def skip_narrower_vectors():
    if os.environ.get("FISSILE_CPU"):
        pytest.skip("other tests cover the code that depends on the vectors")


@pytest.fixture
def longest(on):
    """The interpreter has one method for all sizes. CUDA's stand-in runs one thread at a time."""
    return 2000 if on == "reference" else 20_000 if on == "cuda:0" else LONG


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype(np.float16)], ids=str)
def test_rows_of_every_length_and_type(on, dtype, longest):
    if dtype not in (np.int8, np.float32, np.float64):
        skip_narrower_vectors()
    compiled = fs.jit(both, on=on)
    shapes = [(1, length) for length in LENGTHS if length <= longest]
    shapes += [(0, 5), (3, 0), (longest // 50, 3), (longest // 500, 37), (3, longest // 8)]
    shapes += [(rows, length) for rows in (16, 37) for length in range(1, 14)]
    for shape in shapes:
        assert_sorts(compiled, any_bits(shape, dtype), "any bits")
        assert_sorts(compiled, edges(shape, dtype), "edges")
    for length in (700, longest // 6):
        in_order = np.sort(edges((1, length), dtype), kind="stable")
        assert_sorts(compiled, in_order, "edges in order")
        for name, x in patterns(length).items():
            with np.errstate(over="ignore"):
                assert_sorts(compiled, x.astype(dtype)[None], name)


def test_64_bit_keys_that_differ_only_in_their_lowest_bits(on, longest):
    compiled, rng = fs.jit(both, on=on), np.random.default_rng(0)
    for length in (9, 100, 1500, longest // 3):
        for clusters in (1, 3, length // 4):
            centres = rng.choice(any_bits(clusters, np.int64) >> 1, length)
            x = centres + rng.integers(0, 50, length)
            x[[2, 5]] = np.iinfo(np.int64).max, np.iinfo(np.int64).min
            assert_sorts(compiled, x, f"{clusters} clusters")


def test_any_layout_and_the_input_is_left_alone(on):
    skip_narrower_vectors()
    compiled, x = fs.jit(fs.sort, on=on), edges((5, 6, 40), np.float32)
    before = x.tobytes()
    for view in (x, x.T, x[::2, :, ::-3], np.broadcast_to(x[:1, :1], x.shape)):
        assert_same(compiled(view), np.sort(view, kind="stable"), signed_zeros=True)
    assert x.tobytes() == before


def test_it_nests_in_a_scalar_function(on):
    def medians(x, ends):
        def median(end):
            return fs.sort(x[:end])[end // 2], fs.argsort(-x[:end])[0]

        return fs.map(median, ends)

    x, ends = np.random.default_rng(0).random(900, np.float32), np.arange(1, 900, 7)
    expected = [np.sort(x[:n])[n // 2] for n in ends], [x[:n].argmax() for n in ends]
    assert_same(fs.jit(medians, on=on)(x, ends), tuple(map(np.array, expected)))


def test_it_runs_in_a_loop_on_computed_keys(on):
    skip_narrower_vectors()

    def shuffled(xp, x):
        return xp.sort(x * 7919 % 1009) + xp.argsort(x % 13, stable=True)

    x = expected = np.arange(3000)
    for _ in range(3):
        expected = shuffled(np, expected)
    looped = fs.jit(lambda x, n: fs.for_loop(0, n, lambda _, x: shuffled(fs, x), x), on=on)
    assert_same(looped(x, 3), expected)


def test_descending_keeps_ties_in_order(on):
    skip_narrower_vectors()
    x = edges(3000, np.float32)
    order = len(x) - 1 - np.argsort(x[::-1], kind="stable")[::-1]
    compiled = fs.jit(
        lambda x: (fs.sort(x, descending=True), fs.argsort(x, descending=True)), on=on
    )
    assert_same(compiled(x), (x[order], order), signed_zeros=True)


def test_complex_numbers_go_by_real_part_then_imaginary_part(on):
    skip_narrower_vectors()
    assert_sorts(fs.jit(both, on=on), edges((3, 2000), np.float32).view(np.complex64))
