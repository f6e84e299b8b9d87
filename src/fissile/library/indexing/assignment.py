"""Assignment: `a[key] = v`, `a += b` and `out=`.

    a[1:-1] = v    ->  a = permute(a, i < maximum(n - 2, 0) -> (i + 1, v[i]))
    a[:] = v       ->  a = v
    a[mask] = 0    ->  a = where(mask, 0, a)

Values are immutable, so an operand that overlaps its destination acts as if it were copied first.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fissile.diagnostics.quiet import unwarned
from fissile.ir.array import FALSE, TRUE, Lambda, build, walk
from fissile.ir.array.build import ONE, ZERO, positions, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Lacking, Unsupported
from fissile.ir.types import BOOL, DType
from fissile.language.broadcasting import expand, read, require_stretchable, shape_site
from fissile.language.elementwise import apply, cast
from fissile.language.interop.data import Array
from fissile.language.memory.places import (
    Place,
    View,
    Window,
    converts,
    is_writable,
    locate,
    remap,
    root_of,
    settle,
    windows,
)
from fissile.language.memory.storage import Cell
from fissile.language.memory.tiles import RegisterArray, items_of, small_shape
from fissile.language.mutation import buffers, origins
from fissile.language.mutation.views import reshape_node
from fissile.language.notation import METHODS
from fissile.language.numbers import floats
from fissile.language.numbers.unions import Alternative, Union, UnionArray
from fissile.language.operands import (
    Operand,
    convert,
    node_of,
    operand,
    promotable,
    rank_of,
    type_of,
)
from fissile.language.ops import permutes
from fissile.language.pytrees import Choice
from fissile.language.trace import checks, ranges, scope
from fissile.language.trace.scope import mistake
from fissile.language.trace.state import current
from fissile.language.union_dispatch import for_each_alternative
from fissile.language.values import Acc, Exp, Traced, wrap
from fissile.library.arrays import UFuncTypeError
from fissile.library.indexing import overlap, parsing
from fissile.library.indexing.parsing import Selection


def destination(x: Any) -> Acc:
    """`x`, if it can be assigned into here."""
    if isinstance(x, Array):
        raise mistake(ValueError, "an fs.Array is immutable: assign into fs.use(a), or use a.at[i]")
    x = buffers.destination(x, True) if isinstance(x, np.ndarray) else x
    if isinstance(x, np.ndarray):
        raise mistake(
            Unsupported if scope.scopes() else TypeError,
            "a NumPy array cannot take a run-time value through `out` or an operator such as +=: "
            "write a = a + b, make the array with fs.zeros or fs.use, or pass it as an argument",
        )
    if not isinstance(x, Acc):
        raise mistake(TypeError, f"cannot assign into {x!r}: it is not an array")
    if x.is_scalar and scope.scopes():
        message = f"a scalar of {x.dtype} cannot be assigned into"
        raise mistake(TypeError, f"{message}: make a 0-d array of it with np.array")
    settle(x.place)
    root, message = root_of(x.place), "the destination is a read-only view: assign into a copy"
    if any(view.window.is_refused for view in windows(x.place)):
        message = "several items of this view may be one in memory, so it cannot be assigned into"
        raise mistake(Unsupported, f"{message}: assign into a copy, or into the array itself")
    if not is_writable(x.place):
        raise mistake(ValueError, message)
    if root.read_only is not FALSE:
        scope.require(prim("invert", root.read_only), scope.site(ValueError, message))
    root.require_writable()
    return x


def stored_as(value: Operand, dtype: DType) -> Node:
    """`value` converted as assignment converts it."""
    given = type_of(value)
    if given.weak and given.dtype.kind == "c" and dtype.kind not in "bc":
        raise mistake(TypeError, f"a complex number cannot be stored as {dtype}: take its .real")
    return convert(value, dtype)


def stored_as_item(value: Operand, dtype: DType, only_pythons: bool = False) -> Node:
    """`stored_as`, where NumPy takes a scalar through `int`, and so raises if it does not
    fit. It does so for Python's numbers always, and for its own only if `dtype` is signed."""
    is_array = isinstance(value, Acc) and not value.is_scalar
    if dtype.kind not in "iu" or is_array or rank_of(value):
        return stored_as(value, dtype)
    cases = value.alternatives if isinstance(value, Union) else [Alternative(TRUE, value)]
    for case in cases:
        own, weak = type_of(case.value)
        is_checked = weak or (dtype.kind == "i" and not only_pythons)
        with checks.only_where(case.flag):
            if is_checked and own.kind == "f":
                floats.require_within(node_of(case.value), dtype)
            elif is_checked and own.kind in "iu" and not weak:  # `convert` checks Python's
                _require_within(node_of(case.value), dtype)
    return stored_as(value, dtype)


