"""A benchmark run: NumPy's answers, the machine's limits, then each system in turn."""

import math
import platform
from collections.abc import Callable, Sequence
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import numpy as np
from rich.console import Console
from rich.progress import Progress

from fissile.bench import workloads
from fissile.bench.gpu_limits import measure_card
from fissile.bench.limits import Limits, measure_limits
from fissile.bench.process import run_job
from fissile.bench.results import Measurement, Results, Row, Settings
from fissile.bench.systems import OURS, PEERS, SYSTEMS, card_of
from fissile.bench.worker import Job, answer_file, describe
from fissile.diagnostics.usage import CommandError, require


def plan(
    names: Sequence[str] | None,
    peers: Sequence[str] | None,
    *,
    on: str,
    scale: float,
    seconds: float,
    isolate: bool,
) -> Settings:
    """Check the command's arguments and fill in the defaults."""
    if not 0 < scale < math.inf:
        raise CommandError(f"--scale must be a positive number, not {scale}")
    if not math.isfinite(seconds):
        raise CommandError(f"--seconds must be finite, not {seconds}")
    further = workloads.further_names()
    names = [each for name in names or () for each in (further if name == "further" else [name])]
    chosen = _choose("workload", names or workloads.names(), workloads.names() + further)
    place = "cpu" if card_of(on) is None else "cuda"
    if not peers:
        peers = [name for name, p in PEERS.items() if place in p.places and find_spec(p.package)]
    rivals = () if list(peers) == ["none"] else _choose("peer", peers, list(PEERS))
    for name in rivals:
        if "cpu" not in PEERS[name].places and (place == "cpu" or not find_spec(name)):
            raise CommandError(f"the peer {name} must be installed, and needs `--on cuda:N`")
        require(f"The peer {name}", "bench", PEERS[name].package)
    return Settings(chosen, rivals, on, scale, seconds, isolate)


def _choose(kind: str, given: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name.strip() for item in given for name in item.split(",")))
    for name in names:
        if name not in known:
            raise CommandError(f"there is no {kind} {name!r}; choose from {', '.join(known)}")
    return names


def run_benchmarks(settings: Settings, keep: Callable[[Results], object] = id) -> Results:
    """`keep` is given the results so far after each measurement."""
    systems = [*OURS, *settings.peers]
    start_up: dict[str, float] = {}
    rows: dict[str, Row] = {}
    console = Console(stderr=True)
    with (
        TemporaryDirectory(prefix="fissile-bench-") as answers,
        # A bar that redrew itself would take a core from the system being timed.
        Progress(console=console, auto_refresh=False, transient=True) as progress,
    ):
        steps = len(settings.workloads) * (1 + len(systems))
        bar = progress.add_task("machine limits", total=steps)
        results = Results(settings, _versions(systems), _limits(settings), start_up, rows)
        for name in settings.workloads:
            progress.update(bar, description=f"answer: {name}", refresh=True)
            rows[name] = _prepare(name, settings.scale, answers)
            progress.advance(bar)

        for system in systems:
            names = [
                name
                for name in rows
                if answer_file(answers, name).exists()
                and SYSTEMS[system].form(workloads.load(name))
            ]
            progress.advance(bar, len(rows) - len(names))
            for batch in [[name] for name in names] if settings.isolate else [names]:
                job = Job(system, batch, settings.on, settings.scale, settings.seconds, answers)
                measurements = run_job(job, start_up)
                for name in batch:
                    progress.update(bar, description=f"{system}: {name}", refresh=True)
                    rows[name].systems[system] = next(measurements)
                    keep(results)
                    progress.advance(bar)
                next(measurements, None)  # Waits for the process to end.
    return results


def _limits(settings: Settings) -> Limits | None:
    if card_of(settings.on) is not None:
        return measure_card(settings.on, settings.seconds)
    return measure_limits(settings.seconds) if settings.on == "cpu" else None


def _prepare(name: str, scale: float, answers: str) -> Row:
    """Save NumPy's answer for the workers to check against, and size up the work."""
    workload = workloads.load(name)
    try:
        arguments = workload.arguments(scale)
        answer = workload.answer(arguments)
        np.savez(answer_file(answers, name), *answer)
    except Exception as error:
        failure = Measurement(error=f"no answer to check against: {describe(error)}")
        return Row(0, 0, None, dict.fromkeys(OURS, failure))
    inputs = [a for a in arguments if isinstance(a, np.ndarray)]
    # The answer was computed in float64, whatever the precision of the work.
    single = any(a.dtype == np.float32 for a in inputs)
    output_bytes = sum(a.nbytes // (2 if single and a.dtype == np.float64 else 1) for a in answer)
    flops = workload.flops(*arguments) if workload.flops else None
    return Row(sum(a.nbytes for a in inputs), output_bytes, flops, {})


def _versions(systems: Sequence[str]) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("llvmlite", *(SYSTEMS[system].package for system in systems)):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            versions[package] = "unknown"
    return versions
