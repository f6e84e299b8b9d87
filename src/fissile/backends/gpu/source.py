"""Writes a plan's kernels in C. `dialects.py` has all that differs between CUDA and OpenCL."""

from typing import NamedTuple

from fissile.backends.gpu import dialects
from fissile.backends.gpu.flow import Flow
from fissile.backends.gpu.handles import Signature
from fissile.backends.gpu.instruction_selection import CONVERSIONS, SPELLINGS, from_bits
from fissile.backends.gpu.text import KernelText, Unit, stored_name
from fissile.ir import kernel
from fissile.ir.errors import CompilerError
from fissile.ir.kernel import Block, Statement, gpu
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.gpu import Launch
from fissile.ir.types import F16, F32, F64, I64, POINTER
from fissile.lower.plan import Plan
from fissile.lower.status import SITE, VALUES
from fissile.schedule.gpu.target import GpuTarget

_USERS = {"fs_retain": 1, "fs_release": -1, "fs_is_unique": 0}


class Definition(NamedTuple):
    signature: Signature
    #: Up to its parameters; those, each with its type; and the rest.
    head: str
    params: tuple[str, ...]
    body: str

    @property
    def text(self) -> str:
        return f"{self.head}({', '.join(self.params)}) {self.body}"


class KernelSource(NamedTuple):
    """Its parameters are the status, any mirror of that, `buffers` and any heap; then `scalars`,
    and for a heap its size and the number of blocks that the launch asks for."""

    launch: Launch
    definition: Definition
    buffers: list[Value]
    scalars: list[Value]
    heap: bool
    can_fail: bool
    mirrors: bool


class Source(Unit):
    def __init__(self, plan: Plan, flow: Flow, target: GpuTarget) -> None:
        super().__init__(plan, flow, target)
        self.quick_extremes = target.extremes and plan.fast_math
        #: Launches whose kernels differ only in name share the first.
        self.distinct: dict[object, Definition] = {}
        self.kernels = [_Kernel(self, launch).written() for launch in flow.launches]
        self.preamble = self.dialect.prelude + "".join(t for _, t in self.definitions.values())


