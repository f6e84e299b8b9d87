"""`fissile selftest` and `fissile bench` on a card."""

import json

import pytest
from typer.testing import CliRunner

from fissile.bench import driver
from fissile.cli.commands import app

pytestmark = pytest.mark.slow


def run(*args):
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


def test_the_selftest_passes(cuda, monkeypatch):
    monkeypatch.setenv("STANDIN_QUICK", "1")
    result = run("selftest", "--on", cuda, "--type", "float32")
    assert result.exit_code == 0, result.output


def test_a_race_has_the_cards_limits_and_no_peer_falls_back_to_the_cpu(stand_in, tmp_path):
    small = "--scale", 1e-4, "--seconds", 0, "--json", tmp_path / "out.json"
    result = run("bench", "dot", "--on", "cuda:1", "--peers", "jax", *small)
    assert result.exit_code == 0, result.output
    assert "2 Stand-in sm_75 multiprocessors: copy" in result.output
    row = json.loads((tmp_path / "out.json").read_text())["rows"]["dot"]
    assert row["share"] and row["fastest_peer"] is None
    assert "cuda" in row["systems"]["jax"]["error"]


def test_the_default_peers_are_those_that_can_share_the_device(monkeypatch):
    def peers(on):
        return driver.plan(None, None, on=on, scale=1, seconds=0, isolate=False).peers

    monkeypatch.setattr(driver, "find_spec", lambda name: True)
    monkeypatch.setattr(driver, "require", lambda *args: None)
    assert set(peers("cuda:0")) == {"cupy", "jax", "torch", "torch.compile"}
    assert "cupy" not in peers("cpu")


@pytest.mark.parametrize(
    ("args", "words"),
    [(["--peers", "cupy"], "needs `--on cuda:N`"), (["--on", "cuda:7"], "unknown device 'cuda:7'")],
)
def test_bad_arguments(stand_in, args, words):
    result = run("bench", "dot", *args)
    assert result.exit_code == 2 and words in result.output
