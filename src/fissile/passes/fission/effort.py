"""A guess at the work of an operation, from its extents. Measured times correct it later."""

import math
from collections import Counter
from collections.abc import Callable, Mapping

from fissile.analysis.cost import hot_body, work_by_nest
from fissile.ir.array import Cond, Fold, For, Op, Scan, Sort, While
from fissile.ir.array.node import Node

#: For a loop whose length is not known beforehand.
UNKNOWN_TRIPS = 32
#: For each key: what a sort costs.
_SORTING = 100


class Effort:
    """In the units of `analysis.cost`. A loop on the host, or a branch, has none of its own."""

    def __init__(self, op: Op, ids: frozenset[int]) -> None:
        """`ids` are the host's variables."""
        self._ids = ids
        #: The work of one pass through each nest of loops, by their extents.
        self._terms: Counter[tuple[Node | None, ...]] = Counter()
        if isinstance(op, Sort):
            self._terms[op.keys.shape] = _SORTING
        elif op.lambdas and not isinstance(op, Cond | While | For):
            body = hot_body(op.lambdas[0])
            joins = {id_ for n in body if isinstance(n, Fold | Scan) for id_ in n.combine.ids}
            items = [node for node in body if joins.isdisjoint(node.free)]
            for nest, cost in (+work_by_nest(op, items)).items():
                self._terms[tuple([loop.extent for loop in nest])] += cost

    @property
    def is_uneven(self) -> bool:
        """Whether its items have loops of their own lengths."""
        return any(e is None or not e.free <= self._ids for nest in self._terms for e in nest)

    def varies(self, known: Mapping[Node, object]) -> bool:
        """Whether an extent depends on a variable of the host's loops that is not `known`."""
        extents = [e for nest in self._terms for e in nest if e is not None and e.free <= self._ids]
        try:
            return not all(known[extent] is not None for extent in extents)
        except KeyError:
            return True

    def of(self, extent: Callable[[Node], float], largest: int) -> float:
        """`largest` is the size of its largest array, which segments are taken to cover."""
        total = 0.0
        for extents, cost in self._terms.items():
            known = [e for e in extents if e is not None and e.free <= self._ids]
            trips = math.prod(map(extent, known)) * UNKNOWN_TRIPS ** (len(extents) - len(known))
            is_ragged = any(e is not None and e not in known for e in extents)
            total += cost * (max(trips, largest) if is_ragged and trips else trips)
        return total
