"""Recognises each loop as the operation that it is, from the outside in.

| The steps | become | in |
|---|---|---|
| write one item each, or none | `Generate`, `Permute`, `Fold` | `collectives`, `reductions` |
| count, compact or keep a running total | arithmetic, `Filter`, `Scan` | `counters` |
| write rows, slices or several items | `ParallelFor` | `parallel` |
| each take a column | operations on all columns | `columns` |
| depend on each other | a `For`, between parallel parts | `lookahead`, `followers` |

Where a proof needs sizes, the loop is versioned: a test picks it or the loop as it was written.
"""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

from fissile.analysis.dependence.arrays import Conflict, Dependences, Independent
from fissile.analysis.dependence.scalars import Recurrences
from fissile.analysis.dependence.scratch import as_scratch
from fissile.analysis.dependence.steps import Step, is_loop
from fissile.analysis.effects import is_observable
from fissile.analysis.extents import is_always_short
from fissile.analysis.operators import identity
from fissile.analysis.versions import only_updates
from fissile.ir.array import (
    FALSE,
    TRUE,
    Bounded,
    BriefFor,
    Cond,
    For,
    Index,
    IndexVar,
    Lambda,
    Op,
    Program,
    UnorderedFor,
    While,
    build,
)
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, nodes_of, postorder, with_roots
from fissile.passes.building import Code, assuming, moved, versioned
from fissile.passes.loops.check_removal import unchecked
from fissile.passes.loops.recognition import columns, counters, obstacles, parallel
from fissile.passes.loops.recognition.cells import promoted
from fissile.passes.loops.recognition.collectives import OneItemEach, Scatter
from fissile.passes.loops.recognition.costs import Costs
from fissile.passes.loops.recognition.followers import Followers
from fissile.passes.loops.recognition.lookahead import Lookahead
from fissile.passes.loops.recognition.nests import steps_of
from fissile.passes.loops.recognition.obstacles import Obstacle, SerialLoop
from fissile.passes.loops.recognition.reductions import Reductions, is_exact
from fissile.passes.machine import Machine

__all__ = ["SerialLoop", "recognise_loops"]

#: Fewer checks than this are not worth a second copy of a serial loop.
_FEWEST_CHECKS = 2
_MOST_PIVOTS = 4
#: Builds the code of a loop. Nothing is built, nor reported, until the choice is final.
_Plan: TypeAlias = Callable[[], Code]


class _Place(NamedTuple):
    """What surrounds a loop."""

    in_kernel: bool = False
    #: Whether a serial loop does.
    is_repeated: bool = False
    #: The index along which the lanes of a vector are expected to run.
    lanes: IndexVar | None = None
    #: Whether it is in the version of a loop that runs only if a test fails.
    is_fallback: bool = False


def recognise_loops(program: Program, machine: Machine | None, serial: list[SerialLoop]) -> Program:
    """Without a `machine`, it makes only collective operations, and versions only outer loops."""
    if not any(isinstance(node, For | While) for node in nodes_of(program)):
        return program
    program = with_roots(program, lambda roots: _rewritten(postorder(roots), roots, _closed_forms))
    recogniser = _Recogniser(machine, serial)
    return with_roots(program, lambda roots: recogniser.among(postorder(roots), roots, _Place()))


def _rewritten(
    order: Iterable[Node], roots: Nodes, rule: Callable[[Node, Node], Code | None]
) -> Nodes:
    """`rule` takes an operation as it was, and as it has become."""
    done: dict[Node, Node] = {}
    for node in order:
        if node in done:
            continue
        made = done[node] = build.remake(node, lambda operand: done.get(operand, operand))
        if isinstance(node, For | While) and (code := rule(node, made)) is not None:
            done[node] = code.effects[0] if len(code.effects) == 1 else build.anchor(*code.effects)
            for old, new in zip(node.results, code.results, strict=True):
                # A check that only this result held in its branch must stay there.
                stays = new.rank or made.free <= new.free
                done[old] = new if stays else build.after(made.operands[:1], new)
    return tuple([done.get(root, root) for root in roots])


