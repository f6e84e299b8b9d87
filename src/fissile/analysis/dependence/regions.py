"""Where and when an access happens, as linear inequalities on indices and on outside values.

for i < n:  for j < n - i - 1:  a[i + j + 1]     ->  {0 <= i < n, 0 <= j < n - i - 1},  i + j + 1

A *symbol* is a value that is known before the loop, and so may be tested there. Any other term is a
*local* variable, of which each step has its own. Symbols are negative numbers, locals even ones.
"""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial, reduce

from fissile.analysis.bounds.ranges import Ranges
from fissile.analysis.dependence.polyhedra import Linear, System, at_most, equal, may_hold, project
from fissile.analysis.dependence.steps import Step
from fissile.ir.array import (
    FALSE,
    TRUE,
    Affine,
    Bounded,
    Cond,
    Const,
    IndexVar,
    Lambda,
    Prim,
    Result,
    affine,
)
from fissile.ir.array.build import ZERO, const, prim, unpinned
from fissile.ir.array.node import Node
from fissile.ir.types import I64

#: A symbol of unknown size is tested to be below this, and no sum may reach the other.
_SMALL, _WRAPS = 1 << 48, 1 << 62
#: A length or an offset is taken to be at least this, to judge whether a test is likely to pass.
_TYPICAL = 1 << 20
#: Nor is a test likely to pass unless it can do so with this much to spare.
_ROOM = 8
#: Further case splits are left out, which only enlarges a region.
_MOST_SPLITS = 2
#: What lies deeper in an index may have any value.
_LEVELS = 24


def is_symbol(variable: int) -> bool:
    return variable < 0


def in_other_step(row: Linear) -> Linear:
    return row.renamed(lambda variable: variable if is_symbol(variable) else variable + 1)


