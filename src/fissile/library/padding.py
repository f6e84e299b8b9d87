"""`pad`, as the index maps that `stencil` makes, so that a padded array need not be stored.

pad(x, (1, 0), "edge")  ->  generate(n + 1, i -> x[select(likely(0 <= i - 1), i - 1, 0)])
"""

from collections.abc import Sequence
from typing import Any

from fissile.ir.array import TRUE, build
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.errors import Lacking
from fissile.ir.types import DType
from fissile.language.indices import checked_axis, checked_extent
from fissile.language.operands import node_of, scalar
from fissile.language.ops.boundaries import FARTHEST, guarded, locate
from fissile.language.trace import scope
from fissile.language.trace.scope import mistake
from fissile.language.values import Exp, weak_scalar, wrap
from fissile.library import computed_padding
from fissile.library.arrays import ABSENT, as_array, one_of
from fissile.library.indexing.assignment import stored_as_item

__all__ = ["pad"]

#: The boundary rule for each of NumPy's modes.
_RULES = {
    "constant": "constant",
    "empty": "constant",
    "edge": "clamp",
    "reflect": "mirror",
    "symmetric": "symmetric",
    "wrap": "wrap",
}
_OPTIONS = {"constant": "constant_values", "reflect": "reflect_type", "symmetric": "reflect_type"}


def pad(
    array: Any,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = ABSENT,
    reflect_type: str = ABSENT,
    stat_length: Any = ABSENT,
    end_values: Any = ABSENT,
) -> Any:
    """`array` with `pad_width` more items before and after each axis, in any of NumPy's modes.

    `pad_width` and the options are one value, a pair (before, after), or a pair for each axis.
    """
    node = node_of(array)
    if not isinstance(mode, str):
        raise mistake(Lacking, "pad takes no function for a mode: use fs.concat")
    one_of(mode, "mode", *_RULES, *computed_padding.OPTIONS)
    options = {
        "constant_values": constant_values,
        "reflect_type": reflect_type,
        "stat_length": stat_length,
        "end_values": end_values,
    }
    own = (computed_padding.OPTIONS | _OPTIONS).get(mode, "")
    options = {name: value for name, value in options.items() if value is not ABSENT}
    for name in options:
        if name != own:
            raise mistake(ValueError, f"`{name}` has no meaning in the mode {mode!r}")
    widths = [tuple(map(_width, pair)) for pair in _pairs(pad_width, node.rank, "pad_width")]
    if mode not in _RULES or reflect_type == "odd":
        given = _pairs(None if mode in _RULES else options.get(own), node.rank, own)
        counts = [tuple(map(weak_scalar, pair)) for pair in widths]
        return computed_padding.padded(as_array(array), mode, counts, given)
    rule = _RULES[mode]
    constants = [
        [_constant(value, node.dtype) for value in pair]
        for pair in _pairs(options.get("constant_values", 0), node.rank, "constant_values")
    ]
    shape = tuple([prim("add", n, prim("add", *pair)) for n, pair in zip(node.shape, widths)])
    for axis, (extent, full) in enumerate(zip(node.shape, shape) if rule != "constant" else ()):
        message = f"axis {axis} is empty, so it can be padded only in the mode 'constant'"
        possible = prim("bitwise_or", prim("less", ZERO, extent), prim("equal", extent, full))
        scope.require(possible, scope.site(ValueError, message))

    def element(centre: Nodes) -> Sequence[Node]:
        at: list[Node] = []
        tests: list[Node] = []
        fill: Sequence[Node] = ()
        for index, extent, (before, behind), sides in zip(centre, node.shape, widths, constants):
            early, late = before is not ZERO, behind is not ZERO
            position, inside = locate(rule, index, prim("negative", before), extent, early, late)
            at.append(position)
            if inside is not TRUE:
                own = prim("select", prim("less", position, ZERO), *sides)
                # In a corner the later axis wins.
                fill = [prim("select", inside, fill[0], own) if fill else own]
                tests.append(inside)
        return guarded(tests, at, lambda indices: [build.index(node, indices)], fill)

    return wrap(scope.results(build.generate(scope.anchor(), shape, element))[0] if shape else node)


def _constant(value: Any, dtype: DType) -> Node:
    """NumPy makes a scalar of its own of it, and assigns that."""
    given = scalar(value, "a constant")
    is_large = isinstance(given, int) and given >= 1 << 63
    return stored_as_item(given if is_large else Exp(node_of(given)), dtype)


def _width(value: Any) -> Node:
    width = checked_extent(value, "a pad width")
    # The bounds let the compiler prove that sums with indices never wrap.
    return prim("minimum", prim("maximum", width, ZERO), build.const(FARTHEST))


def _pairs(value: Any, rank: int, what: str) -> list[Sequence[Any]]:
    """`value` broadcast to a pair for each axis."""
    if isinstance(value, dict):
        by_axis = {checked_axis(axis, rank): each for axis, each in value.items()}
        return [_pairs(by_axis.get(axis, 0), 1, what)[0] for axis in range(rank)]

    def listed(part: Any) -> list[Any] | None:
        return list(part) if isinstance(part, list | tuple) or getattr(part, "ndim", None) else None

    outer = listed(value) or [value]
    rows = [listed(item) for item in outer]
    table = [outer] if all(row is None for row in rows) else [row or [] for row in rows]
    if len(table) not in (1, rank) or any(len(row) not in (1, 2) for row in table):
        message = f"`{what}` must be one value, a pair, or a pair for each of the {rank} axes"
        raise mistake(ValueError, f"{message}, not {value!r}")
    return [(row[0], row[-1]) for row in (table * rank if len(table) == 1 else table)]
