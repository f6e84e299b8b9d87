import os
import re
import runpy
import threading
from pathlib import Path

import numpy as np
import pytest

import fissile as fs
from fissile.diagnostics import timeline
from support.keyboard import ctrl_c_after

X = np.linspace(0, 1, 1000)


@fs.jit(on="cpu")
def dot(x, y):
    return fs.sum(x * y)


@fs.jit(on="cpu")
def smooth(x, steps):
    return fs.for_loop(0, steps, lambda _, x: fs.stencil(lambda n: (n[-1] + n[1]) / 2, x), x)


@fs.jit(on="cpu")
def flip(x, steps):
    """One launch for each step, where the steps of a stencil share theirs."""
    return fs.for_loop(0, steps, lambda _, x: 1 - x[::-1], x)


def of_kind(profile, kind):
    return [row for row in profile.rows if row.kind == kind]


def test_native_cpu_calls_are_seen_without_a_recompile():
    dot(X, X)
    assert dot.__call__.__name__ == "fs_dispatch"
    before = fs.stats()
    with fs.profile() as profile:
        totals = [dot(X, X.copy()) for _ in range(5)]
    change = fs.stats() - before
    assert totals == [dot(X, X)] * 5
    [kernel], [call] = profile.kernels, of_kind(profile, "call")
    assert (kernel.name, kernel.device, kernel.calls, kernel.bytes) == ("fold #1", "cpu", 5, 80_000)
    assert kernel.line.text() == "return fs.sum(x * y)"
    assert 0 < kernel.seconds <= call.seconds <= profile.seconds
    assert (change.traces, change.compiles, change.cache_hits, change.launches) == (0, 0, 0, 5)
    assert re.search(r"fold #1 +cpu +5 .* 80.0 kB .*B/s +test_profiling.py:\d+  ret", str(profile))


def test_tracing_and_compiling_for_the_cpu_have_rows():
    def halve(x):
        return x / 2

    with fs.profile() as profile:
        jitted = fs.jit(halve, on="cpu")
        jitted(X), jitted(X[::2]), jitted(X[::2])
    [trace] = of_kind(profile, "trace")
    assert (trace.name, trace.calls, trace.line.text()) == ("halve", 1, "def halve(x):")
    assert [row.calls for row in of_kind(profile, "compile") if row.line] == [2]
    assert [row.calls for row in of_kind(profile, "call")] == [3]  # not the variants turned down
    assert "tracing" in str(profile) and "compiling" in str(profile)


def _histogram(x):
    return fs.permute(lambda a, b: a + b, fs.zeros(10), lambda i: i % 10, x)


@pytest.mark.parametrize(
    ("function", "items"),
    [
        (lambda x: x + 1, 1000 + 1000),
        (lambda x: x[:10] + 1, 10 + 10),
        (lambda x: x[1:] - x[:-1], 1000 + 999),
        (lambda x: x[:30, None] * x[None, :20], 50 + 600),
        (lambda x: x.astype(np.float32), 1000 + 500),
        (lambda x: fs.generate(7, lambda i: x[i * i]), 7 + 7),
        (lambda x: fs.scan(lambda a, b: a + b, 0.0, x), 1000 + 1000),
        (lambda x: x[x > 0.75], 1000 + 250),
        (fs.sort, 1000 + 1000),
        (_histogram, 10 + 1000 + 2 * 10),
    ],
)
def test_a_cpu_kernels_bytes_are_those_that_it_reads_and_writes(function, items):
    with fs.profile() as profile:
        fs.jit(function, on="cpu")(X)
    assert sum(row.bytes for row in profile.kernels) == 8 * items


def test_a_cpu_copy_has_its_line_and_bytes():
    def flat(a):
        rows = fs.compute(a)
        return rows + 1

    with fs.profile() as profile:
        fs.jit(flat, on="cpu")(X[::2])
    [copy] = profile.copies
    assert (copy.bytes, copy.line.text()) == (8000, "rows = fs.compute(a)")


def test_each_thread_has_its_cpu_lane():
    def work():
        for _ in range(200):
            flip(X, 3)

    flip(X, 1)
    threads = [threading.Thread(target=work, name=f"caller {k}") for k in range(4)]
    with fs.profile() as profile:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert [row.calls for row in profile.kernels] == [2400]
    assert {event.lane for event in profile.events} == {("cpu", each.name) for each in threads}


def test_a_long_cpu_loop_is_counted_in_full_and_kept_in_part():
    expected = flip(X, 5000)
    with fs.profile(limit=100) as profile:
        found = flip(X, 5000)
    np.testing.assert_array_equal(found, expected)
    assert [(row.calls, row.bytes) for row in profile.kernels] == [(5000, 5000 * 16_000)]
    assert (len(profile.events), profile.dropped) == (100, 4905)
    assert "leaves out the last 4,905 events" in str(profile)
    assert [row.calls for row in of_kind(profile, "profiler")] == [4]


def test_names_that_never_repeat_share_a_row(monkeypatch):
    monkeypatch.setattr("fissile.diagnostics.recording._MOST_ROWS", 40)
    with fs.profile() as profile:
        for number in range(100):
            timeline.instant(timeline.here(), timeline.Activity("task", str(number)))
    assert len(profile.rows) == 41 and sum(row.calls for row in profile.rows) == 100
    assert "and 11 more in .rows" in str(profile)


def test_a_failed_cpu_call_keeps_its_error_and_its_kernel():
    pick = fs.jit(lambda x, at: x[at], on="cpu")
    with pytest.raises(IndexError, match="1000"), fs.profile() as profile:
        pick(X, np.array([1, 1000]))
    assert [row.calls for row in profile.kernels] == [1]
    assert not timeline.listeners


def test_ctrl_c_ends_a_profiled_cpu_call():
    smooth(X, 1)
    with pytest.raises(KeyboardInterrupt), fs.profile(limit=0) as profile, ctrl_c_after(0.2):
        smooth(X, 10**12)
    assert profile.kernels[0].calls > 0
    assert dot(X, X) == pytest.approx(X @ X)


def test_an_error_in_a_foreign_cpu_function_passes_through():
    def refuse(x):
        raise ZeroDivisionError("mine")

    outside = fs.foreign(lambda x: x, cpu=refuse)
    with pytest.raises(ZeroDivisionError, match="mine"), fs.profile() as profile:
        fs.jit(lambda x: outside(x + 1), on="cpu")(X)
    assert {"kernel", "foreign", "call"} <= {row.kind for row in profile.rows}


def test_the_reference_shows_whole_calls():
    with fs.profile() as profile:
        fs.run(fs.use(X) + 1, on="reference")
    [row] = profile.rows
    assert (row.device, row.kind, row.calls) == ("reference", "call", 1)
    assert "fs.use(X) + 1" in row.line.text()


def test_mistakes():
    with pytest.raises(TypeError, match="with fs.profile"):
        fs.profile(dot)
    with pytest.raises(ValueError, match="negative"):
        fs.profile(-1)
    with fs.profile() as profile:
        pass
    with pytest.raises(RuntimeError, match="records once"), profile:
        pass
    assert "Nothing was compiled or run" in str(profile)


def test_the_manual_runs_on_the_cpu(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "profiling.md").read_text(encoding="utf-8")
    script = tmp_path / "manual.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FISSILE_DEVICE", "cpu")
    runpy.run_path(str(script))
    assert {"profile.html", "profile.json"} <= set(os.listdir())
