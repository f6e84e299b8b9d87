"""The text of a kernel in C: its names, its lines and its accesses to memory."""

import numpy as np

from fissile.backends.gpu import dialects
from fissile.backends.gpu.flow import Flow
from fissile.backends.gpu.instruction_selection import Term, from_bits, literal, to_bits
from fissile.ir import kernel
from fissile.ir.errors import Unsupported, at_line
from fissile.ir.kernel.builder import Cell, Value
from fissile.ir.kernel.gpu import Launch
from fissile.ir.types import BOOL, F64, POINTER, DType, short_name, unsigned
from fissile.lower.plan import Plan
from fissile.schedule.gpu.target import GpuTarget


class Unit:
    """What the kernels of a plan share."""

    def __init__(self, plan: Plan, flow: Flow, target: GpuTarget) -> None:
        self.plan, self.flow, self.target = plan, flow, target
        self.dialect = dialects.DIALECTS[target.backend]
        #: What the kernels need before them, with any name that it has.
        self.definitions: dict[object, tuple[str, str]] = {}

    def require(self, text: str) -> None:
        self.definitions[text] = "", text

    def vector(self, dtype: DType, count: int) -> str:
        item = stored_name(dtype)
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


def stored_name(dtype: DType) -> str:
    return "u8" if dtype == BOOL else short_name(dtype)


class KernelText:
    def __init__(self, source: Unit, launch: Launch) -> None:
        self.source, self.launch, self.d = source, launch, source.dialect
        #: Numbered for each kernel, so that equal kernels have equal text.
        self.names: dict[Value | Cell, str] = {source.flow.status: "status"}
        self.spaces: dict[Value | Cell, str] = {}
        #: The type of the items of each array that is declared.
        self.arrays: dict[Value, DType] = {}
        self.lines: list[str] = []
        self.depth = 1

    def refuse(self, what: str) -> None:
        message = f"{self.source.target.name} cannot run {what}: use another device"
        raise Unsupported(at_line(message, self.source.plan.kernels[self.launch.number].line))

    def needs_wide_atomics(self) -> None:
        if not self.source.target.atomics64:
            self.refuse("atomic operations on 64 bits")

    def name(self, item: Value | Cell) -> str:
        if isinstance(item, Value) and item.constant is not None:
            return literal(self.d, item.constant, item.dtype)
        if item.dtype == F64 and not self.source.target.float64:
            self.refuse("float64, which this operation needs")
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
        return f"(({self.space(pointer)}{stored_name(dtype)}*){self.name(pointer)})"

    def access(self, access: kernel.Load | kernel.Store) -> None:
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
            store = self.d.whole_stores.get(len(values) * values[0].dtype.itemsize)
            if store and pointer not in self.spaces:
                self.say(store.format(f"({items} + {index})", vector))
            else:
                self.say(f"{whole} = {vector};")

    def atomic(self, atomic: kernel.Atomic) -> None:
        value, op, args = atomic.value, atomic.op, [self.term(arg) for arg in atomic.args]
        dtype, space, pointer = value.dtype, self.space(atomic.pointer), self.name(atomic.pointer)
        if op in ("load", "store") and (self.d.coherent or dtype.itemsize < 4):
            place = f"*(volatile {space}{stored_name(dtype)}*){pointer}"
            self.define(value, place) if op == "load" else self.say(f"{place} = {args[0]};")
            return
        if dtype.itemsize == 8:
            self.needs_wide_atomics()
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
