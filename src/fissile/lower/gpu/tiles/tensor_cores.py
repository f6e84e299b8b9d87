"""The steps of a product of `float16`s or `float64`s, which warps take on their tensor cores.

The instruction fixes which lane holds which row, column and step of its tiles, but not which of
ours those stand for. So each thread keeps the totals that it has in any contraction, and the
panels, the fused producers and the fused consumers stay as they are.
"""

from collections.abc import Sequence

from fissile.ir.kernel.builder import Value
from fissile.ir.types import F16, U16, U32
from fissile.lower.gpu.groups import Records
from fissile.lower.gpu.state import Thread
from fissile.lower.gpu.tiles.panels import Panels


def ranks(at: Thread) -> tuple[Value, Value]:
    """A thread's row and column among 16 by 16 threads. A warp has 8 by 4 of them."""
    warp, lane = at.thread >> 5, at.thread & 31
    return (warp >> 2) * 8 + (lane >> 2), (warp & 3) * 4 + (lane & 3)


def multiply_panels(at: Thread, panels: Sequence[Panels], totals: Records) -> None:
    """Each lane brings a quarter of the steps: in each turn, two halves or one double."""
    rows, columns = panels
    k, lane, width = rows.lw.k, at.thread & 31, columns.share.each
    quarter, together = rows.depth // 4, 2 if rows.side.dtypes == [F16] else 1
    # A lane brings the column `lane >> 2`, whose totals are in the lanes of rank `lane >> 3`.
    shift, second = (lane >> 3) - (lane & 3), lane >> 2 & 1
    for turn in range(0, quarter, together):
        steps = [(lane & 3) * quarter + turn + n for n in range(together)]
        left = [rows.own(step) for step in steps]
        lefts = [_operand([own[i][0] for own in left]) for i in range(rows.share.each)]
        for j in range(0, width, 2):
            column = _operand([columns.item(step, shift, j, second) for step in steps])
            for i in range(0, rows.share.each, 2):
                places = [(i + down) * width + j + across for down in (0, 1) for across in (0, 1)]
                k.multiply_tiles(totals.fields[0], places, lefts[i : i + 2], column)


def _operand(items: Sequence[Value]) -> Value:
    if len(items) == 1:
        return items[0]
    low, high = (half.bits_as(U16).to(U32) for half in items)
    return low | high << 16