def _closed_forms(_: Node, op: Node) -> Code | None:
    if isinstance(op, For) and (found := counters.without_inductions(op, Step(op.body))):
        return found[1](Code.of(found[0]))
    return None


class _Recogniser:
    def __init__(self, machine: Machine | None, serial: list[SerialLoop]) -> None:
        self._machine, self._serial = machine, serial
        self._costs = Costs(machine is None or machine.private_cache)
        #: How many steps each loop has that has become a kernel.
        self._widths: list[Node] = []

    def among(self, order: list[Node], roots: Nodes, place: _Place) -> Nodes:
        """`roots`, with each outermost loop in `order` recognised."""
        inner, outermost = set[int](), set[Node]()
        for node in reversed(order):
            is_outside = inner.isdisjoint(node.free)
            if isinstance(node, Op) and not (is_outside and isinstance(node, Cond)):
                outermost.update([node] * is_outside)
                inner.update(id_ for function in node.lambdas for id_ in function.ids)

        def rule(old: Node, op: Node) -> Code | None:
            if old not in outermost:
                return None
            if isinstance(op, For):
                return self._loop(op, place)
            assert isinstance(op, While)
            self._report(op, place, Obstacle("while"))
            return Code.of(op.replace(body=self._within(op.body, place._replace(is_repeated=True))))

        return _rewritten(order, roots, rule)

    def _within(self, function: Lambda, place: _Place) -> Lambda:
        body = body_of(function)
        if not any(isinstance(node, For | While) for node in body):
            return function
        [made] = self.among([*body, function], (function,), place)
        assert isinstance(made, Lambda)
        return made

    def _in_kernel(self, function: Lambda) -> Lambda:
        """The loops inside the steps of a parallel operation."""
        step = Step(function)
        return self._within(
            function, _Place(True, lanes=None if step.has_rows else step.indices[-1])
        )

    def _report(self, op: Op, place: _Place, obstacle: Obstacle) -> None:
        found = SerialLoop(op.line, obstacle.kind, obstacle.reason, obstacle.lines)
        if not (place.in_kernel or place.is_fallback) and found not in self._serial:
            self._serial.append(found)

    def _loop(self, op: For, place: _Place) -> Code:
        if type(op) not in (For, UnorderedFor):
            return Code.of(op)
        step = Step(op.body)
        if found := promoted(op, step):
            return found[1](self._loop(found[0], place))
        if not is_always_short(op.body.extents) and self._may_spread(step, place):
            plan = self._plan(op, step, place)
            if not isinstance(plan, Obstacle):
                return plan()
            self._report(op, place, plan)
            if (code := self._distributed(op, step, place)) is not None:
                return code
        return self._in_turn(op, place)

    def _may_spread(self, step: Step, place: _Place) -> bool:
        """In a kernel only the lanes are left. They go to the loop that walks along memory."""
        if not place.in_kernel:
            return True
        if not self._costs.has_lanes or place.lanes is None:
            return self._costs.has_lanes and not step.has_rows
        last = [step.values.of(node.indices[-1]) for node in step.body if isinstance(node, Index)]
        is_reduction = bool(step.scalars) and not (step.arrays or step.has_loops)
        return is_reduction and not any(place.lanes.id in index.free for index in last)

    # Loops whose steps may be independent

    def _may_reorder(self, op: For) -> bool:
        return isinstance(op, UnorderedFor) or bool(self._machine and self._machine.maths.fast)

    def _plan(self, op: For, step: Step, place: _Place) -> _Plan | Obstacle:
        if seen := [node for node in step.body if is_observable(node)]:
            return self._unswitched(op, step, seen, place) or obstacles.of_effect(seen[0])
        if not only_updates(op):
            return Obstacle("replaced")
        recurrences = Recurrences(step)
        reductions = Reductions(recurrences, self._may_reorder(op))
        if reductions.blocked:
            found = self._without_counter(op, recurrences, reductions.blocked, place)
            return found or obstacles.of_scalar(recurrences, reductions.blocked[0])
        if found := self._collective(op, step, place):
            return found
        return self._in_place(op, recurrences, reductions, place)

    def _unswitched(
        self, op: For, step: Step, seen: list[Node], place: _Place
    ) -> _Plan | Obstacle | None:
        """For a loop that calls Python or raises only under conditions known before it starts."""
        conditions: dict[Node, Node] = {}
        tests = []
        for node in seen:
            for branch, side in step.around(step.home(node)):
                if isinstance(branch, Cond) and (test := step.invariants.hoisted(branch.condition)):
                    conditions[branch.condition] = FALSE if side is branch.then else TRUE
                    tests.append(prim("invert", test) if side is branch.then else test)
                    break
            else:
                return None
        quiet = op.replace(body=assuming(op.body, conditions))
        if self._machine is None or any(map(is_observable, body_of(quiet.body))):
            return None
        if isinstance(other := self._plan(quiet, Step(quiet.body), place), Obstacle):
            return other
        fast = lambda anchor: self._loop(moved(quiet, anchor), place)
        slow = lambda anchor: self._in_turn(moved(op, anchor), place._replace(is_fallback=True))
        return lambda: versioned(op, build.conjunction(tests), fast, slow)

    def _without_counter(
        self, op: For, recurrences: Recurrences, blocked: list[int], place: _Place
    ) -> _Plan | None:
        step = recurrences.step
        if place.in_kernel or not step.arrays:
            return None
        for position in blocked:
            found = counters.as_compaction(op, recurrences, position)
            if found is None and (step.has_loops or self._costs.scans_any_loop):
                found = counters.as_running_total(op, recurrences, position)
            if found is None:
                continue
            simpler, finish = counters.then_without_inductions(found)
            plan = self._plan(simpler, Step(simpler.body), place)
            if not isinstance(plan, Obstacle):
                return partial(lambda build_, end: end(build_()), plan, finish)
        return None

    def _collective(self, op: For, own: Step, place: _Place) -> _Plan | None:
        steps = [own] if place.in_kernel else [*steps_of(op, own)]
        may_reorder, scatter = self._may_reorder(op), None
        for step in steps:
            recurrences = Recurrences(step)
            reductions = Reductions(recurrences, may_reorder)
            if reductions.blocked or reductions.new_checks or not step.state:
                continue
            # In a kernel the arrays may be shared, so no operation may replace one.
            is_shared = place.in_kernel and step.arrays
            if not is_shared and (nest := OneItemEach.of(op, reductions)) is not None:
                if nest.independent != Independent() and self._costs.has_lanes:
                    nest = nest.with_checks_hoisted()
                fast = partial(nest.code, inner=self._in_kernel, may_tile=self._machine is not None)
                return self._guarded(op, step, place, nest.independent, fast, nest)
            if scatter is None and (found := Scatter.of(op, recurrences, may_reorder)):
                fast = partial(found.code, inner=self._in_kernel)
                scatter = self._guarded(op, step, place, Independent(), fast)
        # Steps that own their rows need no search for collisions.
        is_owned = scatter and not isinstance(_independence(Dependences(own), 0, op), Conflict)
        return None if is_owned else scatter

    def _in_place(
        self, op: For, recurrences: Recurrences, reductions: Reductions, place: _Place
    ) -> _Plan | Obstacle:
        step, dependences = recurrences.step, Dependences(recurrences.step)
        answers = {at: _independence(dependences, at, op) for at in step.arrays}
        if not place.in_kernel and (private := self._privatised(op, recurrences, answers, place)):
            return private
        pivot = None
        if found := _with_pivot(dependences, answers):
            pivot, answers = found
        independent, sums = Independent(), dict[int, str]()
        for at, answer in answers.items():
            if isinstance(answer, Independent):
                independent &= answer
            elif not place.in_kernel and (operator := self._summed_by(op, recurrences, at)):
                sums[at] = operator
            else:
                return obstacles.of_conflict(recurrences, at, answer)
        is_checked = not self._costs.has_lanes and not reductions.new_checks
        bounds, passing = (TRUE, set[Node]()) if is_checked else dependences.in_bounds()
        if not passing.issuperset(reductions.new_checks):
            return obstacles.of_scalar(recurrences, step.scalars[0])
        independent &= Independent((), (bounds,))
        chunks = parallel.chunk_count(op, step, sums, self._costs.most_chunks) if sums else None
        if chunks is not None:
            independent &= Independent((prim("less", build.ONE, chunks),))

        if not (place.in_kernel or sums or pivot) and columns.runs_down_columns(step):
            checked = Step(unchecked(step, passing))
            if self._machine and columns.can_distribute(checked):
                widen = lambda anchor: columns.across_columns(moved(op, anchor, checked.function))
                return self._guarded(op, step, place, independent, widen, is_wide=True) or (
                    lambda: Code.of(op)
                )

        def spread(loop: For) -> Code:
            own = Reductions(Recurrences(Step(loop.body)), self._may_reorder(op))
            return (
                Code.of(loop) if own.blocked else parallel.in_parallel(loop, own, self._in_kernel)
            )

        def fast(anchor: Node) -> Code:
            loop = moved(op, anchor, unchecked(step, passing))
            run = (
                spread
                if chunks is None
                else partial(parallel.in_chunks, sums=sums, chunks=chunks, run=spread)
            )
            return run(loop) if pivot is None else parallel.around(loop, pivot, run)

        plan = self._machine and self._guarded(op, step, place, independent, fast)
        return plan or (lambda: Code.of(op))  # fission's pieces each have a machine

    def _privatised(
        self,
        op: For,
        recurrences: Recurrences,
        answers: dict[int, Independent | Conflict],
        place: _Place,
    ) -> _Plan | None:
        """For a loop that only its scratch arrays keep serial. It takes them out one by one."""
        step, independent, scratch = recurrences.step, Independent(), list[int]()
        for at, answer in answers.items():
            if isinstance(answer, Conflict) and (tests := as_scratch(step, at)) is not None:
                independent, scratch = independent & tests, [*scratch, at]
            elif isinstance(answer, Independent):
                independent &= answer
            elif self._summed_by(op, recurrences, at) is None:
                return None
        if not scratch:
            return None

        def fast(anchor: Node) -> Code:
            return parallel.with_own_scratch(
                op, anchor, scratch[0], partial(self._loop, place=place)
            )

        return self._guarded(op, step, place, independent, fast)

    def _summed_by(self, op: For, recurrences: Recurrences, position: int) -> str | None:
        total, array = recurrences.accumulation(position), op.init[position]
        if total is None or total.is_read or identity(total.op, array.dtype) is None:
            return None
        return total.op if self._may_reorder(op) or is_exact(total, array) else None

    def _guarded(
        self,
        op: For,
        step: Step,
        place: _Place,
        independent: Independent,
        fast: Callable[[Node], Code],
        nest: OneItemEach | None = None,
        is_wide: bool = False,
    ) -> _Plan | None:
        """`fast` where the steps are independent and it pays, and otherwise the loop in turn.

        If `is_wide`, its kernels span the steps, and no thread takes a whole one."""
        count = build.size(step.function.extents)
        # The folds in an element function are tiled, however long they are.
        is_wide |= bool(nest) and not step.has_rows
        suits = TRUE if is_wide else self._costs.suits_a_thread(step)
        doubts, is_whole = build.conjunction([*independent.tests, suits]), nest and nest.is_whole
        test = build.conjunction([*independent.sizes, doubts])
        if place.is_repeated and not (place.in_kernel or is_whole or step.has_loops):
            test = build.conjunction([test, self._costs.repays_a_launch(count)])
        if self._machine is None and test is not TRUE and (place.is_repeated or not nest):
            return None

        def slow(anchor: Node) -> Code:
            loop = moved(op, anchor)
            return (
                Code.of(loop)
                if doubts is TRUE
                else self._in_turn(loop, place._replace(is_fallback=True))
            )

        def plan() -> Code:
            self._widths.append(count)
            return versioned(op, test, fast, slow)

        return plan

    # Loops whose steps run in turn

    def _distributed(self, op: For, step: Step, place: _Place) -> Code | None:
        """For a loop with costly statements that its recurrence does not wait for."""
        if not self._machine or place.in_kernel or place.is_repeated or len(step.state) < 2:
            return None
        if any(map(is_observable, step.body)) or not only_updates(op):
            return None
        dependences = Dependences(step)
        free = [at for at in step.arrays if _independence(dependences, at, op) == Independent()]
        if not free or not (followers := Followers(step, free)).is_useful:
            return None
        in_turn = lambda lead: self._in_turn(lead, place)
        spread = partial(self._loop, place=place)
        return followers.code(op, self._costs.block(False), in_turn, spread)

    def _in_turn(self, op: For, place: _Place) -> Code:
        step, [count] = Step(op.body), op.body.extents
        may_use_lanes = not place.in_kernel or (self._costs.has_lanes and place.lanes is None)
        is_long = not is_always_short([count])
        if not (self._machine and may_use_lanes and is_long and only_updates(op)):
            return self._step_by_step(op, step, place)
        if any(map(is_observable, step.body)) or not (ahead := Lookahead(step)).is_useful:
            return self._step_by_step(op, step, place)

        def fast(anchor: Node) -> Code:
            rest = lambda loop: self._step_by_step(loop, Step(loop.body), place)
            return ahead.code(op, anchor, self._costs.block(place.in_kernel), self._in_kernel, rest)

        test = TRUE if step.has_loops else self._costs.repays_a_launch(count)
        test = test if place.is_repeated or place.in_kernel else TRUE
        return versioned(op, test, fast, lambda anchor: Code.of(moved(op, anchor)))

    def _step_by_step(self, op: For, step: Step, place: _Place) -> Code:
        if not step.has_loops:
            return self._with_checks_hoisted(op, step, place)
        if self._machine and not place.in_kernel and only_updates(op):
            is_quiet = not any(map(is_observable, step.body))
            if is_quiet and (test := self._costs.is_brief(step)) is not FALSE:
                brief = lambda anchor: Code.of(BriefFor(*moved(op, anchor).fields()).mark(op.line))
                return versioned(op, test, brief, lambda anchor: Code.of(moved(op, anchor)))
        before, inside = len(self._widths), place._replace(is_repeated=True)
        made = op.replace(body=self._within(op.body, inside))
        widths = step.invariants.hoisted_all(tuple(self._widths[before:]))
        is_scalar = all(isinstance(node, For | While) for node in step.body if is_loop(node))
        if place.is_repeated or not widths or not is_scalar:
            return Code.of(made)
        test = self._costs.repays_launches(reduce(partial(prim, "maximum"), widths))
        fast, slow = (partial(lambda x, at: Code.of(moved(x, at)), each) for each in (made, op))
        return Code.of(made) if test is TRUE else versioned(op, test, fast, slow)

    def _with_checks_hoisted(self, op: For, step: Step, place: _Place) -> Code:
        checks = sum(isinstance(node, Bounded) for node in step.body)
        if not self._costs.has_lanes or place.lanes is not None or checks < _FEWEST_CHECKS:
            return Code.of(op)
        test, passing = Dependences(step).in_bounds()
        if len(passing) < _FEWEST_CHECKS or self._machine is None:
            return Code.of(op)
        fast = lambda anchor: Code.of(moved(op, anchor, unchecked(step, passing)))
        return versioned(op, test, fast, lambda anchor: Code.of(moved(op, anchor)))


def _independence(dependences: Dependences, position: int, op: For) -> Independent | Conflict:
    found = dependences.across_steps(dependences.pairs(position))
    if isinstance(found, Conflict):
        return dependences.by_inspection(position, op.anchor) or found
    return found


def _with_pivot(
    dependences: Dependences, answers: dict[int, Independent | Conflict]
) -> tuple[Node, dict[int, Independent | Conflict]] | None:
    """A step without which the others are surely independent, if they are not so with it."""
    doubtful = [at for at, x in answers.items() if isinstance(x, Conflict) or x.tests]
    pairs = {at: dependences.pairs(at) for at in doubtful}
    pivots = dict.fromkeys(
        x for at in doubtful for pair in pairs[at] for x in dependences.pivots(pair)
    )
    for pivot in [*pivots][:_MOST_PIVOTS]:
        found = {at: dependences.across_steps(pairs[at], pivot) for at in doubtful}
        if all(isinstance(answer, Independent) and not answer.tests for answer in found.values()):
            return dependences.variables.node(pivot), answers | found
    return None
