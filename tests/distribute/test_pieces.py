"""Each way of splitting gives what one device gives. Spare devices fault on any stray read."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same, sample
from support.devices.spare_device import Spare
from support.programs.split_programs import PROGRAMS, M, X, add
from support.splitting import forced

GROUPS = {
    "two devices": lambda: forced([Spare(0), Spare(1)], 2),
    "seven ways": lambda: forced([Spare(0), "reference", Spare(1)], 7),
}


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_pieces_agree_with_the_whole(name, group):
    function, args, _ = PROGRAMS[name]
    expected = fs.jit(function, on="reference")(*args)
    assert_same(fs.jit(function, on=GROUPS[group]())(*args), expected, signed_zeros=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_explain_says_how_it_is_split(name):
    function, args, words = PROGRAMS[name]
    before = fs.stats()
    text = str(fs.explain(fs.jit(function, on=forced([Spare(0), Spare(1)], 3)), *args))
    assert words in text.partition("\nFission\n")[2], text
    assert (fs.stats() - before).launches == 0


def test_the_seed_counts_once():
    total = fs.fold(add, 10, np.array([1, 2]))
    before = fs.stats()
    assert fs.run(total, on=forced([Spare(0), Spare(1)], 2)) == 13
    assert (fs.stats() - before).launches == 3


@pytest.mark.parametrize("length", [0, 1, 2, 3])
def test_more_devices_than_items(length):
    def function(x):
        return x + 1, x.sum(), fs.cumsum(x), fs.sort(x), x[x > 0], fs.roll(x, 1)

    got = fs.jit(function, on=forced([Spare(k) for k in range(5)], 5))(X[:length])
    assert_same(got, fs.jit(function, on="reference")(X[:length]))


def test_all_pieces_share_one_binary():
    double = fs.jit(lambda x: x[1:] * 2 + x[:-1], on=forced([fs.Context("cpu")], 7))
    before = fs.stats()
    for length in (50, 1000, 77):
        x = sample(length)
        assert_same(double(x), x[1:] * 2 + x[:-1])
    spent = fs.stats() - before
    assert (spent.compiles + spent.cache_hits, spent.launches) == (1, 21)


@pytest.mark.parametrize("device", ["cpu", Spare()], ids=["cpu", "spare"])
@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x, k: fs.generate(len(x), lambda i: x[i + k]), 1),
        (lambda x, k: fs.sum(fs.generate(len(x), lambda i: x[i - k])), 62),
        (lambda x, k: fs.cumsum(x.at[fs.arange(len(x)) + k].add(1.0)), 1),
        (lambda x, k: fs.compute(x * 2)[k], 61),
        (lambda x, k: x + x[k:], 2),
    ],
)
def test_an_error_is_that_of_one_device(device, function, bad):
    with pytest.raises((IndexError, ValueError)) as whole:
        fs.jit(function, on="reference")(X, bad)
    split = fs.jit(function, on=forced([device, device], 7))
    with pytest.raises(whole.type) as caught:
        split(X, bad)
    assert str(caught.value) == str(whole.value) and "test_pieces.py" in str(caught.value)
    assert_same(split(X, 0), fs.jit(function, on="reference")(X, 0))


@pytest.mark.parametrize("device", ["cpu", Spare()], ids=["cpu", "spare"])
def test_results_share_memory_as_in_numpy_and_arguments_are_written(device):
    def function(m, out):
        double = m * 2
        out[...] = double + out
        return m, double, double, fs.compute(double).reshape(-1)

    out = np.ones_like(M)
    results = fs.jit(function, on=forced([device, device], 3))(M, out)
    assert_same((*results, out), (M, M * 2, M * 2, M.ravel() * 2, M * 2 + 1))
    assert results[0] is M and results[1] is results[2]
    assert not any(
        np.shares_memory(a, b) for a, b in [(M, out), (M, results[1]), (out, results[1])]
    )
    assert all(result.flags.writeable for result in results)


def test_segments_are_cut_where_their_items_are_even():
    offsets = np.concatenate([np.arange(0, 5000, 500), np.arange(5000, 6000, 10), [6000]])
    x = sample(6000)
    sums = fs.jit(
        lambda x, o: fs.fold_segments(add, 0, x, offsets=o), on=forced([Spare(0), Spare(1)], 2)
    )
    assert "0:5 on spare:0" in str(fs.explain(sums, x, offsets))  # two fifths of the items
    before = fs.stats()
    assert_same(sums(x, offsets), np.add.reduceat(x, offsets[:-1]))
    assert (fs.stats() - before).bytes_uploaded < x.nbytes + 3 * offsets.nbytes
