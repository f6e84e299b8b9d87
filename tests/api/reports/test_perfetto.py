import json

import pytest

from support.profiles import SOURCE, THREAD, made_up


@pytest.fixture
def entries(tmp_path):
    made_up(tmp_path).save(tmp_path / "trace.json")
    return json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]


def test_devices_are_processes_and_lanes_are_threads(entries):
    devices = {e["pid"]: e["args"]["name"] for e in entries if e["name"] == "process_name"}
    lanes = {e["tid"]: e["args"]["name"] for e in entries if e["name"] == "thread_name"}
    placed = [
        (devices[e["pid"]], lanes[e["tid"]], e["name"], e["ph"]) for e in entries if "ts" in e
    ]
    assert placed == [
        ("cpu", THREAD, "call", "X"),
        ("cpu", THREAD, "fold #1", "X"),
        ("gpu:0", "stream 1", "upload", "X"),
        ("gpu:0", "stream 1 (2)", "upload", "X"),  # the format's spans must nest
        ("tasks", "worker 2", "steal", "i"),
    ]


def test_a_kernel_has_its_microseconds_bytes_and_source(entries):
    [call], [kernel] = ([e for e in entries if e.get("cat") == kind] for kind in ("call", "kernel"))
    assert (kernel["ts"] - call["ts"], kernel["dur"]) == pytest.approx((50_000, 50_000))
    expected = {"bytes": 10**9, "GB/s": 20, "tasks": 8, "source": SOURCE, "method": "in <lanes>"}
    assert expected.items() <= kernel["args"].items()
