"""Single reads, outside code and sequential loops, outside every kernel.

A loop is a loop of launches, unless its steps have no work to share: then one thread runs it all.

    for i in range(1, n): a[i] = a[i - 1] + x[i]      one launch, in place
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from fissile.analysis.extents import short_size
from fissile.analysis.versions import only_updates
from fissile.ir.array import (
    Bounded,
    BriefFor,
    Check,
    Cond,
    Const,
    Fold,
    For,
    Foreign,
    Generate,
    Index,
    Op,
    ParallelFor,
    Permute,
    While,
)
from fissile.ir.array.walk import body_of
from fissile.ir.errors import WRONG_VARIANT
from fissile.ir.kernel.builder import Value
from fissile.ir.types import DType
from fissile.lower import buffers, control, foreign
from fissile.lower.gpu.device_scalars import ResidentState, from_kernels
from fissile.lower.gpu.groups import Records
from fissile.lower.gpu.speculation import lower_in_batches, lower_predicated
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.parallel_for import SharedState
from fissile.lower.scalars import SCALARS
from fissile.lower.state import Buffer, Item
from fissile.schedule.base import Level
from fissile.schedule.gpu.loops import batches


def _alone(
    lw: GpuLowering, method: str, dtypes: Sequence[DType], compute: Callable[[], Sequence[Value]]
) -> list[Value]:
    """The scalars that `compute` gives in a kernel of one thread."""
    slots = Records(dtypes, [lw.slot() for _ in dtypes])
    with lw.launch(None, method, 1, threads=1):
        slots[0] = compute()
    return slots[0]


def lower_access(lw: GpuLowering, node: Index | Bounded) -> Item:
    plain = SCALARS[type(node)]
    on_device = isinstance(node, Index) or node in lw.resident or lw.is_predicated
    if lw.level is not Level.HOST or not on_device:
        return plain(lw, node)
    method = "reads one item" if isinstance(node, Index) else "checks an index"
    return _alone(lw, method, [node.dtype], lambda: [plain(lw, node)])[0]


def lower_check(lw: GpuLowering, node: Check) -> None:
    """Only the host may give way to another variant: it would go on to write the arguments."""
    on_device = node.condition in lw.resident or lw.is_predicated
    with ExitStack() as place:
        if lw.level is Level.HOST and on_device and node.site is not WRONG_VARIANT:
            place.enter_context(lw.launch(None, "checks a condition", 1, threads=1))
        SCALARS[Check](lw, node)


def lower_cond(lw: GpuLowering, op: Cond) -> list[Item]:
    scalar = not any(result.rank for result in op.results)
    if lw.level is Level.HOST and op in lw.resident and scalar and _has_small_steps(op):
        lw.last_uses = {}  # only the host can release them
        dtypes = [result.dtype for result in op.results]
        return _alone(lw, "takes a branch", dtypes, lambda: control.lower_cond(lw, op))
    if lw.level is Level.HOST and op in lw.predicated and op.condition in lw.resident:
        return lower_predicated(lw, op)
    return control.lower_cond(lw, op)


def lower_foreign(lw: GpuLowering, op: Foreign) -> list[Item]:
    """Only dense arrays can be downloaded."""
    strided = {arg: lw.buffer(arg) for arg in op.args if arg.rank and not lw.buffer(arg).dense}
    copies = {arg: buffers.copied(lw, buffer) for arg, buffer in strided.items()}
    lw.items.update(copies)
    results = foreign.lower_foreign(lw, op)
    lw.items.update(strided)
    for copy in copies.values():
        lw.release(copy)
    return results


def _has_small_steps(op: Op) -> bool:
    nodes = [node for function in op.lambdas for node in body_of(function)]
    own = set(nodes)

    def is_small(inner: Op) -> bool:
        if isinstance(inner, Permute) and not own.issuperset(inner.defaults):
            return False
        if isinstance(inner, Permute | Generate | Fold):
            return short_size(inner.element.extents) is not None
        return isinstance(inner, Cond | While | For) and not isinstance(inner, ParallelFor)

    return all(is_small(node) for node in nodes if isinstance(node, Op))


def lower_parallel_for(lw: GpuLowering, op: ParallelFor) -> list[Item]:
    if lw.level is not Level.HOST:
        return control.lower_for(lw, op)
    state, [count] = SharedState(lw, op), lw.values(op.body.extents)
    with lw.threads(op, "in place, a thread for each step", count, counted=False) as index:
        state.step(index)
    return state.results()


def lower_loop(lw: GpuLowering, op: While | For) -> list[Item]:
    def run(state: control.Variables | None) -> list[Item]:
        if isinstance(op, While):
            return control.lower_while(lw, op, state)
        return control.lower_for(lw, op, state)

    is_open = isinstance(op, While) or not isinstance(op.body.extents[0], Const)
    if lw.level is not Level.HOST:
        lw.plan.has_open_loops |= is_open
        return run(None)
    if not ((isinstance(op, BriefFor) or _has_small_steps(op)) and only_updates(op)):
        resident = from_kernels(op)
        if isinstance(op, For) or op.test.results[0] not in resident:
            return run(ResidentState(lw, op, resident))
        schedule = None if op in lw.stepwise else batches(lw.target, op)
        return run(None) if schedule is None else lower_in_batches(lw, op, schedule)
    lw.plan.has_open_loops |= is_open
    k = lw.k
    taken = iter(buffers.take(lw, [node for node in op.init if node.rank], buffers.unread(lw)))
    homes: list[Item] = []
    for node in op.init:
        buffer = next(taken) if node.rank else None
        homes.append(lw.slot() if buffer is None else buffers.unshared(lw, buffer))
    with lw.launch(op, "one thread", 1, threads=1, counted=False):
        first = [  # an empty buffer counts an array's users, so the last may update it in place
            home._replace(owner=buffers.allocate_bytes(lw, 0)) if node.rank else lw.items[node]
            for node, home in zip(op.init, homes)
        ]
        for home, last in zip(homes, run(control.Variables(lw, op, first))):
            if isinstance(home, Buffer):
                with k.when(last.data.ne(home.data)):
                    lw.copy(home, last)
            else:
                k.store(home, 0, last)
    return [home if n.rank else k.load(n.dtype, home) for n, home in zip(op.init, homes)]
