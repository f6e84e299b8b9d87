"""Assignments in which NumPy reads a value from items that it has just overwritten.

Here a value acts as if it were copied first. Where NumPy's does not, the assignment is refused.
"""

import functools
from typing import Any

import numpy as np

from fissile.ir.array import TRUE, Bounded, Prim, build
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.language.memory import layouts
from fissile.language.memory.places import Place, View, are_disjoint, byte_offset, root_of, windows
from fissile.language.trace import checks, scope
from fissile.language.trace.ranges import interval_of
from fissile.language.values import Acc, Exp


def _require(is_safe: Node, what: str) -> None:
    message = f"{what} may overwrite these items before it reads them: give it their .copy()"
    scope.require(is_safe, scope.site(Unsupported, message))


def has_root_of(target: Place, value: Any) -> bool:
    return isinstance(value, Acc) and root_of(value.place) is root_of(target)


def require_apart(target: Place, value: Any, what: str) -> None:
    """For an assignment in which NumPy never copies `value`."""
    if has_root_of(target, value):
        _require(are_disjoint(target, value.place), what)


@functools.cache
def _copies_vectors() -> bool:
    """Whether this version of NumPy copies a vector that overlaps with another stride."""
    x = np.arange(5)
    x[::2] = x[:3]
    return bool(x[4] == 2)


def require_read_first(target: Place, value: Any) -> None:
    """For `target[...] = value`, where `target` is a vector.

    NumPy copies `value` only if the two run in opposite directions. Otherwise it walks away from
    the start of the lower one, which is safe for equal strides; but `x[::2] = x[:3]` overwrites
    `x[2]` before it reads that.
    """
    if not (scope.scopes() and has_root_of(target, value) and value.ndim) or _copies_vectors():
        return
    places = target, value.place
    if _is_always_safe(*places) or (is_apart := are_disjoint(*places)) is TRUE:
        return
    memory, last = layouts.layout_of(root_of(target)).strides, Exp(value.extents[-1]) - 1
    starts = [Exp(byte_offset(x, (ZERO,) * len(x.shape), memory)) for x in places]
    strides = [Exp(layouts.layout_of(x).strides[-1]) for x in places]
    is_falling = strides[0] < 0
    low, other = (x + is_falling * last * stride for x, stride in zip(starts, strides, strict=True))
    own, others = (stride - 2 * is_falling * stride for stride in strides)
    # The lower of the two comes first to a common item only if its stride is the longer.
    is_lower, gap = (low <= other).node, abs(other - low)
    long = Exp(prim("select", is_lower, own.node, others.node))
    short = own + others - long
    # Its step `first` is the earliest at which it is a whole step ahead of the other.
    first = Exp(build.ceiling((gap + short).node, prim("maximum", (long - short).node, ONE)))
    is_ahead = (long > short) & (short > 0) & (first * long <= gap + last * short)
    unit = Exp(prim("maximum", short.node, ONE))
    is_between = (long % unit == 0) & (gap % unit != 0)
    _require(checks.either(is_apart, (~is_ahead | is_between).node), "this assignment")


def _is_always_safe(target: Place, source: Place) -> bool:
    """The everyday cases need no test. In a loop, one would cost a copy of the whole array."""
    own, others = windows(target), windows(source)
    base: Place = root_of(target)
    while own and others and own[-1] is others[-1]:
        base, _ = own.pop(), others.pop()
    steps = [_step(own, len(target.shape)), _step(others, len(source.shape))]
    if steps[0] in (steps[1], [prim("negative", each) for each in steps[1]]):
        return True
    is_box = all(view.window.is_box for view in own + others)
    if not (is_box and all([x for x in step if x is not ZERO] == [ONE] for step in steps)):
        return False
    # A row and a column have at most one item in common. It is safe at the same position in both.
    along, across = (step.index(ONE) for step in steps)
    are_whole = target.shape[-1] is base.shape[along] and source.shape[-1] is base.shape[across]
    first, second = (
        [_unchecked(index, are_whole) for index in _locate(views, (ZERO,) * len(place.shape))]
        for views, place in ((own, target), (others, source))
    )
    ahead = prim("subtract", second[along], _unclipped(first[along], base.shape[along]))
    return ahead is prim("subtract", first[across], _unclipped(second[across], base.shape[across]))


def _unchecked(index: Node, is_square: bool) -> Node:
    """In a square, a negative index means the same on both axes."""
    if isinstance(index, Bounded) and (is_square or interval_of(index.index)[0] >= 0):
        return build.unpinned(index.index)
    return index


def _unclipped(start: Node, extent: Node) -> Node:
    """The `start` of a slice that is not empty."""
    if isinstance(start, Prim) and start.op == "minimum" and extent in start.args:
        return start.args[start.args[0] is extent]
    return start


def _locate(views: list[View], indices: Nodes) -> Nodes:
    for view in views:
        indices = tuple(view.window.source(indices))
    return indices


def _step(views: list[View], rank: int) -> list[Node]:
    """How far the indices under `views` move, from the first item to the next of the last axis."""
    start = (ZERO,) * rank
    pairs = zip(_locate(views, (*start[1:], ONE)), _locate(views, start), strict=True)
    return [prim("subtract", *pair) for pair in pairs]