def _require_within(item: Node, dtype: DType) -> None:
    if current.fast_math or ranges.span_of_type(dtype).holds(ranges.span_of(item)):
        return
    own, limits = np.iinfo(item.dtype), np.iinfo(dtype)
    low, high = max(own.min, limits.min), min(own.max, limits.max)
    fits = checks.both(
        prim("less_equal", build.const(low, item.dtype), item),
        prim("less_equal", item, build.const(high, item.dtype)),
    )
    checks.require(fits, OverflowError, f"the integer {{}} is out of bounds for {dtype}", item)


def _as_number(value: Any, dtype: DType) -> Any:
    """NumPy stores `None` as NaN, and parses text."""
    if value is None or isinstance(value, str | bytes):
        try:
            return np.array(value, dtype)[()]
        except (TypeError, ValueError, OverflowError) as error:
            raise mistake(type(error), str(error)) from None
    if isinstance(value, Choice) and isinstance(value, Exp) and dtype.kind in "bfc":
        absent, present, payload = value._parts()
        if absent is None:
            sides = stored_as(operand(payload), dtype), node_of(_as_number(None, dtype))
            return Exp(prim("select", node_of(present), *sides))
    return value


def listed_as(value: Any, dtype: DType) -> Any:
    """`value`; but a list as an array of the integer `dtype`, which its items must fit."""
    is_literal = isinstance(value, list | tuple) and dtype.kind in "iu"
    return METHODS["asarray"](value, dtype) if is_literal else value


def as_mask(where: Any) -> Node:
    """The argument `where`. An array must hold booleans, but Python's numbers count as such."""
    given = operand(where)
    is_pythons = isinstance(where, list | tuple) or type_of(given).weak
    mask = cast(node_of(given), BOOL) if is_pythons else node_of(given)
    if mask.dtype != BOOL:
        raise mistake(TypeError, f"`where` must hold booleans, not {mask.dtype}")
    return mask


def fitted(value: Node, shape: Nodes) -> Node:
    """`value`, checked to broadcast to `shape`, without any further leading axes of extent 1."""
    extra = value.rank - len(shape)
    if extra > 0:
        own, shown = value.shape, value
        site = shape_site("cannot broadcast shape {} to shape {}", own, shape)
        for extent in own[:extra]:
            scope.require(prim("equal", extent, ONE), site, *own, *shape)
        first = [scope.pin(ZERO)] * extra
        value = remap(shown, own[extra:], lambda at: [*first, *at])
    require_stretchable(value.shape, shape)
    return value


def setitem(x: Any, key: Any, value: Any) -> None:
    """`x[key] = value`, as in NumPy."""
    target = destination(x)
    value = _as_number(value, target.dtype)
    items = parsing.items_in(key)
    given = operand(listed_as(value, target.dtype))
    if rank_of(given) and parsing.is_whole_mask(items) and items[0].rank == target.ndim:
        if rank_of(given) > 1:
            message = "what is assigned under a mask of the whole array has at most one axis"
            raise mistake(TypeError, f"{message}, not {rank_of(given)}")
        overlap.require_apart(target.place, given, "x[mask]")
    if parsing.is_whole_mask(items) and not rank_of(given):
        _fill(target, items[0], stored_as_item(given, target.dtype, only_pythons=True))
        return
    picked = parsing.select(items, target.extents)
    if rank_of(given) and not picked.shape and not any(item is ... for item in items):
        _require_taken_as_item(target.dtype)
    if isinstance(value, list | tuple) and picked.basic and rank_of(given) > len(picked.shape):
        message = f"a sequence with {rank_of(given)} axes cannot be assigned to {len(picked.shape)}"
        raise mistake(ValueError, message)
    if not _is_in_place(given, target.place, picked):
        if picked.basic and len(picked.shape) == 1 and overlap.has_root_of(target.place, given):
            line = View(target.place, Window(picked.shape, picked.source, is_box=True))
            overlap.require_read_first(line, given)
        stored = stored_as_item(given, target.dtype, only_pythons=not picked.basic)
        write(target.place, picked, fitted(stored, picked.shape))


def _require_taken_as_item(dtype: DType) -> None:
    """Whether `x[0] = y[:1]` is an error depends on NumPy's version, and on the type."""
    try:
        with unwarned():
            np.zeros(1, dtype)[0] = np.zeros(1, dtype)
    except (TypeError, ValueError) as error:
        raise mistake(type(error), "one item cannot be set to an array: index that too") from None


def _fill(target: Acc, mask: Node, value: Node) -> None:
    shape = target.extents
    parsing.spare_axes([mask], len(shape))
    parsing.require_fitting(mask, shape)
    flags = mask if mask.shape == shape else remap(mask, shape, lambda at: at[: mask.rank])
    replace(target, apply("select", flags, value, target.node))


