"""An argument never silently loses its class."""

import numpy as np
import pytest

import fissile as fs


class Degrees(np.ndarray):
    def __array_ufunc__(self, ufunc, method, x):
        return ufunc(np.deg2rad(np.asarray(x)))


class Rounding(np.ndarray):
    def sum(self):
        return np.asarray(self).sum().round()


class Labelled:
    def __array__(self, dtype=None, copy=None):
        return np.array([90.0])

    def __add__(self, other):
        return "aligned"


class Tagged(np.ndarray):
    def __array_finalize__(self, parent):
        self.tag = getattr(parent, "tag", None)


def named(module):
    return type("Thing", (Labelled,), {"__module__": module})()


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (np.array([90.0]).view(Degrees), r"np\.asarray"),
        (np.array([90.0]).view(Rounding), r"np\.asarray"),
        (np.array([[90.0]]).view(np.matrix), r"np\.asarray"),
        (Labelled(), r"np\.asarray"),
        (named("pandas.core.series"), "to_numpy"),
        (named("xarray.core.dataarray"), "to_numpy"),
        (named("dask.dataframe"), "to_dask_array"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_array_with_its_own_arithmetic_is_refused_until_it_is_unwrapped(data, advice):
    with pytest.raises(fs.Unsupported, match=rf"(?s){advice}.*test_wrappers\.py"):
        fs.jit(lambda a: np.sin(a), on="reference")(data)
    assert fs.run(fs.asarray(data), on="reference").item() == fs.array(data).item() == 90


def test_arrays_that_compute_as_numpys_do_are_taken(tmp_path):
    mapped = np.memmap(tmp_path / "items", float, "w+", shape=1)
    mapped[0] = 90
    for data in (mapped, np.array([90.0]).view(Tagged), named("jax._src.array")):
        assert fs.jit(lambda a: a + 1, on="reference")(data).tolist() == [91]
