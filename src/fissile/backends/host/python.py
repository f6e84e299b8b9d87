"""What the runtime uses of CPython's and NumPy's C interfaces.

Objects are read in place only where their layout is in the public headers.
"""

from typing import Any

from fissile.backends.host.routines import external
from fissile.backends.host.structs import Struct
from fissile.ir.kernel.builder import Builder, Operand, Value
from fissile.ir.types import I32, I64, POINTER, U8

OBJECT = Struct(references=I64, type=POINTER)
SIZED = Struct(head=OBJECT.size, length=I64)
LIST = Struct(head=SIZED.size, items=POINTER)
CELL = Struct(head=OBJECT.size, contents=POINTER)
#: Python's floats and complex numbers, and NumPy's scalars.
SCALAR = Struct(head=OBJECT.size, value=16)
ARRAY = Struct(
    head=OBJECT.size,
    data=POINTER,
    rank=I32,
    extents=POINTER,
    strides=POINTER,
    base=POINTER,
    dtype=POINTER,
    flags=I32,
    weak_references=POINTER,
    buffer_info=POINTER,
    allocator=POINTER,
)
DTYPE = Struct(head=OBJECT.size, scalar_type=POINTER, codes=8, flags=I64, itemsize=I64)

incref = external("Py_IncRef", POINTER)
decref = external("Py_DecRef", POINTER)
vectorcall = external("PyObject_Vectorcall", POINTER, POINTER, I64, POINTER, returns=POINTER)
new_int = external("PyLong_FromLongLong", I64, returns=POINTER)
int_value = external("PyLong_AsLongLongAndOverflow", POINTER, POINTER, returns=I64)
new_list = external("PyList_New", I64, returns=POINTER)
new_tuple = external("PyTuple_New", I64, returns=POINTER)
dict_item = external("PyDict_GetItemWithError", POINTER, POINTER, returns=POINTER)
attribute = external("PyObject_GetAttr", POINTER, POINTER, returns=POINTER)
context_value = external("PyContextVar_Get", POINTER, POINTER, POINTER, returns=I32)
dict_next = external("PyDict_Next", POINTER, POINTER, POINTER, POINTER, returns=I32)
sequence_item = external("PySequence_GetItem", POINTER, I64, returns=POINTER)
type_flags = external("PyType_GetFlags", POINTER, returns=I64)
compare = external("PyObject_RichCompareBool", POINTER, POINTER, I32, returns=I32)
error_is = external("PyErr_ExceptionMatches", POINTER, returns=I32)
dict_size = external("PyDict_Size", POINTER, returns=I64)
set_error = external("PyErr_SetObject", POINTER, POINTER)
fetch_error = external("PyErr_Fetch", POINTER, POINTER, POINTER)
restore_error = external("PyErr_Restore", POINTER, POINTER, POINTER)
error_occurred = external("PyErr_Occurred", returns=POINTER)
clear_error = external("PyErr_Clear")
no_memory = external("PyErr_NoMemory", returns=POINTER)
check_signals = external("PyErr_CheckSignals", returns=I32)
save_thread = external("PyEval_SaveThread", returns=POINTER)
restore_thread = external("PyEval_RestoreThread", POINTER)

new_scalar = external("PyArray_Scalar", POINTER, POINTER, POINTER, returns=POINTER)
same_dtype = external("PyArray_EquivTypes", POINTER, POINTER, returns=U8)
new_array = external(
    "PyArray_NewFromDescr",
    *(POINTER, POINTER, I32, POINTER, POINTER, POINTER, I32, POINTER),
    returns=POINTER,
)


def items(tuple_object: Value) -> Value:
    return tuple_object + tuple.__basicsize__


def item(tuple_object: Value, index: Operand) -> Value:
    return tuple_object.builder.load(POINTER, items(tuple_object), index)


def member(tuple_object: Value, record: Any, name: str) -> Value:
    """A field of an instance of the `NamedTuple` class `record`."""
    return item(tuple_object, record._fields.index(name))


def contents(bytes_object: Value) -> Value:
    return bytes_object + (bytes.__basicsize__ - 1)


def call_with(k: Builder, function: Value, *objects: Value) -> Value:
    args = k.scratch(8 * len(objects))
    for index, each in enumerate(objects):
        k.store(args, index, each)
    return vectorcall(k, function, args, len(objects), 0)


def call_with_ints(k: Builder, function: Value, *numbers: Value) -> Value:
    """Calls `function` on integers or addresses. Null if it raises."""
    objects = [new_int(k, number.to(I64)) for number in numbers]
    made = objects[0].ne(0)
    for each in objects[1:]:
        made = made & each.ne(0)
    result = k.cell(0, POINTER)
    with k.when(made):
        result.set(call_with(k, function, *objects))
    for each in objects:
        decref(k, each)
    return result.get()
