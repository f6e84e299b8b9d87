"""Python's integers never wrap, and its numbers raise its errors, on every back end."""

import math

import numpy as np
import pytest

import fissile as fs
from support.like_python import behaves

M64 = 2**64 - 1
INTS = np.int64([1, -1, 7, -12, 2**31, 2**53 + 1, 3 * (2**53 + 1), 2**63 - 1, -(2**63) + 1])


def test_a_factorial_never_wraps(on):
    def exp(x, terms):
        total, factorial = 1.0, 1
        for k in range(1, terms):
            factorial *= k
            total += x**k / factorial
        return total

    behaves(exp, [(10.0, 21)], on, ulps=8)
    with pytest.raises(OverflowError, match=r"64 bits(.|\n)*test_python_numbers"):
        fs.jit(exp, on=on)(10.0, 30)


def test_powers_of_a_constant_loops_index_never_wrap(on):
    def zeta6(x):
        total = 0.0
        for i in range(1, 3000):
            total += x[0] / i**6
        return total

    with pytest.raises(OverflowError, match="64 bits"):
        fs.jit(zeta6, on=on)(np.ones(1))


def test_hashes_and_generators_stay_exact(on):
    def f(data, seed):
        fnv, rolling = 0xCBF29CE484222325, 0
        for byte in data:
            fnv = ((fnv ^ int(byte)) * 0x100000001B3) & M64
            rolling = rolling * 1000003 + int(byte)
            seed = (seed * 6364136223846793005 + 1442695040888963407) % 2**64
            seed ^= seed >> 29
        return fnv, rolling & 0xFFFFFFFF, seed, (seed >> 11) / 2**53, fnv % 1000

    data = np.frombuffer(b"the quick brown fox", np.uint8)
    behaves(f, [(data, 42), (data[:7], -3), (data[:0], -3)], on, may_overflow=False)


def test_index_arithmetic_is_checked_where_the_arguments_are_large(on):
    def f(out, stride, offset):
        for i in range(len(out)):
            if i < 3:
                out[i] = (i * stride + offset) // stride

    calls = [(np.zeros(9, np.int64), stride, 5) for stride in (7, 2**61, 0)]
    behaves(f, calls, on)
    with pytest.raises(OverflowError, match="64 bits"):
        fs.jit(f, on=on)(np.zeros(9, np.int64), 2**62, 5)


def test_each_element_raises_pythons_errors(on):
    def element(v):
        x = float(v)
        return math.log(x) + 1 / (x - 1) + int(x) + math.exp(x)

    compiled = fs.jit(lambda x: fs.map(element, x), on=on)
    good = np.linspace(2, 3, 40)
    assert np.allclose(compiled(good), [element(v) for v in good])
    for bad in (-1.0, 1.0, math.nan, math.inf, 1000.0):
        with pytest.raises((ArithmeticError, ValueError)) as expected:
            element(bad)
        with pytest.raises(expected.type, match=str(expected.value)):
            compiled(np.where(np.arange(40) == 33, bad, good))


def test_exact_arithmetic_in_kernels(on):
    def element(left, right):
        a, b = int(left), int(right)
        return (
            a / b,
            a < float(b),
            ((a * b) & M64) % abs(b),
            (a >> 33) * (b >> 33) - (a >> 1) + (b >> 2),
            a.bit_length() + b.bit_count() + math.isqrt(abs(a)),
            math.gcd(a, b),
            pow(a, 5, b),
            round(a % 10007 / 1000, 2),
            math.ldexp(*math.frexp(a)),
        )

    left, right = np.repeat(INTS, len(INTS)), np.tile(INTS, len(INTS))
    got = fs.jit(lambda x, y: fs.map(element, x, y), on=on)(left, right)
    assert [column.tolist() for column in got] == [*map(list, zip(*map(element, left, right)))]


def test_a_generator_in_an_object_is_not_traced_for_each_state(on):
    class Generator:
        state = 0x853C49E6748FEA9B

        def draw(self):
            self.state = (self.state * 6364136223846793005 + 1442695040888963407) & M64
            return (self.state >> 11) / 2**53

    ours, theirs = Generator(), Generator()
    draw = fs.jit(ours.draw, on=on)
    before = fs.stats().traces
    assert [draw() for _ in range(40)] == [theirs.draw() for _ in range(40)]
    assert (type(ours.state), ours.state) == (int, theirs.state)
    assert fs.stats().traces - before <= 3


def test_handlers_see_pythons_errors_but_no_overflow(on):
    def f(log, a, b):
        for k in range(3):
            try:
                log["last"] = math.log(a) + (a << k) * a // b
            except (ArithmeticError, ValueError):
                log["failures"] += 1

    compiled = fs.jit(f, on=on)
    for args in (3, 2), (-3, 2), (3, 0):
        ours, theirs = {"last": 0, "failures": 0}, {"last": 0, "failures": 0}
        compiled(ours, *args), f(theirs, *args)
        assert ours == pytest.approx(theirs)
    with pytest.raises(OverflowError, match="64 bits"):
        compiled(ours, 2**31, 1)
    assert ours == pytest.approx({"last": math.log(2**31) + 2**62, "failures": 3})
