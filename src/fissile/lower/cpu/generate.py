"""`Generate`: finds memory for the results, and picks the loop nest that fills it."""

from collections.abc import Sequence

from fissile.analysis.loop_nests import is_even, own_loops
from fissile.analysis.tiled_folds import TiledFold, tiled_fold
from fissile.ir.array import Fold, Generate, Lambda
from fissile.ir.kernel.builder import Value
from fissile.ir.types import POINTER, U64, DType
from fissile.lower import buffers
from fissile.lower.cpu.planes import across_planes, lower_planes
from fissile.lower.cpu.records import across_records
from fissile.lower.cpu.segments import is_uneven, lower_uneven
from fissile.lower.cpu.state import Buffer, Level, Lowering
from fissile.lower.cpu.tiles.contraction import Contraction
from fissile.lower.cpu.tiles.folds import Direct, lower_tiled_fold
from fissile.lower.cpu.tiles.packing import strips_for
from fissile.lower.cpu.tiles.transposes import lower_transposed, transposed_reads
from fissile.lower.cpu.traversal import Traversal
from fissile.lower.cpu.vectors import wants_lanes
from fissile.lower.cpu.writer import Writer, streams
from fissile.lower.outputs import outputs_of

#: A row of at most this many bytes, made inside a kernel, lies on the stack.
_SMALL = 1 << 15


def _allocate(lw: Lowering, dtype: DType, shape: Sequence[Value]) -> Buffer:
    if lw.level is not Level.TASK or not lw.stack_places:
        return buffers.allocate(lw, dtype, shape)
    k, size = lw.k, buffers.size_of(lw.k, dtype, shape)
    lw.stack_places -= 1
    data, owner = k.cell(k.scratch(_SMALL + 64)), k.cell(0, POINTER)
    with k.when(size.to(U64) > _SMALL):
        owner.set(buffers.allocate_bytes(lw, size))
        data.set(owner.get())
    return buffers.dense(dtype, data.get(), owner.get(), shape)


def lower_generate(lw: Lowering, op: Generate) -> list[Buffer]:
    outputs, fresh = outputs_of(lw, op, _allocate)
    fill(lw, op, outputs, fresh)
    return outputs


def fill(lw: Lowering, op: Generate, outputs: list[Buffer], fresh: Value) -> None:
    if (planar := across_planes(lw, op.element)) is not None:
        lower_planes(lw, op, planar, outputs, fresh)
        return
    tiled = tiled_fold(op.element, lw.layouts) if lw.level is Level.HOST else None
    element = op.element if tiled and tiled.row else across_records(lw, op.element)
    large = streams(lw, outputs)
    writer = Writer(lw, outputs, None if large is None else large & fresh, fresh=fresh)
    if lw.level is Level.HOST and (strips := strips_for(lw, element)):
        with lw.k.when(strips.pay()), lw.scope():
            strips.lower(op, outputs)
        with lw.k.otherwise(), lw.scope():
            _traverse(lw, op, element, writer)
    else:
        _traverse(lw, op, element, writer)


def _traverse(lw: Lowering, op: Generate, element: Lambda, writer: Writer) -> None:
    if lw.level is not Level.HOST or not _in_blocks(lw, op, element, writer):
        traversal = Traversal(lw, element, in_order=False)
        with traversal.tasks(op, "" if element is op.element else ", across short rows") as share:
            traversal.run(share, writer.write, writer.align)
            writer.finish()


def _in_blocks(lw: Lowering, op: Generate, element: Lambda, writer: Writer) -> bool:
    """Lowers `op`, unless it has no structure that would gain from more than a plain traversal."""
    loops = own_loops(element)
    if (tiled := tiled_fold(element, lw.layouts)) is not None:
        fold, row = tiled
        method = Contraction(lw, element, fold, row) if row else Direct(lw, element, fold, True)
        lower_tiled_fold(lw, op, element, tiled, method, writer)
        return True
    match loops:
        case [Fold() as fold] if is_even(element, fold) and not wants_lanes(lw, element):
            along = Direct(lw, element, fold, False)
            lower_tiled_fold(lw, op, element, TiledFold(fold), along, writer)
        case [Fold() as fold] if is_uneven(lw, element, fold):
            lower_uneven(lw, op, element, fold, writer)
        case [] if found := transposed_reads(lw, element):
            lower_transposed(lw, op, element, *found, writer)
        case _:
            return False
    return True
