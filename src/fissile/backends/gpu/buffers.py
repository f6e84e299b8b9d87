"""The buffers of one call, with their counts of references.

A queue runs its steps in order, so a dead buffer can serve the next step at once. It goes back to
the runtime only after a wait.
"""

from collections.abc import Callable

from fissile.backends.driver import Buffer, Call

#: Narrow items are updated atomically through the words that hold them.
_GRAIN = 4
#: Past either of these, spare buffers are given back before another is taken.
_MOST_SPARE, _MOST_SPARE_BYTES = 64, 256 << 20


class Allocation:
    """What a pointer is to the host steps. One that is borrowed has no size."""

    __slots__ = ("buffer", "size", "users")

    def __init__(self, buffer: Buffer, size: int = 0) -> None:
        self.buffer, self.size, self.users = buffer, size, 1


class Buffers:
    __slots__ = ("_call", "all", "held", "peak", "spare")

    def __init__(self, call: Call) -> None:
        self._call = call
        self.spare: list[Allocation] = []
        self.all: set[Allocation] = set()
        self.held = self.peak = 0

    def allocate(self, size: int, wait: Callable[[], object]) -> Allocation:
        """It must `wait` for the queue before it gives spare buffers back."""
        if size < 0:
            raise MemoryError("cannot allocate an array of more than 2**63 bytes")
        if not size:
            return Allocation(None)
        size += -size % _GRAIN
        if self.spare:
            for found in reversed(self.spare):
                if found.size == size:
                    self.spare.remove(found)
                    found.users = 1
                    return found
            spare = sum([each.size for each in self.spare])
            if len(self.spare) > _MOST_SPARE or spare > max(_MOST_SPARE_BYTES, self.held // 2):
                self._give_back(wait)
        try:
            buffer = self._call.allocate(size)
        except MemoryError:
            if not self.spare:
                raise
            self._give_back(wait)
            buffer = self._call.allocate(size)
        self.held += size
        if self.held > self.peak:
            self.peak = self.held
        self.all.add(made := Allocation(buffer, size))
        return made

    def retain(self, allocation: Allocation | None) -> None:
        if allocation is not None:
            allocation.users += 1

    def release(self, allocation: Allocation | None) -> None:
        if allocation is not None:
            allocation.users -= 1
            if not allocation.users and allocation.size:
                self.spare.append(allocation)

    def is_unique(self, allocation: Allocation | None) -> int:
        return int(allocation is not None and allocation.users == 1)

    def _give_back(self, wait: Callable[[], object]) -> None:
        wait()
        while self.spare:
            self._free(self.spare.pop())

    def hand_over(self, allocation: Allocation) -> Buffer:
        self.all.remove(allocation)
        return allocation.buffer

    def give_back_all(self) -> None:
        """For a call that starts again. Its queue is idle."""
        for allocation in list(self.all):
            self._free(allocation)

    def _free(self, allocation: Allocation) -> None:
        self.all.remove(allocation)
        self.held -= allocation.size
        self._call.free(allocation.buffer)
