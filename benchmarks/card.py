"""Everything that only a real CUDA card can show, in under ten minutes.

    python benchmarks/card.py [PART ...] [--output card.json]
    python benchmarks/card.py --tables [--output card.json]

It uses the first card, and needs only the source tree, fissile's dependencies, the CUDA packages
and pytest. Each part runs in a process of its own under a time limit. Its rows are saved as they
arrive, so a crash or a hang loses only what was still to come. `--tables` prints them as Markdown.
"""

import argparse
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
ON = "cuda:0"
#: Times the work of `fissile bench`, at which a card's memory sets the limit and not the host.
LARGE = 8
#: The work of fission's figures, and of the CPU's scaling.
SPLIT = ("blackscholes", "mandelbrot", "nbody")
SCALED = ("blackscholes", "cumsum", "dot", "heat", "mandelbrot", "matmul")
_PYTEST = (sys.executable, "-m", "pytest", "-v", "--tb=line", "--cuda=real", "--gpus=both")
_OUTCOME = re.compile(r"^(\S+::.*) (PASSED|FAILED|ERROR|SKIPPED)\b")

_printing = threading.Lock()


def report(name: str, /, **cells: object) -> None:
    """Gives one row of this part's table, in place of any earlier one of that name."""
    with _printing:
        print(json.dumps([name, cells]), flush=True)


def _cores() -> int:
    from fissile.backends.host.os import resources

    return resources.threads()


def _seconds(call: Callable[[], object], budget: float = 0.2) -> float:
    from fissile.bench.timing import time_repeatedly

    call()
    return median(time_repeatedly(call, budget))


@contextmanager
def _idle_driver() -> Iterator[None]:
    """Makes the driver's functions for steps and waits return at once, having done nothing."""
    from fissile.backends.gpu.native.linkage import object_code
    from fissile.backends.host.routines import Routine
    from fissile.ir.types import I32
    from fissile.runtime.contexts import resolve

    context: Any = resolve(ON)
    runtime = context.driver.queue.runtime
    nothing = Routine("fs_nothing", (), I32, lambda k: k.ret(0))
    library = runtime.link(object_code(nothing.build()), nothing.name)
    real = {name: getattr(runtime.driver, name) for name, _ in runtime.driver._fields_}
    for name in real:
        setattr(runtime.driver, name, library["fs_nothing"])
    try:
        yield
    finally:
        for name, address in real.items():
            setattr(runtime.driver, name, address)


# The parts. Each takes a factor for the size of its work.


def machine(scale: float) -> None:
    import fissile as fs
    from fissile.backends.cuda import nvrtc
    from fissile.bench.gpu_limits import measure_card

    for device in fs.devices():
        report(device.name, value=device.description)
    report("cores", value=_cores())
    report("software", value=f"Python {platform.python_version()}, NVRTC {nvrtc.version()}")
    limits = measure_card(ON, min(0.2, scale))
    report("copy, GB/s", value=limits.bytes_per_second / 1e9)
    report("FMA peak, GFLOP/s", value=limits.flops / 1e9)


def calls(scale: float) -> None:
    import numpy as np

    import fissile as fs

    def steps(x: Any, count: Any, dt: Any) -> Any:
        for _ in range(count):
            x = x[::-1] + dt
        return x

    def each(call: Callable[[float], Any], finish: Callable[[Any], object]) -> float:
        """In microseconds, for a run of calls whose scalar changes."""
        count = max(2, int(1000 * scale))
        scalars = [k / 2 for k in range(count)]
        return _seconds(lambda: finish(deque(map(call, scalars), 1)[0])) / count * 1e6

    # The kernels of the first have one block, and merge. Those of the second have two.
    small, x = (fs.array(np.ones(size, np.float32), on=ON) for size in (256, 2048))
    step, total = (fs.jit(f, on=ON, resident=True) for f in (steps, lambda x, dt: (x * dt).sum()))

    def stepping(count: int, array: Any = x) -> Callable[[float], Any]:
        return partial(step, array, count)

    one, many = (each(stepping(count), fs.Array.wait) for count in (1, 21))
    report("a call of one kernel", microseconds=one)
    report("each further launch", microseconds=(many - one) / 20)
    one, many = (each(stepping(count, small), fs.Array.wait) for count in (1, 21))
    report("each further kernel that merges", microseconds=(many - one) / 20)
    report("a call that returns a total", microseconds=each(partial(total, x), float))
    with _idle_driver():
        one, many = (each(stepping(count), id) for count in (1, 21))
    report("fissile's own part of a call", microseconds=one)
    report("fissile's own part of a further launch", microseconds=(many - one) / 20)
    if find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            y = torch.ones(2048, device="cuda")
            report(
                "PyTorch: one kernel", microseconds=each(lambda dt: y + dt, lambda _: y[0].item())
            )
            report("PyTorch: a total", microseconds=each(lambda dt: (y * dt).sum().item(), float))


