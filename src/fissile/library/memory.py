"""What NumPy tells of an array's memory: `strides`, `flags`, `base` and `shares_memory`."""

from typing import Any

import numpy as np

from fissile.ir.array import FALSE, TRUE, build
from fissile.ir.array.build import ZERO, prim, unravel
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.language.indices import checked_shape, integer, several
from fissile.language.interop import facts
from fissile.language.interop.data import host_view
from fissile.language.memory import layouts
from fissile.language.memory.places import (
    View,
    Window,
    are_disjoint,
    byte_offset,
    converts,
    is_writable,
    locate,
    remap,
    root_of,
    settle,
)
from fissile.language.mutation import aliases, origins
from fissile.language.mutation.striding import may_overlap_itself
from fissile.language.mutation.views import through
from fissile.language.notation import METHODS
from fissile.language.ops import permutes
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, weak_scalar
from fissile.library.arrays import as_array


def strides(x: Any) -> tuple[Any, ...]:
    return tuple(map(weak_scalar, layouts.layout_of(as_array(x).place).strides))


@scope.one_operation()
def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Any:
    """NumPy's function, for views that stay among the items of a contiguous `x`, to be read."""
    array = as_array(x)
    if strides is None and shape is None:
        return through(array, Window(array.extents, lambda at: at, bool(writeable)))
    extents = array.extents if shape is None else checked_shape(shape)
    size = build.const(array.dtype.itemsize)
    steps = (
        layouts.dense(extents, size)
        if strides is None
        else tuple([integer(step, "a stride") for step in several(strides)])
    )
    if len(steps) != len(extents):
        raise mistake(ValueError, "`shape` and `strides` must have the same length")
    owner = array.place
    first: Nodes = (ZERO,) * array.ndim
    while (
        isinstance(owner, View) and not owner.converts and layouts.has_order(owner, "C") is not TRUE
    ):
        first = tuple(owner.window.source(first))
        owner = owner.parent
    own = layouts.dense(owner.shape, size)
    start = aliases.offset((ZERO, *own), first)
    low, high = _reach(start, extents, steps)
    fits = [
        layouts.has_order(owner, "C"),
        *[prim("equal", prim("remainder", s, size), ZERO) for s in steps],
    ]
    inside = prim("less_equal", ZERO, low), prim("less", high, build.size((size, *owner.shape)))
    fits.append(
        prim("bitwise_or", build.conjunction(inside), prim("equal", build.size(extents), ZERO))
    )
    message = "as_strided must stay among the items of a contiguous array"
    scope.require(
        build.conjunction(fits),
        scope.site(Unsupported, f"{message}: use sliding_window_view, or slices"),
    )
    items = tuple([prim("floor_divide", each, size) for each in (start, *steps)])
    window = Window(
        extents,
        lambda at: unravel(aliases.offset(items, at), owner.shape),
        writable=False,
        is_affine=lambda given: layouts.is_contiguous(owner.shape, given, 1),
        strides=lambda _: steps,
        is_refused=bool(writeable),
    )
    return through(Acc.of(owner), window)


def _is_writeable(data: Any) -> bool:
    array = host_view(data)
    return array is not None and array.flags.writeable


def _is_aligned(data: Any) -> bool:
    array = host_view(data)
    return array is None or array.flags.aligned


def _owns_data(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.flags.owndata


def _of_inputs(array: Acc, question: Any) -> Node:
    """Whether `question` holds of the input, if any, whose memory `array` shows."""
    settle(array.place)
    holds: Node = TRUE
    for origin, (flag, *_) in origins.ties(root_of(array.place)).items():
        source = origin.root.input
        if source is not None and not facts.ask(source, question):
            holds = prim("bitwise_and", holds, prim("invert", flag))
    return holds


class Flags:
    """`x.flags`, which can be read but not set."""

    __slots__ = ("_array",)
    _array: Acc

    def __init__(self, x: Any) -> None:
        object.__setattr__(self, "_array", as_array(x))

    def __setattr__(self, name: str, value: Any) -> None:
        raise mistake(Unsupported, "an array's flags cannot be set here: set them on the result")

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self, name, value)

    def __getitem__(self, name: str) -> Any:
        if name not in _NAMES:
            raise KeyError("Unknown flag")
        return getattr(self, _NAMES[name])

    @property
    def c_contiguous(self) -> Any:
        return weak_scalar(layouts.has_order(self._array.place, "C"))

    @property
    def f_contiguous(self) -> Any:
        return weak_scalar(layouts.has_order(self._array.place, "F"))

    @property
    def writeable(self) -> Any:
        place = self._array.place
        holds = _of_inputs(self._array, _is_writeable)
        if self._array.is_scalar or not is_writable(place):
            return False
        return weak_scalar(prim("select", root_of(place).read_only, FALSE, holds))

    @property
    def aligned(self) -> Any:
        return weak_scalar(_of_inputs(self._array, _is_aligned))

    @property
    def owndata(self) -> bool:
        array = self._array
        settle(array.place)
        if isinstance(array.place, View) or array.is_alias:
            return False
        source = array.place.input
        return bool(facts.ask(source, _owns_data)) if source and array.ndim else base(array) is None

    contiguous, fortran, writebackifcopy = c_contiguous, f_contiguous, False
    forc = property(lambda self: self.c_contiguous | self.f_contiguous)
    fnc = property(lambda self: self.f_contiguous > self.c_contiguous)
    behaved = property(lambda self: self.aligned & self.writeable)
    carray = property(lambda self: self.behaved & self.c_contiguous)
    farray = property(lambda self: self.behaved & self.fnc)


