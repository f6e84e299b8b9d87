"""A `Generate` whose rows have loops of their own: a group of threads takes each row.

    generate((m, n), (i, j) -> x[i, j] / fold(n, k -> x[i, k]))

The group shares the row's folds, and then its items, so a chain of them is one kernel. Its size is
chosen at run time: one thread for a short row or a column, and up to a block for a long row. Rows
that are too few to fill the device are cut into pieces, whose totals a second kernel joins.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from fissile.analysis.accesses import reads_cost
from fissile.analysis.extents import short_extent
from fissile.analysis.loop_nests import indices_of, last_index, own_loops, per_item
from fissile.ir.array import Fold, Generate, Index, IndexVar, Lambda, Op, Result, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of, instantiate, postorder, redirect
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product, unravel
from fissile.ir.types import I64
from fissile.lower import buffers
from fissile.lower.gpu import fold
from fissile.lower.gpu.elementwise import numbered_run, run_count, write_plainly
from fissile.lower.gpu.groups import Group, Records, bits_for, block_for
from fissile.lower.gpu.state import BUSY_THREADS, GpuLowering, can_fail
from fissile.lower.gpu.vector_access import run_width
from fissile.lower.state import Buffer

_RUNS_FOR_EACH_THREAD = 4
#: A guess at the length of a row that only the kernel learns.
_UNEVEN_LENGTH = 128
#: The fewest steps of a column that are worth a thread and a stored total.
_SHORTEST_PIECE = 64


class Rows:
    """The leading axes of `element` that its loops depend on. It is false if it has no rows."""

    def __init__(self, lw: GpuLowering, op: Op, element: Lambda, unit: str = "row") -> None:
        self.unit = unit
        self.lw, self.op, self.element = lw, op, element
        rank, loops = len(element.params), own_loops(element)
        depths = {id_: depth for depth, id_ in enumerate(element.ids)} | {element.ids[0]: rank}
        depth = {loop: max(depths.get(id_, 0) for id_ in loop.free) for loop in loops}
        self.split = max([each for each in depth.values() if each < rank], default=rank)
        self.inner = self.split < rank
        self.loops = [loop for loop in loops if depth[loop] <= self.split]
        #: Threads cannot share arrays that they make.
        self.alone = any(result.rank for loop in self.loops for result in loop.results)
        self.folds = [loop for loop in self.loops if isinstance(loop, Fold) and not self.alone]

    def __bool__(self) -> bool:
        return self.inner or any(short_extent(_length(each)) is None for each in self.folds)

    def runs_along(self, each: Fold) -> bool:
        """Whether its steps lie closer together in memory than its rows do."""
        steps, layouts = per_item(each.element), self.lw.layouts
        row = indices_of(self.element)[self.split - 1]
        along = reads_cost(layouts, steps, last_index(each.element))
        return along < reads_cost(layouts, steps, row)

    def _count(self, start: int, stop: int | None) -> Value:
        return product(self.lw.k, self.lw.values(self.element.extents[start:stop]))

    def write(self, outputs: Sequence[Buffer]) -> None:
        k = self.lw.k
        cut = self._too_few()
        if cut is None:
            self._one_kernel(outputs, True)
            return
        with k.when(cut), self.lw.scope():
            self._in_pieces(outputs)
        with k.otherwise(), self.lw.scope():
            self._one_kernel(outputs, True)

    # One kernel

    def _group_bits(self, rows: Value, threads: int) -> Value:
        lw, k = self.lw, self.lw.k
        useful = coalesced = k.const(1)
        for each in self.folds:
            length = _length(each)
            count = lw.value(length) if lw.knows(length) else k.const(_UNEVEN_LENGTH)
            runs = ceiling(count, fold.fold_width(each))
            useful = useful.max(runs)
            coalesced = coalesced.max(runs) if self.runs_along(each) else coalesced
        if self.inner and not self.alone:
            width = run_width(self.element, self.element.results)
            coalesced = coalesced.max(ceiling(self._count(self.split, None), width))
        filling = (lw.target.processors * BUSY_THREADS // rows.max(1)).min(useful.max(coalesced))
        return bits_for(ceiling(coalesced, _RUNS_FOR_EACH_THREAD).max(filling).min(threads))

    def _in_groups(self, element: Lambda, outputs: Sequence[Buffer], counted: bool) -> None:
        """For an element that stands for a part of this one."""
        self.lw.evaluate(element.roots + element.extents)
        Rows(self.lw, self.op, element, "piece of a row")._one_kernel(outputs, counted)

    def _one_kernel(self, outputs: Sequence[Buffer], counted: bool) -> None:
        lw, k, element, split = self.lw, self.lw.k, self.element, self.split
        extents = lw.values(element.extents)
        rows = self._count(0, split) * self._count(split, None).min(1)
        threads = block_for(lw, [result.dtype for each in self.folds for result in each.results])
        bits = self._group_bits(rows, threads)
        method = f"{'a thread' if self.alone else 'a group of threads'} for each {self.unit}"
        with lw.launch(
            self.op, method, ceiling(rows << bits, threads), threads, counted=counted
        ) as at:
            group = Group(lw, at, bits)
            outer, active = unravel(group.number, extents[:split]), group.number < rows
            token = [] if self.inner else [(element.ids[0], None)]
            with lw.scope([*token, *zip(element.ids[1:], outer)]):
                stages = Stages(lw, group, active)
                stages.share(element, self.folds)
                with k.when(active if self.inner else active & group.rank.eq(0)), stages.next():
                    lw.evaluate(element.roots)
                    self._finish(group, outer, outputs)

    def _finish(self, group: Group, outer: list[Value], outputs: Sequence[Buffer]) -> None:
        lw, element = self.lw, self.element
        if not self.inner:
            results = Records([o.dtype for o in outputs], [o.data for o in outputs])
            results[group.number] = lw.values(element.results)
            return
        width = run_width(element, element.results)
        count = run_count(lw, lw.values(element.extents[self.split :]), width)
        with lw.k.range(group.rank, count, group.size) as number:
            with numbered_run(lw, element, number, width, self.split) as (middle, run):
                run.write(element, [*outer, *middle], outputs)

    # Several kernels

    def _too_few(self) -> Value | None:
        """Whether the rows should be cut into pieces; None if they cannot be."""
        lw, k, token = self.lw, self.lw.k, self.element.ids[0]
        if self.alone or any(token in loop.free for loop in self.loops):
            return None
        rows, busy = self._count(0, self.split), lw.target.processors * BUSY_THREADS
        tile = 2 * _RUNS_FOR_EACH_THREAD * lw.target.threads
        few = rows * lw.target.threads < busy
        reasons = [few & (self._count(self.split, None) > 4 * tile)] if self.inner else []
        for each in filter(self._can_cut, self.folds):
            length = lw.value(_length(each))
            if self.runs_along(each):
                reasons.append(few & (length > tile * fold.fold_width(each)))
            else:
                reasons.append((2 * rows < busy) & (length >= 8 * _SHORTEST_PIECE))
        for reason in reasons[1:]:
            reasons[0] |= reason
        return reasons[0] & (self._count(0, None) > k.const(0)) if reasons else None

    def _can_cut(self, each: Op) -> bool:
        length = _length(each) if isinstance(each, Fold) else None
        return length is not None and self.lw.knows(length) and short_extent(length) is None

    def _in_pieces(self, outputs: Sequence[Buffer]) -> None:
        """Stores the results of each of the row's loops in turn, and then the items."""
        lw, element, first = self.lw, self.element, True
        with ExitStack() as arrays:
            for left in reversed(range(len(self.loops))):
                loop = next(iter(own_loops(element)), None) if not self.inner else None
                loop = loop or self._first_of_row(element)
                if loop is None:
                    break
                used = tuple(index for index in indices_of(element) if index.id in loop.free)
                results = loop.results
                if isinstance(loop, Fold) and self._can_cut(loop):
                    results = self._cut(loop, used, arrays, first).results
                    first = False
                if left or self.inner:
                    stored = self._stored(build.function(used, results), arrays, False)
                    results = tuple(Index(array, used) for array in stored)
                elif results == loop.results:  # the last kernel runs it as it is
                    break
                roots = redirect(element.roots, dict(zip(loop.results, results)))
                effects = build.live_effects(roots[: len(element.effects)])
                element = Lambda(
                    element.token, element.params, effects, roots[len(element.effects) :]
                )
            if self.inner:
                lw.evaluate(element.roots)
                write_plainly(lw, self.op, element, outputs, counted=first)
            else:
                self._in_groups(element, outputs, counted=first)

    def _first_of_row(self, element: Lambda) -> Op | None:
        inner = {element.ids[0], *element.ids[1 + self.split :]}
        return next((loop for loop in own_loops(element) if inner.isdisjoint(loop.free)), None)

    def _stored(self, element: Lambda, arrays: ExitStack, counted: bool) -> list[Node]:
        """Arrays of the results of `element`, which last as long as `arrays`."""
        lw, shape = self.lw, self.lw.values(element.extents)
        made = [buffers.allocate(lw, result.dtype, shape) for result in element.results]
        self._in_groups(element, made, counted)
        variables = fold.stand_ins(element, len(shape))
        arrays.enter_context(lw.scope(zip([each.id for each in variables], made)))
        lw.evaluate(variables)
        for variable in variables:
            lw.own(variable)
        return list(variables)

    def _cut(
        self, each: Fold, used: tuple[IndexVar, ...], arrays: ExitStack, counted: bool
    ) -> Fold:
        """Stores the totals of pieces of `each`, and gives the fold that joins them."""
        lw, length = self.lw, _length(each)
        rows = product(lw.k, lw.values([index.extent for index in used]))
        if self.runs_along(each):
            steps = fold.share_of_block(lw, each, lw.value(length), rows, lw.target.threads)
        else:
            wanted = ceiling(lw.k.const(2 * lw.target.processors * BUSY_THREADS), rows)
            steps = ceiling(lw.value(length), wanted).max(_SHORTEST_PIECE)
        size, count = build.var(I64), build.var(I64)
        arrays.enter_context(
            lw.scope([(size.id, steps), (count.id, ceiling(lw.value(length), steps))])
        )
        [piece] = build.index_vars([count])
        start = build.prim("multiply", piece, size)
        rest = build.prim("minimum", size, build.prim("subtract", length, start))
        token, [step] = build.token(), build.index_vars([rest])
        body = instantiate(each.element, [build.prim("add", start, step)], token)
        part = Fold(
            each.anchor,
            (),
            each.neutral,
            Lambda(token, (step,), *body),
            each.combine,
            each.commutative,
        )
        totals = self._stored(build.function((piece, *used), part.results), arrays, counted)
        return fold.over(each, count, lambda index: [Index(t, (index, *used)) for t in totals])


