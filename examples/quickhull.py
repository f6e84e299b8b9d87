"""The convex hull of a horse's silhouette, by quickhull with segmented scans.

All the points lie in one array. A corner of the hull heads each segment, and after it come the
points outside the side from that corner to the next. Each round splits every segment at once.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from skimage import data

import fissile as fs
from command_line import parse


class Point(NamedTuple):
    x: Any
    y: Any


def outside(p: Point, start: Point, end: Point) -> Any:
    """Twice the area of the triangle: positive if `p` is to the right of the line."""
    return (p.x - start.x) * (end.y - start.y) - (p.y - start.y) * (end.x - start.x)


def split(points: Point, is_corner: fs.Acc) -> Any:
    """Makes the farthest point of each segment a corner, and drops what that encloses."""
    heads, side = fs.flatnonzero(is_corner), fs.cumsum(is_corner) - 1
    number, offsets = fs.arange(len(side)), fs.append(heads, len(side))
    start, end = fs.gather(points, heads[side]), fs.gather(points, fs.roll(heads, -1)[side])

    # Of points that are equally far, the least is at one end of their line, and so is a corner.
    candidates = -outside(points, start, end), points, number
    _, peaks, peak_numbers = fs.fold_segments(min, None, candidates, offsets, commutative=True)
    peak = fs.gather(peaks, side)
    before, after = outside(points, start, peak) > 0, outside(points, peak, end) > 0

    # Each segment becomes: its corner, the points before the peak, the peak, the points after.
    rank_before, rank_after = [
        fs.scan_segments(fs.add, 0, x, offsets=offsets) for x in (before, after)
    ]
    up_to_peak = rank_before[offsets[1:] - 1] + (peak_numbers != heads)
    new_heads = fs.scan(fs.add, 0, 1 + up_to_peak + rank_after[offsets[1:] - 1], mode="full")

    def place(i: fs.Exp) -> Any:
        if is_corner[i] or before[i]:
            return new_heads[side[i]] + rank_before[i]
        if after[i] or i == peak_numbers[side[i]]:
            return new_heads[side[i]] + up_to_peak[side[i]] + after[i] * rank_after[i]
        return fs.DROP

    marked = points, is_corner | (number == peak_numbers[side])
    room = fs.gather(marked, fs.arange(new_heads[-1]))
    return fs.scatter(room, fs.generate(len(side), place), marked, unique=True)


def quickhull(points: Point) -> Point:
    """The corners, anticlockwise from the leftmost."""
    left, right = fs.fold(min, None, points), fs.fold(max, None, points)
    if left == right:
        return Point(left.x[None], left.y[None])
    below = fs.filter(lambda p: outside(p, left, right) > 0, points)
    above = fs.filter(lambda p: outside(p, right, left) > 0, points)
    points = Point(*[fs.hstack(parts) for parts in zip(left, below, right, above)])
    is_corner = fs.zeros(len(points.x), fs.bool)
    is_corner[0] = is_corner[len(below.x) + 1] = True
    while not fs.all(is_corner):
        points, is_corner = split(points, is_corner)
    return points


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(__doc__, arguments, "quickhull.png")
    points = Point(*np.nonzero(data.horse()[::-1].T == 0))
    hull = fs.jit(quickhull, on=options.on)(points)

    figure = Figure(layout="tight")
    axes = figure.add_subplot(aspect="equal")
    axes.plot(*points, ",", color="grey")
    axes.plot(*[np.append(field, field[0]) for field in hull], "o-")
    figure.savefig(options.out)
    print(f"{len(hull.x)} of {len(points.x):,} points are corners. Wrote {options.out}")


if __name__ == "__main__":
    main()
