"""An argument never silently loses its class."""

import array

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


def test_a_subclass_is_told_by_isinstance_and_keeps_its_attributes_from_view():
    tagged = np.ones(1).view(Tagged)
    is_tagged = fs.jit(lambda a: isinstance(a, Tagged), on="cpu")
    assert [is_tagged(x) for x in (np.ones(1), tagged) * 2] == [False, True] * 2
    with pytest.raises(fs.Unsupported, match="attribute of Tagged"):
        fs.jit(lambda a: getattr(a * 2, "tag", 0), on="reference")(tagged)


@pytest.mark.parametrize("make", [bytearray, lambda items: array.array("B", items)])
def test_pythons_own_buffers_index_as_sequences(make):
    def total(b):
        part = b[1:]
        part[0] = 0
        b[0] = 7
        return b[1] + b[2], sum(b), np.asarray(b)[1] * 2, np.sum(b), isinstance(b, np.ndarray)

    compiled, items = fs.jit(total, on="cpu"), [1, 100, 200]
    compiled(np.uint8(items))
    ours, theirs = make(items), make(items)
    assert compiled(ours) == total(theirs)
    assert ours == theirs
    with pytest.raises(fs.Unsupported, match=r"np\.asarray"):
        fs.jit(lambda b: b * 2, on="reference")(ours)
