"""`float16`, over all of its values."""

import numpy as np

import fissile as fs
from support.agreement import DTYPES, agrees, assert_same, sample

EVERY = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
FINITE = EVERY[np.isfinite(EVERY)]


def around_ties(dtype):
    """Each number halfway between two `float16`s, and its neighbours in `dtype`."""
    steps = np.append(EVERY[:0x7C00].astype(dtype), dtype(1 << 16))
    ties = (steps[1:] + steps[:-1]) / 2
    info = np.finfo(dtype)
    ends = np.array([0, info.smallest_subnormal, 1e5, info.max, np.inf, np.nan], dtype)
    sizes = np.concatenate([steps, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), ends])
    return np.concatenate([sizes, -sizes])


def test_widening_is_exact(on):
    widened = lambda xp, x: [x.astype(dtype) for dtype in (np.float32, np.float64, bool)]
    agrees(on, widened, [(EVERY,)], signed_zeros=True)
    agrees(on, lambda xp, x: x.astype(np.int32), [(FINITE,)])


def test_narrowing_rounds_once(on):
    integers = np.append(np.arange(-70_000, 70_000), [2**24 + 1, 2**63 - 1, -(2**63)])
    others = [sample(50, dtype) for dtype in DTYPES]
    values = around_ties(np.float32), around_ties(np.float64), integers, *others
    agrees(on, lambda xp, *xs: [x.astype(np.float16) for x in xs], [values], signed_zeros=True)


def test_a_pair_of_casts_is_not_removed(on):
    x = np.float32([0.1, 1 / 3, 1e-8, 1e5])
    agrees(on, lambda xp, x: x.astype(np.float16).astype(np.float32), [(x,)])


def test_arithmetic_rounds_after_each_operation(on):
    def arithmetic(xp, x, y):
        exact = -x, abs(x), x < y, x == y, xp.where(x > y, x, y), xp.maximum(x, y), xp.floor(x)
        return *exact, x + y, x - y, x * y + x, x / y, x // y, x % y, xp.sqrt(x), xp.isnan(x), x * 3

    agrees(on, arithmetic, [(EVERY, np.random.default_rng(0).permutation(EVERY))])


def test_elementary_functions(on):
    def functions(xp, x):
        return xp.exp(x), xp.log(x), xp.sin(x), xp.tanh(x)

    rounded = lambda x: tuple(y.astype(np.float16) for y in functions(np, x.astype(np.float64)))
    agrees(on, functions, [(EVERY,)], expected=rounded, ulps=1)


def test_sums_accumulate_in_a_wider_type(on):
    def sums(xp, a):
        return xp.sum(a), xp.sum(a, axis=0), xp.mean(a), a.T @ a, xp.max(a, axis=0), xp.min(a)

    a = np.ones((5000, 3), np.float16)
    rounded = lambda a: tuple(y.astype(np.float16) for y in sums(np, a.astype(np.float64)))
    agrees(on, sums, [(a,)], expected=rounded)


def test_products_accumulate_in_a_wider_type(on):
    x = np.float16([1024, 1024, 1024, 1 / 1024, 1 / 1024])
    assert_same(fs.jit(fs.prod, on=on)(x), np.float16(1024))


def test_scalars_strides_and_tails(on):
    x, s = sample(200, np.float16), np.float16(0.1)
    calls = [(x[:n], s) for n in range(3, 70)] + [(x[::3], s), (x[::-1], s)]
    agrees(on, lambda xp, x, s: (x * s, s + s, x[2], x[::2], x[::-1]), calls)


def test_collectives_loops_and_written_arguments(on):
    def program(xp, x, at):
        results = x[x > 0], x[at], xp.cumsum(x), xp.sort(x)
        total = x[0]
        for i in range(x.shape[0]):
            total = total / 2 + x[i]
        x[1:] += x[:-1]
        return results, total

    got, expected, at = sample(300, np.float16), sample(300, np.float16), sample(40, np.int64)
    compiled = fs.jit(lambda *args: program(fs, *args), on=on)
    assert_same((compiled(got, at), got), (program(np, expected, at), expected))
