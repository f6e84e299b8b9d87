"""Schedules for a `Sort`: merges for rows that fit a block, and a radix sort for longer ones."""

from dataclasses import dataclass

from fissile.ir.array import Sort
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling
from fissile.ir.types import U32
from fissile.schedule.base import Schedule
from fissile.schedule.gpu.prefixes import PrefixTiles
from fissile.schedule.gpu.target import VECTOR_BYTES, GpuTarget

#: The keys that one thread merges. An odd number, so that neighbouring runs start in other banks.
_MERGED_RUN = 9
#: Threads whose keys are ranked together, with a bit for each in a word.
_TEAM = 32
_LONGEST_RUN, _COUNTS_FOR_EACH_THREAD = 16, 8
_MOST_SHARED_BYTES = 36 << 10
_BLOCKS_FOR_EACH_PROCESSOR = 12


@dataclass(frozen=True)
class BlockMerges(Schedule):
    threads: int
    #: The keys of one thread.
    run: int

    @property
    def tile(self) -> int:
        return self.threads * self.run

    def fits(self, length: Value) -> Value:
        return length <= self.tile

    def __str__(self) -> str:
        return "merges rows in shared memory"


@dataclass(frozen=True)
class RadixPasses(Schedule):
    """A digit has as many values as a block has threads."""

    threads: int
    #: The threads that rank their keys together, and whether they are a warp, which can vote.
    team: int
    votes: bool
    #: The keys that one thread moves at a time, and that it counts at a time.
    run: int
    counted: int
    #: The blocks that fill the device.
    blocks: int
    #: For the scan of the counts.
    offsets: PrefixTiles

    @property
    def digit_bits(self) -> int:
        return self.threads.bit_length() - 1

    @property
    def tile(self) -> int:
        return self.threads * self.run

    def share(self, rows: Value, length: Value) -> Value:
        """The keys of one block."""
        wanted = ceiling(rows.builder.const(self.blocks), rows)
        return ceiling(ceiling(length, self.tile), wanted) * self.tile

    def __str__(self) -> str:
        return f"radix sort: moves tiles of {self.tile} keys by a digit of {self.digit_bits} bits"


def block_merges(target: GpuTarget, op: Sort) -> BlockMerges:
    return BlockMerges(target.threads_for(_MERGED_RUN * op.keys.dtype.itemsize), _MERGED_RUN)


def radix_passes(target: GpuTarget, op: Sort) -> RadixPasses:
    threads = min(target.threads, 256 if target.shared_bytes >= 32 << 10 else 128)
    team, votes, key = min(_TEAM, threads), target.warp == _TEAM, op.keys.dtype.itemsize
    tables = 4 * (threads // team * (1 if votes else 2) + 3)
    room = min(target.shared_bytes, _MOST_SHARED_BYTES) // threads - tables
    return RadixPasses(
        threads,
        team,
        votes,
        run=min(_LONGEST_RUN, room // (key + U32.itemsize * op.positions)),
        counted=min(_LONGEST_RUN, 2 * VECTOR_BYTES // key),
        blocks=target.processors * _BLOCKS_FOR_EACH_PROCESSOR,
        offsets=PrefixTiles(target.block_for([U32]), _COUNTS_FOR_EACH_THREAD, target.progress),
    )
