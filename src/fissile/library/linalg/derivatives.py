"""The factorisations, each with its derivative. That holds however they are computed.

The formulas are those of Giles, "Collected matrix derivative results" (2008), and of JAX. A
factorisation that reads one triangle has the derivative of a function of a Hermitian matrix.
"""

import functools
from collections.abc import Callable
from typing import Any

from fissile.ir.errors import Unsupported
from fissile.language.derivatives import stop_gradient, with_derivative
from fissile.language.ops.control import cond
from fissile.language.ops.producers import generate
from fissile.language.trace.state import current
from fissile.library.argument_checks import demand
from fissile.library.arrays import as_array, known
from fissile.library.elementwise.elements import astype, where
from fissile.library.linalg import factorisations as plain
from fissile.library.linalg.factorisations import EighResult, QRResult, SlogdetResult, SVDResult
from fissile.library.reductions import basic


def _like(function: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """For the form of `function` that is traced under a derivative."""

    def decorate(with_rule: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **options: Any) -> Any:
            return (with_rule if current.derivatives else function)(*args, **options)

        return call

    return decorate


def _adjoint(a: Any) -> Any:
    return a.conj().mT


def _hermitian(a: Any) -> Any:
    return (a + _adjoint(a)) / 2


def _offsets(a: Any) -> Any:
    """How far each item of a matrix like `a` lies below the diagonal."""
    return generate(a.shape[-2:], lambda row, column: row - column)


def _diagonal(a: Any) -> Any:
    return generate(a.shape[:-1], lambda *at: a[*at, at[-1]])


def _inverse_gaps(values: Any) -> Any:
    """`1 / (values[j] - values[i])` at `[i, j]`, and zeros on the diagonal."""
    gaps = values[..., None, :] - values[..., :, None]
    return where(_offsets(gaps) == 0, 0, 1 / gaps)


def _over(a: Any, b: Any) -> Any:
    """`a @ inv(b)`."""
    return solve(b.mT, a.mT).mT


def _summed_to(x: Any, like: Any) -> Any:
    """The cotangent of `like`, from that of its broadcast `x`."""
    x = basic.sum(x, tuple(range(x.ndim - like.ndim)))
    for axis in range(like.ndim - 2):
        if x.extents[axis] is not like.extents[axis]:
            x = _summed_if_stretched(x, axis, like.shape[axis])
    return astype(x if like.dtype.kind == "c" else x.real, like.dtype)


def _summed_if_stretched(x: Any, axis: int, own: Any) -> Any:
    total = basic.sum(x, axis, keepdims=True)
    return where(own == 1, total, x)[(slice(None),) * axis + (slice(own),)]


@_like(plain.solve)
def solve(x1: Any, x2: Any, /) -> Any:
    def vjp(x: Any, a: Any, b: Any, dx: Any) -> tuple[Any, Any]:
        x, dx = (x[..., None], dx[..., None]) if b.ndim == 1 else (x, dx)
        db = solve(a.mT, dx)
        return _summed_to(-db @ x.mT, a), _summed_to(db[..., 0] if b.ndim == 1 else db, b)

    a, b = (astype(x, x.dtype if x.dtype.kind in "fc" else float) for x in map(as_array, (x1, x2)))
    return with_derivative("solve", plain.solve, (a, b), vjp=vjp)


@_like(plain.inv)
def inv(x: Any, /) -> Any:
    return with_derivative("inv", plain.inv, (as_array(x),), jvp=lambda y, a, da: -y @ da @ y)


@_like(plain.slogdet)
def slogdet(x: Any, /) -> Any:
    def jvp(result: SlogdetResult, a: Any, da: Any) -> SlogdetResult:
        change = basic.sum(inv(a).mT * da, (-2, -1))
        return SlogdetResult((change - change.real) * result.sign, change.real)

    return with_derivative("slogdet", plain.slogdet, (as_array(x),), jvp=jvp)


@_like(plain.det)
def det(x: Any, /) -> Any:
    def jvp(result: Any, a: Any, da: Any) -> Any:
        return basic.sum(_cofactors(a, result) * da, (-2, -1))

    return with_derivative("det", plain.det, (as_array(x),), jvp=jvp)


def _cofactors(a: Any, determinant: Any) -> Any:
    """A singular matrix has them too: there they are the determinants of its minors."""

    def from_minors() -> Any:
        n = a.shape[-1]

        def item(*at: Any) -> Any:
            *batch, i, j, row, column = at
            is_crossed = (row == i) | (column == j)
            return where(is_crossed, (row == i) & (column == j), a[*batch, row, column])

        return det(generate((*a.shape, n, n), item))

    by_inverse = lambda: determinant[..., None, None] * inv(a).mT
    return cond(basic.all(determinant != 0), by_inverse, from_minors)


@_like(plain.cholesky)
def cholesky(x: Any, /, *, upper: bool = False) -> Any:
    def jvp(factor: Any, a: Any, da: Any) -> Any:
        lower = _adjoint(factor) if upper else factor
        inner = _over(solve(lower, _hermitian(da)), _adjoint(lower))
        below = _offsets(inner)
        change = lower @ where(below > 0, inner, where(below == 0, inner / 2, 0))
        return _adjoint(change) if upper else change

    function = functools.partial(plain.cholesky, upper=upper)
    return with_derivative("cholesky", function, (as_array(x),), jvp=jvp)


@_like(plain.eigh)
def eigh(x: Any, /, UPLO: str = "L") -> Any:
    def jvp(result: EighResult, a: Any, da: Any) -> EighResult:
        values, vectors = result
        turned = _adjoint(vectors) @ _hermitian(da) @ vectors
        return EighResult(_diagonal(turned).real, vectors @ (_inverse_gaps(values) * turned))

    return with_derivative(
        "eigh", functools.partial(plain.eigh, UPLO=UPLO), (as_array(x),), jvp=jvp
    )


@_like(plain.eigvalsh)
def eigvalsh(x: Any, /, UPLO: str = "L") -> Any:
    """Its own rule has no gaps in it, so it holds where eigenvalues repeat."""

    def jvp(_: Any, a: Any, da: Any) -> Any:
        vectors = eigh(a, UPLO).eigenvectors
        return basic.sum(vectors.conj() * (_hermitian(da) @ vectors), -2).real

    function = functools.partial(plain.eigvalsh, UPLO=UPLO)
    return with_derivative("eigvalsh", function, (as_array(x),), jvp=jvp)


def _require_square(a: Any, name: str, advice: str) -> None:
    message = f"{name} of a matrix of {{}} by {{}} has no derivative, as it is not unique: {advice}"
    demand(a.shape[-2] == a.shape[-1], message, *a.shape[-2:], error=Unsupported)


@_like(plain.qr)
def qr(x: Any, /, mode: str = "reduced") -> Any:
    if mode == "r":
        return qr(x).R

    def jvp(result: QRResult, a: Any, da: Any) -> QRResult:
        q, r = result
        if mode == "complete":
            message = (
                "the complete qr of a matrix of {} by {} has no derivative: use mode='reduced'"
            )
            demand(a.shape[-2] <= a.shape[-1], message, *a.shape[-2:], error=Unsupported)
        k = q.shape[-1]
        scaled = _over(da[..., :k], r[..., :k])
        turned = _adjoint(q) @ scaled
        below = _offsets(turned)
        lower = where(below > 0, turned, 0)
        skew = lower - _adjoint(lower) + where(below == 0, turned - turned.real, 0)
        return QRResult(q @ (skew - turned) + scaled, _adjoint(q) @ da - skew @ r)

    return with_derivative("qr", functools.partial(plain.qr, mode=mode), (as_array(x),), jvp=jvp)


@_like(plain.svdvals)
def svdvals(x: Any, /) -> Any:
    def jvp(_: Any, a: Any, da: Any) -> Any:
        u, _, vh = svd(a, full_matrices=False)
        return basic.sum(u.conj() * (da @ _adjoint(vh)), -2).real

    return with_derivative("svdvals", plain.svdvals, (as_array(x),), jvp=jvp)


@_like(plain.svd)
def svd(x: Any, /, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not known(compute_uv, "`compute_uv`"):
        return svdvals(x)

    def jvp(result: SVDResult, a: Any, da: Any) -> SVDResult:
        if full_matrices:
            _require_square(a, "the full svd", "pass full_matrices=False")
        u, s, vh = result
        v, across = _adjoint(vh), s[..., None, :]
        turned = _adjoint(u) @ da @ v
        gaps, inverse = _inverse_gaps(s * s), where(across == 0, 0, 1 / across)
        left, right = turned * across, across.mT * turned
        phase = where(_offsets(turned) == 0, (turned - turned.real) * inverse, 0)
        du = u @ (gaps * (left + _adjoint(left)) + phase) + (da @ v - u @ turned) * inverse
        dv = v @ (gaps * (right + _adjoint(right)))
        dv = dv + (_adjoint(da) @ u - v @ _adjoint(turned)) * inverse
        return SVDResult(du, _diagonal(turned).real, _adjoint(dv))

    function = functools.partial(plain.svd, full_matrices=full_matrices)
    return with_derivative("svd", function, (as_array(x),), jvp=jvp)


@_like(plain.pinv)
def pinv(x: Any, /, rcond: Any = None, *, rtol: Any = None) -> Any:
    def jvp(p: Any, a: Any, da: Any) -> Any:
        """Golub and Pereyra's, for a rank that does not change."""
        dah = _adjoint(da)
        rows = p @ _adjoint(p) @ (dah - dah @ a @ p)
        return rows + (dah - p @ a @ dah) @ _adjoint(p) @ p - p @ da @ p

    function = functools.partial(plain.pinv, **stop_gradient({"rcond": rcond, "rtol": rtol}))
    return with_derivative("pinv", function, (as_array(x),), jvp=jvp)


@_like(plain.lstsq)
def lstsq(x1: Any, x2: Any, /, rcond: Any = None) -> Any:
    a, b = as_array(x1), as_array(x2)
    _, residuals, rank, _ = plain.lstsq(*stop_gradient((a, b, rcond)))
    solution = pinv(a, rcond) @ b
    errors = a @ solution - b
    squares = basic.sum((errors * errors.conj()).real, 0, keepdims=b.ndim == 1)
    return solution, squares[: residuals.shape[0]], rank, svdvals(a)
