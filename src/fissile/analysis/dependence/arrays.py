"""Whether two steps of a loop can touch one item of an array, and what would rule that out.

for i < n:  a[i + w] = f(a[i])        flow: w >= 1 and w < n        anti: w <= -1 and -w < n

The answer is a test on what is known before the loop (Pugh's symbolic dependence analysis), or
else the pair of accesses that no likely test can part.
"""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from typing import NamedTuple

from fissile.analysis.dependence.polyhedra import Linear, System, at_most, equal
from fissile.analysis.dependence.regions import Region, Variables, in_other_step, is_symbol
from fissile.analysis.dependence.steps import Access, Step
from fissile.ir.array import TRUE, Bounded, Const, Fold, IndexVar, Prim, affine, build
from fissile.ir.array.build import ONE, ZERO, const, prim, unpinned
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply

#: Once so many systems have been solved for a loop, its other accesses are taken to conflict.
_MOST_SYSTEMS = 300
#: A larger scale of an inner index could make the end of its run wrap.
_WIDEST_STRIDE = 1 << 10


class Conflict(NamedTuple):
    """A step may make the access `earlier`, and a later step `later`, to one item."""

    earlier: Access
    later: Access


class Independent(NamedTuple):
    """No two steps conflict if all of `tests` hold, and all of `sizes`, which nearly always do."""

    tests: Nodes = ()
    sizes: Nodes = ()

    def __and__(self, other: "Independent") -> "Independent":
        return Independent(*[tuple(dict.fromkeys(a + b)) for a, b in zip(self, other)])

    @property
    def condition(self) -> Node:
        return build.conjunction(self.sizes + self.tests)


class _Touched(NamedTuple):
    indices: list[Linear]
    subscripts: list[Linear]
    cases: list[System]


