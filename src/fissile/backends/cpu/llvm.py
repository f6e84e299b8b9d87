"""From LLVM text to object code, and from object code to addresses in this process."""

import ctypes
import functools
import gc
import hashlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from fissile.backends.exiting import awaited
from fissile.ir.errors import CompilerError
from fissile.schedule.cpu.target import Target

#: Held while compiling. A fork waits for it, so that a child never inherits half a compile.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )

#: A linker keeps 10 KB for each library that it has ever loaded, so it serves only this many.
_LIBRARIES_PER_LINKER = 32

# Attributes by which a function chooses its passes.
#: It runs about once for each call. This overrides the others.
COLD = '"cold-path"'
#: It has a loop that launches no kernel.
INNER_LOOP = '"inner-loop"'
#: It has an innermost loop, of constant step, that reads and writes single items of one array.
RECURRENCE = '"recurrence"'
#: It calls a function of its own module.
CALLER = '"caller"'
#: It is inlined everywhere. Its module is taken to be tuned by hand, and is only tidied.
INLINED = "alwaysinline"
#: By llvmlite's names: the passes for cold code, and for a function with no attribute.
_PROMOTION = ("sroa", "simplify_cfg")
_TIDYING = ("simplify_cfg", "sroa", "instruction_combine", "simplify_cfg")
_INLINING = ("always_inliner", *_TIDYING, "jump_threading", "loop_rotate", "tail_call_elimination")

_library_numbers = itertools.count()
_linkers: list[Any] = []
#: Those that may still be compiling, even after the thread that started them has let go of `LOCK`.
_threads: list[threading.Thread] = []


class Library:
    """Loaded code, which is unloaded when this is dropped."""

    def __init__(
        self, objects: Sequence[bytes], imports: Mapping[str, int], exports: Iterable[str]
    ) -> None:
        with LOCK, awaited():
            builder = _binding().JITLibraryBuilder().add_current_process()
            for code in objects:
                builder.add_object_img(code)
            for name, address in imports.items():
                builder.import_symbol(name, address)
            for name in exports:
                builder.export_symbol(name)
            number = next(_library_numbers)
            linker = _linker(renew=number % _LIBRARIES_PER_LINKER == 0)
            try:
                self._tracker = builder.link(linker, f"fissile{number}")
            except RuntimeError as error:
                raise CompilerError(f"linking failed: {error}") from None

    def __getitem__(self, name: str) -> int:
        address: int = self._tracker[name]
        return address

    def keep(self) -> None:
        """Leaves it loaded until the process ends."""
        self._tracker.detach()


@contextmanager
def uncollected() -> Iterator[None]:
    """Pauses the cycle collector. `LOCK` keeps other compiles, and forks, out meanwhile.

    What a compile makes, the compiler's own modules included, lives long enough to set off full
    collections. Each of those walks the user's whole heap.
    """
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def object_code(text: str, target: Target) -> bytes:
    """Any number of threads may call this at once, under one hold of `LOCK`."""
    with _optimised(text, target) as (module, machine):
        return _emitted(module, machine, is_object=True)


def plain_object_code(text: str, target: Target) -> bytes:
    """Unoptimised, in a fraction of the time."""
    with LOCK, _parsed(text, target, level=0) as (module, machine):
        return _emitted(module, machine, is_object=True)


def assembly(text: str, target: Target) -> str:
    with LOCK, _optimised(text, target) as (module, machine):
        return _emitted(module, machine, is_object=False).decode()


def start_thread(work: Callable[[], None]) -> threading.Thread:
    """A thread that may compile, and that a fork therefore waits for. Hold `LOCK`."""
    _guard_forks()
    thread = threading.Thread(target=work, name="fissile compile", daemon=True)
    _threads[:] = [*filter(threading.Thread.is_alive, _threads), thread]
    thread.start()
    return thread


def cache_key(source: str, target: Target) -> str:
    """Names the object code that comes of `source`: LLVM text, or whatever determines it."""
    parts = (source, target.triple, target.processor, target.features, _compiler())
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _optimise(module: Any, machine: Any) -> None:
    """The IR arrives vectorised, tiled and unrolled, so LLVM only has to tidy it.

    Inner loops repay the part of O1 that simplifies a function: it hoists invariants, and merges
    loads and induction variables. O2 adds little but inlining, and the forwarding of a store to the
    next step's load. llvmlite offers those two only with the whole pipeline.
    """
    marks = {f: b"".join(f.attributes).decode() for f in module.functions if not f.is_declaration}
    hot = "".join(own for own in marks.values() if COLD not in own)
    if any(mark in hot for mark in (INLINED, RECURRENCE, CALLER)):
        with _pass_builder(machine, 2) as builder, _owned(_module_passes(hot, builder)) as passes:
            _unlocked("RunNewModulePassManager")(passes, module, builder)
        return
    for function, own in marks.items():
        with _pass_builder(machine, 1) as builder, _owned(_function_passes(own, builder)) as passes:
            _unlocked("RunNewFunctionPassManager")(passes, function, builder)
        if COLD in own:  # these select the quick instruction selector, and skip most machine passes
            function.add_function_attribute("noinline")
            function.add_function_attribute("optnone")


