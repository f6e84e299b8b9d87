"""What a step does with the values that it passes on: which are sums, extremes or last values.

s' = cond(p, s + x, s)                        an accumulation by `add`
m', k' = select(x < m, (x, i), (m, k))        a selection: `m` is its key

Each is found by following the new value back to the old, through branches and inner loops.
"""

from collections.abc import Iterable
from typing import NamedTuple

from fissile.analysis.dependence.steps import Step
from fissile.analysis.versions import state_of
from fissile.ir.array import (
    FALSE,
    TRUE,
    Affine,
    After,
    Bounded,
    Check,
    Cond,
    For,
    Index,
    Lambda,
    Op,
    Permute,
    Prim,
    Result,
    Var,
    While,
)
from fissile.ir.array.build import prim, unpinned
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of

_ASSOCIATIVE = ("add", "multiply", "minimum", "maximum", "bitwise_and", "bitwise_or", "bitwise_xor")
#: The value that makes the old one irrelevant.
_ABSORBING = {TRUE: "bitwise_or", FALSE: "bitwise_and"}


class Accumulation(NamedTuple):
    """The step joins something to the old value, or to items of the old array, by `op`."""

    position: int
    op: str
    #: Whether anything else looks at the running total.
    is_read: bool


class Selection(NamedTuple):
    """The step replaces all of `positions` where it finds a value that beats the first of them."""

    positions: tuple[int, ...]
    op: str
    #: The checks that run only in a step that wins.
    checks: Nodes
    #: Whether it matters which of two equal keys wins.
    has_ties: bool


class LastValue(NamedTuple):
    """The step does not look at the old value, and replaces it where `is_written`."""

    position: int
    is_written: Node


def choice(node: Node) -> tuple[Node, Node, Node] | None:
    """The condition and the two sides, if `node` is one of two values."""
    match unpinned(node):
        case Prim("select", _, (condition, then, otherwise)):
            return condition, then, otherwise
        case Result(Cond(_, condition, then, otherwise), at):
            return condition, then.results[at], otherwise.results[at]
    return None


