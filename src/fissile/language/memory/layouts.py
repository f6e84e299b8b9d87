"""The strides that NumPy would give each array. They decide which reshapes are views.

They have no bearing on how compiled code stores anything, and are worked out only when asked for,
since asking ties the trace to the layouts of its inputs: see `interop.facts`.

Until something asks, a branch or a loop does not carry the strides of its arrays, and a reshape is
taken to be a view. The first write that could tell the difference checks that. If it is wrong, or
if those strides are wanted, the function is traced again, `is_exact` from the start.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeAlias

from fissile.ir.array import FALSE, TRUE, Const, build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.language.interop.facts import decide
from fissile.language.memory.places import Place, View, Window, unit_steps
from fissile.language.memory.storage import Cell
from fissile.language.trace import scope, speculation
from fissile.language.trace.checks import either

_EXACT = "layouts are exact"

#: The extents of an array, and its strides in bytes.
Strided: TypeAlias = tuple[Nodes, Nodes]


def is_exact() -> bool:
    can_retrace = any(each.kind == "program" for each in scope.scopes()[:1])
    return not can_retrace or bool(speculation.assumed(_EXACT, False))


def become_exact() -> NoReturn:
    speculation.revise(_EXACT)


class Layout:
    """Strides in bytes, which `make` gives from those of the layouts that it `needs`."""

    __slots__ = ("_make", "_needs", "_strides", "is_chosen", "is_sure")

    def __init__(
        self,
        make: Callable[..., Nodes],
        *needs: "Layout",
        is_chosen: bool = False,
        is_sure: bool = True,
    ) -> None:
        self._make, self._needs = make, needs
        self._strides: Nodes | None = None
        #: Whether the user has named it, with `order`.
        self.is_chosen = is_chosen
        #: Whether its strides can be had without tracing again.
        self.is_sure: bool = is_sure and all(need.is_sure for need in needs)

    @property
    def strides(self) -> Nodes:
        pending = [self]  # no recursion: a chain is as long as the program
        while pending:
            top = pending[-1]
            if missing := [need for need in top._needs if need._strides is None]:
                pending += missing
            elif pending.pop()._strides is None:
                top._strides, top._needs = top._make(*[need._strides for need in top._needs]), ()
        assert self._strides is not None
        return self._strides


#: Of what a branch or a loop gives, unless the trace `is_exact`.
UNTRACKED = Layout(become_exact, is_sure=False)


def layout_of(place: Place) -> Layout:
    chain: list[View] = []
    while isinstance(place, View) and place.layout is None:
        chain.append(place)
        place = place.parent
    layout: Layout = place.layout or Layout(
        functools.partial(dense, place.shape, place.dtype.itemsize)
    )
    for view in reversed(chain):
        make = functools.partial(_through, view.window, view.doubt)
        layout = view.layout = Layout(make, layout, is_sure=not view.doubt)
    return layout


def strided(place: Place) -> Strided:
    return place.shape, layout_of(place).strides


def is_plainly_dense(place: Place) -> bool:
    """Whether `place` is contiguous in row-major order, as can be seen without asking."""
    if isinstance(place, View):
        return place.contiguous and not place.doubts and place.root.layout is None
    return place.layout is None


def _through(window: Window, doubt: Callable[[], None] | None, parent: Nodes) -> Nodes:
    if doubt:
        doubt()
    return window.strides(parent) if window.strides else sampled(window, parent)


def sampled(window: Window, parent: Nodes) -> Nodes:
    """The strides of a view, from how far one step along each axis moves in its parent."""
    first, *steps = unit_steps(len(window.shape))
    start, strides = window.source(first), []
    for step in steps:
        stride = window.lens.shift(step) if window.lens else ZERO
        stride = prim("subtract", stride, window.lens.shift(first)) if window.lens else stride
        for there, here, each in zip(window.source(step), start, parent, strict=True):
            stride = prim("add", stride, prim("multiply", prim("subtract", there, here), each))
        strides.append(stride)
    return tuple(strides)


def dense(shape: Nodes, innermost: int | Node, axes: Sequence[int] | None = None) -> Nodes:
    """The strides with no gaps. `axes` are in order from the outermost."""
    found, stride = {}, build.const(innermost) if isinstance(innermost, int) else innermost
    for axis in reversed(range(len(shape)) if axes is None else axes):
        found[axis], stride = stride, prim("multiply", stride, shape[axis])
    return tuple([found[axis] for axis in range(len(shape))])


def is_contiguous(shape: Nodes, strides: Nodes, itemsize: int) -> Node:
    """NumPy's flag `c_contiguous`, which overlooks axes of one item and holds if there are none."""
    axes = zip(shape, strides, dense(shape, itemsize), strict=True)
    fits = [either(prim("equal", own, wanted), prim("equal", n, ONE)) for n, own, wanted in axes]
    return either(build.conjunction(fits), prim("equal", build.size(shape), ZERO))


def has_order(place: Place, order: str) -> Node:
    """Whether `place` is contiguous in the order "C" or "F"."""
    step = 1 if order == "C" else -1
    shape, strides = strided(place)
    return decide(is_contiguous(shape[::step], strides[::step], place.dtype.itemsize))


