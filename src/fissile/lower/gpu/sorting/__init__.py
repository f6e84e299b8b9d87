"""`Sort`: rows that fit a block are merged in shared memory, and longer ones go digit by digit.

Keys move as their own bits and are compared by their ordinals, so zeros and NaNs keep their order.
"""

from fissile.ir.array import Sort
from fissile.ir.kernel.extents import product
from fissile.lower import buffers
from fissile.lower.gpu.sorting.merges import BlockSort, sort_in_thread
from fissile.lower.gpu.sorting.radix import RadixSort
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.state import Buffer
from fissile.schedule.base import Level
from fissile.schedule.gpu.sorts import block_merges, radix_passes


def lower_sort(lw: GpuLowering, op: Sort) -> list[Buffer]:
    k, given = lw.k, lw.buffer(op.keys)
    rows, length = product(k, given.shape[:-1]), given.shape[-1]
    result = buffers.allocate(lw, op.results[0].dtype, given.shape)
    with k.when((rows > 0) & (length > 0)):
        keys = given if given.dense else buffers.copied(lw, given)
        if lw.level is not Level.HOST:
            sort_in_thread(lw, op, keys.data, result.data, rows, length)
        else:
            merges = block_merges(lw.target, op)
            with k.when(merges.fits(length)):
                BlockSort(lw, op, merges).sort(keys.data, result.data, rows, length)
            with k.otherwise(), lw.large():
                passes = radix_passes(lw.target, op)
                RadixSort(lw, op, passes, rows, length).sort(keys.data, result.data)
        if keys is not given:
            lw.release(keys)
    return [result]
