"""The task scheduler against its targets. Name sections to run only those:

python benchmarks/tasks.py [overhead] [scaling] [balance] [memory] [sort] [batch]
"""

import asyncio
import hashlib
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import fissile as fs
from fissile import par
from fissile.backends.host.abi import FREE_THREADED
from fissile.bench.memory import PeakMemory
from fissile.bench.timing import time_once, time_repeatedly
from fissile.tasks.batches import Batches
from fissile.tasks.jobs import DeviceWork

ROUNDS = 5
MILLION, DEPTH = 1_000_000, 100_000
#: Tasks that have ended must cost nothing, and each that is suspended under 2 kB.
ALLOWED_BYTES, ALLOWED_BYTES_IN_CHAIN = 16e6, 2e3 * DEPTH


def medians(*calls: Callable[[], object]) -> list[float]:
    """The calls take turns, so that a noisy moment does not favour one."""
    rounds = [[time_once(call)[1] for call in calls] for _ in range(ROUNDS)]
    return [median(times) for times in zip(*rounds)]


async def nothing() -> None:
    pass


def overhead() -> bool:
    count, count_for_dask = 20_000, 2_000

    async def in_turn(spawn: Any) -> None:
        for _ in range(count):
            await spawn(nothing())

    async def together(spawn: Any) -> None:
        for task in [spawn(nothing()) for _ in range(count)]:
            await task

    def both(body: Any) -> list[float]:
        times = medians(
            lambda: par.run(body(par.spawn)), lambda: asyncio.run(body(asyncio.create_task))
        )
        return [each / count for each in times]

    import dask.threaded

    def idle(*_: object) -> None:
        pass

    chain: dict[Any, Any] = {("t", n): (idle, ("t", n - 1)) for n in range(1, count_for_dask)}
    chain["t", 0] = (idle,)
    flat = dict.fromkeys(chain, (idle,))
    of_dask = medians(*[partial(dask.threaded.get, graph, list(graph)) for graph in (chain, flat)])
    met = True
    for name, body, peer in zip(("one at a time", "all at once"), (in_turn, together), of_dask):
        (ours, of_asyncio), peer = both(body), peer / count_for_dask
        print(
            f"Spawn and await, {name}: {ours * 1e6:.1f} µs; asyncio {of_asyncio * 1e6:.1f} µs; "
            f"Dask {peer * 1e6:.0f} µs"
        )
        met &= ours <= min(of_asyncio, peer / 10)
    return met


def scaling() -> bool:
    def digest(data: bytes) -> bytes:
        return hashlib.sha256(data).digest()  # computes without the GIL

    sample = bytes(1 << 20)
    data = bytes(int(len(sample) * 1e-3 / min(time_repeatedly(partial(digest, sample), 0.1))))
    blocks = [data] * 400

    def on(count: int) -> None:
        par.run(par.map(digest, blocks), [par.Cores(count)])

    plain, one, two = medians(lambda: list(map(digest, blocks)), partial(on, 1), partial(on, 2))
    print(
        f"{len(blocks)} tasks of 1 ms: {plain * 1e3:.0f} ms in a plain loop, {one * 1e3:.0f} ms on "
        f"one core, {two * 1e3:.0f} ms on two: {one / two:.2f}x"
    )
    return (not FREE_THREADED or _python_scaling()) and one / two >= 1.8


def _python_scaling() -> bool:
    def checksum(seed: int) -> int:
        for step in range(20_000):
            seed = (seed * 31 + step) % 65521
        return seed

    def on(count: int) -> None:
        par.run(par.map(checksum, range(400)), [par.Cores(count)])

    one, two = medians(partial(on, 1), partial(on, 2))
    print(
        f"400 tasks of pure Python: {one * 1e3:.0f} ms on one core, {two * 1e3:.0f} ms on two: "
        f"{one / two:.2f}x"
    )
    return one / two >= 1.7


