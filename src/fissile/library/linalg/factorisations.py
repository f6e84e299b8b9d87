"""The functions of `fs.linalg` that factorise. Each takes a matrix, or a stack of them."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fissile.ir.array.build import prim
from fissile.ir.types import F64, I32, I64, part_type
from fissile.language.broadcasting import broadcast_shapes
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import weak_scalar
from fissile.library.argument_checks import demand, demand_equal
from fissile.library.arrays import as_array, common_type, known, one_of
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.ufuncs import maximum
from fissile.library.linalg import lapack, small
from fissile.library.linalg.stacks import factorise
from fissile.library.reductions import basic


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def _square(x: Any) -> Any:
    a = lapack.inexact(x)
    *_, rows, columns = a.shape
    message = "the matrix must be square, not {} by {}"
    demand(rows == columns, message, rows, columns, error=np.linalg.LinAlgError)
    return a


def _flag(value: Any, name: str) -> bool:
    return bool(known(value, f"`{name}`"))


@scope.one_operation()
def cholesky(x: Any, /, *, upper: bool = False) -> Any:
    """The lower triangular `L` for which `L @ L.conj().mT` is the positive definite `x`."""
    a, is_upper = _square(x), _flag(upper, "upper")
    routine = partial(small.cholesky, upper=is_upper)
    shape = a.extents[-2:]
    return factorise("cholesky", routine, [a], a.extents[:-2], [(a.dtype, shape)], upper=is_upper)[
        0
    ]


@scope.one_operation()
def det(x: Any, /) -> Any:
    """The determinant."""
    a = _square(x)
    return factorise("det", small.det, [a], a.extents[:-2], [(a.dtype, ())])[0]


@scope.one_operation()
def slogdet(x: Any, /) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its size."""
    a = _square(x)
    results = [(a.dtype, ()), (part_type(a.dtype), ())]
    return SlogdetResult(*factorise("slogdet", small.slogdet, [a], a.extents[:-2], results))


@scope.one_operation()
def inv(x: Any, /) -> Any:
    """The inverse."""
    a = _square(x)
    return factorise("inv", small.inv, [a], a.extents[:-2], [(a.dtype, a.extents[-2:])])[0]


@scope.one_operation()
def solve(x1: Any, x2: Any, /) -> Any:
    """The `x` for which `x1 @ x` is `x2`: one vector, or a stack of matrices."""
    a, b = _square(x1), lapack.inexact(x2, 1)
    own = b.extents[-2:]
    demand_equal(a.extents[-1], own[0], "the matrix has {} rows, but the right side has {}")
    batch = broadcast_shapes(a.extents[:-2], b.extents[:-2])
    return factorise("solve", small.solve, [a, b], batch, [(common_type(a.node, b.node), own)])[0]


@scope.one_operation()
def lstsq(x1: Any, x2: Any, /, rcond: Any = None) -> tuple[Any, Any, Any, Any]:
    """The least-squares solution for one matrix, its residuals, the rank and singular values."""
    a, b = lapack.inexact(x1), lapack.inexact(x2, 1)
    if a.ndim > 2 or b.ndim > 2:
        raise mistake(np.linalg.LinAlgError, "lstsq takes one matrix, not a stack of them")
    dtype = common_type(a.node, b.node)
    solution, residuals, rank, values = lapack.call(
        "lstsq",
        [a, b] if rcond is None else [a, b, astype(as_array(rcond), F64)],
        (dtype, (a.extents[1], *b.extents[1:])),
        (part_type(dtype), 1),
        (I32, ()),
        (part_type(dtype), (prim("minimum", *a.extents),)),
    )
    return solution, residuals, rank, values


@scope.one_operation()
def eigh(x: Any, /, UPLO: str = "L") -> EighResult:
    """The rising eigenvalues of a Hermitian matrix, and its eigenvectors as columns."""
    a = _square(x)
    results = (part_type(a.dtype), a.extents[:-1]), (a.dtype, a.extents)
    return EighResult(*lapack.call("eigh", [a], *results, UPLO=one_of(UPLO, "UPLO", *"LUlu")))


@scope.one_operation()
def eigvalsh(x: Any, /, UPLO: str = "L") -> Any:
    """The rising eigenvalues of a Hermitian matrix."""
    a = _square(x)
    values = part_type(a.dtype), a.extents[:-1]
    return lapack.call("eigvalsh", [a], values, UPLO=one_of(UPLO, "UPLO", *"LUlu"))[0]


def qr(x: Any, /, mode: str = "reduced") -> Any:
    """Orthonormal columns `Q` and an upper triangular `R` whose product is `x`."""
    a = lapack.inexact(x)
    *batch, m, n = a.extents
    one_of(mode, "mode", "reduced", "complete", "r")
    k = m if mode == "complete" else prim("minimum", m, n)
    q, r = (a.dtype, (*batch, m, k)), (a.dtype, (*batch, k, n))
    if mode == "r":
        return lapack.call("qr", [a], r, mode=mode)[0]
    return QRResult(*lapack.call("qr", [a], q, r, mode=mode))


def svd(x: Any, /, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """Orthonormal `U` and `Vh`, and the falling singular values `S` that lie between them."""
    a, full = lapack.inexact(x), _flag(full_matrices, "full_matrices")
    *batch, m, n = a.extents
    k = prim("minimum", m, n)
    s = part_type(a.dtype), (*batch, k)
    if not _flag(compute_uv, "compute_uv"):
        return lapack.call("svdvals", [a], s)[0]
    u, vh = (a.dtype, (*batch, m, m if full else k)), (a.dtype, (*batch, n if full else k, n))
    return SVDResult(*lapack.call("svd", [a], u, s, vh, full_matrices=full))


def svdvals(x: Any, /) -> Any:
    """The falling singular values."""
    return svd(x, compute_uv=False)


def _significant(a: Any, values: Any, rtol: Any) -> Any:
    """Which singular `values` of `a` are above `rtol` times the largest."""
    if rtol is None:
        rtol = maximum(*a.shape[-2:]) * float(np.finfo(a.dtype).eps)
    return values > (maximum.reduce(values, -1, initial=0) * rtol)[..., None]


def matrix_rank(x: Any, /, tol: Any = None, *, rtol: Any = None) -> Any:
    """How many singular values are above `tol`, or above `rtol` times the largest."""
    if tol is not None and rtol is not None:
        raise mistake(ValueError, "give `tol` or `rtol`, not both")
    if (array := as_array(x)).ndim < 2:
        return weak_scalar(astype(basic.any(array), I64).node)
    a = lapack.inexact(array)
    values = svdvals(a)
    kept = _significant(a, values, rtol) if tol is None else values > as_array(tol)[..., None]
    return basic.sum(kept, -1)


def pinv(x: Any, /, rcond: Any = None, *, rtol: Any = ...) -> Any:
    """The pseudo-inverse, without the singular values below `rtol` times the largest.

    That is 1e-15 by default. None gives the array API's, which grows with the matrix.
    """
    if rcond is not None and rtol is not ...:
        raise mistake(ValueError, "`rcond` is another name for `rtol`: give only one")
    a = lapack.inexact(x)
    u, values, vh = svd(a, full_matrices=False)
    cutoff = rtol if rtol is not ... else F64.type(1e-15) if rcond is None else as_array(rcond)
    scales = where(_significant(a, values, cutoff), 1 / values, 0)
    return (vh.conj().mT * scales[..., None, :]) @ u.conj().mT
