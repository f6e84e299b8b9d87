"""What the speed of each method rests on is there in the PTX."""

import re
from collections import Counter

import numpy as np

import fissile as fs
from support.programs.gpu_programs import cross

X = np.ones((99, 99), np.float32)


def straight_runs(on, method, function, *arguments):
    """For each run of a kernel's code between branches: how often each instruction is in it."""
    kernels = fs.explain(fs.jit(function, on=on, fast_math=True), *arguments).kernels
    ptx = next(kernel for kernel in kernels if method in kernel.method).code("ptx")
    runs = re.split(r"\$L__\w+:|\bbra\b", ptx)
    return [Counter(re.findall(r"^\s+([a-z][\w.]+)\s", run, re.MULTILINE)) for run in runs]


def count(run, start):
    return sum(number for name, number in run.items() if name.startswith(start))


def test_the_product_takes_sixteen_multiply_adds_for_each_vector_from_shared_memory(cuda):
    runs = straight_runs(cuda, "128 by 128", fs.matmul, X, X)
    panel = max(runs, key=lambda run: count(run, "fma"))
    assert count(panel, "fma") == 16 * 64
    assert count(panel, "ld.") == count(panel, "ld.shared.v4") == 64
    assert panel.total() < 1120
    assert max(count(run, "ld.global.v4") for run in runs) == 4
    assert sum(count(run, "bar.sync") for run in runs) == 1


def test_a_stencil_loads_each_neighbour_of_its_tile_once(cuda):
    runs = straight_runs(cuda, "neighbours", lambda x: fs.stencil(cross, x), X)
    tile = max(runs, key=lambda run: count(run, "st.global"))
    assert (count(tile, "st.global"), count(tile, "ld.global")) == (8, 10 + 8 + 8)


def test_a_transpose_has_sixteen_loads_under_way_and_stores_vectors(cuda):
    runs = straight_runs(cuda, "transposed", lambda x: x.T + 1, X)
    assert max(count(run, "ld.global") for run in runs) == 16
    assert any(count(run, "st.global.wb.v4") for run in runs)


def test_the_radix_sort_ranks_by_ballots_and_keeps_its_keys_in_registers(cuda):
    whole = sum(straight_runs(cuda, "radix", fs.sort, X), Counter())
    assert count(whole, "vote") == 16 * 8 and count(whole, "bar.sync") <= 6
    assert not count(whole, "ld.local")
