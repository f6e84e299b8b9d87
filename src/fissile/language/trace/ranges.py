"""Value ranges, which prove that Python's integers fit and that its errors cannot happen.

A counter has no constant bound, but it can only move a little with each operation, and no chain of
operations is longer than the longest loop. So a `IntRange` is a core and a multiple of that drift:

    count = 0; while ...: count += 1     ->  0 <= count <= CORE + DRIFT, before and after the step
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fissile.ir.array import Affine, Bounded, Const, Extent, IndexVar, Prim, build
from fissile.ir.array.affine import LARGEST_EXTENT, at_most
from fissile.ir.array.node import Node
from fissile.ir.types import F64, I64, DType
from fissile.language.trace import scope

SMALLEST, LARGEST = -(1 << 63), (1 << 63) - 1
#: What one operation may add to a counter, and so what all of them together may.
_STEP = 1 << 10
_DRIFT = _STEP * LARGEST_EXTENT
#: Where a counter may start. With its drift, it can still be multiplied by 25.
_CORE = 1 << 56
#: How many levels of an expression are examined.
_LEVELS = 6
#: A scope with more facts than this is an unrolled loop, and searching it would be quadratic.
_MOST_FACTS = 64


class IntRange(NamedTuple):
    """The integers from `low` to `high`, and `down` and `up` drifts beyond them."""

    low: int
    high: int
    down: float = 0
    up: float = 0

    @property
    def least(self) -> int:
        return self.low - math.ceil(self.down * _DRIFT)

    @property
    def most(self) -> int:
        return self.high + math.ceil(self.up * _DRIFT)

    @property
    def magnitude(self) -> int:
        return max(-self.least, self.most)

    def within(self, low: int, high: int) -> bool:
        return low <= self.least and self.most <= high

    def holds(self, other: "IntRange") -> bool:
        if not (self.down or self.up):
            return other.within(self.low, self.high)
        return self.hull(other) == self

    def hull(self, other: "IntRange") -> "IntRange":
        down, up = max(self.down, other.down), max(self.up, other.up)
        return IntRange(min(self.low, other.low), max(self.high, other.high), down, up)

    def clipped(self, low: int, high: int) -> "IntRange":
        if self.within(low, high):
            return self
        return IntRange(min(max(self.least, low), high), max(min(self.most, high), low))

    def plus(self, other: "IntRange") -> "IntRange":
        low, high = self.low + other.low, self.high + other.high
        for counter, step in ((self, other), (other, self)):
            if counter.down >= 1 and not step.down and -_STEP <= step.low < 0:
                low = counter.low
            if counter.up >= 1 and not step.up and 0 < step.high <= _STEP:
                high = counter.high
        return IntRange(low, high, self.down + other.down, self.up + other.up)

    def negated(self) -> "IntRange":
        return IntRange(-self.high, -self.low, self.up, self.down)

    def times(self, other: "IntRange") -> "IntRange":
        corners = [a * b for a in (self.least, self.most) for b in (other.least, other.most)]
        return IntRange(min(corners), max(corners))

    def over(self, divisor: "IntRange") -> "IntRange":
        """The floor of the quotient, where the divisor is not zero."""
        if divisor.least < 0:
            return IntRange(-self.magnitude, self.magnitude)
        ends = max(divisor.least, 1), max(divisor.most, 1)
        low, high = min(self.low // d for d in ends), max(self.high // d for d in ends)
        # Powers of two keep the drifts exact as floats.
        scale = 1 << ends[0].bit_length() - 1
        return IntRange(low, high, self.down / scale, self.up / scale)

    def loosened(self) -> "IntRange":
        """The next of the few spans that a loop's state may have, so that its tracing ends."""
        wider = (s for s in (_COUNTER, _SIGNED_COUNTER, _NATURAL, INT64, UINT64) if s.holds(self))
        return next(wider, IntRange(SMALLEST, UINT64.high))


INT64, UINT64 = IntRange(SMALLEST, LARGEST), IntRange(0, (1 << 64) - 1)
_NATURAL = IntRange(0, LARGEST)
_COUNTER, _SIGNED_COUNTER = IntRange(0, _CORE, 0, 1), IntRange(-_CORE, _CORE, 1, 1)


