"""Arrays that leave a call share memory as NumPy's would: with its inputs, and with each other.

    return a[1:-1]            ->  the program gives an offset and a length, and no items
    return a if c else b      ->  it gives two flags, and the caller gets `a` or `b` itself
    y = 2 * a; return y, y.T  ->  it gives `y` once, and the second result is a view of the first

A view is told by where its first item, and the next along each axis, are among the bytes of its
base in row-major order. The base's own strides then turn those into the view's.
"""

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from fissile.ir.array import FALSE, TRUE, Const, Generate, Input, Map, Prim, Result, build
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import postorder, redirect
from fissile.ir.errors import Unsupported
from fissile.ir.types import BOOL, DType
from fissile.language.interop import facts
from fissile.language.interop.data import host_view
from fissile.language.memory import layouts
from fissile.language.memory.places import (
    Place,
    View,
    are_disjoint,
    byte_offset,
    is_writable,
    remap,
    root_of,
    settle,
    unit_steps,
)
from fissile.language.memory.storage import Cell
from fissile.language.mutation import origins
from fissile.language.mutation.origins import Origin, Root, Tie
from fissile.language.trace import scope
from fissile.language.trace.checks import either
from fissile.language.values import Acc

#: Flags made of more conditions than this are not searched for whether one always holds.
_MOST_CONDITIONS = 5
_LOGIC = ("bitwise_and", "bitwise_or", "invert", "select")
_HIDDEN = (
    "this result shares items with another array, and a branch or a loop hides how: "
    "return a `.copy()` of it, or take the view after the branch or the loop"
)


class _Call(NamedTuple):
    values: Sequence[Any]
    originals: Sequence[Any]
    #: The shared arrays that have been made so far, by the `id` of their recipe.
    made: dict[int, Any]


#: Makes something of one call's outcome. It holds nothing of the trace.
_Recipe: TypeAlias = Callable[[_Call], Any]


class Departure(NamedTuple):
    #: What the program must return.
    nodes: Nodes
    #: From the values of `nodes`, on the host, and the user's own object for each input, to the
    #: arrays that leave. None if those are just the values.
    restore: Callable[[Sequence[Any], Sequence[Any]], list[Any]] | None


def final_value(handle: Acc) -> Node:
    """What the input behind `handle` holds now, under the shape that it came with."""
    return root_of(handle.place).node


def depart(leaving: Sequence[Acc], inputs: Sequence[Acc]) -> Departure:
    """How `leaving` get out of a call. Call it while the program's scope is still open.

    `restore` also gives the inputs what `Program.written` cannot: the item of a 0-d array, and a
    shape that has been assigned.
    """
    plan = _Plan(leaving, inputs)
    recipes = [plan.recipe(handle) for handle in leaving]
    changes = [change for pair in enumerate(inputs) for change in plan.changes(*pair)]
    if plan.is_plain and not changes:
        return Departure(tuple(plan.nodes), None)

    def restore(values: Sequence[Any], originals: Sequence[Any]) -> list[Any]:
        call = _Call(values, originals, {})
        results = [recipe(call) for recipe in recipes]
        for change in changes:
            change(call)
        return results

    return Departure(tuple(plan.nodes), restore)


def _is_on_host(data: Any) -> bool:
    return host_view(data) is not None


def _axis_order(place: Place) -> list[int] | None:
    return layouts.axis_order(layouts.depths([layouts.strided(place)], is_iterated=False))