_NAMES = {name.upper(): name for name in vars(Flags) if name[0] != "_"}
_NAMES |= {
    key: _NAMES[name]
    for key, name in zip(
        "CFWAOXB",
        ("CONTIGUOUS", "FORTRAN", "WRITEABLE", "ALIGNED", "OWNDATA", "WRITEBACKIFCOPY", "BEHAVED"),
    )
}
_NAMES |= {"CA": "carray", "FA": "farray"}


def base(x: Any) -> Any:
    """The array that owns the memory of a view, or None for an owner."""
    array = as_array(x)
    settle(array.place)
    root = root_of(array.place)
    source = root.input
    is_view = isinstance(array.place, View) or array.is_alias
    owner = root.handle and root.handle()
    is_known = len(origins.ties(root)) == 1 and (owner is not None or not is_view)
    if not (is_known and (source is None or array.is_scalar or facts.ask(source, _owns_data))):
        message = "the owner of this array's memory is not known here"
        raise mistake(Unsupported, f"{message}: keep it in a variable, or use np.shares_memory")
    return owner if is_view and owner is not array else None


def _overlap(one: Any, other: Any) -> bool:
    first, second = host_view(one), host_view(other)
    return first is not None and second is not None and np.may_share_memory(first, second)


def _overlaps_itself(data: Any) -> bool:
    array = host_view(data)
    return array is not None and may_overlap_itself(array)


def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> Any:
    """Whether two arrays have an item in common."""
    first, second = as_array(a), as_array(b)
    if first.is_scalar or second.is_scalar:
        return False
    places = first.place, second.place
    for place in places:
        settle(place)
    left, right = map(root_of, places)
    if len(origins.ties(left)) > 1 or len(origins.ties(right)) > 1:
        return weak_scalar(prim("bitwise_and", _same_whole(first, second), _has_items(first)))
    if left is not right:
        sources = [root.input for root in (left, right)]
        if None in sources or not facts.ask_of_several(sources, _overlap):
            return False
    elif not all(isinstance(place, View) for place in places):
        return weak_scalar(prim("bitwise_and", _has_items(first), _has_items(second)))
    elif not (
        any(map(converts, places)) or (left.input and facts.ask(left.input, _overlaps_itself))
    ):
        return _have_common_item(*places)
    raise mistake(Unsupported, _UNTOLD)


_UNTOLD = "whether these arrays share memory cannot be told here: ask outside the compiled code"


def _has_items(array: Acc) -> Node:
    return prim("less", ZERO, build.size(array.extents))


def _same_whole(first: Acc, second: Acc) -> Node:
    for array in (first, second):
        ties = origins.ties(root_of(array.place))
        if isinstance(array.place, View) or any(x.tie is not origins.Tie.SAME for x in ties):
            raise mistake(Unsupported, _UNTOLD)
    inputs = [[x.root.input for x in origins.ties(y.cell) if x.root.input] for y in (first, second)]
    for pair in [(one, other) for one in inputs[0] for other in inputs[1] if one is not other]:
        if facts.ask_of_several(pair, _overlap):
            raise mistake(Unsupported, _UNTOLD)
    return aliases.same(first.cell, second.cell)


def _have_common_item(one: Any, other: Any) -> Any:
    """Marks the items of `one` in an array like their root, and looks for a mark under `other`."""
    if are_disjoint(one, other) is TRUE:
        return False
    marks = METHODS["zeros"](tuple(map(weak_scalar, one.root.shape)), bool).node
    element = lambda at: (TRUE, locate(one, at), [TRUE])
    (marks,) = permutes.write([marks], one.shape, element, "last") if marks.rank else (TRUE,)
    seen = remap(marks, other.shape, lambda at: locate(other, at))
    return weak_scalar(
        prim(
            "bitwise_and", METHODS["any"](Acc(seen)).node, prim("less", ZERO, build.size(one.shape))
        )
    )


def may_share_memory(a: Any, b: Any, /, max_work: Any = None) -> Any:
    """Whether the bytes from the lowest item to the highest of two arrays overlap."""
    first, second = as_array(a), as_array(b)
    places = first.place, second.place
    if root_of(places[0]) is not root_of(places[1]) or not all(isinstance(x, View) for x in places):
        return shares_memory(first, second)
    (low, high), (other_low, other_high) = map(_bounds, places)
    meet = prim("less", low, other_high), prim("less", other_low, high)
    return weak_scalar(build.conjunction((*meet, _has_items(first), _has_items(second))))


def _bounds(place: Any) -> tuple[Node, Node]:
    """The first byte of `place`, and the one after its last, counted from its root's first item."""
    shape, steps = layouts.strided(place)
    start = byte_offset(place, (ZERO,) * len(shape), layouts.layout_of(place.root).strides)
    low, high = _reach(start, shape, steps)
    return low, prim("add", high, build.const(place.dtype.itemsize))


def _reach(start: Node, shape: Nodes, steps: Nodes) -> tuple[Node, Node]:
    """Where the lowest and the highest items start."""
    low = high = start
    for extent, step in zip(shape, steps, strict=True):
        reach = prim("multiply", prim("subtract", extent, build.ONE), step)
        low = prim("add", low, prim("minimum", reach, ZERO))
        high = prim("add", high, prim("maximum", reach, ZERO))
    return low, high
