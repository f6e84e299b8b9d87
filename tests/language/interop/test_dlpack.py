"""Arrays go to and from other libraries without a copy."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fissile as fs
from fissile.language.interop.data import as_argument
from support.devices.spare_device import DLPACK_KIND, Spare

X = np.arange(4096, dtype=np.float32).reshape(64, 64)


class Torch:
    def __init__(self):
        self.torch = pytest.importorskip("torch")
        self.array, self.from_dlpack = self.torch.tensor, self.torch.from_dlpack

    def address(self, tensor):
        return tensor.data_ptr()


class Jax:
    def __init__(self):
        jnp = pytest.importorskip("jax.numpy")
        self.array, self.from_dlpack = jnp.array, jnp.from_dlpack

    def address(self, array):
        return array.unsafe_buffer_pointer()


@pytest.fixture(params=[Torch, Jax])
def library(request):
    return request.param()


@pytest.mark.slow
def test_their_arrays_are_read_in_place(library):
    double = fs.jit(lambda x: x * 2, on="cpu")
    for dtype in ("bool", "uint8", "int32", "float16", "float32", "complex64"):
        theirs = library.array(X.astype(dtype))
        assert as_argument(theirs).ctypes.data == library.address(theirs)
    theirs = library.array(X)
    assert_array_equal(double(theirs), X * 2)
    assert_array_equal(fs.run(fs.from_dlpack(theirs.T) + theirs, on="cpu"), X.T + X)


@pytest.mark.slow
def test_our_arrays_are_shared_and_kept_alive(library):
    double = fs.jit(lambda x: x * 2, on="cpu")
    makers = double, fs.jit(lambda x: x * 2, on="cpu", resident=True), lambda x: fs.array(x * 2)
    for make in makers:
        ours = make(X)
        theirs = library.from_dlpack(ours)
        assert library.address(theirs) == np.asarray(ours).ctypes.data
        del ours
        double(X + 1)  # would take the buffer, if it were free
        assert_array_equal(np.asarray(theirs), X * 2)


@pytest.mark.slow
def test_a_tensor_is_read_afresh_and_can_be_assigned_to():
    tensor = Torch().array(X)
    total = fs.jit(lambda: fs.max(tensor), on="cpu")

    def clear(x):
        x[1:] = 0

    assert total() == X.max()
    fs.jit(clear, on="cpu")(tensor.T)
    assert total() == X[-1, 0] == tensor.max()


def test_numpy_gets_a_read_only_view_or_a_copy():
    ours = fs.array(X)
    shared, copied = np.from_dlpack(ours), np.from_dlpack(ours, copy=True)
    assert np.shares_memory(shared, np.asarray(ours)) and not shared.flags.writeable
    assert not np.shares_memory(copied, shared) and copied.flags.writeable
    for data in (np.float64(3), np.zeros((0, 2)), [True]):
        assert_array_equal(np.from_dlpack(fs.array(data)), np.asarray(data), strict=True)


def tensor_in(capsule, name, offset):
    """The address and the device in a `DLTensor`."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name) + offset
    device = (ctypes.c_int32 * 2).from_address(tensor + 8)
    return ctypes.c_void_p.from_address(tensor).value, tuple(device)


@pytest.mark.parametrize(
    ("version", "name", "offset"), [(None, b"dltensor", 0), ((1, 0), b"dltensor_versioned", 32)]
)
def test_a_devices_array_is_shared_where_it_is_and_then_stays_there(version, name, offset):
    context = fs.Context(Spare(1), memory_limit=2 * X.nbytes)
    ours = fs.run(fs.use(X) + 1, on=context, resident=True)
    before = fs.stats()
    capsule = ours.__dlpack__(max_version=version)
    address, device = tensor_in(capsule, name, offset)
    assert device == ours.__dlpack_device__() == (DLPACK_KIND, 1)
    assert fs.stats() == before
    with pytest.raises(MemoryError, match="other libraries use 16.4 kB"):
        fs.run(fs.use(X) + 1, on=context)
    context.close()
    contents = weakref.ref(ours._contents)
    del ours
    assert ctypes.string_at(address, X.nbytes) == (X + 1).tobytes()
    del capsule
    gc.collect()
    assert contents() is None and context.driver.closed and not context.driver.buffers


def test_a_devices_array_comes_to_the_host_on_request():
    with fs.Context(Spare()) as context:
        ours = fs.array(X, on=context)
        assert_array_equal(np.from_dlpack(ours, device="cpu"), X)
        with pytest.raises(BufferError):
            np.from_dlpack(ours, device="cpu", copy=False)
        described = ours.__cuda_array_interface__
        assert ctypes.string_at(described["data"][0], X.nbytes) == X.tobytes()
    assert ours.__dlpack_device__() == (1, 0) and not hasattr(ours, "__cuda_array_interface__")
