"""Runs several steps of a stencil on one piece, so that halos are exchanged seldom and in bulk.

    for(steps, u -> generate(n, i -> u[clamp(i - 1, n)] + f(i)))
    ->  for(count, w -> generate(m, j -> w[clamp(j - 1, m)] + f(start + j)))

The window `w` is treated as if it were the whole array, so the kernel is the same as on one device.
Where its border is not a true one, wrong values creep in, by `growth` rows with each step. The
window is wider than the piece by that much: the ghost zone. No check or loop may depend on them.
"""

from dataclasses import dataclass

from fissile.analysis.accesses import source_of
from fissile.analysis.bounds.footprints import reach
from fissile.analysis.extents import excess
from fissile.analysis.loop_nests import indices_of, own_loops
from fissile.ir.array import (
    TRUE,
    UNKNOWN,
    Bounded,
    Check,
    Cond,
    Const,
    Fold,
    For,
    Generate,
    Index,
    IndexVar,
    Lambda,
    Op,
    Prim,
    Result,
    Var,
    affine,
    build,
)
from fissile.ir.array.build import prim, replaced
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, postorder, reachable, redirect
from fissile.passes.fission.outlining import Host, Piece, slot
from fissile.passes.fission.splits import like
from fissile.passes.fission.windows import COUNT, FIRST, Window, window

#: The number of the first step to run, and how many.
STEP, STEPS = slot(), slot()


@dataclass(eq=False)
class Ghosted:
    """`piece` takes `COUNT` rows from `FIRST` of the state and of `windows`, and `STEPS` steps."""

    extent: Node
    piece: Piece
    state: Nodes
    #: Of arrays from outside the loop, each with the number of rows that it has over the state.
    windows: list[tuple[Window, int]]
    growth: int
    #: A window needs this many rows, or all.
    shortest: int
    periodic: bool


class _Refused(Exception):
    pass


def ghosted(host: Host, loop: For) -> Ghosted | None:
    """None unless each step of `loop` is stencils along the first axis, and nothing else."""
    try:
        found = _Localiser(host, loop, goes_round=False).run()
        return _Localiser(host, loop, goes_round=True).run() if found.periodic else found
    except _Refused:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _Refused


