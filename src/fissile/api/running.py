"""`run`, and the step from a program's flat results to what the user gets."""

from typing import Any

from fissile.language.data import Array
from fissile.language.tracing import Trace, close
from fissile.runtime.contexts import resolve


def run(x: Any, on: object = None, resident: bool = False) -> Any:
    """Computes an `Acc`, or a nest of them.

    The results are NumPy arrays and scalars, or `fs.Array`s if `resident`. An expression that has
    been run before in the same form reuses its kernels, whatever its data and sizes.
    """
    context = resolve(on)
    traced = close(x)
    return deliver(traced, resident, context.run(traced.program, traced.hidden))


def deliver(traced: Trace, resident: bool, results: list[Any]) -> Any:
    return traced.structure.build([Array(result) for result in results] if resident else results)
