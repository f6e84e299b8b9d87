"""`Scan`. Along the last axis, each block is scanned in registers into a tile, and then written
out with the total of the blocks before it. Along another axis, the lanes run across the scans."""

from fissile.ir import build
from fissile.ir.array import TRUE, Index, IndexVar, Lambda, Scan
from fissile.ir.builder import Value
from fissile.ir.node import Node, Nodes
from fissile.ir.walk import apply, body_of, instantiate
from fissile.lower.cpu import buffers
from fissile.lower.cpu.fold import get, put
from fissile.lower.cpu.relay import Relay
from fissile.lower.cpu.state import Buffer, Lowering
from fissile.lower.cpu.sweep import Step
from fissile.lower.cpu.traversal import Traversal
from fissile.lower.cpu.vectors import fits_lanes
from fissile.lower.cpu.workload import each_row, shares
from fissile.lower.cpu.writer import Writer, streams
from fissile.passes.monoids import operators

#: Scans that run side by side are dealt out at least this many at a time, to fill cache lines.
_NEIGHBOURS = 256


def _forward(op: Scan) -> tuple[Lambda, Lambda]:
    """The element and the combining function, with a reversed axis counted from its end."""
    if not op.reverse:
        return op.element, op.combine
    token, indices = build.token(), build.index_vars(op.element.extents)
    at: list[Node] = list(indices)
    last = build.prim("subtract", indices[op.axis].extent, build.ONE)
    at[op.axis] = build.prim("subtract", last, indices[op.axis])
    params, count = op.combine.params, len(op.outputs)
    return (
        Lambda(token, indices, *instantiate(op.element, at, token)),
        Lambda(
            op.combine.token,
            params[count:] + params[:count],
            op.combine.effects,
            op.combine.results,
        ),
    )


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
        _along_rows(lw, op, *_forward(op), views)
    else:
        _across_rows(lw, op, *_forward(op), list(views.values()))
    return outputs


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


def _along_rows(
    lw: Lowering, op: Scan, element: Lambda, combine: Lambda, outputs: dict[int, Buffer]
) -> None:
    k, neutral, seed = lw.k, lw.values(op.neutral), lw.values(op.init or op.neutral)
    traversal = Traversal(lw, element)
    traversal.width = traversal.narrow if fits_lanes(body_of(combine)) else 0
    relay = Relay(lw, traversal, op.results)
    stored = list(outputs.values())
    writer = Writer(lw, stored, None if op.reverse else streams(lw, stored))
    earlier = tuple(build.var(result.dtype) for result in op.results)
    position = IndexVar(build.fresh_id(), element.extents[-1])
    totals: Nodes = apply(combine, (*earlier, *[Index(t, (position,)) for t in relay.tiles]), TRUE)
    finish = build.function((position,), [totals[field] for field in outputs])
    cheap = None not in operators(combine)

    with relay.tasks(op, "one pass", len(seed)) as share:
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
                    last = [k.lane(value, lw.width - 1) for value in (local if cheap else totals)]
                    # The same value either way, but this chain from step to step is shorter.
                    put(running, lw.apply(combine, before + last) if cheap else last)

                traversal.along(outer, (start, stop), scan)
                own = [k.load(tile.dtype, tile.data, stop - 1) for tile in tiles]
                before, after = relay.exchange(
                    start, get(carried), lambda so_far: lw.apply(combine, so_far + own)
                )
                put(carried, after)
                with lw.scope(zip([var.id for var in (*earlier, *relay.tiles)], (*before, *tiles))):
                    lw.evaluate(finish.results)
                    Traversal(lw, finish).along(outer, (start, stop), writer.write, writer.align)
                lw.poll()
        writer.finish()


def _across_rows(
    lw: Lowering, op: Scan, element: Lambda, combine: Lambda, outputs: list[Buffer]
) -> None:
    k, seed, params = lw.k, lw.values(op.init or op.neutral), element.params
    others = params[: op.axis] + params[op.axis + 1 : -1]
    order = (*others, params[op.axis], params[-1])
    traversal = Traversal(lw, Lambda(element.token, order, element.effects, element.results))
    if not fits_lanes(body_of(combine)):
        traversal.width = 0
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

    with shares(lw, op, f"row by row, {traversal.method}", [*leading, inner], _NEIGHBOURS) as share:
        with each_row(lw, share, leading) as outer, lw.scope(zip([p.id for p in others], outer)):
            span = share.start, share.stop
            with traversal.box(outer, [(k.const(0), length), span]) as indices:
                traversal.along(indices, span, step)
                lw.poll()
