"""Oclgrind finds no race or bad access in any method, and does find planted ones."""

import pytest

from support.devices import oclgrind
from support.programs.gpu_programs import CASES

pytestmark = pytest.mark.slow
SHARES = 3


@pytest.fixture(autouse=True)
def _no_stored_plans(monkeypatch):
    """A planted fault must neither be skipped nor reach another test."""
    monkeypatch.setenv("FISSILE_CHECK", "1")


def checking(names):
    return (
        "import fissile as fs, support.programs.gpu_programs as g, support.devices.oclgrind as o\n"
        "assert 'Oclgrind' in fs.Context(o.ON).device.description\n"
        f"for name in {list(names)!r}: g.check(g.CASES[name], o.ON, o.THREADS)"
    )


@pytest.mark.parametrize("share", range(SHARES))
def test_no_method_has_a_race_or_a_bad_access(share):
    assert oclgrind.races(checking(list(CASES)[share::SHARES])) == ""


def test_a_planted_missing_barrier_is_found():
    planted = "from fissile.ir.kernel.gpu import GpuBuilder as B; B.barrier = lambda k: None\n"
    assert "data race at local memory" in oclgrind.races(planted + checking(["sum"]))


def test_a_planted_access_past_the_end_is_found():
    planted = (
        "from fissile.lower.gpu.vector_access import Run\n"
        "made = Run.__init__\n"
        "Run.__init__ = lambda run, lw, width, a, b: made(run, lw, width, a, b + 1)\n"
    )
    assert "Invalid write" in oclgrind.report(planted + checking(["map"]))


def test_a_bad_index_touches_no_memory_and_leaves_no_thread_at_a_barrier():
    code = """
import numpy as np, pytest, fissile as fs, support.devices.oclgrind as o
x, places = np.arange(50.0), np.arange(700) % 50
places[333] = 10**9
for function in (
    lambda x, i: x[i].sum(),
    lambda x, i: fs.cumsum(x[i]),
    lambda x, i: i[x[i] > 3],
    lambda x, i: x.at[i].add(1),
    lambda x, i: fs.generate(7, lambda r: fs.sum(x * x[i[r + 330]])) + x[i[333]],
):
    with pytest.raises(IndexError):
        fs.jit(function, on=o.ON)(x, places)
"""
    assert oclgrind.report(code) == ""
