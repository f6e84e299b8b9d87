"""Reading, summing and making diagonals."""

from typing import Any

from numpy.typing import DTypeLike

from fissile.ir.array import build
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.language.indices import checked_axes, integer
from fissile.language.mutation.views import view_of
from fissile.language.ops.boundaries import FARTHEST
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc
from fissile.library.argument_checks import with_rank
from fissile.library.arrays import as_array
from fissile.library.creation.constructors import eye
from fissile.library.reductions import basic

__all__ = ["diag", "diagonal", "identity", "trace"]


def _corner(offset: Any) -> tuple[Node, Node]:
    """The row and column at which the diagonal `offset` starts."""
    k = prim("maximum", integer(offset, "the offset of a diagonal"), build.const(-FARTHEST))
    k = prim("minimum", k, build.const(FARTHEST))
    return prim("maximum", prim("negative", k), ZERO), prim("maximum", k, ZERO)


def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """A read-only view of the items `a[i, i + offset]` on two axes. They become the last axis."""
    array = as_array(a)
    if array.ndim < 2:
        raise mistake(ValueError, f"a diagonal needs two axes, but the array has {array.ndim}")
    extents = array.extents
    starts = dict(zip(checked_axes((axis1, axis2), array.ndim), _corner(offset)))
    others = [axis for axis in range(array.ndim) if axis not in starts]
    room = [prim("subtract", extents[axis], start) for axis, start in starts.items()]
    shape = (*[extents[axis] for axis in others], prim("maximum", prim("minimum", *room), ZERO))

    def source(at: Nodes) -> list[Node]:
        found = {axis: prim("add", at[-1], start) for axis, start in starts.items()}
        found.update(zip(others, at))
        return [found[axis] for axis in range(array.ndim)]

    return view_of(array, shape, source, writable=False)


def trace(
    a: Any,
    offset: Any = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: Any = None,
) -> Any:
    """The sum of a `diagonal`."""
    return basic.sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)


def diag(v: Any, k: Any = 0) -> Any:
    """The diagonal `k` of a matrix; or the square matrix that has a vector there, and zeros."""
    array = with_rank(v, (1, 2), "the argument of diag")
    if array.ndim == 2:
        return diagonal(array, k)
    node, (top, left) = array.node, _corner(k)
    side = prim("add", node.shape[0], prim("add", top, left))

    def element(at: Nodes) -> Nodes:
        row, column = prim("subtract", at[0], top), prim("subtract", at[1], left)
        item = lambda token: [build.pinned_read(token, node, [row])]
        return build.branch(
            prim("equal", row, column), item, lambda _: [build.const(0, node.dtype)]
        )

    return Acc(scope.results(build.generate(scope.anchor(), (side, side), element))[0])


def identity(n: Any, dtype: DTypeLike | None = None) -> Any:
    """The identity matrix with `n` rows."""
    return eye(n, dtype=float if dtype is None else dtype)
