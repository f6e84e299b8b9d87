"""A plan that is ready to run: its host steps in memory, and its kernels on the device."""

import functools
import hashlib
import sys

from fissile.backends import kernel_cache
from fissile.backends.counts import count
from fissile.backends.cpu.slots import signature
from fissile.backends.exiting import awaited
from fissile.backends.gpu.driver import GpuDriver, LoadedKernel
from fissile.backends.gpu.flow import Flow
from fissile.backends.gpu.host import HostSteps
from fissile.backends.gpu.native.layouts import KERNEL, PLAN, NativePlan
from fissile.backends.gpu.queue import kernel_fields
from fissile.backends.gpu.run import DirectRun
from fissile.backends.gpu.source import KernelSource, Source
from fissile.diagnostics import debug
from fissile.ir import kernel
from fissile.ir.array import Program
from fissile.ir.errors import WRONG_VARIANT
from fissile.ir.kernel import show
from fissile.lower.plan import Listings, Plan
from fissile.schedule.gpu.target import GpuTarget


class Code:
    """A plan's kernels in C, and its host steps for the CPU's emitter."""

    def __init__(self, plan: Plan, target: GpuTarget) -> None:
        [main] = plan.module.functions
        flow = Flow(main)
        self.plan, self.flow, self.source = plan, flow, Source(plan, flow, target)
        self.host = HostSteps(main, flow, self.source.kernels)

    def kernel_text(self, number: int | None) -> str:
        if number is None:
            return self.source.text
        return next(each.text for each in self.source.kernels if each.launch.number == number)

    def listings(self, driver: GpuDriver) -> Listings:
        def lower_form(name: str, number: int | None) -> str:
            preamble = "" if number is None else self.source.preamble
            return driver.disassemble(preamble + self.kernel_text(number))[name]

        return {
            "ir": functools.partial(show.show, self.plan.module),
            driver.gpu.backend: self.kernel_text,
            **{name: functools.partial(lower_form, name) for name in driver.lower_forms},
        }


class LoadedPlan:
    def __init__(self, plan: Plan, program: Program, driver: GpuDriver) -> None:
        code = Code(plan, driver.gpu)
        if debug.code:
            for name, listing in code.listings(driver).items():
                debug.code("%s for %s:\n%s", name, plan.line, listing(None))
        runtime, sources = driver.queue.runtime, code.source.kernels
        kernels = _kernels(code.source, driver) if sources else []
        library = runtime.link(code.host.function)
        can_fail, has_heap = any(s.can_fail for s in sources), any(s.heap for s in sources)
        waits = can_fail or code.host.waits or plan.has_open_loops or bool(program.written)
        header = PLAN.pack(
            main=library[code.host.function.name],
            kernels=len(kernels),
            can_fail=can_fail,
            has_heap=has_heap,
            never_waits=not waits,
        )
        wrong = bytes(site is WRONG_VARIANT for site, _ in plan.sites)
        described = b"".join([header, *map(_described, sources, kernels), wrong])
        owner = DirectRun(driver, plan, library, kernels)
        self.plan = plan
        self.native = NativePlan(described, signature(program), driver.queue.address, owner)
        self.run = runtime.method("fs_run", self.native)
        returned = program.results[: len(program.results) - len(program.written)]
        self.result_types = [node.dtype for node in returned]
        #: Whether a call may start again after it has called a foreign function.
        self.may_restart = bool(plan.foreign) and (has_heap or _gives_way_late(plan))
        #: For the kernels that make arrays, by their place: the size of heap that has been enough.
        self.heaps: dict[int, int] = {}


def _described(source: KernelSource, loaded: LoadedKernel) -> bytes:
    is_bounded = source.heap or source.launch.resident
    return KERNEL.pack(
        **kernel_fields(loaded),
        mirrors=source.mirrors,
        has_heap=source.heap,
        most_blocks=loaded.resident_blocks if is_bounded else sys.maxsize,
        number=source.launch.number,
    )


def _gives_way_late(plan: Plan) -> bool:
    """Whether it may find its arguments to be for another variant, other than at its very start."""
    has_begun = False
    for step in kernel.statements(plan.module.functions[0].body):
        has_begun |= isinstance(step, kernel.For | kernel.Loop)
        has_begun |= isinstance(step, kernel.Call) and step.callee == "fs_foreign"
        site = step.site if isinstance(step, kernel.Fail) else None
        if has_begun and site is not None and plan.sites[site][0] is WRONG_VARIANT:
            return True
    return False


def _kernels(source: Source, driver: GpuDriver) -> list[LoadedKernel]:
    key = f"{driver.toolchain} {hashlib.sha256(source.text.encode()).hexdigest()}"
    binary = kernel_cache.load(key)
    count("compiles" if binary is None else "cache_hits")
    if binary is None:
        with awaited():
            binary = driver.compile(source.text)
        kernel_cache.save(key, binary)
    signatures = [each for each, _ in source.distinct.values()]
    driver.wait()  # linking may unload dead code, which queued steps may still need
    with awaited(patience=10):  # a driver may compile here, or wait for an endless kernel
        linked = dict(zip(signatures, driver.link(binary, signatures), strict=True))
    return [linked[each.signature] for each in source.kernels]
