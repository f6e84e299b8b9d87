"""One context's streams, kernels and memory on a card. A buffer is an address."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from fissile.backends.cuda import calls, lending, nvrtc
from fissile.backends.cuda.calls import SUCCESS, check, follow, new_stream
from fissile.backends.cuda.cards import Card
from fissile.backends.cuda.copies import SMALL, Channel
from fissile.backends.cuda.modules import Modules
from fissile.backends.cuda.pinned import PINNED, is_pinned
from fissile.backends.driver import DeviceArray, DeviceProgram
from fissile.backends.gpu.driver import GpuDriver
from fissile.backends.gpu.handles import LoadedKernel, Signature, Status
from fissile.backends.gpu.native.linkage import runtime
from fissile.backends.gpu.program import GpuProgram
from fissile.backends.gpu.queue import Queue
from fissile.ir.array import Program
from fissile.ir.types import DType
from fissile.schedule.gpu.target import STATUS_BYTES, cuda_target

#: DLPack's `stream` for a consumer that wants no waiting.
_NO_STREAM = -1


class CudaDriver(GpuDriver):
    lower_forms = ("ptx",)
    require_same_process = staticmethod(calls.require_same_process)

    def __init__(self, card: Card) -> None:
        super().__init__()
        self._card, self._context, self._pool = card, card.context, card.pool
        self._architecture = nvrtc.architecture(card.capability) or card.capability
        self.name, self.dlpack_device = card.name, (lending.CUDA, card.ordinal)
        self.gpu = cuda_target(self._architecture, card.processors)
        self.target, self.toolchain = self.gpu.name, nvrtc.toolchain(self._architecture)
        #: The buffers whose addresses other libraries have had.
        self._exposed: set[int] = set()
        self._modules = Modules(card.processors)
        native = runtime("cuda", calls.address_of)
        with self._context, ExitStack() as undo:

            def stream(priority: int = 0) -> Any:
                undo.callback(cu.cuStreamDestroy, made := new_stream(priority))
                return made

            self._up = undo.enter_context(closing(Channel(self._context)))
            self._down = undo.enter_context(closing(Channel(self._context)))
            #: For steps; to wait for other libraries' writes; and, most urgent, to set flags.
            self._stream, self._intake = stream(), stream()
            self._alarm = stream(check(cu.cuCtxGetStreamPriorityRange()))
            self._flags = self._report(16).view(np.int64)
            self._flags[:] = 0, 1
            self._handles = undo.pop_all()
        handles = int(self._context.handle), int(self._stream)
        self.queue = Queue(self, native, *handles, card.memory, calls.SPIN)

    def load(self, program: Program, fast_math: bool) -> DeviceProgram:
        return GpuProgram(self, program, fast_math)

    def _allocate(self, size: int) -> int:
        return self._pool.allocate(size)

    def free(self, buffer: Any) -> None:
        if buffer not in self._exposed:
            super().free(buffer)
        elif not calls.forked():
            self.release(buffer)

    def _free(self, buffer: int) -> None:
        after = None if self.queue.is_settled else self._stream
        # CuPy and PyTorch let go of an array while their kernels may still be waiting to read it.
        if buffer in self._exposed:
            self._exposed.discard(buffer)
            if after is not None:
                with suppress(RuntimeError, MemoryError), self._context:
                    follow(cu.CU_STREAM_LEGACY, after)
            after = cu.CU_STREAM_LEGACY
        self._pool.free(buffer, after)
        if after is self._stream:
            self.queue.leave_behind()

    def _upload(self, buffer: int, data: NDArray[Any]) -> None:
        self._up.upload(buffer, data)

    def _download(self, buffer: int, data: NDArray[Any]) -> None:
        self._down.download(buffer, data)

    def host_array(self, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
        if (size := dtype.itemsize * math.prod(shape)) >= SMALL:
            with self._context:
                if (room := PINNED.take(size, is_private=True)) is not None:
                    return np.ndarray(shape, dtype, room)
        return super().host_array(shape, dtype)

    def _receive(self, buffer: int, sender: Any, source: int, size: int) -> bool:
        self._up.receive(buffer, sender._context, source, size)
        return True

    def borrow(self, data: Any) -> DeviceArray | None:
        with self._context:  # PyTorch shares a tensor only while its card is the current one
            return lending.borrow(data, self._card.ordinal, self._intake)

    def expose(self, buffer: Any, stream: Any) -> int:
        if stream is None:  # `__cuda_array_interface__` names none, and may be read on any
            self.wait()
        elif stream != _NO_STREAM and not self.queue.is_settled:
            with self._context:
                follow(stream, self._stream)
        self._exposed.add(buffer)
        return int(buffer)

    def compile(self, source: str) -> bytes:
        return nvrtc.compile(source, self._architecture).cubin

    def disassemble(self, source: str) -> dict[str, str]:
        return {"ptx": nvrtc.ptx(source, self._architecture)}

    def link(self, binary: bytes, signatures: Sequence[Signature]) -> list[LoadedKernel]:
        with self._context:
            return self._modules.load(binary, signatures)

    def _report(self, size: int) -> NDArray[np.uint8]:
        pinned = PINNED.take(size)
        return np.empty(size, np.uint8) if pinned is None else pinned

    def new_status(self) -> Status:
        with self._context:
            report, mirror = self._report(STATUS_BYTES), 0
            if is_pinned(report):
                status, address = cu.cuMemHostGetDevicePointer(report.ctypes.data, 0)
                mirror = int(address) if status == SUCCESS else 0
        buffer = self._allocate(STATUS_BYTES)
        self._sizes[buffer] = STATUS_BYTES
        return Status(buffer, report, mirror, reads_block=not is_pinned(report))

    def set_flag(self, status: Status, is_set: bool) -> None:
        # A copy, since a memset may be a kernel, which would wait for a free multiprocessor.
        source, size = (self._flags[1:], 4) if is_set else (self._flags, 8)
        with self._context:
            check(cu.cuMemcpyHtoDAsync(status.buffer, source.ctypes.data, size, self._alarm))
            check(cu.cuStreamSynchronize(self._alarm))

    def error(self, code: int) -> Exception:
        return calls.error_for(cu.CUresult(code))

    def between(self, earlier: int, later: int) -> int:
        with self._context:
            return round(1e6 * float(check(cu.cuEventElapsedTime(earlier, later))))

    def _close(self) -> None:
        with self._context:
            self._modules.close()
            self._handles.close()
            self._pool.trim()
            PINNED.trim()
