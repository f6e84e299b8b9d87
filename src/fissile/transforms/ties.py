"""The derivative of a minimum or a maximum of many items: those that tie share it equally."""

from collections.abc import Callable
from typing import NamedTuple

from fissile.ir.array import FALSE, TRUE, Fold, Index, Op, Permute, Result, Stored, build
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import body_of
from fissile.ir.types import F32, F64, part_type
from fissile.transforms.activity import fields_of
from fissile.transforms.building import (
    array,
    items_of,
    lambda_like,
    only_if,
    operator,
    written,
    zero,
)


class Shares(NamedTuple):
    #: In terms of the variables of the element function.
    of_item: Node
    #: That of the seed or of the default, at some indices.
    of_first: Callable[[Nodes], Node]

    def of_defaults(self, anchor: Node, whole: Node) -> Node:
        """The array `whole`, times the shares of the defaults."""
        return array(
            anchor, whole.shape, lambda at: prim("multiply", self.of_first(at), Index(whole, at))
        )


def shares(op: Fold | Permute, k: int) -> Shares:
    """How much of the result `k` of `op` is owed to each of its operands."""
    anchor, element, item, out = op.anchor, op.element, fields_of(op)[k], op.results[k]
    places = element.results[: -len(op.outputs)]
    first = op.defaults[k] if isinstance(op, Permute) else op.init[k] if op.init else None
    if any(isinstance(node, Op) for node in body_of(element)):
        # A sum that is computed twice may round in two ways, and then equal nothing.
        item = Index(Stored(items_of(anchor, element, [item])[0]), element.params)
        fields = [*element.results[: len(places) + k], item, *fields_of(op)[k + 1 :]]
        combine = lambda_like(op.combine, op.combine.results)
        out = Result(op.replace(element=lambda_like(element, fields), combine=combine), k)
    counter = F64 if part_type(item.dtype) == F64 else F32
    keep, target = (places[0], places[1:]) if places else (TRUE, ())

    def at_target(whole: Node) -> Node:
        return only_if(keep, lambda token: build.pinned_read(token, whole, target), zero(whole))

    def first_ties(at: Nodes) -> Node:
        tie = first and prim("equal", build.index(first, at), build.index(out, at))
        return build.cast(tie or FALSE, counter)

    ties = build.cast(prim("equal", item, at_target(out)), counter)
    tied, start = lambda_like(element, (*places, ties)), array(anchor, out.shape, first_ties)
    if isinstance(op, Permute):
        count = written(anchor, start, tied, "add", op.collisions)
    else:
        count = Fold(
            anchor, (start,), (zero(ties),), tied, operator("add", [counter]), True
        ).results[0]

    def share(tie: Node, total: Node) -> Node:
        return build.cast(
            prim("multiply", tie, prim("divide", build.const(1, counter), total)), item.dtype
        )

    return Shares(
        prim("select", keep, share(ties, at_target(count)), zero(item)),
        lambda at: share(first_ties(at), build.index(count, at)),
    )
