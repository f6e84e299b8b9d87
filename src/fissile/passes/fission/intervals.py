"""The least and greatest value of an index over one piece, once the host's scalars are known.

x[select(likely(0 <= i - 1), i - 1, 0)]   for i in 50..99   reads 49..98
"""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fissile.ir.array import Affine, After, Bounded, Index, IndexVar, Prim, affine
from fissile.ir.array.borders import Border
from fissile.ir.array.node import Node
from fissile.ir.types import I64
from fissile.passes.fission.scalars import Values

#: Both ends are included.
Interval: TypeAlias = tuple[int, int]
ANY: Interval = (-(1 << 63), (1 << 63) - 1)
_EITHER: Interval = (0, 1)
#: What lies deeper in an index may have any value.
_LEVELS = 40


class Intervals:
    def __init__(
        self,
        values: Values,
        ids: frozenset[int],
        borders: Mapping[Node, Border],
        tables: Callable[[Node], NDArray[Any] | None],
    ) -> None:
        """`values` holds the variables `ids`. `tables` gives the items of the arrays of offsets."""
        self._values, self._ids, self._borders, self._tables = values, ids, borders, tables
        self.known: dict[Node, Interval] = {}

    def of(self, node: Node, levels: int = _LEVELS) -> Interval:
        if node not in self.known:
            low, high = self._find(node, levels - 1) if levels and node.dtype.kind in "biu" else ANY
            self.known[node] = (low, high) if ANY[0] <= low and high <= ANY[1] else ANY
        return self.known[node]

    def _find(self, node: Node, levels: int) -> Interval:
        if node.free <= self._ids:
            return (int(self._values[node]),) * 2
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
            case Index(array, (position,)) if (table := self._tables(array)) is not None:
                low, high = self.of(position, levels)
                items = table[max(0, low) : max(0, high + 1)]
                return (int(items.min()), int(items.max())) if items.size else (0, 0)
            case Prim() if node in self._borders and self._borders[node].rule != "clamp":
                return self._bordered(self._borders[node], levels)
            case Prim(op, dtype, args) if dtype == I64 or dtype.kind == "b":
                if all(np.can_cast(arg.dtype, I64) for arg in args):
                    return _primitive(op, dtype.kind == "b", *[self.of(a, levels) for a in args])
        return _EITHER if node.dtype.kind == "b" else ANY

    def _sum(self, node: Affine, levels: int) -> Interval:
        low, high = self._linear(affine.form(node), levels)
        for term, scale in zip(node.terms, node.scales):
            # A segment's start plus an index below its length is below its end.
            if isinstance(term, IndexVar) and scale == 1 and not term.extent.free <= self._ids:
                last = affine.plus(affine.form(term.extent), ({term: -1}, -1))
                high = min(high, self._linear(affine.plus(affine.form(node), last), levels)[1])
        return min(low, high), high

    def _linear(self, total: affine.Form, levels: int) -> Interval:
        low = high = total[1]
        for term, scale in total[0].items():
            ends = [scale * end for end in self.of(term, levels)]
            low, high = low + min(ends), high + max(ends)
        return (low, high) if ANY[0] <= low and high <= ANY[1] else ANY

    def _bordered(self, border: Border, levels: int) -> Interval:
        (low, high), (shortest, longest) = (self.of(n, levels) for n in border[1:])
        if low >= 0 and high < shortest:
            return low, high
        # A border may test only one end, and lets a position past the other through.
        if border.rule == "wrap" or shortest != longest:
            return min(low, 0), max(high, longest - 1)
        return min(low, 2 * longest - 2 - high), max(high, -low)


def _primitive(op: str, is_test: bool, *args: Interval) -> Interval:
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
        case "multiply", (a, b):
            ends = [x * y for x, y in product(a, b)]
            return min(ends), max(ends)
        case "floor_divide", (a, b) if b[0] > 0:
            ends = [x // y for x, y in product(a, b)]
            return min(ends), max(ends)
        case "remainder", (a, b) if b[0] > 0:
            unbroken = b[0] == b[1] and a[0] // b[0] == a[1] // b[0]
            return (a[0] % b[0], a[1] % b[0]) if unbroken else (0, b[1] - 1)
    return _EITHER if is_test else ANY
