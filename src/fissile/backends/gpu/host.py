"""A plan's host steps as a function for the CPU's emitter, with calls of the native runtime.

    launch(count) { ... x[i] ... }    ->    params[1] = x;  fs_launch(call, 0, count, params)
    n = load(call + 520)              ->    n = load(fs_slot(call, 520))    where the host needs it

A pointer to the device's memory is a `BLOCK` here, and so has no offsets and no address.
"""

from collections.abc import Sequence

from fissile.backends.gpu.flow import Flow
from fissile.backends.gpu.source import KernelSource
from fissile.ir import kernel
from fissile.ir.errors import CompilerError
from fissile.ir.kernel import Block, Function, Statement
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.kernel.gpu import Launch
from fissile.ir.types import I64, POINTER, signed

#: Lowering takes these to give nothing, but the driver may refuse them, and Ctrl-C may end a wait.
_FALLIBLE = ("fs_fill", "fs_copy", "fs_poll", "fs_account")


class HostSteps:
    """The new function shares its values with the plan, and may define a deferred one twice."""

    def __init__(self, main: Function, flow: Flow, kernels: Sequence[KernelSource]) -> None:
        self._flow, self._k = flow, Builder(main.name, ())
        self._kernels = {each.launch: (place, each) for place, each in enumerate(kernels)}
        self._results, self._on_host = main.params[2], set(main.params)
        counts = [len(each.definition.params) for each in kernels]
        self._params = self._k.scratch(8 * max(counts, default=1))
        #: Stores of results that follow from slots. They come last, so that one wait serves all.
        self._late: list[Statement] = []
        #: Whether a step needs a value from a kernel, or calls back to Python.
        self.waits = False
        self._block(main.body, set())
        self.function = Function(main.name, main.params, I64, self._k.function.body)

    def _block(self, block: Block, done: set[Statement]) -> None:
        """`done` has the deferred statements that have been computed around it."""
        done, deferred = set(done), self._flow.deferred
        for statement in filter(self._flow.needs, block):
            if not deferred.keys().isdisjoint(statement.defines()):
                continue
            if self._is_late(statement):
                self._late.append(statement)
                continue
            due = self._late if isinstance(statement, kernel.Return) else []
            for each in (*due, statement):
                for earlier in self._flow.chain(each.uses(), done):
                    done.add(earlier)
                    self._deferred(earlier)
                self._statement(each, done)

    def _is_late(self, statement: Statement) -> bool:
        return (
            isinstance(statement, kernel.Store)
            and statement.values[0] in self._flow.deferred
            and self._flow.place(statement.pointer)[0] is self._results
        )

    def _deferred(self, statement: Statement) -> None:
        match statement:
            case kernel.Load(values, pointer, index):
                base, offset = self._flow.place(pointer)
                self.waits, is_exact = True, offset in self._flow.unmirrored
                slot = self._k.call("fs_slot", POINTER, base, offset, int(is_exact))
                self._fail_if(slot.eq(0))
                self._k.add(kernel.Load(values, slot, index))
            case kernel.Let(_, "offset" | "cast", (base, *_)) if (
                base.dtype == POINTER and base not in self._on_host
            ):
                raise CompilerError("emit: the host has no addresses in the device's memory")
            case _:
                self._statement(statement, set())

    def _statement(self, statement: Statement, done: set[Statement]) -> None:
        k = self._k
        match statement:
            case Launch():
                self._launch(statement)
            case kernel.If(condition, then, otherwise, expected):
                with k.when(condition, expected):
                    self._block(then, done)
                with k.otherwise():
                    self._block(otherwise, done)
            case kernel.For(index, start, stop, step, body):
                with k.range(start, stop, step) as own:
                    k.add(kernel.Let(index, "cast", (own,)))
                    self._block(body, done)
            case kernel.Loop(body):
                with k.loop():
                    self._block(body, done)
            case kernel.Call(None, str(callee), args) if callee in _FALLIBLE:
                self._fail_if(k.call(callee, I64, *args).ne(0))
            case kernel.Let(value, "rough_rsqrt", (x,)):  # not every CPU has it
                k.add(kernel.Let(value, "divide", (k.const(1, x.dtype), k.op("sqrt", x))))
            case _:
                if isinstance(statement, kernel.Let) and statement.op == "scratch":
                    self._on_host.add(statement.value)
                self.waits |= (
                    isinstance(statement, kernel.Call) and statement.callee == "fs_foreign"
                )
                k.add(statement)

    def _launch(self, launch: Launch) -> None:
        k, (place, source) = self._k, self._kernels[launch]
        for position, buffer in enumerate(source.buffers, 1 + source.mirrors):
            k.store(self._params, position, buffer)
        for position, scalar in enumerate(source.scalars, source.definition.signature.buffers):
            k.store(self._params, position, self._bits(scalar))
        call = self._flow.status
        self._fail_if(k.call("fs_launch", I64, call, place, launch.count, self._params).ne(0))

    def _bits(self, value: Value) -> Value:
        if value.dtype.kind == "f":
            value = self._k.op("bitcast", value, dtype=signed(value.dtype.itemsize))
        return self._k.op("cast", value, dtype=I64)

    def _fail_if(self, condition: Value) -> None:
        with self._k.when(condition, expected=False):
            self._k.fail(None)