class Recurrences:
    def __init__(self, step: Step) -> None:
        self.step = step
        #: For each variable of an inner loop: the loop, and its place in the state.
        self._carried: dict[Node, tuple[While | For, int]] = {
            var: (op, at)
            for op in step.body
            if isinstance(op, While | For)
            for function in op.lambdas
            for at, var in enumerate(state_of(op, function))
        }
        self._sources: dict[Node, int] = {var: 1 << at for at, var in enumerate(step.state)}
        while self._spread():
            pass

    def sources(self, *nodes: Node) -> int:
        """A bit for each position of the state on whose old value one of `nodes` depends."""
        found = 0
        for node in nodes:
            found |= self._sources.get(node, 0)
        return found

    def _spread(self) -> bool:
        grew = False
        for node in self.step.body:
            if (found := self.sources(node, *self._inputs(node))) != self._sources.get(node, 0):
                self._sources[node], grew = found, True
        return grew and bool(self._carried)

    def _inputs(self, node: Node) -> Iterable[Node]:
        if isinstance(node, Result) and isinstance(node.op, Cond):
            return choice(node) or ()
        if (loop := self._loop_of(node)) is not None:
            op, at = loop
            return op.init[at], op.body.results[at], _control(op)
        return node.operands

    def _loop_of(self, node: Node) -> tuple[While | For, int] | None:
        if isinstance(node, Result) and isinstance(node.op, While | For):
            return node.op, node.position
        return self._carried.get(node)

    def _others(self, bits: int, own: Iterable[Node], is_selection: bool = False) -> list[Node]:
        """What depends on the positions `bits`, apart from `own` and what merely holds that."""
        known, function = set(own), self.step.function
        holders = (Lambda, Cond, While, For, Permute)
        others = [n for n in self.step.body if self.sources(n) & bits and n not in known]
        results = [r for at, r in enumerate(function.results) if not bits >> at & 1]
        controls = [_control(op) for op in others if isinstance(op, While | For)]
        controls += [op.condition for op in others if isinstance(op, Cond) and not is_selection]
        return [
            *[node for node in others if not isinstance(node, holders)],
            *[node for node in results + controls if self.sources(node) & bits],
        ]

    def accumulation(self, position: int) -> Accumulation | None:
        bit, ops = 1 << position, set[str]()
        chain: dict[Node, None] = {self.step.state[position]: None}
        pending = [self.step.function.results[position]]
        while pending:
            if (node := pending.pop()) in chain:
                continue
            if (link := self._link(node, bit)) is None:
                return None
            chain[node] = None
            ops.update(link[0])
            pending += link[1]
        if len(ops) != 1 or not self._updates_its_own_items(chain, bit):
            return None
        return Accumulation(position, ops.pop(), bool(self._others(bit, chain)))

    def _link(self, node: Node, bit: int) -> tuple[list[str], Iterable[Node]] | None:
        """How `node` joins something to older totals, and those."""
        if node in _ABSORBING:
            return [_ABSORBING[node]], ()
        if isinstance(node, After):
            return [], [node.value]
        if (sides := choice(node)) is not None:
            return None if self.sources(sides[0]) & bit else ([], sides[1:])
        if (loop := self._loop_of(node)) is not None:
            op, at = loop
            own = [state_of(op, function)[at] for function in op.lambdas]
            older = [op.init[at], op.body.results[at], *own]
            return None if self.sources(_control(op)) & bit else ([], older)
        totals = [operand for operand in node.operands if self.sources(operand) & bit]
        match node:
            case Affine(terms, scales) if len(totals) == 1 and scales[terms.index(totals[0])] == 1:
                return ["add"], totals
            case Prim(name) if len(totals) == 1 and name in _ASSOCIATIVE:
                return [name], totals
            case Prim("subtract", _, (total, _)) if totals == [total]:
                return ["add"], totals
            case Index(array) if totals == [array]:
                return [], totals
            case Result(Permute(_, (old,), element, combine)) if is_overwrite(combine):
                *place, item = element.results
                return None if self.sources(*place, *element.extents) & bit else ([], [old, item])
        return None

    def _updates_its_own_items(self, chain: Iterable[Node], bit: int) -> bool:
        """Whether each total comes from the one just before it: of the same item, in an array."""
        values = self.step.values
        for node in chain:
            if isinstance(node, Result) and isinstance(op := node.op, Permute):
                reads = self._beginnings(op.element.results[-1], bit)
                own = values.of(Index(op.defaults[0], op.element.results[1:-1]))
                if op.collisions != "none" or {values.of(read) for read in reads} != {own}:
                    return False
            elif (loop := self._loop_of(node)) is not None:
                inner, at = loop
                starts = self._beginnings(inner.body.results[at], bit, inner)
                if not starts <= {state_of(inner)[at]}:
                    return False
        return True

    def _beginnings(self, total: Node, bit: int, loop: Op | None = None) -> set[Node]:
        """Where the chain of `total` starts: within `loop`, or else at the reads of items."""
        found, seen, pending = set[Node](), set[Node](), [total]
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            inner = self._loop_of(node)
            if isinstance(node, Var) or (loop is None and isinstance(node, Index)):
                found.add(node)
            elif inner is not None:
                pending.append(inner[0].init[inner[1]])
            else:
                pending += (self._link(node, bit) or ((), ()))[1]
        return found

    def last_value(self, position: int) -> LastValue | None:
        old, chain = self.step.state[position], list[Node]()

        def is_written(node: Node) -> Node | None:
            chain.extend((node, unpinned(node)))
            if unpinned(node) is old or not self.sources(node) >> position & 1:
                return FALSE if unpinned(node) is old else TRUE
            if (sides := choice(node)) is None or self.step.home(
                sides[0]
            ) is not self.step.function:
                return None
            then, otherwise = map(is_written, sides[1:])
            return then and otherwise and prim("select", sides[0], then, otherwise)

        flag = is_written(self.step.function.results[position])
        if flag is None or self._others(1 << position, [old, *chain]):
            return None
        return LastValue(position, flag)

    def selection(self, key: int) -> Selection | None:
        results = self.step.function.results
        others = [
            at for at in self.step.scalars if at != key and self.sources(results[at]) >> key & 1
        ]
        group = (key, *others)
        search = _Search(self, sum(1 << at for at in group))
        olds, news = ([nodes[at] for at in group] for nodes in (self.step.state, results))
        if not search.follows(tuple(news), tuple(olds)) or len(search.ops) != 1:
            return None
        if self._others(search.bits, [*olds, *search.seen], is_selection=True):
            return None
        risky = [node for side in search.sides for node in body_of(side)]
        if any(isinstance(node, Check | While) for node in risky):
            return None
        checks = tuple([node for node in risky if isinstance(node, Bounded)])
        return Selection(group, search.ops.pop(), checks, bool(others) or search.has_two_zeros)


