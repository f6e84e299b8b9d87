"""A ray tracer with shadows and reflections, written for one ray, with records."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import fissile as fs
from command_line import parse


@dataclass(frozen=True)
class Vector:
    x: Any
    y: Any
    z: Any

    def __add__(self, other: "Vector") -> "Vector":
        return Vector(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other: "Vector") -> "Vector":
        return Vector(self.x - other.x, self.y - other.y, self.z - other.z)

    def __mul__(self, scale: Any) -> "Vector":
        return Vector(self.x * scale, self.y * scale, self.z * scale)

    def __matmul__(self, other: "Vector") -> Any:
        return self.x * other.x + self.y * other.y + self.z * other.z

    def unit(self) -> "Vector":
        scale: fs.Exp = 1 / fs.sqrt(self @ self)
        return self * scale


class Sphere(NamedTuple):
    centre: Vector
    radius: Any
    colour: Vector
    shine: Any


class Hit(NamedTuple):
    distance: Any
    sphere: Any


EYE, SUN = Vector(0.0, 2.0, -9.0), Vector(-0.48, 0.8, -0.36)
HORIZON, ZENITH = Vector(0.9, 0.9, 1.0), Vector(0.2, 0.4, 0.9)
#: A ray leaves from this far above a surface, so that rounding cannot make it hit that again.
CLEARANCE = 0.002


def first_hit(spheres: Sphere, origin: Vector, direction: Vector) -> Hit | None:
    nearest = None
    for number in range(len(spheres.radius)):
        sphere = fs.gather(spheres, number)
        offset = sphere.centre - origin
        along = offset @ direction
        inside = sphere.radius**2 - (offset @ offset - along**2)
        if inside > 0 and along > 0:
            distance = along - fs.sqrt(inside)
            if nearest is None or distance < nearest.distance:
                nearest = Hit(distance, number)
    return nearest


def trace(spheres: Sphere, origin: Vector, direction: Vector, bounces: int) -> Vector:
    """The light that comes back along a ray."""
    light, strength = Vector(0.0, 0.0, 0.0), 1.0
    for _ in range(bounces):
        hit = first_hit(spheres, origin, direction)
        if hit is None:
            light += (HORIZON + (ZENITH - HORIZON) * abs(direction.y)) * strength
            break
        sphere = fs.gather(spheres, hit.sphere)
        normal = (origin + direction * hit.distance - sphere.centre).unit()
        origin = sphere.centre + normal * (sphere.radius + CLEARANCE)
        is_lit = normal @ SUN > 0 and first_hit(spheres, origin, SUN) is None
        brightness = 0.15 + (0.85 * (normal @ SUN) if is_lit else 0)
        light += sphere.colour * (strength * (1 - sphere.shine) * brightness)
        strength *= sphere.shine
        direction -= normal * (2 * (direction @ normal))
    return light


def render(spheres: Sphere, height: int, width: int, bounces: int = 5) -> Any:
    def pixel(row: fs.Exp, column: fs.Exp) -> Any:
        right, up = np.float32(column - width / 2), np.float32(0.3 * height - row)
        light = trace(spheres, EYE, Vector(right, up, np.float32(width)).unit(), bounces)
        return (255 * fs.sqrt(fs.stack([light.x, light.y, light.z]))).astype(fs.uint8)

    return fs.generate((height, width), pixel)


def scene() -> Sphere:
    """A ring of coloured balls round a mirror, on a planet."""
    rows = [[0, -100, 0, 100, 0.6, 0.6, 0.55, 0.2], [0, 1.3, 0, 1.3, 0.9, 0.9, 0.9, 0.85]]
    for angle in np.linspace(0, 2 * np.pi, 14, endpoint=False):
        colour = 0.5 + 0.5 * np.cos(angle + np.array([0, 2, 4]))
        rows.append([3 * np.sin(angle), 0.455, 3 * np.cos(angle), 0.5, *colour, 0.25])
    x, y, z, radius, red, green, blue, shine = np.array(rows, np.float32).T.copy()
    return Sphere(Vector(x, y, z), radius, Vector(red, green, blue), shine)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(__doc__, arguments, "ray_tracer.png", height=720, width=1280)
    picture = fs.jit(render, on=options.on)(scene(), options.height, options.width)
    Image.fromarray(picture).save(options.out)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
