"""The library's tests interpret their programs. A seeded share of those also run on each GPU."""

import random

import numpy as np
import pytest

import fissile as fs
from fissile.backends import reference
from fissile.ir.contents import Contents


@pytest.fixture(autouse=True)
def _some_on_gpus(request, monkeypatch):
    if "on" in request.fixturenames or request.config.option.gpus == "none":
        return
    interpret = reference.run
    dice = random.Random(f"{request.config.option.seed} {request.node.nodeid}")

    def run(program, args):
        expected = interpret(program, args)
        for gpu in request.config.option.library_on.split(","):
            if dice.random() >= request.config.option.library_share or program.written:
                continue
            monkeypatch.setenv("STANDIN_QUICK", "1")
            with fs.Context(request.getfixturevalue(gpu)) as context:
                given = [np.asarray(arg, x.dtype)[()] for arg, x in zip(args, program.inputs)]
                found = context.run(program, given)
                found = [each.read() if isinstance(each, Contents) else each for each in found]
            for pair in zip(found, expected, strict=True):
                assert_close(*pair, request.path.parent.name == "fft")
        return expected

    monkeypatch.setattr(reference, "run", run)


def assert_close(found, expected, is_transformed):
    """Sums are grouped otherwise, and elementary functions rounded otherwise.

    Each item of a Fourier transform has an error in proportion to the largest.
    """
    inexact = expected.dtype.kind in "fc"
    slack = 32 * np.finfo(expected.dtype).eps if inexact else 0
    largest = np.abs(expected).max(initial=1, where=np.isfinite(expected)) if is_transformed else 1
    bounds = {"rtol": slack, "atol": slack * max(1, largest / 4)} if inexact else {}
    compare = np.testing.assert_allclose if inexact else np.testing.assert_array_equal
    compare(found, expected, strict=True, **bounds)
