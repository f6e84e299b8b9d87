"""The stand-in driver must catch what it is there to catch. These kernels are written by hand."""

import ctypes

import numpy as np
import pytest

import fissile as fs
from support import standin

SOURCE = r"""
extern "C" __global__ void count_up(int* out, char first, long long step) {
    out[blockIdx.x * blockDim.x + threadIdx.x] = first + step * (blockIdx.x * blockDim.x + threadIdx.x);
}
extern "C" __global__ void rotate(int* out, char with_barrier, long long step) {
    __shared__ int tile[128];
    tile[threadIdx.x] = threadIdx.x;
    if (with_barrier) __syncthreads();
    out[threadIdx.x] = tile[threadIdx.x + step < 0 || threadIdx.x + step > 127 ? 0 : threadIdx.x + step];
}
extern "C" __global__ void __launch_bounds__(128) warp_sums(int* out, char, long long) {
    int sum = threadIdx.x;
    for (int gap = 1; gap < 32; gap *= 2) {
        int before = __shfl_up_sync(~0u, sum, gap);
        if (threadIdx.x % 32 >= gap) sum += before;
    }
    out[threadIdx.x] = sum + __popc(__ballot_sync(~0u, threadIdx.x % 4 == 0));
}
extern "C" __global__ void chain(volatile int* out, char by_ticket, long long) {
    __shared__ int tile;
    if (threadIdx.x == 0) tile = atomicAdd((int*)out, 1);
    __syncthreads();
    if (threadIdx.x == 0) {
        int spins = 0;
        if (tile) while (!out[tile]) spins = 1;
        out[tile + 1] = 1 + spins;
    }
}
extern "C" __global__ void crash(int* out, char how, long long far) {
    __shared__ int tile[8];
    if (how == 0) out[far] = 1;
    if (how == 1) *(int4*)(out + 1) = make_int4(1, 2, 3, 4);
    if (how == 2) tile[far] = 1;
    if (how == 3) {
        if (threadIdx.x < 40) __syncthreads();
        else __syncthreads();
    }
    if (how == 4) {
        if (threadIdx.x % 2) __syncthreads();
        else out[0] = __shfl_sync(~0u, 1, 0);
    }
}
"""  # noqa: E501
ITEMS = 1024


class Card:
    def __init__(self):
        from cuda.bindings import driver as cu

        from fissile.backends.cuda import calls, nvrtc

        self.cu, self.calls, self.check = cu, calls, calls.check
        self.module = self.check(cu.cuModuleLoadData(nvrtc.compile(SOURCE, 90).cubin))
        self.stream, self.other = calls.new_stream(), calls.new_stream()
        self.out = self.check(cu.cuMemAlloc(4 * ITEMS))

    def launch(self, name, flag=0, number=0, grid=(1, 1, 1), threads=128, out=None):
        kernel = self.check(self.cu.cuModuleGetFunction(self.module, name.encode()))
        types = ctypes.c_void_p, ctypes.c_byte, ctypes.c_longlong
        params = (int(out or self.out), flag, number), types
        return self.cu.cuLaunchKernel(kernel, *grid, threads, 1, 1, 0, self.stream, params, 0)[0]

    def read(self, stream=None):
        found = np.empty(ITEMS, np.int32)
        self.check(self.cu.cuMemcpyDtoHAsync(found, self.out, found.nbytes, stream or self.stream))
        return found


@pytest.fixture
def card(stand_in):
    from fissile.backends.cuda.calls import Primary

    fs.devices()
    with Primary(0):
        yield Card()


POISON = 0x7B7B7B7B


def test_work_runs_only_when_something_waits_for_it(card):
    card.launch("count_up", -3, 2, grid=(8, 1, 1))
    assert (card.read(card.other) == POISON).all()
    event = card.calls.new_event()
    card.cu.cuEventRecord(event, card.stream)
    card.cu.cuStreamWaitEvent(card.other, event, 0)
    assert (card.read(card.other) == 2 * np.arange(ITEMS) - 3).all()


@pytest.mark.parametrize("step", [-32, 32])
def test_a_missing_barrier_shows_whichever_way_the_data_goes(card, step):
    def outcomes(with_barrier):
        seen = set()
        for _ in range(12):
            card.launch("rotate", with_barrier, step)
            seen.add(POISON in card.read()[:128])
        return seen

    standin.configure(order=standin.MIXED)
    assert outcomes(1) == {False}
    assert True in outcomes(0)


@pytest.mark.parametrize("order", [standin.FORWARD, standin.BACKWARD])
def test_shuffles_and_votes(card, order):
    standin.configure(order=order)
    card.launch("warp_sums")
    assert (card.read()[:128] == np.arange(128).reshape(4, 32).cumsum(1).ravel() + 8).all()


def test_blocks_overtake_each_other_and_spinning_makes_progress(card):
    standin.configure(order=standin.MIXED)
    card.cu.cuMemsetD32Async(card.out, 0, ITEMS, card.stream)
    card.launch("chain", grid=(200, 1, 1))
    assert set(card.read()[1:201]) == {1, 2}


@pytest.mark.parametrize(
    ("how", "words"),
    list(enumerate(["illegal address", "misaligned", "out of range", "barriers", "never comes"])),
)
def test_a_fault_in_a_kernel_breaks_the_context(card, how, words):
    assert card.launch("crash", how, ITEMS) == 0
    with pytest.raises(card.calls.DriverError, match="LAUNCH_FAILED"):
        card.read()
    assert card.cu.cuMemAlloc(1)[0].name == "CUDA_ERROR_LAUNCH_FAILED"
    assert words in standin.misuses()


def test_the_real_limits_of_a_launch(card):
    for wrong in ({"grid": (1, 65536, 1)}, {"grid": (0, 1, 1)}, {"threads": 256}):
        assert card.launch("warp_sums", **wrong) != 0
        assert "a bad size" in standin.misuses()


def test_pointers_that_are_dead_or_another_cards_are_refused(card):
    with card.calls.Primary(1):
        theirs = card.check(card.cu.cuMemAlloc(4 * ITEMS))
    assert card.launch("count_up", out=theirs) != 0
    assert "wrong device" in standin.misuses()
    card.cu.cuMemFree(card.out)
    assert card.launch("count_up") != 0
    assert "not allocated" in standin.misuses()


def test_a_pools_memory_needs_an_event_before_another_stream_uses_or_frees_it(card):
    from fissile.backends.cuda.pool import new_pool

    cu = card.cu
    address = card.check(cu.cuMemAllocFromPoolAsync(4 * ITEMS, new_pool(0), card.other))
    assert card.launch("count_up", out=address) != 0
    assert "before its allocation" in standin.misuses()
    cu.cuStreamSynchronize(card.other)
    assert card.launch("count_up", out=address) == 0
    assert cu.cuMemFreeAsync(address, card.other)[0] != 0
    assert "may still use" in standin.misuses()


def test_a_cubin_must_match_the_card_and_a_thread_must_have_a_context(card):
    from concurrent.futures import ThreadPoolExecutor

    from fissile.backends.cuda import nvrtc

    assert card.cu.cuModuleLoadData(nvrtc.compile(SOURCE, 75).cubin)[0] != 0
    assert "another architecture" in standin.misuses()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(card.cu.cuMemAlloc, 8).result()[0] != 0
    assert "no current context" in standin.misuses()
