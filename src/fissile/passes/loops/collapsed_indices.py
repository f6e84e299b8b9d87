"""Gives an element function one index for those that it uses only to walk a run of memory.

(i < n, j < 10) -> x[i + 1, j] if i < m else 0    =>    t -> flat(x)[t + 10] if t < 10 * m else 0
"""

from fissile.analysis.layouts import Layout, Layouts, layout_of
from fissile.analysis.loop_nests import indices_of
from fissile.ir.array import (
    TRUE,
    Affine,
    After,
    Cond,
    Index,
    IndexVar,
    Lambda,
    Op,
    Reshape,
    affine,
    build,
)
from fissile.ir.array.affine import Form
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of


def _waits(node: Node) -> Nodes:
    """What `affine.unpinned_form` looks through."""
    match node:
        case After(waits, value):
            return (*waits, *_waits(value))
        case Affine(terms):
            return tuple(wait for term in terms for wait in _waits(term))
    return ()


class _Join:
    """The last two indices of `element` as one."""

    def __init__(self, element: Lambda, layouts: Layouts) -> None:
        self.element, self.layouts = element, layouts
        *_, self.outer, self.inner = indices_of(element)
        self.flat = IndexVar(build.fresh_id(), build.size((self.outer.extent, self.inner.extent)))
        self.body = body_of(element)
        #: A test of the row becomes one of each item, which would repeat any loop behind it.
        self.takes_tests = all(isinstance(n, Cond) for n in self.body if isinstance(n, Op))
        self.done: dict[Node, Node] = {}
        #: The nodes that need the two indices apart.
        self.lost: set[Node] = {self.outer, self.inner}

    def run(self) -> Lambda | None:
        element = self.element
        for node in self.body:
            if node in self.lost:
                continue
            if self.lost.isdisjoint(node.operands):
                self.done[node] = build.remake(node, self._new)
            elif (made := self._joined(node)) is not None:
                self.done[node] = made
            else:
                self.lost.add(node)
        if not self.lost.isdisjoint(element.roots):
            return None
        effects, results = (tuple(map(self._new, n)) for n in (element.effects, element.results))
        return Lambda(element.token, (*element.params[:-2], self.flat), effects, results)

    def _new(self, node: Node) -> Node:
        return self.done.get(node, node)

    def _joined(self, node: Node) -> Node | None:
        match node:
            case Index(array, (*leading, row, column)) if build.unpinned(column) is self.inner:
                return self._read(array, leading, row, column)
        gap = affine.slack(node) if self.takes_tests else None
        return gap and self._test(gap, *node.operands)

    def _split(self, total: Form) -> tuple[int, Node] | None:
        """`total` as a multiple of the outer index, and a rest that is the same for all rows."""
        terms, offset = total
        rest = {term: scale for term, scale in terms.items() if term is not self.outer}
        if any(not term.free.isdisjoint((self.outer.id, self.inner.id)) for term in rest):
            return None
        return terms.get(self.outer, 0), affine.from_form((rest, offset))

    def _pinned(self, value: Node, *like: Node) -> Node | None:
        pair = self.outer, self.inner
        waits = [self.flat if wait in pair else wait for node in like for wait in _waits(node)]
        return build.after(map(self._new, waits), value) if self.lost.isdisjoint(waits) else None

    def _read(self, array: Node, leading: list[Node], row: Node, column: Node) -> Node | None:
        width, pair = self.inner.extent, (self.outer.id, self.inner.id)
        if any(not other.free.isdisjoint(pair) for other in (array, *leading)):
            return None
        if array.shape[-1] is not width or layout_of(array, self.layouts) != Layout.DENSE:
            return None
        if (split := self._split(affine.unpinned_form(row))) is None or split[0] != 1:
            return None
        at = self._pinned(prim("add", self.flat, prim("multiply", split[1], width)), row, column)
        view = Reshape(TRUE, array, (*array.shape[:-2], build.size(array.shape[-2:])))
        return None if at is None else Index(view, (*leading, at))

    def _test(self, gap: Form, low: Node, high: Node) -> Node | None:
        split = self._split(gap)
        if split is None or abs(split[0]) != 1 or not all(map(affine.is_small, (low, high))):
            return None
        scale, rest = split  # the test is `scale * outer + rest >= 0`
        row = prim("negative", rest) if scale > 0 else prim("add", rest, build.ONE)
        row = prim("minimum", prim("maximum", row, ZERO), self.outer.extent)  # so it cannot wrap
        edge = prim("multiply", row, self.inner.extent)
        test = prim("less_equal", edge, self.flat) if scale > 0 else prim("less", self.flat, edge)
        return self._pinned(test, low, high)


def joined(element: Lambda, layouts: Layouts) -> Lambda:
    """`element` with one index for as many of its last ones as can be joined."""
    while len(element.params) > 1 and (flatter := _Join(element, layouts).run()) is not None:
        element = flatter
    return element
