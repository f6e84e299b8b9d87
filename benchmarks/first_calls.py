"""The cost of a first call, each in a new process that finds only the native runtime in the cache.

  python benchmarks/first_calls.py [NAMES]

Times are the processor's, in milliseconds. `lower` is the passes and lowering, with their import.
`LLVM` goes from text to object code, and `trace` is the rest.
"""

import functools
import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

PHASES = ("total", "trace", "lower", "LLVM")
#: The inputs are so small that the run itself takes no time to speak of.
SCALE = 0.001

spent: Counter[str] = Counter()


def timed(phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        start = time.process_time()
        result = function(*args)
        spent[phase] += round(1000 * (time.process_time() - start))
        return result

    return call


def start_up() -> None:
    fs = timed("import fissile", __import__)("fissile")
    x = np.ones(100)
    timed("first program on a machine", fs.jit(lambda x: x * 2 + 1, on="cpu"))(x)
    timed("a further small kernel", fs.jit(lambda x: x * x - 3, on="cpu"))(x)


def first_call(name: str) -> None:
    from fissile.backends.cpu import jobs, linkage
    from fissile.backends.cpu.executable import Executable
    from fissile.bench import systems, workloads
    from fissile.bench.workload import Setup

    workload, system = workloads.load(name), systems.OURS[systems.STRICT]
    engine, form, args = system.start("cpu"), system.form(workload), workload.arguments(SCALE)
    assert form is not None
    if isinstance(form, Setup):
        program = form.build(engine.namespace, *args)
    else:
        program = engine.compile(functools.partial(form, engine.namespace))
    linkage.runtime()
    jobs.compile_all = timed("LLVM", jobs.compile_all)
    Executable._lower = timed("lower", Executable._lower)  # type: ignore[method-assign]
    timed("total", program)(*args)
    spent["trace"] = spent["total"] - spent["lower"] - spent["LLVM"]


def in_new_process(cache: str, *name: str) -> dict[str, int]:
    command = [sys.executable, __file__, "--child", *name]
    output = subprocess.check_output(command, env=os.environ | {"FISSILE_CACHE_DIR": cache})
    found: dict[str, int] = json.loads(output)
    return found


def main(names: list[str]) -> None:
    from fissile.bench import workloads

    rows = []
    with TemporaryDirectory() as cache:
        for what, milliseconds in in_new_process(cache).items():
            print(f"{what:28}{milliseconds:6}")
        print(f"\n{'':14}" + "".join(f"{phase:>7}" for phase in PHASES))
        for name in names or workloads.names() + workloads.further_names():
            found = in_new_process(cache, name)
            rows.append([found.get(phase, 0) for phase in PHASES])
            print(f"{name:14}" + "".join(f"{each:7}" for each in rows[-1]), flush=True)
    for summary in (statistics.median, max):
        print(f"{summary.__name__:14}" + "".join(f"{summary(x):7.0f}" for x in zip(*rows)))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--child"]:
            start_up()
            print(json.dumps(spent))
        case ["--child", name]:
            first_call(name)
            print(json.dumps(spent))
        case names:
            main(names)
