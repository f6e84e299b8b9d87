import os
import sys

import pytest

from fissile.backends.host.os import resources


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.delenv("FISSILE_THREADS", raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


def test_the_tightest_limit_above_the_process_holds(cgroups):
    assert resources.threads() == 16
    cgroups({"membership": "0::/a/b", "a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"})
    cgroups({"a/b/memory.max": "max", "memory.max": "1000000"})
    assert (resources.threads(), resources.memory()) == (3, 1000000)


@pytest.mark.parametrize(("quota", "threads"), [("-1", 16), ("200000", 2)])
def test_first_version_quotas(cgroups, quota, threads):
    cgroups({"membership": "3:cpu,cpuacct:/", "cpu,cpuacct/cpu.cfs_quota_us": quota})
    cgroups({"cpu,cpuacct/cpu.cfs_period_us": "100000"})
    assert resources.threads() == threads


def test_the_environment_caps_the_pool(cgroups, monkeypatch):
    for setting, threads in [("5", 5), ("99", 16)]:
        monkeypatch.setenv("FISSILE_THREADS", setting)
        assert resources.threads() == threads
    for setting in ("0", "-1", "many"):
        monkeypatch.setenv("FISSILE_THREADS", setting)
        with pytest.raises(ValueError, match="FISSILE_THREADS"):
            resources.threads()


def test_a_mac_uses_its_performance_cores_and_their_share_of_the_cache(cgroups, monkeypatch):
    m1 = {"logicalcpu": 4, "l2cachesize": 12 << 20, "cpusperl2": 4}
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(resources, "_sysctl", lambda name: m1[name.removeprefix("hw.perflevel0.")])
    assert (resources.threads(), resources.cache_bytes.__wrapped__()) == (4, 3 << 20)


def test_this_machine_has_a_plausible_memory_and_cache():
    assert 1 << 16 <= resources.cache_bytes() < 1 << 28 < resources.memory() < 1 << 50
