"""Runs a loop nest in parallel where each step writes an item of its own, which no other reads.

for i, j:  (c[i, j] = 0;  for k: c[i, j] += a[i, k] * b[k, j])
->  v = generate((n, m), (i, j) -> for k, s = 0: s + a[i, k] * b[k, j]);  c[i, j] = v[i, j]

A step's arithmetic keeps its order, so the bits are those of the loop.
"""

from collections.abc import Iterator

from fissile.analysis.extents import short_size
from fissile.analysis.loop_nests import in_kernel, nests_of
from fissile.analysis.versions import is_single_write, only_updates
from fissile.ir.array import (
    TRUE,
    Bounded,
    Check,
    Cond,
    Fold,
    For,
    Generate,
    Index,
    Lambda,
    Op,
    Permute,
    Program,
    Result,
    While,
    affine,
    build,
)
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply, body_of, inside, instantiate, postorder, redirect_program
from fissile.passes.loops.in_place import whole_updates


class _Dependent(Exception):
    """The steps may depend on each other, or do more than scalar work."""


def spread_loops(program: Program) -> Program:
    order = postorder(program.roots)
    if not any(map(is_single_write, order)):
        return program
    nests = nests_of(program)
    targets: dict[Node, Node] = {}
    settled: set[Node] = set()
    for op in reversed(order):
        if not isinstance(op, For) or op in settled:
            continue
        if in_kernel(nests.of(op)) or not only_updates(op):
            continue
        for step in reversed([*_nests(op)]):
            try:
                targets.update(zip(op.results, _Step(op, step).updated()))
                settled.update(body_of(op.body))
                break
            except _Dependent:
                continue
    return whole_updates(redirect_program(program, targets)) if targets else program


def _nests(op: For) -> Iterator[Lambda]:
    """A step of `op`; then one of the rectangular nest of two loops that it starts, and so on."""
    state, token = op.body.params[1:], build.token()
    loop, anchor = op, build.after((token,), TRUE)
    indices = build.index_vars(op.body.extents)
    while state and all(array.rank for array in state) and not loop.body.effects:
        results = instantiate(loop.body, (indices[-1], *state), anchor)[1]
        if short_size(index.extent for index in indices) is None:
            yield Lambda(token, indices, (), results)
        inner = results[0].op if isinstance(results[0], Result) else None
        if not isinstance(inner, For) or (inner.results, inner.init) != (results, state):
            return
        if not inner.body.extents[0].free <= op.free:
            return
        loop, anchor, indices = inner, inner.anchor, indices + build.index_vars(inner.body.extents)


def _as_written(array: Node, indices: Nodes) -> Nodes:
    """`indices` without their checks, so each may count from the end, or be out of range."""
    place = []
    for index, extent in zip(map(build.unpinned, indices), array.shape):
        if isinstance(index, Bounded):
            is_same = index.extent is extent or affine.at_most(ZERO, index.index)
            index = index.index if is_same else index  # not so an index from the end of a view
        place.append(affine.from_form(affine.unpinned_form(index)))
    return tuple(place)


