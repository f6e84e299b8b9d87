"""Partitions a long row in linear time, by Floyd and Rivest's sampling.

Two keys from a sorted sample enclose the wanted rank. The items between them are sorted, and the
others only moved to their sides. Should the keys miss, everything counts as between them.
"""

from collections.abc import Callable, Sequence
from typing import Any

from fissile.ir.array import Const, build
from fissile.ir.array.build import ONE, ZERO, cast, conjunction, const, index, prim
from fissile.ir.array.node import Node
from fissile.ir.types import F64, I64
from fissile.language.indices import integer
from fissile.language.ops.filters import compress
from fissile.language.ops.producers import generate
from fissile.language.trace import scope
from fissile.language.values import Acc, Exp
from fissile.library.reductions import basic
from fissile.library.shape.joining import concat
from fissile.library.sorting.sorts import argsort, sort

#: A shorter row is sorted.
_SHORTEST = 4096
#: One item in so many is sampled. It is prime, so that it keeps out of step with periodic data.
_STRIDE = 61
#: The keys lie this many roots of the sample's size from the wanted rank: four deviations or more.
_MARGIN = 2


def is_worth_selecting(x: Any) -> bool:
    length = x.extents[-1]
    is_short = isinstance(length, Const) and length.value < _SHORTEST
    return x.ndim == 1 and x.dtype.kind in "iuf" and not is_short and not scope.in_scalar_function()


def _less(a: Node, b: Node) -> Node:
    """NaNs come last."""
    is_last = conjunction([prim("not_equal", b, b), prim("equal", a, a)])
    return prim("bitwise_or", prim("less", a, b), is_last)


def _keys(x: Any, rank: Node) -> list[Node]:
    count = build.ceiling(x.extents[0], const(_STRIDE))
    sample = sort(
        generate(
            Exp(count), lambda i: Exp(index(x.node, [prim("multiply", i.node, const(_STRIDE))]))
        )
    )
    margin = prim("multiply", cast(prim("sqrt", cast(count, F64)), I64), const(_MARGIN))
    middle, last = prim("floor_divide", rank, const(_STRIDE)), prim("subtract", count, ONE)
    low, high = prim("subtract", middle, margin), prim("add", middle, margin)
    places = prim("maximum", low, ZERO), prim("minimum", high, last)
    return [index(sample.node, [scope.pin(place)]) for place in places]


@scope.one_operation()
def partition(x: Any, kth: Any, positions: bool) -> Any:
    """`kth` has been checked, so `x` is not empty."""
    [length], given, row = x.extents, integer(kth, "`kth`"), x.node
    rank = prim("select", prim("less", given, ZERO), prim("add", given, length), given)
    low, high = _keys(x, rank)
    tests: Sequence[Callable[[Node], Node]] = (
        lambda item: _less(item, low),
        lambda item: _less(high, item),
    )

    def count(test: Callable[[Node], Node]) -> Node:
        flags = generate(Exp(length), lambda i: Exp(test(index(row, [i.node]))))
        total: Node = basic.sum(flags).node
        return total

    is_long = prim("less_equal", const(_SHORTEST), length)
    holds = (
        conjunction([is_long, prim("less_equal", count(tests[0]), rank)]),
        conjunction([is_long, prim("less", prim("add", rank, count(tests[1])), length)]),
    )

    def side(number: int | None) -> Any:
        def element(i: Node) -> tuple[Node, list[Node]]:
            item = index(row, [i])
            outside = [conjunction([ok, test(item)]) for ok, test in zip(holds, tests)]
            keep = (
                prim("invert", prim("bitwise_or", *outside)) if number is None else outside[number]
            )
            return keep, [i if positions else item]

        return Acc(compress(length, element)[0])

    between = side(None)
    return concat([side(0), between[argsort(x[between])] if positions else sort(between), side(1)])
