"""One primitive on scalars or on arrays: what every operator comes down to."""

from fissile.ir.array import Const, Map, build
from fissile.ir.array.node import Node
from fissile.ir.prims import PRIMITIVES, result_type
from fissile.ir.types import DType
from fissile.language.broadcasting import common_shape, expand
from fissile.language.trace import scope

#: The cost from which a primitive is worth keeping inside its branch.
_COSTLY = 16


def apply(op: str, *args: Node, dtype: DType | None = None) -> Node:
    """The primitive `op` on each element, with broadcasting. `args` have its operand types."""
    shape, uneven = None, False
    dtypes: tuple[DType, ...] = ()
    for arg in args:
        dtypes += (arg.dtype,)
        if arg.rank:
            if shape is None:
                shape = arg.shape
            elif arg.shape != shape:
                uneven = True
    if shape is None:
        scalar = build.prim(op, *_kept_in_branch(op, args), dtype=dtype)
        if scalar.free:  # so that a kernel can list the lines of its scalar functions
            scalar.mark(scope.user_line())
        return scalar
    if uneven:
        shape = common_shape(args)
    anchor = scope.anchor()
    if uneven:
        args = tuple([expand(arg, shape, anchor) if arg.rank else arg for arg in args])
    result = result_type(op, dtypes, dtype)
    assert result is not None, f"ill-typed {op}"
    node = Map(anchor, op, result, shape, args)
    node.mark(scope.user_line())
    return node


def _kept_in_branch(op: str, args: tuple[Node, ...]) -> tuple[Node, ...]:
    home = scope.innermost()
    if home is None or home.kind != "guarded" or PRIMITIVES[op].cost < _COSTLY:
        return args
    if all(isinstance(arg, Const) for arg in args):
        return args
    return (scope.pin(args[0]), *args[1:])


def cast(node: Node, dtype: DType) -> Node:
    return node if node.dtype == dtype else apply("cast", node, dtype=dtype)
