"""Roots of unity, and complex numbers from their parts."""

import math
from typing import Any

from fissile.ir.types import DType
from fissile.language.elementwise import apply
from fissile.language.operands import node_of
from fissile.language.values import wrap
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.ufuncs import cos, sin


def from_parts(real: Any, imaginary: Any) -> Any:
    """Unlike `real + 1j * imaginary`, it keeps infinities, and costs nothing."""
    return wrap(apply("complex", node_of(real), node_of(imaginary)))


def root(k: Any, n: Any, dtype: DType) -> Any:
    """exp(-2 pi i k / n) for scalars, where `k` is from 0 to `n`.

    Quarter turns are taken out in integers, so those roots are exact and the others within an ULP.
    """
    quarters = astype(4 * k / n + 0.5, "int64")
    angle = (4 * k - quarters * n) / n * (math.pi / 2)
    across, down = cos(angle), sin(angle)
    across, down = where(quarters & 1, (-down, across), (across, down))
    across, down = where(quarters & 2, (-across, -down), (across, down))
    return astype(from_parts(across, -down), dtype)
