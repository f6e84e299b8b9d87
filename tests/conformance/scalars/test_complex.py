"""Complex numbers in each kind of operation."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import agrees, assert_same, pairs, sample

COMPLEX = [np.dtype(np.complex64), np.dtype(np.complex128)]
both = pytest.mark.parametrize("dtype", COMPLEX, ids=str)


def numbers(shape, dtype=np.complex128, seed=0):
    return (sample(shape, seed=seed) + 1j * sample(shape, seed=seed + 100)).astype(dtype)


def grid(parts, dtype):
    z = np.empty(len(parts) ** 2, dtype)
    z.real, z.imag = pairs(parts, parts)
    return z


@both
def test_arithmetic_at_every_length(on, dtype):
    calls = [(numbers(n, dtype), numbers(n, dtype, 1)) for n in [*range(40), 129, 70_001]]
    agrees(on, lambda xp, z, w: (z * w + 1, -z - w, xp.conj(z), z.real * w.imag), calls)


def test_order_is_lexicographic(on):
    z = grid([-1, 0, 2, np.inf, np.nan], np.complex64)

    def compared(xp, a, b):
        return a == b, a != b, a < b, a <= b, a > b, xp.minimum(a, b), xp.maximum(a, b)

    agrees(on, compared, [pairs(z, z)])


def test_casts(on):
    def casts(xp, z, n):
        return z.astype(np.complex64), z.astype(bool), n.astype(np.complex64), n * z, n * 1j

    agrees(on, casts, [(numbers(300) / 3, sample(300, np.int16))])


@both
def test_scalars_in_and_out(on, dtype):
    def scalars(xp, z, s, weak):
        return z * s + weak, s * s, s, z[3], abs(s * 0), s.imag

    agrees(on, scalars, [(numbers(9, dtype), dtype.type(2 - 3j), 1 + 2j)])


def test_any_strides(on):
    z = numbers((12, 20))
    record = np.zeros((12, 20), [("z", np.complex128), ("x", np.float64)])
    record["z"] = z
    layouts = [z, z.T, z[::2], z[::-1, ::3], np.broadcast_to(z[0], (5, 20)), record["z"], z[:0]]
    agrees(on, lambda xp, z: (z * z, z, z.T, xp.reshape(z, (-1,))), [(z,) for z in layouts])


@both
def test_reductions(on, dtype):
    def reductions(xp, z):
        whole = xp.sum(z * z), xp.max(z), xp.min(z), xp.prod(z[0, :4])
        return *whole, xp.sum(z, axis=0), xp.sum(z, axis=1), xp.reshape(z + 1, (-1,))

    agrees(on, reductions, [(numbers((37, 45), dtype),), (numbers((300, 400), dtype),)])


def test_matrix_products(on):
    agrees(on, lambda xp, a, b: a @ b, [(numbers((33, 21)), numbers((21, 47), seed=1))])


def test_scans_filters_and_scatters(on):
    def collectives(z, at):
        total = fs.permute(lambda a, b: a + b, z[:10], lambda i: at[i], z)
        return fs.scan(lambda a, b: a + b, 0, z), fs.filter(lambda c: c.real > 0, z), total, z[at]

    z, at = numbers(5000), sample(5000, np.uint8).astype(np.int64)
    total = z[:10].copy()
    np.add.at(total, at, z)
    assert_same(fs.jit(collectives, on=on)(z, at), (np.cumsum(z), z[z.real > 0], total, z[at]))


def test_branches_and_loops_on_arrays(on):
    def iterated(z, n):
        z, total = fs.for_loop(0, n, lambda i, s: (s[0] * 1j + s[1], s[1] + s[0][i]), (z, z[0]))
        z = fs.cond(total.real > 0, lambda: z[1:] * 2, lambda: z)
        return fs.while_loop(lambda z: abs(z[0]) < 1000, lambda z: z[1:] * 3 + 1j, z), total

    def expected(z, n):
        total = z[0]
        for i in range(n):
            z, total = z * 1j + total, total + z[i]
        z = z[1:] * 2 if total.real > 0 else z
        while abs(z[0]) < 1000:
            z = z[1:] * 3 + 1j
        return z, total

    compiled = fs.jit(iterated, on=on)
    for n in range(5):
        assert_same(compiled(numbers(50, seed=n), n), expected(numbers(50, seed=n), n))


def test_a_loop_for_each_element(on):
    def grown(c):
        return fs.while_loop(lambda z: abs(z) < 100.5, lambda z: z * 2j + c, c)

    def expected(z):
        c = z
        while abs(z) < 100.5:
            z = z * 2j + c
        return z

    c = numbers(200) + 0.5
    assert_same(fs.jit(lambda c: fs.map(grown, c), on=on)(c), np.array([*map(expected, c)]))


def test_stored_arrays(on):
    z = numbers(100)
    assert_same(fs.jit(lambda z: fs.compute(z * z)[::-1], on=on)(z), (z * z)[::-1])


@pytest.mark.parametrize("step", [1, 2])
def test_written_arguments(on, step):
    def update(z, w):
        z *= 1j
        z[1:] += z[:-1]
        w[...] = w[::-1]
        w[2] = 5j

    got, expected = ([numbers(80, seed=seed) for seed in (0, 1)] for _ in range(2))
    fs.jit(update, on=on)(*[z[::step] for z in got])
    update(*[z[::step] for z in expected])
    assert_same(got, expected)
