"""Contexts, which run programs on one device each, and the names by which users choose them."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from fissile.ir.array import Program
from fissile.runtime.recall import Loaded, Recall

if TYPE_CHECKING:
    from fissile.lower.plan import Plan


class Strategy(NamedTuple):
    """How a context would run one call."""

    #: As it runs: optimised, unless it is interpreted.
    program: Program
    #: None where the program is interpreted.
    plan: Plan | None
    target: str
    vector_bits: int
    threads: int


class Context(ABC):
    """A back end is imported only when its context first needs it."""

    @abstractmethod
    def load(self, program: Program, fast_math: bool = False) -> Loaded:
        """`program`, ready to be called many times."""

    @abstractmethod
    def run(self, program: Program, args: Sequence[Any]) -> list[Any]:
        """The results of a program that was built for this one call."""

    @abstractmethod
    def strategy(self, program: Program, loaded: Any, args: list[Any]) -> Strategy:
        """How `loaded`, which `load` made of `program`, would run on `args`."""

    def counters(self) -> Mapping[str, int]:
        """What its back end has counted, by the names of `Stats`."""
        return {}

    @abstractmethod
    def clear_cache(self) -> None:
        """Forgets the kernels that it could find again."""


class ReferenceContext(Context):
    """Interprets each program exactly as it was traced."""

    def load(self, program: Program, fast_math: bool = False) -> Loaded:
        from fissile.backends import reference

        return partial(reference.run, program)

    def run(self, program: Program, args: Sequence[Any]) -> list[Any]:
        return self.load(program)(list(args))

    def strategy(self, program: Program, loaded: Any, args: list[Any]) -> Strategy:
        return Strategy(program, None, "reference", 0, 1)

    def clear_cache(self) -> None:
        """It keeps nothing."""


class CpuContext(Context):
    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads
        self._recall = Recall(self.load)
        self._started = False

    def load(self, program: Program, fast_math: bool = False) -> Any:
        from fissile.backends.cpu import targets
        from fissile.backends.cpu.executable import Executable

        self._started = True
        return Executable(program, fast_math, targets.default(), threads=self._threads)

    def run(self, program: Program, args: Sequence[Any]) -> list[Any]:
        from fissile.backends.cpu import targets

        return self._recall.run(program, args, targets.default())

    def strategy(self, program: Program, loaded: Any, args: list[Any]) -> Strategy:
        plan, target = loaded.plan_for(args), loaded.target
        return Strategy(plan.program, plan, target.name, target.vector_bits, loaded.threads)

    def counters(self) -> Mapping[str, int]:
        if not self._started:
            return {}
        from fissile.backends import cpu

        return cpu.counters()

    def clear_cache(self) -> None:
        self._recall.clear()


#: The context that each device's name stands for, fastest first.
NAMED: dict[str, Context] = {"cpu": CpuContext(), "reference": ReferenceContext()}


def resolve(on: object) -> Context:
    """The context that the argument `on` chooses."""
    if isinstance(on, Context):
        return on
    origin = ""
    if on is None:
        on, origin = os.environ.get("FISSILE_DEVICE") or next(iter(NAMED)), " in FISSILE_DEVICE"
    if isinstance(on, str) and on in NAMED:
        return NAMED[on]
    known = ", ".join(map(repr, NAMED))
    if isinstance(on, str):
        raise ValueError(f"unknown device {on!r}{origin}; the known ones are {known}")
    raise TypeError(f"`on` must name a device ({known}), but it is of type {type(on).__name__}")


def clear_cache() -> None:
    """Empties the kernel cache, on disk and in memory. Compiled functions keep their kernels."""
    from fissile.backends import store

    for context in NAMED.values():
        context.clear_cache()
    store.clear()
