import gc
import types
import weakref

import numpy as np
import pytest

import hand_plans
from fissile.backends.cpu.dispatch import ABSENT, Dispatcher, Static

X = np.arange(4.0)
PATTERN = float, np.ndarray, np.ndarray


@pytest.fixture(scope="module")
def axpy():
    executable = hand_plans.axpy()
    executable([1.0, X, X])
    return executable


@pytest.fixture
def dispatcher():
    return Dispatcher(lambda *args, **kwargs: ("fallback", len(args), *kwargs))


def is_native(result):
    return isinstance(result, np.ndarray)


def test_only_matching_calls_run_natively(dispatcher, axpy):
    dispatcher.add(PATTERN, axpy)
    np.testing.assert_array_equal(dispatcher.call(2.0, X, X), 3 * X)
    for first, second in [(2, X), (np.float64(2), X), (2.0, X[None]), (2.0, X.view(np.recarray))]:
        assert dispatcher.call(first, second, X) == ("fallback", 3)
    assert dispatcher.call(2.0, X) == ("fallback", 2)
    assert dispatcher.call(2.0, X, X, out=X) == ("fallback", 3, "out")
    with pytest.raises(ValueError, match="item 1 is -1"):
        dispatcher.call(2.0, -X, X)


def test_static_and_hidden_arguments_and_the_forms_of_results(dispatcher, axpy):
    hidden = np.ones(4)
    dispatcher.add([Static("tuple"), np.float64, np.ndarray], axpy, [hidden], "tuple")
    dispatcher.add([Static(len), np.float64, np.ndarray], axpy, [hidden], lambda r: {"y": r})
    hidden[:] = 10
    result = dispatcher.call("tuple", np.float64(1), X)
    assert type(result) is tuple and result[0].tolist() == [10, 11, 12, 13]
    assert dispatcher.call(len, np.float64(0), X)["y"][0].tolist() == [10] * 4
    assert dispatcher.call(abs, np.float64(0), X) == ("fallback", 3)


def test_guards(dispatcher, axpy):
    names, cell = {"a": X}, types.CellType(X)
    dispatcher.add(PATTERN, axpy, guards=[(names, "a", X), (names, "b", ABSENT), (cell, X)])
    for changed in ({"a": X.copy()}, {}, {"a": X, "b": None}, {"a": X, "c": 1}):
        names.clear()
        names.update(changed)
        assert is_native(dispatcher.call(1.0, X, X)) == ("c" in changed)
    empty = {}
    dispatcher.add(PATTERN, axpy, guards=[(empty,), (cell, X)])
    empty[0] = 0
    assert not is_native(dispatcher.call(1.0, X, X))
    empty.clear()
    assert is_native(dispatcher.call(1.0, X, X))
    del cell.cell_contents
    assert not is_native(dispatcher.call(1.0, X, X))


def test_a_program_with_no_variant_yet_goes_to_the_fallback(dispatcher):
    dispatcher.add(PATTERN, hand_plans.axpy())
    assert dispatcher.call(1.0, X, X) == ("fallback", 3)


def test_a_cycle_through_the_native_callable_is_collected(axpy):
    class Owner:
        def __init__(self):
            dispatcher = Dispatcher(self.__init__)
            dispatcher.add(PATTERN, axpy, finish=lambda results: self)
            self.call = dispatcher.call

    owner = Owner()
    assert owner.call(1.0, X, X) is owner
    owner = weakref.ref(owner)
    gc.collect()
    assert owner() is None
