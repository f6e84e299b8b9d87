"""Calls to LAPACK, through `np.linalg` and a `Foreign` node: on the host, between kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fissile.ir.array import Foreign, Reshape
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.ir.types import BOOL, F16, F64, DType
from fissile.language.memory.places import remap
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import wrap
from fissile.library.arrays import as_array
from fissile.library.elementwise.elements import astype

#: What NumPy says when a routine fails.
_FAILURES = {
    "cholesky": "Matrix is not positive definite",
    "lstsq": "SVD did not converge in Linear Least Squares",
    **dict.fromkeys(("inv", "solve"), "Singular matrix"),
    **dict.fromkeys(("eigh", "eigvalsh"), "Eigenvalues did not converge"),
    **dict.fromkeys(("svd", "svdvals"), "SVD did not converge"),
}


@dataclass(frozen=True)
class _Routine:
    """Its last result says whether it has failed, so that the program raises the error itself."""

    name: str
    options: tuple[tuple[str, Any], ...]
    dtypes: tuple[DType, ...]

    @property
    def __name__(self) -> str:
        return f"LAPACK through numpy.linalg.{self.name}"

    def __call__(self, matrix: Any, *others: Any) -> tuple[Any, ...]:
        function, has_failed = partial(getattr(np.linalg, self.name), **dict(self.options)), False
        with np.errstate(all="ignore"):
            try:
                found = function(matrix, *others)
            except np.linalg.LinAlgError:  # the results must still have their shapes
                identity = np.broadcast_to(
                    np.eye(*matrix.shape[-2:], dtype=matrix.dtype), matrix.shape
                )
                found, has_failed = function(identity, *map(np.zeros_like, others)), True
        results = (*found, has_failed) if isinstance(found, tuple) else (found, has_failed)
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


@scope.one_operation()
def call(
    name: str, args: Sequence[Any], *results: tuple[DType, Nodes | int], **options: Any
) -> list[Any]:
    """`np.linalg`'s function of that `name`. Each result has a type, and a shape or else a rank."""
    if not is_reachable():
        message = f"linalg.{name} calls LAPACK, which a scalar function cannot"
        raise mistake(Unsupported, f"{message}: call it once, on the stack of all the matrices")
    *found, has_failed = run(scope.anchor(), name, [arg.node for arg in args], results, options)
    require_success(name, has_failed)
    return [checked(node) for node in found]


def run(
    anchor: Node,
    name: str,
    args: Sequence[Node],
    results: Sequence[tuple[DType, Nodes | int]],
    options: Mapping[str, Any],
) -> Nodes:
    """The results, and whether it has failed."""
    ranks = [(t, shape if isinstance(shape, int) else len(shape)) for t, shape in results]
    types = (*ranks, (BOOL, 0))
    routine = _Routine(name, tuple(options.items()), tuple([t for t, _ in types]))
    *found, has_failed = scope.results(Foreign(anchor, tuple(args), routine, types))
    shaped = [
        node
        if isinstance(shape, int) or not shape
        else Reshape(anchor, node, shape).mark(node.line)
        for node, (_, shape) in zip(found, results, strict=True)
    ]
    return *shaped, has_failed


def require_success(name: str, has_failed: Node) -> None:
    if name in _FAILURES:
        site = scope.site(np.linalg.LinAlgError, f"{name}: {_FAILURES[name]}")
        scope.require(prim("invert", has_failed), site)


def checked(node: Node) -> Any:
    """`node` as a value that bears the check, if no scope is there to hold that."""
    if scope.scopes() or not node.rank:
        return wrap(scope.carry_checks(node))
    return wrap(remap(node, node.shape, lambda at: [scope.pin(index) for index in at]))
