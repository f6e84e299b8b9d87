"""What a schedule is, and what it is chosen from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from fissile.ir.array.node import Node

if TYPE_CHECKING:  # Targets import this, even in a process that compiles nothing.
    from fissile.analysis.layouts import Layouts
    from fissile.ir.kernel.builder import Builder, Value

_Target = TypeVar("_Target")


class Schedule:
    """How an operation runs. Each kind is a frozen dataclass, and `str` gives it in words."""


class Level(Enum):
    HOST = "outside every kernel"
    TASK = "inside a kernel, on scalars"
    LANES = "inside a vector loop"


@dataclass(frozen=True)
class Setting(Generic[_Target]):
    """Where an operation stands."""

    target: _Target
    layouts: Layouts
    fast_math: bool
    level: Level = Level.HOST
    #: The ids of the variables that have their values there, and of those bound outside the kernel.
    bound: frozenset[int] = frozenset()
    host_ids: frozenset[int] = frozenset()

    def knows(self, node: Node) -> bool:
        return node.free <= self.bound


class RunTime(Protocol):
    """What a formula may read of the running call."""

    @property
    def k(self) -> Builder: ...

    def knows(self, node: Node) -> bool: ...

    def value(self, node: Node) -> Value: ...

    def values(self, nodes: Sequence[Node]) -> list[Value]: ...
