import itertools

import numpy as np
import pytest

import fissile as fs
from support.like_numpy import like_numpy
from support.likeness import exactly
from support.traced import call, same


def test_arange_of_integers():
    for given in itertools.product((-3, 0, 7), (-4, 0, 6, 7), (-3, -1, 0, 1, 2, 20)):
        like_numpy(lambda xp, *given: xp.arange(*given), *given)
    for dtype in (None, np.uint8, np.float32, np.complex64):
        like_numpy(lambda xp, n: (xp.arange(n, dtype=dtype), xp.arange(2, n, dtype=dtype)), 5)
    like_numpy(lambda xp, n: (xp.arange(n), xp.arange(stop=n, step=2)), np.int8(5))
    like_numpy(lambda xp, *given: xp.arange(*given), 2**62, -(2**62) - 5)


@pytest.mark.parametrize("dtype", [None, np.float32, np.float16, np.int32])
def test_arange_of_floats_has_numpys_length_and_bits(dtype):
    for given in [(0, 1, 0.1), (1, 1.3, 0.1), (2.5, -3, -1.5), (3.0, 1, 1), (0, np.nan, 1)]:
        like_numpy(lambda xp, *given: xp.arange(*given, dtype=dtype), *given)


def test_arange_of_an_extent_has_that_very_extent():
    assert call(lambda x: fs.arange(x.shape[0]).extents == x.extents, np.zeros(3))


@pytest.mark.parametrize("endpoint", [True, False])
def test_linspace(endpoint):
    bounds = [(0, 1), (-2.5, 0.3), (np.float32(1), 2), (1j, 4), (0, 5e-324), (3, 3)]
    for (start, stop), num in itertools.product(bounds, (-1, 0, 1, 2, 7)):
        spaced = lambda xp, *given: xp.linspace(*given, endpoint=endpoint)
        like_numpy(spaced, start, stop, num, close=start == 1j)
    like_numpy(lambda xp, n: xp.linspace(-4, 3, n, endpoint, dtype=xp.int16), 5)
    like_numpy(lambda xp, n: xp.linspace(0, 3, n, endpoint, retstep=True), 5)
    like_numpy(lambda xp, x: xp.linspace(x, [[4], [8]], 4, endpoint, axis=-1), np.arange(3.0))


@pytest.mark.parametrize("indexing", ["xy", "ij", "yx"])
@pytest.mark.parametrize("sparse", [False, True])
def test_meshgrid(indexing, sparse):
    vectors = np.arange(2), np.float32([1, 2, 3]), np.ones((2, 2), bool)
    for count in range(4):
        grid = lambda xp, *given: xp.meshgrid(*given, indexing=indexing, sparse=sparse)
        like_numpy(grid, *vectors[:count])


def test_a_grid_can_be_written():
    def written(x):
        first, _ = fs.meshgrid(x, x)
        first[0] = 9
        return first

    same(call(written, np.arange(2)), np.array([[9, 9], [0, 1]]))


@pytest.mark.parametrize(
    "given",
    [
        (0, 5, np.inf),
        (0, 5, -np.inf),
        (0.0, 1e-320, 1e300),
        (1e308, 1.5e308, 1.6e308),
        (-0.0, 3, 1),
        (0, -np.inf, 1),
        (0, 5, np.int64(0)),
    ],
)
def test_arange_at_the_limits_of_floats(given):
    exactly(lambda *given: np.arange(*given), *given)


@pytest.mark.parametrize("start", [-1.0, 250.5, 300.5])
def test_the_first_floats_of_a_range_must_fit_its_integer_type(start):
    exactly(lambda x: np.arange(x, x + 2, dtype=np.uint8), start)


def test_arange_of_a_bound_that_is_infinite_on_another_path():
    function = fs.jit(lambda n: np.arange(n if n > 0 else np.inf), on="reference")
    assert function(3).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="arange"):
        function(0)
