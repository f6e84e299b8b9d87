"""What lowering knows as it goes: the value of each node, and who owns each buffer.

A node is lowered as soon as its variables are bound, so whatever is the same for a whole loop is
computed before the loop. That includes collective operations: outside every kernel they become
kernels, inside a task they become vector loops, and inside a vector loop each lane runs its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from fissile.analysis.layouts import Layouts
from fissile.diagnostics import progress
from fissile.ir.array import IndexVar, Lambda, Op, Result, Var
from fissile.ir.array.node import Node
from fissile.ir.array.walk import body_of, postorder
from fissile.ir.errors import CompilerError, Line, Site
from fissile.ir.kernel import Module
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I64, POINTER, DType
from fissile.lower.plan import MOST_VALUES, Kernel, Plan
from fissile.lower.traffic import traffic
from fissile.passes.machine import Maths
from fissile.schedule.base import Level, Schedule


class Buffer(NamedTuple):
    """A stored array. Complex items are two reals, on one more axis."""

    dtype: DType
    data: Value
    #: The runtime's buffer whose references count the users of `data`; null if it is borrowed.
    owner: Value
    shape: tuple[Value, ...]
    #: In items.
    strides: tuple[Value, ...]
    dense: bool = True
    #: The memory of all its versions, if each update is known to be in place.
    home: Value | None = None


#: The value of a node: a `Value`, a `Buffer`, a pair for a complex scalar, or a list for an `Op`.
Item: TypeAlias = Any
Rules: TypeAlias = Mapping[type[Node], Callable[[Any, Any], Item]]


class _Scope:
    def __init__(self, ids: Iterable[int]) -> None:
        self.ids = list(ids)
        self.nodes: list[Node] = []
        #: The arrays of which this scope holds a reference.
        self.owned: dict[Node, None] = {}


class Lowering(ABC):
    """What is the same for every target."""

    #: Whether a loop of plain steps polls only after each run of them, and not after each step.
    polls_between_runs = False
    #: Whether its writes to single items and slices take any strides.
    writes_strided = False

    def __init__(
        self, rules: Rules, builder: type[Builder], maths: Maths, layouts: Layouts
    ) -> None:
        self.rules, self.maths, self.layouts = rules, maths, layouts
        self.k = builder("main", [POINTER, POINTER, POINTER], I64)
        self.call = self.k.params[0]
        self.plan = Plan(Module([self.k.function]))
        self.level = Level.HOST
        #: Inside a vector loop: its width, and the number of each lane. Outside, both are 0.
        self.width, self.lane = 0, self.k.const(0)
        self.items: dict[Node, Item] = {}
        self.bound: set[int] = set()
        #: The loops for which `begin_loop` of a loop around them stands.
        self.announced: set[Node] = set()
        #: The values of the arguments, by `Input.source`.
        self.arguments: dict[object, Any] = {}
        #: While an operation is lowered: the arrays that nothing after it needs, and whether the
        #: operation's own functions read each.
        self.last_uses: dict[Node, bool] = {}
        #: The owners that are known to have just one reference, so that no test need ask. Whatever
        #: takes another while the array lives on must remove its owner.
        self.unique: set[Value] = set()
        #: For a result that is bound for an argument which nothing reads: that argument's memory.
        self.destinations: dict[Node, Value] = {}
        #: The results that anything reads.
        self.wanted: set[Node] = set()
        #: The user's line that lowering has got to.
        self.line: Line | None = None
        self._variables: dict[int, Item] = {}
        self._scopes = [_Scope(())]
        self._sites: dict[tuple[Site, tuple[DType, ...]], int] = {}

    # Values

    def value(self, node: Node) -> Value:
        """The scalar `node`, which is lowered now unless it has been."""
        if node not in self.items:
            self.evaluate((node,))
        value: Value = self.items[node]
        return value

    def values(self, nodes: Sequence[Node]) -> list[Value]:
        self.evaluate(nodes)
        return [self.items[node] for node in nodes]

    def buffer(self, node: Node) -> Buffer:
        buffer: Buffer = self.items[node]
        return buffer

    def knows(self, node: Node) -> bool:
        return node.free <= self.bound

    def apply(self, function: Lambda, args: Sequence[Value]) -> list[Value]:
        """The scalar results of `function`."""
        with self.scope(zip(function.ids, (None, *args), strict=True)):
            return self.values(function.roots)[len(function.effects) :]

    @contextmanager
    def scope(self, bindings: Iterable[tuple[int, Item]] = ()) -> Iterator[None]:
        """Binds variables by id. What is lowered inside is forgotten, and released, at the end."""
        values = dict(bindings)
        scope = _Scope(values)
        self._variables.update(values)
        self.bound.update(values)
        self._scopes.append(scope)
        yield
        for node in scope.owned:
            self.release(self.items[node])
        self._scopes.pop()
        self.bound.difference_update(scope.ids)
        for node in scope.nodes:
            del self.items[node]

    def define(self, node: Node, item: Item) -> None:
        if node not in self.items:
            self._scopes[-1].nodes.append(node)
        self.items[node] = item

    def evaluate(self, roots: Sequence[Node], last: bool = False) -> None:
        """Lowers what can be of `roots`. If nothing else follows in this scope, say `last`:
        each array is then released after its last use, or given to it."""
        items = self.items
        order = postorder(roots, lambda node: () if _is_done(node, items) else node.operands)
        ready = [node for node in order if node not in items and node.free <= self.bound]
        self.wanted.update(node for node in order if isinstance(node, Result))
        if not last:
            for node in ready:
                self._lower(node, {})
            return
        deaths = _deaths(order, ready, set(roots), items)
        owned, needed = self._scopes[-1].owned, set(order)
        for node in [node for node in owned if node not in needed]:
            self._drop(node)
        for node in ready:
            self._lower(node, {a: read for a, read in deaths.get(node, {}).items() if a in owned})
            for array in deaths.get(node, ()):
                self._drop(array)

    def _lower(self, node: Node, last_uses: dict[Node, bool]) -> None:
        if node in self.items:
            return
        if isinstance(node, Var | IndexVar):
            self.define(node, self._variables[node.id])
            return
        rule = self.rules.get(type(node))
        if rule is None:
            raise CompilerError(f"lower: no rule for {type(node).__name__}")
        self.last_uses, self.line = last_uses, node.line or self.line
        self.adopt(node, rule(self, node))

    def adopt(self, node: Node, item: Item) -> None:
        """Defines `node`. If it is an operation, this scope takes the arrays that it gives."""
        self.define(node, item)
        if isinstance(node, Op):
            for result, each in zip(node.results, item, strict=True):
                self.define(result, each)
                if isinstance(each, Buffer):
                    self.own(result)
                    if result not in self.wanted:
                        self._drop(result)

    # References

    def own(self, node: Node) -> None:
        self._scopes[-1].owned[node] = None

    def disown(self, node: Node) -> bool:
        """Gives up this scope's reference to `node` without releasing it, if there is one."""
        return self._scopes[-1].owned.pop(node, True) is None

    def release(self, buffer: Buffer) -> None:
        if buffer.owner.constant is None:
            self.k.do("fs_release", self.call, buffer.owner)

    def _drop(self, node: Node) -> None:
        if self.disown(node):
            self.release(self.items[node])

    # Failures and kernels

    def check(self, holds: Value, site: Site, *values: Value) -> None:
        if holds.constant:
            return
        values = values[:MOST_VALUES]
        key = site, tuple(value.dtype for value in values)
        if key not in self._sites:
            self._sites[key] = len(self.plan.sites)
            self.plan.sites.append(key)
        with self.k.when(~holds, expected=False):
            self.k.fail(self._sites[key], *values)

    def fail_if(self, failed: Value) -> None:
        """Ends the call, for a cause that the runtime has recorded."""
        with self.k.when(failed, expected=False):
            self.k.fail(None)

    @abstractmethod
    def poll(self) -> None:
        """Lets Ctrl-C, a cancellation or another task's failure end a long loop."""

    def begin_loop(self) -> None:  # noqa: B027
        """Comes before a sequential loop, which may take any time."""

    @abstractmethod
    def copy(self, to: Buffer, source: Buffer) -> None:
        """Copies between arrays of one shape."""

    def describe(self, op: Op, how: Schedule | str, parallel: bool = True) -> int:
        """Adds a kernel to the plan's list, and gives its number. Words name a fixed step."""
        nodes = [op, *[node for function in op.lambdas for node in body_of(function)]]
        lines = tuple(sorted({node.line for node in nodes if node.line is not None}))
        schedule = None if isinstance(how, str) else how
        self.plan.kernels.append(Kernel(op.noun, lines, str(how), op.line, schedule, parallel))
        progress.report("kernels lowered", len(self.plan.kernels))
        return len(self.plan.kernels) - 1

    def traffic(self, op: Op) -> Value:
        with self.scope():
            return traffic(self.k, op, self.value, self.wanted)

    def account(self, size: Value) -> None:
        """Tells the profiler of bytes that the kernel just launched has read or written."""
        if self.level is Level.HOST:
            self.k.do("fs_account", self.call, len(self.plan.kernels) - 1, size)


