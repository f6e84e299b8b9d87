"""An explanation as text and as HTML."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

from fissile.api.reports.markup import Markup, fragment, source, tag
from fissile.api.reports.stored import outside_kernels, stored_arrays
from fissile.api.reports.summary import summary
from fissile.diagnostics.units import several
from fissile.ir.array import Op
from fissile.ir.array.nesting import Nesting
from fissile.ir.array.node import Node
from fissile.ir.array.show import outline
from fissile.ir.errors import Line
from fissile.lower.plan import Kernel
from fissile.runtime.contexts import Strategy

#: A program of more lines than this starts folded away in a notebook.
_MOST_UNFOLDED = 40


class Report:
    def __init__(
        self,
        strategy: Strategy,
        names: Sequence[str],
        host_calls: Sequence[tuple[str, Line | None]],
    ) -> None:
        """`names` are those of the first inputs."""
        program, plan = strategy.program, strategy.plan
        nesting = Nesting(program.inputs + program.roots)
        self.headline, self.sections = _headline(strategy), strategy.sections
        self.kernels = plan.kernels if plan else []
        self.summary = "\n".join([self.headline, *(summary(program, self.kernels) if plan else ())])
        remarks = _launches(outside_kernels(nesting), self.kernels)
        self.program, texts = outline(program, names, remarks)
        self.stored = stored_arrays(program, nesting, texts, plan.stored) if plan else []
        self.serial = plan.serial if plan else []
        self.host_calls = host_calls

    def as_text(self) -> str:
        parts = [[self.summary], [self.program]]
        for number, kernel in enumerate(self.kernels, 1):
            parts.append([f"Kernel {number}: {kernel.kind}, {kernel.method}"])
            parts[-1] += map(_quoted, kernel.lines)
        if self.host_calls:
            parts.append(["Host calls"])
        for name, line in self.host_calls:
            parts[-1] += [f"  {name}", *([f"  {_quoted(line)}"] if line else [])]
        if self.stored:
            parts.append(["Stored arrays"])
        for name, line, reason in self.stored:
            parts[-1] += [f"  {name}: {reason}", *([f"  {_quoted(line)}"] if line else [])]
        if self.serial:
            parts.append(["Serial loops"])
        for loop in self.serial:
            parts[-1] += [_quoted(loop.line)] if loop.line else []
            parts[-1] += [f"    {loop.reason}", *[f"  {_quoted(line)}" for line in loop.lines]]
        parts += [[title, textwrap.indent(text, "  ")] for title, text in self.sections]
        return "\n\n".join("\n".join(part) for part in parts)

    def as_html(self) -> Markup:
        kernels = [
            (f"{kernel.kind} #{number}", kernel.method, kernel.lines)
            for number, kernel in enumerate(self.kernels, 1)
        ]
        stored = [(name, reason, [line] if line else []) for name, line, reason in self.stored]
        serial = [
            (loop.kind, loop.reason, [*filter(None, [loop.line]), *loop.lines])
            for loop in self.serial
        ]
        calls = [(name, "", [line] if line else []) for name, line in self.host_calls]
        rows = (
            _rows("Kernels", kernels) + _rows("Host calls", calls) + _rows("Stored arrays", stored)
        )
        short = self.program.count("\n") < _MOST_UNFOLDED
        return fragment(
            tag("p", tag("b", self.headline)),
            tag("table", *rows, *_rows("Serial loops", serial)),
            *[_folded(title, text, True) for title, text in self.sections],
            _folded("Program", self.program, short),
        )


def _headline(strategy: Strategy) -> str:
    if strategy.plan is None:
        return "Interpreted as it was traced, with no kernels"
    headline = f"{several(len(strategy.plan.kernels), 'kernel')} for {strategy.target}"
    if not strategy.vector_bits:
        return headline
    threads = several(strategy.threads, "thread")
    return f"{headline}: {strategy.vector_bits}-bit vectors, up to {threads}"


def _launches(ops: list[Op], kernels: list[Kernel]) -> dict[Node, str]:
    """The kernels of each operation. Lowering works on a rewritten program, so they are matched
    by kind and line, and left out where that is ambiguous."""
    alike: dict[tuple[str, Line | None], tuple[list[Op], list[int]]] = defaultdict(lambda: ([], []))
    for op in ops:
        alike[op.noun, op.line][0].append(op)
    for number, kernel in enumerate(kernels, 1):
        alike[kernel.kind, kernel.line][1].append(number)
    remarks: dict[Node, str] = {}
    for own, numbers in alike.values():
        if len(own) == len(numbers):
            remarks |= {op: f"kernel {number}" for op, number in zip(own, numbers)}
        elif len(own) == 1 and numbers:
            remarks[own[0]] = f"kernels {', '.join(map(str, numbers))}"
    return remarks


def _quoted(line: Line) -> str:
    return f"  {line}  {line.text()}".rstrip()


def _rows(title: str, items: Sequence[tuple[str, str, Sequence[Line]]]) -> list[Markup]:
    rows = [
        tag("tr", tag("td", tag("code", name)), tag("td", words), tag("td", *map(source, lines)))
        for name, words, lines in items
    ]
    return [tag("tr", tag("th", title, colspan=3), class_="fs-group"), *rows] if rows else []


def _folded(title: str, text: str, is_open: bool) -> Markup:
    state = {"open": ""} if is_open else {}
    return tag("details", tag("summary", title), tag("pre", text), **state)
