"""A card's memory, from a stream-ordered pool that all contexts on that card share."""

from typing import Any

from cuda.bindings import driver as cu

from fissile.backends.cuda.calls import Primary, check, new_stream

#: Of the card's memory: the most that stays idle in the pool, where other libraries cannot get it.
_IDLE_SHARE = 1 / 8


def new_pool(ordinal: int) -> Any:
    properties = cu.CUmemPoolProps()
    properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = ordinal
    pool = check(cu.cuMemPoolCreate(properties))
    # Or it would give back all idle memory whenever the host waits for the card.
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    check(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(2**64 - 1)))
    return pool


class Pool:
    """It is made in the card's context. Some virtual GPUs have no pools, and do without."""

    def __init__(self, context: Primary, ordinal: int, capacity: int, supported: bool) -> None:
        self._context, self._capacity = context, capacity
        self._handle = new_pool(ordinal) if supported else None
        #: It only allocates and frees, so waiting for it takes no time.
        self._stream = new_stream()
        self._sizes: dict[int, int] = {}
        #: An estimate, in bytes.
        self._idle = 0

    def allocate(self, size: int) -> int:
        """Any stream may use it at once."""
        if size > self._capacity:
            raise MemoryError
        with self._context:
            try:
                return self._fresh(size)
            except MemoryError:
                self.trim()  # what is idle may be in pieces that are too small
                return self._fresh(size)

    def _fresh(self, size: int) -> int:
        if self._handle is None:
            address = int(check(cu.cuMemAlloc(size)))
        else:
            address = int(check(cu.cuMemAllocFromPoolAsync(size, self._handle, self._stream)))
            check(cu.cuStreamSynchronize(self._stream))
        self._sizes[address], self._idle = size, max(0, self._idle - size)
        return address

    def free(self, address: int, stream: Any = None) -> None:
        """After what is queued on `stream`. By default nothing may be using it.

        It raises nothing, since after a crash that would only hide the first error.
        """
        with self._context:
            self._give_back(address, stream)
            if self._idle > (most := int(self._capacity * _IDLE_SHARE)):
                self.trim(most // 2)

    def _give_back(self, address: int, stream: Any = None) -> None:
        size = self._sizes.pop(address)
        if self._handle is None:
            cu.cuMemFree(address)
        else:
            self._idle += size
            cu.cuMemFreeAsync(address, self._stream if stream is None else stream)

    def trim(self, idle: int = 0) -> None:
        """Gives back all but `idle` bytes of what is not in use."""
        with self._context:
            if self._handle is not None:
                cu.cuStreamSynchronize(self._stream)  # it keeps what the host has not seen freed
                cu.cuMemPoolTrimTo(self._handle, sum(list(self._sizes.values())) + idle)
                self._idle = idle
