"""The values of a node for a whole batch of items, such as all the indices of a loop.

Scalars are a column: a vector with one entry for each item, or a single entry that all share.
Arrays are `Arrays`, whose extents are columns, so that each item may have a shape of its own.
No value is changed once a node has it.
"""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fissile.ir.errors import CompilerError
from fissile.ir.types import I64, DType

Column: TypeAlias = NDArray[Any]


def fault(message: str) -> CompilerError:
    """The error for a program that breaks a rule of the IR."""
    return CompilerError(f"in the reference interpreter: {message}")


def spread(column: Column, size: int) -> Column:
    """`column` with one entry for each of `size` items."""
    return column if len(column) == size else np.repeat(column, size)


def pick(column: Column, rows: Column) -> Column:
    """The entries of the items `rows`. A shared entry stays shared."""
    return column if len(column) == 1 else column[rows]


def entry(column: Column, row: int) -> Any:
    return column[row if len(column) > 1 else 0].item()


def _largest_array() -> float:
    """Half of the memory: systems that overcommit would grant more, and then kill the process."""
    if not hasattr(os, "sysconf"):
        return 2.0**62
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2


class Space:
    """The indices of one shape for each item, end to end and in row-major order."""

    def __init__(self, extents: Sequence[Column], size: int) -> None:
        self.extents, self.size = tuple(extents), size
        if any((extent < 0).any() for extent in extents):
            raise fault("an extent is negative")
        counts, rough = np.ones(size, I64), np.ones(size)
        for extent in extents:
            counts *= extent
            rough *= extent
        if rough.sum() >= 2.0**63:
            raise MemoryError(f"an array of shape {self.shape(int(rough.argmax()))} is too large")
        self.counts: Column = counts
        self.ends: Column = np.cumsum(counts)
        self.starts: Column = self.ends - counts
        self.total = int(self.ends[-1])

    def shape(self, row: int) -> tuple[int, ...]:
        return tuple(entry(extent, row) for extent in self.extents)

    def require_room(self, dtype: DType) -> None:
        if (needed := self.total * dtype.itemsize) > _largest_array():
            raise MemoryError(
                f"unable to allocate {needed / 2**30:.3g} GiB for an array with shape "
                f"{self.shape(int(self.counts.argmax()))} and data type {dtype}"
            )

    def locate(self, start: int, stop: int) -> tuple[Column, list[Column]]:
        """The item, and the index within it, of each position from `start` to `stop`."""
        positions = np.arange(start, stop, dtype=I64)
        rows = np.searchsorted(self.ends, positions, side="right")
        rest = positions - pick(self.starts, rows)
        indices = []
        for extent in reversed(self.extents[1:]):
            rest, index = np.divmod(rest, pick(extent, rows))
            indices.append(index)
        return rows, [rest, *reversed(indices)]

    def repeat(self, column: Column) -> Column:
        """Each item's entry at each of its positions."""
        return column if len(column) == 1 else np.repeat(column, self.counts)

    def holding(self, data: Column) -> "Arrays":
        """The arrays that have one entry of `data` at each position."""
        return Arrays(data, self.starts, self.extents)


@dataclass(frozen=True, eq=False)
class Arrays:
    """One array for each item, stored in row-major order in `data` from that item's start."""

    data: Column
    starts: Column
    extents: tuple[Column, ...]

    @staticmethod
    def of(array: NDArray[Any]) -> "Arrays":
        """One array, which all items share."""
        space = Space([np.array([extent], I64) for extent in array.shape], 1)
        if not array.flags.c_contiguous:
            space.require_room(array.dtype)
        return space.holding(np.ravel(array))

    def packed(self, space: Space) -> Column:
        """The elements of every item, end to end. `space` has the same sizes."""
        if space.size == 1:
            return self.data[self.starts[0] :][: space.total]
        space.require_room(self.data.dtype)
        return self.data[space.repeat(self.starts - space.starts) + np.arange(space.total)]

    def positions(self, indices: Sequence[Column]) -> Column:
        """Where each item's element at `indices` is in `data`."""
        offset: Column = np.zeros(1, I64)
        for index, extent in zip(indices, self.extents, strict=True):
            bad = (index < 0) | (index >= extent)
            if bad.any():
                row = int(bad.argmax())
                raise fault(
                    f"the unchecked index {entry(index, row)} is out of range "
                    f"for the extent {entry(extent, row)}"
                )
            offset = offset * extent + index
        positions: Column = self.starts + offset
        return positions


Value: TypeAlias = Column | Arrays


def from_numpy(value: Any, dtype: DType, rank: int) -> Value:
    """One NumPy array or scalar, which all items share."""
    array = np.asarray(value, dtype)
    if array.ndim != rank:
        raise fault(f"a value of rank {array.ndim} stands where one of rank {rank} is declared")
    return Arrays.of(array) if rank else array.reshape(1)


def to_numpy(value: Value, row: int) -> Any:
    """A fresh copy of one item's array, or its NumPy scalar."""
    if not isinstance(value, Arrays):
        return value[row if len(value) > 1 else 0]
    shape = [entry(extent, row) for extent in value.extents]
    return value.data[entry(value.starts, row) :][: math.prod(shape)].reshape(shape).copy()


def take(value: Value, rows: Column) -> Value:
    """The value for a new batch, whose items are the items `rows` of the old one."""
    if isinstance(value, Arrays):
        extents = tuple(pick(extent, rows) for extent in value.extents)
        return Arrays(value.data, pick(value.starts, rows), extents)
    return pick(value, rows)


def join(parts: Sequence[Any], sizes: Sequence[int]) -> Value:
    """The value for a batch made of several, whose values are `parts`, end to end."""

    def column(columns: Sequence[Column]) -> Column:
        return np.concatenate([spread(c, size) for c, size in zip(columns, sizes, strict=True)])

    if not isinstance(parts[0], Arrays):
        return column(parts)
    data = [part.packed(Space(part.extents, size)) for part, size in zip(parts, sizes, strict=True)]
    extents = [column(axis) for axis in zip(*[part.extents for part in parts], strict=True)]
    return Space(extents, sum(sizes)).holding(np.concatenate(data))


def merge(groups: Sequence[tuple[Column, Sequence[Value]]]) -> list[Value]:
    """Puts a batch together again from groups, each with its rising rows and its values."""
    if len(groups) == 1:
        return list(groups[0][1])
    sizes = [len(rows) for rows, _ in groups]
    order = np.argsort(np.concatenate([rows for rows, _ in groups]))
    fields = zip(*[values for _, values in groups], strict=True)
    return [take(join(parts, sizes), order) for parts in fields]
