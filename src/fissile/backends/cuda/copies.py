"""Copies to and from the host, on streams of their own so that they overlap kernels.

Pinned memory is copied where it lies. Other memory passes through two pinned chunks in turn, so
that the host fills or drains one while the card copies the other.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import NDArray

from fissile.backends.cuda.calls import Primary, check, new_event, new_stream, wait
from fissile.backends.cuda.pinned import PINNED, is_pinned

#: In bytes. Below it, the driver's own staging is as quick as pinned memory.
SMALL = 64 << 10
#: In bytes: long enough to hide the cost of a call, and short enough to stay in the cache.
CHUNK = 2 << 20


class Channel:
    """Copies in one direction, one at a time, as the card's engine for that direction does."""

    def __init__(self, context: Primary) -> None:
        self._context, self._lock = context, threading.Lock()
        self._stream = new_stream()
        self._events: list[Any] = []
        try:
            for _ in range(2):
                self._events.append(new_event())
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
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
