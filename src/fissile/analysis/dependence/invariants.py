"""Which values are the same in every step of a loop, though a pin or a check holds them inside."""

from collections.abc import Iterable

from fissile.analysis.effects import is_self_checked
from fissile.ir.array import TRUE, Affine, After, Bounded, Check, Index, Op, Prim, affine, build
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import postorder
from fissile.ir.errors import CompilerError, message_site

_NOWHERE = message_site(CompilerError, "a node that was made for comparison has run", None)


def _parts(node: Node) -> Iterable[Node]:
    match node:
        case After(_, value):
            return (value,)
        case Index(_, indices):
            return indices
    return node.operands if isinstance(node, Prim | Affine | Bounded) else ()


class Values:
    """Value numbering: it looks through pins, and through the sites of checks."""

    def __init__(self) -> None:
        self._known: dict[Node, Node] = {}

    def of(self, node: Node) -> Node:
        """A node that stands for all that have the value of `node`. It must never be run."""
        known = self._known
        for each in postorder([node], lambda n: () if n in known else _parts(n)):
            if each in known:
                continue
            if isinstance(each, After):
                known[each] = known[each.value]
            elif isinstance(each, Bounded):
                known[each] = build.bounded(known[each.index], known[each.extent], _NOWHERE)
            elif _parts(each):
                known[each] = build.remake(each, lambda n: known.get(n, n))
            else:
                known[each] = each
        return known[node]

    def of_all(self, nodes: Nodes) -> Nodes:
        return tuple(map(self.of, nodes))


def checks_in(indices: Nodes) -> list[Node]:
    """What must still be computed of `indices`, once no address is."""
    arithmetic = lambda node: (
        node.operands if isinstance(node, Prim | Affine | After | Index) else ()
    )
    return [
        node for node in postorder(indices, arithmetic) if isinstance(node, Bounded | Check | Op)
    ]


def exists(array: Node, indices: Nodes) -> Node:
    """Whether `array` has an item at `indices`."""
    tests = [prim("less_equal", ZERO, index) for index in indices]
    tests += [prim("less", index, extent) for index, extent in zip(indices, array.shape)]
    return build.conjunction(prim("likely", test) for test in tests)


def guarded_read(array: Node, indices: Nodes) -> Node:
    """An item of `array`, or zero if there is none at `indices`."""
    read = Index(array, indices)
    if is_self_checked(read) or (test := exists(array, indices)) is TRUE:
        return read
    return build.branch(
        test,
        lambda token: [build.pinned_read(token, array, indices)],
        lambda _: [build.const(0, array.dtype)],
    )[0]


class Invariants:
    """Moves scalars to where only the variables `outside` are bound, and perhaps `indices`."""

    def __init__(self, outside: Iterable[int], indices: Iterable[Node] = ()) -> None:
        self.outside = frozenset(outside)
        self._known: dict[Node, Node | None] = {index: index for index in indices}
        self._reads: dict[tuple[Node, Nodes], Node] = {}

    def is_outside(self, node: Node) -> bool:
        return node.free <= self.outside

    def hoisted(self, node: Node) -> Node | None:
        """What never fails, and has the value of `node` wherever that is computed and does not."""
        known = self._known

        def parts(each: Node) -> Iterable[Node]:
            return () if each in known or self.is_outside(each) else _parts(each)

        for each in postorder([node], parts):
            if each not in known:
                known[each] = each if self.is_outside(each) else self._hoist(each)
        return known[node]

    def hoisted_all(self, nodes: Nodes) -> Nodes | None:
        found = tuple([x for node in nodes if (x := self.hoisted(node)) is not None])
        return found if len(found) == len(nodes) else None

    def _hoist(self, node: Node) -> Node | None:
        moved = {part: x for part in _parts(node) if (x := self._known[part]) is not None}
        if not moved or any(part not in moved for part in _parts(node)):
            return None
        match node:
            case After(_, value):
                return moved[value]
            case Bounded(index, extent):
                index = moved[index]
                if affine.at_most(ZERO, index):
                    return index
                from_end = prim("add", index, moved[extent])
                return prim("select", prim("less", index, ZERO), from_end, index)
            case Index(array, indices):
                if not self.is_outside(array):
                    return None
                key = array, tuple([moved[index] for index in indices])
                if key not in self._reads:
                    self._reads[key] = guarded_read(*key)
                return self._reads[key]
        return build.remake(node, moved.__getitem__)
