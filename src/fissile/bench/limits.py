"""The machine's measured limits: copy bandwidth and the `float32` FMA peak, on all cores."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from fissile.bench.timing import time_repeatedly

# As large as the workloads' arrays, so that a large cache helps both alike.
_COPY_BYTES = 1 << 26
# Enough independent chains to hide the latency of an FMA, and few enough for 16 registers.
_CHAINS = 12
_STEPS = 1 << 22


@dataclass(frozen=True)
class Limits:
    cpu: str
    cores: int
    bytes_per_second: float  # read plus written
    flops: float
    unit: str = "cores"


def measure_limits(seconds: float) -> Limits:
    import llvmlite.binding as llvm

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = cores or 1
    with ThreadPoolExecutor(cores) as pool:

        def best_time(on_core: Callable[[int], object]) -> float:
            return min(time_repeatedly(lambda: list(pool.map(on_core, range(cores))), seconds))

        source = np.ones((cores, _COPY_BYTES // cores), np.uint8)
        target = np.ones_like(source)
        bandwidth = 2 * source.nbytes / best_time(lambda k: np.copyto(target[k], source[k]))

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
        cpu = llvm.get_host_cpu_name()
        machine = llvm.Target.from_default_triple().create_target_machine(cpu, features.flatten())
        with llvm.create_mcjit_compiler(llvm.parse_assembly(_fma_loop(lanes)), machine) as engine:
            engine.finalize_object()
            signature = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)
            spin = signature(engine.get_function_address("spin"))
            flops = 2 * lanes * _CHAINS * _STEPS * cores / best_time(lambda _: spin(0.5))
    return Limits(cpu, cores, bandwidth, flops)


def _fma_loop(lanes: int) -> str:
    """LLVM IR for `a = a * x + x` on every chain, `_STEPS` times; `spin(x)` returns their sum."""
    vector = f"<{lanes} x float>"
    fma = f"{vector} @llvm.fmuladd.v{lanes}f32"
    chains = range(_CHAINS)
    return "\n".join(
        [
            f"declare {fma}({vector}, {vector}, {vector})",
            "define float @spin(float %scalar) {",
            "entry:",
            f"%lane = insertelement {vector} poison, float %scalar, i32 0",
            f"%x = shufflevector {vector} %lane, {vector} poison, <{lanes} x i32> zeroinitializer",
            "br label %loop",
            "loop:",
            "%step = phi i64 [0, %entry], [%next, %loop]",
            *(
                f"%a{k} = phi {vector} [splat (float {k}.0), %entry], [%b{k}, %loop]"
                for k in chains
            ),
            *(f"%b{k} = call {fma}({vector} %a{k}, {vector} %x, {vector} %x)" for k in chains),
            "%next = add i64 %step, 1",
            f"%done = icmp eq i64 %next, {_STEPS}",
            "br i1 %done, label %exit, label %loop",
            "exit:",
            f"%sum0 = fadd {vector} %x, %x",
            *(f"%sum{k + 1} = fadd {vector} %sum{k}, %b{k}" for k in chains),
            f"%total = call float @llvm.vector.reduce.fadd.v{lanes}f32"
            f"(float 0.0, {vector} %sum{_CHAINS})",
            "ret float %total",
            "}",
        ]
    )
