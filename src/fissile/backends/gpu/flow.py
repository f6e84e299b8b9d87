"""Which values of a plan are needed, and on which side each is computed.

    s = slot[0];  r = sqrt(s);  launch(... x[i] / r ...)

`s` is on the device, so `r` is *deferred*: the kernel loads the slot and takes the root itself, and
the host waits for nothing. Only a host step that uses `r` makes the host read the slot.
"""

from collections.abc import Container, Iterable

from fissile.ir import kernel
from fissile.ir.kernel import Block, Function, Statement
from fissile.ir.kernel.builder import Value
from fissile.ir.kernel.gpu import Launch
from fissile.ir.types import POINTER


class Flow:
    def __init__(self, main: Function) -> None:
        self.status = main.params[0]
        everything = list(kernel.statements(main.body))
        self.launches = [each for each in everything if isinstance(each, Launch)]
        self.live: set[Value] = set()
        for statement in reversed(everything):
            if self.needs(statement):
                self.live.update(statement.uses())
        in_kernels = {s for launch in self.launches for s in kernel.statements(launch.body)}
        #: A buffer has no address on the host, so offsets and casts of one are deferred too.
        self.deferred: dict[Value, Statement] = {}
        for statement in everything:
            if statement not in in_kernels and self._is_deferred(statement):
                self.deferred.update(dict.fromkeys(statement.defines(), statement))
        #: The address of each slot, with its offset.
        self.slots = {
            step.value: int(step.args[1].constant)
            for step in everything
            if isinstance(step, kernel.Let) and step.op == "offset" and step.args[0] is self.status
        }
        #: The offsets of those that change by other means than a store, which a mirror misses.
        self.unmirrored = {
            self.slots[value]
            for step in everything
            if not isinstance(step, kernel.Load | kernel.Store)
            for value in step.uses()
            if value in self.slots
        }

    def needs(self, statement: Statement) -> bool:
        pure = isinstance(statement, kernel.Let | kernel.Load | kernel.Get)
        return not pure or not self.live.isdisjoint(statement.defines())

    def _is_deferred(self, statement: Statement) -> bool:
        if isinstance(statement, kernel.Load):
            return self.place(statement.pointer)[0] is self.status
        if not isinstance(statement, kernel.Let):
            return False
        address = statement.op in ("offset", "cast") and statement.args[0].dtype == POINTER
        return address or any(arg in self.deferred for arg in statement.args)

    def place(self, pointer: Value) -> tuple[Value, int]:
        """A pointer of the host's as a base and a constant number of bytes."""
        step = self.deferred.get(pointer)
        if isinstance(step, kernel.Let) and step.op == "offset":
            return step.args[0], int(step.args[1].constant)
        return pointer, 0

    def chain(self, values: Iterable[Value], done: Container[Statement] = ()) -> list[Statement]:
        """The deferred statements that `values` need, in order."""
        found: dict[Statement, None] = {}
        pending = list(values)
        while pending:
            statement = self.deferred.get(pending.pop())
            if statement is not None and statement not in found and statement not in done:
                found[statement] = None
                pending += statement.uses()
        return sorted(found, key=lambda statement: statement.defines()[0].number)

    def closure(self, launch: Launch) -> tuple[Block, list[Value]]:
        """The deferred statements that a kernel starts with, and the values that it is passed."""
        defined = {self.status, *launch.defines()}
        outside: dict[Value, None] = {}

        def visit(statements: Iterable[Statement]) -> None:
            for statement in filter(self.needs, statements):
                defined.update(statement.defines())
                outside.update(dict.fromkeys(v for v in statement.uses() if v not in defined))

        visit(kernel.statements(launch.body))
        prologue = self.chain(outside)
        visit(prologue)
        return prologue, [v for v in outside if v.constant is None and v not in defined]
