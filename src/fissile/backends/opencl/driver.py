"""One context's queues, programs and memory on an OpenCL device."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from fissile.backends.driver import DeviceProgram
from fissile.backends.exiting import awaited
from fissile.backends.gpu.driver import GpuDriver
from fissile.backends.gpu.handles import LoadedKernel, Signature, Status
from fissile.backends.gpu.native.linkage import runtime
from fissile.backends.gpu.program import GpuProgram
from fissile.backends.gpu.queue import Queue
from fissile.backends.opencl.hardware import Hardware, require_same_process
from fissile.diagnostics.quiet import unwarned
from fissile.ir.array import Program
from fissile.ir.contents import aligned_empty
from fissile.ir.errors import CompilerError
from fissile.ir.types import U8
from fissile.schedule.gpu.target import STATUS_BYTES

_SHORT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.INVALID_BUFFER_SIZE,
)
#: In seconds. On a CPU device a spinning thread would take a core from the kernel.
_SPIN = 2e-3
#: In seconds. A call that exit finds to take longer is likely to be waiting for a kernel.
_PATIENCE = 0.5
#: OpenCL does not tell a kernel's occupancy.
_BLOCKS_FOR_EACH_PROCESSOR = 4
#: Starts a "binary" that is only the source. PoCL makes a true one by compiling every kernel,
#: run or not, and then compiles each again for its size of block; it has a cache of its own.
_SOURCE = b"source:"


@contextmanager
def _calling(device: str) -> Iterator[None]:
    """Around calls of the driver, whose errors it turns into Python's own."""
    require_same_process()
    try:
        with awaited(_PATIENCE):
            yield
    except cl.Error as error:
        raise _error(device, error.code, str(error)) from None


def _error(device: str, code: int, words: str) -> Exception:
    if code in _SHORT_OF_MEMORY:
        return MemoryError(f"{device} is out of memory: {words}")
    return RuntimeError(f"the OpenCL driver of {device} reports: {words}")


def _address_of(function: str) -> int:
    """The one that pyopencl calls: the process's own, or else that of the loader that it links."""
    if sys.platform == "win32":
        found = ctypes.CDLL("OpenCL.dll")[function]
    else:
        found = getattr(ctypes.CDLL(None), function, None) or ctypes.CDLL(cl._cl.__file__)[function]
    return ctypes.cast(found, ctypes.c_void_p).value or 0


