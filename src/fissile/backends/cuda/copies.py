"""Copies to and from the host, on streams of their own so that they overlap kernels.

Pinned memory is copied where it lies. Other memory passes through two pinned chunks in turn, so
that the host fills or drains one while the card copies the other. One core is slower than the
bus, so several take a large copy, each with its own chunks.

A copy between cards passes through the host unless one has mapped the other's memory. Peer access
does not cover a pool's memory, and after `cuMemPoolSetAccess` driver 590 is reported to lose copies
(JuliaGPU/CUDA.jl, pull request 3112). So the sender fills plain memory for the receiver to read.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from fissile.backends.cuda.calls import SUCCESS, Primary, check, new_event, new_stream, wait
from fissile.backends.cuda.pinned import PINNED, is_pinned
from fissile.backends.host.os import resources

#: In bytes. Below it, the driver's own staging is as quick as pinned memory.
SMALL = 64 << 10
#: In bytes: long enough to hide the cost of a call, and short enough to stay in the cache.
CHUNK = 2 << 20
#: In bytes: a chunk between cards, whose link is several times as fast.
PEER_CHUNK = 16 << 20
#: A copy gets a thread for each so many bytes, up to a number that fills the bus.
LANE_BYTES, _LANES = 8 << 20, 6

#: An address on the card, and the bytes on the host that it stands for.
_Piece: TypeAlias = tuple[int, NDArray[np.uint8]]


class _Bridge:
    """Plain memory on a sending card, which the card whose context is current has mapped."""

    def __init__(self, sender: Primary) -> None:
        self._sender, self._taken = sender, new_event()
        with ExitStack() as undo:
            undo.callback(cu.cuEventDestroy, self._taken)
            with sender:
                self._stream = new_stream()
                undo.callback(cu.cuStreamDestroy, self._stream)
                self._filled = new_event()
                undo.callback(cu.cuEventDestroy, self._filled)
                self._chunk = check(cu.cuMemAlloc(PEER_CHUNK))
            self._handles = undo.pop_all()

    @staticmethod
    def between(sender: Primary, receiver: Primary) -> "_Bridge | None":
        """None if the cards have no link, or the sender has no room."""
        if not check(cu.cuDeviceCanAccessPeer(receiver.device, sender.device)):
            return None
        (status,) = cu.cuCtxEnablePeerAccess(sender.handle, 0)
        if status not in (SUCCESS, cu.CUresult.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED):
            return None
        try:
            return _Bridge(sender)
        except MemoryError:
            return None

    def copy(self, to: int, source: int, size: int, stream: Any) -> None:
        """Queues it on the receiver's `stream`."""
        for start in range(0, size, PEER_CHUNK):
            length = min(PEER_CHUNK, size - start)
            with self._sender:
                check(cu.cuStreamWaitEvent(self._stream, self._taken, 0))
                check(cu.cuMemcpyDtoDAsync(self._chunk, source + start, length, self._stream))
                check(cu.cuEventRecord(self._filled, self._stream))
            check(cu.cuStreamWaitEvent(stream, self._filled, 0))
            check(cu.cuMemcpyDtoDAsync(to + start, self._chunk, length, stream))
            check(cu.cuEventRecord(self._taken, stream))

    def close(self) -> None:
        with self._sender:
            cu.cuMemFree(self._chunk)
            self._handles.close()


class _Lane(NamedTuple):
    """One thread's two chunks, each with the event that follows its last copy."""

    stream: Any
    chunks: list[NDArray[Any]]
    events: list[Any]

    def upload(self, pieces: Iterator[_Piece]) -> None:
        for (address, piece), (chunk, event) in zip(pieces, cycle(zip(self.chunks, self.events))):
            wait(cu.cuEventQuery, event)
            chunk[: piece.size] = piece
            check(cu.cuMemcpyHtoDAsync(address, chunk, piece.size, self.stream))
            check(cu.cuEventRecord(event, self.stream))

    def download(self, pieces: Iterator[_Piece]) -> None:
        arriving: deque[tuple[NDArray[Any], NDArray[Any], Any]] = deque()

        def drain(leaving: int) -> None:
            while len(arriving) > leaving:
                piece, chunk, event = arriving.popleft()
                wait(cu.cuEventQuery, event)
                piece[:] = chunk[: piece.size]

        for (address, piece), (chunk, event) in zip(pieces, cycle(zip(self.chunks, self.events))):
            check(cu.cuMemcpyDtoHAsync(chunk, address, piece.size, self.stream))
            check(cu.cuEventRecord(event, self.stream))
            arriving.append((piece, chunk, event))
            drain(leaving=1)
        drain(leaving=0)


