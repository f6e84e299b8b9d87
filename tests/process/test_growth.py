"""The compiler's work, counted in its Python calls, grows in step with the program."""

import itertools
import runpy
import sys

import numpy as np
import pytest

from fissile.backends.cpu import targets
from fissile.backends.cpu.emit import emit_units
from support.plans import strategy

X = np.ones(4)


def _lines(template, count):
    return "".join(template.format(k=k + 2) for k in range(count))


def _nest(header, depth, body):
    lines = [f"{' ' * k} {line}\n" for k in range(depth) for line in header.format(k=k).split("\n")]
    indices = ", ".join(f"i{k}" for k in range(depth))
    return "".join(lines) + f"{' ' * depth} {body.format(indices, indices.replace(',', ' +'))}\n"


#: By name: from a size to the source of a function's parameters and body, and its arguments.
WIDE = {
    "conditional updates": lambda n: (
        "a, b):\n for i in range(len(a)):\n" + _lines("  if a[i] > {k}: b[i] += 1\n", n),
        [X, X.copy()],
    ),
    "branches on arrays": lambda n: (
        "a, x):\n" + _lines(" if x > {k}: a = a * {k}\n", n) + " return a",
        [X, 1.0],
    ),
    "early returns": lambda n: (
        "x):\n" + _lines(" if x < {k}: return x * {k}\n", n) + " return x",
        [1.0],
    ),
    "arguments": lambda n: ("*xs):\n return sum(xs)", [X.copy() for _ in range(n)]),
    "written arguments": lambda n: ("*xs):\n for x in xs: x += 1", [X.copy() for _ in range(n)]),
    "results": lambda n: (f"x):\n return [x * k for k in range(2, {n + 2})]", [X]),
}
DEEP = {
    "whiles": lambda n: (
        "x):\n" + _nest("while x < 99 - {k}:\n x += 1.0", n, "pass") + " return x",
        [1.0],
    ),
    "sums": lambda n: (
        "a, m):\n t = 0\n" + _nest("for i{k} in range(m):", n, "t += a[({1}) % 4]") + " return t",
        [X, 1],
    ),
    "serial writes": lambda n: (
        "a, m):\n" + _nest("for i{k} in range(m):", n, "a[({1}) % 4] += a[0]"),
        [X.copy(), 1],
    ),
    "parallel writes": lambda n: (
        "a):\n" + _nest("for i{k} in range(a.shape[{k}]):", n, "a[{0}] += 1"),
        [np.ones((2,) * n)],
    ),
}


@pytest.fixture
def work(tmp_path, monkeypatch):
    """Of converting, tracing, optimising, lowering and emitting."""
    monkeypatch.setenv("FISSILE_CHECK", "0")

    def count(family, size):
        source, args = family(size)
        (file := tmp_path / f"size{size}.py").write_text(f"def f({source}\n")
        function, calls = runpy.run_path(str(file))["f"], itertools.count()
        sys.setprofile(lambda *_: next(calls))
        try:
            emit_units(strategy(function, *args).plan.module, targets.host())
        finally:
            sys.setprofile(None)
        return next(calls)

    def after_imports(family, *sizes):
        count(family, 2)
        return [count(family, size) for size in sizes]

    return after_imports


@pytest.mark.parametrize("name", WIDE)
def test_work_for_the_cpu_is_near_linear_in_the_length_of_a_program(name, work):
    small, large = work(WIDE[name], 8, 32)
    assert large < 5 * small


@pytest.mark.parametrize("name", DEEP)
def test_work_for_the_cpu_is_at_most_quadratic_in_the_depth_of_a_nest(name, work):
    small, large = work(DEEP[name], 6, 12)
    assert large < 4.5 * small
