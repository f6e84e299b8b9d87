"""Sizes are run-time values: `x[n:]` compiles once for a hundred values of `n` and of the length.

Also folds ten generated copies of 3.3, a program with no input at all.
"""

import math
import os
import sys
from tempfile import TemporaryDirectory

import numpy as np

import fissile as fs


def main() -> int:
    drop = fs.jit(lambda x, n: x[n:], on="cpu")
    arrays = [np.arange(200 + 7 * n, dtype=np.float32) for n in range(100)]
    before = fs.stats()
    right = all(np.array_equal(drop(x, n), x[n:]) for n, x in enumerate(arrays))
    after = fs.stats()
    traces, compiles = after.traces - before.traces, after.compiles - before.compiles
    print(f"x[n:], {len(arrays)} calls: traces {traces}, compiles {compiles}, all right: {right}")

    total = fs.run(fs.fold(lambda a, b: a + b, 0, fs.generate(10, lambda i: 3.3)), on="cpu")
    print(f"fold(add, 0, generate(10, lambda i: 3.3)) = {total}")
    return 0 if right and traces == compiles == 1 and math.isclose(total, 33) else 1


if __name__ == "__main__":
    with TemporaryDirectory() as empty:
        os.environ["FISSILE_CACHE_DIR"] = empty
        sys.exit(main())
