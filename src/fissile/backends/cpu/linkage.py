"""Loads the native runtime, once, and links plans against it."""

import ctypes
import os
import struct
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fissile.backends import kernel_cache
from fissile.backends.cpu import llvm, targets
from fissile.backends.fingerprint import source_digest
from fissile.backends.host import abi, cores
from fissile.backends.host.layouts import SETTINGS
from fissile.backends.host.os import resources
from fissile.diagnostics import debug, timeline
from fissile.schedule.cpu.target import Target

if TYPE_CHECKING:
    from fissile.ir import kernel

#: They stand for the runtime's text, which takes far longer to make.
_RUNTIME_SOURCES = ("backends/host", "backends/cpu/emit", "lower/plan.py", "ir")

#: The functions of `fissile.lower.plan`.
_FOR_PLANS = tuple(
    f"fs_{name}"
    for group in (
        "allocate retain release is_unique is_blank copy",
        "launch account threads clock wait_turn fail poll work foreign",
        "replay_word replay_double",
    )
    for name in group.split()
)
#: In the order of NumPy's `PyDataMemAllocator`.
_FOR_NUMPY = ("fs_numpy_malloc", "fs_numpy_calloc", "fs_numpy_realloc", "fs_numpy_free")
_METHODS = ("fs_run", "fs_dispatch", "fs_has_sign")
_FOR_PYTHON = tuple(
    f"fs_{name}"
    for name in ("start", "cancel", "cancel_thread", "launches", "pooled", "trim", "record")
)

_METH_FASTCALL_WITH_KEYWORDS = 0x80 | 0x2
#: `PyDataMem_Handler`: a name, a version, a context and four functions.
_HANDLER = struct.Struct("127sB5P")

#: The pool of free buffers keeps at most this much, and at most a quarter of the memory.
_POOL_BYTES = 1 << 30
#: A buffer this many times the size of the memory is refused without asking the system.
_OVERCOMMIT = 4

_ADDRESS, _INT, _OBJECT = ctypes.c_void_p, ctypes.c_int64, ctypes.py_object

_counts: Counter[str] = Counter()
_loaded: list["Runtime"] = []
#: While the runtime compiles beside the holder of `llvm.LOCK`: what waits for its code.
_pending: list[Callable[[], list[bytes]]] = []


