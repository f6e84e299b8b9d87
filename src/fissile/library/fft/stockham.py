"""The transform of rows whose length has only small prime factors.

A row of n = p * q items is a matrix, whose columns are transformed. It is then multiplied by roots
and transposed, and its columns are transformed again. So the lanes always run along rows of at
least about sqrt(n) items. Each pass over the columns is a batch of small matrix products, in
Stockham's order, which needs no reversal of digits. One kernel serves every radix.
"""

from collections.abc import Callable
from typing import Any

from fissile.ir.node import Nodes
from fissile.language.control import cond, for_loop, while_loop
from fissile.language.operands import node_of
from fissile.language.places import remap
from fissile.language.producers import compute, generate
from fissile.language.values import Acc, Exp
from fissile.language.views import reshape_node
from fissile.library.elements import where
from fissile.library.fft.factors import near_root, radix
from fissile.library.fft.roots import root
from fissile.library.products import contract


def _extents(*shape: Any) -> Nodes:
    return tuple(map(node_of, shape))


def laid_out(x: Any, *shape: Any) -> Any:
    """`x` under a `shape` that is known to have its size."""
    return Acc(reshape_node(x.node, _extents(*shape)))


def _read(x: Any, shape: tuple[Any, ...], source: Callable[..., tuple[Any, ...]]) -> Any:
    """`backpermute` without its checks."""
    return Acc(remap(x.node, _extents(*shape), lambda at: _extents(*source(*map(Exp, at)))))


def _pass(items: Any, done: Any, factor: Any, width: Any) -> Any:
    """Joins each `factor` transforms of length `done` into one. `width` of those result."""
    longer, dtype = done * factor, items.dtype
    roots = generate(longer, lambda k: root(k, longer, dtype))
    weights = _read(
        compute(roots), (done, factor, factor), lambda a, k, j: ((k * done + a) * j % longer,)
    )
    product = contract(
        compute(weights).node,
        laid_out(items, done, factor, width).node,
        _extents(factor, done, width),
        _extents(factor),
        lambda at, summed: ((at[1], at[0], *summed), (at[1], *summed, at[2])),
        dtype,
    )
    return laid_out(Acc(product), longer * width)


def _columns(items: Any, height: Any, size: Any) -> Any:
    """Transforms the columns of the flat matrix `items`."""

    def step(state: Any) -> Any:
        done, now = state
        factor = radix(height // done)
        return done * factor, _pass(now, done, factor, size // (done * factor))

    return while_loop(lambda state: state[0] < height, step, (1, items))[1]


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


def transform_smooth(rows: Any) -> Any:
    """The forward transform of each row of a complex matrix."""
    count, n = rows.shape
    p = near_root(n)
    q, size = n // p, count * n

    def half(number: Any, items: Any) -> Any:
        items = _columns(items, where(number == 0, p, q), size)
        return cond(number == 0, lambda: _turned(items, p, count, q), lambda: items)

    first = _read(rows, (p, count, q), lambda k, row, j: (row, k * q + j))
    last = laid_out(for_loop(0, 2, half, laid_out(first, size)), q, count, p)
    return laid_out(_read(last, (count, q, p), lambda row, j, k: (j, row, k)), count, n)
