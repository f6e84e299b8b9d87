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


def test_strict_code_is_not_contracted():
    assert "vfmadd" not in assembly("avx2", lambda x: x * x + x, X)
    assert "vfmadd" in assembly("avx2", lambda x: x * x + x, X, fast_math=True)
