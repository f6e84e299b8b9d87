import numpy as np
import pytest

from fissile.ir.types import I64, POINTER
from support.programs import hand_plans


@pytest.fixture(scope="module", params=["host", "kernel"])
def copy(request):
    with hand_plans.main() as (plan, k, call, args, _):
        to, source, layout = (k.load(POINTER, args, slot) for slot in (0, 1, 4))
        operands = call, to, source, k.load(I64, args, 2), k.load(I64, args, 3), layout
        if request.param == "host":
            k.do("fs_copy", *operands)
        else:
            with k.parallel(k.const(2), k.const(hand_plans.HUGE_WORK), 0) as (task, _):
                with k.when(task.eq(1)):
                    k.do("fs_copy", *operands)
    executable = hand_plans.HandMade([(I64, 0)] * 4 + [(I64, 1)], [], plan)

    def run(to, source):
        layout = np.array([*to.shape, *to.strides, *source.strides], np.int64)
        executable([to.ctypes.data, source.ctypes.data, to.itemsize, to.ndim, layout])

    return run


def laid_out(random, shape, dtype):
    """A view of that shape with random steps and order of axes, and the array under it."""
    order, steps = random.permutation(len(shape)), random.choice([1, 1, 1, -1, 2], len(shape))
    whole = random.integers(100, size=[shape[a] * abs(steps[a]) for a in order]).astype(dtype)
    return whole.transpose(np.argsort(order))[*[slice(None, None, s) for s in steps], ...], whole


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16"])
def test_copies_agree_with_numpy(copy, dtype):
    random = np.random.default_rng(0)
    shapes = [random.choice([0, 1, 1, 2, 3, 5, 7], random.integers(1, 5)) for _ in range(150)]
    for shape in [*shapes, (300_001,), (301, 503), (40_000, 3)]:
        (to, whole), (source, _) = (laid_out(random, shape, dtype) for _ in range(2))
        copy(to, source)
        np.testing.assert_array_equal(to, source)
        whole[...] = 0
        copy(to, np.broadcast_to(np.ones((), dtype), to.shape))
        assert np.count_nonzero(whole) == to.size
