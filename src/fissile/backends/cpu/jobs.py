"""Compiles LLVM modules on all cores, while the thread that asked stays open to Ctrl-C."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from fissile.backends import kernel_cache
from fissile.backends.cpu import llvm
from fissile.backends.host.os import resources
from fissile.diagnostics import progress
from fissile.schedule.cpu.target import Target

#: A thread is started for each so many characters of text, which take about 5 ms.
_TEXT_PER_THREAD = 4_000
#: In seconds. Not every system lets a signal end a wait.
_PATIENCE = 0.1


class _Batch:
    def __init__(self, texts: Mapping[str, str], target: Target) -> None:
        self._texts, self._target = texts, target
        self._waiting = deque(sorted(texts, key=lambda key: len(texts[key])))
        self._outcomes: queue.SimpleQueue[tuple[str, bytes | BaseException]] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        shares = sum(map(len, self._texts.values())) // _TEXT_PER_THREAD
        with suppress(RuntimeError):  # the process may be unable to start one
            for _ in range(min(shares, len(self._texts), resources.threads()) if shares > 1 else 0):
                self._threads.append(llvm.start_thread(self._work))

    def abandon(self) -> None:
        """LLVM cannot be stopped, so each thread ends after its current module."""
        self._waiting.clear()

    def codes(self) -> dict[str, bytes]:
        """Waits for them all."""
        codes: dict[str, bytes] = {}
        if not self._threads:
            self._work()
        while len(codes) < len(self._texts):
            progress.report("modules through LLVM", len(codes), len(self._texts))
            with suppress(queue.Empty):
                key, outcome = self._outcomes.get(timeout=_PATIENCE)
                if isinstance(outcome, BaseException):
                    raise outcome
                codes[key] = outcome
        for thread in self._threads:
            thread.join()
        return codes

    def _work(self) -> None:
        with suppress(IndexError):
            while key := self._waiting.pop():
                try:
                    kernel_cache.save(key, code := llvm.object_code(self._texts[key], self._target))
                    self._outcomes.put((key, code))
                except BaseException as error:
                    self.abandon()
                    self._outcomes.put((key, error))


@contextmanager
def compiling(texts: Mapping[str, str], target: Target) -> Iterator[Callable[[], dict[str, bytes]]]:
    """Compiles beside the block, and gives what waits for the code. Hold `llvm.LOCK`."""
    batch = _Batch(texts, target)
    try:
        batch.start()
        yield batch.codes
    finally:
        batch.abandon()


def compile_all(texts: Mapping[str, str], target: Target) -> dict[str, bytes]:
    """The object code of each text, which is also stored under the same key. Hold `llvm.LOCK`."""
    with compiling(texts, target) as codes:
        return codes()
