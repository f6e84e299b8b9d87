"""`fissile demo`: one source finds a photograph's edges in NumPy and in fissile."""

from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import fissile as fs
from fissile.bench.edges import MARGIN, edges, to_grey
from fissile.bench.timing import time_once, time_repeatedly
from fissile.cli.photo import default_photo, read_photo, write_picture
from fissile.diagnostics.usage import CommandError

_SECONDS = 0.2
# As a share of white: about a hundred `float32` roundings.
_TOLERANCE = 1e-5


def _in_fissile(photo: Any) -> Any:
    return edges(fs, to_grey(fs, photo))


def _in_numpy(photo: Any) -> Any:
    return edges(np, to_grey(np, photo))


def run_demo(path: Path | None, output: Path) -> bool:
    """Write the edges of the photograph and print the figures. True if NumPy agrees."""
    path = path or default_photo()
    photo = read_photo(path)
    if output.exists() and output.samefile(path):
        raise CommandError(f"{output} is the photograph itself; name another file with --output")
    height, width = photo.shape[:2]
    print(f"Photograph  {path.name}, {width} x {height}, {'grey' if photo.ndim == 2 else 'colour'}")

    # With its border repeated, a photograph of any size gives a picture of that same size.
    padded = np.pad(photo, [(MARGIN, MARGIN)] * 2 + [(0, 0)] * (photo.ndim - 2), mode="edge")
    compiled = fs.jit(_in_fissile, on="cpu")
    found, first_call = time_once(lambda: compiled(padded))
    ours = median(time_repeatedly(lambda: compiled(padded), _SECONDS))
    theirs = median(time_repeatedly(lambda: _in_numpy(padded), _SECONDS))
    difference = float(np.max(np.abs(found - _in_numpy(padded))))
    agrees = difference <= _TOLERANCE * int(np.iinfo(photo.dtype).max)
    program = fs.explain(compiled, padded)

    print(f"NumPy       {theirs * 1e3:.2f} ms")
    print(f"fissile     {ours * 1e3:.2f} ms, {theirs / ours:.1f} times NumPy's speed")
    print(f"First call  {first_call * 1e3:.0f} ms, with compilation")
    print(f"Kernels     {len(program.kernels)}")
    print(f"Vectors     {program.vector_bits} bits ({program.target})")
    print(f"Threads     {program.threads}")
    verdict = "matches" if agrees else "DIFFERS FROM"
    print(f"Check       {verdict} NumPy; the largest difference is {difference:.2g}")
    write_picture(output, found)
    print(f"Picture     {output}")
    return agrees
