"""The steps of a product of `float16`s, which a block's warps take on their tensor cores.

The instruction fixes which lane holds which row, column and step of its tiles, but not which of
ours those stand for. So each thread keeps the totals that it has in any contraction, and the
panels, the fused producers and the fused consumers stay as they are.
"""

from collections.abc import Sequence

from fissile.ir.kernel.builder import Value
from fissile.ir.types import U16, U32
from fissile.lower.gpu.groups import Records
from fissile.lower.gpu.state import Thread
from fissile.lower.gpu.tiles.panels import Panels


def ranks(at: Thread) -> tuple[Value, Value]:
    """A thread's row and column among 16 by 16 threads. A warp has 8 by 4 of them."""
    warp, lane = at.thread >> 5, at.thread & 31
    return (warp >> 2) * 8 + (lane >> 2), (warp & 3) * 4 + (lane & 3)


def multiply_panels(at: Thread, panels: Sequence[Panels], totals: Records) -> None:
    """Takes all 16 steps. Each lane brings four of them, in two turns."""
    rows, columns = panels
    k, lane, width = rows.lw.k, at.thread & 31, columns.share.each
    # A lane brings the column `lane >> 2`, whose totals are in the lanes of rank `lane >> 3`.
    shift, is_second = (lane >> 3) - (lane & 3), (lane & 4).ne(0)
    for turn in (0, 2):
        steps = [(lane & 3) * 4 + turn + half for half in (0, 1)]
        left, right = [rows.own(s) for s in steps], [columns.own(s, shift) for s in steps]
        lefts = [_pair([own[i][0] for own in left]) for i in range(rows.share.each)]
        for j in range(0, width, 2):
            either = [_pair([own[j + n][0] for own in right]) for n in (1, 0)]
            column = k.select(is_second, *either)
            for i in range(0, rows.share.each, 2):
                places = [(i + down) * width + j + across for down in (0, 1) for across in (0, 1)]
                k.multiply_tiles(totals.fields[0], places, lefts[i : i + 2], column)


def _pair(halves: Sequence[Value]) -> Value:
    low, high = (half.bits_as(U16).to(U32) for half in halves)
    return low | high << 16
