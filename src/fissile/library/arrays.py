"""How the library's functions take their arguments: as arrays, types and devices."""

from typing import Any

import numpy as np

from fissile.ir.array import build
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Lacking, Unsupported
from fissile.ir.types import F64, I64, DType
from fissile.language.indices import is_empty_list, known_number
from fissile.language.interop.data import element_type
from fissile.language.notation import ANY_DEVICE, METHODS
from fissile.language.operands import use
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Traced

#: The default of an argument to which `None` means something else.
ABSENT: Any = object()


def _ufunc_type_error() -> type[Exception]:
    """The class of a ufunc's errors of casting, which NumPy does not export."""
    try:
        np.add(0.5, 0.5, dtype=int)
    except TypeError as error:
        return next((cls for cls in type(error).__mro__ if cls.__base__ is TypeError), TypeError)
    return TypeError


UFuncTypeError = _ufunc_type_error()


def as_array(x: Any) -> Acc:
    """`x` as an array expression. It may be a list that holds run-time values."""
    return use(METHODS["asarray"](x) if isinstance(x, list | tuple | range) else x)


def as_integer_array(x: Any) -> Acc:
    """`as_array`, where integers are expected."""
    return as_array(np.asarray(x, I64) if is_empty_list(x) else x)


def as_node(x: Any) -> Node:
    return as_array(x).node


def common_type(*nodes: Node) -> DType:
    return element_type(np.result_type(*[node.dtype for node in nodes]))


def known(value: Any, what: str) -> Any:
    """`value`, which decides what is traced and so cannot wait for the program to run."""
    return known_number(value, what) if isinstance(value, Traced) else value


def one_of(value: Any, what: str, *choices: Any) -> Any:
    if (value := known(value, f"`{what}`")) not in choices:
        names = ", ".join(map(repr, choices))
        raise mistake(ValueError, f"`{what}` must be one of {names}, not {value!r}")
    return value


def require_rank(x: Acc | Node, least: int, name: str) -> None:
    rank = x.ndim if isinstance(x, Acc) else x.rank
    if rank < least:
        axes = "one axis" if least == 1 else f"{least} axes"
        raise mistake(ValueError, f"{name} needs an array with at least {axes}, not {rank}")


def require_castable(own: DType, wanted: DType, casting: Any) -> None:
    if casting == "same_value":
        raise mistake(
            Lacking, "the rule 'same_value' is not supported: compare after a plain astype"
        )
    if not np.can_cast(own, wanted, casting):
        message = f"cannot cast {own} to {wanted} under the rule {casting!r}"
        raise mistake(TypeError, f"{message}: convert with a plain astype")


def require_countable(shape: Nodes) -> None:
    """Checks that the product of the extents does not wrap."""
    size: Node = build.const(1, F64)
    for extent in shape:
        size = build.prim("multiply", size, build.cast(extent, F64))
    fits = build.prim("less", size, build.const(2.0**62, F64))
    scope.require(fits, scope.site(ValueError, "the array would have too many items"))


def require_no_device(device: Any) -> None:
    """NumPy's own code may say "cpu", which is all that NumPy has."""
    if device is not None and device not in (ANY_DEVICE, "cpu"):
        message = f"an expression cannot be tied to the device {device!r}"
        raise mistake(Unsupported, f"{message}: pass it as `on` to fs.jit or fs.run")
