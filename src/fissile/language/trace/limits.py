"""How large a program may be. Past a limit it is refused while it is traced, which is quick."""

from collections.abc import Iterator

import numpy as np

from fissile.diagnostics import progress
from fissile.ir.array import Input
from fissile.ir.array.node import Node
from fissile.ir.errors import Unsupported
from fissile.language.trace import error_state
from fissile.language.trace.scope import mistake, scopes
from fissile.language.trace.speculation import assumed
from fissile.language.trace.state import current

#: As in NumPy.
MOST_AXES = 64
#: The steps of one Python loop that traces operations.
MOST_STEPS = 20_000
#: The `Acc`s and `Exp`s that one trace makes.
MOST_VALUES = 200_000
#: Outside `jit` there is no trace to count, so the longest path in the graph stands in.
_DEEPEST = 200_000
#: The numbers and arrays in the arguments of one call.
MOST_ARGUMENTS = 10_000
#: The assumption that the inputs' extents are constants, so that a recursion on them ends.
FIXED_SIZES = "extents are constants"
#: The values of such a trace, which may grow with the data, and is compiled for each size.
_MOST_FOR_ONE_SIZE = 10_000

_TOO_LARGE = (
    "the program is too large: a Python loop or a recursion has been unrolled into tens of "
    "thousands of operations. To make it a run-time loop, put it under fs.jit as a `for` over a "
    "range that keeps only numbers and arrays from step to step, or use fs.for_loop or fs.generate"
)


def admit(node: Node) -> Node:
    """`node`, which is about to become a value of the user's."""
    if node.rank > MOST_AXES:
        message = f"an array has at most {MOST_AXES} axes, but this one would have {node.rank}"
        raise mistake(ValueError, message)
    if open_ := scopes():
        open_[0].size += 1
        if open_[0].size > MOST_VALUES:
            raise mistake(Unsupported, _TOO_LARGE)
        if not open_[0].size % 64:
            progress.report("values traced", open_[0].size)
            if open_[0].size > _MOST_FOR_ONE_SIZE and assumed(FIXED_SIZES):
                message = "the recursion makes too many calls to be unrolled for arrays this large"
                raise mistake(Unsupported, f"{message}: write a loop over its levels")
            foreseen = current.recursions.foreseen(open_[0].size) if current.recursions else 0
            if foreseen > 2 * MOST_VALUES and open_[0].size > MOST_VALUES // 20:
                open_[0].size = MOST_VALUES  # a refusal made just once might only end a trial
        if not (error_state.is_passive() or isinstance(node, Input)):
            error_state.require_passive(np.geterr())
    elif node.depth > _DEEPEST:
        raise mistake(Unsupported, _TOO_LARGE)
    return node


def values_so_far() -> int:
    return scopes()[0].size if scopes() else 0


def positions(length: int) -> Iterator[int]:
    """For iterating over an array in Python. A loop that ends early may have a longer array."""
    yield from range(min(length, MOST_STEPS))
    if length > MOST_STEPS:
        raise mistake(
            Unsupported,
            f"Python would take this array of {length:,} items apart, and the limit is "
            f"{MOST_STEPS:,}: use whole-array operations, fs.map or fs.fold",
        )


def require_few_arguments(count: int) -> None:
    if count > MOST_ARGUMENTS:
        raise mistake(
            Unsupported,
            f"the arguments hold more than {MOST_ARGUMENTS:,} separate numbers and arrays: "
            "make a long list into one array first, with np.array",
        )
