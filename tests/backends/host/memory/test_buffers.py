import pickle

import numpy as np
import pytest

from fissile.backends.cpu import linkage
from fissile.backends.cpu.executable import Control
from fissile.ir.types import I64, POINTER
from support.programs import hand_plans


@pytest.fixture(scope="module")
def counting():
    executable = hand_plans.counting()
    return lambda n, room=None, control=None: executable([room or n * 8, n], control)[0]


@pytest.mark.parametrize("n", [0, 1, 32, 33, 8192, 8193, 1 << 18, 1_000_001])
def test_a_result_is_an_ordinary_array(counting, n):
    result = counting(n)
    assert result.flags.owndata and result.flags.writeable and result.base is None
    assert result.ctypes.data % 64 == 0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)), np.arange(n))
    result.resize(2 * n + 1, refcheck=False)
    np.testing.assert_array_equal(result, np.pad(np.arange(n), (0, n + 1)))


@pytest.mark.parametrize("n", [10, 100_000])
def test_a_buffer_is_reused_only_when_its_last_view_is_dead(counting, n):
    view = counting(n)[1:]
    address = view.base.ctypes.data
    other = counting(n)
    assert other.ctypes.data != address
    del view
    assert counting(n).ctypes.data == address


def test_a_steady_loop_takes_no_page_faults(counting):
    resource = pytest.importorskip("resource")
    for _ in range(3):
        result = counting(16 << 20)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(3):
        result = counting(16 << 20)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 32
    assert result[-1] == (16 << 20) - 1


def test_large_arrays_start_at_different_places_in_a_page(counting):
    linkage.runtime().trim(0)
    results = [counting(1 << 15) for _ in range(8)]
    assert len({result.ctypes.data % 4096 for result in results}) == 8


def test_the_pool_is_bounded():
    with hand_plans.main() as (plan, k, call, _, _), k.range(0, 12):
        hand_plans.allocate(k, call, 128 << 20)
    hand_plans.HandMade([], [], plan)([])
    assert 0 < linkage.runtime().pooled() <= 1 << 30


def test_a_result_does_not_pin_a_buffer_that_it_barely_uses(counting):
    linkage.runtime().trim(0)
    result = counting(100, room=32 << 20)
    assert linkage.runtime().pooled() == 32 << 20
    np.testing.assert_array_equal(result, np.arange(100))


@pytest.mark.parametrize(("room", "message"), [(8 * 10**15, r"7\.1 PiB"), (-8, "more than 2")])
def test_an_impossible_size_is_a_memory_error(counting, room, message):
    with pytest.raises(MemoryError, match=message):
        counting(0, room)
    assert counting(2).tolist() == [0, 1]


def test_a_call_past_its_memory_limit_fails_and_frees_what_it_had(counting):
    control = Control(memory_limit=1 << 20)
    linkage.runtime().trim(0)
    with pytest.raises(MemoryError, match=r"2\.0 MiB.*limit is 1\.0 MiB"):
        counting(1 << 18, control=control)
    assert linkage.runtime().pooled() <= 2 << 20
    assert len(counting(1 << 17, control=control)) == 1 << 17


def test_references_are_counted():
    with hand_plans.main() as (plan, k, call, _, results):
        buffer, null = hand_plans.allocate(k, call, 100), k.const(0, POINTER)
        steps = [("fs_retain", null), ("fs_retain", buffer), ("fs_release", call, null)]
        for slot, step in enumerate([*steps, ("fs_release", call, buffer)]):
            k.do(*step)
            k.store(results, slot, k.call("fs_is_unique", I64, buffer))
        k.store(results, 4, k.call("fs_is_unique", I64, null))
        k.do("fs_release", call, buffer)
        k.store(results, 5, hand_plans.allocate(k, call, 100).eq(buffer).to(I64))
    assert hand_plans.HandMade([], [(I64, 0)] * 6, plan)([]) == [1, 0, 0, 1, 0, 1]