class _Localiser:
    def __init__(self, host: Host, loop: For, goes_round: bool) -> None:
        """`goes_round` says whether windows may reach past the ends of the axis."""
        self.host, self.loop, self._goes_round = host, loop, goes_round
        self.state = [param for param in loop.body.params if isinstance(param, Var)]
        self.arrays = [var for var in self.state if var.rank]
        _require(self.arrays and all(UNKNOWN not in var.extents for var in self.arrays))
        self.extent = self.arrays[0].shape[0]
        _require(all(var.shape[0] is self.extent for var in self.arrays))
        #: The scalar that all first extents follow, and what stands for it in a window.
        bases = [n for n in postorder((self.extent,)) if excess(n, self.extent) is not None]
        _require(bases and not isinstance(self.extent, Const))
        self.base = {bases[0]: prim("add", COUNT, build.const(self._excess(bases[0])))}
        self.done: dict[Node, Node] = {}
        #: How many rows at each end of an array are wrong after one step.
        self.depths: dict[Node, int] = dict.fromkeys(self.arrays, 0)
        self.windows: dict[Node, tuple[Window, int]] = {}
        self.periodic = self.bordered = False
        self.widest = 0

    def _excess(self, extent: Node) -> int:
        found = excess(extent, self.extent)
        if found is None:
            raise _Refused
        return found

    def _made(self, node: Node) -> Node:
        return self.done.get(node, node)

    def run(self) -> Ghosted:
        body, done = self.loop.body, self.done
        (step,) = build.index_vars((STEPS,))
        done[body.params[0]] = prim("add", STEP, step)
        for var in self.arrays:
            done[var] = Var(var.id, var.dtype, replaced(var.extents, 0, COUNT))
        stages = [op for op in own_loops(body) if isinstance(op, Generate)]
        _require(stages and len(stages) == len(own_loops(body)))
        within = {node for op in stages for node in (op.element, *body_of(op.element))}
        within.update(param for op in stages for param in op.element.params)
        for node in body_of(body):
            if isinstance(node, Generate) and node in stages:
                done[node] = self._stage(node)
            elif node not in done and node not in within:
                reads = any(source_of(each) in self.depths for each in node.operands if each.rank)
                _require(not reads and (isinstance(node, Result) or not node.rank))
                done[node] = build.remake(node, self._made)
        _require(all(source_of(result) in self.depths for result in body.results if result.rank))
        _require(not self.periodic or not (self.bordered or self.widest))

        params = tuple([self._made(var) for var in self.state])
        effects, results = (tuple(map(self._made, n)) for n in (body.effects, body.results))
        state = tuple([slot(var.dtype, var.shape) for var in params])
        steps = For(TRUE, state, Lambda(body.token, (step, *params), effects, results))  # type: ignore[arg-type]
        growth = max(self.depths.values())
        return Ghosted(
            self.extent,
            self.host.close(like(self.loop, steps).results),
            state,
            list(self.windows.values()),
            growth,
            4 * (growth + self.widest) + 1,
            self.periodic,
        )

    def _stage(self, stage: Generate) -> Generate:
        element, done = stage.element, self.done
        index, *others = indices_of(element)
        self.widest = max(self.widest, abs(self._excess(index.extent)))
        (row,) = build.index_vars(redirect((index.extent,), self.base))
        local = {**self.base, index: row}
        depth, is_guarded = 0, False
        nodes = set(body_of(element))

        def operands(node: Node) -> Nodes:
            """Without the positions and tests that move to the window."""
            if node not in nodes or _is_test(node, index):
                return ()
            if isinstance(node, Index) and self._slides(node, index):
                return node.indices[1:]
            return node.operands

        order = postorder(element.roots, operands)
        for node in order:
            if node is index:
                done[node] = self._whole(row)
            elif node not in nodes or node in done:
                continue
            elif _is_test(node, index):
                depth, self.bordered = max(depth, self._tested(node, index)), True
                done[node] = redirect((node,), local)[0]
            elif isinstance(node, Index) and self._slides(node, index):
                depth = max(depth, self._read(node, index))
                at = (*redirect(node.indices[:1], local), *map(self._made, node.indices[1:]))
                own = self.windows.get(node.array)
                done[node] = Index(own[0].part if own else self._made(node.array), at)
                is_guarded |= node.indices[0] is not index and _is_pinned(node.indices[0])
            else:
                self._allow(node, index)
                done[node] = build.remake(node, self._made)
        # A branch on the index of the whole does not keep a read inside the window.
        conditions = [node.condition for node in order if isinstance(node, Cond)]
        _require(not is_guarded or index not in postorder(conditions, operands))
        self.depths[stage] = depth
        params = (row, *[build.remake(each, self._made) for each in others])
        effects, results = (tuple(map(self._made, n)) for n in (element.effects, element.results))
        made = Lambda(element.token, params, effects, results)  # type: ignore[arg-type]
        return like(stage, Generate(self._made(stage.anchor), made))

    def _whole(self, row: Node) -> Node:
        position = prim("add", FIRST, row)
        return prim("remainder", position, self.extent) if self._goes_round else position

    def _allow(self, node: Node, index: IndexVar) -> None:
        _require(not isinstance(node, Check | Bounded))
        if isinstance(node, Op):
            fixed = all(isinstance(e, Const) for f in node.lambdas for e in f.extents)
            _require(isinstance(node, Cond | Fold) and fixed)
        for array in (operand for operand in node.operands if operand.rank):
            _require(self.host.has(array) and isinstance(node, Index))
            _require(not any(index.id in at.free and _is_pinned(at) for at in node.operands))

    def _slides(self, read: Index, index: IndexVar) -> bool:
        if source_of(read.array) in self.depths:
            return True
        extent = read.array.shape[0]
        fits = self.host.has(read.array) and excess(extent, self.extent) is not None
        return fits and reach(read.indices[0], index, extent) is not None

    def _read(self, read: Index, index: IndexVar) -> int:
        extent = read.array.shape[0]
        found, longer = reach(read.indices[0], index, extent), self._excess(extent)
        if found is None:
            raise _Refused
        self.periodic |= found.wraps
        moved = affine.difference(found.straight, index)
        self.bordered |= any(index.id in term.free for term in moved[0])
        self.bordered |= not found.wraps and found.span != (0, 0)
        self.widest = max(self.widest, abs(longer))
        if self.host.has(read.array) and read.array not in self.windows:
            length = prim("add", COUNT, build.const(longer))
            self.windows[read.array] = window(read.array, 0, FIRST, length), longer
        uneven = abs(longer - self._excess(index.extent))
        return self.depths.get(source_of(read.array), 0) + max(map(abs, found.span)) + uneven

    def _tested(self, test: Node, index: IndexVar) -> int:
        """At how many rows from an end of the axis `test` differs from the interior."""
        terms, offset = affine.slack(test.operands[0]) or ({}, 0)
        sign = terms.pop(index, 0)
        _require(abs(sign) == 1)
        if not terms:
            return max(0, -offset if sign > 0 else offset + 1)
        end = affine.from_form(affine.plus(({}, 0), (terms, 0), -sign))
        beyond = self._excess(index.extent) - self._excess(end)
        return max(0, beyond + (offset if sign > 0 else -offset - 1))


def _is_test(node: Node, index: IndexVar) -> bool:
    return isinstance(node, Prim) and node.op == "likely" and index.id in node.free


def _is_pinned(position: Node) -> bool:
    return any(isinstance(node, Var) for node in reachable((position,)))
