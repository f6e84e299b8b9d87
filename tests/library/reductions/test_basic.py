import itertools

import numpy as np
import pytest

import fissile as fs
from fissile.ir.types import ELEMENT_TYPES
from support.like_numpy import arrays, items, like_numpy, some_axes
from support.likeness import exactly
from support.traced import call, same, value

NAMES = ["sum", "prod", "min", "max", "mean"]
CUBE = np.random.default_rng(0).integers(0, 3, (2, 2, 4))


@pytest.mark.parametrize("name", NAMES)
def test_types_and_axes(name):
    ours, theirs = getattr(fs, name), getattr(np, name)
    for dtype in ELEMENT_TYPES:
        same(value(ours(CUBE.astype(dtype), 1)), theirs(CUBE.astype(dtype), 1))
    for axis, keepdims in itertools.product((None, 0, -1, (2, 0), ()), (False, True)):
        options = {"axis": axis, "keepdims": keepdims}
        same(call(lambda x, o=options: theirs(x, **o), CUBE), theirs(CUBE, **options))
    same(value(ours(np.float32(2))), np.float32(2))


def test_dtype_is_that_of_the_accumulator():
    same(value(fs.sum(np.uint8([200, 100]), dtype=fs.uint8)), np.uint8(44))
    same(value(fs.mean(np.int8([1, 2]), dtype=fs.float32)), np.float32(1.5))
    same(value(fs.sum(np.float16([2048, 1, 1]))), np.float16(2050))


def test_empty_axes():
    empty = np.zeros((3, 0))
    same(call(lambda x: x.sum(1), empty), np.zeros(3))
    same(call(lambda x: x.max(0), empty), np.zeros(0))
    assert np.isnan(call(fs.mean, empty))
    for reduce in (lambda: fs.max(empty), lambda: call(lambda x: x.min(1), empty[:0])):
        with pytest.raises(ValueError, match="zero-size"):
            reduce()


def test_a_sum_starts_from_positive_zero_and_is_padded_with_negative_zero():
    fold = fs.sum(np.zeros(2)).node.op
    assert fold.commutative
    assert np.signbit([fold.init[0].value, fold.neutral[0].value]).tolist() == [False, True]


@pytest.mark.parametrize("name", ["sum", "prod", "min", "max", "all", "any", "count_nonzero"])
def test_any_array_along_any_axes(name):
    for rng, x in arrays(special=name not in ("sum", "prod")):
        x = np.sign(x.real).astype(x.dtype) if name == "prod" and x.dtype.kind in "fc" else x
        x = np.nan_to_num(x) if x.dtype.kind == "c" else x
        options = {"axis": some_axes(rng, x), "keepdims": bool(rng.integers(2))}
        like_numpy(lambda xp, x: getattr(xp, name)(x, **options), x)
        if name != "count_nonzero":
            options |= {} if name in ("all", "any") else {"initial": 2}
            mask = items(rng, x.shape[-1:], bool)
            like_numpy(lambda xp, x, mask: getattr(x, name)(where=mask, **options), x, mask)


@pytest.mark.parametrize(
    "reduce",
    [
        lambda xp, x: xp.sum(x, 0, out=xp.zeros((2, 4), xp.float32)),
        lambda xp, x: xp.max(x, 0, out=xp.zeros(3)),
        lambda xp, x: xp.any(x, 0, out=xp.zeros((2, 4), xp.int8)),
        lambda xp, x: xp.min(x, where=x > 0),
        lambda xp, x: xp.sum(x, where=x),
        lambda xp, x: xp.sum(x[0, 0, :1], where=x[0, 0] > 0),
    ],
)
def test_options_and_mistakes(reduce):
    like_numpy(reduce, CUBE)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.sum(), x.sum(initial=None), x.prod(initial=None)),
        lambda x: np.add.reduce(x, initial=None),
        lambda x: (np.add.reduce(x, initial=-0.0), np.add.reduce(x, initial=-0.0, where=x > 0)),
        lambda x: np.add.reduceat(x, [0, 0]),
        lambda x: np.sum(x, initial=None, where=x > 0),
    ],
)
def test_a_total_starts_from_its_initial_value_or_else_its_first_item(function):
    for x in (np.array([-0.0]), np.zeros(0)):
        exactly(function, x)