class _Step:
    """Each array of the state has a cell: the one item of it that a step writes."""

    def __init__(self, op: For, step: Lambda) -> None:
        self.op, self.step, self.state = op, step, op.body.params[1:]
        self.body = inside(step.results, [*step.ids, *[array.id for array in self.state]])
        #: For each version of one of the arrays: that array's place in the state.
        self.versions: dict[Node, int] = {array: at for at, array in enumerate(self.state)}
        self.cells: dict[int, Nodes] = {}
        for position, result in enumerate(step.results):
            self._trace(result, position)
        if len(self.cells) < len(self.state) or not all(map(self._is_scalar_work, self.body)):
            raise _Dependent

    def _trace(self, array: Node, position: int) -> None:
        """Follows `array` back through the writes that made it, and finds their cell."""
        pending = [array]
        while pending:
            array = pending.pop()
            if array in self.versions:
                continue
            self.versions[array] = position
            assert isinstance(array, Result)
            op, at = array.op, array.position
            if isinstance(op, Permute):
                cell = _as_written(array, op.element.results[1 : 1 + array.rank])
                if self.cells.setdefault(position, cell) != cell or not self._is_own(cell):
                    raise _Dependent
                pending.append(op.defaults[at])
            elif isinstance(op, While | For):
                own = [function.params[at - len(op.init)] for function in op.lambdas]
                self.versions.update(dict.fromkeys(own, position))
                pending += op.init[at], op.body.results[at]
            else:
                pending += [side.results[at] for side in op.lambdas]

    def _is_fixed(self, node: Node) -> bool:
        return node.free <= self.op.free

    def _is_own(self, cell: Nodes) -> bool:
        """Whether `cell` follows from the indices alone, and differs from step to step."""
        moving = [index for index in cell if not self._is_fixed(index)]
        terms = [[t for t in affine.form(index)[0] if not self._is_fixed(t)] for index in moving]
        return (
            all(len(own) == 1 for own in terms)
            and {own[0] for own in terms} == set(self.step.params)
            and all(affine.at_most(ZERO, index) for index in moving)
        )

    def _is_never_written(self, place: Nodes, cell: Nodes) -> bool:
        for ours, theirs in zip(place, cell):
            apart = any(
                affine.at_most(ZERO, low) and affine.at_most(low, high, 1)
                for low, high in ((ours, theirs), (theirs, ours))
            )
            if apart and (self._is_fixed(ours) or self._is_fixed(theirs)):
                return True
        return False

    def _located(self, position: int, at: Nodes) -> tuple[Node, Nodes]:
        """Whether an array's cell exists at the indices `at`, and where. No step need touch it."""
        cell = Lambda(self.step.token, self.step.params, (), self.cells[position])
        tests, place = [], []
        for index, extent in zip(apply(cell, at), self.op.init[position].shape):
            if not affine.at_most(ZERO, index):
                index = prim("select", prim("less", index, ZERO), prim("add", index, extent), index)
                tests.append(prim("less_equal", ZERO, index))
            if not affine.at_most(index, extent, 1):
                tests.append(prim("less", index, extent))
            place.append(index)
        return build.conjunction(prim("likely", test) for test in tests), tuple(place)

    def _before(self, position: int) -> Node:
        array, (exists, place) = self.op.init[position], self._located(position, self.step.params)
        if exists is TRUE:
            return Index(array, place)
        return build.branch(
            exists,
            lambda token: [Index(array, tuple(build.after((token,), index) for index in place))],
            lambda _: [build.const(0, array.dtype)],
        )[0]

    def _on_cells(self) -> Lambda:
        """The step, with the value of its cell in place of each version of an array."""
        done: dict[Node, Node] = {array: self._before(at) for at, array in enumerate(self.state)}
        done |= {
            array: build.var(array.dtype)
            for array in self.versions
            if array not in done and not isinstance(array, Result)
        }

        def now(node: Node) -> Node:
            return done.get(node, node)

        for node in self.body:
            if node in done:
                continue
            if isinstance(node, Index) and node.array in self.versions:
                position, place = self.versions[node.array], _as_written(node.array, node.indices)
                indices = tuple(map(now, node.indices))
                if place == self.cells[position]:
                    done[node] = build.after(indices, done[node.array])
                elif self._is_never_written(place, self.cells[position]):
                    done[node] = Index(self.op.init[position], indices)
                else:
                    raise _Dependent
            elif isinstance(node, Permute):
                [old], combine = map(now, node.defaults), now(node.combine)
                element, anchor = now(node.element), now(node.anchor)
                assert isinstance(element, Lambda) and isinstance(combine, Lambda)
                keep, *target, item = apply(element, [ZERO] * len(element.params), anchor)
                new = prim("select", keep, apply(combine, (item, old), anchor)[0], old)
                earlier = [] if node.defaults[0] in self.state else [old]  # for its checks
                done[node.results[0]] = build.after([*earlier, *target], new)
            else:
                done[node] = build.remake(node, now)
        return Lambda(self.step.token, self.step.params, (), tuple(map(now, self.step.results)))

    def _is_scalar_work(self, node: Node) -> bool:
        """Whether `node` may run in a lane. A `raise` may not, since the first one must win."""
        if isinstance(node, Op) and any(r.rank and r not in self.versions for r in node.results):
            return False
        if isinstance(node, Permute):
            return is_single_write(node) and len(node.defaults) == 1
        if isinstance(node, Fold):
            return short_size(node.element.extents) is not None
        if isinstance(node, Lambda):
            return not node.effects
        if isinstance(node, Index | Cond | While | For) or node in self.versions:
            return True
        return not (isinstance(node, Op | Check) or any(n.rank for n in (node, *node.operands)))

    def updated(self) -> Nodes:
        """The state after all the steps. If they far outnumber the items, they run in turn, since
        their values may be stored."""
        op, few = self.op, []
        for position, array in enumerate(op.init):
            for index, length in zip(self.cells[position], array.shape):
                for step, count in zip(self.step.params, self.step.extents):
                    if step.id in index.free and not affine.at_most(count, length):
                        few.append(prim("less_equal", count, prim("add", length, length)))
        if (are_few := build.conjunction(few)) is TRUE:
            return self._at_once(op.anchor)

        def in_turn(token: Node) -> Nodes:
            loop = For(build.after((token,), op.anchor), op.init, op.body)
            loop.mark(op.line)
            return loop.results

        at_once = lambda token: self._at_once(build.after((token,), op.anchor))
        return build.branch(are_few, at_once, in_turn)

    def _at_once(self, anchor: Node) -> Nodes:
        arrays: Nodes = ()
        values = Generate(anchor, self._on_cells())
        values.mark(self.op.line)
        for position, array in enumerate(self.op.init):
            at = build.index_vars(self.step.extents)
            exists, place = self._located(position, at)
            element = build.function(at, (exists, *place, Index(values.results[position], at)))
            new, old = build.var(array.dtype), build.var(array.dtype)
            overwrite = build.function((new, old), (new,))
            write = Permute(anchor, (array,), element, overwrite, "none")
            write.mark(self.op.line)
            arrays += write.results
        return arrays
