"""What Python has gained since 3.11 does as it does in Python."""

import builtins
import runpy
import sys
import textwrap
from collections import ChainMap
from types import MappingProxyType

import numpy as np
import pytest

import fissile as fs

#: By name: the minor version that brought it, and a module with a function `f` of an array.
PROGRAMS = {
    "type parameters": (
        12,
        """
        def f[T](x: T) -> T:
            def larger[U](a: U, b: U) -> U:
                return a if a > b else b
            return larger(x[0], x[1])
        """,
    ),
    "type statement": (
        12,
        """
        def f(x):
            type Pair = tuple[float, float]
            if x[0] > 0:
                return x[1]
            return x[0] + len(Pair.__name__)
        """,
    ),
    "nested quotes": (
        12,
        """
        def f(x):
            return f"{f"{x[0]:{"."}2f}"!r:>{len(x) * 3}}"
        """,
    ),
    "inlined comprehension": (
        12,
        """
        def f(x):
            v = x[0]
            scaled = [lambda v=v: v * 2 if v > 0 else v for v in (x[1], x[2])]
            return v + scaled[0]() + scaled[1]()
        """,
    ),
    "batched": (
        12,
        """
        import itertools
        def f(x):
            return sum(a * b for a, b in itertools.batched([x[0], x[1], x[2], x[0]], 2))
        """,
    ),
    "sumprod": (
        12,
        """
        import math
        def f(x):
            return math.sumprod([float(x[0]), float(x[1])], [2.0, 3.0])
        """,
    ),
    "fma": (
        13,
        """
        import math
        def f(x):
            return math.fma(x[0], x[1], x[2])
        """,
    ),
    "replace": (
        13,
        """
        import copy, dataclasses
        @dataclasses.dataclass(frozen=True)
        class Point:
            a: float
            b: float
        def f(x):
            p = Point(x[0], x[1])
            q = copy.replace(p, b=x[2])
            return q.a + q.b if p != q else q.a
        """,
    ),
    "strict map": (
        14,
        """
        def f(x):
            try:
                return sum(map(lambda a, b: a * b, x, x[x > 0], strict=True))
            except ValueError:
                return -1.0
        """,
    ),
    "bare classes after except": (
        14,
        """
        def f(x):
            try:
                return x[int(x[0]) * 3]
            except KeyError, IndexError:
                return 7.0
        """,
    ),
    "unpacking in comprehensions": (
        15,
        """
        def f(x):
            items = [*pair for pair in ((x[0], x[1]), (x[2], 1.0))]
            named = {**each for each in ({"a": x[0]}, {"b": x[1]})}
            return len(items) + items[2] + named["b"] + sum(*row for row in (x, x))
        """,
    ),
    "lazy import": (
        15,
        """
        lazy import math
        lazy from numpy import sqrt
        def f(x):
            return math.floor(x[0]) + sqrt(abs(x[1]))
        """,
    ),
    "frozendict": (
        15,
        """
        scales = frozendict(a=[2.0])
        def f(x):
            both = frozendict(a=x[0], b=x[1])
            scales["a"][0] += 1
            return both["b"] * scales["a"][0]
        """,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_new_construct(name, tmp_path):
    minor, text = PROGRAMS[name]
    if sys.version_info < (3, minor):
        pytest.skip(f"needs Python 3.{minor}")
    (script := tmp_path / "script.py").write_text(textwrap.dedent(text))

    def outcomes(prepare):
        module = runpy.run_path(str(script))
        f = prepare(module["f"])
        return [f(np.array(row)) for row in ([1.0, 2.0, 4.0], [-0.5, 8.0, -3.0])]

    assert outcomes(lambda f: fs.jit(f, on="reference")) == outcomes(lambda f: f)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")
def test_a_template_string_is_refused(tmp_path):
    (script := tmp_path / "script.py").write_text('def f(x):\n    return repr(t"{x}")\n')
    with pytest.raises(fs.Unsupported, match=r"use an f-string\n  at .*script.py:2"):
        fs.jit(runpy.run_path(str(script))["f"], on="reference")(1.0)


@pytest.mark.parametrize("mapping", [MappingProxyType, getattr(builtins, "frozendict", ChainMap)])
def test_a_librarys_container_shows_no_traced_value(mapping):
    with pytest.raises(fs.Unsupported):
        fs.jit(lambda x: repr(mapping({"a": x[0]})), on="reference")(np.ones(1))
