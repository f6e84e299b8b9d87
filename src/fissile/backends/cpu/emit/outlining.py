"""Which of the host's loops become functions of their own, so that the rest of it stays cold.

    main: a = ...; for i: ...; b = ...      ->      main: a = ...; loop(a); b = ...

LLVM optimises whole functions, and most of a plan's host steps run only once.
"""

from collections.abc import Iterator
from enum import IntEnum

from fissile.ir import kernel
from fissile.ir.kernel.builder import Cell

#: A nest that launches kernels, with more steps than this, spends its time in those kernels.
_MOST_STEPS_OF_A_TIGHT_NEST = 1500


class Heat(IntEnum):
    """How much of LLVM's work some code repays."""

    COLD = 0
    WARM = 1
    HOT = 2


def heat_of(statement: kernel.Statement) -> Heat:
    if not kernel.is_programs_loop(statement):
        return Heat.COLD
    steps = list(_host_steps(statement))
    launches = any(isinstance(step, kernel.Parallel) for step in steps)
    is_tight = (
        any(map(kernel.is_programs_loop, steps)) and len(steps) <= _MOST_STEPS_OF_A_TIGHT_NEST
    )
    return Heat.HOT if is_tight or not launches else Heat.WARM


def outer_cells(loop: kernel.Statement) -> list[Cell]:
    """The cells from outside that `loop` reads or writes."""
    steps = [step for step in _host_steps(loop) if isinstance(step, kernel.Get | kernel.Set)]
    own = {step.cell for step in steps if isinstance(step, kernel.Set) and step.declares}
    return list(dict.fromkeys(step.cell for step in steps if step.cell not in own))


def _host_steps(statement: kernel.Statement) -> Iterator[kernel.Statement]:
    pending = [statement]
    while pending:
        for block in pending.pop().blocks():
            yield from block
            pending += [step for step in block if not isinstance(step, kernel.Parallel)]
