"""Checked indices. In a kernel or a loop, one test passes those that need no wrapping or error."""

import numpy as np

from fissile.ir import array as ir
from fissile.ir.array.build import unpinned
from fissile.ir.kernel.builder import Value
from fissile.ir.types import I32, U64
from fissile.lower.scalars import SCALARS
from fissile.lower.state import Lowering
from fissile.schedule.base import Level


def lower_bounded(lw: Lowering, node: ir.Bounded) -> Value:
    k, (index, extent) = lw.k, lw.values((node.index, node.extent))
    if (lw.level is Level.HOST and not node.free) or index.constant is not None:
        position: Value = SCALARS[ir.Bounded](lw, node)
        return position
    cell = k.cell(index)
    with k.when(_is_unusual(lw, node, index, extent), expected=False):
        cell.set(SCALARS[ir.Bounded](lw, node))
    return cell.get()


def _is_unusual(lw: Lowering, node: ir.Bounded, index: Value, extent: Value) -> Value:
    """Whether `index` is negative or too large. Vectors compare signs, in a narrow type."""
    if lw.level is not Level.LANES:
        return index.to(U64) >= extent.to(U64)
    last = extent - 1
    match unpinned(node.index):
        case ir.Prim("cast", _, (narrow,)) if np.can_cast(narrow.dtype, I32):
            index, last = index.to(I32), last.min((1 << 31) - 1).to(I32)
    return (index | last - index) < 0
