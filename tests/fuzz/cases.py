"""A program as text, with recipes for its arguments and the sizes to call it with."""

import hashlib
import linecache
import textwrap
import zlib
from typing import NamedTuple

import numpy as np

from support.agreement import extremes, sample
from support.monoids import Line, compose, layouts

#: What a program may use, beside its arguments.
GLOBALS = {"np": np, "Line": Line, "compose": compose}
FLAVOURS = ("small", "extreme", "sparse", "runs", "fractions")


class Case(NamedTuple):
    #: It defines `f(xp, ...)`, where `xp` is fissile or `fuzz.plain`.
    source: str
    #: By name, an expression in `data` and the sizes `n`, `m` and `k`.
    recipes: dict[str, str]
    #: Each is `n`, `m`, `k` and a flavour of data.
    calls: list
    #: As the tests' fixture `on` takes it, or "fission".
    on: str = "cpu"
    #: Whether blocks, tiles and tasks are made tiny, so that small arrays have many of them.
    squeezed: bool = False
    fast_math: bool = False
    #: Whether its derivatives are checked, in place of its values.
    derivatives: bool = False

    def function(self):
        name = f"<fuzz {hashlib.sha256(self.source.encode()).hexdigest()[:16]}>"
        linecache.cache[name] = len(self.source), None, self.source.splitlines(True), name
        namespace = {**GLOBALS, "__name__": "fuzzed"}
        exec(compile(self.source, name, "exec"), namespace)
        return namespace["f"]

    def as_test(self, name):
        """For `tests/fuzz/test_found.py`."""
        options = "".join(f", {key}=True" for key in self._fields[-3:] if getattr(self, key))
        calls = [tuple(call) for call in self.calls]
        body = f"{self.source}\ncheck(f, on, {self.recipes!r}, {calls!r}{options})\n"
        return f"def test_{name}(on):  # failed on {self.on}\n{textwrap.indent(body, '    ')}"


def _flavoured(x, flavour, random):
    if flavour == "sparse":
        return x * (random.random(x.shape) < 0.03)
    if flavour == "runs":
        return np.sort(x, None).reshape(x.shape)
    if flavour == "fractions" and x.dtype.kind == "f":
        return random.normal(size=x.shape).astype(x.dtype)
    if flavour == "extreme" and x.dtype.kind in "iu":
        return np.where(random.random(x.shape) < 0.3, random.choice(extremes(x.dtype), x.shape), x)
    if flavour == "extreme" and x.dtype.kind == "f" and x.size:
        x.flat[random.integers(x.size, size=2)] = random.choice([np.nan, np.inf, -np.inf], 2)
    return x


def _laid_out(x, layout):
    if layout == "rows":
        return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 2)])[..., 1:-2]
    return x if layout == "dense" else layouts(x)[layout == "strided"]


def argument(name, recipe, call):
    *sizes, flavour = call
    seed = zlib.crc32(name.encode())

    def data(shape, dtype, layout="dense"):
        shape = np.maximum(shape, 0)
        x = sample(shape, dtype, seed)
        if x.dtype.kind == "c":
            x += 1j * sample(shape, np.int8, seed + 1)
        return _laid_out(_flavoured(x, flavour, np.random.default_rng(seed)), layout)

    def offsets(length):
        length = max(length, 0)
        cuts = np.random.default_rng(seed).random(sum(sizes) % 41) ** (1 + len(flavour) % 3 * 3)
        return np.sort([0, *(cuts * (length + 1)).astype(int), length])

    return eval(recipe, {"data": data, "offsets": offsets, **dict(zip("nmk", sizes))})


def arguments(recipes, call):
    return [argument(name, recipe, call) for name, recipe in recipes.items()]
