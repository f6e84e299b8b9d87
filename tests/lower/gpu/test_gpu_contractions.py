"""Folds over broadcast operands run in tiles, whatever their operators, layouts and sizes."""

from itertools import cycle

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same
from support.programs.gpu_programs import compose, lines, numbers, run


def test_one_product_picks_its_tiles_and_pieces_by_the_sizes(gpu):
    product = fs.jit(lambda a, b: a @ b, on=gpu)
    for (m, k, n), method, joins in [
        ((256, 32, 256), "128 by 128", False),
        ((250, 21, 381), "128 by 128", False),
        ((128, 200, 128), "128 by 128", True),
        ((70, 9, 33), "64 by 64", False),
        ((20, 333, 60), "64 by 64", True),
        ((3000, 20, 3), "for each row", False),
        ((40, 0, 40), "for each row", False),
    ]:
        a, b = numbers(m, k), numbers(k, n, below=7)
        found, methods = run(product, a, b)
        assert (found == a @ b).all()
        assert method in methods and ("for each item" in methods) == joins, (m, k, n, methods)


def in_order(a, b):
    return fs.fold(compose, (1, 0), (a[:, None, :] * 2 + 1, a[:, None, :] ^ b.T[None]))


def softened(a, b, bias):
    return fs.maximum((a * 2 - 7) @ b.T + bias, 0) - a.sum(axis=1)[:, None]


PROGRAMS = {
    "min-plus": (
        lambda a, b: fs.min(a[:, :, None] + b[None], axis=1),
        [numbers(70, 37, below=999), numbers(37, 65, below=998)],
    ),
    "operands that do not commute": (in_order, [lines(40, 150)[1], lines(150, 35)[1]]),
    "a producer and a consumer": (softened, [numbers(45, 50), numbers(37, 50), numbers(37)]),
    "batches, the first transposed": (
        lambda a, b: a.mT @ b,
        [numbers(3, 18, 40, dtype="f8"), numbers(3, 18, 34, dtype="f8", below=7)],
    ),
    "bytes and gathered rows": (
        lambda a, rows, b: a[rows] @ b[::-1],
        [numbers(9, 36, dtype="i1"), numbers(64, dtype=int), numbers(36, 68, dtype="i1")],
    ),
    "complex numbers": (
        lambda a, b: a @ b,
        [numbers(33, 20) + 1j * numbers(33, 20, below=5), numbers(20, 35) * (2 - 1j)],
    ),
    "a read for each item, in each step": (
        lambda a, b, limits: fs.sum(fs.minimum(a[:, :, None] * b[None], limits[:, None]), axis=1),
        [numbers(33, 19), numbers(19, 35), numbers(33, 35, below=40)],
    ),
}


@pytest.mark.parametrize(
    ("name", "gpu"), [*zip(PROGRAMS, cycle(["cuda", "opencl"]))], indirect=["gpu"]
)
def test_any_fold_over_broadcast_operands_is_tiled(gpu, name):
    """Both back ends have the same kernels, so they take turns."""
    function, arguments = PROGRAMS[name]
    found, methods = run(fs.jit(function, on=gpu), *arguments)
    assert_same(found, fs.jit(function, on="reference")(*arguments))
    assert "from panels" in methods


def test_a_bad_index_in_an_operand_is_reported(cuda):
    function, (a, rows, b) = PROGRAMS["bytes and gathered rows"]
    with pytest.raises(IndexError, match="77"):
        fs.jit(function, on=cuda)(a, np.where(np.arange(64) == 50, 77, rows), b)


def test_a_long_product_is_as_accurate_as_a_pairwise_sum(opencl):
    """Summed one after another, the error would be 8e-5."""
    a, b = np.full((16, 8192), 0.1, np.float32), np.ones((8192, 16), np.float32)
    found, methods = run(fs.jit(lambda a, b: a @ b, on=opencl), a, b)
    np.testing.assert_allclose(found, 8192 * float(a[0, 0]), rtol=1.5e-6)
    assert "from panels" in methods


def test_products_of_halves_run_on_tensor_cores_with_their_consumers(stand_in, monkeypatch):
    monkeypatch.setenv("STANDIN_QUICK", "1")
    function = lambda a, b, bias: np.maximum(a @ b - bias, 0)
    product = fs.jit(function, on="cuda:1")
    for (m, k, n), tiles in [((128, 32, 256), "128 by 128"), ((37, 141, 70), "64 by 64")]:
        a, b, bias = (numbers(*shape, dtype="f2", below=4) for shape in [(m, k), (k, n), (n,)])
        a[1, 2], a[2, 3], b[-1] = np.inf, np.nan, b[-1] - 1
        found, methods = run(product, a, b, bias)
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(found, function(a, b, bias))
        assert tiles in methods and "on tensor cores" in methods
    assert "mma.sync" in fs.explain(product, a, b, bias).code("cuda")


def test_products_of_doubles_run_on_tensor_cores_with_their_producers(cuda):
    function = lambda a, b: (a * 2 - 7) @ b
    product = fs.jit(function, on=cuda)
    for m, k, n in [(256, 32, 128), (37, 141, 70), (131, 13, 190)]:
        a, b = numbers(m, k, dtype="f8"), numbers(k, n, dtype="f8", below=999)
        a[1, 2], a[2, 3], b[-1, 4] = np.inf, np.nan, 2.0**-1070
        found, methods = run(product, a, b)
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(found, function(a, b))
        assert "on tensor cores" in methods


@pytest.mark.parametrize(
    ("on", "fast_math", "is_on_tensor_cores"),
    [("cuda:0", True, True), ("cuda:0", False, False), ("cuda:1", True, False)],
)
def test_rounded_products_of_doubles_do_only_with_fast_math(
    stand_in, on, fast_math, is_on_tensor_cores
):
    x, function = numbers(40, 40, dtype="f8"), lambda a, b: (a[:, :, None] * b).sum(1)
    kernels = fs.explain(fs.jit(function, on=on, fast_math=fast_math), x, x).kernels
    assert any("tensor cores" in each.method for each in kernels) == is_on_tensor_cores


@pytest.mark.parametrize(
    ("function", "is_on_tensor_cores"),
    [
        (lambda a, b: a.mT @ b.mT, True),
        (lambda a, b: a.astype("f4") @ b.astype("f4"), True),
        (lambda a, b: (a.astype("f4") + 1) @ b.astype("f4"), False),  # the sums are no halves
        (lambda a, b: (a[:, :, None] * b).sum(1), False),  # each product is rounded to a half
        (lambda a, b: (a.astype("f4")[:, :, None] * b.astype("f4")).max(1), False),
    ],
)
def test_only_exact_products_of_halves_do(stand_in, function, is_on_tensor_cores):
    x = numbers(40, 40, dtype="f2")
    kernels = fs.explain(fs.jit(function, on="cuda:0"), x, x).kernels
    assert any("tensor cores" in each.method for each in kernels) == is_on_tensor_cores
