"""The meaning of each node of the array IR, for a batch of items."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fissile.backends.reference import collectives, control
from fissile.backends.reference.frame import Frame, Schedule
from fissile.backends.reference.values import (
    Arrays,
    Column,
    Space,
    Value,
    entry,
    fault,
    from_numpy,
    spread,
    to_numpy,
)
from fissile.ir import array as ir
from fissile.ir import prims
from fissile.ir.array.node import Node
from fissile.ir.errors import Site, located
from fissile.ir.types import I64


def run(program: ir.Program, args: Sequence[Any]) -> list[Any]:
    """The results of `program` on one argument for each input, as fresh arrays and scalars."""
    frame = Frame(Schedule(program, _evaluate), None, np.zeros(1, I64))
    for node, arg in zip(program.inputs, args, strict=True):
        frame.values[node] = from_numpy(arg, node.dtype, node.rank)
    frame.execute(None)
    results = [to_numpy(frame[result], 0) for result in program.results]
    returned = len(results) - len(program.written)
    for position, result in zip(program.written, results[returned:], strict=True):
        args[position][...] = result
    return results[:returned]


def _evaluate(frame: Frame, node: Node) -> Any:
    meaning = _MEANINGS.get(type(node))
    if meaning is None:
        raise fault(f"{node} has no value")
    try:
        return meaning(frame, node)
    except MemoryError as error:
        raise located(error, node.line) from None


def _require(holds: Column, site: Site, values: Sequence[Column]) -> None:
    if not holds.all():
        first = int(holds.argmin())
        raise site.error([entry(value, first) for value in values])


def _affine(frame: Frame, node: ir.Affine) -> Column:
    total: Column = np.array([node.offset], I64)
    for term, scale in zip(node.terms, node.scales, strict=True):
        total = total + scale * frame[term]
    return total


def _index(frame: Frame, node: ir.Index) -> Column:
    arrays: Arrays = frame[node.array]
    items: Column = arrays.data[arrays.positions(frame.each(node.indices))]
    return items


def _lookup(frame: Frame, node: ir.Lookup) -> Column:
    table = np.frombuffer(node.table, node.dtype)
    items: Column = table[frame[node.position].astype(I64) % len(table)]
    return items


def _bounded(frame: Frame, node: ir.Bounded) -> Column:
    index, extent = frame[node.index], frame[node.extent]
    _require((-extent <= index) & (index < extent), node.site, (index, extent))
    wrapped: Column = np.where(index < 0, index + extent, index)
    return wrapped


def _check(frame: Frame, node: ir.Check) -> Column:
    condition: Column = frame[node.condition]
    _require(condition, node.site, frame.each(node.values))
    return condition


def _map(frame: Frame, node: ir.Map) -> Arrays:
    space = frame.space(frame.each(node.extents))
    space.require_room(node.dtype)

    def elements(arg: Value) -> Column:
        if not isinstance(arg, Arrays):
            return space.repeat(arg)
        if any((a != b).any() for a, b in zip(arg.extents, space.extents, strict=True)):
            raise fault(f"an operand of {node.op} does not have the shape of the result")
        return arg.packed(space)

    data = prims.evaluate(node.op, node.dtype, *map(elements, frame.each(node.args)))
    return space.holding(spread(data, space.total))


def _reshape(frame: Frame, node: ir.Reshape) -> Arrays:
    arrays, space = frame[node.array], Space(frame.each(node.extents), frame.size)
    if (space.counts != Space(arrays.extents, frame.size).counts).any():
        raise fault("a reshape changes the size")
    return Arrays(arrays.data, arrays.starts, space.extents)


def _reinterpret(frame: Frame, node: ir.Reinterpret) -> Value:
    space, data = frame.unpack(frame[node.array])
    data = np.ascontiguousarray(data).view(node.dtype)
    extents = space.extents[:-1] if node.dtype.kind == "c" else (*space.extents, np.array([2], I64))
    return Space(extents, frame.size).holding(data) if extents else data


def _prim(frame: Frame, node: ir.Prim) -> Any:
    return prims.evaluate(node.op, node.dtype, *frame.each(node.args))


#: An `Op` gives a list of values. Inputs and variables get theirs when a frame is made.
_MEANINGS: dict[type[Node], Callable[[Frame, Any], Any]] = {
    ir.Const: lambda frame, node: np.frombuffer(node.bits, node.dtype),
    ir.RunsOn: lambda frame, node: np.array([node.backend == "reference"]),
    ir.Prim: _prim,
    ir.Border: _prim,
    ir.Affine: _affine,
    ir.Extent: lambda frame, node: frame[node.array].extents[node.axis],
    ir.Index: _index,
    ir.Lookup: _lookup,
    ir.After: lambda frame, node: frame[node.value],
    ir.Bounded: _bounded,
    ir.Check: _check,
    ir.Map: _map,
    ir.Reshape: _reshape,
    ir.Reinterpret: _reinterpret,
    ir.Stored: lambda frame, node: frame[node.array],
    ir.Result: lambda frame, node: frame[node.op][node.position],
    ir.Generate: collectives.generate,
    ir.Fold: collectives.fold,
    ir.Scan: collectives.scan,
    ir.Filter: collectives.filter_,
    ir.Permute: collectives.permute,
    ir.Sort: collectives.sort,
    ir.Cond: control.cond,
    ir.While: control.while_,
    ir.For: control.for_,
    ir.UnorderedFor: control.for_,
    ir.ParallelFor: control.parallel_for,
    ir.Foreign: control.foreign,
}
