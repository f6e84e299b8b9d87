"""The variants of a program: what each assumes about the arguments, and the guards that check it.

The main variant takes dense arrays and stretches no axis at run time. Others are compiled when a
call first needs them, and there are never more than a few.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from fissile.analysis.extents import SHORT
from fissile.analysis.layouts import Layout
from fissile.ir.array import (
    FALSE,
    TRUE,
    Check,
    Const,
    Fold,
    For,
    Input,
    Measure,
    Prim,
    Program,
    Stride,
    While,
    build,
)
from fissile.ir.array.build import ONE, ZERO, const, prim
from fissile.ir.array.node import Node, Nodes, memoised
from fissile.ir.array.walk import body_of, nodes_of, postorder, redirect
from fissile.ir.errors import WRONG_VARIANT

#: A last axis of up to this many items becomes a constant, in arrays of at least `_MANY_ROWS`.
_NARROW = 32
_MANY_ROWS = 256
#: So do both sides of a matrix that a loop multiplies, if they are no longer than this.
_SMALL_SIDE = 8
_MOST_SHORT_VARIANTS = 6
_MOST_VARIANTS = 12


class Variant(NamedTuple):
    #: For each input. None takes any strides.
    layouts: tuple[Layout, ...] | None
    #: For each of the program's `_inner_axes`, its extent, or 0 if it is long. None takes any.
    short: tuple[int, ...] | None = None
    #: The (input, axis) pairs whose extent is 1.
    ones: frozenset[tuple[int, int]] = frozenset()
    #: Whether other axes may be stretched too, and Python's integers may be of any size.
    stretching: bool = False

    @property
    def rank(self) -> int:
        """Variants are tried in this order: the more one takes, the slower it is."""
        return 4 * (self.layouts is None) + 2 * self.stretching + (self.short is None)

    def layout(self, position: int) -> Layout:
        return Layout.STRIDED if self.layouts is None else self.layouts[position]


def _layout(shape: Nodes, strides: Nodes, itemsize: int) -> Node:
    def has_stride(axis: int, stride: Node) -> Node:
        return prim(
            "bitwise_or", prim("equal", strides[axis], stride), prim("less", shape[axis], const(2))
        )

    item = const(itemsize)
    dense = build.conjunction(
        has_stride(axis, build.size((item, *shape[axis + 1 :]))) for axis in range(len(shape))
    )
    layout: Node = const(int(Layout.STRIDED))
    for kind, holds in (
        (Layout.COLUMNS, has_stride(0, item)),
        (Layout.ROWS, has_stride(-1, item)),
        (Layout.DENSE, prim("bitwise_or", dense, prim("equal", build.size(shape), ZERO))),
    ):
        layout = prim("select", holds, const(int(kind)), layout)
    return layout


def _measures(array: Input) -> Nodes:
    return tuple(Measure(array.source, axis) for axis in range(array.rank))


def _inner_axes(program: Program) -> list[tuple[Node, Node]]:
    """The `Measure`s that a variant may fix, each with its value if it is short, and else 0.

    They are the last two axes of arguments, and whichever gives a result its last axis.
    """

    def if_short(extent: Node, rows: Nodes, widest: Node, most: int) -> tuple[Node, Node]:
        many = prim("less_equal", const(_MANY_ROWS), build.size(rows))
        few = prim("less_equal", widest, const(most))
        return extent, prim("select", prim("bitwise_and", many, few), extent, ZERO)

    axes, measures = [], {}
    for array in program.inputs:
        shape = _measures(array)
        measures.update({e: m for e, m in zip(array.shape, shape) if e.operands})
        if array.rank > 1:
            axes.append(if_short(shape[-1], shape[:-1], shape[-1], _NARROW))
        if array.rank > 2:
            axes.append(if_short(shape[-2], shape[:-2], prim("maximum", *shape[-2:]), SHORT))

    def sources(extent: Node) -> list[Node]:
        if isinstance(extent, Prim) and extent.op == "broadcast":
            return [source for each in extent.args for source in sources(each)]
        return [measures[extent]] if extent in measures else []

    for result in program.results:
        if result.rank > 1:
            *leading, last = map(sources, result.shape)
            rows = tuple(reduce(partial(prim, "maximum"), each) for each in leading if each)
            axes += [if_short(extent, rows, extent, _NARROW) for extent in last if rows]
    return list(dict.fromkeys(axes + _small_matrices(program)))


@memoised
def _small_matrices(program: Program) -> list[tuple[Node, Node]]:
    """Likewise for the matrices that a loop multiplies, and for the arrays that it starts from.

    With constant shapes they can stay in registers."""
    loops = [node for node in nodes_of(program) if isinstance(node, For | While)]
    folds = [node for loop in loops for node in body_of(loop.body) if isinstance(node, Fold)]
    extents = [extent for fold in folds for extent in fold.element.extents]
    measured = set(postorder(extents, lambda node: node.operands if isinstance(node, Prim) else ()))
    matrices = [x for x in program.inputs if x.rank == 2 and not measured.isdisjoint(x.shape)]

    def is_small(array: Input) -> Node:
        sides = [pair for x in _measures(array) for pair in ((ONE, x), (x, const(_SMALL_SIDE + 1)))]
        return build.conjunction(prim("less", *pair) for pair in sides)

    any_is_small = reduce(partial(prim, "bitwise_or"), [FALSE, *map(is_small, matrices)])
    starts = [x for x in program.inputs if x.rank and any(x in loop.init for loop in loops)]
    return [
        (extent, prim("select", build.conjunction([is_small(array), any_is_small]), extent, ZERO))
        for array in (matrices and matrices + [x for x in starts if x.rank <= 2])
        for extent in _measures(array)
    ]


def guards(program: Program, variant: Variant) -> Nodes:
    """Checks that the arguments are of the kind that `variant` assumes."""
    conditions = []
    for position, array in enumerate(program.inputs):
        if not array.rank:
            continue
        shape = _measures(array)
        strides = tuple(Stride(array.source, axis) for axis in range(array.rank))
        if variant.layouts is not None:
            layout = _layout(shape, strides, array.dtype.itemsize)
            conditions.append(prim("equal", layout, const(int(variant.layouts[position]))))
        conditions += [
            prim("equal", shape[a], ONE) for p, a in sorted(variant.ones) if p == position
        ]
    for (_, value), extent in zip(_inner_axes(program), variant.short or ()):
        conditions.append(prim("equal", value, const(extent)))
    return build.live_effects([build.check(TRUE, build.conjunction(conditions), (), WRONG_VARIANT)])


def fixed_extents(program: Program, variant: Variant) -> dict[Node, Node]:
    """The constant that `variant` puts in place of each `Measure` that it fixes."""
    fixed: dict[Node, Node] = {Measure(program.inputs[p].source, a): ONE for p, a in variant.ones}
    axes = zip(_inner_axes(program), variant.short or ())
    return fixed | {measure: const(extent) for (measure, _), extent in axes if extent}


def _value(node: Node) -> int:
    assert isinstance(node, Const)
    return int(node.value)


def _stretches(program: Program, shapes: Mapping[Input, Nodes]) -> bool:
    """Whether arguments of these shapes are sure to be stretched."""
    pairs = [
        node.condition.args
        for node in nodes_of(program)
        if isinstance(node, Check)
        and isinstance(node.condition, Prim)
        and node.condition.op in ("broadcastable", "stretchable")
    ]
    known = {e: n for x, shape in shapes.items() for e, n in zip(x.shape, shape) if e.operands}
    extents = redirect([extent for pair in pairs for extent in pair], known)
    return any(
        isinstance(a, Const) and isinstance(b, Const) and a is not b and ONE in (a, b)
        for a, b in zip(extents[::2], extents[1::2])
    )


def candidates(
    program: Program, args: Sequence[Any], compiled: Sequence[Variant]
) -> Iterator[Variant]:
    """The variants worth compiling for `args`, best first. The last takes every call."""
    layouts, shapes = [], {}
    for array, arg in zip(program.inputs, args, strict=True):
        shape = tuple(map(const, arg.shape)) if array.rank else ()
        strides = tuple(map(const, arg.strides)) if array.rank else ()
        layouts.append(
            Layout(_value(_layout(shape, strides, array.dtype.itemsize)) if shape else 0)
        )
        shapes[array] = shape
    known = {m: n for array, shape in shapes.items() for m, n in zip(_measures(array), shape)}
    short = [*map(_value, redirect([value for _, value in _inner_axes(program)], known))]
    ones = frozenset(
        (position, axis)
        for position, array in enumerate(program.inputs)
        for axis, extent in enumerate(shapes[array])
        if extent is ONE
    )
    main = Variant(tuple(layouts), tuple(short))
    if sum(any(variant.short or ()) for variant in compiled) >= _MOST_SHORT_VARIANTS and any(short):
        main = main._replace(short=None)
    wanted = [] if ones and _stretches(program, shapes) else [main]
    wanted += [main._replace(ones=ones), Variant(main.layouts, stretching=True)]
    if len(compiled) >= _MOST_VARIANTS:
        wanted = (
            [] if any(layouts) else [Variant(main.layouts, stretching=s) for s in (False, True)]
        )
    for variant in dict.fromkeys([*wanted, Variant(None, stretching=True)]):
        if variant not in compiled:
            yield variant
