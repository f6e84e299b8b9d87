"""Calling NVIDIA's driver: its errors as exceptions, its per-thread context, and waiting."""

import os
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cu

from fissile.backends.gpu.waiting import wait_until

SUCCESS = cu.CUresult.CUDA_SUCCESS
_NOT_READY = cu.CUresult.CUDA_ERROR_NOT_READY
#: In seconds. Most calls end sooner, and even the shortest sleep would slow them.
_SPIN = 2e-3
#: So many come first, with nothing between them.
_EAGER_QUERIES = 200

FORKED = (
    "CUDA cannot be used in a forked child of a process that has used it: start the child with "
    "multiprocessing's 'spawn' or 'forkserver' method, or run there with on='cpu'"
)
#: This module is first imported in order to start the driver.
_OWNER = os.getpid()


class DriverError(RuntimeError):
    """The driver has refused a call."""

    def __init__(self, status: Any) -> None:
        super().__init__(
            f"the CUDA driver reports {status.name}; if a kernel has crashed, in fissile or in "
            "another library, the process must be restarted"
        )
        self.status = status


def forked() -> bool:
    return os.getpid() != _OWNER


def check(reply: tuple[Any, ...]) -> Any:
    """The value in a reply from the bindings, which starts with a status."""
    if reply[0] != SUCCESS:
        if reply[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError("the CUDA driver is out of memory")
        raise DriverError(reply[0])
    return reply[-1]


class Primary:
    """A card's primary context, which CuPy, PyTorch and JAX use too.

    Inside `with`, it is this thread's current context. Afterwards the thread has its own again,
    since that is how other libraries know their current device. It is never released: the memory
    of an array may outlive everything else.
    """

    def __init__(self, ordinal: int) -> None:
        if forked():
            raise RuntimeError(FORKED)
        self.device = check(cu.cuDeviceGet(ordinal))
        self.handle = check(cu.cuDevicePrimaryCtxRetain(self.device))

    def __enter__(self) -> None:
        if forked():
            raise RuntimeError(FORKED)
        check(cu.cuCtxPushCurrent(self.handle))

    def __exit__(self, *details: object) -> None:
        cu.cuCtxPopCurrent()


def new_stream(priority: int = 0) -> Any:
    """It neither waits for the legacy stream, where other libraries work, nor holds that up."""
    return check(cu.cuStreamCreateWithPriority(cu.CUstream_flags.CU_STREAM_NON_BLOCKING, priority))


def new_event(timed: bool = False) -> Any:
    flags = cu.CUevent_flags
    return check(
        cu.cuEventCreate(flags.CU_EVENT_DEFAULT if timed else flags.CU_EVENT_DISABLE_TIMING)
    )


def wait(query: Callable[[Any], Any], handle: Any, meanwhile: Callable[[], object] = int) -> None:
    """Polls `cuStreamQuery` or `cuEventQuery`. During a long wait it also calls `meanwhile`."""
    for _ in range(_EAGER_QUERIES):
        if (reply := query(handle))[0] != _NOT_READY:
            check(reply)
            return

    def done() -> bool:
        meanwhile()
        if (reply := query(handle))[0] == _NOT_READY:
            return False
        check(reply)
        return True

    wait_until(done, _SPIN)
