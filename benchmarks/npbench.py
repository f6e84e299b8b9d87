"""Runs NPBench's plain NumPy programs under `fs.jit`, checks each answer and races the ports.

python benchmarks/npbench.py CHECKOUT [NAME ...] [--size S] [--peers numpy,numba,jax]

CHECKOUT is a clone of github.com/spcl/npbench. The exit status is 1 if a program fails in fissile.
"""

import argparse
import importlib.util
import json
import math
import multiprocessing
import os
import pickle
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

#: The files that each system runs, by the end of their names.
PORTS = {
    "numpy": ["numpy"],
    "fissile": ["numpy"],
    "unsplit": ["numpy"],  # fissile on the first context of a split
    "numba": ["numba_n", "numba_np", "numba_npr"],
    "jax": ["jax"],
}
#: OpenBLAS's threads spin for 2^28 cycles after a call, and would slow the next system.
SETTLE_SECONDS = 0.12


class Program:
    def __init__(self, checkout: Path, name: str) -> None:
        self.name = name
        self.info = json.loads((checkout / "bench_info" / f"{name}.json").read_text())["benchmark"]
        self.folder = checkout / "npbench" / "benchmarks" / self.info["relative_path"]

    def file(self, port: str = "") -> Path:
        return Path(self.folder, "_".join(filter(None, [self.info["module_name"], port])) + ".py")

    def function(self, port: str) -> Any:
        return getattr(load(self.file(port)), self.info["func_name"])

    def arguments(self, size: str) -> list[Any]:
        values = dict(self.info["parameters"][size])
        if init := self.info.get("init"):
            make = getattr(load(self.file()), init["func_name"])
            made, names = make(*[values[name] for name in init["input_args"]]), init["output_args"]
            values.update(zip(names, made if len(names) > 1 else [made], strict=True))
        return [values[name] for name in self.info["input_args"]]


