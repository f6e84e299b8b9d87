import re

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


def test_the_summary_has_a_row_for_each_kernel_and_loop_in_the_order_of_the_source():
    def f(x):
        while fs.sum(x) > 1:
            x = fs.sort(x) / 2
        return x

    explained = on_cpu(f, X)
    _, *rows = [re.split(r"\s{2,}", row.strip()) for row in explained.summary.splitlines()]
    first = f.__code__.co_firstlineno
    found = [(int(at.split(":")[1]) - first, what.split()[0], how) for at, what, how, _ in rows]
    assert found == sorted(found, key=lambda row: row[0])
    assert {(1, "while", "serial"), (1, "fold", "parallel"), (2, "sort", "parallel")} <= set(found)
    assert len(rows) < len(explained.kernels) and str(explained).startswith(explained.summary)


def test_the_summary_of_a_long_program_fits_a_screen():
    def f(x):
        for _ in (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12):
            x = fs.compute(x / fs.sum(x))
        return x

    lines = on_cpu(f, X).summary.splitlines()
    assert len(lines) == 22 and lines[-1] == "  and 4 more"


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


def on_cpu(function, *args, **kwargs):
    return fs.explain(fs.jit(function, on="cpu"), *args, **kwargs)


def test_the_cpu_program_has_the_users_names_and_no_guards():
    def f(how, pair, v0, *, scale):
        return (pair["a"] + pair["b"][1]) * v0 * scale

    text = str(on_cpu(f, "static", {"a": X, "b": (None, X)}, X, scale=2.0))
    assert "program(pair['a']: f64[?], pair['b'][1]: f64[?], v0: f64[?], scale: f64)" in text
    assert "= generate()  # kernel 1, test_explaining.py:" in text
    assert not any(part in text for part in ("strides", " after ", "v0: i64", " @ "))


def test_a_cpu_kernel_lists_the_lines_of_its_scalar_functions():
    def bump(a):
        return a * a + 1

    [kernel] = on_cpu(lambda x: fs.map(bump, x), X).kernels
    assert "return a * a + 1" in [line.text() for line in kernel.lines]


def test_each_stored_cpu_array_has_its_own_reason():
    def f(x, steps):
        costly = fs.exp(x)
        table = fs.sum(costly[None, :] * x[:, None], axis=1)
        running = fs.scan(lambda a, b: a + b, 0.0, table)
        return fs.for_loop(0, steps, lambda _, s: s[::-1] * 2, running[::-1] + 1) - 1

    explained = on_cpu(f, X, 3)
    reasons = [(array.line.text().split()[0], array.reason) for array in explained.stored]
    assert reasons[0] == ("costly", "each item is read many times")
    assert ("running", "a scan's items depend on each other") in reasons
    assert ("return", "it is the state of a loop") in reasons
    assert reasons[-1] == ("return", "it is a result")
    assert all(f"{array.name}: f64[" in str(explained) for array in explained.stored)


def test_totals_stored_apart_and_flat_arrays_have_their_true_reasons():
    def reasons(f, x):
        return [array.reason for array in on_cpu(f, x).stored]

    apart = ["each item is a fold, which runs fastest in a kernel of its own", "it is a result"]
    assert reasons(lambda x: x - x.max(1, keepdims=True), np.ones((40, 50), order="F")) == apart
    assert reasons(lambda x: x.sum(0).T, np.ones((40, 50, 60))) == apart
    assert reasons(lambda x: 2 * x, np.ones((40, 50))) == ["it is a result"]


def test_what_stays_inside_a_cpu_kernel_is_not_called_stored():
    def rows(a):
        e = fs.exp(a - fs.max(a, axis=1, keepdims=True))
        return e / fs.sum(e, axis=1, keepdims=True)

    def points(x):
        def one(i):
            near = fs.generate(3, lambda k: fs.exp(x[i] * k))
            return fs.sum(near[:, None] * near[None, :])

        return fs.sum(fs.generate(x.shape[0], one))

    assert [array.reason for array in on_cpu(rows, np.ones((4, 100))).stored] == ["it is a result"]
    assert on_cpu(points, X).stored == []


def test_each_cpu_kernel_has_its_own_code():
    explained = on_cpu(lambda x: fs.sum(fs.compute(fs.sqrt(x))), X)
    roots, total = explained.kernels
    assert explained.languages == ("ir", "llvm", "assembly")
    for language in explained.languages:
        assert "sqrt" in roots.code(language) and "sqrt" not in total.code(language)
        assert "2" in total.code(language).splitlines()[0]
        assert "fs_allocate" in explained.code(language)
        assert "fs_allocate" not in roots.code(language) + total.code(language)
    assert repr(total.code()) == total.code("assembly")
    with pytest.raises(ValueError, match="'ir', 'llvm', 'assembly', not as 'ptx'"):
        total.code("ptx")


def test_the_reference_has_no_code():
    with pytest.raises(ValueError, match="no code is generated for reference"):
        fs.explain(fs.jit(dot, on="reference"), X, X).code()


def test_a_context_can_add_sections():
    plain = fs.explain(fs.jit(dot, on="reference"), X, X)
    explained = type(plain)(plain._strategy._replace(sections=(("Pieces", "a < b\nc"),)))
    assert str(explained).endswith("Pieces\n  a < b\n  c")
    assert "<pre>a &lt; b\nc</pre>" in explained._repr_html_()
