"""Emits `RowGroups`, for a `Generate` whose rows have loops of their own.

    generate((m, n), (i, j) -> x[i, j] / fold(n, k -> x[i, k]))

The group shares the row's folds, and then its items, so a chain of them is one kernel. Where rows
are cut into pieces, a second kernel joins their totals.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from fissile.analysis.loop_nests import can_fail, indices_of, own_loops
from fissile.ir.array import Fold, Index, IndexVar, Lambda, Op, Result, build
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of, instantiate, postorder, redirect
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product, unravel
from fissile.ir.types import I64
from fissile.lower import buffers
from fissile.lower.gpu import fold
from fissile.lower.gpu.elementwise import numbered_run, run_count, write_plainly
from fissile.lower.gpu.groups import Group, Records
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.state import Buffer
from fissile.schedule.gpu.rows import RowGroups, can_cut, length_of, row_groups
from fissile.schedule.gpu.runs import runs_for


class Rows:
    def __init__(self, lw: GpuLowering, op: Op, schedule: RowGroups) -> None:
        """Its kernels are listed under `op`."""
        self.lw, self.op, self.schedule, self.element = lw, op, schedule, schedule.element
        self.split, self.inner = schedule.split, schedule.inner

    def write(self, outputs: Sequence[Buffer]) -> None:
        k, cut = self.lw.k, self.schedule.too_few(self.lw)
        if cut is None:
            self._one_kernel(outputs, True)
            return
        with k.when(cut), self.lw.large(), self.lw.scope():
            self._in_pieces(outputs)
        with k.otherwise(), self.lw.scope():
            self._one_kernel(outputs, True)

    # One kernel

    def _in_groups(self, element: Lambda, outputs: Sequence[Buffer], counted: bool) -> None:
        """For an element that stands for a part of this one."""
        self.lw.evaluate(element.roots + element.extents)
        schedule = row_groups(self.lw.setting, element, is_piece=True)
        Rows(self.lw, self.op, schedule)._one_kernel(outputs, counted)

    def _one_kernel(self, outputs: Sequence[Buffer], counted: bool) -> None:
        lw, k, element, split = self.lw, self.lw.k, self.element, self.split
        schedule, extents = self.schedule, lw.values(element.extents)
        rows = schedule.count(lw, 0, split) * schedule.count(lw, split, None).min(1)
        threads, bits = schedule.threads, schedule.group_bits(lw, rows)
        blocks = ceiling(rows << bits, threads)
        with lw.launch(self.op, schedule, blocks, threads, counted=counted) as at:
            group = Group(lw, at, bits)
            outer, active = unravel(group.number, extents[:split]), group.number < rows
            token = [] if self.inner else [(element.ids[0], None)]
            with lw.scope([*token, *zip(element.ids[1:], outer)]):
                stages = Stages(lw, group, active)
                stages.share(element, schedule.folds)
                writes = active if self.inner else active & group.rank.eq(0)
                with k.when(writes), stages.next(element.roots):
                    lw.evaluate(element.roots)
                    self._finish(group, outer, outputs)

    def _finish(self, group: Group, outer: list[Value], outputs: Sequence[Buffer]) -> None:
        lw, element = self.lw, self.element
        if not self.inner:
            results = Records([o.dtype for o in outputs], [o.data for o in outputs])
            results[group.number] = lw.values(element.results)
            return
        width = runs_for(element).width
        count = run_count(lw, lw.values(element.extents[self.split :]), width)
        with lw.k.range(group.rank, count, group.size) as number:
            with numbered_run(lw, element, number, width, self.split) as (middle, run):
                run.write(element, [*outer, *middle], outputs)

    # Several kernels

    def _in_pieces(self, outputs: Sequence[Buffer]) -> None:
        """Stores the results of each of the row's loops in turn, and then the items."""
        lw, element, first = self.lw, self.element, True
        with ExitStack() as arrays:
            for left in reversed(range(len(self.schedule.loops))):
                loop = next(iter(own_loops(element)), None) if not self.inner else None
                loop = loop or self._first_of_row(element)
                if loop is None:
                    break
                used = tuple(index for index in indices_of(element) if index.id in loop.free)
                results = loop.results
                if isinstance(loop, Fold) and can_cut(lw, loop):
                    results = self._cut(loop, used, arrays, first).results
                    first = False
                if left or self.inner:
                    stored = self._stored(build.function(used, results), arrays, False)
                    results = tuple(Index(array, used) for array in stored)
                elif results == loop.results:  # the last kernel runs it as it is
                    break
                roots = redirect(element.roots, dict(zip(loop.results, results)))
                effects = build.live_effects(roots[: len(element.effects)])
                element = element.replace(effects=effects, results=roots[len(element.effects) :])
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
        lw, length = self.lw, length_of(each)
        rows = product(lw.k, lw.values([index.extent for index in used]))
        steps = self.schedule.piece(lw, each, rows)
        size, count = build.var(I64), build.var(I64)
        arrays.enter_context(
            lw.scope([(size.id, steps), (count.id, ceiling(lw.value(length), steps))])
        )
        [piece] = build.index_vars([count])
        start = build.prim("multiply", piece, size)
        rest = build.prim("minimum", size, build.prim("subtract", length, start))
        token, [step] = build.token(), build.index_vars([rest])
        body = instantiate(each.element, [build.prim("add", start, step)], token)
        part = each.replace(element=Lambda(token, (step,), *body))
        totals = self._stored(build.function((piece, *used), part.results), arrays, counted)
        return fold.over(each, count, lambda index: [Index(t, (index, *used)) for t in totals])


