"""Has every read of an array happen before the assignment that replaces it, so nothing is copied.

t = a[i];  b = permute(a, ...);  use(b, t)      ->  the permute waits for t
t = a[i, :].copy();  b = ...;  permute(b, t)    ->  t is stored, and not read from `a` later

The graph holds only flow dependences. These passes add the anti-dependences.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from fissile.analysis.effects import is_observable, is_self_checked
from fissile.analysis.versions import (
    Block,
    blocks,
    only_updates,
    previous,
    state_of,
    versions_between,
)
from fissile.ir.array import (
    After,
    Bounded,
    Check,
    Cond,
    Extent,
    Fold,
    For,
    Foreign,
    Generate,
    Index,
    Input,
    Lambda,
    Op,
    ParallelFor,
    Permute,
    Program,
    Result,
    Stored,
    Timesteps,
    Var,
    While,
    build,
)
from fissile.ir.array.nesting import Nesting
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, nodes_of, pinned, postorder, with_roots
from fissile.passes.loops.in_place import reads_only_its_target


def _has_updates(program: Program) -> bool:
    return any(isinstance(node, Permute) for node in postorder(program.roots))


def store_snapshots(program: Program) -> Program:
    """Keeps fusion from moving the reads of a part of an array past an assignment to the array."""
    if not _has_updates(program):
        return program
    written = {program.inputs[position] for position in program.written}
    stale = {
        snapshot
        for block in blocks(Nesting(program.roots)).values()
        for op, array in block.updates()
        for snapshot in _stale(block, op, array, written)
    }

    def stored(roots: Nodes) -> Nodes:
        done: dict[Node, Node] = {}
        for node in postorder(roots):
            made = build.remake(node, done.__getitem__)
            done[node] = Stored(made) if node in stale else made
        return tuple([done[root] for root in roots])

    return with_roots(program, stored) if stale else program


def _stale(block: Block, op: Op, array: Node, written: set[Input]) -> Iterator[Node]:
    """The arrays that are computed from `array` before `op` updates it, and read afterwards."""
    pending = [user for user in block.users[array] if isinstance(user, Generate)]
    if not pending:
        return
    first = array
    while (older := previous(first)) is not None:
        first = older
    is_in_place = isinstance(first, Var) or first in written
    later, seen = block.after(op), set[Node]()
    later.update(() if isinstance(op, Permute) else [op])  # `detach_updates` sees to a `Permute`
    while pending:
        if (producer := pending.pop()) in later or producer in seen:
            continue
        seen.add(producer)
        for result in block.users[producer]:
            users = block.users[result] if isinstance(result, Result) else []
            pending += [user for user in users if isinstance(user, Generate)]
            is_part = result.shape != array.shape and (is_in_place or result.rank < array.rank)
            if is_part and any(user in later and not user.rank for user in users):
                yield result


def order_updates(program: Program) -> Program:
    """A `ParallelFor` whose updates cannot all be in place becomes a plain `For`."""
    if not _has_updates(program):
        return program
    waits, copied = _orders(program)
    serial = _copying(program, copied)

    def ordered(roots: Nodes) -> Nodes:
        done: dict[Node, Node] = {}
        for node in postorder(roots, lambda node: (*waits.get(node, ()), *node.operands)):
            made = build.remake(node, done.__getitem__)
            made = For(*made.fields()).mark(node.line) if node in serial else made
            done[node] = pinned(made, [done[w] for w in waits[node]]) if node in waits else made
        return tuple([done[root] for root in roots])

    return with_roots(program, ordered) if waits or serial else program


def copying_loops(program: Program) -> set[ParallelFor]:
    """Those that `order_updates` would make serial."""
    has_any = any(isinstance(op, ParallelFor) for op in nodes_of(program))
    return _copying(program, _orders(program)[1]) if has_any else set()


def _copying(program: Program, copied: set[Node]) -> set[ParallelFor]:
    return {op for op in nodes_of(program) if isinstance(op, ParallelFor) and _copies(op, copied)}


def _orders(program: Program) -> tuple[dict[Node, list[Node]], set[Node]]:
    """What each update should wait for; and the arrays that some update must still copy."""
    waits: dict[Node, list[Node]] = {}
    copied: set[Node] = set()
    for home, block in blocks(Nesting(program.roots)).items():
        if updates := block.updates():
            function = home or program
            order = _Order(block, updates, function.effects)
            waits |= order.waits(function.results)
            copied.update(array for op, array in updates if not order.is_in_place(op, array))
            copied.update({array for _, array in updates}.intersection(function.results))
    return waits, copied


def is_updated_at_any_strides(program: Program, first: Node, last: Node) -> bool:
    """Whether `last` can be made in the memory of the argument `first`, by writes to its items.

    Only an argument is known not to be dense, so only those writes may read its later versions.
    """
    origin = last
    while (older := previous(origin)) is not None:
        origin = older
    if origin is not first or last is first or program.results.count(last) > 1:
        return False
    versions = versions_between(first, last).keys()
    waits, copied = _orders(program)
    for node in nodes_of(program):
        if isinstance(node, Permute) and node.collisions == "none":
            continue
        inner = _with_bodies([node])
        is_plain = isinstance(node, Index | Extent | Lambda | Cond | While | For)
        taken = versions - {first} if isinstance(node, Generate | Fold) else versions
        if (not is_plain or isinstance(node, Timesteps)) and any(
            taken & {*n.operands} for n in inner
        ):
            return False
    return not waits and not copied & versions and {*program.results} & versions == {last}


def _copies(op: ParallelFor, copied: set[Node]) -> bool:
    """Whether a step would write to a copy of an array, where no other step would see it."""
    pairs = zip(state_of(op), op.body.results)
    return not only_updates(op) or any(copied & versions_between(*pair).keys() for pair in pairs)


class _Order:
    """A depth-first order of a block, in which an update first visits its array's other readers."""

    def __init__(self, block: Block, updates: list[tuple[Op, Node]], effects: Nodes) -> None:
        self.block, self.effects = block, effects
        self.readers: dict[Node, list[Node]] = defaultdict(list)
        for op, array in updates:
            self.readers[op] += [n for n in block.users[array] if n is not op and not n.rank]
        self.started: set[Node] = set()
        self.finished: set[Node] = set()
        self.preceding: dict[Node, set[Node]] = defaultdict(set)
        self.found: dict[Node, list[Node]] = defaultdict(list)

    def waits(self, results: Nodes) -> dict[Node, list[Node]]:
        """For each update: the readers that can come first, and would not by themselves."""
        postorder(self.effects + results, self._visit)
        return self.found

    def is_in_place(self, update: Op, array: Node) -> bool:
        """Whether nothing needs `array` once `update` has begun, but that itself."""
        others = [user for user in self.block.users[array] if user is not update]
        if not self.preceding[update].issuperset(others) or any(user.rank for user in others):
            return False
        if isinstance(update, Permute):
            return update.defaults.count(array) == 1 and reads_only_its_target(update)
        inner = [node for function in update.lambdas for node in (function, *body_of(function))]
        is_read = any(array in node.operands for node in inner)
        return isinstance(update, Cond) or (update.operands.count(array) == 1 and not is_read)

    def _visit(self, node: Node) -> Iterator[Node]:
        self.started.add(node)
        yield from self.block.needs.get(node, ())
        for reader in self.readers.get(node, ()):
            if self._can_precede(reader, node):
                yield reader
                self.preceding[node].add(reader)
                if not self._needs(node, reader):
                    self.found[node].append(reader)
        self.finished.add(node)

    def _needs(self, node: Node, other: Node) -> bool:
        deeper = lambda each: self.block.needs.get(each, ()) if each.depth > other.depth else ()
        return other in postorder([node], deeper)

    def _can_precede(self, reader: Node, update: Node) -> bool:
        pending = lambda node: () if node in self.started else self.block.needs.get(node, ())
        cone = [node for node in postorder([reader], pending) if node not in self.finished]
        if not self.started.isdisjoint(cone):
            return False
        passed = [effect for effect in self.effects if effect not in self.finished]
        moved = _with_bodies(node for node in cone if node in self.block.needs)
        return not passed or all(_may_pass(node, passed, update) for node in moved)


def _with_bodies(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for function in node.lambdas if isinstance(node, Op) else ():
            yield from body_of(function)


def _waited(effects: list[Node]) -> list[Node]:
    return postorder(effects, lambda node: node.waits if isinstance(node, After) else ())


def _may_pass(node: Node, effects: list[Node], update: Node) -> bool:
    """Whether `node` may run before `effects`, though it may have been written after them."""
    if isinstance(node, Index):
        return is_self_checked(node)
    if isinstance(node, Bounded | Check):
        ours, theirs = node.site.line, update.line
        is_earlier = ours and theirs and ours.file == theirs.file and ours.number <= theirs.number
        return bool(is_earlier) or not any(map(is_observable, _with_bodies(_waited(effects))))
    return not isinstance(node, Foreign)
