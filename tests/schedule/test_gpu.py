"""Which schedule each structure gets on a GPU. No device is needed to choose one."""

import dataclasses

import numpy as np
import pytest

import fissile as fs
from fissile.schedule.gpu.contraction import Tiling
from fissile.schedule.gpu.target import cuda_target
from support.plans import floats, schedules_for

TARGET = cuda_target(90, 132)
SQUARE, LINE = floats(40, 40), floats(999)
OFFSETS = np.array([0, 3, 999])
STRUCTURES = {
    "Runs": (lambda x: 2 * x, LINE),
    "Reduction": (fs.sum, LINE),
    "Tiling": (fs.matmul, SQUARE, SQUARE),
    "RowGroups": (lambda x: x / x.sum(1, keepdims=True), SQUARE),
    "Transposed": (lambda x: x + x.T, SQUARE),
    "StencilColumns": (lambda x: x[2:, 1:] + x[1:-1, :-1] + x[:-2, 1:], SQUARE),
    "Segments": (lambda x, at: fs.fold_segments(fs.add, 0, x, offsets=at), LINE, OFFSETS),
    "PrefixTiles": (fs.cumsum, LINE),
    "ColumnPieces": (lambda x: fs.cumsum(x, axis=0), SQUARE),
    "Compaction": (lambda x: x[x > 0.5], LINE),
    "LastWins": (lambda x, at: x.at[at].set(at), LINE, OFFSETS),
    "SharedCopies": (lambda x, at: x.at[at].add(1), LINE, OFFSETS),
    "BlockMerges": (fs.sort, LINE),
    "RadixPasses": (fs.argsort, LINE),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_a_structure_has_its_schedule(name):
    assert name in [type(each).__name__ for each in schedules_for(TARGET, *STRUCTURES[name])]


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_a_run_is_one_vector(dtype):
    [runs] = schedules_for(TARGET, lambda x: x + x, LINE.astype(dtype))
    assert runs.width * np.dtype(dtype).itemsize == 16


@pytest.mark.parametrize("room", [48 << 10, 16 << 10, 4 << 10])
def test_both_panels_of_a_product_fit_shared_memory(room):
    found = schedules_for(dataclasses.replace(TARGET, shared_bytes=room), fs.matmul, SQUARE, SQUARE)
    sizes = [t.depth * (t.rows.size + t.columns.size) for t in found if isinstance(t, Tiling)]
    assert sizes and 2 * 4 * max(sizes) < room
