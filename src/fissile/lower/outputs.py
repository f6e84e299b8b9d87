"""Memory for the results of an operation: that of a dying array, where it can be replaced."""

from collections.abc import Callable, Sequence

from fissile.ir.array import Cond, Generate, Lambda, Permute, Result
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of
from fissile.ir.kernel.builder import Value
from fissile.ir.types import BOOL
from fissile.lower import buffers
from fissile.lower.state import Buffer, Lowering
from fissile.passes.loops.in_place import reads_in_place, reads_only_its_target


def _replaceable(lw: Lowering, op: Generate) -> list[Node]:
    """Dying arrays whose items are each read only to compute the item at the same place."""
    found = {
        node for node in lw.last_uses if node.shape == op.element.extents and lw.buffer(node).dense
    }
    if found:
        for node in body_of(op.element):
            if not reads_in_place(node, op.element.params):
                found.difference_update(node.operands)
    return [node for node in lw.last_uses if node in found]


def _only_keeps(op: Generate, old: Node, position: int) -> bool:
    """Whether `old` is read only for the items of that result which stay as they are."""
    match op.element.results[position]:
        case Result(Cond(otherwise=Lambda(results=kept) as side), at):
            body = [*body_of(op.element), op.element]
            reads = [node for node in body if old in node.operands]
            users = [node for node in body if kept[at] in node.operands]
            is_alone = sum(x is kept[at] for x in kept) == 1
            choice = op.element.results[position]
            is_last = [node for node in body if choice in node.operands] == [op.element]
            is_once = op.element.results.count(choice) == 1
            return reads == [kept[at]] and users == [side] and is_alone and is_last and is_once
    return False


def targets_of(lw: Lowering, op: Permute) -> list[Buffer]:
    """The defaults, in buffers that nothing else uses."""
    plain = not any(operand.rank for node in body_of(op.combine) for operand in node.operands)
    free = list(lw.last_uses) if plain and reads_only_its_target(op) else buffers.unread(lw)
    return [buffers.unshared(lw, each) for each in buffers.take(lw, op.defaults, free)]


def destination(lw: Lowering, result: Node, shape: Sequence[Value]) -> Buffer | None:
    """The argument that `result` is bound for, if nothing reads it."""
    if (given := lw.destinations.get(result)) is None:
        return None
    return buffers.dense(result.dtype, given, buffers.allocate_bytes(lw, 0), shape)


def outputs_of(
    lw: Lowering, op: Generate, allocate: Callable[..., Buffer] = buffers.allocate
) -> tuple[list[Buffer], Value]:
    """A buffer for each result, and whether all are as good as new: items may be written twice."""
    k, shape = lw.k, lw.values(op.element.extents)
    spare, outputs, fresh = _replaceable(lw, op), [], k.const(True, BOOL)
    for position, result in enumerate(op.results):
        if given := destination(lw, result, shape):
            outputs.append(given)
            fresh = k.const(False, BOOL)
            continue
        old = next((node for node in spare if node.dtype == result.dtype), None)
        if old is None:
            outputs.append(allocate(lw, result.dtype, shape))
            continue
        spare.remove(old)
        buffer = lw.buffer(old)
        data, owner, unique = (
            k.cell(buffer.data),
            k.cell(buffer.owner),
            buffers.is_unique(lw, buffer),
        )
        with k.when(unique):
            k.do("fs_retain", buffer.owner)
        with k.otherwise():
            new = buffers.allocate(lw, result.dtype, shape)
            data.set(new.data)
            owner.set(new.owner)
        outputs.append(buffers.dense(result.dtype, data.get(), owner.get(), shape))
        if not _only_keeps(op, old, position):
            fresh &= ~unique
    return outputs, fresh