def workloads(scale: float) -> None:
    from dataclasses import replace

    from fissile.bench.driver import plan, run_benchmarks
    from fissile.bench.results import Results
    from fissile.bench.systems import FAST

    def show(results: Results) -> None:
        for name, row in results.rows.items():
            share, errors = row.share(results.limits), [m.error for m in row.systems.values()]
            cells: dict[str, object] = {
                f"{system}, µs": each.median and each.median * 1e6
                for system, each in row.systems.items()
            }
            cells |= {
                "speed-up": row.ratio(FAST),
                "of limit": share and f"{share[0]:.0%} {share[1]}",
            }
            failed = FAST in row.systems and bool(row.systems[FAST].error)
            report(name, **cells, errors="; ".join(filter(None, errors)), failed=failed)
        if ratios := results.ratios(FAST):
            report("geometric mean", **{"speed-up": geometric_mean(ratios.values())})

    settings = plan(None, None, on=ON, scale=scale, seconds=0.1, isolate=False)
    peers = sorted(settings.peers, key=lambda peer: peer == "torch.compile")  # it takes minutes
    run_benchmarks(replace(settings, peers=tuple(peers)), show)


def _test(name: str, command: Sequence[str]) -> None:
    counts, failures = Counter[str](), []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as tests:
        for line in tests.stdout or ():
            if found := _OUTCOME.match(line):
                counts[found[2]] += 1
                failures += [found[1].partition("::")[2]] * (found[2] in ("FAILED", "ERROR"))
                report(name, passed=counts["PASSED"], failed=" ".join(failures), finished=False)
    # pytest gives 5 if it has selected no test, and 2 if the file needs a package that is missing.
    fault = "" if tests.returncode in (0, 2, 5) else f"status {tests.returncode}"
    failed, finished = " ".join(failures) or fault, tests.returncode != 2
    report(name, passed=counts["PASSED"], failed=failed, finished=finished)


def conformance(_: float) -> None:
    files = sorted((ROOT / "tests" / "conformance").rglob("test_*.py"))
    with ThreadPoolExecutor(_cores()) as pool:
        for file in files:
            name = str(file.relative_to(ROOT / "tests" / "conformance"))
            report(name, passed=0, failed="", finished=False)
            pool.submit(_test, name, [*_PYTEST, "-k", "cuda", "--split=none", str(file)])


def fuzz(scale: float) -> None:
    command = [sys.executable, "-m", "fuzz", "--on", "cuda-real", "--attempts", "0"]
    command += ["--minutes", str(0.35 * scale), "--workers", str(min(8, _cores()))]
    said = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True)
    seeds = re.findall(r"^# Seed (\d+) on", said.stdout, re.MULTILINE)
    ran = re.findall(r"^# (\d+) programs ran", said.stdout, re.MULTILINE)
    fault = said.stderr[-200:] if said.returncode else ""
    report("random programs", ran=int(ran[-1]) if ran else 0, failed=" ".join(seeds) or fault)


def sanitizer(_: float) -> None:
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
    if (program := shutil.which("compute-sanitizer", path=search)) is None:
        report("compute-sanitizer", note="not installed")
        return
    methods = [*_PYTEST, "-k", "agrees and cuda", "tests/lower/gpu/test_methods.py"]
    with ThreadPoolExecutor() as pool:
        for tool in ("memcheck", "racecheck", "synccheck"):
            pool.submit(_test, tool, [program, "--tool", tool, "--error-exitcode", "9", *methods])


def _on_each(name: str, scale: float, targets: dict[str, Any]) -> None:
    """Reports a workload's time on each target, with NumPy arrays in and out."""
    import fissile as fs
    from fissile.bench import workloads as known
    from fissile.bench.workload import as_arrays

    workload, cells, first = known.load(name), dict[str, object](), None
    form, arguments = workload.forms["fissile"], workload.arguments(scale)
    assert callable(form)
    for label, on in targets.items():
        call = partial(fs.jit(partial(form, fs), on=on, fast_math=True), *arguments)
        found = as_arrays([call() for _ in range(3)][-1])  # fission first learns each speed
        first = first or found
        cells[f"{label}, ms"] = _seconds(call) * 1e3
        cells["failed"] = cells.get("failed") or workload.fault(found, first)
        report(name, **cells)


