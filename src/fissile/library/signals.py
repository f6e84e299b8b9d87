"""NumPy's window functions, and `unwrap`."""

import math
from collections.abc import Callable
from typing import Any

from fissile.language.indices import checked_axis
from fissile.language.operands import promotable
from fissile.library import special
from fissile.library.argument_checks import with_rank
from fissile.library.arrays import as_array
from fissile.library.creation.ranges import arange
from fissile.library.data_types import result_type
from fissile.library.elementwise.elements import astype, where
from fissile.library.elementwise.ufuncs import absolute, cos, maximum, sqrt
from fissile.library.reductions.cumulative import cumsum, diff
from fissile.library.shape.joining import concat

__all__ = ["bartlett", "blackman", "hamming", "hanning", "kaiser", "unwrap"]


def _window(points: Any, shape: Callable[[Any], Any]) -> Any:
    """`shape` at `points` places from -1 to 1. A window of one point is 1."""
    count = astype(points, float)
    return where(count == 1, 1.0, shape(arange(1 - count, count, 2) / maximum(count - 1, 1)))


def bartlett(M: Any) -> Any:
    """The triangular window of `M` points."""
    return _window(M, lambda t: 1 - absolute(t))


def blackman(M: Any) -> Any:
    """The Blackman window of `M` points."""
    return _window(M, lambda t: 0.42 + 0.5 * cos(math.pi * t) + 0.08 * cos(2 * math.pi * t))


def hamming(M: Any) -> Any:
    """The Hamming window of `M` points."""
    return _window(M, lambda t: 0.54 + 0.46 * cos(math.pi * t))


def hanning(M: Any) -> Any:
    """The Hann window of `M` points."""
    return _window(M, lambda t: 0.5 + 0.5 * cos(math.pi * t))


def kaiser(M: Any, beta: Any) -> Any:
    """The Kaiser window of `M` points, which narrows as `beta` grows."""
    wide = astype(with_rank(beta, (0,), "`beta`"), float)
    return _window(M, lambda t: special.i0(wide * sqrt(1 - t * t)) / special.i0(wide))


def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    """`p` with whole periods added along `axis`, wherever it jumps by more than `discont`."""
    phases = as_array(p)
    along = (slice(None),) * checked_axis(axis, phases.ndim)
    jumps = diff(phases, axis=axis)
    dtype = result_type(jumps, promotable(period))
    is_whole = dtype.kind in "iu"
    half = period // 2 if is_whole else period / 2
    wrapped = (jumps + half) % period - half
    # A jump of just half a period keeps its sign.
    is_tied = (wrapped == -half) & (jumps > 0) & (period % 2 == 0 if is_whole else True)
    is_small = absolute(jumps) < (period / 2 if discont is None else discont)
    added = cumsum(where(is_small, 0, where(is_tied, half, wrapped) - jumps), axis)
    first, rest = phases[(*along, slice(1))], phases[(*along, slice(1, None))]
    return concat([astype(first, dtype), astype(rest + added, dtype)], axis)
