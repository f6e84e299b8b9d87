"""Chooses which loop gets the lanes, and how many lanes."""

from collections.abc import Iterable

from fissile.analysis.accesses import GATHERED, fold_costs, items_apart, read_cost, reads_in
from fissile.analysis.cost import item_work, work
from fissile.analysis.extents import constant_extent, short_extent
from fissile.analysis.loop_nests import last_index, per_item
from fissile.ir.array import (
    Const,
    Fold,
    For,
    Foreign,
    Index,
    IndexVar,
    Lambda,
    Op,
    Prim,
    While,
)
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, inside
from fissile.schedule.cpu.memory import CACHE_LINE
from fissile.schedule.cpu.target import CpuSetting

#: With no more work than this for each read, a loop's step is mostly its gathers.
_LIGHT_STEP = 16
#: Lanes must save this much work for each gather, once an element has many.
_GATHER, _MANY_GATHERS = 5, 4
#: The most work at which four registers run at once, and two; more work hides its own latency.
#: It is for an item where each step waits for the last, and else for all the lanes of a register.
_CHAINED_WORK, _FREE_WORK = (48, 128), (2048, 8192)
#: A stencil with so many reads, and so little work for each, waits for its loads. Steps longer
#: than a cache line then only waste lanes at the ends of rows.
_MANY_READS, _WORK_BESIDE_A_READ = 5, 8
#: A mask fits one 64-bit word.
MOST_LANES = 64


def fits_lanes(nodes: Iterable[Node]) -> bool:
    """Whether `nodes` can run in lanes, which have no arrays of their own."""
    return not any(_has_arrays(node) or isinstance(node, Foreign) for node in nodes)


def _has_arrays(node: Node) -> bool:
    """An operation that runs only for its checks makes its arrays too, though nothing uses them."""
    return any(x.rank for x in (node.results if isinstance(node, Op) else (node,)))


def walks_a_list(loop: Node, index: IndexVar) -> bool:
    """Whether `loop` reads memory up to an end that each item reads for itself, as in a sparse row.

    Lanes would gather at each step, and all wait for the longest.
    """
    if not isinstance(loop, For | While):
        return False
    ends = loop.body.extents if isinstance(loop, For) else loop.test.results
    steps = body_of(loop.body)
    reads = [node for node in steps if isinstance(node, Index) and index.id in node.free]
    return (
        bool(reads)
        and sum(map(work, steps)) <= _LIGHT_STEP * len(reads)
        and any(isinstance(n, Index) and index.id in n.free for n in inside(ends, [index.id]))
    )


def gathers(setting: CpuSetting, element: Lambda) -> int:
    """How many reads would be gathers, with the lanes along the last index."""
    index, reads = last_index(element), reads_in(per_item(element))
    return sum(read_cost(setting.layouts, read, index) == GATHERED for read in reads)


def _is_mostly_gathers(setting: CpuSetting, element: Lambda) -> bool:
    """Whether `element` has too little arithmetic to pay for narrow gathers, which loads beat."""
    count, body = gathers(setting, element), per_item(element)
    if count < _MANY_GATHERS or any(isinstance(node, Fold | For | While) for node in body):
        return False
    # Lanes have no integer division either.
    sums = [node for node in body if isinstance(node, Prim) and node.op != "remainder"]
    return sum(map(work, sums)) <= _GATHER * count


def wants_lanes(setting: CpuSetting, element: Lambda) -> bool:
    """Whether the lanes should run along the last index of `element`, and not inside its folds."""
    index, body = last_index(element), per_item(element)
    if not fits_lanes(body) or any(walks_a_list(node, index) for node in body):
        return False
    if not setting.target.wide_gathers and _is_mostly_gathers(setting, element):
        return False
    across, along = fold_costs(setting.layouts, element)
    few = short_extent(index.extent)
    return (
        across * (1 if few is None else max(1, native_lanes(setting, element) / max(1, few)))
        <= along
        or not along
    )


def native_lanes(setting: CpuSetting, element: Lambda) -> int:
    """How many of the items that `element` mostly works on fit one register."""
    nodes = [
        n
        for n in per_item(element)
        if isinstance(n, Index) or (isinstance(n, Prim) and n.dtype.kind == "f")
    ]
    sizes = {
        node.dtype.itemsize for node in (*nodes, *element.results) if not isinstance(node, Const)
    }
    return setting.target.vector_bits // 8 // (4 if 4 in sizes else max(sizes, default=4))


def registers_for(setting: CpuSetting, nodes: Iterable[Node], lanes: int) -> int:
    return sum(-(-node.dtype.itemsize * lanes * 8 // setting.target.vector_bits) for node in nodes)


def _is_field(setting: CpuSetting, read: Index, element: Lambda) -> bool:
    """All the fields of a record are loaded at once, so each takes registers from then on."""
    return (items_apart(setting.layouts, read, last_index(element)) or 1) > 1


def interleaved(setting: CpuSetting, element: Lambda, carried: Nodes = ()) -> int:
    """How many lanes to run at once. Several registers' worth hides the latency of each step."""
    lanes, cost = native_lanes(setting, element), item_work(element)
    loops = [node for node in per_item(element) if isinstance(node, Fold | For | While)]
    state = registers_for(setting, (*carried, *[r for loop in loops for r in loop.results]), lanes)
    load, (fourfold, twofold) = (cost, _CHAINED_WORK) if state else (cost * lanes, _FREE_WORK)
    times = 4 if load <= fourfold else 2 if load <= twofold else 1
    reads = reads_in(per_item(element))
    if not state and len(reads) >= _MANY_READS and cost <= _WORK_BESIDE_A_READ * len(reads):
        times = min(times, max(1, 8 * CACHE_LINE // setting.target.vector_bits))
    fields = [read for read in reads if _is_field(setting, read, element)]
    state = max(state, *[registers_for(setting, each, lanes) for each in (fields, element.results)])
    # Each step of a sequential loop waits for the last, so it gains more than spills cost.
    waits = any(not isinstance(loop, Fold) for loop in loops)
    room = setting.target.registers * (9 if waits else 8) // 12
    while times > 1 and (times * state > room or times * lanes > MOST_LANES):
        times //= 2
    extent = last_index(element).extent
    few = constant_extent(extent)
    # Joining the totals of several registers takes as long as a short fold's further steps.
    if short_extent(extent) is not None or (carried and few is not None and few <= 2 * lanes):
        times = 1
    return covering(times * lanes, extent)


def covering(width: int, extent: Node) -> int:
    """`width`, or the fewest lanes that cover `extent`, if that is a smaller constant."""
    few = constant_extent(extent)
    return width if few is None else min(width, 1 << max(1, few - 1).bit_length())
