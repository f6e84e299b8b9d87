"""Stencils and transposes run in tiles, and agree with the reference at every border."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same
from support.programs.gpu_programs import cross, numbers, run


def box(n):
    return sum((3 * i + j + 5) * n[i, j] for i in (-1, 0, 1) for j in (-1, 0, 1))


def inner_update(u):
    u = fs.asarray(u, copy=True)
    u[1:-1, 1:-1, 1:-1] = u[2:, 1:-1, 1:-1] + 2 * u[1:-1, :-2, 1:-1] + 3 * u[1:-1, 1:-1, 2:]
    return u


PLATES = [(35, 41), (8, 20), (1, 300), (9, 1), (0, 20)]
STENCILS = {
    "mirror and wrap": (lambda x: fs.stencil(cross, x, boundary=("mirror", "wrap")), PLATES),
    "constant": (lambda x: fs.stencil(box, x, boundary=7), PLATES),
    "one axis": (
        lambda x: fs.stencil(lambda n: (n[-2] + 3 * n[0], n[1] < n[0]), x),
        [(1000,), (257,), (20,)],
    ),
    "three axes": (inner_update, [(20, 19, 21), (3, 30, 17)]),
}


@pytest.mark.parametrize("name", STENCILS)
def test_a_stencil_is_tiled(gpu, name):
    function, shapes = STENCILS[name]
    compiled, reference = fs.jit(function, on=gpu), fs.jit(function, on="reference")
    for shape in shapes:
        x = numbers(*shape, below=99)
        found, methods = run(compiled, x)
        assert_same(found, reference(x))
        assert "neighbours" in methods or shape != shapes[0]


def smoothed(x, times):
    for _ in [None] * times:
        x = x[:-2, 1:-1] + x[2:, 1:-1] + 3 * x[1:-1, 1:-1] + x[1:-1, :-2] + 2 * x[1:-1, 2:]
    return x


@pytest.mark.parametrize(
    ("times", "dtype", "kernels"), [(2, "i4", 1), (4, "i4", 2), (2, "f8", 2)], ids=str
)
def test_a_short_chain_of_narrow_stencils_is_one_kernel(gpu, times, dtype, kernels):
    compiled = fs.jit(lambda x: smoothed(x, times), on=gpu)
    for shape in PLATES[::-1]:
        x = numbers(*shape, dtype=dtype, below=9)
        found, methods = run(compiled, x)
        assert_same(found, smoothed(x, times))
    assert "neighbours" in methods
    assert len(fs.explain(compiled, x).kernels) == kernels


TRANSPOSES = {
    "beside a straight read": (
        lambda a, b: a - b.T,
        [numbers(70, 131, dtype="u1", below=256), numbers(131, 70, dtype="u1", below=255)],
    ),
    "outer axes": (
        lambda x: x.transpose(2, 1, 0)[::-1].copy(),
        [numbers(33, 3, 40, dtype="f8", below=99)],
    ),
    "complex": (lambda x: x.T.conj(), [numbers(35, 50, below=99) + 1j * numbers(35, 50)]),
}


@pytest.mark.parametrize("name", TRANSPOSES)
def test_a_transposed_read_turns_in_shared_memory(gpu, name):
    function, arguments = TRANSPOSES[name]
    found, methods = run(fs.jit(function, on=gpu), *arguments)
    assert_same(found, fs.jit(function, on="reference")(*arguments))
    assert "transposed" in methods


def test_a_narrow_transpose_has_no_tiles_and_a_bad_row_is_reported(gpu):
    gathered = fs.jit(lambda x, rows: x[rows].T, on=gpu)
    x, rows = numbers(30, 40, below=99), numbers(50, dtype=int, below=30)
    for count in (50, 9):
        found, methods = run(gathered, x, rows[:count])
        assert (found == x[rows[:count]].T).all() and ("transposed" in methods) == (count == 50)
    with pytest.raises(IndexError, match="31"):
        gathered(x, np.where(np.arange(50) == 49, 31, rows))
