"""Whether the calling thread's stack has room for a kernel, whose tiles may take hundreds of KB.

Where it has not, as after `threading.stack_size` or with musl, the pool borrows a stack.
"""

import sys

from fissile.backends.host.calls import settings
from fissile.backends.host.os import posix
from fissile.backends.host.routines import Variable, external, routine
from fissile.backends.host.structs import Struct
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I32, I64, POINTER

#: The stack of a worker, or a borrowed one; and the least room that a caller's own must have.
STACK_BYTES, _ENOUGH = 8 << 20, 1 << 20

#: `key` names each thread's record of the lowest address of its stack.
stacks = Variable("native_stacks", Struct(key=I64, started=I64))

_key_create = external("pthread_key_create", POINTER, POINTER, returns=I32)
_get_specific = external("pthread_getspecific", I64, returns=I64)
_set_specific = external("pthread_setspecific", I64, I64, returns=I32)


@routine()
def start_stacks(k: Builder) -> None:
    with k.when(stacks(k).started.eq(0)):
        stacks(k).started = _key_create(k, stacks(k)["key"], 0).eq(0).to(I64)


@routine(I64, returns=I64)
def stack_bottom(k: Builder, thread: Value) -> None:
    """1 if it is not known."""
    # Python's signal handlers run in the middle of the main thread's kernels, on their stack.
    with k.when(thread.eq(settings(k).main_thread)):
        k.ret(1)
    if sys.platform == "darwin":
        top = external("pthread_get_stackaddr_np", I64, returns=I64)(k, thread)
        k.ret(top - external("pthread_get_stacksize_np", I64, returns=I64)(k, thread))
    else:
        attributes, span = k.scratch(posix.OPAQUE), k.scratch(16)
        read = external("pthread_getattr_np", I64, POINTER, returns=I32)
        with k.when(read(k, thread, attributes).ne(0)):
            k.ret(1)
        find = external("pthread_attr_getstack", POINTER, POINTER, POINTER, returns=I32)
        find(k, attributes, span, span + 8)
        posix.attr_destroy(k, attributes)
        k.ret(k.load(I64, span))


def is_short(k: Builder) -> Value:
    key, bottom = stacks(k).key, k.cell(1)
    with k.when(stacks(k).started.ne(0), expected=True):
        bottom.set(_get_specific(k, key))
        with k.when(bottom.get().eq(0), expected=False):
            bottom.set(stack_bottom(k, posix.thread_self(k)))
            _set_specific(k, key, bottom.get())
    return k.scratch(8).to(I64) - bottom.get() < _ENOUGH
