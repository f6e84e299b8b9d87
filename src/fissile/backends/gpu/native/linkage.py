"""Loads the GPUs' native runtime, once for each back end, and links host steps against it."""

import ctypes
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

from fissile.backends import counts, kernel_cache
from fissile.backends.cpu import linkage, llvm, targets
from fissile.backends.cpu.emit import emit
from fissile.backends.fingerprint import source_digest
from fissile.backends.gpu.native import blocks, entry, launches, queues, steps
from fissile.backends.host import abi, values
from fissile.backends.host.os import system
from fissile.backends.host.routines import Routine, Variable, gathered
from fissile.diagnostics import timeline
from fissile.ir import kernel

#: The functions of `fissile.lower.gpu.state`, and those that `fissile.backends.gpu.host` adds.
_FOR_PLANS = (
    *(blocks.fs_allocate, blocks.fs_retain, blocks.fs_release, blocks.fs_is_unique),
    *(steps.fs_account, steps.fs_foreign, steps.fs_copy, steps.fs_fill, steps.fs_poll),
    *(steps.fs_fail, steps.fs_launch, steps.fs_slot, blocks.fs_speculate),
)
_METHODS = entry.fs_run, entry.fs_direct, entry.fs_bury
_SOURCES = "backends/host", "backends/cpu/emit", "backends/gpu/native", "backends/driver.py", "ir"

_loaded: dict[str, "Runtime"] = {}


class Runtime:
    """Its functions keep the GIL, and its code is never unloaded."""

    def __init__(self, backend: str, address_of: Callable[[str], int]) -> None:
        commands = importlib.import_module(f"fissile.backends.{backend}.commands")
        driver: Variable = commands.driver
        roots = (*_FOR_PLANS, *_METHODS, *queues.FOR_PYTHON)
        exports = [each.name for each in (*roots, driver, queues.settings)]
        target = targets.host()
        sources = source_digest(*_SOURCES, "lower", f"backends/{backend}/commands.py")
        key = llvm.cache_key(f"{sys.version}{backend}{sources}", target)
        if (code := kernel_cache.load(key)) is None:
            parts = system, values, queues, launches, blocks, steps, entry, commands
            module = gathered(roots, parts)
            kernel_cache.save(key, code := llvm.object_code(emit(module, target), target))
        self._library = library = llvm.Library([code], abi.imports(), exports)
        library.keep()

        #: The addresses of the driver's functions, through which every command goes.
        self.driver = driver.layout.at(library[driver.name])
        for name in driver.layout.fields:
            setattr(self.driver, name, address_of(name))
        settings = queues.settings.layout.at(library[queues.settings.name])
        settings.launches = ctypes.addressof(counts.native_launches)
        timeline.follow(lambda wanted: setattr(settings, "profiling", wanted))

        self._symbols = {each.name: library[each.name] for each in _FOR_PLANS}
        self._methods = {m.name: linkage.method_maker(m.name, library[m.name]) for m in _METHODS}
        #: By name, on integers and addresses. One that has set an exception raises it.
        self.functions: Mapping[str, Callable[..., int]] = {
            each.name: self._function(each) for each in (*queues.FOR_PYTHON, blocks.fs_allocate)
        }

    def _function(self, routine: Routine) -> Any:
        returns = None if routine.returns is None else ctypes.c_int64
        prototype = ctypes.PYFUNCTYPE(returns, *[ctypes.c_int64] * len(routine.params))
        return prototype(self._library[routine.name])

    def method(self, name: str, table: object) -> Callable[..., Any]:
        """The native function `name` as a Python builtin, bound to `table`."""
        return self._methods[name](table)

    def link(self, code: bytes, name: str) -> llvm.Library:
        """Loads what `object_code` has made of the function `name`."""
        return llvm.Library([code], self._symbols, [name])


def object_code(steps: kernel.Function) -> bytes:
    """Host steps are too short to repay LLVM's optimiser."""
    target = targets.host()
    return llvm.plain_object_code(emit(kernel.Module([steps]), target), target)


def runtime(backend: str, address_of: Callable[[str], int]) -> Runtime:
    """`address_of` finds a function of the driver by its name."""
    if backend not in _loaded:
        with (
            llvm.LOCK,
            timeline.timed(timeline.here(), timeline.Activity("compile", "GPU runtime")),
        ):
            if backend not in _loaded:
                _loaded[backend] = Runtime(backend, address_of)
    return _loaded[backend]
