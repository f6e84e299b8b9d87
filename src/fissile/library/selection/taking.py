"""Reading items at the positions that an array gives."""

from typing import Any

import numpy as np

from fissile.ir.array import build
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import I64
from fissile.language.broadcasting import broadcast_shapes
from fissile.language.indices import checked_axis, checked_index, checked_positions
from fissile.language.operands import node_of
from fissile.language.ops.producers import gather
from fissile.language.staging.tabulate import tabulate
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp
from fissile.library.arrays import as_array, as_integer_array, one_of
from fissile.library.elementwise import ufuncs
from fissile.library.indexing.assignment import deliver
from fissile.library.shape.manipulation import ravel

__all__ = ["take", "take_along_axis"]


def take(
    x: Any, /, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Any:
    """The items of `x` at `indices` along `axis`, or in row-major order.

    An index out of range is an error, unless `mode` is "wrap" or "clip".
    """
    array = as_array(x)
    array = ravel(array) if axis is None or not array.ndim else array
    along = checked_axis(0 if axis is None else axis, array.ndim)
    positions: Any = as_integer_array(indices)
    if positions.dtype.kind == "b":
        positions = positions.astype(I64)
    if one_of(mode, "mode", "raise", "wrap", "clip") != "raise" and positions.dtype.kind in "iu":
        positions, extent = positions.astype(I64), array.shape[along]
        clipped = ufuncs.maximum(ufuncs.minimum(positions, extent - 1), 0)
        positions = positions % extent if mode == "wrap" else clipped
    if out is not None and not np.can_cast(node_of(out).dtype, array.dtype):
        raise mistake(TypeError, f"`out` must cast safely to {array.dtype}: assign the result")
    return deliver(gather(array, positions, along), out, "unsafe")


def take_along_axis(x: Any, /, indices: Any, axis: int | None = -1) -> Any:
    """For each row of `x` along `axis`, its items at the matching row of `indices`."""
    node = (ravel(x) if axis is None else as_array(x)).node
    positions = checked_positions(as_array(indices))
    if positions.rank != node.rank:
        message = f"`indices` must have {node.rank} axes like the array, not {positions.rank}"
        raise mistake(ValueError, message)
    along = checked_axis(0 if axis is None else axis, node.rank)
    own = node.shape
    shape = broadcast_shapes(
        (*own[:along], positions.shape[along], *own[along + 1 :]), positions.shape
    )

    def element(at: Nodes) -> Exp:
        where, source = (
            [prim("stretch", *a) for a in zip(at, s, shape)] for s in (positions.shape, own)
        )
        source[along] = checked_index(Exp(build.index(positions, where)), own[along], along)
        return Exp(build.index(node, source))

    return tabulate(shape, element)


def rearranged(x: Node, order: Node) -> Node:
    """Each row of `x` at the positions in that row of `order`, which are known to be in range."""
    op = build.generate(
        scope.anchor(), order.shape, lambda at: [build.index(x, (*at[:-1], build.index(order, at)))]
    )
    return scope.results(op)[0]
