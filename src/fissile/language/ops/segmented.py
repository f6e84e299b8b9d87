"""`fold_segments`, `scan_segments` and `expand`: the operations on ragged data."""

from collections.abc import Callable
from typing import Any

from fissile.ir.array import TRUE, Fold, Generate, Lambda, Scan, build, walk
from fissile.ir.array.borders import is_inside
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import BOOL, I64
from fissile.language.broadcasting import common_shape, read, require_stretchable
from fissile.language.calls import invoke
from fissile.language.indices import checked_extent
from fissile.language.ops.boundaries import guarded, locate
from fissile.language.ops.filters import in_a_row
from fissile.language.ops.folds import accumulation
from fissile.language.ops.scans import check_mode, operator, running
from fissile.language.ops.segments import (
    TOO_MANY,
    checked_flags,
    end_to_end,
    require_one_form,
    segments_of,
)
from fissile.language.records import array_record
from fissile.language.staging.tabulate import tabulate
from fissile.language.trace import scope
from fissile.language.trace.scope import Scope, mistake
from fissile.language.values import Exp


def fold_segments(
    f: Callable[[Any, Any], Any],
    init: Any,
    x: Any,
    offsets: Any = None,
    lengths: Any = None,
    flags: Any = None,
    commutative: bool = False,
) -> Any:
    """`fold` of each segment of the last axis of `x`, which then has one item for each segment.

    Give the segments in one of three ways. `offsets` rises from 0 to the length of the axis, and
    has one item more than there are segments. `lengths` adds up to that length. `flags` is true at
    the first item of each segment, and need not be at item 0.

    `init` is used once for each segment, and broadcasts to the shape of the result. If it is None,
    no segment may be empty.
    """
    with scope.one_operation():
        items, combine, seeds = accumulation(f, init, x)
        shape = _shape(items.nodes)
        segments = segments_of(shape[-1], offsets, lengths, flags)
        kept = (*shape[:-1], segments.number)
        for seed in seeds:
            require_stretchable(seed.shape, kept)
        anchor, outer = scope.anchor(), build.index_vars(kept)
        with Scope("element", outer) as body:
            start, stop = segments.bounds(outer[-1])
            if not seeds:
                message = "cannot fold segment {}, which is empty, without a seed: give `init`"
                scope.require(prim("less", start, stop), scope.site(ValueError, message), outer[-1])
            inner = build.index_vars((prim("subtract", stop, start),))
            at = (*outer[:-1], prim("add", start, inner[0]))
            element = build.function(inner, _fields(items.nodes, shape, at, combine))
            first = tuple([read(seed, kept, outer) for seed in seeds])
            totals = scope.results(Fold(body.token, first, (), element, combine, bool(commutative)))
        return items.holding(scope.results(Generate(anchor, body.function(totals))))


def scan_segments(
    f: Callable[[Any, Any], Any],
    init: Any,
    x: Any,
    offsets: Any = None,
    lengths: Any = None,
    flags: Any = None,
    mode: str = "inclusive",
    reverse: bool = False,
) -> Any:
    """`scan` of each segment of the last axis of `x`, with the results end to end.

    The segments and `init` are as for `fold_segments`. In mode "full" every segment, even an empty
    one, gives one item more. In the other modes, with a scalar `init`, `flags` may have more axes,
    to give each row its own segments.
    """
    check_mode(mode, init)
    require_one_form(offsets, lengths, flags)
    backwards, padded = bool(reverse), mode == "full"
    with scope.one_operation():
        items, combine, seeds = accumulation(f, init, x)
        shape = kept = _shape(items.nodes)
        # A head is the item at which the scan enters a segment.
        by_flags = flags is not None and not padded and not any(seed.rank for seed in seeds)
        if by_flags:
            marks = numbers = checked_flags(flags, shape[-1])
            require_stretchable(marks.shape, shape)
        else:
            segments = segments_of(shape[-1], offsets, lengths, flags)
            marks, numbers = segments.heads(backwards, padded)
            kept = (*shape[:-1], segments.number)
            for seed in seeds:
                require_stretchable(seed.shape, kept)
        *row, own = indices = build.index_vars(
            (*shape[:-1], marks.shape[-1] if padded else shape[-1])
        )
        if by_flags:
            head, first = _is_flagged(marks, shape, indices, backwards), seeds
        else:
            head, segment = build.index(marks, (own,)), build.index(numbers, (own,))
            first = tuple([read(seed, kept, (*row, segment)) for seed in seeds])

        def fields(position: Node) -> Nodes:
            return _fields(items.nodes, shape, (*row, position), combine)

        if padded:
            [passed] = running((marks,), marks.shape, 0, operator("add", I64))
            source = prim("subtract", own, build.index(passed, (own,)))
            values = guarded([prim("invert", head)], [source], lambda at: fields(at[0]), first)
        elif mode == "exclusive":
            step = build.const(1 if backwards else -1)
            source, _ = locate("clamp", own, step, shape[-1], early=not backwards, late=backwards)
            values = [
                prim("select", head, *pair) for pair in zip(first, fields(source), strict=True)
            ]
        elif first:
            operands = fields(own) + first if backwards else first + fields(own)
            values = walk.apply_if(head, combine, operands, fields(own))
        else:
            values = fields(own)
        element = build.function(indices, (*values, head))
        restarting = _restarting(combine, backwards)
        made = Scan(scope.anchor(), (), (), element, restarting, len(row), backwards)
        return items.holding(scope.results(made)[:-1])


