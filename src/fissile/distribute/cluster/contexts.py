"""A Dask worker as a context. The arrays that it makes stay there, as futures."""

from __future__ import annotations

import operator
import threading
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fissile.backends import cancellation
from fissile.backends.counts import count
from fissile.backends.driver import Device
from fissile.diagnostics import timeline
from fissile.distribute.cluster import tasks
from fissile.distribute.members import Member
from fissile.distribute.placement import MOST_PIECES
from fissile.ir.array import Program
from fissile.ir.array.serialise import serialise
from fissile.ir.contents import Contents
from fissile.ir.errors import Site
from fissile.runtime import contexts, devices
from fissile.runtime.contexts import Context, Strategy

#: In seconds: how often a wait for a task looks at its cancellation.
_PATIENCE = 0.02
#: A worker keeps its pieces so many times smaller than its memory, so that Dask can spill them.
_PIECES_IN_MEMORY = 8


class Handle(NamedTuple):
    """An array on a worker: the value of `future`, or if `pick` is not 0 that item of it."""

    future: Any
    pick: int = 0
    #: Whether the value holds other arrays too, which should not travel with this one.
    is_shared: bool = False


class _Loaded(NamedTuple):
    program: Program
    #: For the worker. Its errors stay behind, in `sites`.
    code: bytes
    sites: list[Site]
    fast_math: bool


def wait_for(future: Any) -> None:
    """Obeys this thread's `Cancellation`."""
    done, obeyed = threading.Event(), cancellation.current() or cancellation.Cancellation()
    future.add_done_callback(lambda _: done.set())
    while not done.wait(_PATIENCE):
        obeyed.check()
        if future.client.status in ("closing", "closed"):
            raise RuntimeError("the Dask client was closed during a call")


class _Worker(Device):
    description, memory = "a worker of a Dask cluster", 0

    def __init__(self, name: str) -> None:
        self.name = name


