"""The fuzzer notices what it must, and outlives it."""

import os

import pytest

from fuzz.cases import Case
from fuzz.runner import Runner
from fuzz.shrinking import shrink

pytestmark = pytest.mark.slow


def case_of(*lines):
    source = "".join(["def f(xp, x1, x2):\n", *[f"    {line}\n" for line in lines]])
    recipes = {"x1": "data((n,), 'i4', 'strided')", "x2": "data((n,), 'i4')"}
    return Case(source, recipes, [[0, 2, 2, "small"], [40, 2, 2, "runs"]], "reference")


def only_in_fissile(statement):
    return case_of("if xp.__name__ == 'fissile':", f"    {statement}", "return x1,")


def test_it_survives_a_crash_and_a_hang():
    with Runner(os.environ["FISSILE_CACHE_DIR"], limit=2) as run:
        assert run(only_in_fissile("__import__('os').abort()")).kind == "crash"
        assert run(only_in_fissile("while True: pass")).kind == "hang"
        assert run(only_in_fissile("x2[0] = 100")).failed
        assert run(case_of("return x1 + x3,")).kind == "invalid"
        assert run(case_of("return x1 + x2,")).kind == "passed"


def test_a_mismatch_is_shrunk_to_a_test():
    lines = ["v3 = xp.cumsum(x2) * 2", "v4 = abs(x1) + len(xp.__name__)", "return v3, v4 - v3"]
    with Runner(os.environ["FISSILE_CACHE_DIR"]) as run:
        verdict = run(case := case_of(*lines))
        assert verdict.kind == "mismatch"
        small, _ = shrink(case, verdict, run)
    assert "cumsum" not in small.source and "abs" not in small.source
    assert "x2" not in small.recipes and len(small.calls) == 1 and small.calls[0][0] <= 3
    compile(small.as_test("shrunk"), "<printed>", "exec")
