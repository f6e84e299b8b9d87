"""Scans, filters and writes on seeded random types, ranks and layouts, with constant shapes."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import DTYPES, assert_same, sample
from support.monoids import layouts

pytestmark = pytest.mark.any_width


def random_array(random, dtype):
    shape = random.choice([0, 1, 2, 3, 4, 8, 17], random.integers(1, 5), p=[0.04, *[0.16] * 6])
    if random.random() < 0.4:  # enough for several threads
        shape[random.integers(len(shape))] *= 1 + 60_000 // np.maximum(shape, 1).prod()
    x = sample(shape, dtype, random.integers(100))
    return [x, x, *layouts(x)][random.integers(4)]


def scan(random, x, name):
    axis, reverse = int(random.integers(x.ndim)), bool(random.integers(2))
    mode, seed = random.choice(["inclusive", "exclusive", "full"]), x.dtype.type(3)
    items = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    items = np.concatenate([np.full((1, *items.shape[1:]), seed), items])
    full = getattr(np, name).accumulate(items, dtype=x.dtype)
    kept = {"inclusive": full[1:], "exclusive": full[:-1], "full": full}[mode]
    expected = np.moveaxis(kept[:: -1 if reverse else 1], 0, axis)
    return fs.scan(getattr(fs, name), seed, x, axis, mode, reverse), expected


def filter_(random, x, _):
    floor = x.dtype.type(random.integers(0, 9))
    return fs.filter(lambda v: v >= floor, x), x[x >= floor]


def permute(random, x, name):
    bins, axis = sample(random.choice([1, 5, 70_000]), x.dtype), random.integers(x.ndim)
    at = random.integers(0, len(bins), x.shape[axis])
    expected = bins.copy()
    getattr(np, name).at(expected, at[np.indices(x.shape)[axis]], x)
    return fs.permute(getattr(fs, name), bins, lambda *i: fs.use(at)[i[axis]], x), expected


def scatter(random, x, _):
    at = random.integers(-3, 3, len(x), np.int8)
    defaults = sample((3, *x.shape[1:]), x.dtype)
    expected = defaults.copy()
    for row, values in zip(at, x, strict=True):
        expected[row] = values
    return fs.scatter(defaults, at, x), expected


def segments(random, x, name):
    n, ufunc = x.shape[-1], getattr(np, name)
    offsets = np.sort([0, *random.integers(0, n + 1, random.integers(6)), n])
    parts = np.split(x, offsets[1:-1], -1)
    folds = np.stack([ufunc.reduce(p, -1, x.dtype, initial=1) for p in parts], -1)
    scans = np.concatenate([ufunc.accumulate(p, -1, x.dtype) for p in parts], -1)
    f, one = getattr(fs, name), x.dtype.type(1)
    got = fs.fold_segments(f, one, x, offsets), fs.scan_segments(f, None, x, offsets)
    return got, (folds, scans)


@pytest.mark.parametrize("case", [scan, filter_, permute, scatter, segments])
@pytest.mark.parametrize("seed", range(4))
def test_it_agrees_with_numpy(on, case, seed):
    random = np.random.default_rng([seed, *case.__name__.encode()])
    x = random_array(random, DTYPES[random.integers(len(DTYPES))])
    expression, expected = case(random, x, random.choice(["add", "maximum", "minimum"]))
    assert_same(fs.run(expression, on=on), expected, path=f"{x.dtype}{x.shape}, {x.strides}")
