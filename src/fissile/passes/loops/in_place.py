"""Chooses how an assignment to part of an array runs.

a[1:-1] = v            ->  generate(n, i -> v[i - 1] if 1 <= i < n - 1 else a[i])   it can fuse
a[0, :] = 2 * a[1, :]  ->  t = 2 * a[1, :];  a[0, :] = t                          it is in place
a[k:] -= a[k:, :1]     ->  t = a[k:, 0];  a[k:] -= t[:, None]                     the same
"""

from functools import partial
from itertools import permutations

from fissile.analysis.accesses import fixed_distance
from fissile.analysis.dependence.arrays import Conflict, Dependences, Independent
from fissile.analysis.dependence.scalars import is_overwrite
from fissile.analysis.dependence.steps import Access, Step
from fissile.analysis.versions import is_single_write
from fissile.ir.array import (
    TRUE,
    Const,
    Generate,
    Index,
    Lambda,
    Permute,
    Prim,
    Program,
    Reinterpret,
    Reshape,
    Result,
    Stored,
    affine,
    build,
)
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes, memoised
from fissile.ir.array.walk import (
    apply,
    body_of,
    instantiate,
    nodes_of,
    postorder,
    redirect_program,
    replace_inside,
)
from fissile.passes.building import write

#: A region that leaves out no more than this on each axis is as good as the whole array.
_WIDEST_BORDER = 16


def _corner(op: Permute) -> list[int] | None:
    """Where the region that `op` overwrites starts, if that is all of the array but a border."""
    element, shape = op.element, op.defaults[0].shape
    overwrites = op.combine.results == op.combine.params[: len(op.defaults)]
    if op.collisions != "none" or not overwrites or element.results[0] is not TRUE:
        return None
    if len(element.params) != len(shape):
        return None
    corner = []
    for index, extent, target, whole in zip(
        element.params, element.extents, element.results[1:], shape
    ):
        if isinstance(extent, Prim) and extent.op == "maximum" and extent.args[1] is build.ZERO:
            extent = extent.args[0]
        (moved, start), (uneven, border) = (
            affine.difference(target, index),
            affine.difference(whole, extent),
        )
        small = isinstance(whole, Const) and 2 * border > whole.value
        if moved or uneven or border > _WIDEST_BORDER or small:
            return None
        corner.append(start)
    return corner


def _as_generate(op: Permute, corner: list[int]) -> Generate:
    # A constant index may decide the branch, whose reads must then stay where `op` was.
    is_fixed = all(isinstance(extent, Const) for extent in op.element.extents)
    waits = (op.anchor,) if is_fixed else ()

    def item(at: Nodes) -> Nodes:
        inner = [prim("subtract", index, build.const(start)) for index, start in zip(at, corner)]
        tests = [prim("less_equal", build.ZERO, index) for index in inner]
        tests += [prim("less", index, extent) for index, extent in zip(inner, op.element.extents)]
        return build.branch(
            build.conjunction(prim("likely", test) for test in tests),
            lambda token: apply(
                op.element, [build.after((token, *waits), i) for i in inner], op.anchor
            )[1 + len(at) :],
            lambda token: [
                Index(old, tuple(build.after((token,), i) for i in at)) for old in op.defaults
            ],
        )

    made = build.generate(op.anchor, op.defaults[0].shape, item)
    made.mark(op.line)
    return made


def as_whole(op: Permute) -> Generate | None:
    """`op` as a new array, if it overwrites all of the old one but a border."""
    return None if (corner := _corner(op)) is None else _as_generate(op, corner)


def whole_updates(program: Program) -> Program:
    targets: dict[Node, Node] = {}
    for op in postorder(program.roots):
        if isinstance(op, Permute) and (whole := as_whole(op)) is not None:
            targets.update(zip(op.results, whole.results))
    return redirect_program(program, targets)


def separate_writes(program: Program) -> Program:
    """Makes one write for each field of a record, so that each array can be followed by itself."""
    targets: dict[Node, Node] = {}
    for op in nodes_of(program):
        if not (isinstance(op, Permute) and is_single_write(op) and len(op.defaults) > 1):
            continue
        if is_overwrite(op.combine) and not op.element.effects:
            keep, *rest = apply(op.element, [build.ZERO] * len(op.element.params), op.anchor)
            target, items = tuple(rest[: -len(op.defaults)]), rest[-len(op.defaults) :]
            for old, array, item in zip(op.results, op.defaults, items):
                targets[old] = write(op.anchor, array, target, item, keep)
                targets[old].operands[0].mark(op.line)
    return redirect_program(program, targets)


def _stored(array: Node) -> Node:
    while isinstance(array, Reshape | Stored | Reinterpret):
        array = array.array
    return array


