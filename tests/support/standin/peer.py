"""Another library that keeps arrays on the stand-in's cards, as CuPy and PyTorch do.

Its writes are queued on a stream, and so stay undone unless a reader is made to wait for them.
"""

import ctypes

import numpy as np
from cuda.bindings import driver as cu

import fissile as fs
from fissile.backends.cuda.calls import Primary, check, new_event, new_stream
from fissile.language.interop import dlpack

LEGACY = 1


class Memory:
    """`view(items)`, where `items` is being copied to a card."""

    def __init__(self, items, view=lambda x: x, ordinal=0, stream=None):
        fs.devices()
        self.context, self.ordinal = Primary(ordinal), ordinal
        self.items = view(items := np.array(items, order="C"))
        with self.context:
            self.stream = stream or int(new_stream())
            self.start = int(check(cu.cuMemAlloc(max(1, items.nbytes))))
            if items.size:
                check(cu.cuMemcpyHtoDAsync(self.start, items, items.nbytes, self.stream))
        self.address = self.start + self.items.ctypes.data - items.ctypes.data

    def described(self):
        return {**self.items.__array_interface__, "data": (self.address, False)}

    def __del__(self):
        with self.context:
            cu.cuMemFree(self.start)


class ByInterface(Memory):
    @property
    def __cuda_array_interface__(self):
        return self.described() | ({} if self.stream == LEGACY else {"stream": self.stream})


class ByDLPack(Memory):
    dtype = property(lambda self: f"peer.{self.items.dtype}")
    shape = property(lambda self: self.items.shape)

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device == (1, 0):
            return self.items.copy().__dlpack__(max_version=max_version)
        assert type(stream) is int
        assert int(check(cu.cuCtxGetCurrent())) == int(self.context.handle), "as PyTorch demands"
        check(cu.cuEventRecord(event := new_event(), self.stream))
        check(cu.cuStreamWaitEvent(stream, event, 0))
        cu.cuEventDestroy(event)
        # NumPy makes the capsule, with its strides, for memory that it does not read.
        view = np.asarray(dlpack._Memory(self.described(), self))
        capsule = view.__dlpack__(max_version=max_version)
        _fields(capsule)[1] = 2 | self.ordinal << 32
        return capsule


class ByOldDLPack(ByDLPack):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


def _fields(capsule):
    """The first two words of its tensor: the address, and the device."""
    name = dlpack._python("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)
    get = dlpack._python("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return (ctypes.c_uint64 * 2).from_address(get(capsule, name) + 32 * name.endswith(b"versioned"))


def read(address, like, ordinal=0, stream=LEGACY):
    found = np.empty(like.shape, like.dtype)
    with Primary(ordinal):
        check(cu.cuMemcpyDtoHAsync(found, address, found.nbytes, stream))
    return found


def take(array):
    """A capsule from `array`, and the address and the device in it."""
    capsule = array.__dlpack__(stream=LEGACY, max_version=(1, 0))
    address, device = _fields(capsule)
    return capsule, address, (device & 0xFFFFFFFF, device >> 32)
