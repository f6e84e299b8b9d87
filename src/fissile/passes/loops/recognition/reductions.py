"""The scalars of a loop as one `Fold`: each step starts from neutral values, and gives its share.

for i, (s, m, k):  (s + f(i), *((x[i], i) if x[i] < m else (m, k)))
->  t, v, _, at = fold(i -> (0 + f(i), x[i], i, i));   (s + t, *((v, at) if v < m else (m, k)))

Ties go to the earlier step, so a selection has the bits of the loop in any order.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from fissile.analysis.dependence.scalars import Accumulation, LastValue, Recurrences, Selection
from fissile.analysis.loop_nests import checks_part_of_its_nest
from fissile.analysis.operators import identity
from fissile.ir.array import Bounded, Fold, For, IndexVar, Lambda, build
from fissile.ir.array.build import ZERO, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.passes.building import Code, call

_LAST = (1 << 63) - 1


class Reduction(ABC):
    #: Those of the state that it stands for.
    positions: tuple[int, ...]
    #: Further values of the step that `share` needs.
    extras: Nodes = ()
    #: The checks that a step may make from a neutral start, but not in the loop.
    checks: Nodes = ()

    def seeds(self, init: Nodes) -> Nodes:
        """What a step starts from. Here and below, `init` holds only this reduction's values."""
        return init

    @abstractmethod
    def share(self, values: Nodes, step: Node) -> Nodes:
        """The fields to fold, from what the step of number `step` gives, and its `extras`."""

    @abstractmethod
    def neutral(self, share: Nodes) -> Nodes: ...

    @abstractmethod
    def join(self, left: Nodes, right: Nodes) -> Nodes: ...

    @abstractmethod
    def finish(self, init: Nodes, total: Nodes) -> Nodes: ...


class _Total(Reduction):
    def __init__(self, found: Accumulation) -> None:
        self.positions, self._op = (found.position,), found.op

    def seeds(self, init: Nodes) -> Nodes:
        return self.neutral(init)

    def share(self, values: Nodes, step: Node) -> Nodes:
        return values

    def neutral(self, share: Nodes) -> Nodes:
        return (const(identity(self._op, share[0].dtype), share[0].dtype),)

    def join(self, left: Nodes, right: Nodes) -> Nodes:
        return (prim(self._op, *left, *right),)

    def finish(self, init: Nodes, total: Nodes) -> Nodes:
        return self.join(init, total)


class _Best(Reduction):
    def __init__(self, found: Selection) -> None:
        self.positions, self._op, self.checks, _ = found

    def seeds(self, init: Nodes) -> Nodes:
        return self.neutral((*init, ZERO))[:-1]

    def share(self, values: Nodes, step: Node) -> Nodes:
        return (*values, step)

    def neutral(self, share: Nodes) -> Nodes:
        key, *others, _ = (field.dtype for field in share)
        return const(identity(self._op, key), key), *[const(0, t) for t in others], const(_LAST)

    def _beats(self, key: Node, other: Node) -> Node:
        return prim("less", *((key, other) if self._op == "minimum" else (other, key)))

    def join(self, left: Nodes, right: Nodes) -> Nodes:
        ties = build.conjunction(
            [prim("equal", left[0], right[0]), prim("less", right[-1], left[-1])]
        )
        return _chosen(prim("bitwise_or", self._beats(right[0], left[0]), ties), right, left)

    def finish(self, init: Nodes, total: Nodes) -> Nodes:
        return _chosen(self._beats(total[0], init[0]), total, init)


class _Extreme(_Best):
    """A key by itself, whose equal values cannot be told apart. It needs no position."""

    def share(self, values: Nodes, step: Node) -> Nodes:
        return values

    def neutral(self, share: Nodes) -> Nodes:
        return (const(identity(self._op, share[0].dtype), share[0].dtype),)

    def seeds(self, init: Nodes) -> Nodes:
        return self.neutral(init)

    def join(self, left: Nodes, right: Nodes) -> Nodes:
        return _chosen(self._beats(right[0], left[0]), right, left)


class _Latest(Reduction):
    def __init__(self, found: LastValue) -> None:
        self.positions, self.extras = (found.position,), (found.is_written,)

    def share(self, values: Nodes, step: Node) -> Nodes:
        return values[0], prim("select", values[1], step, const(-1))

    def neutral(self, share: Nodes) -> Nodes:
        return const(0, share[0].dtype), const(-1)

    def join(self, left: Nodes, right: Nodes) -> Nodes:
        return _chosen(prim("less", left[1], right[1]), right, left)

    def finish(self, init: Nodes, total: Nodes) -> Nodes:
        return _chosen(prim("less", total[1], ZERO), init, total)


def _chosen(condition: Node, then: Nodes, otherwise: Nodes) -> Nodes:
    return tuple([prim("select", condition, a, b) for a, b in zip(then, otherwise)])


