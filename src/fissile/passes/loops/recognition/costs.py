"""Whether running a loop in parallel pays, as tests on sizes."""

from functools import partial, reduce

from fissile.analysis.dependence.steps import Step, is_loop
from fissile.analysis.extents import is_always_short
from fissile.analysis.loop_nests import own_loops
from fissile.ir.array import FALSE, TRUE, Filter, Fold, For, Generate, Op, Sort, While, build
from fissile.ir.array.build import const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import substitute
from fissile.ir.types import F64

#: A CPU's kernel starts in the time of about this many plain steps, and a GPU's in that of one
#: thread's so many.
_CPU_LAUNCH, _GPU_LAUNCH = 32, 64
#: Array work on more items than this is worth kernels of its own on a CPU, and tiles.
_LARGE_STEP = 1 << 16
#: So many steps keep a CPU's threads busy, and share the items that they all read.
_MANY_STEPS = 64
#: A GPU's thread takes this many items for each step that runs beside it.
_ITEMS_FOR_EACH_THREAD = 16


class Costs:
    def __init__(self, is_cpu: bool) -> None:
        #: Whether a thread has a vector's lanes to give to a loop of its own.
        self.has_lanes = is_cpu
        #: One core keeps a plain running total as fast as memory can go.
        self.scans_any_loop = not is_cpu
        #: Of a loop whose chunks each sum into arrays of their own.
        self.most_chunks = 64 if is_cpu else 4096

    def block(self, in_kernel: bool) -> int:
        """How many steps a serial loop looks ahead."""
        return 1 << (10 if in_kernel else 14 if self.has_lanes else 18)

    def repays_a_launch(self, steps: Node) -> Node:
        """For plain steps within a serial loop. A GPU would launch a kernel for them either way."""
        return prim("less_equal", const(_CPU_LAUNCH), steps) if self.has_lanes else TRUE

    def repays_launches(self, steps: Node) -> Node:
        """Whether kernels of `steps`, launched in a loop, beat one thread that runs all of it."""
        return TRUE if self.has_lanes else prim("less_equal", const(_GPU_LAUNCH), steps)

    def is_brief(self, step: Step) -> Node:
        """Whether a GPU's thread takes the folds of a typical step faster than kernels start."""
        loops, [index] = [node for node in step.body if is_loop(node)], step.indices
        folds = [op for op in loops if isinstance(op, Fold) and not own_loops(op.element)]
        if self.has_lanes or folds != loops or all(is_always_short(_extents(op)) for op in folds):
            return FALSE
        sizes = step.by_index.hoisted_all(tuple([build.size(_extents(op)) for op in folds]))
        if sizes is None:
            return FALSE
        middle = substitute(sizes, {index.id: prim("floor_divide", index.extent, const(2))})
        return build.conjunction(prim("less_equal", size, const(_GPU_LAUNCH)) for size in middle)

    def suits_a_thread(self, step: Step) -> Node:
        """Whether the whole arrays that a step works on are small enough for one thread."""
        sizes = [
            _size(step, node)
            for node in step.body
            if isinstance(node, Op)
            and is_loop(node)
            and not isinstance(node, For | While)
            and not is_always_short(_extents(node))
        ]
        if not sizes:
            return TRUE
        most: Node = const(_LARGE_STEP, F64)
        if not self.has_lanes:
            threads = build.cast(build.size(step.function.extents), F64)
            most = prim("multiply", threads, const(_ITEMS_FOR_EACH_THREAD, F64))
            most = prim("maximum", most, const(_GPU_LAUNCH, F64))
        small = build.conjunction(prim("less_equal", size, most) for size in dict.fromkeys(sizes))
        if not (self.has_lanes and _only_reduces(step)):
            return small
        many = prim("less_equal", const(_MANY_STEPS), build.size(step.function.extents))
        return prim("bitwise_or", small, many)


def _only_reduces(step: Step) -> bool:
    """Whether its arrays are made item by item and then folded, so that fusion leaves none."""
    loops = [node for node in step.body if is_loop(node)]
    return all(
        isinstance(op, Generate | Filter | Fold) and not own_loops(op.element) for op in loops
    )


def _size(step: Step, op: Op) -> Node:
    """The items of `op` and of the operations around it, as far as they are known beforehand."""
    nest = [op, *[outer for outer, _ in step.around(step.home(op))]]
    extents = [x for each in nest if not isinstance(each, For) for x in _extents(each)]
    known = [build.cast(x, F64) for x in map(step.invariants.hoisted, extents) if x is not None]
    return reduce(partial(prim, "multiply"), [const(1, F64), *known])


def _extents(op: Op) -> Nodes:
    if isinstance(op, Sort):
        return op.keys.shape
    return op.lambdas[0].extents if op.lambdas else ()
