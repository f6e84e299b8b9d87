"""How kernels use the memory system: what they prefetch, stream, and keep on the stack."""

from collections.abc import Sequence

from fissile.analysis.accesses import items_apart, reads_in, single_slope
from fissile.analysis.extents import constant_extent
from fissile.analysis.loop_nests import last_index, per_item
from fissile.analysis.versions import only_updates
from fissile.ir.array import For, Index, Lambda, Op, While
from fissile.ir.array.walk import body_of
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.kernel.extents import product
from fissile.ir.types import DType
from fissile.passes.loops.strip_mining import BAND_ROWS
from fissile.schedule.cpu.target import CpuSetting

#: In bytes, on x86-64 and on most AArch64 processors.
CACHE_LINE = 64
#: How many bytes ahead to prefetch. Not a multiple of a page, so as to use other cache sets.
PREFETCH_BYTES = 6656
#: Results of this many bytes would only push other data out of the caches, so they bypass them.
_STREAMED_BYTES = 12 << 20
#: New zeros of this many bytes are left to the system, which clears each page as it is touched.
_LAZY_ZERO_BYTES = 1 << 24
#: Shorter rows would be mostly ends, which share their cache lines.
_SHORTEST_ROW_BYTES = 2048
#: A kernel may keep this many rows that it makes on its stack, of up to this many bytes each.
_STACK_PLACES, _STACK_ROW_BYTES = 4, 1 << 15


def prefetched(setting: CpuSetting, element: Lambda) -> list[tuple[Index, int]]:
    """The reads that walk through an array from outside the kernel, with their steps in items.

    The processor's own prefetching stops at each page, and while other work goes on."""
    return [
        (read, step)
        for read in reads_in(per_item(element))
        if read.array.free <= setting.host_ids
        and (step := items_apart(setting.layouts, read, last_index(element)))
    ]


def prefetched_rows(element: Lambda) -> list[Index]:
    """The reads of one item from each row of a band, as in a step of a sweep along those rows.

    The processor's own prefetching does not follow so many short runs at once."""
    index = last_index(element)
    if constant_extent(index.extent) != BAND_ROWS:
        return []
    slopes = [(read, single_slope(read, index)) for read in reads_in(per_item(element))]
    return [read for read, slope in slopes if slope == (read.array.rank - 2, 1)]


def is_streamed(k: Builder, dtypes: Sequence[DType], shape: Sequence[Value]) -> Value:
    """Whether new arrays of one shape should be written past the caches."""
    large = product(k, shape) * sum(dtype.itemsize for dtype in dtypes) >= _STREAMED_BYTES
    row = k.const(dtypes[0].itemsize)
    for extent in reversed(shape):  # short last axes are written as records
        row *= extent
        if extent.constant is None:
            break
    return large & ((row >= _SHORTEST_ROW_BYTES) | (row & CACHE_LINE - 1).eq(0))


def may_stay_blank(size: Value) -> Value:
    """Whether `size` bytes of zeros are worth asking if their pages are new."""
    return size >= _LAZY_ZERO_BYTES


def stack_places(op: Op) -> list[int]:
    """The bytes of each place that a kernel has for an array on its stack.

    It has none if an array may still be alive when the code that made it runs again."""
    inner = [node for function in op.lambdas for node in body_of(function)]
    loops = [node for node in inner if isinstance(node, While | For)]
    return [_STACK_ROW_BYTES] * _STACK_PLACES if all(map(only_updates, loops)) else []
