"""Gathers from an array that no device holds, and sorts of such an array."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same, sample
from support.devices.spare_device import Spare
from support.programs.split_programs import add
from support.splitting import forced

LIMIT, N = 1 << 14, 1 << 12
RNG = np.random.default_rng(0)
X, AT = sample(N), RNG.integers(-N, N, N)
OFFSETS = np.sort(np.concatenate([[0, N], RNG.integers(0, N, 99)]))
assert X.nbytes == 2 * LIMIT


def chase(_, at):
    return fs.for_loop(0, len(at) // N * 2, lambda _, to: to[to], at)


def guarded(x, at):
    return fs.map(lambda k: x[k * 9] if abs(k) < N // 9 else -1.0, at)


GATHERS = {
    "all": lambda x, at: x[at] + x,
    "a few": lambda x, at: x[at[:50]],
    "one": lambda x, at: x[at[:1]],
    "none": lambda x, at: x[at[:0]],
    "twice": lambda x, at: x[at[at]],
    "pairs": lambda x, at: x.reshape(64, -1)[at % 64, at // 64],
    "computed": lambda x, _: fs.generate(N, lambda i: x[i * 1237 % N]),
    "a corner": lambda x, _: x[:40, None] * x[:40],
    "guarded": guarded,
    "summed": lambda x, at: fs.sum(x[at]),
    "rows summed": lambda x, at: x[at.reshape(-1, 8)].sum(axis=1),
    "scanned": lambda x, at: fs.cumsum(x[at]),
    "filtered": lambda x, at: at[x[at] > 0],
    "counted": lambda x, at: fs.zeros(19).at[x[at].astype(int)].add(1.0),
    "in segments": lambda x, at: fs.fold_segments(add, 0, x[at], offsets=OFFSETS),
    "in a loop": chase,
    "in a branch": lambda x, _: x[7] + x[-7] if x[3] < 99 else 0.0,
}


@pytest.fixture
def small():
    with fs.Context(Spare(), memory_limit=LIMIT) as context:
        yield context
    assert context.driver.peak <= LIMIT


@pytest.mark.parametrize("name", GATHERS)
def test_a_gather_from_more_than_fits(small, name):
    expected = fs.jit(GATHERS[name], on="reference")(X, AT)
    assert_same(fs.jit(GATHERS[name], on=small)(X, AT), expected)


def test_only_the_items_that_a_gather_names_are_uploaded(small):
    gather, before = fs.jit(lambda x, at: x[at], on=small), fs.stats()
    assert_same(gather(X, AT[:50]), X[AT[:50]])
    assert (fs.stats() - before).bytes_uploaded <= 3 * 50 * 8
    assert "the host picks 400 B" in str(fs.explain(gather, X, AT[:50]))


def test_a_bad_index_is_reported_as_on_one_device(small):
    def gather(x, at):
        return x[at]

    at, messages = np.append(AT, N + 5), []
    for on in ("reference", small):
        with pytest.raises(IndexError) as caught:
            fs.jit(gather, on=on)(X, at)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_a_device_that_holds_the_source_does_the_search(small):
    search = fs.jit(lambda x: fs.searchsorted(x, x), on=forced([small, fs.Context(Spare(1))], 2))
    x = np.sort(X)
    assert_same(search(x), np.searchsorted(x, x))
    assert "on spare:1 alone" in str(fs.explain(search, x))


def test_a_piece_that_cannot_be_cut_goes_to_a_device_that_holds_it(small):
    sums = fs.fold_segments(add, 0, X, offsets=np.array([0, 1, 2, N - 1, N]))
    got = fs.run(sums, on=forced([small, small, fs.Context(Spare(1))], 2))
    assert_same(got, fs.run(sums, on="reference"))


KEYS = {
    "distinct": RNG.random(N),
    "equal": np.ones(N),
    "falling": -np.arange(N),
    "odd": RNG.choice([np.nan, -0.0, 0.0, -np.inf, 1.0], N),
    "long rows": RNG.integers(0, 9, (2, N)),
}


@pytest.mark.parametrize("name", KEYS)
@pytest.mark.parametrize("sort", ["sort", "argsort"])
def test_a_sort_passes_its_keys_through_twice(small, sort, name):
    keys, before = KEYS[name], fs.stats()
    got = fs.run(getattr(fs, sort)(keys), on=small)
    assert_same(got, getattr(np, sort)(keys, kind="stable"), signed_zeros=True)
    assert (fs.stats() - before).bytes_uploaded <= (2 + (sort == "argsort")) * keys.nbytes


def test_the_middle_of_sorted_pieces_is_read_where_it_lies():
    x, before = RNG.random(1 << 14), fs.stats()
    assert fs.jit(np.median, on=forced([Spare(0), Spare(1)], 2))(x) == np.median(x)
    assert (fs.stats() - before).bytes_exchanged < 0.6 * x.nbytes