class _Plan:
    def __init__(self, leaving: Sequence[Acc], inputs: Sequence[Acc]) -> None:
        self.nodes: list[Node] = []
        sources = [root_of(x.place).input for x in inputs if not x.is_scalar]
        self._has_columns = any(x is not None and facts.has_columns(x) for x in sources)
        self.is_plain = True
        self._scalars: dict[Node, int] = {}
        self._recipes: dict[int, _Recipe] = {}
        self._bases: dict[Root, _Recipe] = {}
        self._inputs = {root_of(x.place): (at, x) for at, x in enumerate(inputs) if not x.is_scalar}
        arrays = {id(x): x for x in leaving if not x.is_scalar}
        self._ties = {key: origins.ties(root_of(x.place)) for key, x in arrays.items()}
        self._users: dict[Root, list[Place]] = defaultdict(list)
        for key, x in arrays.items():
            for root in dict.fromkeys(origin.root for origin in self._ties[key]):
                self._users[root].append(x.place)
        for root in self._users.keys() - self._inputs.keys():
            if isinstance(root, Cell) and root.on_write:  # whoever gets it may write to it
                root.on_write()

    def _value(self, node: Node) -> _Recipe:
        self.nodes.append(node)
        position = len(self.nodes) - 1
        return lambda call: call.values[position]

    def _numbers(self, nodes: Sequence[Node]) -> Callable[[_Call], list[int]]:
        for node in nodes:
            if not isinstance(node, Const) and node not in self._scalars:
                self._scalars[node] = len(self.nodes)
                self.nodes.append(node)
        slots = [(self._scalars.get(node), getattr(node, "value", 0)) for node in nodes]
        return lambda call: [known if at is None else int(call.values[at]) for at, known in slots]

    def _is_callers(self, root: Root) -> bool:
        """Whether `root` is an input in the host's memory. One on a device gives a copy."""
        source = root.input if root in self._inputs else None
        return source is not None and facts.ask(source, _is_on_host, is_by_class=True)

    def _is_shared(self, root: Root) -> bool:
        if self._is_callers(root):
            return True
        return not all(
            root_of(one) is root is root_of(other) and are_disjoint(one, other) is TRUE
            for one, other in itertools.combinations(self._users[root], 2)
        )

    def recipe(self, handle: Acc) -> _Recipe:
        if handle.is_scalar:
            return self._value(handle.node)
        if handle.is_iterator:
            raise scope.mistake(Unsupported, "x.flat cannot leave the function: use x.ravel()")
        if id(handle) in self._recipes:
            self.is_plain = False
        else:
            self._recipes[id(handle)] = _once(self._shared(handle))
        return self._recipes[id(handle)]

    def _shared(self, handle: Acc) -> _Recipe:
        ties = self._ties[id(handle)]
        # The oldest array that it is tied to owns the memory.
        oldest_first = sorted(ties, key=lambda origin: origin.root.birth)
        wanted = [origin for origin in oldest_first if self._is_shared(origin.root)]
        if wanted:
            settle(handle.place)
        flags: list[Node] = []
        choices: list[_Recipe] = []
        for origin in wanted:
            flag, *strides = ties[origin]
            if origin.tie is Tie.MAY_ALIAS:
                scope.require(prim("invert", flag), scope.site(Unsupported, _HIDDEN))
            elif not _one_holds(flags):
                flags.append(flag)
                choices.append(self._shown(handle, origin, strides))
        if not choices:
            return self._fresh(handle.place, self._is_faster_laid_out(handle.place))
        self.is_plain = False
        last = choices.pop() if _one_holds(flags) else self._fresh(handle.place)
        if not choices:
            return last
        holds = self._numbers(flags[: len(choices)])
        return lambda call: next(itertools.compress(choices, holds(call)), last)(call)

    def _is_faster_laid_out(self, place: Place) -> bool:
        """Whether NumPy's order of axes saves an elementwise result from transposing its inputs."""
        if not (self._has_columns and len(place.shape) > 1):
            return False
        node = place.node
        if not isinstance(node.op if isinstance(node, Result) else node, Input | Map | Generate):
            return False
        axes = _axis_order(place) if layouts.layout_of(place).is_sure else None
        return axes is not None and axes[-1] != len(axes) - 1

    def _fresh(self, place: Place, is_laid_out: bool = False) -> _Recipe:
        """A new array, in row-major order unless its own has been chosen or `is_laid_out`."""
        node = place.node
        if not node.rank:
            self.is_plain, item = False, self._value(node)
            is_array = self._numbers([place.is_array if isinstance(place, Cell) else TRUE])
            return lambda call: np.array(item(call)) if is_array(call)[0] else item(call)
        if not (is_laid_out or (place.layout and place.layout.is_chosen)):
            return self._value(node)
        if (axes := _axis_order(place)) is None:
            raise scope.mistake(Unsupported, _HIDDEN)
        back = [axes.index(axis) for axis in range(node.rank)]
        shape = tuple([node.shape[axis] for axis in axes])
        self.is_plain, stored = (
            False,
            self._value(remap(node, shape, lambda at: [at[k] for k in back])),
        )
        return lambda call: stored(call).transpose(back)

    def _base(self, root: Root) -> _Recipe:
        if self._is_callers(root):
            position = self._inputs[root][0]
            return lambda call: host_view(call.originals[position])
        if root not in self._bases:
            needs_order = any(origins.is_affine(place) is not TRUE for place in self._users[root])
            self._bases[root] = _once(self._fresh(root, needs_order))
        return self._bases[root]

    def _shown(self, handle: Acc, origin: Origin, strides: Sequence[Node]) -> _Recipe:
        """`handle`, where its root has that `origin`."""
        place, own = handle.place, root_of(handle.place)
        found = self._base(origin.root)
        if origin.tie is Tie.VIEW:
            items = [strides[0], *[prim("add", strides[0], step) for step in strides[1:]]]
            offsets = [prim("multiply", at, build.const(own.dtype.itemsize)) for at in items]
            found = self._view(found, own, offsets)
        given = self._inputs[own][1] if own in self._inputs else None
        if handle is given:
            return found
        if isinstance(place, View):
            offsets = [byte_offset(place, at) for at in unit_steps(len(place.shape))]
            return self._view(found, place, offsets)
        is_another = given is not None or (origin.root is own and handle.is_alias)
        return (lambda call: found(call).view()) if is_another else found

    def _view(self, base: _Recipe, place: Place, offsets: Sequence[Node]) -> _Recipe:
        read_only = root_of(place).read_only if is_writable(place) else TRUE
        numbers, rank = self._numbers([read_only, *place.shape, *offsets]), len(place.shape)
        dtype = None if place.dtype == root_of(place).dtype else place.dtype

        def make(call: _Call) -> Any:
            is_read_only, *rest = numbers(call)
            made = _view_of(base(call), dtype, rest[:rank], rest[rank:])
            if is_read_only:
                made.flags.writeable = False
            return made

        return make

    def changes(self, position: int, handle: Acc) -> list[_Recipe]:
        root, found = root_of(handle.place), []
        if handle.is_scalar or not isinstance(root, Cell):
            return []
        if not root.shape and root.node is not root.input:
            item = self._value(root.node)
            found.append(lambda call: operator.setitem(call.originals[position], ..., item(call)))
        if isinstance(handle.place, View):
            shape = self._numbers(handle.extents)
            found.append(lambda call: setattr(call.originals[position], "shape", shape(call)))
        return found