class Paced(par.Resource):
    """One worker that takes `seconds` for each job."""

    def __init__(self, name: str, seconds: float, done: list[str]) -> None:
        self.name, self.seconds, self.done = name, seconds, done

    def start(self) -> Iterator[par.Worker]:
        resource = self

        class PacedWorker(par.Worker):
            def perform(self, job: par.Job) -> Any:
                time.sleep(resource.seconds)
                resource.done.append(resource.name)
                return super().perform(job)

        yield PacedWorker(self.name)


def balance() -> bool:
    count, fast, slow = 200, 0.004, 0.012
    done: list[str] = []

    def leaf(number: int) -> Any:
        return par.hybrid(cpu=lambda: number, device=lambda: fs.unit(number))

    resources = [Paced("slow", slow, done), Paced("fast", fast, done)]
    (seconds,) = medians(lambda: par.run(par.map(leaf, range(count)), resources))
    shares, ideal = Counter(done), count / (1 / fast + 1 / slow)
    ratio = shares["fast"] / shares["slow"]
    print(
        f"Resources of {fast * 1e3:.0f} and {slow * 1e3:.0f} ms a job: work divides {ratio:.2f} to "
        f"1, in {seconds / ideal:.3f} of the ideal time"
    )
    return 2.7 < ratio < 3.3 and seconds < 1.15 * ideal


def memory() -> bool:
    ran = 0

    async def count_one() -> None:
        nonlocal ran
        ran += 1

    async def loop() -> None:
        for _ in range(MILLION):
            par.fork(count_one())

    async def tree(size: int) -> None:
        if size > 1:
            left = par.spawn(tree(size // 2))
            await tree(size - size // 2)
            return await left
        await count_one()

    async def chain(depth: int) -> None:
        if depth:
            await par.spawn(chain(depth - 1))
            await count_one()

    cases: list[tuple[str, Callable[[], Any], int, float]] = [
        ("A million tasks from one loop", loop, MILLION, ALLOWED_BYTES),
        ("A million tasks in a tree", partial(tree, MILLION), MILLION, ALLOWED_BYTES),
        ("A chain 100,000 deep", partial(chain, DEPTH), DEPTH, ALLOWED_BYTES_IN_CHAIN),
    ]
    met = True
    for name, body, count, allowed in cases:
        ran, peak = 0, PeakMemory()
        _, seconds = time_once(partial(par.run, body()))
        if (rise := peak.rise()) is None:
            sys.exit("Peak memory can be measured only on Linux.")
        print(f"{name}: {seconds:.1f} s, and peak memory rises {rise / 1e6:.1f} MB")
        met &= ran == count and rise < allowed
    return met


def sort() -> bool:
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    import merge_sort

    x, leaf = np.random.default_rng(0).random(1 << 23, np.float32), 1 << 18
    fastest = fs.devices()[0]
    is_cpu = fastest.name == "cpu"
    device = par.Device(fs.Context(fastest, threads=1) if is_cpu else fastest)
    met = True
    for resources in ([par.Cores()], [device], [par.Cores(1 if is_cpu else None), device]):
        run = partial(merge_sort.sort, x, leaf, resources)
        (seconds,), (result, sides) = medians(run), run()
        print(f"Merge sort on {resources}: {seconds * 1e3:.0f} ms, with leaves on {dict(sides)}")
        met &= np.array_equal(result, np.sort(x))
    return met


def batch() -> bool:
    contexts = [fs.Context("cpu", threads=1) for _ in range(2)]
    batches = Batches()

    def run() -> list[Any]:
        return batches.run(
            [par.Job(device=lambda _: DeviceWork((), len)) for _ in contexts], contexts
        )

    seconds = median(time_repeatedly(run, 0.5))
    print(f"A batch of two empty jobs on two contexts: {seconds * 1e6:.0f} µs")
    return run() == [0, 0]


def main(names: list[str]) -> int:
    sections = {f.__name__: f for f in (overhead, scaling, balance, memory, sort, batch)}
    if unknown := [name for name in names if name not in sections]:
        sys.exit(f"unknown section {unknown[0]!r}; the sections are {', '.join(sections)}")
    missed = [name for name in names or sections if not sections[name]()]
    if missed:
        print(f"Missed: {', '.join(missed)}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
