"""Calling NVIDIA's driver: its errors as exceptions, its per-thread context, and waiting."""

import os
import time
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cu

SUCCESS = cu.CUresult.CUDA_SUCCESS
_NOT_READY = cu.CUresult.CUDA_ERROR_NOT_READY
#: In seconds. Most calls end sooner, and even the shortest sleep would slow them.
SPIN = 2e-3
#: After that, a wait sleeps for a share of its length so far, up to a limit in seconds.
_NAP_SHARE, _LONGEST_NAP = 1 / 50, 1e-3
#: The version of the driver's interface that `commands.py` is written for.
_INTERFACE = 12000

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


def require_same_process() -> None:
    if forked():
        raise RuntimeError(FORKED)


def error_for(status: Any) -> Exception:
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return MemoryError("the CUDA driver is out of memory")
    return DriverError(status)


def check(reply: tuple[Any, ...]) -> Any:
    """The value in a reply from the bindings, which starts with a status."""
    if reply[0] != SUCCESS:
        raise error_for(reply[0])
    return reply[-1]


class Primary:
    """A card's primary context, which CuPy, PyTorch and JAX use too.

    Inside `with`, it is this thread's current context. Afterwards the thread has its own again,
    since that is how other libraries know their current device. It is never released: the memory
    of an array may outlive everything else.
    """

    def __init__(self, ordinal: int) -> None:
        require_same_process()
        self.device = check(cu.cuDeviceGet(ordinal))
        self.handle = check(cu.cuDevicePrimaryCtxRetain(self.device))

    def __enter__(self) -> None:
        require_same_process()
        check(cu.cuCtxPushCurrent(self.handle))

    def __exit__(self, *details: object) -> None:
        cu.cuCtxPopCurrent()


def new_stream(priority: int = 0) -> Any:
    """It neither waits for the legacy stream, where other libraries work, nor holds that up."""
    return check(cu.cuStreamCreateWithPriority(cu.CUstream_flags.CU_STREAM_NON_BLOCKING, priority))


def new_event() -> Any:
    return check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))


def wait(query: Callable[[Any], Any], handle: Any) -> None:
    """Polls `cuStreamQuery` or `cuEventQuery`. The driver's own waits would not see Ctrl-C."""
    start = time.perf_counter()
    while (reply := query(handle))[0] == _NOT_READY:
        if (waited := time.perf_counter() - start) > SPIN:
            time.sleep(min(waited * _NAP_SHARE, _LONGEST_NAP))
    check(reply)


def follow(stream: Any, other: Any) -> None:
    """Makes `stream` wait for what is queued on `other`."""
    event = new_event()
    try:
        check(cu.cuEventRecord(event, other))
        check(cu.cuStreamWaitEvent(stream, event, 0))
    finally:
        cu.cuEventDestroy(event)


def address_of(function: str) -> int:
    status, address, _ = cu.cuGetProcAddress(function.encode(), _INTERFACE, 0)
    if not check((status, address)):
        raise RuntimeError(f"NVIDIA's driver lacks {function}: update it")
    return int(address)
