"""`foreign`: outside code on the back ends that have some, and the fallback on the others."""

from typing import Any, NamedTuple

import numpy as np
import pytest

import fissile as fs
from support.agreement import assert_same, sample
from support.splitting import backends

pytestmark = pytest.mark.any_width


class Split(NamedTuple):
    kept: Any
    count: Any


def everywhere(fallback, function):
    return fs.foreign(fallback, cpu=function, reference=function, cuda=function, opencl=function)


def test_each_back_end_runs_its_own_code_or_the_fallback(on):
    def function(x):
        return (
            fs.foreign(lambda a: a + 1, cpu=lambda a: a + 2, reference=lambda a: a + 3)(x),
            fs.foreign(lambda a: a + 1, cpu=lambda a: a + 2)(x),
            fs.foreign(lambda a, b: a + b, **{elsewhere: lambda a, b: 1 / 0})(x, x[:1]),
            fs.foreign(lambda a: a + 1)(x),
        )

    x = sample((3, 4), np.int16)
    elsewhere = next(name for name in ("cuda", "opencl", "reference") if name not in backends(on))
    added = {"cpu": (2, 2), "reference": (3, 1)}.get(backends(on)[0], (1, 1))
    expected = (x + added[0], x + added[1], x + x[:1], x + 1)
    assert_same(fs.jit(function, on=on)(x), expected)
    assert_same(fs.run(function(fs.use(x)), on=on), expected)


def test_arguments_and_results_keep_their_nests_and_weakness(on):
    def above(pair, *, floor, label):
        assert label == "static"
        kept = (pair["x"] * pair["scale"])[pair["x"] > floor]
        return Split(kept, kept.shape[0])

    def fallback(pair, *, floor, label):
        return Split(pair["x"] * pair["scale"], 0)

    def function(x, scale):
        found = everywhere(fallback, above)({"x": x, "scale": scale}, floor=2, label="static")
        return found, found.kept.sum()

    compiled = fs.jit(function, on=on)
    for x in (sample(40, np.float32), sample(0, np.float32), sample(90, np.float32)[::-3]):
        kept = x[x > 2] * 0.5
        assert_same(compiled(x, 0.5), (Split(kept, np.int64(len(kept))), kept.sum()))


def test_it_runs_at_each_step_and_only_in_the_branch_taken(on):
    calls = []

    def halve(x):
        calls.append(len(x))
        x[::2] += 1  # its own copy
        return x[::2]

    def function(x, go):
        step = everywhere(lambda a: a[::2] + 1, halve)
        return fs.cond(go, lambda: fs.while_loop(lambda a: a.shape[0] > 1, step, x), lambda: x)

    compiled, x = fs.jit(function, on=on), np.arange(8)
    assert_same((compiled(x, False), compiled(x, True), x), (x, np.array([3]), np.arange(8)))
    assert calls == [8, 4, 2]


def test_the_fallback_serves_inside_a_scalar_function(on):
    other = min({"cuda", "opencl", "reference"} - {*backends(on)})
    twice = fs.foreign(lambda v: v * 2, **{other: np.negative})
    assert_same(fs.run(fs.map(twice, np.arange(70)), on=on), np.arange(70) * 2)


def test_the_checks_of_a_fallback_run_only_with_it(on):
    x, y = np.ones(3), np.ones(4)
    assert_same(fs.run(everywhere(fs.add, lambda a, b: b)(x, x * 2), on=on), x * 2)
    assert_same(fs.jit(everywhere(fs.add, lambda a, b: b), on=on)(x, y), y)
    with pytest.raises(ValueError, match="broadcast"):
        fs.jit(fs.foreign(fs.add, opencl=np.add), on=on)(x, y)


@pytest.mark.parametrize(
    ("outside", "cause"),
    [
        (lambda a: a.astype(np.float32), "float32 of rank 1, but its fallback gives float64 of"),
        (np.sum, "sum returned float64 of rank 0"),
        (lambda a: (a, a), r"returned tuple\(value, value\), but its fallback gives value"),
        (lambda a: None, "returned None"),
    ],
)
def test_a_result_unlike_the_fallbacks(on, outside, cause):
    with pytest.raises(TypeError, match=rf"{cause}.*\n  at .*test_foreign\.py"):
        fs.run(everywhere(fs.negative, outside)(np.ones(3)), on=on)


def test_mistakes():
    with pytest.raises(TypeError, match="'gpu' is not a back end; the known ones are cpu, cuda"):
        fs.foreign(fs.exp, gpu=np.exp)
    with pytest.raises(TypeError, match="`cpu` must be a function, not str"):
        fs.foreign(fs.exp, cpu="exp")
    with pytest.raises(TypeError, match="the fallback returned None"):
        fs.foreign(lambda x: None, cpu=np.exp)(np.ones(2))


def test_an_unused_fallback_costs_no_kernel_and_a_used_one_fuses():
    def kernels(**per_backend):
        function = fs.jit(lambda x: fs.foreign(fs.exp, **per_backend)(x).sum(), on="cpu")
        return len(fs.explain(function, np.ones(3)).kernels)

    assert (kernels(cpu=np.exp), kernels(cuda=np.exp)) == (1, 1)


def test_run_reuses_its_kernels():
    scaled = fs.foreign(fs.multiply, cpu=np.multiply)
    compiles = []
    for n in range(20, 26):
        assert_same(fs.run(scaled(np.ones(n), n), on="cpu"), np.full(n, float(n)))
        compiles.append(fs.stats().compiles)
    assert compiles[2] == compiles[-1]
