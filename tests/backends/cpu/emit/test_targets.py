"""The code is explicit vector code at each target's width, and calls no maths library."""

import re

import pytest

import fissile as fs
from support.plans import assembly, floats

X, A = floats(100), floats(20, 30)
MULTIPLY = {
    "avx512": r"vmulps.*zmm",
    "avx2": r"vmulps.*ymm",
    "sse2": r"\smulps.*xmm",
    "aarch64": r"fmul\s+v\d+\.4s",
}


def escape(x):
    return fs.map(lambda c: fs.while_loop(lambda z: z < 2, lambda z: z * z + c, c), x)


def guarded(x):
    return fs.generate(999, lambda i: fs.cond(i < x.shape[0], lambda: x[i] * x[i], lambda: 0))


def elementary(x):
    return fs.exp(x) * fs.log(x) + fs.sin(x) * fs.cos(x) + fs.tanh(x) ** x + fs.floor(x) % x


PROGRAMS = {
    "fold": (lambda x: fs.sum(x * x), X),
    "loop": (escape, X),
    "branch": (guarded, X),
    "elementary": (elementary, X),
    "stencil": (lambda a: fs.stencil(lambda n: n[-1, 0] * n[0, 1], a), A),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("target", MULTIPLY)
def test_cpu_code_is_vector_code(target, name):
    code = assembly(target, *PROGRAMS[name])
    assert re.search(MULTIPLY[target], code)
    callees = set(re.findall(r"\s(?:callq?|bl)\s+\*?_?(\w+)", code))
    assert all(callee.startswith(("fs_", "r", "x")) for callee in callees), callees


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("program", [fs.sort, lambda x: x[x > 0.5]], ids=["sort", "filter"])
def test_neon_partitions_lanes_in_registers(program, dtype):
    assert re.search(r"\stbl\s", assembly("aarch64", program, X.astype(dtype)))


def test_neon_reads_short_tables_from_registers():
    assert re.search(r"\stbl\s", assembly("aarch64", lambda x: x**x, X))


def test_strict_code_is_not_contracted():
    assert "vfmadd" not in assembly("avx2", lambda x: x * x + x, X)
    assert "vfmadd" in assembly("avx2", lambda x: x * x + x, X, fast_math=True)
    assert "vfmadd" not in assembly("avx2", lambda x: fs.sum(x * x), X)


@pytest.mark.parametrize(
    "product",
    [lambda a: a @ a.T, lambda a: fs.dot(a, a[0]), lambda a: fs.einsum("ij,ij", a, a)],
)
def test_products_are_contracted_as_in_blas(product):
    code = assembly("avx2", product, A)
    assert "vfmadd" in code and "vmulps" not in code


def test_both_halves_of_a_complex_matrix_product_are_contracted():
    code = assembly("avx2", lambda z: z @ z.T, A.astype("complex64"))
    assert "vfnmadd" in code and "vmulps" not in code


def test_the_operands_of_a_product_are_not_contracted():
    a = floats(40, 40)
    assert not fs.jit(lambda a, b: (a * a - b) @ a, on="cpu")(a, a * a).any()
    z = a[0] + 1j * a[1]
    assert fs.jit(fs.vdot, on="cpu")(z, z).imag == 0
