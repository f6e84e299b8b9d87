"""NumPy's shorthands for flipping and turning an array."""

from typing import Any

from fissile.language.indices import checked_axes
from fissile.language.trace.scope import mistake
from fissile.library.arrays import as_array, known
from fissile.library.shape.manipulation import flip, swapaxes

__all__ = ["fliplr", "flipud", "rot90"]


def fliplr(m: Any) -> Any:
    """A view of `m` with its columns reversed."""
    return flip(as_array(m), axis=1)


def flipud(m: Any) -> Any:
    """A view of `m` with its rows reversed."""
    return flip(as_array(m), axis=0)


def rot90(m: Any, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Any:
    """A view of `m` after `k` quarter turns, from the first of `axes` towards the second."""
    array, turns = as_array(m), known(k, "`k`") % 4
    plane = checked_axes(axes, array.ndim)
    if len(plane) != 2:
        raise mistake(ValueError, f"`axes` must name two axes, not {axes}")
    turned = flip(array, axis=((), plane[1], plane, plane[0])[turns])
    return swapaxes(turned, *plane) if turns % 2 else turned
