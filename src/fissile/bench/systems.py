"""The systems under comparison, and how each takes its inputs and compiles a form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from fissile.bench.workload import Form, Namespace, Program, Setup, Workload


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
    # Brings one array of a result to the host, after the clock has stopped.
    fetch: Callable[[Any], Any] = _unchanged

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
    # Where it can run. It joins fissile on a CUDA card if it can, and otherwise uses the CPU.
    places: tuple[str, ...] = ("cpu",)

    def form(self, workload: Workload) -> Form | None:
        return next((workload.forms[key] for key in self.keys if key in workload.forms), None)


def card_of(on: str) -> int | None:
    """The number of the CUDA card that `on` names, if it names one."""
    kind, _, number = on.partition(":")
    return int(number) if kind == "cuda" and number.isdecimal() else None


def _after(synchronise: Callable[[], object]) -> Callable[[Any], Any]:
    def wait(result: Any) -> Any:
        synchronise()
        return result

    return wait


def _fissile(on: str, *, fast_math: bool) -> Engine:
    import fissile as fs

    resident = on not in ("cpu", "reference")
    compile = partial(fs.jit, on=on, fast_math=fast_math, resident=resident)
    if not resident:
        return Engine(fs, compile)

    def wait(result: Any) -> Any:
        for each in result if isinstance(result, tuple) else (result,):
            each.wait()
        return result

    return Engine(fs, compile, partial(fs.array, on=on), wait)


def _cupy(on: str) -> Engine:
    import cupy

    card = cupy.cuda.Device(card_of(on))
    card.use()
    return Engine(cupy, adopt=cupy.asarray, wait=_after(card.synchronize), fetch=cupy.asnumpy)


def _numba(_on: str) -> Engine:
    import numba

    # Numba starts its compiler and its threads only at the first parallel function.
    numba.njit(parallel=True)(lambda x: x + x)(np.ones(8))
    return Engine(numba)


def _jax(on: str) -> Engine:
    import jax

    card = card_of(on)
    jax.config.update("jax_platforms", "cpu" if card is None else "cuda,cpu")
    jax.config.update("jax_enable_x64", True)
    if card is not None:
        jax.config.update("jax_default_device", jax.devices("cuda")[card])
        # By default its float32 products would round their operands to ten bits.
        jax.config.update("jax_default_matmul_precision", "highest")
    return Engine(jax.numpy, jax.jit, jax.device_put, jax.block_until_ready)


def _torch(on: str, *, compiled: bool) -> Engine:
    import torch

    def compile(program: Program) -> Any:
        # Dynamo counts all `partial`s as one function, and after eight compiles runs it eagerly.
        torch.compiler.reset()
        return torch.compile(program, dynamic=False)

    torch.set_grad_enabled(False)
    engine = Engine(torch, compile if compiled else _unchanged, torch.from_numpy)
    if (card := card_of(on)) is None:
        return engine
    if not torch.cuda.is_available():
        raise RuntimeError("this build of PyTorch cannot use CUDA")
    torch.cuda.set_device(card)
    return replace(
        engine,
        adopt=lambda x: torch.from_numpy(x).cuda(),
        wait=_after(torch.cuda.synchronize),
        fetch=lambda x: x.cpu(),
    )


FAST, STRICT = "fissile", "strict"
_BOTH = ("cpu", "cuda")

OURS = {
    FAST: System("fissile", ("fissile",), partial(_fissile, fast_math=True)),
    STRICT: System("fissile", ("fissile",), partial(_fissile, fast_math=False)),
}
PEERS = {
    "numpy": System("numpy", ("numpy",), lambda _: Engine(np)),
    "scipy": System("scipy", ("scipy",), lambda _: Engine(import_module("scipy"))),
    "numba": System("numba", ("numba",), _numba),
    "jax": System("jax", ("jax",), _jax, _BOTH),
    "torch": System("torch", ("torch",), partial(_torch, compiled=False), _BOTH),
    "torch.compile": System(
        "torch", ("torch.compile", "torch"), partial(_torch, compiled=True), _BOTH
    ),
    "cupy": System("cupy", ("cupy", "numpy"), _cupy, ("cuda",)),
}
SYSTEMS = OURS | PEERS
