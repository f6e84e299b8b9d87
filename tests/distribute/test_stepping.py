"""Random loops of stencils, whose ghost zones must be wide enough and never show."""

import random

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same, sample
from support.devices.spare_device import Spare
from support.splitting import forced


def random_stage(draw):
    """A function of the state and an array from outside, which keeps the state's shape."""
    a, b, width = draw.randint(-3, 3), draw.randint(-2, 2), draw.randint(1, 2)
    boundary = draw.choice(["clamp", "mirror", "wrap", 5])
    mode = draw.choice(["edge", "reflect", "symmetric", "wrap", "constant"])

    def inner(u, w):
        new = u.copy()
        new[width:-width] = u[2 * width :] - u[: -2 * width] + w[width:-width]
        return new

    def guarded(u, w):
        return fs.generate(len(u), lambda i: u[i - width] if i >= width else w[i])

    return draw.choice(
        [
            lambda u, w: fs.stencil(lambda n: n[a] + 2 * n[b], u, boundary=boundary),
            lambda u, w: fs.stencil(lambda n, m: n[a] * m[b] + 1, u, w, boundary=boundary),
            lambda u, w: fs.roll(u, a) + fs.arange(len(u)),
            lambda u, w: fs.compute(u + w),
            lambda u, w: fs.diff(fs.compute(fs.pad(u, (width, 0), mode=mode)), n=width),
            lambda u, w: fs.pad(fs.compute(u[width:] + u[:-width]), (0, width), mode=mode),
            lambda u, w: fs.concat([u[width:], w[:width]]),
            lambda u, w: u + w[::-1],
            inner,
            guarded,
        ]
    )


@pytest.mark.parametrize("seed", range(24))
def test_a_random_loop(seed):
    draw = random.Random(seed)
    stages = [random_stage(draw) for _ in range(draw.randint(1, 3))]

    def function(u, w, steps):
        for _ in range(steps):
            for stage in stages:
                u = stage(u, w)
            u = u % 1009
        return u

    whole = fs.jit(function, on="reference")
    split = fs.jit(function, on=forced([Spare(0), Spare(1)], draw.choice([2, 3, 7])))
    for length in (draw.randint(5, 20), draw.randint(60, 120)):
        args = sample(length, np.int64, seed), sample(length, np.int64, seed + 1), 3
        assert_same(split(*args), whole(*args))
