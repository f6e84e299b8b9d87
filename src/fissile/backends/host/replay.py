"""A bit generator of NumPy's that gives one word again, and then goes on with another's stream.

Its state is that word, whether it has been given, and the other's `bitgen_t`.
"""

from fissile.backends.host.routines import routine
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import F64, I64, POINTER

#: In a `bitgen_t`.
_STATE, _NEXT_WORD, _NEXT_DOUBLE = 0, 1, 3


@routine(POINTER, returns=I64)
def fs_replay_word(k: Builder, state: Value) -> None:
    with k.when(k.load(I64, state, 1).eq(0)):
        k.store(state, 1, 1)
        k.ret(k.load(I64, state, 0))
    bits = k.load(POINTER, state, 2)
    k.ret(k.call(k.load(POINTER, bits, _NEXT_WORD), I64, k.load(POINTER, bits, _STATE)))


@routine(POINTER, returns=F64)
def fs_replay_double(k: Builder, state: Value) -> None:
    bits = k.load(POINTER, state, 2)
    k.ret(k.call(k.load(POINTER, bits, _NEXT_DOUBLE), F64, k.load(POINTER, bits, _STATE)))
