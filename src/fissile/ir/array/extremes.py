"""The combining function of `argmin` and `argmax`, which the library builds and lowering knows."""

from fissile.ir.array import Lambda, build
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node
from fissile.ir.array.walk import apply
from fissile.ir.types import I64, DType


def first_extreme(op: str, dtype: DType, in_order: bool = False) -> Lambda:
    """Joins (value, position) pairs. A NaN wins, and ties go to the lower position.

    It is commutative, unless `in_order` promises that the left position is the lower."""
    a, i, b, j = (build.var(t) for t in (dtype, I64, dtype, I64))

    def holds(x: Node, y: Node) -> Node:
        no_worse = prim("less_equal", *((x, y) if op == "minimum" else (y, x)))
        return prim("bitwise_or", no_worse, prim("not_equal", x, x))

    left = holds(a, b)
    if not in_order:
        yields = prim("bitwise_and", holds(b, a), prim("less", j, i))
        left = prim("bitwise_and", left, prim("invert", yields))
    return build.function((a, i, b, j), [prim("select", left, a, b), prim("select", left, i, j)])


def extreme_of(combine: Lambda) -> str | None:
    """The `op` for which `combine` is `first_extreme`, if there is one."""
    if [result.dtype for result in combine.results[1:]] == [I64]:
        for op in ("minimum", "maximum"):
            model = first_extreme(op, combine.results[0].dtype)
            if apply(model, combine.params) == combine.results:
                return op
    return None
