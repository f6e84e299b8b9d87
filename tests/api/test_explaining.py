import numpy as np
import pytest

import fissile as fs

X = np.arange(6.0)


def dot(x, y):
    return fs.sum(x * y)


@pytest.fixture(autouse=True)
def default_device(monkeypatch):
    monkeypatch.delenv("FISSILE_DEVICE", raising=False)


def test_a_cpu_kernel_shows_its_source_and_machine():
    before = fs.stats().launches
    explained = fs.explain(dot, X, y=X)
    (kernel,) = explained.kernels
    text = str(explained)
    assert text.startswith(f"1 kernel for {explained.target}: {explained.vector_bits}-bit")
    assert kernel.method in text and "return fs.sum(x * y)" in text
    assert explained.vector_bits >= 128 and explained.threads >= 1
    assert fs.stats().launches == before


def test_the_cpu_says_why_an_array_is_stored():
    explained = fs.explain(fs.jit(lambda x: fs.sum(fs.compute(x + 1))), X)
    assert len(explained.kernels) == 2
    assert "compute" in str(explained).partition("Stored arrays")[2]


def test_an_expression_on_the_cpu():
    assert len(fs.explain(fs.use(X) * 2 + 1).kernels) == 1


def test_the_reference_has_a_program_but_no_kernels():
    explained = fs.explain(fs.jit(dot, on="reference"), X, X)
    assert (explained.kernels, explained.target) == ([], "reference")
    assert "x0 + x1" in str(explained)


def test_arguments_need_a_function():
    with pytest.raises(TypeError, match="no function"):
        fs.explain(X, X)
