"""`fs.linalg`: the array API's extension, and NumPy's `norm` and `lstsq`."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fissile.ir.array import FALSE, TRUE, Const
from fissile.ir.array.build import ONE, prim
from fissile.ir.errors import Unsupported
from fissile.ir.types import F16, U64
from fissile.language.indices import integer
from fissile.language.interop.facts import decide
from fissile.language.memory.places import remap
from fissile.language.mutation import origins
from fissile.language.ops.control import cond, while_loop
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Exp
from fissile.library.argument_checks import checked, demand, with_rank
from fissile.library.arrays import as_array
from fissile.library.creation import diagonals
from fissile.library.linalg import lapack
from fissile.library.linalg.derivatives import (
    cholesky,
    det,
    eigh,
    eigvalsh,
    inv,
    lstsq,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from fissile.library.linalg.factorisations import matrix_rank
from fissile.library.linalg.norms import matrix_norm, norm, vector_norm
from fissile.library.products import multilinear
from fissile.library.products.matmul import matmul, tensordot, vecdot
from fissile.library.shape.manipulation import broadcast_to, matrix_transpose

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The cross products of the vectors of three items along `axis`."""
    return multilinear.cross(x1, x2, axis=axis)


def diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    """A diagonal of each matrix in the last two axes."""
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: Any = 0, dtype: DTypeLike | None = None) -> Any:
    """The sum of a diagonal of each matrix in the last two axes."""
    return diagonals.trace(x, offset, -2, -1, dtype)


def outer(x1: Any, x2: Any, /) -> Any:
    """The outer product of two vectors."""
    return multilinear.outer(with_rank(x1, (1,), "`x1`"), with_rank(x2, (1,), "`x2`"))


@scope.one_operation()
def matrix_power(x: Any, n: Any, /) -> Any:
    """Each square matrix in the last two axes to the power `n`. A negative one inverts it."""
    base, exponent = as_array(x), integer(n, "the exponent")
    if base.ndim < 2:
        raise mistake(
            np.linalg.LinAlgError, f"a matrix has two axes, but the array has {base.ndim}"
        )
    *_, rows, columns = base.shape
    message = "the matrix must be square, not {} by {}"
    demand(rows == columns, message, rows, columns, error=np.linalg.LinAlgError)
    is_first = decide(prim("equal", exponent, ONE)) if scope.scopes() else FALSE
    if is_first is TRUE:
        return base
    if isinstance(exponent, Const):
        base = inv(base) if exponent.value < 0 else base
    elif base.dtype.kind in "fc" and base.dtype != F16 and lapack.is_reachable():
        base = cond(Exp(exponent) < 0, lambda: inv(x), lambda: as_array(x))
    else:
        message = "the power {} needs an inverse: use float32 or wider, outside scalar functions"
        demand(Exp(exponent) >= 0, message, Exp(exponent), error=Unsupported)
    unit = broadcast_to(diagonals.identity(base.shape[-1], base.dtype), base.shape)
    if isinstance(exponent, Const) and exponent.value < 64:  # each bit would be a kernel or two
        return checked(_power(base, abs(exponent.value)) if exponent.value else unit)

    def step(state: Any) -> Any:
        rest, square, total, started = state
        # The first factor is not multiplied by the identity, whose zeros would spread an inf.
        joined = lambda: cond(started, lambda: matmul(total, square), lambda: square)
        total = cond(rest & 1, joined, lambda: total)
        square = cond(rest > 1, lambda: matmul(square, square), lambda: square)
        return rest >> 1, square, total, started | (rest & 1 == 1)

    count = abs(Exp(exponent)).astype(U64)
    total = while_loop(lambda state: state[0] > 0, step, (count, base, unit, False))[2]
    made = Acc(remap(total.node, base.extents, lambda at: at))
    if is_first is not FALSE and isinstance(x, Acc):  # NumPy then gives `x` itself
        origins.link_to(made, x.place, is_first)
    return made


def _power(base: Any, exponent: int) -> Any:
    if exponent == 1:
        return base
    even = _power(matmul(base, base), exponent // 2)
    return matmul(even, base) if exponent % 2 else even
