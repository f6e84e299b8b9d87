import numpy as np
import pytest
from typer.testing import CliRunner

import fissile as fs
from fissile.cli.commands import app
from fissile.runtime import devices


@pytest.fixture(autouse=True)
def spare(monkeypatch):
    monkeypatch.setattr(devices, "BACKENDS", {"spare": "support.devices.spare_device"})


def selftest(*args):
    return CliRunner().invoke(app, ["selftest", *args], catch_exceptions=False)


@pytest.mark.slow
def test_every_type_passes_on_a_device_with_its_own_memory():
    result = selftest("--on", "spare:0")
    assert result.exit_code == 0, result.output
    assert result.output.count(" ok\n") == 14
    assert "complex128  not supported" in result.output


@pytest.mark.slow
def test_the_cpu_passes():
    result = selftest("--on", "cpu", "--type", "bool")
    assert result.exit_code == 0, result.output


def test_wrong_results_and_errors_are_named(monkeypatch):
    def refuse(*_):
        raise fs.Unsupported("no way\nround it")

    monkeypatch.setattr(fs, "subtract", np.add)
    monkeypatch.setattr(fs, "scatter", refuse)
    result = selftest("--on", "spare:0", "--type", "int8")
    assert result.exit_code == 1
    for part in ("2 FAILED", "  subtract: ", "where NumPy has", "  scatter: Unsupported: no way\n"):
        assert part in result.output


@pytest.mark.parametrize(
    ("args", "message"),
    [(["--on", "abacus"], "the known ones are 'cpu'"), (["--type", "int3"], "unknown type 'int3'")],
)
def test_bad_arguments(args, message):
    result = selftest(*args)
    assert result.exit_code == 2 and message in result.output
