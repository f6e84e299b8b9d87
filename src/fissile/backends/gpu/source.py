"""Writes a plan's kernels in C. `dialects.py` has all that differs between CUDA and OpenCL."""

from typing import NamedTuple

import numpy as np

from fissile.backends.gpu import dialects
from fissile.backends.gpu.flow import Flow
from fissile.backends.gpu.queue import Signature
from fissile.backends.gpu.spelling import (
    CONVERSIONS,
    SPELLINGS,
    Term,
    from_bits,
    literal,
    to_bits,
)
from fissile.ir import kernel, kernel_gpu
from fissile.ir.builder import Cell, Value
from fissile.ir.errors import CompilerError, Unsupported, at_line
from fissile.ir.kernel import Block, Statement
from fissile.ir.kernel_gpu import Launch
from fissile.ir.types import BOOL, F16, F64, I64, POINTER, DType, short_name, unsigned
from fissile.lower.gpu.state import SITE, VALUES
from fissile.lower.gpu.target import GpuTarget
from fissile.lower.plan import Plan

_USERS = {"fs_retain": 1, "fs_release": -1, "fs_is_unique": 0}


class KernelSource(NamedTuple):
    """Its parameters are the status, `buffers` and any heap; then `scalars`, and for a heap its
    size and the number of blocks that the launch asks for."""

    launch: Launch
    signature: Signature
    buffers: list[Value]
    scalars: list[Value]
    heap: bool
    text: str


class Source:
    def __init__(self, plan: Plan, flow: Flow, target: GpuTarget) -> None:
        self.plan, self.flow, self.target = plan, flow, target
        self.dialect = dialects.DIALECTS[target.backend]
        #: What the kernels need before them, with any name that it has.
        self.definitions: dict[object, tuple[str, str]] = {}
        #: Launches whose kernels differ only in name share the first.
        self.distinct: dict[str, tuple[Signature, str]] = {}
        self.kernels = [_Kernel(self, launch).written() for launch in flow.launches]
        self.preamble = self.dialect.prelude + "".join(t for _, t in self.definitions.values())
        self.text = "\n".join([self.preamble, *[text for _, text in self.distinct.values()]])

    def require(self, text: str) -> None:
        self.definitions[text] = "", text

    def vector(self, dtype: DType, count: int) -> str:
        item = _stored(dtype)
        name, size = f"{item}x{count}", count * dtype.itemsize
        self.require(f"typedef struct ALIGNED({size}) {{ {item} at[{count}]; }} {name};\n")
        return name

    def table(self, data: bytes, dtype: DType) -> str:
        """Its items are the bits of those of `data`."""
        if (data, dtype) not in self.definitions:
            name, bits = f"table{len(self.definitions)}", unsigned(dtype.itemsize)
            items = [literal(self.dialect, item, bits) for item in np.frombuffer(data, bits)]
            head = self.dialect.table.format(short_name(bits), name, len(items))
            self.definitions[data, dtype] = name, f"{head} = {{{', '.join(items)}}};\n"
        return self.definitions[data, dtype][0]


def _stored(dtype: DType) -> str:
    return "u8" if dtype == BOOL else short_name(dtype)


