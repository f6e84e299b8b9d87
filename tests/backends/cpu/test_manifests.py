"""A program whose code is in the store is not lowered, and loses nothing by that."""

import subprocess
import sys

import numpy as np
import pytest

import fissile as fs
from fissile.backends import fingerprint
from fissile.backends.cpu import executable, manifests

X = np.arange(6.0)

SOURCE = """
def f(x, i):
    if x[0] < 0:
        raise KeyError("{word}")
    y = fs.foreign(lambda a: a, cpu=lambda a: a + {shift})(fs.cumsum(x))
    return y[i] + fs.argsort(x)[0]
"""


@pytest.fixture(autouse=True)
def lowered(tmp_path, monkeypatch):
    """Grows whenever a program is lowered."""
    monkeypatch.setenv("FISSILE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("FISSILE_CHECK")
    calls, lower = [], executable.Executable._lower
    monkeypatch.setattr(executable.Executable, "_lower", lambda *a: calls.append(1) or lower(*a))
    return calls


def defined(path, blank_lines, **fields):
    path.write_text("\n" * blank_lines + SOURCE.format(**fields))
    exec(compile(path.read_text(), str(path), "exec"), names := {"fs": fs})
    return fs.jit(names["f"], on="cpu")


def test_errors_foreign_calls_and_profiles_follow_the_present_source(tmp_path, lowered):
    assert defined(tmp_path / "old.py", 0, word="old", shift=1)(X, 2) == 4
    f = defined(tmp_path / "new.py", 10, word="new", shift=2)
    with fs.profile() as profile:
        assert f(X, 2) == 5
    with pytest.raises(IndexError, match=r"(?s)index 9.*new\.py:16"):
        f(X, 9)
    with pytest.raises(KeyError, match="new"):
        f(X - 1, 0)
    assert "new.py:15" in str(profile) and "old.py" not in str(profile)
    assert len(lowered) == 1
    assert fs.explain(f, X, 2).kernels


def test_whatever_decides_the_code_is_in_the_key(lowered, monkeypatch):
    def run(k=2.0, x=X, **options):
        np.testing.assert_array_equal(fs.jit(lambda x: x * k, "cpu", **options)(x), x * k)
        return len(lowered)

    assert [run(), run(), run(3.0), run(x=X[::2]), run(fast_math=True)] == [1, 1, 2, 3, 4]
    monkeypatch.setattr(manifests, "source_digest", lambda *parts: "another compiler")
    assert run() == 5


def test_the_digest_of_the_compiler_follows_each_of_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "_PACKAGE", str(tmp_path))
    (file := tmp_path / "passes" / "inner" / "rule.py").parent.mkdir(parents=True)
    digest = fingerprint.source_digest.__wrapped__
    assert len({file.write_text(text) and digest("passes") for text in ("a", "b", "a")}) == 2


@pytest.mark.parametrize("lost", [0, 1])
def test_either_entry_may_be_lost(tmp_path, lost):
    run = lambda: fs.jit(lambda x: x + 7, on="cpu")(X)
    run()
    sorted((tmp_path / "cache").iterdir(), key=lambda path: path.stat().st_size)[lost].unlink()
    np.testing.assert_array_equal(run(), X + 7)


@pytest.mark.slow
def test_a_second_process_does_not_import_the_compiler():
    script = """
import sys, numpy as np, fissile as fs
assert fs.run(fs.sum(fs.exp(fs.use(np.zeros(4)))), "cpu") == 4
print(fs.stats().compiles, {"fissile.passes.pipeline", "fissile.ir.kernel"} <= set(sys.modules))
assert fs.stats().compiles or not {"fissile.ir.kernel", "fissile.library.extras"} & set(sys.modules)
assert fs.run(np.pad(fs.use(np.ones(1)), 1).round(), "reference").tolist() == [0, 1, 0]
"""
    outputs = [subprocess.check_output([sys.executable, "-c", script], timeout=60) for _ in "ab"]
    assert outputs == [b"1 True\n", b"0 False\n"]
