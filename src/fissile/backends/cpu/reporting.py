"""Puts the steps that native calls have recorded on the timeline."""

import ctypes
import struct

from fissile.backends.cpu import linkage
from fissile.backends.cpu.manifests import Manifest
from fissile.backends.host.layouts import CALL, RECORD, Cause, Step
from fissile.diagnostics import debug, timeline, units
from fissile.diagnostics.timeline import Activity
from fissile.ir.errors import WRONG_VARIANT

_RECORD = struct.Struct(f"{len(RECORD.fields)}q")
_OVERHEAD = Activity("profiler", "overhead")


class Reporter:
    """`NativeVariant.report` for one plan. It runs on the thread that made the call."""

    def __init__(self, plan: Manifest) -> None:
        self._sites = plan.sites
        self._kernels = [kernel.activity(number) for number, kernel in enumerate(plan.kernels)]
        self._copies = [Activity("copy", "copy", line) for line in plan.copies]
        self._call = Activity("call", "call", plan.line)
        #: The runtime's own, which moves a result that has come out small to a smaller buffer.
        self._last_copy = Activity("copy", "copy", plan.line)

    def __call__(self, call: int, records: int, count: int) -> None:
        lane, data = timeline.here("cpu"), ctypes.string_at(records, count * RECORD.size)
        began, step = timeline.now(), Step.CALL
        for step, number, start, end, size, tasks, threads in _RECORD.iter_unpack(data):
            if step == Step.KERNEL:
                kernel = self._kernels[number]
                timeline.span(lane, kernel, start, end, size, tasks=tasks, threads=threads)
                if debug.sched:
                    dealt = units.several(tasks, "task"), units.several(threads, "thread")
                    debug.sched("kernel %s at %s: %s on %s", kernel.name, kernel.line, *dealt)
            elif step == Step.COPY:
                copy = self._copies[number] if number >= 0 else self._last_copy
                timeline.span(lane, copy, start, end, size, threads=threads)
            elif count > 1 or not self._gave_way(call):
                peak = CALL.peek(call, "peak")
                timeline.span(lane, self._call, start, end, peak_bytes=peak)
                if debug.memory:
                    held = units.size(peak), units.size(linkage.runtime().pooled())
                    message = "the call at %s held at most %s; free buffers hold %s"
                    debug.memory(message, self._call.line, *held)
        if step != Step.CALL:  # the call goes on, and its time will include this
            timeline.span(lane, _OVERHEAD, began, timeline.now())

    def _gave_way(self, call: int) -> bool:
        """Whether the arguments are for another variant."""
        failed = CALL.peek(call, "cause") == Cause.CHECK
        return failed and self._sites[CALL.peek(call, "site")][0] is WRONG_VARIANT
