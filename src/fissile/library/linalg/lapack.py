"""Calls to LAPACK, through `np.linalg` and a `Foreign` node: on the host, between kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fissile.ir.array import Foreign
from fissile.ir.array.node import Nodes
from fissile.ir.errors import Line, Unsupported, at_line
from fissile.ir.types import F16, F64, DType
from fissile.language.mutation.views import reshape_node
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import wrap
from fissile.library.arrays import as_array
from fissile.library.elementwise.elements import astype


@dataclass(frozen=True)
class _Routine:
    name: str
    options: tuple[tuple[str, Any], ...]
    dtypes: tuple[DType, ...]
    line: Line | None

    @property
    def __name__(self) -> str:
        return f"LAPACK through numpy.linalg.{self.name}"

    def __call__(self, *values: Any) -> tuple[Any, ...]:
        try:
            with np.errstate(all="ignore"):
                found = getattr(np.linalg, self.name)(*values, **dict(self.options))
        except np.linalg.LinAlgError as error:
            raise np.linalg.LinAlgError(at_line(f"{self.name}: {error}", self.line)) from None
        results = found if isinstance(found, tuple) else (found,)
        return tuple([np.asarray(*pair) for pair in zip(results, self.dtypes, strict=True)])


def is_reachable() -> bool:
    """Whether LAPACK can be called from here, which it cannot in a scalar function."""
    return not scope.in_scalar_function()


def inexact(x: Any, least_rank: int = 2) -> Any:
    """`x` in a type that LAPACK takes."""
    array = as_array(x)
    if array.ndim < least_rank:
        message = f"the array must have at least {least_rank} axes, not {array.ndim}"
        raise mistake(np.linalg.LinAlgError, message)
    if array.dtype == F16:
        raise mistake(TypeError, "LAPACK has no float16: use astype")
    return array if array.dtype.kind in "fc" else astype(array, F64)


def call(
    name: str, args: Sequence[Any], *results: tuple[DType, Nodes | int], **options: Any
) -> list[Any]:
    """`np.linalg`'s function of that `name`. Each result has a type, and a shape or else a rank."""
    if not is_reachable():
        message = f"linalg.{name} calls LAPACK, which a scalar function cannot"
        raise mistake(Unsupported, f"{message}: call it once, on the stack of all the matrices")
    types = tuple([(t, shape if isinstance(shape, int) else len(shape)) for t, shape in results])
    line = scope.user_line()
    routine = _Routine(name, tuple(options.items()), tuple([t for t, _ in types]), line)
    made = Foreign(scope.anchor(), tuple([arg.node for arg in args]), routine, types)
    pairs = zip(scope.results(made), results, strict=True)
    return [
        wrap(n if isinstance(shape, int) else reshape_node(n, shape)) for n, (_, shape) in pairs
    ]
