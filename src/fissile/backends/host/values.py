"""Turns Python objects into a plan's slots, and its result slots into Python objects."""

from fissile.backends.host import python
from fissile.backends.host.abi import ARRAY, OBJECT, SCALAR
from fissile.backends.host.copies import fs_copy
from fissile.backends.host.layouts import ALIGNED, C_CONTIGUOUS, OWNDATA, VALUE, WRITEABLE
from fissile.backends.host.memory.buffers import adopt, disown
from fissile.backends.host.memory.heap import SMALL, header, take_block
from fissile.backends.host.os import system
from fissile.backends.host.routines import routine
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.types import I32, I64, POINTER, U32, U64, unsigned

#: A large result that fills less than one part in this many of its buffer moves to a smaller one.
_SPARSE = 4


@routine(POINTER, POINTER, POINTER)
def read_scalar(k: Builder, value: Value, data: Value, slots: Value) -> None:
    kind = VALUE(value)
    with k.when(kind.parts.eq(2)):
        for part in (U32, U64):
            with k.when(kind.itemsize.eq(2 * part.itemsize)):
                k.store(slots, 0, k.load(part, data, 0).to(U64))
                k.store(slots, 1, k.load(part, data, 1).to(U64))
        k.ret()
    for size in (8, 4, 2, 1):
        with k.when(kind.itemsize.eq(size)):
            k.store(slots, 0, k.load(unsigned(size), data).to(U64))
            k.ret()


@routine(POINTER, POINTER, POINTER, returns=I64)
def read_array(k: Builder, value: Value, argument: Value, slots: Value) -> None:
    kind, array = VALUE(value), ARRAY(argument)
    rank, flags = kind.rank, kind.flags
    with k.when(array.rank.to(I64).ne(rank) | (array.flags.to(I64) & flags).ne(flags)):
        k.ret(0)
    with k.when(array.dtype.ne(kind.dtype), expected=False):
        with k.when(python.same_dtype(k, array.dtype, kind.dtype).eq(0)):
            k.ret(0)
    with k.when(rank.eq(0), expected=False):
        read_scalar(k, value, array.data, slots)
        k.ret(1)
    k.store(slots, 0, array.data)
    with k.range(0, rank) as axis:
        k.store(slots, 1 + axis, k.load(I64, array.extents, axis))
        k.store(slots, 1 + rank + axis, k.load(I64, array.strides, axis))
    k.ret(1)


@routine(POINTER, POINTER, POINTER, returns=I64)
def read_argument(k: Builder, value: Value, argument: Value, slots: Value) -> None:
    """0 if `argument` is not what `value` describes. It never raises."""
    kind, given = VALUE(value), OBJECT(argument).type
    with k.when(given.eq(k.symbol("fs_array_type"))):
        k.ret(read_array(k, value, argument, slots))
    with k.when(kind.rank.ne(0) | (given.ne(kind.python_type) & given.ne(kind.numpy_type))):
        k.ret(0)
    with k.when(given.eq(k.symbol("PyLong_Type"))):
        overflow = k.scratch(4)
        k.store(slots, 0, python.int_value(k, argument, overflow))
        k.ret(k.load(I32, overflow).eq(0).to(I64))
    with k.when(given.eq(k.symbol("PyBool_Type"))):
        k.store(slots, 0, argument.eq(k.symbol("fs_true")).to(I64))
        k.ret(1)
    read_scalar(k, value, SCALAR(argument)["value"], slots)
    k.ret(1)


@routine(POINTER, POINTER, POINTER)
def shrink_result(k: Builder, call: Value, value: Value, slots: Value) -> None:
    kind = VALUE(value)
    with k.when(kind.rank.eq(0)):
        k.ret()
    buffer, used = k.load(POINTER, slots), k.cell(kind.itemsize)
    with k.range(0, kind.rank) as axis:
        used.set(used.get() * k.load(I64, slots, 1 + axis))
    size = header(buffer).size
    with k.when((size > SMALL) & (used.get() * _SPARSE < size)):
        smaller, layout = take_block(k, used.get()), k.scratch(24)
        with k.when(smaller.ne(0)):
            adopt(k, call, smaller)
            k.store(layout, 0, used.get(), 1, 1)
            fs_copy(k, call, smaller, buffer, 1, 1, layout)
            k.store(slots, 0, smaller)


@routine(POINTER, POINTER, POINTER, returns=POINTER)
def make_result(k: Builder, call: Value, value: Value, slots: Value) -> None:
    """An array takes its buffer from the call, and NumPy frees it through our allocator."""
    kind = VALUE(value)
    with k.when(kind.rank.eq(0)):
        with k.when(kind.parts.eq(2) & kind.itemsize.eq(8)):
            system.memcpy(k, slots + 4, slots + 8, 4)
        k.ret(python.new_scalar(k, slots, kind.dtype, 0))
    buffer, flags = k.load(POINTER, slots), C_CONTIGUOUS | ALIGNED | WRITEABLE
    python.incref(k, kind.dtype)
    result = python.new_array(
        k, k.symbol("fs_array_type"), kind.dtype, kind.rank.to(I32), slots + 8, 0, buffer, flags, 0
    )
    with k.when(result.ne(0), expected=True):
        disown(k, call, buffer)
        array, allocator = ARRAY(result), k.symbol("fs_array_allocator")
        python.incref(k, allocator)
        array.allocator, array.flags = allocator, array.flags | OWNDATA
    k.ret(result)
