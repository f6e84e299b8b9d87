"""Threads, streams, tasks, errors and cancellations at once leave memory flat and no stray thread.

    python benchmarks/soak.py [--seconds 600] [--on cpu]

The run has ten stages. Between them all work has ended, and the process is measured. The first
three fill the pools and caches. Every result is checked.
"""

import argparse
import ctypes
import gc
import itertools
import os
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fissile as fs
from fissile import par

STAGES, WARM_STAGES = 10, 3
ALLOWED_BYTES, ALLOWED_OBJECTS = 8e6, 5000
#: A run of under a minute ends before the allocators of all its threads have grown to their size.
ALLOWED_BYTES_IF_SHORT = 32e6
SIZES = (1, 100, 5000, 200_000)
#: In seconds. Idle threads end after one.
PATIENCE = 30


def squares(x: Any) -> Any:
    return fs.cumsum(x * x)


def halve_for_ever(x: Any) -> Any:
    return fs.while_loop(lambda s: s >= 0, lambda s: s / 2, fs.sum(x) * 1.0)


def expect(holds: object, what: str) -> None:
    if not holds:
        raise AssertionError(what)


class Activities:
    """Each method is one round of an activity, on a thread of its own."""

    def __init__(self, on: str) -> None:
        self.on = on
        self.squares, self.endless = fs.jit(squares, on=on), fs.jit(halve_for_ever, on=on)
        self.pick = fs.jit(lambda x, i: squares(x)[i], on=on)

    def check(self, result: Any, x: Any) -> None:
        expect(np.array_equal(result, np.cumsum(x * x)), "a wrong result")

    def calls(self, x: Any) -> None:
        self.check(self.squares(x), x)
        self.check(fs.run(squares(fs.use(x)), on=self.on), x)

    def submissions(self, x: Any) -> None:
        for call in [self.squares.submit(x) for _ in range(4)]:
            self.check(call.wait(), x)

    def cancellations(self, x: Any) -> None:
        call = self.endless.submit(x)
        time.sleep(random.choice([0, 0.001, 0.01]))
        expect(call.cancel(), "an endless call has ended")

    def errors(self, x: Any) -> None:
        with suppress(IndexError):
            self.pick(x, len(x))
            expect(False, "a bad index has passed")

    def streams(self, x: Any) -> None:
        """It is dropped with items in flight."""
        for result in itertools.islice(fs.stream(self.squares, itertools.repeat(x)), 5):
            self.check(result, x)

    def tasks(self, x: Any) -> None:
        async def task(_: int) -> Any:
            return await par.run_acc(squares(fs.use(x)))

        for result in par.run(par.map(task, range(4)), [par.Cores(2), par.Device(self.on)]):
            self.check(result, x)

    def failed_tasks(self, x: Any) -> None:
        async def fail_beside_endless_work() -> None:
            par.spawn(par.run_acc(halve_for_ever(fs.use(x))))
            await par.spawn(lambda: self.pick(x, len(x)))

        with suppress(IndexError):
            par.run(fail_beside_endless_work(), [par.Cores(2), par.Device(self.on)])
            expect(False, "a failed task has passed")

    def contexts(self, x: Any) -> None:
        with fs.Context(self.on) as context:
            kept = fs.jit(squares, on=context, resident=True)(fs.array(x, on=context))
        self.check(np.asarray(kept), x)

    def all(self) -> list[Callable[[Any], None]]:
        direct = [self.calls, self.calls, self.errors, self.contexts, self.streams]
        return [*direct, self.submissions, self.cancellations, self.tasks, self.failed_tasks]


def run_stage(activities: Activities, seconds: float) -> Counter[str]:
    end = time.monotonic() + seconds

    def repeat(activity: Callable[[Any], None]) -> Counter[str]:
        rounds = 0
        while rounds < len(SIZES) or time.monotonic() < end:
            activity(np.arange(SIZES[rounds % len(SIZES)]) + random.randrange(100))
            rounds += 1
        return Counter({activity.__name__: rounds})

    with ThreadPoolExecutor(len(activities.all())) as threads:
        return sum(threads.map(repeat, activities.all()), Counter())


class Footprint(NamedTuple):
    #: Resident, less what the CPU back end and `malloc` keep free for later.
    memory: int
    objects: int
    files: int


def footprint() -> Footprint:
    from fissile.backends.cpu import linkage

    gc.collect()
    if linkage.has_started():
        linkage.runtime().trim(0)
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    files = len(os.listdir("/proc/self/fd"))
    return Footprint(pages * os.sysconf("SC_PAGE_SIZE"), len(gc.get_objects()), files)


def threads_at_rest() -> tuple[list[str], int]:
    """Python's threads besides this one, and the number of all the process's threads."""
    deadline = time.monotonic() + PATIENCE
    while threading.active_count() > 1 and time.monotonic() < deadline:
        time.sleep(0.05)
    time.sleep(0.1)  # a thread outlives Python's record of it
    others = [each.name for each in threading.enumerate() if each is not threading.main_thread()]
    return others, len(os.listdir("/proc/self/task"))


def soak(on: str, seconds: float) -> bool:
    activities, rounds, marks = Activities(on), Counter[str](), []
    for stage in range(1, STAGES + 1):
        rounds += run_stage(activities, seconds / STAGES)
        if stage == WARM_STAGES:
            _, pool_threads = threads_at_rest()
        elif stage == STAGES:
            strays, last_threads = threads_at_rest()
        marks.append(now := footprint())
        print(
            f"stage {stage:>2}: {now.memory / 1e6:6.1f} MB, {now.objects:,} objects, "
            f"{now.files} files",
            flush=True,
        )
    # Memory wanders by a few MB, with the stacks that the system keeps of ended threads.
    rise = Footprint(*np.min(marks[-WARM_STAGES:], 0) - np.max(marks[:WARM_STAGES], 0))
    print("rounds:", ", ".join(f"{count:,} of {name}" for name, count in rounds.items()))
    print(f"rise: {rise.memory / 1e6:.1f} MB, {rise.objects:,} objects, {rise.files} files")
    print(f"stray threads: {strays or 'none'}; all threads: {pool_threads}, then {last_threads}")
    allowed = ALLOWED_BYTES if seconds >= 60 else ALLOWED_BYTES_IF_SHORT
    flat = rise.memory < allowed and rise.objects < ALLOWED_OBJECTS and rise.files <= 0
    return flat and not strays and last_threads <= pool_threads


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--on", default="cpu")
    options = parser.parse_args()
    if not sys.platform.startswith("linux"):
        sys.exit("The process can be measured only on Linux.")
    sys.exit(0 if soak(options.on, options.seconds) else 1)
