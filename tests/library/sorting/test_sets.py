import numpy as np
import pytest

import fissile as fs
from support.like_numpy import REAL_TYPES, arrays, like_numpy
from support.traced import call, same


def test_the_standards_functions_keep_nans_apart():
    for _, x in arrays(36, dtypes=REAL_TYPES, special=True):
        like_numpy(lambda xp, x: (xp.unique_all(x), xp.unique_counts(x)), x)
        values, _, inverse, _ = np.unique_all(x)
        same(call(fs.unique_values, x), values)
        same(call(fs.unique_inverse, x).inverse_indices, inverse)


def test_numpys_unique():
    for rng, x in arrays():
        flags = rng.integers(2, size=3).astype(bool).tolist()
        like_numpy(lambda xp, x: np.unique(x, *flags), x)
    like_numpy(lambda xp, x: xp.unique(x, True, True, True), np.array([np.nan, 1, np.nan, 1, 0]))
    with pytest.raises(fs.Unsupported, match="one key"):
        fs.unique(np.eye(2), axis=0)