def load(file: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"npbench_{file.stem}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Case(NamedTuple):
    """The arguments, and NumPy's answer: what it returns, and each argument that it changes."""

    arguments: list[Any]
    returned: list[Any]
    written: dict[int, Any]


class Outcome(NamedTuple):
    seconds: float = math.inf
    #: The first call, less a later one.
    compile_seconds: float = 0.0
    kernels: int = 0
    failure: str = ""


def fresh(arguments: list[Any]) -> list[Any]:
    return [x.copy("K") if isinstance(x, np.ndarray) else x for x in arguments]


def as_list(result: Any) -> list[Any]:
    return [] if result is None else list(result) if isinstance(result, tuple | list) else [result]


def case_of(program: Program, options: argparse.Namespace) -> Case:
    file = options.data / f"{program.name}-{options.size}.pickle"
    if file.exists():
        return Case(*pickle.loads(file.read_bytes()))
    before = program.arguments(options.size)
    after = fresh(before)
    returned = as_list(program.function("numpy")(*after))
    written = {k: x for k, x in enumerate(after) if not np.array_equal(x, before[k])}
    partial = file.with_suffix(f".{os.getpid()}")
    partial.write_bytes(pickle.dumps((before, returned, written), pickle.HIGHEST_PROTOCOL))
    partial.replace(file)
    return Case(before, returned, written)


def agrees(got: Any, expected: Any) -> bool:
    """NPBench's own test: close item by item, or else in norm."""
    got, expected = np.asarray(got), np.asarray(expected)
    if got.shape != expected.shape:
        return False
    if np.array_equal(got, expected) or np.allclose(got, expected, 1e-5, 1e-8, equal_nan=True):
        return True
    return bool(np.linalg.norm(got - expected) < 1e-5 * np.linalg.norm(expected))


def is_right(system: str, case: Case, returned: list[Any], after: list[Any]) -> bool:
    if system == "jax":
        # Its ports return what the others write, in no fixed order, and leave out work arrays.
        wanted = case.returned or list(case.written.values())
        found = [any(agrees(x, y) for x in returned) for y in wanted]
        return bool(returned) and sum(found) >= min(len(returned), len(wanted))
    arguments = [case.written.get(k, x) for k, x in enumerate(case.arguments)]
    got, expected = returned + after, case.returned + arguments
    return len(got) == len(expected) and all(map(agrees, got, expected))


def measure(system: str, program: Program, port: str, options: argparse.Namespace) -> Outcome:
    case, function = case_of(program, options), program.function(port)
    prepare: Callable[[list[Any]], list[Any]] = fresh
    finish: Callable[[Any], Any] = as_list
    if system in ("fissile", "unsplit"):
        import fissile as fs

        devices = options.on.split(",")
        split = [fs.Context(device, threads=options.threads) for device in devices[1:] and devices]
        function = fs.jit(function, on=split[0] if system == "unsplit" else split or options.on)
    elif system == "numba" and hasattr(function, "enable_caching"):
        function.enable_caching()
    elif system == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        finish = jax.block_until_ready

        def prepare(arguments: list[Any]) -> list[Any]:
            moved = [jax.numpy.array(x) if isinstance(x, np.ndarray) else x for x in arguments]
            return list(jax.block_until_ready(moved))

    clock = time.process_time if options.cpu_time else time.perf_counter

    def call() -> tuple[float, Any, list[Any]]:
        arguments = prepare(case.arguments)
        start = clock()
        result = finish(function(*arguments))
        return clock() - start, result, arguments

    first, result, after = call()
    if not is_right(system, case, as_list(result), after):
        return Outcome(failure="wrong answer")
    times = [first] if system == "numpy" else []
    end = time.perf_counter() + options.seconds
    while not times or (time.perf_counter() < end and min(times) < options.seconds):
        del result, after
        seconds, result, after = call()
        times.append(seconds)
    if not is_right(system, case, as_list(result), after):
        return Outcome(failure="wrong answer in a later call")
    kernels = len(fs.explain(function, *after).kernels) if system == "fissile" else 0
    return Outcome(min(times), first - min(times), kernels)


def serve(system: str, options: argparse.Namespace, pipe: Connection) -> None:
    if system == "fissile":
        import fissile as fs

        fs.jit(lambda x: x + 1)(np.ones(1))  # start-up is no part of the first program's compile
    else:
        warnings.simplefilter("ignore")
    while True:
        name, port = pipe.recv()
        try:
            pipe.send(measure(system, Program(options.checkout, name), port, options))
        except Exception as error:
            pipe.send(Outcome(failure=f"{type(error).__name__}: {error}".splitlines()[0]))


class Worker:
    """The process of one system. After a crash or a time-out, the next program gets a new one."""

    def __init__(self, system: str, options: argparse.Namespace) -> None:
        self.system, self.options = system, options
        self.process: multiprocessing.process.BaseProcess | None = None

    def measure(self, name: str, port: str) -> Outcome:
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, other = context.Pipe()
            self.process = context.Process(target=serve, args=(self.system, self.options, other))
            self.process.start()
            other.close()
        self.pipe.send((name, port))
        try:
            if self.pipe.poll(self.options.timeout):
                return Outcome(*self.pipe.recv())
            failure = f"no answer in {self.options.timeout:g} s"
        except EOFError:
            failure = "crashed"
        self.close()
        return Outcome(failure=failure)

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


def race(options: argparse.Namespace) -> Iterator[tuple[str, dict[str, Outcome]]]:
    """For each program, the outcome of each system's fastest port."""
    with ExitStack() as stack:
        systems = [*options.peers, "fissile"]
        workers = [stack.enter_context(closing(Worker(system, options))) for system in systems]
        for name in options.names:
            program, outcomes = Program(options.checkout, name), {}
            for worker in workers:
                ports = [port for port in PORTS[worker.system] if program.file(port).exists()]
                tried = [worker.measure(name, port) for port in ports]
                outcomes[worker.system] = min(tried, default=Outcome(failure="no port"))
                time.sleep(0 if options.cpu_time else SETTLE_SECONDS)
            yield name, outcomes


def report(options: argparse.Namespace) -> bool:
    """Prints a row as each program ends, and says whether all were right in fissile."""
    peers = options.peers
    titles = [f"{system}, ms" for system in ["fissile", *peers]]
    print(f"| Program | {' | '.join(titles)} | Ratio | Kernels | Compile, s |")
    print("|---" * (len(titles) + 4) + "|", flush=True)
    ratios: dict[str, list[float]] = {peer: [] for peer in [*peers, "the fastest peer"]}
    rows, failed, bars = {}, [], {}
    try:
        for name, outcomes in race(options):
            ours = outcomes["fissile"]
            times = {p: outcomes[p].seconds for p in peers if not outcomes[p].failure}
            cells = [
                outcome.failure[:200] or f"{1000 * outcome.seconds:.3f}"
                for outcome in [ours, *[outcomes[peer] for peer in peers]]
            ]
            ratio = ""
            if ours.failure:
                failed.append(name)
            elif times:
                for peer, seconds in {**times, "the fastest peer": min(times.values())}.items():
                    ratios[peer].append(seconds / ours.seconds)
                bars[f"{name} ({min(times, key=times.__getitem__)})"] = ratios["the fastest peer"][
                    -1
                ]
                ratio = f"{ratios['the fastest peer'][-1]:.2f}x"
            cells += [ratio, str(ours.kernels), f"{ours.compile_seconds:.2f}"]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
            rows[name] = {system: outcome._asdict() for system, outcome in outcomes.items()}
            if options.json:
                options.json.write_text(json.dumps(rows, indent=1))
    finally:
        print(f"\n{len(rows) - len(failed)} of {len(rows)} right at size {options.size}")
        for peer, values in ratios.items():
            if values:
                mean, losses = statistics.geometric_mean(values), sum(x < 1 for x in values)
                print(f"{mean:.2f}x {peer} on {len(values)} programs, with {losses} losses")
    if options.chart:
        from fissile.bench.chart import draw_bars

        labels = sorted(bars, key=bars.__getitem__, reverse=True)
        draw_bars(labels, {"default options": [bars[label] for label in labels]}, options.chart)
    return not failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("names", nargs="*", help="all programs by default")
    parser.add_argument("--size", default="M", choices=["S", "M", "L", "paper"])
    parser.add_argument("--peers", default="numpy,numba,jax", help="or unsplit, or none")
    parser.add_argument("--on", default="cpu", help="a device, or several to split over: cpu,cpu")
    parser.add_argument("--threads", type=int, help="of each context of a split")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each timing")
    parser.add_argument("--timeout", type=float, default=300, help="for each port, in seconds")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not quiet")
    parser.add_argument("--data", type=Path, help="keeps inputs, answers and Numba's code")
    parser.add_argument("--cached", action="store_true", help="use the usual kernel cache")
    parser.add_argument("--json", type=Path, help="a file for the figures")
    parser.add_argument("--chart", type=Path, help="a picture of the ratios")
    options = parser.parse_intermixed_args()
    known = sorted(file.stem for file in options.checkout.glob("bench_info/*.json"))
    if not known:
        parser.error(f"{options.checkout} is no checkout of NPBench: it has no bench_info/*.json")
    if unknown := set(options.names) - set(known):
        parser.error(f"no such programs: {', '.join(sorted(unknown))}")
    options.names = options.names or known
    options.peers = [peer for peer in options.peers.split(",") if peer != "none"]
    if unknown := set(options.peers) - (set(PORTS) - {"fissile"}):
        parser.error(f"no such peers: {', '.join(sorted(unknown))}")
    if "unsplit" in options.peers and "," not in options.on:
        parser.error("the peer `unsplit` needs a split, such as --on cpu,cpu")
    with tempfile.TemporaryDirectory() as folder:
        if not options.cached:
            os.environ["FISSILE_CACHE_DIR"] = os.path.join(folder, "kernels")
        options.data = options.data or Path(folder)
        options.data.mkdir(parents=True, exist_ok=True)
        os.environ["NUMBA_CACHE_DIR"] = str(options.data / "numba")
        sys.exit(0 if report(options) else 1)


if __name__ == "__main__":
    main()
