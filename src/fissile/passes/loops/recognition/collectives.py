"""A nest in which each step writes one item, as the `Generate`, `Permute` and `Fold` that it is.

for i, j:  (c[i, j] = 0;  for k: c[i, j] += a[i, k] * b[k, j])
->  c = generate((n, m), (i, j) -> for k, s = 0: s + a[i, k] * b[k, j])

for i:  if p(i): h[k[i]] += 1        ->  h = permute(h, i -> (p(i), k[i], 1), add)

These fuse, tile and split like any others. A step's arithmetic keeps its order, and so its bits.
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import islice, product
from typing import NamedTuple, TypeAlias

from fissile.analysis.cost import work
from fissile.analysis.dependence.arrays import Conflict, Dependences, Independent
from fissile.analysis.dependence.invariants import exists
from fissile.analysis.dependence.scalars import Recurrences, is_overwrite
from fissile.analysis.dependence.steps import Step
from fissile.analysis.extents import short_extent, short_size
from fissile.analysis.loop_nests import checks_part_of_its_nest
from fissile.analysis.operators import identity
from fissile.analysis.versions import is_plain_write
from fissile.ir.array import (
    FALSE,
    TRUE,
    For,
    Generate,
    Index,
    Lambda,
    Params,
    Permute,
    Result,
    Stored,
    affine,
    build,
)
from fissile.ir.array.build import ZERO, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply
from fissile.ir.types import BOOL, I64, DType
from fissile.passes.building import Code, call, chosen, copied, overwrite
from fissile.passes.loops.check_removal import unchecked
from fissile.passes.loops.in_place import as_whole
from fissile.passes.loops.recognition import tiling
from fissile.passes.loops.recognition.cells import OnCells, applied, cells_of
from fissile.passes.loops.recognition.nests import Interchanged
from fissile.passes.loops.recognition.reductions import Reductions, is_exact
from fissile.passes.loops.scalar_replacement import ScalarReplacement

#: A step of no more work than this is computed twice, rather than have its shares stored.
_CHEAP = 64
#: Recognises the loops inside an element function.
Inner: TypeAlias = Callable[[Lambda], Lambda]


def is_cheap(step: Step) -> bool:
    return not step.has_loops and sum(map(work, step.body)) <= _CHEAP


class _Item(NamedTuple):
    """What a step writes of an array: one item, or the fields of one record."""

    #: The leading indices, and the extents of the record's axes.
    place: Nodes
    record: tuple[int, ...] = ()

    @property
    def cells(self) -> list[Nodes]:
        return [(*self.place, *map(const, at)) for at in product(*map(range, self.record))]


def _item_of(step: Step, position: int) -> _Item | None:
    cells, shape = cells_of(step, position, step.by_index), step.state[position].shape
    if cells and len(cells) == 1:
        return _Item(cells[0])
    rank = len(step.indices)
    if not cells or not short_size(shape[rank:]) or len({cell[:rank] for cell in cells}) > 1:
        return None
    item = _Item(cells[0][:rank], tuple([short_extent(extent) or 0 for extent in shape[rank:]]))
    return item if set(cells) <= set(item.cells) else None


def _items_of(step: Step) -> dict[int, _Item] | None:
    found = {at: item for at in step.arrays if (item := _item_of(step, at))}
    return found if len(found) == len(step.arrays) else None


class OneItemEach:
    """A nest whose steps write one item of each array, and read nothing that earlier ones wrote."""

    def __init__(self, op: For, reductions: Reductions, items: dict[int, _Item]) -> None:
        self.op, self.reductions, self.step, self.items = op, reductions, reductions.step, items
        self.independent = Independent()
        self._cell_count = sum(len(item.cells) for item in items.values())

    @classmethod
    def of(cls, op: For, reductions: Reductions) -> "OneItemEach | None":
        step = reductions.step
        if (items := _items_of(step)) is None:
            return None
        nest, dependences = cls(op, reductions, items), Dependences(step)
        is_one_write = nest._cell_count == 1 and (not reductions.parts or is_cheap(step))
        if items and not is_one_write and not nest.is_whole:
            return None
        for at in items:
            # All reads see the array as it was before the loop, so a later write does no harm.
            pairs = [pair for pair in dependences.pairs(at) if pair.earlier.is_write]
            tests = [dependences.across_steps(pairs)]
            if isinstance(step, Interchanged):  # there, a sunk loop's next turn would have seen it
                reads = [pair for pair in dependences.pairs(at) if not pair.earlier.is_write]
                tests.append(dependences.across_steps(reads, shared=step.ordered))
            tests += nest._within_steps(dependences, at)
            for test in tests:
                if isinstance(test, Conflict):
                    return None
                nest.independent &= test
            if any(nest._is_elsewhere(at, access.node) for access in step.accesses(at)):
                nest.independent &= Independent((), (nest._are_few(at),))
        return nest

    def with_checks_hoisted(self) -> "OneItemEach":
        """For where there is a test anyway. An index that may wrap would have to be gathered."""
        test, passing = Dependences(self.step).in_bounds()
        step = Step(unchecked(self.step, passing))
        if self.reductions.parts or (items := _items_of(step)) is None:
            return self
        nest = OneItemEach(self.op, Reductions(Recurrences(step), False), items)
        nest.independent = self.independent & Independent((), (test,))
        # Without its check, a subscript of the item itself may be spelt otherwise.
        for found in (x for at in items for x in nest._within_steps(Dependences(step), at)):
            if isinstance(found, Conflict):
                return self
            nest.independent &= found
        return nest if nest._cell_count == 1 or nest.is_whole else self

    def _is_elsewhere(self, position: int, node: Node) -> bool:
        """Whether `node` reads at other indices than the item's."""
        known, cells = self.step.by_index, self.items[position].cells
        return isinstance(node, Index) and known.hoisted_all(node.indices) not in cells

    def _within_steps(
        self, dependences: Dependences, position: int
    ) -> list[Independent | Conflict]:
        """Whether each read at other indices than the item's misses the writes of its own step."""
        pairs = [pair for pair in dependences.pairs(position) if pair.earlier.is_write]
        return [dependences.within_a_step(x) or x for x in pairs if self._may_see(position, x)]

    def _may_see(self, position: int, pair: Conflict) -> bool:
        """Whether such a read comes after a write of its own step."""
        read = pair.later.node
        return self._is_elsewhere(position, read) and self.step.state[position] not in read.operands

    def _are_few(self, position: int) -> Node:
        """The new items may be stored first, so steps that far outnumber the old ones must not."""
        return build.conjunction(
            prim("less_equal", index.extent, prim("add", length, length))
            for subscript, length in zip(self.items[position].place, self.op.init[position].shape)
            for index in self.step.indices
            if index.id in subscript.free and not affine.at_most(index.extent, length)
        )

    @cached_property
    def is_whole(self) -> bool:
        """Whether the items are all of each array, but for a border."""

        def is_covered(at: int) -> bool:
            blank = Code((), (const(0, self.op.init[at].dtype),))
            return as_whole(self._write(TRUE, at, lambda *_: blank)) is not None

        return bool(self.items) and all(map(is_covered, self.items))

    def _write(self, anchor: Node, at: int, element: Callable[[Node, Nodes], Code]) -> Permute:
        """`element` gives the new value, and perhaps whether it is written."""
        array, token, (place, record) = self.op.init[at], build.token(), self.items[at]
        own, fields = map(build.index_vars, (self.step.function.extents, map(const, record)))
        cell = apply(build.function(tuple(self.step.indices), place), own) + fields
        effects, (value, *written) = element(token, own + fields)
        keep = build.conjunction([exists(array, cell), *written])
        function = Code(effects, (keep, *cell, value)).as_function(token, own + fields)
        return Permute(anchor, (array,), function, overwrite(value), "none").mark(self.op.line)

    def _on_cells(self) -> Lambda:
        """From the indices to the value of each cell, whether each is written, and the shares."""
        step, reductions = self.step, self.reductions
        cells = {at: item.cells for at, item in self.items.items()}
        scalars = OnCells(step, cells, step.by_index, self.op.init)
        scalars.held.update({step.state[at]: scalars.first(at) for at in cells})
        scalars.visit(step.body)
        last = step.function.results
        held = scalars.flat([last[at] for at in cells])
        state = [self.op.init[at] if at in cells else scalars.now(x) for at, x in enumerate(last)]
        values = (*held[::2], *held[1::2], *state, *scalars.flat(reductions.extras))
        params: Params = (*step.indices, *[step.state[at] for at in step.scalars])
        whole = Code(scalars.flat(step.function.effects), values)
        seeds = reductions.seeded(self.op.init)
        token, indices = build.token(), build.index_vars(step.function.extents)
        args = (*indices, *[seeds[at] for at in step.scalars])
        effects, results = call(whole.as_function(step.function.token, params), args, token)
        shares = reductions.shares(results[len(held) :], indices, step.function.extents)
        return Code(effects, results[: len(held)] + shares).as_function(token, indices)

    def code(self, anchor: Node, inner: Inner, may_tile: bool) -> Code:
        op, count, element = self.op, self._cell_count, inner(self._on_cells())
        values, shares = element.results[:count], element.results[2 * count :]
        own = element.replace(results=values if self.is_whole else element.results[: 2 * count])
        if may_tile and self.is_whole and not shares and (shared := tiling.shared_loop(own)):
            own = tiling.jammed(anchor, own, shared)
        effects, stored = tuple[Node, ...](), tuple[Node, ...]()
        # Fusion decides whether these are stored, unless they must be computed for their checks.
        # In a consumer's loops, a check could also run though the nest has no steps.
        is_apart = bool(own.effects) or checks_part_of_its_nest(own)
        if self.is_whole and (count > 1 or is_apart or (shares and not is_cheap(self.step))):
            both = own if is_cheap(self.step) else own.replace(results=own.results + shares)
            effects, stored = Code.of(Generate(anchor, copied(both)).mark(op.line))
            stored = tuple([Stored(array) if effects or is_apart else array for array in stored])

        def share(token: Node, at: Nodes) -> Code:
            if stored[count:]:
                return Code((), tuple([Index(array, at) for array in stored[count:]]))
            return call(element.replace(results=shares), at, token)

        totals, planes = self.reductions.fold(op, anchor, share), iter(stored)
        effects, results = effects + totals.effects, list(totals.results)
        for position, item in self.items.items():
            fields = [*islice(planes, len(item.cells))]
            value = (
                partial(_field, fields, item) if stored else lambda token, at: call(own, at, token)
            )
            write = self._write(anchor, position, value)
            code = Code.of((self.is_whole and as_whole(write)) or write)
            effects, results[position] = effects + code.effects, code.results[0]
        return Code(effects, tuple(results))