def write_generally(lw: GpuLowering, op: Generate, outputs: Sequence[Buffer]) -> None:
    """The method that takes any `Generate`."""
    if rows := Rows(lw, op, op.element):
        rows.write(outputs)
    else:
        write_plainly(lw, op, op.element, outputs)


def _length(each: Fold) -> Node:
    return last_index(each.element).extent


class Stages:
    """A row's work, in stages between the folds that its threads share."""

    def __init__(self, lw: GpuLowering, group: Group, active: Value) -> None:
        self.lw, self.group, self.active = lw, group, active
        self.doubtful = False

    @contextmanager
    def next(self) -> Iterator[None]:
        with self.lw.attempt():
            if self.doubtful:  # another thread's failure may have spoilt a total
                self.lw.poll(period=1)
            yield

    def share(self, element: Lambda, folds: Sequence[Fold]) -> None:
        lw, k = self.lw, self.lw.k
        for each in folds:
            self.compute([*each.operands, _length(each)])
            stop = k.select(self.active, lw.value(_length(each)), 0)
            totals = fold.in_group(lw, each, self.group, k.const(0), stop)
            for node, item in zip((each, *each.results), (totals, *totals)):
                lw.define(node, item)
            self.doubtful |= can_fail(body_of(each.element) + body_of(each.combine))

    def compute(self, roots: Sequence[Node]) -> None:
        """Lowers what can be of `roots` in an attempt, and keeps the values for later stages."""
        lw = self.lw
        order = postorder(roots, lambda node: () if node in lw.items else node.operands)
        nodes = [node for node in order if node not in lw.items and lw.knows(node)]
        nodes += [result for node in nodes if isinstance(node, Op) for result in node.results]
        if not any(isinstance(node, Index | Result) for node in nodes) and not can_fail(nodes):
            lw.evaluate(roots)
            return
        scalars = [node for node in nodes if not isinstance(node, Op | Lambda)]
        cells = {node: lw.k.cell(0, node.dtype) for node in scalars}
        with lw.k.when(self.active), self.next():
            lw.evaluate(roots)
            cells = {node: cell for node, cell in cells.items() if lw.items[node] is not None}
            for node, cell in cells.items():
                cell.set(lw.items[node])
        for node in nodes:
            lw.define(node, cells[node].get() if node in cells else None)
