"""The entry of a plan: arguments from their slots, and results into theirs."""

from collections.abc import Sequence
from typing import NamedTuple

from fissile.analysis.layouts import Layout, layout_of
from fissile.ir.array import Check, Input, Program, Reinterpret, Reshape
from fissile.ir.array.node import Node
from fissile.ir.array.walk import nodes_of
from fissile.ir.errors import WRONG_VARIANT
from fissile.ir.kernel.builder import Value
from fissile.ir.types import I64, POINTER, DType, part_type
from fissile.lower import buffers
from fissile.lower.state import Buffer, Item, Lowering
from fissile.passes.loops.update_order import is_updated_at_any_strides


class Arrival(NamedTuple):
    """An array as its slots give it. The strides are in bytes."""

    data: Value
    shape: list[Value]
    strides: list[Value]


class Slots:
    """Reads or writes slots in order."""

    def __init__(self, pointer: Value) -> None:
        self.k, self.pointer, self.used = pointer.builder, pointer, 0

    def _next(self) -> Value:
        self.used += 1
        return self.pointer + 8 * (self.used - 1)

    def read(self, dtype: DType) -> Item:
        if dtype.kind == "c":
            return self.read(part_type(dtype)), self.read(part_type(dtype))
        return self.k.load(dtype, self._next())

    def read_extents(self, rank: int) -> list[Value]:
        return [self.read(I64) for _ in range(rank)]

    def write(self, *items: Item) -> None:
        for item in items:
            for value in item if isinstance(item, tuple) else (item,):
                slot = self._next()
                if value.dtype.itemsize < 8:
                    self.k.store(slot, 0, 0)
                self.k.store(slot, 0, value)


def stored_shape(dtype: DType, shape: Sequence[Value]) -> list[Value]:
    return [*shape, shape[0].builder.const(2)] if dtype.kind == "c" else list(shape)


def lower_input(lw: Lowering, node: Input) -> Item:
    argument = lw.arguments[node.source]
    if not node.rank:
        return argument
    k, dtype, layout = lw.k, part_type(node.dtype), layout_of(node, lw.layouts)
    shape = stored_shape(node.dtype, lw.values(node.shape))
    buffer = buffers.dense(dtype, argument.data, k.const(0, POINTER), shape)
    if layout == Layout.DENSE:
        return buffer
    strides = [stride // dtype.itemsize for stride in argument.strides]
    if layout != Layout.STRIDED:
        strides[-1 if layout == Layout.ROWS else 0] = k.const(node.dtype.itemsize // dtype.itemsize)
    return buffer._replace(strides=(*strides, *buffer.strides[node.rank :]), dense=False)


def _restarts(program: Program) -> bool:
    """Whether the plan may give way to another variant after it has begun its real work."""
    working = False
    for node in nodes_of(program):
        working = working or (node.rank > 0 and not isinstance(node, Input))
        if working and isinstance(node, Check) and node.site is WRONG_VARIANT:
            return True
    return False


def lower_program(lw: Lowering, program: Program, may_restart: bool = False) -> None:
    """If a call `may_restart`, its arguments are written only at the end."""
    k = lw.k
    args, results = Slots(k.params[1]), Slots(k.params[2])
    for node in program.inputs:
        if node.rank:
            data = args.read(POINTER)
            shape = args.read_extents(node.rank)
            lw.arguments[node.source] = Arrival(data, shape, args.read_extents(node.rank))
        else:
            lw.arguments[node.source] = args.read(node.dtype)
    written = [program.inputs[position] for position in program.written]
    lw.evaluate(written)
    targets = [lw.buffer(node) for node in written]
    if written and not (may_restart or _restarts(program)):
        for node, target in zip(written, targets):
            if target.dense:  # an empty buffer counts its users, so the last may update it in place
                lw.define(node, target._replace(owner=buffers.allocate_bytes(lw, 0)))
                lw.own(node)
        _update_strided(lw, program, written)
        _aim_at_unread(lw, program, written, targets)
    lw.evaluate(program.roots, last=True)

    arrays = [node for node in program.results if node.rank]
    taken = iter(buffers.take(lw, arrays, arrays))
    returned = len(program.results) - len(written)
    for result in program.results[:returned]:
        _return(lw, results, result, next(taken) if result.rank else None)
    # Every source is safe from the other writes before any argument is written.
    sources = [
        source
        if source.home is not None
        else buffers.copied_unless(lw, source.data.eq(source.owner) | _same(source, target), source)
        for source, target in zip(taken, targets)
    ]
    for source, target in zip(sources, targets):
        with k.when(~_same(source, target)):
            lw.copy(target, source)
    k.ret(0)


def _update_strided(lw: Lowering, program: Program, written: Sequence[Input]) -> None:
    """An argument that is not dense is written where it lies, if no kernel needs it dense."""
    for node, result in zip(written, program.results[-len(written) :]):
        own = lw.buffer(node)
        if lw.writes_strided and not own.dense and is_updated_at_any_strides(program, node, result):
            lw.define(node, own._replace(home=own.data))


def _aim_at_unread(
    lw: Lowering, program: Program, written: Sequence[Input], targets: Sequence[Buffer]
) -> None:
    """An argument that is overwritten and never read takes its result without a copy."""
    used = set(nodes_of(program))
    for node, target, result in zip(written, targets, program.results[-len(written) :]):
        while isinstance(result, Reshape | Reinterpret):
            result = result.array
        if target.dense and node not in used:
            lw.destinations[result] = target.data


def _same(source: Buffer, target: Buffer) -> Value:
    return source.data.eq(target.data) & (target.dense or source.home is not None)


def _return(lw: Lowering, results: Slots, node: Node, buffer: Buffer | None) -> None:
    if buffer is None:
        results.write(lw.items[node])
        return
    alone = buffer.data.eq(buffer.owner) & buffers.is_unique(lw, buffer)
    results.write(buffers.copied_unless(lw, alone, buffer).data, *buffer.shape[: node.rank])
