"""Arrays that end or start at a page which cannot be touched: one access too far is a crash."""

import sys

import numpy as np
import pytest

import fissile as fs
from fissile.backends.cpu.guard_pages import fenced
from support.agreement import agrees, assert_same, sample

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def test_a_mask_converted_to_numbers_touches_nothing_past_its_end(on):
    def convert(mask, numbers):
        numbers[:] = mask

    compiled = fs.jit(convert, on=on)
    for length in (1, 9, 17, 65):
        mask, numbers = (fenced(x, True) for x in (sample(length, bool), sample(length, "f4")))
        compiled(mask, numbers)
        assert_same(numbers, mask.astype(np.float32))


def test_the_notation_reads_only_inside_its_operands(on):
    def reads(xp, x, y):
        return xp.concat([x, y, x]), xp.roll(x, 2), xp.roll(y, -1), xp.searchsorted(x, y)

    calls = [
        tuple(fenced(np.sort(sample(length, np.int32)), at_end) for length in lengths)
        for lengths in [(0, 9), (9, 0), (1, 1), (17, 70)]
        for at_end in (True, False)
    ]
    agrees(on, reads, calls)


@pytest.mark.parametrize(
    ("dtype", "record"),
    [("u1", (3,)), ("i2", (7,)), ("i4", (6,)), ("f4", (3, 3)), ("f8", (5,)), ("i8", (2, 4))],
    ids=str,
)
def test_records_are_moved_only_inside_their_arrays(on, dtype, record):
    def turned(xp, x, out):
        out[::-1] = x + x[:, :1]
        return xp.flip(x) - x[:, -1:], xp.max(x, axis=0), out.copy()

    calls = [
        tuple(fenced(sample((rows, *record), dtype, seed), at_end) for seed in (0, 1))
        for rows in (256, 257, 319)
        for at_end in (True, False)
    ]
    compiled = fs.jit(turned, on=on, static=0)
    for x, out in calls:
        assert_same(compiled(fs, x, out), turned(np, x, out.copy()))
