"""Running sums and products, as scans; and `diff`, which undoes a running sum."""

import operator
from typing import Any

from numpy.typing import DTypeLike

from fissile.ir.array import build
from fissile.ir.array.node import Node
from fissile.language.derivatives import differentiated_as
from fissile.language.elementwise import cast
from fissile.language.indices import checked_axis
from fissile.language.ops.scans import running
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc
from fissile.library.arrays import as_array, known, require_rank
from fissile.library.indexing.assignment import deliver
from fissile.library.reductions import scaled
from fissile.library.reductions.basic import monoid, total_type, working_type
from fissile.library.shape.joining import concat
from fissile.library.shape.manipulation import broadcast_to, ravel

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "diff"]


def _running(
    op: str, x: Any, axis: int | None, dtype: DTypeLike | None, out: Any, initial: bool = False
) -> Any:
    array = as_array(x)
    node = (ravel(array) if axis is None or not array.ndim else array).node
    along = checked_axis(0 if axis is None else axis, node.rank)
    wanted = total_type(node.dtype, dtype, out)
    working = working_type(wanted)
    seeds = (build.const(int(op == "multiply"), working),) if initial else ()
    mode = "full" if initial else "inclusive"
    items = cast(node, wanted)
    combine, neutral = monoid(op, working)

    def plain() -> Node:
        return running((items,), node.shape, along, combine, seeds, neutral, mode)[0]

    if op == "multiply" and working.kind in "fc":
        join, unit = scaled.monoid(working)
        pairs, firsts = scaled.split(cast(items, working)), seeds and scaled.split(seeds[0])
        parts = running(pairs, node.shape, along, join, firsts, unit, mode)
        totals = differentiated_as(scaled.joined(*parts), plain)
    else:
        totals = plain()
    return deliver(Acc(cast(totals, wanted)), out, "unsafe")


def _with_axis(x: Any, axis: int | None) -> Acc:
    array = as_array(x)
    if axis is None and array.ndim > 1:
        raise mistake(ValueError, f"the array has {array.ndim} axes: give `axis`")
    return array


def cumsum(
    x: Any, /, axis: int | None = None, dtype: DTypeLike | None = None, out: Any = None
) -> Any:
    """The running sums along `axis`, or of all items in a row. Small integers widen to 64 bits."""
    return _running("add", x, axis, dtype, out)


def cumprod(
    x: Any, /, axis: int | None = None, dtype: DTypeLike | None = None, out: Any = None
) -> Any:
    """The running products, as in `cumsum`."""
    return _running("multiply", x, axis, dtype, out)


def cumulative_sum(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    """The running sums along `axis`, after a first 0 if `include_initial`."""
    return _running("add", _with_axis(x, axis), axis, dtype, out, include_initial)


def cumulative_prod(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    """The running products along `axis`, after a first 1 if `include_initial`."""
    return _running("multiply", _with_axis(x, axis), axis, dtype, out, include_initial)


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    """The differences of neighbours along `axis`, taken `n` times. For booleans it is `!=`."""
    array, order = as_array(x), operator.index(known(n, "`n`"))
    if order < 0:
        raise mistake(ValueError, f"`n` must not be negative, but it is {order}")
    if not order:
        return x if scope.scopes() and isinstance(x, list | tuple) else array
    require_rank(array, 1, "diff")
    along = checked_axis(axis, array.ndim)
    edge = [1 if k == along else extent for k, extent in enumerate(array.shape)]
    pieces = [as_array(piece) for piece in (prepend, array, append) if piece is not None]
    if len(pieces) > 1:
        array = concat([p if p.ndim else broadcast_to(p, edge) for p in pieces], along)
    for _ in range(order):
        later, earlier = (array[*[slice(None)] * along, s] for s in (slice(1, None), slice(-1)))
        array = later != earlier if array.dtype.kind == "b" else later - earlier
    return array
