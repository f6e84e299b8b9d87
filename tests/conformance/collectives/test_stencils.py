"""`stencil`, against `np.pad` and slices."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import agrees, assert_same, sample

MODES = {"clamp": "edge", "mirror": "reflect", "wrap": "wrap"}
BOUNDARIES = [*MODES, 0, 5, "valid"]


class Shifts:
    """The neighbourhoods of all the elements of `x` at once."""

    def __init__(self, x, radii, boundary):
        rules = boundary if isinstance(boundary, tuple) else (boundary,) * x.ndim
        for axis, (radius, rule) in enumerate(zip(radii, rules)):
            widths = [(radius, radius) if a == axis else (0, 0) for a in range(x.ndim)]
            if rule in MODES:
                x = np.pad(x, widths, MODES[rule])
            elif rule != "valid":
                x = np.pad(x, widths, constant_values=rule)
        self.padded, self.radii = x, radii

    def __getitem__(self, offsets):
        axes = zip(np.atleast_1d(offsets), self.radii, self.padded.shape)
        return self.padded[tuple(slice(r + k, r + k + max(n - 2 * r, 0)) for k, r, n in axes)]


def stencil_agrees(on, f, radii, boundary, shapes, dtype=np.float32):
    agrees(
        on,
        lambda fs, x: fs.stencil(f, x, boundary=boundary),
        [(sample(shape, dtype),) for shape in shapes],
        expected=lambda x: f(Shifts(x, radii, boundary)),
    )


def five_wide(n):
    return n[-2] + 2 * n[-1] + 3 * n[0] + 5 * n[1] + 7 * n[2]


def lopsided(n):
    return n[-1, -2] + 2 * n[-1, 0] + 3 * n[0, 1] - 5 * n[1, 2] + 7 * n[0, 0] + 11 * n[1, -1]


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_one_axis_even_when_the_radius_exceeds_it(on, boundary):
    stencil_agrees(on, five_wide, [2], boundary, [*range(1, 40), 129, 200_003], np.int32)


@pytest.mark.parametrize(
    "boundary", [*BOUNDARIES, ("wrap", "clamp"), (1, "mirror"), ("valid", 2)], ids=str
)
def test_two_axes(on, boundary):
    shapes = [(1, 1), (1, 9), (9, 1), (2, 3), (3, 5), (20, 37), (401, 403)]
    stencil_agrees(on, lopsided, [1, 2], boundary, shapes)


@pytest.mark.parametrize("boundary", ["mirror", 0])
def test_three_axes(on, boundary):
    f = lambda n: n[-1, 0, 0] + 2 * n[0, 1, 0] + 3 * n[0, 0, -1] + 5 * n[1, -1, 1]
    stencil_agrees(on, f, [1, 1, 1], boundary, [(1, 1, 1), (2, 3, 4), (6, 5, 37)], np.uint8)


@pytest.mark.parametrize("boundary", MODES)
def test_an_empty_array_has_no_neighbours_to_read(on, boundary):
    calls = [(sample((0, 4)),), (sample((4, 0)),)]
    agrees(on, lambda fs, x: fs.stencil(lopsided, x, boundary=boundary), calls, expected=np.copy)


def test_a_constant_boundary_is_two_deep(on):
    ends = fs.stencil(lambda n: (n[-2], n[2]), np.arange(1, 6), boundary=0)
    assert_same(fs.run(ends, on=on), (np.array([0, 0, 1, 2, 3]), np.array([3, 4, 5, 0, 0])))


def test_several_inputs(on):
    f = lambda a, b: a[-1] * b[1] + b[0]
    agrees(
        on,
        lambda fs, x, y: fs.stencil(f, x, y, boundary="wrap"),
        [(sample(n, np.float32), sample(n, np.int8, 1)) for n in (1, 50)],
        expected=lambda x, y: f(Shifts(x, [1], "wrap"), Shifts(y, [1], "wrap")),
    )


def test_chosen_axes(on):
    def expected(x):
        n = Shifts(x, [1, 1, 0], "clamp")
        return n[-1, 0, 0] - n[0, 1, 0]

    function = lambda fs, x: fs.stencil(lambda n: n[-1, 0] - n[0, 1], x, axes=(0, 1))
    agrees(on, function, [(sample((9, 21, 3)),)], expected=expected)


def test_run_time_offsets_within_a_radius(on):
    agrees(
        on,
        lambda fs, x, k: fs.stencil(lambda n: n[k] - n[-k], x, boundary="mirror", radius=3),
        [(sample(n), k) for n in (2, 40) for k in (-3, 0, 2)],
        expected=lambda x, k: Shifts(x, [3], "mirror")[k] - Shifts(x, [3], "mirror")[-k],
    )


@pytest.mark.parametrize("boundary", ["clamp", "wrap", 3])
def test_each_stencil_of_a_chain_has_its_own_border(on, boundary):
    def chain(apply, x):
        return apply(apply(x * 2 + 1) - x) + 1

    agrees(
        on,
        lambda fs, x: chain(lambda y: fs.stencil(lopsided, y, boundary=boundary), x),
        [(sample(shape),) for shape in [(1, 2), (7, 39), (300, 310)]],
        expected=lambda x: chain(lambda y: lopsided(Shifts(y, [1, 2], boundary)), x),
    )
