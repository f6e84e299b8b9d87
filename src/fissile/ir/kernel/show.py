"""Prints the kernel IR.

function total(v1: ptr, v2: i64) -> f32:
    var c4: f32 = 0.0
    for v5 in range(0, v2, 1):
        v6: f32 = c4
        v7: f32 = v1[v5]
        v8: f32 = add(v6, v7)
        c4 = v8
    v9: f32 = c4
    return v9
"""

from collections.abc import Iterable, Iterator

import numpy as np

from fissile.ir import kernel
from fissile.ir.kernel import Block, Function, Module, Statement, gpu
from fissile.ir.kernel.builder import Value
from fissile.ir.types import short_name

_INDENT = "    "


def show(module: Module, number: int | None = None) -> str:
    """All of `module`, or the one kernel that has this `number`."""
    if number is not None:
        return _kernel(module, number)
    variables = [f"variable {name}: {len(data)} bytes" for name, data in module.variables.items()]
    parts = ["\n".join(variables)] if variables else []
    return "\n\n".join(parts + [show_function(function) for function in module.functions])


def show_function(function: Function) -> str:
    returns = "" if function.returns is None else f" -> {short_name(function.returns)}"
    private = "" if function.exported else "private "
    head = f"{private}function {function.name}({_declared(*function.params)}){returns}:"
    return "\n".join([head, *_lines(function.body)])


def _kernel(module: Module, number: int) -> str:
    found = (each for function in module.functions for each in kernel.statements(function.body))
    kinds = kernel.Parallel, gpu.Launch
    launch = next(s for s in found if isinstance(s, kinds) and s.number == number)
    return "\n".join(line.removeprefix(_INDENT) for line in _lines([launch]))


def _lines(body: Block) -> Iterator[str]:
    pending: list[tuple[int, Statement | str]] = []

    def push(depth: int, block: Block) -> None:
        pending.extend([(depth, each) for each in reversed(block)] or [(depth, "pass")])

    push(1, body)
    while pending:
        depth, item = pending.pop()
        if isinstance(item, str):
            yield _INDENT * depth + item
            continue
        yield _INDENT * depth + show_statement(item)
        if blocks := item.blocks():
            if isinstance(item, kernel.If) and item.otherwise:
                push(depth + 1, item.otherwise)
                pending.append((depth, "else:"))
            push(depth + 1, blocks[0])


def name(value: Value) -> str:
    return f"v{value.number}" if value.constant is None else str(value.constant)


def _names(values: Iterable[Value]) -> str:
    return ", ".join(map(name, values))


def _declared(*values: Value) -> str:
    return ", ".join(f"{name(value)}: {short_name(value.dtype)}" for value in values)


def _detail(detail: object) -> str:
    if detail is None:
        return ""
    if isinstance(detail, tuple) and isinstance(detail[0], np.dtype):
        return f"[{detail[1]} of {short_name(detail[0])}]"
    return f"[{len(detail)} bytes]" if isinstance(detail, bytes) else f"[{detail}]"


def show_statement(statement: Statement) -> str:
    """One line, without the blocks inside."""
    match statement:
        case kernel.Let(value, op, args, detail):
            return f"{_declared(value)} = {op}{_detail(detail)}({_names(args)})"
        case kernel.Load(values, pointer, index, aligned):
            return f"{_declared(*values)} = {'aligned ' * aligned}{name(pointer)}[{name(index)}]"
        case kernel.Store(pointer, index, values, streaming, packed, aligned):
            how = "streaming " * streaming + "packed " * packed + "aligned " * aligned
            return f"{how}{name(pointer)}[{name(index)}] = {_names(values)}"
        case kernel.Atomic(value, op, pointer, args, ordering):
            return f"{_declared(value)} = atomic {ordering} {op}({_names((pointer, *args))})"
        case kernel.Get(value, cell):
            return f"{_declared(value)} = c{cell.number}"
        case kernel.Set(cell, value, True):
            return f"var c{cell.number}: {short_name(cell.dtype)} = {name(value)}"
        case kernel.Set(cell, value):
            return f"c{cell.number} = {name(value)}"
        case kernel.Call(result, callee, args):
            call = f"call {callee if isinstance(callee, str) else name(callee)}({_names(args)})"
            return call if result is None else f"{_declared(result)} = {call}"
        case kernel.If(condition, _, _, expected):
            hint = "" if expected is None else "likely " if expected else "unlikely "
            return f"if {hint}{name(condition)}:"
        case kernel.For(index, start, stop, step, _, unrolled):
            steps = f"{'unrolled ' * unrolled}range({_names((start, stop, step))})"
            return f"for {name(index)} in {steps}:"
        case kernel.Loop():
            return "loop:"
        case kernel.Leave(stay):
            return f"leave unless {name(stay)}"
        case kernel.Lanes(lane, width):
            return f"for {name(lane)} in lanes({width}):"
        case kernel.Parallel(task, worker, count, work, number):
            tasks = f"tasks({name(count)}, work={name(work)})"
            return f"kernel {number + 1}: for {name(task)} on worker {name(worker)} in {tasks}:"
        case gpu.Launch(block, thread, grid, count, threads, number, resident):
            limit = f"{'<=' if resident else '='} {name(count)}"
            blocks = f"block {name(block)} of {name(grid)} {limit}"
            unless = "".join(f", unless slot {guard}" for guard in statement.guards)
            return f"kernel {number + 1}: for {blocks}, thread {name(thread)} of {threads}{unless}:"
        case gpu.Barrier():
            return "barrier"
        case gpu.Attempt():
            return "attempt:"
        case kernel.Fail(site, values):
            return "fail" if site is None else f"fail at site {site}({_names(values)})"
        case kernel.Return(result):
            return "return" if result is None else f"return {name(result)}"
    return type(statement).__name__
