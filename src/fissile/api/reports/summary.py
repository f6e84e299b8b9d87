"""The table that opens an explanation: each kernel and loop, in the order of the user's source."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fissile.analysis.loop_nests import in_kernel, nests_of
from fissile.api.reports.markup import place
from fissile.ir.array import For, Program, While
from fissile.ir.array.walk import nodes_of
from fissile.ir.errors import Line
from fissile.lower.plan import Kernel

#: With the headline, it fits a terminal of 24 lines.
_MOST_ROWS = 20


class _Row(NamedTuple):
    line: Line | None
    what: str
    parallel: bool
    how: str


def summary(program: Program, kernels: Sequence[Kernel]) -> list[str]:
    rows = [*_loops(program, kernels), *_operations(kernels)]
    rows.sort(key=lambda row: (row.line is None, row.line))
    cells = [
        (place(row.line), row.what, "parallel" if row.parallel else "serial", row.how)
        for row in rows[:_MOST_ROWS]
    ]
    widths = [max(map(len, column)) for column in zip(*cells)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return lines + [f"  and {len(rows) - _MOST_ROWS} more"] * (len(rows) > _MOST_ROWS)


def _operations(kernels: Sequence[Kernel]) -> Iterator[_Row]:
    """Neighbouring kernels of one kind and line, such as the passes of a sort, share a row."""
    numbered = enumerate(kernels, 1)
    for (kind, line), group in itertools.groupby(numbered, lambda n: (n[1].kind, n[1].line)):
        numbers, own = zip(*group)
        span = f"{numbers[0]}-{numbers[-1]}" if len(own) > 1 else numbers[0]
        # A fixed step of an algorithm says little about the whole.
        methods = [kernel.method for kernel in own if kernel.schedule or len(own) == 1]
        how = methods[0] + ", ..." * (len(set(methods)) > 1) if methods else "in several passes"
        yield _Row(line, f"{kind} #{span}", any(kernel.parallel for kernel in own), how)


def _loops(program: Program, kernels: Sequence[Kernel]) -> Iterator[_Row]:
    """Those that are not kernels themselves. Copies of one loop share a row."""
    launched, nests = {(kernel.kind, kernel.line) for kernel in kernels}, nests_of(program)
    rows: dict[_Row, None] = {}
    for loop in reversed(nodes_of(program)):
        if isinstance(loop, For | While) and (loop.noun, loop.line) not in launched:
            inside = in_kernel(nests.of(loop))
            how = "step by step, for each item of a kernel" if inside else "step by step"
            rows[_Row(loop.line, "while" if isinstance(loop, While) else "for", False, how)] = None
    yield from rows
