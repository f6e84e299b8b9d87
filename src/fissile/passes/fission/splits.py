"""The ways to split an operation, and those of generators, filters, folds and scans.

generate(n, i -> f(i))   ->  generate(count, j -> f(first + j)), side by side
fold(n, i -> f(i))       ->  a fold for each piece, then a fold of those in order
scan(n, i -> f(i))       ->  a fold for each piece, a scan of those, and scans from these carries
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fissile.analysis.loop_nests import own_loops
from fissile.ir.array import (
    TRUE,
    Filter,
    Fold,
    Generate,
    Index,
    Input,
    Lambda,
    Op,
    Result,
    Scan,
    build,
)
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply, instantiate, rewrite_inside
from fissile.passes.fission.outlining import Host, Piece, slot
from fissile.passes.fission.windows import Footprint, restricted

AnyOp = TypeVar("AnyOp", bound=Op)


@dataclass(eq=False)
class Split:
    """Pieces share out the range from 0 to `extent`."""

    #: In words, for `explain`.
    method: str
    extent: Node
    axis: int
    footprint: Footprint
    piece: Piece


@dataclass(eq=False)
class Apart(Split):
    """The results of the pieces lie side by side along `axis`."""

    #: As `piece`, but it writes its results into `targets`.
    in_place: Piece | None = None
    targets: Nodes = ()


@dataclass(eq=False)
class Reduced(Split):
    """Each piece gives scalars. `merge` takes them as the arrays `stacked`."""

    merge: Piece
    stacked: Nodes


@dataclass(eq=False)
class Merged(Split):
    """Each piece gives arrays. `merge` joins two in order; `finish` takes the total as `left`."""

    merge: Piece
    finish: Piece
    left: Nodes
    right: Nodes


@dataclass(eq=False)
class Carried(Split):
    """`piece` starts from `carry`, an item of what `carries` makes of `stacked`.

    That holds `seed`, and then the `total` of each piece but the last; in `reverse`, backwards.
    """

    total: Piece
    carries: Piece
    stacked: Nodes
    carry: Nodes
    seed: Nodes
    reverse: bool


def like(op: Node, made: AnyOp) -> AnyOp:
    made.mark(op.line)
    return made


def slots(fields: Sequence[Node], shape: Nodes) -> tuple[Input, ...]:
    return tuple([slot(each.dtype, shape) for each in fields])


def items(arrays: Sequence[Node], at: Sequence[Node]) -> Nodes:
    return tuple([build.index(array, at) for array in arrays])


def _reader(arrays: Sequence[Node]) -> Lambda:
    at = build.index_vars(arrays[0].shape)
    return build.function(at, items(arrays, at))


def pairwise(op: Node, combine: Lambda, left: Nodes, right: Nodes) -> Nodes:
    """`combine` on the items of two arrays of records."""
    made = build.generate(TRUE, left[0].shape, lambda at: apply(combine, items(left + right, at)))
    return like(op, made).results


def of_generate(host: Host, op: Generate) -> Iterator[Split]:
    for axis, extent in enumerate(op.element.extents):
        element, footprint = restricted(host, op.element, axis)
        results = like(op, Generate(TRUE, element)).results
        targets = slots(results, element.extents)
        piece, in_place = host.close(results), host.close(results, targets)
        yield Apart(f"along axis {axis}", extent, axis, footprint, piece, in_place, targets)
    match own_loops(op.element):
        case [Fold() as fold] if not op.element.effects and fold.combine.free <= host.ids:
            if all(extent.free <= host.ids for extent in fold.element.extents):
                yield _across(host, op, fold)


def _across(host: Host, op: Generate, fold: Fold) -> Split:
    outer = op.element
    element, footprint = restricted(host, fold.element, 0)
    part = like(fold, fold.replace(init=(), element=element))
    partial = like(op, Generate(TRUE, Lambda(outer.token, outer.params, (), part.results)))
    left, right = slots(part.results, outer.extents), slots(part.results, outer.extents)

    def merged(node: Node, made: Node) -> Node | None:
        if isinstance(node, Result) and node.op is fold:
            return Index(left[node.position], outer.params)
        return None

    return Merged(
        "across its fold, merging partial results",
        fold.element.extents[0],
        0,
        footprint,
        host.close(partial.results),
        host.close(pairwise(op, fold.combine, left, right)),
        host.close(like(op, Generate(TRUE, rewrite_inside(outer, merged))).results),
        left,
        right,
    )


def of_filter(host: Host, op: Filter) -> Iterator[Split]:
    element, footprint = restricted(host, op.element, 0)
    piece = host.close(like(op, Filter(TRUE, element)).results)
    yield Apart("along axis 0", op.element.extents[0], 0, footprint, piece)


def of_fold(host: Host, op: Fold) -> Iterator[Split]:
    def folded(element: Lambda) -> Piece:
        made = Fold(TRUE, (), op.neutral, element, op.combine, op.commutative, op.products)
        return host.close(like(op, made).results)

    stacked = slots(op.results, (slot(),))
    merge = folded(_reader(stacked))
    for axis, extent in enumerate(op.element.extents[: None if op.commutative else 1]):
        element, footprint = restricted(host, op.element, axis)
        method = f"along axis {axis}, merging partial results"
        yield Reduced(method, extent, axis, footprint, folded(element), merge, stacked)


def of_scan(host: Host, op: Scan) -> Iterator[Split]:
    for axis, extent in enumerate(op.element.extents):
        element, footprint = restricted(host, op.element, axis)
        if axis == op.axis:
            yield _carried(host, op, element, footprint)
        else:
            piece = host.close(_scanned(op, op.init, element, op.axis))
            yield Apart(f"along axis {axis}", extent, axis, footprint, piece)


def _scanned(op: Scan, init: Nodes, element: Lambda, axis: int) -> Nodes:
    return like(op, Scan(TRUE, init, op.neutral, element, op.combine, axis, op.reverse)).results


def _carried(host: Host, op: Scan, element: Lambda, footprint: Footprint) -> Split:
    axis = op.axis
    others = element.extents[:axis] + element.extents[axis + 1 :]
    carry, stacked = slots(op.results, others), slots(op.results, (slot(), *others))

    def total(at: Nodes) -> Nodes:
        token, along = build.token(), build.index_vars(element.extents[axis : axis + 1])
        row = Lambda(token, along, *instantiate(element, (*at[:axis], *along, *at[axis:]), token))
        return like(op, Fold(TRUE, (), op.neutral, row, op.combine, False)).results

    if others:
        totals = like(op, build.generate(TRUE, others, total)).results
        own = _scanned(op, (), element, axis)

        def item(at: Nodes) -> Nodes:
            before, here = items(carry, at[:axis] + at[axis + 1 :]), items(own, at)
            return apply(op.combine, here + before if op.reverse else before + here)

        results = like(op, build.generate(TRUE, element.extents, item)).results
    else:
        totals, results = total(()), _scanned(op, carry, element, axis)
    return Carried(
        f"along axis {axis}, with carries",
        op.element.extents[axis],
        axis,
        footprint,
        host.close(results),
        host.close(totals),
        host.close(_scanned(op, (), _reader(stacked), 0)),
        stacked,
        carry,
        op.init or op.neutral,
        op.reverse,
    )
