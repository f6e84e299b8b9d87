"""Each example runs as a command, and draws something."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import canny

COMMANDS = {
    "canny.png": "--frames 3",
    "fluids.gif": "--size 32 --frames 3",
    "nbody.gif": "--stars 64 --frames 3",
    "ray_tracer.png": "--height 20 --width 30",
    "heat.png": "--size 64 --steps 50 --on cpu,cpu",
    "graphs.png": "",
    "quickhull.png": "",
    "kmeans.png": "--clusters 4",
    "option_pricing.png": "--paths 100 --dates 4",
    "matrix_product.png": "--size 30",
    "merge_sort.png": "--size 100 --leaf 25",
    "curve_fit.png": "--counts 60",
    "wave_inversion.png": "--size 20 --iterations 3",
    "video.png": "3",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_an_example_draws_its_result(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    importlib.import_module(Path(name).stem).main(["--on", "cpu", *COMMANDS[name].split()])
    with Image.open(name) as picture:
        assert picture.n_frames == (3 if name.endswith(".gif") else 1)
        assert np.ptp(picture.convert("L")) > 30


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--on abacus", "abacus"),
        ("--on cpu,abacus", "abacus"),
        ("--frames 0", "at least 1"),
        ("--out missing/edges.png", "a folder that exists"),
        ("--out edges.txt", "a .png file"),
    ],
)
def test_a_bad_option_is_explained(arguments, message, capsys):
    with pytest.raises(SystemExit):
        canny.main(arguments.split())
    assert message in capsys.readouterr().err
