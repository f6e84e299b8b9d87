"""What a driver gives out: kernels and statuses."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class Signature(NamedTuple):
    """An `extern "C"` kernel. Each parameter takes 8 bytes: the buffers, then `long long`s."""

    name: str
    buffers: int
    integers: int
    #: In each block. Grids and blocks have one dimension, and shared memory is static.
    threads: int


class LoadedKernel(NamedTuple):
    signature: Signature
    #: The driver's handle, which lasts as long as `keeper`.
    function: int
    keeper: object
    #: How many of its blocks the whole device runs at one time, from its occupancy.
    resident_blocks: int


class Status(NamedTuple):
    """`STATUS_BYTES` on the device and on the host, as `native.layouts.STATUS` describes."""

    buffer: int
    report: NDArray[Any]
    mirror: int = 0
    reads_block: bool = False
