"""NumPy's argument `order`: how a new array lies in memory, and when an old one will do."""

from typing import Any

import numpy as np

from fissile.ir.array import FALSE, TRUE
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported, at_line
from fissile.language.interop.facts import ask, decide
from fissile.language.memory import layouts
from fissile.language.memory.layouts import Layout, has_order
from fissile.language.memory.places import root_of
from fissile.language.memory.storage import Cell
from fissile.language.mutation.reshaping import copy_unless
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc
from fissile.library.arrays import one_of


def checked_order(order: Any, default: str, choices: str = "CFAK") -> str:
    given = default if order is None else order.upper() if isinstance(order, str) else order
    found: str = one_of(given, "order", *choices)
    return found


def laid_out(made: Any, order: str, *models: Any, is_iterated: bool = False) -> Any:
    """`made`, a new array, with the layout that `order` names. "K" and "A" follow `models`."""
    if not (isinstance(made, Acc) and made.ndim > 1 and isinstance(made.place, Cell)):
        return made
    cell, places = made.cell, [x.place for x in models if isinstance(x, Acc) and x.ndim]
    cell.layout = None
    if order == "F":
        layouts.choose_order(cell, range(made.ndim)[::-1])
    elif order == "K" and (is_iterated or all(len(x.shape) == made.ndim for x in places)):
        layouts.keep_order(cell, places, is_iterated)
    elif order == "A" and not all(map(layouts.is_plainly_dense, places)):
        shape, itemsize = made.extents, made.dtype.itemsize
        described = [(place.shape, place.dtype.itemsize) for place in places]

        def make(*given: Nodes) -> Nodes:
            flag: Node = TRUE
            for (own, size), strides in zip(described, given, strict=True):
                flag = prim("bitwise_and", flag, _is_by_columns(own, strides, size))
            sides = (layouts.dense(shape, itemsize, range(len(shape))[::step]) for step in (-1, 1))
            return tuple([prim("select", flag, *pair) for pair in zip(*sides, strict=True)])

        cell.layout = Layout(make, *map(layouts.layout_of, places))
    return made


def _is_by_columns(shape: Nodes, strides: Nodes, itemsize: int) -> Node:
    rows, columns = (layouts.is_contiguous(shape[::k], strides[::k], itemsize) for k in (1, -1))
    return decide(prim("bitwise_and", columns, prim("invert", rows)))


def fits_order(array: Acc, order: str) -> Node:
    """Whether `array` is contiguous as "C" or "F" asks, or as either for "A". Any fits "K"."""
    if order == "K" or not array.ndim:
        return TRUE
    if order == "A":
        return prim("bitwise_or", has_order(array.place, "C"), has_order(array.place, "F"))
    return has_order(array.place, order)


def _is_swapped(data: Any) -> bool:
    return isinstance(data, np.ndarray) and not data.dtype.isnative


def assume_native(array: Acc) -> None:
    """For a conversion that is left out, since `array` has the type already.

    NumPy would make it if the bytes of an input were swapped, and only a write could tell.
    """
    root, line = root_of(array.place), scope.user_line()
    if not isinstance(root, Cell) or (source := root.input) is None or not scope.scopes():
        return

    def check() -> None:
        if ask(source, _is_swapped):
            message = "an argument in another byte order is converted here, and then assigned into"
            raise Unsupported(at_line(f"{message}: convert it before the call", line))

    root.on_write = root.on_write or check


def in_order(array: Acc, order: str) -> Acc:
    """`array` itself if it fits `order`, and else a copy that does."""
    if (fits := fits_order(array, order)) is TRUE:
        return array
    return copy_unless(array.place, fits, range(array.ndim)[:: -1 if order == "F" else 1])


def visiting_order(array: Acc, order: str) -> list[int]:
    """The axes of `array`, from the one that changes most slowly when it is read in `order`."""
    axes: list[int] | None = list(range(array.ndim))
    if array.ndim > 1 and order == "K":
        axes = layouts.axis_order(layouts.depths([layouts.strided(array.place)], is_iterated=True))
    elif array.ndim > 1 and order != "C":
        flag = (
            TRUE if order == "F" else _is_by_columns(*layouts.strided(array.place), array.itemsize)
        )
        axes = (
            list(range(array.ndim))[:: -1 if flag is TRUE else 1] if flag in (TRUE, FALSE) else None
        )
    if axes is None:
        message = f"the order {order!r} depends on a layout that only the running program knows"
        raise mistake(Unsupported, f"{message}: name the order 'C' or 'F'")
    return axes
