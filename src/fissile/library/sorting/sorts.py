"""Stable sorts. NaNs come last, and complex numbers go by their real parts first."""

from typing import Any

from fissile.ir.array import Sort
from fissile.ir.array.node import Node
from fissile.ir.types import U8
from fissile.language.elementwise import apply, cast
from fissile.language.indices import checked_axis
from fissile.language.trace import scope
from fissile.language.values import Acc
from fissile.library.arrays import as_array, known, one_of
from fissile.library.elementwise.formulas import imag, isnan, real
from fissile.library.selection.taking import rearranged
from fissile.library.shape.manipulation import flip, moveaxis, ravel

__all__ = ["argsort", "sort"]


def sort_keys(x: Node) -> list[Node]:
    """The real keys that order `x`, the most significant first."""
    if x.dtype.kind != "c":
        return [x]
    first, second = (cast(isnan(part(x)), U8) for part in (real, imag))
    return [apply("add", apply("add", first, first), second), real(x), imag(x)]


def _sorted(keys: Node, positions: bool) -> Node:
    return scope.results(Sort(scope.anchor(), keys, positions))[0]


def _order(x: Node) -> Node:
    least, *others = reversed(sort_keys(x))
    order = _sorted(least, positions=True)
    for keys in others:
        order = rearranged(order, _sorted(rearranged(keys, order), positions=True))
    return order


def _sort(
    x: Any,
    axis: int | None,
    kind: str | None,
    stable: bool | None,
    descending: bool,
    positions: bool,
) -> Any:
    one_of(kind, "kind", None, "quicksort", "mergesort", "heapsort", "stable")
    if kind is not None and stable is not None:
        raise scope.mistake(ValueError, "give `kind` or `stable`, not both")
    array = as_array(x)
    if axis is None or (positions and not array.ndim):
        array, axis = ravel(array), 0
    along = checked_axis(axis, array.ndim)
    rows = moveaxis(array, along, -1)
    # Reversing both before and after keeps equal items in their order.
    node = (flip(rows, -1) if known(descending, "`descending`") else rows).node
    if positions:
        result = Acc(_order(node))
    else:
        is_real = node.dtype.kind != "c"
        result = Acc(_sorted(node, positions=False) if is_real else rearranged(node, _order(node)))
    if descending:
        result = flip(rows.shape[-1] - 1 - result if positions else result, -1)
    return moveaxis(result, -1, along).copy()


def sort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
) -> Any:
    """The items of `x` in order along `axis`; with None, all in one row. It is always stable."""
    return _sort(x, axis, kind, stable, descending, positions=False)


def argsort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
) -> Any:
    """The positions along `axis` of the items that `sort` gives."""
    return _sort(x, axis, kind, stable, descending, positions=True)
