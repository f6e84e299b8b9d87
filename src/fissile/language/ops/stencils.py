"""`stencil`: a function of each element's neighbourhood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from fissile.ir.array import TRUE, Const, build
from fissile.ir.array.build import ZERO, prim
from fissile.ir.array.node import Node, Nodes
from fissile.language.broadcasting import common_shape, read
from fissile.language.calls import invoke
from fissile.language.indices import checked_axes, checked_extent, integer
from fissile.language.operands import convert, scalar
from fissile.language.ops.boundaries import FARTHEST, guarded, locate
from fissile.language.pytrees import LEAF
from fissile.language.records import Record, array_record, record
from fissile.language.staging.tabulate import tabulate
from fissile.language.trace import scope
from fissile.language.trace.scope import Scope, mistake

_RULES = ("clamp", "mirror", "wrap")


@dataclass
class _Axis:
    """One axis of a stencil."""

    number: int
    extent: Node
    #: One of `_RULES`, "valid" or "constant".
    rule: str
    radius: Node | None
    #: How far the constant offsets seen so far go, backwards and forwards.
    reach: tuple[int, int] = (0, 0)

    def offset(self, value: Any) -> Node:
        """The user's offset, checked against the radius."""
        offset = integer(value, "a stencil's offset", IndexError)
        if isinstance(offset, Const):
            if abs(offset.value) > FARTHEST:
                raise mistake(IndexError, f"the offset {value} is too large")
            self.reach = max(self.reach[0], -offset.value), max(self.reach[1], offset.value)
        if self.radius is None:
            if not isinstance(offset, Const):
                message = "this offset is known only at run time: give fs.stencil a `radius`"
                raise mistake(ValueError, message)
            return offset
        least = prim("negative", self.radius)
        within = build.conjunction(
            (prim("less_equal", least, offset), prim("less_equal", offset, self.radius))
        )
        site = scope.site(IndexError, "the offset {} is outside the stencil's radius of {}")
        scope.require(within, site, offset, self.radius)
        if within is TRUE or (isinstance(offset, Const) and self.rule != "valid"):
            return offset
        # The read may run before the check, so it must be safe on its own.
        return prim("minimum", prim("maximum", offset, least), self.radius)

    def margins(self) -> Nodes:
        """How many items the result lacks, at the start and at the end."""
        if self.rule != "valid":
            return ZERO, ZERO
        return (self.radius,) * 2 if self.radius else tuple(map(build.const, self.reach))

    def locate(self, centre: Node, offset: Node) -> tuple[Node, Node]:
        """The index to read, and the condition under which it is read in place of a constant."""
        if self.rule == "valid" or offset is ZERO:
            return prim("add", centre, offset), TRUE
        known = offset.value if isinstance(offset, Const) else 0
        return locate(self.rule, centre, offset, self.extent, early=known <= 0, late=known >= 0)


@dataclass(frozen=True)
class _Input:
    record: Record
    nodes: Nodes
    #: For each axis of the stencil, a constant for each field; or none.
    fills: list[Nodes]


class Neighbourhood:
    """The items round one element. `n[-1, 0]` has an offset for each axis of the stencil."""

    def __init__(self, source: _Input, shape: Nodes, axes: Sequence[_Axis], centre: Nodes) -> None:
        self._source, self._shape, self._axes, self._centre = source, shape, axes, centre
        self._home = scope.innermost()

    def __getitem__(self, key: Any) -> Any:
        if self._home not in scope.scopes():
            raise mistake(TypeError, "this neighbourhood has escaped from its stencil's function")
        offsets = key if isinstance(key, tuple) else (key,)
        if len(offsets) != len(self._axes):
            message = f"the stencil has {len(self._axes)} axes, but got {len(offsets)} offsets"
            raise mistake(IndexError, f"{message}: give one for each, or choose some with `axes`")
        at = list(self._centre)
        tests: list[Node] = []
        fill: Sequence[Node] = ()
        for axis, offset, own in zip(self._axes, offsets, self._source.fills, strict=True):
            at[axis.number], inside = axis.locate(at[axis.number], axis.offset(offset))
            if inside is not TRUE:
                tests.append(inside)
                # In a corner the later axis wins, as in `np.pad`.
                pairs = zip(fill or own, own, strict=True)
                fill = [prim("select", inside, earlier, later) for earlier, later in pairs]

        def items(indices: Nodes) -> list[Node]:
            return [read(node, self._shape, indices) for node in self._source.nodes]

        return self._source.record.element(guarded(tests, at, items, fill))

    def __iter__(self) -> NoReturn:
        raise mistake(TypeError, "a neighbourhood has no end: read it by offsets, as in n[-1, 0]")