def keeps_axes_apart(shape: Nodes, new: Nodes) -> list[Node]:
    """For each pair of neighbouring axes of `shape`: whether `new` has a border there too."""
    cuts = [(build.size(new[:k]), build.size(new[k:])) for k in range(len(new) + 1)]
    own = [(build.size(shape[:k]), build.size(shape[k:])) for k in range(1, len(shape))]
    return [
        TRUE
        if any(before is a or after is b for a, b in cuts)
        else either(*[prim("equal", after, b) for _, b in cuts])
        for before, after in own
    ]


def can_reshape(shape: Nodes, strides: Nodes, new: Nodes) -> Node:
    """Whether a view of the shape `new` exists: the axes that it merges must have no gaps."""
    if len(shape) < 2:
        return TRUE
    plain, exact = [], []
    expected = prim("multiply", strides[-1], shape[-1])
    for axis, is_apart in reversed(list(enumerate(keeps_axes_apart(shape, new)))):
        own, is_unit = strides[axis], prim("equal", shape[axis], ONE)
        follows = prim("equal", own, prim("multiply", strides[axis + 1], shape[axis + 1]))
        plain.append(either(is_apart, follows))
        exact.append(either(is_apart, is_unit, prim("equal", own, expected)))
        expected = prim("select", is_unit, expected, prim("multiply", own, shape[axis]))
    # `plain` implies `exact`, and is the one that folds while the extents are unknown.
    is_empty = prim("equal", build.size(shape), ZERO)
    return either(build.conjunction(plain), build.conjunction(exact), is_empty)


def depths(operands: Sequence[Strided], is_iterated: bool) -> Nodes:
    """NumPy's order "K": for each axis of the result, how many axes lie inside it in memory.

    An iterator, as in a ufunc, learns nothing from an axis that has one item or is stretched, and
    keeps the row-major order where operands disagree. A copy simply sorts by stride.
    """
    rank = max(len(shape) for shape, _ in operands)
    sizes = [
        [ZERO] * (rank - len(shape))
        + [
            prim(
                "select", prim("equal", n, ONE) if is_iterated else FALSE, ZERO, prim("absolute", s)
            )
            for n, s in zip(shape, strides, strict=True)
        ]
        for shape, strides in operands
    ]

    def stays_outside(new: int, old: int) -> tuple[Node, Node]:
        """Whether some operand has an opinion, and whether one keeps `new` outside `old`."""
        knows = [
            prim("less", ZERO, prim("minimum", row[new], row[old])) if is_iterated else TRUE
            for row in sizes
        ]
        keeps = [prim("less_equal", row[old], row[new]) for row in sizes]
        return either(*knows), either(*map(build.conjunction, zip(knows, keeps, strict=True)))

    depth: dict[int, Node] = {}
    for new in reversed(range(rank)):  # an insertion sort, from the last axis
        verdicts = {old: stays_outside(new, old) for old in depth}
        floor: Node = ZERO
        place: Node = build.const(len(depth))
        for old, (_, keeps) in verdicts.items():
            above = prim("select", keeps, prim("add", depth[old], ONE), ZERO)
            floor = prim("maximum", floor, above)
        for old, (knows, _) in verdicts.items():
            passes = build.conjunction((knows, prim("less_equal", floor, depth[old])))
            place = prim("minimum", place, prim("select", passes, depth[old], place))
        for old, own in depth.items():
            depth[old] = prim("select", prim("less", own, place), own, prim("add", own, ONE))
        depth[new] = place
    return tuple([decide(depth[axis]) for axis in range(rank)])


def axis_order(depth: Nodes) -> list[int] | None:
    """The axes from the outermost, if their `depths` are known while tracing."""
    known = [each.value for each in depth if isinstance(each, Const)]
    return sorted(range(len(known)), key=lambda k: -known[k]) if len(known) == len(depth) else None


def keep_order(cell: Cell, models: Sequence[Place], is_iterated: bool) -> None:
    """Gives the new array `cell` the order in memory that its `models` have."""
    shape, itemsize = cell.shape, cell.dtype.itemsize
    if len(shape) < 2 or all(map(is_plainly_dense, models)):
        return
    described = [(model.shape, model.dtype.itemsize) for model in models]

    def make(*given: Nodes) -> Nodes:
        operands = [(own, strides) for (own, _), strides in zip(described, given, strict=True)]
        if all(dense(*each) == strides for each, strides in zip(described, given, strict=True)):
            return dense(shape, itemsize)
        depth = depths(operands, is_iterated)
        if (axes := axis_order(depth)) is not None:
            return dense(shape, itemsize, axes)
        spans = [
            [prim("select", prim("less", other, own), n, ONE) for other, n in zip(depth, shape)]
            for own in depth
        ]
        return tuple([build.size([build.const(itemsize), *inside]) for inside in spans])

    cell.layout = Layout(make, *map(layout_of, models))


def choose_order(cell: Cell, axes: Sequence[int]) -> None:
    """Gives the new array `cell` the order `axes`, from the outermost."""
    if list(axes) != sorted(axes):
        make = functools.partial(dense, cell.shape, cell.dtype.itemsize, axes)
        cell.layout = Layout(make, is_chosen=True)
