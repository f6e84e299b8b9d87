"""Contributions to a cotangent, and the program that adds them up.

for i < n - 2: dx[i + 1] += v(i)    ->  generate(n, j -> v(j - 1) if 1 <= j < n - 1 else 0)
for i, j: dx[j] += v(i, j)          ->  generate(m, j -> fold(i -> v(i, j)))
for i: dx[p[i]] += v(i)             ->  permute(add, dx, i -> (p[i], v(i)))
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fissile.analysis.extents import short_size
from fissile.ir.array import (
    FALSE,
    TRUE,
    Border,
    Bounded,
    Cond,
    Const,
    Fold,
    Generate,
    Index,
    IndexVar,
    Lambda,
    Prim,
    affine,
    build,
)
from fissile.ir.array.affine import at_most
from fissile.ir.array.borders import bordered
from fissile.ir.array.build import ONE, ZERO, prim, replaced
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import BOOL
from fissile.transforms.building import (
    array,
    only_if,
    operator,
    over,
    plus,
    summed,
    transplant,
    written,
    zero,
)
from fissile.transforms.distribution import Tables
from fissile.transforms.scalars import unmasked
from fissile.transforms.shapes import WIDEST_BORDER, covers, unclamped

#: A gather tests each item against each region, so more regions than this are written in turn.
_MOST_REGIONS = 8


class Contribution(NamedTuple):
    """`value` is added at `target`, for all values of `loops`. A target out of range is no write.

    No lambda binds the loops, and their extents do not depend on each other.
    """

    loops: tuple[IndexVar, ...]
    target: Nodes
    value: Node

    @property
    def ids(self) -> frozenset[int]:
        return frozenset([loop.id for loop in self.loops])

    def with_loops(
        self,
        loops: Sequence[IndexVar],
        values: dict[int, Node],
        known: dict[Node, Node] | None = None,
    ) -> "Contribution":
        """The same over other `loops`, in whose terms `values` gives the old ones."""
        *target, value = transplant((*self.target, self.value), values, known or {})
        return Contribution(tuple(loops), tuple(target), value)


class Adjoint(NamedTuple):
    #: Whole arrays, or scalars.
    dense: list[Node]
    parts: list[Contribution]

    def as_parts(self, like: Node) -> list[Contribution]:
        at = build.index_vars(like.shape)
        return [Contribution(at, at, build.index(seed, at)) for seed in self.dense] + self.parts


def plain(index: Node) -> Node:
    """`index` without pins, and without the checks whose outcome is known if they pass."""
    terms, offset = affine.unpinned_form(index)
    total: affine.Form = ({}, offset)
    for term, scale in terms.items():
        match term:
            case Bounded(inner, extent) if at_most(ZERO, inner) or at_most(inner, ZERO, 1):
                term = plain(inner if at_most(ZERO, inner) else prim("add", inner, extent))
            case Prim("stretch", _, (inner, own, full)):
                term = prim("stretch", plain(inner), own, full)
        total = affine.plus(total, affine.form(term), scale)
    return affine.from_form(total)


def accumulated(
    like: Node, adjoint: Adjoint, anchor: Node, tables: Tables, effects: list[Node], in_place: bool
) -> Node:
    """The total of `adjoint`, in the shape of `like`. The checks that it needs go to `effects`.

    If `in_place`, a contribution to a small region must not cost a pass over the whole array.
    """
    parts: list[Contribution] = []
    for part in adjoint.parts:
        if part.loops:
            loops, (*target, value) = tables.distribute((*part.target, part.value), part.loops)
            part = Contribution(loops, tuple(target), value)
        parts += _unchecked(part, anchor, effects)
    return _total(like.shape, zero(like), list(adjoint.dense), parts, anchor, in_place)


def _unchecked(part: Contribution, anchor: Node, effects: list[Node]) -> Iterator[Contribution]:
    """`part` with plain targets. An index that may count from the end gives two contributions."""
    if not part.loops:
        yield part
        return
    targets: list[Nodes] = [()]
    for index in part.target:
        choices, check = [plain(index)], build.unpinned(index)
        if isinstance(check, Bounded):
            position = plain(check.index)
            if _solve(position, part.ids) is None:
                choices = [check]
            else:
                effects.append(
                    run_checks(anchor, [i for i in part.loops if i.id in check.free], (check,))
                )
                if choices == [check]:
                    choices = [position, prim("add", position, check.extent)]
        targets = [(*target, choice) for target in targets for choice in choices]
    yield from (part._replace(target=target) for target in targets)


def run_checks(anchor: Node, loops: Sequence[IndexVar], effects: Nodes) -> Node:
    """An effect that runs `effects` for all values of `loops`."""
    if not loops:
        return build.after(effects, TRUE)
    element = over(loops, [TRUE], effects)
    return Fold(anchor, (TRUE,), (TRUE,), element, operator("bitwise_and", [BOOL]), True)


def _total(
    shape: Nodes,
    nothing: Node,
    dense: list[Node],
    parts: list[Contribution],
    anchor: Node,
    in_place: bool,
) -> Node:
    if not shape:
        return plus([*dense, *[summed(anchor, p.loops, p.value) for p in parts]] or [nothing])
    parts = [_unrotated(_unstretched(part), shape) for part in parts]
    for axis in range(len(shape)):
        parts = _through_views(shape, axis, nothing, parts, anchor)
    parts = [_reduced(part, anchor) for part in parts]
    gathers = [(part, _gather(part, shape)) for part in parts]
    regions = sum(gather is not None and not gather.is_whole for _, gather in gathers)
    is_short = short_size(shape) is not None
    takes_regions = is_short or not (in_place or regions > _MOST_REGIONS)
    chosen = [(p, g) for p, g in gathers if g is not None and (g.is_whole or takes_regions)]

    def item(at: Nodes) -> Node:
        gathered = [_gathered(part, gather, at, anchor) for part, gather in chosen]
        return plus([*[Index(seed, at) for seed in dense], *gathered] or [nothing])

    total = dense[0] if len(dense) == 1 and not chosen else array(anchor, shape, item)
    for part, gather in gathers:
        if gather is None or not (gather.is_whole or takes_regions):
            total = _scattered(total, part, anchor)
    return total


def _unstretched(part: Contribution) -> Contribution:
    """Splits a loop that reads a stretched axis in two, of which one has a single step.

    for i < full: dx[stretch(i, own, full)] += v(i)
    ->  for j < own, k < full / own: dx[j] += v(j + k)
    """
    for axis in range(len(part.target)):
        match index := part.target[axis]:
            case Prim("stretch", _, (IndexVar(id_, extent) as loop, own, full)) if (
                loop in part.loops and extent is full and part.ids.isdisjoint(own.free)
            ):
                # In terms of `stretch`, so that it is 1 in the variant that stretches nothing.
                count = prim(
                    "subtract", full, prim("stretch", prim("subtract", full, ONE), own, full)
                )
                kept, repeat = build.index_vars((own, count))
                loops = [kept if each is loop else each for each in part.loops]
                part = part.with_loops(
                    [*loops, repeat], {id_: prim("add", kept, repeat)}, {index: kept}
                )
    return part


def _unrotated(part: Contribution, shape: Nodes) -> Contribution:
    """A loop that reads a whole axis in rotated order becomes one that reads it in order."""
    for axis, extent in enumerate(shape):
        index = part.target[axis]
        match index:
            case Border(rule="wrap"):
                position = index.position
            case Prim("remainder", _, (position, length)) if length is extent:
                pass
            case Prim("select", _, (test, later, position)) if test is prim(
                "less", position, ZERO
            ) and later is prim("add", position, extent):
                pass
            case _:
                continue
        found = _solve(plain(position), part.ids)
        if found is None or list(found[0].values()) != [1]:
            continue
        (loop,), shift = found
        if loop.extent is extent:
            (new,) = build.index_vars((extent,))
            back = prim("subtract", new, shift)
            if isinstance(shift, Const) and abs(shift.value) <= WIDEST_BORDER:
                old = bordered("wrap", back, extent, shift.value > 0, shift.value < 0)
            else:
                back = prim("subtract", new, prim("remainder", shift, extent))
                old = prim("select", prim("less", back, ZERO), prim("add", back, extent), back)
            loops = [new if each is loop else each for each in part.loops]
            part = part.with_loops(loops, {loop.id: build.pin(new, old)}, {index: new})
    return part


def _view(part: Contribution, axis: int, extent: Node) -> tuple[str, Node, Node] | None:
    """If `part` reads `axis` through a wider view: its kind, how wide, and the position there."""
    match index := part.target[axis]:
        case Prim("stretch", _, (position, _, full)) if (
            part.ids & position.free and not part.ids & full.free
        ):
            return "stretch", full, position
        case Border() if index.length is extent and _solve(plain(index.position), part.ids):
            for margin in map(build.const, range(1, WIDEST_BORDER + 1)):
                position = prim("add", plain(index.position), margin)
                if at_most(ZERO, position) and at_most(position, plus([extent, margin, margin]), 1):
                    return index.rule, margin, plain(index.position)
    return None


def _through_views(
    shape: Nodes, axis: int, nothing: Node, parts: list[Contribution], anchor: Node
) -> list[Contribution]:
    """Joins the parts that read `axis` past its borders, or stretched, into one for each rule.

    The adjoint of a stencil is then a plain stencil on a padded array, whose margins fold back.
    """
    extent, rest = shape[axis], []
    groups: dict[tuple[str, Node | None], list[tuple[Contribution, Node, Node]]] = {}
    for part in parts:
        if (view := _view(part, axis, extent)) is None:
            rest.append(part)
        else:
            rule, width, position = view
            groups.setdefault((rule, width if rule == "stretch" else None), []).append(
                (part, width, position)
            )
    for (rule, full), members in groups.items():
        margin = ZERO if full else build.const(max(width.value for _, width, _ in members))  # type: ignore[attr-defined]
        wide = replaced(shape, axis, full or plus([extent, margin, margin]))
        moved = [
            p._replace(target=replaced(p.target, axis, prim("add", at, margin)))
            for p, _, at in members
        ]
        view_total = _total(wide, nothing, [], moved, anchor, False)
        at = build.index_vars(wide if full else shape)
        if full:
            target = replaced(at, axis, prim("stretch", at[axis], extent, full))
            rest.append(_unstretched(Contribution(at, target, Index(view_total, at))))
        else:
            rest.append(
                Contribution(at, at, _folded_back(view_total, at, axis, rule, margin, anchor))
            )
    return rest


def _folded_back(
    padded: Node, at: tuple[IndexVar, ...], axis: int, rule: str, margin: Node, anchor: Node
) -> Node:
    """The item of `padded` for `at`, plus those in its margins that `rule` takes from `at`."""
    index, extent = at[axis], at[axis].extent

    def margins(token: Node) -> list[Node]:
        (step,) = build.index_vars((prim("add", margin, margin),))
        place = prim("select", prim("less", step, margin), step, prim("add", step, extent))
        source = bordered(
            rule, build.pin(token, prim("subtract", place, margin)), extent, True, True
        )
        item = Index(padded, replaced(at, axis, place))
        return [
            summed(token, (step,), prim("select", prim("equal", source, index), item, zero(item)))
        ]

    tests = prim("less", margin, index), prim("less", plus([index, margin, ONE]), extent)
    is_inner = build.conjunction(prim("likely", test) for test in tests)
    (more,) = build.branch(is_inner, lambda _: [zero(padded)], margins)
    return prim("add", Index(padded, replaced(at, axis, prim("add", index, margin))), more)


def _reduced(part: Contribution, anchor: Node) -> Contribution:
    """Sums over the loops that the target does not use, apart, so that a product stays one."""
    used = [loop for index in part.target for loop in part.loops if loop.id in index.free]
    kept, absent = tuple(dict.fromkeys(used)), [loop for loop in part.loops if loop not in used]
    if not absent:
        return part

    def totals(value: Node, anchor: Node) -> Node:
        total = summed(anchor, absent, value)
        return Generate(anchor, over(kept, [total])).results[0] if kept else total

    product = unmasked(part.value)
    if product is None or len(kept) < 2 or all(_is_repeat(loop) for loop in absent):
        return Contribution(kept, part.target, build.index(totals(part.value, anchor), kept))
    # A matrix product runs at full speed, and again with its tests only if it has met a NaN.
    quick = totals(product, anchor)
    at = build.index_vars(quick.shape)
    element = build.function(at, [prim("not_equal", Index(quick, at), Index(quick, at))])
    has_nan = Fold(anchor, (FALSE,), (FALSE,), element, operator("bitwise_or", [BOOL]), True)
    token = build.token()
    careful = Lambda(token, (), (), (totals(part.value, token),))
    (table,) = Cond(anchor, has_nan.results[0], careful, build.function((), [quick])).results
    return Contribution(kept, part.target, Index(table, kept))


def _is_repeat(loop: IndexVar) -> bool:
    """Whether `loop` is one that `_unstretched` has added."""
    return any(isinstance(n, Prim) and n.op == "stretch" for n in loop.extent.operands)


def _solve(index: Node, ids: frozenset[int]) -> tuple[dict[IndexVar, int], Node] | None:
    """The scale of each loop in `index`, and the rest; if it is affine in the loops `ids`."""
    terms, offset = affine.form(index)
    scales = {t: s for t, s in terms.items() if isinstance(t, IndexVar) and t.id in ids}
    rest = affine.from_form(({t: s for t, s in terms.items() if t not in scales}, offset))
    return (scales, rest) if ids.isdisjoint(rest.free) else None


class _Gather(NamedTuple):
    #: For each axis: the loop that its index gives, if any, and the scale of that.
    solved: list[tuple[IndexVar | None, int]]
    #: The loops that are summed for each item, as a convolution's kernel is.
    left: list[IndexVar]
    #: Whether nearly every item gets something.
    is_whole: bool


def _gather(part: Contribution, shape: Nodes) -> _Gather | None:
    solved: list[tuple[IndexVar | None, int]] = []
    left: list[IndexVar] = []
    is_whole, waiting = True, set(part.loops)
    for index, extent in zip(part.target, shape, strict=True):
        if (found := _solve(index, part.ids)) is None:
            return None
        scales = {loop: scale for loop, scale in found[0].items() if loop in waiting}
        choices = list(scales)
        if len(choices) > 1:  # each item then pays for all the other loops
            choices = [i for i in choices if abs(scales[i]) == 1 and _spans(i.extent, extent)]
            if not choices:
                return None
        loop = choices[0] if choices else None
        solved.append((loop, scales[loop] if loop else 0))
        left += [each for each in scales if each is not loop]
        waiting.difference_update(scales)
        is_whole &= covers(loop.extent, extent) or len(scales) > 1 if loop else extent is ONE
    return _Gather(solved, left, is_whole)


def _spans(extent: Node, whole: Node) -> bool:
    """Whether `extent` is `whole`, less or more some other terms."""
    if isinstance(extent, Const) and isinstance(whole, Const):
        return bool(2 * extent.value >= whole.value)
    terms, wanted = (affine.unpinned_form(unclamped(each))[0] for each in (extent, whole))
    return bool(wanted) and wanted.items() <= terms.items()


def _gathered(part: Contribution, gather: _Gather, at: Nodes, anchor: Node) -> Node:
    """What `part` adds at the indices `at`."""
    left = build.index_vars([loop.extent for loop in gather.left])
    values: dict[int, Node] = {old.id: new for old, new in zip(gather.left, left)}
    tests: list[Node] = []
    for index, own, (loop, scale) in zip(part.target, at, gather.solved, strict=True):
        (rest,) = transplant([index], values | ({loop.id: ZERO} if loop else {}))
        if loop is None:
            tests.append(prim("equal", own, rest))
            continue
        distance = prim("subtract", *((own, rest) if scale > 0 else (rest, own)))
        step = build.const(abs(scale))
        position = values[loop.id] = prim("floor_divide", distance, step)
        bounds = [prim("less_equal", ZERO, distance), prim("less", position, loop.extent)]
        tests += [prim("likely", test) for test in bounds] if gather.is_whole else bounds
        tests.append(prim("equal", prim("remainder", distance, step), ZERO))

    def value(token: Node) -> Node:
        pinned = {id_: build.pin(token, position) for id_, position in values.items()}
        return transplant([part.value], pinned)[0]

    return summed(anchor, left, only_if(build.conjunction(tests), value, zero(part.value)))


def _scattered(total: Node, part: Contribution, anchor: Node) -> Node:
    pairs = list(zip(part.target, total.shape, strict=True))
    keep = build.conjunction(
        test
        for index, extent in pairs
        for test in (prim("less_equal", ZERO, index), prim("less", index, extent))
    )
    solved = [_solve(index, part.ids) for index in part.target]
    alone = {loop for found in solved if found and len(found[0]) == 1 for loop in found[0]}
    element = over(part.loops or build.index_vars((ONE,)), (keep, *part.target, part.value))
    return written(anchor, total, element, "add", "none" if alone >= set(part.loops) else "any")
