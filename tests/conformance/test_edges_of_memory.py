"""Arrays that end or start at a page which cannot be touched: one access too far is a crash."""

import sys

import numpy as np
import pytest

import fissile as fs
from agreement import agrees, assert_same, sample
from fissile.backends.cpu.fenced import fenced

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
