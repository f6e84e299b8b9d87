"""Tiles, halos and rings, at sizes that take one tile, several, and less than a halo."""

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import Generate
from fissile.passes.loops.partitioning import interior
from support.plans import floats, kernels, nodes, schedules, whole

MODES = {"clamp": "edge", "mirror": "reflect", "wrap": "wrap", 0: "constant"}
PLANES = [(1, 1), (2, 3), (5, 70), (3, 4500), (150, 2200), (700, 33), (0, 4)]


def shifted(x, offsets, boundary):
    if not x.size:
        return x
    padded = np.pad(x, 2, MODES[boundary])
    return padded[tuple(slice(2 + o, 2 + o + n) for o, n in zip(offsets, x.shape))]


def lopsided(rank):
    axes = np.eye(rank, dtype=int)
    return [tuple(int(o) for o in row) for row in (*(-2 * axes), *axes, np.ones(rank))]


def stepping(boundary, rank):
    offsets = lopsided(rank)

    def ours(x, steps):
        for step in range(steps):
            mixed = fs.stencil(
                lambda n: sum((k + 1) * n[o] for k, o in enumerate(offsets)), x, boundary=boundary
            )
            x = mixed + step
        return x

    def theirs(x, steps):
        for step in range(steps):
            x = sum((k + 1) * shifted(x, o, boundary) for k, o in enumerate(offsets)) + step
        return x

    return ours, theirs


@pytest.mark.parametrize("boundary", MODES)
def test_steps_on_a_plane(boundary, cpu):
    ours, theirs = stepping(boundary, 2)
    compiled = fs.jit(ours, on=cpu)
    assert kernels(ours, whole(9, 99), 3) == ["timesteps"]
    for shape in PLANES:
        for steps in (0, 1, 2, 7, 23):
            x = whole(*shape)
            np.testing.assert_array_equal(compiled(x, steps), theirs(x, steps))


@pytest.mark.parametrize("boundary", MODES)
@pytest.mark.parametrize(
    "shapes", [[(1,), (3,), (50_001,)], [(2, 3, 20), (40, 150, 300), (5, 9, 2500)]]
)
def test_steps_on_a_line_and_in_a_block(boundary, shapes):
    ours, theirs = stepping(boundary, len(shapes[0]))
    compiled = fs.jit(ours, on="cpu")
    for shape in shapes:
        for steps in (1, 6, 70 if len(shape) == 1 else 3):
            x = whole(*shape)
            np.testing.assert_array_equal(compiled(x, steps), theirs(x, steps))


def wave(xp, old, new, source, steps):
    for _ in range(steps):
        ahead = new.copy()
        ahead[1:-1, 1:-1] = new[2:, 1:-1] + new[1:-1, :-2] - old[1:-1, 1:-1] + source[1:-1, 1:-1]
        old, new = new, ahead
    return old, new


def staggered(xp, e, h, steps):
    e, h = e.copy(), h.copy()
    for _ in range(steps):
        h += e[1:] - 3 * e[:-1]
        e[1:-1] += h[1:] - h[:-1]
    return e, h


def with_a_clock(xp, u, steps):
    time = 0.0
    for _ in range(steps):
        u, time = u + xp.roll(u, 1, 0), time + 0.1
    return u, time


def colours(xp, photo, steps):
    for _ in range(steps):
        photo = photo + xp.roll(photo, 1, 0) * 3 + xp.roll(photo, -2, 1)
    return (photo,)


@pytest.mark.parametrize(
    ("program", "shapes"),
    [
        (wave, [(130, 2100)] * 3),
        (staggered, [(131, 300), (130, 300)]),
        (with_a_clock, [(130, 300)]),
        (colours, [(90, 801, 3)]),
    ],
)
def test_several_arrays_of_state_and_short_rows(program, shapes, cpu):
    arrays = [whole(*shape) + k for k, shape in enumerate(shapes)]
    ours = lambda *args: program(fs, *args)
    assert kernels(ours, *arrays, 2).count("timesteps") == 1
    compiled = fs.jit(ours, on=cpu)
    for steps in (1, 9):
        for found, right in zip(compiled(*arrays, steps), program(np, *arrays, steps)):
            np.testing.assert_array_equal(found, right)


def pyramid(xp, x, mode):
    a = xp.pad(x * x + (x >> 1) * (x >> 2), 2, mode)
    b = a[:-4] + 2 * a[1:-3] + 3 * a[2:-2] + 5 * a[3:-1] + 7 * a[4:]
    c = b[:, :-4] + 2 * b[:, 1:-3] + 3 * b[:, 2:-2] + 5 * b[:, 3:-1] + 7 * b[:, 4:]
    c = xp.pad(c, 1, mode)
    return c[2:, 1:-1] - c[:-2, 1:-1] * 3 + c[1:-1, 2:] * c[1:-1, :-2] + x


@pytest.mark.parametrize("mode", MODES.values())
def test_a_chain_of_slices_and_pads(mode, cpu):
    ours = lambda x: pyramid(fs, x, mode)
    assert mode == "wrap" or kernels(ours, whole(9, 99)) == ["stencil_chain"]
    compiled = fs.jit(ours, on=cpu)
    for shape in PLANES[:-1]:
        np.testing.assert_array_equal(compiled(whole(*shape)), pyramid(np, whole(*shape), mode))


