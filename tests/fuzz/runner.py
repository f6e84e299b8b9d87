"""Hands cases to a worker process, and starts another when that one crashes or hangs."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

_TESTS = Path(__file__).parents[1]
SOURCE = _TESTS.parent / "src"
#: Seconds by the clock, for a worker that sleeps in a deadlock. A busy machine must not reach it.
_PATIENCE = 600


class Verdict(NamedTuple):
    kind: str
    details: str

    @property
    def failed(self):
        return self.kind not in ("passed", "invalid", "refused")


class Runner:
    def __init__(self, cache, guarded=True, limit=60, source=SOURCE, hurried=False):
        """`limit` is in seconds of processor time for each case."""
        self.cache, self.guarded, self.limit, self.source = cache, guarded, limit, source
        self.hurried = hurried
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def _start(self):
        settings = {
            "FISSILE_CACHE_DIR": str(self.cache),
            "FISSILE_GUARD": str(int(self.guarded)),
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join([str(_TESTS), str(self.source)]),
        }
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-m", "fuzz.worker", str(self.limit), str(int(self.hurried))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | settings,
            bufsize=0,
        )

    def stop(self):
        """Gives the worker's exit status and what it has printed."""
        if self._process is None:
            return None
        process, self._process = self._process, None
        with process, self._log:
            process.kill()
            self._log.seek(0)
            return process.wait(), self._log.read()[-3000:]

    def __call__(self, case):
        if self._process is None:
            self._start()
        try:
            self._process.stdin.write(f"{json.dumps(case)}\n".encode())
        except BrokenPipeError:
            pass  # it has died, which is seen below
        else:
            if not select.select([self._process.stdout], [], [], _PATIENCE)[0]:
                return Verdict("hang", self.stop()[1])
        if answer := self._process.stdout.readline():
            return Verdict(*json.loads(answer))
        self._process.wait()
        status, printed = self.stop()
        if status >= 0:
            raise RuntimeError(f"the worker itself has failed:\n{printed}")
        return Verdict("hang" if status == -signal.SIGPROF else "crash", printed)
