"""Loops that assign to single items, as Numba's users write them, against Python's own."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same


def blur(a, out):
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            out[i, j] = (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]) / 3


def product(a, out):
    for i in range(len(a)):
        for j in range(min(a.shape)):
            out[i, j] = 0.1
            for k in range(a.shape[1]):
                out[i, j] += a[i, k] * a[j, k]


def two_arrays_in_branches(a, out):
    for j in range(a.shape[1] - 1, -1, -1):
        for i in range(len(a)):
            while a[i, j] > 2:
                a[i, j] /= 2
                out[i, j] += 1


def guarded(a, out):
    for i in range(len(a) + 40):
        if i < len(a) and a[i, 0] > 3:
            out[i, -1] -= a[i, 0]


def elimination(a, out):
    for k in range(min(a.shape)):
        for i in range(k + 1, len(a)):
            for j in range(k + 1, a.shape[1]):
                out[i, j] -= out[i, k] * out[k, j] / 999


def rows_in_turn(a, out):
    for i in range(1, len(a)):
        for j in range(a.shape[1]):
            out[i, j] = out[i - 1, j] / 3 + a[i, j]


def relaxation(a, out):
    for i in range(1, len(a)):
        for j in range(1, a.shape[1]):
            out[i, j] += out[i, j - 1] + out[i - 1, j]
            out[i, j] /= 3


def wrapping(a, out):
    for i in range(-len(a), len(a)):
        out[i, 0] = out[i, 0] * 2 + i


def end_of_a_view(a, out):
    first = out[:, : a.shape[1] // 2 + 1]
    for i in range(len(a)):
        first[i, -1] = out[i, -1] + 1
        out[i, -1] = first[i, -1] * 2


def earlier_version(a, out):
    for i in range(1, len(a)):
        before = out.copy()
        out[i, 0] = 7
        out[i - 1, 0] += before[i, 0]


INDEPENDENT = [blur, product, two_arrays_in_branches, guarded]
BY_ROW = [elimination, rows_in_turn]
IN_ORDER = [relaxation, wrapping, end_of_a_view, earlier_version]


def arguments(*shape):
    return [*np.random.default_rng(0).random((2, *shape)) * 9]


@pytest.mark.parametrize("loops", INDEPENDENT + BY_ROW + IN_ORDER)
def test_the_bits_are_those_of_the_loop(on, loops):
    compiled = fs.jit(loops, on=on)
    for shape in (7, 19), (5, 2), (0, 3):
        ours, theirs = arguments(*shape), arguments(*shape)
        compiled(*ours)
        loops(*theirs)
        assert_same(ours, theirs)


@pytest.mark.parametrize("loops", [*INDEPENDENT, *BY_ROW, relaxation])
def test_independent_steps_are_a_kernel_and_other_writes_are_none(loops):
    explained = fs.explain(fs.jit(loops, on="cpu"), *arguments(30, 40))
    assert bool(explained.kernels) == (loops is not relaxation)
    assert len(explained.serial) == (0 if loops in INDEPENDENT else 1 if loops in BY_ROW else 2)


def test_a_write_out_of_range_is_an_error(on):
    def fill(out, count):
        for i in range(count):
            out[i] = i

    with pytest.raises(IndexError, match="index 50 "):
        fs.jit(fill, on=on)(np.zeros(50), 51)


def test_steps_past_the_end_take_no_memory(on):
    def fill(out, count):
        for i in range(1, count):
            out[i, 0] = out[0, 0] + 1

    with pytest.raises(IndexError, match="index 50 "):
        fs.jit(fill, on=on)(np.zeros((50, 2)), 10**13)


def test_a_write_out_of_range_is_an_error_though_a_later_one_replaces_it(on):
    def fill(out, count):
        first = out[:count]
        for i in range(len(out)):
            first[i] = 1
            out[i] = 2

    with pytest.raises(IndexError, match="index 39 "):
        fs.jit(fill, on=on)(np.zeros(40), 39)


def test_the_first_step_to_raise_is_the_one_reported(on):
    def roots(x, out):
        for i in range(len(x)):
            if x[i] < 0:
                raise ValueError(f"item {i} is negative")
            out[i] = np.sqrt(x[i])

    with pytest.raises(ValueError, match="item 300 "):
        fs.jit(roots, on=on)(299.0 - np.arange(2000), np.zeros(2000))


def test_a_loop_leaves_the_array_that_it_started_from(on):
    def doubled(x):
        start = x + 1
        y = start.copy()
        for i in range(1, len(x)):
            y[i] = y[i - 1] * 2 % 11
        return start, y

    assert_same(fs.jit(doubled, on=on)(np.arange(40)), doubled(np.arange(40)))


def _sums_inner(p, out, n, m):
    total = 0
    for _ in range(n):
        for j in range(m):
            total += p[j]
    return total


def _sums_outer(p, out, n, m):
    total = 0
    for i in range(n):
        for j in range(m):
            total = max(total, p[i] * j)
    return total


def _writes_part(p, out, n, m):
    for i in range(n):
        for j in range(m):
            out[i, j] = p[i] + p[j]
    return out


def _writes_all(p, out, n, m):
    made = np.zeros((n, m), np.int64)
    for i in range(n):
        for j in range(m):
            made[i, j] = p[i] + p[j]
    return made, made.sum(0), made.sum(1), made.T @ made


def _writes_and_folds(p, out, n, m):
    made = np.zeros((n, m), np.int64)
    for i in range(n):
        for j in range(m):
            made[i, j] = p[i] + p[j]
    return made.sum()


def _scatters(p, out, n, m):
    for i in range(n):
        for j in range(m):
            out[p[i], p[j]] += 1
    return out


def _multiplies(p, out, n, m):
    for i in range(n):
        for k in range(3):
            for j in range(m):
                out[i, j] += p[i + k] * p[j + k]
    return out


@pytest.mark.parametrize(
    "nest",
    [
        _sums_inner,
        _sums_outer,
        _writes_part,
        _writes_all,
        _writes_and_folds,
        _scatters,
        _multiplies,
    ],
)
def test_an_empty_nest_checks_no_index(nest, on):
    compiled, out = fs.jit(nest, on=on), np.zeros((9, 9), np.int64)
    for length, n, m in [(2, 0, 5), (2, 5, 0), (0, 0, 3), (9, 2, 3)]:
        p = np.arange(length)
        np.testing.assert_equal(compiled(p, out.copy(), n, m), nest(p, out.copy(), n, m))
