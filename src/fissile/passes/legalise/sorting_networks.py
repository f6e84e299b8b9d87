"""Picks items from short sorted rows by a network of comparisons, which fuses as arithmetic does.

sort(a)[i, 1]  for rows of 3   ->   max(min(a[i, 0], a[i, 1]), min(max(a[i, 0], a[i, 1]), a[i, 2]))
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fissile.analysis.loop_nests import in_kernel, nests_of
from fissile.ir.array import Const, Index, Program, Reshape, Result, Sort, build
from fissile.ir.array.build import prim
from fissile.ir.array.node import Node, Nodes
from fissile.ir.array.walk import nodes_of, redirect_program
from fissile.ir.types import I8

#: A window of 7 by 7.
_LONGEST_ROW = 49


def pick_by_networks(program: Program) -> Program:
    order = nodes_of(program)
    sorts = [node for node in order if isinstance(node, Sort) and not node.positions]
    if not (sorts := [op for op in sorts if _is_short(op.keys.shape[-1])]):
        return program
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in order:
        for operand in node.operands:
            users[operand].append(node)
    nests = nests_of(program)
    targets: dict[Node, Node] = {}
    for op in sorts:
        [rows], uses = op.results, users[op.results[0]]
        reads = {use: at for use in uses if (at := _constant_place(use, rows)) is not None}
        is_whole = rows in program.roots or len(reads) < len(uses) or len(users[op]) > 1
        if not is_whole and (rows.rank > 1 or in_kernel(nests.of(op))):
            targets |= _replacements(op, reads)
    return redirect_program(program, targets)


def _is_short(extent: Node) -> bool:
    return isinstance(extent, Const) and 1 <= extent.value <= _LONGEST_ROW


def _constant_place(use: Node, rows: Node) -> int | None:
    match use, rows.shape[-1]:
        case Index(_, (*_, Const() as at)), Const() as length if 0 <= at.value < length.value:
            return int(at.value)
    return None


def _replacements(op: Sort, reads: dict[Node, int]) -> dict[Node, Node]:
    places, leading = sorted(set(reads.values())), op.keys.shape[:-1]
    if not leading:
        items = dict(zip(places, _picked(_row(op.keys, ()), places)))
        return {read: build.pin(op.anchor, items[at]) for read, at in reads.items()}
    made = build.generate(op.anchor, leading, lambda at: _picked(_row(op.keys, at), places)).mark(
        op.line
    )
    return {
        read: Index(Result(made, places.index(at)), read.operands[1:-1])
        for read, at in reads.items()
    }


def _row(keys: Node, at: Nodes) -> list[Node]:
    """The items of a row. A reshape that only joins the axes of a window is seen through."""
    if isinstance(keys, Reshape) and keys.array.shape[: len(at)] == keys.shape[:-1]:
        window = [e.value if isinstance(e, Const) else 0 for e in keys.array.shape[len(at) :]]
        if window and build.const(math.prod(window)) is keys.shape[-1]:
            keys = keys.array
    ranges = [range(extent.value) for extent in keys.shape[len(at) :] if isinstance(extent, Const)]
    return [Index(keys, (*at, *map(build.const, place))) for place in itertools.product(*ranges)]


def _comparisons(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange, which sorts any number of items."""
    top = 1 << (count - 1).bit_length() >> 1
    for bit in [top >> shift for shift in range(top.bit_length())]:
        coarse, wanted, distance = top, 0, bit
        while distance:
            yield from ((k, k + distance) for k in range(count - distance) if k & bit == wanted)
            coarse, wanted, distance = coarse >> 1, bit, coarse - bit


def _ordered(items: Sequence[Node]) -> list[Node]:
    """None of `items` is NaN. Only the comparisons whose results are used will run."""
    found = list(items)
    for low, high in _comparisons(len(found)):
        a, b = found[low], found[high]
        if a.dtype.kind == "f":  # each is one instruction, unlike a `minimum` that keeps NaN
            found[low] = prim("select", prim("less", a, b), a, b)
            found[high] = prim("select", prim("less", b, a), a, b)
        elif a.dtype.kind == "b":
            found[low], found[high] = prim("bitwise_and", a, b), prim("bitwise_or", a, b)
        else:
            found[low], found[high] = prim("minimum", a, b), prim("maximum", a, b)
    return found


def _picked(items: Sequence[Node], places: Sequence[int]) -> list[Node]:
    """What a stable sort of `items` leaves at `places`."""
    if items[0].dtype.kind != "f":
        ordered = _ordered(items)
        return [ordered[place] for place in places]
    last = build.const(math.inf, items[0].dtype)
    ordered = _ordered([prim("select", prim("equal", item, item), item, last) for item in items])
    return [_exact(ordered[place], last, items, place) for place in places]


def _counts(start: Node, flags: Sequence[Node]) -> list[Node]:
    ones = [prim("cast", flag, dtype=I8) for flag in flags]
    return list(itertools.accumulate(ones, lambda a, b: prim("add", a, b), initial=start))


def _exact(value: Node, last: Node, items: Sequence[Node], place: int) -> Node:
    """The item at `place`, for which the network gave `value`. It took each NaN for `last`, and
    left zeros in any order. Both are rare, so they are put right in a branch."""
    zero, wanted = build.const(0, value.dtype), build.const(place, I8)

    def search(token: Node) -> list[Node]:
        found = tied = build.pin(token, value)
        below = _counts(build.const(0, I8), [prim("less", item, tied) for item in items])[-1]
        nans = [prim("not_equal", build.pin(token, item), item) for item in items]
        for flags in [prim("equal", item, tied) for item in items], nans:
            *ranks, below = _counts(below, flags)
            for item, flag, rank in zip(items, flags, ranks):
                here = prim("bitwise_and", flag, prim("equal", rank, wanted))
                found = prim("select", here, item, found)
        return [found]

    doubtful = prim("bitwise_or", prim("equal", value, zero), prim("equal", value, last))
    return build.branch(doubtful, search, lambda _: [value])[0]
