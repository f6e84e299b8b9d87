"""Cubins that are loaded on a card, and their kernels."""

import struct
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from fissile.backends.cuda.calls import check
from fissile.backends.gpu.queue import LaunchCommand, LoadedKernel, Signature
from fissile.ir.errors import Unsupported

#: A kernel's parameters take at most 32,764 bytes.
_MOST_PARAMETERS = 4095


class _Module:
    def __init__(self, handle: Any) -> None:
        self.handle = handle


class CudaKernel(LoadedKernel):
    def __init__(self, module: _Module, signature: Signature, processors: int) -> None:
        self._module, self.threads = module, signature.threads
        self.function = check(cu.cuModuleGetFunction(module.handle, signature.name.encode()))
        self.layout = struct.Struct(f"={signature.buffers}Q{signature.integers}q")
        fit = check(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(self.function, self.threads, 0))
        if not fit:
            raise Unsupported(
                f"a kernel needs more than this GPU can give a block of {self.threads} threads: "
                "split it with fs.compute"
            )
        self.resident_blocks = fit * processors


class Parameters:
    """Room for one launch's parameters, which the driver copies before it returns."""

    def __init__(self) -> None:
        self._values = np.empty(_MOST_PARAMETERS, np.int64)
        self._places = self._values.ctypes.data + 8 * np.arange(_MOST_PARAMETERS, dtype=np.uint64)
        self._bytes = self._values.data
        self._address: int = self._places.ctypes.data

    def of(self, step: LaunchCommand) -> int:
        """The address of a pointer to each."""
        kernel, _, buffers, integers = step
        if None in buffers:
            buffers = tuple([buffer or 0 for buffer in buffers])
        kernel.layout.pack_into(self._bytes, 0, *buffers, *integers)
        return self._address


class Modules:
    """Its methods need the card's context."""

    def __init__(self, processors: int) -> None:
        self._processors = processors
        self._loaded: set[int] = set()
        #: Unloading may wait for running kernels, which the garbage collector must not do.
        self._dead: deque[int] = deque()

    def load(self, cubin: bytes, signatures: Sequence[Signature]) -> list[LoadedKernel]:
        while self._dead:
            try:
                self._unload(self._dead.popleft())
            except IndexError:  # another thread has taken the last
                break
        module = _Module(int(check(cu.cuModuleLoadData(cubin))))
        self._loaded.add(module.handle)
        weakref.finalize(module, self._dead.append, module.handle).atexit = False
        return [CudaKernel(module, signature, self._processors) for signature in signatures]

    def close(self) -> None:
        for handle in list(self._loaded):
            self._unload(handle)

    def _unload(self, handle: int) -> None:
        self._loaded.discard(handle)
        cu.cuModuleUnload(handle)
