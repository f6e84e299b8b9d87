"""The examples for which no library is the usual tool, as parallel Numba loops."""

import math
from typing import Any

import numba
import numpy as np
from numba import prange

parallel = numba.njit(parallel=True, fastmath=True, error_model="numpy")
inlined = numba.njit(inline="always", fastmath=True, error_model="numpy")
f32 = np.float32


@inlined
def _wrapped(index: Any, extent: Any) -> Any:
    return index if 0 <= index < extent else index % extent


@parallel
def fluid_step(fluid: Any, jet: Any, sweeps: int) -> Any:
    """`fluid` and `jet` hold three planes: the speed down, the speed across, and the dye."""
    _, height, width = fluid.shape
    stirred, moved = f32(0.995) * fluid + jet, np.empty_like(fluid)
    for i in prange(height):
        for j in range(width):
            y, x = f32(i) - stirred[0, i, j], f32(j) - stirred[1, i, j]
            dy, dx = y - np.floor(y), x - np.floor(x)
            top, left = _wrapped(math.floor(y), height), _wrapped(math.floor(x), width)
            bottom, right = _wrapped(top + 1, height), _wrapped(left + 1, width)
            for k in range(3):
                above = stirred[k, top, left] * (f32(1) - dx) + stirred[k, top, right] * dx
                below = stirred[k, bottom, left] * (f32(1) - dx) + stirred[k, bottom, right] * dx
                moved[k, i, j] = above * (f32(1) - dy) + below * dy
    source = np.empty((height, width), f32)
    for i in prange(height):
        up, down, row = moved[0, i - 1], moved[0, (i + 1) % height], moved[1, i]
        for j in range(width):
            source[i, j] = f32(0.5) * (down[j] - up[j] + row[_wrapped(j + 1, width)] - row[j - 1])
    p, fresh = np.zeros_like(source), np.empty_like(source)
    for _ in range(sweeps):
        _relax(p, source, fresh)
        p, fresh = fresh, p
    for i in prange(height):
        up, down, row = p[i - 1], p[(i + 1) % height], p[i]
        for j in range(width):
            moved[0, i, j] -= f32(0.5) * (down[j] - up[j])
            moved[1, i, j] -= f32(0.5) * (row[_wrapped(j + 1, width)] - row[j - 1])
    return moved


@parallel
def _relax(p: Any, source: Any, fresh: Any) -> None:
    height, width = p.shape
    for i in prange(height):
        up, down, row, s, out = p[i - 1], p[(i + 1) % height], p[i], source[i], fresh[i]
        for j in range(width - 2):
            out[j + 1] = f32(0.25) * (up[j + 1] + down[j + 1] + row[j] + row[j + 2] - s[j + 1])
        for j in (0, -1):
            out[j] = f32(0.25) * (up[j] + down[j] + row[j - 1] + row[j + 1] - s[j])


@parallel
def leapfrog(position: Any, velocity: Any, mass: Any, softening: Any, dt: Any, steps: int) -> Any:
    at, speed = position.T.copy(), velocity.T.copy()
    x, y, z = at[0], at[1], at[2]
    for _ in range(steps):
        at += f32(dt / 2) * speed
        for i in prange(len(mass)):
            ax = ay = az = f32(0)
            for j in range(len(mass)):
                dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
                squared = dx * dx + dy * dy + dz * dz + f32(softening * softening)
                pull = mass[j] / (squared * np.sqrt(squared))
                ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
            speed[0, i] += dt * ax
            speed[1, i] += dt * ay
            speed[2, i] += dt * az
        at += f32(dt / 2) * speed
    return at.T, speed.T


@inlined
def _dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _plus(a: Any, scale: Any, b: Any) -> Any:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]


@inlined
def _unit(a: Any) -> Any:
    scale = f32(1) / np.sqrt(_dot(a, a))
    return scale * a[0], scale * a[1], scale * a[2]


@inlined
def _first_hit(spheres: Any, origin: Any, direction: Any) -> Any:
    nearest, found = f32(1e30), -1
    for k in range(len(spheres)):
        offset = _plus((spheres[k, 0], spheres[k, 1], spheres[k, 2]), f32(-1), origin)
        along = _dot(offset, direction)
        inside = spheres[k, 3] * spheres[k, 3] - (_dot(offset, offset) - along * along)
        if inside > 0 and along > 0 and along - np.sqrt(inside) < nearest:
            nearest, found = along - np.sqrt(inside), k
    return nearest, found