class Runtime:
    """The native runtime. Its functions keep the GIL, and its code is never unloaded."""

    def __init__(self, code: Sequence[bytes]) -> None:
        self.threads = resources.threads()
        self._memory = resources.memory()
        handler = _forever(bytes(_HANDLER.size))
        new_capsule = abi.c_function("PyCapsule_New", _ADDRESS, _ADDRESS, _ADDRESS, _ADDRESS)
        imports = abi.imports() | {
            "fs_array_allocator": new_capsule(handler, _forever(b"mem_handler"), None),
        }
        exports = _FOR_PLANS + _FOR_NUMPY + _METHODS + _FOR_PYTHON
        self._library = library = llvm.Library(code, imports, exports)
        library.keep()
        filled = _HANDLER.pack(b"fissile", 1, 0, *[library[name] for name in _FOR_NUMPY])
        ctypes.memmove(handler, filled, len(filled))

        self.symbols = {name: library[name] for name in _FOR_PLANS}
        self.allocate = self._function("fs_allocate", _ADDRESS, _ADDRESS, _INT, _INT)
        self.cancel = self._function("fs_cancel", None, _ADDRESS)
        self.cancel_thread = self._function("fs_cancel_thread", None, _ADDRESS)
        self.launches = self._function("fs_launches", _INT)
        #: The bytes in the pool of free buffers, and a way to free all but so many of them.
        self.pooled = self._function("fs_pooled", _INT)
        self.trim = self._function("fs_trim", None, _INT)
        self._methods = {name: method_maker(name, library[name]) for name in _METHODS}
        self._start(threading.main_thread().ident or 0)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: self._start(threading.get_ident()))
        record = self._function("fs_record", None, _INT)
        timeline.follow(lambda wanted: record(bool(wanted or debug.memory or debug.sched)))

    def method(self, name: str, table: object) -> Callable[..., Any]:
        """The native function `name` as a Python builtin, bound to `table`."""
        return self._methods[name](table)

    def _function(self, name: str, returns: Any, *params: Any) -> Any:
        return ctypes.PYFUNCTYPE(returns, *params)(self._library[name])

    def _start(self, main_thread: int) -> None:
        settings = SETTINGS.pack(
            threads=self.threads,
            main_thread=main_thread,
            pool_bytes=min(_POOL_BYTES, self._memory // 4),
            largest_buffer=self._memory * _OVERCOMMIT,
            occupied=cores.ADDRESS,
        )
        self._function("fs_start", None, ctypes.c_char_p)(settings)


def runtime() -> Runtime:
    if not _loaded:
        span = timeline.timed(timeline.here(), timeline.Activity("compile", "CPU runtime"))
        with llvm.LOCK, llvm.uncollected(), span, runtime_under_way():
            if not _loaded:
                _loaded.append(Runtime(_pending[0]()))
    return _loaded[0]


@contextmanager
def runtime_under_way() -> Iterator[None]:
    """A runtime that is not in the store compiles beside the block. Hold `llvm.LOCK`."""
    if _loaded or _pending:
        yield
        return
    with _runtime_code() as code:
        try:
            _pending.append(code)
            yield
        finally:
            _pending.clear()


def has_started() -> bool:
    return bool(_loaded)


def link(module: "kernel.Module", target: Target) -> tuple[llvm.Library, list[str]]:
    """Loads a plan's module, compiling the units that are not stored. Gives their keys too."""
    from fissile.backends.cpu import jobs
    from fissile.backends.cpu.emit import emit_units

    texts = {llvm.cache_key(text, target): text for text in emit_units(module, target).distinct()}
    with llvm.LOCK:
        codes = {key: code for key in texts if (code := kernel_cache.load(key)) is not None}
        missing = {key: text for key, text in texts.items() if key not in codes}
        _counts["compiles" if missing else "cache_hits"] += 1
        codes |= jobs.compile_all(missing, target)
        return llvm.Library([codes[key] for key in texts], runtime().symbols, ["main"]), list(texts)


def link_stored(keys: Sequence[str]) -> llvm.Library | None:
    codes = [code for key in keys if (code := kernel_cache.load(key)) is not None]
    if len(codes) < len(keys):
        return None
    _counts["cache_hits"] += 1
    return llvm.Library(codes, runtime().symbols, ["main"])


def counters() -> dict[str, int]:
    """Plans compiled, plans found in the store, and kernels launched by calls that have ended."""
    launches = _loaded[0].launches() if _loaded else 0
    return {name: _counts[name] for name in ("compiles", "cache_hits")} | {"launches": launches}


@contextmanager
def _runtime_code() -> Iterator[Callable[[], list[bytes]]]:
    target = targets.host()
    source = f"{sys.version}{debug.GUARDED}{source_digest(*_RUNTIME_SOURCES)}"
    keys = [llvm.cache_key(f"{half}{source}", target) for half in ("entry", "core")]
    codes = [code for key in keys if (code := kernel_cache.load(key)) is not None]
    if len(codes) == len(keys):
        yield lambda: codes
        return
    from fissile.backends.cpu import jobs
    from fissile.backends.cpu.emit import emit
    from fissile.backends.host.module import build, halves

    texts = [emit(half, target) for half in halves(build(), _METHODS)]
    with jobs.compiling(dict(zip(keys, texts, strict=True)), target) as compiled:
        yield lambda: list(compiled().values())


def method_maker(name: str, address: int) -> Callable[[object], Callable[..., Any]]:
    """Makes Python builtins of a native function, each bound to the object that it is given."""
    fields = _forever(name.encode()), address, _METH_FASTCALL_WITH_KEYWORDS, 0
    definition = _forever(struct.pack("PPiP", *fields))  # a `PyMethodDef`
    new = abi.c_function("PyCFunction_NewEx", _OBJECT, _ADDRESS, _OBJECT, _ADDRESS)
    return lambda table: new(definition, table, None)


def _forever(data: bytes) -> int:
    """The address of a zero-terminated copy that outlives the interpreter."""
    address: int = abi.c_function("PyMem_RawMalloc", _ADDRESS, ctypes.c_size_t)(len(data) + 1)
    ctypes.memmove(address, data, len(data) + 1)
    return address
