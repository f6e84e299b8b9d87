import numpy as np
import pytest

import fissile as fs
from fissile.api.writes import call_writing
from fissile.language.interop.data import borrow


def fill_first(*originals):
    def loaded(args):
        args[0][...] = 7
        return []

    call_writing(loaded, (0,), [borrow(each) for each in originals], originals)


@pytest.mark.parametrize("dtype", ["<f8", ">f8"])
def test_the_callers_array_changes(dtype):
    x = np.zeros(4, dtype)
    fill_first(x[::2], x[1::2])
    assert list(x) == [7, 0, 7, 0]


def test_what_cannot_be_written():
    x = np.zeros(4)
    with pytest.raises(fs.Unsupported, match="overlaps another"):
        fill_first(x[:3], x[2:].view(np.int64))
    with pytest.raises(ValueError, match="read-only"):
        fill_first(np.broadcast_to(x, (2, 4)))
    with pytest.raises(ValueError, match=r"fs\.Array"):
        fill_first(fs.array(x))
    with pytest.raises(fs.Unsupported, match="several indices"):
        fill_first(np.lib.stride_tricks.as_strided(x, (2, 3), (8, 8)))
    assert not x.any()


def test_a_warm_call_still_sees_overlap_and_read_only_arrays():
    def add(out, x):
        out += x

    f, data = fs.jit(add, on="cpu"), np.ones(8)
    for _ in range(3):
        f(data[:4], data[4:])
    f(data[::2], data[1::2])
    assert data.tolist() == [8, 4, 8, 4, 2, 1, 2, 1]
    for out, x in [np.s_[:4, 3:7], np.s_[4:, 4:0:-1]]:
        ours, theirs = data.copy(), data.copy()
        f(ours[out], ours[x])
        add(theirs[out], theirs[x])
        assert ours.tolist() == theirs.tolist()
    f(data, data)
    assert data.tolist() == [16, 8, 16, 8, 4, 2, 4, 2]
    with pytest.raises(ValueError, match="read-only"):
        f(np.broadcast_to(data, 8), np.ones(8))
