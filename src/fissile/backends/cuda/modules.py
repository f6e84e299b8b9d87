"""Cubins that are loaded on a card, and their kernels."""

import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu

from fissile.backends.cuda.calls import check
from fissile.backends.gpu.handles import LoadedKernel, Signature
from fissile.ir.errors import Unsupported


class _Module:
    def __init__(self, handle: Any) -> None:
        self.handle = handle


def _kernel(module: _Module, signature: Signature, processors: int) -> LoadedKernel:
    function = check(cu.cuModuleGetFunction(module.handle, signature.name.encode()))
    fit = check(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, signature.threads, 0))
    if not fit:
        raise Unsupported(
            f"a kernel needs more than this GPU can give a block of {signature.threads} threads: "
            "split it with fs.compute"
        )
    return LoadedKernel(signature, int(function), module, fit * processors)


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
        return [_kernel(module, signature, self._processors) for signature in signatures]

    def close(self) -> None:
        for handle in list(self._loaded):
            self._unload(handle)

    def _unload(self, handle: int) -> None:
        self._loaded.discard(handle)
        cu.cuModuleUnload(handle)