@contextmanager
def at_index(lw: Lowering, element: Lambda, index: Value) -> Iterator[list[Value]]:
    """The results of `element` at a value of its last index. The other indices must be bound."""
    with lw.scope(((element.ids[0], None), (element.ids[-1], index))):
        roots = element.roots
        lw.evaluate(roots, last=True)
        yield [lw.items[result] for result in element.results]


def _is_done(node: Node, items: Mapping[Node, Item]) -> bool:
    """A function that an outer scope has met has yet to run, and still needs its arrays."""
    return node in items and not isinstance(node, Lambda)


def _deaths(
    order: list[Node], ready: list[Node], roots: set[Node], done: Mapping[Node, Item]
) -> dict[Node, dict[Node, bool]]:
    """For each of `ready`: the arrays that it uses last, and whether its functions read them."""
    step = {node: position for position, node in enumerate(ready) if not isinstance(node, Lambda)}
    direct: dict[Node, int] = {}
    inner: dict[Node, int] = {}
    for node in reversed(order):
        if _is_done(node, done):
            continue
        uses, when = (
            (direct, step[node])
            if node in step
            else (inner, max(inner.get(node, 0), direct.get(node, 0)))
        )
        for operand in node.operands:
            uses[operand] = max(uses.get(operand, 0), when)
    deaths: dict[Node, dict[Node, bool]] = {}
    for node in order:
        if node.rank and node not in roots:
            last = max(direct.get(node, -1), inner.get(node, -1))
            deaths.setdefault(ready[last], {})[node] = inner.get(node) == last
    return deaths
