"""Random programs whose variables change type from path to path, against plain Python."""

import itertools
import linecache
import math
import random
import re

import numpy as np
import pytest

import fissile as fs
from support.like_python import behaves

NAMES = "abc"
CONSTANTS = ["0", "1", "-1", "3", "300", "2**53 + 1", "0.0", "0.1", "-2.5", "math.inf", "True"]
GIVEN = ["n", "w", "u8[1]", "i64[0]", "f32[1]", "u8[0] > n"]
ARRAYS = ["u8", "f32 * 1", "i64 > 0"]
OPERATORS = ["+", "+", "-", "*", "/", "//", "%", "<", "==", "&"]
FUNCTIONS = ["abs({})", "-{}", "int({})", "float({})", "np.abs({})", "min({}, b)", "max(a, {})"]
DATA = np.uint8([200, 7]), np.int64([2**60 + 1, -5]), np.float32([0.3, 2.5])


class Writer:
    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.leaves = [*NAMES * 6, *CONSTANTS, *GIVEN, *ARRAYS * (seed % 3 == 0)]
        self.functions = FUNCTIONS[: 2 if seed % 3 == 0 else None]

    def expression(self):
        draw, leaf = self.draw, lambda: f"({self.draw.choice(self.leaves)})"
        match draw.randrange(6):
            case 0:
                return leaf()
            case 1:
                return draw.choice(self.functions).format(leaf())
            case 2:
                return f"{leaf()} if {draw.choice('pq')} else {leaf()}"
        return f"{draw.choice(NAMES)} {draw.choice(OPERATORS)} {leaf()}"

    def block(self, depth):
        for _ in range(self.draw.randint(1, 3)):
            if depth and self.draw.random() < 0.6:
                head = self.draw.choice(["if p:", "if not q:", "for _ in range(n):"])
                yield head
                yield from ["    " + line for line in self.block(depth - 1)]
                if head.startswith("for") and self.draw.random() < 0.3:
                    yield "    if q: break"
            else:
                yield f"{self.draw.choice(NAMES)} = {self.expression()}"

    def source(self):
        starts = [f"{name} = {self.draw.choice(CONSTANTS + GIVEN)}" for name in NAMES]
        lines = [*starts, *self.block(2), "return a, b, c, a + u8[1], b * f32[0]"]
        return "def f(p, q, n, w, u8, i64, f32):\n" + "".join(f"    {line}\n" for line in lines)


def check(seed):
    source, file = Writer(seed).source(), f"/joins/{seed}.py"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    namespace = {"math": math, "np": np}
    exec(compile(source, file, "exec"), namespace)
    calls = [
        (*rest, 0.7, *DATA) for rest in itertools.product([False, True], [False, True], [0, 3])
    ]
    print(source)
    behaves(namespace["f"], calls, may_widen=True, may_overflow=True)


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_each_path_keeps_its_type(first):
    refused = 0
    for seed in range(first, first + 20):
        try:
            check(seed)
        except fs.Unsupported as error:  # an operation on a path not taken has no meaning at all
            assert re.search("not defined for|unsupported operand", str(error))
            refused += 1
    assert refused <= 5
