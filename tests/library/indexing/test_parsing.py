"""Random index expressions, read and assigned, against NumPy."""

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import Filter, Generate, Index, Map, Permute
from fissile.ir.array.walk import postorder
from support.agreement import assert_same, sample
from support.traced import traced


def random_key(rng, shape):
    """An index of any kind that NumPy accepts for `shape`."""
    while True:
        items, axis, length = [], 0, rng.integers(1, 4)
        for _ in range(rng.integers(0, len(shape) + 3)):
            kind = rng.integers(11)
            extent = shape[min(axis, len(shape) - 1)]
            if kind < 3:
                bounds = [rng.choice([None, *range(-4, 5)]) for _ in range(2)]
                items.append(slice(*bounds, rng.choice([None, None, 2, -1, -2])))
            elif kind == 3 and extent:
                items.append(int(rng.integers(-extent, extent)))
            elif kind < 7 and extent:
                array = rng.integers(-extent, extent, [(length,), (2, 1), (1,)][kind - 4])
                items.append(array.tolist() if rng.integers(3) == 0 else array)
            elif kind == 7:
                items.append(rng.random(shape[axis : axis + rng.integers(3)]) < 0.6)
                axis += items[-1].ndim - 1
            else:
                items.append([None, ..., None][kind % 3])
                axis -= 1
            axis += 1
        try:
            np.empty(shape)[tuple(items)]
        except IndexError:
            continue
        return tuple(items)


def uses(xp, x, key, values):
    assigned, filled, bumped = x.copy(), x.copy(), x.copy()
    assigned[key] = values
    filled[key] = 77
    bumped[key] += 100
    if xp is fs:
        updated = [x.at[key].set(values), x.at[key].add(values), x.at[key].max(3)]
    else:
        updated = [assigned, x.copy(), x.copy()]
        np.add.at(updated[1], key, values)
        np.maximum.at(updated[2], key, 3)
    return [x[key], assigned, filled, bumped, *updated]


def check(seed, on, jitted=True):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([0, 1, 2, 3, 3, 4, 4, 5], rng.integers(1, 4)).tolist())
    x, key = sample(shape, np.int32, seed), random_key(rng, shape)
    values = sample(np.shape(x[key]), np.int32, seed + 1)
    if jitted:
        got = fs.jit(lambda x, values: uses(fs, x, key, values), on=on)(x, values)
    else:
        got = fs.run(uses(fs, fs.use(x), key, values), on=on)
    assert_same(got, uses(np, x, key, values), path=f"{shape}[{key}]")


@pytest.mark.parametrize("jitted", [False, True])
def test_random_keys_on_the_reference(jitted):
    for seed in range(200):
        check(seed, "reference", jitted)


@pytest.mark.parametrize("seed", range(1000, 1008))
def test_random_keys(on, seed):
    check(seed, on)


def test_masks_and_bins(on):
    def f(x, labels, points):
        clipped = x.copy()
        clipped[x > 5] = 0
        sums = (points[:4] * 0).at[labels].add(points)
        return x[x > 0], points[points < 0], points[labels == 1], clipped, sums

    x, points, labels = sample(1000), sample((1000, 3)), np.arange(1000) % 4
    sums = np.zeros((4, 3))
    np.add.at(sums, labels, points)
    expected = x[x > 0], points[points < 0], points[labels == 1], np.where(x > 5, 0, x), sums
    assert_same(fs.jit(f, on=on)(x, labels, points), expected)


def test_a_mask_on_a_vector_is_one_filter_that_reads_the_vector():
    program = traced(lambda x: x[x > 0.5], sample(4)).program
    nodes = postorder(program.roots)
    (only,) = [node for node in nodes if isinstance(node, Filter | Generate | Permute)]
    assert only.element.results[1] is Index(program.inputs[0], only.element.params)
    assert not program.effects


def test_a_scalar_under_a_mask_is_a_selection():
    (result,) = traced(lambda x: x.at[x > 0].set(0), sample(4)).program.results
    assert isinstance(result, Map)


def test_an_array_of_indices_is_checked(on):
    for use in (lambda x, i: x[:, i], lambda x, i: x.at[:, i].add(1)):
        with pytest.raises(IndexError, match=r"7 .* axis 1 with size 3\n  at .*test_parsing"):
            fs.jit(use, on=on)(sample((2, 3)), np.array([0, 7]))


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (np.array([True, False, True]), "mask does not match axis 0"),
        (np.ones((2, 2), bool), "mask does not match axis 1"),
        (np.ones((2, 3, 1), bool), "too many"),
        (([0, 1], [0, 1, 2]), "could not be broadcast"),
        (np.array([0.5]), "integers or booleans"),
    ],
)
def test_bad_arrays(key, cause):
    for use in (lambda x: x[key], lambda x: x.at[key].set(1)):
        with pytest.raises(IndexError, match=cause):
            fs.jit(use, on="reference")(sample((2, 3)))


def test_an_empty_mask_fits_any_axis():
    data, none = np.ones((2, 3)), np.zeros(0, bool)
    x = fs.asarray(data)
    x[none] = 5
    for key in (none, np.zeros((0, 3), bool), (0, none)):
        assert_same(fs.run(x[key], on="reference"), data[key])
    assert_same(fs.jit(lambda x, mask: x[mask], on="reference")(data, none), data[none])
    with pytest.raises(fs.Unsupported, match=r"np\.nonzero"):
        fs.jit(lambda x, mask: x[mask], on="reference")(data[0], none)
    assert x.tolist() == data.tolist()
