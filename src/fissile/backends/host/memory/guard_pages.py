"""The blocks of FISSILE_GUARD, each between two pages that cannot be touched.

    | header's page | fence | poison, data, poison | fence |

The data touches one fence, as nearly as its alignment allows; its size decides which. It starts as
poison, and the process aborts if the poison around it has changed by the time it is freed. A freed
block stays out of reach for a while, before its addresses are used again.
"""

from mmap import PAGESIZE

from fissile.backends.host.os import system
from fissile.backends.host.routines import Variable, null, routine
from fissile.backends.host.structs import Struct
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I64, POINTER, U8

#: As any number, these bytes are huge; as a `bool`, neither 0 nor 1.
POISON = 0x7B
#: Only so much of the data is poisoned, since pages that are never written must take no memory.
_MOST_POISONED = 64 << 20
_ALIGNMENT, _FREED = 64, 256
_MAPPING = Struct(start=POINTER, length=I64)

freed = Variable("native_freed", Struct(lock=I64, turn=I64, mappings=_FREED * _MAPPING.size))


def start_of(block: Value) -> Value:
    """The page of the header."""
    return ((block.to(I64) & -PAGESIZE) - 2 * PAGESIZE).to(POINTER)


def _room(size: Value) -> Value:
    return (size + (PAGESIZE - 1)) & -PAGESIZE


@routine(I64, returns=POINTER)
def map_fenced(k: Builder, size: Value) -> None:
    room = _room(size)
    start = system.map_pages(k, room + 3 * PAGESIZE)
    with k.when(start.eq(0)):
        k.ret(null(k))
    first = start + 2 * PAGESIZE
    system.memset(k, first, POISON, room.min(_MOST_POISONED))
    with k.when(room > _MOST_POISONED):
        system.memset(k, first + (room - PAGESIZE), POISON, PAGESIZE)
    for fence in (start + PAGESIZE, first + room):
        with k.when(~system.forbid_pages(k, fence, PAGESIZE)):
            system.abort(k)
    k.ret(first + k.select((size % 7) < 2, 0, (room - size) & -_ALIGNMENT))


@routine(POINTER, I64)
def unmap_fenced(k: Builder, block: Value, size: Value) -> None:
    start, room = start_of(block), _room(size)
    first = start + 2 * PAGESIZE
    before = block.to(I64) - first.to(I64)
    for low, high in ((k.const(0), before), (before + size, room)):
        with k.range(low, high) as place, k.when(k.load(U8, first, place).ne(POISON)):
            system.abort(k)
    length = room + 3 * PAGESIZE
    system.retire_pages(k, start, length)
    with system.locked(k, freed(k)["lock"]):
        freed(k).turn = (freed(k).turn + 1) & (_FREED - 1)
        oldest = _MAPPING(freed(k)["mappings"], freed(k).turn)
        with k.when(oldest.length.ne(0)):
            system.unmap_pages(k, oldest.start, oldest.length)
        oldest.start, oldest.length = start, length
