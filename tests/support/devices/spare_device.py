"""A small back end with memory of its own, which the host reaches only through its driver.

It is strict: fresh and freed memory is poisoned, and a buffer that is dead or another driver's is
an error. The reference interpreter does its computing.
"""

import itertools

import numpy as np

from fissile.backends import reference
from fissile.backends.counts import count
from fissile.backends.driver import Device, DeviceArray, DeviceProgram, Driver

POISON = 0xAB
#: It passes for a CUDA device, though its addresses are the host's.
DLPACK_KIND = 2
_handles = itertools.count()


class Spare(Device):
    description = "a device for tests"
    _speed = 0.5
    _lacks = frozenset([np.dtype(np.complex128)])

    def __init__(self, number=0, memory=1 << 30):
        self.name, self.number, self.memory = f"spare:{number}", number, memory

    def _open(self):
        return SpareDriver(self)


def devices():
    return [Spare(0), Spare(1)]


class Tensor:
    """Another library's array on a spare device."""

    def __init__(self, items, number=0):
        self.items, self.number = items, number
        self.dtype, self.shape = f"library.{items.dtype}", items.shape

    def __dlpack_device__(self):
        return DLPACK_KIND, self.number

    def __dlpack__(self, *, dl_device=None, **options):
        assert dl_device == (1, 0), "the host cannot read it"
        return self.items.copy().__dlpack__(**options)


class SpareDriver(Driver):
    target = "spare"

    def __init__(self, device):
        self.capacity, self.dlpack_device = device.memory, (DLPACK_KIND, device.number)
        self.buffers, self.peak, self.closed = {}, 0, False
        #: Called with "upload", "run" or "download" as each begins.
        self.hook = lambda step: None

    @property
    def used(self):
        return sum(buffer.size for buffer in list(self.buffers.values()))

    def allocate(self, size):
        assert size > 0 and not self.closed
        if self.used + size > self.capacity:
            raise MemoryError
        handle = next(_handles)
        self.buffers[handle] = np.full(size, POISON, np.uint8)
        self.peak = max(self.peak, self.used)
        return handle

    def free(self, buffer):
        assert not self.closed
        self.buffers.pop(buffer).fill(POISON)

    def view(self, buffer, like):
        if isinstance(buffer, Tensor):
            return buffer.items
        return np.ndarray(like.shape, like.dtype, self.buffers[buffer])

    def upload(self, buffer, data):
        assert data.flags.c_contiguous and data.size
        self.hook("upload")
        self.view(buffer, data)[...] = data

    def download(self, buffer, data):
        self.hook("download")
        data[...] = self.view(buffer, data)

    def receive(self, buffer, sender, source, size):
        self.buffers[buffer][:size] = sender.buffers[source][:size]
        return True

    def borrow(self, data):
        if data.__dlpack_device__() != self.dlpack_device:
            return None
        return DeviceArray(data, data.items.dtype, data.shape, data.items.strides)

    def expose(self, buffer, stream):
        return self.buffers[buffer].ctypes.data

    def load(self, program, fast_math):
        return SpareProgram(self, program)

    def close(self):
        assert not self.closed
        self.closed = True


class SpareProgram(DeviceProgram):
    def __init__(self, driver, program):
        self.driver, self.program = driver, program

    def run(self, args, call):
        assert not any(isinstance(arg, np.ndarray) for arg in args), "host memory on the device"
        self.driver.hook("run")
        call.cancellation.check()
        count("launches")
        views = [self.driver.view(a.buffer, a) if isinstance(a, DeviceArray) else a for a in args]
        return [self.stored(r, call) if r.ndim else r for r in reference.run(self.program, views)]

    def stored(self, result, call):
        array = DeviceArray.dense(call.allocate(result.nbytes), result.dtype, result.shape)
        self.driver.view(array.buffer, array)[...] = result
        return call.result(array)
