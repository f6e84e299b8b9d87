"""`vmap`: a function of one item of a batch, as a function of the whole batch."""

import functools
from collections.abc import Callable
from typing import Any

from fissile.api.transforms.calls import call_on, compiled, write_back
from fissile.ir.array import FALSE, build
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Unsupported
from fissile.language.broadcasting import shape_site
from fissile.language.derivatives import children_like
from fissile.language.indices import checked_axis
from fissile.language.interop.data import is_data
from fissile.language.joins.type_join import capture
from fissile.language.memory.places import remap
from fissile.language.operands import node_of
from fissile.language.pytrees import Structure, flatten
from fissile.language.records import record
from fissile.language.staging.loops import Loop
from fissile.language.staging.tabulate import tabulate
from fissile.language.trace import scope, speculation
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc, Traced, wrap

_NO_ITEM = "the batch is empty, so no item shows what the function returns"
_UNEVEN = "the function must return the same shape for every item, not {} and {}"


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`f` on each item along a batch axis of its arguments, with the results stacked.

    `in_axes` is that axis, or None for an argument that all items share; or a tuple with one for
    each argument, which may follow its nest. `out_axes` likewise places the axis in the results.
    Keyword arguments are mapped along axis 0.
    """
    for axes, name in ((in_axes, "in_axes"), (out_axes, "out_axes")):
        if any(type(axis) is not int for axis in flatten(axes)[0]):
            raise mistake(
                TypeError, f"`{name}` must be an integer, None or a nest of them, not {axes!r}"
            )

    def batched(*args: Any, **kwargs: Any) -> Any:
        return _Batch(args, kwargs, in_axes).map(f, out_axes)

    return compiled("vmap", f, batched)


def _spread(axes: Any, structure: Structure, name: str) -> list[int | None]:
    """An axis for each leaf of `structure`, of which the nest `axes` is a prefix."""
    if axes is None or isinstance(axes, int):
        return [axes] * structure.size
    ordered = children_like(structure, axes)
    if ordered is None:
        raise mistake(ValueError, f"`{name}` has {axes!r}, which does not match {structure}")
    return [
        axis
        for child, item in zip(structure.children, ordered)
        for axis in _spread(item, child, name)
    ]


def _moved(node: Node, axis: int) -> Any:
    """`node`, with its first axis at `axis`."""
    shape = (*node.shape[1 : axis + 1], node.shape[0], *node.shape[axis + 1 :])
    return Acc(
        remap(node, shape, lambda at: (at[axis], *at[:axis], *at[axis + 1 :])) if axis else node
    )


class _Batch:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], in_axes: Any) -> None:
        self._given = args, kwargs
        self._leaves, self._structure = flatten(self._given)
        positional, keywords = self._structure.children
        axes = _spread(in_axes, positional, "in_axes") + [0] * keywords.size
        #: The array and the axis of each leaf that is mapped.
        self._mapped: dict[int, tuple[Node, int]] = {}
        for k, (leaf, axis) in enumerate(zip(self._leaves, axes, strict=True)):
            if axis is not None:
                node = node_of(leaf) if isinstance(leaf, Traced) or is_data(leaf) else None
                if node is None or not node.rank:
                    message = f"vmap cannot map over {leaf!r}, which has no axes"
                    raise mistake(ValueError, f"{message}: give None for it in `in_axes`")
                self._mapped[k] = node, checked_axis(axis, node.rank)
        if not self._mapped:
            raise mistake(ValueError, "vmap has nothing to map over: `in_axes` names no array")
        self._size, *others = [node.shape[axis] for node, axis in self._mapped.values()]
        site = scope.site(
            ValueError, "the axes that vmap maps over must agree, not have {} and {} items"
        )
        for other in others:
            scope.require(prim("equal", self._size, other), site, self._size, other)

    def map(self, f: Callable[..., Any], out_axes: Any) -> Any:
        key = "vmap in turn", speculation.here(), len(scope.scopes())
        item = functools.partial(self._call, f, out_axes)
        if speculation.assumed(key):
            stacked = self._in_turn(item)
        else:
            try:
                stacked = self._at_once(item)
            except Unsupported:  # such as a call of LAPACK, which only the host can make
                if scope.in_scalar_function():
                    raise
                speculation.revise(key)
        arrays, shared, results = iter(stacked), iter(self._shared), []
        for axis in self._axes:
            node = next(shared if axis is None else arrays)
            results.append(
                wrap(node) if axis is None else _moved(node, checked_axis(axis, node.rank))
            )
        for k in self._written:
            value = _moved(next(arrays), self._mapped[k][1])
            write_back("vmap", self._leaves[k], value, self._given)
        return self._results.build(results)

    def _call(self, f: Callable[..., Any], out_axes: Any, index: Node) -> list[Node]:
        """What to stack for the item at `index`: results, then arguments that have changed."""
        leaves, home = list(self._leaves), scope.scopes()[-1]
        items = {k: _item(node, axis, index) for k, (node, axis) in self._mapped.items()}
        for k, item in items.items():
            leaves[k] = wrap(item)
        args, kwargs = self._structure.build(leaves)
        made = record(call_on("vmap", f, args, kwargs, range(len(args))))
        self._results, self._axes = made.structure, _spread(out_axes, made.structure, "out_axes")
        self._written = [k for k, item in items.items() if leaves[k].node is not item]
        self._shared = [node for node, axis in zip(made.nodes, self._axes) if axis is None]
        if any(not node.free.isdisjoint(home.ids) for node in self._shared):
            raise mistake(ValueError, "`out_axes` has None for a result that varies over the batch")
        stacked = [node for node, axis in zip(made.nodes, self._axes) if axis is not None]
        return [*stacked, *[leaves[k].node for k in self._written]] or [ZERO]

    def _at_once(self, item: Callable[[Node], list[Node]]) -> Nodes:
        from fissile.transforms.batching import distributed

        arrays = tabulate((self._size,), lambda at: list(map(wrap, item(at[0]))))
        return distributed([each.node for each in arrays])

    def _in_turn(self, item: Callable[[Node], list[Node]]) -> Nodes:
        """As a loop on the host. The first step finds the shapes of the results."""
        from fissile.transforms.building import array, only_if, write_row

        def stacked(index: Node, table: Node | None, value: Node) -> Node:
            shape, zero = (self._size, *value.shape), build.const(0, value.dtype)
            new = lambda token: array(token, shape, lambda _: zero)
            old = only_if(
                prim("equal", index, ZERO), new, table or build.blank(zero.dtype, len(shape))
            )
            site = shape_site(_UNEVEN, old.shape[1:], value.shape)
            for pair in zip(old.shape[1:], value.shape):
                scope.require(prim("equal", *pair), site, *old.shape[1:], *value.shape)
            return write_row(scope.anchor(), old, (index,), value)

        def step(at: Nodes, tables: dict[Any, Any]) -> dict[Any, Any]:
            shown[:] = item(at[0])
            return {
                k: capture(Acc(stacked(at[0], tables[k].node if k in tables else None, v)))
                for k, v in enumerate(shown)
            }

        def shaped(table: Node, value: Node) -> Node:
            """An empty batch has the extents of an item too, where no step is needed to tell."""
            inner = [old if new.free else new for old, new in zip(table.shape[1:], value.shape)]
            return remap(table, (self._size, *inner), lambda at: at) if inner else table

        shown: list[Node] = []
        loop = Loop(lambda _: None)
        tables = loop.count(loop.settle((self._size,), step))
        if not tables:  # no step ends, or none does until a host call has shown its type
            scope.require(FALSE, scope.site(ValueError, _NO_ITEM))
            raise speculation.Unreached
        return tuple([shaped(tables[k].node, value) for k, value in enumerate(shown)])


def _item(node: Node, axis: int, index: Node) -> Node:
    shape = node.shape[:axis] + node.shape[axis + 1 :]
    return remap(node, shape, lambda at: (*at[:axis], index, *at[axis:]))