def span_of_type(dtype: DType) -> IntRange:
    if dtype.kind == "b":
        return IntRange(0, 1)
    limits = np.iinfo(dtype)
    return IntRange(int(limits.min), int(limits.max))


def span_of(node: Node, levels: int = _LEVELS) -> IntRange:
    """The values that the integer or boolean scalar `node` can have."""
    node = build.unpinned(node)
    if isinstance(node, Const):
        return IntRange(int(node.value), int(node.value))
    if node.dtype != I64 or not levels:
        return span_of_type(node.dtype)
    found = _span_of_parts(node, levels - 1)
    return found if found.within(SMALLEST, LARGEST) else INT64


def _span_of_parts(node: Node, levels: int) -> IntRange:
    match node:
        case IndexVar(_, extent) | Bounded(_, extent):
            return IntRange(0, max(min(span_of(extent, levels).most, LARGEST_EXTENT) - 1, 0))
        case Extent():
            return IntRange(0, LARGEST_EXTENT)
        case Affine(terms, scales, offset):
            total = IntRange(offset, offset)
            for term, scale in zip(terms, scales, strict=True):
                total = total.plus(span_of(term, levels).times(IntRange(scale, scale)))
            return total
        case Prim("cast", _, (value,)) if value.dtype.kind in "biu":
            return span_of(value, levels)
        case Prim("select", _, (_, *args)) | Prim("broadcast", _, args):
            spans = [span_of(arg, levels) for arg in args]
            return IntRange(min(s.least for s in spans), max(s.most for s in spans))
        case Prim(op, _, (left, right)):
            return span_of_binary(op, span_of(left, levels), span_of(right, levels))
    return INT64


def span_of_binary(op: str, a: IntRange, b: IntRange) -> IntRange:
    match op:
        case "minimum":
            high = min(a, b, key=lambda span: span.most)
            return a.hull(b)._replace(high=high.high, up=high.up)
        case "maximum":
            low = max(a, b, key=lambda span: span.least)
            return a.hull(b)._replace(low=low.low, down=low.down)
        case "multiply":
            return a.times(b)
        case "floor_divide":
            return a.over(b)
        case "remainder":
            most = max(b.most - 1, 0)
            return IntRange(min(b.least + 1, 0), min(most, a.most) if a.least >= 0 else most)
        case "bitwise_and" if a.least >= 0 or b.least >= 0:
            return IntRange(0, min(span.most for span in (a, b) if span.least >= 0))
        case "bitwise_and" | "bitwise_or" | "bitwise_xor":
            bits = max(end.bit_length() for s in (a, b) for end in (s.most, ~min(s.least, -1)))
            return IntRange(0 if min(a.least, b.least) >= 0 else -(1 << bits), (1 << bits) - 1)
    return INT64


def _tests_of(node: Node) -> Iterator[tuple[str, float]]:
    """The comparisons of `node` with constants that have led here. A NaN may break any of them."""
    for open_ in scope.scopes():
        for fact in open_.facts if len(open_.facts) <= _MOST_FACTS else ():
            holds = not (isinstance(fact, Prim) and fact.op == "invert")
            match fact if holds else fact.operands[0]:
                case Prim("cast", _, (value,)) if value is node and holds:
                    yield "!=", 0
                case Prim(op, _, (left, Const() as right)) if left is node and op in _RELATIONS:
                    yield _RELATIONS[op][not holds], right.value
                case Prim(op, _, (Const() as left, right)) if right is node and op in _RELATIONS:
                    yield _RELATIONS[op][not holds].translate(_MIRROR), left.value


_RELATIONS = {
    "less": ("<", ">="),
    "less_equal": ("<=", ">"),
    "equal": ("==", "!="),
    "not_equal": ("!=", "=="),
}
_MIRROR = str.maketrans("<>", "><")


