"""What NumPy's functions demand of their arguments, checked while tracing or when the program runs.

Outside `jit`, a check travels with the next operation. A function that makes several operations
after a check wraps them in `scope.one_operation`.
"""

from collections.abc import Collection
from typing import Any

from fissile.ir.array.build import prim
from fissile.ir.array.node import Node
from fissile.language.memory.places import remap
from fissile.language.operands import node_of
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, wrap
from fissile.library.arrays import as_array, as_integer_array


def demand(holds: Any, template: str, *values: Any, error: type[Exception] = ValueError) -> None:
    """Raises `error`, with the scalars `values` in `template`, unless the scalar `holds`."""
    # A reduction has read the items of arrays, so no gather fuses across its check anyway.
    site = scope.site(error, template, is_numpys=not isinstance(holds, Acc))
    scope.require(node_of(holds), site, *map(node_of, values))


def demand_equal(
    left: Node, right: Node, template: str, error: type[Exception] = ValueError
) -> None:
    """Raises `error`, with both extents in `template`, unless they are equal."""
    scope.require(prim("equal", left, right), scope.site(error, template), left, right)


def with_rank(x: Any, ranks: Collection[int], what: str) -> Any:
    """`x` as an array, which must have one of `ranks`. `what` names it in the error."""
    found = as_array(x)
    if found.ndim not in ranks:
        wanted = " or ".join(f"{rank}-d" for rank in ranks)
        raise mistake(ValueError, f"{what} must be {wanted}, not {found.ndim}-d")
    return found


def with_kind(x: Any, kinds: str, what: str) -> Any:
    """`x` as an array, whose `dtype.kind` is one of `kinds`: either "biu" or "biuf"."""
    found = as_array(x) if "f" in kinds else as_integer_array(x)
    if found.dtype.kind not in kinds:
        wanted = "real numbers" if "f" in kinds else "integers"
        raise mistake(TypeError, f"{what} must hold {wanted}, not {found.dtype}: use astype")
    return found


def checked(x: Any) -> Any:
    """A copy of `x` that bears the checks made so far, for a result that no operation follows."""
    node = node_of(x)
    if scope.scopes():
        return wrap(node)
    return wrap(remap(node, node.shape, lambda at: at) if node.rank else scope.pin(node))