def _once(recipe: _Recipe) -> _Recipe:
    def make(call: _Call) -> Any:
        if id(recipe) not in call.made:
            call.made[id(recipe)] = recipe(call)
        return call.made[id(recipe)]

    return make


def _is_logic(node: Node) -> bool:
    return isinstance(node, Prim) and node.op in _LOGIC and node.dtype == BOOL


def _one_holds(flags: Sequence[Node]) -> bool:
    """Whether some flag holds, whatever the conditions that they are made of."""
    whole = either(*flags)
    order = postorder([whole], lambda node: node.operands if _is_logic(node) else ())
    conditions = [node for node in order if not (_is_logic(node) or isinstance(node, Const))]
    return len(conditions) <= _MOST_CONDITIONS and all(
        redirect([whole], dict(zip(conditions, values, strict=True)))[0] is TRUE
        for values in itertools.product((FALSE, TRUE), repeat=len(conditions))
    )


def _view_of(
    base: NDArray[Any], dtype: DType | None, shape: Sequence[int], offsets: Sequence[int]
) -> NDArray[Any]:
    """`offsets` are those of the view's first item and of its neighbours, in row-major order."""
    kind = base.dtype if dtype is None else dtype.newbyteorder(base.dtype.byteorder)
    if 0 in shape:
        offsets = [0] * len(offsets)
    elif not base.flags.c_contiguous:
        offsets = [_in_memory(base, offset) for offset in offsets]
    start, strides = offsets[0], [offset - offsets[0] for offset in offsets[1:]]
    if base.flags.forc:
        return np.ndarray(shape, kind, base, start, strides)
    owner = base.base
    if not (isinstance(owner, np.ndarray) and owner.flags.forc):
        # The bytes from the lowest item to the highest stand in for an owner.
        lowest = base[tuple([slice(None, None, -1 if s < 0 else 1) for s in base.strides])]
        span = sum((n - 1) * s for n, s in zip(lowest.shape, lowest.strides)) + base.itemsize
        owner = as_strided(lowest[(slice(1),) * base.ndim].view(np.uint8), (span,), (1,))
    made = np.ndarray(shape, kind, owner, start + base.ctypes.data - owner.ctypes.data, strides)
    if not base.flags.writeable:
        made.flags.writeable = False
    return made


def _in_memory(base: NDArray[Any], offset: int) -> int:
    position, found = divmod(offset, base.itemsize)
    for extent, stride in zip(base.shape[:0:-1], base.strides[:0:-1], strict=True):
        position, index = divmod(position, extent)
        found += index * stride
    return found + position * base.strides[0]