class OpenClDriver(GpuDriver):
    """A buffer is the address of a `cl_mem`."""

    require_same_process = staticmethod(require_same_process)

    def __init__(self, device: Hardware) -> None:
        super().__init__()
        name, context, target = device.name, device.context, device.target
        self.name, self.context, self.gpu, self.is_cpu = name, context, target, device.is_cpu
        self.target = target.name
        [self._device] = context.devices
        exact = self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = ["-cl-std=CL1.2", "-w"] + ["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(
            exact
        )
        self.is_pocl = self._device.platform.name == "Portable Computing Language"
        with _calling(name):
            self._uploads, self._downloads, self._alarm = [
                cl.CommandQueue(context) for _ in range(3)
            ]
            # PoCL 3 aborts if one program runs on two queues at once, with grids of different
            # sizes. So its contexts share a queue, and each of its devices has programs of its own.
            self._commands = device.shared_queue if self.is_pocl else device.new_queue()
        self._options += [f"-DDEVICE={device.number}"] * self.is_pocl
        versions = self._device.platform.version, self._device.driver_version
        self.toolchain = " ".join([target.name, *versions, *self._options])
        self._buffers: dict[int, Any] = {}
        #: For each status on a CPU device: its memory. A kernel takes all of that device's threads,
        #: so a write through the driver would wait for its end.
        self._shared: dict[int, NDArray[Any]] = {}
        native, spin = runtime("opencl", _address_of), 0 if self.is_cpu else _SPIN
        self.queue = Queue(self, native, 0, self._commands.int_ptr, device.memory, spin)

    def load(self, program: Program, fast_math: bool) -> DeviceProgram:
        return GpuProgram(self, program, fast_math)

    def _allocate(self, size: int, memory: NDArray[Any] | None = None) -> int:
        if size > self._device.max_mem_alloc_size:
            raise MemoryError
        flags = cl.mem_flags.READ_WRITE | (0 if memory is None else cl.mem_flags.USE_HOST_PTR)
        with _calling(self.name):
            buffer = cl.Buffer(self.context, flags, size, memory)
            if not self.is_cpu:  # drivers put it off until first use, too late for an eviction
                undefined = cl.mem_migration_flags.CONTENT_UNDEFINED
                cl.enqueue_migrate_mem_objects(self._uploads, [buffer], undefined).wait()
        self._buffers[buffer.int_ptr] = buffer
        return int(buffer.int_ptr)

    def _free(self, buffer: int) -> None:
        """The driver keeps it for the commands that are queued."""
        self._buffers.pop(buffer).release()

    def _upload(self, buffer: int, data: NDArray[Any]) -> None:
        with _calling(self.name):
            cl.enqueue_copy(self._uploads, self._buffers[buffer], data.reshape(-1).view(U8))

    def _download(self, buffer: int, data: NDArray[Any]) -> None:
        with _calling(self.name):
            cl.enqueue_copy(self._downloads, data.reshape(-1).view(U8), self._buffers[buffer])

    def _receive(self, buffer: int, sender: Any, source: int, size: int) -> bool:
        if sender.context is not self.context:
            return False
        with _calling(self.name):
            ends = self._buffers[buffer], sender._buffers[source]
            cl.enqueue_copy(self._uploads, *ends, byte_count=size).wait()
        return True

    def build(self, code: str | bytes, options: Sequence[str] = ()) -> Any:
        """A program from source, or from a binary."""
        require_same_process()
        given: Any = (code,) if isinstance(code, str) else ([self._device], [code])
        options = [*self._options, *options]
        try:
            with unwarned(cl.CompilerWarning):
                return cl.Program(self.context, *given).build(options, cache_dir=False)
        except cl.Error as error:
            raise CompilerError(f"emit: {self.target} has refused a kernel: {error}") from None

    def compile(self, source: str) -> bytes:
        return _SOURCE + source.encode() if self.is_pocl else bytes(self.build(source).binaries[0])

    def link(self, binary: bytes, signatures: Sequence[Signature]) -> list[LoadedKernel]:
        is_source = binary.startswith(_SOURCE)
        program = self.build(binary.removeprefix(_SOURCE).decode() if is_source else binary)
        resident = self.gpu.processors * _BLOCKS_FOR_EACH_PROCESSOR
        with _calling(self.name):
            kernels = [(each, cl.Kernel(program, each.name)) for each in signatures]
        return [LoadedKernel(each, kernel.int_ptr, kernel, resident) for each, kernel in kernels]

    def new_status(self) -> Status:
        memory = aligned_empty((STATUS_BYTES,), U8) if self.is_cpu else None
        buffer = self._allocate(STATUS_BYTES, memory)
        self._sizes[buffer] = STATUS_BYTES
        if memory is not None:
            self._shared[buffer] = memory
        return Status(buffer, np.empty(STATUS_BYTES, U8))

    def set_flag(self, status: Status, is_set: bool) -> None:
        if is_set and status.buffer in self._shared:
            self._shared[status.buffer][0] = 1
            return
        words = np.array([1] if is_set else [0, 0], np.int32)
        with _calling(self.name):
            cl.enqueue_copy(self._alarm, self._buffers[status.buffer], words)

    def error(self, code: int) -> Exception:
        return _error(self.name, code, cl.status_code.to_string(code, "%d"))

    def between(self, earlier: int, later: int) -> int:
        start, end = (cl.Event.from_int_ptr(event).profile.end for event in (earlier, later))
        return max(0, int(end - start))

    def _close(self) -> None:
        self._shared.clear()
