"""From a plan to its code: kernels for the device, and host steps for the CPU."""

import functools
import hashlib

from fissile.backends import kernel_cache
from fissile.backends.counts import count
from fissile.backends.cpu.manifests import manifest_of
from fissile.backends.exiting import awaited
from fissile.backends.gpu.compiled import Compiled, Entry
from fissile.backends.gpu.driver import GpuDriver
from fissile.backends.gpu.flow import Flow
from fissile.backends.gpu.host import HostSteps
from fissile.backends.gpu.merging import Merged
from fissile.backends.gpu.native.linkage import object_code
from fissile.backends.gpu.source import Source
from fissile.diagnostics import debug
from fissile.ir import kernel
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
        self.merged = Merged(main, self.source)
        self.text = "\n".join([self.source.preamble, *self.merged.texts()])

    def kernel_text(self, number: int | None) -> str:
        if number is None:
            return self.text
        return next(k.definition.text for k in self.source.kernels if k.launch.number == number)

    def listings(self, driver: GpuDriver) -> Listings:
        def lower_form(name: str, number: int | None) -> str:
            preamble = "" if number is None else self.source.preamble
            return driver.disassemble(preamble + self.kernel_text(number))[name]

        return {
            "ir": functools.partial(show.show, self.plan.module),
            driver.gpu.backend: self.kernel_text,
            **{name: functools.partial(lower_form, name) for name in driver.lower_forms},
        }

    def compiled(self, driver: GpuDriver) -> Compiled:
        plan, sources = self.plan, self.source.kernels
        if debug.code:
            for name, listing in self.listings(driver).items():
                debug.code("%s for %s:\n%s", name, plan.line, listing(None))
        key = f"{driver.toolchain} {hashlib.sha256(self.text.encode()).hexdigest()}"
        entries = [
            Entry(
                each.definition.signature,
                each.heap or each.launch.resident,
                each.mirrors,
                each.heap,
                each.launch.number,
                self.merged.cases.get(each.definition, 0),
            )
            for each in sources
        ]
        can_fail, has_heap = any(s.can_fail for s in sources), any(s.heap for s in sources)
        return Compiled(
            manifest_of(plan, [key] if sources else []),
            _binary(key, self.text, driver) if sources else b"",
            entries + [Entry(self.merged.signature)] * bool(self.merged.cases),
            object_code(self.host.function),
            can_fail,
            waits=can_fail or self.host.waits or plan.has_open_loops,
            may_restart=bool(plan.foreign) and (has_heap or _gives_way_late(plan)),
        )


def _binary(key: str, text: str, driver: GpuDriver) -> bytes:
    binary = kernel_cache.load(key)
    count("compiles" if binary is None else "cache_hits")
    if binary is None:
        with awaited():
            binary = driver.compile(text)
        kernel_cache.save(key, binary)
    return binary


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
