"""The process in which one system runs its workloads.

Its one argument is a `Job` as JSON. It writes lines of JSON: its start-up time, then a
`Measurement` for each workload in turn.
"""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

import numpy as np

from fissile.bench import workloads
from fissile.bench.memory import PeakMemory
from fissile.bench.results import Measurement
from fissile.bench.systems import SYSTEMS, Engine
from fissile.bench.timing import time_once, time_repeatedly
from fissile.bench.workload import as_arrays


@dataclass(frozen=True)
class Job:
    system: str
    workloads: Sequence[str]
    on: str
    scale: float
    seconds: float
    answers: str  # the folder of NumPy's answers


def answer_file(folder: str, workload: str) -> Path:
    return Path(folder, f"{workload}.npz")


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _start(job: Job) -> Engine:
    """Load the system's compiler now, so that its cost is not laid on the first workload."""
    engine = SYSTEMS[job.system].start(job.on)
    engine.bind(lambda _, x: x + x, [np.ones(8, np.float32)])()
    return engine


def _measure(job: Job, engine: Engine, name: str) -> Measurement:
    workload = workloads.load(name)
    form = SYSTEMS[job.system].form(workload)
    assert form is not None
    arguments = workload.arguments(job.scale)
    call = engine.bind(form, arguments)
    memory = PeakMemory()
    first_call = time_once(call)[1]
    times = time_repeatedly(call, job.seconds)
    peak_bytes = memory.rise()
    # The answer checked is the last, which has been through any reuse of buffers.
    with np.load(answer_file(job.answers, name)) as answer:
        if fault := workload.fault(as_arrays(call(), engine.fetch), list(answer.values())):
            return Measurement(error=f"wrong answer: {fault}")
    return Measurement(None, median(times), first_call, len(times), peak_bytes)


def main() -> None:
    job = Job(**json.loads(sys.argv[1]))
    with os.fdopen(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)  # What the system itself prints must not mix with the replies.
        try:
            engine, start_up = time_once(lambda: _start(job))
        except Exception as error:
            sys.exit(describe(error))
        print(json.dumps(start_up), file=replies)
        for name in job.workloads:
            try:
                measurement = _measure(job, engine, name)
            except Exception as error:
                measurement = Measurement(error=describe(error))
            print(json.dumps(asdict(measurement)), file=replies)


if __name__ == "__main__":
    main()
