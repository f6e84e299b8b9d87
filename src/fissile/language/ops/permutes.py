"""`permute` and `scatter`: writes at computed indices."""

from collections.abc import Callable, Sequence
from typing import Any

from fissile.ir.array import FALSE, TRUE, Cond, Lambda, Permute, build
from fissile.ir.array.build import ONE, ZERO
from fissile.ir.array.node import Node, Nodes
from fissile.language import broadcasting
from fissile.language.broadcasting import common_shape, read, require_stretchable
from fissile.language.calls import invoke
from fissile.language.elementwise import apply, cast
from fissile.language.indices import checked_index, checked_positions
from fissile.language.operands import Type, convert, promote, type_of
from fissile.language.ops.folds import combiner
from fissile.language.optional import unless_dropped
from fissile.language.records import Record, array_record
from fissile.language.trace import scope
from fissile.language.trace.scope import Scope, mistake
from fissile.language.values import Exp

#: Whether to write, where (in range, if so), and the fields to write.
Write = tuple[Node, Sequence[Node], Sequence[Node]]


def permute(
    f: Callable[[Any, Any], Any], defaults: Any, index_fn: Callable[..., Any], x: Any
) -> Any:
    """`defaults`, with each `x[i, j, ...]` combined into the item at `index_fn(i, j, ...)`.

    That item becomes `f(new, old)`; `f` must be associative and commutative. An index of `fs.DROP`
    skips the item of `x`.
    """
    base, full = _destination(defaults)
    given = array_record(x).fields_like(base.structure, "`defaults` and `x`")
    types = [promote(Type(n.dtype), type_of(g)) for n, g in zip(base.nodes, given, strict=True)]
    combine = combiner(f, base.structure, types)
    dtypes = [result.dtype for result in combine.results]
    sources = [convert(field, dtype) for field, dtype in zip(given, dtypes, strict=True)]
    shape = common_shape(sources)
    stored = _filled([cast(n, dtype) for n, dtype in zip(base.nodes, dtypes, strict=True)], full)

    def element(indices: Nodes) -> Write:
        keep, found = _unless_dropped(invoke(index_fn, *[Exp(i, weak=True) for i in indices]))
        if keep is FALSE:
            found = [0] * len(full)
        elif len(found) != len(full):
            message = f"`defaults` has {len(full)} axes, but the function gave {len(found)} indices"
            raise mistake(IndexError, message)
        return keep, _target(keep, found, full), [read(s, shape, indices) for s in sources]

    return base.holding(write(stored, shape, element, "any", combine))


def scatter(defaults: Any, indices: Any, values: Any, unique: bool = False) -> Any:
    """A copy of `defaults` after `copy[indices] = values`. The last write to an item wins.

    `indices` is an array of integers for the first axis, or a tuple of them for the first axes.
    `unique` promises that no item is written twice.
    """
    base, full = _destination(defaults)
    keep, found = _unless_dropped(indices, tuple)
    positions = [checked_positions(item) for item in found]
    if len(positions) > len(full):
        message = f"`defaults` has {len(full)} axes, but there are {len(positions)} indices"
        raise mistake(IndexError, message)
    given = array_record(values).fields_like(base.structure, "`defaults` and `values`")
    sources = [convert(field, n.dtype) for field, n in zip(given, base.nodes, strict=True)]
    leading = common_shape([keep, *positions])
    shape = leading + full[len(positions) :]
    for source in sources:
        require_stretchable(source.shape, shape)

    def element(at: Nodes) -> Write:
        outer, inner = at[: len(leading)], at[len(leading) :]
        kept = read(keep, leading, outer)
        target = _target(kept, [Exp(read(p, leading, outer)) for p in positions], full)
        return kept, (*target, *inner), [read(source, shape, at) for source in sources]

    stored = _filled(base.nodes, full)
    return base.holding(write(stored, shape, element, "none" if unique else "last"))


def write(
    defaults: Sequence[Node],
    shape: Nodes,
    element: Callable[[Nodes], Write],
    collisions: str,
    combine: Lambda | None = None,
) -> Nodes:
    """`defaults`, arrays of one shape, after the write that `element` gives at each index.

    `element` is traced as a scalar function over the checked `shape`, which may have no axes. Its
    fields are cast to the types of `defaults`. Without `combine`, the new item replaces the old.
    """
    indices = build.index_vars(shape or (ONE,))
    with Scope("element", indices) as body:
        keep, target, fields = element(indices[: len(shape)])
    stored = [build.cast(field, old.dtype) for field, old in zip(fields, defaults, strict=True)]
    if combine is None:
        new, old = (tuple([build.var(node.dtype) for node in defaults]) for _ in range(2))
        combine = build.function(new + old, new)
    function = body.function((keep, *target, *stored))
    return scope.results(Permute(scope.anchor(), tuple(defaults), function, combine, collisions))


def _destination(defaults: Any) -> tuple[Record, Nodes]:
    base = array_record(defaults)
    full = common_shape(base.nodes)
    if not full:
        raise mistake(ValueError, "`defaults` must be an array with at least one axis")
    return base, full


def _filled(nodes: Sequence[Node], full: Nodes) -> list[Node]:
    return [broadcasting.expand(node, full, scope.anchor()) for node in nodes]


def _unless_dropped(index: Any, several: Any = tuple | list) -> tuple[Node, list[Any]]:
    """Whether `index` is free of `fs.DROP`, and what it holds for each axis if so."""
    keep, whole = unless_dropped(index)
    found = []
    for item in whole if isinstance(whole, several) else [whole]:
        kept, position = unless_dropped(item)
        keep = apply("bitwise_and", keep, kept)
        found.append(position)
    return keep, found


def _target(keep: Node, found: Sequence[Any], full: Nodes) -> Nodes:
    """The user's indices into the first axes of `full`, checked only where `keep` holds."""

    def checked() -> Nodes:
        return tuple([checked_index(i, full[axis], axis) for axis, i in enumerate(found)])

    if keep is TRUE:
        return checked()
    with Scope("guarded") as kept:
        then = kept.function(checked())
    return Cond(TRUE, keep, then, build.function((), [ZERO] * len(found))).results
