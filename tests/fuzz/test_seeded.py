"""The short run: the same random programs each time, between guard pages."""

import os
import pkgutil

import pytest

from fissile.backends.cpu import targets
from fuzz import checking, programs
from fuzz.runner import Runner

_AT_ONCE = 10


@pytest.fixture(scope="module")
def run():
    with Runner(os.environ["FISSILE_CACHE_DIR"]) as runner:
        yield runner


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "seeds"),
    [
        pytest.param(on, seeds[at : at + _AT_ONCE], id=f"{on}-{seeds[at]}")
        for on, seeds in (*programs.SEEDED.items(), *programs.SEEDED_LOOPS.items())
        for at in range(0, len(seeds), _AT_ONCE)
    ],
)
def test_random_programs_agree_with_numpy(run, where, seeds):
    if "sse2" in where and not targets.runs_here(targets.named("avx2")):
        where = "cpu"
    passed = 0
    for seed in seeds:
        case = programs.case(seed, where)
        verdict = run(case)
        again = f"python3 dev.py fuzz --on {case.on} --seed {seed} --programs 1"
        assert not verdict.failed, f"{verdict.kind}; to shrink it: {again}\n{verdict.details}"
        passed += verdict.kind == "passed"
    assert passed > len(seeds) / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "seeds"), [("reference", range(20)), ("passes", range(1000, 1008))]
)
def test_the_derivatives_of_random_programs_agree_with_differences(run, where, seeds):
    verdicts = {seed: run(programs.differentiated(seed, where)) for seed in seeds}
    for seed, verdict in verdicts.items():
        again = f"python3 dev.py fuzz --derivatives --on {where} --seed {seed} --programs 1"
        assert not verdict.failed, f"{verdict.kind}; to shrink it: {again}\n{verdict.details}"
    assert sum(verdict.kind == "passed" for verdict in verdicts.values()) > len(seeds) / 2


@pytest.mark.parametrize("name", checking.SQUEEZED)
def test_what_is_squeezed_still_exists(name):
    assert pkgutil.resolve_name(f"fissile.{name}") != checking.SQUEEZED[name]
