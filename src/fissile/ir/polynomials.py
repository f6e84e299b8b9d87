"""Estimates as functions of the sizes of a call's arguments, which native code can evaluate."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any, TypeAlias


class Code(IntEnum):
    """An instruction of a stack machine on floats."""

    #: Pushes its first operand.
    CONSTANT = 0
    #: Pushes the extent of an argument along an axis, or for the axis -1 its value.
    SIZE = 1
    ADD = 2
    MULTIPLY = 3
    MAXIMUM = 4
    MINIMUM = 5


_MEANINGS: dict[Code, Callable[[float, float], float]] = {
    Code.ADD: operator.add,
    Code.MULTIPLY: operator.mul,
    Code.MAXIMUM: max,
    Code.MINIMUM: min,
}
#: Instructions, each with two operands.
Factor: TypeAlias = tuple[tuple[Code, float, int], ...]
#: The most instructions in a factor, which bounds the stack.
LONGEST = 256


def constant(value: float) -> Factor:
    return ((Code.CONSTANT, value, 0),)


def size(position: int, axis: int) -> Factor:
    return ((Code.SIZE, position, axis),)


def joined(code: Code, first: Factor, *others: Factor) -> Factor:
    for other in others:
        if first == other and code in (Code.MAXIMUM, Code.MINIMUM):
            continue
        first = (*first, *other, (code, 0, 0))
    return first if _varies(first) else constant(_value(first, ()))


def _varies(factor: Factor) -> bool:
    return any(code == Code.SIZE for code, _, _ in factor)


def _value(instructions: Iterable[tuple[Code, float, int]], args: Sequence[Any]) -> float:
    stack: list[float] = []
    for code, first, axis in instructions:
        if code == Code.SIZE:
            stack.append(float(args[int(first)] if axis < 0 else args[int(first)].shape[axis]))
        else:
            stack.append(
                first if code == Code.CONSTANT else _MEANINGS[code](stack.pop(), stack.pop())
            )
    return stack.pop()


class Polynomial(dict[tuple[Factor, ...], float]):
    """The coefficient of each product. A factor that is negative counts as 0."""

    def add(self, factors: Sequence[Factor], coefficient: float) -> None:
        for factor in factors:
            coefficient *= 1 if _varies(factor) else max(0, _value(factor, ()))
        if coefficient:
            key = tuple(sorted(filter(_varies, factors)))
            self[key] = self.get(key, 0) + coefficient

    @staticmethod
    def sum(*weighted: tuple[float, "Polynomial"]) -> "Polynomial":
        total = Polynomial()
        for weight, polynomial in weighted:
            for factors, coefficient in polynomial.items():
                total.add(factors, weight * coefficient)
        return total

    def instructions(self) -> Iterator[tuple[Code, float, int]]:
        yield from constant(0)
        for factors, coefficient in self.items():
            yield from constant(coefficient)
            for factor in factors:
                yield from (*factor, *constant(0), (Code.MAXIMUM, 0, 0), (Code.MULTIPLY, 0, 0))
            yield Code.ADD, 0, 0

    def at(self, args: Sequence[Any]) -> float:
        return _value(self.instructions(), args)
