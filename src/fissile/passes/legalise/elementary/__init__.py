"""Writes the elementary functions out in arithmetic that vectorises, so no libm is linked.

    exp(x)    ->    n = rint(x / ln 2);  r = x - n * ln 2;  s = 2^n from the bits of n
                    if |x| is huge: the same, scaled in two steps
                    else:           s + s * (r + r * r * P(r))

Results are within 1 ULP for float64 and 2 ULP for float32, or 4 ULP under `Maths.fast`. The pass
runs after fusion, when every operation is a scalar `Prim` and none is float16 or complex.
"""

import importlib

from fissile.ir.array import Prim, Program
from fissile.ir.array.node import Node
from fissile.ir.array.walk import rewrite_program
from fissile.ir.types import F32, F64
from fissile.passes.legalise.elementary.value import Context, Scalar
from fissile.passes.machine import Maths

#: For each primitive, the module that has a function of its name.
_EXPANSIONS = {
    name: f"{__name__}.{module}"
    for module, names in (
        ("exponential", "exp exp2 expm1 sinh cosh tanh"),
        ("logarithm", "log log2 log10 log1p arcsinh arccosh arctanh"),
        ("trigonometric", "sin cos tan"),
        ("arcs", "arcsin arccos arctan arctan2"),
        ("error_function", "erf erfc"),
        ("powers", "power hypot cbrt"),
        ("rounding", "floor ceil trunc rint fmod remainder floor_divide"),
    )
    for name in names.split()
}


def expand(program: Program, maths: Maths) -> Program:
    context = Context(maths)

    def rule(node: Node) -> Node | None:
        if not isinstance(node, Prim) or node.op not in _EXPANSIONS:
            return None
        if node.dtype in (F32, F64) or (node.op == "power" and node.dtype.kind in "iu"):
            expansion = getattr(importlib.import_module(_EXPANSIONS[node.op]), node.op)
            made: Scalar = expansion(*[Scalar(arg, context) for arg in node.args])
            return made.node
        return None

    return rewrite_program(program, rule)
