"""`Filter`: a scan of the counts that are kept. Each tile is packed in shared memory, so that its
stores are coalesced."""

from collections.abc import Callable

from fissile.ir.array import Filter
from fissile.ir.kernel.builder import Value
from fissile.ir.types import I32, I64
from fissile.lower import buffers
from fissile.lower.gpu.elementwise import in_order
from fissile.lower.gpu.groups import Record, Records
from fissile.lower.gpu.prefixes import Prefix, Prefixes, ScanTile
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.state import Buffer
from fissile.schedule.base import Level
from fissile.schedule.gpu.prefixes import schedule_filter


def lower_filter(lw: GpuLowering, op: Filter) -> list[Buffer]:
    k, [length] = lw.k, lw.values(op.element.extents)
    dtypes = [result.dtype for result in op.results]
    room = [buffers.allocate(lw, dtype, [length]) for dtype in dtypes]
    results, count = Records(dtypes, [buffer.data for buffer in room]), k.cell(0)
    if lw.level is not Level.HOST:
        with in_order(lw, op.element) as (_, (keep, *fields)), k.when(keep):
            results[count.get()] = fields
            count.set(count.get() + 1)
        return [buffer._replace(shape=(count.get(),)) for buffer in room]

    size, slot = sum(dtype.itemsize for dtype in dtypes), lw.slot()
    schedule, zero = schedule_filter(lw.target, op), k.const(0)
    tiles = Prefixes(lw, op, k.const(1), length, schedule, [zero], lambda a, b: [a[0] + b[0]])
    width, staged = schedule.width, schedule.staged

    def start(tile: ScanTile) -> tuple[Record, Callable[[Prefix], None]]:
        run, thread = tile.run, tile.group.rank
        items = Records(dtypes, [run.registers(dtype) for dtype in dtypes])
        kept, mask = k.cell(0, I32), k.cell(0, I32)  # a bit for each item that is kept
        with lw.attempt(), run.items(op.element) as (j, (keep, *fields)):
            items[j] = fields
            kept.set(kept.get() + keep.to(I32))
            mask.set(mask.get() | keep.to(I32) << j.to(I32))

        def pack(to: Records, first: Value) -> None:
            place = k.cell(first)
            with k.unrolled(width) as j, k.when((mask.get() >> j.to(I32) & 1).eq(1)):
                to[place.get().to(I64)] = items[j]
                place.set(place.get() + 1)

        def finish(prefix: Prefix) -> None:
            [before], [own] = prefix.runs, prefix.own
            if staged:  # before the wait, which then holds no item in a register
                pack(packed := Records.shared(lw, items[0], tiles.threads * width), before.to(I32))
            [first] = prefix.tiles()
            if staged:
                k.barrier()
                with k.range(thread, own, tiles.threads) as position:
                    results[first + position] = packed[position]
            else:
                pack(results, first + before)
            with k.when(tile.is_last & thread.eq(0)):
                k.store(slot, 0, first + own)

        return [kept.get()], finish

    with k.when(length > 0):
        tiles.launch(start)
        count.set(k.load(I64, slot))
    kept = count.get()
    lw.account(kept * size)
    roomy = schedule.shrinks(kept * size, (length - kept) * size)
    return [buffers.copied_unless(lw, ~roomy, each._replace(shape=(kept,))) for each in room]
