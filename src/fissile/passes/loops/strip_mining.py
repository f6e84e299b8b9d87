"""Strip-mining and interchange, for a serial loop whose steps work on slices item by item.

    for(m, j -> y[:, j] = f(x[:, j], y[:, j - 1]))
    ->  parallel_for(strips, s -> for(m, j -> y[s, j] = f(x[s, j], y[s, j - 1])))

No item of a slice needs another's, so each strip takes all the steps by itself. Its cache lines
then serve several steps, and the threads meet once and not in every step.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

from fissile.analysis.accesses import GATHERED, fixed_distance, read_cost, reads_in
from fissile.analysis.effects import is_observable
from fissile.analysis.extents import is_always_short
from fissile.analysis.layouts import Layouts
from fissile.analysis.loop_nests import in_kernel, last_index, nests_of, own_loops
from fissile.analysis.versions import is_updated, state_of, target_of, versions_between
from fissile.ir.array import (
    TRUE,
    Bounded,
    Check,
    For,
    Generate,
    Index,
    Lambda,
    Op,
    ParallelFor,
    Permute,
    Program,
    Result,
    Stored,
    UnorderedFor,
    build,
)
from fissile.ir.array.build import ONE, ZERO, ceiling, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, nodes_of, redirect_program
from fissile.passes.building import Code, call, loop, overwrite
from fissile.passes.loops.update_order import copying_loops

#: The items of a strip. Strided ones take a cache line each, and at a stride of a power of two
#: they compete for a few sets. Neighbouring ones fill a page, which the processor prefetches.
BAND_ROWS, _CONTIGUOUS = 8, 512


def strip_mine(program: Program, layouts: Layouts) -> Program:
    loops = [op for op in nodes_of(program) if isinstance(op, For) and own_loops(op.body)]
    targets: dict[Node, Node] = {}
    for op in loops:
        is_serial = type(op) in (For, UnorderedFor) and not in_kernel(nests_of(program).of(op))
        if is_serial and (sweep := _Sweep(op)).is_itemwise():
            targets[op] = sweep.in_bands() if sweep.is_strided(layouts) else sweep.in_strips()
    made = redirect_program(program, targets)
    # An array that is copied in each step would be copied for each strip too.
    return program if targets and len(copying_loops(made)) > len(copying_loops(program)) else made


class _Sweep:
    def __init__(self, op: For) -> None:
        self.op, self.body, self.state = op, op.body, state_of(op)
        self.parts = [part for part in own_loops(op.body) if isinstance(part, Generate | Permute)]
        self.space = self.parts[0].element.extents if self.parts else ()
        self.replaced = [at for at in range(len(op.init)) if not is_updated(op, at)]
        #: The arrays of a step that will hold one strip.
        self.private = {
            x for part in self.parts if isinstance(part, Generate) for x in part.results
        }
        self.private |= {x for x in body_of(op.body) if isinstance(x, Stored)}

    def _accesses(self) -> Iterator[tuple[Lambda, Index]]:
        for part in self.parts:
            element = part.element
            yield from ((element, read) for read in reads_in(body_of(element)))
            if isinstance(part, Permute):
                yield from ((element, Index(array, target_of(part))) for array in part.defaults)

    def is_itemwise(self) -> bool:
        """Whether each item of the space has its own items of every array that changes."""
        body, space = self.body, self.space
        if not space or is_always_short(space[-1:]) or not all(var.rank for var in self.state):
            return False
        if any(part.element.extents != space for part in self.parts):
            return False
        if not all(extent.free.isdisjoint(body.ids) for extent in space):
            return False
        if not all(body.results[at] in self.private for at in self.replaced):
            return False
        if any(
            x.shape != space for at in self.replaced for x in (self.state[at], body.results[at])
        ):
            return False
        owners: dict[Node, Node] = {array: array for array in (*self.private, *self.state)}
        for at, var in enumerate(self.state):
            if at not in self.replaced:
                owners |= dict.fromkeys(versions_between(var, body.results[at]), var)
        return self._has_only_parts(owners) and self._has_one_owner_for_each_item(owners)

    def _has_only_parts(self, owners: dict[Node, Node]) -> bool:
        inner = {node for part in self.parts for node in body_of(part.element)}
        for node in body_of(self.body):
            if node in self.parts:
                is_fine = not isinstance(node, Permute) or (
                    node.collisions == "none" and self.private.isdisjoint(node.defaults)
                )
            elif isinstance(node, Stored):
                is_fine = node.array in self.private
            elif node in inner and is_observable(node):
                is_fine = False
            elif isinstance(node, Op):
                is_fine = node in inner
            elif node.rank:
                is_fine = node in owners
            else:
                is_read = isinstance(node, Index) and node in inner
                is_fine = is_read or not any(operand in owners for operand in node.operands)
            if not is_fine:
                return False
        return not any(own_loops(part.element) for part in self.parts)

    def _has_one_owner_for_each_item(self, owners: dict[Node, Node]) -> bool:
        whole = tuple([(axis, (frozenset[Hashable](), 0)) for axis in range(len(self.space))])
        known: dict[Node, Hashable] = dict.fromkeys(self.private, whole)
        known |= {self.state[at]: whole for at in self.replaced}
        for element, access in self._accesses():
            if (owner := owners.get(access.array)) is not None:
                place = tuple([self._place(element, access, index) for index in element.params])
                if None in place or known.setdefault(owner, place) != place:
                    return False
        return True

    def _place(self, element: Lambda, access: Index, index: Node) -> Hashable:
        """The axis on which `access` follows `index`, and its fixed distance from that."""
        for axis, subscript in enumerate(access.indices):
            if distance := fixed_distance(subscript, index, (*element.ids, *self.body.ids)):
                return axis, distance
        return None

    def is_strided(self, layouts: Layouts) -> bool:
        costs = (read_cost(layouts, x, last_index(element)) for element, x in self._accesses())
        return GATHERED in costs

    def in_strips(self) -> For:
        """Strips of about equal width."""
        *leading, length = self.space
        across = prim("maximum", ceiling(length, const(_CONTIGUOUS)), ONE)
        width = prim("multiply", ceiling(length, prim("multiply", across, const(16))), const(16))
        rows = build.size(leading)

        def body(number: Node) -> Lambda:
            row, column = self._row_and_column(number, across)
            start = prim("multiply", column, width)
            count = prim("maximum", prim("minimum", prim("subtract", length, start), width), ZERO)
            return self._step(row, start, prim("select", prim("less", ZERO, rows), count, ZERO))

        # With no items there is still one strip, for the checks of the steps.
        strips = prim("multiply", _at_least_one(rows), across)
        return self._sweeps(self.op.anchor, strips, self.op.init, body)

    def in_bands(self) -> For:
        """Strips of one constant width, whose steps have no loop and no mask; then single items."""
        *leading, length = self.space
        rows, whole = build.size(leading), prim("floor_divide", length, const(BAND_ROWS))
        done = prim("multiply", whole, const(BAND_ROWS))
        rest = prim("subtract", length, done)
        anchor, state = self._checks_if_empty(), self.op.init
        for first, across, width in ((ZERO, whole, const(BAND_ROWS)), (done, rest, ONE)):
            body = partial(self._band, first, across, width)
            made = self._sweeps(anchor, prim("multiply", rows, across), state, body)
            anchor, state = build.anchor(anchor, *Code.of(made).effects), made.results
        return made

    def _checks_if_empty(self) -> Node:
        """An anchor after the checks of all steps, which run here only if no strip does."""
        op, body, state = self.op, self.body, {var.id for var in self.state}
        checks = [x for x in body_of(body) if isinstance(x, Bounded | Check)]
        inner = {node for part in self.parts for node in body_of(part.element)}
        effects = tuple([x for x in checks if x not in inner and x.free.isdisjoint(state)])
        if not effects:
            return op.anchor
        checking = Lambda(body.token, body.params[:1], effects, ())
        steps = prim("select", prim("equal", build.size(self.space), ZERO), body.extents[0], ZERO)
        step = lambda token, index, _: call(checking, (index,), token)
        return build.anchor(op.anchor, loop(op, op.anchor, steps, (), step, For))

    def _band(self, first: Node, across: Node, width: Node, number: Node) -> Lambda:
        row, column = self._row_and_column(number, _at_least_one(across))
        return self._step(row, prim("add", first, prim("multiply", column, width)), width)

    def _row_and_column(self, number: Node, across: Node) -> tuple[list[Node], Node]:
        *row, column = build.unravel(number, (*map(_at_least_one, self.space[:-1]), across))
        return row, column

    def _sweeps(
        self, anchor: Node, count: Node, init: Nodes, body_of_strip: Callable[[Node], Lambda]
    ) -> For:
        """All the steps, for each of `count` strips."""
        op = self.op

        def strip(token: Node, number: Node, state: Nodes) -> Code:
            body = body_of_strip(number)
            step = lambda inside, index, now: call(body, (index, *now), inside)
            return Code.of(loop(op, token, op.body.extents[0], state, step, For))

        return loop(op, anchor, count, init, strip, ParallelFor)

    def _step(self, row: Sequence[Node], start: Node, count: Node) -> Lambda:
        """The body for the `count` items from `start` on, in one row of the space."""

        def narrowed(element: Lambda) -> Lambda:
            token, [index] = build.token(), build.index_vars([count])
            at = *[build.pin(token, x) for x in row], prim("add", start, index)
            return call(element, at, token).as_function(token, [index])

        done: dict[Node, Node] = {}
        for node in (*body_of(self.body), self.body):
            if isinstance(node, Index) and node.array in self.private:
                # The place in the strip, once `narrowed` has put `start + index` here.
                place = prim("subtract", done[node.indices[-1]], start)
                done[node] = Index(done[node.array], (place,))
                continue
            made = build.remake(node, lambda operand: done.get(operand, operand))
            if node in self.parts and isinstance(made, Generate | Permute):
                made = made.replace(element=narrowed(made.element))
            done[node] = made
        body = done[self.body]
        assert isinstance(body, Lambda)
        results = list(body.results)
        for at in self.replaced:
            token, [index] = build.token(), build.index_vars([count])
            target, item = (*row, prim("add", start, index)), Index(results[at], (index,))
            element = Lambda(token, (index,), (), (TRUE, *target, item))
            kept = Permute(body.token, (self.state[at],), element, overwrite(item), "none")
            results[at] = Result(kept.mark(self.op.line), 0)
        return body.replace(results=tuple(results))


def _at_least_one(extent: Node) -> Node:
    return prim("maximum", extent, ONE)
