"""`benchmarks/card.py`, on the stand-in driver."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import standin

pytestmark = pytest.mark.slow
SCRIPT = Path(__file__).parents[2] / "benchmarks" / "card.py"


def card(output, *args, **variables):
    command = [sys.executable, SCRIPT, *args, "--output", output, "--scale", "1e-4"]
    environment = standin.environment(STANDIN_QUICK="1", **variables)
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_each_part_is_saved_and_one_that_fails_or_runs_out_of_time_loses_no_other(tmp_path):
    output = tmp_path / "card.json"
    done = card(output, "calls", "--patience", "10")
    assert done.returncode == 0, done.stdout
    assert card(output, "scaling", "--patience", "1e-4").returncode == 0
    assert card(output, "machine", STANDIN_CARDS="").returncode == 1
    saved = json.loads(output.read_text())
    assert saved["calls"]["rows"]["a call of one kernel"]["microseconds"] > 0
    assert saved["scaling"]["outcome"] == "cut short"
    assert "CUDA_VISIBLE_DEVICES" in saved["machine"]["outcome"]
    tables = card(output, "--tables").stdout
    assert tables.startswith(done.stdout) and "| a call of one kernel |" in tables
