import copy
import dataclasses
import inspect
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fissile as fs

X = np.arange(6, dtype=np.float32)


class Point(NamedTuple):
    x: object
    y: object


@dataclasses.dataclass(frozen=True)
class Options:
    sizes: tuple


@pytest.fixture
def traces():
    start = fs.stats().traces
    return lambda: fs.stats().traces - start


def test_it_traces_for_types_and_ranks_only(on, traces):
    drop = fs.jit(lambda x, n: x[n:], on=on)
    for n in range(100):
        x = np.arange(2.0 * n + 3)
        assert_array_equal(drop(x, n), x[n:])
    assert traces() == 1
    assert_array_equal(drop(X, 1), X[1:], strict=True)
    assert_array_equal(drop(X.reshape(3, 2), 1), X.reshape(3, 2)[1:], strict=True)
    assert traces() == 3


def test_as_a_decorator():
    @fs.jit
    def bare(x, k=2):
        """Its doc."""

    @fs.jit(on="reference")
    def with_options(x):
        return -x

    assert (bare.__name__, bare.__doc__) == ("bare", "Its doc.")
    assert str(inspect.signature(bare)) == "(x, k=2)"
    assert_array_equal(with_options(X), -X)
    with pytest.raises(TypeError, match="takes a function"):
        fs.jit("cpu")


def test_keywords_and_defaults(on, traces):
    f = fs.jit(lambda x, scale=2, *, axis=-1: fs.sum(x * scale, axis=axis), on=on)
    assert [f(X, 3), f(X, scale=4), f(scale=5, x=X)] == [45, 60, 75]
    assert traces() == 1
    assert f(X) == 30
    with pytest.raises(TypeError, match="unexpected keyword argument 'nope'"):
        f(X, nope=1)


@pytest.mark.parametrize("static", ["k", 1, -1, ("k",), [1]])
def test_static_by_name_or_position(static, traces):
    f = fs.jit(lambda x, k: sum([x] * k), on="reference", static=static)
    assert [f(1, 2), f(2, k=2), f(k=3, x=1)] == [2, 4, 3]
    assert traces() == 2


def test_static_among_variable_arguments():
    f = fs.jit(lambda *a, **k: a[0] * len([0] * a[1] * k["n"]), on="reference", static=(1, "n"))
    assert f(5, 2, n=3) == 30


@pytest.mark.filterwarnings("ignore:.*keeps being compiled")
def test_static_values_that_python_calls_equal_differ(traces):
    f = fs.jit(lambda k: repr(k), on="reference", static="k")
    values = [1, 1.0, True, np.int8(1), 0.0, -0.0, (1,), (1.0,), float("nan")]
    values += [Options((1,)), Options((True,))]
    assert [f(value) for value in values] == [repr(value) for value in values]
    f(float("nan"))
    assert traces() == len(values)


def test_bad_static():
    with pytest.raises(ValueError, match="'n', which is not in"):
        fs.jit(lambda x: x, static="n")
    with pytest.raises(ValueError, match="1, which is not in"):
        fs.jit(lambda x: x, static=1)
    with pytest.raises(TypeError, match="(?s)'k' must be hashable.*test_jitting.py"):
        fs.jit(lambda k: k, static="k")([1])


def test_functions_strings_and_none_are_static(traces):
    @fs.jit(on="reference")
    def f(x, g, how, bias):
        return (g(x) if how == "apply" else x) + (0 if bias is None else bias)

    assert [f(-2, abs, "apply", None), f(-3, abs, "apply", None)] == [2, 3]
    assert traces() == 1
    assert [f(-2, abs, "skip", None), f(-2, abs, "skip", 5)] == [-2, 3]


def test_nests(on):
    @fs.jit(on=on)
    def f(options, points):
        return {"sum": [points[0].x + points[0].y * options["k"]], "last": points[1], "no": None}

    result = f({"k": 2}, [Point(X, X), Point(1, 2.5)])
    assert_array_equal(result["sum"][0], 3 * X, strict=True)
    assert result["last"] == Point(1, 2.5) and type(result["last"]) is Point
    assert result["no"] is None


@pytest.mark.parametrize("k", [True, 2, 2.5, np.float64(2), np.array(2.0), np.int64(2)])
def test_python_scalars_are_weak_and_numpys_are_strong(on, k):
    assert_array_equal(fs.jit(lambda x, k: x * k, on=on)(X, k), X * k, strict=True)


def test_an_integer_of_up_to_64_bits(on):
    f = fs.jit(lambda n: n + 0, on=on)
    edges = [2**63 - 1, 2**63, -(2**63), 2**64 - 1, 5, 2**63 + 5]
    assert [f(n).item() for n in edges] == edges
    for n in (2**64, -(2**63) - 1, 10**5000):
        with pytest.raises(OverflowError, match="more than 64 bits"):
            f(n)


def test_a_refused_argument_leaves_the_function_usable(on):
    f = fs.jit(lambda x: x + 1, on=on)
    assert_array_equal(f(X), X + 1)
    for bad in (object(), np.array(["a"]), np.ma.array(X)):
        with pytest.raises((TypeError, fs.Unsupported)):
            f(bad)
    for good in (X.astype(">f4"), fs.array(X), fs.use(X - 1) + 1):
        assert_array_equal(f(good), X + 1, strict=True)


def test_methods():
    class Model:
        def __init__(self, weights):
            self.weights = weights

        @fs.jit(on="reference", static="times")
        def apply(self, x, times=1):
            return sum([x * self.weights] * times)

    @dataclasses.dataclass
    class Record:
        weight: float

        @fs.jit(on="reference")
        def apply(self, x):
            return x * self.weight

    assert_array_equal(Model(X).apply(X), X * X)
    assert_array_equal(Model.apply(Model(-X), X, times=2), -2 * X * X)
    record = Record(2.0)
    assert record.apply(3) == 6
    record.weight = 4.0
    assert record.apply(3) == 12


def test_it_is_inlined_while_tracing(on, traces):
    double = fs.jit(lambda x: x * 2, on=on)
    assert_array_equal(fs.jit(lambda x: fs.map(double, double(x)), on=on)(X), 4 * X)
    assert traces() == 1


def test_closed_over_arrays_are_read_at_each_call(on):
    weights = np.ones(6, np.float32)
    f = fs.jit(lambda x: fs.sum(x * weights), on=on)
    assert f(X) == 15
    weights[:] = 2
    assert f(X) == 30


def test_resident_results(on):
    f = fs.jit(lambda x: x + 1, on=on, resident=True)
    result = f(f(X))
    assert isinstance(result, fs.Array)
    assert_array_equal(np.asarray(result), X + 2)


def test_racing_threads_trace_once(on, traces):
    f, start = fs.jit(lambda x, k: x * k, on=on), threading.Barrier(8)

    def call(k):
        start.wait()
        return [f(X, k)[1] for _ in range(20)]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(8))) == [[k] * 20 for k in range(8)]
    assert traces() == 1


@fs.jit(on="reference")
def decorated(x):
    return x + 1


def test_a_jitted_function_can_be_pickled_and_copied():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    rounded = fs.jit(round, on="reference", static="ndigits")
    assert rounded(1.26, 1) == 1.3
    for again in (pickle.loads(pickle.dumps(rounded)), copy.deepcopy(rounded)):
        assert again(1.26, ndigits=1) == 1.3
