"""A plan that is ready to run: its host steps in memory, and its kernels on the device."""

import sys

from fissile.backends.cpu.slots import signature
from fissile.backends.exiting import awaited
from fissile.backends.gpu.compiled import Compiled, Entry
from fissile.backends.gpu.direct import DirectRun
from fissile.backends.gpu.driver import GpuDriver
from fissile.backends.gpu.handles import LoadedKernel
from fissile.backends.gpu.native.layouts import KERNEL, PLAN, NativePlan
from fissile.backends.gpu.queue import kernel_fields
from fissile.ir.array import Program
from fissile.ir.errors import WRONG_VARIANT


class LoadedPlan:
    def __init__(self, compiled: Compiled, program: Program, driver: GpuDriver) -> None:
        runtime, entries, manifest = driver.queue.runtime, compiled.entries, compiled.manifest
        kernels = _kernels(compiled, driver) if entries else []
        library = runtime.link(compiled.host, "main")
        header = PLAN.pack(
            main=library["main"],
            kernels=len(kernels),
            can_fail=compiled.can_fail,
            has_heap=any(entry.has_heap for entry in entries),
            never_waits=not (compiled.waits or program.written),
        )
        wrong = bytes(site is WRONG_VARIANT for site, _ in manifest.sites)
        described = b"".join([header, *map(_described, entries, kernels), wrong])
        owner = DirectRun(driver, manifest, library, kernels)
        self.manifest, self.may_restart = manifest, compiled.may_restart
        self.native = NativePlan(described, signature(program), driver.queue.address, owner)
        self.run = runtime.method("fs_run", self.native)
        returned = program.results[: len(program.results) - len(program.written)]
        self.result_types = [node.dtype for node in returned]
        #: For the kernels that make arrays, by their place: the size of heap that has been enough.
        self.heaps: dict[int, int] = {}


def _described(entry: Entry, loaded: LoadedKernel) -> bytes:
    return KERNEL.pack(
        **kernel_fields(loaded),
        mirrors=entry.mirrors,
        has_heap=entry.has_heap,
        most_blocks=loaded.resident_blocks if entry.is_bounded else sys.maxsize,
        number=entry.number,
        case=entry.case,
    )


def _kernels(compiled: Compiled, driver: GpuDriver) -> list[LoadedKernel]:
    signatures = list(dict.fromkeys(entry.signature for entry in compiled.entries))
    driver.wait()  # linking may unload dead code, which queued steps may still need
    with awaited(patience=10):  # a driver may compile here, or wait for an endless kernel
        linked = dict(zip(signatures, driver.link(compiled.binary, signatures), strict=True))
    return [linked[entry.signature] for entry in compiled.entries]
