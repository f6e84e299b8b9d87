"""Bad input is a clear error at the user's line, and the next call works."""

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same, sample


def fails(kind, function, on, good, bad, *words):
    """`function`, written on one line, takes `good` before and after it refuses `bad`."""
    compiled = fs.jit(function, on=on)
    before = compiled(*good)
    with pytest.raises(kind) as caught:
        compiled(*bad)
    message, line = str(caught.value), function.__code__.co_firstlineno
    assert f"test_errors.py:{line}" in message
    cause = message.split("test_errors.py")[0].rsplit("\n", 1)[0]
    assert all(word in cause for word in words), message
    assert_same(compiled(*good), before)


def test_shapes_that_do_not_broadcast(on):
    good, bad = (sample((2, 3)), sample(3)), (sample((2, 37)), sample(41))
    add = lambda x, y: x + y
    fails(ValueError, add, on, good, bad, "broadcast", "37", "41")
    mapped = lambda x, y: fs.sum(fs.map(lambda a, b: a * b, x, y))
    fails(ValueError, mapped, on, good, bad, "broadcast", "37", "41")


def test_a_shape_check_runs_though_no_result_needs_it(on):
    unused = lambda x, y: (x + y, x)[1]
    fails(ValueError, unused, on, (sample(2), sample(2)), (sample(0), sample(2)), "broadcast")


def test_shapes_that_do_not_broadcast_outside_jit(on):
    with pytest.raises(ValueError, match=r"(?s)broadcast.*test_errors\.py"):
        fs.run(fs.use(sample(3)) + sample(4), on=on)


@pytest.mark.parametrize("index", [37, -38, 2**40, -(2**63)])
def test_a_scalar_index_out_of_range(on, index):
    read = lambda x, k: x[k]
    fails(IndexError, read, on, (sample(37), -37), (sample(37), index), str(index), "37")


@pytest.mark.parametrize(("length", "place"), [(1, 0), (35, 34), (300_000, 7), (300_000, 299_999)])
def test_one_bad_index_among_many(on, length, place):
    x, good = sample(23), sample(length, np.int32)
    bad = good.copy()
    bad[place] = 555
    gather = lambda x, at: fs.gather(x, at)
    fails(IndexError, gather, on, (x, good), (x, bad), "555", "23")


def test_a_huge_unsigned_index_does_not_count_from_the_end(on):
    x, good, bad = sample(3), np.array([2], np.uint64), np.array([2**64 - 1], np.uint64)
    gather = lambda x, at: fs.gather(x, at)
    fails(IndexError, gather, on, (x, good), (x, bad))


def test_each_axis_is_checked_by_itself(on):
    x = sample((50, 4))
    column = lambda x, k: fs.backpermute((3,), lambda i: (i, k), x)
    fails(IndexError, column, on, (x, 3), (x, 6), "6", "4")


def test_a_bad_index_into_a_fused_producer(on):
    shifted = lambda n, k: fs.sum(fs.generate(n, lambda i: fs.generate(n, lambda j: j * j)[i + k]))
    fails(IndexError, shifted, on, (20, 0), (20, 1), "20")


def test_a_bad_index_ends_the_loop_around_it(on):
    seek = lambda x: fs.map(lambda k: fs.while_loop(lambda i: x[i] != 1, lambda i: i + 1, k), x)
    fails(IndexError, seek, on, (np.ones(19, int),), (np.zeros(19, int),), "19")


def test_where_evaluates_both_sides(on):
    both = lambda x, n: fs.generate(n, lambda i: fs.where(i < x.shape[0], x[i], 0))
    fails(IndexError, both, on, (sample(5), 5), (sample(5), 6), "5")


def test_a_reduction_with_no_seed_and_no_item(on):
    largest = lambda x: fs.max(x, axis=1)
    fails(ValueError, largest, on, (sample((2, 1)),), (sample((2, 0)),))
    unseeded = lambda x: fs.fold(lambda a, b: a + b, None, x)
    fails(ValueError, unseeded, on, (sample(1),), (sample(0),))


def test_bad_scalar_arguments(on):
    x = sample(3, np.uint8)
    shift = lambda x, k: x + k
    fails(OverflowError, shift, on, (x, 255), (x, 256), "256", "uint8")
    power = lambda x, k: x**k
    fails(ValueError, power, on, (np.arange(3), 2), (np.arange(3), -1), "negative")
    stride = lambda x, k: x[::k]
    fails(ValueError, stride, on, (x, 2), (x, 0), "zero")
    count = lambda n: fs.generate(n, lambda i: i)
    fails(ValueError, count, on, (2,), (-2,), "negative")


