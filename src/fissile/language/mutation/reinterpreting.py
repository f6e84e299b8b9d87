"""Views that show the bytes of an array as items of another type. Bytes are little-endian.

z.real               ->  generate(n, i -> real(z[i]))
words.view(uint8)    ->  generate(4 * n, i -> uint8(words[i // 4] >> 8 * (i % 4)))
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fissile.ir.array import build
from fissile.ir.array.build import ONE, ZERO, const, prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.types import BOOL, DType, part_type
from fissile.language.elementwise import apply
from fissile.language.interop.data import element_type
from fissile.language.interop.facts import decide
from fissile.language.memory import layouts
from fissile.language.memory.places import Lens, Window
from fissile.language.mutation.views import through
from fissile.language.trace import scope
from fissile.language.values import Acc

#: From a position along the last axis to the item there.
_Row = Callable[[Node], Node]


def part_of(x: Acc, name: str) -> Any:
    """The view `x.real` or `x.imag` of a complex array."""
    dtype = part_type(x.dtype)

    def patch(parent: Node, at: Nodes, item: Node) -> list[tuple[Nodes, Node]]:
        old = build.index(parent, at)
        parts = [item if each == name else prim(each, old) for each in ("real", "imag")]
        return [(at, prim("complex", *parts))]

    lens = Lens(dtype, lambda _: const(dtype.itemsize * (name == "imag")), patch)
    read = functools.partial(apply, name)
    return through(x, Window(x.extents, lambda at: at, read=read, lens=lens))


def _unsigned(dtype: DType) -> DType:
    return element_type(np.dtype(f"u{part_type(dtype).itemsize}"))


def _retyped(value: Node, dtype: DType) -> Node:
    return prim("cast" if BOOL in (value.dtype, dtype) else "bitcast", value, dtype=dtype)


def _recast(row: _Row, own: DType, wanted: DType, position: Node) -> Node:
    """The item at `position` of a `row` of the type `own`, read as a row of the type `wanted`."""
    given, made = _unsigned(own), _unsigned(wanted)

    def own_word(k: Node) -> Node:
        if own.kind != "c":
            return _retyped(row(k), given)
        item, is_imag = row(prim("floor_divide", k, const(2))), prim("remainder", k, const(2))
        parts = prim("imag", item), prim("real", item)
        return _retyped(prim("select", prim("equal", is_imag, ONE), *parts), given)

    def word(k: Node) -> Node:
        if made.itemsize <= given.itemsize:
            ratio = const(given.itemsize // made.itemsize)
            bits = prim("multiply", prim("remainder", k, ratio), const(8 * made.itemsize))
            whole = own_word(prim("floor_divide", k, ratio))
            return build.cast(prim("right_shift", whole, build.cast(bits, given)), made)
        count, found = made.itemsize // given.itemsize, const(0, made)
        for j in range(count):
            piece = own_word(prim("add", prim("multiply", k, const(count)), const(j)))
            moved = prim("left_shift", build.cast(piece, made), const(8 * given.itemsize * j, made))
            found = prim("bitwise_or", found, moved) if j else moved  # type: ignore[assignment]
        return found

    if wanted.kind != "c":
        return _retyped(word(position), wanted)
    first = prim("multiply", position, const(2))
    parts = [_retyped(word(k), part_type(wanted)) for k in (first, prim("add", first, ONE))]
    return prim("complex", *parts)


def _array_as(node: Node, shape: Nodes, wanted: DType) -> Node:
    def item(at: Nodes) -> list[Node]:
        row = lambda k: build.index(node, (*at[:-1], k))
        return [_recast(row, node.dtype, wanted, at[-1] if at else ZERO)]

    return scope.results(build.generate(scope.anchor(), shape, item))[0] if shape else item(())[0]


def _resized(x: Acc, wanted: DType) -> Nodes:
    """The shape of `x` as items of `wanted`, after NumPy's checks."""
    old, new = x.dtype.itemsize, wanted.itemsize
    if old == new:
        return x.extents
    if not x.ndim:
        raise scope.mistake(ValueError, "a 0-d array can be viewed only as a type of its own size")
    shape, strides = layouts.strided(x.place)
    is_trivial = prim("equal", shape[-1], ONE), prim("equal", build.size(shape), ZERO)
    is_packed = prim(
        "bitwise_or", prim("equal", strides[-1], const(old)), prim("bitwise_or", *is_trivial)
    )
    message = "to be viewed as a type of another size, the last axis must be contiguous"
    scope.require(decide(is_packed), scope.site(ValueError, message))
    if new < old:
        return (*shape[:-1], prim("multiply", shape[-1], const(old // new)))
    message = f"a last axis of {{}} items of {x.dtype} holds no whole number of {wanted}"
    fits = prim("equal", prim("remainder", shape[-1], const(new // old)), ZERO)
    scope.require(fits, scope.site(ValueError, message), shape[-1])
    return (*shape[:-1], prim("floor_divide", shape[-1], const(new // old)))


def reinterpreted(x: Acc, wanted: DType) -> Any:
    """`x.view(wanted)`."""
    own, extents, shape = x.dtype, x.extents, _resized(x, wanted)
    # An item of the view is one of `pieces` of an item of `x`, or else spans `span` of those.
    pieces, span = max(own.itemsize // wanted.itemsize, 1), max(wanted.itemsize // own.itemsize, 1)

    def source(at: Nodes) -> Nodes:
        last = [
            prim("floor_divide", prim("multiply", k, const(span)), const(pieces)) for k in at[-1:]
        ]
        return (*at[:-1], *last)

    def shift(at: Nodes) -> Node:
        piece = prim("remainder", at[-1], const(pieces)) if at else ZERO
        return prim("multiply", piece, const(wanted.itemsize))

    def patch(parent: Node, at: Nodes, item: Node) -> list[tuple[Nodes, Node]]:
        def row(k: Node) -> Node:
            if pieces == 1:
                return item
            old = _recast(lambda j: build.index(parent, (*at[:-1], j)), own, wanted, k)
            return prim("select", prim("equal", k, at[-1]), item, old)

        places = [prim("add", source(at)[-1] if at else ZERO, const(k)) for k in range(span)]
        return [((*at[:-1], k)[: len(at)], _recast(row, wanted, own, k)) for k in places]

    window = Window(
        shape,
        source,
        read=lambda parent: _array_as(parent, shape, wanted),
        inverse=lambda value: _array_as(value, extents, own),
        strides=None if pieces == span else lambda given: (*given[:-1], const(wanted.itemsize)),
        lens=Lens(wanted, shift, patch),
    )
    return through(x, window)