class _Kernel:
    def __init__(self, source: Source, launch: Launch) -> None:
        self.source, self.launch, self.d = source, launch, source.dialect
        self.heap = kernel_gpu.allocates(launch)
        self.together = any(map(kernel_gpu.waits, kernel.statements(launch.body)))
        #: Numbered for each kernel, so that equal kernels have equal text.
        self.names: dict[Value | Cell, str] = {source.flow.status: "status"}
        self.spaces: dict[Value | Cell, str] = {}
        #: The type of the items of each array that is declared.
        self.arrays: dict[Value, DType] = {}
        self.slots: dict[Statement, str] = {}
        self.declarations: dict[str, None] = {}
        self.lines: list[str] = []
        self.depth, self.attempts = 1, 0
        self.on_failure = "return;"

    def written(self) -> KernelSource:
        d, launch = self.d, self.launch
        prologue, passed = self.source.flow.closure(launch)
        buffers = [value for value in passed if value.dtype == POINTER]
        scalars = [value for value in passed if value.dtype != POINTER]
        for step in prologue:  # so that kernels that differ only in their slots are equal
            if isinstance(step, kernel.Let) and step.args[0] is self.source.flow.status:
                scalars.append(step.args[1])
                self.slots[step] = f"slot{len(self.slots)}"
        pointers = ["status", *map(self.name, buffers), *["heap_base"] * self.heap]
        integers = [self._unpack(value) for value in scalars if value.constant is None]
        integers += [*self.slots.values(), *["heap_size", "blocks"] * self.heap]
        if len(pointers) + len(integers) > self.source.target.parameters:
            self._refuse(f"a kernel with more than {self.source.target.parameters} operands")
        self.block(prologue)
        self._body()
        if self.together and d.end_together:
            self.say(d.end_together)
        name = f"kernel{launch.number + 1}"
        params = [f"GLOBAL char* {each}" for each in pointers] + [f"i64 {i}" for i in integers]
        stop = d.stop_together if self.together else "if (*(GLOBAL u64*)status) return;"
        head = f"{d.head.format(launch.threads)} @({', '.join(params)}) {{"
        text = "\n    ".join([head, *self.declarations, stop]) + "\n" + "\n".join(self.lines)
        signature = Signature(name, len(pointers), len(integers), launch.threads)
        named = signature, text.replace("@", name) + "\n}\n"
        signature, text = self.source.distinct.setdefault(text, named)
        return KernelSource(launch, signature, buffers, scalars, self.heap, text)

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
            self._needs_wide_atomics()
        if not self.heap or launch.resident:
            self.define(launch.grid, d.grid)
            self.define(launch.block, d.block)
            self.block(launch.body)
            return
        # Few threads run, so that the heap need not grow with the work.
        self.define(launch.grid, "blocks")
        block = self.name(launch.block)
        last = [kernel_gpu.Barrier()] * self.together
        self.nested(
            f"for (i64 {block} = {d.block}; {block} < blocks; {block} += {d.grid})",
            [*launch.body, *last],
        )

    def _refuse(self, what: str) -> None:
        message = f"{self.source.target.name} cannot run {what}: use another device"
        raise Unsupported(at_line(message, self.source.plan.kernels[self.launch.number].line))

    def _needs_wide_atomics(self) -> None:
        if not self.source.target.atomics64:
            self._refuse("atomic operations on 64 bits")

    # Names and lines

    def name(self, item: Value | Cell) -> str:
        if isinstance(item, Value) and item.constant is not None:
            return literal(self.d, item.constant, item.dtype)
        if item.dtype == F64 and not self.source.target.float64:
            self._refuse("float64, which this operation needs")
        letter = "c" if isinstance(item, Cell) else "v"
        return self.names.setdefault(item, f"{letter}{len(self.names)}")

    def term(self, value: Value) -> Term:
        return Term(self.name(value), value.dtype, value.constant)

    def space(self, pointer: Value | Cell) -> str:
        return self.d.spaces[self.spaces.get(pointer, "global")]

    def say(self, line: str) -> None:
        self.lines.append("    " * min(self.depth, 24) + line)

    def define(self, item: Value | Cell, text: str, like: Value | Cell | None = None) -> None:
        """A pointer is to the same kind of memory as `like`."""
        if like in self.spaces:
            self.spaces[item] = self.spaces[like]
        kind = f"{self.space(item)}char*" if item.dtype == POINTER else short_name(item.dtype)
        self.say(f"{kind} {self.name(item)} = {text};")

    def operand(self, value: Value) -> str:
        return (
            f"({self.space(value)}char*){self.name(value)}"
            if value in self.arrays
            else self.name(value)
        )

    def items(self, pointer: Value, dtype: DType) -> str:
        if pointer in self.arrays and self.arrays[pointer] == dtype:
            return self.name(pointer)
        return f"(({self.space(pointer)}{_stored(dtype)}*){self.name(pointer)})"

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
                self._access(statement)
            case kernel.Atomic():
                self._atomic(statement)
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
            case kernel_gpu.Barrier():
                self.say(self.d.barrier)
            case kernel_gpu.Attempt(body):
                self._attempt(body)
            case kernel.Fail(site, values):
                self._fail(site, values)
            case _:
                raise CompilerError(f"emit: a GPU has no {type(statement).__name__}")

    def _let(self, let: kernel.Let) -> None:
        value, args, d = let.value, [self.term(arg) for arg in let.args], self.d
        match let.op:
            case "shared" | "private" | "scratch":
                dtype, count = (I64, -(-let.detail // 8)) if let.op == "scratch" else let.detail
                self.arrays[value] = dtype
                self.spaces[value] = "shared" if let.op == "shared" else "private"
                parts = _stored(dtype), self.name(value), count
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
            case op if op in CONVERSIONS:
                if op == "cast" and F16 in (value.dtype, args[0].dtype):
                    self.source.require(dialects.HALVES[self.source.target.backend])
                self.define(value, CONVERSIONS[op](d, args[0], value.dtype))
            case op if spell := SPELLINGS.get(let.detail if op == "intrinsic" else op):
                self.define(value, spell(d, *args))
            case op:
                raise CompilerError(f"emit: a GPU has no {op}")

    def _access(self, access: kernel.Load | kernel.Store) -> None:
        values, pointer, index = access.values, access.pointer, self.name(access.index)
        items, loads = self.items(pointer, values[0].dtype), isinstance(access, kernel.Load)
        places = [f"{items}[{index}{f' + {j}' if j else ''}]" for j in range(len(values))]
        whole = ""
        if access.aligned and len(values) > 1:
            kind, vector = self.source.vector(values[0].dtype, len(values)), f"w{len(self.lines)}"
            whole = f"*({self.space(pointer)}{kind}*)({items} + {index})"
            self.say(f"{kind} {vector} = {whole};" if loads else f"{kind} {vector};")
            places = [f"{vector}.at[{j}]" for j in range(len(values))]
        for value, place in zip(values, places):
            if loads:
                self.define(value, place)
            else:
                self.say(f"{place} = {self.name(value)};")
        if whole and not loads:
            self.say(f"{whole} = {vector};")

    def _atomic(self, atomic: kernel.Atomic) -> None:
        value, op, args = atomic.value, atomic.op, [self.term(arg) for arg in atomic.args]
        dtype, space, pointer = value.dtype, self.space(atomic.pointer), self.name(atomic.pointer)
        if op in ("load", "store") and (self.d.coherent or dtype.itemsize < 4):
            place = f"*(volatile {space}{_stored(dtype)}*){pointer}"
            self.define(value, place) if op == "load" else self.say(f"{place} = {args[0]};")
            return
        if dtype.itemsize == 8:
            self._needs_wide_atomics()
        as_bits = op not in ("min", "max") and not (op == "add" and dtype.kind == "f")
        kind = short_name(unsigned(dtype.itemsize) if as_bits else dtype)
        operands = [to_bits(arg) if as_bits else arg.text for arg in args] or [f"({kind})0"]
        function = self.d.atomics[{"load": "or", "store": "xchg"}.get(op, op)][dtype.itemsize == 8]
        volatile = "" if self.d.coherent else "volatile "
        call = f"{function}(({volatile}{space}{kind}*){pointer}, {', '.join(operands)})"
        if value in self.source.flow.live:
            self.define(value, from_bits(call, dtype) if as_bits else call)
        else:
            self.say(f"{call};")

    def _call(self, value: Value | None, callee: str, args: tuple[Value, ...]) -> None:
        if callee == "fence":
            self.say(self.d.fence)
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
                slot = f"*(GLOBAL {_stored(value.dtype)}*)(status + {VALUES + 8 * place})"
                self.say(f"    {slot} = {self.name(value)};")
            self.say(f"    {self.d.fence}")
            self.say("}")
        self.say(self.on_failure)
