"""A context's queue, driven by hand-written kernels."""

import gc
import threading

import numpy as np
import pytest

import fissile as fs
from fissile.backends.gpu.handles import Signature
from support.standin import counting

SOURCE = """
extern "C" __global__ void add(long long* out, const long long* x, long long k) {
    out[threadIdx.x] = k + (x ? x[threadIdx.x] : threadIdx.x);
}
extern "C" __global__ void spin(volatile int* flag) {
    while (!*flag) {}
}
extern "C" __global__ void hoard(int* out) {
    __shared__ int tile[12000];
    tile[*out] = 1;
    __syncthreads();
    *out = tile[threadIdx.x];
}
"""
SIGNATURES = Signature("add", 2, 1, 64), Signature("spin", 1, 0, 32), Signature("hoard", 1, 0, 256)
SIZE = 64 * 8


@pytest.fixture
def driver(stand_in):
    with fs.Context("cuda:0") as context, context.device.context:
        yield context.driver


def kernels(driver):
    return driver.link(driver.compile(SOURCE), SIGNATURES)


def read(driver, buffer, count):
    driver.download(buffer, found := np.empty(count, np.int64))
    return found.tolist()


def test_steps_run_in_order_with_null_pointers_and_negative_integers(driver):
    queue, (add, *_) = driver.queue, kernels(driver)
    first, second = driver.allocate(SIZE), driver.allocate(SIZE)
    queue.launch(add, 1, first, 0, -(2**63))
    queue.copy(second, first, SIZE)
    queue.fill(second, 0xFF, 8)
    assert read(driver, second, 3) == [-1, 1 - 2**63, 2 - 2**63]


@pytest.mark.parametrize("delay", [0, 0.05])
def test_a_flag_reaches_a_kernel_that_is_running_or_yet_to_run(driver, delay):
    status, (_, spin, _) = driver.new_status(), kernels(driver)
    driver.set_flag(status, False)
    driver.queue.launch(spin, 2, status.buffer)
    (timer := threading.Timer(delay, driver.set_flag, (status, True))).start()
    if not delay:
        timer.join()
    assert read(driver, status.buffer, 1) != [0]
    timer.join()


def test_marks_time_the_steps_between_them(driver):
    queue, (add, *_), buffer = driver.queue, kernels(driver), driver.allocate(SIZE)
    with counting("events") as left:
        start = queue.mark()
        queue.launch(add, 1, buffer, 0, 0)
        queue.wait_for(end := queue.mark())
        assert driver.between(start.event, end.event) > 0
        queue.forget(start), queue.forget(end)
    assert left == {"events": 0}


def test_resident_blocks_follow_from_each_kernels_occupancy(driver):
    # Three multiprocessors, each with room for 32 blocks and 228 KiB.
    assert [kernel.resident_blocks for kernel in kernels(driver)] == [3 * 32, 3 * 32, 3 * 4]


def test_modules_are_unloaded_when_their_kernels_have_died(driver):
    gc.collect()
    with counting("modules") as loaded:
        kept = kernels(driver)[0]
        for _ in range(5):
            kernels(driver)
    assert loaded == {"modules": 2} and kept


def test_a_source_that_does_not_compile_is_our_bug_and_shows_the_log(driver):
    with pytest.raises(fs.CompilerError, match=r'(?s)NVRTC.*"nonsense" is undefined'):
        driver.compile("__global__ void f() { nonsense; }")


def test_the_ptx_has_no_contraction(driver):
    source = "__global__ void f(float* x) { x[0] = x[1] * x[2] + x[3] / x[4]; }"
    ptx = driver.disassemble(source)["ptx"]
    assert "mul.rn.f32" in ptx and "div.rn.f32" in ptx and "fma" not in ptx and "ftz" not in ptx