class WorkerContext(Context):
    has_own_memory = True
    dlpack_device = None

    def __init__(self, client: Any, address: str, name: str) -> None:
        self.client, self.address = client, address
        #: Once its worker has gone: who stands in for it. Dask computes its arrays again.
        self.heir: WorkerContext | None = None
        super().__init__(_Worker(f"worker {name}"))

    def _start(self) -> None:
        """The worker is running."""

    def _release(self) -> None:
        """Its arrays are freed with their futures."""

    def _submit(self, function: Callable[..., Any], *args: Any) -> Any:
        return self.client.submit(
            function,
            *args,
            key=f"fissile-{function.__name__}-{uuid.uuid4().hex}",
            workers=[self.address],
            allow_other_workers=True,
        )

    def _result(self, future: Any) -> Any:
        wait_for(future)
        return future.result()

    def _alone(self, handle: Handle) -> Handle:
        return Handle(self._submit(operator.getitem, *handle[:2])) if handle.is_shared else handle

    def _owners(self, contents: Contents) -> list[WorkerContext]:
        places = list(contents.copies)
        return [p for p in places if isinstance(p, WorkerContext) and p.client is self.client]

    def _handle(self, arg: Any) -> Handle:
        if isinstance(arg, np.ndarray):
            arg = Contents.of(arg)
        if not isinstance(arg, Contents):
            return Handle(arg)
        with arg.uploading:
            owners = self._owners(arg)
            if self in owners:
                return Handle(*arg.copies[self])
            if owners:
                count("bytes_exchanged", arg.nbytes)
                arg.copies[self] = owners[0]._alone(arg.copies[owners[0]])
            else:
                count("bytes_uploaded", arg.nbytes)
                # Dask reads it later, and the caller's array may have changed by then.
                arg.copies[self] = Handle(self._submit(tasks.held, np.array(arg.read(), order="C")))
            return Handle(*arg.copies[self])

    def load(self, program: Program, fast_math: bool = False) -> _Loaded:
        import cloudpickle

        pure = serialise(Program(program.inputs, program.effects, program.results), by_age=True)
        return _Loaded(program, cloudpickle.dumps(pure._replace(sites=[])), pure.sites, fast_math)

    def begin(self, loaded: _Loaded, args: Sequence[Any]) -> Any:
        """The future of `tasks.piece`."""
        handles = [self._handle(arg) for arg in args]
        picks = np.array([handle.pick for handle in handles], np.int32).tobytes()
        given = [handle.future for handle in handles]
        return self._submit(tasks.piece, loaded.code, loaded.fast_math, picks, *given)

    def adopt(self, handle: Handle, dtype: Any, shape: tuple[int, ...]) -> Contents:
        contents = Contents(dtype, shape)
        contents.copies[self] = handle
        return contents

    def _execute(self, loaded: _Loaded, args: list[Any]) -> list[Any]:
        program, activity = loaded.program, timeline.Activity("call", "task")
        arrays = sum(node.rank > 0 for node in program.results)
        with timeline.timed(timeline.here(self.device.name), activity):
            future = self.begin(loaded, args)
            awaited = self._submit(operator.getitem, future, 0) if arrays else future
            try:
                summary = self._result(awaited) if arrays else self._result(future)[0]
            except BaseException:
                # A traceback would keep them, and a piece runs for as long as it is wanted.
                awaited.release()
                future.release()
                raise
        if summary.failure is not None:
            raise loaded.sites[summary.failure[0]].error(summary.failure[1])
        results = [
            self.adopt(Handle(future, pick, arrays > 1), node.dtype, found) if node.rank else found
            for pick, (node, found) in enumerate(zip(program.results, summary.results), 1)
        ]
        returned = len(results) - len(program.written)
        for position, result in zip(program.written, results[returned:]):
            args[position][...] = result.read()
        return results[:returned]

    def stage(self, data: Any) -> Any:
        contents = data if isinstance(data, Contents) else Contents.of(data)
        self._handle(contents)
        return contents

    def holds(self, arg: Any) -> int:
        owners = self._owners(arg) if isinstance(arg, Contents) else ()
        return arg.nbytes if any(self in (owner, owner.heir) for owner in owners) else 0

    def fetch(self, contents: Contents) -> NDArray[Any]:
        future, pick, _ = self._alone(contents.copies[self])
        value = self._result(future)
        count("bytes_downloaded", contents.nbytes)
        return np.require(
            np.asarray(value[pick] if pick else value), contents.dtype, ["C", "A", "W"]
        )

    def wait(self) -> None:
        """A call on a worker returns when it is done."""

    def expose(self, contents: Contents, stream: Any) -> tuple[int, object]:
        raise BufferError("the array is on a Dask worker")

    def strategy(self, program: Program, loaded: Any, args: list[Any]) -> Strategy:
        """Shows the kernels for this machine's CPU. Each worker compiles its own."""

        def outline(arg: Any) -> Any:
            shape = getattr(arg, "shape", ())
            if not shape:
                return arg
            dense = Contents(arg.dtype, shape).strides  # only the shape and the strides are read
            return np.lib.stride_tricks.as_strided(
                np.empty(1, arg.dtype), shape, dense, writeable=False
            )

        cpu = contexts.resolve(devices.CPU)
        return cpu.strategy(program, cpu.load(program, loaded.fast_math), list(map(outline, args)))


class WorkerPlace(Member):
    overhead = 0.02
    bandwidth = 5e8
    limit = float("inf")
    context: WorkerContext

    def __init__(self, context: WorkerContext, threads: int, memory: int) -> None:
        super().__init__(context)
        self.pace = Member.CORE_PACE / threads
        self.largest = memory / _PIECES_IN_MEMORY if memory else float("inf")

    def can_keep(self, size: float) -> bool:
        return size <= self.largest * MOST_PIECES

    def copied(self, program: Program, args: Sequence[Any], shape: tuple[int, ...]) -> Contents:
        """A copy cannot fail, and so nothing waits for it."""
        future = self.context.begin(self.copier(program), args)
        return self.context.adopt(Handle(future, 1), program.results[0].dtype, shape)
