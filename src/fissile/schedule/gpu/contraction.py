"""The tile sizes of contractions, such as matrix products.

A block takes a tile of the result, and each thread a few rows by a few columns of that, in
registers. The operands pass through shared memory in panels. The steps are cut into pieces if there
are too few tiles for the device, or too many steps for a sum.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fissile.analysis.accesses import reads_cost
from fissile.analysis.cost import record_bytes, work
from fissile.analysis.loop_nests import can_fail, indices_of, last_index, per_item
from fissile.analysis.operators import operators, rounds
from fissile.analysis.tiled_folds import operands_of, tiled_fold
from fissile.ir.array import Fold, Index, IndexVar, Lambda, Prim, Var, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, inside, postorder, replace_inside
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, product
from fissile.ir.types import BOOL, F16, F32, F64
from fissile.schedule.base import RunTime, Schedule
from fissile.schedule.gpu.rows import length_of
from fissile.schedule.gpu.runs import steady_reads
from fissile.schedule.gpu.target import VECTOR_BYTES, GpuSetting, GpuTarget

#: The items that a thread loads side by side, and the banks of shared memory.
RUN, BANKS = 4, 32
#: The rows and columns of a thread, best first, and the steps of a panel.
_REGISTER_TILES, _DEPTHS = ((8, 8), (8, 4), (4, 4), (4, 2), (2, 2)), (16, 8, 4)
#: Of a thread's 255 registers: those for its totals, and those for operands too.
_TOTAL_WORDS, _MOST_WORDS = 64, 184
#: The most work in a step of one thread, and in a panel whose steps are written out.
_STEP_WORK, _PANEL_WORK = 512, 2048
#: Floats are summed this many at a time, and then this many of those sums.
_STRICT_STEPS, _FAST_STEPS = 64, 256
#: A block does not poll, so this bounds its time too.
_LONGEST_PIECE, _SHORTEST_PIECE = 1 << 16, 64
#: With fewer steps, or with tiles that are emptier, reading the operands directly is quicker.
_FEWEST_STEPS, _MOST_PADDING = 8, 16
#: The types of a product of halves, and of its factors.
_HALVES = F32, F16, F16


class Side:
    """The operands of a block's rows, or of its columns."""

    def __init__(
        self, setting: GpuSetting, fold: Fold, index: IndexVar, operands: Sequence[Node]
    ) -> None:
        self.index, self.operands = index, tuple(operands)
        self.dtypes = [node.dtype for node in operands]
        #: What stands for each operand in a step.
        self.variables = [build.var(dtype) for dtype in self.dtypes]
        step, token = last_index(fold.element), fold.element.token
        nodes = per_item(Lambda(token, (index, step), (), self.operands))
        along, across = [reads_cost(setting.layouts, nodes, each) for each in (step, index)]
        self.along_steps = along < across
        #: Threads load lines, which run along the second of these.
        params = (index, step) if self.along_steps else (step, index)
        self.element = Lambda(token, params, (), self.operands)
        sideways = steady_reads(Lambda(token, params[::-1], (), self.operands))
        #: The reads that are made a panel ahead, with their slopes across lines and along them.
        self.early = {
            read: (sideways[read], slopes)
            for read, slopes in steady_reads(self.element).items()
            if read in sideways and _is_arithmetic(setting, read.operands)
        }
        #: The items that a thread takes from a panel with one load.
        self.vector = min([RUN, *[VECTOR_BYTES // dtype.itemsize for dtype in self.dtypes]])


class ThreadSplit(NamedTuple):
    """How the threads of a block share its rows, or its columns."""

    threads: int
    each: int

    @property
    def size(self) -> int:
        return self.threads * self.each


@dataclass(frozen=True)
class Tiling(Schedule):
    rows: ThreadSplit
    columns: ThreadSplit
    depth: int
    #: Whether warps multiply whole panels, rather than each thread its own operands.
    on_tensor_cores: bool = False

    @property
    def area(self) -> int:
        return self.rows.size * self.columns.size

    def __str__(self) -> str:
        return (
            f"tiles of {self.rows.size} by {self.columns.size} from panels of {self.depth} steps,"
            f" {self.rows.each} by {self.columns.each} in registers"
            + ", on tensor cores"
            * self.on_tensor_cores
        )


@dataclass(frozen=True)
class SharedPanels(Schedule):
    """It has a kernel for each of its `tilings`."""

    element: Lambda
    fold: Fold
    #: The rows, and the columns.
    sides: tuple[Side, Side]
    #: The fold's element, which takes the variables of the sides in place of their operands.
    step: Lambda
    #: Whether a step must be skipped outside the result, because it reads, loops or may fail.
    guarded: bool
    #: Of one step of one total.
    work: int
    #: The steps that are summed one after another; 0 if the fold is exact.
    serial: int
    #: The largest that fits, and one of a quarter of that.
    tilings: tuple[Tiling, ...]
    processors: int

    @property
    def batch(self) -> list[IndexVar]:
        return [i for i in indices_of(self.element) if all(i is not s.index for s in self.sides)]

    def sizes(self, rt: RunTime) -> tuple[Value, Value, Value, Value]:
        """The rows, the columns, the steps, and the copies of all those in the batch."""
        rows, columns = rt.values([side.index.extent for side in self.sides])
        steps, batch = rt.value(length_of(self.fold)), [index.extent for index in self.batch]
        return rows, columns, steps, product(rt.k, rt.values(batch))

    def tiles(self, rt: RunTime, tiling: Tiling) -> list[Value]:
        rows, columns = rt.values([side.index.extent for side in self.sides])
        return [ceiling(rows, tiling.rows.size), ceiling(columns, tiling.columns.size)]

    def pays(self, rt: RunTime) -> Value:
        rows, columns, steps, copies = self.sizes(rt)
        small, items = self.tilings[-1], rows * columns
        padded = product(rt.k, self.tiles(rt, small)) * small.area
        return (padded <= items * _MOST_PADDING) & (items * copies > 0) & (steps >= _FEWEST_STEPS)

    def choose(self, rt: RunTime) -> tuple[Value, Value]:
        """Whether to take the larger tiling, and the steps of one block."""
        k, (rows, columns, steps, copies) = rt.k, self.sizes(rt)
        large, small = self.tilings[0], self.tilings[-1]
        many, more = [product(k, self.tiles(rt, tiling)) for tiling in (large, small)]
        # A large tile does about half as much again in the same time, if all processors work.
        snug = 2 * many * large.area <= 3 * more * small.area
        busy = many * copies * ceiling(steps, _SHORTEST_PIECE) * 4 >= 3 * self.processors
        is_large = snug & busy if small is not large else k.const(True, BOOL)
        blocks = k.select(is_large, self.processors, 2 * self.processors)
        wanted = blocks // (k.select(is_large, many, more) * copies)
        # The stored totals of long sums never outweigh the operands.
        longest = rows.min(columns).max(self.serial**2 or _LONGEST_PIECE)
        pieces = wanted.min(steps // _SHORTEST_PIECE).max(ceiling(steps, longest))
        return is_large, ceiling(steps, pieces * _DEPTHS[0]) * _DEPTHS[0]

    def unrolled(self, tiling: Tiling) -> int:
        """The steps of a panel that are written out."""
        work = tiling.rows.each * tiling.columns.each * self.work
        return next((n for n in (tiling.depth, RUN) if n * work <= _PANEL_WORK), 1)


def shared_panels(setting: GpuSetting, element: Lambda) -> SharedPanels | None:
    """None unless `element` is a contraction, and some tile of it fits."""
    found = tiled_fold(element, setting.layouts)
    if found is None or found.row is None:
        return None
    fold, row, column = found.fold, found.row, last_index(element)
    operands = [
        [node for node in operands_of(element, fold, other) if own.id in node.free]
        for own, other in ((row, column), (column, row))
    ]
    factors = _tensor_factors(setting, fold, operands)
    left, right = (Side(setting, fold, *each) for each in zip((row, column), factors or operands))
    variables: dict[Node, Var] = {
        n: v for side in (left, right) for n, v in zip(side.operands, side.variables)
    }
    step = replace_inside(fold.element, variables)
    nodes = inside(step.roots, [row.id, column.id, *step.ids, *[v.id for v in variables.values()]])
    guarded = can_fail(nodes) or any(isinstance(node, Index) for node in nodes)
    work = max(1, sum(map(_instructions, nodes + body_of(fold.combine))))
    serial = (_FAST_STEPS if setting.fast_math else _STRICT_STEPS) * rounds(fold.combine)
    fitting = [
        tiling
        for height, width in _REGISTER_TILES
        if height * width * work <= _STEP_WORK
        and (tiling := _tiling(setting.target, fold, (left, right), height, width, bool(factors)))
    ]
    if not (variables and fitting):
        return None
    smaller = [each for each in fitting if 4 * each.area <= fitting[0].area]
    tilings, processors = (fitting[0], *smaller[:1]), setting.target.processors
    return SharedPanels(
        element, fold, (left, right), step, guarded, work, serial, tilings, processors
    )


def _tensor_factors(
    setting: GpuSetting, fold: Fold, operands: Sequence[Sequence[Node]]
) -> list[list[Node]] | None:
    """The factor of each side, if `fold` sums products that tensor cores may leave unrounded."""
    match fold.element.results, operands:
        case (Prim("multiply", dtype, factors),), ([left], [right]) if {*factors} == {left, right}:
            is_sum = list(operators(fold.combine)) == ["add"] and not fold.element.effects
        case _:
            return None
    match left, right:
        case Prim("cast", _, (a,)), Prim("cast", _, (b,)) if (dtype, a.dtype, b.dtype) == _HALVES:
            left, right, is_allowed = a, b, True  # their products are exact
        case _:
            is_allowed = dtype == F64 and (setting.fast_math or fold.products > 0)
    is_offered = left.dtype in setting.target.tensor_cores
    return [[left], [right]] if is_sum and is_allowed and is_offered else None


def _tiling(
    target: GpuTarget, fold: Fold, sides: Sequence[Side], height: int, width: int, is_tensor: bool
) -> Tiling | None:
    """With the deepest panels for which a thread's `height` by `width` fit."""
    threads = min(target.threads, 256)
    across, totals = 1 << threads.bit_length() // 2, height * width * _words(fold.results)
    shares = ThreadSplit(threads // across, height), ThreadSplit(across, width)
    if totals > _TOTAL_WORDS or threads < 16:
        return None
    for depth in _DEPTHS:
        registers, memory = totals * (2 if rounds(fold.combine) else 1), 0
        for side, share in zip(sides, shares):
            ahead = max(RUN, depth * share.size // threads) * _words(list(side.early))
            registers += (1 if is_tensor else 2) * share.each * _words(side.operands) + ahead
            memory += 2 * panel_items(share, depth) * record_bytes(side.operands)
        if registers <= _MOST_WORDS and memory < target.shared_bytes:
            suits_warps = threads == 256 and depth >= (16 if sides[0].dtypes == [F16] else 4)
            return Tiling(*shares, depth, is_tensor and suits_warps)
    return None


def panel_items(share: ThreadSplit, depth: int) -> int:
    return depth * share.size + 2 * BANKS  # with room for the skew of narrow items


def _words(nodes: Sequence[Node]) -> int:
    """The registers that hold one of each."""
    return sum(-(-node.dtype.itemsize // 4) for node in nodes)


def _instructions(node: Node) -> int:
    """The least or greatest of two floats takes a test for NaN, a comparison and a choice."""
    is_extreme = isinstance(node, Prim) and node.op in ("minimum", "maximum")
    return 3 if is_extreme and node.dtype.kind == "f" else work(node)


def _is_arithmetic(setting: GpuSetting, roots: Nodes) -> bool:
    nodes = postorder(roots, lambda node: () if setting.knows(node) else node.operands)
    nodes = [node for node in nodes if not setting.knows(node)]
    return not can_fail(nodes) and not any(isinstance(node, Index) for node in nodes)