class Variables:
    """The numbers of the terms of one step, and tests on its symbols."""

    def __init__(self, step: Step) -> None:
        self.step, self._ranges = step, Ranges()
        self._numbers: dict[Node, int] = {}
        self.symbols: dict[int, Node] = {}
        #: A bound on the absolute value of each variable.
        self.sizes: dict[int, int] = {}
        #: The symbols whose size is only assumed.
        self.unsized: set[int] = set()

    def number(self, node: Node) -> int:
        hoisted = self.step.invariants.hoisted(node)
        key = self.step.values.of(hoisted or node)
        if key not in self._numbers:
            count = len(self._numbers) + 1
            number = self._numbers[key] = -count if hoisted else 2 * count
            self.sizes[number] = min(affine.magnitude(node), max(map(abs, self._ranges.of(node))))
            if hoisted:
                self.symbols[number] = hoisted
            if hoisted and self.sizes[number] > 4 * _SMALL:
                self.sizes[number] = _SMALL
                self.unsized.add(number)
        return self._numbers[key]

    def is_a_length(self, count: Linear) -> None:
        """No loop or axis is very long, so the one unknown in its length is small too."""
        unsized = [(v, abs(scale)) for v, scale in count.terms if v in self.unsized]
        if len(unsized) == 1 and unsized[0][1] == 1:
            self.unsized.remove(unsized[0][0])

    def size(self, value: Linear) -> int:
        return abs(value.offset) + sum(abs(s) * self.sizes[v] for v, s in value.terms)

    def node(self, value: Linear) -> Node:
        """`value`, which holds only symbols."""
        terms = [prim("multiply", self.symbols[v], const(s)) for v, s in value.terms]
        return reduce(partial(prim, "add"), [const(value.offset), *terms])

    def are_small(self, rows: Iterable[Linear]) -> list[Node]:
        """The tests without which `rows` may be false of arithmetic that wraps."""
        used = sorted({v for row in rows for v, _ in row.terms} & self.unsized)
        pairs = [
            ((const(-_SMALL), self.symbols[v]), (self.symbols[v], const(_SMALL))) for v in used
        ]
        return [prim("less", *pair) for both in pairs for pair in both]

    def ruling_out(self, event: System, context: System) -> Node | None:
        """A test on the symbols under which `event` cannot happen in `context`.

        None if no test would pass but for a loop of a few steps, or for odd arguments.
        """
        needs = project(context + event, is_symbol)
        if needs is None or not may_hold(needs):
            return TRUE
        usual, tests = project(context, is_symbol) or [], []
        for row in needs:
            typical = [Linear.of(v).plus(-min(_TYPICAL, self.sizes[v] // 2)) for v, _ in row.terms]
            if self.size(row) < _WRAPS and may_hold(
                [*usual, *typical, row.negation().plus(-_ROOM)]
            ):
                tests.append(prim("less", self.node(row), ZERO))
        return reduce(partial(prim, "bitwise_or"), tests) if tests else None


class Region:
    """What is known wherever the function `home` runs, and of the indices it is asked about."""

    def __init__(self, variables: Variables, home: Lambda) -> None:
        self._variables, step = variables, variables.step
        self._facts: System = []
        self._splits: list[list[System]] = []
        self._known: dict[Node, Linear] = {}
        #: Whether a branch on something other than indices encloses it.
        self.is_conditional = False
        self.indices = [self.linear(index) for index in step.indices]
        for op, function in step.around(home):
            if isinstance(op, Cond):
                self.assume(op.condition, function is op.then)
            for param in function.params:
                if isinstance(param, IndexVar):
                    self.linear(param)

    def cases(self) -> Iterator[System]:
        """Systems that together hold all of the region."""
        for choice in itertools.product(*self._splits[-_MOST_SPLITS:]):
            system = self._facts + [row for rows in choice for row in rows]
            if not choice or may_hold(system):
                yield system

    def assume(self, condition: Node, holds: bool = True) -> None:
        match unpinned(condition):
            case Const():
                pass
            case Prim("likely" | "invert" as op, _, (inner,)):
                self.assume(inner, holds == (op == "likely"))
            case Prim("bitwise_and" | "bitwise_or" as op, _, args) if holds == (
                op == "bitwise_and"
            ):
                for arg in args:
                    self.assume(arg, holds)
            case Result(Cond(_, first, then, otherwise), at) if holds and (
                otherwise.results[at] in (first, FALSE)
            ):
                self.assume(first)
                self.assume(then.results[at])
            case Prim("less" | "less_equal" | "equal" | "not_equal" as op, _, (left, right)) if (
                left.dtype == I64
            ):
                self._compare(op, self.linear(left), self.linear(right), holds)
            case _:
                self.is_conditional = True

    def _compare(self, op: str, left: Linear, right: Linear, holds: bool) -> None:
        if op in ("less", "less_equal"):
            [row] = at_most(left, right, int(op == "less"))
            self._facts.append(row if holds else row.negation())
        elif holds == (op == "equal"):
            self._facts += equal(left, right)
        else:
            self._splits.append([at_most(left, right, 1), at_most(right, left, 1)])

    def linear(self, node: Node, levels: int = _LEVELS) -> Linear:
        """The value of `node`, which must have been computed, and its checks passed."""
        node = unpinned(node)
        if node not in self._known:
            found = self._structure(node, levels - 1) if levels else None
            self._known[node] = self._variable(node) if found is None else found
        return self._known[node]

    def _variable(self, node: Node) -> Linear:
        return Linear.of(self._variables.number(node))

    def _structure(self, node: Node, levels: int) -> Linear | None:
        linear = partial(self.linear, levels=levels)
        match node:
            case Const():
                return Linear((), node.value)
            case Affine(terms, scales, offset):
                total = Linear((), offset)
                for term, scale in zip(terms, scales):
                    total = total.plus(linear(term), scale)
                if self._variables.size(total) >= _WRAPS:
                    return None
                return total
            case IndexVar(_, extent):
                own = self._variable(node)
                count = linear(_if_positive(extent))
                self._facts += [own, *at_most(own, count, 1)]
                if node in self._variables.step.indices:
                    self._variables.is_a_length(count)
                return own
            case Bounded(index, extent):
                return self._position(node, linear(index), linear(extent))
            case Prim("minimum" | "maximum" as op, _, args):
                own, sides = self._variable(node), [linear(arg) for arg in args]
                for side in sides:
                    self._facts += at_most(own, side) if op == "minimum" else at_most(side, own)
                self._splits.insert(0, [equal(own, side) for side in sides])
                return own
            case Prim("floor_divide" | "remainder" as op, _, (whole, Const() as by)) if (
                by.value > 0
            ):
                quotient = self._variable(prim("floor_divide", whole, by))
                rest = linear(whole).plus(quotient, -by.value)
                self._facts += [rest, *at_most(rest, linear(by), 1)]
                if op == "floor_divide":
                    return quotient
                self._facts += equal(self._variable(node), rest)
                return None
        if affine.at_most(ZERO, node):
            self._facts.append(self._variable(node))
        return None

    def _position(self, node: Bounded, index: Linear, extent: Linear) -> Linear:
        self._variables.is_a_length(extent)
        if not may_hold([*self._facts, index.negation()]):
            self._facts += at_most(index, extent, 1)
            return index
        own = self._variable(node)
        self._facts += [own, *at_most(own, extent, 1)]
        from_end = [index.negation(), *equal(own, index.plus(extent))]
        self._splits.append([[index, *equal(own, index)], from_end])
        return own


def _if_positive(count: Node) -> Node:
    """The number of steps of a loop, without the clamps that matter only where it has none."""
    match unpinned(count):
        case Prim("maximum", _, (inner, floor)) if floor is ZERO:
            return _if_positive(inner)
        case Affine() as total:
            for term, scale in zip(total.terms, total.scales):
                if scale == 1 and isinstance(term, Prim) and term.op == "maximum":
                    for start, stop in (term.args, term.args[::-1]):
                        if affine.difference(term, start) == affine.unpinned_form(total):
                            return prim("subtract", stop, start)
    return count
