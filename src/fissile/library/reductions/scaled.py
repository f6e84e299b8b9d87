"""Products of floats that are safe to take in any order.

One lane of a parallel product may overflow while another underflows or meets a zero, and the two
would make a NaN. So a partial product is a pair `(m, k)` that stands for `m * STEP ** k`, with `m`
far from both ends of its type. `STEP` is a power of two, so scaling rounds nothing.
"""

import numpy as np

from fissile.ir.array import Lambda, build
from fissile.ir.array.build import ONE, ZERO, const
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import I64, DType, part_type
from fissile.language.elementwise import apply, cast


def _limit(dtype: DType) -> float:
    """`m` is between this and its reciprocal. `STEP` is its square."""
    return 2.0 ** (250 if np.finfo(dtype).bits == 64 else 30)


def _rescaled(value: Node, up: Node, down: Node) -> Node:
    part = part_type(value.dtype)
    step = _limit(part) ** 2
    factor = apply("select", down, const(1 / step, part), const(1, part))
    factor = apply("select", up, const(step, part), factor)
    if value.dtype.kind != "c":
        return apply("multiply", value, factor)
    return apply("complex", *[apply("multiply", apply(p, value), factor) for p in ("real", "imag")])


def _normalised(value: Node, steps: Node) -> tuple[Node, Node]:
    part = part_type(value.dtype)
    parts = [apply(p, value) for p in ("real", "imag")] if value.dtype.kind == "c" else [value]
    size, *other = [apply("absolute", each) for each in parts]
    size = apply("maximum", size, *other) if other else size
    is_small = apply("less", size, const(1 / _limit(part), part))
    is_large = apply("less", const(_limit(part), part), size)
    change = apply("subtract", cast(is_large, I64), cast(is_small, I64))
    return _rescaled(value, is_small, is_large), apply("add", steps, change)


def split(value: Node) -> Nodes:
    """The pair for each item of `value`. Two steps reach every float."""
    return _normalised(*_normalised(value, ZERO))


def joined(value: Node, steps: Node) -> Node:
    """What each pair stands for. Three steps pass either end of the type."""
    for k in range(3):
        value = _rescaled(value, apply("less", const(k), steps), apply("less", steps, const(-k)))
    return value


def monoid(dtype: DType) -> tuple[Lambda, Nodes]:
    """The product of two pairs, and its identity if that leaves every operand as it is."""
    a, j, b, k = (build.var(each) for each in (dtype, I64, dtype, I64))
    product = _normalised(apply("multiply", a, b), apply("add", j, k))
    return build.function((a, j, b, k), product), () if dtype.kind == "c" else (
        cast(ONE, dtype),
        ZERO,
    )
