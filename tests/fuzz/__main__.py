"""Runs random programs for a while, and prints a shrunk test for each that fails."""

import argparse
import itertools
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

from fuzz import planted, programs
from fuzz.runner import Runner
from fuzz.scripts import programs as scripts
from fuzz.scripts.shrinking import shrink as shrink_script
from fuzz.shrinking import shrink

#: A worker is replaced after so many programs. One in four then runs with the usual pool of memory.
_SHIFT, _UNGUARDED = 1000, 4
_SECONDS_BETWEEN_REPORTS = 120


class Campaign:
    def __init__(self, on, seeds, minutes, attempts, hurried, write):
        self.on, self.seeds, self.attempts = on, iter(seeds), attempts
        self.hurried, self.write = hurried, write
        self.end = time.monotonic() + 60 * minutes
        self.counts, self.kinds, self.lock = Counter(), Counter(), threading.Lock()

    def work(self, cache):
        shift = None
        with Runner(cache, hurried=self.hurried) as run:
            while time.monotonic() < self.end:
                with self.lock:
                    if (seed := next(self.seeds, None)) is None:
                        return
                if shift != (shift := seed // _SHIFT):
                    run.stop()
                    run.guarded = shift % _UNGUARDED != _UNGUARDED - 1
                self.judge(seed, self.write(seed, self.on), run)

    def judge(self, seed, case, run):
        verdict = run(case)
        with self.lock:
            self.counts[case.on, "failed" if verdict.failed else verdict.kind] += 1
            self.kinds[verdict.kind] += 1
        if verdict.kind == "refused":
            print(f"# Seed {seed} is refused: {verdict.details.splitlines()[0]}", flush=True)
        if verdict.failed:
            # Each attempt at a hang takes the whole time limit.
            again = verdict.kind not in ("mismatch", "crash") and self.kinds[verdict.kind] > 2
            if self.attempts and verdict.kind != "hang" and not again:
                shrinker = shrink_script if isinstance(case, scripts.Script) else shrink
                case, verdict = shrinker(case, verdict, run, self.attempts)
            lines = [
                f"Seed {seed} on {case.on}: {verdict.kind}",
                *verdict.details.splitlines()[:24],
            ]
            comment = "".join(f"# {line}\n" for line in lines if line)
            print(f"{comment}{case.as_test(f'seed_{seed}')}", flush=True)

    def report(self):
        with self.lock:
            counts = sorted(self.counts.items())
        for on, group in itertools.groupby(counts, lambda item: item[0][0]):
            print(f"# {on}: {', '.join(f'{n} {kind}' for (_, kind), n in group)}")
        print(f"# {sum(n for _, n in counts)} programs ran", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="dev.py fuzz", description=__doc__)
    add = parser.add_argument
    add("--minutes", type=float, default=1)
    add("--on", default="cpu,cpu-avx2,cpu-sse2", help=f"any of {','.join(programs.BACK_ENDS)}")
    add("--seed", type=int, default=random.randrange(1 << 32), help="that of the first program")
    add("--programs", type=int, default=sys.maxsize >> 1, help="stop after so many")
    add("--workers", type=int, default=os.cpu_count())
    add("--attempts", type=int, default=150, help="the most to shrink a failure; 0 for none")
    add("--hurried", action="store_true", help="turn LLVM's optimiser off, to run more programs")
    add("--brief", action="store_true", help="shorter programs, with one call each")
    add("--loops", action="store_true", help="write nests of loops over items and views")
    add("--derivatives", action="store_true", help="check jvp and vjp, against differences")
    add("--scripts", action="store_true", help="write ordinary Python, with state and effects")
    add("--planted", action="store_true", help="check that the seeded run catches planted bugs")
    given = parser.parse_args()
    if given.planted:
        return int(planted.hunt(planted.FRONT_END if given.scripts else planted.BUGS) > 0)
    if unknown := set(given.on.split(",")) - {*programs.BACK_ENDS}:
        parser.error(f"--on takes {', '.join(programs.BACK_ENDS)}, not {min(unknown)!r}")
    given.seed += programs.LOOPS * (given.loops and given.seed < programs.LOOPS)
    given.seed += scripts.FIRST * (given.scripts and given.seed < programs.LOOPS)
    print(f"# From seed {given.seed}", flush=True)
    seeds = range(given.seed, given.seed + given.programs)
    write = partial(
        programs.differentiated if given.derivatives else programs.case, brief=given.brief
    )
    campaign = Campaign(given.on, seeds, given.minutes, given.attempts, given.hurried, write)
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(given.workers) as pool:
        running = [pool.submit(campaign.work, cache) for _ in range(given.workers)]
        try:
            while wait(running, _SECONDS_BETWEEN_REPORTS).not_done:
                campaign.report()
        finally:
            campaign.end = 0
            campaign.report()
        for each in running:
            each.result()
    return int(any(kind == "failed" for _, kind in campaign.counts))


if __name__ == "__main__":
    sys.exit(main())
