"""`scan`: running folds. Every mode is one inclusive `Scan`, over an input that may be shifted."""

from collections.abc import Callable, Sequence
from typing import Any

from fissile.ir.array import Lambda, Scan, build, walk
from fissile.ir.array.build import ONE, ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import DType
from fissile.language.broadcasting import common_shape, read, require_stretchable
from fissile.language.indices import checked_axis
from fissile.language.ops.folds import accumulation
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake

_MODES = ("inclusive", "exclusive", "full")


def scan(
    f: Callable[[Any, Any], Any],
    init: Any,
    x: Any,
    axis: int = -1,
    mode: str = "inclusive",
    reverse: bool = False,
) -> Any:
    """The running reductions of `x` along `axis` with the associative `f`.

    An "inclusive" scan has the fold up to and including each item. An "exclusive" one starts with
    `init` and leaves out the total; a "full" one has both, and so one item more. In `reverse` it
    runs from the end, and operands keep their order, with `init` rightmost.
    """
    check_mode(mode, init)
    items, combine, seeds = accumulation(f, init, x)
    shape = common_shape(items.nodes)
    along = checked_axis(axis, len(shape))
    for seed in seeds:
        require_stretchable(seed.shape, shape[:along] + shape[along + 1 :])
    made = running(items.nodes, shape, along, combine, seeds, (), mode, bool(reverse))
    return items.holding(made)


def check_mode(mode: Any, init: Any) -> None:
    if not isinstance(mode, str) or mode not in _MODES:
        names = ", ".join(map(repr, _MODES))
        raise mistake(ValueError, f"`mode` must be one of {names}, not {mode!r}")
    if init is None and mode != "inclusive":
        raise mistake(ValueError, f"a scan in mode {mode!r} starts with its seed: give `init`")


def running(
    arrays: Nodes,
    shape: Nodes,
    axis: int,
    combine: Lambda,
    init: Sequence[Node] = (),
    neutral: Nodes = (),
    mode: str = "inclusive",
    reverse: bool = False,
) -> Nodes:
    """The scans along `axis` of `arrays`, which broadcast to `shape`, after their checks.

    Items are cast to the types of `combine`. Each of `init` broadcasts to `shape` without `axis`;
    only an inclusive scan may have none. `neutral` is empty, or an identity of `combine`.
    """
    anchor = scope.anchor()
    length = prim("add", shape[axis], ONE) if mode == "full" else shape[axis]
    indices = build.index_vars((*shape[:axis], length, *shape[axis + 1 :]))
    before, own, beyond = indices[:axis], indices[axis], indices[axis + 1 :]
    seeds = tuple([read(s, shape[:axis] + shape[axis + 1 :], before + beyond) for s in init])

    def items(position: Node) -> Nodes:
        at = (*before, position, *beyond)
        pairs = zip(arrays, combine.results, strict=True)
        return tuple([build.cast(read(a, shape, at), result.dtype) for a, result in pairs])

    def seeded(token: Node) -> Nodes:
        operands = items(own) + seeds if reverse else seeds + items(own)
        return walk.apply(combine, [build.pin(token, node) for node in operands], token)

    inside = prim("less", prim("add", own, ONE), length) if reverse else prim("less", ZERO, own)
    later = prim("likely", inside)
    if mode != "inclusive":
        shift = -1 if not reverse else int(mode == "exclusive")
        source = prim("add", own, build.const(shift))
        fields = build.branch(later, lambda t: items(build.pin(t, source)), lambda _: seeds)
        seeds = ()
    elif any(seed.rank for seed in init):  # a `Scan` has one seed for all its rows
        fields, seeds = build.branch(later, lambda _: items(own), seeded), ()
    else:
        fields = items(own)
    element = build.function(indices, fields)
    return scope.results(Scan(anchor, seeds, neutral, element, combine, axis, reverse))


def operator(op: str, dtype: DType) -> Lambda:
    """The combining function that is the primitive `op`."""
    left, right = build.var(dtype), build.var(dtype)
    return build.function((left, right), [prim(op, left, right)])
