"""The context of any device that has memory of its own."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fissile.backends import cancellation
from fissile.backends.driver import DeviceArray, DeviceProgram
from fissile.ir.array import UNKNOWN, Input, Program
from fissile.ir.array.walk import postorder
from fissile.ir.contents import Contents, Lent
from fissile.ir.errors import Unsupported, at_line, located
from fissile.ir.types import DType
from fissile.lower.plan import line_of
from fissile.runtime import workers
from fissile.runtime.contexts import Context, Strategy
from fissile.runtime.memory import Lease, Memory

_ELSEWHERE = (Contents, Lent, np.ndarray)


class _Loaded(NamedTuple):
    program: DeviceProgram
    source: Program
    #: What `direct` has given, by its options.
    directs: dict[tuple[Any, ...], Callable[..., Any] | None]


class DeviceContext(Context):
    has_own_memory = True

    def _start(self) -> None:
        workers.expect_queues()
        self.driver = self.device._open()
        self.memory = Memory(self.device.name, self.driver, self.memory_limit)

    def load(self, program: Program, fast_math: bool = False) -> _Loaded:
        self._require_types(program)
        with self.admit():
            loaded = self.driver.load(program, fast_math)
        return _Loaded(loaded, program, {})

    def _require_types(self, program: Program) -> None:
        lacks = self.device._lacks
        for node in postorder(program.inputs + program.roots) if lacks else ():
            dtype, rank = getattr(node, "dtype", None), getattr(node, "rank", 0)
            if rank and dtype in lacks:
                message = f"{self.device.name} has no {dtype}: use another type, or another device"
                raise Unsupported(at_line(message, node.line))

    def enqueue(self, loaded: _Loaded, args: list[Any]) -> list[Any]:
        return self._gate.through(partial(self._execute, may_queue=True), loaded, args)

    def direct(self, loaded: _Loaded, wrapper: type | None, form: Any) -> Callable[..., Any] | None:
        if self.memory_limit is None and (wrapper, form) not in loaded.directs:
            made = loaded.program.direct(self.memory.residency(), wrapper, form)
            loaded.directs[wrapper, form] = made
        return loaded.directs.get((wrapper, form))

    def _execute(self, loaded: _Loaded, args: list[Any], may_queue: bool = False) -> list[Any]:
        def work(lease: Lease) -> list[Any]:
            try:
                placed = self._place_all(args, lease)
            except MemoryError as error:
                raise located(error, line_of(loaded.source)) from None
            # The owner of another library's array may write to it as soon as the call returns.
            borrows = any(isinstance(arg, Lent) for arg in args)
            lease.may_queue = may_queue and not borrows
            try:
                results = loaded.program.run(placed, lease)
            except BaseException:
                if borrows:
                    self._outlast_kernels()
                raise
            for position in loaded.source.written:
                self.memory.write_back(placed[position].buffer, args[position])
            return results

        return self.memory.lend(work)

    def _outlast_kernels(self) -> None:
        """Those of a call that has failed, which have been told to stop."""
        with suppress(RuntimeError), cancellation.NEVER.obeyed():
            self.driver.wait()

    def _place_all(self, args: list[Any], lease: Lease) -> list[Any]:
        placed = lease.resident(args)  # first, so that none is evicted to make room for another
        moved: dict[int, Any] = {}
        for position, arg in enumerate(placed):
            if isinstance(arg, _ELSEWHERE):
                if id(arg) not in moved:
                    moved[id(arg)] = self._place(arg, lease)
                placed[position] = moved[id(arg)]
        return placed

    def _place(self, arg: Any, lease: Lease) -> DeviceArray:
        if isinstance(arg, Contents):
            return lease.place(arg).array
        if isinstance(arg, Lent):
            if (borrowed := self.driver.borrow(arg.data)) is not None:
                return borrowed
            arg = arg.read()
        buffer = lease.allocate(arg.nbytes)
        self.memory.upload(buffer, arg)
        return DeviceArray.dense(buffer, arg.dtype, arg.shape)

    def host_array(self, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
        with self.admit():
            return self.driver.host_array(shape, dtype)

    def stage(self, data: Any) -> Any:
        if isinstance(data, Contents):
            with self.admit():
                self.memory.lend(lambda lease: lease.place(data))
            return data
        with self.admit():
            return self.memory.lend(lambda lease: lease.result(self._place(data, lease)))

    def duplicate(self, data: Contents | Lent) -> Any:
        node = Input(object(), data.dtype, (UNKNOWN,) * data.ndim)
        return self.run(Program((node,), (), (node,)), [data])[0]

    def settle(self, contents: Contents) -> None:
        if contents.shape:
            self.stage(contents).home = self.memory

    def holds(self, arg: Any) -> int:
        return arg.nbytes if isinstance(arg, Contents) and self.memory in arg.copies else 0

    def _outline(self, arg: Any) -> Any:
        if not getattr(arg, "shape", ()):
            return arg
        borrowed = self.driver.borrow(arg.data) if isinstance(arg, Lent) else None
        return borrowed or DeviceArray.dense(None, arg.dtype, arg.shape)

    def prepare(self, loaded: _Loaded, args: list[Any]) -> None:
        with self.admit():
            loaded.program.prepare([self._outline(arg) for arg in args])

    def strategy(self, program: Program, loaded: _Loaded, args: list[Any]) -> Strategy:
        with self.admit():
            plan = loaded.program.plan_for([self._outline(arg) for arg in args])
        shown = plan.program if plan and plan.program else program
        listings = loaded.program.listings(plan) if plan else {}
        return Strategy(shown, plan, self.driver.target, self.driver.vector_bits, 1, listings)

    def _release(self) -> None:
        self.memory.close()
