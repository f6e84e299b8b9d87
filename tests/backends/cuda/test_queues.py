"""Streams, graphs and events, driven by hand-written kernels."""

import gc
import threading

import numpy as np
import pytest

import fissile as fs
from fissile.backends.gpu.queue import Copy, Fill, LaunchCommand, Signature
from support import standin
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


@pytest.mark.parametrize("can_pin", [True, False])
def test_steps_run_in_order_with_null_pointers_and_negative_integers(driver, can_pin):
    standin.configure(pinned_failures=0 if can_pin else 100)
    queue, (add, *_), first = driver.new_queue(), kernels(driver), driver.allocate(SIZE)
    queue.submit(LaunchCommand(add, 1, (first, None), (-(2**63),)))
    queue.submit(Copy(queue.status, first, SIZE))
    queue.submit(Fill(queue.status, 0xFF, 8))
    assert np.frombuffer(queue.read(24), np.int64).tolist() == [-1, 1 - 2**63, 2 - 2**63]


def test_a_graph_replays_its_steps_with_the_parameters_it_was_given(driver):
    queue, (add, *_), other = driver.new_queue(), kernels(driver), driver.allocate(SIZE)
    queue.submit(Fill(queue.status, 0, SIZE))
    with counting("cuLaunchKernel", "kernels", "graphs", "graph_instances") as seen:
        graph = queue.record(
            [
                LaunchCommand(add, 1, (other, queue.status), (1,)),
                LaunchCommand(add, 1, (other, other), (10,)),
                Copy(queue.status, other, SIZE),
            ]
        )
        for _ in range(3):
            graph.replay()
        assert np.frombuffer(queue.read(16), np.int64).tolist() == [33, 33]
        graph.close()
    assert seen == {"cuLaunchKernel": 0, "kernels": 6, "graphs": 0, "graph_instances": 0}


def test_a_graph_that_the_driver_refuses_is_done_without(driver):
    queue = driver.new_queue()
    assert queue.record([Fill(queue.status, 0, 8)]) is None


@pytest.mark.parametrize("delay", [0, 0.05])
def test_an_interrupt_reaches_a_kernel_that_is_running_or_yet_to_run(driver, delay):
    queue, (_, spin, _) = driver.new_queue(), kernels(driver)
    queue.submit(Fill(queue.status, 0, 4))
    queue.submit(LaunchCommand(spin, 2, (queue.status,), ()))
    (timer := threading.Timer(delay, queue.interrupt)).start()
    if not delay:
        timer.join()
    assert queue.read(4) != bytes(4)
    timer.join()
    queue.submit(Fill(queue.status, 0, 4))
    assert queue.read(4) == bytes(4)


def test_a_copy_does_not_queue_behind_a_kernel(driver):
    queue, (_, spin, _), data = driver.new_queue(), kernels(driver), np.arange(1 << 19)
    queue.submit(Fill(queue.status, 0, 4))
    queue.submit(LaunchCommand(spin, 1, (queue.status,), ()))
    driver.upload(buffer := driver.allocate(data.nbytes), data)
    driver.download(buffer, found := driver.host_array(data.shape, data.dtype))
    driver.free(buffer)
    assert (found == data).all()
    queue.interrupt()
    queue.read(0)


def test_marks_time_the_steps_between_them_and_are_used_again(driver):
    queue, (add, *_) = driver.new_queue(), kernels(driver)
    with counting("events") as made:
        for _ in range(3):
            start = queue.mark()
            queue.submit(LaunchCommand(add, 1, (queue.status, None), (0,)))
            queue.wait_for(end := queue.mark())
            assert queue.between(start, end) > 0
            queue.release(start), queue.release(end)
    assert made == {"events": 2}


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
