"""Emits `Packed`: each task copies a strip of its strided reads to a panel, and then reads that."""

from collections.abc import Sequence

from fissile.analysis.accesses import transposed_read
from fissile.analysis.loop_nests import last_index
from fissile.ir.array import Generate, Lambda
from fissile.ir.array.node import Node
from fissile.ir.kernel.extents import ceiling, product
from fissile.lower import buffers
from fissile.lower.cpu.state import Lowering
from fissile.lower.cpu.tasks import units
from fissile.lower.cpu.tiles.transposes import transpose
from fissile.lower.cpu.traversal import Range, Traversal
from fissile.lower.cpu.writer import Writer
from fissile.lower.state import Buffer
from fissile.schedule.cpu.grain_size import TaskRange
from fissile.schedule.cpu.loops import loops_for
from fissile.schedule.cpu.packing import Packed


def lower_packed(lw: Lowering, op: Generate, schedule: Packed, outputs: Sequence[Buffer]) -> None:
    k, time, width = lw.k, lw.estimate(op), schedule.loops.lanes
    traversal = Traversal(lw, schedule.loops)
    *leading, columns = traversal.extents
    rows, strips = product(k, leading), ceiling(columns, width)
    height = schedule.height(lw, rows, strips, time)
    steps = lw.value(schedule.nest[-1].extents[0])
    depth = (steps + 63) & -64  # a transposed panel is written in squares
    memory = buffers.allocate_bytes(lw, lw.threads() * depth * schedule.step_bytes)
    with units(lw, op, schedule, [strips, ceiling(rows, height)], time) as (at, _, worker):
        first, top = at[0] * width, at[1] * height
        span = first, (first + width).min(columns)
        place, panels = memory + worker * depth * schedule.step_bytes, []
        for node in schedule.panels:
            data = place + first * -node.dtype.itemsize
            panels.append(buffers.window(node.dtype, data, (k.const(width), k.const(1))))
            place += depth * (width * node.dtype.itemsize)
        with lw.scope([(body.ids[0], None) for body in (schedule.element, *schedule.nest[:-1])]):
            for node, panel in zip(schedule.panels, panels):
                _pack(lw, schedule, node, [(k.const(0), steps), span], panel)
        with lw.scope(zip([var.id for var in schedule.panels.values()], panels)):
            share = TaskRange(top, (top + height).min(rows), *span)
            traversal.run(share, Writer(lw, outputs).write)
    k.do("fs_release", lw.call, memory)


def _pack(lw: Lowering, schedule: Packed, node: Node, box: list[Range], panel: Buffer) -> None:
    body, width, (_, (first, last)) = schedule.nest[-1], schedule.loops.lanes, box
    indices = last_index(body), last_index(schedule.element)
    if (read := transposed_read(lw.layouts, node, *indices)) is not None:
        transpose(lw, read, dict(zip(indices, box)), panel, last - first, width)
    else:
        loops = loops_for(lw.setting, Lambda(body.token, indices, (), (node,)))
        Traversal(lw, loops.within(width)).fill(box, [panel])
