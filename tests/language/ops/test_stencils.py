import numpy as np
import pytest

import fissile as fs
from support.traced import call, compiled, same, value

M = np.arange(12).reshape(3, 4)
MODES = {"clamp": "edge", "mirror": "reflect", "wrap": "wrap", 0: "constant"}


@pytest.mark.parametrize("boundary", MODES)
def test_any_radius_against_any_extent(boundary):
    offsets = range(-5, 6)

    def fixed(x):
        return fs.stencil(lambda n: [n[d] for d in offsets], x, boundary=boundary)

    def moving(x, d):
        return fs.stencil(lambda n: n[d], x, boundary=boundary, radius=5)

    run_fixed, run_moving = compiled(fixed, M[0]), compiled(moving, M[0], 0)
    assert run_fixed(M[0, :0])[0].shape == (0,)
    for length in (1, 2, 3, 7):
        x = np.arange(1, length + 1)
        padded = np.pad(x, 5, MODES[boundary])
        for d, got, known in zip(offsets, run_fixed(x), value(fixed(x)), strict=True):
            for each in (got, known, run_moving(x, d)):
                same(each, padded[5 + d :][:length])


def test_each_axis_has_its_own_boundary():
    got = value(fs.stencil(lambda n: n[-1, -1], M, boundary=(7, 8)))
    same(got, np.pad(M, 1, constant_values=((7, 7), (8, 8)))[:-2, :-2])
    got = value(fs.stencil(lambda n: n[1, -1], M, axes=(1, 0), boundary=("valid", "wrap")))
    same(got, np.roll(M, 1, 0)[:, 1:])


def test_valid_shrinks_by_the_radius_or_else_by_the_offsets():
    def f(x, radius=None):
        return fs.stencil(lambda n: n[1] - n[-1], x, boundary="valid", axes=-1, radius=radius)

    same(call(f, M), M[:, 2:] - M[:, :-2])
    assert call(f, M, 2).shape == (3, 0)


def test_several_inputs_and_records():
    got = value(fs.stencil(lambda p, q: p[0, 1][1] + q[0, 0], (M, M * 0.5), M[0], boundary=-1))
    same(got, np.pad(M[:, 1:] * 0.5, ((0, 0), (0, 1)), constant_values=-1) + M[0])


@pytest.mark.parametrize(
    ("f", "options", "error", "cause"),
    [
        (lambda n, d: n[0], {}, IndexError, "2 axes"),
        (lambda n, d: n[0, 0.5], {}, IndexError, "integer"),
        (lambda n, d: n[0, d], {}, ValueError, "radius"),
        (lambda n, d: n[0, d], {"radius": 1, "boundary": "valid"}, IndexError, "offset 2"),
        (lambda n, d: n[0, -2], {"radius": 1}, IndexError, "offset -2"),
        (lambda n, d: sum(n), {}, TypeError, "offsets"),
        (lambda n, d: 0, {"boundary": "edge"}, ValueError, "'clamp'"),
        (lambda n, d: 0, {"boundary": (0, 0, 0)}, ValueError, "3 items"),
        (lambda n, d: 0, {"radius": -1}, ValueError, "negative"),
        (lambda n, d: 0, {"axes": (0, -2)}, ValueError, "repeated"),
    ],
)
def test_bad_input(f, options, error, cause):
    with pytest.raises(error, match=cause) as caught:
        call(lambda x, d: fs.stencil(lambda n: f(n, d), x, **options), M, 2)
    assert __file__ in str(caught.value)
