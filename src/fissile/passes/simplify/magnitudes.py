"""Compares a length with a limit by their squares, unless the two are too close to tell.

hypot(x, y) < r    ->    x * x + y * y < r * r  if that is clear,  and else  hypot(x, y) < r
"""

import numpy as np

from fissile.ir.array import Prim, Program, build
from fissile.ir.array.build import const, prim
from fissile.ir.array.node import Node
from fissile.ir.array.walk import rewrite_program
from fissile.ir.types import F32, F64

#: The squares must differ by this many epsilons. They and `hypot` together are out by under ten.
_MARGIN = 32


def compare_squares(program: Program) -> Program:
    return rewrite_program(program, _by_squares)


def _by_squares(node: Node) -> Node | None:
    if not isinstance(node, Prim) or node.op not in ("less", "less_equal"):
        return None
    match node.args:
        case (Prim("hypot") as length, limit):
            holds_if_shorter = True
        case (limit, Prim("hypot") as length):
            holds_if_shorter = False
        case _:
            return None
    if (dtype := length.dtype) not in (F32, F64):
        return None
    x, y = length.args
    form = np.finfo(dtype)
    margin, far = _MARGIN * float(form.eps), 2.0 ** (form.maxexp // 4)
    # For such a limit, a square that overflows or underflows is on the right side still.
    is_usual = build.conjunction(
        [prim("less", const(1 / far, dtype), limit), prim("less", limit, const(far, dtype))]
    )
    square = prim("select", is_usual, prim("multiply", limit, limit), const(np.nan, dtype))
    low, high = (prim("multiply", square, const(1 + sign * margin, dtype)) for sign in (-1, 1))
    total = prim("add", prim("multiply", x, x), prim("multiply", y, y))
    shorter, longer = prim("less", total, low), prim("less", high, total)

    def exactly(token: Node) -> list[Node]:
        pinned = prim("hypot", build.pin(token, x), build.pin(token, y))
        return [prim(node.op, *((pinned, limit) if holds_if_shorter else (limit, pinned)))]

    is_clear = prim("likely", prim("bitwise_or", shorter, longer))
    return build.branch(is_clear, lambda _: [shorter if holds_if_shorter else longer], exactly)[0]
