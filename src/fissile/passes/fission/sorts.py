"""Splits a `Sort`: by rows where there are several, and a vector by the values of its keys.

Samples give the keys at which buckets begin. Each piece deals out its keys, in order, and each
bucket is then sorted alone. Equal keys are told apart by position, so buckets stay even.

Dealing reads every piece once for each bucket. A row that streams is sorted in runs instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from fissile.ir.array import TRUE, Filter, Index, Sort, build
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import BOOL, I64
from fissile.passes.fission.outlining import Host, Piece, slot
from fissile.passes.fission.splits import Apart, Split, like
from fissile.passes.fission.windows import COUNT, FIRST, Footprint, window


@dataclass(eq=False)
class Bucketed(Split):
    """`piece` keeps the keys, and perhaps their positions, from the bound `lower` to `upper`."""

    #: A key, its position, and whether there is no such bound.
    lower: Nodes
    upper: Nodes
    #: Gives `samples` keys of a piece, and their positions.
    sample: Piece
    samples: Node
    #: Sorts what all pieces have kept for one bucket, which it takes as `bucket`.
    order: Piece
    bucket: Nodes


@dataclass(eq=False)
class Runs(Split):
    """For `keys` of one row. `piece` sorts the first of `bucket`, which begins at `FIRST`.

    It gives the keys, and perhaps their positions. `order` takes slices of those as `bucket`.
    """

    keys: Node
    order: Piece
    bucket: Nodes


def of_sort(host: Host, op: Sort) -> Iterator[Split]:
    for axis, extent in enumerate(op.keys.shape[:-1]):
        rows = window(op.keys, axis)
        piece = host.close(like(op, Sort(TRUE, rows.part, op.positions)).results)
        yield Apart(f"along axis {axis}", extent, axis, Footprint(host.ids, [rows]), piece)
    if op.keys.rank == 1:
        yield _bucketed(host, op)
    yield _in_runs(host, op)


def _picked(op: Sort, array: Node, order: Node) -> Nodes:
    made = build.generate(TRUE, array.shape, lambda at: [Index(array, (Index(order, at),))])
    return like(op, made).results


def _ordering(host: Host, op: Sort) -> tuple[Piece, Nodes]:
    """What sorts a bucket, and the slots for that: its keys, and perhaps their positions."""
    size = (slot(),)
    bucket = (slot(op.keys.dtype, size), slot(I64, size))[: 1 + op.positions]
    ordered = like(op, Sort(TRUE, bucket[0], op.positions)).results
    return host.close(_picked(op, bucket[1], *ordered) if op.positions else ordered), bucket


def _in_runs(host: Host, op: Sort) -> Split:
    (order, bucket), axis, piece = _ordering(host, op), op.keys.rank - 1, None
    if op.positions:
        keys = bucket[0]
        (own,) = like(op, Sort(TRUE, keys, True)).results

        def item(at: Nodes) -> Nodes:
            return Index(keys, (Index(own, at),)), prim("add", FIRST, Index(own, at))

        piece = host.close(like(op, build.generate(TRUE, keys.shape, item)).results)
    footprint = Footprint(host.ids, [window(op.keys, axis)])
    method = "as sorted runs, and then as buckets of keys"
    return Runs(method, op.keys.shape[-1], axis, footprint, piece or order, op.keys, order, bucket)


def _precedes(key: Node, position: Node, bound: Nodes) -> Node:
    def less(a: Node, b: Node) -> Node:
        if a.dtype.kind != "f":
            return prim("less", a, b)
        only_b_is_nan = prim("bitwise_and", prim("equal", a, a), prim("not_equal", b, b))
        return prim("bitwise_or", prim("less", a, b), only_b_is_nan)

    earlier = prim("less", position, bound[1])
    tied = prim("bitwise_and", prim("invert", less(bound[0], key)), earlier)
    return prim("bitwise_or", less(key, bound[0]), tied)


def _bucketed(host: Host, op: Sort) -> Split:
    own, dtype, samples = window(op.keys, 0), op.keys.dtype, slot()
    lower, upper = ((slot(dtype), slot(), slot(BOOL)) for _ in range(2))

    def sampled(at: Nodes) -> Nodes:
        position = prim("floor_divide", prim("multiply", at[0], COUNT), samples)
        return Index(own.part, (position,)), prim("add", FIRST, position)

    at = build.index_vars((COUNT,))
    key, position = Index(own.part, at), prim("add", FIRST, at[0])
    keep = prim(
        "bitwise_and",
        prim("bitwise_or", lower[2], prim("invert", _precedes(key, position, lower))),
        prim("bitwise_or", upper[2], _precedes(key, position, upper)),
    )
    dealt = Filter(TRUE, build.function(at, (keep, key, position)[: 2 + op.positions]))
    return Bucketed(
        "into buckets of keys",
        op.keys.shape[0],
        0,
        Footprint(host.ids, [own]),
        host.close(like(op, dealt).results),
        lower,
        upper,
        host.close(like(op, build.generate(TRUE, (samples,), sampled)).results),
        samples,
        *_ordering(host, op),
    )
