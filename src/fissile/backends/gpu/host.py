"""Writes a plan's host steps as a Python function: `main(run, args, results)`.

`run` is a `Run`, and the slots are lists. A boolean, an integer or a `float64` is Python's own, a
narrower float is NumPy's, and a pointer is an `Allocation` or None. The text holds only numbers and
names made here.

Most of its arithmetic follows from the arguments' extents and strides alone. That is a function of
its own, `sizes`, whose results are remembered.
"""

import functools
from collections.abc import Callable, Container, Iterable
from typing import Any, TypeGuard

import numpy as np

from fissile.backends.gpu.flow import Flow
from fissile.backends.gpu.source import KernelSource
from fissile.ir import kernel
from fissile.ir.errors import CompilerError
from fissile.ir.kernel import Block, Function, Statement
from fissile.ir.kernel.builder import Cell, Value
from fissile.ir.kernel.gpu import Launch
from fissile.ir.prims import evaluate
from fissile.ir.types import BOOL, F32, F64, I64, POINTER, U64, DType, signed

#: Python refuses more than 20 loops, or 100 blocks, inside each other.
_DEEPEST = 16
_REMEMBERED_SIZES = 64
_COUNTS = ("retain", "release", "is_unique")
_WRAPPED = "({} + 0x8000000000000000 & 0xFFFFFFFFFFFFFFFF) - 0x8000000000000000"
_SUMS = {"add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}"}
_ANY = {
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "select": "{1} if {0} else {2}",
}
_ORDERED = {"less": "{} < {}", "less_equal": "{} <= {}"}
_BITWISE = {"bitwise_and": "{} & {}", "bitwise_or": "{} | {}", "bitwise_xor": "{} ^ {}"}
#: By the type of the last operand: what needs no NumPy. Sizes are computed in these at each call.
_PLAIN: dict[DType, dict[str, str]] = {
    I64: {
        **{op: _WRAPPED.format(text) for op, text in _SUMS.items()},
        **_ANY,
        **_ORDERED,
        **_BITWISE,
        "minimum": "{0} if {0} < {1} else {1}",
        "maximum": "{0} if {0} > {1} else {1}",
        "quotient": "{0} // {1} if {0} >= 0 < {1} else {slow}",
        "left_shift": "{0} << {1} if 0 <= {0} < 1 << 40 and 0 <= {1} < 20 else {slow}",
        "cast float64": "float({})",
        "cast uint64": "{} & 0xFFFFFFFFFFFFFFFF",
    },
    U64: {**_ORDERED, "leading_zeros": "64 - ({}).bit_length()", "cast int64": _WRAPPED},
    # Rounding twice is harmless here. NumPy would warn of an overflow.
    F32: {
        op: f"single(x) if abs(x := float({{}}) {sign} float({{}})) < 3e38 else {{slow}}"
        for op, sign in (("add", "+"), ("subtract", "-"), ("multiply", "*"))
    },
    F64: {**_SUMS, **_ANY, **_ORDERED},
    BOOL: {**_ANY, **_BITWISE, "invert": "not {}"},
    POINTER: _ANY,
}


def held(scalar: Any) -> Any:
    """A NumPy scalar as the host steps hold it."""
    return scalar if scalar.dtype.kind == "f" and scalar.dtype != F64 else scalar.item()


def _evaluated(op: str, result: DType, types: tuple[DType, ...], *args: Any) -> Any:
    return held(evaluate(op, result, *map(np.array, args, types))[()])


def _looked_up(table: np.ndarray[Any, Any], position: int) -> Any:
    return held(table[position % len(table)])


def _bits(dtype: DType, value: Any) -> int:
    return int(np.array(value, dtype).view(signed(dtype.itemsize)))


