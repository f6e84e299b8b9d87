"""Dates and durations compute as NumPy's do, with `NaT`."""

import itertools
import operator
from types import SimpleNamespace

import numpy as np
import pytest

import fissile as fs

T = np.array(["2020-01-01T00:00", "2020-01-01T00:07", "NaT", "2021-03-04T05:06", "1960"], "M8[s]")
D = np.array([5, -3, 2, "NaT", 0], "m8[ms]")
OPERANDS = [T, T[::-1].astype("M8[D]"), T.astype("M8[M]"), T[1], D, D.astype("m8[us]")[1], 2, 0.5]


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "ge", "eq", "ne"]
)
def test_operators(check, name):
    function = getattr(operator, name)
    for left, right in itertools.product(OPERANDS[:6], OPERANDS):
        try:
            with np.errstate(all="ignore"):
                function(left, right)
        except TypeError:
            with pytest.raises(TypeError):
                fs.jit(lambda a, b: function(a, b), on="reference")(left, right)
        else:
            check(lambda a, b: function(a, b), left, right)


def gaps(t, longest):
    sessions, last, total = 0, t[0], np.timedelta64(0, "s")
    for now in t[1:]:
        if np.isnat(now):
            continue
        if now - last > longest:
            sessions += 1
        else:
            total += now - last
        last = now
    return sessions, last, total


def whole_arrays(t, d):
    hours = (t - np.datetime64("2020-01-01")) / np.timedelta64(1, "h")
    return hours, t[t > t[0]], np.diff(t), -d, 3 * d, t.astype("M8[ms]"), t.astype(np.int64), len(t)


def writes(t, d):
    t += np.timedelta64(1, "D")
    t[np.isnat(t)] = np.datetime64("1999")
    d.view("i8")[0] = 4
    out, table = np.empty(len(t), t.dtype), np.arange(2) * np.timedelta64(1, "s")
    for i in range(len(t)):
        out[i] = t[i] + i * np.timedelta64(i, "s")
    table[0] = t[1] - t[0]
    return out, table, t


@pytest.mark.parametrize(
    ("function", "other"), [(gaps, np.timedelta64(1, "h")), (whole_arrays, D), (writes, D)]
)
def test_what_is_compiled(check, function, other):
    assert check(function, T, other, on="cpu") == []


def test_on_each_device(check, on):
    check(lambda t: t[1:] - t[:-1], T, on=on)


def test_the_rest_runs_on_the_host(check):
    def f(t, n):
        t[0] = t[1]
        t.sort()
        days = t.astype("M8[D]")
        days[0] += 1
        return days, t[:3].max() - t[0], n.astype("m8[s]") + t, str(t[0]), np.where(n > 1, t, t[0])

    assert check(f, T, np.arange(5))


def test_an_object_that_a_pure_call_has_made_outlasts_a_new_trace(check):
    def f(x):
        made = np.rec.fromarrays([x], names="p")
        made.p[0] = 9
        return made.p.sum(), np.ravel(T)[0]

    check(f, np.ones(2))


def test_one_variable_has_one_unit():
    with pytest.raises(fs.Unsupported, match=r"datetime64\[s\] and datetime64\[ms\]"):
        fs.jit(lambda t, x: t[0] if x else t[1].astype("M8[ms]"))(T, 1.0)


def test_one_trace_serves_every_date():
    clock = SimpleNamespace(now=T[0])

    @fs.jit
    def tick(step):
        clock.now += step

    before = fs.stats()
    for k in range(6):
        tick(np.timedelta64(k, "s"))
    assert repr(clock.now) == repr(T[0] + 15)
    assert fs.stats().traces - before.traces <= 2


def test_the_present_is_read_at_each_call():
    now = fs.jit(lambda: np.datetime64("now"))
    assert np.datetime64("now") <= now() <= np.datetime64("now")
    assert fs.explain(now).host_calls
