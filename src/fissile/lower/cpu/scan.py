"""`Scan`. Along the last axis, each block is scanned in registers into a tile, and then written
out with the total of the blocks before it. Along another axis, the lanes run across the scans."""

from fissile.analysis.loop_nests import own_loops
from fissile.analysis.operators import operators
from fissile.ir.array import TRUE, Fold, Generate, Index, Lambda, Op, Scan, ScanChain, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply, instantiate, replace_inside
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling
from fissile.ir.types import I64
from fissile.lower import buffers
from fissile.lower.accumulator import Accumulator, get, put
from fissile.lower.cpu.chained_scan import Relay
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.tasks import each_row, shares
from fissile.lower.cpu.traversal import Traversal
from fissile.lower.cpu.vector_loop import Step
from fissile.lower.cpu.writer import Writer, streams
from fissile.lower.state import Buffer, Item
from fissile.schedule.cpu.scans import NEIGHBOURS, block_length, scan_across_rows, scan_along_rows


def _forward(op: Scan) -> tuple[Lambda, Lambda]:
    """The element and the combining function, with a reversed axis counted from its end."""
    if not op.reverse:
        return op.element, op.combine
    token, indices = build.token(), build.index_vars(op.element.extents)
    at: list[Node] = list(indices)
    last = build.prim("subtract", indices[op.axis].extent, build.ONE)
    at[op.axis] = build.prim("subtract", last, indices[op.axis])
    params, count = op.combine.params, len(op.outputs)
    element = Lambda(token, indices, *instantiate(op.element, at, token))
    return element, op.combine.replace(params=params[count:] + params[:count])


def _flipped(op: Scan, buffer: Buffer) -> Buffer:
    """`buffer`, with a reversed axis counted from its end."""
    if not op.reverse:
        return buffer
    strides = list(buffer.strides)
    last = (buffer.shape[op.axis] - 1) * strides[op.axis]
    strides[op.axis] = -strides[op.axis]
    return buffer._replace(data=buffer.data + last * buffer.dtype.itemsize, strides=tuple(strides))


def lower_scan(lw: Lowering, op: Scan) -> list[Buffer | None]:
    shape = lw.values(op.element.extents)
    along_rows = op.axis == len(shape) - 1
    outputs = [
        buffers.allocate(lw, result.dtype, shape) if result in lw.wanted or not along_rows else None
        for result in op.results
    ]
    views = {k: _flipped(op, output) for k, output in enumerate(outputs) if output is not None}
    if along_rows:
        at = build.index_vars(op.element.extents)
        items = build.function(at, [Index(op.results[field], at) for field in views])
        stored = list(views.values())
        writer = Writer(lw, stored, None if op.reverse else streams(lw, stored))
        _along_rows(lw, op, op, items, writer)
    else:
        _across_rows(lw, op, *_forward(op), list(views.values()))
    return outputs


def lower_scan_chain(lw: Lowering, op: ScanChain) -> list[Item]:
    scan, consumer = own_loops(op.body)
    assert isinstance(scan, Scan) and isinstance(consumer, Generate | Fold)
    with lw.scope([(op.body.ids[0], None)]):
        lw.evaluate(scan.operands)
        shape = lw.values(scan.element.extents)
        if isinstance(consumer, Generate):
            outputs = [buffers.allocate(lw, result.dtype, shape) for result in consumer.results]
            _along_rows(lw, op, scan, consumer.element, Writer(lw, outputs, streams(lw, outputs)))
            return list(outputs)
        blocks = _Blocks(lw, consumer, shape[0], block_length(scan.results))
        _along_rows(lw, op, scan, consumer.element, blocks)
        return list(blocks.total())


