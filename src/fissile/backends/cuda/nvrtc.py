"""CUDA C++ to machine code. It needs no driver and no GPU."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from cuda.bindings import nvrtc

from fissile.backends.cuda import INSTALL
from fissile.backends.driver import Unavailable
from fissile.ir.errors import CompilerError

_OLDEST = 75
#: Each with the first version that has it: another library may have loaded an older NVRTC.
#: Divisions and roots are exact, and subnormals are kept, by default.
_OPTIONS = {
    "--std=c++17": (11, 0),
    "--fmad=false": (11, 0),
    "--disable-warnings": (11, 0),
    "--minimal": (12, 4),
    # Or it would start the driver, and keep a second copy of each kernel.
    "--no-cache": (12, 9),
}
_RESOURCES = re.compile(
    r"Function properties for (\w+)\s+\D*(\d+) bytes stack frame, (\d+) bytes spill stores"
    r"[^\n]*\n[^\n]*Used (\d+) registers"
)


class Resources(NamedTuple):
    """Of one thread of a kernel."""

    registers: int
    #: In bytes: all its local memory, and the stores to that for want of registers.
    local: int
    spilled: int


class Compiled(NamedTuple):
    cubin: bytes
    log: str

    @property
    def resources(self) -> dict[str, Resources]:
        return {
            name: Resources(int(registers), int(local), int(spilled))
            for name, local, spilled, registers in _RESOURCES.findall(self.log)
        }


@functools.cache
def version() -> tuple[int, int]:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except (OSError, RuntimeError):
        raise Unavailable(f"NVRTC, the CUDA compiler, was not found: {INSTALL}") from None
    return major, minor


@functools.cache
def architectures() -> tuple[int, ...]:
    return tuple(n for n in _check(nvrtc.nvrtcGetSupportedArchs()) if n >= _OLDEST)


def architecture(capability: int) -> int | None:
    """What to compile for. A cubin also runs on later cards of the same major version."""
    fitting = [n for n in architectures() if n // 10 == capability // 10 and n <= capability]
    return max(fitting, default=None)


def _options() -> list[str]:
    return [option for option, first in _OPTIONS.items() if version() >= first]


def toolchain(architecture: int) -> str:
    return f"NVRTC {version()} sm_{architecture} {' '.join(_options())}"


def compile(source: str, architecture: int) -> Compiled:
    with _program(source, f"sm_{architecture}", "--ptxas-options=-v") as (program, log):
        return Compiled(_fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program), log)


def ptx(source: str, architecture: int) -> str:
    with _program(source, f"compute_{architecture}") as (program, _):
        return _text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX, program)


@contextmanager
def _program(source: str, target: str, *options: str) -> Iterator[tuple[Any, str]]:
    words = [word.encode() for word in (f"--gpu-architecture={target}", *_options(), *options)]
    program = _check(nvrtc.nvrtcCreateProgram(source.encode(), b"fissile.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(words), words)
        log = _text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program)
        _check((status,), log)
        yield program, log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _text(size: Any, fill: Any, program: Any) -> str:
    return _fetch(size, fill, program).rstrip(b"\0").decode(errors="replace")


def _fetch(size: Any, fill: Any, program: Any) -> bytes:
    # The bindings write into the bytes. Python shares those of length 1, so ask for more.
    room = bytes(_check(size(program)) + 1)
    _check(fill(program, room))
    return room[:-1]


def _check(reply: tuple[Any, ...], log: str = "") -> Any:
    if reply[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise CompilerError(f"NVRTC reports {reply[0].name}\n{log}".strip())
    return reply[-1]
