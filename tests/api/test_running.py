import numpy as np
from numpy.testing import assert_array_equal

import fissile as fs

X = np.arange(6.0)


def test_a_nest(on):
    x = fs.use(X)
    result = fs.run({"same": [x, x], "total": fs.sum(x), "name": "kept"}, on=on)
    first, second = result["same"]
    assert_array_equal(first, X)
    assert first.flags.writeable
    assert not np.shares_memory(first, X) and not np.shares_memory(first, second)
    assert result["total"] == 15 and type(result["total"]) is np.float64
    assert result["name"] == "kept"


def test_resident_results(on):
    result = fs.run(fs.use(X) + 1, on=on, resident=True)
    assert isinstance(result, fs.Array)
    assert_array_equal(np.asarray(result), X + 1)


def builds():
    stats = fs.stats()
    return stats.compiles + stats.cache_hits


def test_a_hundred_slices_need_a_handful_of_cpu_programs():
    before = builds()
    for n in range(100):
        x = np.arange(3.0 * n + 5)
        assert_array_equal(fs.run(fs.use(x)[n:], on="cpu"), x[n:])
    assert builds() - before <= 4


def test_clearing_the_cache_costs_a_cpu_compile(monkeypatch, tmp_path):
    monkeypatch.setenv("FISSILE_CACHE_DIR", str(tmp_path))
    fs.run(fs.use(X) * 3 - 1, on="cpu")
    before = builds()
    fs.run(fs.use(X) * 3 - 1, on="cpu")
    assert builds() == before
    fs.clear_cache()
    before = fs.stats()
    assert_array_equal(fs.run(fs.use(X) * 3 - 1, on="cpu"), X * 3 - 1)
    assert fs.stats().compiles == before.compiles + 1
    assert fs.stats().launches == before.launches + 1