class _Blocks:
    """The totals of a fold over each block of a scan."""

    def __init__(self, lw: Lowering, fold: Fold, length: Value, block: int) -> None:
        self.lw, self.fold, self.block = lw, fold, block
        self.count = ceiling(length, block)
        self.totals = [buffers.allocate(lw, result.dtype, [self.count]) for result in fold.results]

    def add(self, element: Lambda, start: Value, stop: Value) -> None:
        fold = self.fold.replace(element=element)
        with self.lw.folding(fold, start, stop, short=False):
            for totals, value in zip(self.totals, self.lw.values(fold.results)):
                self.lw.k.store(totals.data, start // self.block, value)

    def total(self) -> list[Value]:
        lw, count = self.lw, build.var(I64)
        arrays, at = [build.var(t.dtype, 1) for t in self.totals], build.index_vars([count])
        fold = self.fold.replace(element=build.function(at, [Index(array, at) for array in arrays]))
        with lw.scope(zip([var.id for var in (count, *arrays)], (self.count, *self.totals))):
            lw.evaluate(fold.operands)
            totals = Accumulator(lw, fold).stepwise(lw.k.const(0), self.count)
        for buffer in self.totals:
            lw.release(buffer)
        return totals


def _in_registers(
    lw: Lowering, combine: Lambda, neutral: list[Value], items: list[Value]
) -> list[Value]:
    """The running totals across the lanes."""
    width = lw.width
    for level in range(width.bit_length() - 1):
        gap = 1 << level
        pattern = [width + lane - gap if lane >= gap else lane for lane in range(width)]
        earlier = [lw.k.shuffle(pattern, first, item) for first, item in zip(neutral, items)]
        items = lw.apply(combine, earlier + items)
    return items


def _along_rows(lw: Lowering, root: Op, op: Scan, consumer: Lambda, sink: Writer | _Blocks) -> None:
    """`sink` gets the results of `consumer`, which reads the items of `op` at its own indices."""
    element, combine = _forward(op)
    k, neutral, seed = lw.k, lw.values(op.neutral), lw.values(op.init or op.neutral)
    relay = Relay(lw, scan_along_rows(lw.setting, op, element), op.results)
    traversal = relay.traversal
    earlier = tuple(build.var(result.dtype) for result in op.results)
    position = consumer.params[-1]
    totals: Nodes = apply(combine, (*earlier, *[Index(t, (position,)) for t in relay.tiles]), TRUE)
    reads: dict[Node, Node] = {Index(r, consumer.params): t for r, t in zip(op.results, totals)}
    finish = replace_inside(consumer, reads)
    cheap = None not in operators(combine)

    with relay.tasks(root, op, len(seed)) as share:
        memory = relay.new_tiles()
        with traversal.rows(share) as (outer, span):
            carried = [k.cell(value) for value in seed]
            with k.range(*span, relay.block) as start:
                stop = (start + relay.block).min(span[1])
                tiles = [t._replace(data=t.data + start * -t.dtype.itemsize) for t in memory]
                running = [k.cell(value) for value in neutral]

                def scan(items: list[Value], _: list[Value], step: Step) -> None:
                    before, local = get(running), _in_registers(lw, combine, neutral, items)
                    totals = lw.apply(combine, before + local)
                    for tile, total in zip(tiles, totals):
                        k.store(tile.data, step.position, total)
                    final = max(lw.width, 1) - 1
                    last = [k.lane(value, final) for value in (local if cheap else totals)]
                    # The same value either way, but this chain from step to step is shorter.
                    put(running, lw.apply(combine, before + last) if cheap else last)

                traversal.along(outer, (start, stop), scan)
                own = [k.load(tile.dtype, tile.data, stop - 1) for tile in tiles]
                before, after = relay.exchange(
                    start, get(carried), lambda so_far: lw.apply(combine, so_far + own)
                )
                put(carried, after)
                with lw.scope(zip([var.id for var in (*earlier, *relay.tiles)], (*before, *tiles))):
                    with lw.scope(zip(finish.ids[1:], outer)):
                        lw.evaluate(finish.roots)
                        if isinstance(sink, _Blocks):
                            sink.add(finish, start, stop)
                        else:
                            Traversal.of(lw, finish).along(
                                outer, (start, stop), sink.write, sink.align
                            )
                lw.poll()
        if isinstance(sink, Writer):
            sink.finish()


def _across_rows(
    lw: Lowering, op: Scan, element: Lambda, combine: Lambda, outputs: list[Buffer]
) -> None:
    k, seed = lw.k, lw.values(op.init or op.neutral)
    schedule = scan_across_rows(lw.setting, op, element)
    traversal, others = Traversal(lw, schedule.loops), schedule.loops.element.params[:-2]
    *leading, length, inner = traversal.extents

    def step(items: list[Value], outer: list[Value], step: Step) -> None:
        def at(along: Value) -> list[Value]:
            return [*outer[: op.axis], along, *outer[op.axis : -1], step.position]

        before = [k.cell(value) for value in seed]
        with k.when(outer[-1] > 0):
            put(
                before,
                [k.load(o.dtype, *buffers.address(lw, o, at(outer[-1] - 1))) for o in outputs],
            )
        for output, total in zip(outputs, lw.apply(combine, get(before) + items)):
            k.store(*buffers.address(lw, output, at(outer[-1])), total)

    with shares(lw, op, schedule, [*leading, inner], NEIGHBOURS) as share:
        with each_row(lw, share, leading) as outer, lw.scope(zip([p.id for p in others], outer)):
            span = share.start, share.stop
            with traversal.box(outer, [(k.const(0), length), span]) as indices:
                traversal.along(indices, span, step)
                lw.poll()
