"""The rules of launches, barriers and attempts, and how they are printed."""

import pytest

from fissile.ir.errors import CompilerError
from fissile.ir.kernel import Module
from fissile.ir.kernel.check import check
from fissile.ir.kernel.gpu import GpuBuilder
from fissile.ir.kernel.show import show
from fissile.ir.types import F32, I64, POINTER


def launched(body):
    k = GpuBuilder("main", [POINTER, I64])
    with k.launch(k.params[1], 64, 0, resident=False) as launch:
        body(k, k.params[0], launch.thread)
    return Module([k.function])


def fails_before_a_barrier(k, items, thread):
    k.fail(0)
    k.barrier()


def shuffles_in_an_attempt(k, items, thread):
    with k.attempt():
        k.from_lane(thread, 0)


def leaves_an_attempt(k, items, thread):
    with k.loop(), k.attempt():
        k.stay_while(thread > 0)


def launches_again(k, items, thread):
    with k.launch(thread, 1, 1, resident=False):
        pass


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (fails_before_a_barrier, "would wait for ever"),
        (shuffles_in_an_attempt, "would not reach it"),
        (leaves_an_attempt, "no loop to leave"),
        (launches_again, "nested"),
        (lambda k, items, thread: k.load_vector(F32, items, thread, 3), "no such vector"),
    ],
)
def test_a_broken_rule_is_named(body, problem):
    with pytest.raises(CompilerError, match=problem):
        check(launched(body), "a test")


def test_a_barrier_outside_a_launch_is_refused():
    k = GpuBuilder("main", [])
    k.barrier()
    with pytest.raises(CompilerError, match="outside every launch"):
        check(Module([k.function]), "a test")


def test_a_good_kernel_passes_and_is_printed():
    def body(k, items, thread):
        tile = k.shared(F32, 128)
        with k.attempt():
            k.store_vector(tile, thread, k.load_vector(F32, items, thread, 2))
            k.fail(0)
        k.barrier()

    module = launched(body)
    check(module, "a test")
    assert show(module, 0).splitlines() == [
        "kernel 1: for block v3 of v5 = v2, thread v4 of 64:",
        "    v6: ptr = shared[128 of f32]()",
        "    attempt:",
        "        v7: f32, v8: f32 = aligned v1[v4]",
        "        aligned v6[v4] = v7, v8",
        "        fail at site 0()",
        "    barrier",
    ]
