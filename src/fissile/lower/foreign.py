"""`Foreign`: a call back to Python, between kernels."""

from fissile.ir.array import Foreign
from fissile.ir.errors import Unsupported, at_line
from fissile.ir.types import I64, POINTER, DType, part_type
from fissile.lower import buffers
from fissile.lower.arguments import Slots, stored_shape
from fissile.lower.state import Item, Lowering
from fissile.schedule.base import Level

_INSIDE_A_KERNEL = (
    "a foreign function cannot be called for each element of a collective operation: "
    "call it once on the whole array, or call its fallback here"
)


def lower_foreign(lw: Lowering, op: Foreign) -> list[Item]:
    if lw.level is not Level.HOST:
        raise Unsupported(at_line(_INSIDE_A_KERNEL, op.line))
    k = lw.k
    # Two slots are enough for any scalar.
    args = Slots(k.scratch(8 * sum(2 + 2 * arg.rank for arg in op.args)))
    results = Slots(k.scratch(8 * sum(2 + rank for _, rank in op.types)))
    for arg in op.args:
        if arg.rank:
            buffer = lw.buffer(arg)
            strides = [stride * buffer.dtype.itemsize for stride in buffer.strides[: arg.rank]]
            args.write(buffer.data, *buffer.shape[: arg.rank], *strides)
        else:
            args.write(lw.items[arg])
    number = len(lw.plan.foreign)
    lw.plan.foreign.append(op)
    lw.fail_if(k.call("fs_foreign", I64, lw.call, number, args.pointer, results.pointer).ne(0))
    return [_returned(results, dtype, rank) for dtype, rank in op.types]


def _returned(results: Slots, dtype: DType, rank: int) -> Item:
    if not rank:
        return results.read(dtype)
    data = results.read(POINTER)
    shape = stored_shape(dtype, results.read_extents(rank))
    return buffers.dense(part_type(dtype), data, data, shape)
