"""The examples that make pictures and films, against independent implementations."""

import math
from itertools import islice

import numpy as np
import pytest
from scipy import integrate, ndimage
from skimage import data, feature

import canny
import fissile as fs
import fluids
import heat
import nbody
import ray_tracer
import video


def scikit_canny(photo):
    return feature.canny(photo.astype(float), canny.SIGMA, 10, 40, mode="nearest")


def test_canny_finds_the_edges_that_scikit_image_finds(device):
    photo = data.camera()[100:190, 180:291]
    wanted = scikit_canny(photo)
    without_hysteresis = feature.canny(photo.astype(float), canny.SIGMA, 40, 40, mode="nearest")
    assert wanted.sum() > without_hysteresis.sum() + 100
    # A tie between two slopes may fall either way in single precision.
    assert np.sum(fs.jit(canny.canny, on=device)(photo) != wanted) <= 2


def test_canny_on_a_stream_of_frames():
    frames = list(canny.pan(data.camera()[100:260, 180:300], 5))
    for found, frame in zip(fs.stream(canny.canny, frames, on="cpu"), frames, strict=True):
        assert np.sum(found != scikit_canny(frame)) <= 2


def scipy_fluid_step(fluid, jet, sweeps):
    fields = 0.995 * np.array(fluid, float) + jet
    origins = np.indices(fields[0].shape) - fields[:2]
    down, across, dye = [
        ndimage.map_coordinates(field, origins, order=1, mode="grid-wrap") for field in fields
    ]

    def derivative(field, axis):
        return ndimage.correlate1d(field, [-0.5, 0, 0.5], axis, mode="wrap")

    divergence, pressure = derivative(down, 0) + derivative(across, 1), np.zeros_like(dye)
    for _ in range(sweeps):
        around = ndimage.correlate(pressure, [[0, 1, 0], [1, 0, 1], [0, 1, 0]], mode="wrap")
        pressure = (around - divergence) / 4
    return down - derivative(pressure, 0), across - derivative(pressure, 1), dye


def test_a_step_of_the_fluid(device):
    fields = np.random.default_rng(0).normal(0, 9, (2, 3, 21, 38)).astype(np.float32)
    fluid, jet = [fluids.Fluid(*each) for each in fields]
    found = fs.jit(fluids.step, on=device)(fluid, jet, 7)
    assert found.dye.dtype == np.float32
    np.testing.assert_allclose(found, scipy_fluid_step(fluid, jet, 7), atol=1e-3)


def test_stars_move_as_an_ode_solver_says(device):
    stars = nbody.galaxies(21)

    def derivative(_, state):
        position, velocity = state.reshape(2, -1, 3)
        pull = np.zeros_like(position)
        for where, mass in zip(position, stars.mass):
            distance = np.hypot(np.linalg.norm(where - position, axis=1), nbody.SOFTENING)
            pull += mass * (where - position) / distance[:, None] ** 3
        return np.ravel([velocity, pull])

    wanted = integrate.solve_ivp(derivative, (0, 0.1), np.ravel(stars[:2]), rtol=1e-8).y[:, -1]
    found = fs.jit(nbody.leapfrog, on=device, fast_math=True)(stars, 0.002, 50)
    np.testing.assert_allclose(np.ravel(found[:2]), wanted, atol=1e-3)


def test_the_photograph_of_the_stars_is_a_histogram():
    stars = nbody.galaxies(200)
    stars.position[:] *= 1.51  # some leave the view
    x, y, _ = stars.position.T
    view = [(-nbody.VIEW, nbody.VIEW)] * 2
    light, *_ = np.histogram2d(y, x, nbody.PIXELS, view, weights=stars.mass / stars.mass.min())
    np.testing.assert_allclose(fs.jit(nbody.photograph)(stars), np.tanh(0.7 * light), atol=1e-5)


def recursive_ray_tracer(spheres, height, width):
    def triple(vector):
        return np.array([vector.x, vector.y, vector.z], float).T

    centres, colours, sun = triple(spheres.centre), triple(spheres.colour), triple(ray_tracer.SUN)

    def distances(origin, direction):
        half_b = (origin - centres) @ direction
        c = np.sum((origin - centres) ** 2, axis=1) - spheres.radius.astype(float) ** 2
        roots = -half_b - np.sqrt(np.maximum(half_b**2 - c, 0))
        return np.where((half_b**2 > c) & (roots > 0), roots, math.inf)

    def light(origin, direction, bounces):
        if not bounces:
            return 0
        found = distances(origin, direction)
        k, up = found.argmin(), abs(direction[1])
        if found[k] == math.inf:
            return (1 - up) * triple(ray_tracer.HORIZON) + up * triple(ray_tracer.ZENITH)
        normal = (origin + found[k] * direction - centres[k]) / spheres.radius[k]
        point = origin + found[k] * direction + ray_tracer.CLEARANCE * normal
        sunlight = max(normal @ sun, 0) * np.isinf(distances(point, sun)).all()
        mirrored = light(point, direction - 2 * (direction @ normal) * normal, bounces - 1)
        own = colours[k] * (0.15 + 0.85 * sunlight)
        return own + spheres.shine[k] * (mirrored - own)

    picture = np.zeros((height, width, 3))
    for row, column in np.ndindex(height, width):
        aim = np.array([column - width / 2, 0.3 * height - row, width])
        picture[row, column] = light(triple(ray_tracer.EYE), aim / np.linalg.norm(aim), 5)
    return 255 * np.sqrt(picture)


@pytest.fixture(scope="module")
def traced_picture():
    return recursive_ray_tracer(ray_tracer.scene(), 27, 45)


def test_the_ray_tracer_agrees_with_a_recursive_one(device, traced_picture):
    found = fs.jit(ray_tracer.render, on=device)(ray_tracer.scene(), 27, 45)
    # A ray that grazes a sphere may hit it in one precision and miss it in the other.
    assert np.sum(abs(found - traced_picture).max(axis=-1) > 1.5) <= 3


def test_heat_spreads_as_a_convolution_says():
    size, steps = 40, 25
    y, x = np.ogrid[:size, :size]
    source = sum(np.hypot(y / size - row, x / size - col) < r for row, col, r in heat.BURNERS)
    plate, cross = np.zeros((size, size)), ndimage.generate_binary_structure(2, 1) / 5
    for _ in range(steps):
        plate = ndimage.convolve(plate, cross, mode="nearest") + source
    np.testing.assert_allclose(fs.jit(heat.heat, on="cpu")(size, steps), plate, 1e-4, 1e-6)


def test_the_videos_outlines_follow_the_square():
    outlines = fs.stream(video.moving_edges, video.camera(), on="cpu", state=None)
    first, *later = islice(outlines, 4)
    assert not first.any()
    for number, outline in enumerate(later, 1):
        front = np.flatnonzero((outline > 64).any(axis=0))[-1]
        assert abs(front - (video.SQUARE + 8 * number)) <= 1
