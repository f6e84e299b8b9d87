"""Walking and rewriting array IR graphs, without recursion."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from fissile.ir.array import (
    TRUE,
    Bounded,
    Check,
    Index,
    IndexVar,
    Input,
    Lambda,
    Op,
    Program,
    Var,
    While,
    build,
)
from fissile.ir.array.affine import at_most
from fissile.ir.array.node import Node, Nodes, memoised

_RISKS = (Bounded, Check, While)


def postorder(
    roots: Iterable[Node], operands: Callable[[Node], Iterable[Node]] | None = None
) -> list[Node]:
    """Each node under `roots` once, after its operands. `operands` overrides a node's own."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen:
                seen.add(node)
                if below := operands(node) if operands else node.operands:
                    path.append(node)
                    pending.append(iter(below))
                    break
                order.append(node)
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def reachable(roots: Iterable[Node]) -> list[Node]:
    """Each node under `roots` once, breadth first, which takes half the time of `postorder`."""
    order = list(dict.fromkeys(roots))
    seen = set(order)
    for node in order:
        for operand in node.operands:
            if operand not in seen:
                seen.add(operand)
                order.append(operand)
    return order


def inside(roots: Iterable[Node], ids: Iterable[int]) -> list[Node]:
    """In postorder, the nodes under `roots` that run inside the binder of the variables `ids`."""
    bound = set(ids)

    def within(node: Node) -> Iterable[Node]:
        if isinstance(node, Lambda):
            bound.update(node.ids)
        if isinstance(node, Op):
            return (n for n in node.operands if isinstance(n, Lambda) or n.free & bound)
        return (n for n in node.operands if not bound.isdisjoint(n.free))

    return postorder((root for root in roots if not bound.isdisjoint(root.free)), within)


def body_of(function: Lambda) -> list[Node]:
    """In postorder, the nodes that run inside `function`."""
    return list(_body(function))


@memoised
def _body(function: Lambda) -> list[Node]:
    return inside(function.roots, function.ids)


@memoised
def nodes_of(program: Program) -> Nodes:
    """In postorder, all that the effects and results of `program` need."""
    return tuple(postorder(program.roots))


def _is_risky(node: Node) -> bool:
    """Whether `node` may fail or never end. It must not leave a loop, which may have no steps."""
    return isinstance(node, _RISKS) or any(
        isinstance(each, _RISKS)
        for function in node.operands
        if isinstance(function, Lambda)
        for each in body_of(function)
    )


def pinned(node: Node, waits: Sequence[Node]) -> Node:
    """The operation or check `node`, once `waits` have been computed."""
    first = node.__match_args__[0]  # the index or the anchor
    return node.replace(**{first: build.after(waits, node.operands[0])})


class _Rebuilt(dict[Node, Node]):
    """What the nodes in `order` have become."""

    def __init__(self, order: list[Node]) -> None:
        self.order = order

    @cached_property
    def _binders(self) -> dict[int, Lambda]:
        return {id_: node for node in self.order if isinstance(node, Lambda) for id_ in node.ids}

    def remake(self, node: Node) -> Node:
        """`node` on its new operands. If it is risky, it stays inside the lambdas that held it."""
        made = build.remake(node, self.__getitem__)
        if made is node or not isinstance(made, Bounded | Check | Op) or node.free <= made.free:
            return made
        lost = [self._binders[id_] for id_ in sorted(node.free - made.free) if id_ in self._binders]
        tokens = [function.token for function in lost if made.free.isdisjoint(function.ids)]
        return pinned(made, tokens) if tokens and _is_risky(made) else made


def rewrite_inside(function: Lambda, rule: Callable[[Node, Node], Node | None]) -> Lambda:
    """Applies `rule` to each node that runs inside `function`: as it was, and as it has become."""
    done: dict[Node, Node] = {}
    for node in (*body_of(function), function):
        made = build.remake(node, lambda operand: done.get(operand, operand))
        done[node] = made if node is function else rule(node, made) or made
    assert isinstance(made, Lambda)
    return made


def replace_inside(function: Lambda, targets: Mapping[Node, Node]) -> Lambda:
    """`function`, with its value in place of each key of `targets` that runs inside it."""
    return rewrite_inside(function, lambda node, _: targets.get(node))


def is_plain(function: Lambda) -> bool:
    """Whether `function` is arithmetic alone, and so is safe on any operands."""
    return not function.effects and not any(
        isinstance(node, Op | Index | Bounded) for node in body_of(function)
    )


def redirect(roots: Sequence[Node], targets: Mapping[Node, Node]) -> Nodes:
    """Replaces each key of `targets` by its value, in which keys are replaced in turn."""
    done = _Rebuilt(postorder(roots, lambda n: (targets[n],) if n in targets else n.operands))
    for node in done.order:
        if node in targets:
            done[node] = done[targets[node]]
            done[node].mark(node.line)
        else:
            done[node] = done.remake(node)
    return tuple([done[root] for root in roots])


def with_roots(program: Program, change: Callable[[Nodes], Nodes]) -> Program:
    """`program` after `change`, which maps a tuple of its nodes to as many new ones."""
    roots = change(program.inputs + program.roots)
    if (
        roots == program.inputs + program.roots
        and build.live_effects(program.effects) == program.effects
    ):
        return program  # with all that is known of it
    inputs, effects = len(program.inputs), len(program.effects)
    return replace(
        program,
        inputs=tuple(root for root in roots[:inputs] if isinstance(root, Input)),
        effects=build.live_effects(roots[inputs : inputs + effects]),
        results=roots[inputs + effects :],
    )