def _field(planes: list[Node], item: _Item, _: Node, at: Nodes) -> Code:
    """`planes` has an array for each field of the record."""
    own, field = at[: planes[0].rank], at[planes[0].rank :]
    return Code((), (chosen(item.record, [Index(plane, own) for plane in planes], field),))


class Scatter(ScalarReplacement):
    """A nest whose one write, which each step makes at most once, is at any computed indices.

    The array is held as that write: whether it has been made, where, and its item.
    """

    def __init__(self, op: For, step: Step, operator: str | None) -> None:
        super().__init__(step.versions(0))
        self._op, self._step, self._operator = op, step, operator

    @classmethod
    def of(cls, op: For, recurrences: Recurrences, may_reorder: bool) -> "Scatter | None":
        step = recurrences.step
        if step.scalars or len(step.arrays) != 1:
            return None
        accesses = step.accesses(0)
        writes = [access.node for access in accesses if access.is_write]
        if len(writes) != 1 or not is_plain_write(writes[0]) or step.repeats(writes[0]):
            return None
        if len(accesses) == 1 and isinstance(writes[0], Permute):
            return cls(op, step, None) if is_overwrite(writes[0].combine) else None
        total = recurrences.accumulation(0)
        if total is None or total.is_read or identity(total.op, op.init[0].dtype) is None:
            return None
        return cls(op, step, total.op) if may_reorder or is_exact(total, op.init[0]) else None

    def dtypes(self, array: Node) -> list[DType]:
        return [BOOL, *[I64] * array.rank, array.dtype]

    def read(self, node: Index) -> Node:
        assert self._operator is not None
        return const(identity(self._operator, node.dtype), node.dtype)

    def make(self, array: Node) -> Nodes:
        assert isinstance(array, Result) and isinstance(array.op, Permute)
        keep, target, update = applied(array.op, self.now)
        return keep, *target, update(const(0, array.dtype))

    def rebuilt(self, node: Node) -> Node:
        is_ours = isinstance(node, Permute) and node.defaults[0] in self.arrays
        return TRUE if is_ours else super().rebuilt(node)

    def code(self, anchor: Node, inner: Inner) -> Code:
        [array], step, function = self._op.init, self._step, self._step.function
        self.held[step.state[0]] = (FALSE, *[ZERO] * array.rank, const(0, array.dtype))
        self.visit(step.body)
        code = Code(self.flat(function.effects), self.flat(function.results))
        element = copied(code.as_function(function.token, step.indices))
        combine = overwrite(array)
        if self._operator is not None:
            combine = combine.replace(results=(prim(self._operator, *combine.params),))
        collisions = "last" if self._operator is None else "any"
        write = Permute(anchor, (array,), inner(element), combine, collisions)
        return Code.of(write.mark(self._op.line))
