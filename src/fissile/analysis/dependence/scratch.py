"""Whether a step writes each item of a vector before it reads it, so no value outlives the step.

t[0] = x;  for j in 1..m: t[j] = f(t[j - 1]);  use(t[:m])

For each version it finds how many leading items the step has surely written.
"""

from fissile.analysis.dependence.arrays import Independent
from fissile.analysis.dependence.polyhedra import at_most
from fissile.analysis.dependence.regions import Region, Variables
from fissile.analysis.dependence.scalars import is_overwrite
from fissile.analysis.dependence.steps import Access, Step
from fissile.analysis.versions import is_single_write, previous, state_of, target_of
from fissile.ir.array import TRUE, Bounded, Cond, For, Index, Permute, Result, While, affine
from fissile.ir.array.build import ONE, ZERO, const, prim, unpinned
from fissile.ir.array.node import Node

#: Each step gets a new vector, so that may be at most this much longer than the part that it uses.
_MOST_SLACK = 4


class _Prefixes:
    def __init__(self, first: Node) -> None:
        self.known: dict[Node, Node] = {first: ZERO}
        #: A guess within a guess would double the work at each level of a nest.
        self._is_guessing = False

    def of(self, array: Node) -> Node:
        chain = []
        while array not in self.known:  # a long run of writes must not recurse
            assert isinstance(array, Result)
            if isinstance(op := array.op, Cond):
                one, other = (self.of(side.results[array.position]) for side in op.lambdas)
                self.known[array] = one if one is other else self.of(previous(array) or array)
                break
            chain.append(array)
            assert isinstance(op, Permute | For | While)
            array = (op.defaults if isinstance(op, Permute) else op.init)[array.position]
        length = self.known[array]
        for version in reversed(chain):
            length = self.known[version] = self._after(version, length)
        return length

    def _after(self, array: Result, length: Node) -> Node:
        op, at = array.op, array.position
        if isinstance(op, Permute):
            return _extended(op, length)
        assert isinstance(op, For | While)
        before = dict(self.known)
        if isinstance(op, For) and not self._is_guessing:  # that each step adds one item
            self.known[state_of(op)[at]] = grown = prim("add", length, op.body.params[0])
            self._is_guessing = True
            after, self._is_guessing = self.of(op.body.results[at]), False
            if after is prim("add", grown, ONE):
                return prim("add", length, op.body.extents[0])
        self.known = before | {state_of(op, function)[at]: length for function in op.lambdas}
        self.of(op.body.results[at])
        return length


def _extended(op: Permute, length: Node) -> Node:
    [target], [*indices] = map(unpinned, target_of(op)), op.element.params
    if op.element.results[0] is not TRUE or not is_overwrite(op.combine) or len(indices) != 1:
        return length
    start = length if is_single_write(op) else prim("add", length, indices[0])
    is_next = affine.difference(target.index if isinstance(target, Bounded) else target, start)
    return prim("add", length, op.element.extents[0]) if is_next == ({}, 0) else length


def as_scratch(step: Step, position: int) -> Independent | None:
    """The tests under which each step writes the same leading items, and reads only its own."""
    array, variables = step.state[position], Variables(step)
    if array.rank != 1:
        return None
    prefixes = _Prefixes(array)
    used = prefixes.of(step.function.results[position])
    if used is ZERO or (length := step.invariants.hoisted(used)) is None:
        return None
    most = prim("multiply", prim("add", length, const(_MOST_SLACK)), const(_MOST_SLACK))
    found = Independent((), (prim("less_equal", array.shape[0], most),))
    for access in step.accesses(position):
        limit = prefixes.of(access.node.array) if isinstance(access.node, Index) else used
        if (test := _stays_below(variables, access, limit)) is None:
            return None
        found &= test
    return found


def _stays_below(variables: Variables, access: Access, limit: Node) -> Independent | None:
    if access.subscripts is None:
        return None
    region = Region(variables, access.home)
    beyond = at_most(region.linear(limit), region.linear(access.subscripts[0]))
    tests, rows = list[Node](), list(beyond)
    for case in region.cases():
        if (test := variables.ruling_out(beyond, case)) is None:
            return None
        tests, rows = [*tests, test], rows + case
    return Independent(tuple([x for x in tests if x is not TRUE]), tuple(variables.are_small(rows)))
