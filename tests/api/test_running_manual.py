import re
import runpy
from itertools import islice
from pathlib import Path

import numpy as np

import fissile as fs

ROOT = Path(__file__).parents[2]


def test_the_manual_runs_on_the_cpu(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "running.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    script = tmp_path / "manual.py"
    script.write_text("\n".join(blocks))
    monkeypatch.setenv("FISSILE_DEVICE", "cpu")
    runpy.run_path(str(script))


def test_the_video_example_follows_the_square_on_the_cpu():
    video = runpy.run_path(str(ROOT / "examples" / "video.py"))
    outlines = fs.stream(video["moving_edges"], video["camera"](), on="cpu", state=None)
    first, *later = islice(outlines, 4)
    assert not first.any()
    for number, outline in enumerate(later, 1):
        front = np.flatnonzero((outline > 64).any(axis=0))[-1]
        assert abs(front - (video["SQUARE"] + 8 * number)) <= 1
