"""A `Foreign` operation with a `Draw`, on the CPU: NumPy's C code is called, and Python is not."""

from collections.abc import Sequence

from fissile.ir.array import Draw, Foreign
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import F64, I32, I64, POINTER, DType
from fissile.lower import buffers
from fissile.lower.foreign import lower_foreign
from fissile.lower.state import Item, Lowering
from fissile.schedule.base import Level

#: In NumPy's `bitgen_t`.
_STATE, _NEXT_WORD, _NEXT_DOUBLE = 0, 1, 3


def lower_draw(lw: Lowering, op: Foreign) -> list[Item]:
    if not isinstance(draw := op.native, Draw) or lw.level is not Level.HOST:
        return lower_foreign(lw, op)
    token, table, *args = lw.values(op.args)
    k, (dtype, rank) = lw.k, op.types[1]
    if not rank:
        return [token, _drawn(k, draw, table.to(POINTER), dtype, args)]
    items = buffers.allocate(lw, dtype, args[:1])
    with k.range(0, args[0]) as at:
        k.store(items.data, at, _drawn(k, draw, table.to(POINTER), dtype, args[1:]))
    return [token, items]


def _drawn(k: Builder, draw: Draw, table: Value, dtype: DType, args: Sequence[Value]) -> Value:
    bits, function = k.load(POINTER, table, 0), k.load(POINTER, table, 2 + draw.function)
    if draw.algorithm == "call":
        return k.call(function, dtype, bits, *args)
    if draw.algorithm == "uniform":
        return _uniform(k, bits)
    if draw.algorithm == "inversion":
        return -k.call(function, F64, 1.0 - _uniform(k, bits))
    return (_polar if draw.algorithm == "polar" else _ziggurat)(
        k, bits, function, k.load(POINTER, table, 1)
    )


def _uniform(k: Builder, bits: Value) -> Value:
    return k.call(k.load(POINTER, bits, _NEXT_DOUBLE), F64, k.load(POINTER, bits, _STATE))


def _ziggurat(k: Builder, bits: Value, normal: Value, layers: Value) -> Value:
    """One word gives a layer, a sign and a position. That settles 98% of the draws, with no branch
    on the sign, and NumPy's own `normal` gets the word of any other."""
    word = k.call(k.load(POINTER, bits, _NEXT_WORD), I64, k.load(POINTER, bits, _STATE))
    at, position = (word & 255) * 2, (word >> 9) & (2**52 - 1)
    size = position.to(F64) * k.load(F64, layers, at)
    found = k.cell((size.bits_as(I64) ^ ((word & 256) << 55)).bits_as(F64))
    with k.when(position.to(F64) > k.load(F64, layers, at + 1), expected=False):
        state, again = k.scratch(24), k.scratch(40)
        k.store(state, 0, word, 0)
        k.store(state, 2, bits)
        k.store(again, _STATE, state)
        k.store(again, _NEXT_WORD, k.symbol("fs_replay_word"))
        k.store(again, _NEXT_DOUBLE, k.symbol("fs_replay_double"))
        found.set(k.call(normal, F64, again))
    return found.get()


def _polar(k: Builder, bits: Value, log: Value, spare: Value) -> Value:
    """Marsaglia's method gives two normals. The first waits at `spare`, behind its flag."""
    found, zero = k.cell(k.load(F64, spare, 1)), k.const(0, F64)
    with k.when(k.load(I32, spare).ne(0)):
        k.store(spare, 0, k.const(0, I32))
        k.store(spare, 1, zero)
    with k.otherwise():
        x, y, squared = k.cell(zero), k.cell(zero), k.cell(zero)
        with k.loop():
            x.set(2.0 * _uniform(k, bits) - 1.0)
            y.set(2.0 * _uniform(k, bits) - 1.0)
            squared.set(x.get() * x.get() + y.get() * y.get())
            k.stay_while((squared.get() >= 1.0) | squared.get().eq(0.0))
        factor = k.op("sqrt", k.op("divide", -2.0 * k.call(log, F64, squared.get()), squared.get()))
        k.store(spare, 0, k.const(1, I32))
        k.store(spare, 1, factor * x.get())
        found.set(factor * y.get())
    return found.get()
