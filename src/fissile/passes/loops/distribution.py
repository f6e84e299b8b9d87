"""Loop distribution: an inner loop gets a `Generate` of its own, and its results are stored.

    generate(m, j -> c = fold(n, k -> x[k, j]);  fold(n, k -> (x[k, j] - c) ** 2))
    ->  c = generate(m, j -> fold(n, k -> x[k, j]))
        generate(m, j -> fold(n, k -> (x[k, j] - c[j]) ** 2))

This undoes fusion, so each of the passes here is one reason to do it.
"""

from collections.abc import Callable

from fissile.analysis.accesses import CONTIGUOUS, read_cost, reads_cost, reads_in
from fissile.analysis.extents import short_extent
from fissile.analysis.layouts import Layouts
from fissile.analysis.loop_nests import (
    in_kernel,
    indices_of,
    is_even,
    last_index,
    nests_of,
    own_loops,
    per_item,
)
from fissile.analysis.tiled_folds import tiled_fold
from fissile.analysis.versions import state_of
from fissile.ir.array import (
    Bounded,
    Check,
    Const,
    Fold,
    For,
    Generate,
    Index,
    Lambda,
    Op,
    Program,
    While,
    build,
)
from fissile.ir.array.node import Node
from fissile.ir.array.walk import (
    inside,
    nodes_of,
    redirect_program,
    replace_inside,
    rewrite_program,
    substitute,
)
from fissile.passes.building import moved
from fissile.passes.loops.interchange import interchanged

#: Picks a loop of an element.
_Choice = Callable[[Lambda], Op | None]
_Improvement = Callable[[Generate], Generate]


def distribute_repeated(program: Program) -> Program:
    """A loop that gives a whole tile of results runs once for the tile, whatever its layout.

    generate(m, 4, n, 4, (i, r, j, c) -> for(...i, j...)[r, c])
    """

    def choose(element: Lambda) -> Op | None:
        return next((op for op in own_loops(element)[::-1] if _fills_a_tile(element, op)), None)

    return _distribute(program, choose)


def distribute_strided(program: Program, layouts: Layouts) -> Program:
    """Each fold then runs in the order of its memory, such as down the columns of a row's items."""

    def choose(element: Lambda) -> Op | None:
        return next((op for op in own_loops(element) if _gathers_a_row(element, op, layouts)), None)

    return _distribute(program, choose, lambda op: interchanged(op, layouts))


def distribute_tiled(program: Program, layouts: Layouts) -> Program:
    """A schedule tiles one fold of an element, so the other folds get tiles of their own."""
    return _distribute(program, lambda element: _beside_tiled(element, layouts), again=True)


def distribute_scalars(program: Program) -> Program:
    """Scalars that only accompany a loop of arrays, such as a clock, get a loop of their own."""
    loops = [op for op in nodes_of(program) if type(op) is For and _has_bystanders(op)]
    targets: dict[Node, Node] = {}
    for op in loops:
        if not in_kernel(nests_of(program).of(op)):
            targets |= _part(op, arrays=True) | _part(op, arrays=False)
    return redirect_program(program, targets)


def _has_bystanders(op: Node) -> bool:
    assert isinstance(op, For)
    body, pairs = op.body, [*zip(state_of(op), op.body.results)]
    arrays, scalars = ({var.id for var, _ in pairs if bool(var.rank) is k} for k in (True, False))
    if not (arrays and scalars) or not all(scalars.isdisjoint(x.free) for x in body.effects):
        return False
    if not all((scalars if var.rank else arrays).isdisjoint(new.free) for var, new in pairs):
        return False
    own = inside([new for var, new in pairs if not var.rank], body.ids)
    return not any(isinstance(node, Op | Index | Bounded | Check) for node in own)


