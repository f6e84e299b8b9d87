"""Bounds inference: what each of a chain of stencils must hold, for a tile of the last."""

from collections import defaultdict
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from fissile.analysis.accesses import reads_in, source_of
from fissile.analysis.bounds.footprints import Reach, Span, reach
from fissile.analysis.extents import excess, short_extent
from fissile.analysis.loop_nests import indices_of, own_loops
from fissile.ir.array import Generate, Index, Lambda, Var
from fissile.ir.array.node import Node, memoised
from fissile.ir.array.walk import body_of

#: For each axis; None where the axis cannot be cut into tiles.
Footprint: TypeAlias = tuple[Span | None, ...]

#: A wider halo would take more work than tiling saves.
_WIDEST = 64


def reaches(read: Index, stage: Generate) -> list[Reach | None]:
    """How far `read`, in the element of `stage`, lies from the stage's own indices."""
    indices = indices_of(stage.element)
    if len(indices) != len(read.indices):
        return [None] * len(read.indices)
    return list(map(reach, read.indices, indices, read.array.shape))


def widened(need: Footprint, found: list[Reach | None]) -> Footprint:
    """What a stage that must hold `need` needs of an array that it reads at `found`."""
    spans = [
        None if own is None or at is None or (at.wraps and axis) else own.plus(at.span)
        for axis, (own, at) in enumerate(zip(need, found))
    ]
    return tuple(s if s is not None and max(-s.low, s.high) <= _WIDEST else None for s in spans)


def hull(needs: list[Footprint]) -> Footprint:
    return tuple(
        None if None in spans else reduce(Span.hull, spans) for spans in zip(*needs, strict=True)
    )


def spatial_rank(stages: list[Generate]) -> int:
    """The number of axes, without a last one that is short in every stage."""
    rank = len(stages[0].element.params)
    return rank - (rank > 1 and all(short_extent(s.element.extents[-1]) for s in stages))


@dataclass(frozen=True)
class Stages:
    """The body of a `StencilChain`, or one step of `Timesteps`."""

    #: Producers first.
    order: list[Generate]
    #: The offsets, from a tile of the results, at which each must be computed.
    needs: dict[Generate, Footprint]
    #: What a tile of the results needs of the state.
    growth: Footprint
    #: For each read of a source: its position on the first axis, before any wrapping.
    reads: dict[Index, Node]
    #: How many rows of each are in use at once, as a front moves along the first axis.
    depths: dict[Generate, int]
    #: Whether reads wrap round the first axis.
    periodic: bool


@memoised
def stages_of(body: Lambda) -> Stages | None:
    """None unless all that `body` does is stencils, and nothing in it reads its results."""
    order = [op for op in own_loops(body) if isinstance(op, Generate)]
    state = [param for param in body.params if isinstance(param, Var)]
    finals = [source_of(result) for result in body.results]
    sources = {*order, *state}
    if not order or len(order) < len(own_loops(body)) or not set(finals) <= set(order):
        return None
    rank = len(order[0].element.params)
    if any(len(stage.element.params) != rank for stage in order):
        return None

    wanted: dict[Node, list[Footprint]] = defaultdict(list)
    needs: dict[Generate, Footprint] = {}
    reads: dict[Index, Node] = {}
    oldest: dict[Node, int] = {}
    periodic = False
    for stage in reversed(order):
        if (stage in finals) == bool(wanted[stage]):
            return None
        need = needs[stage] = hull(wanted[stage] or [(Span(),) * rank])
        for read in reads_in(body_of(stage.element)):
            if (source := source_of(read.array)) not in sources:
                continue
            found = reaches(read, stage)
            if read.array.rank != rank or need[0] is None or found[0] is None:
                return None
            wanted[source].append(widened(need, found))
            reads[read], periodic = found[0].straight, periodic or found[0].wraps
            behind = need[0].high + found[0].span.low
            oldest[source] = min(oldest.get(source, behind), behind)

    growth = hull([(Span(),) * rank, *[need for var in state for need in wanted[var]]])
    ahead = {stage: need[0].high for stage, need in needs.items() if need[0] is not None}
    if growth[0] is None or len(ahead) < len(order) or not _only_read(body, sources, reads):
        return None
    if not _slides(order, state, periodic):
        return None
    depths = dict.fromkeys(order, 1)
    for stage in order:
        for var, final in zip(state, finals):
            if final is stage and var in oldest:
                depths[stage] = max(depths[stage], growth[0].high - oldest[var] + 1)
        if stage in oldest:
            depths[stage] = ahead[stage] - oldest[stage] + 1
    return Stages(order, needs, growth, reads, depths, periodic)


def _only_read(body: Lambda, sources: set[Node], reads: dict[Index, Node]) -> bool:
    return all(
        node in reads or not any(o.rank and source_of(o) in sources for o in node.operands)
        for node in body_of(body)
    ) and all(source_of(node) in sources for node in body_of(body) if node.rank)


def _slides(order: list[Generate], state: list[Var], periodic: bool) -> bool:
    """Whether the first axis is long, and, if reads wrap round it, the same for all."""
    extents = [stage.element.extents[0] for stage in order] + [var.shape[0] for var in state]
    if any(short_extent(extent) is not None for extent in extents):
        return False
    alike = all(excess(extent, extents[0]) == 0 for extent in extents)
    return not periodic or (alike and spatial_rank(order) > 1)
