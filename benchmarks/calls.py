"""What a call costs: compiled, with guards, as a rebuilt expression, and in a second process."""

import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import fissile as fs

X, Y = np.linspace(0, 1, 16), np.linspace(1, 2, 16)
ROUNDS, PROCESSES = 15, 9

FIRST_RESULT = """
import numpy as np
import fissile as fs

@fs.jit(on="cpu")
def dot(x, y):
    return fs.sum(x * y)

assert dot(np.ones(16), np.ones(16)) == 16
print(fs.stats().compiles, flush=True)
"""


def microseconds(cases: dict[str, tuple[str, Any]]) -> dict[str, float]:
    """For each statement, with its `f`: the best of several rounds, in which all take turns."""
    timers = {
        name: timeit.Timer(statement, globals={"f": f, "x": X, "y": Y, "fs": fs})
        for name, (statement, f) in cases.items()
    }
    counts: dict[str, int] = {}
    best: dict[str, float] = {}
    for name, timer in timers.items():
        timer.timeit(3)
        counts[name] = max(1, int(0.01 / (timer.timeit(20) / 20)))
    for _ in range(ROUNDS):
        for name, timer in timers.items():
            taken = timer.timeit(counts[name]) / counts[name] * 1e6
            best[name] = min(best.get(name, taken), taken)
    for name, taken in best.items():
        print(f"{taken:8.2f} µs  {name}", flush=True)
    return best


def axpy(x: Any, y: Any) -> Any:
    return 2 * x + y


def ten_operations(x: Any, y: Any) -> Any:
    return ((2 * x + y) * x - y / 3 + 1) * (x - y) + x * y


def peers() -> dict[str, tuple[str, Any]]:
    found: dict[str, tuple[str, Any]] = {}
    if find_spec("numba"):
        import numba

        found["Numba"] = "f(x, y)", numba.njit(axpy)
    if find_spec("jax"):
        import jax

        jax.config.update("jax_enable_x64", True)
        operands = jax.jit(axpy), jax.numpy.asarray(X), jax.numpy.asarray(Y)
        found["JAX, on its own arrays"] = "f[0](f[1], f[2]).block_until_ready()", operands
    return found


def behind_a_flag(steps: int) -> Callable[..., Any]:
    """`2 * x + y`, in a program with a branch of `steps` operations that the calls do not take."""

    def program(x: Any, y: Any, is_long: Any) -> Any:
        result = 2 * x + y
        if is_long:
            for step in [k + 0.5 for k in range(steps // 2)]:
                result = result * y + step if step % 20 > 1 else fs.cumsum(result * y)
        return result

    return fs.jit(program, on="cpu")


def with_guards(count: int) -> Callable[..., Any]:
    config = dict.fromkeys(range(count), 0.0)
    return fs.jit(lambda x, y: 2 * x + y + sum(config.values()), on="cpu")


def second_process(folder: str) -> float:
    """From launch to its result, over from launch to NumPy imported. Both find their bytecode."""
    script = os.path.join(folder, "first_result.py")
    with open(script, "w", encoding="utf-8") as file:
        file.write(FIRST_RESULT)
    settings = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": os.path.join(folder, "pyc")}
    settings["OPENBLAS_NUM_THREADS"] = "1"  # its spinning threads can double NumPy's import

    def run(*args: str) -> tuple[float, bytes]:
        start = time.perf_counter()
        command, variables = [sys.executable, *args], os.environ | settings
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            line = process.stdout.readline()
            return time.perf_counter() - start, line

    run(script)
    pairs = [(run("-c", "import numpy; print(flush=True)"), run(script)) for _ in range(PROCESSES)]
    if any(int(compiles) for _, (_, compiles) in pairs):
        sys.exit("A second process had to compile.")
    numpy, ours = (min(taken for taken, _ in side) for side in zip(*pairs))
    print(f"{numpy * 1e3:8.0f} ms  from a launch until NumPy is imported")
    print(f"{ours * 1e3:8.0f} ms  from a second launch to the first result")
    return float(ours / numpy)


def main(folder: str) -> int:
    jitted, others = fs.jit(axpy, on="cpu"), peers()
    times = microseconds(
        {
            "fissile": ("f(x, y)", jitted),
            "NumPy": ("2 * x + y", None),
            **others,
            "with a keyword": ("f(x, y=y)", jitted),
            "with twenty guards": ("f(x, y)", with_guards(20)),
            "in a program of 10 operations": ("f(x, y, False)", behind_a_flag(10)),
            "in a program of 200 operations": ("f(x, y, False)", behind_a_flag(200)),
            "ten operations, rebuilt": ("fs.run(f(fs.use(x), fs.use(y)), 'cpu')", ten_operations),
        }
    )
    call, rebuilt = times["fissile"], times["ten operations, rebuilt"]
    small, large = (times[f"in a program of {size} operations"] for size in (10, 200))
    ratios = [
        *[(f"a call, over that of {name}", call / times[name], 1) for name in ("NumPy", *others)],
        ("a call of the large program, over one of the small", large / small, 1.25),
        ("the rebuilt expression, over NumPy's 2 * x + y", rebuilt / times["NumPy"], 100),
        ("the rebuilt expression, over a compiled call", rebuilt / call, 100),
        ("the second process, over importing NumPy", second_process(folder), 2.5),
    ]
    for name, ratio, target in ratios:
        print(f"{ratio:8.2f} x   {name}: {'within' if ratio <= target else 'MISSES'} {target}")
    return 0 if all(ratio <= target for _, ratio, target in ratios) else 1


if __name__ == "__main__":
    with TemporaryDirectory() as empty:
        os.environ["FISSILE_CACHE_DIR"] = empty
        sys.exit(main(empty))
