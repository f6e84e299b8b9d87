"""What is known of how an array lies in memory."""

from collections.abc import Callable
from enum import IntEnum

from fissile.ir.array import Input, Reinterpret
from fissile.ir.array.node import Node


class Layout(IntEnum):
    DENSE = 0
    #: The last axis is contiguous.
    ROWS = 1
    #: The first axis is contiguous.
    COLUMNS = 2
    STRIDED = 3


Layouts = Callable[[Input], Layout]


def layout_of(array: Node, layouts: Layouts) -> Layout:
    """Only arguments are ever not dense."""
    if isinstance(array, Reinterpret):
        dense = layout_of(array.array, layouts) == Layout.DENSE
        return Layout.DENSE if dense else Layout.STRIDED
    return layouts(array) if isinstance(array, Input) else Layout.DENSE