def _is_in_place(value: Operand, place: Place, picked: Selection) -> bool:
    """Whether `value` is the very view that is assigned to, as at the end of `a[1:] += b`."""
    if not (picked.basic and isinstance(value, Acc) and value.extents == picked.shape):
        return False
    if root_of(value.place) is not root_of(place) or converts(value.place) or converts(place):
        return False
    at = build.index_vars(picked.shape)
    return locate(value.place, at) == locate(place, picked.source(at))


def replace(target: Acc, value: Node) -> None:
    """Assigns to all of `target`. `value` has its type, and has been checked to broadcast to it."""
    write(target.place, _everything(target.extents), value)


def _everything(shape: Nodes) -> Selection:
    return Selection(shape, lambda at: at, basic=True, unique=True, whole=True)


def write(place: Place, picked: Selection, value: Node, combine: Lambda | None = None) -> None:
    """Stores `value`, or `combine(value, old)`, in the items of `place` that are `picked`.

    `value` has the type of `place`, and has been checked to broadcast to the selection's shape.
    """
    root, shape = root_of(place), picked.shape
    if converts(place):
        return _write_bytes(place, picked, value, combine)
    if (
        isinstance(root, RegisterArray)
        and picked.basic
        and (known := small_shape(shape)) is not None
    ):
        items = items_of(expand(value, shape, scope.anchor()) if value.rank else value, known)
        for at, item in zip(positions(known), items, strict=True):
            root.update(locate(place, picked.source(at)), _storing(item, combine))
    elif picked.whole and combine is None and (inverses := _inverses(place)) is not None:
        value = expand(value, shape, scope.anchor()) if shape else scope.carry_checks(value)
        for inverse in inverses:
            value = inverse(value)
        root.set(value)
    else:
        root.set(_permuted(root, place, picked, value, combine))
    _write_through(root)


def _write_bytes(place: Place, picked: Selection, value: Node, combine: Lambda | None) -> None:
    """`write`, for a view of another element type, as writes of whole items of its parent."""
    chain = windows(place)
    outer = list(itertools.takewhile(lambda view: not view.window.lens, chain))
    view = chain[len(outer)]
    parent, window = view.parent, view.window
    assert window.lens
    shares_items = view.dtype.itemsize < parent.dtype.itemsize and window.inverse is not None
    if combine or not picked.basic or (shares_items and picked.shape):
        scratch: Place = Cell(view.node)
        shown = functools.reduce(View, [each.window for each in reversed(outer)], scratch)
        write(shown, picked, value, combine)
        if window.inverse:
            return write(parent, _everything(parent.shape), window.inverse(scratch.node))
        return write(view, _everything(view.shape), scratch.node)
    old, patch, shape = parent.node, window.lens.patch, picked.shape

    def patched(at: Nodes) -> list[tuple[Nodes, Node]]:
        indices = picked.source(at)
        for each in outer:
            indices = each.window.source(tuple(indices))
        return patch(old, tuple(indices), read(value, shape, at))

    def items(at: Nodes) -> Nodes:
        return tuple([item for _, item in patched(at)])

    new = scope.results(build.generate(scope.anchor(), shape, items)) if shape else items(())
    is_whole = picked.whole and not outer and len(new) == 1
    for k, node in enumerate(new):
        source = lambda at, k=k: patched(at)[k][0]
        write(parent, Selection(shape, source, True, picked.unique, whole=is_whole), node)


def _write_through(cell: Cell | RegisterArray) -> None:
    """Passes on a write to what a run-time branch or loop may have made `cell` a view of."""
    if not (isinstance(cell, Cell) and cell.alias_set):
        return
    new = cell.stored
    for view, flag in cell.alias_set.views.items():
        if (obstacle := view.root.obstacle) is not None:
            scope.require(prim("invert", flag), scope.site(TypeError, obstacle))
            continue
        element = lambda at, to=view, keep=flag: (keep, to.source(at), [build.index(new, at)])
        view.root.set(*permutes.write([view.root.node], new.shape, element, "last"))
        _write_through(view.root)


def _storing(item: Node, combine: Lambda | None) -> Callable[[Node], Node]:
    return lambda old: item if combine is None else walk.apply(combine, (item, old))[0]


def _inverses(place: Place) -> list[Callable[[Node], Node]] | None:
    """The steps from a value of `place` to one of its root, if it shows every item of that."""
    steps = []
    while isinstance(place, View):
        if place.window.inverse is None:
            return None
        steps.append(place.window.inverse)
        place = place.parent
    return steps