def expand(count_fn: Callable[[Any], Any], item_fn: Callable[[Any, Any], Any], x: Any) -> Any:
    """`item_fn(item, k)` for each item of `x` in row-major order, and each `k` below its count.

    The results lie along one axis, whose length is the sum of `count_fn(item)`.
    """
    with scope.one_operation():
        items = array_record(x)
        length, nodes = in_a_row(items.nodes)

        def item(position: Node) -> Any:
            return items.element([build.index(node, (position,)) for node in nodes])

        def count(at: Nodes) -> Exp:
            return Exp(checked_extent(invoke(count_fn, item(at[0])), "the count of an item"))

        segments = end_to_end(tabulate((length,), count).node)
        site = scope.site(MemoryError, "the counts add up to 2**48 items or more")
        scope.require(prim("less", segments.total, TOO_MANY), site)
        shape = (segments.total,)
        [owners] = running(segments.heads()[1:], shape, 0, operator("maximum", I64))

        def element(at: Nodes) -> Any:
            owner = build.index(owners, at)
            k = prim("subtract", at[0], build.index(segments.offsets, (owner,)))
            return invoke(item_fn, item(owner), Exp(k, weak=True))

        return tabulate(shape, element)


def _shape(nodes: Nodes) -> Nodes:
    shape = common_shape(nodes)
    if not shape:
        raise mistake(ValueError, "segments lie along the last axis, but `x` has no axes")
    return shape


def _fields(arrays: Nodes, shape: Nodes, at: Nodes, combine: Lambda) -> Nodes:
    pairs = zip(arrays, combine.results, strict=True)
    return tuple([build.cast(read(array, shape, at), result.dtype) for array, result in pairs])


def _is_flagged(flags: Node, shape: Nodes, at: Nodes, reverse: bool) -> Node:
    """Whether a segment starts at `at`; in `reverse`, whether one ends there."""
    if not reverse:
        return prim("bitwise_or", read(flags, shape, at), prim("equal", at[-1], ZERO))
    following = prim("add", at[-1], ONE)
    inside = is_inside(following, shape[-1], early=False)
    return guarded([inside], (*at[:-1], following), lambda i: [read(flags, shape, i)], [TRUE])[0]


def _restarting(combine: Lambda, reverse: bool) -> Lambda:
    """`combine` with one more field, which says that a run holds a head. It joins nothing across
    a head, and is associative if `combine` is."""
    dtypes = [*[result.dtype for result in combine.results], BOOL]
    left, right = (tuple([build.var(dtype) for dtype in dtypes]) for _ in range(2))
    later = left if reverse else right
    joined = walk.apply_if(prim("invert", later[-1]), combine, left[:-1] + right[:-1], later[:-1])
    return build.function(left + right, (*joined, prim("bitwise_or", left[-1], right[-1])))
