"""Copies to and from the host, on streams of their own so that they overlap kernels.

Pinned memory is copied where it lies. Other memory passes through two pinned chunks in turn, so
that the host fills or drains one while the card copies the other.

A copy between cards passes through the host unless one has mapped the other's memory. Peer access
does not cover a pool's memory, and after `cuMemPoolSetAccess` driver 590 is reported to lose copies
(JuliaGPU/CUDA.jl, pull request 3112). So the sender fills plain memory for the receiver to read.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from fissile.backends.cuda.calls import SUCCESS, Primary, check, new_event, new_stream, wait
from fissile.backends.cuda.pinned import PINNED, is_pinned

#: In bytes. Below it, the driver's own staging is as quick as pinned memory.
SMALL = 64 << 10
#: In bytes: long enough to hide the cost of a call, and short enough to stay in the cache.
CHUNK = 2 << 20
#: In bytes: a chunk between cards, whose link is several times as fast.
PEER_CHUNK = 16 << 20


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


class Channel:
    """Copies in one direction, one at a time, as the card's engine for that direction does."""

    def __init__(self, context: Primary) -> None:
        self._context, self._lock = context, threading.Lock()
        self._stream = new_stream()
        self._events: list[Any] = []
        self._bridges: dict[Primary, _Bridge | None] = {}
        try:
            for _ in range(2):
                self._events.append(new_event())
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for bridge in filter(None, self._bridges.values()):
            bridge.close()
        for event in self._events:
            cu.cuEventDestroy(event)
        cu.cuStreamDestroy(self._stream)

    def upload(self, address: int, data: NDArray[Any]) -> None:
        with self._turn(data) as (source, chunks):
            if not chunks:
                check(cu.cuMemcpyHtoDAsync(address, source.ctypes.data, source.size, self._stream))
            for number, start in enumerate(range(0, source.size, CHUNK) if chunks else ()):
                piece, chunk = source[start : start + CHUNK], chunks[number % 2]
                wait(cu.cuEventQuery, self._events[number % 2])
                chunk[: piece.size] = piece
                check(cu.cuMemcpyHtoDAsync(address + start, chunk, piece.size, self._stream))
                check(cu.cuEventRecord(self._events[number % 2], self._stream))

    def download(self, address: int, data: NDArray[Any]) -> None:
        with self._turn(data) as (target, chunks):
            if not chunks:
                check(cu.cuMemcpyDtoHAsync(target.ctypes.data, address, target.size, self._stream))
                return
            pieces = [target[start : start + CHUNK] for start in range(0, target.size, CHUNK)]
            for number in range(len(pieces) + 1):
                own, last = number % 2, 1 - number % 2
                if number < len(pieces):
                    start, size = address + number * CHUNK, pieces[number].size
                    check(cu.cuMemcpyDtoHAsync(chunks[own], start, size, self._stream))
                    check(cu.cuEventRecord(self._events[own], self._stream))
                if number:
                    wait(cu.cuEventQuery, self._events[last])
                    pieces[number - 1][:] = chunks[last][: pieces[number - 1].size]

    def receive(self, address: int, sender: Primary, source: int, size: int) -> None:
        own = self._context
        with self._turn(np.empty(0)):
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
    def _turn(self, data: NDArray[Any]) -> Iterator[tuple[NDArray[Any], list[NDArray[Any]]]]:
        """Gives the bytes of `data`, and the chunks if it needs any. Then it waits for the copy."""
        with self._lock, self._context:
            direct = data.nbytes < SMALL or is_pinned(data)
            taken = [] if direct else [PINNED.take(CHUNK), PINNED.take(CHUNK)]
            chunks = [chunk for chunk in taken if chunk is not None]
            try:
                yield data.reshape(-1).view(np.uint8), chunks if len(chunks) == 2 else []
                wait(cu.cuStreamQuery, self._stream)
            except BaseException:
                cu.cuStreamSynchronize(self._stream)
                raise
