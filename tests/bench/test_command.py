import json
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from fissile.bench.limits import Limits, measure_limits
from fissile.bench.memory import PeakMemory
from fissile.bench.report import print_report
from fissile.bench.results import Measurement, Results, Row, Settings
from fissile.cli.commands import app
from fissile.diagnostics import usage


def run(*args):
    return CliRunner().invoke(app, ["bench", *map(str, args)], catch_exceptions=False)


def row(flops=None, **times):
    systems = {k: Measurement(None if t else "it broke", t, t) for k, t in times.items()}
    return Row(300, 100, flops, systems)


def test_ratios_are_against_the_fastest_right_answer(capsys):
    rows = {
        "a": row(fissile=1, strict=2, numpy=9, numba=2, jax=None),
        "b": row(flops=900, fissile=1, strict=4, numpy=8),
        "c": row(fissile=None, strict=None, numpy=1),
    }
    limits = Limits("cpu", 2, bytes_per_second=1000, flops=1000)
    settings = Settings(tuple(rows), ("numpy", "numba", "jax"), "cpu", 1, 0, False)
    results = Results(settings, {}, limits, {}, rows)
    assert results.ratios("fissile") == {"a": 2, "b": 8}
    assert [r.share(limits) for r in rows.values()] == [(0.4, "copy"), (0.9, "FMA"), None]
    assert not results.passed

    print_report(results)
    report = capsys.readouterr().out
    assert "fissile: geometric mean 4.00x over 2 of 3 workloads; lowest 2.00x" in report
    assert "a failed in jax: it broke" in report


@pytest.mark.slow
def test_a_whole_run(tmp_path, on):
    small = ("--scale", 1e-4, "--seconds", 0, "--peers", "numpy")
    result = run("dot", "edges", "--on", on, *small, "--json", tmp_path / "out.json")
    assert result.exit_code == 0, result.output
    record = json.loads((tmp_path / "out.json").read_text())
    assert list(record["rows"]) == ["dot", "edges"]
    dot = record["rows"]["dot"]
    times = {system: figures["median"] for system, figures in dot["systems"].items()}
    assert dot["ratio"]["strict"] == times["numpy"] / times["strict"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["dott"], "no workload 'dott'; choose from"),
        (["--peers", "numpy,fortran"], "no peer 'fortran'"),
        (["--scale", "0"], "positive"),
        (["--scale", "nan"], "positive"),
        (["--json", "no/such/folder/out.json"], "there is no folder"),
    ],
)
def test_bad_arguments_are_refused(args, message):
    result = run(*args)
    assert result.exit_code == 2
    assert message in result.output


@pytest.mark.parametrize("args", [["--peers", "jax"], ["--peers", "none", "--chart", "out.png"]])
def test_a_missing_extra_is_named(monkeypatch, args):
    monkeypatch.setattr(usage, "find_spec", lambda module: None)
    assert 'pip install ".[bench]"' in run(*args).output


def test_the_limits_can_be_measured():
    limits = measure_limits(0)
    assert limits.bytes_per_second > 0
    assert limits.flops > 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset the peak")
def test_peak_memory_sees_a_temporary_but_not_an_earlier_one():
    np.ones(100_000_000, np.uint8)
    memory = PeakMemory()
    np.ones(40_000_000, np.uint8)
    assert 35e6 < memory.rise() < 60e6
