"""`sum(x * y)` is one kernel, and its peak memory is its inputs plus under 16 MB.

The compiler is loaded first by another program, and its own size is shown apart.
"""

import sys

import numpy as np

import fissile as fs
from fissile.bench import workloads
from fissile.bench.memory import PeakMemory

ALLOWED_BYTES = 16e6


def main() -> int:
    x, y = workloads.load("dot").arguments(scale=1)
    memory = PeakMemory()
    fs.jit(lambda a: a + 1, on="cpu")(np.ones(8))
    compiler = memory.rise()

    dot = fs.jit(lambda x, y: fs.sum(x * y), on="cpu")
    memory = PeakMemory()
    for _ in range(10):
        dot(x, y)
    beyond = memory.rise()
    if compiler is None or beyond is None:
        sys.exit("Peak memory can be measured only on Linux.")

    kernels = len(fs.explain(dot, x, y).kernels)
    print(f"Kernels                     {kernels}")
    print(f"Inputs                      {(x.nbytes + y.nbytes) / 1e6:.1f} MB")
    print(f"Loading the compiler, once  {compiler / 1e6:.1f} MB")
    print(f"Compiling and ten calls     {beyond / 1e6:.1f} MB")
    return 0 if kernels == 1 and beyond < ALLOWED_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
