"""The versions of an array: each assignment gives a new one, which may take the old one's memory.

a0 = state;  a1 = permute(a0, ...);  a2 = cond(p, -> permute(a1, ...), -> a1)
"""

from collections import defaultdict

from fissile.ir.array import Cond, For, Lambda, Op, Params, Permute, Result, While, build
from fissile.ir.array.nesting import Nesting
from fissile.ir.array.node import Node, Nodes


def is_single_write(node: Node) -> bool:
    return isinstance(node, Permute) and all(e is build.ONE for e in node.element.extents)


def is_plain_write(node: Node) -> bool:
    """Whether `node` writes one item of one array."""
    return isinstance(node, Permute) and len(node.defaults) == 1 and is_single_write(node)


def target_of(op: Permute) -> Nodes:
    return op.element.results[1 : 1 + op.defaults[0].rank]


def state_of(op: While | For, function: Lambda | None = None) -> Params:
    """The variables that hold the state of `op`: in its body, or in another `function` of it."""
    params = (function or op.body).params
    return params[len(params) - len(op.init) :]


def previous(array: Node) -> Node | None:
    """The version that `array` is an update of, whichever branches are taken."""
    match array:
        case Result(Permute() as op, at):
            return op.defaults[at]
        case Result(While() | For() as op, at) if is_updated(op, at):
            return op.init[at]
        case Result(Cond() as op, at):
            one, other = (_on_entry(side, side.results[at]) for side in op.lambdas)
            return one if one is other else None
    return None


def _on_entry(function: Lambda, array: Node) -> Node:
    """The version of `array` with which `function` began, or else its oldest one."""
    own = function.ids
    while not array.free.isdisjoint(own) and (older := previous(array)) is not None:
        array = older
    return array


def possibly_previous(array: Node) -> list[Node]:
    """As `previous`, where some paths make a new array instead, as a list does when it grows."""
    match array:
        case Result(Permute() as op, at):
            return [op.defaults[at]]
        case Result(While() | For() as op, at):
            is_kept = state_of(op)[at] in _possibly_on_entry(op.body, op.body.results[at])
            return [op.init[at]] * is_kept
        case Result(Cond() as op, at):
            found = [x for side in op.lambdas for x in _possibly_on_entry(side, side.results[at])]
            return list(dict.fromkeys(found))
    return []


def _possibly_on_entry(function: Lambda, array: Node) -> list[Node]:
    found, pending = {array: None}, [array]
    while pending:
        if not (version := pending.pop()).free.isdisjoint(function.ids):
            older = [x for x in possibly_previous(version) if x not in found]
            found.update(dict.fromkeys(older))
            pending += older
    return [x for x in found if x in function.params or x.free.isdisjoint(function.ids)]


def is_updated(op: While | For, position: int) -> bool:
    """Whether a step gives the array that it took at `position`, or an update of that."""
    return _on_entry(op.body, op.body.results[position]) is state_of(op)[position]


def only_updates(op: While | For) -> bool:
    return all(is_updated(op, position) for position, first in enumerate(op.init) if first.rank)


def versions_between(first: Node, last: Node) -> dict[Node, None]:
    """Each version of an array from `first` to `last`, which must be an update of that."""
    found: dict[Node, None] = {first: None}
    pending = [last]
    while pending:
        if (array := pending.pop()) in found:
            continue
        found[array] = None
        assert isinstance(array, Result)
        inner, at = array.op, array.position
        if isinstance(inner, Permute):
            pending.append(inner.defaults[at])
        elif isinstance(inner, While | For):
            found.update({state_of(inner, function)[at]: None for function in inner.lambdas})
            pending += inner.init[at], inner.body.results[at]
        else:
            pending += [side.results[at] for side in inner.lambdas]
    return found


class Block:
    """What runs directly in one function, as a graph in which an operation is one vertex."""

    def __init__(self, nodes: list[Node], needs: dict[Node, dict[Node, None]]) -> None:
        self.nodes = nodes
        #: For each node: all that it or its functions take from this block and from outside it.
        self.needs = {node: needs[node] for node in nodes}
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            for operand in needs[node]:
                self.users[operand].append(node)

    def updates(self) -> list[tuple[Op, Node]]:
        """Each operation that could take over an older array's memory, with that array."""
        return [
            (node.op, old)
            for node in self.nodes
            if isinstance(node, Result) and node.rank
            for old in possibly_previous(node)
        ]

    def after(self, node: Node) -> set[Node]:
        """The nodes that depend on `node`."""
        found, pending = set[Node](), [node]
        while pending:
            fresh = [user for user in self.users.get(pending.pop(), ()) if user not in found]
            found.update(fresh)
            pending += fresh
        return found


def blocks(nesting: Nesting) -> dict[Lambda | None, Block]:
    needs: dict[Node, dict[Node, None]] = {}
    for node in nesting.order:
        if isinstance(node, Lambda):
            taken = [*node.operands, *[x for inner in nesting.bodies[node] for x in needs[inner]]]
            needs[node] = {x: None for x in taken if nesting.home[x] is not node}
        else:
            parts = [needs[x] if isinstance(x, Lambda) else (x,) for x in node.operands]
            needs[node] = {x: None for part in parts for x in part}
    return {home: Block(nodes, needs) for home, nodes in nesting.bodies.items()}
