"""Fission's figures: two contexts, a slow partner, halos, more than fits, and a Dask cluster.

    python benchmarks/fission.py [pair] [brief] [slow] [halos] [limit] [dask_prices] [dask_heat]

Rivals are timed in turns, and each figure is from the medians. Every result is checked.
"""

import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import fissile as fs
from fissile.bench.timing import time_once
from fissile.bench.workload import Workload, as_arrays
from fissile.bench.workloads import blackscholes, heat, mandelbrot, nbody

#: Each gives a line to print, and whether it meets its target.
Figures = Iterator[tuple[str, bool]]

WORKLOADS: dict[str, tuple[Workload, Callable[..., Any]]] = {
    "mandelbrot": (mandelbrot.WORKLOAD, mandelbrot.mandelbrot),
    "n-body": (nbody.WORKLOAD, nbody.accelerations),
    "blackscholes": (blackscholes.WORKLOAD, blackscholes.prices),
}
#: Times the work of `fissile bench`.
SCALE = 2
LIMIT = 32 << 20


def race(*rivals: Callable[[], Any], rounds: int = 11, warm: int = 4) -> list[float]:
    times = [[time_once(rival)[1] for rival in rivals] for _ in range(warm + rounds)]
    return [median(own) for own in zip(*times[warm:])]


def on_each(name: str, scale: float, *targets: Any) -> list[float]:
    workload, program = WORKLOADS[name]
    args = workload.arguments(scale)
    rivals = [partial(fs.jit(partial(program, fs), on=on), *args) for on in targets]
    for ours, theirs in zip(as_arrays(rivals[1]()), as_arrays(rivals[0]())):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-2)
    return race(*rivals)


def pair(seconds: float = 0.1, target: float = 1.8) -> Figures:
    """On `seconds` of work. One context with two threads shows what the machine has to give."""
    for name in WORKLOADS:
        contexts = [fs.Context("cpu", threads=1) for _ in range(2)]
        scale = seconds / min(on_each(name, 1, *contexts))
        one, two, pool = on_each(name, scale, contexts[0], contexts, fs.Context("cpu", threads=2))
        times = f"one context {one * 1e3:.1f} ms, two {two * 1e3:.1f} ms"
        yield (
            f"{name}: {times}: {one / two:.2f}x (two threads {one / pool:.2f}x)",
            one / two >= target,
        )


def brief() -> Figures:
    """As `pair`, on so little work that the cost of a call shows."""
    return pair(0.01, target=1)


def slow() -> Figures:
    for name in WORKLOADS:
        fast = fs.Context("cpu", threads=1)
        one, both = on_each(name, SCALE, fast, [fast, "reference"])
        times = f"alone {one * 1e3:.1f} ms, beside the interpreter {both * 1e3:.1f} ms"
        yield f"{name}: {times}: {one / both:.2f}x", one / both >= 0.9


def offloading() -> list[Any]:
    return [device for device in fs.devices() if device.name not in ("cpu", "reference")]


def halos() -> Figures:
    if not (found := offloading()):
        yield "halos: no device here has memory of its own; install the extra `opencl`", False
        return
    on, (plate, _) = [found[0], found[1 % len(found)]], heat.WORKLOAD.arguments(1)
    relax, start = fs.jit(partial(heat.heat, fs), on=on, resident=True), fs.array(plate, on=on)
    middle, before = relax(start, 1), fs.stats()
    result = relax(middle, 100)
    spent = fs.stats() - before
    assert np.array_equal(result, fs.jit(partial(heat.heat, fs), on="cpu")(plate, 101))
    # A halo that passes through the host is counted on its way down, and again on its way up.
    moved, wanted = spent.bytes_exchanged + spent.bytes_uploaded, 100 * 2 * plate[0].nbytes
    names = " and ".join(device.name for device in on)
    line = f"100 steps on {names}: {moved} bytes moved; the halos have {wanted}"
    yield f"{line}, the plate {plate.nbytes}", 0 < moved <= 1.01 * wanted