def _part(op: Node, arrays: bool) -> dict[Node, Node]:
    """What the arrays of `op` become, with its effects; or else what its scalars do."""
    assert isinstance(op, For)
    body, kept = op.body, [at for at, x in enumerate(op.init) if bool(x.rank) is arrays]
    params = body.params[0], *[state_of(op)[at] for at in kept]
    results = tuple([body.results[at] for at in kept])
    part = Lambda(body.token, params, body.effects * arrays, results)
    made = op.replace(init=tuple([op.init[at] for at in kept]), body=part)
    made = made if arrays else moved(made, op.anchor)
    return dict(zip([op.results[at] for at in kept], made.results)) | ({op: made} if arrays else {})


def _distribute(
    program: Program, choose: _Choice, then: _Improvement = lambda op: op, again: bool = False
) -> Program:
    """Stores the loops that `choose` picks, outside kernels, and applies `then` to all the parts.

    With `again`, it picks in the new arrays too."""

    def distributed(op: Generate) -> Generate:
        while not op.element.effects and (loop := choose(op.element)) is not None:
            op = _materialised(op, loop, distributed if again else then)
        return then(op)

    if not any(isinstance(node, Fold | For | While) for node in nodes_of(program)):
        return program
    nests = nests_of(program)

    def rule(node: Node) -> Node | None:
        if isinstance(node, Generate) and not in_kernel(nests.of(node)):
            return distributed(node)
        return None

    return rewrite_program(program, rule)


def _materialised(op: Generate, loop: Op, improved: _Improvement) -> Generate:
    """`op`, with the results of `loop` read from arrays."""
    element = op.element
    used = tuple(index for index in indices_of(element) if index.id in loop.free)
    # An index that the loop does not use may have no value at all.
    extents = [index.extent for index in used]
    some = build.prim("less", build.ZERO, build.size(set(element.extents) - set(extents)))
    extents[0] = build.prim("select", some, extents[0], build.ZERO)
    token, at = build.token(), build.index_vars(extents)
    values = {element.ids[0]: token} | {old.id: new for old, new in zip(used, at)}
    stored = Generate(op.anchor, Lambda(token, at, (), substitute(loop.results, values))).mark(
        loop.line
    )
    stored = improved(stored)
    reads = {old: Index(new, used) for old, new in zip(loop.results, stored.results)}
    rest = replace_inside(element, reads)
    # What waited for the loop's checks now waits for the array.
    return Generate(op.anchor, replace_inside(rest, {loop: reads[loop.results[0]]})).mark(op.line)


def _fills_a_tile(element: Lambda, loop: Op) -> bool:
    """A last axis alone is a record, which lowering writes out."""
    indices = indices_of(element)
    others = [index for index in indices if index.id not in loop.free]
    return (
        isinstance(loop, For | While)
        and others not in ([], indices[-1:], indices)
        and all(isinstance(index.extent, Const) for index in others)
        and not any(result.rank for result in loop.results)
        and len(loop.results) > 1
    )


def _gathers_a_row(element: Lambda, loop: Op, layouts: Layouts) -> bool:
    """Whether `loop` is a long fold for each row, whose reads lie together across the rows."""
    if not isinstance(loop, Fold) or element.ids[-1] in loop.free:
        return False
    step, steps = last_index(loop.element), per_item(loop.element)
    if short_extent(step.extent) is not None or any(node.rank for node in steps):
        return False
    return step.extent.free.isdisjoint(element.ids) and any(
        2 * reads_cost(layouts, steps, row) < reads_cost(layouts, steps, step)
        for row in indices_of(element)
        if short_extent(row.extent) is None
        and any(read_cost(layouts, read, row) == CONTIGUOUS for read in reads_in(steps))
    )


def _beside_tiled(element: Lambda, layouts: Layouts) -> Op | None:
    """A fold that the tiled one needs, or that could be tiled like it."""
    if (tiled := tiled_fold(element, layouts)) is None:
        return None
    needed = set(inside(tiled.fold.operands, element.ids))
    for loop in own_loops(element):
        if (
            isinstance(loop, Fold)
            and tiled.fold not in inside([loop], element.ids)  # that would take it along
            and (loop in needed or is_even(element, loop))
            and not loop.free.isdisjoint(element.ids[1:])
        ):
            return loop
    return None
