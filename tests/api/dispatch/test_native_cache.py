import dataclasses
import gc
import types
import weakref

import numpy as np
import pytest

import fissile as fs
from fissile.api.arguments import Parameters
from fissile.runtime.hosts import CpuContext
from support.devices.spare_device import Spare
from support.programs import hand_plans

X = np.arange(4.0)


@pytest.fixture(autouse=True)
def general_calls(monkeypatch):
    """Grows at each call that is not native. Every program on the CPU is `a * x + y`."""
    calls, bind = [], Parameters.bind
    monkeypatch.delenv("FISSILE_DEVICE", raising=False)
    monkeypatch.setattr(CpuContext, "load", lambda *_: hand_plans.axpy())
    monkeypatch.setattr(Parameters, "bind", lambda *args: calls.append(1) or bind(*args))
    return calls


def axpy(a, x, y, *rest):
    return a * x + y


@pytest.mark.parametrize("rest", [(), (None, "name", axpy)])
@pytest.mark.parametrize("wrap", [lambda r: r, lambda r: (r,), lambda r: {"r": [r, None]}])
def test_only_the_first_call_goes_through_python(general_calls, rest, wrap):
    f = fs.jit(lambda *args: wrap(axpy(*args)))
    for a in (1.0, 2.0, 3.0):
        result, expected = f(a, X, X, *rest), wrap(a * X + X)
        assert type(result) is type(expected)
        np.testing.assert_equal(result, expected)
    assert len(general_calls) == 1


@pytest.mark.parametrize("dtype", ["=f8", ">f8"])
def test_changes_to_a_hidden_array_are_seen(general_calls, dtype):
    y = np.zeros(4, dtype)
    f = fs.jit(lambda a, x: axpy(a, x, y))
    for step in range(3):
        y[:] = step
        np.testing.assert_array_equal(f(1.0, X), X + step)
    assert len(general_calls) == 1


@pytest.mark.parametrize("resident", [False, True])
def test_immutable_arrays_skip_python_too(general_calls, resident):
    hidden, y = fs.array(X), fs.array(X)
    f = fs.jit(lambda a, x: axpy(a, x, hidden), resident=resident)
    for step in range(1, 4):
        y = f(1.0, y if resident else fs.array(y))
        assert isinstance(y, fs.Array) == resident
        np.testing.assert_array_equal(np.asarray(y), X * (step + 1))
    assert len(general_calls) == 1
    on_a_device = fs.run(fs.use(X) * 5, on=Spare(), resident=True)
    np.testing.assert_array_equal(np.asarray(f(1.0, on_a_device)), X * 6)


def test_a_static_argument_that_can_change_is_looked_at_each_time(general_calls):
    options = dataclasses.make_dataclass("Options", ["size"], eq=False)(1)
    f = fs.jit(lambda a, x, y, options: axpy(a, x, y), static="options")
    f(1.0, X, X, options), f(1.0, X, X, options)
    assert len(general_calls) == 1
    options.size = 2
    f(1.0, X, X, options)
    assert len(general_calls) == 2


def test_keywords_nests_and_equal_statics_skip_python_too(general_calls):
    Pair = dataclasses.make_dataclass("Pair", ["x", "y"])
    f = fs.jit(lambda a, rest, shape: axpy(a, rest["p"][0].x, rest["p"][0].y), static="shape")
    for step in range(3):
        result = f(shape=(1, int("1000")), rest={"p": [Pair(X, X * step), None]}, a=2.0)
        np.testing.assert_array_equal(result, X * (2 + step))
    assert len(general_calls) == 1
    for rest in ({"p": [Pair(X, X)]}, {"p": (Pair(X, X), None)}, {"p": [Pair(X, X)], "q": None}):
        f(shape=(1, 1000), rest=rest, a=2.0)
    assert len(general_calls) == 4


def test_a_hidden_array_is_found_afresh_natively(general_calls):
    held = {"layers": [types.SimpleNamespace(y=X)]}
    f = fs.jit(lambda a, x: axpy(a, x, held["layers"][0].y))
    for step in range(3):
        held["layers"][0].y = X * step
        np.testing.assert_array_equal(f(1.0, X), X * (step + 1))
    assert len(general_calls) == 1


def test_a_warm_function_is_still_inlined_under_a_trace():
    f = fs.jit(axpy)
    f(1.0, X, X), f(1.0, X, X)
    assert fs.jit(lambda x: isinstance(f(1.0, x, x), fs.Acc), on="reference")(X)


def test_a_change_of_the_default_device_is_noticed(monkeypatch):
    f = fs.jit(axpy)
    f(1.0, X, X)
    monkeypatch.setenv("FISSILE_DEVICE", "abacus")
    with pytest.raises(ValueError, match="abacus"):
        f(1.0, X, X)


def test_a_warm_function_can_be_collected():
    f = fs.jit(axpy)
    f(1.0, X, X), f(1.0, X, X)
    f = weakref.ref(f)
    gc.collect()
    assert f() is None
