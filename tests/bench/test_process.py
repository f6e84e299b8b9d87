import sys

import pytest

from fissile.bench import process
from fissile.bench.worker import Job

STAND_IN = """
import json, os, sys, time
job = json.loads(sys.argv[1])
if job["on"] == "missing":
    sys.exit("no such device")
print(0.5, flush=True)
for name in job["workloads"]:
    if name == "exit":
        os._exit(3)
    if name == "hang":
        time.sleep(60)
    clean = "OPENBLAS_NUM_THREADS" not in os.environ
    clean &= not os.path.exists(os.environ["FISSILE_CACHE_DIR"])
    print(json.dumps({"median": 1.0} if clean else {"error": "unclean"}), flush=True)
"""


@pytest.fixture(autouse=True)
def stand_in_worker(monkeypatch):
    monkeypatch.setattr(process, "WORKER", (sys.executable, "-c", STAND_IN))


def errors(*names, on="cpu"):
    return [m.error for m in process.run_job(Job("fissile", names, on, 1, 0, ""), {})]


def test_a_worker_has_an_empty_cache_and_no_blas_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setenv("FISSILE_CACHE_DIR", str(tmp_path))
    assert errors("a") == [None]


def test_the_workloads_after_a_crash_still_run():
    assert errors("a", "exit", "b") == [None, "the process ended with status 3", None]


def test_a_hang_is_ended(monkeypatch):
    monkeypatch.setattr(process, "PATIENCE", 0.2)
    assert errors("hang") == ["no answer in 0 s"]


def test_a_system_that_cannot_start_fails_every_workload():
    assert errors("a", "b", on="missing") == ["no such device"] * 2
