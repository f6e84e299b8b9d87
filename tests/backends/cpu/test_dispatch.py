import gc
import sys
import types
import weakref

import numpy as np
import pytest

from fissile.backends.cpu.dispatch import Dispatcher
from fissile.ir import guards
from fissile.ir.guards import ABSENT, Fetch, Guard
from support.programs import hand_plans

X = np.arange(4.0)
TYPES = float, np.ndarray, np.ndarray
ARGS = [Guard(at, None, Fetch.ARGUMENT, at, guards.Test.TYPE, cls) for at, cls in enumerate(TYPES)]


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
    dispatcher.add(3, (), ARGS, ARGS, axpy)
    np.testing.assert_array_equal(dispatcher.call(2.0, X, X), 3 * X)
    for first, second in [(2, X), (np.float64(2), X), (2.0, X[None]), (2.0, X.view(np.recarray))]:
        assert dispatcher.call(first, second, X) == ("fallback", 3)
    assert dispatcher.call(2.0, X) == ("fallback", 2)
    assert dispatcher.call(2.0, X, X, out=X) == ("fallback", 3, "out")
    with pytest.raises(ValueError, match="item 1 is -1"):
        dispatcher.call(2.0, -X, X)


def test_keywords_and_the_forms_of_results(dispatcher, axpy):
    dispatcher.add(3, (), ARGS, ARGS, axpy, "tuple")
    dispatcher.add(1, ("x", "y"), ARGS, ARGS, axpy, lambda results: {"z": results})
    result = dispatcher.call(1.0, X, X)
    assert type(result) is tuple and result[0].tolist() == [0, 2, 4, 6]
    assert dispatcher.call(0.0, x=X, y=X)["z"][0].tolist() == [0, 1, 2, 3]
    assert dispatcher.call(0.0, y=X, x=X) == ("fallback", 1, "y", "x")


FIRST = Guard(3, X, Fetch.SELF, None, guards.Test.IS, X)
COLUMNS = np.zeros((256, 300), order="F")
BY_ROWS = [COLUMNS.T, COLUMNS[:, :9], COLUMNS[::-1]]
TESTS = {
    "IS": (X, [X], [X.copy(), ABSENT]),
    "TYPE": (float, [1.5], [1, np.float64(1)]),
    "ARRAY": ((X.dtype, 1, False), [X[::2]], [X[None], X.astype("f4"), 1.0, ABSENT]),
    "ARRAY by rows": ((X.dtype, 2, False), BY_ROWS, [COLUMNS]),
    "ARRAY by columns": ((X.dtype, 2, True), [COLUMNS, COLUMNS[1:]], BY_ROWS),
    "SAME": (FIRST, [X], [X.copy()]),
    "LENGTH": (2, [[1, 2], (3, 4)], [[], (1, 2, 3)]),
    "ITEMS": ((X, None), [[X, None], (X, None)], [[None, X], [X]]),
    "KEYS": (("a", "b"), [{"a": 1, "b": 2}], [{"b": 2, "a": 1}, {"a": 1}]),
}


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("fetch", ["KEY", "INDEX", "ATTRIBUTE", "CELL"])
def test_guards_mean_natively_what_they_do_in_python(dispatcher, axpy, fetch, test):
    expected, good, bad = TESTS[test]
    for value, holds in [(value, True) for value in good] + [(value, False) for value in bad]:
        items = [] if value is ABSENT else [value]
        holder, key = {
            "KEY": (dict(zip("k", items)), "k"),
            "INDEX": (items, 0),
            "ATTRIBUTE": (types.SimpleNamespace(**dict(zip("k", items))), "k"),
            "CELL": (types.CellType(*items), None),
        }[fetch]
        both = [FIRST, Guard(4, holder, Fetch[fetch], key, guards.Test[test.split()[0]], expected)]
        dispatcher.add(3, (), ARGS + both, ARGS, axpy)
        references = sys.getrefcount(value)
        assert is_native(dispatcher.call(1.0, X, X)) == holds
        assert sys.getrefcount(value) == references
        assert (guards.matched(ARGS + both, (1.0, X, X)) is not None) == holds


def test_an_interrupt_during_a_guard_reaches_the_caller(dispatcher, axpy):
    class Interrupting:
        def __getattr__(self, name):
            raise KeyboardInterrupt

    for guard in (
        Guard(3, Interrupting(), Fetch.ATTRIBUTE, "k", guards.Test.IS, None),
        Guard(3, X, Fetch.SELF, None, guards.Test.NONE, None, lambda _: Interrupting().k),
    ):
        dispatcher.add(3, (), [*ARGS, guard], ARGS, axpy)
        with pytest.raises(KeyboardInterrupt):
            dispatcher.call(1.0, X, X)


def test_a_program_with_no_variant_yet_goes_to_the_fallback(dispatcher):
    dispatcher.add(3, (), ARGS, ARGS, hand_plans.axpy())
    assert dispatcher.call(1.0, X, X) == ("fallback", 3)


def test_a_cycle_through_the_native_callable_is_collected(axpy):
    class Owner:
        def __init__(self):
            dispatcher = Dispatcher(self.__init__)
            dispatcher.add(3, (), ARGS, ARGS, axpy, finish=lambda results: self)
            self.call = dispatcher.call

    owner = Owner()
    assert owner.call(1.0, X, X) is owner
    owner = weakref.ref(owner)
    gc.collect()
    assert owner() is None
