"""The short run: the same random scripts each time."""

import os

import pytest

from fuzz import planted
from fuzz.runner import SOURCE, Runner
from fuzz.scripts.programs import SEEDED, Script, script
from fuzz.scripts.shrinking import shrink

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run():
    with Runner(os.environ["FISSILE_CACHE_DIR"]) as runner:
        yield runner


@pytest.mark.parametrize("where", SEEDED)
def test_random_scripts_agree_with_python(run, where):
    passed = 0
    for seed in SEEDED[where]:
        verdict = run(script(seed, where, brief=True))
        again = f"python3 dev.py fuzz --on {where} --brief --seed {seed} --programs 1"
        assert not verdict.failed, f"{verdict.kind}; to shrink it: {again}\n{verdict.details}"
        passed += verdict.kind == "passed"
    assert passed >= 0.8 * len(SEEDED[where])


def test_a_mismatch_is_shrunk_to_a_test(run):
    source = """
class Box(Base):
    pass
def f(items):
    items[0] += 1
    if len(items) > 1:
        items.append(RUNS)
    return sum(items), 3
def arguments():
    return [1, 2],
def between(call, items):
    return items,
RUNS = id(globals())
"""
    verdict = run(case := Script(source))
    assert verdict.kind == "mismatch"
    small, _ = shrink(case, verdict, run)
    assert "RUNS" in small.source and "sum" not in small.source and "if" not in small.source
    compile(small.as_test("shrunk"), "<printed>", "exec")


@pytest.mark.parametrize("bug", planted.FRONT_END)
def test_each_bug_can_still_be_planted(bug):
    name, right, _ = planted.FRONT_END[bug]
    assert right in (SOURCE / "fissile" / name).read_text()