@pytest.mark.parametrize("extent", [2**24, 2**40])
def test_an_array_too_large_for_memory(on, extent):
    table = fs.jit(lambda n: fs.generate((n, n), lambda i, j: i + j), on=on)
    with pytest.raises((MemoryError, ValueError) if extent**2 >= 2**63 else MemoryError) as caught:
        table(extent)
    assert "table = fs.jit" in str(caught.value)
    assert_same(table(2), np.array([[0, 1], [1, 2]]))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda: np.array([None]), "object"),
        (lambda: np.array(["a"]), "U1|str"),
        pytest.param(
            lambda: np.zeros(1, np.longdouble),
            "longdouble|float128",
            marks=pytest.mark.skipif(np.longdouble().itemsize == 8, reason="here it is float64"),
        ),
        (lambda: np.ma.array([1.0]), "(?i:masked)"),
        (lambda: np.matrix([[1.0]]), "matrix"),
    ],
)
def test_unsupported_data(on, make, word):
    for take in (fs.use, fs.jit(lambda x: x, on=on)):
        with pytest.raises(fs.Unsupported, match=rf"(?s)({word}).*test_errors\.py"):
            take(make())


MISTAKES = {
    "bits of floats": (TypeError, lambda x: x & x),
    "difference of booleans": (TypeError, lambda x: (x > 0) - (x > 1)),
    "float index": (IndexError, lambda x: x[1.5]),
    "too many indices": (IndexError, lambda x: x[0, 0]),
    "missing axis": (ValueError, lambda x: fs.sum(x, axis=1)),
    "constant out of range": (OverflowError, lambda x: x.astype(np.int8) + 300),
    "unknown boundary": (ValueError, lambda x: fs.stencil(lambda n: n[0], x, boundary="edgy")),
    "branches differ": (TypeError, lambda x: fs.cond(x[0] > 0, lambda: (x, x), lambda: x)),
    "state changes form": (TypeError, lambda x: fs.for_loop(0, x.shape[0], lambda i, s: (s, s), x)),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_found_while_tracing(on, name):
    kind, function = MISTAKES[name]
    with pytest.raises(kind, match=rf"test_errors\.py:{function.__code__.co_firstlineno}"):
        fs.jit(function, on=on)(sample(3))


def test_no_traced_value_escapes(on):
    kept, x = [], sample(3)
    keep = lambda value: kept.append(value) or value + 1
    with pytest.raises(fs.Unsupported, match=r"test_errors\.py"):
        fs.run(fs.map(keep, x), on=on)
    assert kept == []
    assert_same(fs.jit(keep, on=on)(x), x + 1)
    assert len(kept) == 1 and kept[0] is x


def test_an_exception_from_a_scalar_function_leaves_no_trace_open(on):
    with pytest.raises(ZeroDivisionError):
        fs.jit(lambda x: fs.map(lambda v: 1 // 0, x), on=on)(sample(3))
    assert_same(fs.run(fs.use(sample(3)) + 1, on=on), sample(3) + 1)


def _positive(a):
    assert a > 0
    return a


def _doubled_until_one(a):
    while a < 1:
        a = a * 2
    return a


def _read_in_steps(x, at):
    total = 0.0
    for step in range(at.shape[0]):
        total = total + x[at[step]]
    return total


def _read_in_a_branch(x, at):
    return fs.map(lambda a: x[5] if a == 0 else 1.0, at)


#: Each fails, or never ends, at any item of `at`, which holds zeros. `x` is empty.
RISKY = {
    "gather": lambda x, at: x[fs.stack([at, at])],
    "cancelled": lambda x, at: x[fs.arange(at.shape[0]) * 0],
    "diagonal": lambda x, at: fs.diagonal(fs.generate(at.shape * 2, lambda i, j: x[i - j])),
    "map": lambda x, at: fs.map(lambda a: x[a], at),
    "branch": _read_in_a_branch,
    "fold": lambda x, at: fs.generate(3, lambda i: x[at + i].sum()),
    "fold in a map": lambda x, at: fs.map(lambda a: x[a + fs.arange(3)].sum(), at),
    "scan": lambda x, at: fs.cumsum(x[at]),
    "scatter": lambda x, at: fs.scatter(x, at, 1.0),
    "steps": _read_in_steps,
    "assertion": lambda x, at: fs.map(lambda a: fs.map(_positive, a * fs.arange(3)).sum(), at),
    "endless": lambda x, at: fs.map(_doubled_until_one, at),
}


@pytest.mark.parametrize("name", RISKY)
def test_what_fails_for_every_item_is_harmless_with_none(on, name):
    program = lambda x, n: RISKY[name](x, fs.zeros(n, np.int64))
    compiled, x = fs.jit(program, on=on), np.zeros(0)
    assert not np.any(compiled(x, 0))
    if name != "endless":
        with pytest.raises(AssertionError if name == "assertion" else IndexError):
            compiled(x, 2)
