"""Ranks, lengths, broadcasting, slices and memory layouts."""

import itertools

import numpy as np
import pytest

import fissile as fs
from support.agreement import LENGTHS, agrees, assert_same, sample

SHAPES = {
    0: [()],
    1: [(0,), (1,), (37,)],
    2: [(0, 1), (3, 0), (1, 1), (1, 35), (35, 1), (17, 19), (70_001, 3), (3, 70_001)],
    3: [(2, 0, 3), (1, 1, 1), (3, 1, 18), (5, 7, 3), (50, 60, 70)],
    4: [(0, 2, 2, 2), (1, 2, 1, 2), (2, 3, 4, 17)],
}


@pytest.mark.parametrize("rank", SHAPES)
def test_every_rank(on, rank):
    calls = [(sample(shape, np.float32), sample(shape, np.int16, 1)) for shape in SHAPES[rank]]
    agrees(on, lambda xp, x, y: (x * y + 1, x > y), calls)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64])
def test_every_tail_length(on, dtype):
    calls = [(sample(n, dtype), sample(n, np.bool_)) for n in LENGTHS]
    agrees(on, lambda xp, x, mask: (x + x, x > 3, mask.astype(dtype), xp.where(mask, x, 7)), calls)


def test_axes_stretch_at_run_time(on):
    shapes = [(1, 1), (1, 19), (5, 1), (5, 19)]
    calls = [(sample(a), sample(b, seed=1)) for a, b in itertools.product(shapes, repeat=2)]
    calls += [(sample((0, 1)), sample((1, 3))), (sample((1, 1)), sample((2, 0)))]
    agrees(on, lambda xp, x, y: (x - y, xp.sum((x + 1) * y, axis=0)), calls)


def test_three_operands_of_different_ranks_stretch(on):
    shapes = itertools.product([(2, 1, 9), (1, 3, 1)], [(3, 1), (1, 9)], [(9,), (1,)])
    calls = [[sample(shape, seed=k) for k, shape in enumerate(three)] for three in shapes]
    agrees(
        on,
        lambda fs, x, y, z: (x * y - z, fs.map(lambda a, b, c: a * b - c, x, y, z)),
        calls,
        expected=lambda x, y, z: (x * y - z,) * 2,
    )


def test_new_axes_make_an_outer_product(on):
    calls = [(sample(n), sample(m)) for n, m in [(0, 3), (1, 1), (7, 33), (400, 500)]]
    agrees(on, lambda xp, x, y: (x[:, None] * y, x[None] - y[..., None]), calls)


def test_constant_slices_at_every_short_length(on):
    keys = np.s_[1:, :-1, 2:-2, ::2, 1::3, ::-1, -2::-3, 5:1:-1, -100:100, 3:3, -3:]
    function = lambda xp, x: ([x[key] for key in keys], x[1:] - x[:-1], x[1:][::-1][2:][::2])
    agrees(on, function, [(np.arange(n),) for n in [*range(12), 100]])


def test_slices_with_run_time_bounds(on):
    bounds = [-(2**63), -12, -7, -1, 0, 1, 6, 7, 2**63 - 1]
    calls = [(np.arange(n), lo, hi) for n in (0, 1, 7) for lo in bounds for hi in bounds]
    agrees(on, lambda xp, x, lo, hi: (x[lo:hi], x[lo:], x[hi:lo:-1], x[lo:hi:2]), calls)


def test_slices_with_a_run_time_step(on):
    calls = [(np.arange(n), step) for n in (0, 1, 40) for step in (-50, -3, -1, 1, 2, 50)]
    agrees(on, lambda xp, x, step: (x[::step], x[3:-3:step]), calls)


def test_integers_slices_and_new_axes_together(on):
    def function(xp, x, k):
        return x[k], x[:, k], x[..., -1], x[0, ::-1, None, 1:], x[k, 0, -1], x[()], x[1:, ..., ::2]

    calls = [(sample(shape, np.int32), k) for shape in [(2, 2, 1), (4, 5, 37)] for k in (-2, 1)]
    agrees(on, function, calls)


def unaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def field_of_records(x):
    records = np.zeros(x.shape, [("tag", np.uint8), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    lambda x: np.repeat(x, 3, axis=1)[:, ::3],
    lambda x: np.pad(x, 1)[1:-1, 1:-1],
    lambda x: np.broadcast_to(x[:1], x.shape),
    lambda x: np.broadcast_to(x[:, :1], x.shape),
    lambda x: x.astype(x.dtype.newbyteorder()),
    unaligned,
    read_only,
    field_of_records,
]


@pytest.mark.parametrize("dtype", [np.int16, np.float64])
def test_any_layout_gives_the_results_of_a_contiguous_copy(on, dtype):
    def function(xp, x, y):
        return x * 2 - y, xp.sum(x, axis=0), xp.max(y, axis=1), x[::-1, 1:] + 0

    calls = [
        call
        for shape in [(1, 1), (5, 37), (300, 301)]
        for x in [sample(shape, dtype)]
        for layout in LAYOUTS
        for call in [(layout(x), x), (layout(x), layout(x + 1))]
    ]
    expected = lambda *args: function(np, *[np.array(arg, dtype, order="C") for arg in args])
    agrees(on, function, calls, expected=expected)


def test_run_takes_any_layout(on):
    views = [layout(sample((4, 9), np.float32)) for layout in LAYOUTS]
    results = fs.run([fs.use(view) + 1 for view in views], on=on)
    assert_same(results, [view + 1 for view in views])


def test_extents_are_values(on):
    function = lambda xp, x: (x.shape[0] * x.shape[1], x[1:].shape[0], x + x.shape[1])
    agrees(on, function, [(sample(shape),) for shape in [(0, 4), (3, 5)]])