class _Search:
    """Follows the values of a selection back together, since they must all change at once."""

    def __init__(self, recurrences: Recurrences, bits: int) -> None:
        self.recurrences, self.bits = recurrences, bits
        self.seen: set[Node] = set()
        self.ops: set[str] = set()
        #: The branches that a comparison with the key decides.
        self.sides: list[Lambda] = []
        self.has_two_zeros = False
        self._followed: set[Nodes] = set()

    def _is_fresh(self, *nodes: Node) -> bool:
        return not self.recurrences.sources(*nodes) & self.bits

    def follows(self, news: Nodes, olds: Nodes) -> bool:
        self.seen.update(news)
        self.seen.update(news := tuple(map(unpinned, news)))
        if news == olds or news in self._followed:
            return True
        self._followed.add(news)
        loops = [self.recurrences._loop_of(node) for node in news if isinstance(node, Result)]
        if len(loops) == len(news) and all(loops) and len({loop[0] for loop in loops if loop}) == 1:
            return self._through_loop([loop for loop in loops if loop], olds)
        choices = [sides for node in news if (sides := choice(node))]
        if len(choices) < len(news) or len({sides[0] for sides in choices}) != 1:
            return False
        (condition, *_), thens, otherwises = zip(*choices)
        if self._is_fresh(condition):
            return self.follows(thens, olds) and self.follows(otherwises, olds)
        self._note_branches(condition)
        self.has_two_zeros |= _may_be_minus_zero(thens[0])
        return (
            self._is_fresh(*thens)
            and self._beats(condition, thens[0], otherwises[0])
            and self.follows(otherwises, olds)
        )

    def _through_loop(self, places: list[tuple[While | For, int]], olds: Nodes) -> bool:
        op = places[0][0]
        first, own, last = (
            tuple([nodes[at] for _, at in places])
            for nodes in (op.init, state_of(op), op.body.results)
        )
        self.seen.update(state_of(op, function)[at] for function in op.lambdas for _, at in places)
        return (
            self._is_fresh(_control(op)) and self.follows(last, own) and self.follows(first, olds)
        )

    def _note_branches(self, condition: Node) -> None:
        branches = [op for op in self.recurrences.step.body if isinstance(op, Cond)]
        self.sides += [side for op in branches if op.condition is condition for side in op.lambdas]

    def _beats(self, condition: Node, new: Node, old: Node) -> bool:
        """Whether `condition` is `new < old` or the reverse, and perhaps a test of other things."""
        self.seen.update((condition, unpinned(condition)))
        values = self.recurrences.step.values
        match unpinned(condition):
            case Prim("less", _, args) if set(values.of_all(args)) == {
                values.of(new),
                values.of(old),
            }:
                self.seen.update(arg for arg in args if not self._is_fresh(arg))
                self.ops.add("minimum" if values.of(args[0]) is values.of(new) else "maximum")
                return True
            case Prim("bitwise_and", _, args):
                tests = [arg for arg in args if not self._is_fresh(arg)]
                return len(tests) == 1 and self._beats(tests[0], new, old)
            case Result(Cond(_, first, then, otherwise), at) if self._is_fresh(first):
                is_conjunction = otherwise.results[at] in (first, FALSE)
                return is_conjunction and self._beats(then.results[at], new, old)
        return False


def _may_be_minus_zero(value: Node, levels: int = 4) -> bool:
    match unpinned(value):
        case _ if value.dtype.kind != "f":
            return False
        case Prim("absolute" | "exp" | "hypot"):
            return False
        case Prim("multiply", _, (one, other)) if one is other:
            return False
        case Prim("add" | "sqrt", _, args) if levels:
            return all(_may_be_minus_zero(arg, levels - 1) for arg in args)
    return True


def _control(op: While | For) -> Node:
    """What decides how many steps `op` takes."""
    return op.test.results[0] if isinstance(op, While) else op.body.extents[0]


def is_overwrite(combine: Lambda) -> bool:
    return combine.results == combine.params[: len(combine.results)]
