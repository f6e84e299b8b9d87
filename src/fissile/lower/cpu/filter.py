"""`Filter`: each block is packed into a tile, and copied out after the items kept before it."""

from fissile.ir.array import Filter, Index, IndexVar, build
from fissile.ir.kernel.builder import Value
from fissile.ir.types import I64
from fissile.lower import buffers
from fissile.lower.cpu.chained_scan import Relay
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.traversal import Traversal
from fissile.lower.cpu.vector_loop import Step
from fissile.lower.cpu.writer import Writer, streams
from fissile.lower.state import Buffer
from fissile.schedule.cpu.scans import schedule_filter


def lower_filter(lw: Lowering, op: Filter) -> list[Buffer]:
    k, relay = lw.k, Relay(lw, schedule_filter(lw.setting, op), op.results)
    traversal = relay.traversal
    [length] = traversal.extents
    # Pages that are never written take no memory.
    outputs = [buffers.allocate(lw, result.dtype, [length]) for result in op.results]
    writer = Writer(lw, outputs, streams(lw, outputs))
    position = IndexVar(build.fresh_id(), op.element.extents[0])
    copy = build.function((position,), [Index(tile, (position,)) for tile in relay.tiles])
    total = k.scratch(8)
    k.store(total, 0, 0)

    with relay.tasks(op, op, 1) as share:
        tiles, carried = relay.new_tiles(), k.cell(0)
        with k.range(share.start, share.stop, relay.block) as start:
            stop, kept = (start + relay.block).min(share.stop), k.cell(0)

            def pack(values: list[Value], _: list[Value], step: Step) -> None:
                keep, *fields = values
                place = kept.get()
                for tile, field in zip(tiles, fields):
                    if lw.width:
                        k.store(tile.data, place, field, keep, packed=True)
                    else:
                        k.store(tile.data, place, field)
                kept.set(place + k.special("count", I64, keep))

            traversal.along([], (start, stop), pack)
            count = kept.get()
            [first], [last] = relay.exchange(
                start, [carried.get()], lambda before: [before[0] + count]
            )
            carried.set(last)
            shifted = [
                tile._replace(data=tile.data + first * -tile.dtype.itemsize) for tile in tiles
            ]
            with lw.scope(zip([tile.id for tile in relay.tiles], shifted)):
                Traversal.of(lw, copy).along([], (first, last), writer.write, writer.align)
            with k.when(stop.eq(length)):
                k.store(total, 0, last)
            lw.poll()
        writer.finish()
    count = k.load(I64, total)
    lw.account(count * sum(output.dtype.itemsize for output in outputs))
    return [buffers.dense(output.dtype, output.data, output.owner, [count]) for output in outputs]
