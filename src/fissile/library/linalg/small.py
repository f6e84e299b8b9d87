"""Factorisations of small matrices, as loops that compile. They follow LAPACK's unblocked ones.

A matrix of constant size becomes straight code in registers, so a stack runs across the lanes.
As NumPy does, they compute in double precision.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from fissile.ir.array import FALSE, TRUE, For, Lambda, Permute, Var, build
from fissile.ir.array.build import ONE, ZERO, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import F64

#: A product of pivots within these sizes has neither overflowed nor lost digits.
_LEAST, _GREATEST = 1e-290, 1e290

#: Takes the anchor, the index and the state.
_Body: TypeAlias = Callable[..., Sequence[Node]]


class Outcome(NamedTuple):
    results: Nodes
    #: Whether LAPACK would report that it cannot be done.
    has_failed: Node = FALSE


def _loop(anchor: Node, start: Node, stop: Node, state: Sequence[Node], body: _Body) -> Nodes:
    token, [step] = (
        build.token(),
        build.index_vars([prim("maximum", prim("subtract", stop, start), ZERO)]),
    )
    params = tuple([Var(build.fresh_id(), first.dtype, first.shape) for first in state])
    results = body(token, prim("add", start, step), *params)
    return For(anchor, tuple(state), Lambda(token, (step, *params), (), tuple(results))).results


def _put(anchor: Node, array: Node, row: Node, column: Node, item: Node) -> Node:
    element = build.function(build.index_vars([ONE]), (TRUE, row, column, item))
    new, old = build.var(array.dtype), build.var(array.dtype)
    return Permute(anchor, (array,), element, build.function((new, old), (new,)), "none").results[0]


def _get(anchor: Node, array: Node, row: Node, column: Node) -> Node:
    return build.pinned_read(anchor, array, (row, column))


def _next(index: Node) -> Node:
    return prim("add", index, ONE)


def _is_zero(x: Node) -> Node:
    return prim("equal", x, const(0, x.dtype))


def _size(x: Node) -> Node:
    """What BLAS compares to choose a pivot."""
    if x.dtype.kind != "c":
        return prim("absolute", x)
    return prim("add", *[prim("absolute", prim(part, x)) for part in ("real", "imag")])


def _swapped(anchor: Node, array: Node, one: Node, other: Node, start: Node) -> Node:
    def swap(at: Node, j: Node, x: Node) -> Nodes:
        first = _put(at, x, one, j, _get(at, x, other, j))
        return (_put(at, first, other, j, _get(at, x, one, j)),)

    return _loop(anchor, start, array.shape[1], [array], swap)[0]


def _less_a_row(
    anchor: Node, array: Node, row: Node, other: Node, scale: Node, start: Node
) -> Node:
    """`array[row, start:] -= scale * array[other, start:]`."""

    def subtract(at: Node, j: Node, x: Node) -> Nodes:
        product = prim("multiply", scale, _get(at, x, other, j))
        return (_put(at, x, row, j, prim("subtract", _get(at, x, row, j), product)),)

    return _loop(anchor, start, array.shape[1], [array], subtract)[0]


def _eliminated(anchor: Node, matrix: Node, *sides: Node) -> Nodes:
    """Gaussian elimination with partial pivoting. It gives whether the row swaps are odd in
    number, a matrix whose upper triangle is `U`, and the right side under the same operations."""
    n = matrix.shape[0]

    def column(at: Node, k: Node, is_odd: Node, *arrays: Node) -> Nodes:
        def larger(inner: Node, i: Node, row: Node, most: Node) -> Nodes:
            size = _size(_get(inner, arrays[0], i, k))
            wins = prim("less", most, size)
            return prim("select", wins, i, row), prim("select", wins, size, most)

        chosen, _ = _loop(at, _next(k), n, [k, _size(_get(at, arrays[0], k, k))], larger)

        def swap(_: Node, i: Node, *now: Node) -> Nodes:  # by a search, so that indices stay known
            both = lambda inner: [_swapped(inner, x, k, i, j) for x, j in zip(now, (k, ZERO))]
            return build.branch(prim("equal", i, chosen), both, lambda _: now)

        pivoted = _loop(at, _next(k), n, arrays, swap)
        pivot = _get(at, pivoted[0], k, k)
        divisor = prim("select", _is_zero(pivot), const(1, pivot.dtype), pivot)

        def clear(inner: Node, i: Node, *now: Node) -> list[Node]:
            scale = prim("divide", _get(inner, now[0], i, k), divisor)
            return [_less_a_row(inner, x, i, k, scale, j) for x, j in zip(now, (_next(k), ZERO))]

        is_odd = prim("not_equal", is_odd, prim("not_equal", chosen, k))
        return is_odd, *_loop(at, _next(k), n, pivoted, clear)

    return _loop(anchor, ZERO, n, [FALSE, matrix, *sides], column)


def solve(anchor: Node, matrix: Node, side: Node) -> Outcome:
    n, (_, upper, side) = matrix.shape[0], _eliminated(anchor, matrix, side)

    def substitute(at: Node, done: Node, is_singular: Node, x: Node) -> Nodes:
        i = prim("subtract", n, _next(done))
        pivot = _get(at, upper, i, i)

        def subtract(inner: Node, j: Node, now: Node) -> Nodes:
            return (_less_a_row(inner, now, i, j, _get(inner, upper, i, j), ZERO),)

        def divide(inner: Node, j: Node, now: Node) -> Nodes:
            return (_put(inner, now, i, j, prim("divide", _get(inner, now, i, j), pivot)),)

        rest = _loop(at, _next(i), n, [x], subtract)
        return prim("bitwise_or", is_singular, _is_zero(pivot)), *_loop(
            at, ZERO, x.shape[1], rest, divide
        )

    is_singular, solution = _loop(anchor, ZERO, n, [FALSE, side], substitute)
    return Outcome((solution,), is_singular)


def inv(anchor: Node, matrix: Node) -> Outcome:
    one = lambda at: [build.cast(prim("equal", *at), matrix.dtype)]
    return solve(anchor, matrix, build.generate(anchor, matrix.shape, one).results[0])


def _sign(is_odd: Node, like: Node) -> Node:
    return prim("select", is_odd, const(-1, like.dtype), const(1, like.dtype))


def _logarithms(anchor: Node, is_odd: Node, upper: Node) -> Nodes:
    def add(at: Node, k: Node, is_singular: Node, sign: Node, total: Node) -> Nodes:
        pivot = _get(at, upper, k, k)
        size = prim("absolute", pivot)
        if pivot.dtype.kind == "c":
            turn = prim(
                "complex", *[prim("divide", prim(x, pivot), size) for x in ("real", "imag")]
            )
        else:
            turn = _sign(prim("less", pivot, const(0, F64)), pivot)
        is_singular = prim("bitwise_or", is_singular, _is_zero(pivot))
        return is_singular, prim("multiply", sign, turn), prim("add", total, prim("log", size))

    first = FALSE, _sign(is_odd, upper), const(0, F64)
    is_singular, *found = _loop(anchor, ZERO, upper.shape[0], first, add)
    nothing = const(0, upper.dtype), const(float("-inf"), F64)
    return tuple([prim("select", is_singular, *pair) for pair in zip(nothing, found)])


def slogdet(anchor: Node, matrix: Node) -> Outcome:
    return Outcome(_logarithms(anchor, *_eliminated(anchor, matrix)))


def det(anchor: Node, matrix: Node) -> Outcome:
    """The product of the pivots; only if that is out of range, by logarithms, as in NumPy."""
    is_odd, upper = _eliminated(anchor, matrix)

    def multiply(at: Node, k: Node, is_safe: Node, product: Node) -> Nodes:
        size = _size(product := prim("multiply", product, _get(at, upper, k, k)))
        tests = prim("less", const(_LEAST, F64), size), prim("less", size, const(_GREATEST, F64))
        return build.conjunction([is_safe, *tests]), product

    def slowly(at: Node) -> Nodes:
        sign, logarithm = _logarithms(at, is_odd, upper)
        return (prim("multiply", sign, build.cast(prim("exp", logarithm), sign.dtype)),)

    is_safe, product = _loop(anchor, ZERO, upper.shape[0], [TRUE, _sign(is_odd, upper)], multiply)
    return Outcome(build.branch(is_safe, lambda _: [product], slowly))


def _conjugate(x: Node) -> Node:
    if x.dtype.kind != "c":
        return x
    return prim("complex", prim("real", x), prim("negative", prim("imag", x)))


def _lower(anchor: Node, matrix: Node, is_transposed: bool = False) -> Node:
    def item(at: Nodes) -> Nodes:
        own = _get(anchor, matrix, *(at[::-1] if is_transposed else at))
        return (prim("select", prim("less", *at), const(0, own.dtype), own),)

    return build.generate(anchor, matrix.shape, item).results[0]


def cholesky(anchor: Node, matrix: Node, upper: bool) -> Outcome:
    """It reads one triangle. The upper factor is the transpose of the transpose's lower one."""
    n = matrix.shape[0]

    def reduced(at: Node, x: Node, i: Node, j: Node) -> Node:
        def subtract(inner: Node, k: Node, total: Node) -> Nodes:
            product = prim("multiply", _get(inner, x, i, k), _conjugate(_get(inner, x, j, k)))
            return (prim("subtract", total, product),)

        return _loop(at, ZERO, j, [_get(at, x, i, j)], subtract)[0]

    def column(at: Node, j: Node, has_failed: Node, x: Node) -> Nodes:
        square = build.cast(reduced(at, x, j, j), F64)
        root = build.cast(prim("sqrt", square), x.dtype)

        def below(inner: Node, i: Node, now: Node) -> Nodes:
            return (_put(inner, now, i, j, prim("divide", reduced(inner, now, i, j), root)),)

        has_failed = prim("bitwise_or", has_failed, prim("less_equal", square, const(0, F64)))
        return has_failed, *_loop(at, _next(j), n, [_put(at, x, j, j, root)], below)

    has_failed, lower = _loop(anchor, ZERO, n, [FALSE, _lower(anchor, matrix, upper)], column)
    item = lambda at: [_get(anchor, lower, *(at[::-1] if upper else at))]
    return Outcome(build.generate(anchor, matrix.shape, item).results, has_failed)
