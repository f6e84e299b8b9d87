"""Takes contributions out of a parallel loop or a branch, which then becomes part of each."""

from collections.abc import Sequence

from fissile.ir.array import Generate, Index, IndexVar, Reshape, Scan, affine, build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import inside
from fissile.ir.types import I64
from fissile.transforms.activity import TOP
from fissile.transforms.building import (
    array,
    only_if,
    operator,
    over,
    summed,
    transplant,
    written,
    zero,
)
from fissile.transforms.distribution import is_looping
from fissile.transforms.reverse.accumulators import Adjoint, Contribution, plain, run_checks
from fissile.transforms.reverse.sweep import Irregular, Sweep
from fissile.transforms.shapes import resolved, unclamped

_NOWHERE = build.const(-1)


def lift(sweep: Sweep, token: Node, indices: Sequence[IndexVar], start: int, stop: int) -> None:
    """Makes `indices[start:stop]` loops of all the contributions in `sweep`."""
    if start == stop:
        return
    values: dict[int, Node] = {}
    loops: list[IndexVar] = []
    for index in indices[start:stop]:
        if index.extent is ONE:
            values[index.id] = build.pin(sweep.anchor, ZERO)
        else:
            loops += build.index_vars((index.extent,))
            values[index.id] = loops[-1]
    values[min(token.free)] = build.anchor(sweep.anchor, *indices[:start], *loops)
    known = sweep.shared.extents
    parts = [(n, part) for n, adjoint in sweep.adjoints.items() for part in adjoint.as_parts(n)]
    roots = [*sweep.effects]
    for _, part in parts:
        roots += [*[resolved(loop.extent, known) for loop in part.loops], *part.target, part.value]
    # One copy for all, so that they still share what they compute.
    copies = iter(transplant(roots, values, known))
    effects = tuple([next(copies) for _ in sweep.effects])
    sweep.effects = [run_checks(sweep.anchor, loops, effects)] if effects else []
    sweep.adjoints = {node: Adjoint([], []) for node in sweep.adjoints}
    flattened: dict[Nodes, tuple[IndexVar, Nodes]] = {}
    for node, part in parts:
        own = [IndexVar(loop.id, next(copies)) for loop in part.loops]
        part = Contribution(
            (*loops, *own), tuple([next(copies) for _ in part.target]), next(copies)
        )
        sweep.adjoints[node].parts.append(_rectangular(sweep, part, flattened))


def _rectangular(
    sweep: Sweep, part: Contribution, flattened: dict[Nodes, tuple[IndexVar, Nodes]]
) -> Contribution:
    """`part`, over loops whose extents do not depend on each other."""
    while ragged := [k for k, loop in enumerate(part.loops) if loop.extent.free & part.ids]:
        outer, (loop, *inner) = part.loops[: ragged[-1]], part.loops[ragged[-1] :]
        if not any(loop.id in index.free for index in part.target):
            part = Contribution(
                (*outer, *inner), part.target, summed(sweep.anchor, [loop], part.value)
            )
        elif (bound := _largest(loop.extent, outer)) is not None:
            part = _padded(part, ragged[-1], bound)
        elif len(ragged) > 1 or (sweep.parent is not None and sweep.parent.barrier != TOP):
            raise Irregular
        else:
            part = _flat(sweep, part, ragged[0], flattened)
    return part


def _padded(part: Contribution, depth: int, bound: Node) -> Contribution:
    """`part`, with its loop at `depth` running to `bound`. The further steps add nothing."""
    loop, token, (new,) = part.loops[depth], build.token(), build.index_vars((bound,))
    loops = [new if each is loop else each for each in part.loops]
    pinned = part.with_loops(loops, {loop.id: build.pin(token, new)})
    return guarded(pinned, token, prim("less", new, loop.extent), may_repeat=True)


