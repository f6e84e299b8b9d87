"""Whether items are among others, by a search of those in sorted order."""

from typing import Any

from fissile.language.ops.control import cond
from fissile.language.ops.producers import map
from fissile.library.arrays import as_array, one_of
from fissile.library.elementwise.elements import astype
from fissile.library.shape.manipulation import ravel
from fissile.library.sorting.searching import searchsorted
from fissile.library.sorting.sorts import sort

__all__ = ["isin"]


def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    """Whether each item of `element` is among `test_elements`; or is not, if `invert`."""
    items, others = as_array(element), ravel(test_elements)
    is_whole = items.dtype.kind in "biu" and others.dtype.kind in "biu"
    one_of(kind, "kind", None, "sort", *["table"] * is_whole)
    table = sort(others)
    count = table.shape[0]

    def is_there(item: Any) -> Any:
        # `int64` and `uint64` would meet as floats. An item that wraps fails the comparison below.
        place = searchsorted(table, astype(item, table.dtype) if is_whole else item)
        return cond(place < count, lambda: table[place] == item, lambda: False) != invert

    return map(is_there, items)
