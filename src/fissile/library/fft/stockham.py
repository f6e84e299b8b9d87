"""The transform of rows whose length has only small prime factors.

The work is done on columns, so that the lanes run along long rows. Many rows are simply transposed.
Otherwise a row of n = p * q items is a matrix, whose columns are transformed. It is then multiplied
by roots and transposed, and its columns are transformed again. The passes over the columns are in
Stockham's order, which needs no reversal of digits. One kernel serves the radix 4, and another all
the rest.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from fissile.ir.array import build
from fissile.ir.array.node import Nodes
from fissile.language.memory.places import remap
from fissile.language.mutation.views import reshape_node
from fissile.language.operands import node_of
from fissile.language.ops.control import cond, for_loop, while_loop
from fissile.language.ops.producers import compute, generate
from fissile.language.values import Acc, Exp
from fissile.library.elementwise.elements import where
from fissile.library.fft.factors import near_root, radix
from fissile.library.fft.roots import from_parts, root
from fissile.library.products.matmul import contract

#: So many rows give the lanes enough to run along, once they are columns.
MANY_ROWS = 32


def _extents(*shape: Any) -> Nodes:
    return tuple(map(node_of, shape))


def laid_out(x: Any, *shape: Any) -> Any:
    """`x` under a `shape` that is known to have its size."""
    return Acc(reshape_node(x.node, _extents(*shape)))


def transposed(items: Any, height: Any, width: Any) -> Any:
    """Of a flat matrix."""
    return laid_out(laid_out(items, height, width).mT, items.size)


def _at(x: Any, *at: Any) -> Exp:
    """An item of `x`, without checks."""
    return Exp(build.index(x.node, _extents(*at)))


def _read(x: Any, shape: tuple[Any, ...], source: Callable[..., tuple[Any, ...]]) -> Any:
    """`backpermute` without its checks."""
    return Acc(remap(x.node, _extents(*shape), lambda at: _extents(*source(*map(Exp, at)))))


def _butterflies(groups: Any, roots: Any) -> Any:
    """A pass of radix 4, whose four results share their products."""
    done, _, width = groups.shape

    def item(k: Any, row: Any, column: Any) -> Any:
        a = _at(groups, row, 0, column)
        b, c, d = [_at(groups, row, j, column) * _at(roots, row * j) for j in (1, 2, 3)]
        even, odd = where(k & 1, (a - c, from_parts((b - d).imag, (d - b).real)), (a + c, b + d))
        return where(k & 2, even - odd, even + odd)

    return generate((4, done, width), item)


def _products(groups: Any, roots: Any) -> Any:
    """A pass of any radix, as a batch of small matrix products."""
    done, factor, width = groups.shape
    weights = _read(
        roots, (done, factor, factor), lambda row, k, j: ((k * done + row) * j % roots.shape[0],)
    )
    product = contract(
        compute(weights).node,
        groups.node,
        _extents(factor, done, width),
        _extents(factor),
        lambda at, summed: ((at[1], at[0], *summed), (at[1], *summed, at[2])),
        groups.dtype,
    )
    return Acc(product)


def _columns(items: Any, height: Any, size: Any) -> Any:
    """Transforms the columns of the flat matrix `items`."""

    def join(state: Any) -> Any:
        """Makes one longer transform of each `factor` that have the length `done`."""
        done, now = state
        factor = radix(height // done)
        longer = done * factor
        groups = laid_out(now, done, factor, size // longer)
        roots = compute(generate(longer, lambda k: root(k, longer, items.dtype)))
        by_four, by_any = partial(_butterflies, groups, roots), partial(_products, groups, roots)
        return longer, laid_out(cond(factor == 4, by_four, by_any), size)

    return while_loop(lambda state: state[0] < height, join, (1, items))[1]


def _turned(items: Any, p: Any, count: Any, q: Any) -> Any:
    """`items[k, row, j]` times the root `k * j` of `p * q`, at `[j, row, k]`.

    Each root is the product of two from far smaller tables.
    """
    fine = near_root(q)
    coarse = q // fine

    def entry(j: Any, k: Any) -> Any:
        return root(k * where(j < fine, j, (j - fine) * fine), p * q, items.dtype)

    table = compute(generate((fine + coarse, p), entry))
    shape = (coarse, fine, count, p)
    moved = _read(laid_out(items, p, count, coarse, fine), shape, lambda a, b, r, k: (k, r, a, b))
    roots = _read(table, shape, lambda a, b, r, k: (fine + a, k))
    roots = roots * _read(table, shape, lambda a, b, r, k: (b, k))
    return laid_out(moved * roots, p * count * q)


def _swapped(items: Any, a: Any, b: Any, c: Any) -> Any:
    """`items[i, j, k]` at `[j, i, k]`."""

    def moved() -> Any:
        blocks = laid_out(items, a, b, c)
        return laid_out(_read(blocks, (b, a, c), lambda j, i, k: (i, j, k)), items.size)

    return cond((a == 1) | (b == 1), lambda: items, moved)


def transform_smooth(rows: Any, as_columns: Any) -> Any:
    """The forward transform of each row of a complex matrix.

    `as_columns` leaves the items in the order of the transpose. It may be set only if there are at
    least `MANY_ROWS`.
    """
    count, n = rows.shape
    many, size = count >= MANY_ROWS, count * n
    p = where(many, n, near_root(n))
    q = n // p

    def stage(number: Any, items: Any) -> Any:
        """Moves the items, and transforms the columns. The stages share their kernels."""
        is_first = number == 0
        whole = lambda: transposed(items, *where(is_first, (count, n), (n, count)))
        blocks = lambda: _swapped(items, *where(is_first, (count, p, q), (q, count, p)))
        in_parts = lambda: cond(number == 1, lambda: _turned(items, p, count, q), blocks)
        height = where(is_first, p, where(number == 1, q, 1))
        return _columns(laid_out(cond(many, whole, in_parts), size), height, size)

    stages = where(as_columns, 1, where(many, 2, 3))
    return laid_out(for_loop(0, stages, stage, laid_out(rows, size)), count, n)