class Stages:
    """A row's work, in stages between the folds that its threads share."""

    def __init__(self, lw: GpuLowering, group: Group, active: Value) -> None:
        self.lw, self.group, self.active = lw, group, active
        self.doubtful = False

    @contextmanager
    def next(self, roots: Sequence[Node]) -> Iterator[None]:
        """A stage that computes `roots`.

        Another thread's failure may have spoilt a total. All looks at the flag queue for one line
        of the cache, so there is none before plain arithmetic, which no total can harm.
        """
        rest = self._to_do(roots)
        is_plain = not any(isinstance(node, Index | Op) for node in rest) and not can_fail(rest)
        with self.lw.attempt():
            if self.doubtful and not is_plain:
                self.lw.poll(period=1)
            yield

    def _to_do(self, roots: Sequence[Node]) -> list[Node]:
        done = self.lw.items
        order = postorder(roots, lambda node: () if node in done else node.operands)
        return [node for node in order if node not in done]

    def share(self, element: Lambda, folds: Sequence[Fold]) -> None:
        lw, k = self.lw, self.lw.k
        for each in folds:
            self.compute([*each.operands, length_of(each)])
            stop = k.select(self.active, lw.value(length_of(each)), 0)
            totals = fold.in_group(lw, each, self.group, k.const(0), stop)
            for node, item in zip((each, *each.results), (totals, *totals)):
                lw.define(node, item)
            self.doubtful |= can_fail(body_of(each.element) + body_of(each.combine))

    def compute(self, roots: Sequence[Node]) -> None:
        """Lowers what can be of `roots` in an attempt, and keeps the values for later stages."""
        lw = self.lw
        nodes = [node for node in self._to_do(roots) if lw.knows(node)]
        nodes += [result for node in nodes if isinstance(node, Op) for result in node.results]
        if not any(isinstance(node, Index | Result) for node in nodes) and not can_fail(nodes):
            lw.evaluate(roots)
            return
        scalars = [node for node in nodes if not isinstance(node, Op | Lambda)]
        cells = {node: lw.k.cell(0, node.dtype) for node in scalars}
        with lw.k.when(self.active), self.next(roots):
            lw.evaluate(roots)
            cells = {node: cell for node, cell in cells.items() if lw.items[node] is not None}
            for node, cell in cells.items():
                cell.set(lw.items[node])
        for node in nodes:
            lw.define(node, cells[node].get() if node in cells else None)
