"""Forward mode: a tangent beside each active value.

y = for i, s = a: s * x[i]
->  y, dy = for i, (s, ds) = (a, da): s * x[i], ds * x[i] + s * dx[i]
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from fissile.analysis.operators import operators
from fissile.analysis.versions import state_of
from fissile.ir.array import (
    TRUE,
    After,
    Cond,
    Filter,
    Fold,
    For,
    Generate,
    Index,
    Lambda,
    Map,
    Op,
    Permute,
    Prim,
    Reshape,
    Result,
    Scan,
    Sort,
    Stored,
    Tagged,
    Var,
    While,
    build,
)
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.transforms import reverse, scalars, ties
from fissile.transforms.activity import TOP, Activity, fields_of, no_rule
from fissile.transforms.building import (
    array,
    calls_host,
    fresh,
    is_inexact,
    lambda_like,
    operator,
    plus,
    written,
    zero,
    zeros,
)
from fissile.transforms.tags import Rule, smooth_values, superseding


def pushforward(
    outputs: Sequence[Node], seeds: Mapping[Node, Node], anchor: Node
) -> tuple[Nodes, Nodes]:
    """Effects, and the tangents of `outputs`, given those of the sources in `seeds`."""
    forward = _Forward(Activity(outputs, seeds), seeds)
    return tuple(forward.effects[TOP]), tuple([forward.full(out, anchor) for out in outputs])


class _Forward:
    def __init__(self, activity: Activity, seeds: Mapping[Node, Node]) -> None:
        self.activity, self.tangents = activity, dict(seeds)
        #: The checks that given rules have made, by level.
        self.effects: dict[int, list[Node]] = defaultdict(list)
        for node in activity.order:
            if node not in activity or node in seeds or isinstance(node, Result | Var):
                continue
            if isinstance(node, Op):
                active = activity.positions(node)
                for k, tangent in zip(active, self._of_op(node, active), strict=True):
                    self.tangents[Result(node, k)] = tangent.mark(node.line)
            else:
                self.tangents[node] = self._of_value(node).mark(node.line)

    def of(self, node: Node) -> Node | None:
        if isinstance(node, Var) and node in self.activity and node not in self.tangents:
            return self._variable(node)
        return self.tangents.get(node)

    def _variable(self, param: Node) -> Var:
        assert isinstance(param, Var)
        found = self.tangents.setdefault(param, fresh(param))
        assert isinstance(found, Var)
        return found

    def full(self, node: Node, anchor: Node) -> Node:
        return self.of(node) or zeros(anchor, node)

    def _some(self, nodes: Nodes, active: list[int], anchor: Node) -> Nodes:
        return tuple([self.full(nodes[k], anchor) for k in active if nodes])

    def _of_value(self, node: Node) -> Node:
        match node:
            case Prim():
                return scalars.tangent(node, node.args, node, [self.of(a) for a in node.args])
            case Map():
                given = [self.of(arg) for arg in node.args]

                def item(at: Nodes) -> Node:
                    args = tuple([build.index(arg, at) for arg in node.args])
                    tangents = [each and build.index(each, at) for each in given]
                    return scalars.tangent(node, args, Index(node, at), tangents)

                return array(node.anchor, node.shape, item)
            case Index(whole, at):
                return Index(self.full(whole, TRUE), at)
            case After(waits, value):
                return build.after(waits, self.full(value, TRUE))
            case Reshape() | Stored():
                return node.replace(array=self.of(node.array))
        raise no_rule(node)

    def _copy(
        self, function: Lambda, results: Sequence[Node], params: Sequence[Var] | None = None
    ) -> Lambda:
        levels = sorted({self.activity.level(var) for var in (function.token, *function.params)})
        effects = (*function.effects, *[e for level in levels for e in self.effects[level]])
        return lambda_like(function, results, effects, params)

    def _of_op(self, op: Op, active: list[int]) -> Nodes:
        match op:
            case Generate() | Filter():
                fixed = op.element.results[: -len(op.outputs)]
                items = self._some(fields_of(op), active, op.anchor)
                return op.replace(element=self._copy(op.element, fixed + items)).results
            case Fold() | Scan() | Permute():
                return self._of_combined(op, active)
            case Sort(anchor, keys):
                order, tangent = Sort(anchor, keys, True).results[0], self.full(keys, anchor)
                item = lambda at: Index(tangent, (*at[:-1], Index(order, at)))
                return (array(anchor, keys.shape, item),)
            case Cond():
                then, otherwise = (self._extended(side, active) for side in op.lambdas)
                return _beside(op, op.replace(then=then, otherwise=otherwise))
            case For() | While():
                state = state_of(op)
                more = [self._variable(state[k]) for k in active]
                fields = {"body": self._extended(op.body, active, more)}
                if isinstance(op, While):
                    fields["test"] = self._extended(op.test, [], more)
                init = op.init + self._some(op.init, active, op.anchor)
                return _beside(op, op.replace(init=init, **fields))
            case Tagged(tag=Rule() as rule):
                given = [
                    self.full(x, op.anchor) for x in op.related[: rule.arguments] if is_inexact(x)
                ]
                effects, found = reverse.apply_rule(op, tuple(given), op.anchor, forward=True)
                self.effects[self.activity.level(op)] += effects
                by_result = dict(zip(filter(is_inexact, op.results), found, strict=True))
                return tuple([by_result[Result(op, k)] for k in active])
            case Tagged():
                return self._some(smooth_values(op), active, op.anchor)
        raise no_rule(op)

    def _extended(self, function: Lambda, active: list[int], more: Sequence[Var] = ()) -> Lambda:
        """`function`, which also takes `more`, and gives the tangents of its `active` results."""
        results = function.results + self._some(function.results, active, function.token)
        return self._copy(function, results, (*function.params, *more))  # type: ignore[arg-type]

    def _of_combined(self, op: Fold | Scan | Permute, active: list[int]) -> Nodes:
        kinds = {operators(op.combine)[k] for k in active}
        if kinds <= {"minimum", "maximum"} and not isinstance(op, Scan):
            return tuple([self._of_extreme(op, k) for k in active])
        count, name = len(op.outputs), "defaults" if isinstance(op, Permute) else "init"
        first = self._some(getattr(op, name), active, op.anchor)
        items = self._some(fields_of(op), active, op.anchor)
        if kinds == {"add"} and not isinstance(op, Permute):
            combine = operator("add", [item.dtype for item in items])
            element, neutral = self._copy(op.element, items), tuple(map(zero, items))
            return op.replace(init=first, neutral=neutral, element=element, combine=combine).results
        # Pairs of a value and its tangent are joined as associatively as the values are.
        sides = op.combine.params[:count], op.combine.params[count:]
        params = [p for side in sides for p in (*side, *[self._variable(side[k]) for k in active])]
        joined = op.combine.results + self._some(op.combine.results, active, op.anchor)
        fields = {
            name: getattr(op, name) + first,
            "element": self._copy(op.element, op.element.results + items),
            "combine": self._copy(op.combine, joined, params),  # type: ignore[arg-type]
        }
        if not isinstance(op, Permute):
            fields["neutral"] = op.neutral and op.neutral + tuple(map(zero, items))
        return _beside(op, op.replace(**fields))

    def _of_extreme(self, op: Fold | Permute, k: int) -> Node:
        shares = ties.shares(op, k)
        item = prim("multiply", shares.of_item, self.full(fields_of(op)[k], op.anchor))
        if isinstance(op, Fold):
            element = self._copy(op.element, [item])
            total = Fold(op.anchor, (), (zero(item),), element, operator("add", [item.dtype]), True)
            seeds = [
                prim("multiply", shares.of_first(()), t)
                for t in self._some(op.init, [k], op.anchor)
            ]
            return plus([*total.results, *seeds])
        kept = shares.of_defaults(op.anchor, self.full(op.defaults[k], op.anchor))
        element = self._copy(op.element, (*op.element.results[: -len(op.outputs)], item))
        return written(op.anchor, kept, element, "add", op.collisions)


def _beside(old: Op, new: Op) -> Nodes:
    """The tangents from `new`, which also computes all that `old` does, but for its host calls."""
    return new.results[len(old.outputs) :] if calls_host(old) else superseding(old, new)
