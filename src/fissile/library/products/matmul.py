"""Matrix and tensor products. Each is the form that the compiler tiles:

a @ b  ->  generate((n, m), (i, j) -> fold(add, k -> a[i, k] * b[k, j]))
"""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from fissile.ir.array import Fold, build
from fissile.ir.array.build import ONE, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import DType
from fissile.language.broadcasting import broadcast_shapes, shape_site
from fissile.language.elementwise import cast
from fissile.language.indices import checked_axes, is_sequence, several
from fissile.language.interop.data import element_type
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import wrap
from fissile.library.arrays import (
    as_array,
    as_node,
    common_type,
    known,
    require_castable,
    require_rank,
)
from fissile.library.elementwise.formulas import conjugate
from fissile.library.indexing.assignment import deliver
from fissile.library.reductions.basic import monoid, on_type, working_type
from fissile.library.shape.manipulation import moveaxis

__all__ = ["matmul", "tensordot", "vecdot"]

#: From the indices of the result and those of the sum, to the indices of each operand.
Reads = Callable[[Nodes, Nodes], tuple[Sequence[Node], Sequence[Node]]]


def fused_products(dtype: DType, shape: Sequence[object]) -> int:
    """`Fold.products` for a result of `shape`. The halves of a complex product are rounded alike
    unless a matrix results, so that `vdot(z, z)` is real."""
    return 1 if dtype.kind == "f" else 2 if dtype.kind == "c" and len(shape) > 1 else 0


def contract(a: Node, b: Node, shape: Nodes, summed: Nodes, reads: Reads, dtype: DType) -> Node:
    """The array of `shape` that holds the sums, over `summed`, of products of items."""
    working = working_type(dtype)
    operands = [cast(cast(node, dtype), working) for node in (a, b)]
    combine, neutral = monoid("add", working)
    anchor = scope.anchor()

    def total(outer: Nodes) -> Nodes:
        inner = build.index_vars(summed or (ONE,))
        items = map(build.index, operands, reads(outer, inner[: len(summed)]))
        product = prim(on_type("multiply", working), *items)
        if not summed:
            return (product,)
        element = build.function(inner, [product])
        zero, products = build.const(0, working), fused_products(working, shape)
        return scope.results(Fold(anchor, (zero,), neutral, element, combine, True, products))

    (result,) = scope.results(build.generate(anchor, shape, total)) if shape else total(())
    return cast(result, dtype)


def _require_matching(name: str, a: Node, b: Node, left: int, right: int) -> None:
    template = f"{name} cannot sum axis {left} of shape {{}} with axis {right} of shape {{}}"
    site = shape_site(template, a.shape, b.shape)
    scope.require(prim("equal", a.shape[left], b.shape[right]), site, *a.shape, *b.shape)


def _product_type(a: Node, b: Node, dtype: DTypeLike | None) -> DType:
    if dtype is None:
        return common_type(a, b)
    wanted = element_type(dtype)
    for node in (a, b):
        require_castable(node.dtype, wanted, "same_kind")
    return wanted


def _in_batch(own: Nodes, batch: Nodes, at: Nodes) -> list[Node]:
    skipped = len(batch) - len(own)
    return [prim("stretch", *axis) for axis in zip(at[skipped : len(batch)], own, batch[skipped:])]


@scope.one_operation()
def matmul(x1: Any, x2: Any, /, out: Any = None, *, dtype: DTypeLike | None = None) -> Any:
    """`x1 @ x2`: products of the matrices in the last two axes. The other axes broadcast."""
    a, b = as_node(x1), as_node(x2)
    if not (a.rank and b.rank):
        raise mistake(ValueError, "matmul needs arrays with at least one axis: use * for a scalar")
    _require_matching("matmul", a, b, a.rank - 1, max(b.rank - 2, 0))
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()

    def reads(at: Nodes, k: Nodes) -> tuple[list[Node], list[Node]]:
        i, j = at[len(batch) :][: len(rows)], at[len(batch) + len(rows) :]
        left, right = (_in_batch(node.shape[:-2], batch, at) for node in (a, b))
        return [*left, *i, *k], [*right, *k, *j]

    wanted = _product_type(a, b, dtype)
    return deliver(wrap(contract(a, b, batch + rows + columns, a.shape[-1:], reads, wanted)), out)


@scope.one_operation()
def vecdot(
    x1: Any, x2: Any, /, out: Any = None, *, axis: int = -1, dtype: DTypeLike | None = None
) -> Any:
    """The sums along `axis` of `conj(x1) * x2`. The other axes broadcast."""
    arrays = as_array(x1), as_array(x2)
    for array in arrays:
        require_rank(array, 1, "vecdot")
    a, b = (moveaxis(array, axis, -1).node for array in arrays)
    _require_matching("vecdot", a, b, a.rank - 1, b.rank - 1)
    batch = broadcast_shapes(a.shape[:-1], b.shape[:-1])

    def reads(at: Nodes, k: Nodes) -> tuple[list[Node], list[Node]]:
        return [*_in_batch(a.shape[:-1], batch, at), *k], [*_in_batch(b.shape[:-1], batch, at), *k]

    wanted = _product_type(a, b, dtype)
    return deliver(wrap(contract(conjugate(a), b, batch, a.shape[-1:], reads, wanted)), out)


@scope.one_operation()
def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Any:
    """Sums of products over the last `axes` of `x1` and the first of `x2`; or over a pair of lists.

    The result has the other axes of `x1`, and then those of `x2`.
    """
    a, b = as_node(x1), as_node(x2)
    if not is_sequence(known(axes, "`axes`")):
        if axes < 0:
            raise mistake(ValueError, f"`axes` must not be negative, but it is {axes}")
        axes = range(-axes, 0), range(axes)
    left, right = (
        checked_axes(several(side), n.rank) for side, n in zip(axes, (a, b), strict=True)
    )
    if len(left) != len(right):
        raise mistake(ValueError, "tensordot must sum over as many axes of `x1` as of `x2`")
    for pair in zip(left, right, strict=True):
        _require_matching("tensordot", a, b, *pair)

    def reads(at: Nodes, inner: Nodes) -> tuple[list[Node], list[Node]]:
        free = iter(at)
        first, second = (
            [inner[summed.index(k)] if k in summed else next(free) for k in range(node.rank)]
            for node, summed in ((a, left), (b, right))
        )
        return first, second

    shape = [
        e for n, side in ((a, left), (b, right)) for k, e in enumerate(n.shape) if k not in side
    ]
    summed = tuple([a.shape[k] for k in left])
    return wrap(contract(a, b, tuple(shape), summed, reads, common_type(a, b)))
