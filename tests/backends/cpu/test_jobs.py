"""Kernels are compiled and cached one by one, on several threads."""

import os
import signal
import threading

import numpy as np
import pytest

import fissile as fs
from fissile.backends.cpu import jobs, linkage, llvm, targets
from fissile.backends.cpu.emit import emit_units
from support.plans import strategy

X = np.linspace(1, 2, 100)


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The texts that reach LLVM, from an empty cache."""
    linkage.runtime()
    monkeypatch.setenv("FISSILE_CACHE_DIR", str(tmp_path))
    texts, object_code = [], llvm.object_code
    monkeypatch.setattr(llvm, "object_code", lambda *a: texts.append(a[0]) or object_code(*a))
    return texts


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(jobs, "_TEXT_PER_THREAD", 1)
    monkeypatch.setattr(jobs.resources, "threads", lambda: 2)


def _kernels(texts):
    return [text for text in texts if "define i64 @kernel." in text]


def _chain(scales):
    def chain(x):
        for scale in scales:
            x = x * scale / (x * scale).sum()
        return x

    return chain


def test_an_edit_compiles_only_the_kernels_that_it_changes_and_gives_the_same_bits(compiled):
    chain = lambda last: fs.jit(_chain([2.0, 3.0, 5.0, last]), on="cpu")(X)
    chain(7.0)
    first = len(_kernels(compiled))
    compiled.clear()
    warm = chain(11.0)
    assert 0 < len(_kernels(compiled)) <= 2 < first
    fs.clear_cache()
    assert chain(11.0).tobytes() == warm.tobytes()
    np.testing.assert_allclose(warm, X / X.sum())


def test_equal_kernels_compile_once_and_each_fails_at_its_own_line(compiled):
    def gathers(x, i, y, j):
        a = x[i]
        b = y[j]
        return a, b

    function, good, bad = fs.jit(gathers, on="cpu"), np.arange(5), np.array([0, 500])
    units = emit_units(strategy(gathers, X, good, X, bad).plan.module, targets.host())
    assert len(units.kernels) == 2 and len(set(units.kernels.values())) == 1
    for line, args in ((1, (X, bad, X.copy(), good)), (2, (X, good, X.copy(), bad))):
        with pytest.raises(IndexError, match=f":{gathers.__code__.co_firstlineno + line}"):
            function(*args)
    assert len(_kernels(compiled)) == 1


def test_programs_share_the_routines_of_a_sort(compiled):
    assert fs.jit(lambda x: np.sort(x), on="cpu")(X[::-1].copy()).tolist() == X.tolist()
    assert any(llvm.CALLER in text for text in compiled)
    compiled.clear()
    assert fs.jit(lambda x: np.sort(-x)[0], on="cpu")(X) == -2
    assert compiled and not any(llvm.CALLER in text for text in compiled)


def test_threads_make_the_same_code_as_one(compiled, two_threads, monkeypatch):
    module, target = strategy(_chain([2.0, 3.0, 5.0]), X).plan.module, targets.host()
    texts = {f"unit {k}": text for k, text in enumerate(emit_units(module, target).distinct())}
    alone = {key: llvm.object_code(text, target) for key, text in texts.items()}
    meeting, optimise, met = threading.Barrier(2, timeout=60), llvm._optimise, set()

    def together(*args):
        if threading.get_ident() not in met:
            met.add(threading.get_ident())
            meeting.wait()
        optimise(*args)

    monkeypatch.setattr(llvm, "_optimise", together)
    with llvm.LOCK:
        assert jobs.compile_all(texts, target) == alone
    assert not any(thread.is_alive() for thread in llvm._threads)


def test_a_process_that_can_start_no_thread_compiles(compiled, two_threads, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert fs.jit(lambda x: x.max() * 3, on="cpu")(X) == 6


def test_an_error_on_a_thread_reaches_the_caller(two_threads):
    with llvm.LOCK, pytest.raises(fs.CompilerError, match="cannot read"):
        jobs.compile_all({"a": "define nonsense", "b": "define more nonsense"}, targets.host())


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal, and forks")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_ctrl_c_does_not_wait_for_llvm_but_a_fork_does(compiled, two_threads, monkeypatch):
    first, resume, optimise = threading.Lock(), threading.Event(), llvm._optimise

    def endless(*args):
        if first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert resume.wait(60)
        optimise(*args)

    monkeypatch.setattr(llvm, "_optimise", endless)
    function = fs.jit(_chain([2.0, 3.0, 5.0, 7.0]), on="cpu")
    with pytest.raises(KeyboardInterrupt):
        function(X)
    resume.set()
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    assert not any(thread.is_alive() for thread in llvm._threads)
    assert len(compiled) <= 2
    np.testing.assert_allclose(function(X), X / X.sum())
