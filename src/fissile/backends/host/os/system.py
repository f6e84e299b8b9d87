"""The operating system, as native code sees it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from fissile.backends.host.routines import external, routine
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I32, I64, POINTER

if sys.platform == "win32":
    from fissile.backends.host.os.windows import *  # noqa: F403
    from fissile.backends.host.os.windows import yield_core
else:
    from fissile.backends.host.os.posix import *  # noqa: F403
    from fissile.backends.host.os.posix import yield_core

malloc = external("malloc", I64, returns=POINTER)
free = external("free", POINTER)
memcpy = external("memcpy", POINTER, POINTER, I64, returns=POINTER)
memset = external("memset", POINTER, I32, I64, returns=POINTER)
abort = external("abort")

_SPINS_BEFORE_YIELD = 200


@routine(POINTER)
def contend(k: Builder, lock: Value) -> None:
    spins = k.cell(0)
    with k.loop():
        with k.when(k.atomic("load", I64, lock, ordering="monotonic").eq(0)):
            k.stay_while(k.atomic("xchg", I64, lock, 1, ordering="acquire").ne(0))
        k.do("pause")
        spins.set(spins.get() + 1)
        with k.when(spins.get() > _SPINS_BEFORE_YIELD):
            yield_core(k)


@contextmanager
def locked(k: Builder, lock: Value) -> Iterator[None]:
    """Holds a spin lock. The body must not return, or leave a loop around it."""
    with k.when(k.atomic("xchg", I64, lock, 1, ordering="acquire").ne(0), expected=False):
        contend(k, lock)
    yield
    k.atomic("store", I64, lock, 0, ordering="release")
