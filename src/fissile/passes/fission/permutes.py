"""The two ways to split a `Permute`.

By source, each piece writes into blank arrays of the full size, which are then merged. By target,
each owns a part of the defaults, and makes only the writes that land there.
"""

from collections.abc import Iterator

from fissile.analysis.operators import neutral_of
from fissile.ir.array import FALSE, TRUE, IndexVar, Lambda, Permute, affine, build
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import apply_if
from fissile.ir.types import BOOL
from fissile.passes.fission.outlining import Host
from fissile.passes.fission.splits import Apart, Merged, Split, items, like, pairwise, slots
from fissile.passes.fission.windows import COUNT, FIRST, restricted, window
from fissile.passes.simplify.monoids import optional


def of_permute(host: Host, op: Permute) -> Iterator[Split]:
    yield _by_source(host, op)
    for axis in range(op.defaults[0].rank):
        yield _by_target(host, op, axis)


def _latest(fields: Nodes) -> tuple[Lambda, Lambda, Nodes]:
    """On `fields` and a flag: functions that overwrite, and do so if the flag is set; a blank."""
    dtypes = [*[each.dtype for each in fields], BOOL]
    new, old = (tuple(map(build.var, dtypes)) for _ in range(2))
    chosen = [prim("select", new[-1], a, b) for a, b in zip(new, old)]
    blank = (*[build.const(0, dtype) for dtype in dtypes[:-1]], FALSE)
    return build.function(new + old, new), build.function(new + old, chosen), blank


def _by_source(host: Host, op: Permute) -> Split:
    element, footprint = restricted(host, op.element, 0)
    shape, count = op.defaults[0].shape, len(op.defaults)
    write = merge = op.combine
    if op.collisions != "any":
        write, merge, blank = _latest(op.defaults)
    elif not (blank := neutral_of(op.combine)):
        write, blank = optional(op.combine)
        merge = write
    flagged = len(blank) > count
    if flagged:
        element = Lambda(element.token, element.params, element.effects, (*element.results, TRUE))
    blanks = like(op, build.generate(TRUE, shape, lambda _: blank)).results
    left, right = slots(blank, shape), slots(blank, shape)

    def finished(at: Nodes) -> Nodes:
        old = items(op.defaults, at)
        return apply_if(items(left, at)[-1], op.combine, items(left[:count], at) + old, old)

    return Merged(
        "by source, merging partial results",
        op.element.extents[0],
        0,
        footprint,
        host.close(like(op, Permute(TRUE, blanks, element, write, op.collisions)).results),
        host.close(pairwise(op, merge, right, left)),
        host.close(
            like(op, build.generate(TRUE, shape, finished)).results
            if flagged
            else pairwise(op, op.combine, left, op.defaults)
        ),
        left,
        right,
    )


def _in_step(host: Host, element: Lambda, target: Node) -> tuple[int, Node] | None:
    """The index from which `target` lies at a fixed distance, and that distance."""
    if element.effects or element.results[0] is not TRUE:
        return None  # every element must then run, for its errors
    for axis, index in enumerate(element.params):
        distance = affine.from_form(affine.difference(target, index))
        if distance.free <= host.ids:
            return axis, distance
    return None


def _by_target(host: Host, op: Permute, axis: int) -> Split:
    stop = prim("add", FIRST, COUNT)
    if (found := _in_step(host, op.element, op.element.results[1 + axis])) is None:
        element, footprint = restricted(host, op.element, None)
    else:
        index, distance = op.element.params[found[0]], found[1]
        assert isinstance(index, IndexVar)
        first, last = (
            prim("minimum", prim("maximum", prim("subtract", end, distance), ZERO), index.extent)
            for end in (FIRST, stop)
        )
        count = prim("subtract", last, first)
        element, footprint = restricted(host, op.element, found[0], first, count)
    results = list(element.results)
    target = results[1 + axis]
    if found is None:
        tests = [results[0], prim("less_equal", FIRST, target), prim("less", target, stop)]
        results[0] = build.conjunction(tests)
    results[1 + axis] = prim("subtract", target, FIRST)
    element = Lambda(element.token, element.params, element.effects, tuple(results))
    owned = [window(array, axis) for array in op.defaults]
    footprint.windows += owned
    made = Permute(TRUE, tuple(each.part for each in owned), element, op.combine, op.collisions)
    piece = host.close(like(op, made).results)
    return Apart(
        f"by target, along axis {axis}", op.defaults[0].shape[axis], axis, footprint, piece
    )
