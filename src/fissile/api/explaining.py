"""`explain`: what the compiler makes of a call, without running it."""

from __future__ import annotations

import textwrap
import types
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from fissile.api.jitting import Compiled
from fissile.ir.errors import Line
from fissile.runtime.contexts import Strategy

if TYPE_CHECKING:
    from fissile.lower.plan import Kernel


class Explanation:
    """Print it for the optimised program, its kernels, and why each stored array was stored."""

    def __init__(self, strategy: Strategy) -> None:
        self._strategy = strategy
        #: In the order in which they stand in the program.
        self.kernels: list[Kernel] = list(strategy.plan.kernels) if strategy.plan else []
        #: The machine that it is compiled for.
        self.target = strategy.target
        self.vector_bits = strategy.vector_bits
        #: The most threads that a kernel may use.
        self.threads = strategy.threads

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(section) for section in self._sections())

    def _sections(self) -> Iterator[Iterable[str]]:
        from fissile.ir.show import show

        plan = self._strategy.plan
        if plan is None:
            yield ["Interpreted as it was traced, with no kernels"]
        else:
            yield [
                f"{_several(len(self.kernels), 'kernel')} for {self.target}: "
                f"{self.vector_bits}-bit vectors, up to {_several(self.threads, 'thread')}"
            ]
        yield ["Program", textwrap.indent(show(self._strategy.program).rstrip(), "  ")]
        for number, kernel in enumerate(self.kernels, 1):
            yield [f"Kernel {number}: {kernel.kind}, {kernel.method}", *map(_quoted, kernel.lines)]
        if plan is not None and plan.stored:
            yield ["Stored arrays", *_reasons(plan.stored)]


def _several(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _quoted(line: Line) -> str:
    return f"  {line}  {line.text()}".rstrip()


def _reasons(stored: Iterable[tuple[Line | None, str]]) -> Iterator[str]:
    for line, reason in stored:
        yield f"  {reason}"
        if line is not None:
            yield f"  {_quoted(line)}"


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
    return Explanation(compiled._strategy(args, kwargs))
