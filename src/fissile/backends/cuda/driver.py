"""One context's streams, kernels and memory on a card. A buffer is an address."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from fissile.backends.cuda import lending, nvrtc
from fissile.backends.cuda.calls import forked, new_stream
from fissile.backends.cuda.cards import Card
from fissile.backends.cuda.copies import SMALL, Channel
from fissile.backends.cuda.modules import Modules
from fissile.backends.cuda.pinned import PINNED
from fissile.backends.cuda.streams import Alarm, Stream
from fissile.backends.driver import DeviceArray, Driver
from fissile.backends.gpu.queue import GpuDriver, LoadedKernel, Queue, Signature
from fissile.ir.types import DType
from fissile.schedule.gpu.target import cuda_target


class CudaDriver(GpuDriver):
    lower_forms = ("ptx",)

    def __init__(self, card: Card) -> None:
        super().__init__()
        self._card, self._context, self._pool = card, card.context, card.pool
        self._architecture = nvrtc.architecture(card.capability) or card.capability
        self.name, self.dlpack_device = card.name, (lending.CUDA, card.ordinal)
        self.gpu = cuda_target(self._architecture, card.processors)
        self.target, self.toolchain = self.gpu.name, nvrtc.toolchain(self._architecture)
        self._buffers: set[int] = set()
        #: Those whose addresses other libraries have had.
        self._exposed: set[int] = set()
        self._streams: list[Stream] = []
        self._modules = Modules(card.processors)
        with self._context, ExitStack() as undo:
            self._up = undo.enter_context(closing(Channel(self._context)))
            self._down = undo.enter_context(closing(Channel(self._context)))
            self._alarm = undo.enter_context(closing(Alarm(card)))
            #: Waits for other libraries' writes.
            self._intake = new_stream()
            undo.pop_all()

    def allocate(self, size: int) -> int:
        address = self._pool.allocate(size)
        self._buffers.add(address)
        return address

    def free(self, buffer: Any) -> None:
        if forked():
            return
        # CuPy and PyTorch let go of an array while their kernels may still be waiting to read it.
        after = cu.CU_STREAM_LEGACY if buffer in self._exposed else None
        self._buffers.discard(buffer)
        self._exposed.discard(buffer)
        self._pool.free(buffer, after)

    def upload(self, buffer: Any, data: NDArray[Any]) -> None:
        self._up.upload(buffer, data)

    def download(self, buffer: Any, data: NDArray[Any]) -> None:
        self._down.download(buffer, data)

    def host_array(self, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
        if (size := dtype.itemsize * math.prod(shape)) >= SMALL:
            with self._context:
                if (room := PINNED.take(size, is_private=True)) is not None:
                    return np.ndarray(shape, dtype, room)
        return super().host_array(shape, dtype)

    def receive(self, buffer: Any, sender: Driver, source: Any, size: int) -> bool:
        if not isinstance(sender, CudaDriver):
            return False
        self._up.receive(buffer, sender._context, source, size)
        return True

    def borrow(self, data: Any) -> DeviceArray | None:
        with self._context:  # PyTorch shares a tensor only while its card is the current one
            return lending.borrow(data, self._card.ordinal, self._intake)

    def expose(self, buffer: Any, stream: Any) -> int:
        """No stream need wait: an array is complete before anything can refer to it."""
        self._exposed.add(buffer)
        return int(buffer)

    def compile(self, source: str) -> bytes:
        return nvrtc.compile(source, self._architecture).cubin

    def disassemble(self, source: str) -> dict[str, str]:
        return {"ptx": nvrtc.ptx(source, self._architecture)}

    def link(self, binary: bytes, signatures: Sequence[Signature]) -> list[LoadedKernel]:
        with self._context:
            return self._modules.load(binary, signatures)

    def new_queue(self) -> Queue:
        with self._context:
            stream = Stream(self._card, f"stream {len(self._streams) + 1}", self._alarm)
        self._streams.append(stream)
        return stream

    def close(self) -> None:
        if forked():
            return
        for buffer in list(self._buffers):
            self.free(buffer)
        with self._context:
            parts: list[Any] = [*self._streams, self._up, self._down, self._alarm, self._modules]
            for part in parts:
                part.close()
            cu.cuStreamDestroy(self._intake)
            self._pool.trim()
            PINNED.trim()
