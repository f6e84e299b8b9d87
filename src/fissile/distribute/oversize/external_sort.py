"""Sorts a row that does not fit its devices. Each key passes through them twice.

Pieces are sorted into runs on the host. Samples of those give the keys at which buckets begin, and
each bucket, which is a slice of every run, is sorted in turn.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fissile.distribute.arrays import Part
from fissile.distribute.launching import Given, Launcher, Task
from fissile.distribute.placement import Share
from fissile.distribute.spilling import host_array
from fissile.ir.contents import Contents
from fissile.passes.fission.host_program import Stage
from fissile.passes.fission.scalars import Values
from fissile.passes.fission.sorts import Runs
from fissile.passes.fission.windows import FIRST

#: For each run: how many keys help to choose the buckets.
_SAMPLES = 64


def sorted_in_runs(
    launcher: Launcher, stage: Stage, split: Runs, shares: Sequence[Share], values: Values
) -> Contents:
    keys = values[split.keys].read()
    row = keys[(0,) * (keys.ndim - 1)]
    runs = [host_array(row.shape, slot.dtype, launcher.room) for slot in split.bucket]
    result = host_array(row.shape, stage.results[0].dtype, launcher.room)

    def run(share: Share, _: object) -> Given:
        return {FIRST: share.first, split.bucket[0]: Contents.of(row[share.first : share.stop])}

    tasks = [Task(s.home, partial(run, s), finish=partial(_put, runs, s.first)) for s in shares]
    launcher.batch(stage, split.piece, values, tasks)
    cuts = _cuts(runs[0], shares)

    def bucket(number: int, _: object) -> Given:
        slices = list(map(slice, cuts[number].tolist(), cuts[number + 1].tolist()))
        joined = (np.concatenate([array[own] for own in slices]) for array in runs)
        return dict(zip(split.bucket, map(Contents.of, joined)))

    firsts = accumulate([int((high - low).sum()) for low, high in pairwise(cuts)], initial=0)
    tasks = [
        Task(share.home, partial(bucket, number), finish=partial(_put, [result], first))
        for number, (share, first) in enumerate(zip(shares, firsts))
    ]
    launcher.batch(stage, split.order, values, tasks)
    return Contents.of(result.reshape(keys.shape))


def _put(wholes: list[NDArray[Any]], first: int, results: list[Contents]) -> None:
    for whole, data in zip(wholes, results):
        Part(first, first + data.shape[0], first, data).copy_into(whole, 0)


def _cuts(keys: NDArray[Any], runs: Sequence[Share]) -> NDArray[Any]:
    """Where each bucket begins in each run, and the last ends. Position tells equal keys apart."""
    # A stride that is a little longer than a run's share meets each run at other quantiles.
    count = min(len(keys), _SAMPLES * len(runs) - 1)
    samples = (np.arange(count) * (len(keys) / count)).astype(np.int64)
    samples = samples[np.argsort(keys[samples], kind="stable")]
    picks = samples[[run.first * count // len(keys) for run in runs[1:]]]
    cuts, bounds = np.empty((len(runs) + 1, len(runs)), np.int64), keys[picks]
    for number, (first, stop, *_) in enumerate(runs):
        low, high = (first + keys[first:stop].searchsorted(bounds, s) for s in ("left", "right"))
        cuts[:, number] = np.concatenate([[first], np.clip(picks, low, high), [stop]])
    return cuts
