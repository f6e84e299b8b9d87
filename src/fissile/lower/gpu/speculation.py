"""Emits `Batches`: the host queues the steps of a `While` before it knows that they are wanted.

    while error > tolerance: ...    ->    test; step; test; step; test;  wait;  step; test; ...

The test that fails writes its number to a slot, which guards every kernel of the loop. So later
steps do nothing, and the host goes back to the arrays that it held at that test.

All the loop's scalars are on the device and its shapes are fixed, so the host does the same in
every step. It cannot then fail in a guessed step, since the first is never guessed. It may have
released the last arrays, but `fs_speculate` keeps their memory, and no kernel has written to it.
A branch on the device's scalars has a guard for each side.
"""

from collections.abc import Iterator

from fissile.analysis.versions import state_of
from fissile.ir import kernel
from fissile.ir.array import Cond, While
from fissile.ir.array.walk import body_of
from fissile.ir.kernel import Block, Statement
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.gpu import Launch, allocates
from fissile.ir.types import I64, POINTER
from fissile.lower import buffers, control
from fissile.lower.accumulator import get
from fissile.lower.gpu.device_scalars import ResidentState, from_kernels
from fissile.lower.gpu.state import GpuLowering
from fissile.lower.state import Buffer, Item
from fissile.schedule.gpu.loops import Batches

#: What the host may call in a guessed step. None of it touches the device's memory.
_HARMLESS = (
    *("fs_allocate", "fs_retain", "fs_release", "fs_is_unique"),
    *("fs_account", "fs_poll", "fs_speculate"),
)


def lower_in_batches(lw: GpuLowering, op: While, schedule: Batches) -> list[Item]:
    """If the host turns out to have a part in the steps, `op` is added to `lw.stepwise`, and the
    plan must be made again."""
    k, scalars = lw.k, [p for f in op.lambdas for p in state_of(op, f) if not p.rank]
    state = ResidentState(lw, op, from_kernels(op, scalars))
    lw.predicated |= schedule.predicated
    arrays = [each for each in state.get() if isinstance(each, Buffer)]
    size = sum([buffers.size_of(k, each.dtype, each.shape) for each in arrays], k.const(0))
    #: Each array's data and owner, and what they were at each test of the batch.
    cells = [cell for own, first in zip(state.cells, op.init) if first.rank for cell in own[:2]]
    history = k.scratch(8 * max(1, len(cells)) * (schedule.longest + 1))
    guard = lw.slot_offset()
    with lw.launch(None, "starts a loop", 1, threads=1):
        k.store(lw.call + guard, 0, 0)
    steps, tests, batch, last = k.cell(0), k.cell(0), k.cell(1), k.cell(0)
    with lw.guarded(guard), k.loop():
        now, number = state.get(), tests.get() + 1
        holds = control.holds(lw, op, now)
        for place, pointer in enumerate(get(cells)):
            k.store(history, number * len(cells) + place, pointer)
        with lw.launch(None, schedule, 1, threads=1), k.when(~holds):
            k.store(lw.call + guard, 0, number)
        tests.set(number)
        with k.when(number >= batch.get()):
            last.set(answer := k.load(I64, lw.call + guard))
            steps.set(steps.get() + number)
            tests.set(0)
            batch.set(k.call("fs_speculate", I64, lw.call, schedule.length(steps.get(), size)))
        k.stay_while(last.get().eq(0))
        state.set(control.stepped(lw, op, now))
        lw.poll()
    if not _is_steady(k.mark_programs_loop().body, answer):
        lw.stepwise.add(op)
    for place, cell in enumerate(cells):
        earlier = k.load(POINTER, history, last.get() * len(cells) + place)
        if place % 2:
            k.do("fs_retain", earlier)
            k.do("fs_release", lw.call, cell.get())
        cell.set(earlier)
    k.call("fs_speculate", I64, lw.call, 1)
    # The host has just waited, so it reads the scalars now for nothing.
    return [item if isinstance(item, Buffer) else k.cell(item).get() for item in state.get()]


def lower_predicated(lw: GpuLowering, op: Cond) -> list[Item]:
    """The host queues both sides. One side gives each array, and the other copies into it."""
    k, condition = lw.k, lw.items[op.condition]
    guards, sides = [lw.slot_offset(), lw.slot_offset()], []
    with lw.launch(None, "chooses a branch", 1, threads=1):
        for guard, skips in zip(guards, (~condition, condition)):
            k.store(lw.call + guard, 0, skips.to(I64))
    for guard, side in zip(guards, (op.then, op.otherwise)):
        with lw.guarded(guard):
            sides.append(control.results_of(lw, side))
    results: list[Item] = []
    for node, items in zip(op.then.results, zip(*sides)):
        if not node.rank:
            results.append(k.select(condition, *items))
            continue
        kept, other = (0, 1) if node in body_of(op.then) else (1, 0)
        with lw.guarded(guards[kept]):
            results.append(buffers.unshared(lw, items[kept]))
        with lw.guarded(guards[other]):
            lw.copy(results[-1], items[other])
        lw.release(items[other])
    return results


def _host_steps(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        for inner in () if isinstance(statement, Launch) else statement.blocks():
            yield from _host_steps(inner)


def _is_steady(body: Block, answer: Value) -> bool:
    """Whether the host needs nothing of the device but `answer`, and only kernels write there."""
    on_device: set[Value] = set()
    for step in _host_steps(body):
        depends = not on_device.isdisjoint(step.uses())
        match step:
            case kernel.Load(values):
                on_device.update(value for value in values if value is not answer)
                continue
            case kernel.Let(value) if depends:
                on_device.add(value)
                continue
            case kernel.Call(_, callee) if callee not in _HARMLESS:
                return False
            case kernel.For(is_programs=True) | kernel.Loop():  # long enough to hide a wait
                return False
        if depends or (isinstance(step, Launch) and allocates(step)):
            return False
    return True
