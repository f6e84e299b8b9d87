"""Arrays whose pieces lie on several devices."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fissile.distribute.spilling import host_array
from fissile.ir.contents import Contents
from fissile.ir.types import DType


def along(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))


def resized(shape: tuple[int, ...], axis: int, extent: int) -> tuple[int, ...]:
    return (*shape[:axis], extent, *shape[axis + 1 :])


class Planned(Contents):
    """For `explain`: an array that `place` would hold. It has no items."""

    __slots__ = ("place",)

    def __init__(self, dtype: DType, shape: tuple[int, ...], place: object) -> None:
        super().__init__(dtype, shape)
        self.place = place

    def read(self) -> NDArray[Any]:
        raise KeyError("it has not been computed")


class Part(NamedTuple):
    """Holds the items from `first` to `stop`. Its `data` begins at `origin`, perhaps earlier."""

    first: int
    stop: int
    origin: int
    data: Contents

    def copy_into(self, whole: NDArray[Any], axis: int) -> None:
        """Keeps no copy on the host, so that only `whole` takes room there."""
        data = self.data
        fetched = (place.fetch(data) for place in list(data.copies) if data.host is None)
        found = next((each for each in fetched if each is not None), None)
        own = along(axis, self.first - self.origin, self.stop - self.origin)
        whole[along(axis, self.first, self.stop)] = (data.read() if found is None else found)[own]


class Pieced(Contents):
    """The `parts` follow each other along `axis`. Only `read` puts them together."""

    __slots__ = ("axis", "parts")

    def __init__(self, axis: int, parts: Sequence[Part]) -> None:
        like = parts[0].data
        super().__init__(like.dtype, resized(like.shape, axis, parts[-1].stop))
        self.axis, self.parts = axis, [part for part in parts if part.stop > part.first] or parts

    @staticmethod
    def joining(axis: int, arrays: Sequence[Contents]) -> "Pieced":
        parts, first = [], 0
        for data in arrays:
            parts.append(Part(first, first + data.shape[axis], first, data))
            first = parts[-1].stop
        return Pieced(axis, parts)

    def read(self) -> NDArray[Any]:
        return self.assemble(math.inf)

    def assemble(self, room: float) -> NDArray[Any]:
        while self.host is None:
            whole = host_array(self.shape, self.dtype, room)
            for part in self.parts:
                part.copy_into(whole, self.axis)
            self.offer(whole)
        return self.host