def _module_passes(marks: str, builder: Any) -> Any:
    if INLINED in marks:
        return _filled(_binding().create_new_module_pass_manager(), _INLINING)
    return builder.getModulePassManager()


def _function_passes(marks: str, builder: Any) -> Any:
    if INNER_LOOP in marks and COLD not in marks:
        return builder.getFunctionPassManager()
    names = _PROMOTION if COLD in marks else _TIDYING
    return _filled(_binding().create_new_function_pass_manager(), names)


def _filled(passes: Any, names: Iterable[str]) -> Any:
    for name in names:
        getattr(passes, f"add_{name}_pass")()
    return passes


def _emitted(module: Any, machine: Any, is_object: bool) -> bytes:
    ffi = _binding().ffi
    with ffi.OutputString() as error:
        buffer = _unlocked("TargetMachineEmitToMemory")(machine, module, is_object, error)
        if not buffer:
            raise CompilerError(f"LLVM has failed to generate code: {error}")
    try:
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _unlocked(name: str) -> Any:
    """One of llvmlite's long calls, without its lock, which is there for the global context.

    LLVM lets threads work at once if each has its own context and target machine.
    """
    return getattr(_binding().ffi.lib, f"LLVMPY_{name}")._cfn


@contextmanager
def _pass_builder(machine: Any, level: int) -> Iterator[Any]:
    """Good for one run, which leaves it with callbacks into that run's stack frame."""
    llvm = _binding()
    with llvm.create_pipeline_tuning_options(speed_level=level) as options:
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        with llvm.create_pass_builder(machine, options) as builder:
            yield builder


@contextmanager
def _owned(passes: Any) -> Iterator[Any]:
    """llvmlite's own `close` of a pass manager misses its `_dispose`, and so leaks it."""
    try:
        yield passes
    finally:
        _binding().newpassmanagers.NewPassManager._dispose(passes)
        passes.detach()


@contextmanager
def _optimised(text: str, target: Target) -> Iterator[Any]:
    with _parsed(text, target) as (module, machine):
        _optimise(module, machine)
        yield module, machine


@contextmanager
def _parsed(text: str, target: Target, level: int = 2) -> Iterator[Any]:
    with awaited(), _borrowed_machine(target, level) as machine:
        llvm = _binding()
        # A context never forgets a constant or a type, so each module has its own.
        with llvm.create_context() as context:
            try:
                module = llvm.parse_assembly(text, context)
            except RuntimeError as error:
                raise CompilerError(f"emit wrote text that LLVM cannot read: {error}") from None
            with module:
                module.triple, module.data_layout = target.triple, str(machine.target_data)
                try:
                    module.verify()
                except RuntimeError as error:
                    raise CompilerError(f"emit wrote an invalid module: {error}") from None
                yield module, machine


@contextmanager
def _borrowed_machine(target: Target, level: int) -> Iterator[Any]:
    idle = _idle_machines(target, level)
    try:
        machine = idle.pop()
    except IndexError:
        machine = _machine(target, level)
    try:
        yield machine
    finally:
        idle.append(machine)


@functools.cache
def _idle_machines(target: Target, level: int) -> list[Any]:
    return []


@functools.cache
def _binding() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def _llvmlite_lock() -> Any:
    """The lock around each of llvmlite's calls, whether ours, Numba's or the collector's."""
    return _binding().ffi.lib._lock._lock


def _linker(renew: bool) -> Any:
    """Each library shares in the ownership of its linker, which goes with the last of them."""
    if renew or not _linkers:
        _guard_forks()
        # JITLink keeps a library's sections together, as the small code model needs. On Windows,
        # llvmlite has only the older linker.
        options = {"use_jit_link": os.name != "nt", "suppress_errors": True}
        _linkers[:] = [_binding().create_lljit_compiler(**options)]
    return _linkers[0]


@functools.cache
def _guard_forks() -> None:
    inner = _llvmlite_lock()

    def acquire() -> None:
        LOCK.acquire()  # always first
        for thread in filter(threading.Thread.is_alive, _threads):
            thread.join()
        inner.acquire()

    def release() -> None:
        inner.release()
        LOCK.release()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=acquire, after_in_parent=release, after_in_child=release)


def _machine(target: Target, level: int) -> Any:
    llvm = _binding()
    if target.triple.partition("-")[0] != llvm.get_process_triple().partition("-")[0]:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    # Where LLVM thinks gathers slow, its own sequence of loads is slower still.
    features = target.features + ",+fast-gather" * target.has("avx2")
    reloc, model = ("static", "large") if "windows" in target.triple else ("pic", "small")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.processor, features=features, opt=level, reloc=reloc, codemodel=model
    )


@functools.cache
def _compiler() -> str:
    """LLVM's version, and this file, which holds the pass pipeline."""
    with open(__file__, "rb") as source:
        return f"{_binding().llvm_version_info} {hashlib.sha256(source.read()).hexdigest()}"
