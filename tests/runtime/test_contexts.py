import numpy as np
import pytest

import fissile as fs
from fissile.runtime.contexts import resolve
from fissile.runtime.hosts import CpuContext, ReferenceContext


def test_the_default_is_the_environment_then_the_cpu(monkeypatch):
    monkeypatch.setenv("FISSILE_DEVICE", "reference")
    assert isinstance(resolve(None), ReferenceContext)
    assert isinstance(resolve("cpu"), CpuContext)
    monkeypatch.delenv("FISSILE_DEVICE")
    assert isinstance(resolve(None), CpuContext)


def test_an_unknown_device_lists_the_known_ones(monkeypatch):
    with pytest.raises(ValueError, match="unknown device 'tpu'.*'cpu', 'reference'"):
        fs.jit(abs, on="tpu")
    with pytest.raises(TypeError, match="must name a device"):
        fs.run(fs.use(np.ones(2)), on=3)
    monkeypatch.setenv("FISSILE_DEVICE", "tpu")
    with pytest.raises(ValueError, match="'tpu' in FISSILE_DEVICE"):
        fs.run(fs.use(np.ones(2)))


def test_stats_are_a_snapshot_with_fixed_names():
    before = fs.stats()
    fs.jit(lambda x: x + 1, on="reference")(np.ones(2))
    assert fs.stats().traces == fs.stats()["traces"] == before.traces + 1
    assert list(before) == [
        "traces",
        "compiles",
        "cache_hits",
        "launches",
        "bytes_uploaded",
        "bytes_downloaded",
    ]
