"""The systems under comparison, and how each takes its inputs and compiles a form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from fissile.cli.bench.workload import Form, Namespace, Program, Setup, Workload


def _unchanged(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Engine:
    """A system, once imported."""

    namespace: Namespace
    compile: Callable[[Program], Program] = _unchanged
    # Puts an input in the system's own array type, before the clock starts.
    adopt: Callable[[Any], Any] = _unchanged
    # Returns a result once it has been computed.
    wait: Callable[[Any], Any] = _unchanged

    def bind(self, form: Form, arguments: Sequence[Any]) -> Callable[[], Any]:
        """The call to be timed."""
        inputs = [self.wait(self.adopt(a)) if isinstance(a, np.ndarray) else a for a in arguments]
        if isinstance(form, Setup):
            program = form.build(self.namespace, *inputs)
        else:
            program = self.compile(partial(form, self.namespace))
        return lambda: self.wait(program(*inputs))


@dataclass(frozen=True)
class System:
    package: str
    # The keys of `Workload.forms` that it runs; the first one present counts.
    keys: tuple[str, ...]
    # Imports the system, given the device named for fissile.
    start: Callable[[str], Engine]

    def form(self, workload: Workload) -> Form | None:
        return next((workload.forms[key] for key in self.keys if key in workload.forms), None)


def _fissile(on: str, *, fast_math: bool) -> Engine:
    import fissile as fs

    return Engine(fs, lambda program: fs.jit(program, on=on, fast_math=fast_math))


def _numba(_on: str) -> Engine:
    import numba

    # Numba starts its compiler and its threads only at the first parallel function.
    numba.njit(parallel=True)(lambda x: x + x)(np.ones(8))
    return Engine(numba)


def _jax(_on: str) -> Engine:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    return Engine(jax.numpy, jax.jit, jax.device_put, jax.block_until_ready)


def _torch(_on: str, *, compiled: bool) -> Engine:
    import torch

    def compile(program: Program) -> Any:
        # Dynamo counts all `partial`s as one function, and after eight compiles runs it eagerly.
        torch.compiler.reset()
        return torch.compile(program, dynamic=False)

    torch.set_grad_enabled(False)
    return Engine(torch, compile if compiled else _unchanged, torch.from_numpy)


FAST, STRICT = "fissile", "strict"

OURS = {
    FAST: System("fissile", ("fissile",), partial(_fissile, fast_math=True)),
    STRICT: System("fissile", ("fissile",), partial(_fissile, fast_math=False)),
}
PEERS = {
    "numpy": System("numpy", ("numpy",), lambda _: Engine(np)),
    "scipy": System("scipy", ("scipy",), lambda _: Engine(import_module("scipy"))),
    "numba": System("numba", ("numba",), _numba),
    "jax": System("jax", ("jax",), _jax),
    "torch": System("torch", ("torch",), partial(_torch, compiled=False)),
    "torch.compile": System("torch", ("torch.compile", "torch"), partial(_torch, compiled=True)),
}
SYSTEMS = OURS | PEERS
