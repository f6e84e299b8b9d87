"""`explain`: what the compiler makes of a call, without running it."""

from __future__ import annotations

import functools
import itertools
import types
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fissile.api.jitting import Compiled
from fissile.ir.errors import Line

if TYPE_CHECKING:
    from fissile.api.reports.explanation import Report
    from fissile.api.reports.stored import StoredArray
    from fissile.language.tracing import Trace
    from fissile.passes.loops.recognition import SerialLoop
    from fissile.runtime.contexts import Strategy
    from fissile.schedule.base import Schedule


class Code(str):
    """Text that a prompt or a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class KernelReport:
    #: From 1, as in the printed explanation and in a profile.
    number: int
    #: The operation at its root: "generate", "fold", ...
    kind: str
    #: How it runs, in words.
    method: str
    #: The user's lines that were fused into it.
    lines: tuple[Line, ...]
    #: What `method` says, as data; None for a fixed step of an algorithm, such as a pass of a sort.
    schedule: Schedule | None = field(repr=False, compare=False)
    #: Whether several threads may share it.
    parallel: bool
    _strategy: Strategy = field(repr=False, compare=False)

    def code(self, language: str | None = None) -> Code:
        """This kernel's part of `Explanation.code`."""
        return _code(self._strategy, language, self.number - 1)


class Explanation:
    """Print it for a summary, the optimised program, its kernels, and why arrays are stored."""

    def __init__(
        self,
        strategy: Strategy,
        names: Sequence[str] = (),
        host_calls: Sequence[tuple[str, Line | None]] = (),
    ) -> None:
        self._strategy, self._names = strategy, names
        #: The name and the line of each call that Python makes while the program runs.
        self.host_calls = list(host_calls)
        #: In the order in which they stand in the program.
        self.kernels = [
            KernelReport(number, k.kind, k.method, k.lines, k.schedule, k.parallel, strategy)
            for number, k in enumerate(strategy.plan.kernels if strategy.plan else (), 1)
        ]
        #: The machine that it is compiled for.
        self.target = strategy.target
        self.vector_bits = strategy.vector_bits
        #: The most threads that a kernel may use.
        self.threads = strategy.threads
        #: What `code` can show.
        self.languages = tuple(strategy.listings)

    @property
    def summary(self) -> Code:
        """The start of the printed explanation: a line for each kernel and loop."""
        return Code(self._report.summary)

    @property
    def stored(self) -> list[StoredArray]:
        """The arrays that are written to memory outside the kernels that read them."""
        return self._report.stored

    @property
    def serial(self) -> list[SerialLoop]:
        """The loops whose steps run in turn, each with the dependence that keeps it so."""
        return self._report.serial

    def code(self, language: str | None = None) -> Code:
        """The generated code, with the steps between the kernels.

        `language` is one of `languages`, by default the last, which is the closest to the machine.
        """
        return _code(self._strategy, language, None)

    @functools.cached_property
    def _report(self) -> Report:
        from fissile.api.reports.explanation import Report

        return Report(self._strategy, self._names, self.host_calls)

    def __repr__(self) -> str:
        return self._report.as_text()

    def _repr_html_(self) -> str:
        return self._report.as_html()


def _code(strategy: Strategy, language: str | None, position: int | None) -> Code:
    listings = strategy.listings
    if not listings:
        raise ValueError(
            f"no code is generated for {strategy.target}; explain the function on another device"
        )
    if language is not None and language not in listings:
        known = ", ".join(map(repr, listings))
        raise ValueError(f"code for {strategy.target} is shown as {known}, not as {language!r}")
    return Code(listings[language or list(listings)[-1]](position))


def _names(traced: Trace) -> list[str]:
    """What the function calls the inputs that it finds by name, which come first."""
    named = itertools.takewhile(lambda source: hasattr(source, "guard"), traced.sources)
    return [source.guard.name for source in named]  # type: ignore[attr-defined]


def explain(f: Any, /, *args: Any, **kwargs: Any) -> Explanation:
    """What `f(*args)` compiles to. `f` is a function, jitted or not, or an `Acc`.

    A jitted function is explained for its own device and options, and anything else for the
    default device.
    """
    if isinstance(f, types.MethodType) and isinstance(f.__func__, Compiled):
        f, args = f.__func__, (f.__self__, *args)
    if not callable(f) and (args or kwargs):
        raise TypeError(f"explain got arguments for a {type(f).__name__}, which is no function")
    compiled = f if isinstance(f, Compiled) else Compiled(f if callable(f) else lambda: f)
    traced, strategy = compiled._strategy(args, kwargs)
    return Explanation(strategy, _names(traced), traced.effects.calls)
