"""Sums of exponentials along axes. The largest exponent is taken out first, so none overflows.

It cancels, and so is held constant for a derivative.
"""

import math
from typing import Any

from fissile.language.derivatives import stop_gradient
from fissile.language.indices import checked_axes
from fissile.language.trace import scope
from fissile.library.argument_checks import with_kind
from fissile.library.arrays import known
from fissile.library.data_types import result_type
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.ufuncs import exp, isfinite, log, log1p
from fissile.library.reductions import basic
from fissile.library.reductions.basic import Axes
from fissile.library.shape.manipulation import squeeze
from fissile.library.shape.stacking import atleast_1d


@scope.one_operation()
def logsumexp(a: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """`log(sum(exp(a), axis))`."""
    given = atleast_1d(with_kind(a, "biuf", "`a`"))
    items = astype(given, result_type(given, 1.0))
    top = basic.max(stop_gradient(items), axis, keepdims=True, initial=-math.inf)
    # One of the largest terms is left to `log1p`, so that small ones are not lost beside it.
    is_top = items == top
    rest = basic.sum(where(is_top, 0, exp(items - top)), axis, keepdims=True)
    ties = basic.sum(where(is_top, exp(items - top), 0), axis, keepdims=True)
    found = where(isfinite(top), top + log1p((ties - 1) + rest), top)
    if known(keepdims, "`keepdims`"):
        return found
    found = squeeze(found, checked_axes(axis, items.ndim))
    return found.copy() if found.ndim else found[()]


def softmax(x: Any, axis: Axes = None) -> Any:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    items = with_kind(x, "biuf", "`x`")
    powers = exp(items - basic.max(stop_gradient(items), axis, keepdims=True))
    return powers / basic.sum(powers, axis, keepdims=True)


def log_softmax(x: Any, axis: Axes = None) -> Any:
    """`log(softmax(x, axis))`."""
    items = with_kind(x, "biuf", "`x`")
    top = basic.max(stop_gradient(items), axis, keepdims=True)
    shifted = items - where(isfinite(top), top, 0)
    return shifted - log(basic.sum(exp(shifted), axis, keepdims=True))
