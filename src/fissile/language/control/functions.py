"""Functions that differ between the paths of a branch or a loop. Each goes through as a number.

g = np.sin if c else model.step     ->  number = 0 if c else 1
g(x)                                    np.sin(x) if number < 1 else model.step(x)
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from fissile.ir.array import build
from fissile.ir.array.node import Node
from fissile.language.interop.proxies import ChosenFunction
from fissile.language.memory.slots import variables_of
from fissile.language.objects import kinds
from fissile.language.operands import node_of
from fissile.language.pytrees import Builder, Custom
from fissile.language.trace.state import current
from fissile.language.values import Exp, weak_scalar


class _Options(Builder):
    """The functions that one place in a value has on some path."""

    def __init__(self) -> None:
        self.functions: list[Any] = []

    def __str__(self) -> str:
        return "a function"

    def number(self, function: Any) -> int:
        for at, known in enumerate(self.functions):
            if _is_same(known, function):
                return at
        self.functions.append(function)
        return len(self.functions) - 1

    def build(self, parts: Sequence[Any]) -> Any:
        (number,) = parts
        if isinstance(number, Exp) or type(self.functions[number]) is MethodType:
            return ChosenFunction(number, tuple(self.functions))
        return self.functions[number]


def _is_same(one: Any, other: Any) -> bool:
    """Each read of a method makes a new object, and a loop would meet new ones for ever."""
    if type(one) is type(other) is MethodType:
        return one.__func__ is other.__func__ and one.__self__ is other.__self__
    return one is other


class Join:
    """The functions that go into one branch or loop."""

    def __init__(self, is_older: Callable[[Any], bool], is_loop: bool) -> None:
        self._is_older, self._is_loop = is_older, is_loop
        self._options: dict[Hashable, _Options] = defaultdict(_Options)

    @property
    def count(self) -> int:
        return sum([len(each.functions) for each in self._options.values()])

    def can_choose(self, value: Any) -> bool:
        """Whether `value` is a function that holds nothing that the branch or step has made."""
        if current.world is None:
            return False
        if isinstance(value, ChosenFunction):
            return all(map(self.can_choose, value.options))
        if type(value) is MethodType:
            is_older = self._is_older(value.__self__) or isinstance(value.__self__, type)
            return is_older and self.can_choose(value.__func__)
        if type(value) is FunctionType:
            return not _is_made(value) or self._is_older(value) or self._is_portable(value)
        if type(value) in (np.ufunc, BuiltinFunctionType, type(np.sum)):
            return not kinds.is_bound_built_in(value)
        return type(value) is functools.partial and self._is_older(value)

    def _is_portable(self, function: FunctionType) -> bool:
        """For one that the branch has made."""
        held = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        cells = [slot.holder for slot in variables_of(function)]
        return (
            not (self._is_loop or vars(function))
            and kinds.is_immutable(held)
            and all(self._is_older(x) or id(x) in current.world.cells for x in cells)
        )

    def numbered(self, function: Any, place: Hashable) -> Custom:
        options = self._options[place]
        if not isinstance(function, ChosenFunction):
            return Custom(options, [options.number(function)])
        number: Node = build.const(0)
        for old, each in enumerate(function.options):
            is_this = build.prim("equal", node_of(function.number), build.const(old))
            number = build.prim("select", is_this, build.const(options.number(each)), number)
        return Custom(options, [weak_scalar(number)])


def _is_made(function: FunctionType) -> bool:
    """Whether the traced code may have made it."""
    return id(function) not in current.world.known and "<locals>" in function.__code__.co_qualname
