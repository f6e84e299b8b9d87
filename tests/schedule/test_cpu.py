"""Which schedule each structure gets, on targets that this machine need not be."""

import dataclasses

import numpy as np
import pytest

import fissile as fs
from fissile.backends.cpu import targets
from support.plans import floats, schedules_for

SQUARE, LINE = floats(40, 40), floats(999)
OFFSETS = np.array([0, 3, 999])
STRUCTURES = {
    "Loops": (lambda x: 2 * x, LINE),
    "Reduction": (fs.sum, LINE),
    "RegisterTiles": (fs.matmul, SQUARE, SQUARE),
    "DirectFold": (lambda x: x.sum(0), SQUARE),
    "Transposed": (lambda x: x + x.T, SQUARE),
    "Segments": (lambda x, at: fs.fold_segments(fs.add, 0, x, offsets=at), LINE, OFFSETS),
    "ChainedScan": (fs.cumsum, LINE),
    "ScanAcrossRows": (lambda x: fs.cumsum(x, axis=0), SQUARE),
    "Scatter": (lambda x, at: x.at[at].add(1), LINE, OFFSETS),
    "RowSort": (fs.sort, LINE),
}


@pytest.mark.parametrize("target", ["avx512", "sse2", "aarch64"])
@pytest.mark.parametrize("name", STRUCTURES)
def test_a_structure_has_its_schedule_on_every_target(name, target):
    found = schedules_for(targets.named(target), *STRUCTURES[name])
    assert name in [type(schedule).__name__ for schedule in found]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["avx512", "avx2", "sse2", "aarch64"])
def test_the_totals_of_a_product_fill_most_registers_and_leave_some(name, dtype):
    target, x = targets.named(name), SQUARE.astype(dtype)
    [tiles] = schedules_for(target, fs.matmul, x, x)
    registers = tiles.height * tiles.multiple * x.itemsize * 8 // target.vector_bits
    assert target.registers // 2 < registers <= target.registers * 3 // 4


def test_only_the_capabilities_of_a_target_count():
    known = targets.named("avx2")
    unknown = dataclasses.replace(known, name="new", processor="new", registers=32)
    few, many = (schedules_for(each, fs.matmul, SQUARE, SQUARE)[0] for each in (known, unknown))
    assert many.height * many.multiple == 2 * few.height * few.multiple


@pytest.mark.parametrize(("name", "has_lanes"), [("avx512", True), ("avx2", False)])
def test_an_element_of_gathers_gets_lanes_only_where_gathers_are_wide(name, has_lanes):
    def looked_up(x, at):
        return x[at] + x[at + 1] + x[at + 2] + x[at + 3]

    [loops] = schedules_for(targets.named(name), looked_up, LINE, OFFSETS)
    assert bool(loops.lanes) == has_lanes


@pytest.mark.parametrize("name", ["avx512", "avx2", "aarch64"])
def test_a_step_of_a_light_stencil_is_one_cache_line(name):
    def cross(x):
        return x[1:-1, 1:-1] + x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]

    [loops] = schedules_for(targets.named(name), cross, SQUARE.astype(float))
    assert loops.lanes == 8


def sort_schedule(target, function, dtype):
    [schedule] = filter(None, schedules_for(targets.named(target), function, LINE.astype(dtype)))
    return schedule


def test_only_narrow_keys_are_counted_and_their_positions_on_shorter_rows():
    values, positions = (sort_schedule("avx2", f, np.uint8).counting for f in (fs.sort, fs.argsort))
    assert values.ordinals == 256 <= positions.shortest < values.shortest
    assert sort_schedule("avx2", fs.sort, np.int32).counting is None


@pytest.mark.parametrize(("name", "lanes", "partition_lanes"), [("avx512", 16, 16), ("sse2", 4, 1)])
def test_a_quicksort_fits_the_registers_of_its_target(name, lanes, partition_lanes):
    quicksort = sort_schedule(name, fs.sort, np.float32).quicksort
    assert (quicksort.lanes, quicksort.partition_lanes) == (lanes, partition_lanes)
    assert quicksort.registers == targets.named(name).registers // 2
