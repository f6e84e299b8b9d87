"""An expression that is built again is only recorded, and must not be told from the first."""

import copy
import gc
import pickle
import random
import weakref

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import Map

X, Y = np.arange(1.0, 7), np.linspace(2, 3, 6)


def rebuilt(build):
    build()
    return build()


def run(expression):
    return fs.run(expression, "cpu")


def test_a_rebuilt_expression_makes_no_nodes(monkeypatch):
    def evaluate(x, y):
        return run(fs.sqrt(2 * fs.use(x) + fs.use(y)).sum())

    evaluate(X, Y)
    monkeypatch.setattr(Map, "infer_type", lambda *_: pytest.fail("a node was made"))
    assert evaluate(Y, X + 1) == pytest.approx(np.sqrt(2 * Y + X + 1).sum())


@pytest.mark.parametrize("seed", range(4))
def test_it_reads_each_array_in_its_own_place(seed):
    draw = random.Random(seed)
    for _ in range(12):
        a, b, c = draw.choices([X, Y, X[::-1]], k=3)
        got = run((fs.use(a) - fs.use(b)) / (fs.use(c) + fs.use(a)))
        np.testing.assert_array_equal(got, (a - b) / (c + a))


@pytest.mark.parametrize("data", [X, X.astype(np.int8), X.astype(">f4"), X > 3, X.reshape(2, 3).T])
def test_constants_that_compare_equal_stay_apart(data):
    for constant in (0, 0.0, -0.0, False, 1, 1.0, True) * 2:
        got, expected = run(fs.use(data) * constant), data * constant
        assert (got.dtype, got.tobytes()) == (expected.dtype, expected.tobytes())


def test_an_assignment_changes_only_its_own_handle():
    for _ in range(2):
        a = fs.use(X) + 1
        twin, before = fs.use(X) + 1, a * 2
        a[0] = 9
        a += 1
        assert run(a * 2).tolist() == [20, 8, 10, 12, 14, 16]
        np.testing.assert_array_equal(run(before), (X + 1) * 2)
        np.testing.assert_array_equal(run(twin), X + 1)


def test_a_branch_that_first_touches_it_carries_its_writes():
    for flag in (True, False, True):
        a = fs.use(X) + 1
        fs.cond(fs.use(np.array(flag)), lambda a=a: a.__setitem__(0, 9.0), lambda: None)
        assert run(a)[0] == (9 if flag else 2)


def test_a_function_that_first_touches_it_does_not_own_it():
    a, b = rebuilt(lambda: (fs.use(X) + 1, fs.use(Y) * 3))
    assert run(fs.generate(6, lambda i: a[i])).tolist() == run(a).tolist()
    np.testing.assert_array_equal(fs.jit(lambda x: x + b, on="cpu")(X), X + run(b))


def test_it_reads_the_items_of_now_in_the_shape_of_then():
    for _ in range(2):
        data = X.copy()
        doubled = fs.use(data) * 2
        data[0], data.shape = 5, (2, 3)
        assert run(doubled).tolist() == [10, 4, 6, 8, 10, 12]


def test_an_error_names_the_line_that_recorded_it():
    def powers(exponents):
        return fs.use(np.arange(3)) ** fs.use(exponents)

    assert run(powers(np.arange(3))).tolist() == [1, 1, 4]
    with pytest.raises(ValueError, match="negative") as caught:
        run(powers(-np.arange(3)))
    assert f"{powers.__code__.co_firstlineno + 1}" in str(caught.value)


def test_a_mistake_is_raised_where_it_is_made_each_time():
    for _ in range(2):
        with pytest.raises(ValueError, match="broadcast"):
            fs.use(X) + fs.use(Y[1:])
        with pytest.raises(OverflowError):
            fs.use(X.astype(np.int8)) + 300


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))]
)
def test_it_can_be_copied(clone):
    made = clone(rebuilt(lambda: fs.use(X) + 1))
    assert type(made) is fs.Acc
    np.testing.assert_array_equal(run(made + 1), X + 2)


def test_a_long_chain_needs_no_deep_stack():
    for _ in range(2):
        total = fs.use(X)
        for _ in range(1500):
            total = total + 1
        np.testing.assert_array_equal(fs.run(total, "reference"), X + 1500)


def test_the_forms_keep_no_data():
    data = X.copy()
    alive = weakref.ref(data)
    run(fs.use(data) * 5 - 1)
    del data
    gc.collect()
    assert alive() is None
