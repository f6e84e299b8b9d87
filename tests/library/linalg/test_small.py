"""Small matrices are factorised by compiled code: in stacks, in loops and in scalar functions."""

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import For, Foreign
from support.plans import nodes, strategy


def matrices(*shape, dtype=np.float64):
    parts = np.random.default_rng(sum(shape)).normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def assert_close(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        np.testing.assert_allclose(a, b, rtol=1e4 * np.finfo(b.dtype).eps, atol=1e-10)


def everything(a, b):
    square = a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype)
    factors = np.linalg.cholesky(np.tril(square)), np.linalg.cholesky(np.triu(square), upper=True)
    return np.linalg.solve(a, b), np.linalg.det(a), *np.linalg.slogdet(a), *factors


@pytest.mark.parametrize(("dtype", "where"), [(np.float32, "cpu"), (np.complex128, "reference")])
def test_stacks_of_any_size_agree_with_numpy(dtype, where):
    compiled = fs.jit(everything, on=where)
    for count, n in [(5, 1), (2, 4), (2, 17), (0, 3), (2, 0)] + [(3, 16)] * (where == "cpu"):
        args = matrices(count, n, n, dtype=dtype), matrices(n, 2, dtype=dtype)
        assert_close(compiled(*args), everything(*args))


def test_a_long_stack_agrees_with_numpy(on):
    def f(a, v):
        return np.linalg.inv(a), np.linalg.solve(a, v)

    compiled = fs.jit(f, on=on)
    for shape in [(2, 150, 3, 3)] * (on != "reference") + [(2, 3, 4, 4)]:
        args = matrices(*shape), matrices(shape[-1])
        assert_close(compiled(*args), f(*args))


def test_a_long_stack_runs_across_the_lanes_without_lapack():
    stack = matrices(300, 3, 3)
    assert not nodes(Foreign, np.linalg.inv, stack)
    assert not nodes(For, np.linalg.inv, stack)
    assert all(k.schedule.lanes for k in strategy(np.linalg.inv, stack).plan.kernels)


def test_rows_are_swapped_for_a_small_pivot(on):
    stack = np.array([[[1e-20, 1], [1, 1]], [[0, 2], [3, 0]]])
    f = lambda a: (np.linalg.inv(a), np.linalg.det(a))
    assert_close(fs.jit(f, on=on)(stack), f(stack))


def test_determinants_at_the_ends_of_the_range():
    stack = np.array(
        [np.diag(d) for d in ([1e200, 1e200, -1e-300], [1, 0, 2], [1e-200, 1e-200, 1e300])]
    )
    f = lambda a: (np.linalg.det(a), *np.linalg.slogdet(a))
    for ours, theirs in zip(fs.jit(f, on="cpu")(stack), f(stack), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


@pytest.mark.parametrize(
    ("function", "message"), [(np.linalg.inv, "Singular"), (np.linalg.cholesky, "not positive")]
)
def test_one_bad_matrix_raises_numpys_error(function, message):
    compiled = fs.jit(function, on="cpu")
    for count, n in (300, 2), (3, 4), (3, 20):
        stack = np.tile(np.eye(n), (count, 1, 1))
        stack[-2] = 1
        with pytest.raises(np.linalg.LinAlgError, match=message):
            compiled(stack)


def test_a_scalar_function_solves_its_own_system(on):
    def f(x):
        return fs.map(lambda t: np.linalg.solve(np.array([[t, 1.0], [2.0, 9.0]]), np.ones(2))[1], x)

    x = np.arange(1.0, 40)
    assert_close([fs.jit(f, on=on)(x)], [(x - 2) / (9 * x - 2)])


def kalman(readings, move, sense, noise, x, spread):
    for z in readings:
        x, spread = move @ x, move @ spread @ move.T + np.eye(len(x))
        gain = spread @ sense.T @ np.linalg.inv(sense @ spread @ sense.T + noise)
        x, spread = x + gain @ (z - sense @ x), spread - gain @ sense @ spread
    return x, spread


def test_a_small_filter_has_no_kernel_in_a_step():
    args = matrices(50, 2), matrices(3, 3), matrices(2, 3), np.eye(2), np.ones(3), np.eye(3)
    compiled = fs.jit(kalman, on="cpu")
    compiled(*args)
    before = fs.stats()
    assert_close(compiled(*args), kalman(*args))
    assert (fs.stats() - before).launches <= 3
    assert not nodes(Foreign, kalman, *args)


@pytest.mark.parametrize("shape", [(2, 2), (3, 2, 2)])
def test_a_handler_catches_a_singular_matrix(shape):
    def f(a):
        try:
            return np.linalg.inv(a)
        except np.linalg.LinAlgError:
            return -a

    compiled = fs.jit(f, on="cpu")
    for a in np.ones(shape), np.ones(shape) + np.eye(2):
        assert_close([compiled(a)], [f(a)])
