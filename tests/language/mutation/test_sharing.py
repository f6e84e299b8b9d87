"""Results share memory with arguments, and with each other, where NumPy's do."""

import itertools

import numpy as np
import pytest

import fissile as fs
from fissile.backends import reference
from fissile.language.tracing import Call, trace
from support.programs.random_views import layouts


def departed(function, *args):
    """The results of `function`, and the values that its program has returned for them."""
    call = Call(tuple(map(str, range(len(args)))), (False,) * len(args))
    found, guarded = trace(function, call, args)
    values = reference.run(found.program, found.inputs(guarded))
    if found.structure is not None:
        return values, values
    return found.finish(values, guarded, (), None, lambda value: value), values


def shares_as_numpy_does(function, *args):
    expected, (got, values) = function(*args), departed(function, *args)
    for ours, theirs in zip(got, expected, strict=True):
        assert type(ours) is type(theirs)
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert ours.flags.writeable == theirs.flags.writeable
    arrays = [x for x in args if isinstance(x, np.ndarray)]
    pairs = (itertools.combinations([*side, *arrays], 2) for side in (got, expected))
    for ours, theirs in zip(*pairs, strict=True):
        assert np.shares_memory(*ours) == np.shares_memory(*theirs)
        assert (ours[0] is ours[1]) == (theirs[0] is theirs[1])
    return values


@pytest.mark.parametrize("make", layouts((4, 6)))
def test_an_argument_and_its_views_cost_no_copy(make):
    def views(a, k):
        return a, a[:], a[1:-1, ::-2], a.T[k], a[k, 1, ...], a.diagonal(), a[:0], a.reshape(2, 2, 6)

    assert not any(np.ndim(value) for value in shares_as_numpy_does(views, make(), 2))


@pytest.mark.parametrize("make", layouts((4, 6)))
def test_a_reshape_of_an_argument_is_shared_if_its_layout_allows(make):
    shares_as_numpy_does(lambda a: (a.ravel(), a.T.reshape(-1), np.asfortranarray(a)), make())


def test_a_view_names_the_owner_as_its_base():
    owner = np.arange(12.0)
    for argument in (owner, owner[2:], owner[::2]):
        assert departed(lambda a: (a[1:],), argument)[0][0].base is owner


def test_views_of_other_types():
    z = np.arange(6).reshape(2, 3) * (1 + 2j)
    shares_as_numpy_does(lambda z: (z.real, z.imag[::-1], z.view(np.float32)[:, 1::4]), z)
    shares_as_numpy_does(lambda z: (z.imag.T,), z[:, ::2])


@pytest.mark.parametrize("choice", [True, False])
def test_a_branch_chooses_among_arguments(choice):
    def choose(a, b, c):
        t = a if c else b
        return t, t[1:], a[::2] if c else b[::-1]

    values = shares_as_numpy_does(choose, np.arange(4.0), np.arange(6.0)[::2], choice)
    assert not any(map(np.ndim, values))


@pytest.mark.parametrize("steps", [0, 2])
def test_a_loop_of_no_steps_gives_the_argument(steps):
    def smooth(u, n):
        for _ in range(n):
            u = u / 2
        return (u,)

    shares_as_numpy_does(smooth, np.arange(4.0), steps)


@pytest.mark.parametrize("make", layouts((4, 6))[:2])
def test_views_of_a_new_array_share_it(make):
    def views(a):
        y = a * 2
        return y, y, y[1:], y.T.ravel(), y.ravel(), a * 2, y.copy()

    shares_as_numpy_does(views, make())


def test_results_that_share_nothing_are_returned_as_they_are():
    def halves(a):
        y = a * 2
        return y[:, 0], y[:, 1], a.sum(), a.copy()

    got, values = departed(halves, np.ones((3, 2)))
    assert got is values


def test_a_chosen_order_is_kept():
    (got,), _ = departed(lambda a: (np.asfortranarray(a),), np.ones((3, 2)))
    assert got.flags.f_contiguous


def test_0d_arrays_stay_arrays_and_scalars_scalars():
    def kinds(z, s):
        return z, z + 0, np.array(s), s, z[()], z[...]

    shares_as_numpy_does(kinds, np.array(2.0), np.float64(3))


def test_sharing_that_a_branch_hides_is_refused():
    def overlapping(a, c):
        p, q = a + 1, a + 2
        if c:
            y = a * 2
            p, q = y[1:], y[:-1]
        return p, q

    shares_as_numpy_does(overlapping, np.arange(4.0), False)
    with pytest.raises(fs.Unsupported, match="hides how"):
        departed(overlapping, np.arange(4.0), True)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a * b + 1,
        lambda a, b: np.where(a > 9, a, b) - a.max(),
        lambda a, b: a[1:-1, :-1] - a[2:, 1:],
        lambda a, b: a.astype(np.float32),
        lambda a, b: a.T * 2,
        lambda a, b: a.copy(),
        lambda a, b: np.ascontiguousarray(a + b),
        lambda a, b: a + np.ascontiguousarray(b),
    ],
)
@pytest.mark.parametrize("shape", [(300, 257), (40, 41, 43)])
def test_large_elementwise_results_have_numpys_order(function, shape):
    jitted, items = fs.jit(function, on="cpu"), np.arange(np.prod(shape), dtype=float)
    for order in "CFCF":
        a, b = items.reshape(shape, order=order), (-items).reshape(shape, order=order)
        got, expected = jitted(a, b), function(a, b)
        np.testing.assert_array_equal(got, expected, strict=True)
        assert got.strides == expected.strides or (order == "C" and got.flags.c_contiguous)


def test_a_column_major_argument_is_copied_by_a_kernel():
    copy = fs.jit(lambda a: a.copy(), on="cpu")
    assert len(fs.explain(copy, np.ones((40, 50), order="F")).kernels) == 1
