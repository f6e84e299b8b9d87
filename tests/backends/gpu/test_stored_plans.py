"""A plan that is in the kernel cache is neither optimised nor lowered again."""

import subprocess
import sys

import numpy as np
import pytest

import fissile as fs
from fissile.backends import kernel_cache
from fissile.backends.gpu.program import GpuProgram
from support import standin
from support.agreement import assert_same


@pytest.fixture
def lowered(monkeypatch, tmp_path):
    """The programs that have been lowered, with an empty cache."""
    monkeypatch.setenv("FISSILE_CHECK", "0")
    monkeypatch.setenv("FISSILE_CACHE_DIR", str(tmp_path / "cache"))
    seen, lower = [], GpuProgram._lower
    monkeypatch.setattr(GpuProgram, "_lower", lambda *args: seen.append(1) or lower(*args))
    return seen


def picked(x, places):
    x += 1
    return x[places] / x.sum()


def call(on, places=(2, 0), **options):
    with fs.Context(on) as context:
        x = np.arange(8.0)
        return fs.jit(picked, on=context, **options)(x, np.array(places)), x


def test_a_stored_plan_has_its_results_errors_and_profile(gpu, lowered):
    first, count = call(gpu), len(lowered)
    with fs.profile() as profile:
        assert_same(call(gpu), first)
    assert {
        event.activity.line.file for event in profile.events if event.activity.kind == "kernel"
    } == {__file__}
    with pytest.raises(IndexError, match=r"(?s)index 9.*x\[places\]"):
        call(gpu, places=(9, 0))
    assert len(lowered) == count > 0


def test_other_options_and_cards_have_plans_of_their_own(stand_in, lowered):
    counts = []
    for on, options in 2 * [("cuda:0", {}), ("cuda:1", {}), ("cuda:0", {"fast_math": True})]:
        np.testing.assert_allclose(call(on, **options)[0], [3 / 36, 1 / 36])
        counts.append(len(lowered))
    assert counts == [1, 2, 3, 3, 3, 3]


def test_a_plan_that_has_lost_any_entry_is_made_again(stand_in, lowered):
    call("cuda:0", fast_math=True)  # which stores the runtimes, unless they are loaded
    kernel_cache.clear()
    first = call("cuda:0")
    entries = list(kernel_cache.folder().glob("*.kernel"))
    for entry in entries:
        entry.unlink()
        assert_same(call("cuda:0"), first)
    assert len(lowered) == 2 + len(entries) == 5


@pytest.mark.slow
def test_a_second_process_does_not_import_the_compiler(stand_in, monkeypatch):
    monkeypatch.setenv("FISSILE_CHECK", "0")
    script = """
import sys, numpy as np, fissile as fs
assert fs.jit(lambda x: (x * 1729).sum(), on="cuda:0")(np.ones(4)) == 6916
print(sorted({"fissile.passes.pipeline", "fissile.lower.gpu"} & set(sys.modules)))
"""
    command, settings = [sys.executable, "-c", script], standin.environment()
    first, second = [subprocess.check_output(command, env=settings, timeout=90) for _ in "ab"]
    assert first.count(b"fissile") == 2 and second == b"[]\n"
