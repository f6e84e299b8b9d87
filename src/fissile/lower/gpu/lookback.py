"""What comes before a block's tile, learnt in a single pass from the blocks that have started.

Tiles form a tree with 32 children to a node. A tile publishes its own total, and that of each
subtree that it ends. Its prefix is the totals of the earlier siblings of its ancestors, which one
warp reads a level at a time. So no chain of waits grows with the length, and unlike a look-back
that stops at the first prefix to be ready, the operands are always grouped in the same way.
"""

from collections.abc import Sequence

from fissile.ir.builder import Value
from fissile.ir.types import I64, U32, U64, DType, unsigned
from fissile.lower import buffers
from fissile.lower.accumulator import get, put
from fissile.lower.gpu.groups import Join, Record, Records, warp_total
from fissile.lower.gpu.state import GpuLowering, Thread

_LEVEL_BITS = 5
_CHILDREN = 1 << _LEVEL_BITS


class LookBack:
    """For `rows` of `tiles` blocks each. Make it before the launch, and release it after."""

    def __init__(self, lw: GpuLowering, dtypes: Sequence[DType], rows: Value, tiles: Value) -> None:
        self.lw, self.dtypes, self.tiles = lw, dtypes, tiles
        self.nodes = tiles + tiles // (_CHILDREN - 1) + 1
        count = lw.k.select(tiles > 1, rows * self.nodes, 0)
        #: A narrow total shares a word with its flag, and so needs no fence.
        self.packed = len(dtypes) == 1 and dtypes[0].itemsize <= 4
        #: The last word hands out the tiles.
        self.flags = buffers.allocate(lw, U64, [count + 1])
        self.ticket = self.flags.data + 8 * count
        self.totals = [] if self.packed else [buffers.allocate(lw, t, [count]) for t in dtypes]
        lw.fill(self.flags.data, 0, lw.k.select(tiles > 1, 8 * (count + 1), 0))

    def release(self) -> None:
        for buffer in (self.flags, *self.totals):
            self.lw.release(buffer)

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

    def before(
        self, at: Thread, row: Value, tile: Value, total: Record, join: Join, neutral: Record
    ) -> Record:
        """The totals of the row's earlier tiles, joined, in each thread."""
        k, lane = self.lw.k, at.thread
        told, prefix = Records.shared(self.lw, total, 1), [k.cell(value) for value in neutral]
        with k.when(self.tiles > 1):
            with k.when(lane < self.lw.target.warp):
                first, width, node = k.cell(row * self.nodes), k.cell(self.tiles), k.cell(tile)
                ends, subtree = k.cell(lane.eq(0)), [k.cell(value) for value in total]
                with k.loop():
                    with k.when(ends.get()):
                        self._publish(first.get() + node.get(), get(subtree))
                    k.stay_while(node.get() > 0)
                    earlier, siblings = node.get() & (_CHILDREN - 1), [k.cell(v) for v in neutral]
                    with k.when(lane < earlier):
                        put(siblings, self._awaited(first.get() + node.get() - earlier + lane))
                    joined = warp_total(self.lw, lane, get(siblings), join, _LEVEL_BITS)
                    put(prefix, join(joined, get(prefix)))
                    ends.set(ends.get() & earlier.eq(_CHILDREN - 1))
                    with k.when(ends.get()):
                        put(subtree, join(joined, get(subtree)))
                    first.set(first.get() + width.get())
                    width.set(width.get() >> _LEVEL_BITS)
                    node.set(node.get() >> _LEVEL_BITS)
                with k.when(lane.eq(0)):
                    told[0] = get(prefix)
            k.barrier()
            put(prefix, told[0])
        return get(prefix)

    def _publish(self, node: Value, total: Record) -> None:
        k, word = self.lw.k, self.lw.k.const(1 << 32, U64)
        if self.packed:
            word |= _bits(total[0]).to(U64)
        else:
            for field, value in zip(self.totals, total):
                k.atomic("store", value.dtype, field.data + node * value.dtype.itemsize, value)
            k.fence()
        k.atomic("store", U64, self.flags.data + 8 * node, word)

    def _awaited(self, node: Value) -> Record:
        k, word = self.lw.k, self.lw.k.cell(0, U64)
        with k.loop():
            word.set(k.atomic("load", U64, self.flags.data + 8 * node))
            k.stay_while(word.get().eq(0))
        if self.packed:
            [dtype] = self.dtypes
            bits = word.get().to(U32).to(unsigned(dtype.itemsize))
            return [bits.to(dtype) if dtype.kind == "b" else bits.bits_as(dtype)]
        k.fence()
        return [k.atomic("load", t.dtype, t.data + node * t.dtype.itemsize) for t in self.totals]


def _bits(value: Value) -> Value:
    return value if value.dtype.kind == "b" else value.bits_as(unsigned(value.dtype.itemsize))