def fission(scale: float) -> None:
    import fissile as fs

    cards = [device.name for device in fs.devices() if device.name.startswith("cuda")]
    targets = {"card": ON, "two contexts": [ON, ON], "CPU": "cpu", "CPU and card": ["cpu", ON]}
    for name in SPLIT:
        _on_each(name, 2 * scale, targets | ({"all cards": cards} if cards[1:] else {}))


def scaling(scale: float) -> None:
    import fissile as fs

    counts = sorted({min(1 << power, _cores()) for power in range(_cores().bit_length() + 1)})
    contexts = {f"{count} cores": fs.Context("cpu", threads=count) for count in counts}
    for name in SCALED:
        _on_each(name, scale, contexts)


class Part(NamedTuple):
    run: Callable[[float], None]
    #: Its time limit. What a part leaves of it goes to the next.
    seconds: float


PARTS = {
    "machine": Part(machine, 20),
    "calls": Part(calls, 25),
    "fuzz": Part(fuzz, 35),
    "fission": Part(fission, 35),
    "scaling": Part(scaling, 35),
    "sanitizer": Part(sanitizer, 50),
    "conformance": Part(conformance, 140),
    "workloads": Part(workloads, 110),
    "large": Part(lambda scale: workloads(LARGE * scale), 130),
}


def run_part(name: str, scale: float, seconds: float, keep: Callable[[Any], None]) -> None:
    """Gives the part's record to `keep` whenever it changes."""
    record: dict[str, Any] = {"outcome": "cut short", "rows": {}}
    command = [sys.executable, __file__, name, "--scale", str(scale), "--inside"]
    path = os.pathsep.join(filter(None, [str(ROOT / "src"), os.environ.get("PYTHONPATH")]))
    with TemporaryDirectory() as folder, open(Path(folder, "log"), "w+") as log:
        environment = os.environ | {"PYTHONPATH": path, "TMPDIR": folder}
        options: Any = {"cwd": ROOT, "env": environment, "start_new_session": True}
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, **options) as child:

            def stop() -> None:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)

            deadline, watchdog = time.monotonic() + seconds, threading.Timer(seconds, stop)
            watchdog.start()
            try:
                for line in child.stdout or ():
                    with suppress(ValueError):  # a library's own output, or half a line
                        row, cells = json.loads(line)
                        record["rows"][row] = cells
                        keep(record)
                status = child.wait()
            finally:
                watchdog.cancel()
                stop()
        log.seek(0)
        last_words = log.read().strip().rpartition("\n")[2] or f"status {status}"
    if not status:
        record["outcome"] = "done"
    elif time.monotonic() < deadline:
        record["outcome"] = f"failed: {last_words}"
    keep(record)


def has_failed(record: Any) -> bool:
    return record["outcome"].startswith("failed") or any(
        cells.get("failed") for cells in record["rows"].values()
    )


def table(name: str, record: Any) -> str:
    def shown(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return "" if value is None else str(value)

    rows = record["rows"]
    columns = list(dict.fromkeys(c for cells in rows.values() for c in cells if cells[c]))
    lines = [["", *columns], ["---"] * (1 + len(columns))]
    lines += [[row, *[shown(cells.get(c)) for c in columns]] for row, cells in rows.items()]
    body = "".join(f"| {' | '.join(line)} |\n" for line in lines) if rows else ""
    return f"### {name}: {record['outcome']}\n\n{body}"


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--output", type=Path, default=Path("card.json"))
    parser.add_argument("--tables", action="store_true", help="print the saved results")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the sizes of the work")
    parser.add_argument("--patience", type=float, default=1.0, help="multiply the time limits")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; the parts are {', '.join(PARTS)}")
    if given.inside:
        PARTS[given.parts[0]].run(given.scale)
        return 0
    if not (given.output.exists() if given.tables else given.output.parent.is_dir()):
        parser.error(f"{given.output} cannot be {'read' if given.tables else 'written'}")
    saved = json.loads(given.output.read_text()) if given.output.exists() else {}

    def keep(name: str, record: Any) -> None:
        saved[name], partly = record, given.output.with_suffix(".partial")
        partly.write_text(json.dumps(saved, indent=1) + "\n")
        partly.replace(given.output)

    names, deadline = given.parts or list(saved if given.tables else PARTS), time.monotonic()
    for name in names:
        if not given.tables:
            deadline += PARTS[name].seconds * given.patience
            run_part(name, given.scale, deadline - time.monotonic(), partial(keep, name))
        if name in saved:
            print(table(name, saved[name]), flush=True)
    return int(any(has_failed(saved[name]) for name in names if name in saved))


if __name__ == "__main__":
    sys.exit(main())
