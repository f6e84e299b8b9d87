"""Runs OpenCL kernels in Oclgrind, a simulator that finds races and bad accesses."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

#: The threads in a block. Small blocks let small arrays reach the paths for large ones.
THREADS = 32
ON = "opencl:0"


def report(code, *checks):
    """What Oclgrind finds while Python runs `code`. Its exit status tells nothing of that."""
    assert shutil.which("oclgrind"), "Oclgrind is missing: `python3 dev.py test` installs it"
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        options = ["--max-wgsize", str(THREADS), "--num-threads", "1", "--max-errors", "5"]
        path = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
        done = subprocess.run(
            ["oclgrind", "--log", log, *options, *checks, sys.executable, "-c", code],
            env={**os.environ, "PYTHONPATH": path},
            capture_output=True,
            text=True,
            timeout=600,
        )
        found = log.read_text()
        assert found or done.returncode == 0, done.stderr
        return found


def races(code):
    """Races, divergent barriers and bad accesses. Even two writes of one value are a race."""
    return report(code, "--data-races", "--uniform-writes")
