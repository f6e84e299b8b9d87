"""Joining arrays. Each item of the result is read from one piece, under a branch:

concat([x, y])  ->  generate(n + m, i -> x[i] if i < n else y[i - n])
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.typing import DTypeLike

from fissile.ir.array import TRUE, Const, build
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.language.broadcasting import shape_site
from fissile.language.elementwise import cast
from fissile.language.indices import checked_axis
from fissile.language.interop.data import element_type
from fissile.language.operands import convert, promotable, type_of
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Acc
from fissile.library.arrays import as_array, as_node, common_type, require_castable, require_rank
from fissile.library.data_types import result_type
from fissile.library.indexing.assignment import deliver
from fissile.library.shape.manipulation import moveaxis, ravel, reshape

__all__ = ["concat", "concatenate", "stack"]

#: Pieces up to this long are a border to the rest: loops are split there, and test nothing inside.
_BORDER = 8
_NONE_TO_JOIN = "there must be at least one array to join"


def _converted(nodes: Sequence[Node], dtype: DTypeLike | None, casting: Any) -> list[Node]:
    if not nodes:
        raise mistake(ValueError, _NONE_TO_JOIN)
    wanted = common_type(*nodes) if dtype is None else element_type(dtype)
    for node in nodes:
        require_castable(node.dtype, wanted, casting)
    return [cast(node, wanted) for node in nodes]


def _wanted(out: Any, dtype: DTypeLike | None) -> DTypeLike | None:
    """Each piece is cast straight to the type of `out`."""
    if out is not None and dtype is not None:
        raise mistake(TypeError, "give `out` or `dtype`, not both")
    return dtype if out is None else as_node(out).dtype


def _require_alike(nodes: Sequence[Node], free: int | None, verb: str) -> None:
    """Checks that `nodes` have one shape, but for the axis `free`."""
    first = nodes[0].shape
    for node in nodes[1:]:
        own = node.shape
        if len(own) != len(first):
            raise mistake(ValueError, f"cannot {verb} arrays with {len(first)} and {len(own)} axes")
        site = shape_site(f"cannot {verb} arrays of shapes {{}} and {{}}", first, own)
        for axis, pair in enumerate(zip(first, own, strict=True)):
            if axis != free:
                scope.require(prim("equal", *pair), site, *first, *own)


def _is_border(length: Node) -> bool:
    return isinstance(length, Const) and length.value <= _BORDER


def _piecewise(position: Node, bounds: Sequence[Node], item: Callable[[int, Node], Node]) -> Node:
    """`item(k, token)` for the `k` at which `bounds[k] <= position < bounds[k + 1]`."""

    def among(low: int, high: int, token: Node) -> list[Node]:
        if high - low == 1:
            return [item(low, token)]
        middle = (low + high) // 2
        first, second = partial(among, low, middle), partial(among, middle, high)
        before, behind = (
            _is_border(prim("subtract", bounds[end], bounds[start]))
            for start, end in ((low, middle), (middle, high))
        )
        test = prim("less", position, bounds[middle])
        if before and not behind:
            test, first, second = prim("less_equal", bounds[middle], position), second, first
        if isinstance(test, Const):
            return (first if test.value else second)(token)
        test = prim("likely", test) if before != behind else test
        # An inner branch must wait for the outer one, or it would read outside its piece.
        return list(build.branch(build.pin(token, test), first, second))

    return among(0, len(bounds) - 1, TRUE)[0]


def _read(node: Node, at: Sequence[Node], token: Node) -> Node:
    return build.pinned_read(token, node, at)


@scope.one_operation()
def concat(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Any = "same_kind",
) -> Any:
    """`arrays` one after another along `axis`. With None, each is flattened first."""
    if isinstance(arrays, Acc):
        _require_rows(arrays)
        arrays = [_rows_joined(arrays, axis)]
    dtype = _wanted(out, dtype)
    if axis is None:
        arrays, axis = _flattened(arrays, dtype), 0
    nodes = _converted([as_node(x) for x in arrays], dtype, casting)
    require_rank(nodes[0], 1, "concat")
    along = checked_axis(axis, nodes[0].rank)
    _require_alike(nodes, along, "concatenate")
    bounds: list[Node] = [ZERO]
    for node in nodes:
        bounds.append(prim("add", bounds[-1], node.shape[along]))

    def element(at: Nodes) -> list[Node]:
        def item(k: int, token: Node) -> Node:
            own = prim("subtract", at[along], bounds[k])
            return _read(nodes[k], (*at[:along], own, *at[along + 1 :]), token)

        return [_piecewise(at[along], bounds, item)]

    shape = (*nodes[0].shape[:along], bounds[-1], *nodes[0].shape[along + 1 :])
    joined = scope.results(build.generate(scope.anchor(), shape, element))[0]
    return deliver(Acc(joined), out, casting)


concatenate = concat


def _flattened(arrays: Any, dtype: DTypeLike | None) -> list[Any]:
    """Python's numbers go straight to `dtype`, if they are of its kind or a lower one."""
    given = [promotable(x) for x in arrays]

    def typed(x: Any) -> Acc:
        return Acc(convert(x, result_type(*(given if dtype is None else (x, dtype)))))

    return [ravel(typed(x) if type_of(x).weak else x) for x in given]


def _require_rows(rows: Acc) -> None:
    if rows.ndim:
        scope.require(prim("less", ZERO, rows.extents[0]), scope.site(ValueError, _NONE_TO_JOIN))


def _rows_joined(rows: Acc, axis: int | None) -> Any:
    """An array stands for the sequence of its rows, however many they are."""
    if axis is None:
        return rows
    require_rank(rows, 2, "concat of an array's rows")
    along = checked_axis(axis, rows.ndim - 1)
    count, *shape = rows.shape
    shape[along] *= count
    return reshape(moveaxis(rows, 0, along), shape)


@scope.one_operation()
def stack(
    arrays: Any,
    /,
    axis: int = 0,
    out: Any = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Any = "same_kind",
) -> Any:
    """`arrays`, which have one shape, side by side along the new `axis`."""
    dtype = _wanted(out, dtype)
    if isinstance(arrays, Acc):
        _require_rows(arrays)
        (rows,) = _converted([moveaxis(as_array(arrays), 0, axis).node], dtype, casting)
        return deliver(Acc(rows), out, casting)
    nodes = _converted([as_node(x) for x in arrays], dtype, casting)
    along = checked_axis(axis, nodes[0].rank + 1)
    _require_alike(nodes, None, "stack")
    bounds = [build.const(k) for k in range(len(nodes) + 1)]

    def element(at: Nodes) -> list[Node]:
        own = at[:along] + at[along + 1 :]
        return [_piecewise(at[along], bounds, lambda k, token: _read(nodes[k], own, token))]

    shape = (*nodes[0].shape[:along], bounds[-1], *nodes[0].shape[along:])
    joined = scope.results(build.generate(scope.anchor(), shape, element))[0]
    return deliver(Acc(joined), out, casting)
