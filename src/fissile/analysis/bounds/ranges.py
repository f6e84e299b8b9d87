"""Range analysis: the least and the greatest value of an integer.

int32(a) + int32(b)                       for bytes a and b   lies in 0..510
select(likely(0 <= i - 1), i - 1, 0)      for i in 50..99     lies in 49..98
"""

import operator
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import TypeAlias

import numpy as np

from fissile.ir.array import Affine, After, Border, Bounded, Const, IndexVar, Prim, affine
from fissile.ir.array.node import Node
from fissile.ir.types import BOOL, I64, DType

#: Both ends are included.
Interval: TypeAlias = tuple[int, int]
#: What lies deeper in an expression may have any value.
_LEVELS = 40
#: Each rises or falls with one operand while the other stays, so its extremes are at corners.
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
}


@cache
def limits(dtype: DType) -> Interval:
    """Of an integer type or of `bool`."""
    return (0, 1) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _unless_wrapped(found: Interval | None, dtype: DType) -> Interval:
    least, most = limits(dtype)
    return found if found and least <= found[0] and found[1] <= most else (least, most)


class Ranges:
    """From types and constants alone. A subclass may know more."""

    def __init__(self) -> None:
        self.known: dict[Node, Interval] = {}

    def of(self, node: Node, levels: int = _LEVELS) -> Interval:
        """`node` is an integer or a boolean."""
        if node not in self.known:
            found = self.find(node, levels - 1) if levels else None
            self.known[node] = _unless_wrapped(found, node.dtype)
        return self.known[node]

    def find(self, node: Node, levels: int) -> Interval | None:
        match node:
            case IndexVar(_, extent):
                return 0, max(0, self.of(extent, levels)[1] - 1)
            case After(_, value):
                return self.of(value, levels)
            case Affine():
                return self._sum(node, levels)
            case Bounded(index, extent):
                (low, high), (shortest, longest) = self.of(index, levels), self.of(extent, levels)
                if high < 0:
                    return max(0, low + shortest), max(0, high + longest)
                return (low, high) if low >= 0 else (0, max(0, longest - 1))
            case Const():
                return int(node.value), int(node.value)
            case Border() if node.rule != "clamp":
                return self._bordered(node, levels)
            case Prim(op, dtype, args) if all(arg.dtype.kind in "biu" for arg in args):
                return _primitive(op, dtype == BOOL, *[self.of(arg, levels) for arg in args])
        return None

    def _sum(self, node: Affine, levels: int) -> Interval:
        low, high = self._linear(affine.form(node), levels)
        for term, scale in zip(node.terms, node.scales):
            # A segment's start plus an index below its length is below its end.
            if isinstance(term, IndexVar) and scale == 1 and term.extent.free:
                last = affine.plus(affine.form(term.extent), ({term: -1}, -1))
                high = min(high, self._linear(affine.plus(affine.form(node), last), levels)[1])
        return min(low, high), high

    def _linear(self, total: affine.Form, levels: int) -> Interval:
        low = high = total[1]
        for term, scale in total[0].items():
            ends = [scale * end for end in self.of(term, levels)]
            low, high = low + min(ends), high + max(ends)
        return _unless_wrapped((low, high), I64)

    def _bordered(self, border: Border, levels: int) -> Interval:
        (low, high), (shortest, longest) = (
            self.of(n, levels) for n in (border.position, border.length)
        )
        if low >= 0 and high < shortest:
            return low, high
        # A border may test only one end, and lets a position past the other through.
        if border.rule == "wrap" or shortest != longest:
            return min(low, 0), max(high, longest - 1)
        return min(low, 2 * longest - 2 - high), max(high, -low)


def _at_corners(op: str, left: Interval, right: Interval) -> Interval:
    ends = [_MONOTONIC[op](x, y) for x, y in product(left, right)]
    return min(ends), max(ends)


def _primitive(op: str, is_test: bool, *args: Interval) -> Interval | None:
    match op, args:
        case "select", (condition, then, otherwise):
            if condition[0] == condition[1]:
                return then if condition[0] else otherwise
            return min(then[0], otherwise[0]), max(then[1], otherwise[1])
        case "less" | "less_equal", (a, b):
            gap = int(op == "less")
            return int(a[1] + gap <= b[0]), int(a[0] + gap <= b[1])
        case "likely", (a,):
            return a
        case "cast", (a,) if not is_test:
            return a
        case "minimum" | "bitwise_and", (a, b) if is_test or op == "minimum":
            return min(a[0], b[0]), min(a[1], b[1])
        case "maximum" | "bitwise_or", (a, b) if is_test or op == "maximum":
            return max(a[0], b[0]), max(a[1], b[1])
        case "bitwise_and", (a, b) if a[0] >= 0 or b[0] >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case "add" | "subtract" | "multiply", (a, b):
            return _at_corners(op, a, b)
        case "floor_divide", (a, b) if b[0] > 0:
            return _at_corners(op, a, b)
        case "left_shift" | "right_shift", (a, b) if b[0] >= 0 and b[1] < 64:
            return _at_corners(op, a, b)
        case "remainder", (a, b) if b[0] > 0:
            unbroken = b[0] == b[1] and a[0] // b[0] == a[1] // b[0]
            return (a[0] % b[0], a[1] % b[0]) if unbroken else (0, b[1] - 1)
    return None
