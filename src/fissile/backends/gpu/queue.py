"""What a CUDA or OpenCL driver implements, beside memory, so that the shared runner can use it.

The runner lowers, emits, caches, counts and profiles. For each call it takes a `Queue` that no
other call is using, submits steps to it, and always waits for it before it frees or returns a
buffer. So `Driver.allocate` and `free` need know nothing of queues, provided that a new buffer may
be used on any of them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from fissile.backends.driver import Buffer, DeviceProgram, Driver
from fissile.ir.array import Program
from fissile.schedule.gpu.target import STATUS_BYTES as STATUS_BYTES
from fissile.schedule.gpu.target import GpuTarget


class Signature(NamedTuple):
    """An `extern "C"` kernel. Each parameter takes 8 bytes: the buffers, then `long long`s."""

    name: str
    buffers: int
    integers: int
    #: In each block. Grids and blocks have one dimension, and shared memory is static.
    threads: int


class LoadedKernel(ABC):
    """A loaded kernel. Several queues may launch it at once."""

    #: How many of its blocks the whole device runs at one time, from its occupancy.
    resident_blocks: int


class LaunchCommand(NamedTuple):
    kernel: Any
    #: From 1 to 2**31 - 1.
    blocks: int
    #: From `Driver.allocate` or `borrow`, or `Queue.status`. None is a null pointer.
    buffers: tuple[Buffer, ...]
    #: Python ints in the range of `int64`.
    integers: tuple[int, ...]


class Fill(NamedTuple):
    """Sets the first `size` bytes of `buffer` to `byte`. `size` is positive."""

    buffer: Buffer
    byte: int
    size: int


class Copy(NamedTuple):
    """Copies the first `size` bytes of one buffer to another. `size` is positive."""

    to: Buffer
    source: Buffer
    size: int


Step: TypeAlias = LaunchCommand | Fill | Copy


class Recording(ABC):
    @abstractmethod
    def replay(self) -> None:
        """Submits all of its steps to the queue that recorded it."""

    @abstractmethod
    def close(self) -> None:
        """Called once its replays have finished."""


class Queue(ABC):
    """Runs steps in order. One thread uses it at a time, inside `with queue`."""

    #: For the profiler's lane: "stream 1".
    name: str
    #: `STATUS_BYTES` of device memory with any contents, which live as long as the queue.
    status: Buffer
    #: Where kernels whose dialect `mirrors` also write: the host's memory, or else the status.
    mirror: Buffer = None
    #: Between calls: whether the status is known to be zeros.
    is_clear = False

    def __init__(self) -> None:
        #: The runner's own. The queue closes the recordings among them when it is closed.
        self.graphs: dict[Hashable, Recording | None] = {}

    def __enter__(self) -> None:  # noqa: B027
        """Readies this thread for the driver."""

    def __exit__(self, *details: object) -> None:  # noqa: B027
        """Leaves the thread as it was."""

    def outside(self, function: Callable[[], Any]) -> Any:
        """Calls other people's code with the thread as it was before `with`."""
        return function()

    @abstractmethod
    def submit(self, step: Step) -> None:
        """Returns without waiting."""

    @abstractmethod
    def read(self, size: int) -> bytes:
        """Waits for all steps, then gives the first `size` bytes of `status`, which may be 0.

        Ctrl-C must get through. The runner then calls `interrupt`, and `read` again.
        """

    def glance(self, size: int) -> bytes:
        """As `read`, but it may give the mirror, which takes no copy. That holds the status as it
        was last read, and what kernels have written to it since."""
        return self.read(size)

    @abstractmethod
    def interrupt(self) -> None:
        """From any thread: sets the first 4 bytes of `status` to other than 0, under a running
        kernel too. The write is done when it returns."""

    @abstractmethod
    def mark(self) -> Any:
        """An event that happens when the steps so far are done, with its time."""

    @abstractmethod
    def wait_for(self, mark: Any) -> None:
        """Waits for `mark`, and lets Ctrl-C through. It keeps a loop from running far ahead."""

    @abstractmethod
    def between(self, earlier: Any, later: Any) -> int:
        """The nanoseconds between two marks that have happened."""

    def release(self, mark: Any) -> None:  # noqa: B027
        """The last use of `mark`, which has happened."""

    def record(self, steps: Sequence[Step]) -> Recording | None:
        """Steps as one graph, without running them; None if there are no graphs."""
        return None


class GpuDriver(Driver):
    """Its `close` frees the queues and kernels that it has made."""

    vector_bits = 128
    #: "cuda:0".
    name: str
    gpu: GpuTarget
    #: All that a binary depends on beside its source: compiler, version, options, architecture.
    toolchain: str
    #: The names of what `disassemble` gives.
    lower_forms: tuple[str, ...] = ()

    def __init__(self) -> None:
        #: Queues that no call is using. The runner keeps the list.
        self.idle: list[Queue] = []

    @abstractmethod
    def compile(self, source: str) -> bytes:
        """The binary of all of a plan's kernels. Floats are strict: no contraction, no flushing to
        zero, exact division and roots; `fast_math` is already in the source. A source that does not
        compile is a `CompilerError` with the log."""

    @abstractmethod
    def link(self, binary: bytes, signatures: Sequence[Signature]) -> list[LoadedKernel]:
        """Loads a binary from `compile`, perhaps that of another process. The code may be unloaded
        when all of these kernels have been collected."""

    @abstractmethod
    def new_queue(self) -> Queue: ...

    def disassemble(self, source: str) -> dict[str, str]:
        """For `fs.explain`: lower forms of `source` by name, such as "ptx"."""
        return {}

    def load(self, program: Program, fast_math: bool) -> DeviceProgram:
        from fissile.backends.gpu.program import GpuProgram

        return GpuProgram(self, program, fast_math)
