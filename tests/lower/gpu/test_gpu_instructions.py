"""What the speed of each method rests on is there in the PTX."""

import re
from collections import Counter

import numpy as np

import fissile as fs
from support.programs.gpu_programs import CASES, cross

X = np.ones((99, 99), np.float32)


def ptx_of(on, method, function, *arguments):
    kernels = fs.explain(fs.jit(function, on=on, fast_math=True), *arguments).kernels
    return next(kernel for kernel in kernels if method in kernel.method).code("ptx")


def straight_runs(*kernel):
    """For each run of a kernel's code between branches: how often each instruction is in it."""
    ptx = ptx_of(*kernel)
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


def test_a_sparse_row_has_twelve_loads_under_way_and_neither_divides_nor_polls(cuda):
    function, arguments, method = CASES["short segments"]
    ptx = ptx_of(cuda, method, function, *arguments(256))
    before_sums = ptx[: ptx.index("fma.rn")]
    assert before_sums.count("ld.global.f32") == 8  # beside four indices
    assert not re.search(r"\b(div|rem)\.|ld\.volatile|\.local", ptx)


def test_a_filter_scans_a_tiles_counts_in_one_word(cuda):
    ptx = ptx_of(cuda, "look-back", lambda x: x[x > 0], X[0])
    assert ptx[: ptx.index("st.volatile")].count("shfl.sync") == 5 + 2


def test_a_product_of_halves_multiplies_only_on_tensor_cores(cuda):
    halves = X.astype(np.float16)
    whole = sum(straight_runs(cuda, "128 by 128", fs.matmul, halves, halves), Counter())
    assert count(whole, "mma.sync") >= 32 and not count(whole, "fma")