def _own_reads(op: Permute) -> list[Node]:
    """The nodes in the element of `op` that use the arrays that it updates."""
    updated = {_stored(array) for array in op.defaults}
    return [
        node
        for node in body_of(op.element)
        if any(operand.rank and _stored(operand) in updated for operand in node.operands)
    ]


def reads_in_place(read: Node, place: Nodes) -> bool:
    """Whether `read` is an item at the indices `place`."""
    return (
        isinstance(read, Index)
        and len(read.indices) == len(place)
        and all(affine.difference(a, b) == ({}, 0) for a, b in zip(read.indices, place))
    )


def _stays_with_its_element(read: Node, target: Nodes, element: Lambda) -> bool:
    """Whether `read` agrees with `target` on all axes, or on enough to tell the elements apart."""
    same = [a for a, b in zip(target, read.operands[1:]) if affine.difference(a, b) == ({}, 0)]
    return len(same) == len(target) or all(
        any(fixed_distance(subscript, index, element.ids) for subscript in same)
        for index in element.params
    )


@memoised
def _overtaken_reads(op: Permute) -> list[Node]:
    """The reads of the updated arrays that may find an item which another element has replaced."""
    target, reads = op.element.results[1 : 1 + op.defaults[0].rank], _own_reads(op)
    if op.collisions != "none" or any(read.operands[0] not in op.defaults for read in reads):
        return reads
    if not all(isinstance(read, Index) for read in reads):
        return reads
    others = [read for read in reads if not _stays_with_its_element(read, target, op.element)]
    if not others:
        return []
    dependences = Dependences(step := Step(op.element))
    write = Access(op, target, op.element, True, op.element.results[0])

    def is_overtaken(read: Node) -> bool:
        accesses = write, Access(read, read.operands[1:], step.home(read))
        pairs = [Conflict(*pair) for pair in permutations(accesses)]
        return dependences.across_steps(pairs) != Independent()

    return [read for read in others if is_overtaken(read)]


def reads_only_its_target(op: Permute) -> bool:
    """Whether no element reads an item of the updated arrays that another one replaces."""
    return not _overtaken_reads(op)


def _is_broadcast(read: Node, element: Lambda) -> bool:
    """Whether `read` runs in every element, and depends on only some of their indices."""
    if not isinstance(read, Index) or element.effects:
        return False
    is_partial = read.free.intersection(element.ids) < set(element.ids[1:])
    return is_partial and Step(element).home(read) is element


def _with_stored_reads(op: Permute, reads: list[Node]) -> Permute:
    """`op`, after each of `reads` has been stored, over just the indices that it uses."""
    element, targets = op.element, dict[Node, Node]()
    any_items = prim("minimum", build.size(element.extents), build.ONE)
    for read in reads:
        at = tuple([index for index in element.params if index.id in read.free])
        item = Lambda(build.token(), at, (), (read,))
        extents = tuple([prim("multiply", any_items, extent) for extent in item.extents])
        stored = build.generate(op.anchor, extents, partial(apply, item, anchor=op.anchor))
        targets[read] = Index(Result(stored.mark(op.line), 0), at)
    return op.replace(element=replace_inside(element, targets))


def _detached(op: Permute) -> Permute:
    overtaken = _overtaken_reads(op)
    are_few = all(_is_broadcast(read, op.element) for read in overtaken)
    if are_few and reads_only_its_target(made := _with_stored_reads(op, overtaken)):
        return made
    element, tainted = op.element, set(_own_reads(op))
    for node in body_of(element):
        if not tainted.isdisjoint(node.operands):
            tainted.add(node)
    checks = not tainted.isdisjoint(element.effects)
    early = [k for k, result in enumerate(element.results) if result in tainted or checks]
    values = Generate(
        op.anchor,
        Lambda(
            element.token, element.params, element.effects, tuple(element.results[k] for k in early)
        ),
    )
    values.mark(op.line)
    token, at = build.token(), build.index_vars(element.extents)
    effects, late = instantiate(element, at, token)
    results = [
        Index(Result(values, early.index(k)), at) if k in early else r for k, r in enumerate(late)
    ]
    reader = Lambda(token, at, () if checks else effects, tuple(results))
    made = Permute(op.anchor, op.defaults, reader, op.combine, op.collisions)
    made.mark(op.line)
    return made


def detach_updates(program: Program) -> Program:
    """Stores the new items first where they depend on the old, which costs less than a copy."""
    return redirect_program(
        program,
        {
            op: _detached(op)
            for op in postorder(program.roots)
            if isinstance(op, Permute) and not reads_only_its_target(op)
        },
    )
