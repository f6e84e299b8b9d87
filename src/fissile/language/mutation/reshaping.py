"""Reshapes, which are views where the strides allow it and else copies."""

from collections.abc import Callable
from typing import Any

from fissile.ir.array import FALSE, TRUE, build
from fissile.ir.array.build import ONE, prim, ravel, unravel
from fissile.ir.array.node import Node, Nodes
from fissile.language.interop.facts import decide
from fissile.language.memory import layouts
from fissile.language.memory.layouts import Layout, layout_of
from fissile.language.memory.places import Place, View, Window, is_writable, remap, root_of
from fissile.language.memory.storage import Cell
from fissile.language.mutation import origins
from fissile.language.mutation.views import reshape_node, through
from fissile.language.trace import scope
from fissile.language.values import Acc


def view_if(x: Acc, window: Window, holds: Callable[[Nodes], Node]) -> Any:
    """`x` through `window` if that `holds` of its strides, and else a copy in row-major order."""
    if x.is_scalar or layouts.is_plainly_dense(x.place):
        return through(x, window)
    layout = layout_of(x.place)
    if isinstance(root_of(x.place), Cell) and not layouts.is_exact():

        def doubt() -> None:
            if decide(holds(layout.strides)) is not TRUE:
                layouts.become_exact()

        return Acc.of(View(x.place, window, doubt))
    view, flag = View(x.place, window), decide(holds(layout.strides))
    return Acc.of(view) if flag is TRUE else copy_unless(view, flag, range(len(window.shape)))


def copy_unless(place: Place, flag: Node, axes: Any) -> Acc:
    """`place` where `flag` holds at run time, and elsewhere a copy in the order `axes`."""
    made = Acc(place.node)
    layouts.choose_order(made.cell, axes)
    if flag is not FALSE:
        choose = lambda *sides: tuple([prim("select", flag, *pair) for pair in zip(*sides)])
        made.cell.layout = Layout(choose, layout_of(place), layout_of(made.cell))
        made.cell.read_only = FALSE if is_writable(place) else flag
        origins.link_to(made, place, flag)
    return made


def reshaping(own: Nodes, shape: Nodes, itemsize: int) -> Window:
    """How an array of the shape `own` is shown under `shape`, whose size has been checked."""
    old, new = ([k for k, e in enumerate(side) if e is not ONE] for side in (own, shape))
    if [own[k] for k in old] == [shape[k] for k in new]:
        return regrouping(own, shape, old, new, itemsize)
    window = Window(
        shape,
        lambda at: unravel(ravel(at, shape), own),
        contiguous=True,
        read=lambda shown: reshape_node(shown, shape),
        inverse=lambda value: reshape_node(value, own),
        is_affine=lambda strides: layouts.can_reshape(own, strides, shape),
    )
    return _with_strides(window, own, itemsize)


def regrouping(own: Nodes, shape: Nodes, old: Any, new: Any, itemsize: int | None = None) -> Window:
    """The axes `new` of the view are the axes `old` of its parent. Every other has extent 1.

    With `itemsize`, new axes get the strides that a reshape gives them.
    """

    def moved(at: Nodes, sources: Any, targets: Any, rank: int) -> list[Node]:
        found = {target: at[source] for source, target in zip(sources, targets, strict=True)}
        return [found.get(axis, first) for axis in range(rank)]

    are_units = all(e is ONE for k, e in enumerate(own) if k not in old)
    first = build.ZERO if are_units else scope.pin(build.ZERO)
    window = Window(
        shape,
        lambda at: moved(at, new, old, len(own)),
        contiguous=True,
        inverse=lambda value: remap(value, own, lambda at: moved(at, old, new, len(shape))),
        is_box=True,
    )
    return window if itemsize is None else _with_strides(window, own, itemsize)


def _with_strides(window: Window, own: Nodes, itemsize: int) -> Window:
    shape = window.shape

    def strides(parent: Nodes) -> Nodes:
        if not own or (parent == layouts.dense(own, parent[-1]) and own[-1] is not ONE):
            innermost = parent[-1] if own else build.const(itemsize)
            if len(own) < 2 or innermost is build.const(itemsize):
                return layouts.dense(shape, innermost)
        found = list(layouts.sampled(window, parent))
        # An axis of one item goes with the axes after it, or else with the last that has more.
        follows: Node = build.const(itemsize)
        for extent, stride in zip(shape, found, strict=True):
            follows = prim("select", prim("equal", extent, ONE), follows, stride)
        for axis in reversed(range(len(shape))):
            is_unit = prim("equal", shape[axis], ONE)
            found[axis] = prim("select", is_unit, follows, found[axis])
            follows = prim("multiply", found[axis], shape[axis])
        return tuple(found)

    return window._replace(strides=strides)


def reshaped(x: Acc, shape: Nodes) -> Any:
    """The items of `x` under `shape`, whose size has been checked. A view wherever NumPy's is."""
    own = x.extents
    window = reshaping(own, shape, x.dtype.itemsize)
    if window.is_affine is None or set(layouts.keeps_axes_apart(own, shape)) <= {TRUE}:
        return through(x, window)
    return view_if(x, window, window.is_affine)
