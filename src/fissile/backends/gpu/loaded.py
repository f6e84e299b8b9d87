"""A plan with its kernels on the device, which come from the kernel cache if they can."""

import functools
import hashlib

from fissile.backends import kernel_cache
from fissile.backends.counts import count
from fissile.backends.exiting import awaited
from fissile.backends.gpu.flow import Flow
from fissile.backends.gpu.host import HostSteps
from fissile.backends.gpu.queue import GpuDriver, LoadedKernel
from fissile.backends.gpu.source import Source
from fissile.diagnostics import debug
from fissile.ir.array import Program
from fissile.ir.kernel import show
from fissile.lower.plan import Listings, Plan
from fissile.schedule.gpu.target import GpuTarget


class Code:
    """A plan's kernels in C, and its host steps in Python."""

    def __init__(self, plan: Plan, target: GpuTarget) -> None:
        [main] = plan.module.functions
        flow = Flow(main)
        self.plan, self.flow, self.source = plan, flow, Source(plan, flow, target)
        self.host = HostSteps(main, flow, self.source.kernels, _layout_places(plan))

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


def _layout_places(plan: Plan) -> set[int]:
    """An array is passed as its buffer, extents and strides, and a complex number as two parts."""
    places, count = set[int](), 0
    for node in plan.program.inputs if plan.program else ():
        places.update(range(count + 1, count + 1 + 2 * node.rank))
        count += 1 + (2 * node.rank or node.dtype.kind == "c")
    return places


class LoadedPlan:
    def __init__(self, plan: Plan, program: Program, driver: GpuDriver) -> None:
        code = Code(plan, driver.gpu)
        if debug.code:
            for name, listing in code.listings(driver).items():
                debug.code("%s for %s:\n%s", name, plan.line, listing(None))
            debug.code("host steps for %s:\n%s", plan.line, code.host.text)
        self.plan, self.sources = plan, code.source.kernels
        self.main = code.host.compiled()
        returned = program.results[: len(program.results) - len(program.written)]
        self.returned = [(node.dtype, node.rank) for node in returned]
        self.slots = sum(2 + node.rank for node in returned)
        self.kernels = _kernels(code.source, driver) if self.sources else []
        #: Whether a kernel may report a failure, so that a wait must also read the status.
        self.can_fail = any(each.can_fail for each in self.sources)
        #: The mirror of the status misses a heap that is full, and the slots at these offsets.
        self.has_heap = any(each.heap for each in self.sources)
        self.unmirrored = code.flow.unmirrored
        #: For the kernels that make arrays, by their place: the size of heap that has been enough.
        self.heaps: dict[int, int] = {}


def _kernels(source: Source, driver: GpuDriver) -> list[LoadedKernel]:
    key = f"{driver.toolchain} {hashlib.sha256(source.text.encode()).hexdigest()}"
    binary = kernel_cache.load(key)
    count("compiles" if binary is None else "cache_hits")
    if binary is None:
        with awaited():
            binary = driver.compile(source.text)
        kernel_cache.save(key, binary)
    signatures = [signature for signature, _ in source.distinct.values()]
    with awaited(patience=10):  # a driver may compile here, or wait for an endless kernel
        linked = dict(zip(signatures, driver.link(binary, signatures), strict=True))
    return [linked[each.signature] for each in source.kernels]