class HostSteps:
    def __init__(
        self, main: Function, flow: Flow, kernels: Iterable[KernelSource], layout: Container[int]
    ) -> None:
        """`layout` has the places of the extents and strides among the arguments."""
        self.flow = flow
        self._kernels = {each.launch: (place, each) for place, each in enumerate(kernels)}
        self._constants: dict[str, Any] = {}
        self._params = dict(zip(main.params, ("run", "args", "results")))
        #: Deep statements become functions of their own, which share the variables in `v`.
        self._deep = _depth(main.body) > _DEEPEST
        self._functions: list[str] = []
        self._early: dict[Statement, None] = {}
        first = ["v = {}"] * self._deep + self._sizes(main, layout)
        self._function("main(run, args, results)", main.body, set(), first)
        self.text = "\n\n".join(self._functions)

    def compiled(self) -> Callable[[Any, list[Any], list[Any]], None]:
        names = {**self._constants, "single": np.float32}
        exec(compile(self.text, "<fissile plan>", "exec"), names)
        names["sizes"] = functools.lru_cache(_REMEMBERED_SIZES)(names["sizes"])
        main: Callable[[Any, list[Any], list[Any]], None] = names["main"]
        return main

    def _sizes(self, main: Function, layout: Container[int]) -> list[str]:
        """Writes `sizes`, and gives its call. No primitive can fail, so branches do not matter."""
        steps = list(filter(self.flow.needs, _host_statements(main.body)))
        known: dict[Value, None] = {}
        for step in steps:
            match step:
                case kernel.Load(_, pointer, index):
                    base, offset = self.flow.place(pointer)
                    is_early = base is main.params[1] and offset // 8 + index.constant in layout
                case kernel.Let(value, _, args) if value.dtype != POINTER:
                    is_early = all(arg in known or arg.constant is not None for arg in args)
                case _:
                    is_early = False
            if is_early:
                self._early[step] = known[step.defines()[0]] = None
        used = {value for step in steps if step not in self._early for value in step.uses()}
        used.update(v for _, each in self._kernels.values() for v in each.scalars)
        used.update(v for step in self.flow.deferred.values() for v in step.uses())
        loads = [self._line(s).split(" = ") for s in self._early if isinstance(s, kernel.Load)]
        wanted = self._tuple(self._name(value) for value in known if value in used)
        lines = ["v = {}"] * self._deep + [f"{self._tuple(name for name, _ in loads)} = layout"]
        lines += [self._line(step) for step in self._early if isinstance(step, kernel.Let)]
        self._functions.append("\n    ".join(["def sizes(*layout):", *lines, f"return {wanted}"]))
        return [f"{wanted} = sizes({', '.join(place for _, place in loads)})"]

    def _function(self, head: str, body: Block, done: set[Statement], first: list[str]) -> None:
        lines = [f"    {line}" for line in first] + self._block(body, 1, done)
        self._functions.append("\n".join([f"def {head}:", *lines]))

    def _constant(self, value: Any) -> str:
        self._constants[name := f"k{len(self._constants)}"] = value
        return name

    def _name(self, item: Value | Cell) -> str:
        if isinstance(item, Value) and item.constant is not None:
            if item.dtype == POINTER:
                return "None"
            value = held(item.constant)
            return (
                self._constant(value)
                if item.dtype.kind == "f"
                else f"({value})"
                if value < 0
                else repr(value)
            )
        if item in self._params:
            return self._params[item]
        return f"v[{item.number}]" if self._deep else f"v{item.number}"

    def _tuple(self, items: Iterable[str]) -> str:
        return f"({''.join(f'{item}, ' for item in items).rstrip()})"

    def _block(self, block: Block, depth: int, done: set[Statement]) -> list[str]:
        """`done` has the deferred statements that have been computed around it."""
        lines, done, indent = [], set(done), "    " * depth
        for statement in filter(self.flow.needs, block):
            if statement in self._early or not self.flow.deferred.keys().isdisjoint(
                statement.defines()
            ):
                continue
            if self._is_late(statement):
                lines += [indent + line for line in self._late(statement, done)]
                continue
            for earlier in self.flow.chain(statement.uses(), done):
                done.add(earlier)
                if earlier.defines()[0].dtype != POINTER:
                    lines.append(indent + self._line(earlier))
            if not statement.blocks() or isinstance(statement, Launch):
                lines.append(indent + self._line(statement))
            elif depth >= _DEEPEST and not _leaves(statement):
                call = f"part{len(self._constants)}(run, args, results, v)"
                self._constant(None)
                self._function(call, [statement], done, [])
                lines.append(indent + call)
            else:
                for head, inner in zip((self._head(statement), "else:"), statement.blocks()):
                    if inner or head != "else:":
                        lines += [indent + head, *self._block(inner, depth + 1, done)]
        return lines or [f"{indent}pass"]

    def _is_late(self, statement: Statement) -> TypeGuard[kernel.Store]:
        return (
            isinstance(statement, kernel.Store)
            and self._params.get(self.flow.place(statement.pointer)[0]) == "results"
            and statement.values[0] in self.flow.deferred
            and statement.values[0].dtype != POINTER
        )

    def _late(self, store: kernel.Store, done: set[Statement]) -> list[str]:
        """A result that follows from slots is a function of whatever reads them, for replays."""
        chain = [s for s in self.flow.chain(store.values, done) if s.defines()[0].dtype != POINTER]
        place, _, value = self._line(store).partition(" = ")
        body = [*map(self._line, chain), f"return {value}"]
        return ["def late(run):", *[f"    {line}" for line in body], f"{place} = late"]

    def _head(self, statement: Statement) -> str:
        match statement:
            case kernel.If(condition):
                return f"if {self._name(condition)}:"
            case kernel.For(index, start, stop, step, body):
                steps = f"range({', '.join(map(self._name, (start, stop, step)))})"
                if index not in self.flow.live:
                    sets = [s for s in _host_statements(body) if isinstance(s, kernel.Set)]
                    state = dict.fromkeys(s.cell for s in sets if not s.declares)
                    carried = [
                        c for c in state if not any(s.declares and s.cell is c for s in sets)
                    ]
                    steps = f"run.repeat({steps}, lambda: {self._tuple(map(self._name, carried))})"
                return f"for {self._name(index)} in {steps}:"
        return "while True:"

    def _line(self, statement: Statement) -> str:
        name = self._name
        match statement:
            case kernel.Let(value):
                return f"{name(value)} = {self._expression(statement)}"
            case kernel.Load((value,), pointer, index):
                base, offset = self.flow.place(pointer)
                if base is self.flow.status:
                    return f"{name(value)} = run.slot({offset}, {self._constant(value.dtype)})"
                return f"{name(value)} = {name(base)}[{offset // 8 + int(index.constant)}]"
            case kernel.Store(pointer, index, (value,)):
                base, offset = self.flow.place(pointer)
                return f"{name(base)}[{offset // 8 + int(index.constant)}] = {name(value)}"
            case kernel.Get(to, source) | kernel.Set(to, source):
                return f"{name(to)} = {name(source)}"
            case kernel.Call(result, str(callee), args):
                operands = ", ".join(name(arg) for arg in args if arg is not self.flow.status)
                method = callee.removeprefix("fs_")
                call = f"run.{'buffers.' * (method in _COUNTS)}{method}({operands})"
                return call if result is None else f"{name(result)} = {call}"
            case kernel.Leave(stay):
                return f"if not {name(stay)}: break"
            case Launch():
                place, written = self._kernels[statement]
                buffers = self._tuple(map(name, written.buffers))
                integers = self._tuple(map(self._as_integer, written.scalars))
                return f"run.launch({place}, {name(statement.count)}, {buffers}, {integers})"
            case kernel.Fail(site, values):
                return f"run.fail({site}, {self._tuple(map(name, values))})"
            case kernel.Return():
                return "return"
        raise CompilerError(f"emit: the host has no {type(statement).__name__}")

    def _as_integer(self, value: Value) -> str:
        if value.dtype == I64:
            return self._name(value)
        return f"{self._constant(functools.partial(_bits, value.dtype))}({self._name(value)})"

    def _expression(self, let: kernel.Let) -> str:
        op, dtype, args = let.op, let.value.dtype, [self._name(arg) for arg in let.args]
        if op == "scratch":
            return f"[0] * {let.detail // 8}"
        if op == "lookup":
            table = np.frombuffer(let.detail, dtype)
            return f"{self._constant(functools.partial(_looked_up, table))}({args[0]})"
        types = tuple([arg.dtype for arg in let.args])
        plain = _PLAIN.get(types[-1], {}).get(f"cast {dtype}" if op == "cast" else op, "{slow}")
        slow = ""
        if "{slow}" in plain:
            function = self._constant(functools.partial(_evaluated, op, dtype, types))
            slow = f"{function}({', '.join(args)})"
        return plain.format(*args, slow=slow)


def _host_statements(block: Block) -> list[Statement]:
    found = []
    for statement in block:
        found.append(statement)
        for inner in () if isinstance(statement, Launch) else statement.blocks():
            found += _host_statements(inner)
    return found


def _depth(block: Block) -> int:
    inner = [b for each in block if not isinstance(each, Launch) for b in each.blocks()]
    return 1 + max(map(_depth, inner), default=0)


def _leaves(statement: Statement) -> bool:
    """Whether it may leave a loop around it."""
    if not isinstance(statement, kernel.If):
        return isinstance(statement, kernel.Leave)
    return any(_leaves(each) for block in statement.blocks() for each in block)
