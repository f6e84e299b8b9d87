"""Nodes that need no loop: scalars, reads, checks, and other views of a stored array."""

import math

import numpy as np

from fissile.analysis.accesses import record_axes
from fissile.ir import array as ir
from fissile.ir.kernel.builder import Value
from fissile.ir.types import U64, part_type
from fissile.lower import buffers
from fissile.lower.arguments import lower_input, stored_shape
from fissile.lower.state import Buffer, Item, Lowering, Rules
from fissile.schedule.base import Level


def _const(lw: Lowering, node: ir.Const) -> Item:
    parts = [
        lw.k.const(part, part_type(node.dtype))
        for part in np.frombuffer(node.bits, part_type(node.dtype))
    ]
    return tuple(parts) if node.dtype.kind == "c" else parts[0]


def _prim(lw: Lowering, node: ir.Prim) -> Item:
    k, args = lw.k, [lw.items[arg] for arg in node.args]
    match node.op:
        case "complex":
            return tuple(args)
        case "real" | "imag":
            return args[0][node.op == "imag"]
        case "likely":
            return args[0]
        case "broadcast":
            extent = args[0]
            for other in args[1:]:
                extent = k.select(extent.eq(1), other, extent)
            return extent
        case "broadcastable":
            return args[0].eq(args[1]) | args[0].eq(1) | args[1].eq(1)
        case "stretchable":
            return args[0].eq(args[1]) | args[0].eq(1)
        case "stretch":
            return args[0] * k.select(args[1].eq(1), 0, 1)
    return k.op(node.op, *args, dtype=node.dtype)


def _affine(lw: Lowering, node: ir.Affine) -> Value:
    total = lw.k.const(node.offset)
    for term, scale in sorted(zip(node.terms, node.scales), key=lambda t: lw.items[t[0]].level):
        total = total - lw.items[term] if scale == -1 else total + lw.items[term] * scale
    return total


def _index(lw: Lowering, node: ir.Index) -> Value:
    buffer, indices = lw.buffer(node.array), [lw.value(index) for index in node.indices]
    if lw.level is Level.LANES and buffer.dense and (axes := record_axes(node)):
        shape, at = (
            [int(each.value) for each in part[-axes:] if isinstance(each, ir.Const)]
            for part in (node.array.shape, node.indices)
        )
        fields = lw.k.read(
            buffer.dtype, *buffers.address(lw, buffer, indices[:-axes]), math.prod(shape)
        )
        return fields[int(np.ravel_multi_index(at, shape))]
    return lw.k.read(buffer.dtype, *buffers.address(lw, buffer, indices))[0]


def _bounded(lw: Lowering, node: ir.Bounded) -> Value:
    index, extent = lw.values((node.index, node.extent))
    position = lw.k.select(index < 0, index + extent, index)
    lw.check(position.to(U64) < extent.to(U64), node.site, index, extent)
    return position


def _check(lw: Lowering, node: ir.Check) -> None:
    lw.check(lw.items[node.condition], node.site, *[lw.items[value] for value in node.values])


def _view(lw: Lowering, node: ir.Reshape | ir.Stored | ir.Reinterpret) -> Buffer:
    buffer = lw.buffer(node.array)
    if buffer.dense or not isinstance(node, ir.Reinterpret):
        [buffer] = buffers.take(lw, [node.array], buffers.unread(lw))
        lw.own(node)
    if isinstance(node, ir.Reshape):
        shape = stored_shape(node.dtype, [lw.items[extent] for extent in node.extents])
        return buffers.dense(buffer.dtype, buffer.data, buffer.owner, shape)
    return buffer


SCALARS: Rules = {
    ir.Const: _const,
    ir.Input: lower_input,
    ir.Measure: lambda lw, node: lw.arguments[node.source].shape[node.axis],
    ir.Stride: lambda lw, node: lw.arguments[node.source].strides[node.axis],
    ir.Extent: lambda lw, node: lw.buffer(node.array).shape[node.axis],
    ir.Prim: _prim,
    ir.Border: _prim,
    ir.Affine: _affine,
    ir.Index: _index,
    ir.Lookup: lambda lw, node: lw.k.special(
        "lookup", node.dtype, lw.items[node.position], detail=node.table
    ),
    ir.After: lambda lw, node: lw.items[node.value],
    ir.Bounded: _bounded,
    ir.Check: _check,
    ir.Lambda: lambda lw, node: None,
    ir.Reshape: _view,
    ir.Stored: _view,
    ir.Reinterpret: _view,
}
