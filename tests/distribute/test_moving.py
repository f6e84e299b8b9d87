"""Arrays stay in pieces, and only halos, carries and partial results move."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same, sample
from support.devices.spare_device import Spare
from support.splitting import forced

PLATE = sample((400, 32))
ROW = PLATE[0].nbytes


@pytest.fixture
def contexts():
    with fs.Context(Spare(0)) as first, fs.Context(Spare(1)) as second:
        yield first, second


@pytest.fixture
def pair(contexts):
    return forced(contexts, 2, steps=1000)


def moved(function, *args):
    """The result, and the bytes that were uploaded, exchanged and downloaded."""
    before = fs.stats()
    result = function(*args)
    spent = fs.stats() - before
    return result, (spent.bytes_uploaded, spent.bytes_exchanged, spent.bytes_downloaded)


def clamped(u):
    return fs.stencil(lambda n: (n[-1, 0] + n[1, 0] + n[0, 1]) % 64, u)


def wrapped(u):
    return (fs.roll(u, 1, 0) + fs.roll(u, -1, 0)) % 64


def sliced(u):
    new = u.copy()
    new[1:-1] = (u[2:] + u[:-2]) % 64
    return new


def normalised(u):
    return clamped(u) - fs.min(u)


@pytest.mark.parametrize(
    ("step", "halos"), [(clamped, 2), (wrapped, 4), (sliced, 2), (normalised, 2)]
)
def test_a_hundred_steps_move_only_their_halos(pair, step, halos):
    def function(u, steps):
        for _ in range(steps):
            u = step(u)
        return u

    start = fs.array(PLATE, on=pair)
    result, spent = moved(fs.jit(function, on=pair, resident=True), start, 100)
    partial_results = 100 * 16 if step is normalised else 0
    assert (sum(spent[:2]), spent[2]) == (100 * halos * ROW + partial_results, 0)
    assert spent[0] <= 2 * halos * ROW + partial_results  # the first halos come from the host
    assert_same(np.asarray(result), fs.jit(function, on="reference")(PLATE, 100))


def test_a_resident_result_stays_in_pieces(contexts, pair):
    double = fs.jit(lambda u: u * 2, on=pair, resident=True)
    first, spent = moved(double, PLATE)
    assert spent == (PLATE.nbytes, 0, 0) and isinstance(first, fs.Array)
    assert sum(each.driver.used for each in contexts) == PLATE.nbytes
    assert all(each.driver.used for each in contexts)

    def function(u):
        kept = u[:, 0][u[:, 0] > 0]
        return fs.sum(u), fs.cumsum(u[:, 1]), kept * 2

    results, spent = moved(fs.jit(function, on=pair, resident=True), first)
    assert max(spent) <= 64
    assert_same(tuple(np.asarray(r)[()] for r in results), fs.jit(function, on="reference")(first))
    del first, results
    assert [each.driver.used for each in contexts] == [0, 0]


def test_an_array_is_uploaded_once_and_in_parts(pair):
    array, total = fs.array(PLATE), fs.jit(lambda u: fs.sum(u * u), on=pair)
    uploads = [moved(total, array)[1][0] - 16 for _ in range(3)]  # less the partial sums
    assert uploads == [PLATE.nbytes, 0, 0]


def test_an_array_in_pieces_serves_any_device_and_outlives_its_own(contexts, pair):
    array = fs.run(fs.use(PLATE) + 1, on=pair, resident=True)
    others = forced([Spare(2), contexts[0], "reference"], 3)
    assert_same(fs.run(array.T * 2, on=others), (PLATE.T + 1) * 2)
    contexts[1].close()
    assert fs.run(fs.sum(array), on="cpu") == (PLATE + 1).sum()
    with pytest.raises(RuntimeError, match="spare:1 is closed"):
        fs.run(array + 1, on=pair)


def test_a_product_is_split_where_least_moves(pair):
    tall, small = sample((300, 8)), sample((8, 8))
    product = fs.jit(lambda a, b: a @ b, on=pair, resident=True)
    for args in ((tall, small), (small, tall.T)):
        assert moved(product, *args)[1] == (tall.nbytes + small.nbytes, small.nbytes, 0)
    assert moved(product, tall.T, tall)[1] == (2 * tall.nbytes, small.nbytes, 0)


def test_explain_shows_the_bytes_that_will_move(pair):
    function = fs.jit(lambda u: clamped(fs.compute(u * 2)), on=pair)
    lines = str(fs.explain(function, PLATE)).partition("\nFission\n")[2].splitlines()
    assert lines[0].endswith("2 pieces along axis 0; 102 kB will move")
    assert [line.strip() for line in lines[1:3]] == ["0:160 on spare:0", "160:400 on spare:1"]
    assert lines[3].endswith("2 pieces along axis 0; 512 B will move")
    assert moved(function, PLATE)[1] == (PLATE.nbytes, 512, PLATE.nbytes)
