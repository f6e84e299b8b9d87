"""What SciPy's compressed matrices can do, beyond the products that `fs.sparse` compiles.

An operation that only reads one is a host call. Any other leaves the matrix itself to the host.
"""

import functools
from typing import Any, NoReturn

import numpy as np

from fissile.ir.errors import Unsupported
from fissile.language import compressed
from fissile.language.conversion import reads
from fissile.language.conversion.fallback import on_host
from fissile.language.interop.proxies import Proxy
from fissile.language.notation import METHODS
from fissile.language.operands import Sized
from fissile.language.trace import handlers
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current

#: The attributes that `fs.sparse` has as SciPy does, besides the `compressed.PARTS`.
COMPILED = ("T", "dtype", "format", "ndim", "nnz")
#: The methods that change nothing, and whose results share nothing with the matrix.
_READING = frozenset(["copy", "diagonal", "mean", "multiply", "sum", "toarray", "todense", "trace"])


def leave_to_host(matrix: Any, use: str) -> NoReturn:
    """Starts again with a `Reference` for the matrix from outside whose items `matrix` has."""
    for place in current.world.known.values() if current.world else ():
        if compressed.shown_class(place.shown) and place.shown.data is matrix.data:
            reads.leave_to_host(place.shown)
    message = f"this sparse matrix cannot {use} here"
    raise mistake(Unsupported, f"{message}: use `@`, or its data, indices and indptr")


def attribute(matrix: Any, name: str) -> Any:
    theirs = compressed.shown_class(matrix)
    if name == "__class__":
        return theirs
    if name in _READING:
        return functools.partial(_read, getattr(theirs, name), matrix)
    if name == "dot":
        return functools.partial(_dot, matrix)
    if not hasattr(theirs, name) and not hasattr(theirs((1, 1)), name):
        handlers.throw(mistake(AttributeError, f"{theirs.__name__!r} object has no {name!r}"))
    leave_to_host(matrix, f"give its `{name}`")


def store(matrix: Any, name: str, value: Any) -> None:
    """`matrix.data *= 2` assigns what is there already."""
    if name not in compressed.PARTS or getattr(matrix, name) is not value:
        leave_to_host(matrix, f"take a new `{name}`")


def _read(method: Any, /, *args: Any, **options: Any) -> Any:
    return on_host(method, args, options)


def _dot(matrix: Any, other: Any) -> Any:
    if is_product("matmul", (matrix, other)):
        return METHODS["callee"](matrix.dot)(other)
    return _read(compressed.shown_class(matrix).dot, matrix, other)


def _is_dense(value: Any) -> bool:
    if isinstance(value, Proxy):
        return value.cls is np.ndarray
    if compressed.shown_class(value) or compressed.is_scipys(value):
        return False
    return isinstance(value, list | tuple | Sized) or getattr(value, "ndim", 0) > 0


def is_product(name: str, operands: tuple[Any, ...]) -> bool:
    """Whether an operator on a matrix is one that `fs.sparse` compiles."""
    theirs = next(filter(None, map(compressed.shown_class, operands)))
    multiplies = name == "matmul" or (name == "mul" and theirs.__name__.endswith("_matrix"))
    return multiplies and any(map(_is_dense, operands))