class _Kernel(KernelText):
    source: Source

    def __init__(self, source: Source, launch: Launch) -> None:
        super().__init__(source, launch)
        self.heap = gpu.allocates(launch)
        steps = list(kernel.statements(launch.body))
        fails = any(isinstance(step, kernel.Fail) and step.site is not None for step in steps)
        gives = any(isinstance(s, kernel.Store) and s.pointer in source.flow.slots for s in steps)
        self.can_fail = self.heap or fails
        self.mirrors = self.d.mirrors and (fails or gives)
        self.together = any(map(gpu.waits, steps))
        self.slots: dict[Statement, str] = {}
        self.declarations: dict[str, None] = {}
        self.attempts, self.on_failure = 0, "return;"

    def written(self) -> KernelSource:
        d, launch = self.d, self.launch
        prologue, passed = self.source.flow.closure(launch)
        buffers = [value for value in passed if value.dtype == POINTER]
        scalars = [value for value in passed if value.dtype != POINTER]
        for step in prologue:  # so that kernels that differ only in their slots are equal
            if isinstance(step, kernel.Let) and step.args[0] is self.source.flow.status:
                scalars.append(step.args[1])
                self.slots[step] = f"slot{len(self.slots)}"
        pointers = ["status", *["mirror"] * self.mirrors, *map(self.name, buffers)]
        pointers += ["heap_base"] * self.heap
        integers = [self._unpack(value) for value in scalars if value.constant is None]
        integers += [*self.slots.values(), *["heap_size", "blocks"] * self.heap]
        if len(pointers) + len(integers) > self.source.target.parameters:
            self.refuse(f"a kernel with more than {self.source.target.parameters} operands")
        self.block(prologue)
        self._body()
        if self.together and d.end_together:
            self.say(d.end_together)
        name = f"kernel{launch.number + 1}"
        params = (*[f"GLOBAL char* {each}" for each in pointers], *[f"i64 {i}" for i in integers])
        places = ["status", *[f"(status + {guard})" for guard in launch.guards]]
        flags = " | ".join(f"*(GLOBAL u64*){place}" for place in places)
        stop = (d.stop_together if self.together else "if ({}) return;").format(flags)
        body = "\n".join(["\n    ".join(["{", *self.declarations, stop]), *self.lines, "}\n"])
        signature = Signature(name, len(pointers), len(integers), launch.threads)
        own = Definition(signature, f"{d.head.format(launch.threads)} {name}", params, body)
        definition = self.source.distinct.setdefault((launch.threads, params, body), own)
        traits = self.heap, self.can_fail, self.mirrors
        return KernelSource(launch, definition, buffers, scalars, *traits)

    def _unpack(self, value: Value) -> str:
        if value.dtype == I64:
            return self.name(value)
        bits = f"{self.name(value)}_bits"
        self.define(value, from_bits(f"(u{8 * value.dtype.itemsize}){bits}", value.dtype))
        return bits

    def _body(self) -> None:
        d, launch = self.d, self.launch
        self.define(launch.thread, d.thread)
        if self.heap:
            self.source.require(dialects.HEAP)
            self.declarations["Heap heap = {heap_base, (u64)heap_size, 0};"] = None
            self.needs_wide_atomics()
        if not self.heap or launch.resident:
            self.define(launch.grid, d.grid)
            self.define(launch.block, d.block)
            self.block(launch.body)
            return
        # Few threads run, so that the heap need not grow with the work.
        self.define(launch.grid, "blocks")
        block = self.name(launch.block)
        last = [gpu.Barrier()] * self.together
        self.nested(
            f"for (i64 {block} = {d.block}; {block} < blocks; {block} += {d.grid})",
            [*launch.body, *last],
        )

    # Statements

    def block(self, block: Block) -> None:
        for statement in filter(self.source.flow.needs, block):
            self.statement(statement)

    def nested(self, head: str, block: Block) -> None:
        self.say(f"{head} {{".lstrip())
        self.depth += 1
        self.block(block)
        self.depth -= 1
        self.say("}")

    def statement(self, statement: Statement) -> None:
        name = self.name
        match statement:
            case kernel.Let():
                self._let(statement)
            case kernel.Load() | kernel.Store():
                self.access(statement)
                if self.mirrors and isinstance(statement, kernel.Store):
                    self._mirror(statement)
            case kernel.Atomic():
                self.atomic(statement)
            case kernel.Get(value, cell):
                self.define(value, name(cell), cell)
            case kernel.Set(cell, value, True):
                self.define(cell, self.operand(value), value)
            case kernel.Set(cell, value):
                self.say(f"{name(cell)} = {self.operand(value)};")
            case kernel.Call(value, str(callee), args):
                self._call(value, callee, args)
            case kernel.If(condition, then, otherwise):
                self.nested(f"if ({name(condition)})", then)
                if otherwise:
                    self.nested("else", otherwise)
            case kernel.For(index, start, stop, step, body, unrolled):
                i = name(index)
                # Compilers unroll by default, at a cost in registers that halves the occupancy.
                self.say("#pragma unroll" if unrolled else "#pragma unroll 1")
                self.nested(
                    f"for (i64 {i} = {name(start)}; {i} < {name(stop)}; {i} += {name(step)})", body
                )
            case kernel.Loop(body):
                self.nested("while (true)", body)
            case kernel.Leave(stay):
                self.say(f"if (!{name(stay)}) break;")
            case gpu.Barrier():
                self.say(self.d.barrier)
            case gpu.Attempt(body):
                self._attempt(body)
            case kernel.Fail(site, values):
                self._fail(site, values)
            case _:
                raise CompilerError(f"emit: a GPU has no {type(statement).__name__}")

    def _mirror(self, store: kernel.Store) -> None:
        if store.pointer in self.source.flow.slots:
            [value], place = store.values, f"mirror + ({self.name(store.pointer)} - status)"
            self.say(f"*({stored_name(value.dtype)}*)({place}) = {self.name(value)};")

    def _let(self, let: kernel.Let) -> None:
        value, args, d = let.value, [self.term(arg) for arg in let.args], self.d
        match let.op:
            case "shared" | "private" | "scratch":
                dtype, count = (I64, -(-let.detail // 8)) if let.op == "scratch" else let.detail
                self.arrays[value] = dtype
                self.spaces[value] = "shared" if let.op == "shared" else "private"
                parts = stored_name(dtype), self.name(value), count
                if let.op == "shared":
                    self.declarations[d.shared.format(*parts)] = None
                else:
                    self.say("{} {}[{}];".format(*parts))
            case "offset":
                offset = self.slots.get(let, args[1].text)
                self.define(value, f"{self.operand(let.args[0])} + {offset}", let.args[0])
            case "select" if value.dtype == POINTER:
                self.define(value, "{} ? {} : {}".format(*map(self.operand, let.args)), let.args[1])
            case "lookup":
                table, count = (
                    self.source.table(let.detail, value.dtype),
                    len(let.detail) // value.dtype.itemsize,
                )
                self.define(value, from_bits(f"{table}[{args[0]} & {count - 1}]", value.dtype))
            case "stopping":
                self.declarations["u32 steps = 0;"] = None
                due = f"++steps % {let.detail} == 0 && " if let.detail > 1 else ""
                self.define(value, f"{due}*(volatile GLOBAL u64*)status")
            case "minimum" | "maximum" if value.dtype == F32 and self.source.quick_extremes:
                self.source.require(dialects.EXTREMES)
                self.define(value, f"quick_{let.op}({args[0]}, {args[1]})")
            case op if op in CONVERSIONS:
                if op == "cast" and F16 in (value.dtype, args[0].dtype):
                    self.source.require(dialects.HALVES[self.source.target.backend])
                self.define(value, CONVERSIONS[op](d, args[0], value.dtype))
            case op if spell := SPELLINGS.get(let.detail if op == "intrinsic" else op):
                self.define(value, spell(d, *args))
            case op:
                raise CompilerError(f"emit: a GPU has no {op}")

    def _call(self, value: Value | None, callee: str, args: tuple[Value, ...]) -> None:
        if callee == "multiply_tiles":
            self.source.require(
                dialects.DOUBLE_TILES if args[-1].dtype == F64 else dialects.HALF_TILES
            )
            totals, *rest = map(self.name, args)
            operands = [f"{totals}[{place}]" for place in rest[:4]] + rest[4:]
            self.say(f"multiply_tiles({', '.join(operands)});")
        elif callee == "fs_allocate" and value is not None:
            self.define(value, f"fs_allocate(&heap, status, {self.name(args[1])})")
        elif callee not in _USERS:
            raise CompilerError(f"emit: a kernel cannot call {callee}")
        else:  # the host's buffers have no users that a kernel can count
            users = f"count_users(&heap, {self.name(args[-1])}, {_USERS[callee]})"
            if value is not None:
                self.define(value, f"{users} == 1" if self.heap else "0")
            elif self.heap:
                self.say(f"{users};")

    def _attempt(self, body: Block) -> None:
        if not self.together:
            self.nested("", body)
            return
        self.attempts += 1
        self.declarations["bool failed = false;"] = None
        self.on_failure = f"failed = true; goto end{self.attempts};"
        self.nested("if (!failed)", body)
        self.say(f"end{self.attempts}:;")

    def _fail(self, site: int | None, values: tuple[Value, ...]) -> None:
        if site is not None:
            self.say(f"if (claim(status + {SITE}, {site + 1})) {{")
            for place, value in enumerate(values):
                slot = f"*(GLOBAL {stored_name(value.dtype)}*)(status + {VALUES + 8 * place})"
                self.say(f"    {slot} = {self.name(value)};")
            if self.mirrors:
                self.say(f"    *(i32*)(mirror + {SITE}) = {site + 1};")
            self.say("}")
        self.say(self.on_failure)