def is_exact(found: Accumulation, value: Node) -> bool:
    """Whether the total has the same bits in any order."""
    return value.dtype.kind in "biu" or found.op in ("minimum", "maximum")


class Reductions:
    """All the scalars of a step."""

    def __init__(self, recurrences: Recurrences, may_reorder: bool) -> None:
        self.step = step = recurrences.step
        self.parts: list[Reduction] = []
        #: The positions that are no part of any reduction.
        self.blocked = list(step.scalars)
        for position in step.scalars:
            if position in self.blocked and (part := _classify(recurrences, position, may_reorder)):
                self.parts.append(part)
                self.blocked = [at for at in self.blocked if at not in part.positions]
        self._widths: list[int] = []

    @property
    def new_checks(self) -> list[Node]:
        """Those that could fail in a step that starts from its seeds, though not in the loop."""
        step, checks = self.step, [check for part in self.parts for check in part.checks]
        others = [n for n in step.body if isinstance(n, Bounded) and n not in checks]
        made = {(step.values.of(check), step.home(check)) for check in others}

        def is_repeated(check: Node) -> bool:
            homes = [step.home(op) for op, _ in step.around(step.home(check))]
            return any((step.values.of(check), home) in made for home in homes)

        return [check for check in checks if not is_repeated(check)]

    @property
    def extras(self) -> Nodes:
        return tuple([extra for part in self.parts for extra in part.extras])

    def seeded(self, state: Sequence[Node]) -> list[Node]:
        """`state`, with what a step starts from in place of each scalar."""
        seeds = list(state)
        for part in self.parts:
            for at, seed in zip(part.positions, part.seeds(_own(part, state))):
                seeds[at] = seed
        return seeds

    def shares(self, results: Nodes, indices: Sequence[Node], extents: Nodes) -> Nodes:
        """The fields to fold, from the results of a step and then its `extras`."""
        extras, number = iter(results[len(self.step.state) :]), build.ravel(indices, extents)
        shares = [
            part.share((*_own(part, results), *[next(extras) for _ in part.extras]), number)
            for part in self.parts
        ]
        self._widths = [len(share) for share in shares]
        return tuple([field for share in shares for field in share])

    def run_step(self, indices: Sequence[Node], state: Sequence[Node], anchor: Node) -> Code:
        """One step from its seeds. It gives the state, and then the shares."""
        function = self.step.function
        extended = function.replace(results=function.results + self.extras)
        code = call(extended, (*indices, *self.seeded(state)), anchor)
        shares = self.shares(code.results, indices, function.extents)
        return Code(code.effects, code.results[: len(state)] + shares)

    def _split(self, fields: Nodes) -> list[tuple[Reduction, Nodes]]:
        rest = iter(fields)
        return [
            (p, tuple([next(rest) for _ in range(n)])) for p, n in zip(self.parts, self._widths)
        ]

    def fold(
        self, op: For, anchor: Node, element: Callable[[Node, tuple[IndexVar, ...]], Code]
    ) -> Code:
        """The state of `op` with its final scalars. `element` gives the shares of a step."""
        if not self.parts:
            return Code((), op.init)
        token, indices = build.token(), build.index_vars(self.step.function.extents)
        function: Lambda = element(token, indices).as_function(token, indices)
        if checks_part_of_its_nest(function):
            indices = build.index_vars(_empty_together(function.extents))
            function = call(function, indices, token).as_function(token, indices)
        left, right = (tuple([build.var(x.dtype) for x in function.results]) for _ in range(2))
        joined = [p.join(a, b) for (p, a), (_, b) in zip(self._split(left), self._split(right))]
        neutral = [x for part, share in self._split(function.results) for x in part.neutral(share)]
        combine = build.function(left + right, [x for fields in joined for x in fields])
        totals = Code.of(Fold(anchor, (), tuple(neutral), function, combine, True).mark(op.line))
        results = dict(enumerate(op.init))
        for part, total in self._split(totals.results):
            results.update(zip(part.positions, part.finish(_own(part, op.init), total)))
        return Code(totals.effects, tuple(results.values()))


def _empty_together(extents: Nodes) -> Nodes:
    has_steps = build.conjunction(prim("less", build.ZERO, extent) for extent in extents)
    return tuple([prim("select", has_steps, extent, build.ZERO) for extent in extents])


def _own(part: Reduction, state: Sequence[Node]) -> Nodes:
    return tuple([state[position] for position in part.positions])


def _classify(recurrences: Recurrences, position: int, may_reorder: bool) -> Reduction | None:
    value = recurrences.step.state[position]
    if (total := recurrences.accumulation(position)) and not total.is_read:
        has_identity = identity(total.op, value.dtype) is not None
        return _Total(total) if has_identity and (may_reorder or is_exact(total, value)) else None
    if value.dtype.kind in "iuf" and (best := recurrences.selection(position)):
        return _Best(best) if best.has_ties else _Extreme(best)
    return _Latest(last) if (last := recurrences.last_value(position)) else None