_Copy: TypeAlias = Callable[[_Lane, Iterator[_Piece]], None]


class Channel:
    """Copies in one direction, one at a time, as the card's engine for that direction does."""

    def __init__(self, context: Primary) -> None:
        self._context, self._lock = context, threading.Lock()
        self._stream = new_stream()
        self._events: list[Any] = []
        self._bridges: dict[Primary, _Bridge | None] = {}
        #: Those of the copy that is under way, whose chunks must outlive it.
        self._lanes: list[_Lane] = []

    def close(self) -> None:
        for bridge in filter(None, self._bridges.values()):
            bridge.close()
        for event in self._events:
            cu.cuEventDestroy(event)
        cu.cuStreamDestroy(self._stream)

    def upload(self, address: int, data: NDArray[Any]) -> None:
        with self._turn():
            if not self._staged(_Lane.upload, address, data):
                check(cu.cuMemcpyHtoDAsync(address, data.ctypes.data, data.nbytes, self._stream))

    def download(self, address: int, data: NDArray[Any]) -> None:
        with self._turn():
            if not self._staged(_Lane.download, address, data):
                check(cu.cuMemcpyDtoHAsync(data.ctypes.data, address, data.nbytes, self._stream))

    def receive(self, address: int, sender: Primary, source: int, size: int) -> None:
        own = self._context
        with self._turn():
            if sender is own:
                check(cu.cuMemcpyDtoDAsync(address, source, size, self._stream))
                return
            if sender not in self._bridges:
                self._bridges[sender] = _Bridge.between(sender, own)
            if bridge := self._bridges[sender]:
                bridge.copy(address, source, size, self._stream)
            else:
                ends = address, own.handle, source, sender.handle
                check(cu.cuMemcpyPeerAsync(*ends, size, self._stream))

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """It ends by waiting for the copy."""
        with self._lock, self._context:
            try:
                yield
                wait(cu.cuStreamQuery, self._stream)
            except BaseException:
                cu.cuStreamSynchronize(self._stream)
                raise
            finally:
                self._lanes.clear()

    def _staged(self, copy: _Copy, address: int, data: NDArray[Any]) -> bool:
        """Copies `data` through pinned chunks, unless it needs none or none can be had."""
        if data.nbytes < SMALL or is_pinned(data):
            return False
        lanes = self._lanes
        for number in range(max(1, min(data.nbytes // LANE_BYTES, resources.threads(), _LANES))):
            chunks = [chunk for _ in range(2) if (chunk := PINNED.take(CHUNK)) is not None]
            if len(chunks) < 2:
                break
            while len(self._events) < 2 * number + 2:
                self._events.append(new_event())
            lanes.append(_Lane(self._stream, chunks, self._events[2 * number :]))
        flat = data.reshape(-1).view(np.uint8)
        waiting = deque((address + at, flat[at : at + CHUNK]) for at in range(0, flat.size, CHUNK))
        if lanes:
            self._together(copy, waiting)
        return bool(lanes)

    def _together(self, copy: _Copy, waiting: deque[_Piece]) -> None:
        """This thread takes the first lane. It ends only when the others have."""

        def pieces() -> Iterator[_Piece]:
            with suppress(IndexError):
                while True:
                    yield waiting.popleft()

        def help_with(lane: _Lane) -> None:
            with self._context:
                copy(lane, pieces())

        first, *others = self._lanes
        if not others:
            copy(first, pieces())
            return
        with ThreadPoolExecutor(len(others), "fissile copy") as pool:
            helpers: list[Future[None]] = []
            try:
                with suppress(RuntimeError):  # the process may be unable to start a thread
                    helpers.extend(pool.submit(help_with, lane) for lane in others)
                copy(first, pieces())
            finally:
                waiting.clear()
        for helper in helpers:
            helper.result()
