"""`x.flat`, and NumPy's functions that write by flat position."""

from typing import Any

from fissile.ir.array import build
from fissile.ir.errors import Unsupported
from fissile.language.memory.places import View, remap
from fissile.language.mutation.reshaping import reshaping
from fissile.language.mutation.views import reshape_node
from fissile.language.operands import operand, rank_of
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, wrap
from fissile.library.arrays import as_array
from fissile.library.indexing import assignment, overlap, parsing
from fissile.library.indexing.reads import getitem


class Flat(Acc):
    """NumPy's `flatiter`: the items of `base` in row-major order, whatever its layout.

    Indexing gives copies, and assignment repeats its values as often as it needs them.
    """

    __slots__ = ("base",)
    is_iterator = True

    def __init__(self, x: Any) -> None:
        self.base = array = as_array(x)
        own = array.place if not array.is_scalar else Acc(array.node).place
        window = reshaping(array.extents, (build.size(array.extents),), array.dtype.itemsize)
        place = View(own, window)
        super().__init__(place.node)
        self._place = place

    def __copy__(self) -> Any:
        return Acc(self.node)

    def __getitem__(self, key: Any) -> Any:
        return wrap(getitem(self, _one_index(key)).node)

    def __setitem__(self, key: Any, value: Any) -> None:
        target = assignment.destination(self)
        given = operand(assignment.listed_as(value, target.dtype))
        if not rank_of(given):
            return assignment.setitem(target, _one_index(key), given)
        overlap.require_apart(self.base.place, value, "x.flat")
        picked = parsing.select(parsing.items_in(_one_index(key)), target.extents)
        values = assignment.stored_as(given, target.dtype)
        if not picked.shape:
            return assignment.write(target.place, picked, assignment.fitted(values, ()))
        write_cycling(target, picked, values)

    def __next__(self) -> Any:
        raise mistake(Unsupported, "x.flat keeps no position here: index it, or loop over it")


def _one_index(key: Any) -> Any:
    parts = key if isinstance(key, tuple) else (key,)
    if len(parts) > 1 or any(part is None for part in parts):
        raise mistake(IndexError, "x.flat takes one integer, slice, array or mask")
    return key


def write_cycling(target: Acc, picked: parsing.Selection, values: Any) -> None:
    """Stores `values`, repeated as needed, in what is `picked`. With none, it does nothing."""
    count = build.size(values.shape)
    items = reshape_node(values, (count,))
    if items.shape != picked.shape:
        some = build.prim("less", build.ZERO, count)
        own = picked.shape
        picked = picked._replace(
            shape=(build.prim("select", some, own[0], build.ZERO), *own[1:]), whole=False
        )
        items = remap(
            items, picked.shape, lambda at: [build.prim("remainder", build.ravel(at, own), count)]
        )
    assignment.write(target.place, picked, items)


def set_flat(x: Any, value: Any) -> None:
    Flat(x)[:] = value
