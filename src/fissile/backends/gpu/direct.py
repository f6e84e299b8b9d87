"""Python's side of the calls that run no Python unless they need memory or end in an error."""

from typing import NoReturn

from fissile.backends import cancellation
from fissile.backends.cpu.manifests import Manifest
from fissile.backends.cpu.slots import Slots
from fissile.backends.gpu.dialects import HEAP_FULL
from fissile.backends.gpu.driver import GpuDriver
from fissile.backends.gpu.native.layouts import CALL, Cause, Owner
from fissile.ir.errors import CompilerError, Unsupported, at_line, located
from fissile.ir.types import I64


class DirectRun(Owner):
    """Serves all direct calls of a plan, which need only memory and their errors."""

    def __init__(self, driver: GpuDriver, plan: Manifest, *kept: object) -> None:
        self._driver, self._plan, self._kept = driver, plan, kept

    def _on_check(self, *_: int) -> None:
        (cancellation.current() or cancellation.NEVER).check()

    def _on_allocate(self, size: int, _: int) -> int:
        try:
            return self._driver.allocate(size)
        except MemoryError:
            return 0

    def _on_failed(self, call: int, _: int) -> NoReturn:
        plan, site = self._plan, CALL.peek(call, "site")
        values = Slots(call + CALL.offsets["values"])
        match CALL.peek(call, "cause"):
            case Cause.CHECK if site == HEAP_FULL - 1:
                self._grow_heaps(int(values.read_scalar(I64)))
            case Cause.CHECK:
                own, types = plan.sites[site]
                raise own.error([values.read_scalar(dtype).item() for dtype in types])
            case Cause.NO_MEMORY:
                line = plan.allocations[site] if site >= 0 else None
                raise located(self._shortage(int(values.read_scalar(I64))), line or plan.line)
            case Cause.TOO_MANY_BLOCKS:
                message = f"a kernel of {values.read_scalar(I64)} blocks is too large for a GPU"
                raise Unsupported(at_line(f"{message}: do it in parts", plan.kernels[site].line))
        raise CompilerError("lowering made a plan that fails without a cause")

    def _shortage(self, size: int) -> MemoryError:
        return MemoryError("cannot allocate an array of more than 2**63 bytes" if size < 0 else "")

    def _grow_heaps(self, wanted: int) -> NoReturn:
        raise CompilerError("a plan with a heap has been called directly")
