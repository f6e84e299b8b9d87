"""Statements. Inside `Lanes`, a branch or a loop on a varying condition narrows a mask.

if x > 0: y = f(x)      ->      mask = x > 0;  if any(mask): y = select(mask, f(x), y)
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fissile.backends.cpu.emit import instruction_selection, memory
from fissile.backends.cpu.emit.lane_partition import parted
from fissile.backends.cpu.emit.outlining import Heat, heat_of, outer_cells
from fissile.backends.cpu.emit.ramps import Lanewise, Ramp, as_register, lane_numbers, ramp_op
from fissile.backends.cpu.emit.text import (
    FunctionText,
    ModuleText,
    Register,
    constant,
    scalar_type,
    type_of,
)
from fissile.backends.cpu.emit.uniformity import Uniformity
from fissile.backends.cpu.llvm import CALLER, COLD, INLINED, INNER_LOOP, RECURRENCE
from fissile.ir import kernel
from fissile.ir.errors import CompilerError
from fissile.ir.kernel.builder import Cell, Value
from fissile.ir.types import BOOL, I32, I64, POINTER, DType, signed

#: A masked branch of at most this many plain statements is cheaper to run than to skip.
_SHORT_BRANCH = 8
#: Stands for the name of a function, until its text is there to name it after.
_UNNAMED = "not.yet.named"
#: The first parameters of a kernel, and of an outlined loop.
_CALL, _CAPTURES = Register("%call", POINTER), Register("%captures", POINTER)


def emit_function(module: ModuleText, function: kernel.Function, exported: bool) -> None:
    params = [Register(f"%p{k}", param.dtype) for k, param in enumerate(function.params)]
    body = _Body(module, function.name, params[0] if params else None, constant(-1, I64))
    body.values.update(zip(function.params, params, strict=True))
    if function.cold:
        body.be_host(Heat.COLD)
    if function.inlined:
        body.f.marks.add(INLINED)
    body.block(function.body)
    returns = "void" if function.returns is None else scalar_type(function.returns)
    body.f.line("ret void" if function.returns is None else "unreachable")
    linkage = "" if exported else "internal "
    body.f.finish(f"{linkage}{returns} @{function.name}({', '.join(map(str, params))})")


def _slot(f: FunctionText, slots: Register, position: int) -> Register:
    return f.assign(f"getelementptr i64, {slots}, i64 {position}", POINTER)


def _load_slot(f: FunctionText, slots: Register, position: int, dtype: DType) -> Register:
    return f.assign(f"load {scalar_type(dtype)}, {_slot(f, slots, position)}", dtype)


class _Accesses(NamedTuple):
    """The pointers through which single items have gone, since a loop last began or ended."""

    read: set[Value]
    written: set[Value]


class _Body:
    def __init__(
        self, module: ModuleText, name: str, call: Register | None, task: Register
    ) -> None:
        self.f = FunctionText(module)
        self.name, self.call, self.task = name, call, task
        self.values: dict[Value, Lanewise] = {}
        self.cells: dict[Cell, Register] = {}
        self.lanes: Uniformity | None = None
        self.width = 0
        self.mask: Register | None = None
        #: For each open loop: its exit, and where it keeps the mask of the lanes still in it.
        self.loops: list[tuple[str, Register | None]] = []
        self.launches = 0
        #: In a kernel: the first site that it fails at, and the slot that holds that number. The
        #: text gives sites from there, and so is the same wherever in a plan the kernel stands.
        self.first_site: int | None = None
        self.site_slot: Register | None = None
        self.accesses = _Accesses(set(), set())
        #: For host steps. A kernel or a routine is judged by its own loops.
        self.heat: Heat | None = None

    def be_host(self, heat: Heat) -> None:
        self.heat = heat
        self.f.marks |= {Heat.COLD: {COLD}, Heat.WARM: set(), Heat.HOT: {INNER_LOOP}}[heat]

    def lanewise(self, value: Value) -> Lanewise:
        if value not in self.values:
            assert value.constant is not None
            self.values[value] = constant(value.constant, value.dtype)
        return self.values[value]

    def get(self, value: Value, width: int = 0) -> Register:
        found = self.lanewise(value)
        if isinstance(found, Ramp):
            found = as_register(self.f, found)
        return self.f.splat(found, width) if width else found

    def block(self, block: kernel.Block) -> None:
        for statement in block:
            if self.heat in (Heat.COLD, Heat.WARM) and (heat := heat_of(statement)) > self.heat:
                self._outline(statement, heat)
            else:
                getattr(self, f"_{type(statement).__name__.lower()}")(statement)

    @contextmanager
    def _under(self, mask: Register | None) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        with self.f.scope():
            yield
        self.mask = outer

    def _narrowed(self, condition: Register) -> Register:
        condition = self.f.splat(condition, self.width)
        return condition if self.mask is None else self.f.binary("and", self.mask, condition)

    def _diverges(self, statement: kernel.Statement) -> bool:
        return self.lanes is not None and statement in self.lanes.divergent

    # Values and memory

    def _let(self, let: kernel.Let) -> None:
        f, dtype = self.f, let.value.dtype
        args = [self.lanewise(arg) for arg in let.args]
        result = ramp_op(f, let.op, args, let.detail) if Ramp in map(type, args) else None
        if result is None:
            width = max([arg.width for arg in args], default=0)
            if let.op == "shuffle" and len(args) == 2:
                width = self.width
            if let.op in instruction_selection.SPELLINGS:
                registers = [self.get(arg, width) for arg in let.args]
                if let.op == "select":
                    registers[0] = self.get(let.args[0])
                result = instruction_selection.SPELLINGS[let.op](f, *registers)
            elif let.op in instruction_selection.CONVERSIONS:
                result = instruction_selection.CONVERSIONS[let.op](f, self.get(let.args[0]), dtype)
            else:
                result = self._special(let, [self.get(arg, width) for arg in let.args])
        self.values[let.value] = result

    def _special(self, let: kernel.Let, args: list[Register]) -> Register:
        f, dtype = self.f, let.value.dtype
        match let.op:
            case "symbol":
                return f.symbol(let.detail)
            case "scratch":
                return Register(f.alloca(f"[{let.detail} x i8]", 64), POINTER)
            case "lookup":
                found = (
                    instruction_selection.permuted(f, let.detail, dtype, args[0])
                    if args[0].width
                    else None
                )
                if found is not None:
                    return found
                position = f.binary("and", args[0], len(let.detail) // dtype.itemsize - 1)
                table = Register(f.module.table(let.detail), POINTER)
                return memory.load(
                    f, dtype, 1, table, instruction_selection.cast(f, position, I64), None
                )[0]
            case "shuffle":
                return f.shuffle(let.detail, *args) if args[0].width else args[0]
            case "parted":
                return parted(f, *args)
            case "lane":
                return f.extract(args[0], let.detail)
            case "any":
                return f.any(self._narrowed(args[0]))
            case "count" if self.width:
                return f.count_bits("ctpop", self._narrowed(args[0]))
            case "count":
                return instruction_selection.cast(f, args[0], I64)
        raise CompilerError(f"emit: no spelling for {let.op} on {dtype}")

    def _load(self, load: kernel.Load) -> None:
        dtype, count = load.values[0].dtype, len(load.values)
        pointer, index = self.get(load.pointer), self.lanewise(load.index)
        if not index.width:
            self.accesses.read.add(load.pointer)
        loaded = memory.load(self.f, dtype, count, pointer, index, self.mask)
        self.values.update(zip(load.values, loaded, strict=True))

    def _store(self, store: kernel.Store) -> None:
        values, pointer = [self.get(value) for value in store.values], self.get(store.pointer)
        if not self.lanewise(store.index).width:
            self.accesses.written.add(store.pointer)
        if store.packed:
            index = self.get(store.index)
            mask = self._narrowed(values[1]) if len(values) > 1 else self.mask
            memory.store_packed(self.f, values[0], pointer, index, self.width, mask)
        else:
            memory.store(
                self.f, values, pointer, self.lanewise(store.index), self.mask, store.streaming
            )

    def _atomic(self, atomic: kernel.Atomic) -> None:
        f, dtype, order = self.f, atomic.value.dtype, atomic.ordering
        pointer, args = self.get(atomic.pointer), [self.get(arg) for arg in atomic.args]
        type_, tail = scalar_type(dtype), f"{order}, align {dtype.itemsize}"
        if atomic.op == "store":
            f.line(f"store atomic {args[0]}, {pointer} {tail}")
            result = args[0]
        elif atomic.op == "load":
            result = f.assign(f"load atomic {type_}, {pointer} {tail}", dtype)
        elif atomic.op == "cas":
            failure = {"release": "monotonic", "acq_rel": "acquire"}.get(order, order)
            pair = f.assign(f"cmpxchg {pointer}, {args[0]}, {args[1]} {order} {failure}", dtype)
            result = f.assign(f"extractvalue {{{type_}, i1}} {pair.name}, 0", dtype)
        else:
            result = f.assign(f"atomicrmw {atomic.op} {pointer}, {args[0]} {tail}", dtype)
        self.values[atomic.value] = result

    def _held(self, cell: Register) -> DType:
        size = self.f.masks.size(cell.width) if cell.dtype == BOOL else 0
        return signed(size) if size else cell.dtype

    def _declare(self, dtype: DType, width: int) -> Register:
        held = self._held(Register("", dtype, width))
        return Register(self.f.alloca(type_of(held, width), 64), dtype, width)

    def _read(self, cell: Register) -> Register:
        held = self._held(cell)
        text = f"load {type_of(held, cell.width)}, ptr {cell.name}"
        value = self.f.assign(text, held, cell.width)
        return value if held == cell.dtype else self.f.masks.narrow(value)

    def _write(self, cell: Register, value: Register) -> None:
        held = self._held(cell)
        value = value if held == cell.dtype else self.f.masks.wide(value, held.itemsize)
        self.f.line(f"store {value}, ptr {cell.name}")

    def _get(self, get: kernel.Get) -> None:
        self.values[get.value] = self._read(self.cells[get.cell])

    def _set(self, set_: kernel.Set) -> None:
        f, dtype = self.f, set_.cell.dtype
        if set_.declares:
            width = self.width if self.lanes and set_.cell in self.lanes.varying else 0
            self.cells[set_.cell] = self._declare(dtype, width)
        cell = self.cells[set_.cell]
        value = self.get(set_.value, cell.width)
        if self.lanes and self.mask and set_ in self.lanes.partial:
            value = f.select(self.mask, value, self._read(cell))
        self._write(cell, value)

    def _call(self, call: kernel.Call) -> None:
        f, args = self.f, [self.get(arg) for arg in call.args]
        x86 = f.target.triple.startswith("x86")
        returns = "void" if call.value is None else scalar_type(call.value.dtype)
        if not isinstance(call.callee, str):
            text = f"call {returns} {self.get(call.callee).name}({', '.join(map(str, args))})"
        elif call.callee == "pause":
            name = "llvm.x86.sse2.pause" if x86 else "llvm.aarch64.hint"
            text = f.call_text(name, "void", [] if x86 else [constant(1, I32)])
        elif call.callee == "move_stack":
            # An `alloca` of the distance, which may wrap. The function's return undoes it.
            now = f.assign(f.call_text("llvm.stacksave.p0", "ptr", []), POINTER)
            ends = [f.assign(f"ptrtoint {end} to i64", I64) for end in (now, args[0])]
            moved = f.assign(f"alloca i8, {f.binary('sub', *ends)}", POINTER)
            text = f"store volatile i8 0, {moved}"
        elif call.callee == "fence":
            text = f.call_text("llvm.x86.sse.sfence", "void", []) if x86 else "fence seq_cst"
        elif call.callee == "prefetch":
            hints = [constant(hint, I32) for hint in (0, 3, 1)]  # read, keep, data
            text = f.call_text("llvm.prefetch.p0", "void", [f.extract(args[0], 0), *hints])
        else:
            text = f.call_text(call.callee, returns, args)
            if call.callee in f.module.defined:
                f.marks.add(CALLER)
        if call.value is None:
            f.line(text)
        else:
            self.values[call.value] = f.assign(text, call.value.dtype)

    # Control

    def _if(self, branch: kernel.If) -> None:
        f, condition = self.f, self.get(branch.condition)
        if self._diverges(branch):
            self._masked(branch.then, condition, branch.expected)
            if branch.otherwise:
                expected = None if branch.expected is None else not branch.expected
                self._masked(branch.otherwise, f.binary("xor", condition, True), expected)
            return
        then, otherwise, end = f.label(), f.label(), f.label()
        f.fork(condition, then, otherwise, branch.expected)
        for label, block in ((then, branch.then), (otherwise, branch.otherwise)):
            f.start(label)
            with f.scope():
                self.block(block)
            f.jump(end)
        f.start(end)

    def _masked(self, block: kernel.Block, condition: Register, expected: bool | None) -> None:
        f, mask = self.f, self._narrowed(condition)
        plain = (kernel.Let, kernel.Get, kernel.Set)
        if len(block) <= _SHORT_BRANCH and all(
            isinstance(s, plain) and not self._sets_outside(s) for s in block
        ):
            with self._under(mask):
                self.block(block)
            return
        some, end = f.label(), f.label()
        f.fork(f.any(mask), some, end, expected)
        f.start(some)
        with self._under(mask):
            self.block(block)
        f.jump(end)
        f.start(end)

    def _sets_outside(self, statement: kernel.Statement) -> bool:
        assert self.lanes
        return isinstance(statement, kernel.Set) and statement.cell not in self.lanes.varying

    def _for(self, loop: kernel.For) -> None:
        f, start = self.f, self.lanewise(loop.start)
        counter = Register(f.alloca("i64", 8), I64)
        f.line(f"store {constant(0, I64) if start.width else start}, ptr {counter.name}")
        head, body, end = f.label(), f.label(), f.label()
        f.jump(head)
        f.start(head)
        with f.scope():
            count = self._read(counter)
            index: Lanewise = count
            if start.width:
                moved = ramp_op(f, "add", [start, count])
                index = moved or f.binary("add", as_register(f, start), f.splat(count, self.width))
            self.values[loop.index] = index
            width = self.width if self._diverges(loop) else 0
            more = f.binary("icmp slt", self.get(loop.index, width), self.get(loop.stop, width))
            mask = self._narrowed(more) if width else self.mask
            f.fork(f.any(mask) if mask and width else more, body, end)
            f.start(body)
            with self._under(mask):
                accesses = self._repeated(loop.body, end, None)
            is_recurrence = loop.step.constant is not None and accesses.read & accesses.written
            if is_recurrence and INNER_LOOP in f.marks:
                f.marks.add(RECURRENCE)
            f.line(f"store {f.binary('add nsw', count, self.get(loop.step))}, ptr {counter.name}")
        f.jump(head)
        f.start(end)

    def _loop(self, loop: kernel.Loop) -> None:
        f, mask, kept = self.f, self.mask, None
        if self._diverges(loop):
            kept = self._declare(BOOL, self.width)
            self._write(kept, mask or constant(True, BOOL, self.width))
        head, end = f.label(), f.label()
        f.jump(head)
        f.start(head)
        with self._under(self._read(kept) if kept else mask):
            self._repeated(loop.body, end, kept)
        f.jump(head)
        f.start(end)

    def _repeated(self, body: kernel.Block, end: str, kept: Register | None) -> _Accesses:
        """Emits a loop's body. Gives its accesses, if no loop is inside it."""
        launches, accesses = self.launches, _Accesses(set(), set())
        self.accesses = accesses
        self.loops.append((end, kept))
        self.block(body)
        self.loops.pop()
        if self.launches == launches and self.heat is None:
            self.f.marks.add(INNER_LOOP)
        is_innermost = self.accesses is accesses
        self.accesses = _Accesses(set(), set())
        return accesses if is_innermost else self.accesses

    def _leave(self, leave: kernel.Leave) -> None:
        f, stay, onward = self.f, self.get(leave.stay), self.f.label()
        end, kept = self.loops[-1]
        if stay.width:
            stay = self.mask = self._narrowed(stay)
            assert kept
            self._write(kept, stay)
        f.fork(f.any(stay), onward, end)
        f.start(onward)

    def _lanes(self, lanes: kernel.Lanes) -> None:
        self.lanes, self.width = Uniformity(lanes), lanes.width
        self.f.masks.usual = self.lanes.usual_size()
        if self.heat is not None:  # LLVM's quick path knows little of vectors
            self.f.marks.discard(COLD)
            self.be_host(Heat.HOT)
        self.values[lanes.lane] = lane_numbers(lanes.width)
        self.block(lanes.body)
        self.lanes, self.width = None, 0

    def _return(self, statement: kernel.Return) -> None:
        self.f.line(f"ret {'void' if statement.value is None else self.get(statement.value)}")
        self.f.start(self.f.label())

    # The runtime

    def _fill(self, registers: list[Register]) -> Register:
        slots = Register(self.f.alloca(f"[{len(registers)} x i64]", 8), POINTER)
        for position, register in enumerate(registers):
            self.f.line(f"store {register}, {_slot(self.f, slots, position)}")
        return slots

    def _fail(self, fail: kernel.Fail) -> None:
        f = self.f
        assert self.call
        if fail.site is not None:
            values = [self.get(value) for value in fail.values]
            if any(value.width for value in values):
                first = f.count_bits("cttz", self.mask) if self.mask else 0
                values = [f.extract(value, first) for value in values]
            slots = self._fill([instruction_selection.as_slot(f, value) for value in values])
            site, count = self._site(fail.site), constant(len(values), I64)
            f.line(f.call_text("fs_fail", "void", (self.call, self.task, site, slots, count)))
        f.line("ret i64 1")
        f.start(f.label())

    def _site(self, number: int) -> Register:
        if self.site_slot is None:
            return constant(number, I64)
        if self.first_site is None:
            self.first_site = number
        first = self.f.assign(f"load i64, {self.site_slot}", I64)
        return self.f.binary("add", first, number - self.first_site)

    def _begin_part(self, label: str, captured: list[Value], task: Register) -> "_Body":
        """Starts a function for a kernel or a loop. It takes the values `captured` from slots."""
        module = self.f.module
        if module.units is None:
            body = _Body(module, self.f.name(f"{self.name}.{label}."), _CALL, task)
        else:
            own = ModuleText(kernel.Module(), module.target, module.units)
            body = _Body(own, _UNNAMED, _CALL, task)
        for position, value in enumerate(captured):
            body.values[value] = _load_slot(body.f, _CAPTURES, position, value.dtype)
        return body

    def _end_part(self, body: "_Body", kind: str, *more: Register) -> tuple[str, str]:
        """Its name, and its text if it is a module of its own."""
        module, params = body.f.module, ", ".join(map(str, (_CALL, _CAPTURES, *more)))
        body.f.line("ret i64 0")
        body.f.finish(f"{'internal ' * (module.units is None)}i64 @{body.name}({params})")
        if module.units is None:
            module.defined.add(body.name)
            return body.name, ""
        text = module.finish()
        name = f"{kind}.{hashlib.sha256(text.encode()).hexdigest()[:24]}"
        return name, text.replace(_UNNAMED, name)

    def _outline(self, loop: kernel.Statement, heat: Heat) -> None:
        """Calls a function that runs `loop`. Cells go in and come back through the slots."""
        f, captured = self.f, kernel.captures([loop])
        assert self.call
        cells = list(enumerate(outer_cells(loop), len(captured)))
        body = self._begin_part("loop", captured, self.task)
        body.be_host(heat)
        for position, cell in cells:
            body.cells[cell] = body._declare(cell.dtype, 0)
            body._write(body.cells[cell], _load_slot(body.f, _CAPTURES, position, cell.dtype))
        body.block([loop])
        for position, cell in cells:
            last = body._read(body.cells[cell])
            body.f.line(f"store {last}, {_slot(body.f, _CAPTURES, position)}")
        name, text = self._end_part(body, "loop")
        if f.module.units is not None:
            f.module.units.functions.append(text)

        first = [self._read(self.cells[cell]) for _, cell in cells]
        slots = self._fill([self.get(value) for value in captured] + first)
        self._pass_on_failure(f.assign(f.call_text(name, "i64", (self.call, slots)), I64))
        for position, cell in cells:
            self._write(self.cells[cell], _load_slot(f, slots, position, cell.dtype))

    def _parallel(self, launch: kernel.Parallel) -> None:
        f, captured = self.f, kernel.captures(launch.body, launch.defines())
        self.launches += 1
        assert self.call
        task, worker = Register("%task", I64), Register("%worker", I64)
        body = self._begin_part(f"kernel{launch.number + 1}", captured, task)
        body.values.update({launch.task: task, launch.worker: worker})
        body.site_slot = _slot(body.f, _CAPTURES, len(captured))
        body.block(launch.body)
        name, text = self._end_part(body, "kernel", task, worker)
        if f.module.units is not None:
            f.module.units.kernels[launch.number] = text

        sites = [] if body.first_site is None else [constant(body.first_site, I64)]
        filled = self._fill([self.get(value) for value in captured] + sites)
        count, work = self.get(launch.count), self.get(launch.work)
        args = (self.call, f.symbol(name), filled, count, work, constant(launch.number, I64))
        self._pass_on_failure(f.assign(f.call_text("fs_launch", "i64", args), I64))

    def _pass_on_failure(self, status: Register) -> None:
        f = self.f
        failed, onward = f.label(), f.label()
        f.fork(f.binary("icmp ne", status, 0), failed, onward, expected=False)
        f.start(failed)
        f.line("ret i64 1")
        f.start(onward)