def tested(node: Node, span: IntRange) -> IntRange:
    """`span`, which holds the `int64` `node`, narrowed by the branches and loops that are open."""
    low, high = span.least, span.most
    for relation, bound in _tests_of(node):
        if relation[0] == ">":
            low = max(low, int(bound) + (relation == ">"))
        elif relation[0] == "<":
            high = min(high, int(bound) - (relation == "<"))
    if low > span.least:
        span = span._replace(low=low, down=0)
    return span._replace(high=high, up=0) if high < span.most else span


def is_nonzero(node: Node) -> bool:
    """Whether the real scalar `node` is known not to be zero here."""
    low, high = interval_of(node)
    if low > 0 or high < 0:
        return True
    node = _before_widening(node)
    if ("!=", 0) in _tests_of(node):
        return True
    indices = [p for s in scope.scopes() for p in s.params if isinstance(p, IndexVar)]
    return node.dtype == I64 and any(at_most(index, node, 1) for index in indices)


def _before_widening(node: Node) -> Node:
    """The scalar that `node` is a conversion of, if that keeps zero apart from all else."""
    node = build.unpinned(node)
    while isinstance(node, Prim) and node.op == "cast" and node.dtype == F64:
        node = build.unpinned(node.args[0])
    return node


def interval_of(node: Node, levels: int = _LEVELS) -> tuple[float, float]:
    """Bounds on the real scalar `node` here, unless it is NaN."""
    node = build.unpinned(node)
    if node.dtype.kind in "biu":
        span = span_of(node, levels)
        span = tested(node, span) if node.dtype == I64 else span
        return float(span.least), float(span.most)
    if isinstance(node, Const):
        return _ANY if math.isnan(node.value) else (node.value, node.value)
    low, high = _interval_of_parts(node, levels - 1) if levels else _ANY
    if node.dtype != F64:  # its rounding is not that of the bounds, but keeps their signs
        low, high = (0.0 if low >= 0 else -math.inf), (0.0 if high <= 0 else math.inf)
    for relation, bound in _tests_of(node):
        if relation[0] == ">" and bound >= low:
            low = math.nextafter(bound, math.inf) if relation == ">" else bound
        elif relation[0] == "<" and bound <= high:
            high = math.nextafter(bound, -math.inf) if relation == "<" else bound
    return low, high


_ANY = -math.inf, math.inf


def _interval_of_parts(node: Node, levels: int) -> tuple[float, float]:
    """Rounding is monotonic, so the same arithmetic on the bounds gives bounds."""
    if not isinstance(node, Prim) or any(arg.dtype.kind == "c" for arg in node.args):
        return _ANY
    if node.op in ("sin", "cos", "tanh", "erf"):
        return -1.0, 1.0
    if node.op in ("exp", "exp2", "hypot", "cosh", "erfc"):
        return 0.0, math.inf
    if node.op not in _MONOTONIC:
        return _ANY
    parts = [interval_of(arg, levels) for arg in dict.fromkeys(node.args[-2:])]
    (a, b), (c, d) = parts[0], parts[-1]
    match node.op:
        case "cast":
            return a, b
        case "negative":
            return -b, -a
        case "absolute":
            return max(a, -b, 0.0), max(-a, b)
        case "sqrt":
            return math.sqrt(max(a, 0.0)), math.sqrt(max(b, 0.0))
        case "multiply" if len(parts) == 1:
            return max(a, -b, 0.0) * max(a, -b, 0.0), max(a * a, b * b)
        case "select":
            return min(a, c), max(b, d)
        case "minimum":
            return min(a, c), min(b, d)
        case "maximum":
            return max(a, c), max(b, d)
        case "add":
            ends = [a + c, b + d]
        case "subtract":
            ends = [a - d, b - c]
        case "multiply":
            ends = [x * y if x and y else 0.0 for x in (a, b) for y in (c, d)]
        case "divide" if c > 0 or d < 0:
            ends = [x / y if math.isfinite(y) else 0.0 for x in (a, b) for y in (c, d)]
        case _:
            return _ANY
    return _ANY if any(map(math.isnan, ends)) else (min(ends), max(ends))


_MONOTONIC = frozenset(
    "cast negative absolute sqrt select minimum maximum add subtract multiply divide".split()  # noqa: SIM905
)
