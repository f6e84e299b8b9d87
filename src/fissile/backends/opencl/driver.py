"""One context's queues, programs and memory on an OpenCL device."""

import os
import struct
import threading
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from fissile.backends.driver import Buffer, Driver
from fissile.backends.exiting import awaited
from fissile.backends.gpu import queue
from fissile.backends.gpu.queue import STATUS_BYTES, Copy, Fill, GpuDriver, LaunchCommand, Signature
from fissile.backends.gpu.waiting import wait_until
from fissile.ir.contents import aligned_empty
from fissile.ir.errors import CompilerError
from fissile.ir.types import U8
from fissile.schedule.gpu.target import GpuTarget

FORKED = (
    "OpenCL cannot be used in a forked child of a process that has used it: start the child with "
    "multiprocessing's 'spawn' or 'forkserver' method, or run there with on='cpu'"
)
#: This module is first imported in order to load the drivers.
_OWNER = os.getpid()
_SHORT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.INVALID_BUFFER_SIZE,
)
_INTEGER = struct.Struct("q")
#: In seconds. On a CPU device a spinning thread would take a core from the kernel.
_SPIN = 2e-3
#: In seconds. A call that exit finds to take longer is likely to be waiting for a kernel.
_PATIENCE = 0.5
#: OpenCL does not tell a kernel's occupancy.
_BLOCKS_FOR_EACH_PROCESSOR = 4
#: Starts a "binary" that is only the source. PoCL makes a true one by compiling every kernel,
#: run or not, and then compiles each again for its size of block; it has a cache of its own.
_SOURCE = b"source:"


def require_same_process() -> None:
    if os.getpid() != _OWNER:
        raise RuntimeError(FORKED)


@contextmanager
def _calling(device: str) -> Iterator[None]:
    """Around calls of the driver, whose errors it turns into Python's own."""
    require_same_process()
    try:
        with awaited(_PATIENCE):
            yield
    except cl.Error as error:
        if error.code in _SHORT_OF_MEMORY:
            raise MemoryError(f"{device} is out of memory: {error}") from None
        raise RuntimeError(f"the OpenCL driver of {device} reports: {error}") from None


