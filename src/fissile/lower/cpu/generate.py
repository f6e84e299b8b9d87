"""`Generate`: finds memory for the results, and picks the loop nest that fills it."""

from fissile.ir.array import Fold, Generate, Lambda
from fissile.ir.builder import Value
from fissile.ir.node import Node
from fissile.ir.types import BOOL
from fissile.ir.walk import body_of
from fissile.lower.cpu import buffers
from fissile.lower.cpu.records import across_records
from fissile.lower.cpu.segments import is_uneven, lower_uneven
from fissile.lower.cpu.state import Buffer, Lowering, Place
from fissile.lower.cpu.tiles.contraction import Contraction
from fissile.lower.cpu.tiles.folds import Direct, lower_tiled_fold
from fissile.lower.cpu.tiles.transposes import lower_transposed, transposed_reads
from fissile.lower.cpu.traversal import Traversal
from fissile.lower.cpu.vectors import wants_lanes
from fissile.lower.cpu.writer import Writer, streams
from fissile.passes.tiled_folds import TiledFold, is_even, own_loops, tiled_fold
from fissile.passes.updates import reads_in_place


def _replaceable(lw: Lowering, op: Generate) -> list[Node]:
    """Dying arrays whose items are each read only to compute the item at the same place."""
    found = {
        node for node in lw.dying if node.shape == op.element.extents and lw.buffer(node).dense
    }
    if found:
        for node in body_of(op.element):
            if not reads_in_place(node, op.element.params):
                found.difference_update(node.operands)
    return [node for node in lw.dying if node in found]


def _outputs(lw: Lowering, op: Generate) -> tuple[list[Buffer], Value]:
    """A buffer for each result, and whether all of them are new."""
    k, shape = lw.k, lw.values(op.element.extents)
    spare, outputs, fresh = _replaceable(lw, op), [], k.const(True, BOOL)
    for result in op.results:
        old = next((node for node in spare if node.dtype == result.dtype), None)
        if old is None:
            outputs.append(buffers.allocate_for(lw, result, shape))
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
        fresh &= ~unique
    return outputs, fresh


def lower_generate(lw: Lowering, op: Generate) -> list[Buffer]:
    outputs, fresh = _outputs(lw, op)
    element = across_records(lw, op.element)
    large = streams(lw, outputs)
    writer = Writer(lw, outputs, None if large is None else large & fresh)
    if lw.place is not Place.HOST or not _in_blocks(lw, op, element, writer):
        traversal = Traversal(lw, element, in_order=False)
        with traversal.tasks(op, "" if element is op.element else ", across short rows") as share:
            traversal.run(share, writer.write, writer.align)
            writer.finish()
    return outputs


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
