"""Calls like earlier ones skip the general path on any device, and no others do."""

import numpy as np
import pytest

import fissile as fs
from fissile.api.dispatch.specialisations import Specialisations
from support.devices.spare_device import Spare

SCALE, TABLE = 2, np.arange(3)


@pytest.fixture
def general(monkeypatch):
    """Grows by one for each call that goes the general way."""
    calls, find = [], Specialisations.find
    monkeypatch.setattr(Specialisations, "find", lambda *args: calls.append(1) or find(*args))
    return calls


def test_sizes_and_scalars_may_change(general):
    f = fs.jit(lambda x, pair, *, k: x * pair[0] + pair[1] * k, on=Spare())
    for n in range(1, 5):
        x = np.arange(n)
        assert (f(fs.array(x), (n, x), k=0.5) == x * n + x * 0.5).all()
    assert len(general) == 1


@pytest.mark.parametrize("wrap", [fs.array, np.asarray])
def test_each_type_and_rank_has_its_own_program(general, wrap):
    f = fs.jit(lambda x: x + x, on=Spare())
    given = [np.ones(shape, dtype) for shape in ((), (2,), (2, 2)) for dtype in ("u1", "f4", "?")]
    for x in given * 2:
        found = f(wrap(x))
        assert found.dtype == x.dtype and np.array_equal(found, x + x)
    assert len(general) == len(given)


def test_static_arguments_keywords_and_nests_are_told_apart():
    f = fs.jit(lambda x, a=0, b=0: sum(x) * 100 + a * 10 + b, on="reference", static="a")
    for _ in range(2):
        assert [f([1], 1), f([1], 2), f([1], a=3), f([1], b=3), f([1, 2], 1)] == [
            110, 120, 130, 103, 310,
        ]  # fmt: skip


def test_what_the_function_reads_is_read_at_each_call(monkeypatch):
    f = fs.jit(lambda x: x * SCALE + TABLE, on="reference")
    assert f(1).tolist() == f(1).tolist() == [2, 3, 4]
    monkeypatch.setitem(globals(), "TABLE", np.arange(2) * 10)
    assert f(1).tolist() == [2, 12]
    monkeypatch.setitem(globals(), "SCALE", 5)
    assert f(1).tolist() == [5, 15]


def test_an_integer_that_is_too_large_is_still_refused():
    f = fs.jit(lambda n: n + 1, on="reference")
    assert f(1) == 2
    with pytest.raises(OverflowError, match="more than 64 bits"):
        f(1 << 64)


def test_it_is_inlined_under_a_trace_and_follows_the_default_device(monkeypatch):
    f, x = fs.jit(lambda x: x + 1), np.arange(3)
    monkeypatch.setenv("FISSILE_DEVICE", "reference")
    f(x)
    assert fs.jit(lambda: isinstance(f(x), fs.Acc), on="reference")()
    monkeypatch.setenv("FISSILE_DEVICE", "cuda:7")
    with pytest.raises(ValueError, match="cuda:7"):
        f(x)
