"""A lowered program, and the interface between it and the native runtime.

**Entry.** `main(call, args, results) -> int64` gives 0, or 1 once the cause of a failure has been
recorded in `call`. `args` and `results` are arrays of 8-byte slots.

| Value | Slots in `args` | Slots in `results` |
|---|---|---|
| real scalar | its bits, in the low bytes | the same |
| complex scalar | the real part, then the imaginary part | the same |
| array | data pointer, extents, then strides in bytes | buffer, then extents |

A result array is dense and row-major, and its buffer is the caller's alone. Results that are
written to arguments take no slots: the plan copies them itself.

**Buffers** are the address of their data, which is aligned to 64 bytes. Nothing past its end may
be touched. They have a count of references, and belong to the call, which frees whatever is left
when it ends. A null buffer stands for borrowed memory.

**The runtime's functions.** Unless stated, any thread of the call may use them.

| Function | Meaning |
|---|---|
| `fs_allocate(call, bytes, number) -> buffer` | one reference; null, with the cause recorded, if memory is short or `bytes` is negative (an overflow); `number` is its place in `Plan.allocations`, or -1 |
| `fs_retain(buffer)`, `fs_release(call, buffer)` | count references; both ignore null |
| `fs_is_unique(buffer) -> int64` | 1 if it is not null and has one reference |
| `fs_is_blank(buffer) -> int64` | not 0 if it was all zeros when it was allocated; on CPUs only |
| `fs_copy(call, to, from, itemsize, rank, layout)` | `layout` holds the extents, the byte strides of `to`, then those of `from`; large copies run in parallel, except inside a kernel |
| `fs_launch(call, kernel, captures, count, work, number) -> int64` | `kernel(call, captures, task, worker) -> int64` for each task: see `kernel.Parallel`; 1 if any gave 1 or the call was stopped; from the calling thread only |
| `fs_account(call, number, bytes)` | for the profiler, after `fs_launch`, or `fs_copy` outside a kernel: the step's place in `Plan.kernels` or `Plan.copies`, and bytes to add to its count |
| `fs_clock() -> int64`, `fs_wait_turn(call, turn, task, began) -> int64` | waits until `turn[0]` is `task`, which started at the time `began`; `turn[1]` starts as 0 and is the runtime's; 1 if the call must end |
| `fs_threads(call) -> int64` | an upper bound on `worker + 1` for this call |
| `fs_fail(call, task, site, values, count)` | records a failed check with `count` slots of `values`, at most `MOST_VALUES`, and sets the flag; of several, the lowest `task` stands |
| `fs_poll(call) -> int64` | called when the flag is set: 1 if the call must end |
| `fs_work(call, work)` | the calling thread is about to spend `work` nanoseconds outside `fs_launch` |
| `fs_foreign(call, number, args, results) -> int64` | calls `Plan.foreign[number]`, with slots as for `main`; from the calling thread only |
| `fs_replay_word(state)`, `fs_replay_double(state)` | a bit generator that gives a word again: see `draws` |

**The flag** is the `int64` at the start of `call`. Loops without a small bound read it each time
round, and call `fs_poll` if it is not 0.
"""  # noqa: E501

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from fissile.diagnostics.timeline import Activity
from fissile.ir.array import Foreign, Program
from fissile.ir.array.walk import postorder
from fissile.ir.errors import Line, Site
from fissile.ir.types import DType

if TYPE_CHECKING:  # a process that finds its kernels in the cache never needs the kernel IR
    from fissile.ir.kernel import Module
    from fissile.passes.loops.recognition import SerialLoop
    from fissile.schedule.base import Schedule

MOST_VALUES = 64

#: A plan's code in each language that its back end can show, from the highest level to the lowest.
#: A listing takes a kernel's place in `Plan.kernels`, or None for the whole plan.
Listings: TypeAlias = Mapping[str, Callable[[int | None], str]]


@dataclass(frozen=True)
class Kernel:
    """One launch in a plan, as `fs.explain` and the profiler show it."""

    #: The operation at its root: "generate", "fold", ...
    kind: str
    #: The user's lines that were fused into it.
    lines: tuple[Line, ...]
    #: How it runs, in words.
    method: str
    #: The user's line that made its root.
    line: Line | None = None
    #: What `method` says, as data. A fixed step of an algorithm has none, nor has a stored plan.
    schedule: Schedule | None = field(default=None, compare=False)
    #: Whether several threads may share it.
    parallel: bool = field(default=True, compare=False)

    def activity(self, position: int) -> Activity:
        """For the timeline. Users count kernels from 1."""
        line = self.line or (self.lines[-1] if self.lines else None)
        return Activity("kernel", f"{self.kind} #{position + 1}", line, self.method)


@dataclass
class Plan:
    module: Module
    #: By the number that `fs_fail` gets: the site, and the types of its values.
    sites: list[tuple[Site, tuple[DType, ...]]] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)
    foreign: list[Foreign] = field(default_factory=list)
    #: The program after the passes, and why each array between its kernels is stored.
    program: Program | None = None
    fast_math: bool = False
    stored: list[tuple[Line | None, str]] = field(default_factory=list)
    serial: list[SerialLoop] = field(default_factory=list)
    #: For the profiler: the line at which each copy between kernels is made, and `line_of`.
    copies: list[Line | None] = field(default_factory=list)
    line: Line | None = None
    #: Whether a GPU's kernel holds a loop of the user's, which may take any time to end.
    has_open_loops: bool = False
    #: For a `MemoryError`: the line at which each allocation is made.
    allocations: list[Line | None] = field(default_factory=list)
    #: Whether it lacks sides of its branches, and gives way if a call would take one of them.
    is_pruned: bool = False


def line_of(program: Program) -> Line | None:
    """The line that stands for a whole program in reports: that of its last operation."""
    order = postorder(program.roots, lambda node: () if node.line else node.operands)
    return next((node.line for node in reversed(order) if node.line), None)
