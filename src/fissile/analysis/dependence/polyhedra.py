"""Systems of linear inequalities over the integers, and Fourier-Motzkin elimination.

{0 <= i, i < j, j < n, i == j + w}   without i and j   ->   {w <= -1, n + w >= 1}

Elimination may add points but never loses one, so an empty result is a proof. Each inequality is
tightened to the integers, which makes the GCD test a special case.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

#: Past this many inequalities the longest are dropped, which only adds points.
_MOST_ROWS = 48

_Terms: TypeAlias = tuple[tuple[int, int], ...]


class Linear(NamedTuple):
    """`offset + sum(scale * variable)`. As a row of a system, it says that this is not negative."""

    #: (variable, scale), by rising variable.
    terms: _Terms = ()
    offset: int = 0

    @classmethod
    def of(cls, variable: int) -> "Linear":
        return cls(((variable, 1),))

    def plus(self, other: "Linear | int", scale: int = 1) -> "Linear":
        if isinstance(other, int):
            return Linear(self.terms, self.offset + scale * other)
        terms = dict(self.terms)
        for variable, factor in other.terms:
            terms[variable] = terms.get(variable, 0) + scale * factor
        kept = sorted([pair for pair in terms.items() if pair[1]])
        return Linear(tuple(kept), self.offset + scale * other.offset)

    def times(self, scale: int) -> "Linear":
        return Linear().plus(self, scale)

    def negation(self) -> "Linear":
        """The row that holds just where this one does not."""
        return self.times(-1).plus(-1)

    def renamed(self, name: Callable[[int], int]) -> "Linear":
        return Linear(tuple(sorted([(name(v), scale) for v, scale in self.terms])), self.offset)


System: TypeAlias = list[Linear]


def at_most(low: Linear, high: Linear, margin: int = 0) -> System:
    """`low + margin <= high`."""
    return [high.plus(low, -1).plus(-margin)]


def equal(left: Linear, right: Linear) -> System:
    return at_most(left, right) + at_most(right, left)


def _tightened(rows: Iterable[Linear]) -> dict[_Terms, int] | None:
    """The strongest offset for each direction; None if a row can never hold."""
    found: dict[_Terms, int] = {}
    for terms, offset in rows:
        if not terms:
            if offset < 0:
                return None
            continue
        if (divisor := math.gcd(*[scale for _, scale in terms])) > 1:
            terms, offset = tuple([(v, s // divisor) for v, s in terms]), offset // divisor
        found[terms] = min(offset, found.get(terms, offset))
    return found


def _without(rows: dict[_Terms, int], variable: int) -> System:
    rest: System = []
    lower: list[tuple[Linear, int]] = []
    upper: list[tuple[Linear, int]] = []
    for terms, offset in rows.items():
        for each, scale in terms:
            if each == variable:
                (lower if scale > 0 else upper).append((Linear(terms, offset), abs(scale)))
                break
        else:
            rest.append(Linear(terms, offset))
    pairs = [(low, high) for low in lower for high in upper]
    for low in lower:  # an equation is substituted, so the system does not grow
        if (high := (low[0].times(-1), 1)) in upper:
            pairs = [pair for pair in pairs if pair[0] == low or pair[1] == high]
            break
    rest += [low.times(b).plus(high, a) for (low, a), (high, b) in pairs]
    return sorted(rest, key=lambda row: len(row.terms))[:_MOST_ROWS]


def project(system: System, is_kept: Callable[[int], bool]) -> System | None:
    """What `system` says of the variables that are kept; None if it has no solution."""
    while (rows := _tightened(system)) is not None:
        signs = Counter((v, scale > 0) for terms in rows for v, scale in terms if not is_kept(v))
        if not signs:
            return [Linear(*row) for row in rows.items()]
        # A variable that is bounded on one side only can always meet its rows.
        if loose := {v for v, is_lower in signs if (v, not is_lower) not in signs}:
            system = [Linear(*row) for row in rows.items() if loose.isdisjoint(dict(row[0]))]
            continue
        coarse = {v for terms in rows for v, scale in terms if abs(scale) > 1}
        # With scales of 1, no point is added.
        cheapest = min((v in coarse, signs[v, True] * signs[v, False], v) for v, _ in signs)
        system = _without(rows, cheapest[-1])
    return None


def may_hold(system: System) -> bool:
    return project(system, lambda _: False) is not None
