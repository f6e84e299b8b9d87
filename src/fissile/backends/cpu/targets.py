"""The processors that code is compiled for."""

import functools
import os

from fissile.backends.host import abi
from fissile.backends.host.os import resources
from fissile.schedule.cpu.target import Target

_X86_TRIPLE, _ARM_TRIPLE = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_AVX2 = "sse2 sse3 ssse3 sse4.1 sse4.2 popcnt avx avx2 fma f16c bmi bmi2 lzcnt movbe"
#: By name: LLVM's processor, and the features that it needs.
_LEVELS = {
    "avx512": ("x86-64-v4", f"{_AVX2} avx512f avx512bw avx512cd avx512dq avx512vl"),
    "avx2": ("x86-64-v3", _AVX2),
    "sse2": ("x86-64", "sse2"),
    "aarch64": ("generic", "neon"),
}


@functools.cache
def host() -> Target:
    abi.require_supported()
    from fissile.backends.cpu.llvm import LOCK, uncollected

    with LOCK, uncollected():
        import llvmlite.binding as llvm

    # Windows gets its own ABI in ELF files, as llvmlite gives it to Numba.
    triple = llvm.get_process_triple() + "-elf" * (os.name == "nt")
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on every system; the processor's name then implies them
        features = ""
    if not _is_x86(triple) and "+neon" not in features.split(","):
        features = f"{features},+neon".lstrip(",")
    return _describe(triple, llvm.get_host_cpu_name(), features)


@functools.cache
def named(name: str) -> Target:
    """A level of the instruction set. The host need not be able to run it."""
    if name not in _LEVELS:
        raise ValueError(f"unknown CPU target {name!r}; the choices are {', '.join(_LEVELS)}")
    processor, features = _LEVELS[name]
    triple = _ARM_TRIPLE if name == "aarch64" else _X86_TRIPLE
    if _is_x86(triple) == _is_x86(host().triple):
        triple = host().triple
    return _describe(triple, processor, ",".join(f"+{each}" for each in features.split()))


def runs_here(target: Target) -> bool:
    needed = [each[1:] for each in target.features.split(",") if each.startswith("+")]
    return target.triple == host().triple and all(map(host().has, needed))


def default() -> Target:
    """The host, or the level that FISSILE_CPU names."""
    name = os.environ.get("FISSILE_CPU")
    if not name:
        return host()
    if name not in _LEVELS:
        raise ValueError(f"FISSILE_CPU is {name!r}, but the choices are {', '.join(_LEVELS)}")
    if not runs_here(named(name)):
        raise ValueError(f"FISSILE_CPU is {name!r}, which this {host().name} processor cannot run")
    return named(name)


def _is_x86(triple: str) -> bool:
    return triple.startswith("x86_64")


def _describe(triple: str, processor: str, features: str) -> Target:
    present = {each[1:] for each in features.split(",") if each.startswith("+")}
    if not _is_x86(triple):
        name, bits, registers = "AArch64 NEON", 128, 32
    elif present.issuperset(_LEVELS["avx512"][1].split()):
        name, bits, registers = "x86-64 AVX-512", 512, 32
    elif "avx2" in present:
        name, bits, registers = "x86-64 AVX2", 256, 16
    else:
        name, bits, registers = "x86-64 SSE2", 128, 16
    fma = "fma" in present or not _is_x86(triple)
    return Target(name, triple, processor, features, bits, registers, fma, resources.cache_bytes())
