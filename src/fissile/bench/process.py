"""Running a job in processes of its own, so that a crash or a hang costs only one figure."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

from fissile.bench.results import Measurement
from fissile.bench.worker import Job

WORKER = (sys.executable, "-m", "fissile.bench.worker")
# Seconds allowed for one reply at scale 1; `torch.compile` can take minutes on a busy machine.
PATIENCE = 300.0
_SECONDS_TO_EXIT = 10


def run_job(job: Job, start_up: dict[str, float]) -> Iterator[Measurement]:
    """A measurement for each of the job's workloads. Notes the system's start-up time."""
    waiting = list(job.workloads)
    while waiting:
        started = False
        try:
            for reply in _replies(replace(job, workloads=tuple(waiting))):
                if started:
                    del waiting[0]
                    yield Measurement(**reply)
                else:
                    start_up[job.system] = reply
                    started = True
        except ChildProcessError as death:
            # A system that cannot start would fail in the same way for every workload.
            for _ in range(1 if started else len(waiting)):
                del waiting[0]
                yield Measurement(error=str(death))


def _replies(job: Job) -> Iterator[Any]:
    """All the replies of one process; `ChildProcessError` if it ends before the last."""
    patience = PATIENCE * max(1, job.scale) + 10 * job.seconds
    with TemporaryDirectory(prefix="fissile-bench-") as folder:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
        environment["FISSILE_CACHE_DIR"] = str(Path(folder, "cache"))
        log = Path(folder, "log")
        command = [*WORKER, json.dumps(asdict(job))]
        with (
            log.open("w") as errors,
            subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=errors, env=environment
            ) as child,
        ):
            try:
                for _ in range(1 + len(job.workloads)):
                    yield _next_reply(child, patience, log)
                # Leaving in its own time, the system removes its temporary files and processes.
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_SECONDS_TO_EXIT)
            finally:
                child.kill()


def _next_reply(child: subprocess.Popen[bytes], patience: float, log: Path) -> Any:
    assert child.stdout is not None
    deadline = monotonic() + patience
    watchdog = threading.Timer(patience, child.kill)
    watchdog.start()
    try:
        if line := child.stdout.readline():
            return json.loads(line)
        status = child.wait()
    finally:
        watchdog.cancel()
    if monotonic() >= deadline:
        raise ChildProcessError(f"no answer in {patience:.0f} s")
    if status < 0:
        raise ChildProcessError(f"the process died: {signal.strsignal(-status)}")
    last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
    raise ChildProcessError(last_words or f"the process ended with status {status}")
