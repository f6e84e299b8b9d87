import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fissile as fs
from fissile.ir.array import UNKNOWN
from fissile.ir.array.walk import postorder
from fissile.language.trace.scope import Scope
from fissile.language.tracing import close, is_tracing
from support.traced import call, same, traced, value

X = np.arange(4.0)


def test_an_array_used_twice_is_one_input():
    found = close(fs.use(X) + fs.use(X) * X)
    assert len(found.program.inputs) == 1
    assert np.shares_memory(found.hidden[0], X)


def test_data_lives_as_long_as_its_expression():
    data = np.ones(3)
    alive, expression = weakref.ref(data), fs.use(data) + 1
    del data
    assert alive() is not None
    del expression
    gc.collect()
    assert alive() is None


def test_closed_over_arrays_follow_the_arguments_and_have_no_fixed_extents():
    table = np.ones(4, np.int8)
    inputs = traced(lambda x, unused: x * table, X, 1).program.inputs
    assert [node.dtype for node in inputs] == [np.float64, np.int64, np.int8]
    assert inputs[2].extents == (UNKNOWN,)


def test_results_keep_their_nest():
    got = call(lambda x: {"name": "sum", "values": [x.sum(), 3, None]}, X)
    assert got == {"name": "sum", "values": [6.0, 3, None]}
    assert type(got["values"][1]) is np.int64


def test_extents_are_integers_outside_jit_and_weak_inside():
    assert (fs.use(np.zeros((3, 1))) + X)[1:].shape == (2, 4)
    same(call(lambda x: x.shape[0] * x, np.ones(2, np.float32)), np.full(2, 2, np.float32))


def test_sharing_is_kept_and_depth_is_no_limit():
    def deep(x):
        for _ in range(3000):
            x = x + x
        return x

    assert len(postorder(traced(deep, X).program.roots)) < 3010


def test_array_nodes_have_the_users_line():
    def f(x):
        return fs.map(abs, x[1:] * 2).sum()

    nodes = [n for n in postorder(traced(f, X).program.roots) if n.rank and n.operands][1:]
    assert {node.line for node in nodes} == {(__file__, f.__code__.co_firstlineno + 1)}


@pytest.mark.parametrize(
    "enter",
    [
        lambda leak: fs.map(leak, X),
        lambda leak: fs.fold(lambda a, b: leak(a), 0, X),
        lambda leak: fs.cond(True, lambda: leak(fs.use(X)), lambda: X),
        lambda leak: fs.for_loop(0, 2, lambda i, s: leak(s), X),
    ],
)
def test_a_value_cannot_be_stored_outside_the_function_that_has_it(enter):
    leaked = []
    with pytest.raises(fs.Unsupported) as caught:
        enter(lambda x: leaked.append(x) or x)
    assert __file__ in str(caught.value)
    assert not leaked and not is_tracing()
    same(call(lambda x: x + 1, X), X + 1)


def test_an_escaped_value_is_refused():
    with Scope("guarded"):
        escaped = fs.use(X) + 1
    for misuse in (lambda v: v + 1, close, bool, lambda v: traced(lambda x: x + v, X)):
        with pytest.raises(TypeError, match="escaped") as caught:
            misuse(escaped)
        assert __file__ in str(caught.value)


def test_a_value_cannot_cross_to_another_thread():
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(fs.Unsupported, match="cannot call your function"):
            traced(lambda x: pool.submit(lambda: x + 1).result(), X)
        with Scope("guarded"), pytest.raises(TypeError, match="escaped"):
            pool.submit(abs, fs.use(X) + 1).result()


def test_a_traced_value_cannot_be_computed_early():
    with pytest.raises(TypeError, match="still being traced"):
        traced(lambda x: close(x + 1), X)


@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        ("1 if n else 0", "fs.cond.*fs.while_loop"),
        ("int(n)", "fs.cond.*fs.while_loop"),
        ("float(n)", "astype"),
        ("range(n)", "fs.while_loop.*fs.cond"),
        ("len(x)", r"x.shape\[0\]"),
        ("list(x)", "fs.while_loop"),
        ("X[n]", "fs.use"),
        ("np.asarray(x)", "fissile's functions"),
    ],
)
def test_python_without_source_cannot_look_at_a_run_time_value(misuse, advice):
    with pytest.raises(TypeError, match=advice):
        traced(eval(f"lambda x, n: {misuse}"), X, 1)


def test_an_array_of_known_length_can_be_unpacked():
    first, second = fs.use(np.eye(2))
    same(value(first - second), np.array([1.0, -1.0]))