def stencil(
    f: Callable[..., Any], *xs: Any, boundary: Any = "clamp", axes: Any = None, radius: Any = None
) -> Any:
    """`f` at each element, given one neighbourhood for each of `xs`, read as in `n[-1, 0]`.

    `axes` are those that take offsets: by default, all. Past a border, `boundary` is "clamp",
    "mirror", "wrap" or a constant, as `np.pad`'s edge, reflect, wrap and constant; "valid" leaves
    out the elements whose neighbourhood would cross it. `radius` bounds the offsets, and is needed
    if one is a run-time value. `boundary` and `radius` may be tuples, with one for each axis.
    """
    if not xs:
        raise mistake(TypeError, "fs.stencil needs at least one array")
    records = [array_record(x) for x in xs]
    shape = common_shape(node for each in records for node in each.nodes)
    if not shape:
        raise mistake(ValueError, "fs.stencil needs an array with at least one axis")
    numbers = checked_axes(axes, len(shape))
    boundaries = _for_each_axis(boundary, len(numbers), "boundary")
    radii = _for_each_axis(radius, len(numbers), "radius")
    along = [
        _Axis(k, shape[k], _rule(b), None if r is None else checked_extent(r, "a radius"))
        for k, b, r in zip(numbers, boundaries, radii, strict=True)
    ]
    inputs = [_Input(each, each.nodes, [_fill(b, each) for b in boundaries]) for each in records]

    def element(centre: Nodes, along: Sequence[_Axis]) -> Any:
        return invoke(f, *[Neighbourhood(source, shape, along, centre) for source in inputs])

    if any(axis.rule == "valid" and axis.radius is None for axis in along):
        # The shape of the result depends on the offsets, which a first trace finds.
        with Scope("guarded"), Scope("element", indices := build.index_vars(shape)):
            element(indices, along)
    extents = list(shape)
    starts: list[Node] = [ZERO] * len(shape)
    for axis in along:
        if axis.rule == "valid":
            before, behind = axis.margins()
            starts[axis.number] = before
            rest = prim("subtract", axis.extent, prim("add", before, behind))
            extents[axis.number] = prim("maximum", rest, ZERO)

    def shifted(indices: Nodes) -> Any:
        again = [replace(axis) for axis in along]
        pairs = zip(indices, starts, strict=True)
        result = element(tuple([prim("add", index, start) for index, start in pairs]), again)
        if [axis.margins() for axis in again] != [axis.margins() for axis in along]:
            message = "the function read other offsets when traced again: give a `radius`"
            raise mistake(ValueError, message)
        return result

    return tabulate(tuple(extents), shifted)


def _for_each_axis(value: Any, count: int, what: str) -> Sequence[Any]:
    if type(value) not in (tuple, list):
        return [value] * count
    if len(value) != count:
        message = f"`{what}` has {len(value)} items, but the stencil has {count} axes"
        raise mistake(ValueError, message)
    return list(value)


def _rule(boundary: Any) -> str:
    if boundary is not None and not isinstance(boundary, str):
        return "constant"
    if boundary not in (*_RULES, "valid"):
        choices = "'clamp', 'mirror', 'wrap', 'valid' or a constant"
        raise mistake(ValueError, f"`boundary` must be {choices}, not {boundary!r}")
    return str(boundary)


def _fill(boundary: Any, source: Record) -> Nodes:
    """A constant boundary in the type of each field. One number serves for them all."""
    if isinstance(boundary, str):
        return ()
    given = record(boundary)
    if given.structure == LEAF:
        values = given.fields * len(source.fields)
    else:
        values = given.fields_like(source.structure, "the array and its constant boundary")
    pairs = zip(values, source.nodes, strict=True)
    return tuple([convert(scalar(v, "a constant boundary"), node.dtype) for v, node in pairs])
