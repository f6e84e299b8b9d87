"""The schedule of a `While` around kernels, whose condition those kernels decide."""

from dataclasses import dataclass

from fissile.ir.array import Check, Cond, Filter, Fold, Foreign, Generate, Op, While
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of
from fissile.ir.errors import WRONG_VARIANT
from fissile.ir.kernel.builder import Value
from fissile.schedule.base import Schedule
from fissile.schedule.gpu.target import GpuTarget

#: Skipped steps still cost their launches, so they are at most one for so many that have run.
_STEPS_FOR_EACH_GUESS = 4
_LONGEST_BATCH = 32
#: Beside a step over more state than this, a wait is nothing, and an empty launch is not.
_MOST_BYTES = 64 << 20


@dataclass(frozen=True)
class Batches(Schedule):
    """The host queues a batch of steps, and only then waits to learn whether the loop has ended."""

    #: The branches of which the host may queue both sides, each under a guard.
    predicated: frozenset[Cond]
    longest: int = _LONGEST_BATCH

    def length(self, steps: Value, size: Value) -> Value:
        """Of the batch that follows `steps`, for a state of `size` bytes."""
        length = (1 + steps // _STEPS_FOR_EACH_GUESS).min(self.longest)
        return steps.builder.select(size <= _MOST_BYTES, length, 1)

    def __str__(self) -> str:
        return f"tests a loop's condition, for batches of up to {self.longest} steps"


def batches(target: GpuTarget, op: While) -> Batches | None:
    """None if the host plainly has a part in each step, or the device cannot hold the scalars."""
    if not target.float64 or 4 * len(op.init) > target.parameters:
        return None
    if any(last.shape != first.shape for first, last in zip(op.init, op.results)):
        return None
    nodes = _inside(op)
    if any(isinstance(node, Filter | Foreign) for node in nodes):
        return None
    branches = [node for node in nodes if isinstance(node, Cond)]
    predicated = frozenset(each for each in branches if _is_modest(each, op))
    if any(result.rank for each in branches if each not in predicated for result in each.results):
        return None
    return Batches(predicated)


def _inside(op: Op) -> list[Node]:
    return [node for function in op.lambdas for node in body_of(function)]


def _is_modest(branch: Cond, loop: While) -> bool:
    """Whether a side that is not taken needs no more of the host than arrays like the loop's."""
    nodes, shapes = _inside(branch), {(), *[first.shape for first in loop.init]}
    ops = [branch, *[node for node in nodes if isinstance(node, Op)]]
    return (
        all(isinstance(op, Cond | Generate | Fold) for op in ops)
        and all(result.shape in shapes for op in ops for result in op.results)
        and not any(isinstance(node, Check) and node.site is WRONG_VARIANT for node in nodes)
    )
