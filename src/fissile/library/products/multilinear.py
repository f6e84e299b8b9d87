"""NumPy's products beside `matmul`: `dot`, `inner`, `vdot`, `outer`, `kron` and `cross`."""

from typing import Any

from fissile.ir.errors import Unsupported
from fissile.language.trace import scope
from fissile.language.values import Acc
from fissile.library.argument_checks import demand
from fissile.library.arrays import as_array
from fissile.library.elementwise.ufuncs import conjugate, multiply
from fissile.library.indexing.assignment import deliver
from fissile.library.products.matmul import tensordot
from fissile.library.shape.joining import stack
from fissile.library.shape.manipulation import moveaxis, reshape

__all__ = ["cross", "dot", "inner", "kron", "outer", "vdot"]


def dot(a: Any, b: Any, out: Any = None) -> Any:
    """Sums of products over the last axis of `a`, and the last but one or only one of `b`."""
    a, b = as_array(a), as_array(b)
    if isinstance(out, Acc) and scope.scopes():
        message = "the `out` of dot must be C-contiguous: use matmul"
        demand(out.flags.c_contiguous, message, error=Unsupported)
    if not (a.ndim and b.ndim):
        return deliver(a * b, out, "no")
    return deliver(tensordot(a, b, axes=([a.ndim - 1], [max(b.ndim - 2, 0)])), out, "no")


def inner(a: Any, b: Any, /) -> Any:
    """The sum of products over the last axis of each."""
    a, b = as_array(a), as_array(b)
    return tensordot(a, b, axes=([a.ndim - 1], [b.ndim - 1])) if a.ndim and b.ndim else a * b


def vdot(a: Any, b: Any, /) -> Any:
    """The sum of `conj(a) * b`, over all their items in row-major order."""
    a, b = reshape(as_array(a), (-1,)), reshape(as_array(b), (-1,))
    return dot(conjugate(a) if a.dtype.kind == "c" else a, b)


def outer(a: Any, b: Any, out: Any = None) -> Any:
    """The matrix of each item of `a` times each item of `b`."""
    a, b = reshape(as_array(a), (-1,)), reshape(as_array(b), (-1,))
    return multiply(a[:, None], b[None, :], out=out)


def kron(a: Any, b: Any) -> Any:
    """The Kronecker product: a block `a[i, j] * b` for each item of `a`."""
    a, b = as_array(a), as_array(b)
    rank, whole = max(a.ndim, b.ndim), slice(None)
    a, b = a[(None,) * (rank - a.ndim)], b[(None,) * (rank - b.ndim)]
    blocks = a[(whole, None) * rank] * b[(None, whole) * rank]
    return reshape(blocks, tuple([m * n for m, n in zip(a.shape, b.shape)]))


@scope.one_operation()
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    """The cross products of the vectors of three items along `axis`: by default, the last."""
    if axis is not None:
        axisa = axisb = axisc = axis
    parts = []
    for given, along in ((a, axisa), (b, axisb)):
        x = moveaxis(as_array(given), along, 0)
        message = "cross takes no vectors of 2 items: in a plane, write x0 * y1 - x1 * y0"
        demand(x.shape[0] != 2, message, error=Unsupported)
        demand(x.shape[0] == 3, "cross needs vectors of 3 items, not {}", x.shape[0])
        parts.append([x[0], x[1], x[2]])
    u, v = parts
    items = [u[j] * v[k] - u[k] * v[j] for j, k in ((1, 2), (2, 0), (0, 1))]
    return stack(items, axis=axisc)
