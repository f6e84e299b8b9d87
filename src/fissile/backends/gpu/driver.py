"""What a CUDA or OpenCL driver implements in Python. Steps go through its `commands`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from fissile.backends.driver import Driver
from fissile.backends.gpu.handles import LoadedKernel, Signature, Status
from fissile.backends.gpu.queue import Queue
from fissile.schedule.gpu.target import GpuTarget


class GpuDriver(Driver):
    """A buffer is an integer. The methods that start with `_` need not know of queued steps."""

    vector_bits = 128
    #: "cuda:0".
    name: str
    gpu: GpuTarget
    queue: Queue
    #: All that a binary depends on beside its source: compiler, version, options, architecture.
    toolchain: str
    #: The names of what `disassemble` gives.
    lower_forms: tuple[str, ...] = ()

    def __init__(self) -> None:
        #: Of each buffer that the driver has given, in use or cached.
        self._sizes: dict[int, int] = {}

    def allocate(self, size: int) -> int:
        self.require_same_process()
        if buffer := self.queue.take(size):
            return buffer
        try:
            buffer = self._allocate(size)
        except MemoryError:
            self.queue.trim_device()
            buffer = self._allocate(size)
        self._sizes[buffer] = size
        return buffer

    def free(self, buffer: Any) -> None:
        if not self.queue.is_forked:
            self.queue.put(buffer, self._sizes[buffer])

    def upload(self, buffer: Any, data: NDArray[Any]) -> None:
        self.wait()
        self._upload(buffer, data)

    def download(self, buffer: Any, data: NDArray[Any]) -> None:
        self.wait()
        self._download(buffer, data)

    def receive(self, buffer: Any, sender: Driver, source: Any, size: int) -> bool:
        if type(sender) is not type(self):
            return False
        self.wait()
        sender.wait()
        return self._receive(buffer, sender, source, size)

    def wait(self) -> None:
        self.require_same_process()
        self.queue.settle()

    def close(self) -> None:
        if not self.queue.is_forked:
            self.queue.close()
            for buffer in list(self._sizes):
                self.release(buffer)
            self._close()

    def release(self, buffer: int) -> None:
        """Gives a buffer back to the driver, after the steps that calls have left in the queue."""
        del self._sizes[buffer]
        self._free(buffer)

    @abstractmethod
    def require_same_process(self) -> None:
        """Raises an error in a forked child."""

    @abstractmethod
    def _allocate(self, size: int) -> int: ...

    @abstractmethod
    def _free(self, buffer: int) -> None:
        """It neither waits nor raises. Unless the queue `is_settled`, steps may still use it."""

    @abstractmethod
    def _upload(self, buffer: int, data: NDArray[Any]) -> None: ...

    @abstractmethod
    def _download(self, buffer: int, data: NDArray[Any]) -> None: ...

    @abstractmethod
    def _receive(self, buffer: int, sender: Any, source: int, size: int) -> bool: ...

    @abstractmethod
    def _close(self) -> None:
        """Frees its statuses, kernels and streams."""

    @abstractmethod
    def compile(self, source: str) -> bytes:
        """The binary of all of a plan's kernels. Floats are strict: no contraction, no flushing to
        zero, exact division and roots; `fast_math` is already in the source. A source that does not
        compile is a `CompilerError` with the log."""

    @abstractmethod
    def link(self, binary: bytes, signatures: Sequence[Signature]) -> list[LoadedKernel]:
        """Loads a binary from `compile`, perhaps that of another process. The code may be unloaded
        when all of these kernels have been collected."""

    def disassemble(self, source: str) -> dict[str, str]:
        """For `fs.explain`: lower forms of `source` by name, such as "ptx"."""
        return {}

    @abstractmethod
    def new_status(self) -> Status:
        """It lives as long as the driver, and may have any contents."""

    @abstractmethod
    def set_flag(self, status: Status, is_set: bool) -> None:
        """Sets the first word of a status to 0, or its first half to other than 0. That is done
        when it returns, even under a running kernel."""

    @abstractmethod
    def error(self, code: int) -> Exception:
        """For a code from one of its commands."""

    @abstractmethod
    def between(self, earlier: int, later: int) -> int:
        """The nanoseconds between two timed events that have happened."""
