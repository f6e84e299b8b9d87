import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from fissile.bench.edges import edges
from fissile.cli import demo
from fissile.cli.commands import app
from fissile.diagnostics import usage


@pytest.fixture(autouse=True)
def no_repeated_timing(monkeypatch):
    monkeypatch.setattr(demo, "_SECONDS", 0)


def run(*args):
    return CliRunner().invoke(app, ["demo", *map(str, args)], catch_exceptions=False)


def test_the_edges_of_a_ramp_are_eight_times_its_slope():
    rows, columns = np.indices((10, 12))
    np.testing.assert_allclose(edges(np, 3.0 * rows + 4.0 * columns), np.full((4, 6), 40.0))


def test_the_default_photograph_on_the_cpu(tmp_path):
    result = run("--output", tmp_path / "out.png")
    assert result.exit_code == 0, result.output
    for label in ("NumPy", "fissile", "Kernels", "Vectors", "Threads", "matches NumPy"):
        assert label in result.output
    picture = np.asarray(Image.open(tmp_path / "out.png"))
    assert picture.shape == (1411, 1411)
    assert picture.max() == 255


@pytest.mark.parametrize(("shape", "dtype"), [((1, 1), np.uint8), ((3, 20), np.uint16)])
def test_small_grey_photographs_on_the_cpu(tmp_path, shape, dtype):
    photo = np.zeros(shape, dtype)
    photo[:, 10:] = np.iinfo(dtype).max
    Image.fromarray(photo).save(tmp_path / "in.png")
    assert run(tmp_path / "in.png", "-o", tmp_path / "out.png").exit_code == 0
    picture = np.asarray(Image.open(tmp_path / "out.png"))
    assert picture.shape == shape
    assert np.flatnonzero(picture[0]).tolist() == list(range(7, min(13, shape[1])))


def test_a_wrong_answer_on_the_cpu_fails_the_command(tmp_path, monkeypatch):
    Image.new("L", (4, 4)).save(tmp_path / "in.png")
    monkeypatch.setattr(demo, "_in_numpy", lambda photo: np.ones((4, 4), np.float32))
    result = run(tmp_path / "in.png", "-o", tmp_path / "out.png")
    assert result.exit_code == 1
    assert "DIFFERS" in result.output


def test_the_photograph_is_never_overwritten(tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "in.png")
    result = run(tmp_path / "in.png", "-o", tmp_path / "in.png")
    assert result.exit_code == 2
    assert "the photograph itself" in result.output


def test_an_output_needs_its_folder(tmp_path):
    result = run("-o", tmp_path / "missing" / "out.png")
    assert result.exit_code == 2
    assert "there is no folder" in result.output


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(usage, "find_spec", lambda module: None)
    result = run()
    assert result.exit_code == 2
    assert 'pip install ".[demo]"' in result.output