class Dependences:
    def __init__(self, step: Step) -> None:
        self.step, self.variables = step, Variables(step)
        self._regions: dict[Access, _Touched] = {}
        self._systems = 0

    def _touched(self, access: Access) -> _Touched:
        if access not in self._regions:
            region = Region(self.variables, access.home)
            region.assume(access.condition)
            subscripts = [region.linear(index) for index in access.subscripts or ()]
            self._regions[access] = _Touched(region.indices, subscripts, [*region.cases()])
        return self._regions[access]

    def pairs(self, position: int) -> list[Conflict]:
        """The accesses to an array that might conflict, in both orders."""
        distinct = {
            (access.home, access.condition, self._place(access), access.is_write): access
            for access in self.step.accesses(position)
        }
        pairs = itertools.product(distinct.values(), repeat=2)
        return [Conflict(a, b) for a, b in pairs if a.is_write or b.is_write]

    def _place(self, access: Access) -> Nodes | None:
        return None if access.subscripts is None else self.step.values.of_all(access.subscripts)

    def across_steps(
        self, pairs: Iterable[Conflict], pivot: Linear | None = None, shared: int = 0
    ) -> Independent | Conflict:
        """With a `pivot`, only two steps that lie on one side of that step are compared.

        With `shared`, only two that agree in so many of their first indices.
        """
        found = Independent()
        for pair in pairs:
            if self._are_plainly_apart(pair):
                continue
            if (test := self._test(pair, self._orders(pair, pivot, shared))) is None:
                return pair
            found &= test
        return found

    def within_a_step(self, pair: Conflict) -> Independent | None:
        """Whether two accesses of one step are to different items."""
        ours, theirs = (self._touched(access).indices for access in pair)
        same = [row for a, b in zip(ours, theirs) for row in equal(a, in_other_step(b))]
        return self._test(pair, [same])

    def ever(self, pair: Conflict) -> Independent | None:
        """Whether two accesses are to different items, in whichever steps."""
        return self._test(pair, [[]])

    def _orders(self, pair: Conflict, pivot: Linear | None, shared: int) -> list[System]:
        """The ways in which one step comes before another."""
        ours = self._touched(pair.earlier).indices
        theirs = [in_other_step(index) for index in self._touched(pair.later).indices]
        orders, same = list[System](), list[Linear]()
        for a, b in zip(ours, theirs):
            orders.append(same + at_most(a, b, 1))
            same = same + equal(a, b)
        del orders[:shared]
        if pivot is None:
            return orders
        sides = at_most(theirs[0], pivot, 1), at_most(pivot, ours[0], 1)
        return [order + side for order in orders for side in sides]

    def _test(self, pair: Conflict, orders: list[System]) -> Independent | None:
        if pair.earlier.subscripts is None or pair.later.subscripts is None:
            return None
        ours, theirs = map(self._touched, pair)
        meet = [
            row
            for a, b in zip(ours.subscripts, theirs.subscripts)
            for row in equal(a, in_other_step(b))
        ]
        tests, rows = [], list(meet)
        for a, b, order in itertools.product(ours.cases, theirs.cases, orders):
            context = [*a, *map(in_other_step, b), *order]
            self._systems += 1
            if self._systems > _MOST_SYSTEMS:
                return None
            if (test := self.variables.ruling_out(meet, context)) is None:
                return None
            tests.append(test)
            rows += context
        tests = [test for test in tests if test is not TRUE]
        return Independent(tuple(tests), tuple(self.variables.are_small(rows)))

    def _are_plainly_apart(self, pair: Conflict) -> bool:
        """The usual cases, which need no solving: `a[i, j]` twice; or `a[_, 0]` and `a[_, 1]`."""
        ours, theirs = map(self._place, pair)
        if ours is None or theirs is None:
            return False
        told: set[Node] = set()
        for a, b in zip(ours, theirs):
            if isinstance(a, Const) and isinstance(b, Const) and a is not b:
                return True
            straight = a.index if isinstance(a, Bounded) else a
            terms = affine.form(straight)[0]
            moving = [term for term in terms if not self.step.invariants.is_outside(term)]
            if a is b and len(moving) == 1 and affine.at_most(ZERO, straight):
                told.update(moving)
        return told.issuperset(self.step.indices)

    def pivots(self, pair: Conflict) -> Iterator[Linear]:
        """The steps at which a subscript that moves passes one that does not."""
        if pair.earlier.subscripts is None or pair.later.subscripts is None:
            return
        ours, theirs = map(self._touched, pair)
        [index] = ours.indices
        for a, b in zip(ours.subscripts, theirs.subscripts):
            gap = a.plus(b, -1)
            for pivot in (index.plus(gap), index.plus(gap, -1)):
                if all(is_symbol(variable) for variable, _ in pivot.terms):
                    yield pivot

    def in_bounds(self) -> tuple[Node, set[Node]]:
        """A test, and the indices that are then in range and not negative in every step."""
        tests: dict[Node, None] = {}
        checks: dict[Node, Nodes] = {}
        for node in self.step.body:
            if isinstance(node, Bounded) and (found := self._bounds_tests(node)) is not None:
                checks[node], is_telling = found
                tests.update(dict.fromkeys(checks[node] if is_telling else ()))
        passing = {node for node, needed in checks.items() if all(t in tests for t in needed)}
        return build.conjunction(tests), passing

    def _bounds_tests(self, node: Bounded) -> tuple[Nodes, bool] | None:
        """The tests, and whether a program in which one fails is likely to fail too."""
        if self.step.by_index.hoisted(node.extent) is None or self._reads_data(node.index):
            return None
        region = Region(self.variables, self.step.home(node))
        index, extent = region.linear(node.index), region.linear(node.extent)
        self.variables.is_a_length(extent)
        tests, cases = [], [*region.cases()]
        for case, fault in itertools.product(cases, [[index.negation()], at_most(extent, index)]):
            if (test := self.variables.ruling_out(fault, case)) is None:
                return None
            tests.append(test)
        tests += self.variables.are_small([index, extent, *[row for c in cases for row in c]])
        is_bare = isinstance(unpinned(node.index), IndexVar | Const)
        return tuple([t for t in tests if t is not TRUE]), is_bare or not region.is_conditional

    def _reads_data(self, index: Node) -> bool:
        terms = affine.unpinned_form(index)[0]
        return any(
            not isinstance(term, IndexVar | Prim) and self.step.invariants.hoisted(term) is None
            for term in terms
        )

    def by_inspection(self, position: int, anchor: Node) -> Independent | None:
        """A test that the steps touch rising runs of the first axis, as in `a[starts[i] + k]`.

        It takes a pass over the steps, so each must hold a loop.
        """
        ends = [self._ends(access) for access in self.step.accesses(position)]
        spans = [span for span in ends if span is not None]
        [index] = self.step.indices
        if len(spans) < len(ends) or all(low is high for low, high in spans):
            return None
        if all(affine.is_small(low) and not self._is_curved(low) for low, _ in spans):
            return None
        run = build.function(
            (index,),
            [
                reduce(partial(prim, op), each)
                for op, each in zip(("minimum", "maximum"), zip(*spans))
            ]
            + [build.conjunction(prim("less_equal", a, prim("add", b, ONE)) for a, b in spans)],
        )
        [at], flags = (
            build.index_vars([index.extent]),
            (build.var(TRUE.dtype), build.var(TRUE.dtype)),
        )
        low, high, is_sound = apply(run, [at])
        following = apply(run, [prim("minimum", prim("add", at, ONE), _last(index))])[0]
        rises = prim("bitwise_or", prim("less", high, following), prim("equal", at, _last(index)))
        holds = build.conjunction([is_sound, prim("less_equal", ZERO, low), rises])
        both = build.function(flags, [build.conjunction(flags)])
        return Independent(
            Fold(anchor, (), (TRUE,), build.function((at,), [holds]), both, True).results
        )

    def _is_curved(self, value: Node) -> bool:
        [index] = self.step.indices
        return any(term is not index and index.id in term.free for term in affine.form(value)[0])

    def _ends(self, access: Access) -> tuple[Node, Node] | None:
        """The least and the greatest first subscript of `access` in one step."""
        if access.subscripts is None:
            return None
        first = unpinned(access.subscripts[0])
        terms, offset = affine.unpinned_form(first.index if isinstance(first, Bounded) else first)
        low: Node = const(offset)
        high = low
        for term, scale in terms.items():
            is_inner = isinstance(term, IndexVar) and self.step.by_index.hoisted(term) is None
            value = self.step.by_index.hoisted(_last(term) if is_inner else term)
            if value is None or (is_inner and not 0 < scale <= _WIDEST_STRIDE):
                return None
            scaled = prim("multiply", value, const(scale))
            low, high = low if is_inner else prim("add", low, scaled), prim("add", high, scaled)
        return low, high


def _last(index: Node) -> Node:
    assert isinstance(index, IndexVar)
    return prim("subtract", index.extent, ONE)