def _largest(extent: Node, loops: Sequence[IndexVar]) -> Node | None:
    """The greatest value of `extent`, if that is affine in `loops`, as a triangle's rows are."""
    ids = {loop.id for loop in loops}
    if any(loop.extent.free & ids for loop in loops):
        return None
    terms, offset = affine.unpinned_form(unclamped(extent))
    total: Node = build.const(offset)
    for term, scale in terms.items():
        if isinstance(term, IndexVar) and term.id in ids:
            term = prim("subtract", term.extent, ONE) if scale > 0 else ZERO
        elif term.free & ids:
            return None
        total = prim("add", total, prim("multiply", term, build.const(scale)))
    return prim("maximum", total, ZERO)


def _flat(
    sweep: Sweep, part: Contribution, depth: int, flattened: dict[Nodes, tuple[IndexVar, Nodes]]
) -> Contribution:
    """Joins the first loops and the ragged one after them into one loop over all their items."""
    outer, (loop, *inner) = part.loops[:depth], part.loops[depth:]
    key = (*outer, loop.extent)
    if key not in flattened:
        flattened[key] = _segments(sweep.anchor, outer, loop.extent)
    item, (*owner, position) = flattened[key]
    renamed, (*target, value) = sweep.tables.distribute(
        (*part.target, part.value), outer, [loop.id, *[each.id for each in inner]]
    )
    values = {old.id: new for old, new in zip((*renamed, loop), (*owner, position), strict=True)}
    return Contribution((), tuple(target), value).with_loops((item, *inner), values)


def _segments(anchor: Node, loops: Sequence[IndexVar], length: Node) -> tuple[IndexVar, Nodes]:
    """A loop over the items of all segments; and the segment's indices and the place in it."""
    shape = tuple([loop.extent for loop in loops])
    count = build.size(shape)
    lengths = Generate(anchor, over(loops, [length])).results[0]
    lengths = Reshape(anchor, lengths, (count,)) if len(loops) > 1 else lengths

    def running(op: str, items: Node) -> Node:
        at = build.index_vars(items.shape)
        element = build.function(at, [Index(items, at)])
        return Scan(anchor, (), (ZERO,), element, operator(op, [I64]), 0, False).results[0]

    ends = running("add", lengths)
    last = lambda token: build.pinned_read(token, ends, [prim("subtract", count, ONE)])
    total = prim("maximum", only_if(prim("less", ZERO, count), last, ZERO), ZERO)

    def start(segment: Node) -> Node:
        return prim("subtract", Index(ends, (segment,)), Index(lengths, (segment,)))

    (each,) = build.index_vars((count,))
    marks = build.function(
        (each,), (prim("less", ZERO, Index(lengths, (each,))), start(each), each)
    )
    owners = running(
        "maximum", written(anchor, array(anchor, (total,), lambda _: ZERO), marks, "left", "none")
    )
    (item,) = build.index_vars((total,))
    rest: Node = Index(owners, (item,))
    found = [prim("subtract", item, start(rest))]
    for extent in reversed(shape[1:]):
        found.append(prim("remainder", rest, extent))
        rest = prim("floor_divide", rest, extent)
    return item, (rest, *reversed(found))


def guarded(
    part: Contribution, token: Node, condition: Node, may_repeat: bool = False
) -> Contribution:
    """`part`, which is pinned to `token`, made only where `condition` holds.

    The test moves inside the loops of `part`. Unless it `may_repeat`, no other loop moves with it.
    """
    (id_,) = token.free
    if any(id_ in loop.extent.free for loop in part.loops):
        raise Irregular
    if part.loops and not may_repeat:
        moving = inside((*part.target, part.value), [id_])
        if any(is_looping(node) and not part.ids <= node.free for node in moving):
            raise Irregular

    def only_there(node: Node, otherwise: Node) -> Node:
        return only_if(condition, lambda inner: transplant([node], {id_: inner})[0], otherwise)

    target = [only_there(i, _NOWHERE) if id_ in i.free else i for i in map(plain, part.target)]
    return Contribution(part.loops, tuple(target), only_there(part.value, zero(part.value)))