def test_edges_is_one_pass():
    from fissile.bench.edges import edges

    [tiles] = schedules(lambda x: edges(fs, x), floats(50, 60))
    assert len(tiles.stages.order) == 3 and not tiles.in_time


def test_a_stage_that_is_also_a_result_is_stored():
    def both(x):
        y = fs.exp(x)
        return y, y[1:] + y[:-1]

    assert kernels(both, floats(50, 60)) == ["generate", "generate"]


def test_the_bits_do_not_depend_on_the_threads():
    def smooth(x, steps):
        for _ in range(steps):
            x = fs.stencil(lambda n: (n[-1, 0] + n[0, 1] + n[1, -1]) / 3, x)
        return x

    x = floats(400, 500)
    with fs.Context("cpu", threads=1) as one:
        alone = fs.jit(smooth, on=one, fast_math=True)(x, 12)
    np.testing.assert_array_equal(fs.jit(smooth, on="cpu", fast_math=True)(x, 12), alone)


def test_a_bad_index_in_a_step_is_reported():
    def walk(x, table, steps):
        for _ in range(steps):
            x = table[x + fs.roll(x, 1, 0)]
        return x

    with pytest.raises(IndexError, match="100"):
        fs.jit(walk, on="cpu")(whole(40, 40), whole(100), 3)


@pytest.mark.parametrize("shape", [(600, 1, 1), (600, 2, 3), (600, 4, 4), (40, 30, 3, 3)])
def test_stages_with_several_short_axes(shape, cpu):
    def twice(x):
        y = x[3:] * x[2:-1] + x[1:-2] * 5 - x[:-3] * x[3:]
        return y[2:] + y[1:-1] * y[:-2]

    x = whole(*shape)
    assert kernels(twice, x) == ["stencil_chain"]
    np.testing.assert_array_equal(fs.jit(twice, on=cpu)(x), twice(x))


@pytest.mark.parametrize("shape", [(600, 50), (300, 40, 50)])
def test_a_short_stage_after_a_long_one(shape, cpu):
    def narrowed(x):
        y = x[3:] * x[2:-1] + x[1:-2] * 5 - x[:-3] * x[3:]
        return y[2:, ..., :1] + y[1:-1, ..., 1:2] * y[:-2, ..., 2:3]

    x = whole(*shape)
    assert kernels(narrowed, x) == ["stencil_chain"]
    np.testing.assert_array_equal(fs.jit(narrowed, on=cpu)(x), narrowed(x))


def test_a_long_stage_after_a_short_one(cpu):
    x, y = whole(300, 2, dtype=np.float16), whole(40, 2, dtype=np.uint8)
    assert "stencil_chain" in kernels(lambda x, y: y @ x.T, x, y)
    np.testing.assert_array_equal(fs.jit(lambda x, y: y @ x.T, on=cpu)(x, y), y @ x.T)


def test_a_chain_writes_straight_into_an_argument_that_it_does_not_read(cpu):
    def sharpened(x, out):
        rough = 4 * x[1:-1, 1:-1] - x[2:, 1:-1] - x[:-2, 1:-1] - x[1:-1, 2:] - x[1:-1, :-2]
        out[...] = rough[2:, 1:-1] * rough[:-2, 1:-1] - rough[1:-1, 2:] * rough[1:-1, :-2]

    x, room = whole(90, 204), np.zeros(86 * 200 + 2, np.int32)
    ours, theirs = room[1:-1].reshape(86, 200), np.empty((86, 200), np.int32)
    compiled = fs.jit(sharpened, on=cpu)
    assert kernels(sharpened, x, ours) == ["stencil_chain"]
    with fs.profile() as profile:
        compiled(x, ours)
    sharpened(x, theirs)
    np.testing.assert_array_equal(ours, theirs)
    assert not profile.copies and room[0] == room[-1] == 0


def test_an_interior_is_assigned_in_place_whatever_its_length_and_alignment(cpu):
    def assigned(x, y):
        y[1:-1, 1:-1] = x[2:, 1:-1] + x[1:-1, :-2]

    def added(x, y):
        y[1:-1, 1:-1] += x[2:, 1:-1]

    for function in assigned, added:
        compiled = fs.jit(function, on=cpu)
        for rows, columns in [(5, 40), (4, 77), (3, 131), (1700, 2048)]:
            x, y = whole(rows, columns), whole(rows * columns + 1)[1:].reshape(rows, columns)
            expected = y.copy()
            function(x, expected)
            compiled(x, y)
            np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(("border", "is_thin"), [(1, True), (3, True), (9, False)])
def test_a_thin_border_that_an_assignment_keeps_is_peeled(border, is_thin):
    def kept(x):
        y = x * 2
        y[border:-border] = x[2 * border :] + x[: -2 * border]
        return y

    [op] = nodes(Generate, kept, floats(99))
    known = lambda node: node.free.isdisjoint(op.element.ids[1:])
    assert interior(known, op.element).thin == is_thin
