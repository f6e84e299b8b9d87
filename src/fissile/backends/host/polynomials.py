"""The sign of a polynomial in the sizes of a call's arguments, which chooses its device."""

from fissile.backends.host import python
from fissile.backends.host.abi import ARRAY, OBJECT, SIZED
from fissile.backends.host.layouts import INSTRUCTION
from fissile.backends.host.python import contents
from fissile.backends.host.routines import external, routine
from fissile.ir.kernel.builder import Builder, Value
from fissile.ir.polynomials import LONGEST, Code
from fissile.ir.types import F64, I64, POINTER

_as_index = external("PyNumber_AsSsize_t", POINTER, POINTER, returns=I64)


@routine(POINTER, I64, POINTER, returns=I64)
def size_of(k: Builder, argument: Value, axis: Value, shape_name: Value) -> None:
    """0 if it has no such axis: the program will not take it."""
    size = k.cell(0)
    with k.when(axis < 0):
        size.set(_as_index(k, argument, 0))
    with k.otherwise():
        with k.when(OBJECT(argument).type.eq(k.symbol("fs_array_type")), expected=True):
            with k.when(axis < ARRAY(argument).rank.to(I64)):
                k.ret(k.load(I64, ARRAY(argument).extents, axis))
            k.ret(0)
        shape = python.attribute(k, argument, shape_name)
        with k.when(shape.ne(0)):
            extent = python.sequence_item(k, shape, axis)
            with k.when(extent.ne(0)):
                size.set(_as_index(k, extent, 0))
            python.decref(k, extent)
        python.decref(k, shape)
    python.clear_error(k)
    k.ret(size.get())


@routine(POINTER, POINTER, I64, POINTER, returns=POINTER)
def fs_has_sign(k: Builder, bound: Value, args: Value, _count: Value, _keywords: Value) -> None:
    """A method of `(instructions, sign, "shape")`: whether `value > 0` is `sign`."""
    program, stack, depth = python.item(bound, 0), k.scratch(8 * (LONGEST + 4)), k.cell(0)
    with k.range(0, SIZED(program).length // INSTRUCTION.size) as i:
        step, top = INSTRUCTION(contents(program), i), depth.get()
        with k.when(step.code.eq(Code.CONSTANT)):
            k.store(stack, top, step.first)
        with k.when(step.code.eq(Code.SIZE)):
            argument = k.load(POINTER, args, step.first.to(I64))
            k.store(stack, top, size_of(k, argument, step.axis, python.item(bound, 2)).to(F64))
        for code in (Code.ADD, Code.MULTIPLY, Code.MAXIMUM, Code.MINIMUM):
            with k.when(step.code.eq(code)):
                operands = k.load(F64, stack, top - 1), k.load(F64, stack, top - 2)
                k.store(stack, top - 2, k.op(code.name.lower(), *operands))
        depth.set(top + k.select(step.code <= Code.SIZE, 1, -1))
    truths = k.symbol("fs_true"), k.symbol("fs_false")
    answer = k.select(k.select(k.load(F64, stack) > 0, *truths).eq(python.item(bound, 1)), *truths)
    python.incref(k, answer)
    k.ret(answer)
