"""A plan in memory, with the Python code that its native calls come back to."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fissile.backends.cpu import linkage
from fissile.backends.cpu.llvm import Library
from fissile.backends.cpu.manifests import Manifest, manifest_of
from fissile.backends.cpu.reporting import Reporter
from fissile.backends.cpu.slots import Slots, checked_results, view
from fissile.backends.host.layouts import CALL, CODE, CONTROL, Cause, NativeVariant
from fissile.diagnostics import debug, timeline
from fissile.ir.errors import WRONG_VARIANT, CompilerError, at_line, call_foreign
from fissile.ir.types import I64, DType
from fissile.lower.plan import Plan
from fissile.schedule.cpu.target import Target


class _Stopped(Exception):
    """An allocation has failed. The call has stopped, and knows why."""


class LoadedPlan:
    def __init__(self, manifest: Manifest, library: Library) -> None:
        self.manifest, self._library = manifest, library

    @staticmethod
    def compiled(plan: Plan, target: Target) -> "LoadedPlan":
        if debug.code:
            from fissile.backends.cpu.listings import listings

            for name, listing in listings(plan, target).items():
                debug.code("%s for %s:\n%s", name, plan.line, listing(None))
        library, keys = linkage.link(plan.module, target)
        return LoadedPlan(manifest_of(plan, keys), library)

    def native(self) -> NativeVariant:
        """It keeps the code loaded."""
        wrong = bytes(site is WRONG_VARIANT for site, _ in self.manifest.sites)
        code = CODE.pack(main=self._library["main"]) + wrong
        return NativeVariant(code, self._error, self._call_foreign, Reporter(self.manifest))

    def _error(self, call: int) -> BaseException:
        values = Slots(call + CALL.offsets["values"])
        match CALL.peek(call, "cause"):
            case Cause.CHECK:
                site, types = self.manifest.sites[CALL.peek(call, "site")]
                return site.error([values.read_scalar(dtype).item() for dtype in types])
            case Cause.NO_MEMORY:
                return self._shortage(call, f"cannot allocate {_amount(values.read_scalar(I64))}")
            case Cause.MEMORY_LIMIT:
                limit = CONTROL.peek(CALL.peek(call, "control"), "memory_limit")
                return self._shortage(
                    call,
                    f"the call needs at least {_amount(values.read_scalar(I64))}, "
                    f"but the memory limit is {_amount(limit)}",
                )
            case Cause.CANCELLED:
                from concurrent.futures import CancelledError

                return CancelledError()
        return CompilerError("lowering made a plan that fails without a cause")

    def _shortage(self, call: int, message: str) -> MemoryError:
        number, manifest = CALL.peek(call, "allocation"), self.manifest
        line = manifest.allocations[number] if number >= 0 else None
        return MemoryError(at_line(message, line or manifest.line))

    def _call_foreign(self, call: int, number: int, args: int, results: int) -> None:
        foreign, given, slots = self.manifest.foreign[number], Slots(args), Slots(results)
        operands = [given.read_argument(dtype, rank) for dtype, rank in foreign.takes]
        buffers: dict[int, int] = {}

        def empty(shape: Sequence[int], dtype: DType) -> NDArray[Any]:
            buffer = linkage.runtime().allocate(call, dtype.itemsize * math.prod(shape), -1)
            if not buffer:
                raise _Stopped
            buffers[id(made := view(buffer, dtype, shape))] = buffer
            return made

        if hasattr(foreign.function, "fill"):  # one of our own, which needs no copies
            function = partial(foreign.function.fill, empty)
        else:  # it may keep its arguments, or write to them
            function = foreign.function
            operands = [x.copy() if isinstance(x, np.ndarray) else x for x in operands]
        activity = timeline.of_foreign(foreign.function, foreign.line)
        with suppress(_Stopped):
            with timeline.timed(timeline.here("cpu"), activity):
                returned = checked_results(foreign.gives, call_foreign(function, *operands))
            for value in returned:
                if value.ndim == 0:
                    slots.write_scalar(value[()])
                    continue
                if id(own := value) not in buffers:
                    own = empty(value.shape, value.dtype)
                    own[...] = value
                slots.write_words(buffers.pop(id(own)), *value.shape)


def _amount(size: int) -> str:
    if size < 0:
        return "an array of more than 2**63 bytes"
    scale = (int(size).bit_length() - 1) // 10
    if scale < 1:
        return f"{size} bytes"
    return f"{size / 1024**scale:.1f} {'KMGTPE'[scale - 1]}iB ({size} bytes)"