class _Turns:
    """Keeps the launches of one program from overlapping. PoCL 3 aborts if a kernel runs on two
    queues at once with grids of different sizes, even in different contexts."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._commands: Any = None
        self._event: Any = None

    def wait(self, commands: Any) -> None:
        if self._commands is not None and self._commands is not commands:
            self._commands.flush()
            wait_until(lambda: _has_ended(self._event), spin=0)

    def taken(self, commands: Any, event: Any) -> None:
        self._commands, self._event = commands, event


#: By source.
_TURNS: "weakref.WeakValueDictionary[bytes, _Turns]" = weakref.WeakValueDictionary()
_TURNS_LOCK = threading.Lock()


def _has_ended(event: Any) -> bool:
    """A failure has a status below that of completion."""
    return bool(event.command_execution_status <= cl.command_execution_status.COMPLETE)


class _Kernel(queue.LoadedKernel):
    def __init__(
        self, program: Any, signature: Signature, resident_blocks: int, turns: _Turns | None
    ) -> None:
        self.handle, self.threads = cl.Kernel(program, signature.name), signature.threads
        self.resident_blocks = resident_blocks
        self._turns, self._lock = turns, turns.lock if turns else threading.Lock()

    def launch(self, commands: Any, step: LaunchCommand) -> None:
        with self._lock:
            if self._turns:
                self._turns.wait(commands)
            for place, arg in enumerate([*step.buffers, *map(_INTEGER.pack, step.integers)]):
                self.handle.set_arg(place, arg)
            size = step.blocks * self.threads
            event = cl.enqueue_nd_range_kernel(commands, self.handle, (size,), (self.threads,))
            if self._turns:
                self._turns.taken(commands, event)


class _Queue(queue.Queue):
    def __init__(self, driver: "OpenClDriver", name: str) -> None:
        super().__init__()
        self.name, self._driver = name, driver
        timed = cl.command_queue_properties.PROFILING_ENABLE
        self._commands = cl.CommandQueue(driver.context, properties=timed)
        self._report = np.empty(STATUS_BYTES, U8)
        #: The event of a copy to the host waits for it when it is collected, deaf to Ctrl-C.
        self._reads: list[Any] = []
        # A CPU device's threads are all taken by a kernel, so a write would wait for its end.
        self._shared = aligned_empty((STATUS_BYTES,), U8) if driver.is_cpu else None
        flags = cl.mem_flags.READ_WRITE | (cl.mem_flags.USE_HOST_PTR if driver.is_cpu else 0)
        self.status = cl.Buffer(driver.context, flags, STATUS_BYTES, self._shared)

    def submit(self, step: queue.Step) -> None:
        with _calling(self._driver.name):
            self._enqueue(step)

    def _enqueue(self, step: queue.Step) -> None:
        match step:
            case LaunchCommand(kernel):
                kernel.launch(self._commands, step)
            case Fill(buffer, byte, size):
                wide = np.full(1 if size % 8 else 8, byte, U8)
                cl.enqueue_fill_buffer(self._commands, buffer, wide, 0, size)
            case Copy(to, source, size):
                cl.enqueue_copy(self._commands, to, source, byte_count=size)

    def read(self, size: int) -> bytes:
        report = self._report[:size]
        with _calling(self._driver.name):
            self._reads.append(
                cl.enqueue_copy(self._commands, report, self.status, is_blocking=False)
                if size
                else self.mark()
            )
            self._commands.flush()
            self._poll(self._reads[-1])
        self._reads.clear()
        return report.tobytes()

    def interrupt(self) -> None:
        if self._shared is not None:
            self._shared[0] = 1
        else:
            cl.enqueue_copy(self._driver.alarm, self.status, np.ones(1, np.int32))

    def mark(self) -> Any:
        return cl.enqueue_marker(self._commands)

    def wait_for(self, mark: Any) -> None:
        with _calling(self._driver.name):
            self._commands.flush()
        self._poll(mark)

    def _poll(self, mark: Any) -> None:
        """Until `mark`, which has been flushed, has happened."""
        spin = 0 if self._driver.is_cpu else _SPIN
        wait_until(lambda: _has_ended(mark), spin)
        if (status := mark.command_execution_status) != cl.command_execution_status.COMPLETE:
            raise RuntimeError(
                f"the OpenCL driver reports {cl.status_code.to_string(status, '%d')}"
            )

    def between(self, earlier: Any, later: Any) -> int:
        return max(0, int(later.profile.end - earlier.profile.end))


class OpenClDriver(GpuDriver):
    def __init__(self, name: str, context: Any, target: GpuTarget, is_cpu: bool) -> None:
        super().__init__()
        self.name, self.context, self.gpu, self.is_cpu = name, context, target, is_cpu
        self.target = target.name
        [self._device] = context.devices
        exact = self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = ["-cl-std=CL1.2", "-w"] + ["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(
            exact
        )
        versions = self._device.platform.version, self._device.driver_version
        self.toolchain = " ".join([target.name, *versions, *self._options])
        self.is_pocl = self._device.platform.name == "Portable Computing Language"
        with _calling(name):
            queues = [cl.CommandQueue(context) for _ in range(3)]
        self._uploads, self._downloads, self.alarm = queues
        self._queues = 0

    def allocate(self, size: int) -> Buffer:
        if size > self._device.max_mem_alloc_size:
            raise MemoryError
        with _calling(self.name):
            buffer: Buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)
            if not self.is_cpu:  # drivers put it off until first use, too late for an eviction
                undefined = cl.mem_migration_flags.CONTENT_UNDEFINED
                cl.enqueue_migrate_mem_objects(self._uploads, [buffer], undefined).wait()
        return buffer

    def free(self, buffer: Any) -> None:
        if os.getpid() == _OWNER:
            buffer.release()

    def upload(self, buffer: Any, data: NDArray[Any]) -> None:
        with _calling(self.name):
            cl.enqueue_copy(self._uploads, buffer, data.reshape(-1).view(U8))

    def download(self, buffer: Any, data: NDArray[Any]) -> None:
        with _calling(self.name):
            cl.enqueue_copy(self._downloads, data.reshape(-1).view(U8), buffer)

    def receive(self, buffer: Any, sender: Driver, source: Any, size: int) -> bool:
        if not (isinstance(sender, OpenClDriver) and sender.context is self.context):
            return False
        with _calling(self.name):
            cl.enqueue_copy(self._uploads, buffer, source, byte_count=size).wait()
        return True

    def build(self, code: str | bytes, options: Sequence[str] = ()) -> Any:
        """A program from source, or from a binary."""
        require_same_process()
        given: Any = (code,) if isinstance(code, str) else ([self._device], [code])
        options = [*self._options, *options]
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                return cl.Program(self.context, *given).build(options, cache_dir=False)
        except cl.Error as error:
            raise CompilerError(f"emit: {self.target} has refused a kernel: {error}") from None

    def compile(self, source: str) -> bytes:
        return _SOURCE + source.encode() if self.is_pocl else bytes(self.build(source).binaries[0])

    def link(self, binary: bytes, signatures: Sequence[Signature]) -> list[queue.LoadedKernel]:
        turns = None
        if binary.startswith(_SOURCE):
            with _TURNS_LOCK:
                turns = _TURNS.setdefault(binary, _Turns())
            program = self.build(binary.removeprefix(_SOURCE).decode())
        else:
            program = self.build(binary)
        resident = self.gpu.processors * _BLOCKS_FOR_EACH_PROCESSOR
        with _calling(self.name):
            return [_Kernel(program, signature, resident, turns) for signature in signatures]

    def new_queue(self) -> queue.Queue:
        self._queues += 1
        with _calling(self.name):
            return _Queue(self, f"queue {self._queues}")

    def close(self) -> None:
        self.idle.clear()
