"""Blocks of memory in size classes, with a bounded pool of free ones.

A block is known by the address of its data, and its header lies just before that. There are four
classes for each power of two. Small blocks come from `malloc`, and large ones are mapped.
"""

from fissile.backends.host.calls import settings
from fissile.backends.host.memory import guard_pages
from fissile.backends.host.os import system
from fissile.backends.host.routines import Variable, null, routine
from fissile.backends.host.structs import Fields, Struct
from fissile.diagnostics.debug import GUARDED
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I64, POINTER, U64

LINE, PAGE, HUGE_PAGE = 64, 4096, 2 << 20
#: Blocks with more room than this are mapped.
SMALL = 64 << 10
#: The most that the pool keeps of one class of small blocks.
SMALL_CLASS_BYTES = 1 << 20
#: Each mapped block starts this much further into its page than the one before, so that streams
#: over arrays of one size do not collide in the cache or in store forwarding.
_STAGGER = 9 * LINE
_CLASSES = 4 * 64
#: Added to the class of a block that has been mapped for its present use, and so began as zeros.
BLANK = _CLASSES

HEADER = Struct(
    references=I64,
    #: The bytes that were asked for, and those that the class has room for.
    size=I64,
    capacity=I64,
    size_class=I64,
    start=POINTER,
    mapped=I64,
    #: The next block in the pool or in the call, and the place that points to this one in the call.
    next=POINTER,
    link=POINTER,
)
_CLASS = Struct(first=POINTER, bytes=I64)

heap = Variable(
    "native_heap",
    Struct(lock=I64, pooled=I64, hand=I64, mappings=I64, classes=_CLASSES * _CLASS.size),
)


def header(block: Value) -> Fields:
    return HEADER(guard_pages.start_of(block) if GUARDED else block + -HEADER.size)


def _round_up(number: Value, multiple: int) -> Value:
    return (number + (multiple - 1)) & -multiple


def _pop(k: Builder, size_class: Value) -> Value:
    """A free block of the class, or null. Needs the lock."""
    free = _CLASS(heap(k)["classes"], size_class)
    block = free.first
    with k.when(block.ne(0)):
        free.first = header(block).next
        free.bytes = free.bytes - header(block).capacity
        heap(k).pooled = heap(k).pooled - header(block).capacity
    return block


@routine(I64, returns=POINTER)
def create_block(k: Builder, capacity: Value) -> None:
    with k.when(capacity <= SMALL):
        start = system.malloc(k, capacity + (HEADER.size + LINE))
        with k.when(start.eq(0)):
            k.ret(start)
        block = _round_up(start.to(I64) + HEADER.size, LINE).to(POINTER)
        header(block).start, header(block).mapped = start, 0
        k.ret(block)
    needed = capacity + (HEADER.size + PAGE)
    huge = capacity >= HUGE_PAGE
    # Huge pages need room to align both ends. What is never touched costs nothing.
    length = k.select(huge, _round_up(needed, HUGE_PAGE) + HUGE_PAGE, needed)
    start = system.map_pages(k, length)
    with k.when(start.eq(0)):
        k.ret(null(k))
    first = k.select(huge, _round_up(start.to(I64), HUGE_PAGE), start.to(I64)).to(POINTER)
    with k.when(huge):
        system.advise_huge_pages(k, first, needed & -HUGE_PAGE)
    turn = k.atomic("add", I64, heap(k)["mappings"], 1, ordering="monotonic")
    block = first + (HEADER.size + (turn * _STAGGER & PAGE - 1))
    header(block).start, header(block).mapped = start, length
    k.ret(block)


@routine(POINTER)
def destroy_block(k: Builder, block: Value) -> None:
    with k.when(header(block).mapped.eq(0)):
        system.free(k, header(block).start)
    with k.otherwise():
        system.unmap_pages(k, header(block).start, header(block).mapped)


@routine(I64)
def fs_trim(k: Builder, keep: Value) -> None:
    """Frees pooled blocks until at most `keep` bytes are left, taking the classes in turn."""
    shared = heap(k)
    with k.loop():
        victim = k.cell(0, POINTER)
        with system.locked(k, shared["lock"]), k.loop():
            k.stay_while((shared.pooled > keep) & victim.get().eq(0))
            shared.hand = (shared.hand + 1) & (_CLASSES - 1)
            victim.set(_pop(k, shared.hand))
        k.stay_while(victim.get().ne(0))
        destroy_block(k, victim.get())


@routine(I64, returns=POINTER)
def take_block(k: Builder, size: Value) -> None:
    """Null if there is no such memory."""
    with k.when((size < 0) | (size > settings(k).largest_buffer), expected=False):
        k.ret(null(k))
    if GUARDED:
        with k.when((fenced := guard_pages.map_fenced(k, size)).ne(0)):
            header(fenced).size = header(fenced).capacity = size
        return k.ret(fenced)
    last = size.max(4 * LINE) - 1
    shift = 61 - k.op("leading_zeros", last.to(U64)).to(I64)
    quarters = last >> shift  # from 4 to 7
    size_class, capacity = shift * 4 + (quarters - 4), (quarters + 1) << shift
    with system.locked(k, heap(k)["lock"]):
        block = k.cell(_pop(k, size_class))
    with k.when(block.get().eq(0), expected=False):
        block.set(create_block(k, capacity))
        with k.when(block.get().eq(0)):
            fs_trim(k, 0)
            block.set(create_block(k, capacity))
        with k.when(block.get().eq(0)):
            k.ret(null(k))
        header(block.get()).capacity = capacity
        header(block.get()).size_class = size_class + k.select(capacity > SMALL, BLANK, 0)
    header(block.get()).size = size
    k.ret(block.get())


@routine(POINTER)
def return_block(k: Builder, block: Value) -> None:
    shared, capacity = heap(k), header(block).capacity
    if GUARDED:
        guard_pages.unmap_fenced(k, block, capacity)
        return
    # To read it again would stall, since the store changes a single byte of it.
    size_class = header(block).size_class = header(block).size_class & ~BLANK
    room = settings(k).pool_bytes - capacity
    with k.when((capacity > SMALL) & (room >= 0)):
        fs_trim(k, room)
    free = _CLASS(shared["classes"], size_class)
    with system.locked(k, shared["lock"]):
        kept = k.select(capacity > SMALL, room >= 0, free.bytes < SMALL_CLASS_BYTES)
        with k.when(kept, expected=True):
            header(block).next = free.first
            free.first = block
            free.bytes = free.bytes + capacity
            shared.pooled = shared.pooled + capacity
    with k.when(~kept, expected=False):
        destroy_block(k, block)


@routine(returns=I64)
def fs_pooled(k: Builder) -> None:
    k.ret(k.atomic("load", I64, heap(k)["pooled"], ordering="monotonic"))


@routine()
def reset_heap(k: Builder) -> None:
    """After a fork: if a thread that is gone was changing the pool, its blocks are given up."""
    with k.when(heap(k).lock.ne(0)):
        system.memset(k, heap(k).pointer, 0, heap.layout.size)
