"""Writes kernel IR in code that reads like the kernel.

    k = Builder("total", [POINTER, I64], F32)
    items, count = k.params
    total = k.cell(k.const(0, F32))
    with k.range(0, count) as i:
        total.set(total.get() + k.load(F32, items, i))
    k.ret(total.get())

A Python number takes the type of the value beside it, or `int64`. `//` and `%` truncate, as in C.
Equal expressions are computed once, and address arithmetic moves out of the loops around it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeAlias

import numpy as np

from fissile.ir import kernel
from fissile.ir.errors import CompilerError
from fissile.ir.kernel import Block, Statement
from fissile.ir.prims import evaluate, result_type
from fissile.ir.types import BOOL, I64, POINTER, DType

Operand: TypeAlias = "Value | int | float"

_MOVABLE = frozenset(("add", "subtract", "multiply", "minimum", "maximum", "offset"))
#: For integers: the right operand that changes nothing.
_IDENTITIES = {"add": 0, "subtract": 0, "offset": 0, "multiply": 1, "quotient": 1}
#: For `int64` constants, which Python folds far sooner than NumPy.
_WHOLE: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "minimum": min,
    "maximum": max,
}


def _operator(op: str, swapped: bool = False) -> Callable[[Value, Operand], Value]:
    if swapped:
        return lambda self, other: self.builder.op(op, other, self)
    return lambda self, other: self.builder.op(op, self, other)


class Value:
    """One value for each lane. It is hashed by identity, so compare with `eq` and `ne`."""

    __slots__ = ("builder", "constant", "dtype", "level", "number")

    def __init__(self, builder: Builder, dtype: DType, level: int, constant: Any = None) -> None:
        self.builder = builder
        self.dtype = dtype
        #: How many blocks are open around its definition.
        self.level = level
        #: A NumPy scalar (an int for a pointer), if the value is a constant.
        self.constant = constant
        self.number = builder.count = builder.count + 1

    def __bool__(self) -> NoReturn:
        raise CompilerError("a kernel value has no truth while the kernel is built")

    def __add__(self, other: Operand) -> Value:
        """On a pointer, adds bytes."""
        return self.builder.op("offset" if self.dtype == POINTER else "add", self, other)

    def __neg__(self) -> Value:
        return self.builder.op("negative", self)

    def __invert__(self) -> Value:
        return self.builder.op("invert", self)

    def to(self, dtype: DType) -> Value:
        """A cast; between a pointer and `int64` it keeps the bits."""
        return self.builder.op("cast", self, dtype=dtype)

    def bits_as(self, dtype: DType) -> Value:
        return self.builder.op("bitcast", self, dtype=dtype)

    __radd__ = _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply")
    __floordiv__, __rfloordiv__ = _operator("quotient"), _operator("quotient", swapped=True)
    __mod__ = _operator("fmod")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __xor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", swapped=True)
    __rshift__ = _operator("right_shift")
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    eq, ne = _operator("equal"), _operator("not_equal")
    min, max = _operator("minimum"), _operator("maximum")


class Cell:
    """A mutable variable."""

    __slots__ = ("builder", "dtype", "number")

    def __init__(self, builder: Builder, dtype: DType) -> None:
        self.builder = builder
        self.dtype = dtype
        self.number = builder.count = builder.count + 1

    def get(self) -> Value:
        value = self.builder.fresh(self.dtype)
        self.builder.add(kernel.Get(value, self))
        return value

    def set(self, value: Operand) -> None:
        self.builder.add(kernel.Set(self, self.builder.value(value, self.dtype)))


class Builder:
    """Builds `self.function`."""

    def __init__(self, name: str, params: Sequence[DType], returns: DType | None = None) -> None:
        self.count = 0
        self.params = tuple([Value(self, dtype, 0) for dtype in params])
        self.function = kernel.Function(name, self.params, returns)
        self._blocks: list[Block] = [self.function.body]
        self._known: list[dict[tuple[Any, ...], Any]] = [{}]
        self._constants: dict[tuple[DType, bytes | int], Value] = {}

    # Values

    def fresh(self, dtype: DType) -> Value:
        return Value(self, dtype, len(self._blocks) - 1)

    def const(self, number: Any, dtype: DType = I64) -> Value:
        is_whole = type(number) is int
        if is_whole and (known := self._constants.get((dtype, number))) is not None:
            return known
        scalar = np.array(number, I64 if dtype == POINTER else dtype)[()]
        key = dtype, scalar.tobytes()
        if key not in self._constants:
            self._constants[key] = Value(self, dtype, 0, scalar)
        if is_whole:
            self._constants[dtype, number] = self._constants[key]
        return self._constants[key]

    def value(self, operand: Operand, dtype: DType = I64) -> Value:
        return operand if isinstance(operand, Value) else self.const(operand, dtype)

    def op(self, op: str, *operands: Operand, dtype: DType | None = None) -> Value:
        """A row of `fissile.ir.prims`, or `offset`."""
        beside = I64
        for operand in operands[op == "select" :]:
            if isinstance(operand, Value):
                beside = operand.dtype
                break
        args: tuple[Value, ...] = ()
        types: tuple[DType, ...] = ()
        constants = level = 0
        for operand in operands:
            if not isinstance(operand, Value):
                operand = self.const(operand, I64 if op == "offset" else beside)
            args, types = (*args, operand), (*types, operand.dtype)
            constants += operand.constant is not None
            level = max(level, operand.level)
        result = type_of(op, types, dtype)
        if op in ("cast", "bitcast") and args[0].dtype == result:
            return args[0]
        if op == "select" and args[0].constant is not None:
            return args[1] if args[0].constant else args[2]
        if constants == len(args) and POINTER not in (beside, result):
            if result is I64 and op in _WHOLE:
                whole = _WHOLE[op](int(args[0].constant), int(args[1].constant))
                return self.const((whole + (1 << 63)) % (1 << 64) - (1 << 63))
            return self.const(evaluate(op, result, *[arg.constant for arg in args]), result)
        if constants and result is BOOL and op in ("bitwise_and", "bitwise_or"):
            other, fixed = args if args[0].constant is None else args[::-1]
            return other if fixed.constant == (op == "bitwise_and") else fixed
        if constants and op in _IDENTITIES and result.kind != "f":
            if op in ("add", "multiply") and args[0].constant is not None:
                args = args[::-1]
            if args[1].constant == _IDENTITIES[op]:
                return args[0]
            if op == "multiply" and args[1].constant == 0:
                return args[1]
        movable = op in _MOVABLE and result in (I64, POINTER)
        return self._let(op, args, result, None, level if movable else None)

    def select(self, condition: Value, then: Operand, otherwise: Operand) -> Value:
        return self.op("select", condition, then, otherwise)

    def special(self, op: str, dtype: DType, *args: Value, detail: Any = None) -> Value:
        """One of `kernel.KERNEL_OPS`."""
        if op in ("scratch", "any", "count"):  # each depends on where it stands
            value = self.fresh(dtype)
            self.add(kernel.Let(value, op, args, detail))
            return value
        return self._let(op, args, dtype, detail, None)

    def symbol(self, name: str) -> Value:
        return self.special("symbol", POINTER, detail=name)

    def scratch(self, size: int) -> Value:
        return self.special("scratch", POINTER, detail=size)

    def shuffle(self, pattern: Sequence[int], *values: Value) -> Value:
        return self.special("shuffle", values[0].dtype, *values, detail=tuple(pattern))

    def lane(self, value: Value, lane: int) -> Value:
        return self.special("lane", value.dtype, value, detail=lane)

    def _let(
        self, op: str, args: tuple[Value, ...], dtype: DType, detail: Any, level: int | None
    ) -> Value:
        key = (op, dtype, detail, *args)
        value: Value | None = self._recall(key)
        if value is None:
            level = len(self._blocks) - 1 if level is None else level
            value = self._known[level][key] = Value(self, dtype, level)
            self._blocks[level].append(kernel.Let(value, op, args, detail))
        return value

    def _recall(self, key: tuple[Any, ...]) -> Any:
        for known in reversed(self._known):
            if (found := known.get(key)) is not None:
                return found
        return None

    # Memory and calls

    def cell(self, first: Operand, dtype: DType = I64) -> Cell:
        value = self.value(first, dtype)
        cell = Cell(self, value.dtype)
        self.add(kernel.Set(cell, value, declares=True))
        return cell

    def load(self, dtype: DType, pointer: Value, index: Operand = 0) -> Value:
        value = self.fresh(dtype)
        self.add(kernel.Load((value,), pointer, self.value(index)))
        return value

    def read(self, dtype: DType, pointer: Value, index: Operand, count: int = 1) -> list[Value]:
        """`count` consecutive items of memory that no longer changes: they are loaded once."""
        key = ("read", dtype, pointer, self.value(index), count)
        values: list[Value] | None = self._recall(key)
        if values is None:
            values = self._known[-1][key] = [self.fresh(dtype) for _ in range(count)]
            self.add(kernel.Load(tuple(values), pointer, self.value(index)))
        return values

    def store(self, pointer: Value, index: Operand, *values: Operand, **how: bool) -> None:
        items = tuple([self.value(value) for value in values])
        self.add(kernel.Store(pointer, self.value(index), items, **how))

    def atomic(
        self, op: str, dtype: DType, pointer: Value, *args: Operand, ordering: str = "seq_cst"
    ) -> Value:
        """`cas` takes (expected, new)."""
        value = self.fresh(dtype)
        items = tuple([self.value(arg, dtype) for arg in args])
        self.add(kernel.Atomic(value, op, pointer, items, ordering))
        return value

    def call(self, callee: str | Value, returns: DType, *args: Operand) -> Value:
        value = self.fresh(returns)
        self.add(kernel.Call(value, callee, tuple([self.value(arg) for arg in args])))
        return value

    def do(self, callee: str | Value, *args: Operand) -> None:
        """Calls a function that returns nothing."""
        self.add(kernel.Call(None, callee, tuple([self.value(arg) for arg in args])))

    # Control

    def add(self, statement: Statement) -> None:
        self._blocks[-1].append(statement)

    @contextmanager
    def _inside(self, statement: Statement, block: Block) -> Iterator[None]:
        self._blocks.append(block)
        self._known.append({})
        try:
            yield
        finally:
            self._blocks.pop()
            self._known.pop()
        self.add(statement)  # only now, so that what moved out of it comes first

    def _bound(self) -> Value:
        return Value(self, I64, len(self._blocks))

    @contextmanager
    def when(self, condition: Value, expected: bool | None = None) -> Iterator[None]:
        statement = kernel.If(condition, expected=expected)
        with self._inside(statement, statement.then):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` that has just ended."""
        statement = self._blocks[-1].pop()
        assert isinstance(statement, kernel.If)
        with self._inside(statement, statement.otherwise):
            yield

    @contextmanager
    def range(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        statement = kernel.For(self._bound(), *map(self.value, (start, stop, step)))  # type: ignore[arg-type]
        with self._inside(statement, statement.body):
            yield statement.index

    @contextmanager
    def loop(self) -> Iterator[None]:
        """Repeats until `stay_while` fails."""
        statement = kernel.Loop()
        with self._inside(statement, statement.body):
            yield

    def mark_programs_loop(self) -> kernel.For | kernel.Loop:
        """Says that the loop which has just ended is one of the program's own, and gives it."""
        statement = self._blocks[-1][-1]
        assert isinstance(statement, kernel.For | kernel.Loop)
        statement.is_programs = True
        return statement

    def stay_while(self, condition: Operand) -> None:
        """Leaves the innermost loop unless `condition` holds."""
        self.add(kernel.Leave(self.value(condition, BOOL)))

    @contextmanager
    def lanes(self, width: int) -> Iterator[Value]:
        statement = kernel.Lanes(self._bound(), width)
        with self._inside(statement, statement.body):
            yield statement.lane

    @contextmanager
    def parallel(self, count: Value, work: Value, number: int) -> Iterator[tuple[Value, Value]]:
        """Gives the task and the worker."""
        statement = kernel.Parallel(self._bound(), self._bound(), count, work, number)
        with self._inside(statement, statement.body):
            yield statement.task, statement.worker

    def fail(self, site: int | None, *values: Value) -> None:
        self.add(kernel.Fail(site, values))

    def ret(self, value: Operand | None = None) -> None:
        returns = self.function.returns
        self.add(
            kernel.Return(
                None if value is None else self.value(value, I64 if returns is None else returns)
            )
        )


@functools.cache
def type_of(op: str, operands: tuple[DType, ...], given: DType | None) -> DType:
    if op == "offset" and operands == (POINTER, I64):
        return POINTER
    if POINTER in operands and op in ("equal", "not_equal", "select", "cast"):
        found = result_type(op, tuple([I64 if t == POINTER else t for t in operands]), given)
        found = POINTER if op == "select" and found is not None else found
    else:
        found = result_type(op, operands, given)
    if found is None:
        raise CompilerError(f"ill-typed {op} on {[str(dtype) for dtype in operands]} in a kernel")
    return found
