"""The tile sizes of contractions, such as matrix products.

A tile of totals stays in registers, the rows of that tile in the first-level cache, and the packed
panels of a block's columns in the second.
"""

from dataclasses import dataclass
from typing import NamedTuple

from fissile.analysis.accesses import GATHERED, read_cost, reads_in
from fissile.analysis.cost import item_work, record_bytes
from fissile.analysis.loop_nests import can_fail, last_index, only
from fissile.analysis.tiled_folds import operands_of
from fissile.ir.array import Const, Fold, Index, IndexVar, Lambda, Prim, affine, build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, inside
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.extents import ceiling, evenly
from fissile.schedule.cpu.folds import ENOUGH_TASKS, BlockedFold, Sizes
from fissile.schedule.cpu.target import CpuRunTime, CpuSetting
from fissile.schedule.cpu.vectorisation import MOST_LANES, covering, native_lanes, registers_for

#: Each row of a tile takes a general register for its address.
_MOST_ROWS = 8
#: The most work in one step of a register tile.
_MOST_WORK = 400
#: A run's steps take this many bytes of one row, so that a tile's rows stay in the nearest cache.
_RUN_BYTES = 4096
#: The most columns of a block.
_WIDEST = 512
#: A product is flat with up to so many rows, and at least so many columns.
_FEW_ROWS, _LONG_RUN = 32, 128
#: Its blocks take so many steps, each a stream of memory, and up to so many columns.
_FLAT_STEPS, _WIDEST_IF_FLAT = 32, 1024
#: Steps that are summed one after another, between joins of a pairwise sum.
_STRICT_STEPS, _FAST_STEPS = 64, 256
#: Each task packs for itself, so a thread gets few of them.
_TASKS_FOR_EACH_THREAD = 4
#: For the split of steps, a block counts as this high.
_USUAL_HEIGHT = 128


class HalfPlane(NamedTuple):
    """Where the totals are used, as in `triu(a @ b)`. A box meets it if one corner does."""

    test: Node
    #: Whether that corner has the last row, and the last column.
    last_row: bool
    last_column: bool


def _region(element: Lambda, fold: Fold, row: IndexVar) -> HalfPlane | None:
    # What is computed from the totals and then dropped must be safe for totals of no steps.
    if not fold.products or can_fail([node for node in body_of(element) if node is not fold]):
        return None
    tests = set()
    for result in element.results:
        match result:
            case Prim("select", _, (test, _, Const())):
                tests.add(test)
            case _:
                return None
    if len(tests) != 1 or (slack := affine.slack(test)) is None:
        return None
    scales = dict(slack[0])
    down, across = scales.pop(row, 0), scales.pop(last_index(element), 0)
    if not all(term.free.isdisjoint(element.ids) for term in scales):
        return None
    return HalfPlane(test, down > 0, across > 0)


@dataclass(frozen=True)
class RegisterTiles(BlockedFold):
    """A tile has `height` rows of `multiple` lanes."""

    row: IndexVar
    height: int
    #: The operands that are packed for a tile's rows, and for a block's columns.
    left: Nodes
    right: Nodes
    #: Whether the columns of a panel are neighbours in memory.
    packs_along_rows: bool
    serial_steps: int
    cache_bytes: int
    #: A tile that lies wholly outside it takes no steps.
    region: HalfPlane | None

    def is_flat(self, rows: Value, columns: Value) -> Value:
        """With few rows, the time goes in reading the panels' items from memory. A block then
        takes long runs of them, and prefetches the next while it works."""
        return (rows <= _FEW_ROWS) & (columns >= _LONG_RUN) & self.packs_along_rows

    def block(
        self, rt: CpuRunTime, whole: Sizes, copies: Value, tasks: Value
    ) -> tuple[Sizes, Value, Value]:
        lanes, totals = self.multiple, self.fold.neutral
        steps = evenly(whole.steps.max(1), _RUN_BYTES // max(4, totals[0].dtype.itemsize))
        is_flat = self.is_flat(whole.rows, whole.columns)
        steps = rt.k.select(is_flat, steps.min(_FLAT_STEPS), steps)
        widest = rt.k.select(is_flat, _WIDEST_IF_FLAT, _WIDEST)
        # The panels take just under half of the cache, and the totals a quarter.
        items = rt.k.const(self.cache_bytes * 7 // 16 // max(1, record_bytes(self.right)))
        width = evenly(whole.columns, (items // steps & -lanes).min(widest).max(lanes), lanes)
        across = ceiling(whole.columns, width) * copies
        natural = across * ceiling(whole.rows, _USUAL_HEIGHT)
        splits = (whole.steps // steps).min(ENOUGH_TASKS // natural.max(1)).max(1)
        bands = ceiling(tasks.min(rt.threads() * _TASKS_FOR_EACH_THREAD), across * splits)
        fitting = self.cache_bytes // 4 // record_bytes(totals) // width
        height = evenly(whole.rows, ceiling(whole.rows, bands).min(fitting).max(1), self.height)
        return Sizes(height, width, steps), natural, steps

    def __str__(self) -> str:
        words = f"packed panels, tiles of {self.height} by {self.multiple} in registers"
        return words + (", on one side of a diagonal" if self.region else "")


def register_tiles(
    setting: CpuSetting, element: Lambda, fold: Fold, row: IndexVar
) -> RegisterTiles:
    column, target = last_index(element), setting.target
    lanes = native_lanes(setting, only(element, fold))
    # The totals take three quarters of the registers, which leaves the rest for the operands.
    room = target.registers * 3 // 4 // registers_for(setting, fold.neutral, lanes)
    room = max(1, min(room, _MOST_WORK // max(1, item_work(fold.element))))
    vectors = 4 if room >= 20 else 2 if room >= 8 else 1
    width = min(vectors * lanes, max(lanes, covering(MOST_LANES, column.extent)))
    left = [node for node in operands_of(element, fold, column) if row.id in node.free]
    right = [node for node in operands_of(element, fold, row) if column.id in node.free]
    costs = [
        read_cost(setting.layouts, read, column) for read in reads_in(inside(right, [column.id]))
    ]
    return RegisterTiles(
        element,
        fold,
        row,
        multiple=width,
        height=min(_MOST_ROWS, room * lanes // width),
        left=tuple([node for node in left if not isinstance(build.unpinned(node), Index)]),
        right=tuple(right),
        packs_along_rows=GATHERED not in costs,
        serial_steps=_FAST_STEPS if setting.fast_math or fold.products else _STRICT_STEPS,
        cache_bytes=target.cache_bytes,
        region=_region(element, fold, row),
    )
