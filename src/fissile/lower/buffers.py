"""Allocating, addressing, sharing and copying stored arrays."""

from collections.abc import Sequence

from fissile.ir.array.node import Node
from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.kernel.extents import product
from fissile.ir.types import F64, I64, POINTER, DType
from fissile.lower.state import Buffer, Lowering
from fissile.schedule.base import Level


def dense(dtype: DType, data: Value, owner: Value, shape: Sequence[Value]) -> Buffer:
    strides = [product(data.builder, shape[axis + 1 :][::-1]) for axis in range(len(shape))]
    return Buffer(dtype, data, owner, tuple(shape), tuple(strides))


def window(dtype: DType, data: Value, strides: Sequence[Value]) -> Buffer:
    """A part of an array that is read by the indices of the whole: `data` may lie outside it."""
    return Buffer(dtype, data, data.builder.const(0, POINTER), (), tuple(strides))


def planes(arrays: Sequence[Buffer], axis: int, count: int) -> list[Buffer]:
    """For each of `arrays` in turn, its `count` items along `axis`, as arrays without that axis."""

    def without(values: tuple[Value, ...]) -> tuple[Value, ...]:
        return values[:axis] + values[axis + 1 :]

    return [
        array._replace(
            data=array.data + array.strides[axis] * (number * array.dtype.itemsize),
            shape=without(array.shape),
            strides=without(array.strides),
            dense=array.dense and not axis,
        )
        for array in arrays
        for number in range(count)
    ]


def allocate_bytes(lw: Lowering, size: Operand) -> Value:
    data = lw.k.call("fs_allocate", POINTER, lw.call, size, len(lw.plan.allocations))
    lw.plan.allocations.append(lw.line)
    lw.fail_if(data.eq(0))
    return data


def size_of(k: Builder, dtype: DType, shape: Sequence[Value]) -> Value:
    """In bytes; negative if it overflows."""
    rough = k.const(dtype.itemsize, F64)
    for extent in shape:
        rough = rough * extent.to(F64)
    return k.select(rough < 2.0**62, product(k, shape) * dtype.itemsize, -1)


def allocate(lw: Lowering, dtype: DType, shape: Sequence[Value], slack: int = 0) -> Buffer:
    """With `slack` more bytes after its end."""
    size = size_of(lw.k, dtype, shape)
    data = allocate_bytes(lw, lw.k.select(size < 0, size, size + slack) if slack else size)
    return dense(dtype, data, data, shape)


def flat_index(buffer: Buffer, indices: Sequence[Value]) -> Value:
    """The position of an item, or of the first item under fewer indices."""
    parts = [index * stride for index, stride in zip(indices, buffer.strides)]
    total = buffer.data.builder.const(0)
    for part in sorted(parts, key=lambda part: part.level):  # the outer sums leave the loop
        total = total + part
    return total


def address(lw: Lowering, buffer: Buffer, indices: Sequence[Value]) -> tuple[Value, Value]:
    """A pointer and an index for an item. What is the same in all lanes goes into the pointer."""
    if lw.level is not Level.LANES:
        return buffer.data, flat_index(buffer, indices)
    zero = lw.k.const(0)
    outer = [index if index.level < lw.lane.level else zero for index in indices]
    inner = [zero if index.level < lw.lane.level else index for index in indices]
    return buffer.data + flat_index(buffer, outer) * buffer.dtype.itemsize, flat_index(
        buffer, inner
    )


def copied(lw: Lowering, buffer: Buffer) -> Buffer:
    fresh = allocate(lw, buffer.dtype, buffer.shape)
    lw.copy(fresh, buffer)
    return fresh


def share(lw: Lowering, node: Node) -> Buffer:
    """The array `node`, dense, with a new reference."""
    buffer = lw.buffer(node)
    if not buffer.dense and buffer.home is None:
        return copied(lw, buffer)
    if buffer.owner.constant is None:
        lw.k.do("fs_retain", buffer.owner)
        lw.unique.discard(buffer.owner)
    return buffer


def take(lw: Lowering, nodes: Sequence[Node], free: Sequence[Node]) -> list[Buffer]:
    """Each of `nodes`, dense, with a reference. Those in `free` give up the one that they have."""
    return [
        lw.buffer(node) if node in free and lw.disown(node) else share(lw, node) for node in nodes
    ]


def unread(lw: Lowering) -> list[Node]:
    """The arrays that the current operation may take over from its start."""
    return [node for node, read in lw.last_uses.items() if not read]


def is_unique(lw: Lowering, buffer: Buffer) -> Value:
    return lw.k.call("fs_is_unique", I64, buffer.owner).ne(0)


def copied_unless(lw: Lowering, keep: Value, buffer: Buffer) -> Buffer:
    """`buffer` if `keep` holds; otherwise a copy, and `buffer`'s reference is released."""
    k = lw.k
    data, owner = k.cell(buffer.data), k.cell(buffer.owner)
    with k.when(~keep):
        fresh = copied(lw, buffer)
        lw.release(buffer)
        data.set(fresh.data)
        owner.set(fresh.owner)
    return dense(buffer.dtype, data.get(), owner.get(), buffer.shape)


def home_of(buffer: Buffer) -> Value:
    return buffer.data if buffer.home is None else buffer.home


def renamed(buffer: Buffer) -> Buffer:
    """For after a write: under its old name, the builder would reuse earlier reads."""
    return buffer._replace(data=buffer.data.builder.cell(home_of(buffer)).get())


def unshared(lw: Lowering, buffer: Buffer) -> Buffer:
    """`buffer`, whose reference it takes over; or a copy, if anything else uses that."""
    if buffer.home is not None or buffer.owner in lw.unique:
        return renamed(buffer)
    buffer = copied_unless(lw, is_unique(lw, buffer), buffer)
    lw.unique.add(buffer.owner)
    return buffer
