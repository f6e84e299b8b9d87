"""A first call compiles only the loops that it can reach, and a later one adds the rest."""

import numpy as np
import pytest

import fissile as fs
from fissile.backends.cpu import linkage, llvm, pruning

X = np.linspace(1, 2, 50)


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The texts that reach LLVM, from an empty cache that also keeps plans."""
    linkage.runtime()
    monkeypatch.setenv("FISSILE_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("FISSILE_CHECK")
    monkeypatch.setattr(pruning, "_FEWEST_STATEMENTS", 1)
    texts, object_code = [], llvm.object_code
    monkeypatch.setattr(llvm, "object_code", lambda *a: texts.append(a[0]) or object_code(*a))
    return texts


def has_roots(texts):
    return any("llvm.sqrt" in text for text in texts)


def relax(x, steps, weight):
    x[0] += 1
    if weight * x.shape[0] > 10:
        for _ in range(steps):
            x[:] = np.sqrt(x + x.max())
    else:
        for _ in range(steps):
            x[:] = x / x.max() + weight


def agrees(function, x, weight):
    ours, theirs = x.copy(), x.copy()
    function(ours, 3, weight)
    relax(theirs, 3, weight)
    return ours.tolist() == theirs.tolist()


@pytest.mark.parametrize(("x", "weight"), [(X, 0.5), (np.arange(1.0, 500), 0.1)])
def test_the_other_side_is_compiled_when_a_call_takes_it_and_nothing_is_done_twice(
    compiled, x, weight
):
    function = fs.jit(relax, on="cpu")
    assert agrees(function, X, 0.1) and agrees(function, X[:20].copy(), 0.25)
    assert not has_roots(compiled)
    assert agrees(function, x, weight) and has_roots(compiled)
    before = linkage.counters()
    assert agrees(function, X, 0.1) and agrees(function, X, 7.0)
    assert linkage.counters() | {"launches": 0} == before | {"launches": 0}


def test_a_stored_plan_that_lacks_a_side_is_made_whole_for_good(compiled):
    assert agrees(fs.jit(relax, on="cpu"), X, 0.1)
    assert agrees(fs.jit(relax, on="cpu"), X, 0.5)
    compiled.clear()
    function, before = fs.jit(relax, on="cpu"), linkage.counters()["cache_hits"]
    assert agrees(function, X, 0.1) and agrees(function, X, 0.5)
    assert not compiled and linkage.counters()["cache_hits"] == before + 1


def test_a_call_that_needs_another_variant_finds_both_sides(compiled):
    function = fs.jit(relax, on="cpu")
    assert agrees(function, X, 0.1)
    for weight in (0.1, 0.9):
        ours, theirs = X.copy(), X.copy()
        function(ours[::2], 3, weight)
        relax(theirs[::2], 3, weight)
        assert ours.tolist() == theirs.tolist()


def test_a_side_that_the_data_choose_is_compiled_at_once(compiled):
    assert agrees(fs.jit(lambda x, steps, _: relax(x, steps, x[1] * 0 + 0.1), on="cpu"), X, 0.1)
    assert has_roots(compiled)


def test_a_report_shows_both_sides(compiled):
    function = fs.jit(relax, on="cpu")
    whole = len(fs.explain(function, X.copy(), 3, 0.1).kernels)
    assert agrees(function, X, 0.1)
    assert len(fs.explain(function, X.copy(), 3, 0.1).kernels) == whole >= 4
