"""What defines a workload, and when an answer to one is right."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# An array, or a namespace of array functions, of whichever system runs the workload.
Array: TypeAlias = Any
Namespace: TypeAlias = Any
Program: TypeAlias = Callable[..., Any]

_SEED = 2011


@dataclass(frozen=True)
class Setup:
    """Marks a form that compiles or prepares for itself.

    `build(namespace, *inputs)` is not timed. It returns the function of the inputs that is.
    """

    build: Callable[..., Program]


# A plain form is `form(namespace, *inputs)`, which the system compiles in its usual way.
Form: TypeAlias = Program | Setup


@dataclass(frozen=True)
class Workload:
    """One piece of work, in the best form for each system.

    `inputs(rng, scale)` makes the arguments, for work in proportion to `scale`. `forms` is keyed by
    system. The one for "numpy" must be plain: run in `float64`, it gives the right answer.
    """

    inputs: Callable[[np.random.Generator, float], tuple[Any, ...]]
    forms: Mapping[str, Form | None]
    # The floating-point operations for given inputs, where they, not memory, set the limit.
    flops: Callable[..., float] | None = None
    # The error allowed in a float, relative to its own size plus the mean size.
    tolerance: float = 1e-4
    # The share of items that may be wrong, where the work magnifies rounding without bound.
    outliers: float = 0.0

    def arguments(self, scale: float) -> tuple[Any, ...]:
        """The inputs, which are the same in every process."""
        return self.inputs(np.random.default_rng(_SEED), scale)

    def answer(self, arguments: Sequence[Any]) -> list[NDArray[Any]]:
        form = self.forms["numpy"]
        assert callable(form)
        wide = [a.astype(np.float64) if np.asarray(a).dtype == np.float32 else a for a in arguments]
        return as_arrays(form(np, *wide))

    def fault(self, found: Sequence[NDArray[Any]], answer: Sequence[NDArray[Any]]) -> str | None:
        """How `found` differs from the right answer, or None if it does not."""
        if (shapes := [a.shape for a in found]) != (right := [a.shape for a in answer]):
            return f"shapes {shapes}, where NumPy gives {right}"
        for ours, theirs in zip(found, answer):
            if theirs.dtype.kind == "f" and theirs.size:
                size = np.abs(theirs)
                close = np.abs(ours - theirs) <= self.tolerance * (size + size.mean())
            else:
                close = ours == theirs
            wrong = theirs.size - np.count_nonzero(close)
            if wrong > self.outliers * theirs.size:
                return f"{wrong} of {theirs.size} items differ from NumPy's"
        return None


def as_arrays(result: Any, fetch: Callable[[Any], Any] = np.asarray) -> list[NDArray[Any]]:
    """Any system's result, one array or a tuple of them, as NumPy arrays."""
    parts = result if isinstance(result, tuple) else (result,)
    return [np.asarray(fetch(part)) for part in parts]


def extent(full: int, scale: float, power: int = 1) -> int:
    """An extent for `scale` times the work, where work grows as that `power` of the extent."""
    return max(8, round(full * float(scale ** (1 / power))))


def uniform(rng: np.random.Generator, *shape: int) -> NDArray[np.float32]:
    return rng.random(shape, dtype=np.float32)
