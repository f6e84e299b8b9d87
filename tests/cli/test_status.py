import pytest
from typer.testing import CliRunner

from fissile.backends import kernel_cache
from fissile.cli.commands import app
from fissile.runtime import devices


def run(*args):
    return CliRunner().invoke(app, args, catch_exceptions=False)


def test_devices_marks_the_default_and_names_missing_types(monkeypatch):
    monkeypatch.setattr(devices, "BACKENDS", {"spare": "support.devices.spare_device"})
    monkeypatch.setenv("FISSILE_DEVICE", "spare:1")
    monkeypatch.setenv("FISSILE_THREADS", "1")
    cpu, _, chosen, reference = run("devices").output.splitlines()[:4]
    assert cpu.startswith("  cpu") and cpu.endswith("1 thread")
    assert chosen.startswith("* spare:1") and "1.07 GB" in chosen and "no complex128" in chosen
    assert reference.startswith("  reference")


@pytest.mark.parametrize("command", ["devices", "selftest"])
@pytest.mark.parametrize("variable", ["FISSILE_DEVICE", "FISSILE_THREADS", "FISSILE_CPU"])
def test_a_bad_variable_is_named(monkeypatch, command, variable):
    monkeypatch.setenv(variable, "abacus")
    result = run(command)
    assert result.exit_code == 2 and variable in result.output and "'abacus'" in result.output


def test_cache_info_and_clear(monkeypatch, tmp_path):
    folder = tmp_path / "cache"
    monkeypatch.setenv("FISSILE_CACHE_DIR", str(folder))
    assert "Entries  0" in run("cache", "info").output and not folder.exists()
    for key in "ab":
        kernel_cache.save(key, bytes(968))
    shown = run("cache", "info").output
    assert all(part in shown for part in (str(folder), "Entries  2", "2.00 kB"))
    assert "Problem" not in shown
    assert run("cache", "clear").output == "Removed 2 kernels, 2.00 kB.\n"
    assert list(folder.iterdir()) == []


def test_cache_info_says_why_nothing_is_kept(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FISSILE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert "file is not a folder" in run("cache", "info").output
