"""The vector code that speed depends on, most of all on targets without mask registers."""

import re

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same
from support.plans import assembly, floats

X = floats(1000)


def escape(c):
    x, steps = c, np.int32(0)
    while x * x <= 4 and steps < 100:
        x, steps = x * x + c, steps + 1
    return steps


def test_a_divergent_loop_neither_packs_its_masks_nor_blends_dead_state():
    code = assembly("avx2", lambda x: fs.map(escape, x), X)
    assert "vpack" not in code
    assert "vmulps" in code
    assert len(re.findall(r"vblendvps", code)) <= 5  # the count alone: four vectors and a tail


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64])
def test_avx2_packs_kept_items_with_a_permutation(dtype):
    code = assembly("avx2", lambda x: x[x > 3], np.arange(100).astype(dtype))
    assert re.search(r"vperm(d|ps)\b", code)


def test_a_tail_of_bytes_is_a_loop_and_not_a_branch_for_each_lane():
    code = assembly("avx2", lambda a, b: a + b, *[np.ones(100, np.uint8)] * 2)
    assert "tzcnt" in code
    assert "vpinsrb" not in code


def test_a_shifted_sum_of_bytes_is_done_in_words():
    def mix(a, b):
        return ((77 * a.astype(np.int32) + 179 * b.astype(np.int32)) >> 8).astype(np.uint8)

    assert "vpaddd" not in assembly("avx2", mix, *[np.ones(100, np.uint8)] * 2)


@pytest.mark.parametrize("narrow", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize("shift", [0, 5, 8, 9, 16, 17])
def test_narrowed_arithmetic_keeps_its_bits(narrow, shift):
    def mix(a, b):
        wide = a.astype(np.int64 if narrow is np.int16 else np.int32)
        return ((-70001 * wide * b.astype(wide.dtype) - 12345) >> shift).astype(narrow)

    a, b = np.random.default_rng(0).integers(-128, 128, (2, 300), np.int8)
    assert_same(fs.jit(mix, on="cpu")(a, b), mix(a, b))


def test_long_rows_are_prefetched():
    assert "prefetcht0" in assembly("avx2", lambda x: x + 1, X)


def test_a_float_minimum_keeps_its_own_instruction():
    assert "vminps" in assembly("avx2", fs.minimum, X, X)


def test_a_roll_by_any_amount_runs_in_contiguous_pieces():
    def rolled(x, n):
        return fs.roll(x, n)

    code = assembly("avx2", rolled, X, 300)
    assert code.count("vgather") <= 2  # the one vector that spans both pieces
    for n in (0, 1, 31, 300, 999, -70, 2**62):
        assert_same(fs.jit(rolled, on="cpu")(X, n), np.roll(X, n))


@pytest.mark.parametrize("edge", [-(2**63), -5, 0, 33, 64, 999, 2**50, 2**63 - 1])
def test_tests_of_the_index_hold_in_every_piece(edge):
    def sides(i, n):
        return (i < n) + 2 * (i <= n) + 4 * (n - i < 40) + 8 * (n <= 500 - i) + 16 * (i + n < n)

    found = fs.jit(lambda n: fs.generate(1000, lambda i: sides(i, n)), on="cpu")(np.int64(edge))
    assert_same(found, sides(np.arange(1000), np.int64(edge)))