@parallel
def render(spheres: Any, view: Any, clearance: Any, height: int, width: int) -> Any:
    """A row of `spheres` has the centre, the radius, the colour and the shine."""
    picture = np.empty((height, width, 3), np.uint8)
    for turn in prange(height):
        # Each thread takes one range of turns, and the sky is cheap, so the rows are dealt out.
        row = np.int64(turn) * 7919 % height
        eye, sun, horizon, zenith = view[0], view[1], view[2], view[3]
        for column in range(width):
            origin = eye[0], eye[1], eye[2]
            direction = _unit((f32(column - width / 2), f32(0.3 * height - row), f32(width)))
            light, strength = (f32(0), f32(0), f32(0)), f32(1)
            for _ in range(5):
                distance, k = _first_hit(spheres, origin, direction)
                if k < 0:
                    up = abs(direction[1]) * strength
                    light = _plus(_plus(light, strength - up, horizon), up, zenith)
                    break
                centre, shine = (spheres[k, 0], spheres[k, 1], spheres[k, 2]), spheres[k, 7]
                normal = _unit(_plus(_plus(origin, distance, direction), f32(-1), centre))
                origin = _plus(centre, spheres[k, 3] + f32(clearance), normal)
                brightness, facing = f32(0.15), _dot(normal, sun)
                if facing > 0 and _first_hit(spheres, origin, sun)[1] < 0:
                    brightness += f32(0.85) * facing
                colour = spheres[k, 4], spheres[k, 5], spheres[k, 6]
                light = _plus(light, strength * (f32(1) - shine) * brightness, colour)
                strength *= shine
                direction = _plus(direction, f32(-2) * _dot(direction, normal), normal)
            for channel in range(3):
                picture[row, column, channel] = f32(255) * np.sqrt(light[channel])
    return picture


@parallel
def call_prices(generators: Any, market: Any, strikes: Any, paths: int, dates: int) -> Any:
    """Each thread has a NumPy generator, whose normal draws are faster than Numba's own."""
    spot, rate, volatility, years = market
    drift = (rate - volatility**2 / 2) * years / dates
    spread, parts = volatility * math.sqrt(years / dates), len(generators)
    settled = np.empty((2, paths))
    for part in prange(parts):
        generator = generators[np.int64(part)]
        for path in range(paths * part // parts, paths * (part + 1) // parts):
            price, total = spot, 0.0
            for _ in range(dates):
                price *= math.exp(drift + spread * generator.standard_normal())
                total += price
            settled[0, path], settled[1, path] = total / dates, price
    estimates = np.empty((2, 2, len(strikes)))
    for k in prange(len(strikes)):
        for kind in range(2):
            payoff = math.exp(-rate * years) * np.maximum(settled[kind] - strikes[k], 0)
            estimates[kind, 0, k] = payoff.mean()
            estimates[kind, 1, k] = payoff.std() / math.sqrt(paths)
    return estimates


@parallel
def tiled_product(a: Any, b: Any) -> Any:
    """Tiles of four rows by four steps of the sum. The extents must be multiples of four."""
    c = np.zeros((len(a), b.shape[1]), a.dtype)
    for band in prange(len(a) // 4):
        i = 4 * band
        c0, c1, c2, c3 = c[i], c[i + 1], c[i + 2], c[i + 3]
        for k in range(0, len(b), 4):
            b0, b1, b2, b3 = b[k], b[k + 1], b[k + 2], b[k + 3]
            a0, a1, a2, a3 = (
                _four(a[i], k),
                _four(a[i + 1], k),
                _four(a[i + 2], k),
                _four(a[i + 3], k),
            )
            for j in range(b.shape[1]):
                column = b0[j], b1[j], b2[j], b3[j]
                c0[j] += _dot(a0, column) + a0[3] * column[3]
                c1[j] += _dot(a1, column) + a1[3] * column[3]
                c2[j] += _dot(a2, column) + a2[3] * column[3]
                c3[j] += _dot(a3, column) + a3[3] * column[3]
    return c


@numba.njit
def _four(row: Any, start: Any) -> Any:
    return row[start], row[start + 1], row[start + 2], row[start + 3]
