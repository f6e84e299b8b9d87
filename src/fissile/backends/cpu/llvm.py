"""From LLVM text to object code, and from object code to addresses in this process."""

import functools
import hashlib
import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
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

# Attributes by which a function asks for more than `_TIDYING`.
#: It has a loop that launches no kernel.
INNER_LOOP = '"inner-loop"'
#: It has an innermost loop, of constant step, that reads and writes single items of one array.
RECURRENCE = '"recurrence"'
#: It calls a function of its own module.
CALLER = '"caller"'
#: The passes that every function gets, by llvmlite's names.
_TIDYING = ("simplify_cfg", "sroa", "instruction_combine", "simplify_cfg")

_library_numbers = itertools.count()
_linkers: list[Any] = []


class Library:
    """Loaded code, which is unloaded when this is dropped."""

    def __init__(self, code: bytes, imports: Mapping[str, int], exports: Iterable[str]) -> None:
        with LOCK, awaited():
            builder = _binding().JITLibraryBuilder().add_object_img(code).add_current_process()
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


def object_code(text: str, target: Target) -> bytes:
    with _optimised(text, target) as module:
        return bytes(_machine(target).emit_object(module))


def plain_object_code(text: str, target: Target) -> bytes:
    """Unoptimised, in a fraction of the time."""
    with _parsed(text, target) as module:
        return bytes(_machine(target, level=0).emit_object(module))


def assembly(text: str, target: Target) -> str:
    with _optimised(text, target) as module:
        return str(_machine(target).emit_assembly(module))


def cache_key(source: str, target: Target) -> str:
    """Names the object code that comes of `source`: LLVM text, or whatever determines it."""
    parts = (source, target.triple, target.processor, target.features, _compiler())
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _optimise(module: Any, machine: Any) -> None:
    """The IR arrives vectorised, tiled and unrolled, so LLVM only has to tidy it.

    Inner loops repay the part of O2 that simplifies a function: it hoists invariants, and merges
    loads and induction variables. The rest adds little but inlining, and the forwarding of a store
    to the next step's load. llvmlite offers those two only with the whole pipeline.
    """

    def marked(mark: str) -> list[Any]:
        return [f for f in module.functions if mark.encode() in b"".join(f.attributes)]

    if marked(RECURRENCE) or marked(CALLER):
        with _pass_builder(machine) as builder, _owned(builder.getModulePassManager()) as passes:
            passes.run(module, builder)
        return
    with _owned(_binding().create_new_module_pass_manager()) as passes:
        for name in _TIDYING:
            getattr(passes, f"add_{name}_pass")()
        with _pass_builder(machine) as builder:
            passes.run(module, builder)
    for function in marked(INNER_LOOP):
        with _pass_builder(machine) as builder, _owned(builder.getFunctionPassManager()) as passes:
            passes.run(function, builder)


@contextmanager
def _pass_builder(machine: Any) -> Iterator[Any]:
    """Good for one run, which leaves it with callbacks into that run's stack frame."""
    llvm = _binding()
    with llvm.create_pipeline_tuning_options(speed_level=2) as options:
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
    with _parsed(text, target) as module:
        _optimise(module, _machine(target))
        yield module


@contextmanager
def _parsed(text: str, target: Target) -> Iterator[Any]:
    with LOCK, awaited():
        llvm, machine = _binding(), _machine(target)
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
                yield module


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
        inner.acquire()

    def release() -> None:
        inner.release()
        LOCK.release()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=acquire, after_in_parent=release, after_in_child=release)


@functools.cache
def _machine(target: Target, level: int = 2) -> Any:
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
