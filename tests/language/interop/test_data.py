import array
import pickle

import numpy as np
import pytest

import fissile as fs
from fissile.language.interop.data import borrow
from support.traced import same, value


class OnlyDLPack:
    def __init__(self, data):
        self.__dlpack__, self.__dlpack_device__ = data.__dlpack__, data.__dlpack_device__


def test_borrowing_shares_memory():
    x = np.arange(12.0).reshape(3, 4)
    for data in (x, x.T, x[::-1, ::2], memoryview(x), OnlyDLPack(x)):
        assert np.shares_memory(borrow(data), x)
    same(borrow(array.array("h", [1, 2])), np.array([1, 2], np.int16))


def test_byte_order_and_alignment_are_mended():
    unaligned = np.zeros(17, np.uint8)[1:].view(np.float64)
    unaligned[:] = 1, 2
    for data in (unaligned, np.array([1, 2], ">f8")):
        found = borrow(data)
        assert found.flags.aligned
        same(found, np.array([1.0, 2.0]))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.ma.array([1]), "masked"),
        (np.array(["a"]), "<U1"),
        (np.array([None]), "object"),
        (np.array(["2020"], "M8[Y]"), "datetime64"),
        (np.zeros(2, "i4,f4"), "jitted function"),
        ("text", "str"),
        (None, "NoneType"),
    ],
)
def test_unsupported_data_is_refused(data, cause):
    for accept in (borrow, fs.use, fs.array):
        with pytest.raises(
            fs.Unsupported if hasattr(data, "dtype") else TypeError, match=cause
        ) as caught:
            accept(data)
        assert __file__ in str(caught.value)


def test_an_array_is_an_immutable_copy():
    x = np.arange(3)
    a = fs.array(x, fs.float32)
    x[0] = 9
    for each in (a, pickle.loads(pickle.dumps(a))):
        same(np.asarray(each), np.arange(3, dtype=np.float32))
        with pytest.raises(ValueError, match="WRITEABLE"):
            np.asarray(each).flags.writeable = True
    assert np.sum(a) == 3
    same(value(a[1:] * 2), np.array([2, 4], np.float32))
    with pytest.raises(OverflowError):
        fs.array([300], fs.uint8)


@pytest.mark.parametrize("dtype", ["<i4", ">i4"])
def test_use_reads_the_data_when_the_program_runs(dtype):
    x = np.zeros(2, dtype)
    total = fs.sum(x)
    x[:] = 4
    assert value(total) == 8
