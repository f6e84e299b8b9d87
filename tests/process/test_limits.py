"""Past a limit the refusal is quick, names the user's line and says what to write instead."""

import json
import sys
from functools import partial

import numpy as np
import pytest

import fissile as fs
from fissile.language.trace import limits, scope

HUGE = 10**15


def refused(kind, words, function, *args, on="reference"):
    with pytest.raises(kind, match=words) as caught:
        fs.jit(function, on=on)(*args)
    assert "test_limits.py:" in str(caught.value)


@pytest.mark.parametrize(
    "function",
    [
        lambda n: fs.repeat(fs.arange(3), n),
        lambda n: fs.filter(lambda item: item > 0, fs.arange(n)),
        lambda n: fs.cumsum(fs.arange(n))[::2],
        lambda n: fs.generate(2, lambda i: fs.sort(-fs.arange(n + i))[1]),
    ],
)
def test_a_huge_array_is_a_memory_error_on_the_cpu(function):
    line = function.__code__.co_firstlineno
    refused(MemoryError, rf"PiB.*\n  at .*:{line}\n", function, HUGE, on="cpu")


def test_a_cpu_memory_error_names_the_line_of_the_array_that_does_not_fit(monkeypatch):
    def function(n):
        large = fs.compute(fs.arange(n))
        return large[::-1][:2] + 1

    monkeypatch.delenv("FISSILE_CHECK")
    for _ in ("compiled", "from the cache"):
        refused(MemoryError, "large = ", function, HUGE, on="cpu")


def test_the_cpu_takes_as_many_axes_as_numpy():
    x = np.arange(4).reshape((1,) * 62 + (2, 2))
    assert np.array_equal(fs.jit(lambda x: x + 1, on="cpu")(x), x + 1)
    refused(ValueError, "at most 64 axes", lambda x: x[None], x)
    refused(ValueError, "at most 64 axes", lambda: fs.zeros((1,) * 1000))


def test_a_nest_of_loops_that_would_unroll_a_million_times_is_refused_early(monkeypatch):
    def function(x):
        items = []
        for i in range(1000):
            for j in range(1000):
                items.append({"value": x + i * j})
        return items

    # Past this limit, the refusal would have other words.
    monkeypatch.setattr(limits, "MOST_VALUES", limits.MOST_VALUES // 10)
    refused(fs.Unsupported, "To make it a run-time loop", function, 1.0)


def test_a_recursion_that_branches_is_refused_long_before_the_limit(monkeypatch):
    def twice(x, depth):
        return twice(x + 1, depth - 1) * twice(x * 2, depth - 1) if depth else x

    def unevenly(x, depth):
        return unevenly(x + 1, depth - 1) + unevenly(x * 2, depth - 2) if depth > 0 else x

    def in_a_loop(x, depth):
        for k in range(3 if depth else 0):
            x = in_a_loop(x * 2 + k, depth - 1)
        return x

    admitted, admit = [], limits.admit
    monkeypatch.setattr(limits, "admit", lambda node: admitted.append(1) or admit(node))
    for function, depth in ((twice, 20), (unevenly, 30), (in_a_loop, 14)):
        admitted.clear()
        refused(fs.Unsupported, "too large", partial(function, depth=depth), np.ones(3))
        assert len(admitted) < limits.MOST_VALUES // 5


def test_a_recursion_that_branches_only_in_its_deepest_levels_is_not_refused(monkeypatch):
    def tree(x, depth):
        if depth > 10:
            return tree(x + 1, depth - 1)
        return tree(x + 1, depth - 1) + tree(x * 2, depth - 1) if depth else x + 1 + 2 + 3 + 4 + 5

    monkeypatch.setattr(limits, "MOST_VALUES", 20_000)
    assert fs.jit(lambda x: tree(x, 25), on="reference")(np.zeros(1)) == tree(0, 25)


@pytest.mark.parametrize("power", [0, 1, 2])
def test_a_recursion_that_grows_as_a_polynomial_is_not_taken_to_branch(monkeypatch, power):
    def deeper(x, depth):
        x = deeper(x, depth - 1) if depth > 1 else x
        for _ in [None] * ((400, 25, 1)[power] * depth**power):
            x = x + 1
        return x

    monkeypatch.setattr(limits, "MOST_VALUES", 20_000)
    assert fs.jit(lambda x: deeper(x, 35), on="reference")(np.zeros(1)) == deeper(0, 35)


def test_any_other_way_to_make_a_huge_program_meets_a_limit(monkeypatch):
    for name in ("MOST_VALUES", "_DEEPEST", "MOST_STEPS"):
        monkeypatch.setattr(limits, name, 300)

    def tree(x, depth=40):
        return tree(x + 1, depth - 1) * tree(x * 2, depth - 1) if depth else x

    refused(fs.Unsupported, "too large.*fs.for_loop", tree, 1.0)
    refused(fs.Unsupported, "too large", lambda x: fs.diff(x, 10**6), np.ones(3))
    with pytest.raises(fs.Unsupported, match="too large"):
        sum(range(10**6), fs.use(np.ones(3)))
    with pytest.raises(fs.Unsupported, match="1,000,000 items apart"):
        list(fs.zeros(10**6))
    assert fs.run(next(iter(fs.ones(10**6))), on="reference") == 1


def test_a_huge_constant_power_of_a_matrix_is_a_loop():
    power = fs.jit(lambda x: fs.linalg.matrix_power(x, HUGE), on="cpu")
    assert len(fs.explain(power, shear := np.array([[1, 1], [0, 1]])).kernels) < 10
    assert power(shear).tolist() == [[1, HUGE], [0, 1]]


def nested(x, depth):
    return fs.cond(x > depth, lambda: x * depth, lambda: nested(x, depth - 1)) if depth else x


def test_nesting_on_the_cpu():
    assert fs.jit(lambda x: nested(x, 50), on="cpu")(3.0) == 6
    deep = lambda x: nested(x, sys.getrecursionlimit())
    refused(fs.Unsupported, "recursion under a run-time condition", deep, 3.0)
    assert not scope.scopes()


def test_arguments_that_are_too_many_or_have_no_end():
    refused(fs.Unsupported, "10,000 separate.*np.array", lambda xs: xs[0], [np.ones(1)] * 20_000)
    (loop := []).append(loop)
    assert fs.jit(lambda xs: len(xs[0][0]), on="reference")(loop) == 1


NAME = '名 "\\\n*/ %s {0} </script> \0 \udc80'


@pytest.mark.any_width
def test_any_name_will_do_for_a_function_or_a_field(on, tmp_path):
    def function(record):
        assert record[NAME][0] > 0, NAME
        return {NAME: record[NAME] + 1}

    function.__name__ = function.__qualname__ = NAME
    compiled, given = fs.jit(function, on=on), {NAME: np.ones(2)}
    with fs.profile() as profile:
        assert compiled(given)[NAME].tolist() == [2, 2]
    with pytest.raises(AssertionError) as caught:
        compiled({NAME: np.zeros(2)})
    assert caught.value.args == (NAME,)
    profile.save(page := tmp_path / "profile.html")
    profile.save(trace := tmp_path / "profile.json")
    assert json.loads(trace.read_text())
    for html in (page.read_text("utf-8"), fs.explain(compiled, given)._repr_html_()):
        assert "{0} </script>" not in html
