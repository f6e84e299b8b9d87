"""The cost of a first call, each in a new process that finds only the native runtime in the cache.

  python benchmarks/first_calls.py [NAMES] [--npbench CHECKOUT]

Times are in milliseconds, less that of a second call. `wall` is the clock's, and the others the
processor's, over all threads. `lower` is the passes and lowering, with their import. `LLVM` goes
from text to object code, and `rest` is mostly tracing, emitting, and the import of llvmlite.
"""

import argparse
import functools
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import npbench
import numpy as np

PHASES = ("wall", "total", "lower", "LLVM", "rest")
#: Of the workloads' inputs.
SCALE = 0.001

spent: Counter[str] = Counter()


def timed(
    phase: str, function: Callable[..., Any], clock: Callable[[], float] = time.process_time
) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        start = clock()
        result = function(*args)
        spent[phase] += round(1000 * (clock() - start))
        return result

    return call


def ten_kernels(x: Any, scale: float) -> Any:
    """Each line needs the whole of the one before."""
    a = np.exp(x - x.max())
    b = np.cumsum(a / a.sum())
    c = np.sqrt(b + np.roll(b, 1).min())
    d = np.tanh(c * scale - (c * c).mean())
    e = np.log1p(np.abs(d - d.std()))
    return e[e > e.mean()]


def start_up() -> None:
    walled = functools.partial(timed, clock=time.perf_counter)
    fs = walled("import fissile", __import__)("fissile")
    x = np.linspace(0, 1, 100)
    walled("first program on a machine", fs.jit(lambda x: x * 2 + 1, on="cpu"))(x)
    walled("a further small kernel", fs.jit(lambda x: x * x - 3, on="cpu"))(x)
    with TemporaryDirectory() as empty:
        os.environ["FISSILE_CACHE_DIR"] = empty
        first = fs.jit(lambda x: ten_kernels(x, 2.0), on="cpu")
        walled("ten kernels", first)(x)
        walled("after an edit to one line", fs.jit(lambda x: ten_kernels(x, 3.0), on="cpu"))(x)


def workload(name: str) -> tuple[Callable[..., Any], list[Any]]:
    from fissile.bench import systems, workloads
    from fissile.bench.workload import Setup

    found, system = workloads.load(name), systems.OURS[systems.STRICT]
    engine, form, args = system.start("cpu"), system.form(found), found.arguments(SCALE)
    assert form is not None
    if isinstance(form, Setup):
        return form.build(engine.namespace, *args), list(args)
    return engine.compile(functools.partial(form, engine.namespace)), list(args)


def first_call(name: str, checkout: Path | None) -> None:
    import fissile as fs

    if checkout is None:
        program, args = workload(name)
    else:
        source = npbench.Program(checkout, name)
        program, args = fs.jit(source.function("numpy"), on="cpu"), source.arguments("S")

    def first(*args: Any) -> None:
        """These imports would be part of the call."""
        from fissile.backends.cpu import jobs
        from fissile.backends.cpu.executable import Executable

        jobs.compile_all = timed("LLVM", jobs.compile_all)
        Executable._lower = timed("lower", Executable._lower)  # type: ignore[method-assign]
        program(*args)

    for call, kind in ((first, ""), (program, "second ")):
        both = timed(f"{kind}wall", timed(f"{kind}total", call), time.perf_counter)
        both(*npbench.fresh(args))
    spent.subtract({phase: spent[f"second {phase}"] for phase in ("wall", "total")})
    spent["rest"] = spent["total"] - spent["lower"] - spent["LLVM"]


def in_new_process(cache: Path, *arguments: str) -> dict[str, int]:
    command = [sys.executable, __file__, "--child", *arguments]
    output = subprocess.check_output(command, env=os.environ | {"FISSILE_CACHE_DIR": str(cache)})
    found: dict[str, int] = json.loads(output)
    return found


def report(names: list[str], checkout: Path | None) -> None:
    from fissile.bench import workloads

    if checkout is None:
        names = names or workloads.names() + workloads.further_names()
    else:
        names = names or sorted(file.stem for file in checkout.glob("bench_info/*.json"))
    rows, where = [], [] if checkout is None else ["--npbench", str(checkout)]
    with TemporaryDirectory() as folder:
        for what, milliseconds in in_new_process(started := Path(folder, "start")).items():
            print(f"{what:28}{milliseconds:6}")
        print(f"\n{'':26}" + "".join(f"{phase:>7}" for phase in PHASES))
        for name in names:
            found = in_new_process(shutil.copytree(started, Path(folder, name)), name, *where)
            rows.append([found.get(phase, 0) for phase in PHASES])
            print(f"{name:26}" + "".join(f"{each:7}" for each in rows[-1]), flush=True)
    for summary in (statistics.median, max):
        print(f"{summary.__name__:26}" + "".join(f"{summary(x):7.0f}" for x in zip(*rows)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="all programs by default")
    parser.add_argument(
        "--npbench", type=Path, help="a checkout, to time in place of the workloads"
    )
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.npbench and not any(options.npbench.glob("bench_info/*.json")):
        parser.error(f"{options.npbench} is no checkout of NPBench: it has no bench_info/*.json")
    if not options.child:
        report(options.names, options.npbench)
        return
    if options.names:
        first_call(options.names[0], options.npbench)
    else:
        start_up()
    print(json.dumps(spent))


if __name__ == "__main__":
    main()
