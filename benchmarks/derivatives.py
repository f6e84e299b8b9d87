"""Value and gradient of eight objectives, beside the value alone and beside the peers.

    python benchmarks/derivatives.py [NAME ...] [--peers jax,torch.compile]
    python benchmarks/derivatives.py --memory

PyTorch has no compiled loop with a gradient, so `torch.compile` compiles one step of each.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from programs.objectives import OBJECTIVES, Objective, Peer, wave

import fissile as fs
from fissile.language.pytrees import flatten

Call = Callable[[], Any]


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    leaves, structure = flatten(nest)
    return structure.build(map(function, leaves))


def with_jax(objective: Objective) -> Call:
    import jax

    jax.config.update("jax_enable_x64", True)
    scan = lambda step, state, xs: jax.lax.scan(lambda s, x: (step(s, x), None), state, xs)[0]
    f = partial(objective.for_peers, Peer(jax.numpy, scan, lambda x: jax.numpy.pad(x, 1)))
    both, args = jax.jit(jax.value_and_grad(f)), mapped(jax.numpy.asarray, objective.args)
    return lambda: jax.block_until_ready(both(*args))


def with_torch(objective: Objective, compiles: bool) -> Call:
    import torch

    compiled = torch.compile if compiles else lambda f: f
    run_step = compiled(lambda step, state, x: step(state, x))

    def scan(step: Callable[[Any, Any], Any], state: Any, xs: Any) -> Any:
        for x in xs:
            state = run_step(step, state, x)
        return state

    if compiles:
        torch.compiler.reset()
    peer = Peer(torch, scan, lambda x: torch.nn.functional.pad(x, (1, 1, 1, 1)))
    f: Callable[..., Any] = partial(objective.for_peers, peer)
    f = f if objective.has_loop else compiled(f)
    args = mapped(torch.from_numpy, objective.args)
    leaves = [leaf.requires_grad_() for leaf in flatten(args[0])[0]]

    def both() -> Any:
        value = f(*args)
        return value.detach(), torch.autograd.grad(value, leaves)

    return both


PEERS: dict[str, Callable[[Objective], Call]] = {
    "jax": with_jax,
    "torch": partial(with_torch, compiles=False),
    "torch.compile": partial(with_torch, compiles=True),
}


def milliseconds(call: Call, clock: Callable[[], float], seconds: float) -> float:
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = clock()
        call()
        times.append(clock() - start)
    return 1e3 * statistics.median(times)


def require_agreement(name: str, ours: Any, theirs: Any) -> None:
    for a, b in zip(flatten(ours)[0], flatten(theirs)[0], strict=True):
        tolerance = 1e-2 if a.dtype == np.float32 else 1e-7
        if not np.abs(a - np.asarray(b)).max() <= tolerance * np.abs(a).max():
            sys.exit(f"{name} has another answer than fissile")


def peak_of_wave(steps: int) -> None:
    """Prints the rise in resident memory, in MB. The process must be a new one."""
    import resource

    objective = wave(np.random.default_rng(0), steps)
    both = fs.jit(fs.value_and_grad(objective.plain), on="cpu")
    speed, u, heard = objective.args
    both(speed, u, heard[:2])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    both(speed, u, heard)
    print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(OBJECTIVES))
    parser.add_argument(
        "--peers", default="jax,torch.compile", help=f"of {', '.join(PEERS)}; or none"
    )
    parser.add_argument("--on", default="cpu", help="fissile's device")
    parser.add_argument("--fast-math", action="store_true")
    parser.add_argument("--seconds", type=float, default=1.0, help="spent on each figure")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, under taskset")
    parser.add_argument("--memory", action="store_true", help="the wave's peak, by its steps")
    parser.add_argument("--steps", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    peers = [] if options.peers == "none" else options.peers.split(",")
    if unknown := (set(options.names) - set(OBJECTIVES)) | (set(peers) - set(PEERS)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if options.steps:
        return peak_of_wave(options.steps)
    if options.memory:
        for steps in (1000, 4000, 16_000, 64_000):
            peak = subprocess.check_output([sys.executable, __file__, "--steps", str(steps)])
            print(f"{steps:>7,} steps {int(peak):>5} MB")
        return None

    clock = time.process_time if options.cpu_time else time.perf_counter
    timed = partial(milliseconds, clock=clock, seconds=options.seconds)
    compiled = partial(fs.jit, on=options.on, fast_math=options.fast_math)
    print(f"{'ms':<11}", *[f"{x:>13}" for x in ("value", "with gradient", "cost", *peers, "lead")])
    costs, leads = [], []
    for name in options.names or OBJECTIVES:
        objective = OBJECTIVES[name](np.random.default_rng(0))
        both = partial(compiled(fs.value_and_grad(objective.plain)), *objective.args)
        value, ours, theirs = (
            timed(partial(compiled(objective.plain), *objective.args)),
            timed(both),
            [],
        )
        for peer in peers:
            require_agreement(f"{name} in {peer}", both(), (call := PEERS[peer](objective))())
            theirs.append(timed(call))
        costs.append(ours / value)
        leads += [min(theirs) / ours] if theirs else []
        row = value, ours, costs[-1], *theirs, *leads[-1:]
        print(f"{name:<11}", *[f"{x:13.2f}" for x in row], flush=True)
    print(f"The median cost of value and gradient is {statistics.median(costs):.1f} values.")
    if leads:
        mean = statistics.geometric_mean(leads)
        print(f"The lead on the fastest peer: geometric mean {mean:.2f}, least {min(leads):.2f}.")
    return None


if __name__ == "__main__":
    main()
