import gc
import sys
import weakref

import numpy as np
import pytest

from fissile.backends import cpu
from fissile.ir.errors import WRONG_VARIANT
from fissile.ir.types import BOOL, C128, ELEMENT_TYPES, F32, F64, I64
from support.programs import hand_plans


def echo(dtypes):
    with hand_plans.main() as (plan, k, _, args, results):
        for slot in range(sum(2 if dtype.kind == "c" else 1 for dtype in dtypes)):
            k.store(results, slot, k.load(I64, args, slot))
    types = [(dtype, 0) for dtype in dtypes]
    return hand_plans.HandMade(types, types, plan)


def test_scalars_of_every_type_go_in_and_come_out():
    values = [np.array(-3 + 2j if t.kind == "c" else -3).astype(t)[()] for t in ELEMENT_TYPES] * 10
    executable = echo(ELEMENT_TYPES * 10)
    for given in (values, [np.array(value) for value in values]):
        results = executable(given)
        assert results == values
        assert list(map(type, results)) == list(map(type, values))


def test_python_scalars_are_converted():
    executable = echo([BOOL, I64, F64, C128, F32])
    assert executable([True, -(2**63), 0.1, 1 - 2j, 0.5]) == [True, -(2**63), 0.1, 1 - 2j, 0.5]
    with pytest.raises(OverflowError):
        executable([True, 2**63, 0.1, 1j, np.float32(0)])


def test_arguments_that_do_not_fit_are_refused():
    axpy, x = hand_plans.axpy(), np.ones(4)
    unaligned = np.zeros(33, np.uint8)[1:].view(F64)
    for wrong in (x.astype(F32), x.astype(">f8"), x[None], unaligned, 1.0, None):
        with pytest.raises(TypeError, match="argument 1 must be an aligned float64 array"):
            axpy([1.0, wrong, x])
    with pytest.raises(TypeError, match="takes 3 arguments, not 2"):
        axpy([1.0, x])


def test_variants_are_compiled_when_needed_and_tried_by_rank():
    def multiples_of(divisor):
        with hand_plans.main(sites=[(WRONG_VARIANT, ())]) as (plan, k, call, args, results):
            k.do("fs_work", call, hand_plans.HUGE_WORK)
            with k.when((k.load(I64, args) % divisor).ne(0)):
                k.fail(0)
            k.store(results, 0, divisor)
        return plan

    plans = {1: multiples_of(3), 0: multiples_of(2), 2: multiples_of(1)}
    executable = hand_plans.HandMade([(I64, 0)], [(I64, 0)], plans)
    assert executable.plan_for([6]) is plans[1]
    assert [executable([n])[0] for n in (6, 4, 6, 9, 7, 6)] == [3, 2, 2, 3, 1, 2]
    assert len(executable.native.variants) == 3


def test_a_plan_is_compiled_once_and_then_found_in_the_store(tmp_path, monkeypatch):
    monkeypatch.setenv("FISSILE_CACHE_DIR", str(tmp_path))
    before = cpu.counters()
    for _ in range(3):
        assert echo([I64])([5]) == [5]
    after = cpu.counters()
    assert [after[name] - before[name] for name in ("compiles", "cache_hits")] == [1, 2]


def test_calls_leak_no_objects_and_a_dropped_executable_is_unloaded():
    axpy, x, bad = hand_plans.axpy(), np.ones(4), -np.ones(4)

    def calls():
        for _ in range(2000):
            axpy([1.0, x, x])
            with pytest.raises(ValueError):
                axpy([1.0, bad, x])
        gc.collect()
        return np.array([sys.getallocatedblocks(), sys.getrefcount(x), sys.getrefcount(F64)])

    before = calls()
    assert (abs(calls() - before) < 1000).all()
    library = weakref.ref(axpy.native.variants[0].error.__self__._library)
    axpy = None
    assert library() is None