def limit() -> Figures:
    programs: dict[str, Callable[..., Any]] = {
        "reduction": lambda u: fs.sum(u * u),
        "stencil": lambda u: heat.heat(fs, u, 1),
    }
    with tempfile.TemporaryDirectory() as folder:
        plate = np.memmap(Path(folder) / "plate", np.float32, "w+", shape=(LIMIT // 4096, 4096))
        plate[...] = np.random.default_rng(0).random(plate.shape, np.float32)
        for device in ["cpu", *offloading()[:1]]:
            for name, program in programs.items():
                with fs.Context(device, memory_limit=LIMIT) as context:
                    run = fs.jit(program, on=context)
                    np.testing.assert_allclose(run(plate), fs.jit(program, on="cpu")(plate), 1e-5)
                    seconds, peak = time_once(partial(run, plate))[1], _peak(context, run, plate)
                sizes = f"{plate.nbytes >> 20} MiB on {context.device.name} in {seconds:.2f} s"
                line = f"{name} of {sizes}: held {peak / 2**20:.1f} of {LIMIT >> 20} MiB"
                yield line, peak <= LIMIT


def _peak(context: Any, run: Callable[..., Any], plate: Any) -> int:
    """On the CPU, of the arrays between the kernels: a kernel that passes the limit fails."""
    if context.has_own_memory:
        return int(context.memory.peak)
    tracemalloc.start()
    run(plate)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _on_dask(
    name: str, data: Any, program: Callable[..., Any], form: Callable[..., Any]
) -> Figures:
    """Inputs and results stay on the workers. `dask.array` runs `form`, on its better chunks."""
    import dask.array as da
    from distributed import Client, wait

    def kept(make: Callable[..., Any], *args: Any) -> Any:
        wait(arrays := client.persist(list(make(*args))))
        return arrays

    def chunked(count: int, *arrays: Any) -> Iterator[Any]:
        return (a.rechunk((len(a) // count, *a.shape[1:])) for a in arrays)

    def halves(*arrays: Any) -> Iterator[Any]:
        """Each worker gets the same half of every array."""
        for array in arrays:
            parts = zip(np.split(array, 2), sorted(client.nthreads()))
            sent = [(client.scatter(part, workers=[at], hash=False), part) for part, at in parts]
            yield da.concatenate([da.from_delayed(f, part.shape, part.dtype) for f, part in sent])

    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=quiet
    ) as client:
        ours = fs.jit(program, on=client, resident=True)
        coarse = kept(halves, *data)
        rivals = [partial(ours, *[fs.array(each, on=client) for each in coarse])]
        rivals += [partial(kept, form, *each) for each in (coarse, kept(chunked, 16, *coarse))]
        check = partial(np.allclose, rtol=1e-3, atol=1e-3)
        assert all(map(check, as_arrays(rivals[0]()), da.compute(*rivals[1]())))
        best = min(rivals[1:], key=lambda rival: time_once(rival)[1])
        own, other = race(rivals[0], best, rounds=3, warm=1)
    times = f"dask.array {other * 1e3:.0f} ms, fissile {own * 1e3:.0f} ms"
    yield f"{name}: {times}: {other / own:.1f}x", other / own >= 3


def dask_prices() -> Figures:
    import dask.array as da

    data, prices = blackscholes.WORKLOAD.arguments(SCALE), blackscholes.prices
    return _on_dask("blackscholes", data, partial(prices, fs), partial(prices, da))


def dask_heat() -> Figures:
    plate, steps = heat.WORKLOAD.arguments(SCALE)
    block = partial(heat.in_numpy, np, steps=steps)

    def overlapped(u: Any) -> list[Any]:
        """All steps on one wide halo, which is far quicker than a `map_overlap` for each."""
        return [u.map_overlap(block, depth=steps, boundary="none", meta=u._meta)]

    return _on_dask("heat", [plate], lambda u: heat.heat(fs, u, steps), overlapped)


def main() -> int:
    every: list[Callable[[], Figures]] = [pair, brief, slow, halos, limit, dask_prices, dask_heat]
    parts = {part.__name__: part for part in every}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"unknown part {unknown.pop()!r}; the parts are {', '.join(parts)}")
    misses = 0
    for name in sys.argv[1:] or parts:
        for line, is_met in parts[name]():
            print(line if is_met else f"{line}  MISSED", flush=True)
            misses += not is_met
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
