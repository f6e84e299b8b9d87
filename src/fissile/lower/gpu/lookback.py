"""What comes before a block's tile, learnt in a single pass from the blocks that have started.

Tiles form a tree with 32 children to a node. A tile publishes its own total, and that of each
subtree that it ends. Its prefix is the totals of the earlier siblings of its ancestors, and its
warps read a level each. So no chain of waits grows with the length, and unlike a look-back
that stops at the first prefix to be ready, the operands are always grouped in the same way.
"""

import functools
import operator
from collections.abc import Sequence

from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import bits_for, ceiling
from fissile.ir.types import I64, U32, U64, DType, unsigned
from fissile.lower import buffers
from fissile.lower.accumulator import get, put
from fissile.lower.gpu.groups import Join, Record, Records, warp_total
from fissile.lower.gpu.state import GpuLowering, Thread

_LEVEL_BITS = 5
_CHILDREN = 1 << _LEVEL_BITS
#: Enough for the largest grid.
_MOST_LEVELS = 7


class LookBack:
    """For `rows` of `tiles` blocks each. Make it before the launch, and release it after."""

    def __init__(self, lw: GpuLowering, dtypes: Sequence[DType], rows: Value, tiles: Value) -> None:
        self.lw, self.dtypes, self.tiles = lw, dtypes, tiles
        self.nodes = tiles + tiles // (_CHILDREN - 1) + 1
        count = lw.k.select(tiles > 1, rows * self.nodes, 0)
        #: Each 32 bits of a total share a word with a flag, and so need no fence.
        self.words = sum(_halves(dtype) for dtype in dtypes)
        #: The last word hands out the tiles.
        self.flags = buffers.allocate(lw, U64, [count * self.words + 1])
        self.ticket = self.flags.data + 8 * self.words * count
        lw.fill(self.flags.data, 0, lw.k.select(tiles > 1, 8 * self.flags.shape[0], 0))

    def release(self) -> None:
        self.lw.release(self.flags)

    def in_order(self, at: Thread) -> Thread:
        """`at`, with blocks numbered as they start: each then waits only for running ones."""
        k = self.lw.k
        block, told = k.cell(at.block), k.shared(I64, 1)
        with k.when(self.tiles > 1):
            with k.when(at.thread.eq(0)):
                k.store(told, 0, k.atomic("add", I64, self.ticket, 1))
            k.barrier()
            block.set(k.load(I64, told))
        return at._replace(block=block.get())

    def announce(self, at: Thread, row: Value, tile: Value, total: Record) -> None:
        with self.lw.k.when((self.tiles > 1) & at.thread.eq(0)):
            self._publish(row * self.nodes + tile, total)

    def before(
        self, at: Thread, row: Value, tile: Value, total: Record, join: Join, neutral: Record
    ) -> Record:
        """The totals of the row's earlier tiles, joined, in each thread. `announce` comes first."""
        k, width = self.lw.k, self.lw.target.warp
        lane, warp, warps = at.thread & (width - 1), at.thread // width, at.threads // width
        told, prefix = Records.shared(self.lw, total, _MOST_LEVELS), [k.cell(v) for v in neutral]

        def first(level: Value) -> Value:
            node = k.cell(row * self.nodes)
            with k.range(0, level) as lower:
                node.set(node.get() + (self.tiles >> lower * _LEVEL_BITS))
            return node.get()

        def ends(level: Value) -> Value:
            """Whether this warp publishes a node of `level`."""
            return warp.eq(0) & (~tile & (1 << level * _LEVEL_BITS) - 1).eq(0)

        with k.when(self.tiles > 1):
            levels = ceiling(bits_for(tile + 1), _LEVEL_BITS)
            turn, subtree = k.cell(warp), [k.cell(value) for value in total]
            with k.loop():
                k.stay_while((level := turn.get()) < levels)
                node = tile >> level * _LEVEL_BITS
                earlier, siblings = node & (_CHILDREN - 1), [k.cell(value) for value in neutral]
                with k.when(lane < earlier):
                    put(siblings, self._awaited(first(level) + node - earlier + lane))
                joined = warp_total(self.lw, lane, get(siblings), join, _LEVEL_BITS)
                with k.when(lane.eq(0) & (level & (warps - 1)).eq(warp)):
                    told[level] = joined
                with k.when(lane.eq(0) & ends(level + 1)):
                    put(subtree, join(joined, get(subtree)))
                    self._publish(first(level + 1) + (node >> _LEVEL_BITS), get(subtree))
                # A subtree must not wait for the levels above it, so the first warp climbs alone.
                turn.set(k.select(ends(level + 2), level + 1, (level & -warps) + warps + warp))
            k.barrier()
            with k.range(0, levels) as level:
                put(prefix, join(told[level], get(prefix)))
        return get(prefix)

    def _places(self, node: Value) -> list[Value]:
        return [self.flags.data + 8 * (node * self.words + n) for n in range(self.words)]

    def _publish(self, node: Value, total: Record) -> None:
        halves = [_bits(value) >> 32 * n for value in total for n in range(_halves(value.dtype))]
        for place, half in zip(self._places(node), halves):
            self.lw.k.atomic("store", U64, place, half.to(U32).to(U64) | 1 << 32)

    def _awaited(self, node: Value) -> Record:
        k, places = self.lw.k, self._places(node)
        words = [k.cell(0, U64) for _ in places]
        with k.loop():
            put(words, [k.atomic("load", U64, place) for place in places])
            k.stay_while(functools.reduce(operator.or_, [word.eq(0) for word in get(words)]))
        halves, record = iter([word.to(U32) for word in get(words)]), []
        for dtype in self.dtypes:
            bits = next(halves).to(unsigned(dtype.itemsize))
            if _halves(dtype) == 2:
                bits |= next(halves).to(U64) << 32
            record.append(bits.to(dtype) if dtype.kind == "b" else bits.bits_as(dtype))
        return record


def _halves(dtype: DType) -> int:
    return -(-dtype.itemsize // 4)


def _bits(value: Value) -> Value:
    dtype = value.dtype
    return (value if dtype.kind == "b" else value.bits_as(unsigned(dtype.itemsize))).to(U64)
