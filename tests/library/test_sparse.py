"""`fs.sparse` against SciPy."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import fissile as fs
from support.likeness import assert_close, reals, refuses
from support.scenarios import plays_as_python


def matrix(rows, columns, dtype=np.float64, kind=sparse.csr_array):
    items = reals(rows, columns, dtype=dtype)
    return kind(items * (reals(rows, columns, seed=1) > 3))


def products(a, x, y):
    return a @ x[:, 0], a @ x, y[0] @ a, y @ a


@pytest.mark.any_width
def test_products_of_arguments(on):
    compiled = fs.jit(products, on=on)
    for rows, columns in (40, 33), (21, 50):
        args = matrix(rows, columns), reals(columns, 19), reals(17, rows)
        assert_close(compiled(*args), products(*args))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32, np.complex128])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix, sparse.csc_array])
def test_types_formats_and_empty_matrices(dtype, kind):
    compiled = fs.jit(products, on="reference")
    for rows, columns in (9, 7), (0, 3), (3, 0), (1, 1):
        a = matrix(rows, columns, dtype, kind)
        args = a, reals(columns, 2, dtype=dtype), reals(3, rows, dtype=np.float32)
        assert_close(compiled(*args), products(*args))


def test_a_new_matrix_is_not_traced_again_and_the_product_fuses():
    residual = fs.jit(lambda a, x, b: b - a.dot(x), on="cpu")
    residual(matrix(5, 6), reals(6), reals(5))
    before, (a, x, b) = fs.stats().traces, (matrix(30, 20), reals(20), reals(30))
    assert_close(residual(a, x, b), b - a @ x)
    assert fs.stats().traces == before
    # The second kernel is for rows that are long enough to share among threads.
    assert [kernel.kind for kernel in fs.explain(residual, a, x, b).kernels] == ["generate", "fold"]


@pytest.mark.parametrize("on", ["reference", "cpu"], indirect=True)
def test_changes_to_a_matrix_outside_the_function_are_noticed(on):
    def twice(x):
        return a.T @ (a @ x)

    a, x = matrix(8, 6), reals(6)
    compiled = fs.jit(twice, on=on)
    for _ in range(2):
        assert_close(compiled(x), twice(x))
        a.data *= 2
        assert_close(compiled(x), twice(x))
        a.data = -3 * a.data
        assert_close(compiled(x), twice(x))
        a = matrix(11, 6)


def test_expressions_other_formats_and_repeated_items():
    a, x = matrix(8, 6, kind=sparse.coo_array), reals(6)
    assert_close(fs.run(fs.sparse.matmul(a, x), on="reference"), a @ x)
    own = fs.sparse.CSR([1, 2, 4], [1, 1, 0], [0, 2, 3], (2, 2))
    both = fs.run((own @ [10, 100], np.array([10, 100]) @ own), on="reference")
    assert [each.tolist() for each in both] == [[300, 40], [400, 30]]


def test_scipy_is_not_imported():
    code = "import sys, fissile as fs; fs.sparse.CSR([1], [0], [0, 1], (1, 1)) @ [2]; "
    subprocess.run([sys.executable, "-c", code + "assert 'scipy' not in sys.modules"], check=True)


def test_mistakes():
    def times(indices=(0, 1), indptr=(0, 1, 2), kind=fs.sparse.CSR):
        return lambda x: kind(np.ones(2), np.array(indices), np.array(indptr), (2, 2)) @ x

    x = np.ones(2)
    refuses(ValueError, "sparse axis of 2 with one of 3", times(), np.ones(3))
    refuses(ValueError, "1-d or 2-d", times(), np.ones((2, 2, 2)))
    refuses(ValueError, "`indices` has 1", times(indices=[0]), x)
    refuses(ValueError, "marks 1 rows", times(indptr=[0, 2]), x)
    for kind in fs.sparse.CSR, fs.sparse.CSC:
        refuses(IndexError, "index 2 is out of bounds", times(indices=[0, 2], kind=kind), x)
        refuses(ValueError, "must rise", times(indptr=[0, 3, 2], kind=kind), x)
    with pytest.raises(TypeError, match="one operand must be sparse"):
        fs.jit(lambda a: fs.sparse.matmul(a, a), on="reference")(matrix(2, 2))


def test_another_format_is_left_to_scipy():
    a, x = matrix(2, 2).tocoo(), np.arange(2.0)
    assert (fs.jit(lambda a: a @ x, on="reference")(a) == a @ x).all()


def scaled_in_place(a, x):
    a *= x[0]
    return a @ x


def added_in_place(a, x):
    a += a.T
    return a @ x


def assigned(a, x):
    a[0, 0] = x[0]
    a.setdiag(a.diagonal() + x)
    a.data = a.data * 2
    return a @ x


def read_after_a_write(a, x):
    a.data *= x[0]
    return a.diagonal(), a.sum(), a.T.toarray(), a[1, 1], str(a)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, x: (a * x, a.dot(x), a.dot(a), a @ a, a.T),
        lambda a, x: (sparse.eye(2) - x[0] * a) @ x + abs(-a) @ x,
        lambda a, x: (a.tocsr() @ x, a.max(), a.format, a.T.format, type(a).__name__),
        lambda a, x: (isinstance(a, sparse.sparray), hasattr(a, "toarray"), hasattr(a, "no")),
        scaled_in_place,
        added_in_place,
        assigned,
        read_after_a_write,
    ],
)
def test_all_else_that_a_matrix_does_is_scipys(function, kind):
    def dense(value):
        if isinstance(value, tuple):
            return tuple(map(dense, value))
        return (type(value).__name__, value.toarray()) if sparse.issparse(value) else value

    def scenario(jit):
        f, a = jit(function), kind(np.array([[2.0, 1], [0, 3]]))
        for x in np.array([[2.0, 1], [-1, 4]]):
            yield dense(f(a, x)), dense(a)

    plays_as_python(scenario)


def test_a_product_stays_compiled_beside_a_host_call():
    jacobi = fs.jit(lambda a, x: (a @ x) / a.diagonal(), on="reference")
    calls = fs.explain(jacobi, sparse.eye_array(2, format="csr"), np.ones(2)).host_calls
    assert [name.rpartition(".")[2] for name, _ in calls] == ["diagonal"]


def test_scipys_functions_take_a_global_matrix():
    a = sparse.csr_array(np.array([[2.0, 1], [0, 3]]))
    f = lambda x: (sparse.kron(a, a) @ x, sparse.hstack([a, a]) @ x, a.sum(axis=1))
    assert_close(fs.jit(f, on="reference")(np.arange(4.0)), f(np.arange(4.0)))


def test_scipys_product_is_never_of_halves():
    a, x = sparse.eye_array(2, dtype=np.int8, format="csr"), np.ones(2, np.float16)
    assert fs.jit(lambda a, x: a @ x, on="reference")(a, x).dtype == (a @ x).dtype
