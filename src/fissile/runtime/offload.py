"""The context of any device that has memory of its own."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
from fissile.runtime.replaying import Replays

_ELSEWHERE = (Contents, Lent, np.ndarray)


class _Loaded(NamedTuple):
    program: DeviceProgram
    source: Program
    replays: Replays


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
        return _Loaded(loaded, program, Replays(loaded, self.memory, self._gate.shut))

    def _require_types(self, program: Program) -> None:
        lacks = self.device._lacks
        for node in postorder(program.inputs + program.roots) if lacks else ():
            dtype, rank = getattr(node, "dtype", None), getattr(node, "rank", 0)
            if rank and dtype in lacks:
                message = f"{self.device.name} has no {dtype}: use another type, or another device"
                raise Unsupported(at_line(message, node.line))

    def call(self, loaded: _Loaded, args: list[Any]) -> list[Any]:
        results = loaded.replays.replay(args)
        return self._gate.through(self._execute, loaded, args) if results is None else results

    def _execute(self, loaded: _Loaded, args: list[Any]) -> list[Any]:
        def work(lease: Lease) -> list[Any]:
            placed = lease.resident(args)  # first, so that none is evicted to make room for another
            moved: dict[int, Any] = {}
            for position, arg in enumerate(placed):
                if isinstance(arg, _ELSEWHERE):
                    if id(arg) not in moved:
                        moved[id(arg)] = self._place(arg, lease)
                    placed[position] = moved[id(arg)]
            results = loaded.replays.run(args, placed, lease)
            for position in loaded.source.written:
                args[position][...] = self.memory.download(placed[position].buffer, args[position])
            return results

        try:
            return self.memory.lend(work)
        except MemoryError as error:
            raise located(error, line_of(loaded.source)) from None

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

    def strategy(self, program: Program, loaded: _Loaded, args: list[Any]) -> Strategy:
        def outline(arg: Any) -> Any:
            if not getattr(arg, "shape", ()):
                return arg
            borrowed = self.driver.borrow(arg.data) if isinstance(arg, Lent) else None
            return borrowed or DeviceArray.dense(None, arg.dtype, arg.shape)

        with self.admit():
            plan = loaded.program.plan_for([outline(arg) for arg in args])
        shown = plan.program if plan and plan.program else program
        listings = loaded.program.listings(plan) if plan else {}
        return Strategy(shown, plan, self.driver.target, self.driver.vector_bits, 1, listings)

    def _release(self) -> None:
        self.memory.close()