def _permuted(
    root: Cell | RegisterArray, place: Place, picked: Selection, value: Node, combine: Lambda | None
) -> Node:
    def element(at: Nodes) -> permutes.Write:
        target = locate(place, picked.source(at)) or (ZERO,)
        return TRUE, target, [read(value, picked.shape, at)]

    old = root.node
    collisions = "none" if picked.unique else "last" if combine is None else "any"
    defaults = old if old.rank else reshape_node(old, (ONE,))
    (new,) = permutes.write([defaults], picked.shape, element, collisions, combine)
    return new if old.rank else reshape_node(new, ())


def _output(out: Any) -> Acc:
    """NumPy hands a ufunc its `out` in a tuple."""
    return destination(out[0] if isinstance(out, tuple) and len(out) == 1 else out)


def into(
    out: Any,
    function: Callable[..., Any],
    operands: Sequence[Any],
    where: Any = True,
    casting: Any = "same_kind",
) -> Acc:
    """`out`, after it has taken the elementwise `function(*operands)` wherever `where` holds."""
    target = _output(out)
    shape = target.extents

    def stretched(value: Any) -> Any:
        # Operands take the very extents of `out`, so that the result needs no check of its own.
        found = promotable(value)
        if not (isinstance(found, Traced) and found.ndim):
            return found
        require_stretchable(found.node.shape, shape)
        return Acc(expand(found.node, shape, scope.anchor()))

    def cast_result(made: Any) -> Acc:
        return Acc(_cast_for(target, node_of(made), casting))

    def computed(*given: Any) -> Any:
        return for_each_alternative(cast_result, function(*map(stretched, given)))

    has_union = any(isinstance(x, UnionArray) for x in operands)
    result = (for_each_alternative(computed, *operands) if has_union else computed(*operands)).node
    if result.shape != shape:  # a branch has extents of its own
        result = remap(result, shape, lambda at: at)
    if where is not True:
        mask = node_of(stretched(wrap(as_mask(where))))
        result = apply("select", mask, result, target.node)
    replace(target, result)
    return target


def deliver(result: Any, out: Any, casting: Any = "same_kind") -> Any:
    """What a function with an `out` argument returns: `result`, or `out` once it holds that."""
    if out is None:
        return result
    target = _output(out)
    node, shape = node_of(result), target.extents
    if node.rank != len(shape):
        raise mistake(ValueError, f"`out` has {len(shape)} axes, but the result has {node.rank}")
    site = shape_site("`out` has shape {}, but the result has shape {}", shape, node.shape)
    for pair in zip(shape, node.shape, strict=True):
        scope.require(prim("equal", *pair), site, *shape, *node.shape)
    if node.shape != shape:
        node = remap(node, shape, lambda at: at)
    replace(target, _cast_for(target, node, casting))
    return target


def deliver_unchanged(result: Any, out: Any) -> Any:
    """`deliver`, for a function that NumPy computes in `out` itself, so that a narrowing cast on
    the way may wrap or be an error. Floats only round."""
    if out is not None:
        own, wanted = node_of(result).dtype, _output(out).dtype
        if not (np.can_cast(own, wanted) or own.kind == wanted.kind == "f"):
            message = f"a result of {own} cannot be computed in an `out` of {wanted}"
            raise mistake(Lacking, f"{message}: assign it, as in out[...] = result")
    return deliver(result, out)


def _cast_for(target: Acc, result: Node, casting: Any) -> Node:
    if not np.can_cast(result.dtype, target.dtype, casting):
        raise mistake(
            UFuncTypeError,
            f"cannot cast the result from {result.dtype} to {target.dtype} under the rule "
            f"{casting!r}: write a = a + b for a new array, or convert with astype",
        )
    return cast(result, target.dtype)


def update(x: Acc, name: str, other: Any) -> Any:
    """`x += other` and the like. A scalar never changes, so Python then makes a new one."""
    if x.is_scalar:
        return NotImplemented
    if isinstance(x.place, Cell) and x.place.is_array is not TRUE:
        return _update_if_array(x, METHODS[name](x, other))
    if name == "power" and x.dtype.kind == "c":
        return deliver(METHODS["raised"](x, other), x)
    if name == "matmul":
        for_each_alternative(lambda y: deliver(METHODS[name](x, y), x).ndim, other)
        return x
    return into(x, METHODS[name], (x, other))


def _update_if_array(x: Acc, result: Any) -> Any:
    """For what is a 0-d array on some paths, and a scalar on the others."""
    is_array, new = x.cell.is_array, node_of(result)
    if (new.dtype, new.rank) != (x.dtype, 0):
        message = "this is a scalar on some paths and a 0-d array on others: write a = a + b"
        scope.require(prim("invert", is_array), scope.site(Unsupported, message))
        return result
    replace(x, prim("select", is_array, new, x.node))
    made = Acc(new)
    made.cell.is_array = is_array
    origins.link_to(made, x.place, is_array)
    return made
