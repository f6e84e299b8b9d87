"""Compiles LLVM modules on all cores, while the thread that asked stays open to Ctrl-C."""

import queue
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from fissile.backends import kernel_cache
from fissile.backends.cpu import llvm
from fissile.backends.host.os import resources
from fissile.diagnostics import progress
from fissile.schedule.cpu.target import Target

#: A thread is started for each so many characters of text, which take about 5 ms.
_TEXT_PER_THREAD = 4_000
#: In seconds. Not every system lets a signal end a wait.
_PATIENCE = 0.1


def compile_all(texts: Mapping[str, str], target: Target) -> dict[str, bytes]:
    """The object code of each text, which is also stored under the same key. Hold `llvm.LOCK`."""
    waiting = deque(sorted(texts, key=lambda key: len(texts[key])))
    outcomes: queue.SimpleQueue[tuple[str, bytes | BaseException]] = queue.SimpleQueue()

    def work() -> None:
        with suppress(IndexError):
            while key := waiting.pop():
                try:
                    kernel_cache.save(key, code := llvm.object_code(texts[key], target))
                    outcomes.put((key, code))
                except BaseException as error:
                    waiting.clear()
                    outcomes.put((key, error))

    codes: dict[str, bytes] = {}
    threads: list[threading.Thread] = []
    shares = sum(map(len, texts.values())) // _TEXT_PER_THREAD
    try:
        with suppress(RuntimeError):  # the process may be unable to start one
            for _ in range(min(shares, len(texts), resources.threads()) if shares > 1 else 0):
                threads.append(llvm.start_thread(work))
        if not threads:
            work()
        while len(codes) < len(texts):
            progress.report("modules through LLVM", len(codes), len(texts))
            with suppress(queue.Empty):
                key, outcome = outcomes.get(timeout=_PATIENCE)
                if isinstance(outcome, BaseException):
                    raise outcome
                codes[key] = outcome
    finally:
        waiting.clear()  # LLVM cannot be stopped, so each thread ends after its current module
    for thread in threads:
        thread.join()
    return codes
