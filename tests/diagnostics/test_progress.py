import io
import sys

import numpy as np
import pytest

import fissile as fs
from fissile.diagnostics import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def _shown(stream, monkeypatch, quiet):
    def smooth(x):
        for step in (1, 2, 3, 4) * 10:
            x = x * 0.5 + step
        return x.sum()

    monkeypatch.setenv("FISSILE_CHECK", "1")  # so that no stored plan is used
    monkeypatch.setattr(progress, "QUIET", quiet)
    monkeypatch.setattr(progress, "_INTERVAL", 0)
    monkeypatch.setattr(progress, "_GAP", float("inf"))
    monkeypatch.setattr(sys, "stderr", stream)
    fs.jit(smooth, on="cpu")(np.ones(3))
    return stream.getvalue()


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_a_long_compile_shows_each_stage_on_one_line_and_wipes_it(kind, monkeypatch):
    shown = _shown(kind(), monkeypatch, quiet=0)
    *lines, wiping, rest = shown.split("\r")[1:]
    for stage in ("values traced", "passes", "kernels lowered"):
        assert any("compiling smooth" in line and stage in line for line in lines)
    assert "\n" not in shown and rest == "" and wiping == " " * len(lines[-1].rstrip())


def test_a_short_compile_and_a_log_file_get_nothing(monkeypatch):
    assert _shown(Terminal(), monkeypatch, quiet=3600) == ""
    assert _shown(io.StringIO(), monkeypatch, quiet=0) == ""


def test_an_interrupt_wipes_the_line(monkeypatch):
    monkeypatch.setattr(progress, "QUIET", 0)
    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    with pytest.raises(KeyboardInterrupt), progress.watched("f"):
        progress.report("passes", 1, 2)
        raise KeyboardInterrupt
    assert "1 of 2" in stream.getvalue() and stream.getvalue().endswith(" \r")
