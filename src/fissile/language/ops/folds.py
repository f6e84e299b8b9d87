"""`fold`, and the tracing of combining functions."""

from collections.abc import Callable, Sequence
from typing import Any

from fissile.ir.array import Fold, Lambda, build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.language.broadcasting import common_shape, read, require_stretchable
from fissile.language.calls import invoke
from fissile.language.indices import checked_axes
from fissile.language.operands import Type, convert, promote, rank_of, type_of
from fissile.language.pytrees import Structure
from fissile.language.records import Record, array_record, record
from fissile.language.trace import scope
from fissile.language.trace.scope import Scope, mistake
from fissile.language.values import Exp


def fold(
    f: Callable[[Any, Any], Any],
    init: Any,
    x: Any,
    axis: int | tuple[int, ...] | None = -1,
    commutative: bool = False,
) -> Any:
    """Reduces `x` along `axis` with the associative `f`. None is all axes, in row-major order.

    Operands keep their order unless `commutative`. `init` is used once for each result, on the
    left; if it is None there is no seed, and the axis must not be empty.
    """
    items, combine, first = accumulation(f, init, x)
    nodes = items.nodes
    shape = common_shape(nodes)
    axes = checked_axes(axis, len(shape))
    kept = tuple([extent for k, extent in enumerate(shape) if k not in axes])
    for seed in first:
        require_stretchable(seed.shape, kept)
    if not first:
        needless = prim("invert", has_items(kept))
        scope.require(
            prim("bitwise_or", has_items([shape[k] for k in axes]), needless),
            scope.site(ValueError, "cannot fold an empty axis without a seed: give `init`"),
        )
    return items.holding(reduce(nodes, shape, axes, combine, first, (), bool(commutative)))


def accumulation(f: Callable[[Any, Any], Any], init: Any, x: Any) -> tuple[Record, Lambda, Nodes]:
    """The fields of `x`, `f` traced on the accumulator's types, and the seeds in those types."""
    items = array_record(x)
    seeds = [] if init is None else record(init).fields_like(items.structure, "`x` and `init`")
    types = [Type(node.dtype) for node in items.nodes]
    if seeds:
        types = [promote(t, type_of(seed)) for t, seed in zip(types, seeds, strict=True)]
    combine = combiner(f, items.structure, types)
    pairs = zip(seeds, combine.results, strict=False)
    return items, combine, tuple([convert(seed, result.dtype) for seed, result in pairs])


def has_items(shape: Sequence[Node]) -> Node:
    return build.conjunction(prim("less", ZERO, extent) for extent in shape)


def combiner(f: Callable[[Any, Any], Any], structure: Structure, types: list[Type]) -> Lambda:
    """`f` on two elements of `structure`, whose `types` are promoted until `f` keeps them."""
    while True:
        left, right = ([build.var(t.dtype) for t in types] for _ in range(2))
        with Scope("element", (*left, *right)) as body:
            result = invoke(f, *[structure.build(map(Exp, side)) for side in (left, right)])
            fields = record(result).fields_like(structure, "the function's operands and result")
            if any(map(rank_of, fields)):
                raise mistake(TypeError, "a combining function must return scalars, not arrays")
            wider = [promote(t, type_of(field)) for t, field in zip(types, fields, strict=True)]
            if wider == types:
                pairs = zip(fields, types, strict=True)
                return body.function([convert(field, t.dtype) for field, t in pairs])
        types = wider


def reduce(
    arrays: Nodes,
    shape: Nodes,
    axes: Sequence[int],
    combine: Lambda,
    init: Sequence[Node],
    neutral: Nodes,
    commutative: bool,
) -> Nodes:
    """The folds along `axes` of `arrays`, which broadcast to `shape`, after their checks.

    Items are cast to the types of `combine`. Each of `init` broadcasts to the shape of the results.
    """
    anchor = scope.anchor()
    folded = sorted(axes)
    others = [axis for axis in range(len(shape)) if axis not in axes]
    kept = tuple([shape[axis] for axis in others])

    def row(outer: Nodes) -> Nodes:
        inner = build.index_vars([shape[axis] for axis in folded] or [ONE])
        by_axis = dict(zip(others + folded, outer + inner, strict=False))
        at = tuple([by_axis[axis] for axis in range(len(shape))])
        pairs = zip(arrays, combine.results, strict=True)
        element = build.function(inner, [build.cast(read(a, shape, at), r.dtype) for a, r in pairs])
        seeds = tuple([read(seed, kept, outer) for seed in init])
        return scope.results(Fold(anchor, seeds, neutral, element, combine, commutative))

    return scope.results(build.generate(anchor, kept, row)) if kept else row(())
