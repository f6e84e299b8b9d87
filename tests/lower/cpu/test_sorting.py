"""The parts of the CPU's sort that results alone do not show."""

import numpy as np
import pytest

import fissile as fs
from fissile.backends import cpu
from fissile.backends.cpu import targets
from fissile.backends.cpu.executable import Executable
from fissile.ir import kernel
from fissile.lower.cpu.sorting import quicksort
from fissile.lower.cpu.state import Lowering
from support.agreement import assert_same
from support.plans import assembly, floats, strategy


@pytest.fixture
def afresh(monkeypatch, tmp_path):
    """Compiles apart from every cache, for tests that patch the lowering."""
    monkeypatch.setenv("FISSILE_CACHE_DIR", str(tmp_path))

    def compiled(function, x):
        program = fs.explain(fs.jit(function, on="reference"), x)._strategy.program
        executable = Executable(program, False, targets.host())
        return lambda x: executable([x])[0]

    return compiled


def launches(compiled, x):
    before = cpu.counters()["launches"]
    compiled(x)
    return cpu.counters()["launches"] - before


@pytest.mark.parametrize(
    ("target", "instructions"),
    [
        ("avx512", ["vpminsd", "vpcompressd"]),
        ("avx2", ["vpminsd", "vperm"]),
        ("sse2", ["pcmpgtd"]),
        ("aarch64", ["smin"]),
    ],
)
def test_each_target_gets_vector_code(target, instructions):
    code = assembly(target, fs.sort, floats(9))
    assert [each for each in instructions if each not in code] == []


def test_argsort_compiles_for_aarch64():
    assert "csel" in assembly("aarch64", fs.argsort, floats(9, dtype=np.float64))


@pytest.mark.parametrize(("threads", "dtype"), [(1, float), (16, float), (16, np.uint8)])
def test_the_result_does_not_depend_on_the_threads(monkeypatch, afresh, threads, dtype):
    monkeypatch.setattr(Lowering, "threads", lambda lw: lw.k.const(threads))
    x = (floats(3, 300_000, dtype=np.float64) * 250).astype(dtype)
    x[1, 7:] = x[1, 0]
    x[2] = np.where(np.arange(300_000) % 1000, 1 + x[2] * 1e-14, x[2])
    compiled = afresh(fs.argsort, x)
    assert_same(compiled(x), np.argsort(x, kind="stable"))


def test_threads_share_a_long_row_unless_there_are_many(monkeypatch, afresh):
    monkeypatch.setattr(Lowering, "threads", lambda lw: lw.k.const(2))
    compiled = afresh(fs.sort, floats(1, 9))
    assert launches(compiled, floats(1, 40_000)) > 3
    assert launches(compiled, floats(8, 40_000)) == 1
    assert launches(compiled, np.sort(floats(1, 40_000))) == 1


def test_the_worst_pivots_take_only_a_split_for_each_bit(monkeypatch, afresh):
    """Going on with them would take a pass for each possible word."""

    def least(self, *_):
        return self.lw.k.const(self.least)

    monkeypatch.setattr(quicksort.Quicksort, "sample_median", least)
    monkeypatch.setattr(quicksort.Quicksort, "_rough_median", least)
    x = np.random.default_rng(0).integers(-(2**63), 2**63, 200_000)
    assert_same(afresh(fs.sort, x)(x), np.sort(x))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_every_pass_over_the_keys_can_be_cancelled(dtype):
    module = strategy(lambda x: (fs.sort(x), fs.argsort(x)), floats(9, dtype=dtype)).plan.module

    def calls(function):
        statements = kernel.statements(function.body)
        return {each.callee for each in statements if isinstance(each, kernel.Call)}

    deaf = {f.name.split(".")[1] for f in module.functions[1:] if "fs_poll" not in calls(f)}
    # The first two have a fixed bound on their work, and the last only calls the others.
    assert deaf <= {"network", "accumulate", "quick"}


def test_sorts_of_one_type_share_their_code():
    def functions(function):
        return [each.name for each in strategy(function, floats(9)).plan.module.functions]

    assert functions(lambda x: fs.sort(fs.sort(x) * x)) == functions(fs.sort)


def test_argsort_refuses_a_row_whose_positions_do_not_fit():
    x = np.broadcast_to(np.float32(1), 2**32 + 1)
    with pytest.raises(fs.Unsupported, match=r"at most 2\*\*32.*4294967297[^$]*test_sorting\.py"):
        fs.jit(lambda x: fs.argsort(x), on="cpu")(x)
