"""The kernel IR: structured, imperative, and written for one lane.

A plan is a function in this IR: host steps, with each kernel in a `Parallel` statement. A `Value`
is assigned once and is visible in the rest of its block; a `Cell` is a mutable variable. Booleans
are bytes in memory, and any byte but 0 is true. Build it with `fissile.ir.kernel.builder`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from fissile.ir.types import DType

if TYPE_CHECKING:
    from fissile.ir.kernel.builder import Cell, Value

#: Operations of `Let` beside the rows of `fissile.ir.prims`, with what `Let.detail` holds.
KERNEL_OPS = {
    "offset": "a pointer plus a number of bytes",
    "symbol": "the address of the function or variable named in `detail`",
    "lookup": "an item of the table whose bytes are in `detail`",
    "scratch": "`detail` bytes of stack, aligned to 64 and shared by all lanes",
    "shuffle": "lane k gets lane `detail[k]` of the operands, laid end to end",
    "parted": "the lanes of the first operand, those in which the second holds before the rest",
    "lane": "the value in lane `detail`",
    "any": "whether the operand holds in an active lane",
    "count": "the number of active lanes in which the operand holds",
    "intrinsic": "the target's operation named in `detail`",
}

Block: TypeAlias = "list[Statement]"


class Statement:
    def uses(self) -> tuple[Value, ...]:
        """The values that it reads itself, apart from those in its blocks."""
        return ()

    def defines(self) -> tuple[Value, ...]:
        return ()

    def blocks(self) -> tuple[Block, ...]:
        return ()


@dataclass(eq=False, repr=False, slots=True)
class Let(Statement):
    value: Value
    op: str
    args: tuple[Value, ...]
    detail: Any = None

    def uses(self) -> tuple[Value, ...]:
        return self.args

    def defines(self) -> tuple[Value, ...]:
        return (self.value,)


@dataclass(eq=False, repr=False, slots=True)
class Load(Statement):
    """Reads consecutive items, from `index` on, into `values`."""

    values: tuple[Value, ...]
    pointer: Value
    index: Value
    #: Whether the address is a multiple of the size of all the items.
    aligned: bool = False

    def uses(self) -> tuple[Value, ...]:
        return self.pointer, self.index

    def defines(self) -> tuple[Value, ...]:
        return self.values


@dataclass(eq=False, repr=False, slots=True)
class Store(Statement):
    """Writes `values` to consecutive items. Of lanes that collide, the last wins.

    `streaming` bypasses the cache; all lanes must then be active, contiguous and aligned to 64
    bytes. `packed` takes an item, and perhaps a condition. It writes the active lanes in which
    that holds one after another, from a uniform `index`, and may clobber one item for each lane.
    """

    pointer: Value
    index: Value
    values: tuple[Value, ...]
    streaming: bool = False
    packed: bool = False
    aligned: bool = False

    def uses(self) -> tuple[Value, ...]:
        return self.pointer, self.index, *self.values


@dataclass(eq=False, repr=False, slots=True)
class Atomic(Statement):
    """`load`, `store`, `add`, `and`, `or`, `min`, `xchg` or `cas`: gives the value from before.

    GPUs also have `max` and `xor`, and order nothing.
    """

    value: Value
    op: str
    pointer: Value
    args: tuple[Value, ...]
    #: LLVM's name: `monotonic`, `acquire`, `release`, `acq_rel` or `seq_cst`.
    ordering: str

    def uses(self) -> tuple[Value, ...]:
        return self.pointer, *self.args

    def defines(self) -> tuple[Value, ...]:
        return (self.value,)


@dataclass(eq=False, repr=False, slots=True)
class Get(Statement):
    value: Value
    cell: Cell

    def defines(self) -> tuple[Value, ...]:
        return (self.value,)


@dataclass(eq=False, repr=False, slots=True)
class Set(Statement):
    """Assigns to `cell` in the active lanes. The first `Set` of a cell `declares` it."""

    cell: Cell
    value: Value
    declares: bool = False

    def uses(self) -> tuple[Value, ...]:
        return (self.value,)


@dataclass(eq=False, repr=False, slots=True)
class Call(Statement):
    """Calls a C function, by name or through a pointer. All operands are uniform.

    A few names are instructions: `pause` (a spin-wait hint), `fence` (orders streaming stores
    too), `prefetch` and `move_stack` (until the function returns, it grows down from the operand).
    """

    value: Value | None
    callee: str | Value
    args: tuple[Value, ...]

    def uses(self) -> tuple[Value, ...]:
        return self.args if isinstance(self.callee, str) else (self.callee, *self.args)

    def defines(self) -> tuple[Value, ...]:
        return () if self.value is None else (self.value,)


@dataclass(eq=False, repr=False, slots=True)
class If(Statement):
    condition: Value
    then: Block = field(default_factory=list)
    otherwise: Block = field(default_factory=list)
    #: What `condition` is nearly always, if that is known.
    expected: bool | None = None

    def uses(self) -> tuple[Value, ...]:
        return (self.condition,)

    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise


@dataclass(eq=False, repr=False, slots=True)
class For(Statement):
    """`index` rises from `start` by the positive, uniform `step` while it is below `stop`."""

    index: Value
    start: Value
    stop: Value
    step: Value
    body: Block = field(default_factory=list)
    unrolled: bool = False
    #: Whether it is a loop of the program's, and not part of how one operation is computed.
    is_programs: bool = False

    def uses(self) -> tuple[Value, ...]:
        return self.start, self.stop, self.step

    def defines(self) -> tuple[Value, ...]:
        return (self.index,)

    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(eq=False, repr=False, slots=True)
class Loop(Statement):
    """Repeats `body` until every lane has left through one of its `Leave` statements."""

    body: Block = field(default_factory=list)
    #: As in `For`.
    is_programs: bool = False

    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(eq=False, repr=False, slots=True)
class Leave(Statement):
    """Leaves the innermost `Loop` or `For` unless `stay` holds.

    Where lanes differ, it must stand directly in the body of a `Loop`.
    """

    stay: Value

    def uses(self) -> tuple[Value, ...]:
        return (self.stay,)


@dataclass(eq=False, repr=False, slots=True)
class Lanes(Statement):
    """Runs `body` in `width` lanes at once, in lockstep. `lane` is the number of each.

    A cell from outside may only be set to a uniform value.
    """

    lane: Value
    width: int
    body: Block = field(default_factory=list)

    def defines(self) -> tuple[Value, ...]:
        return (self.lane,)

    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(eq=False, repr=False, slots=True)
class Parallel(Statement):
    """A kernel: runs `body` for each `task` below `count`, and returns when all are done.

    Tasks start in rising order, so one may wait for an earlier one. `worker` numbers the thread,
    from 0. `work` estimates the whole in nanoseconds: small work stays on the calling thread. The
    body reads values, but no cells, from outside. If it fails, so does the function around it.
    """

    task: Value
    worker: Value
    count: Value
    work: Value
    #: Its place in the plan's list of kernels.
    number: int
    body: Block = field(default_factory=list)

    def uses(self) -> tuple[Value, ...]:
        return self.count, self.work

    def defines(self) -> tuple[Value, ...]:
        return self.task, self.worker

    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(eq=False, repr=False, slots=True)
class Fail(Statement):
    """Records `site` with the first active lane's `values`, and ends the whole call.

    Without a site, the cause has been recorded already.
    """

    site: int | None
    values: tuple[Value, ...] = ()

    def uses(self) -> tuple[Value, ...]:
        return self.values


@dataclass(eq=False, repr=False, slots=True)
class Return(Statement):
    value: Value | None = None

    def uses(self) -> tuple[Value, ...]:
        return () if self.value is None else (self.value,)


@dataclass(eq=False)
class Function:
    """A function with C's calling convention. One that can fail takes the call's state first."""

    name: str
    params: tuple[Value, ...]
    returns: DType | None
    body: Block = field(default_factory=list)
    exported: bool = True
    #: Whether its own steps, outside its kernels and the program's loops, run only about once.
    cold: bool = False
    #: Whether each call of it is replaced by its body.
    inlined: bool = False


@dataclass(eq=False)
class Module:
    functions: list[Function] = field(default_factory=list)
    #: Mutable variables with their first contents, aligned to 64 bytes.
    variables: dict[str, bytes] = field(default_factory=dict)


def statements(block: Block) -> Iterator[Statement]:
    """Every statement in `block`, each before those inside it."""
    pending = [iter(block)]
    while pending:
        for statement in pending[-1]:
            yield statement
            if inner := statement.blocks():
                pending.extend(iter(each) for each in reversed(inner))
                break
        else:
            pending.pop()


def is_programs_loop(statement: Statement) -> bool:
    return isinstance(statement, For | Loop) and statement.is_programs


def captures(block: Block, bound: Iterable[Value] = ()) -> list[Value]:
    """The values from outside that `block` reads, other than `bound`, in order of first use."""
    defined = set(bound)
    outside: dict[Value, None] = {}
    for statement in statements(block):
        defined.update(statement.defines())
        for value in statement.uses():
            if value.constant is None and value not in defined:
                outside[value] = None
    return list(outside)
