"""Builders that the transforms share.

A transform first writes its result in terms of the variables of the function that it transforms.
`transplant` then moves that into a function of its own.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import TypeGuard

from fissile.ir.array import (
    TRUE,
    Fold,
    Foreign,
    Generate,
    IndexVar,
    Lambda,
    Op,
    Permute,
    Result,
    Var,
    build,
)
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of, postorder
from fissile.ir.errors import Unsupported, at_line
from fissile.ir.types import F16, F32, I64, DType

_RUNS_AGAIN = (
    "a derivative would have to make this host call again, since it needs what the call gives: "
    "make the call before the loop or branch that is differentiated"
)


def is_inexact(node: Node) -> bool:
    return node.dtype.kind in "fc"


def shares_objects(op: object) -> TypeGuard[Foreign]:
    """Whether `op` is a host call that can leave values for others, or take theirs."""
    return isinstance(op, Foreign) and getattr(op.function, "shares_objects", False)


def is_host_call(node: Node) -> bool:
    """Whether `node` may have effects. It then takes a token first, and gives the next one."""
    if not isinstance(node, Foreign):
        return False
    if getattr(node.function, "is_pure", False) and not shares_objects(node):
        return False
    return [(arg.dtype, arg.rank) for arg in node.args[:1]] == [*node.types[:1]] == [(I64, 0)]


def calls_host(op: Op) -> bool:
    return any(is_host_call(node) for function in op.lambdas for node in body_of(function))


def transplant(
    roots: Sequence[Node], values: Mapping[int, Node], targets: Mapping[Node, Node] = {}
) -> Nodes:
    """A copy of `roots`, with `values` for variables, and `targets` for nodes that depend on those.

    A target may use the same variables. Binders get fresh ids, and host calls are left out.
    """
    bound, rebound = set(values), set[int]()

    def operands(node: Node) -> Iterable[Node]:
        if isinstance(node, Lambda):
            bound.update(node.ids)
            rebound.update(node.ids)
        if isinstance(node, Var | IndexVar) and node.id in values:
            return ()
        own = (targets[node],) if node in targets else node.operands
        own = own[1:2] if node not in targets and is_host_call(node) else own
        return (n for n in own if isinstance(n, Lambda) or not bound.isdisjoint(n.free))

    done: dict[Node, Node] = {}

    def copy(node: Node) -> Node:
        return done.get(node, node)

    for node in postorder((root for root in roots if not bound.isdisjoint(root.free)), operands):
        if isinstance(node, Var | IndexVar) and node.id in values:
            done[node] = values[node.id]
        elif node in targets:
            done[node] = copy(targets[node])
        elif isinstance(node, Var | IndexVar) and node.id in rebound:
            done[node] = type(node)(build.fresh_id(), *node.fields(copy)[1:])
        elif is_host_call(node):
            done[node] = TRUE
        elif isinstance(node, Result) and is_host_call(node.op):
            if node.position:
                raise Unsupported(at_line(_RUNS_AGAIN, node.op.line))
            done[node] = copy(node.op.operands[1])
        else:
            done[node] = build.remake(node, copy)
    return tuple(map(copy, roots))


def fresh(param: Var | IndexVar) -> Var | IndexVar:
    return type(param)(build.fresh_id(), *param.fields()[1:])


def variable(like: Node) -> Var:
    """A variable for a value of the type and shape of `like`."""
    return Var(build.fresh_id(), like.dtype, like.shape)


def lambda_like(
    function: Lambda,
    results: Iterable[Node],
    effects: Nodes | None = None,
    params: Sequence[Var | IndexVar] | None = None,
) -> Lambda:
    """A new function that gives `results`, which use the variables of `function` or `params`."""
    old = function.params if params is None else params
    token, new = build.token(), tuple(map(fresh, old))
    values = {function.ids[0]: token} | {a.id: b for a, b in zip(old, new, strict=True)}
    effects = function.effects if effects is None else effects
    roots = transplant((*effects, *results), values)
    return Lambda(token, new, build.live_effects(roots[: len(effects)]), roots[len(effects) :])


def over(loops: Sequence[IndexVar], results: Sequence[Node], effects: Nodes = ()) -> Lambda:
    """The element function whose indices are `loops`, which no lambda binds."""
    return lambda_like(build.function((), ()), results, effects, loops)


def zero(like: Node) -> Node:
    return build.const(0, like.dtype)


def array(anchor: Node, shape: Nodes, item: Callable[[Nodes], Node]) -> Node:
    """`item` at each index of `shape`, which may have no axes."""
    return build.generate(anchor, shape, lambda at: [item(at)]).results[0] if shape else item(())


def zeros(anchor: Node, like: Node, shape: Nodes | None = None) -> Node:
    return array(anchor, like.shape if shape is None else shape, lambda _: zero(like))


def items_of(anchor: Node, element: Lambda, results: Sequence[Node]) -> Nodes:
    """The arrays that hold `results`, which use the variables of `element`."""
    return Generate(anchor, lambda_like(element, results)).results


def plus(values: Iterable[Node]) -> Node:
    return reduce(lambda left, right: prim("add", left, right), values)


def operator(op: str, dtypes: Sequence[DType]) -> Lambda:
    """The combining function that applies `op` to each field. "left" keeps its first operand."""
    left, right = (tuple([build.var(dtype) for dtype in dtypes]) for _ in range(2))
    joined = left if op == "left" else [prim(op, *pair) for pair in zip(left, right)]
    return build.function(left + right, joined)


def summed(anchor: Node, loops: Sequence[IndexVar], value: Node) -> Node:
    """The sum of `value` over `loops`."""
    if not loops:
        return value
    wide = build.cast(value, F32) if value.dtype == F16 else value
    element, combine = over(loops, [wide]), operator("add", [wide.dtype])
    # With a neutral element and no seed, the sum of one item is that item.
    total = Fold(anchor, (), (zero(wide),), element, combine, True).results[0]
    return build.cast(total, value.dtype)


def only_if(condition: Node, value: Callable[[Node], Node], otherwise: Node) -> Node:
    """`value(token)`, computed only where `condition` holds."""
    if condition is TRUE:
        return value(TRUE)
    return build.branch(condition, lambda token: [value(token)], lambda _: [otherwise])[0]


def written(anchor: Node, old: Node, element: Lambda, op: str, collisions: str) -> Node:
    """`old` after the writes of `element`, which are joined to it by `op`."""
    return Permute(anchor, (old,), element, operator(op, [old.dtype]), collisions).results[0]


def write_row(anchor: Node, table: Node, row: Nodes, value: Node, keep: Node = TRUE) -> Node:
    """`table` after `table[row] = value`, if `keep`."""
    at = build.index_vars(table.shape[len(row) :] or (build.ONE,))
    own = at[: value.rank]
    element = build.function(at, (keep, *row, *own, build.index(value, own)))
    return written(anchor, table, element, "left", "none")
