"""The collective operations that compute each element on its own."""

from collections.abc import Callable, Sequence
from typing import Any

from fissile.ir.array import Stored, build
from fissile.ir.array.node import Node, Nodes
from fissile.language.broadcasting import common_shape, read
from fissile.language.calls import invoke
from fissile.language.indices import checked_axis, checked_index, checked_positions, checked_shape
from fissile.language.operands import type_of
from fissile.language.records import array_record
from fissile.language.staging.tabulate import tabulate
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp


def _weak(indices: Nodes) -> tuple[Exp, ...]:
    return tuple([Exp(index, weak=True) for index in indices])


def generate(shape: Any, f: Callable[..., Any]) -> Any:
    """The array of `shape` that holds `f(i, j, ...)` at each index."""
    return tabulate(checked_shape(shape), lambda indices: invoke(f, *_weak(indices)))


def map(f: Callable[..., Any], *xs: Any) -> Any:
    """`f` on the elements of `xs`, which broadcast together."""
    return _map(xs, lambda indices, items: invoke(f, *items))


def imap(f: Callable[..., Any], *xs: Any) -> Any:
    """Like `map`, but `f` gets the tuple of indices first."""
    return _map(xs, lambda indices, items: invoke(f, _weak(indices), *items))


def _map(xs: Sequence[Any], f: Callable[[Nodes, Any], Any]) -> Any:
    if not xs:
        raise mistake(TypeError, "there is no array to map over: pass one, or use fs.generate")
    arrays = array_record(tuple(xs))
    nodes = arrays.nodes
    weak = [type_of(field).weak for field in arrays.fields]
    shape = common_shape(nodes)

    def element(indices: Nodes) -> Any:
        items = [Exp(read(node, shape, indices), w) for node, w in zip(nodes, weak, strict=True)]
        return f(indices, arrays.structure.build(items))

    return tabulate(shape, element)


def backpermute(shape: Any, index_fn: Callable[..., Any], x: Any) -> Any:
    """The array of `shape` that holds `x[index_fn(i, j, ...)]` at each index."""
    extents = checked_shape(shape)
    source = array_record(x)
    nodes = source.nodes
    full = common_shape(nodes)

    def element(indices: Nodes) -> Any:
        found = invoke(index_fn, *_weak(indices))
        given = found if isinstance(found, tuple | list) else (found,)
        if len(given) != len(full):
            message = f"the array has {len(full)} axes, but the function gave {len(given)} indices"
            raise mistake(IndexError, message)
        at = tuple([checked_index(i, full[axis], axis) for axis, i in enumerate(given)])
        return source.element([read(node, full, at) for node in nodes])

    return tabulate(extents, element)


def gather(x: Any, indices: Any, axis: int = 0) -> Any:
    """The items of `x` at `indices` along `axis`, as `np.take` gives them."""
    positions, source = checked_positions(indices), array_record(x)
    nodes = source.nodes
    full = common_shape(nodes)
    start = checked_axis(axis, len(full))
    stop = start + positions.rank

    def element(at: Nodes) -> Any:
        position = checked_index(Exp(build.index(positions, at[start:stop])), full[start], start)
        return source.element([read(n, full, (*at[:start], position, *at[stop:])) for n in nodes])

    return tabulate(full[:start] + positions.shape + full[start + 1 :], element)


def compute(x: Any) -> Any:
    """`x`, stored in memory: a barrier to fusion."""
    arrays = array_record(x)
    return arrays.holding([_stored(node) for node in arrays.nodes])


def _stored(node: Node) -> Node:
    if not node.rank or isinstance(node, Stored):
        return node
    stored = Stored(node)
    stored.mark(scope.user_line())
    return stored