def rewrite_program(program: Program, rule: Callable[[Node], Node | None]) -> Program:
    order = _all_nodes(program)
    done = _Rebuilt(order)
    for node in order:
        made = done.remake(node)
        better = rule(made)
        if better is not None:
            better.mark(made.line)
        done[node] = made if better is None else better
    return with_roots(program, lambda roots: tuple([done[root] for root in roots]))


@memoised
def _all_nodes(program: Program) -> list[Node]:
    """Most passes change nothing, and so hand the next the same program."""
    return postorder(program.inputs + program.roots)


def redirect_program(program: Program, targets: Mapping[Node, Node]) -> Program:
    return with_roots(program, lambda roots: redirect(roots, targets)) if targets else program


def substitute(roots: Sequence[Node], values: Mapping[int, Node], anchor: Node = TRUE) -> Nodes:
    """Replaces the variables whose ids are in `values`. Binders that are copied get fresh ids.

    A read that only those variables kept in place stays under `anchor`.
    """
    done: dict[Node, Node] = {}

    def copy(node: Node) -> Node:
        return done.get(node, node)

    order = inside(roots, values)
    rebound = {id_ for node in order if isinstance(node, Lambda) for id_ in node.ids}
    for node in order:
        if isinstance(node, Var | IndexVar) and node.id in values:
            done[node] = values[node.id]
        elif isinstance(node, Var | IndexVar) and node.id in rebound:
            done[node] = type(node)(build.fresh_id(), *node.fields(copy)[1:])
        else:
            made = done[node] = build.remake(node, copy)
            if isinstance(made, Bounded | Check | Op):
                done[node] = _beside_any(
                    made, [values[i] for i in sorted(node.free) if i in values]
                )
            elif isinstance(node, Index) and isinstance(made, Index) and _is_loose(node, made):
                waits = beside([values[i] for i in sorted(node.free) if i in values], anchor)
                done[node] = build.pinned_read(waits, made.array, made.indices)
    return tuple([copy(root) for root in roots])


def _is_loose(old: Index, new: Index) -> bool:
    """Whether an index has lost its last variable, and only some check shows it to be in range."""
    return any(
        before.free
        and not index.free
        and not isinstance(build.unpinned(index), Bounded)
        and not (at_most(build.ZERO, index) and at_most(index, extent, 1))
        for before, index, extent in zip(old.indices, new.indices, new.array.shape, strict=True)
    )


def _beside_any(node: Node, values: Sequence[Node]) -> Node:
    """`node`, pinned if it is risky and `values` cancelled in it, as `(k, k)` do in `x[i - j]`."""
    moving = [value for value in values if value.free and not value.rank]
    if moving and all(node.free.isdisjoint(value.free) for value in values) and _is_risky(node):
        return pinned(node, [beside(moving, TRUE)])
    return node


def variables_of(nodes: Sequence[Node]) -> list[Var | IndexVar]:
    """The free variables of `nodes`, oldest first."""
    wanted = frozenset[int]().union(*[node.free for node in nodes])
    found = postorder(nodes, lambda node: [n for n in node.operands if n.free & wanted])
    by_id = {n.id: n for n in found if isinstance(n, Var | IndexVar) and n.id in wanted}
    return [by_id[id_] for id_ in sorted(by_id)]


def beside(nodes: Sequence[Node], anchor: Node) -> Node:
    """An anchor that is under `anchor`, and wherever the scalars `nodes` can be computed."""
    variables = variables_of(nodes)
    # Nothing may wait for an array, such as a loop's state, so what reads it stands in.
    arrays = {variable.id for variable in variables if variable.rank}
    readers = [node for node in nodes if not arrays.isdisjoint(node.free)]
    return build.after((anchor, *[v for v in variables if not v.rank], *readers), TRUE)


def instantiate(function: Lambda, args: Sequence[Node], anchor: Node) -> tuple[Nodes, Nodes]:
    """The effects and results of `function` on `args`, with `anchor` in place of its token."""
    values = dict(zip(function.ids, (anchor, *args), strict=True))
    roots = substitute(function.roots, values, anchor)
    return build.live_effects(roots[: len(function.effects)]), roots[len(function.effects) :]


def apply(function: Lambda, args: Sequence[Node], anchor: Node = TRUE) -> Nodes:
    """The scalar results of `function` on `args`.

    What was pinned inside it stays wherever `args` can be computed, and under `anchor`.
    """
    if any(function.token.free <= root.free for root in function.roots):
        anchor = beside(args, anchor)
    effects, results = instantiate(function, args, anchor)
    return tuple([build.after(effects, result) for result in results])


def apply_if(condition: Node, function: Lambda, args: Nodes, otherwise: Nodes) -> Nodes:
    """`function` on `args` if `condition`. Where it might fail or loop, it runs only then."""
    if not is_plain(function):
        return build.branch(
            condition,
            lambda token: apply(function, [build.pin(token, arg) for arg in args]),
            lambda token: otherwise,
        )
    pairs = zip(apply(function, args), otherwise, strict=True)
    return tuple([build.prim("select", condition, a, b) for a, b in pairs])
