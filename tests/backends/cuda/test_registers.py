"""The machine code that NVRTC really makes keeps its values in registers."""

from functools import partial

import numpy as np
import pytest

import fissile as fs
from fissile.bench import workloads

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("card", [(0, 90), (1, 75)], ids=str)]


def resources(card, function, *args, fast_math=True):
    from fissile.backends.cuda import nvrtc

    ordinal, architecture = card
    compiled = fs.jit(function, on=f"cuda:{ordinal}", fast_math=fast_math)
    source = fs.explain(compiled, *args).code("cuda")
    found = nvrtc.compile(source, architecture).resources
    assert len(found) == source.count("__global__") > 0
    return found


def of_workload(card, name, **options):
    workload = workloads.load(name)
    function = partial(workload.forms["fissile"], fs)
    return resources(card, function, *workload.arguments(1e-3), **options)


@pytest.mark.parametrize("name", workloads.names() + workloads.further_names())
def test_no_workload_spills(stand_in, card, name):
    assert {k: v for k, v in of_workload(card, name).items() if v.spilled} == {}


@pytest.mark.parametrize("fast_math", [False, True])
def test_the_tiled_product_uses_no_local_memory(stand_in, card, fast_math):
    """The other kernels of `a @ b` are ordinary sums, which keep a short stack of totals."""
    a = np.ones((64, 64), np.float32)
    kernels = fs.explain(fs.jit(fs.matmul, on=f"cuda:{card[0]}"), a, a).kernels
    tiled = [f"kernel{each.number}" for each in kernels if "from panels" in each.method]
    found = resources(card, fs.matmul, a, a, fast_math=fast_math)
    assert [found[name].local for name in tiled] == [0, 0]


def hand_tiled(a, b):
    def block(i, j):
        tile = fs.local((4, 4), a.dtype)
        for k in range(a.shape[1]):
            tile += a[4 * i : 4 * i + 4, k, None] * b[k, 4 * j : 4 * j + 4]
        return tile

    return fs.generate((a.shape[0] // 4, b.shape[1] // 4), block)


def test_a_tile_from_fs_local_stays_in_registers(stand_in, card):
    a = np.ones((64, 64), np.float32)
    assert not any(each.local for each in resources(card, hand_tiled, a, a).values())


def test_spills_and_local_memory_would_be_seen(stand_in, card):
    from fissile.backends.cuda import nvrtc

    source = """extern "C" __global__ void __launch_bounds__(1024) f(volatile float* x) {
        float a[99];
        _Pragma("unroll") for (int k = 0; k < 99; k++) a[k] = x[k];
        _Pragma("unroll") for (int k = 0; k < 99; k++) x[k] = a[98 - k];
    }"""
    found = nvrtc.compile(source, card[1]).resources["f"]
    assert found.registers <= 64 and found.spilled and found.local
