"""Python's stable sort, as stable sorts of arrays: one for each field of the keys, last first."""

from typing import Any

from fissile.ir.array import Sort, build
from fissile.ir.array.build import ONE, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.language.control.branching import test
from fissile.language.conversion.lists import items
from fissile.language.conversion.lists.vectors import Column, Run, minus, plus
from fissile.language.joins import families
from fissile.language.joins.families import Family
from fissile.language.notation import METHODS
from fissile.language.operands import node_of
from fissile.language.pytrees import Structure, flatten
from fissile.language.staging.tabulate import tabulate
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake

_KEYS = "a list of run-time length is sorted by numbers or tuples of them: give such a `key`"
_NAN = (
    "Python's order of a list that holds NaN depends on the steps of its own sort: "
    "leave the NaNs out, or use np.sort"
)


def sorting(family: Family, keys: Run, reverse: Any) -> Node:
    """The positions of `keys`, items of `family`, in sorted order."""
    length, falls = keys.length, node_of(test(reverse))

    def turned(k: Node) -> Node:
        """Python reverses before and after, so that equal keys keep their order."""
        return prim("select", falls, minus(length, plus(k, ONE)), k)

    def composed(outer: Node, inner: Node) -> Node:
        read = lambda k, _: build.index(outer, (build.index(inner, (k,)),))
        return Column(outer.dtype, (), read).stored(length)

    order = ends = Column(length.dtype, (), lambda k, _: turned(k)).stored(length)
    for field in reversed(_fields(family, keys)):
        order = composed(
            order, scope.results(Sort(scope.anchor(), composed(field, order), True))[0]
        )
    return composed(order, ends)


def _is_ordered(structure: Structure) -> bool:
    """A NamedTuple may order itself in its own way."""
    is_tuple = (
        structure.kind in ("sequence", "namedtuple") and structure.detail.__lt__ is tuple.__lt__
    )
    return structure.kind == "leaf" or (is_tuple and all(map(_is_ordered, structure.children)))


def _fields(family: Family, keys: Run) -> list[Node]:
    if family.item is None:
        return []
    if not _is_ordered(family.item.structure) or any(column.trailing for column in keys.columns):
        families.refuse(family, _KEYS)

    def element(at: Nodes) -> list[Any]:
        return flatten(items.item_at(family, keys, at[0]))[0]

    found = []
    for array in tabulate((keys.length,), element):
        if array.dtype.kind == "c":
            raise mistake(TypeError, "'<' not supported between complex numbers")
        if array.dtype.kind == "f":
            has_nan = METHODS["any"](array != array).node
            is_fine = prim(
                "bitwise_or", prim("invert", has_nan), prim("less_equal", keys.length, ONE)
            )
            scope.require(is_fine, scope.site(Unsupported, _NAN))
        found.append(array.node)
    return found
