import numpy as np
import pytest

from support.like_numpy import arrays, items, like_numpy, some_axes


@pytest.mark.parametrize("name", ["mean", "var", "std"])
def test_types_axes_and_masks(name):
    for rng, x in arrays(42):
        options = {"axis": some_axes(rng, x), "keepdims": bool(rng.integers(2))}
        if name != "mean":
            options[rng.choice(["ddof", "correction"])] = [0, 1, 1.5][rng.integers(3)]
        like_numpy(lambda xp, x: getattr(xp, name)(x, **options), x, close=True)
        mask = items(rng, x.shape[-1:], bool)
        like_numpy(lambda xp, x, m: getattr(np, name)(x, where=m, **options), x, mask, close=True)


@pytest.mark.parametrize(
    "moment",
    [
        lambda xp, x: xp.var(x, dtype=xp.float32),
        lambda xp, x: xp.var(x, 1, mean=x.mean(1, keepdims=True)),
        lambda xp, x: xp.std(x, 0, out=xp.zeros(3)),
        lambda xp, x: xp.var(x, ddof=x.shape[0]),
        lambda xp, x: xp.var(x, ddof=1, correction=1),
        lambda xp, x: xp.var(x + 1e9),
    ],
)
def test_options(moment):
    like_numpy(moment, np.arange(6).reshape(2, 3), close=True)
